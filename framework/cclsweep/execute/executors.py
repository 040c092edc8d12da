"""Opens the devices that a task needs."""

from cclsweep.execute import classify
from cclsweep.execute.collective import CollectiveExecutor
from cclsweep.execute.function import FunctionExecutor
from cclsweep.execute.outcome import Outcome
from cclsweep.execute.task import Executor, Task
from cclsweep.statuses import Status
from cclsweep.store.vectors import COLLECTIVE
from cclsweep.targets.settings import Settings


def open_executor(settings: Settings, task: Task) -> Executor | Outcome:
    """The executor, or why there is none."""
    try:
        if task.kind == COLLECTIVE:
            return CollectiveExecutor(settings, task.placement(settings.machine))
        return FunctionExecutor(settings, task)
    except (Exception, SystemExit) as error:
        outcome = classify.from_exception(error)
    if outcome.status == Status.UNSUPPORTED or outcome.wrong_machine or outcome.internal:
        return outcome
    if task.kind == COLLECTIVE or outcome.fatal:
        return unopened(outcome)
    outcome.status, outcome.defect, outcome.message = (
        Status.ERROR,
        True,
        f"the module's set-up failed: {outcome.message}",
    )
    return outcome


def unopened(outcome: Outcome) -> Outcome:
    """No op has been called yet, so none is to blame."""
    outcome.status, outcome.fatal, outcome.message = (
        Status.MACHINE_FAULT,
        True,
        f"cannot open the devices: {outcome.message}",
    )
    return outcome
