"""The commands that read, join and trim results. Each imports its renderer late, so that `--help` is quick."""

import sys
from collections.abc import Sequence
from itertools import chain, islice

import click

from cclsweep.cli import completion, options
from cclsweep.cli.output import print_answer, project, say
from cclsweep.errors import Exit, MachineError, NothingToRun

_file = click.Path(dir_okay=False)


@click.command()
@options.run
@options.tag
@click.option(
    "--status",
    multiple=True,
    metavar="S",
    help="Only this status, or `failing`. Repeatable.",
    shell_complete=completion.statuses,
)
@click.option("--format", "form", type=click.Choice(["table", "jsonl", "csv"]), default="table", help="Default: table.")
def results(run: str | None, tag: str | None, status: Sequence[str], form: str) -> None:
    """Print one row for each result of a run, by default the latest.

    \b
    Example:
      sweep results --status failing --format csv
    """
    rows = project().stream_results(run, tag, status)
    # Read before anything is printed, so that an error comes before any heading.
    first = list(islice(rows, 1))
    from cclsweep.render.rows import WRITERS

    WRITERS[form](chain(first, rows), sys.stdout)


@click.command()
def runs() -> None:
    """List the stored runs.

    \b
    Example:
      sweep runs
    """
    opened = project()
    stored = opened.runs()
    if not stored:
        raise NothingToRun(f"there are no runs in {opened.root} yet. Start one with `sweep run --suite smoke`.")
    from cclsweep.render.commands import runs_table

    say(runs_table(stored))


@click.command()
@options.run
@options.tag
@click.option("--html", type=_file, help="Write the dashboard.")
@click.option("--junit", type=_file, help="Write JUnit XML.")
@click.option("--markdown", type=_file, help="Write a job summary.")
@click.option("--oprun", type=click.Path(file_okay=False), help="Write a file for tt-metal's Superset here.")
@click.option(
    "--baseline", metavar="RUN", help="A run, a pin or `previous`. Default: a pinned night, else the previous."
)
@options.threshold
@click.option("--check", is_flag=True, help="Exit with the verdict. Without it, exit 0.")
@options.as_json
def report(check: bool, as_json: bool, **keywords: str | None) -> Exit:
    """Judge a night, by default the latest, on the terminal or as files.

    \b
    Example:
      sweep report --html dashboard.html --junit junit.xml
    """
    code = print_answer(project(as_json).report(**keywords), as_json)
    return code if check else Exit.OK


@click.command()
@click.argument("base", required=False)
@options.run
@options.tag
@options.threshold
@options.as_json
def compare(as_json: bool, **keywords: str | None) -> Exit:
    """Show what is new, fixed, flaky, slower, faster and lost. Exits 1 on new failures or slowdowns.

    BASE is a run, a pin or `previous`; by default a pinned night, else the previous. RUN defaults to the latest night.

    \b
    Example:
      sweep compare previous
    """
    return print_answer(project(as_json).compare(**keywords), as_json)


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...", type=click.Path())
def merge(files: Sequence[str]) -> None:
    """Add the runs of other hosts' results.db files to this root's.

    Exits 3 if a shard is missing or unfinished. Merging a file twice changes nothing.

    \b
    Example:
      sweep merge shard-1/results.db shard-2/results.db
    """
    merged = project().merge(*files)
    if print_answer(merged):
        gaps = "; ".join(each.reason for each in merged.verdicts.values() if each.exit_code is Exit.INCOMPLETE)
        raise MachineError(f"{gaps}. Run or resume what is missing, then merge its file too.")


@click.command()
@options.run
@options.tag
@click.option("--name", default="baseline", help="Default: baseline. A name moves from the night that had it.")
@click.option("--remove", is_flag=True, help="Unpin the night.")
def pin(run: str | None, tag: str | None, name: str, remove: bool) -> None:
    """Pin a night as the baseline, so that slow drift shows and `prune` keeps it.

    \b
    Example:
      sweep pin --name release
    """
    numbers = project().pin(run, tag=tag, name=name, remove=remove)
    from cclsweep.render.commands import pinned

    say(pinned(numbers, None if remove else name))


@click.command()
@click.option("--keep", type=int, default=30, metavar="N", help="Nights for each target and machine. Default: 30.")
@click.option("--dry-run", is_flag=True, help="Say what would go, and remove nothing.")
def prune(keep: int, dry_run: bool) -> None:
    """Remove old nights, but none that is pinned or still running.

    \b
    Example:
      sweep prune --keep 30
    """
    old = project().prune(keep=keep, dry_run=dry_run)
    from cclsweep.render.commands import pruned

    say(pruned(old, dry_run=dry_run))
