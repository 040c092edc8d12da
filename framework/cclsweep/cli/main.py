"""The entry point. Every error that a user can cause ends here, as a message and an exit code."""

import os
import sys
import traceback
from pathlib import Path

import click

from cclsweep.cli import completion, discovery, options, reporting, running, vectors
from cclsweep.cli.streams import Forgiving
from cclsweep.errors import Exit, InternalError, SweepError, unknown
from cclsweep.text import printable

COMMANDS_BY_TASK: dict[str, list[click.Command]] = {
    "Get ready": [running.setup, running.doctor],
    "See what can be tested": [discovery.ops, discovery.fields, discovery.machines, vectors.kernels, vectors.marks],
    "Run tests": [running.try_one, running.run, running.fuzz, running.tune],
    "Manage suites": [vectors.generate, vectors.import_cases, vectors.list_suites],
    "Look into a failure": [vectors.show, running.shrink, running.repro],
    "Read results": [reporting.results, reporting.report, reporting.compare, reporting.runs],
    "Keep a history": [reporting.merge, reporting.pin, reporting.prune],
}
_COMMANDS = [command for commands in COMMANDS_BY_TASK.values() for command in commands]


class _Commands(click.Group):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in self.commands and not args[0].startswith("-") and not ctx.resilient_parsing:
            ctx.fail(unknown("command", args[0], sorted(self.commands)))
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        widest = max(map(len, self.commands))
        for task, commands in COMMANDS_BY_TASK.items():
            rows = [(f"{command.name:{widest}}", command.get_short_help_str(limit=100)) for command in commands]
            with formatter.section(task):
                formatter.write_dl(rows)


@click.group(
    cls=_Commands,
    commands=_COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.option(
    "--root",
    envvar="SWEEP_ROOT",
    default=".",
    show_envvar=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder of vectors/, results/, sweep.toml and your own sweeps/. Default: the working directory.",
)
@click.version_option(package_name="cclsweep")
@click.pass_context
def sweep(context: click.Context, root: Path) -> None:
    """Declare, generate and run sweeps of Tenstorrent's collective ops.

    \b
    Example:
      sweep run all_gather --suite smoke

    sweep.toml in the root may hold defaults, such as machine = "n300". For completion in bash, zsh or fish:

    \b
      eval "$(_SWEEP_COMPLETE=bash_source sweep)"
    """
    context.obj = root
    context.default_map = {str(command.name): options.default_map(command, root) for command in _COMMANDS}


def main() -> None:
    """Runs the command that the process was started with, and exits."""
    if os.environ.get(completion.VARIABLE):
        sweep.main(prog_name="sweep")  # click answers the shell, and exits.
    out = Forgiving(sys.stdout)
    sys.stdout = out
    sys.stderr = Forgiving(sys.stderr)
    code, was_error = _exit_code()
    out.flush()
    if out.error:
        click.echo(f"Error: cannot write standard output: {out.error.strerror}. Send it somewhere else.", err=True)
        code = Exit.INCOMPLETE
        was_error = True
    # git takes any other code below 128 for a bad commit, and an error says nothing about the commit.
    is_bisecting = "try" in sys.argv and "--bisect" in sys.argv
    sys.exit(Exit.CANNOT_TELL if was_error and is_bisecting else code)


def _exit_code() -> tuple[int, bool]:
    """Runs the command. It returns the exit code, and whether that came from an error in place of a verdict."""
    try:
        return sweep.main(prog_name="sweep", standalone_mode=False) or Exit.OK, False
    except click.ClickException as error:
        error.show()
        return Exit.BAD_INPUT, True
    except InternalError as error:
        return _our_fault(str(error)), True
    except SweepError as error:
        click.echo(f"Error: {printable(str(error))}", err=True)
        return error.exit_code, True
    except (KeyboardInterrupt, click.Abort):
        click.echo("Interrupted.", err=True)
        return Exit.INTERRUPTED, False
    except UnicodeEncodeError as error:
        click.echo(f"Error: {error.object[:80]!a} is not valid text. Check the locale, or use another name.", err=True)
        return Exit.BAD_INPUT, True
    except BaseException:
        # Python would exit 1, or with whatever sys.exit was given, which CI reads as the verdict of a sweep.
        return _our_fault(traceback.format_exc()), True


def _our_fault(details: str) -> Exit:
    click.echo(
        f"{details}\nThis is an error in cclsweep itself, and no verdict on any vector. Please report it.", err=True
    )
    return Exit.INTERNAL_ERROR
