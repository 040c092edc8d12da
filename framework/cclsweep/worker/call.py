"""A call is made in three separate steps: prepare, enqueue and verify. So several can be in flight at once."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from itertools import count
from typing import Any

from cclsweep.cases.case import Case, Inputs
from cclsweep.cases.checker import Error, Found, Mismatch, check
from cclsweep.cases.data import inputs_for, turns_per_lap
from cclsweep.cases.reference import Array
from cclsweep.machines.placement import RanAs
from cclsweep.targets.mesh import Mesh

# Where no data moves, a larger input is allocated and not filled, so that the mock can go up to full DRAM.
MOCK_FILL_ELEMENTS = 2**16


class Call:
    """A call holds the semaphores, buffers, inputs and output of one call of a case, and shares none with another.

    No step syncs. The caller does that, between `enqueue` and `verify`.
    """

    def __init__(self, case: Case, mesh: Mesh, seed: int, progress: Callable[[], None], *, moves_data: bool) -> None:
        self._case, self._mesh, self._seed, self._moves_data = case, mesh, seed, moves_data
        self._progress = progress
        operands = mesh.prepare(case)
        self._operands = replace(operands, buffers=[mesh.upload(spec, None) for spec in case.tensors.buffers])
        self._inputs: Inputs | None = None
        self._output: Any = None
        self._spare_semaphores: Any = None
        self.output_shape: list[int] | None = None
        self.error: Error | None = None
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

    def enqueue_again(self) -> None:
        """Enqueues the call behind itself. Neighbours must not share semaphores, so two sets take turns."""
        if self._spare_semaphores is None:
            self._spare_semaphores = self._mesh.prepare(self._case).semaphores
        self.drop_output()  # so that the calls need no more memory than one does
        spare, self._spare_semaphores = self._spare_semaphores, self._operands.semaphores
        self._operands = replace(self._operands, semaphores=spare)
        self.enqueue()

    def verify(self) -> None:
        """Raises Mismatch unless the output is right for the data that was last prepared."""
        specs = self._mesh.specs(self._output)
        if specs and specs[0]:
            self.output_shape = list(specs[0][0].shape)
        readers = (
            partial(self._read, each) if self._moves_data else None for each in (self._output, self._operands.inputs)
        )
        found = Found(specs, self._mesh.labels(self._case, self._output), *readers)
        if error := check(self._case, found, self._inputs):
            self.error = error.joined(self.error or error)
        if self.reuses_output:
            is_first, self._operands = self._operands.reused is None, replace(self._operands, reused=self._output)
            if is_first:
                self._operands = replace(self._operands, persistent=self._mesh.persistent(self._case, self._operands))

    def _read(self, tensors: Any, number: int, device: int) -> Array:
        self._progress()  # on a simulator, reading every device takes far longer than the call
        return self._mesh.read(tensors, number, device)

    def drop_output(self) -> None:
        """Frees the output, unless it is to be reused. One that a trace writes into must be kept instead."""
        self._output = None


class Burst:
    """A burst is the calls that a case enqueues with no sync between them. Usually there is one."""

    def __init__(self, case: Case, mesh: Mesh, seed: int, progress: Callable[[], None], *, moves_data: bool) -> None:
        self._calls = [Call(case, mesh, seed, progress, moves_data=moves_data) for _ in range(case.burst)]
        self._laps = count(step=turns_per_lap(case.burst))

    @property
    def reuses_output(self) -> bool:
        return self._calls[0].reuses_output

    @property
    def output_shape(self) -> list[int] | None:
        return self._calls[0].output_shape

    @property
    def error(self) -> Error | None:
        """This is the largest error of any call that has been checked, if the answer allows one."""
        errors = [call.error for call in self._calls if call.error]
        return reduce(Error.joined, errors) if errors else None

    def prepare(self, *, in_place: bool) -> None:
        """Gives each call data that no call has had."""
        for turn, call in enumerate(self._calls, next(self._laps)):
            call.prepare(turn, in_place=in_place)

    def enqueue(self) -> None:
        for call in self._calls:
            call.enqueue()

    def enqueue_observed(self) -> RanAs | None:
        """Enqueues the calls, and returns how the first ran."""
        ran_as = self._calls[0].enqueue_observed()
        for call in self._calls[1:]:
            call.enqueue()
        return ran_as

    def enqueue_many(self, times: int) -> None:
        """Enqueues the whole burst several times."""
        for call in self._calls * times:
            call.enqueue_again()

    def verify(self) -> None:
        """Raises Mismatch unless every call's output is right."""
        for number, call in enumerate(self._calls, 1):
            try:
                call.verify()
            except Mismatch as wrong:
                if len(self._calls) == 1:
                    raise
                raise Mismatch(f"{wrong}\nin call {number} of a burst of {len(self._calls)}") from None

    def drop_output(self) -> None:
        for call in self._calls:
            call.drop_output()
