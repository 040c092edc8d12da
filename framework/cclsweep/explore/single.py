"""This module runs cases that no plan holds, and keeps their results so that their ids can be used."""

from dataclasses import replace
from typing import NamedTuple

from cclsweep.cases.derived import Resolved, values_of
from cclsweep.errors import SweepError
from cclsweep.machines.machine import T3000
from cclsweep.run.devices import DeviceSession
from cclsweep.run.supervisor import result_of
from cclsweep.space.rules import Mark
from cclsweep.space.values import Values
from cclsweep.statuses import Status
from cclsweep.store import plans
from cclsweep.store.database import Root
from cclsweep.store.lookup import look_up
from cclsweep.store.nights import History
from cclsweep.store.records import Counts, Result, Run, SuiteCounts
from cclsweep.store.results import ResultStore
from cclsweep.store.vectors import COLLECTIVE
from cclsweep.worker.task import Outcome, Task


class Recorder:
    """A recorder stores a run whose size is not known in advance."""

    def __init__(self, store: ResultStore, run: Run) -> None:
        self._store, self.run = store, run
        plans.begin(store, run)

    def add(self, result: Result) -> None:
        self._store.put(replace(result, run=self.run.id))

    def results(self) -> list[Result]:
        return list(self._store.results([self.run]))

    def counts(self) -> Counts:
        return self._store.counts(self.run)

    def finish(self, stopped: str = "") -> None:
        """Stores the run as ended. What it ran is taken for its plan."""
        self.run.suites = [
            SuiteCounts(
                module=module,
                suite=suite,
                source="",
                inventory="",
                total=number,
                runnable=number,
                quarantined=0,
                reasons={},
                selected=number,
                planned=number,
            )
            for (module, suite), number in self._store.counts_by_suite(self.run).items()
        ]
        plans.finish(self._store, self.run, stopped)


def unmarked(task: Task) -> Task:
    """Returns a task whose result will have its real status, whatever is known about it."""
    return replace(task, vector=task.vector._replace(mark=Mark()))


def try_case(values: Values, devices: DeviceSession, *, force: bool = False) -> tuple[Result, Outcome]:
    """Runs one case. The status is what happened, even for a known failure: the message says that it is one."""
    task = Task.single(values, devices.settings.machine, "try")
    mark = task.mark_under(devices.settings)
    if not (mark.may_run() or force):
        outcome = Outcome(Status.INVALID if mark.kind == "invalid" else Status.QUARANTINED, mark.reason)
    else:
        outcome = devices.attempt(task)
    result, marked = result_of(unmarked(task), outcome, devices), result_of(task, outcome, devices)
    if marked.known and marked.status is not Status.XPASS:
        result = replace(result, message=marked.message, known=marked.known, flag=marked.flag)
    return result, outcome


class Subject(NamedTuple):
    """A subject is a collective case that was asked for by its id."""

    vector_id: str
    values: Values
    # Its latest failure, else its latest result; and the run of that.
    result: Result | None
    run: Run | None

    @property
    def wants_fast_dispatch(self) -> bool:
        """Whether it, or a case that must run before it, needs fast dispatch. That is so on any machine or on none."""
        return any(Resolved(each.values, T3000)["_wants_fast_dispatch"] for each in [*self.earlier, self])

    @property
    def earlier(self) -> list["Subject"]:
        """These are the cases that must run on the same cache before it fails."""
        after = (self.result.after or []) if self.result else []
        return [Subject(each["vector_id"], values_of(each["params"]), None, None) for each in after]


def find_subject(root: Root, text: str) -> Subject:
    """Returns the case whose id starts with some digits."""
    stored, history = look_up(root, text)
    result = next(reversed([each for each in history if each.signature] or history), None)
    # A vector that has left its suite is known only by its params.
    if not (stored[0][0].kind == COLLECTIVE if stored else {"op", "fabric", "api"} <= set(history[0].params)):
        raise SweepError(
            f"vector {text} is run by its module's own function, so it is no collective case. Use run --vector."
        )
    with ResultStore(root.results) as store:
        run = History(store).run(str(result.run)) if result else None
    if stored:
        return Subject(stored[0][1].id, values_of(stored[0][1].values), result, run)
    return Subject(history[0].vector_id, values_of(history[-1].params), result, run)
