"""This module does `run`: it starts or resumes a run, plans it, carries the plan out and gives the verdict."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace

from cclsweep.analysis.baselines import baseline_for
from cclsweep.analysis.lost import losses
from cclsweep.analysis.summary import Summary
from cclsweep.errors import Exit, MachineError, SweepError
from cclsweep.project.answers import RunResult
from cclsweep.project.marks import check_marks
from cclsweep.project.options import How, at_most_one
from cclsweep.project.workspace import Workspace
from cclsweep.render import terminal
from cclsweep.run.devices import DeviceSession, holding_cards
from cclsweep.run.farm import Farm
from cclsweep.run.jobs import in_parallel
from cclsweep.run.session import Engine, Session, local_engine
from cclsweep.run.stopping import Stopper
from cclsweep.select.planner import Planner
from cclsweep.select.selection import Request
from cclsweep.statuses import Status, Stop
from cclsweep.store import plans
from cclsweep.store.ledger import gap_in
from cclsweep.store.nights import History, Night
from cclsweep.store.records import HOST, Counts, Run, RunKind
from cclsweep.store.results import ResultStore, claiming
from cclsweep.store.vectors import VectorStore
from cclsweep.targets.catalog import EMULATOR
from cclsweep.targets.settings import Settings
from cclsweep.text import count

# On the simulator, this many vectors take a few minutes.
QUICK_SAMPLE = 16


@dataclass
class RunCommand:
    """A run command is one use of `run`, from its options to its verdict."""

    space: Workspace
    request: Request
    how: How
    resume: bool = False
    dry_run: bool = False
    scheduler: str | None = None
    max_vectors: int | None = None
    jobs: int = 1
    quick: bool = False

    def __post_init__(self) -> None:
        at_most_one(scheduler=self.scheduler, in_process=self.how.in_process, jobs=self.jobs > 1)
        at_most_one(scheduler=self.scheduler, replay=self.request.replay, jobs=self.jobs > 1)
        at_most_one(quick=self.quick, all=self.request.everything, cover=self.request.cover, sample=self.request.sample)
        self._run = self.space.new_run(self.request, self.how, self.request.kind)
        self._run.request["scheduler"] = bool(self.scheduler)
        self._farm: Farm | None = None

    def carry_out(self) -> RunResult:
        """Returns how the run ended. What keeps it from starting is raised."""
        stopper = Stopper.after(self.request.budget_s)
        with ExitStack() as stack:
            with self._accounting_for_errors():
                stack.enter_context(self.space.working())
                check_marks(self.space, self.request.modules)
                settings = self._find_machines(stack)
                self._make_quick(settings)
                store = stack.enter_context(ResultStore(self.space.root.results, write=not self.dry_run))
                self._take_run(store, stack)
                run = self._run
                # The most that any session of the run has had, since that is what its times were taken under.
                run.request["jobs"] = max(self.jobs, run.request.get("jobs", 1))
                plan = self._plan(store, self._as_stored(settings))
                settings = self._as_stored(settings)
            session = Session(store, VectorStore(self.space.root.vectors), run, plan, settings)
            if self.dry_run:
                first = session.preview()
                return replace(
                    _answer(run, {Status.NOT_RUN: run.planned}),
                    number=None,
                    first=first,
                    text=terminal.plan(run, first),
                )
            engine = self._engine(settings)
            done: Counts = {
                status: number for status, number in store.counts(run).items() if status is not Status.NOT_RUN
            }
            # In process, Ctrl-C belongs to the debugger.
            with self.space.watching(None if settings.in_process else stopper, run.planned, done) as on_result:
                session.execute(engine, stopper, on_result)
            self._warn_of_losses(store)
            summary = Summary(store, Night([run]), own_shard_only=True, program=self.space.program)
            code = Exit.INTERRUPTED if run.stopped == Stop.INTERRUPT else summary.verdict.exit_code
            text = terminal.overview(summary)
            return replace(_answer(run, summary.counts), verdict=summary.verdict, exit_code=code, text=text)

    def _engine(self, settings: Settings) -> Engine:
        if self._farm:
            return self._farm.engine(self._run.planned, settings)
        engine = local_engine(settings, rerun=not self._run.request["replay"])
        if self.jobs == 1:
            return engine
        return in_parallel(engine, self.jobs, DeviceSession(settings).group_of)

    def _make_quick(self, settings: Settings) -> None:
        """Narrows a quick run to a sample, on a target whose vectors take seconds."""
        if self.quick and settings.target.is_simulator and self.request.kind is RunKind.SWEEP:
            self.request = replace(self.request, sample=QUICK_SAMPLE)
            self._run.request["sample"] = QUICK_SAMPLE
            self._run.scope = self.request.scope

    def _as_stored(self, settings: Settings) -> Settings:
        """Returns the settings with the run's own timing and cache, which a resume or a replay takes from another."""
        asked = self._run.request
        keeps = bool(asked.get("keep_cache"))
        return replace(settings, samples=asked["samples"], device_perf=asked["device_perf"], keep_cache=keeps)

    def _find_machines(self, stack: ExitStack) -> Settings:
        """Returns the settings, with this host's cards locked or the farm's machines enlisted."""
        if self.scheduler:
            # A coordinator may have no cards. Each worker says which target it has.
            settings = self.space.settings(self.how, EMULATOR)
            asked = self.space.machine(self.how.machine)
            farm = Farm(self.scheduler, settings, self.how.target, asked, self.space.warn)
            self._farm = stack.enter_context(closing(farm))
            self._run = self.space.placed(self._run, self._farm.settings, self._farm.origin)
            return self._farm.settings
        settings = self.space.settings(self.how)
        if self.jobs > 1 and settings.target.uses_cards:
            raise SweepError(
                "--jobs cannot be used on cards: a worker opens all of a host's chips, and a reset ends all that "
                "runs on them. To use more hosts, give --shard or --scheduler."
            )
        self._run = self.space.placed_here(self._run, settings)
        if not self.dry_run:
            stack.enter_context(holding_cards(settings))
        return settings

    def _take_run(self, store: ResultStore, stack: ExitStack) -> None:
        """Settles on the run to resume, or else on a new one, and keeps any other process from it."""
        earlier = self._resumable(store) if self.resume else None
        if not self.dry_run and not stack.enter_context(claiming(store, earlier or self._run)):
            raise MachineError(
                f"run {earlier and earlier.id} is busy: another process is running it. Wait for it, or end it."
            )
        if earlier and earlier.plan_key:
            self._run = replace(earlier, origin=self.space.origin, host=HOST)
        elif earlier:
            self._run = replace(self._run, id=earlier.id, uid=earlier.uid, night=earlier.night)
        if self._run.tag and self._run.kind is RunKind.SWEEP and not self._run.id and not self.dry_run:
            plans.begin(store, self._run)  # so that the night knows of it, even if it is killed as it generates

    def _resumable(self, store: ResultStore) -> Run | None:
        """Returns the latest run like this one, if it was cut short."""
        alike = [run for run in store.runs() if run.kind in (RunKind.SWEEP, RunKind.RERUN) and self._is_like(run)]
        latest = max(alike, key=lambda run: (run.sequence, run.id), default=None)
        return latest if latest and gap_in(latest, store.counts(latest)) else None

    def _is_like(self, run: Run) -> bool:
        """Returns whether a stored run is what this command asks for. A bare --resume takes any."""
        fresh, asked = self._run, self.request
        timed_alike = all(run.request[name] == fresh.request[name] for name in ("samples", "device_perf"))
        caches_alike = bool(run.request.get("keep_cache")) == self.how.keep_cache
        is_same_request = replace(Request.from_json(run.request), budget_s=asked.budget_s) == asked
        asks_alike = is_same_request and timed_alike and caches_alike
        if not run.plan_key:
            return asks_alike and run.request.get("place") == fresh.request["place"]
        # Results from two builds of ttnn, or two environments, must not be mixed in one run.
        conditions = ("target", "machine", "environment_hash", "ttnn", "toolchain")
        same = all(getattr(run, name) == getattr(fresh, name) for name in conditions)
        takes_any = asked == Request() and (timed_alike or not fresh.request["samples"])
        takes_any &= caches_alike or not self.how.keep_cache
        return same and not run.parts and (asks_alike or takes_any)

    def _plan(self, store: ResultStore, settings: Settings) -> plans.Plan:
        """Returns the plan, with the run stored as begun. A resumed run takes in what has been declared since."""
        run, before = self._run, self._run.suites
        # Modules load on a coordinator as they do on the mock.
        expander = self.space.expander(replace(settings, target=EMULATOR) if self._farm else settings, self.max_vectors)
        try:
            planner = Planner(run, settings, expander, store)
            plan = planner.plan()
        finally:
            for warning in expander.warnings:
                self.space.warn(warning)
        if before:
            now = {(suite["module"], suite["suite"]): suite for suite in run.suites}
            edited = {
                each["module"]
                for each in before
                if now.get((each["module"], each["suite"]), each)["source"] != each["source"]
            }
            for module in sorted(edited):
                self.space.warn(f"{module} has been edited since run {run.id} began; its earlier results are kept")
            owed = plan.owed(run)
            gone = {key: each for each in before if (key := (each["module"], each["suite"])) in owed and key not in now}
            run.suites = [{**suite, "planned": owed.get(key, 0)} for key, suite in (now | gone).items()]
        self.space.note(terminal.resuming(run, store.counts(run)) if before else terminal.opening(run))
        if not self.dry_run:
            plans.begin(store, run)
            planner.keep_inventories()
        return plan

    def _warn_of_losses(self, store: ResultStore) -> None:
        night = Night([self._run])
        base = baseline_for(History(store), night) if self._run.kind is RunKind.SWEEP else None
        if base and (lost := sum(1 for _ in losses(store, base, night))):
            command = f"{self.space.program} report {self._run.id}"
            self.space.warn(f"coverage of {count(lost, 'vector')} was lost since {base.label}. `{command}` lists them")

    @contextmanager
    def _accounting_for_errors(self) -> Iterator[None]:
        """Leaves a record under the run's tag if it cannot start. Else the night would be judged without it."""
        try:
            yield
        except Exception as error:
            if not self.dry_run:
                _record_as_not_started(self.space, self._run, error)
            raise


