"""This module turns tasks into results. It looks twice at each failure: is it real, leaked, or the machine's?

This module applies a vector's mark to what happened, and names the cause of a failure.

This module finds the earlier vectors that a failure needs, when it shows only on a cache that they have used.
"""

import re
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from cclsweep import statuses
from cclsweep.cases.derived import case_of
from cclsweep.run.devices import DeviceSession
from cclsweep.run.stopping import Stopped, Stopper
from cclsweep.space.rules import ANY_REFUSAL, Mark, Note, Setup, SlowPattern, describes
from cclsweep.statuses import Flag, Status, Stop
from cclsweep.store.records import Attempt, KnownFailure, Predecessor, Result
from cclsweep.store.vectors import COLLECTIVE
from cclsweep.targets.testbed import Testbed
from cclsweep.text import count, one_line, printable
from cclsweep.worker.task import Outcome, Task

_INCIDENTAL = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (
            r"(?<![\w)])(?:\.{0,2}/[\w.+@~-]+){2,}(?::\d+)*|(?:[\w.+-]+/)*[\w.+-]+\.(?:[ch]pp|cc|h|py)\b(?::\d+)*",
            "<path>",
        ),
        (r"\b0x[0-9a-fA-F]+\b|\b(?=[a-f]*\d)[0-9a-f]{8,}\b", "N"),
        (r"\b([MD])\d+\b", r"\1N"),  # fabric node ids
        (r"(?<![\w])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?(?:x\d+)*", "N"),
        (r"N(?:[,-] ?N)+", "N"),  # a shape, of whatever rank
        (r" \(N on N, \w+ order\)", ""),  # a shard spec
    )
]


class Judgement(NamedTuple):
    """A judgement is an outcome with the vector's mark applied."""

    status: Status
    message: str
    # The known failure that it matched, or that it was expected to match and did not.
    known: Note | None = None


def judge(outcome: Outcome, mark: Mark, setup: Setup) -> Judgement:
    """Returns what an outcome means for a vector with this mark."""
    status, message = outcome.status, printable(outcome.message)
    if outcome.defect or status in statuses.NOT_JUDGED or not mark.notes:
        return Judgement(status, message)
    try:
        return _judged(outcome, message, mark.on(setup), setup)
    except SlowPattern as slow:
        return Judgement(status, f"{message}\n{slow}")


def _judged(outcome: Outcome, message: str, mark: Mark, setup: Setup) -> Judgement:
    status = outcome.status
    for note in mark.of_kind("must_reject"):
        if outcome.op_ran or status in (*statuses.CLEAN, Status.MISMATCH):
            status, message = Status.NOT_REJECTED, f"it ran, and must be rejected: {note.reason}"
        elif outcome.raised_by_test and note.matching == ANY_REFUSAL:
            message += "\nthe test raised this, and not the code under test, so it is no rejection"
        elif status not in statuses.FATAL and describes(note, status, message):
            status = Status.REJECTED
    if status in statuses.FAILING:
        match = next((note for note in mark.known_failures if describes(note, status, message)), None)
        if match is None:
            return Judgement(status, message)
        return Judgement(Status.XFAIL, f"{message}\nknown failure: {match.reason}", match)
    expected = [note for note in mark.known_failures if note.strict]
    for note in expected:
        if not note.may_be_fixed_in(setup):
            return Judgement(Status.XPASS, f"a known failure did not fail: {note.reason}", note)
    if expected:
        return Judgement(status, f"{message}\nfixed in this ttnn: {expected[0].reason}".strip(), expected[0])
    return Judgement(status, message)


def signature(status: str, message: str) -> str:
    """Returns text that is equal for failures with one cause: the first line, less its paths, addresses and figures."""
    first, *rest = (line.strip() for line in message.strip().split("\n", 2))
    text = " ".join([first, *rest[:1]] if first.endswith(":") else [first])[:1000]  # "failed:" alone names no cause
    for pattern, replacement in _INCIDENTAL:
        text = pattern.sub(replacement, text)
    return one_line(f"{status}: {text}", 400)


