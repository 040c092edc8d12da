"""One `sweep run`: plan or resume, run what is pending, and commit each result as it comes."""

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from itertools import islice
from pathlib import Path

from cclsweep import statuses
from cclsweep.execute.task import Task
from cclsweep.plan.planner import Planner, failures_of, replay_order
from cclsweep.plan.request import Request
from cclsweep.sources.catalog import known_modules, module_at
from cclsweep.sources.generation import Expander
from cclsweep.statuses import Status
from cclsweep.store import plans
from cclsweep.store.records import Json, Result, Run
from cclsweep.store.results import ResultStore
from cclsweep.store.vectors import StoredSuite, VectorStore
from cclsweep.supervise.devices import DeviceSession
from cclsweep.supervise.progress import Progress
from cclsweep.supervise.stopping import Stopped, Stopper
from cclsweep.supervise.supervisor import Supervisor
from cclsweep.targets.environment import Provenance
from cclsweep.targets.settings import Settings

# Beyond this, vectors that did not run are counted and get no row: a budget can leave out millions every night.
LISTED_NOT_RUN = 20_000
_PREVIEWED = 100

# Runs tasks somewhere and yields their results. It raises Stopped if it ends early.
Engine = Callable[[Iterable[Task], Stopper], Generator[Result, None, None]]


def local_engine(settings: Settings, *, rerun: bool) -> Engine:
    def engine(tasks: Iterable[Task], stopper: Stopper) -> Generator[Result, None, None]:
        with DeviceSession(settings, stopper.checkpoint) as devices:
            supervisor = Supervisor(devices, rerun=rerun)
            try:
                yield from supervisor.run(tasks, stopper.between_vectors)
            except Stopped as stop:
                if str(stop) == statuses.BUDGET:
                    yield from supervisor.finish()
                raise
            yield from supervisor.finish()

    return engine


def new_run(settings: Settings, origin: Provenance, request: Request, kind: str = "run") -> Run:
    return Run(
        kind=kind,
        target=settings.target.name,
        machine=settings.machine.name,
        request=request.to_json() | {"samples": settings.samples, "device_perf": settings.device_perf},
        scope=request.scope,
        shard=list(request.shard) if request.shard else None,
        **origin._asdict(),
    )


def resumable(store: ResultStore, fresh: Run) -> Run | None:
    """The latest run like this one, if it was cut short. A request for nothing in particular is like any."""
    asked = Request.from_json(fresh.request)

    def is_alike(run: Run) -> bool:
        # Results from two builds of ttnn, or two environments, must not be mixed in one run.
        same = all(getattr(run, name) == getattr(fresh, name) for name in ("target", "machine", "environment_hash"))
        same = same and run.versions.get("ttnn") == fresh.versions.get("ttnn") and not run.parts
        timed_alike = all(run.request[name] == fresh.request[name] for name in ("samples", "device_perf"))
        if asked == Request():
            return same and (timed_alike or not fresh.request["samples"])
        theirs = replace(Request.from_json(run.request), budget_s=asked.budget_s)
        return same and theirs == asked and timed_alike

    latest = [run for run in store.runs() if run.kind == "run" and is_alike(run)][-1:]
    return next((run for run in latest if plans.is_resumable(store, run)), None)


def suites_for(request: Request, expander: Expander, history: ResultStore) -> list[StoredSuite]:
    """Generates what is missing or stale. A request for single vectors touches only the suites that had them."""
    if not request.modules and not request.suites and (homes := _homes(request, expander, history)):
        return _generate_where_known(expander, homes)
    return [each.suite for each in expander.generate(request.modules, request.suites, request.skip_modules)]


def _generate_where_known(
    expander: Expander, homes: set[tuple[str, str]], paths: Sequence[str] = ()
) -> list[StoredSuite]:
    store = VectorStore(expander.root.vectors)
    names = {name: name for name in known_modules(expander.root, store)}
    names |= {module_at(expander.root, Path(path)).name: path for path in paths if Path(path).is_file()}
    return [
        generated.suite
        for module in sorted({module for module, _ in homes if module in names})
        for generated in expander.generate([names[module]], sorted(suite for owner, suite in homes if owner == module))
    ]


