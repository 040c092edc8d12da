"""The executor of collective cases: the one run function of every op, on every target.

A vector makes these calls. Each is a whole burst, if the case has one.

1. The first call, which compiles. Its time is kept apart, as `cold_ns`.
2. Its iterations, eagerly or as replays of a trace. Without --perf, these are its samples.
3. With --perf, some warm-up calls and then the samples. Where there can be a trace, each is a replay of one that holds
   enough calls to hide the sync (timing.py).

Each of these gets fresh data before the timer starts, and is checked after the timer stops. Where a sample holds
several bursts, only the outputs of its last are left to check. The mock moves no data, so there the samples are not
checked, but one more call after them is.

Guards lie round the tensors throughout, and the memory is counted once the programs are dropped (side_effects.py).
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from math import ceil
from statistics import median
from typing import NamedTuple

from cclsweep.cases.case import Case
from cclsweep.cases.checker import Mismatch
from cclsweep.cases.derived import case_of
from cclsweep.errors import SweepError, Unsupported
from cclsweep.machines.placement import Placement
from cclsweep.marks.validity import call_takes_options
from cclsweep.statuses import FAILING, OUT_OF_MEMORY, Status
from cclsweep.stopwatch import Phase, Stopwatch
from cclsweep.store.records import Timing
from cclsweep.targets.emulator import EmulatedMesh
from cclsweep.targets.guards import GUARDED_MEMORIES
from cclsweep.targets.mesh import Enqueue, Mesh
from cclsweep.targets.testbed import Testbed
from cclsweep.targets.ttnn_mesh import TtnnMesh
from cclsweep.text import count, one_line, size
from cclsweep.worker import classify, timing
from cclsweep.worker.call import Burst
from cclsweep.worker.side_effects import Guards, LeakWatch, unguarded
from cclsweep.worker.task import Outcome, Renew, Task

_RENEW_EVERY_SECONDS = 0.5
# These are in ttnn's refusals of a call that no trace can hold, and of a trace that is larger than its region.
_NOT_TRACEABLE = "during trace capture"
_TRACE_TOO_LARGE = "Creating trace buffers of size"
# The length of a trace is chosen from this many bare syncs, and this many replays.
_TRIAL_SYNCS = 5
_TRIAL_REPLAYS = 2
_EXHAUSTED_MEMORY = {Status.OOM_L1: "L1", Status.OOM_DRAM: "DRAM"}


def seed_of(vector_id: str) -> int:
    """Returns the seed of a vector's data."""
    return int(vector_id[:8], 16)