def record_refusal(space: Workspace, tag: str | None, error: Exception) -> None:
    """Leaves a record under a tag of a command whose options were refused. No later command can stand in for it."""
    _record_as_not_started(space, space.new_run(Request(tag=tag), How(target="unknown"), RunKind.SWEEP), error)


def _record_as_not_started(space: Workspace, run: Run, error: Exception) -> None:
    if not run.tag or run.plan_key or run.kind is not RunKind.SWEEP:
        return
    with suppress(SweepError, sqlite3.Error), ResultStore(space.root.results, write=True) as store:
        alike = (
            other
            for other in store.runs()
            if (other.night, other.scope, other.shard) == (run.night, run.scope, run.shard)
        )
        # If the night still lacks this very run, as when that is busy, a second record would outlast it.
        if run.id or not any(
            gap_in(other, {}) and other.request.get("place") == run.request["place"] for other in alike
        ):
            run.suites = []
            plans.finish(store, run, f"{Stop.NOT_STARTED}: {error}")


def _answer(run: Run, counts: Counts) -> RunResult:
    night = Night([run])
    invalid = sum(night.invalid_reasons.values())
    return RunResult(
        run.id,
        run.target,
        run.planned,
        counts,
        invalid,
        night.quarantined,
        run.machine,
        run.ttnn,
        run.suites,
        run.stopped,
        estimated=night.is_estimated,
    )