# Each trial opens the mesh afresh, since what an earlier vector leaves behind may not be in the cache.
_MOST_TRIALS = 40
_LIKELIEST = 2


def with_what_it_needs(
    result: Result,
    task: Task,
    earlier: Sequence[Task],
    devices: DeviceSession,
    signature_of: Callable[[Outcome], str],
    before_each: Callable[[], None],
) -> Result:
    """Returns a failure with the fewest earlier vectors that bring it back, or as it was if they all do not."""

    def fails_after(sequence: Sequence[Task]) -> bool:
        before_each()
        devices.retire_worker()
        for each in sequence:
            devices.attempt(replace(each, starts_afresh=False))
        outcome = devices.attempt(replace(task, starts_afresh=False))
        return len(devices.earlier) == len(sequence) and signature_of(outcome) == result.signature

    # A cache key that leaves out a field confuses cases that differ in little else.
    alike = sorted(reversed(earlier), key=lambda each: len(each.vector.texts.items() ^ task.vector.texts.items()))
    needed = next(([each] for each in alike[:_LIKELIEST] if fails_after([each])), None)
    if needed is None and len(earlier) > 1 and fails_after(earlier):
        needed = shortest(list(earlier), fails_after)
    devices.retire_worker()
    if needed is None:
        return result
    machine = devices.settings.machine
    after = [
        Predecessor(module=e.module, suite=e.suite, vector_id=e.vector.id, params=e.params(machine)) for e in needed
    ]
    ids = ", ".join(each.vector.id for each in needed[:10])
    remark = f"it passes alone, and fails after {count(len(needed), 'vector')} on the same cache: {ids}"
    return replace(result, flag=Flag.NEEDS_EARLIER, after=after, message=f"{result.message}\n{remark}")


def shortest(sequence: list[Task], fails_after: Callable[[Sequence[Task]], bool]) -> list[Task]:
    """Returns a part of a failing sequence from which no vector can be taken, unless the trials run out first."""
    size, trials = len(sequence), 0
    while size > 1:
        size, start = (size + 1) // 2, 0
        while start < len(sequence) and trials < _MOST_TRIALS:
            rest = sequence[:start] + sequence[start + size :]
            trials += bool(rest)
            if rest and fails_after(rest):
                sequence = rest
            else:
                start += size
    return sequence


# A mass failure is this many failures among the latest vectors. Rerunning each would only double the night.
MASS_FAILURE, _RECENT = 10, 20
STREAK_TO_PROBE = 5
# Each hang or crash costs a reset, so only the first few with one signature are run again.
FATAL_RERUNS = 2
_SECOND_LOOKS = {
    Flag.FLAKY: "passed when rerun, though it was its worker's first vector: flaky",
    Flag.ORDER_DEPENDENT: "passed when rerun in a fresh worker: flaky, or dependent on the vectors before it",
    Flag.LEAK: "fitted when rerun in a fresh worker: the vectors before it leak memory",
}


def result_of(task: Task, outcome: Outcome, devices: DeviceSession) -> Result:
    """Returns an outcome as it is stored, with the task's mark applied."""
    settings = task.served_by(devices.settings)
    status, message, known = judge(outcome, task.vector.mark, settings.setup)
    if task.keeps_real_status:
        if status is Status.XPASS or not known:
            message, known = printable(outcome.message), None
        status = outcome.status
    params, target = task.params(settings.machine), settings.target.name
    result = Result(0, *task.key, params, status, message, target=target, call=outcome.call, ran_as=outcome.ran_as)
    result.output_shape, result.defect, result.point = outcome.output_shape, outcome.defect, task.point
    if outcome.fatal and task.kind == COLLECTIVE:  # a dead worker reports nothing
        case = case_of(task.values, settings.machine)
        result.call = case.call_source(reusing=case.reuse_buffers)
    result.duration_s, result.started = outcome.duration_s, time.time() - outcome.duration_s
    result.worker, result.perf = outcome.worker, outcome.perf if status in statuses.CLEAN else None
    if result.failed or status is Status.XFAIL:
        result.signature = signature(outcome.status if status is Status.XFAIL else status, message)
    if result.failed:
        result.attempts = [_attempt(result, outcome)]
    if outcome.machine_fault:
        # The vector is not blamed, but one that does this every night is worth a look.
        result.flag = Flag.AFTER_MACHINE_FAULT
        result.message = f"{message}\nrun again after a {outcome.machine_fault}".strip()
    if known:
        result.known = KnownFailure(id=known.id, reason=known.reason, issue=known.issue)
        result.flag = result.flag if result.failed or status is Status.XFAIL else Flag.FIXED
    return result


