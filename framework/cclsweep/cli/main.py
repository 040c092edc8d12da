"""The entry point. Every error that a user can cause ends here, as a message and an exit code."""

import sys
import traceback
from pathlib import Path
from typing import Any

import click

from cclsweep.cli import exploring, reporting, running, vectors
from cclsweep.cli.streams import Forgiving
from cclsweep.errors import Exit, SweepError, unknown


class _Commands(click.Group):
    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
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


for _home in (vectors, running, reporting, exploring):
    for _command in vars(_home).values():
        if isinstance(_command, click.Command):
            sweep.add_command(_command)


def main() -> None:
    sys.stdout, sys.stderr = Forgiving(sys.stdout), Forgiving(sys.stderr)
    try:
        sys.exit(sweep.main(prog_name="sweep", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(Exit.BAD_INPUT)
    except SweepError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(error.exit_code)
    except (KeyboardInterrupt, click.Abort):
        click.echo("Interrupted.", err=True)
        sys.exit(Exit.INTERRUPTED)
    except UnicodeEncodeError as error:
        click.echo(f"Error: {error.object[:80]!a} is not valid text. Check the locale, or use another name.", err=True)
        sys.exit(Exit.BAD_INPUT)
    except Exception:
        # A bug of ours. Python would exit 1, which CI reads as a sweep that finished and found failures.
        traceback.print_exc()
        sys.exit(Exit.INCOMPLETE)
