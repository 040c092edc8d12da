"""This module carries out a plan: it runs what is pending, and commits each result as it comes."""

import sqlite3
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice

from cclsweep.errors import SweepError
from cclsweep.run.devices import DeviceSession
from cclsweep.run.families import Families
from cclsweep.run.stopping import Stopped, Stopper
from cclsweep.run.supervisor import Supervisor
from cclsweep.statuses import Status, Stop
from cclsweep.store import plans, queries
from cclsweep.store.records import Json, Result, Run, RunKind
from cclsweep.store.results import ResultStore
from cclsweep.store.vectors import VectorStore
from cclsweep.targets.settings import Settings
from cclsweep.worker.task import Task

# Beyond this, vectors that did not run are counted and get no row: a budget can leave out millions every night.
LISTED_NOT_RUN = 20_000
_PREVIEWED = 100
_REMEMBERED_RUNS, _REMEMBERED_PASSES = 20, 1000

# Runs tasks somewhere and yields their results. It raises Stopped if it ends early.
Engine = Callable[[Iterable[Task], Stopper], Generator[Result, None, None]]


def local_engine(settings: Settings, *, rerun: bool) -> Engine:
    """Returns an engine that runs tasks on this host."""

    def engine(tasks: Iterable[Task], stopper: Stopper) -> Generator[Result, None, None]:
        with DeviceSession(settings, stopper.checkpoint) as devices:
            supervisor = Supervisor(devices, rerun=rerun)
            try:
                yield from supervisor.run(tasks, stopper.between_vectors)
            except Stopped as stop:
                if str(stop) == Stop.BUDGET:
                    yield from supervisor.finish()
                raise
            yield from supervisor.finish()

    return engine


class Session:
    """A session is one go at a run's plan. A run that is resumed has had several."""

    def __init__(
        self, store: ResultStore, vectors: VectorStore, run: Run, plan: plans.Plan, settings: Settings
    ) -> None:
        self._store, self._vectors, self._run, self._plan, self._settings = store, vectors, run, plan, settings

    def _tasks(self) -> Iterator[Task]:
        """Yields what is pending, in the order of the plan."""
        return (task for key in self._plan.pending(self._run) for task in self._task(key))

    def _task(self, key: tuple[str, str, str]) -> Iterator[Task]:
        """Yields one vector, if it may still run. It is read afresh, as its suite may have been generated again."""
        run, (module, suite, vector_id) = self._run, key
        found = self._vectors.fetch(run.machine, module, suite, vector_id)
        if found is None:
            reason = "it has left its suite since the run was planned"
            self._store.put(Result(run.id, module, suite, vector_id, {}, Status.NOT_RUN, reason, target=run.target))
            return
        task = Task.stored(*found)
        mark = task.mark_under(self._settings)
        if not mark.may_run(run.request["include_quarantined"]):
            status = Status.INVALID if mark.kind == "invalid" else Status.QUARANTINED
            skipped = task.not_run(mark.reason, run.target, self._settings.machine)
            self._store.put(replace(skipped, run=run.id, status=status))
        else:
            yield task

    def preview(self) -> list[Json]:
        """Returns the first of the vectors that are pending."""
        found = (self._vectors.fetch(self._run.machine, *key) for key in self._plan.pending(self._run))
        tasks = (Task.stored(*each) for each in islice(filter(None, found), _PREVIEWED))
        machine = self._settings.machine
        return [
            {"module": t.module, "suite": t.suite, "vector_id": t.vector.id, "params": t.params(machine)} for t in tasks
        ]

    def execute(self, engine: Engine, stopper: Stopper, on_result: Callable[[Result], object]) -> None:
        """Runs until the plan ends or something stops it, and stores the run as finished, with the reason."""
        store, run = self._store, self._run
        ending = stopped = self._drain(engine, stopper, on_result)
        if stopped in ("", Stop.BUDGET):
            # Neither is a failure, so neither may stand for a night in which the machine failed some vectors.
            ending = next((each.message for each in list(islice(store.results([run], [Status.NOT_RUN]), 1))), stopped)
        if stopped:
            machine = self._settings.machine
            rest = (task.not_run(stopped, run.target, machine) for task in islice(self._tasks(), LISTED_NOT_RUN))
            store.put_all([replace(result, run=run.id) for result in rest])
        plans.finish(store, run, ending)

    def _drain(self, engine: Engine, stopper: Stopper, on_result: Callable[[Result], object]) -> str:
        families, tasks, machine = Families(self._remembered()), self._tasks(), self._settings.machine
        # A rerun was asked for its very vectors, and a replay for their order.
        if self._run.kind is RunKind.SWEEP:
            tasks = families.ordered(tasks, lambda task: task.params(machine), self._task)
        with closing(engine(tasks, stopper)) as results:
            try:
                for result in results:
                    result.run, result.point = self._run.id, self._vectors.point_of(self._run.machine, *result.key)
                    self._store.put(result)
                    families.learn(result)
                    on_result(result)
            except Stopped as stop:
                return str(stop)
            except KeyboardInterrupt:
                return Stop.INTERRUPT
            except SweepError as error:
                with suppress(sqlite3.Error):
                    plans.finish(self._store, self._run, str(error))
                raise
            finally:
                self._run.put_off = families.summary()
        return ""

    def _remembered(self) -> Iterator[Result]:
        """Yields what the latest runs on this target and machine showed about hangs and crashes."""
        run = self._run
        alike = [
            other
            for other in self._store.runs()
            if (other.target, other.machine) == (run.target, run.machine) and other.plan_key
        ]
        return queries.around_hangs(self._store, alike[-_REMEMBERED_RUNS:], _REMEMBERED_PASSES)