def _homes(request: Request, expander: Expander, history: ResultStore) -> set[tuple[str, str]]:
    if request.replay:
        return {(result.module, result.suite) for result in replay_order(history, request)}
    if request.failed:
        return {(result.module, result.suite) for result in failures_of(history, request.failed)}
    stored = VectorStore(expander.root.vectors).suites(expander.settings.machine.name)
    homes = [{(suite.module, suite.name) for suite in stored if suite.find(prefix)} for prefix in request.vectors]
    return set().union(*homes) if all(homes) else set()


def plan(store: ResultStore, run: Run, request: Request, expander: Expander, history: ResultStore) -> None:
    planner = Planner(run, request, suites_for(request, expander, history), history)
    expander.warnings += planner.warnings
    plans.begin(store, run, planner.entries())


def refresh(run: Run, expander: Expander) -> None:
    """Regenerates a resumed run's suites, since the store may be stale, or gone with a CI job's workspace."""
    planned = {(suite["module"], suite["suite"]): suite["source"] for suite in run.suites}
    suites = _generate_where_known(expander, set(planned), run.request["modules"])
    for module in sorted({each.module for each in suites if each.source != planned[each.module, each.name]}):
        expander.warnings.append(f"{module} has been edited since run {run.id} began; its earlier results are kept")


class Session:
    def __init__(self, store: ResultStore, vectors: VectorStore, run: Run, settings: Settings) -> None:
        self._store, self._vectors, self._run, self._settings = store, vectors, run, settings
        self._asked = Request.from_json(run.request)

    def tasks(self) -> Iterator[Task]:
        """What is pending. A suite may have been edited since the plan was made, so each vector is read afresh."""
        for module, suite, vector_id in plans.pending(self._store, self._run):
            found = self._vectors.fetch(self._run.machine, module, suite, vector_id)
            kind = found[1].mark.kind if found else "gone"
            if found and kind != "invalid" and (kind != "quarantine" or self._asked.include_quarantined):
                yield Task.stored(*found)
                continue
            status = {"invalid": Status.INVALID, "quarantine": Status.QUARANTINED}.get(kind, Status.NOT_RUN)
            reason = found[1].mark.reason if found else "it has left its suite since the run was planned"
            params = Task.stored(*found).params(self._settings.machine) if found else {}
            self._store.put(
                Result(self._run.id, module, suite, vector_id, params, status, reason, "", self._run.target)
            )

    def preview(self) -> list[Json]:
        """The first of what is pending."""
        found = (self._vectors.fetch(self._run.machine, *key) for key in plans.pending(self._store, self._run))
        tasks = (Task.stored(*each) for each in islice(filter(None, found), _PREVIEWED))
        machine = self._settings.machine
        return [
            {"module": t.module, "suite": t.suite, "vector_id": t.vector.id, "params": t.params(machine)} for t in tasks
        ]

    def execute(self, engine: Engine, stopper: Stopper) -> None:
        store, run = self._store, self._run
        plans.reopen(store, run)
        # In process, Ctrl-C belongs to the debugger.
        with nullcontext() if self._settings.in_process else stopper.catching_signals():
            stopped = self._drain(engine, stopper)
            ending = stopped
            if stopped in ("", statuses.BUDGET):
                # Neither is a failure, so neither may stand for a night in which the machine failed some vectors.
                ending = self._machine_fault() or stopped
            if stopped:
                machine = self._settings.machine
                rest = (task.not_run(stopped, run.target, machine) for task in islice(self.tasks(), LISTED_NOT_RUN))
                store.put_missing([replace(result, run=run.id) for result in rest])
            plans.finish(store, run, ending)

    def _drain(self, engine: Engine, stopper: Stopper) -> str:
        done = {status: n for status, n in self._store.counts(self._run).items() if status != Status.NOT_RUN}
        with closing(Progress(self._run.planned, done)) as progress, closing(engine(self.tasks(), stopper)) as results:
            try:
                for result in results:
                    result.run = self._run.id
                    self._store.put(result)
                    progress.add(result)
            except Stopped as stop:
                return str(stop)
            except KeyboardInterrupt:
                return statuses.INTERRUPT
        return ""

    def _machine_fault(self) -> str:
        """Why the machine failed a vector, if it did. --resume then tries that one again."""
        skipped = self._store.results(self._run.id, [Status.NOT_RUN], "message LIKE ?", f"{statuses.BROKEN_MACHINE}%")
        return next((result.message for result in list(islice(skipped, 1))), "")


def stopper_for(request: Request) -> Stopper:
    return Stopper(None if request.budget_s is None else time.monotonic() + request.budget_s)
