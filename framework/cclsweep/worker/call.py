"""One call of a collective, in three separate steps, so that several calls can be in flight at once.

    call.prepare(turn, in_place=False)      # load the data
    call.enqueue()
    mesh.sync()                             # no step syncs, so the caller must
    call.verify()

A `Burst` takes all the calls that a case enqueues together through the same steps.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from cclsweep.cases.case import Case, Inputs
from cclsweep.cases.checker import Error, Found, Mismatch, PredictedMismatch, Reader, check
from cclsweep.cases.data import inputs_for, turns_per_lap
from cclsweep.cases.reference import Array
from cclsweep.cases.tensors import USUAL_MAPPER, TensorSpec
from cclsweep.machines.placement import RanAs
from cclsweep.store.records import Output
from cclsweep.targets.mesh import Mesh

# Where no data moves, a larger input is allocated and not filled, so that the mock can go up to full DRAM.
MOCK_FILL_ELEMENTS = 2**16

# Called after each step that shows the devices to be alive.
Progress = Callable[[], None]


class Call:
    """The semaphores, buffers, inputs and output of one call of a case. It shares none of them with another call."""

    def __init__(self, case: Case, mesh: Mesh, seed: int, progress: Progress, *, moves_data: bool) -> None:
        self._case = case
        self._mesh = mesh
        self._seed = seed
        self._progress = progress
        self._moves_data = moves_data

        operands = mesh.prepare(case)
        buffers = [mesh.upload(spec, None) for spec in case.tensors.buffers]
        self._operands = replace(operands, buffers=buffers)
        # The host's copy of the data that was last prepared.
        self._inputs: Inputs | None = None
        self._output: Any = None
        self._spare_semaphores: Any = None

        self.reuses_output = _reuses_output(case)
        self.outputs: list[Output] | None = None
        # The largest error of any answer so far, if the answer allows one.
        self.error: Error | None = None
        # The first wrong answer that a finding predicts. It stops nothing: later calls may be wrong in other ways.
        self.predicted_mismatch = ""

    def prepare(self, turn: int, *, in_place: bool) -> None:
        """Loads the data of a turn. Each checked call needs its own, or an output left in memory would pass.

        With `in_place`, the data goes into the tensors that the last call had, whose addresses a trace may hold.
        """
        specs = self._case.tensors.inputs
        has_tensors = self._operands.tensor is not None
        self._inputs = None
        if has_tensors and not in_place and not self._moves_data:
            return  # fresh data in a fresh buffer would show the mock nothing new

        elements = sum(spec.elements for spec in specs) * self._case.mesh_size
        if self._moves_data or elements <= MOCK_FILL_ELEMENTS:
            self._inputs = [inputs_for(self._case, self._seed, turn, number) for number in range(len(specs))]
        if not (in_place and has_tensors):
            self._set_input_tensors([None] * len(specs))  # this frees them before their successors need the room

        tensors = []
        for number, spec in enumerate(specs):
            arrays = self._inputs[number] if self._inputs else None
            tensors.append(self._mesh.upload(spec, arrays, self._operands.inputs[number]))
        if self._case.mesh_mapper != USUAL_MAPPER:
            self._mesh.label(tensors[0], self._case.mesh_mapper)
        self._set_input_tensors(tensors)
        if self._case.collective.needs_persistent and not has_tensors:
            self._make_persistent()

    def _set_input_tensors(self, tensors: list[Any]) -> None:
        self._operands = replace(self._operands, tensor=tensors[0], _further_inputs=tensors[1:])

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
        just_used = self._operands.semaphores
        self._operands = replace(self._operands, semaphores=self._spare_semaphores)
        self._spare_semaphores = just_used
        self.enqueue()

    def verify(self) -> None:
        """Raises Mismatch unless the output is right for the data that was last prepared."""
        specs = self._mesh.specs(self._output)
        self.outputs = [_as_recorded(by_device[0]) for by_device in specs if by_device]
        found = Found(
            specs,
            self._mesh.labels(self._case, self._output),
            read_output=self._reader_of(self._output),
            read_input=self._reader_of(self._operands.inputs),
        )
        try:
            error = check(self._case, found, self._inputs)
        except PredictedMismatch as predicted:
            self.predicted_mismatch = self.predicted_mismatch or str(predicted)
        else:
            if error:
                self.error = error.joined(self.error) if self.error else error
        if self.reuses_output:
            self._operands = replace(self._operands, reused=self._output)

    def _reader_of(self, tensors: Any) -> Reader | None:
        return partial(self._read, tensors) if self._moves_data else None

    def _read(self, tensors: Any, number: int, device: int) -> Array:
        self._progress()  # on a simulator, reading every device takes far longer than the call
        return self._mesh.read(tensors, number, device)

    def allocate_persistent(self) -> None:
        """Allocates what later calls keep besides their output, if they reuse that. It follows the first `verify`."""
        if self.reuses_output and not self._case.collective.needs_persistent:
            self._make_persistent()

    def _make_persistent(self) -> None:
        persistent = self._mesh.persistent(self._case, self._operands)
        self._operands = replace(self._operands, persistent=persistent)

    def drop_output(self) -> None:
        """Frees the output, unless it is to be reused. One that a trace writes into must be kept instead."""
        self._output = None


def _as_recorded(spec: TensorSpec) -> Output:
    return Output(shape=list(spec.shape), dtype=spec.dtype, layout=spec.layout, memory=str(spec.memory))


def _reuses_output(case: Case) -> bool:
    """Returns whether later calls write into the first one's output.

    Some calls take no output to write into, and their source text is then the same with one or without. Holding the
    last output for them would only use up memory.
    """
    if not case.reuse_buffers:
        return False
    source = case.call_source(reusing=True)
    is_unknown = source.startswith("#")  # a call that cannot be written down has a comment in its place
    return is_unknown or source != case.call_source()


class Burst:
    """The calls that a case enqueues with no sync between them. Usually there is one."""

    def __init__(self, case: Case, mesh: Mesh, seed: int, progress: Progress, *, moves_data: bool) -> None:
        self._calls = [Call(case, mesh, seed, progress, moves_data=moves_data) for _ in range(case.burst)]
        self._next_turn = 0

    @property
    def reuses_output(self) -> bool:
        return self._calls[0].reuses_output

    @property
    def outputs(self) -> list[Output] | None:
        return self._calls[0].outputs

    @property
    def error(self) -> Error | None:
        """The largest error of any call that has been checked, if the answer allows one."""
        errors = [call.error for call in self._calls if call.error]
        return reduce(Error.joined, errors) if errors else None

    def prepare(self, *, in_place: bool) -> None:
        """Gives each call data that no call has had."""
        for turn, call in enumerate(self._calls, self._next_turn):
            call.prepare(turn, in_place=in_place)
        self._next_turn += turns_per_lap(len(self._calls))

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
        for _ in range(times):
            for call in self._calls:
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

    def allocate_persistent(self) -> None:
        for call in self._calls:
            call.allocate_persistent()

    def raise_if_wrong_as_predicted(self) -> None:
        """Raises PredictedMismatch if any call so far has given the wrong answer that a finding predicts."""
        for call in self._calls:
            if call.predicted_mismatch:
                raise PredictedMismatch(call.predicted_mismatch)

    def drop_output(self) -> None:
        for call in self._calls:
            call.drop_output()
