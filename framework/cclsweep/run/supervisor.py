"""The Supervisor, which turns tasks into results on one machine, and takes a second look at each failure.

It asks three things of a failure:

- Is it real? It is run again in a fresh worker. It stays a failure whatever happens then, and its flag says what did.
- Did it leak from earlier vectors? If it passes alone under --keep-cache, the fewest vectors that bring it back are
  sought.
- Is it the machine's? After several failures in a row, and after any at the end, the machine is probed. If the probe
  fails, those failures are taken back, and run again once the machine is mended.

So a result may be yielded more than once, and the later one replaces the earlier.
"""

from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace

from cclsweep import statuses
from cclsweep.run.devices import DeviceSession
from cclsweep.run.judge import attempt_of, result_of
from cclsweep.run.stopping import Stopped, Stopper
from cclsweep.statuses import Flag, Status, Stop
from cclsweep.stopwatch import Stopwatch
from cclsweep.store.records import Key, Result
from cclsweep.targets.testbed import Testbed
from cclsweep.text import count, one_line
from cclsweep.worker.task import Outcome, Task

# Runs tasks somewhere and yields their results. It raises Stopped if it ends early.
Engine = Callable[[Iterable[Task], Stopper], Generator[Result, None, None]]
# Called before anything is run. It raises Stopped if nothing more may be.
Gate = Callable[[], None]

# A mass failure is more than this many failures among the latest vectors. Rerunning each would only double the night.
MASS_FAILURE = 10
_RECENT = 20
STREAK_TO_PROBE = 5
# Each hang or crash costs a reset, so only the first few with one signature are run again.
FATAL_RERUNS = 2
# In the search for what a failure needs, each trial opens the mesh afresh, so their number is bounded.
_MOST_TRIALS = 40
_LIKELIEST = 2
_SECOND_LOOKS = {
    Flag.FLAKY: "passed when rerun, though it was its worker's first vector: flaky",
    Flag.ORDER_DEPENDENT: "passed when rerun in a fresh worker: flaky, or dependent on the vectors before it",
    Flag.LEAK: "fitted when rerun in a fresh worker: the vectors before it leak memory",
}


def supervised(testbed: Testbed, stopwatch: Stopwatch, *, rerun: bool) -> Engine:
    """Returns an engine that runs tasks on this host, under a supervisor."""

    def engine(tasks: Iterable[Task], stopper: Stopper) -> Generator[Result, None, None]:
        with DeviceSession(testbed, stopper.checkpoint, stopwatch) as devices:
            supervisor = Supervisor(devices)
            try:
                yield from supervisor.run(tasks, stopper.between_vectors, rerun=rerun)
            except Stopped as stop:
                if stop.is_budget:
                    yield from supervisor.finish()
                raise
            yield from supervisor.finish()

    return engine