def needing_earlier(
    failure: Result, task: Task, earlier: Sequence[Task], devices: DeviceSession, before_each: Callable[[], None]
) -> Result:
    """Returns a failure that does not show alone, with the fewest of the earlier vectors that bring it back."""
    return with_what_it_needs(
        failure, task, earlier, devices, lambda outcome: result_of(task, outcome, devices).signature, before_each
    )


def _attempt(result: Result, outcome: Outcome) -> Attempt:
    return Attempt(
        status=result.status,
        message=result.message,
        traceback=outcome.traceback,
        log=outcome.log,
        worker=outcome.worker,
    )


class Supervisor:
    """A supervisor runs tasks on one machine, reruns their failures, and takes back those of a broken machine."""

    def __init__(self, devices: DeviceSession, *, rerun: bool = True) -> None:
        self._devices = devices
        self._rerun = rerun and not devices.settings.in_process
        self._recent: deque[bool] = deque(maxlen=_RECENT)
        # Failures in a row since the machine was last seen to be healthy.
        self._suspects: list[tuple[Task, Result]] = []
        self._patience = STREAK_TO_PROBE
        self._good_probes = 0
        self._last_worker = ""
        self._fatal_causes: Counter[str] = Counter()
        # Whether each of the last few vectors failed, by its key.
        self._failed: dict[tuple[str, str, str], bool] = {}
        self._unreported: list[Result] = []

    def run(self, tasks: Iterable[Task], before_each: Callable[[], None]) -> Iterator[Result]:
        """Yields each result as soon as it is known, and again whenever a second look changes it."""
        for task in tasks:
            before_each()
            yield from self._judged(task, before_each)
            if len(self._suspects) >= self._patience:
                # Each probe opens the mesh, so a streak that is the op's own fault is probed less and less.
                self._patience *= 2
                yield from self._clear_suspicion()
            yield from self._teardown_failures()

    def settle(self, task: Task, *, rerun: bool) -> Result:
        """Returns one task's final result, for a caller that cannot take a result back."""
        self._rerun = rerun and not self._devices.settings.in_process
        results = [*self.run([task], lambda: None), *(self._clear_suspicion() if self._suspects else ())]
        self._unreported += [result for result in results if result.key != task.key]
        return [result for result in results if result.key == task.key][-1]

    def finish(self) -> Iterator[Result]:
        """Answers for the last failures, and leaves the machine fit for the next run."""
        if self._suspects:
            yield from self._clear_suspicion()
        self._devices.retire_worker()
        yield from self._unreported
        yield from self._teardown_failures()
        self._devices.make_ready()

    def _teardown_failures(self) -> Iterator[Result]:
        """Yields a failure for the last vector of each worker that failed as it closed, unless that has one already."""
        while self._devices.failed_teardowns:
            task, outcome = self._devices.failed_teardowns.pop()
            if not self._failed.get(task.key):
                yield result_of(task, outcome, self._devices)

    def _judged(self, task: Task, before_rerun: Callable[[], None]) -> Iterator[Result]:
        devices = self._devices
        outcome, earlier = devices.attempt(task), devices.earlier
        had_company = self._last_worker == outcome.worker
        self._last_worker = outcome.worker
        result = result_of(task, outcome, devices)
        self._note(task, result, outcome)
        yield result
        self._fatal_causes.update([result.signature] if result.failed and outcome.fatal else [])
        is_routine = sum(self._recent) > MASS_FAILURE or self._fatal_causes[result.signature] > FATAL_RERUNS
        if result.failed and self._rerun and outcome.worker and not is_routine:
            before_rerun()
            devices.retire_worker()
            again = devices.attempt(task)
            self._last_worker = again.worker
            if again.fatal:
                self._suspects = []
            yield (looked := _with_second_look(result, result_of(task, again, devices), again, had_company))
            if earlier and looked.flag is Flag.ORDER_DEPENDENT:
                found = needing_earlier(replace(looked, message=result.message), task, earlier, devices, before_rerun)
                yield from [found] if found.after else []

    def _note(self, task: Task, result: Result, outcome: Outcome) -> None:
        self._recent.append(result.failed)
        self._failed = dict([*self._failed.items(), (task.key, result.failed)][-2:])
        if result.status in statuses.CLEAN:
            self._suspects, self._patience = [], STREAK_TO_PROBE
        # After a hang or a crash the machine is expected to be unwell, so a failed probe would clear nobody.
        if outcome.fatal or self._good_probes != self._devices.good_probes:
            self._suspects, self._good_probes = [], self._devices.good_probes
        if result.failed and self._devices.can_recover and not outcome.fatal:
            self._suspects.append((task, result))

    def _clear_suspicion(self) -> Iterator[Result]:
        """If the machine is broken, takes the streak's failures back, mends it, and runs them again."""
        devices = self._devices
        suspects, self._suspects = self._suspects, []
        problem = devices.probe()
        if problem is None:
            return
        reason = f"{Stop.BROKEN_MACHINE}: {problem}"
        for task, _ in suspects:
            yield task.not_run(reason, devices.settings.target.name, devices.settings.machine)
        for task, before in suspects:
            outcome = replace(devices.attempt(task), machine_fault=reason)
            result = result_of(task, outcome, devices)
            yield replace(result, attempts=[*(before.attempts or []), _attempt(result, outcome)])
            if result.failed and not outcome.fatal:
                devices.probe()  # it may be the one that breaks the machine, and the next must not pay for that


