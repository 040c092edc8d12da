"""This module opens, uses and closes the devices that a task needs. Each step ends in an outcome, and never raises."""

from cclsweep.cases.registry import built_in
from cclsweep.statuses import Status
from cclsweep.store.vectors import COLLECTIVE
from cclsweep.targets.testbed import Testbed
from cclsweep.worker import classify
from cclsweep.worker.collective import CollectiveExecutor
from cclsweep.worker.function import FunctionExecutor, UsersError
from cclsweep.worker.task import Executor, Outcome, Renew, Task


def open_executor(settings: Testbed, task: Task) -> Executor | Outcome:
    """Returns the executor, or why there is none."""
    try:
        if task.kind == COLLECTIVE:
            return CollectiveExecutor(settings, task.placement(settings.machine))
        return FunctionExecutor(settings, task)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        outcome = _outcome_of(error)
    if outcome.status == Status.UNSUPPORTED or outcome.stops_run or outcome.internal:
        return outcome
    if task.kind == COLLECTIVE or outcome.fatal:
        return unopened(outcome)
    outcome.status, outcome.defect = Status.ERROR, True
    outcome.message = f"the module's set-up failed: {outcome.message}"
    return outcome


def run_task(executor: Executor, task: Task, renew: Renew) -> Outcome:
    """Returns what became of one vector."""
    try:
        outcome = executor.run(task, renew)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        outcome = _outcome_of(error)
        outcome.fatal = True  # it did not tidy up after the vector
        return outcome
    if outcome.internal and task.kind == COLLECTIVE:
        # Our code may trip over a case that is malformed on purpose, or over what the user's own op returned.
        is_users_op = task.values["op"] not in built_in().ops
        if is_users_op or any(note.kind == "must_reject" for note in task.vector.mark.notes):
            outcome.internal, outcome.defect = False, outcome.defect or not outcome.op_ran
    return outcome


def close_executor(executor: Executor) -> Outcome | None:
    """Closes the devices, and returns the failure if that fails."""
    try:
        executor.close()
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        return _outcome_of(error)
    return None


def _outcome_of(error: BaseException) -> Outcome:
    return (
        classify.from_users_exception(error.error) if isinstance(error, UsersError) else classify.from_exception(error)
    )


def unopened(outcome: Outcome) -> Outcome:
    """Returns a failure as the machine's. No op has been called yet, so none is to blame."""
    outcome.status, outcome.fatal = Status.MACHINE_FAULT, True
    outcome.message = f"cannot open the devices: {outcome.message}"
    return outcome


def in_teardown(outcome: Outcome | None, module: str) -> Outcome | None:
    """Returns what went wrong as a worker closed, worded for a report, or None if nothing did."""
    if outcome is None or outcome.status in (Status.PASS, Status.UNSUPPORTED):
        return None
    outcome.defect, outcome.message = True, f"the teardown of {module} failed: {outcome.message}"
    return outcome
