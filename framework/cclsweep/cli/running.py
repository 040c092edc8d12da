"""The commands that use devices."""

from collections.abc import Sequence

import click

from cclsweep.cli import completion, options
from cclsweep.cli.output import print_answer, project, say
from cclsweep.errors import Exit, SweepError

_vector_id = click.argument("vector_id", metavar="ID")
_same_target = click.option(
    "--target", metavar="NAME", help="Default: the one where it failed.", shell_complete=completion.targets
)
_same_machine = click.option(
    "--machine", metavar="NAME|FILE", help="Default: the one where it failed.", shell_complete=completion.machines
)


class _Run(click.Command):
    """The command `run`, which leaves a record even if its options cannot be parsed."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # The parser empties the list.
        words = list(args)
        try:
            return super().parse_args(ctx, args)
        except (click.UsageError, SweepError) as error:
            if "--dry-run" not in words and ctx.parent:
                message = error.format_message() if isinstance(error, click.UsageError) else str(error)
                project().refused(_tag_among(words), SweepError(message))
            raise


def _tag_among(words: Sequence[str]) -> str | None:
    for word, following in zip(words, [*words[1:], None], strict=True):
        if word == "--tag":
            return following
        if word.startswith("--tag="):
            return word.removeprefix("--tag=")
    return None


@click.command(cls=_Run)
@options.modules
@options.module_name
@click.option("--resume", is_flag=True, help="Finish the last run like this one, if it was cut short; else start it.")
@click.option("--dry-run", is_flag=True, help="Print the plan, and run nothing.")
@options.of("run")
@options.as_json
def run(
    modules: Sequence[str], module_name: Sequence[str], resume: bool, dry_run: bool, as_json: bool, **keywords: object
) -> Exit:
    """Run vectors, generating first where the store is missing or stale.

    With no selection, it runs all of a suite of up to 2,000 runnable vectors. Of a larger one, hardware runs all but
    most of the known failures, and other targets a pairwise cover.

    \b
    Examples:
      sweep run all_gather --suite smoke
      sweep run --suite sharded --where "num_devices=8" --sample 50
      sweep run --changed multicast_writer.cpp
      sweep run --target hardware --budget 45m --resume
    """
    result = project(as_json).run(*modules, *module_name, resume=resume, dry_run=dry_run, **options.given(keywords))
    say("", aside=as_json)
    return print_answer(result, as_json)


@click.command("try")
@click.argument("op", shell_complete=completion.ops)
@click.argument("assignments", nargs=-1, metavar="FIELD=VALUE...", shell_complete=completion.case)
@click.option("--force", is_flag=True, help="Run it even if it is invalid or quarantined.")
@click.option("--bisect", is_flag=True, help="Exit as `git bisect run` expects: 0 good, 1 bad, 125 cannot tell.")
@options.of("try")
@options.as_json
def try_one(op: str, assignments: Sequence[str], force: bool, bisect: bool, as_json: bool, **keywords: object) -> Exit:
    """Run one case, given on the command line.

    OP is one of `sweep ops`, by our name or ttnn's. `sweep fields OP` lists its fields, of which only the shape must be
    given. `sweep machines` lists what --machine takes.

    \b
    Examples:
      sweep try all_gather_async shape=32,32
      sweep try line_all_gather mesh=1x2 num_links=2 shape=1,1,32,64 dim=3
    """
    result = project(as_json).try_cells(_cells([op, *assignments]), force=force, bisect=bisect, **keywords)
    return print_answer(result, as_json, quietly=True)


def _cells(words: Sequence[str]) -> dict[str, str]:
    """Returns the fields of a case by name. The first word may be its op alone."""
    if words and "=" not in words[0]:
        words = [f"op={words[0]}", *words[1:]]
    cells: dict[str, str] = {}
    name = ""
    for word in words:
        # A shell splits shape=[1, 1, 32, 64] at its spaces, and its completion may put one after the sign.
        if "=" not in word and (cells[name].endswith(",") or not cells[name]):
            cells[name] += word
            continue
        name, equals, value = word.partition("=")
        if not equals:
            raise _no_assignment(word)
        if name in cells:
            raise SweepError(f"{name} is given twice. Keep one.")
        cells[name] = value
    for name, value in cells.items():
        if not value.strip():
            raise _no_assignment(f"{name}={value}")
    return cells


def _no_assignment(word: str) -> SweepError:
    return SweepError(f"{word!r} is not FIELD=VALUE. Write it like shape=1,1,32,64.")


@click.command()
@_vector_id
@_same_target
@_same_machine
@options.of("shrink")
@options.as_json
def shrink(vector_id: str, as_json: bool, **keywords: object) -> Exit:
    """Find the simplest valid case that fails in the same way.

    \b
    Example:
      sweep shrink 3f9c2a71 --budget 10m
    """
    return print_answer(project(as_json).shrink(vector_id, **keywords), as_json)


@click.command()
@click.argument("module", shell_complete=completion.modules)
@options.of("fuzz")
@options.as_json
def fuzz(module: str, as_json: bool, **keywords: object) -> Exit:
    """Run valid cases from beyond a module's suites, and shrink what fails.

    Each new failure is kept in the module's suite `fuzz`.

    \b
    Example:
      sweep fuzz all_gather --budget 30m
    """
    return print_answer(project(as_json).fuzz(module, **keywords), as_json)


@click.command()
@click.argument("call", nargs=-1, metavar="[OP FIELD=VALUE...]", shell_complete=completion.case)
@click.option(
    "--suite", metavar="NAME", help="Each call of this suite, in place of one call.", shell_complete=completion.suites
)
@click.option(
    "--over", multiple=True, metavar="FIELD=A,B,...", help="Vary this field, and not the usual ones. Repeatable."
)
@click.option("--resume", is_flag=True, help="Keep the samples of the last run that tuned the same.")
@options.of("tune")
@options.as_json
def tune(
    call: Sequence[str], suite: str | None, over: Sequence[str], resume: bool, as_json: bool, **keywords: object
) -> Exit:
    """Rank the ways to make a call, and print the fastest as ttnn code.

    By default it varies the topology, the links, the entry point and the three tuning numbers.

    \b
    Examples:
      sweep tune all_gather shape=1,1,32,1024 dim=3 --over num_workers_per_link=1,2,4
      sweep tune --suite llama --budget 20m
    """
    cells = _cells(call)
    varied = {}
    for assignment in over:
        name, _, values = assignment.partition("=")
        if name in varied:
            raise SweepError("--over names a field twice. Give all its values at once: --over FIELD=A,B.")
        varied[name] = values
    result = project(as_json).tune_cells(cells, varied, suite=suite, resume=resume, **keywords)
    return print_answer(result, as_json)


@click.command()
@_vector_id
@_same_target
@_same_machine
@click.option("--run", is_flag=True, help="Run the script in the target's environment, and do not print it.")
def repro(vector_id: str, target: str | None, machine: str | None, run: bool) -> Exit:
    """Print a script that repeats a case with ttnn and numpy alone.

    \b
    Example:
      sweep repro 3f9c2a71 > bug.py
    """
    script = project().repro(vector_id, target=target, machine=machine, run=run)
    if not run:
        click.echo(script.text, nl=False)
    return script.exit_code


@click.command()
@options.like_runs("machine", help="t3000 (default), n150x4, galaxy, p300 or p300x2.")
@click.option("--from", "source", metavar="DIR|URL", help="Has the files, under their released names.")
@click.option("--compiler", is_flag=True, help="Get only the compiler that ttnn names, even if there is another.")
@options.as_json
def setup(machine: str | None, source: str | None, compiler: bool, as_json: bool) -> Exit:
    """Get the kernel compiler and the simulator, so that runs check real data.

    It puts them under XDG_CACHE_HOME, and checks all-gathers on them. No other command downloads anything.

    \b
    Examples:
      sweep setup
      sweep setup --machine p300x2 --from ~/Downloads
    """
    return print_answer(project(as_json).setup(machine=machine, source=source, compiler=compiler), as_json)


@click.command()
@options.of("doctor")
@options.as_json
def doctor(machine: str | None, as_json: bool) -> None:
    """Say what this host can run, what is missing, and where each default comes from.

    It opens any cards or simulator and checks all-gathers on them. It never resets the cards. It writes the
    descriptors that a simulator lacks.

    \b
    Example:
      sweep doctor
    """
    print_answer(project(as_json).doctor(machine=machine), as_json, quietly=True)
