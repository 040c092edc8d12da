"""A call is made in three separate steps: prepare, enqueue and verify. So several can be in flight at once."""

from dataclasses import replace
from functools import partial
from typing import Any

from cclsweep.ccl.case import Case, Inputs
from cclsweep.ccl.checker import check
from cclsweep.ccl.data import inputs_for
from cclsweep.ccl.placement import RanAs
from cclsweep.targets.mesh import Mesh

# Where no data moves, a larger input is allocated and not filled, so that the mock can go up to full DRAM.
MOCK_FILL_ELEMENTS = 2**16


class Call:
    """A call holds the semaphores, buffers, inputs and output of one call of a case, and shares none with another.

    No step syncs. The caller does that, between `enqueue` and `verify`.
    """

    def __init__(self, case: Case, mesh: Mesh, seed: int, *, moves_data: bool) -> None:
        self._case, self._mesh, self._seed, self._moves_data = case, mesh, seed, moves_data
        operands = mesh.prepare(case)
        self._operands = replace(operands, buffers=[mesh.upload(spec, None) for spec in case.tensors.buffers])
        self._inputs: Inputs | None = None
        self._output: Any = None
        self._spare_semaphores: Any = None
        self.output_shape: list[int] | None = None
        self.source = case.call_source(reusing=case.reuse_buffers)
        # Some calls take no output to write into. Holding the last one for them would only use up memory.
        ignores_it = self.source == case.call_source() and not self.source.startswith("#")
        self.reuses_output = case.reuse_buffers and not ignores_it

    def prepare(self, turn: int, *, in_place: bool) -> None:
        """Loads the data of a turn. Each checked call needs its own, or an output left in memory would pass."""
        case, mesh, self._inputs = self._case, self._mesh, None
        if self._operands.tensor is not None and not in_place and not self._moves_data:
            return  # fresh data in a fresh buffer would show the mock nothing new
        specs = case.tensors.inputs
        if self._moves_data or sum(spec.elements for spec in specs) * case.mesh_size <= MOCK_FILL_ELEMENTS:
            self._inputs = [inputs_for(case, self._seed, turn, number) for number in range(len(specs))]
        if not in_place or self._operands.tensor is None:
            # This frees them before their successors need the room.
            self._operands = replace(self._operands, tensor=None, _further_inputs=[None] * (len(specs) - 1))
        arrays = [self._inputs[number] if self._inputs else None for number in range(len(specs))]
        first, *further = map(mesh.upload, specs, arrays, self._operands.inputs)
        self._operands = replace(self._operands, tensor=first, _further_inputs=further)

    def enqueue(self) -> None:
        self._output = self._mesh.call(self._case, self._operands)

    def enqueue_observed(self) -> RanAs | None:
        """Enqueues the call, and returns how it ran. That slows the host, so no sample is taken this way."""
        return self._mesh.observe(self._case, self._operands, self.enqueue)

    def enqueue_many(self, calls: int) -> None:
        """Enqueues the call several times. Neighbours must not share semaphores, so two sets take turns."""
        if self._spare_semaphores is None:
            self._spare_semaphores = self._mesh.prepare(self._case).semaphores
        for _ in range(calls):
            self.drop_output()  # so that the calls need no more memory than one does
            self._operands, self._spare_semaphores = (
                replace(self._operands, semaphores=self._spare_semaphores),
                self._operands.semaphores,
            )
            self.enqueue()

    def verify(self) -> None:
        """Raises Mismatch unless the output is right for the data that was last prepared."""
        specs = self._mesh.specs(self._output)
        if specs and specs[0]:
            self.output_shape = list(specs[0][0].shape)
        read = partial(self._mesh.read, self._output) if self._moves_data else None
        check(self._case, specs, self._inputs, read)
        if self.reuses_output:
            self._operands = replace(self._operands, reused=self._output)

    def drop_output(self) -> None:
        """Frees the output, unless it is to be reused. One that a trace writes into must be kept instead."""
        self._output = None
