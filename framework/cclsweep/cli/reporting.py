"""The commands that read, join and trim results."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cclsweep import statuses
from cclsweep.cli import common
from cclsweep.cli.common import in_root, print_json, say, warn
from cclsweep.errors import Exit, MachineError, SweepError, unknown
from cclsweep.text import count

if TYPE_CHECKING:
    from cclsweep.store.database import Root

_run = click.argument("run_name", metavar="[RUN]", required=False)
_threshold = click.option(
    "--threshold",
    type=common.Positive(),
    default=5.0,
    metavar="PERCENT",
    help="The least change in time that counts. Default: 5.",
)
_file = click.Path(dir_okay=False, path_type=Path)


@click.command()
@_run
@click.option("--status", "wanted", multiple=True, metavar="S", help="Only this status, or `failing`. Repeatable.")
@click.option("--format", "form", type=click.Choice(["table", "jsonl", "csv"]), default="table", help="Default: table.")
@in_root
def results(root: "Root", run_name: str | None, wanted: Sequence[str], form: str) -> None:
    """Print one row for each result of a run, by default the latest.

    \b
    Example:
      sweep results --status failing --format csv
    """
    from cclsweep.report.rows import WRITERS
    from cclsweep.store.results import ResultStore

    only: list[str] = []
    for name in ("failing" if name in ("fail", "failed") else name for name in common.split_names(wanted)):
        if name not in (*statuses.ALL, "failing"):
            raise SweepError(unknown("status", name, (*statuses.ALL, "failing")))
        only += statuses.FAILING if name == "failing" else [name]
    with ResultStore(root.results) as store:
        WRITERS[form](store.results(store.run(run_name).id, only), sys.stdout)


@click.command()
@in_root
def runs(root: "Root") -> None:
    """List the stored runs.

    \b
    Example:
      sweep runs
    """
    from cclsweep.report import terminal
    from cclsweep.store.results import ResultStore

    with ResultStore(root.results) as store:
        store.run()  # with none, it says so
        say(terminal.runs([(run, store.counts(run)) for run in store.runs()]))


@click.command()
@_run
@click.option("--html", type=_file, help="Write the dashboard.")
@click.option("--junit", type=_file, help="Write JUnit XML.")
@click.option("--markdown", type=_file, help="Write a job summary.")
@click.option(
    "--oprun", type=click.Path(file_okay=False, path_type=Path), help="Write a file for tt-metal's Superset here."
)
@click.option("--baseline", metavar="RUN", help="A run, a pin or `previous`. Default: a pinned run, else the previous.")
@_threshold
@click.option("--check", is_flag=True, help="Exit as the run did, or 1 if it got slower. Without it, exit 0.")
@in_root
def report(
    root: "Root", run_name: str | None, baseline: str | None, threshold: float, check: bool, **files: Path | None
) -> Exit:
    """Summarise a run, by default the latest, on the terminal or as files.

    \b
    Example:
      sweep report --html dashboard.html --junit junit.xml
    """
    from cclsweep.report import terminal
    from cclsweep.report.comparison import baseline_for
    from cclsweep.report.files import write_report
    from cclsweep.report.summary import Summary
    from cclsweep.store.results import ResultStore

    with ResultStore(root.results) as store:
        store.freeze()
        run = store.run(run_name)
        summary = Summary(store, run, baseline_for(store, run, baseline), threshold / 100)
        written = [write_report(kind, summary, path) for kind, path in files.items() if path]
        say("\n".join(f"Wrote {path}" for path in written) or terminal.overview(summary, common.program()).lstrip("\n"))
        got_slower = summary.comparison and summary.comparison.changes["slower"] if check else False
        return (summary.exit_code or (Exit.FAILED if got_slower else Exit.OK)) if check else Exit.OK


@click.command()
@click.argument("base", required=False)
@_run
@_threshold
@common.as_json
@in_root
def compare(root: "Root", base: str | None, run_name: str | None, threshold: float, as_json: bool) -> Exit:
    """Show what is new, fixed, flaky, slower and faster. Exits 1 on new failures or slowdowns.

    BASE is a run, a pin or `previous`; by default a pinned run, else the previous. RUN defaults to the latest.

    \b
    Example:
      sweep compare previous
    """
    from cclsweep.report import comparison, terminal
    from cclsweep.store.results import ResultStore

    with ResultStore(root.results) as store:
        store.freeze()
        run = store.run(run_name)
        baseline = comparison.baseline_for(store, run, base) or comparison.baseline_for(store, run, "previous")
        assert baseline is not None
        if baseline.id == run.id:
            warn(f"run {run.id} is being compared with itself. Name an earlier BASE, or `previous`")
        compared, counts = comparison.compare(store, baseline, run, threshold / 100), store.counts(run)
    say(f"Run {run.id} on {run.target}. {terminal.comparison(compared)}", aside=as_json)
    if as_json:
        print_json(
            compared.changes
            | {"base": baseline.id, "run": run.id, "timing_not_compared": compared.why_no_timing or None}
        )
    if compared.is_worse:
        return Exit.FAILED
    if (own := run.exit_code(counts)) in (Exit.INCOMPLETE, Exit.NOTHING_RAN):
        say(f"Run {run.id} proves little: {run.why_incomplete(counts) or 'no vector was judged'}.", aside=True)
        return own
    return Exit.OK


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...", type=click.Path(path_type=Path))
@in_root
def merge(root: "Root", files: Sequence[Path]) -> Exit:
    """Add other hosts' results.db files to this root's, and join their shards into one run.

    Exits 3 if a shard is missing or unfinished. Merging a file twice changes nothing.

    \b
    Example:
      sweep merge shard-1/results.db shard-2/results.db
    """
    from cclsweep.report.summary import Summary
    from cclsweep.store import merge as merging
    from cclsweep.store.results import ResultStore

    with ResultStore(root.results, write=True) as store:
        whole_runs, joined = merging.merge(store, files)
        if whole_runs or not joined:
            say(f"Added {count(whole_runs, 'whole run')}.")
        if not joined:
            return Exit.OK
        for module in joined.modules_that_differ:
            warn(f"the shards ran the same vectors, but different versions of the module {module}")
        summary = Summary(store, joined)
        word, reason = summary.verdict
        say(f"Run {joined.id} joins {count(len(joined.parts), 'shard')} on {joined.target}. {word}: {reason}.")
        if summary.exit_code is Exit.INCOMPLETE:
            raise MachineError(f"{joined.why_incomplete(summary.counts)}. Run or resume that, then merge its file too.")
    return Exit.OK


@click.command()
@_run
@click.option("--name", default="baseline", help="Default: baseline. A name moves from the run that had it.")
@click.option("--remove", is_flag=True, help="Unpin the run.")
@in_root
def pin(root: "Root", run_name: str | None, name: str, remove: bool) -> None:
    """Pin a run as the baseline, so that slow drift shows and `prune` keeps it.

    \b
    Example:
      sweep pin --name release
    """
    from cclsweep.store.results import ResultStore

    if not name.strip() or name.isdigit() or name in ("latest", "previous"):
        raise SweepError(f"{name!r} cannot name a pin, since it means a run already. Use a word, such as `release`.")
    with ResultStore(root.results, write=root.results.exists()) as store:
        run = store.run(run_name)
        store.pin(run, None if remove else name)
    say(f"Run {run.id} is {'not pinned' if remove else f'pinned as {name}'}.")


@click.command()
@click.option(
    "--keep", type=click.IntRange(1), default=30, metavar="N", help="For each target and machine. Default: 30."
)
@click.option("--dry-run", is_flag=True, help="Say what would go, and remove nothing.")
@in_root
def prune(root: "Root", keep: int, dry_run: bool) -> None:
    """Remove old runs, but no pinned one.

    \b
    Example:
      sweep prune --keep 30
    """
    from cclsweep.store import retention
    from cclsweep.store.results import ResultStore

    with ResultStore(root.results, write=root.results.exists() and not dry_run) as store:
        old = retention.prunable(store, keep)
        if not dry_run:
            retention.prune(store, old)
    numbers = f": {', '.join(str(run.id) for run in old)}" if old else ""
    say(f"{'Would remove' if dry_run else 'Removed'} {count(len(old), 'run')}{numbers}.")
