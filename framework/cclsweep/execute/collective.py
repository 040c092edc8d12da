"""The one run function: every collective, on every target."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from cclsweep.ccl.case import Case
from cclsweep.ccl.checker import check
from cclsweep.ccl.data import inputs_for
from cclsweep.ccl.derived import case_of
from cclsweep.ccl.op import Array
from cclsweep.ccl.placement import Placement
from cclsweep.errors import Unsupported
from cclsweep.execute import classify, timing
from cclsweep.execute.outcome import Outcome
from cclsweep.execute.task import Renew, Task
from cclsweep.statuses import Status
from cclsweep.store.records import Json
from cclsweep.targets.emulator import EmulatedMesh
from cclsweep.targets.mesh import Mesh
from cclsweep.targets.settings import Settings
from cclsweep.targets.ttnn_mesh import TtnnMesh
from cclsweep.text import size

# Where no data moves, a larger input is allocated and not filled, so that the mock can go up to full DRAM.
MOCK_FILL_ELEMENTS = 2**16
_HOST_BYTES_PER_SECOND = 50e6


def seed_of(vector_id: str) -> int:
    return int(vector_id[:8], 16)


class CollectiveExecutor:
    def __init__(self, settings: Settings, placement: Placement) -> None:
        self._settings = settings
        self._mesh: Mesh = TtnnMesh(settings, placement) if settings.target.uses_ttnn else EmulatedMesh(settings)

    def run(self, task: Task, renew: Renew) -> Outcome:
        outcome = Outcome(Status.PASS if self._settings.target.moves_data else Status.ACCEPTED)
        try:
            case = case_of(task.values, self._settings.machine)
            _Trial(case, self._mesh, self._settings, seed_of(task.vector.id), renew, outcome).run()
        except Exception as error:
            failure = classify.from_exception(error)
            failure.call, failure.output_shape, failure.op_ran = outcome.call, outcome.output_shape, outcome.op_ran
            outcome = failure
        if not outcome.fatal:
            self._mesh.forget_case()
        return outcome

    def close(self) -> None:
        self._mesh.close()


class _Trial:
    """Every call that is checked has data of its own: else the last call's output, still in memory, would pass."""

    def __init__(self, case: Case, mesh: Mesh, settings: Settings, seed: int, renew: Renew, outcome: Outcome) -> None:
        self._case, self._mesh, self._settings, self._seed, self._outcome = case, mesh, settings, seed, outcome
        self._target = settings.target
        self._turn = -1
        self._inputs: list[Array] | None = None
        self._refuse_unsupported()
        outcome.call = case.call_source(reusing=case.reuse_buffers)
        # Some calls take no output to write into. Holding the last one for them would only use up memory.
        self._reuses_output = case.reuse_buffers and outcome.call != case.call_source()
        copying = 0 if settings.timeout else mesh.host_bytes(case) / _HOST_BYTES_PER_SECOND
        self._renew: Renew = lambda extra: renew(extra + copying)
        self._operands = mesh.prepare(case)

    def _refuse_unsupported(self) -> None:
        case, limit = self._case, self._settings.host_memory_bytes
        if case.api not in case.collective.calls:
            raise Unsupported(f"ttnn has no {case.api} call for {case.collective.name}")
        if case.trace and not self._target.has_trace:
            raise Unsupported(f"{self._target.name} runs under slow dispatch, which has no trace")
        if (needed := self._mesh.host_bytes(case)) > limit:
            raise Unsupported(f"checking it takes about {size(needed)} of host memory; --host-memory is {size(limit)}")

    def run(self) -> None:
        case = self._case
        self._renew(0)
        self._load(in_place=False)
        cold = self._checked(self._compile_call)
        with self._caller(case.trace) as call:
            samples = []
            for _ in range(case.iterations):
                self._load(in_place=case.reuse_buffers or case.trace)
                samples.append(self._checked(call))
        perf = timing.summary("trace" if case.trace else "host", cold, samples)
        if self._settings.samples:
            perf = self._measure(cold)
        perf["bytes"] = case.message_bytes
        if self._target.moves_data:
            perf |= timing.bandwidth(case, perf["median_ns"])
        self._outcome.perf = perf

    def _load(self, *, in_place: bool) -> None:
        if self._turn >= 0 and not in_place and not self._target.moves_data:
            return  # fresh data in a fresh buffer would show the mock nothing new
        self._turn += 1
        case, self._inputs = self._case, None
        if self._target.moves_data or case.source.elements * case.mesh_size <= MOCK_FILL_ELEMENTS:
            self._inputs = inputs_for(case, self._seed, self._turn)
        if not in_place:
            self._operands = self._operands._replace(tensor=None)  # frees it, before its successor needs the room
        tensor = self._mesh.upload(case, self._inputs, self._operands.tensor)
        self._operands = self._operands._replace(tensor=tensor)

    def _call(self) -> Any:
        return self._mesh.call(self._case, self._operands)

    def _compile_call(self) -> Any:
        self._renew(self._target.compile_seconds)
        output = self._call()
        self._renew(0)  # a hang shows in the sync that follows, which gets no allowance
        return output

    def _checked(self, call: Callable[[], Any]) -> int:
        output, elapsed = timing.timed(self._mesh, call)
        self._outcome.op_ran = True
        specs = self._mesh.specs(output)
        if specs and specs[0]:
            self._outcome.output_shape = list(specs[0][0].shape)
        read = partial(self._mesh.read, output) if self._target.moves_data else None
        check(self._case, specs, self._inputs or [], read)
        if self._reuses_output:
            self._operands = self._operands._replace(reused=output)
        self._renew(0)
        return elapsed

    @contextmanager
    def _caller(self, traced: bool) -> Iterator[Callable[[], Any]]:
        with ExitStack() as stack:
            if traced and self._reuses_output:
                self._checked(self._compile_call)  # a call with an output to reuse is a program of its own
            yield stack.enter_context(self._mesh.traced(self._case, self._operands)) if traced else self._call

    def _measure(self, cold: int) -> Json:
        traced = self._target.has_trace
        with ExitStack() as stack:
            try:
                call = stack.enter_context(self._caller(traced))
            except RuntimeError as error:
                # Some composite ops write from the host, which a trace cannot hold. They are still worth timing.
                if classify.from_exception(error).status != Status.ERROR:
                    raise
                call, traced = self._call, False
            self._load(in_place=True)
            for _ in range(timing.WARM_UP_CALLS):
                self._sample(call, checked=False)
            count = self._settings.samples
            host, device = zip(*(self._sample(call, checked=index == count - 1) for index in range(count)), strict=True)
        perf = timing.summary("trace" if traced else "host", cold, host)
        return perf | timing.device_summary(device) if self._settings.device_perf else perf

    def _sample(self, call: Callable[[], Any], *, checked: bool) -> tuple[int, int | None]:
        self._renew(0)
        elapsed = self._checked(call) if checked else timing.timed(self._mesh, call)[1]
        profiled = self._settings.device_perf and self._target.uses_cards
        return elapsed, self._mesh.device_time() if profiled else None
