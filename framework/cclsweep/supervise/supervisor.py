"""This module turns tasks into results. It looks twice at each failure: is it real, leaked, or the machine's?"""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from cclsweep import statuses
from cclsweep.ccl.derived import case_of
from cclsweep.execute.outcome import Outcome
from cclsweep.execute.task import Task
from cclsweep.statuses import Flag, Status, Stop
from cclsweep.store.records import Attempt, KnownFailure, Result
from cclsweep.store.vectors import COLLECTIVE
from cclsweep.supervise.devices import DeviceSession
from cclsweep.supervise.judge import judge, signature
from cclsweep.supervise.sequences import with_what_it_needs
from cclsweep.text import one_line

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
    params, target = task.params(settings.machine), settings.target.name
    result = Result(0, *task.key, params, status, message, target=target, call=outcome.call, ran_as=outcome.ran_as)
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
        result.flag = result.flag if status in (Status.XFAIL, Status.XPASS) else Flag.FIXED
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

    def settle(self, task: Task) -> Result:
        """Returns one task's final result, for a caller that cannot take a result back."""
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
