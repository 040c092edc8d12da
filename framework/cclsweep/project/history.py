"""The commands that read, join and trim results: results, runs, report, compare, merge, pin and prune."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from cclsweep.analysis.baselines import baseline_for, is_timed
from cclsweep.analysis.slowdowns import DEFAULT_THRESHOLD
from cclsweep.analysis.summary import Summary
from cclsweep.answers import Changes, MergeResult, Report, RunInfo
from cclsweep.errors import Exit, NothingToRun, SweepError
from cclsweep.loading.modules import find_modules
from cclsweep.project.workspace import Workspace
from cclsweep.render import commands, terminal
from cclsweep.render.rows import rows_of
from cclsweep.statuses import Status
from cclsweep.store import merge as merging
from cclsweep.store import retention
from cclsweep.store.ledger import gap_in
from cclsweep.store.left_out import LeftOut
from cclsweep.store.nights import History, Night
from cclsweep.store.queries import SuiteKey
from cclsweep.store.records import Counts, Json, Run
from cclsweep.store.results import ResultStore
from cclsweep.store.vectors import VectorStore

# With any other baseline, times are set against that night alone, and not against each vector's history.
_USUAL_BASELINES = (None, "previous")


def results(workspace: Workspace, run: str | None, tag: str | None, only: Sequence[Status]) -> Iterator[Json]:
    """Yields rows as they are read, so that printing a large run takes no memory."""
    with _reading(workspace) as (store, history):
        yield from rows_of(store, _with_runs(history.to_list(run, tag)), only)


def runs(workspace: Workspace) -> list[RunInfo]:
    """Returns every stored run."""
    with _reading(workspace) as (store, history):
        return [_run_info(run, store.counts(run)) for run in history.runs]


def _run_info(run: Run, counts: Counts) -> RunInfo:
    info = RunInfo(
        number=run.id,
        started=run.started,
        kind=run.kind,
        target=run.target,
        machine=run.machine,
        ttnn=run.ttnn,
        tag=run.tag,
        shard=f"{run.shard_index}/{run.shard_count}" if run.shard else None,
        pin=run.pin,
        counts=counts,
        incomplete=gap_in(run, counts),
    )
    return replace(info, text=commands.run_line(info))


def report(
    workspace: Workspace,
    run: str | None,
    tag: str | None,
    baseline: str | None,
    threshold: float | None,
    files: Mapping[str, Path],
    *,
    names_night: bool,
) -> Report:
    """Judges a night, and writes the files. Naming a baseline or a threshold asks for times to be compared.

    Unless the command `names_night`, it also answers for the rest of the store. A default tag counts as naming it only
    while no other night has run since.
    """
    with _reading(workspace) as (store, history):
        night = history.to_judge(run, tag)
        is_unnamed = not names_night and (tag is None or _is_overtaken(night, history))
        module_named = cache(partial(_module_named, workspace))
        left_out = LeftOut(store, workspace.origin, module_named, partial(_slower_suites, store, history))
        summary = Summary(
            store,
            night,
            baseline_for(history, night, baseline) if night.suites else None,
            threshold or DEFAULT_THRESHOLD,
            gates_timing=baseline is not None or threshold is not None,
            # A file is for other hosts too, and must not hold this one's path.
            program="sweep" if files else workspace.program,
            by_history=baseline in _USUAL_BASELINES,
            more_gaps=list(left_out.gaps(night)) if is_unnamed else [],
        )
        written = []
        if files:
            # The writers' libraries take longer to import than most commands take to run.
            from cclsweep.render.files import write_report

            written = [write_report(kind, summary, path) for kind, path in files.items()]
        return Report(
            runs=[each.id for each in night.runs],
            tag=night.tag,
            verdict=summary.verdict,
            counts=summary.counts,
            lost=summary.comparison.changes["lost"] if summary.comparison else [],
            files=written,
            spent=summary.spent,
            lost_kernels=summary.comparison.lost_kernels if summary.comparison else [],
            text=commands.wrote(written, summary.verdict) if written else terminal.overview(summary),
            exit_code=summary.verdict.exit_code,
        )


def _slower_suites(store: ResultStore, history: History, night: Night) -> set[SuiteKey]:
    compared = Summary(store, night, baseline_for(history, night)).comparison if is_timed(night) else None
    return {(slower["module"], slower["suite"]) for slower in compared.newly_slower} if compared else set()


def _is_overtaken(night: Night, history: History) -> bool:
    """Returns whether another night has run since one, or came in the same merge."""
    return any(other.sequence >= night.sequence and other.tag != night.tag for other in history.nights)


def _module_named(workspace: Workspace, word: str) -> str | None:
    try:
        (module,) = find_modules(workspace.root, VectorStore(workspace.root.vectors), [word])
    except SweepError:
        return None
    return module.name


def compare(
    workspace: Workspace, base: str | None, run: str | None, tag: str | None, threshold: float | None
) -> Changes:
    """Compares a night with a baseline. Its exit code is for what is new, unless the night proves too little."""
    with _reading(workspace) as (store, history):
        night = _with_runs(history.to_judge(run, tag))
        baseline = baseline_for(history, night, base) or baseline_for(history, night, "previous")
        summary = Summary(store, night, baseline, threshold or DEFAULT_THRESHOLD, by_history=base in _USUAL_BASELINES)
        compared = summary.comparison
        verdict = summary.verdict
    assert baseline is not None and compared is not None
    if baseline.runs == night.runs:
        workspace.warn(f"{night.label} is being compared with itself. Name an earlier BASE, or `previous`")
    if compared.is_worse:
        code = Exit.FAILED
    elif verdict.exit_code in (Exit.INCOMPLETE, Exit.NOTHING_RAN):
        code = verdict.exit_code
    else:
        code = Exit.OK
    return Changes(
        **compared.changes,
        base=baseline.number,
        run=night.number,
        timing_not_compared=compared.why_no_timing or None,
        base_ttnn=baseline.ttnn,
        ttnn=night.ttnn,
        verdict=verdict,
        steps=[step.to_json() for step in compared.steps],
        without_history=compared.without_history,
        lost_kernels=compared.lost_kernels,
        text=commands.compared(night, compared, verdict),
        exit_code=code,
    )


def merge(workspace: Workspace, files: Sequence[Path]) -> MergeResult:
    """Merges other hosts' files. Its exit code is 3 if a night that they belong to is incomplete."""
    with workspace.working(), ResultStore(workspace.root.results, write=True) as store:
        added, nights = merging.merge(store, files)
        verdicts = {night.label: Summary(store, night).verdict for night in nights}
    is_incomplete = any(verdict.exit_code is Exit.INCOMPLETE for verdict in verdicts.values())
    return MergeResult(
        added,
        verdicts,
        text=commands.merged(added, nights, verdicts),
        exit_code=Exit.INCOMPLETE if is_incomplete else Exit.OK,
    )


