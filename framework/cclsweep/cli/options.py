"""Options for click. Those of a run are made from their declarations in cclsweep/options.py."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import click

from cclsweep.options import Option, options_for

Function = TypeVar("Function", bound=Callable[..., object])


def of(command: str) -> Callable[[Function], Function]:
    """Returns a decorator that gives a command its declared options. It gets them as keywords, for `given`."""

    def decorate(function: Function) -> Function:
        for declared in reversed(options_for(command)):
            function = _click_option(declared)(function)
        return function

    return decorate


def given(keywords: Mapping[str, object]) -> dict[str, object]:
    """Returns the options that were typed. click gives an empty tuple for a repeatable one that was not."""
    return {name: value for name, value in keywords.items() if value != ()}


def _click_option(declared: Option) -> Callable[[Function], Function]:
    names = (declared.flag, *declared.aliases, declared.keyword)
    if declared.metavar is None:
        return click.option(*names, is_flag=True, help=declared.help)
    if declared.bare_value:
        return click.option(
            *names, is_flag=False, flag_value=declared.bare_value, metavar=declared.metavar, help=declared.help
        )
    return click.option(
        *names,
        type=int if declared.metavar == "N" else str,
        multiple=declared.is_repeatable,
        metavar=declared.metavar,
        help=declared.help,
    )


as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON value, and nothing else.")
modules = click.argument("modules", nargs=-1, metavar="[MODULE]...")
module_name = click.option("--module-name", multiple=True, metavar="MODULE", help="As MODULE; tt-metal's name.")
run = click.argument("run", required=False)
tag = click.option("--tag", help="Everything that was run under this tag, as one.")
threshold = click.option("--threshold", metavar="PERCENT", help="The least change in time that counts. Default: 5.")
