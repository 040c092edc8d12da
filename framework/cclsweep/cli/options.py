"""Options for click. Those of a run are made from their declarations in cclsweep/options.py."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TypeVar

import click

from cclsweep import defaults
from cclsweep.cli import completion
from cclsweep.options import Default, Option, options_for

Function = TypeVar("Function", bound=Callable[..., object])

_COMPLETERS = {
    "suite": completion.suites,
    "skip_modules": completion.modules,
    "target": completion.targets,
    "machine": completion.machines,
    "dispatch": completion.among("fast", "slow"),
    "cover": completion.among("1", "2", "3", "4", "kernels"),
    "changed": completion.files,
}


class _WithDefault(click.Option):
    """An option that a variable or sweep.toml may give a default. The project is told if one did."""

    def process_value(self, ctx: click.Context, value: object) -> object:
        value = super().process_value(ctx, value)
        source = ctx.get_parameter_source(str(self.name))
        if isinstance(value, (str, int)) and source is not click.core.ParameterSource.COMMANDLINE:
            is_variable = source is click.core.ParameterSource.ENVIRONMENT
            return Default(value, str(self.envvar) if is_variable else defaults.FILE)
        return value


def of(command: str) -> Callable[[Function], Function]:
    """Returns a decorator that gives a command its declared options. It gets them as keywords, for `given`."""

    def decorate(function: Function) -> Function:
        for declared in reversed(options_for(command)):
            function = _click_option(declared, declared.help)(function)
        return function

    return decorate


def like_runs(keyword: str, help: str) -> Callable[[Function], Function]:
    """Returns an option of `run`, with its default, for a command that explains it in other words."""
    return _click_option(defaults.OPTIONS[keyword], help)


def given(keywords: Mapping[str, object]) -> dict[str, object]:
    """Returns the options that were typed. click gives an empty tuple for a repeatable one that was not."""
    return {name: value for name, value in keywords.items() if value != ()}


def default_map(command: click.Command, root: Path) -> dict[str, Callable[[], object]]:
    """Returns a command's defaults. click calls each only if it needs it, so `--help` works beside a broken file."""
    keywords = [str(option.name) for option in command.params if isinstance(option, _WithDefault)]
    return {keyword: partial(_default, root, keyword) for keyword in keywords}


def _default(root: Path, keyword: str) -> object:
    default = defaults.defaults_in(root).get(keyword)
    return default.value if default else None


def _click_option(declared: Option, help: str) -> Callable[[Function], Function]:
    names = (declared.flag, *declared.aliases, declared.keyword)
    if declared.metavar is None:
        return click.option(*names, is_flag=True, help=help)
    if declared.bare_value:
        return click.option(*names, is_flag=False, flag_value=declared.bare_value, metavar=declared.metavar, help=help)
    return click.option(
        *names,
        cls=_WithDefault if declared.takes_default else click.Option,
        type=int if declared.metavar == "N" else str,
        multiple=declared.is_repeatable,
        metavar=declared.metavar,
        help=help,
        envvar=declared.variable,
        show_envvar=bool(declared.variable),
        shell_complete=_COMPLETERS.get(declared.keyword),
    )


as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON value, and nothing else.")
modules = click.argument("modules", nargs=-1, metavar="[MODULE]...", shell_complete=completion.modules)
module_name = click.option(
    "--module-name",
    multiple=True,
    metavar="MODULE",
    help="As MODULE; tt-metal's name.",
    shell_complete=completion.modules,
)
run = click.argument("run", required=False)
tag = click.option(
    "--tag",
    cls=_WithDefault,
    metavar="NAME",
    envvar=defaults.OPTIONS["tag"].variable,
    show_envvar=True,
    help="Everything that was run under this tag, as one.",
)
threshold = click.option("--threshold", metavar="PERCENT", help="The least change in time that counts. Default: 5.")