# Runs tasks somewhere and yields their results. It raises Stopped if it ends early.
Engine = Callable[[Iterable[Task], Stopper], Generator[Result, None, None]]


def supervised(testbed: Testbed, *, rerun: bool) -> Engine:
    """Returns an engine that runs tasks on this host, under a supervisor."""

    def engine(tasks: Iterable[Task], stopper: Stopper) -> Generator[Result, None, None]:
        with DeviceSession(testbed, stopper.checkpoint) as devices:
            supervisor = Supervisor(devices, rerun=rerun)
            try:
                yield from supervisor.run(tasks, stopper.between_vectors)
            except Stopped as stop:
                if stop.is_budget:
                    yield from supervisor.finish()
                raise
            yield from supervisor.finish()

    return engine


def _with_second_look(first: Result, second: Result, outcome: Outcome, had_company: bool) -> Result:
    """Returns the first result with what its rerun showed. It stays a failure whatever that was."""
    if second.status not in (*statuses.CLEAN, Status.REJECTED):
        flag = Flag.REPEATS if second.failed and second.signature == first.signature else Flag.DIFFERS
    elif first.status in statuses.OUT_OF_MEMORY:
        flag = Flag.LEAK
    else:
        flag = Flag.ORDER_DEPENDENT if had_company else Flag.FLAKY
    remark = _SECOND_LOOKS.get(flag)
    if flag is Flag.DIFFERS:
        remark = f"when rerun in a fresh worker it was {second.status}: {one_line(second.message)}"
    message = f"{first.message}\n{remark}" if remark else first.message
    attempts = [*(first.attempts or []), _attempt(second, outcome)]
    return replace(first, flag=flag, message=message, attempts=attempts, worker=second.worker)
