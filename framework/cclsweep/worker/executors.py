"""Opening, using and closing the executor that a task needs. Both kinds of worker do so through these functions.

Whatever goes wrong in a step is returned as an outcome. Only KeyboardInterrupt is let through.
"""

from cclsweep.cases.registry import built_in
from cclsweep.statuses import Status
from cclsweep.store.vectors import COLLECTIVE
from cclsweep.targets.testbed import Testbed
from cclsweep.worker import blame, classify
from cclsweep.worker.collective import CollectiveExecutor
from cclsweep.worker.function import FunctionExecutor, UsersError
from cclsweep.worker.task import Executor, Outcome, Renew, Task


def open_executor(testbed: Testbed, task: Task) -> Executor | Outcome:
    """Returns the executor, or why there is none."""
    try:
        if task.kind == COLLECTIVE:
            return CollectiveExecutor(testbed, task.placement(testbed.machine))
        return FunctionExecutor(testbed, task)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        return _why_it_did_not_open(task, error)


def _why_it_did_not_open(task: Task, error: BaseException) -> Outcome:
    outcome = _outcome_of(error)
    if outcome.status == Status.UNSUPPORTED or outcome.stops_run or outcome.internal:
        return outcome
    cause = error.error if isinstance(error, UsersError) else error
    is_device_fault = outcome.status == Status.MACHINE_FAULT or (outcome.fatal and blame.is_ttnns(cause))
    if task.kind == COLLECTIVE or is_device_fault:
        return failure_to_open(outcome)
    outcome.status = Status.ERROR
    outcome.fatal = False
    outcome.defect = True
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
    if outcome.internal and _may_trip_our_code(task):
        outcome.internal = False
        if not outcome.op_ran:
            outcome.defect = True
    return outcome


def _may_trip_our_code(task: Task) -> bool:
    """Returns whether a case is malformed on purpose, or is of the user's own op, which may return anything."""
    if task.kind != COLLECTIVE:
        return False
    is_users_op = task.values["op"] not in built_in().ops
    return is_users_op or bool(task.vector.mark.of_kind("must_reject"))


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
    if isinstance(error, UsersError):
        return classify.from_users_exception(error.error)
    return classify.from_exception(error)


def failure_to_open(outcome: Outcome) -> Outcome:
    """Returns a failure as the machine's. No op has been called yet, so none is to blame."""
    outcome.status = Status.MACHINE_FAULT
    outcome.fatal = True
    outcome.failed_to_open = True
    outcome.message = f"cannot open the devices: {outcome.message}"
    return outcome


def teardown_failure(outcome: Outcome | None, module: str) -> Outcome | None:
    """Returns what went wrong as a worker closed, worded for a report, or None if nothing did."""
    if outcome is None or outcome.status in (Status.PASS, Status.UNSUPPORTED):
        return None
    outcome.defect = True
    outcome.message = f"the teardown of {module} failed: {outcome.message}"
    return outcome