class Supervisor:
    """Runs tasks on one machine, reruns their failures, and takes back those of a broken machine."""

    def __init__(self, devices: DeviceSession) -> None:
        devices.check_reset_tool()
        self._devices = devices
        self._testbed = devices.testbed
        # Whether each of the latest vectors failed.
        self._recent: deque[tuple[Key, bool]] = deque(maxlen=_RECENT)
        # Failures in a row since the machine was last seen to be healthy.
        self._suspects: list[tuple[Task, Result]] = []
        self._patience = STREAK_TO_PROBE
        self._good_probes = 0
        self._last_worker = ""
        self._fatal_signatures: Counter[str] = Counter()
        # Results of other tasks that came up while one was being settled.
        self._unreported: list[Result] = []

    def run(self, tasks: Iterable[Task], gate: Gate, *, rerun: bool) -> Iterator[Result]:
        """Yields each result as soon as it is known, and again whenever a second look changes it."""
        for task in tasks:
            gate()
            yield from self._judged(task, gate, rerun=rerun)
            if len(self._suspects) >= self._patience:
                # Each probe opens the mesh, so a streak that is the op's own fault is probed less and less.
                self._patience *= 2
                yield from self._clear_suspicion()
            yield from self._teardown_failures()

    def settle(self, task: Task, gate: Gate, *, rerun: bool) -> Result:
        """Returns one task's final result, for a caller that cannot take one back. The gate is for second looks."""
        results = []
        try:
            for result in self._judged(task, gate, rerun=rerun):
                results.append(result)
        except Stopped as stop:
            if not stop.is_budget:
                raise
        results += self._teardown_failures()
        results += self._clear_suspicion()
        self._unreported += [result for result in results if result.key != task.key]
        return [result for result in results if result.key == task.key][-1]

    def finish(self) -> Iterator[Result]:
        """Answers for the last failures, and leaves the machine fit for the next run."""
        yield from self._clear_suspicion()
        self._devices.retire_worker()
        yield from self._unreported
        yield from self._teardown_failures()
        self._devices.mend()

    def _judged(self, task: Task, gate: Gate, *, rerun: bool) -> Iterator[Result]:
        outcome = self._devices.attempt(task)
        earlier = self._devices.earlier
        had_company = self._last_worker == outcome.worker
        self._last_worker = outcome.worker
        result = result_of(task, outcome, self._testbed)
        self._note(task, result, outcome)
        yield result
        if not (rerun and self._is_worth_a_rerun(result, outcome)):
            return
        gate()
        self._devices.retire_worker()
        again = self._devices.attempt(task)
        self._last_worker = again.worker
        if again.fatal:
            self._suspects = []
        looked_at = _with_second_look(result, result_of(task, again, self._testbed), again, had_company)
        yield looked_at
        if earlier and looked_at.flag is Flag.ORDER_DEPENDENT:
            needed = self._needed_by(task, result.signature, earlier, gate)
            if needed:
                yield self._failing_after(replace(looked_at, message=result.message), needed)

    def _note(self, task: Task, result: Result, outcome: Outcome) -> None:
        self._recent.append((task.key, result.failed))
        if result.failed and outcome.fatal:
            self._fatal_signatures[result.signature] += 1
        if result.status in statuses.CLEAN:
            self._suspects = []
            self._patience = STREAK_TO_PROBE
        # After a hang or a crash the machine is expected to be unwell, so a failed probe would clear nobody.
        if outcome.fatal or self._good_probes != self._devices.good_probes:
            self._suspects = []
            self._good_probes = self._devices.good_probes
        if result.failed and self._devices.can_recover and not outcome.fatal:
            self._suspects.append((task, result))

    def _is_worth_a_rerun(self, result: Result, outcome: Outcome) -> bool:
        if not (result.failed and outcome.worker) or self._testbed.in_process:
            return False
        is_mass_failure = sum(failed for _, failed in self._recent) > MASS_FAILURE
        return not is_mass_failure and self._fatal_signatures[result.signature] <= FATAL_RERUNS

    def _teardown_failures(self) -> Iterator[Result]:
        """Yields a failure for the last vector of each worker that failed as it closed, unless that has one already."""
        while self._devices.failed_teardowns:
            task, outcome = self._devices.failed_teardowns.pop()
            if not dict(self._recent).get(task.key):
                yield result_of(task, outcome, self._testbed)

    def _clear_suspicion(self) -> Iterator[Result]:
        """If the machine is broken, takes the streak's failures back, mends it, and runs them again."""
        suspects = self._suspects
        self._suspects = []
        problem = self._devices.probe() if suspects else None
        if problem is None:
            return
        reason = f"{Stop.BROKEN_MACHINE}: {problem}"
        for task, _ in suspects:
            yield task.not_run(reason, self._testbed.target.name, self._testbed.machine)
        for task, before in suspects:
            outcome = replace(self._devices.attempt(task), machine_fault=reason)
            result = result_of(task, outcome, self._testbed)
            yield replace(result, attempts=[*(before.attempts or []), attempt_of(result, outcome)])
            if result.failed and not outcome.fatal:
                # It may be the one that breaks the machine, and the next must not pay for that.
                self._devices.probe()

    def _needed_by(self, task: Task, signature: str, earlier: Sequence[Task], gate: Gate) -> list[Task]:
        """Returns the fewest of the earlier vectors that bring a failure back, or none if they all do not."""
        devices = self._devices

        def fails_after(sequence: Sequence[Task]) -> bool:
            gate()
            # What an earlier vector leaves behind may not be in the cache, so emptying that is not enough.
            devices.retire_worker()
            for before in sequence:
                devices.attempt(replace(before, starts_afresh=False))
            outcome = devices.attempt(replace(task, starts_afresh=False))
            kept_the_cache = len(devices.earlier) == len(sequence)
            return kept_the_cache and result_of(task, outcome, self._testbed).signature == signature

        def difference(other: Task) -> int:
            return len(other.vector.texts.items() ^ task.vector.texts.items())

        # A cache key that leaves out a field confuses cases that differ in little else.
        likeliest = sorted(reversed(earlier), key=difference)[:_LIKELIEST]
        needed = next(([other] for other in likeliest if fails_after([other])), [])
        if not needed and len(earlier) > 1 and fails_after(earlier):
            needed = shortest(list(earlier), fails_after)
        devices.retire_worker()
        return needed

    def _failing_after(self, result: Result, needed: Sequence[Task]) -> Result:
        after = [task.named(self._testbed.machine) for task in needed]
        ids = ", ".join(task.vector.id for task in needed[:10])
        remark = f"it passes alone, and fails after {count(len(needed), 'vector')} on the same cache: {ids}"
        return replace(result, flag=Flag.NEEDS_EARLIER, after=after, message=f"{result.message}\n{remark}")


def _with_second_look(first: Result, second: Result, outcome: Outcome, had_company: bool) -> Result:
    """Returns the first result with what its rerun showed. It stays a failure whatever that was."""
    if second.failed and second.signature == first.signature:
        flag = Flag.REPEATS
    elif second.status not in (*statuses.CLEAN, Status.REJECTED):
        flag = Flag.DIFFERS
    elif first.status in statuses.OUT_OF_MEMORY:
        flag = Flag.LEAK
    elif had_company:
        flag = Flag.ORDER_DEPENDENT
    else:
        flag = Flag.FLAKY
    message = first.message
    if flag is Flag.DIFFERS:
        message += f"\nwhen rerun in a fresh worker it was {second.status}: {one_line(second.message)}"
    elif flag in _SECOND_LOOKS:
        message += f"\n{_SECOND_LOOKS[flag]}"
    attempts = [*(first.attempts or []), attempt_of(second, outcome)]
    files = [*(first.files or []), *(second.files or [])] or None
    # A worker that hangs cannot say what it took from its cache. A fresh one has to build it all.
    built = max(filter(None, [first.built, second.built]), key=lambda seen: len(seen.kernels), default=None)
    return replace(first, flag=flag, message=message, attempts=attempts, files=files, worker=second.worker, built=built)


def shortest(sequence: list[Task], fails_after: Callable[[Sequence[Task]], bool]) -> list[Task]:
    """Returns a part of a failing sequence from which no vector can be taken, unless the trials run out first.

    It is delta debugging: it tries to drop each half, then each quarter, and so on down to single vectors.
    """
    size = len(sequence)
    trials = 0
    while size > 1:
        size = (size + 1) // 2
        start = 0
        while start < len(sequence) and trials < _MOST_TRIALS:
            rest = sequence[:start] + sequence[start + size :]
            trials += bool(rest)
            if rest and fails_after(rest):
                sequence = rest
            else:
                start += size
    return sequence
