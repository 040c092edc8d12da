"""`run`: it plans a selection, starts or resumes its run, carries the plan out, and gives the verdict.

A run is a fixed plan. It is resumed only if planning it again gives the same fingerprint, so its results are all of
one version of its suites, its marks and ttnn.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from cclsweep.analysis.baselines import baseline_for, is_timed
from cclsweep.analysis.kernels import lost_kernels
from cclsweep.analysis.lost import losses
from cclsweep.analysis.summary import Summary, what_was_lost
from cclsweep.answers import RunResult
from cclsweep.errors import Exit
from cclsweep.loading.staleness import digest_of
from cclsweep.options import Selection, Settings, fixed_in
from cclsweep.project import kernels
from cclsweep.project.workspace import Workspace
from cclsweep.render import terminal
from cclsweep.run.runner import Runner
from cclsweep.select.planner import Planner
from cclsweep.statuses import Status, Stop
from cclsweep.store import queries
from cclsweep.store.nights import History, Night
from cclsweep.store.recording import has_same_conditions
from cclsweep.store.records import Counts, Key, Run, RunKind
from cclsweep.store.results import ResultStore
from cclsweep.store.vectors import holding
from cclsweep.targets.catalog import EMULATOR
from cclsweep.text import count
from cclsweep.worker.task import Task

# On the simulator, this many vectors take a few minutes.
QUICK_SAMPLE = 16
# Beyond this, vectors that did not run are counted and get no row: a budget can leave out millions every night.
LISTED_NOT_RUN = 20_000
_PREVIEWED = 100


class _PlannedRun:
    """A run with its plan, whose vectors it gives out as tasks."""

    def __init__(self, workspace: Workspace, runner: Runner, run: Run, max_vectors: int | None) -> None:
        self.run = run
        testbed = replace(runner.testbed, **fixed_in(run.settings))  # type: ignore[arg-type]
        # Modules load on a farm's coordinator as they do on the mock.
        loads_on = replace(testbed, target=EMULATOR) if testbed.scheduler else testbed
        expander = workspace.expander(loads_on, max_vectors)
        guide = kernels.KernelGuide(workspace, run, testbed, runner.stopper)
        try:
            self.planner = Planner(run, testbed, expander, runner.store)
            self._plan = self.planner.plan(guide)
        finally:
            for warning in expander.warnings:
                workspace.warn(warning)
        self._suites = {(suite.module, suite.name): suite for suite in self.planner.suites}
        self._to_compile = tuple(file["file"] for file in run.kernels.get("changed", []) if file["is_compiled"])

    def pending(self) -> Iterator[Task]:
        """Yields the tasks that have no verdict, in the order of the plan."""
        for key in self._plan.pending(self.run):
            yield from self.fetch(key)

    def fetch(self, key: Key) -> list[Task]:
        module, name, vector_id = key
        suite = self._suites[module, name]
        tasks = [Task.stored(suite, vector) for vector in suite.find(vector_id)]
        return [replace(task, changed=self._to_compile) for task in tasks] if self._to_compile else tasks


def sweep(workspace: Workspace, selection: Selection, settings: Settings, *, resume: bool, dry_run: bool) -> RunResult:
    """Returns how the run ended. What keeps it from starting is raised."""
    kind = RunKind.RERUN if selection.is_rerun else RunKind.SWEEP
    with workspace.running(kind, selection, settings, writes=not dry_run) as runner, holding(workspace.root.vectors):
        if selection.quick and runner.testbed.target.is_simulator and not selection.is_rerun:
            runner.run.selection = replace(runner.run.selection, sample=QUICK_SAMPLE)
        planned = _resumed(workspace, runner) if resume else None
        if planned is None:
            planned = _PlannedRun(workspace, runner, runner.run, selection.max_vectors)
            workspace.note(terminal.opening(runner.run))
        if dry_run:
            return _preview(runner, planned)
        kernels.note_inventory(runner.run, runner.testbed, runner.store)
        with runner.session(workspace.display(runner)):
            planned.planner.keep_inventories()
            try:
                runner.run_all(planned.pending(), planned.fetch)
            finally:
                kernels.note_later_edits(runner.run, runner.testbed)
        if runner.run.stopped:
            _list_what_did_not_run(runner, planned)
        kernels.learn_from(runner.run, runner.testbed, runner.store)
        _warn_of_changes(workspace, runner)
        summary = Summary(runner.store, Night([runner.run]), own_shard_only=True, program=workspace.program)
        code = Exit.INTERRUPTED if runner.run.stopped == Stop.INTERRUPT else summary.verdict.exit_code
        answer = _answer(runner.run, summary.counts)
        return replace(answer, verdict=summary.verdict, exit_code=code, text=terminal.overview(summary))


def _resumed(workspace: Workspace, runner: Runner) -> _PlannedRun | None:
    """Goes on with the run that this command means, and returns its plan. None if there is none to go on with."""
    earlier = runner.recording.run_to_resume()
    if earlier is None:
        runner.recording.start_again(None)
        return None
    new = runner.run
    is_bare = new.selects_nothing
    if is_bare:
        runner.stopper.start_budget(earlier.selection.budget_s)
    again = replace(earlier, versions=new.versions)
    planned = _PlannedRun(workspace, runner, again, new.selection.max_vectors or earlier.selection.max_vectors)
    is_unchanged = _is_the_same_plan(again, earlier) and has_same_conditions(new, earlier)
    if not is_unchanged or _has_an_edited_file(workspace, runner, earlier) or _has_failed_since(runner.store, earlier):
        workspace.warn(f"what run {earlier.id} tested has changed since it began, so it is all run again, as a new run")
        runner.recording.start_again(earlier if is_bare else None)
        return None
    runner.recording.resume(earlier)
    planned.run = earlier
    workspace.note(terminal.resuming(earlier, runner.store.counts(earlier)))
    return planned


def _is_the_same_plan(again: Run, earlier: Run) -> bool:
    # What a budget draws depends on history, which the run itself has added to.
    has_the_same_vectors = bool(earlier.selection.budget_s) or again.plan_key == earlier.plan_key
    return again.fingerprint == earlier.fingerprint and (has_the_same_vectors or earlier.kind is RunKind.RERUN)


def _has_an_edited_file(workspace: Workspace, runner: Runner, run: Run) -> bool:
    """Returns whether a file that a run's vectors read as they ran is no longer as it was."""
    used = runner.store.files_used([run])
    root = workspace.root.path
    return any(versions != {digest_of([root / Path(path).expanduser()])} for path, versions in used.items())


