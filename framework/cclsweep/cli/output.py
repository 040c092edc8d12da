"""What joins a command to its project and to the terminal."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from cclsweep.errors import Exit
from cclsweep.startup import importing, without_pandas
from cclsweep.text import printable

if TYPE_CHECKING:
    from cclsweep.answers import Answer
    from cclsweep.cli.terminal_project import TerminalProject


def project(as_json: bool = False) -> "TerminalProject":
    """Returns the root's project. The library is imported only now, so that `--help` starts fast."""
    with importing():
        without_pandas()
        from cclsweep.cli.terminal_project import TerminalProject

    context = click.get_current_context().find_root()
    is_typed = context.get_parameter_source("root") is click.core.ParameterSource.COMMANDLINE
    return TerminalProject(context.obj, lambda text: say(text, aside=as_json), _warn, names_root=is_typed)


def say(text: str, *, aside: bool = False) -> None:
    """Prints text. Aside is standard error, which is where all prose goes when standard output is JSON."""
    click.echo(printable(text), err=aside)


def _warn(text: str) -> None:
    say(f"Warning: {text}", aside=True)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def print_answer(answer: "Answer", as_json: bool = False, *, quietly: bool = False) -> Exit:
    """Prints an answer, and returns its exit code. With JSON its text goes aside, or if `quietly`, nowhere."""
    if not (as_json and quietly):
        say(answer.text, aside=as_json)
    if as_json:
        print_json(answer.to_json())
    return answer.exit_code


def print_answers(answers: Sequence["Answer"], as_json: bool) -> None:
    for answer in answers:
        say(answer.text, aside=as_json)
    if as_json:
        print_json([answer.to_json() for answer in answers])
