"""Runs cases that no plan holds, under the supervisor, and keeps their results so that their ids can be used."""

from dataclasses import replace
from typing import NamedTuple

from cclsweep.ccl.derived import values_of
from cclsweep.errors import SweepError
from cclsweep.execute.outcome import Outcome
from cclsweep.execute.task import Task
from cclsweep.plan.request import Request
from cclsweep.space.rules import Mark
from cclsweep.space.values import Values
from cclsweep.statuses import Status
from cclsweep.store import plans
from cclsweep.store.database import Root
from cclsweep.store.lookup import look_up
from cclsweep.store.records import Result, Run
from cclsweep.store.results import ResultStore
from cclsweep.store.vectors import COLLECTIVE
from cclsweep.supervise.devices import DeviceSession
from cclsweep.supervise.judge import judge
from cclsweep.supervise.session import new_run
from cclsweep.supervise.supervisor import result_of
from cclsweep.targets.environment import provenance
from cclsweep.targets.settings import Settings


class Recorder:
    """A run whose size is not known in advance."""

    def __init__(self, store: ResultStore, settings: Settings, kind: str, request: Request) -> None:
        self._store = store
        self.run = new_run(settings, provenance(settings), request, kind)
        store.save_run(self.run)

    def add(self, result: Result) -> None:
        self._store.put(replace(result, run=self.run.id))

    def finish(self, stopped: str = "") -> None:
        query = "SELECT module, suite, count(*) FROM results WHERE run = ? GROUP BY 1, 2"
        self.run.suites = [
            {"module": module, "suite": suite, "quarantined": 0, "reasons": {}}
            | dict.fromkeys(("total", "runnable", "selected", "planned"), number)
            for module, suite, number in self._store.db.execute(query, [self.run.id]).fetchall()
        ]
        plans.finish(self._store, self.run, stopped)


def unmarked(task: Task) -> Task:
    return replace(task, vector=task.vector._replace(mark=Mark()))


def try_case(values: Values, devices: DeviceSession, *, force: bool = False) -> tuple[Result, Outcome]:
    """The status is what happened, even for a known failure: the message says that it is one."""
    settings = devices.settings
    task = Task.single(values, settings.machine, "try")
    mark = task.vector.mark
    if mark.kind in ("invalid", "quarantine") and not force:
        outcome = Outcome(Status.INVALID if mark.kind == "invalid" else Status.QUARANTINED, mark.reason)
    else:
        outcome = devices.attempt(task)
    result = result_of(unmarked(task), outcome, devices)
    status, message = judge(outcome, mark, settings.target.name)
    return replace(result, message=message) if status == Status.XFAIL else result, outcome


class Subject(NamedTuple):
    """A collective case that was asked for by its id."""

    vector_id: str
    values: Values
    # Its latest failure, else its latest result; and the run of that.
    result: Result | None
    run: Run | None


def find_subject(root: Root, text: str) -> Subject:
    stored, history = look_up(root, text)
    result = next(reversed([each for each in history if each.signature] or history), None)
    # A vector that has left its suite is known only by its params.
    if not (stored[0][0].kind == COLLECTIVE if stored else {"op", "fabric", "api"} <= set(history[0].params)):
        raise SweepError(
            f"vector {text} is run by its module's own function, so it is no collective case. Use run --vector."
        )
    with ResultStore(root.results) as store:
        run = store.run(str(result.run)) if result else None
    if stored:
        return Subject(stored[0][1].id, values_of(stored[0][1].values), result, run)
    return Subject(history[0].vector_id, values_of(history[-1].params), result, run)
