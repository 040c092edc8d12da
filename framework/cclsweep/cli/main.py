"""The entry point. Every error that a user can cause ends here, as a message and an exit code."""

import sys
import traceback
from pathlib import Path

import click

from cclsweep.cli import reporting, running, vectors
from cclsweep.cli.streams import Forgiving
from cclsweep.errors import Exit, InternalError, SweepError, unknown
from cclsweep.text import printable


class _Commands(click.Group):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in self.commands and not args[0].startswith("-"):
            ctx.fail(unknown("command", args[0], sorted(self.commands)))
        return super().resolve_command(ctx, args)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.option(
    "--root",
    envvar="SWEEP_ROOT",
    default=".",
    show_envvar=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder of vectors/, results/ and your own sweeps/. Default: the working directory.",
)
@click.version_option(package_name="cclsweep")
@click.pass_context
def sweep(context: click.Context, root: Path) -> None:
    """Declare, generate and run sweeps of Tenstorrent's collective ops.

    \b
    Example:
      sweep run all_gather --suite smoke
    """
    context.obj = root


for _home in (vectors, running, reporting):
    for _command in vars(_home).values():
        if isinstance(_command, click.Command):
            sweep.add_command(_command)


def main() -> None:
    """Runs the command that the process was started with, and exits."""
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