class CollectiveExecutor:
    """An `Executor` that holds one mesh open, and runs collective cases on it."""

    def __init__(self, testbed: Testbed, placement: Placement) -> None:
        self._testbed = testbed
        mesh_class = TtnnMesh if testbed.target.uses_ttnn else EmulatedMesh
        self._mesh: Mesh = mesh_class(testbed, placement)
        self._leak_watch = LeakWatch(self._mesh)
        # How many vectors have run since the cache was emptied.
        self._cached_vectors = 0

    def run(self, task: Task, renew: Renew) -> Outcome:
        side_effects = self._clear_cache() if task.starts_afresh else []
        is_worth_guarding = self._testbed.target.moves_data and not task.vector.mark.of_kind("must_reject")
        guarded = list(GUARDED_MEMORIES) if is_worth_guarding else []
        shares_cache = self._cached_vectors > 0
        remarks = []
        outcome = self._attempt(task, renew, guarded)
        # Cached programs and guards both take memory, so either may be all that is wrong.
        while outcome.status in OUT_OF_MEMORY and (shares_cache or _EXHAUSTED_MEMORY[outcome.status] in guarded):
            if not shares_cache:
                guarded.remove(_EXHAUSTED_MEMORY[outcome.status])
                remarks.append(unguarded(_EXHAUSTED_MEMORY[outcome.status]))
            shares_cache = False
            side_effects += outcome.side_effects + self._clear_cache()
            outcome = _after(outcome, self._attempt(task, renew, guarded))

        side_effects += outcome.side_effects
        if not (outcome.fatal or self._testbed.keep_cache):
            side_effects += self._clear_cache()
        _add_side_effects(outcome, side_effects)
        if remarks and outcome.status in (Status.PASS, Status.MISMATCH):
            separator = "; " if outcome.status is Status.PASS else "\n"
            outcome.message = separator.join(filter(None, [outcome.message, *remarks]))
        return outcome

    def close(self) -> None:
        leaks = self._clear_cache() if self._cached_vectors else []
        self._mesh.close()
        if leaks:
            raise Mismatch(leaks[0])

    def _clear_cache(self) -> list[str]:
        """Drops the programs, and returns the leak that this shows, if there is one."""
        self._mesh.clear_cache()
        vectors = self._cached_vectors
        self._cached_vectors = 0
        leak = self._leak_watch.leak()
        if leak and vectors > 1:
            leak += f"\nany of the {count(vectors, 'vector')} that shared the cache may have kept it. "
            leak += "Run them without --keep-cache to learn which"
        return [leak] if leak else []

    def _attempt(self, task: Task, renew: Renew, guarded: Sequence[str]) -> Outcome:
        self._cached_vectors += 1
        testbed = self._testbed
        if testbed.samples and task.samples:
            testbed = replace(testbed, samples=task.samples)
        outcome = Outcome(Status.PASS if testbed.target.moves_data else Status.ACCEPTED)
        stopwatch = Stopwatch()
        try:
            case = case_of(task.values, testbed.machine)
            _refuse_unsupported(case, self._mesh, testbed)
            seed = seed_of(task.vector.id)
            _CaseRun(case, self._mesh, testbed, seed, renew, outcome, stopwatch, guarded).run()
        except Exception as error:
            outcome = _failure(task, error, so_far=outcome)
        outcome.spent = stopwatch.seconds
        outcome.built = self._mesh.take_observed()
        if not outcome.fatal:
            self._mesh.end_case()
        return outcome


def _after(first: Outcome, second: Outcome) -> Outcome:
    """Returns the outcome of a second attempt, on an emptied cache, with what the first cost."""
    second.emptied_cache = True
    second.wore_out_worker |= first.wore_out_worker
    return second


def _add_side_effects(outcome: Outcome, side_effects: Sequence[str]) -> None:
    """Gives an outcome its side effects. If nothing else is wrong, the first of them is the failure."""
    outcome.side_effects = list(dict.fromkeys(side_effects))
    if side_effects and outcome.status not in FAILING and not outcome.fatal:
        outcome.status = Status.MISMATCH
        outcome.message = outcome.side_effects.pop(0)


def _failure(task: Task, error: Exception, so_far: Outcome) -> Outcome:
    """Returns the outcome of an exception, with what was learned before it."""
    failure = classify.from_exception(error)
    failure.call = so_far.call
    failure.outputs = so_far.outputs
    failure.side_effects = so_far.side_effects
    failure.op_ran = so_far.op_ran
    failure.ran_as = so_far.ran_as
    failure.wore_out_worker = so_far.wore_out_worker
    if so_far.op_ran and task.vector.mark.of_kind("must_reject"):
        failure.defect = False  # no reference can answer for a case that should have been refused
    return failure


def _refuse_unsupported(case: Case, mesh: Mesh, testbed: Testbed) -> None:
    """Raises Unsupported for a case that cannot run here, and SweepError if the op's own declaration is at fault."""
    op = case.collective
    for declaration, error in case.tensors.errors:
        if declaration != "outputs":  # ttnn can still be asked to refuse a case that has no right output
            raise SweepError(f"{op.name} cannot be called: {error}")
    if case.api not in op.calls:
        raise Unsupported(f"ttnn has no {case.api} call for {op.name}")
    if lacking := call_takes_options(op, case.api, case._asked):
        raise Unsupported(lacking)
    if dropped := case.dropped_field():
        raise case.drops(dropped)
    if case.names["_is_dispatched"] and not testbed.has_trace:
        feature = "trace" if case.trace else "sub-devices"
        raise Unsupported(f"{testbed.target.name} is running under slow dispatch, which has no {feature}")
    if case.queue and testbed.target.runs_kernels and not testbed.has_fast_dispatch:
        raise Unsupported(f"{testbed.target.name} is running under slow dispatch, whose chips have no command queues")
    if op.needs_fast_dispatch and testbed.target.runs_kernels and not testbed.has_fast_dispatch:
        raise Unsupported(f"{testbed.target.name} is running under slow dispatch, where {op.name} cannot run")
    needed = mesh.host_bytes(case) * case.burst
    limit = testbed.host_memory_bytes
    if needed > limit:
        raise Unsupported(f"checking it takes about {size(needed)} of host memory; --host-memory is {size(limit)}")


