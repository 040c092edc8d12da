"""Turns tasks into results, and looks twice at each failure: is it real, leaked, or the machine's?"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from cclsweep import statuses
from cclsweep.ccl.derived import case_of
from cclsweep.execute.outcome import Outcome
from cclsweep.execute.task import Task
from cclsweep.statuses import Status
from cclsweep.store.records import AFTER_MACHINE_FAULT, Json, Result
from cclsweep.store.vectors import COLLECTIVE
from cclsweep.supervise.devices import DeviceSession
from cclsweep.supervise.judge import judge, signature

# A mass failure is this many failures among the latest vectors. Rerunning each would only double the night.
MASS_FAILURE, _RECENT = 10, 20
STREAK_TO_PROBE = 5
_SECOND_LOOKS = {
    "flaky": "passed when rerun, though it was its worker's first vector: flaky",
    "flaky_or_order_dependent": "passed when rerun in a fresh worker: flaky, or dependent on the vectors before it",
    "leak": "fitted when rerun in a fresh worker: the vectors before it leak memory",
}


def result_of(task: Task, outcome: Outcome, devices: DeviceSession) -> Result:
    target, machine = devices.settings.target.name, devices.settings.machine
    status, message = judge(outcome, task.vector.mark, target)
    result = Result(0, *task.key, task.params(machine), status, message, target=target, call=outcome.call)
    if outcome.fatal and task.kind == COLLECTIVE:  # a dead worker reports nothing
        case = case_of(task.values, machine)
        result.call = case.call_source(reusing=case.reuse_buffers)
    result.duration_s, result.started = outcome.duration_s, time.time() - outcome.duration_s
    result.worker, result.perf = outcome.worker, outcome.perf if status in statuses.CLEAN else None
    if result.failed or status == Status.XFAIL:
        result.signature = signature(outcome.status if status == Status.XFAIL else status, message)
    if result.failed:
        result.attempts = [_attempt(result, outcome)]
    if outcome.machine_fault:
        # The vector is not blamed, but one that does this every night is worth a look.
        result.flag = AFTER_MACHINE_FAULT
        result.message = f"{message}\nrun again after a {outcome.machine_fault}".strip()
    return result


def _attempt(result: Result, outcome: Outcome) -> Json:
    kept = {name: getattr(outcome, name) for name in ("traceback", "log", "worker")}
    return {"status": result.status, "message": result.message} | kept


class Supervisor:
    def __init__(self, devices: DeviceSession, *, rerun: bool = True) -> None:
        self._devices = devices
        self._rerun = rerun and not devices.settings.in_process
        self._recent: deque[bool] = deque(maxlen=_RECENT)
        # Failures in a row since the machine was last seen to be healthy.
        self._suspects: list[tuple[Task, Result]] = []
        self._patience = STREAK_TO_PROBE
        self._good_probes = 0
        self._last_worker = ""

    def run(self, tasks: Iterable[Task], before_each: Callable[[], None]) -> Iterator[Result]:
        """A result is yielded as soon as it is known, and again whenever a second look changes it."""
        for task in tasks:
            before_each()
            yield from self._judged(task)
            if len(self._suspects) >= self._patience:
                # Each probe opens the mesh, so a streak that is the op's own fault is probed less and less.
                self._patience *= 2
                yield from self._clear_suspicion()

    def finish(self) -> Iterator[Result]:
        """Answer for the last failures, and leave the machine fit for the next run."""
        if self._suspects:
            yield from self._clear_suspicion()
        self._devices.make_ready()

    def _judged(self, task: Task) -> Iterator[Result]:
        devices = self._devices
        outcome = devices.attempt(task)
        had_company = self._last_worker == outcome.worker
        self._last_worker = outcome.worker
        result = result_of(task, outcome, devices)
        self._note(task, result, outcome)
        yield result
        if result.failed and self._rerun and outcome.worker and sum(self._recent) <= MASS_FAILURE:
            devices.retire_worker()
            again = devices.attempt(task)
            self._last_worker = again.worker
            if again.fatal:
                self._suspects = []
            yield _with_second_look(result, result_of(task, again, devices), again, had_company)

    def _note(self, task: Task, result: Result, outcome: Outcome) -> None:
        self._recent.append(result.failed)
        if result.status in statuses.CLEAN:
            self._suspects, self._patience = [], STREAK_TO_PROBE
        # After a hang or a crash the machine is expected to be unwell, so a failed probe would clear nobody.
        if outcome.fatal or self._good_probes != self._devices.good_probes:
            self._suspects, self._good_probes = [], self._devices.good_probes
        if result.failed and self._devices.can_recover and not outcome.fatal:
            self._suspects.append((task, result))

    def _clear_suspicion(self) -> Iterator[Result]:
        """If the machine is broken, take the streak's failures back, mend it, and run them again."""
        devices = self._devices
        suspects, self._suspects = self._suspects, []
        problem = devices.probe()
        if problem is None:
            return
        reason = f"{statuses.BROKEN_MACHINE}: {problem}"
        for task, _ in suspects:
            yield task.not_run(reason, devices.settings.target.name, devices.settings.machine)
        for task, before in suspects:
            outcome = replace(devices.attempt(task), machine_fault=reason)
            result = result_of(task, outcome, devices)
            yield replace(result, attempts=[*(before.attempts or []), _attempt(result, outcome)])
            if result.failed and not outcome.fatal:
                devices.probe()  # it may be the one that breaks the machine, and the next must not pay for that


def _with_second_look(first: Result, second: Result, outcome: Outcome, had_company: bool) -> Result:
    """It stays a failure whatever the rerun did."""
    if second.status not in statuses.GOOD:
        flag = "repeats" if second.signature == first.signature else "differs"
    elif first.status in statuses.OUT_OF_MEMORY:
        flag = "leak"
    else:
        flag = "flaky_or_order_dependent" if had_company else "flaky"
    message = first.message + (f"\n{_SECOND_LOOKS[flag]}" if flag in _SECOND_LOOKS else "")
    attempts = [*(first.attempts or []), _attempt(second, outcome)]
    return replace(first, flag=flag, message=message, attempts=attempts, worker=second.worker)