def _has_failed_since(store: ResultStore, run: Run) -> bool:
    """Returns whether a vector that was good in a run has failed in a later one. So something changed, unseen."""
    later = [other for other in store.runs() if other.sequence > run.sequence and other.place == run.place]
    return queries.any_good_has_failed(store, run, later)


def _preview(runner: Runner, planned: _PlannedRun) -> RunResult:
    machine = runner.testbed.machine
    first = [task.named(machine) for task in islice(planned.pending(), _PREVIEWED)]
    answer = _answer(runner.run, {Status.NOT_RUN: runner.run.planned})
    return replace(answer, number=None, first=first, text=terminal.plan(runner.run, first))


def _list_what_did_not_run(runner: Runner, planned: _PlannedRun) -> None:
    run = runner.run
    machine = runner.testbed.machine
    rest = [task.not_run(run.stopped, run.target, machine) for task in islice(planned.pending(), LISTED_NOT_RUN)]
    runner.recording.add_not_run(rest)


def _warn_of_changes(workspace: Workspace, runner: Runner) -> None:
    """Warns of what only `report` judges, since a run's own verdict compares it with no other."""
    night = Night([runner.run])
    base = baseline_for(History(runner.store), night) if runner.run.kind is RunKind.SWEEP else None
    if base is None:
        return
    command = f"{workspace.program} report {runner.run.id}"
    vectors = [loss.before.key for loss in losses(runner.store, base, night)]
    # One shard does not answer for the kernels of the others.
    dropped = lost_kernels(runner.store, base, night, vectors) if runner.run.shard_count == 1 else []
    if lost := what_was_lost(len(vectors), len(dropped)):
        workspace.warn(f"coverage of {lost} was lost since {base.label}. `{command}` lists them")
    compared = Summary(runner.store, night, base).comparison if is_timed(night) else None
    if compared and compared.newly_slower:
        workspace.warn(f"{count(len(compared.newly_slower), 'vector')} got slower. `{command} --check` fails for that")


def _answer(run: Run, counts: Counts) -> RunResult:
    night = Night([run])
    return RunResult(
        number=run.id,
        target=run.target,
        planned=run.planned,
        counts=counts,
        invalid=sum(night.invalid_reasons.values()),
        quarantined=night.quarantined,
        machine=run.machine,
        ttnn=run.ttnn,
        suites=run.suites,
        stopped=run.stopped,
        estimated=night.is_estimated,
        changed=run.kernels.get("changed", []),
    )
