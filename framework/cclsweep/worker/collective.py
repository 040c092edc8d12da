"""This module runs every collective, on every target."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from statistics import median

from cclsweep.cases.case import Case
from cclsweep.cases.derived import case_of
from cclsweep.errors import SweepError, Unsupported
from cclsweep.machines.placement import Placement
from cclsweep.marks.validity import call_takes_options
from cclsweep.statuses import OUT_OF_MEMORY, Status
from cclsweep.store.records import Timing
from cclsweep.targets.emulator import EmulatedMesh
from cclsweep.targets.mesh import Enqueue, Mesh
from cclsweep.targets.testbed import Testbed
from cclsweep.targets.ttnn_mesh import TtnnMesh
from cclsweep.text import size
from cclsweep.worker import classify, timing
from cclsweep.worker.call import MOCK_FILL_ELEMENTS as MOCK_FILL_ELEMENTS
from cclsweep.worker.call import Burst
from cclsweep.worker.task import Outcome, Renew, Task

_RENEW_EVERY_SECONDS = 0.5
_NOT_TRACEABLE = "during trace capture"


def seed_of(vector_id: str) -> int:
    return int(vector_id[:8], 16)


class CollectiveExecutor:
    """This executor holds one mesh open, and runs collective cases on it."""

    def __init__(self, settings: Testbed, placement: Placement) -> None:
        self._settings = settings
        self._mesh: Mesh = TtnnMesh(settings, placement) if settings.target.uses_ttnn else EmulatedMesh(settings)
        self._is_cache_empty = True

    def run(self, task: Task, renew: Renew) -> Outcome:
        if task.starts_afresh:
            self._clear_cache()
        had_company, outcome = not self._is_cache_empty, self._try(task, renew)
        if had_company and outcome.status in OUT_OF_MEMORY:
            # Cached programs hold L1, so what the others left may be all that is wrong.
            self._clear_cache()
            outcome = replace(self._try(task, renew), emptied_cache=True)
        if not (outcome.fatal or self._settings.keep_cache):
            self._clear_cache()
        return outcome

    def _clear_cache(self) -> None:
        self._mesh.clear_cache()
        self._is_cache_empty = True

    def _try(self, task: Task, renew: Renew) -> Outcome:
        self._is_cache_empty = False
        outcome = Outcome(Status.PASS if self._settings.target.moves_data else Status.ACCEPTED)
        try:
            case = case_of(task.values, self._settings.machine)
            settings = replace(
                self._settings, samples=self._settings.samples and (task.samples or self._settings.samples)
            )
            _Trial(case, self._mesh, settings, seed_of(task.vector.id), renew, outcome).run()
        except Exception as error:
            failure = classify.from_exception(error)
            failure.call, failure.output_shape, failure.op_ran = outcome.call, outcome.output_shape, outcome.op_ran
            if outcome.op_ran and task.vector.mark.of_kind("must_reject"):
                failure.defect = False  # no reference can answer for a case that should have been refused
            failure.ran_as, outcome = outcome.ran_as, failure
        if not outcome.fatal:
            self._mesh.end_case()
        return outcome

    def close(self) -> None:
        self._mesh.close()


class _Trial:
    """A trial is all the calls of one vector: one that compiles, its iterations, and any samples for --perf."""

    def __init__(self, case: Case, mesh: Mesh, settings: Testbed, seed: int, renew: Renew, outcome: Outcome) -> None:
        self._case, self._mesh, self._settings, self._outcome = case, mesh, settings, outcome
        self._target = settings.target
        self._tracing = False
        self._refuse_unsupported()
        outcome.call = case.call_source(reusing=case.reuse_buffers)
        self._renew_deadline = renew
        self._renewed_at = time.monotonic()
        self._allowance = 0 if settings.timeout else settings.allowance_for(mesh.host_bytes(case) * case.burst)
        self._burst = Burst(case, mesh, seed, self._progress, moves_data=self._target.moves_data)

    def _renew(self, extra: float) -> None:
        self._renewed_at = time.monotonic()
        self._renew_deadline(extra + self._allowance)

    def _progress(self) -> None:
        """Restarts the deadline after a step that shows the devices to be alive, unless that has just been done."""
        if time.monotonic() - self._renewed_at > _RENEW_EVERY_SECONDS:
            self._renew(0)

    def _refuse_unsupported(self) -> None:
        case, limit = self._case, self._settings.host_memory_bytes
        for declaration, error in case.tensors.errors:
            if declaration != "outputs":  # ttnn can still be asked to refuse a case that has no right output
                raise SweepError(f"{case.collective.name} cannot be called: {error}")
        if case.api not in case.collective.calls:
            raise Unsupported(f"ttnn has no {case.api} call for {case.collective.name}")
        if lacking := call_takes_options(case.collective, case.api, case._asked):
            raise Unsupported(lacking)
        if dropped := case.dropped_field():
            raise SweepError(
                f"the {case.api} call of {case.collective.name} does not pass {dropped} to ttnn. "
                "Pass operands.options(), or correct its honours or honours_links"
            )
        if case.names["_is_dispatched"] and not self._settings.has_trace:
            lacks = "trace" if case.trace else "sub-devices"
            raise Unsupported(f"{self._target.name} is running under slow dispatch, which has no {lacks}")
        if (needed := self._mesh.host_bytes(case) * case.burst) > limit:
            raise Unsupported(f"checking it takes about {size(needed)} of host memory; --host-memory is {size(limit)}")

    def run(self) -> None:
        case, moves_data = self._case, self._target.moves_data
        self._renew(0)
        self._burst.prepare(in_place=False)
        cold = self._timed(self._first_call, verified=True)
        if self._burst.reuses_output:
            # A call with an output to reuse is a program of its own, whose compile no sample may hold.
            self._timed(self._compile, verified=False)
        with self._enqueuer(case.trace) as enqueue:
            samples = []
            for _ in range(case.iterations):
                self._burst.prepare(in_place=case.reuse_buffers or case.trace)
                samples.append(self._timed(enqueue, verified=True))
        if self._settings.samples:
            perf, checked = self._measure(cold), 1
        else:
            each_call = samples if case.burst == 1 else [elapsed / case.burst for elapsed in samples]
            perf, checked = timing.summary("trace" if case.trace else "host", cold, each_call), len(samples)
        if error := self._burst.error:
            perf |= {"largest_error": error.largest, "error_share_of_bound": error.share_of_bound}
            self._outcome.message = (
                f"the largest error is {error.largest:.3g}; none is over {error.share_of_bound:.0%} of its bound"
            )
        perf |= {"bytes": case.message_bytes, "samples_checked": checked if moves_data else 0}
        if moves_data:
            timing.add_bandwidth(perf, case, self._outcome.ran_as)
        self._outcome.perf = perf

    def _first_call(self) -> None:
        self._renew(self._target.compile_seconds)
        self._outcome.ran_as = self._burst.enqueue_observed()
        self._renew(0)

    def _compile(self, calls: int = 1) -> None:
        self._renew(self._target.compile_seconds)
        self._burst.enqueue() if calls == 1 else self._burst.enqueue_many(calls)
        self._renew(0)  # a hang shows in the sync that follows, which gets no allowance

    def _timed(self, enqueue: Enqueue, *, verified: bool) -> int:
        _, elapsed = timing.timed(self._mesh, enqueue)
        self._outcome.op_ran = True
        try:
            if verified:
                self._burst.verify()
        finally:
            self._outcome.output_shape = self._burst.output_shape
        if not self._tracing:
            self._burst.drop_output()
        self._renew(0)
        return elapsed

    @contextmanager
    def _enqueuer(self, traced: bool, calls: int = 1) -> Iterator[Enqueue]:
        if not traced:
            yield self._burst.enqueue
            return
        if calls > 1:
            # A capture can compile nothing, and make no semaphore.
            self._timed(partial(self._compile, 2), verified=False)
        with self._mesh.traced(
            self._burst.enqueue if calls == 1 else partial(self._burst.enqueue_many, calls)
        ) as replay:
            self._tracing = True
            try:
                yield replay
            finally:
                self._tracing = False
                self._burst.drop_output()

    def _measure(self, cold: int) -> Timing:
        """Returns the figures of --perf. Only its last sample is checked: a read-back costs far more than a call."""
        traced, calls = self._settings.has_trace, 1
        with ExitStack() as stack:
            try:
                enqueue, calls = self._long_enough_trace(stack) if traced else (self._burst.enqueue, 1)
            except RuntimeError as error:
                # Some composite ops write from the host, which a trace cannot hold. They are still worth timing.
                if _NOT_TRACEABLE not in str(error):
                    raise
                enqueue, traced = self._burst.enqueue, False
            unchecked = timing.WARM_UP_CALLS + self._settings.samples - 1
            samples = [self._sample(enqueue, verified=False) for _ in range(unchecked)][timing.WARM_UP_CALLS :]
            self._burst.prepare(in_place=True)  # or what an earlier sample left in the output would pass
            host, device = zip(*samples, self._sample(enqueue, verified=True), strict=True)
        calls *= self._case.burst
        each_call = host if calls == 1 else [elapsed / calls for elapsed in host]
        perf = timing.summary("trace" if traced else "host", cold, each_call)
        perf |= {"calls_per_sample": calls, "sync_is_spread": traced and not self._settings.device_perf}
        device = tuple(elapsed and elapsed // calls for elapsed in device)
        if self._settings.device_perf:
            timing.add_device_times(perf, device)
        return perf

    def _long_enough_trace(self, stack: ExitStack) -> tuple[Enqueue, int]:
        """Returns the replay of a trace beside which a sync takes little time, and the number of calls in it."""
        calls, sync_ns = 1, median(timing.timed(self._mesh, lambda: None)[1] for _ in range(5))
        while True:
            replay = stack.enter_context(self._enqueuer(True, calls))
            # The profiler times the kernels themselves, and has room for only so many.
            if self._settings.device_perf:
                return replay, calls
            sample_ns = min(self._timed(replay, verified=False) for _ in range(2))
            most = timing.MOST_SIMULATED_CALLS if self._target.is_simulator else timing.MOST_CALLS_PER_SAMPLE
            most = max(1, most // self._case.burst)
            if (wanted := min(most, timing.calls_to_hide(sync_ns, sample_ns, calls))) == calls:
                return replay, calls
            stack.close()
            calls = wanted

    def _sample(self, enqueue: Enqueue, *, verified: bool) -> tuple[int, int | None]:
        elapsed = self._timed(enqueue, verified=verified)
        profiled = self._settings.device_perf and self._target.uses_cards
        return elapsed, self._mesh.device_time() if profiled else None