def pin(workspace: Workspace, run: str | None, tag: str | None, name: str | None) -> Night:
    """Gives a night a name, or with None takes its names away. It returns the night."""
    if name is not None and (not name.strip() or name.isdigit() or name in ("latest", "previous")):
        raise SweepError(f"{name!r} cannot name a pin, since it means a run already. Use a word, such as `release`.")
    path = workspace.root.results
    with workspace.working(), ResultStore(path, write=path.exists()) as store:
        history = History(store)
        chosen = _with_runs(history.to_judge(run, tag)).runs
        night = history.night_of(chosen[-1])
        store.pin(chosen if name else night.runs, name)
        return night


def prune(workspace: Workspace, keep: int, *, dry_run: bool) -> list[int]:
    """Removes old nights, and returns the numbers of their runs."""
    path = workspace.root.results
    with workspace.working(), ResultStore(path, write=path.exists() and not dry_run) as store:
        return [run.id for run in retention.prune(store, keep, dry_run=dry_run)]


@contextmanager
def _reading(workspace: Workspace) -> Iterator[tuple[ResultStore, History]]:
    with workspace.working(), ResultStore(workspace.root.results) as store:
        store.freeze()
        yield store, History(store)


def _with_runs(night: Night) -> Night:
    if not night.runs:
        raise NothingToRun(f"no run has the tag {night.tag!r}. `sweep runs` lists the tags.")
    return night
