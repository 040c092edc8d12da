"""These are the commands that use devices."""

from collections.abc import Sequence
from typing import Any

import click

from cclsweep.cli import options
from cclsweep.cli.output import print_answer, print_json, project, say
from cclsweep.errors import Exit, SweepError

_where_it_failed = options.together(
    click.argument("vector_id", metavar="ID"),
    click.option("--target", metavar="NAME", help="Default: the one where it failed."),
    click.option("--machine", metavar="NAME|FILE", help="Default: the one where it failed."),
)
_budget = click.option("--budget", default="5m", metavar="DURATION", help="Default: 5m.")


class _Run(click.Command):
    """This command leaves a record under its tag even if its options cannot be parsed."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words = [part for word in args for part in (word.split("=", 1) if word.startswith("--tag=") else [word])]
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if "--tag" in words[:-1] and "--dry-run" not in words and ctx.parent:
                project().refused(words[words.index("--tag") + 1], SweepError(error.format_message()))
            raise


@click.command(cls=_Run)
@options.which_suites
@options.target
@options.machine
@options.selection
@click.option("--quick", is_flag=True, help="On the simulator, take a sample that ends within minutes.")
@click.option("--resume", is_flag=True, help="Finish the last run like this one, if it was cut short; else start it.")
@click.option("--dry-run", is_flag=True, help="Print the plan, and run nothing.")
@options.timing
@options.supervision
@options.keep_cache
@click.option("--jobs", "-j", type=int, metavar="N", help="Run N vectors at once. Not on cards.")
@click.option("--scheduler", metavar="ADDRESS", help="Spread the run over this Dask cluster.")
@options.in_process
@options.as_json
def run(modules: Sequence[str], module_name: Sequence[str], as_json: bool, **keywords: Any) -> Exit:
    """Run vectors, generating first where the store is missing or stale.

    With no selection, hardware runs everything. Other targets run all of a suite of up to 2,000 runnable vectors,
    and a pairwise cover of a larger one.

    \b
    Examples:
      sweep run all_gather --suite smoke
      sweep run --suite sharded --where "num_devices=8" --sample 50
      sweep run --target hardware --budget 45m --resume
    """
    given = {name: value for name, value in keywords.items() if value != ()}
    result = project(as_json).run(*modules, *module_name, **given)
    say("", aside=as_json)
    return print_answer(result, as_json)


@click.command("try")
@click.argument("op")
@click.argument("assignments", nargs=-1, metavar="FIELD=VALUE...")
@options.target
@options.machine
@click.option("--force", is_flag=True, help="Run it even if it is invalid or quarantined.")
@click.option("--bisect", is_flag=True, help="Exit as `git bisect run` expects: 0 good, 1 bad, 125 cannot tell.")
@options.timing
@options.supervision
@options.in_process
@options.as_json
def try_one(op: str, assignments: Sequence[str], force: bool, bisect: bool, as_json: bool, **how: Any) -> Exit:
    """Run one case, given on the command line.

    \b
    Example:
      sweep try line_all_gather mesh=1x2 num_links=2 shape=1,1,32,64 dim=3
    """
    cells = _cells([op if "=" in op else f"op={op}", *assignments])
    result = project(as_json).try_cells(cells, how, force=force, bisect=bisect)  # type: ignore[arg-type]
    print_json(result.to_json()) if as_json else say(result.text)
    return result.exit_code


def _cells(assignments: Sequence[str]) -> dict[str, str]:
    """Returns the fields by name. A shell splits shape=[1, 1, 32, 64] at its spaces, so those words are rejoined."""
    cells: dict[str, str] = {}
    name = ""
    for word in assignments:
        if "=" not in word and cells[name].endswith(","):
            cells[name] += word
            continue
        name, equals, value = word.partition("=")
        if not equals or not value.strip():
            raise SweepError(f"{word!r} is not FIELD=VALUE. Write it like shape=1,1,32,64.")
        if name in cells:
            raise SweepError(f"{name} is given twice. Keep one.")
        cells[name] = value
    return cells


@click.command()
@_where_it_failed
@_budget
@options.supervision
@options.as_json
def shrink(as_json: bool, **keywords: Any) -> Exit:
    """Find the simplest valid case that fails in the same way.

    \b
    Example:
      sweep shrink 3f9c2a71 --budget 10m
    """
    return print_answer(project(as_json).shrink(**keywords), as_json)


@click.command()
@click.argument("module")
@_budget
@click.option("--seed", type=int, metavar="N", help="Draw the same cases again. Default: a new one.")
@options.target
@options.machine
@options.supervision
@options.keep_cache
@options.as_json
def fuzz(as_json: bool, **keywords: Any) -> Exit:
    """Run valid cases from beyond a module's suites, and shrink what fails.

    Each new failure is kept in the module's suite `fuzz`.

    \b
    Example:
      sweep fuzz all_gather --budget 30m
    """
    return print_answer(project(as_json).fuzz(**keywords), as_json)


@click.command()
@click.argument("call", nargs=-1, metavar="[OP FIELD=VALUE...]")
@click.option("--suite", metavar="NAME", help="Each call of this suite, in place of one call.")
@click.option(
    "--over", multiple=True, metavar="FIELD=A,B,...", help="Vary this field, and not the usual ones. Repeatable."
)
@click.option("--budget", metavar="DURATION", help="Stop after this long. Default: when all are ranked.")
@click.option("--resume", is_flag=True, help="Keep the samples of the last run that tuned the same.")
@options.target
@options.machine
@options.supervision
@options.as_json
def tune(
    call: Sequence[str],
    suite: str | None,
    over: Sequence[str],
    budget: str | None,
    resume: bool,
    as_json: bool,
    **how: Any,
) -> Exit:
    """Rank the ways to make a call, and print the fastest as ttnn code.

    By default it varies the topology, the links, the entry point and the three tuning numbers.

    \b
    Examples:
      sweep tune all_gather shape=1,1,32,1024 dim=3 --over num_workers_per_link=1,2,4
      sweep tune --suite llama --budget 20m
    """
    cells = _cells([call[0] if "=" in call[0] else f"op={call[0]}", *call[1:]]) if call else {}
    varied = {name: values for name, _, values in (each.partition("=") for each in over)}
    if len(varied) < len(over):
        raise SweepError("--over names a field twice. Give all its values at once: --over FIELD=A,B.")
    result = project(as_json)._tune(cells, suite, varied, how, budget, resume=resume)  # type: ignore[arg-type]
    say(result.text, aside=as_json)
    if as_json:
        print_json(result.to_json()["calls"])
    return result.exit_code


@click.command()
@_where_it_failed
@click.option("--run", is_flag=True, help="Run the script in the target's environment, and do not print it.")
def repro(**keywords: Any) -> Exit:
    """Print a script that repeats a case with ttnn and numpy alone.

    \b
    Example:
      sweep repro 3f9c2a71 > bug.py
    """
    script = project().repro(**keywords)
    if not keywords["run"]:
        click.echo(script.text, nl=False)
    return script.exit_code


@click.command()
@click.option("--machine", metavar="NAME", help="t3000 (default), n150x4, galaxy, p300 or p300x2.")
@click.option("--from", "source", metavar="DIR|URL", help="Has the files, under their released names.")
@click.option("--compiler", is_flag=True, help="Get only the compiler that ttnn names, even if there is another.")
@options.as_json
def setup(as_json: bool, **keywords: Any) -> Exit:
    """Get the kernel compiler and the simulator, so that runs check real data.

    It puts them under XDG_CACHE_HOME, and checks all-gathers on them. No other command downloads anything.

    \b
    Examples:
      sweep setup
      sweep setup --machine p300x2 --from ~/Downloads
    """
    return print_answer(project(as_json).setup(**keywords), as_json)


@click.command()
@options.machine
@options.as_json
def doctor(machine: str | None, as_json: bool) -> None:
    """Say what this host can run, and what is missing.

    It opens any cards or simulator and checks all-gathers on them. It never resets the cards. It writes the
    descriptors that a simulator lacks.

    \b
    Example:
      sweep doctor
    """
    diagnosis = project(as_json).doctor(machine=machine)
    print_json(diagnosis.to_json()) if as_json else say(diagnosis.text)
