"""These are the verbs that read, join and trim results."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from cclsweep.analysis.baselines import baseline_for
from cclsweep.analysis.slowdowns import DEFAULT_THRESHOLD
from cclsweep.analysis.summary import Summary
from cclsweep.errors import Exit, NothingToRun, SweepError
from cclsweep.project.answers import Changes, MergeResult, Report, RunInfo
from cclsweep.project.workspace import Workspace
from cclsweep.render import terminal
from cclsweep.render.rows import rows_of
from cclsweep.statuses import Status
from cclsweep.store import merge as merging
from cclsweep.store import retention
from cclsweep.store.ledger import gap_in
from cclsweep.store.nights import History, Night
from cclsweep.store.records import Json
from cclsweep.store.results import ResultStore
from cclsweep.text import capitalised, count


@contextmanager
def _reading(space: Workspace) -> Iterator[tuple[ResultStore, History]]:
    with space.working(), ResultStore(space.root.results) as store:
        store.freeze()
        yield store, History(store)


def _with_runs(night: Night) -> Night:
    if not night.runs:
        raise NothingToRun(f"no run has the tag {night.tag!r}. `sweep runs` lists the tags.")
    return night


def results(space: Workspace, run: str | None, tag: str | None, only: Sequence[Status]) -> Iterator[Json]:
    """Yields rows as they are read, so that printing a large run takes no memory."""
    with _reading(space) as (store, history):
        yield from rows_of(store, _with_runs(history.to_list(run, tag)), only)


def runs(space: Workspace) -> list[RunInfo]:
    """Returns every stored run."""
    with _reading(space) as (store, history):
        counted = ((run, store.counts(run), "{}/{}".format(*run.shard) if run.shard else None) for run in history.runs)
        return [
            RunInfo(
                run.id,
                run.started,
                run.kind,
                run.target,
                run.machine,
                run.ttnn,
                run.tag,
                shard,
                run.pin,
                counts,
                gap_in(run, counts),
                text=f"Run {run.id} on {run.target or 'no target'}: {terminal.tally(counts)}.",
            )
            for run, counts, shard in counted
        ]


def report(
    space: Workspace,
    run: str | None,
    tag: str | None,
    baseline: str | None,
    threshold: float | None,
    files: Mapping[str, Path],
) -> Report:
    """Judges a night, and writes the files. Naming a baseline or a threshold asks for times to be compared."""
    with _reading(space) as (store, history):
        night = history.to_judge(run, tag)
        base = baseline_for(history, night, baseline) if night.suites else None
        is_gate = baseline is not None or threshold is not None
        summary = Summary(store, night, base, threshold or DEFAULT_THRESHOLD, is_gate, program=space.program)
        summary.by_history = baseline in (None, "previous")
        written = []
        if files:
            # The writers' libraries take longer to import than most commands take to run.
            from cclsweep.render.files import write_report

            written = [write_report(kind, summary, path) for kind, path in files.items()]
        text = (
            "\n".join([*(f"Wrote {path}" for path in written), f"{summary.verdict}."])
            if written
            else terminal.overview(summary)
        )
        lost = summary.comparison.changes["lost"] if summary.comparison else []
        numbers, verdict = [each.id for each in night.runs], summary.verdict
        return Report(
            numbers, night.tag, verdict, summary.counts, lost, written, text=text, exit_code=verdict.exit_code
        )


def compare(space: Workspace, base: str | None, run: str | None, tag: str | None, threshold: float | None) -> Changes:
    """Compares a night with a baseline. Its exit code is for what is new, unless the night proves too little."""
    with _reading(space) as (store, history):
        night = _with_runs(history.to_judge(run, tag))
        baseline = baseline_for(history, night, base) or baseline_for(history, night, "previous")
        summary = Summary(store, night, baseline, threshold or DEFAULT_THRESHOLD, by_history=base in (None, "previous"))
        compared, verdict = summary.comparison, summary.verdict
    assert baseline is not None and compared is not None
    if baseline.runs == night.runs:
        space.warn(f"{night.label} is being compared with itself. Name an earlier BASE, or `previous`")
    heading = f"{capitalised(night.label)} on {night.target}, ttnn {night.ttnn}."
    proves_little = verdict.exit_code in (Exit.INCOMPLETE, Exit.NOTHING_RAN)
    return Changes(
        **compared.changes,
        base=baseline.number,
        run=night.number,
        timing_not_compared=compared.why_no_timing or None,
        base_ttnn=baseline.ttnn,
        ttnn=night.ttnn,
        verdict=verdict,
        steps=[each.to_json() for each in compared.steps],
        without_history=compared.without_history,
        text=f"{heading} {terminal.comparison(compared)}\n{verdict}.",
        exit_code=Exit.FAILED if compared.is_worse else verdict.exit_code if proves_little else Exit.OK,
    )


def merge(space: Workspace, files: Sequence[Path]) -> MergeResult:
    """Merges other hosts' files. Its exit code is 3 if a night that they belong to is incomplete."""
    with space.working(), ResultStore(space.root.results, write=True) as store:
        added, nights = merging.merge(store, files)
        verdicts = {night.label: Summary(store, night).verdict for night in nights}
    for night in nights:
        sources = {(run.plan_key, suite["module"], suite["source"]) for run in night.runs for suite in run.suites}
        for (_, module), versions in Counter(each[:2] for each in sources).items():
            if versions > 1:
                space.warn(f"the shards ran the same vectors, but different versions of the module {module}")
    lines = [f"{capitalised(night.label)} on {night.target}. {verdicts[night.label]}." for night in nights]
    is_incomplete = any(verdict.exit_code is Exit.INCOMPLETE for verdict in verdicts.values())
    text = "\n".join([f"Added {count(added, 'run')}.", *lines])
    return MergeResult(added, verdicts, text=text, exit_code=Exit.INCOMPLETE if is_incomplete else Exit.OK)


def pin(space: Workspace, run: str | None, tag: str | None, name: str | None) -> Night:
    """Gives a night a name, or with None takes its names away. It returns the night."""
    if name is not None and (not name.strip() or name.isdigit() or name in ("latest", "previous")):
        raise SweepError(f"{name!r} cannot name a pin, since it means a run already. Use a word, such as `release`.")
    with space.working(), ResultStore(space.root.results, write=space.root.results.exists()) as store:
        history = History(store)
        chosen = _with_runs(history.to_judge(run, tag)).runs
        night = history.night_of(chosen[-1])
        store.pin(chosen if name else night.runs, name)
        return night


def prune(space: Workspace, keep: int, *, dry_run: bool) -> list[int]:
    """Removes old nights, and returns the numbers of their runs."""
    with space.working(), ResultStore(space.root.results, write=space.root.results.exists() and not dry_run) as store:
        return [run.id for run in retention.prune(store, keep, dry_run=dry_run)]
