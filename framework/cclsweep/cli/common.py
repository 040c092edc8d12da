"""Options, and plumbing, that several commands share."""

import json
import re
import shlex
from collections.abc import Callable, Iterable
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar

import click

from cclsweep.errors import SweepError
from cclsweep.text import printable

if TYPE_CHECKING:
    from cclsweep.targets.settings import Settings

Command = TypeVar("Command", bound=Callable[..., Any])


class Duration(click.ParamType[float]):
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number = r"(\d+(?:\.\d*)?|\.\d+)"
        match = re.fullmatch(
            rf"(?:{number}h)?(?:{number}m(?:in)?)?(?:{number}s?)?", str(value).lower().replace(" ", "")
        )
        seconds = (
            sum(float(n or 0) * unit for n, unit in zip(match.groups(), (3600, 60, 1), strict=True)) if match else 0
        )
        if not 0 < seconds < 1e9:
            self.fail(f"{value!r} is not a positive length of time. Write it as 90s, 45m or 1h30m.", param, ctx)
        return seconds


class Positive(click.ParamType[float]):
    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number = click.FLOAT(str(value).removesuffix("%"), param, ctx)
        if not 0 < number < 1e9:
            self.fail(f"{value!r} is not a positive number.", param, ctx)
        return number


class ShardOfRun(click.ParamType[tuple[int, int]]):
    name = "I/N"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[int, int]:
        match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", str(value))
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            self.fail(f"{value!r} is not a shard. Write I/N, with I from 1 to N, such as 2/4.", param, ctx)
        return int(match[1]), int(match[2])


def options(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(function: Command) -> Command:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def in_root(function: Callable[..., Any]) -> Callable[..., Any]:
    """Passes the Root first, and turns a failure of its stores, wherever it surfaces, into a message."""

    @wraps(function)
    def wrapper(**arguments: Any) -> Any:
        from cclsweep.sources.extensions import extended
        from cclsweep.store.database import Root, explained

        root = Root(click.get_current_context().obj)
        with explained(f"{root.results} or {root.vectors}"), extended(root.path):
            return function(root, **arguments)

    return wrapper


as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON value, and nothing else.")
machine = click.option(
    "--machine", "machine_name", default="t3000", metavar="NAME", help="t3000 (default), n300 or galaxy."
)
target = click.option(
    "--target", "target_name", default="auto", metavar="NAME", help="auto (default), hardware, ttsim, mock or emulator."
)
which_suites = options(
    click.argument("modules", nargs=-1, metavar="[MODULE]..."),
    click.option("--module-name", "named_modules", multiple=True, metavar="MODULE", help="As MODULE; tt-metal's name."),
    click.option(
        "--suite", "--suite-name", "suites", multiple=True, metavar="NAME", help="Only this suite. Repeatable."
    ),
    click.option("--skip-modules", multiple=True, metavar="A,B", help="Leave these modules out."),
    click.option(
        "--max-vectors",
        type=click.IntRange(1),
        default=100_000_000,
        metavar="N",
        help="Refuse a larger suite. Default: 100000000.",
    ),
)
supervision = options(
    click.option("--timeout", type=Duration(), metavar="SECONDS", help="The deadline of each call of a vector."),
    click.option("--reset-command", metavar="CMD", help="Resets the cards after a hang or a crash."),
    click.option(
        "--reset-timeout", type=Duration(), default="600", metavar="SECONDS", help="Its deadline. Default: 600."
    ),
    click.option("--watcher", is_flag=True, help="Turn on ttnn's watcher."),
    click.option(
        "--host-memory",
        "host_memory_gib",
        type=Positive(),
        metavar="GIB",
        help="The most that checking one vector may take. Default: a quarter of this host's.",
    ),
)
timing = options(
    click.option("--perf", is_flag=True, help="Warm up, then keep many synced samples."),
    click.option("--samples", type=click.IntRange(1), metavar="N", help="How many; implies --perf. Default: 20."),
    click.option("--device-perf", is_flag=True, help="Read the device profiler too; implies --perf."),
)


def settings_from(
    target_name: str, machine_name: str, *, resolve_target: bool = True, perf: bool = False, **rest: Any
) -> "Settings":
    from cclsweep.ccl.machines import machine_named
    from cclsweep.targets.catalog import EMULATOR, TARGETS, choose_target
    from cclsweep.targets.settings import Settings

    rest["samples"] = rest.get("samples") or (20 if perf or rest.get("device_perf") else 0)
    machine, root = machine_named(machine_name), click.get_current_context().obj.absolute()
    target = choose_target(target_name) if resolve_target else TARGETS.get(target_name, EMULATOR)
    return Settings(target, machine, root, **rest)


def split_names(*groups: Iterable[str]) -> tuple[str, ...]:
    """tt-metal's flags take names joined by commas."""
    names = (
        name for group in groups for text in group for name in ([text] if text.endswith(".py") else text.split(","))
    )
    return tuple(dict.fromkeys(name.strip() for name in names if name.strip()))


def say(text: str, *, aside: bool = False) -> None:
    """Aside is standard error, which is where all prose goes when standard output is JSON."""
    click.echo(printable(text), err=aside)


def program() -> str:
    """How a printed command must begin, to use the same stores."""
    context = click.get_current_context().find_root()
    typed = context.get_parameter_source("root") is click.core.ParameterSource.COMMANDLINE
    return shlex.join(["sweep", "--root", str(context.obj)]) if typed else "sweep"


def warn(text: str) -> None:
    say(f"Warning: {text}", aside=True)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def at_most_one(**given: object) -> None:
    names = [f"--{name.replace('_', '-')}" for name, value in given.items() if value]
    if len(names) > 1:
        raise SweepError(f"{' and '.join(names)} cannot be used together. Keep one.")