class _Sampling(NamedTuple):
    """How a sample of --perf is taken."""

    enqueue: Enqueue
    # How many bursts that enqueues.
    bursts: int
    is_traced: bool


class _Deadline:
    """A vector's deadline, which starts again with each step that shows the devices to be alive."""

    def __init__(self, renew: Renew, seconds_for_size: float) -> None:
        self._renew = renew
        self._seconds_for_size = seconds_for_size
        self._renewed_at = time.monotonic()

    def renew(self, extra_seconds: float = 0) -> None:
        self._renewed_at = time.monotonic()
        self._renew(extra_seconds + self._seconds_for_size)

    def note_progress(self) -> None:
        """Starts it again, unless that has just been done. Each renewal is a message to the runner."""
        if time.monotonic() - self._renewed_at > _RENEW_EVERY_SECONDS:
            self.renew()


class _CaseRun:
    """All the calls of one vector. It fills in `outcome` as it goes, so that a failure can say how far it got."""

    def __init__(
        self,
        case: Case,
        mesh: Mesh,
        testbed: Testbed,
        seed: int,
        renew: Renew,
        outcome: Outcome,
        stopwatch: Stopwatch,
        guarded: Sequence[str],
    ) -> None:
        self._case = case
        self._mesh = mesh
        self._testbed = testbed
        self._target = testbed.target
        self._outcome = outcome
        self._stopwatch = stopwatch
        outcome.call = case.call_source(reusing=case.reuse_buffers)

        with stopwatch.timing(Phase.CHECKING):
            self._guards = Guards(case, mesh, guarded)

        # A large case gets more time, unless --timeout says how much it has.
        bytes_to_check = mesh.host_bytes(case) * case.burst + self._guards.total_bytes()
        seconds_for_size = 0 if testbed.timeout else testbed.allowance_for(bytes_to_check)
        # The burst must not lead back to this object: a cycle would keep its tensors on the device for the next vector.
        self._deadline = _Deadline(renew, seconds_for_size)

        self._has_trace_open = False
        self._remark = ""
        self._burst = Burst(case, mesh, seed, self._deadline.note_progress, moves_data=self._target.moves_data)

    def run(self) -> None:
        """Makes the calls. It raises at the first that goes wrong."""
        try:
            self._make_calls()
        except Mismatch:
            self._inspect_guards()
            raise
        except Exception as error:
            # An earlier call may have written astray, which a mark for this error must not hide.
            if self._outcome.op_ran and not classify.from_exception(error).fatal:
                self._inspect_guards()
            raise
        else:
            self._inspect_guards()
        finally:
            self._outcome.side_effects += self._guards.stray_writes

    def _inspect_guards(self) -> None:
        self._deadline.note_progress()
        with self._stopwatch.timing(Phase.CHECKING):
            self._guards.inspect()

    def _make_calls(self) -> None:
        self._deadline.renew()
        cold_ns = self._checked(self._first_call, in_place=False)
        with self._stopwatch.timing(Phase.CHECKING):
            has_moved_l1 = self._guards.surround_intermediates(reusing=self._burst.reuses_output)
        self._burst.allocate_persistent()
        if self._burst.reuses_output or (has_moved_l1 and self._case.trace):
            # A call with an output to reuse is a program of its own, whose compile no sample may hold. And some ops
            # choose their program by how much L1 is free, while a capture can compile nothing.
            self._unchecked(partial(self._compile, self._burst.enqueue))
        iterations_ns = self._iterate()
        # Only now, so that a known wrong answer hides no other fault in a later call.
        self._burst.raise_if_wrong_as_predicted()

        if self._testbed.samples:
            perf = self._measure(cold_ns)
            samples_checked = self._testbed.samples
        else:
            timed_by = "trace" if self._case.trace else "host"
            perf = timing.summary(timed_by, cold_ns, _per_call(iterations_ns, self._case.burst))
            samples_checked = len(iterations_ns)
        self._burst.raise_if_wrong_as_predicted()
        self._add_error(perf)
        self._outcome.message = "; ".join(filter(None, [self._outcome.message, self._remark]))
        perf["bytes"] = self._case.message_bytes
        perf["samples_checked"] = samples_checked if self._target.moves_data else 0
        if self._target.moves_data:
            timing.add_bandwidth(perf, self._case, self._outcome.ran_as)
        self._outcome.perf = perf

    def _first_call(self) -> None:
        with self._compiling():
            self._outcome.ran_as = self._burst.enqueue_observed()

    def _compile(self, enqueue: Enqueue) -> None:
        with self._compiling():
            enqueue()

    def _iterate(self) -> list[int]:
        """Runs and checks the case's iterations, and returns the nanoseconds of each."""
        case = self._case
        in_place = case.reuse_buffers or case.trace
        with ExitStack() as stack:
            enqueue = stack.enter_context(self._trace(bursts=1)) if case.trace else self._burst.enqueue
            return [self._checked(enqueue, in_place=in_place) for _ in range(case.iterations)]

    def _add_error(self, perf: Timing) -> None:
        error = self._burst.error
        if error is None:
            return
        perf["largest_error"] = error.largest
        perf["error_share_of_bound"] = error.share_of_bound
        self._outcome.message = (
            f"the largest error is {error.largest:.3g}; none is over {error.share_of_bound:.0%} of its bound"
        )

    # Sampling, for --perf.

    def _measure(self, cold_ns: int) -> Timing:
        """Returns the figures of --perf."""
        host_ns: list[int] = []
        device_ns: list[int | None] = []
        with ExitStack() as stack:
            sampling = self._choose_sampling(stack)
            for _ in range(timing.WARM_UP_CALLS + self._testbed.samples):
                host_ns.append(self._sample(sampling.enqueue))
                device_ns.append(self._device_time() if self._testbed.device_perf else None)
            if not self._target.moves_data:
                self._checked(sampling.enqueue, in_place=True)
        del host_ns[: timing.WARM_UP_CALLS]
        del device_ns[: timing.WARM_UP_CALLS]

        calls = sampling.bursts * self._case.burst
        timed_by = "trace" if sampling.is_traced else "host"
        perf = timing.summary(timed_by, cold_ns, _per_call(host_ns, calls))
        perf["calls_per_sample"] = calls
        perf["sync_is_spread"] = sampling.is_traced and not self._testbed.device_perf
        if self._testbed.device_perf:
            timing.add_device_times(perf, [None if elapsed is None else elapsed // calls for elapsed in device_ns])
        return perf

    def _device_time(self) -> int | None:
        """Reads the profiler. If that fails, the time is lost, and the answer is as right as it was."""
        try:
            return self._mesh.device_time()
        except Exception as error:
            self._outcome.fatal |= classify.from_exception(error).fatal
            self._remark = f"the device profiler could not be read: {one_line(str(error))}"
            return None

    def _sample(self, enqueue: Enqueue) -> int:
        """Returns the nanoseconds of one sample. A warm-up is taken in the same way, and so is checked too."""
        if self._target.moves_data:
            return self._checked(enqueue, in_place=True)
        return self._unchecked(enqueue)

    def _choose_sampling(self, stack: ExitStack) -> _Sampling:
        """Returns the replay of a trace, which `stack` holds open; or eager calls, where there can be no trace."""
        if self._testbed.has_trace:
            try:
                return self._long_enough_trace(stack)
            except RuntimeError as error:
                if not _is_the_traces_fault(error):
                    raise
                stack.close()
        return _Sampling(self._burst.enqueue, bursts=1, is_traced=False)

    def _long_enough_trace(self, stack: ExitStack) -> _Sampling:
        """Captures longer and longer traces, until one holds the calls that a sample needs, or all that fit."""
        sync_ns = median(timing.timed(self._mesh, lambda: None) for _ in range(_TRIAL_SYNCS))
        most_calls = timing.MOST_SIMULATED_CALLS if self._target.is_simulator else timing.MOST_CALLS_PER_SAMPLE
        bursts = 1
        replay = stack.enter_context(self._trace(bursts))
        most_bursts = min(most_calls // self._case.burst, self._mesh.traces_that_fit() or most_calls)
        while (needed := min(most_bursts, self._bursts_needed(replay, bursts, sync_ns))) > bursts:
            stack.close()
            bursts = needed
            replay = stack.enter_context(self._trace(bursts))
        return _Sampling(replay, bursts, is_traced=True)

    def _bursts_needed(self, replay: Enqueue, bursts: int, sync_ns: float) -> int:
        """Returns how many bursts a sample should hold, given a trace of so many."""
        if self._testbed.device_perf:
            # The profiler times the kernels themselves, and has room for only so many.
            return ceil(timing.PROFILED_CALLS / self._case.burst)
        sample_ns = min(self._sample(replay) for _ in range(_TRIAL_REPLAYS))
        return timing.calls_to_hide(sync_ns, sample_ns, bursts)

    # The steps of which all the above are made.

    def _checked(self, enqueue: Enqueue, *, in_place: bool) -> int:
        """Loads fresh data, times the calls, and checks their outputs. Returns the nanoseconds of the calls alone."""
        with self._stopwatch.timing(Phase.CHECKING):
            self._burst.prepare(in_place=in_place)
        elapsed = timing.timed(self._mesh, enqueue)
        self._outcome.op_ran = True
        try:
            with self._stopwatch.timing(Phase.CHECKING):
                self._burst.verify()
        finally:
            self._outcome.outputs = self._burst.outputs
        self._end_step()
        return elapsed

    def _unchecked(self, enqueue: Enqueue) -> int:
        """Times the calls on the data that is loaded, and returns their nanoseconds."""
        elapsed = timing.timed(self._mesh, enqueue)
        self._end_step()
        return elapsed

    def _end_step(self) -> None:
        if not self._has_trace_open:
            self._burst.drop_output()
        self._deadline.renew()

    @contextmanager
    def _trace(self, bursts: int) -> Iterator[Enqueue]:
        """Captures so many bursts, and yields the function that replays them."""
        enqueue: Enqueue = self._burst.enqueue
        if bursts > 1:
            # A capture can compile nothing, and make no semaphore. Two bursts use both sets of them.
            self._unchecked(partial(self._compile, partial(self._burst.enqueue_many, 2)))
            enqueue = partial(self._burst.enqueue_many, bursts)
        try:
            with self._mesh.traced(enqueue) as replay:
                self._has_trace_open = True
                yield replay
        except RuntimeError as error:
            # ttnn goes on counting a trace that did not fit, so no later one fits either.
            self._outcome.wore_out_worker |= _TRACE_TOO_LARGE in str(error)
            raise
        finally:
            self._has_trace_open = False
            self._burst.drop_output()

    # The deadline.

    @contextmanager
    def _compiling(self) -> Iterator[None]:
        """Gives a block the time to compile. A hang shows in the sync that follows, which does not get that time."""
        self._deadline.renew(self._target.compile_seconds)
        with self._stopwatch.timing(Phase.COMPILING):
            yield
        self._deadline.renew()


def _is_the_traces_fault(error: RuntimeError) -> bool:
    """Returns whether an error says only that some calls cannot be traced. They have run, and are still worth timing.

    Some composite ops write from the host, which no trace can hold. And calls in a row need a second set of semaphores.
    """
    text = str(error)
    is_out_of_memory = classify.from_text(text, Status.ERROR).status in OUT_OF_MEMORY
    return is_out_of_memory or _NOT_TRACEABLE in text or _TRACE_TOO_LARGE in text


def _per_call(samples_ns: Sequence[int], calls: int) -> Sequence[float]:
    """Returns the time of one call in each sample. Times of single calls stay whole numbers."""
    if calls == 1:
        return samples_ns
    return [elapsed / calls for elapsed in samples_ns]
