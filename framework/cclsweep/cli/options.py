"""These are the options that several commands share. Each is named as its Project keyword is, which checks it."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


def together(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """Returns one decorator that applies several, which keep their order in --help."""

    def decorate(function: Command) -> Command:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


MACHINE_HELP = "A machine's name, such as t3000 (default), galaxy or p300x2, or a tt-umd cluster descriptor."

as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON value, and nothing else.")
machine = click.option("--machine", metavar="NAME|FILE", help=MACHINE_HELP)
target = click.option("--target", metavar="NAME", help="auto (default), hardware, ttsim, mock or emulator.")
in_process = click.option(
    "--in-process", is_flag=True, help="Use no worker, so that a debugger can get in. No deadlines."
)
keep_cache = click.option("--keep-cache", is_flag=True, help="Vectors share the program cache, as a model's calls do.")
which_run = together(
    click.argument("run", required=False),
    click.option("--tag", help="Everything that was run under this tag, as one."),
)
threshold = click.option("--threshold", metavar="PERCENT", help="The least change in time that counts. Default: 5.")
which_suites = together(
    click.argument("modules", nargs=-1, metavar="[MODULE]..."),
    click.option("--module-name", multiple=True, metavar="MODULE", help="As MODULE; tt-metal's name."),
    click.option(
        "--suite", "--suite-name", "suite", multiple=True, metavar="NAME", help="Only this suite. Repeatable."
    ),
    click.option("--skip-modules", multiple=True, metavar="A,B", help="Leave these modules out."),
    click.option(
        "--max-vectors",
        type=int,
        metavar="N",
        help="Store no larger suite; --sample, --cover and --budget draw from it. Default: 100000000.",
    ),
)
selection = together(
    click.option(
        "--vector", "--vector-id", "vector", multiple=True, metavar="ID", help="Only this vector. Repeatable."
    ),
    click.option("--where", metavar="EXPR", help='Only vectors like "dtype=bfloat16 and dim in (2, 3)".'),
    click.option("--all", is_flag=True, help="Every runnable vector."),
    click.option("--cover", type=int, metavar="T", help="Every runnable T-tuple of axis values; T is 1 to 4."),
    click.option("--sample", type=int, metavar="N", help="N vectors in all."),
    click.option("--seed", type=int, default=0, metavar="N", help="Picks another sample or cover."),
    click.option("--failed", is_flag=False, flag_value="latest", metavar="[RUN]", help="The failures of a run."),
    click.option("--replay", metavar="ID", help="A failed vector, after those that its worker had run."),
    click.option("--include-quarantined", is_flag=True, help="Also vectors that may take the machine down."),
    click.option("--shard", metavar="I/N", help="This host's share of the selection."),
    click.option("--tag", help="Names the night. Everything under one tag is judged together."),
    click.option("--budget", metavar="DURATION", help="Stop after this long, the most useful first."),
)
supervision = together(
    click.option("--timeout", metavar="SECONDS", help="The deadline of each call of a vector."),
    click.option("--reset-command", metavar="CMD", help="Resets the cards after a hang or a crash."),
    click.option("--reset-timeout", metavar="SECONDS", help="Its deadline. Default: 600."),
    click.option(
        "--dispatch", metavar="fast|slow", help="For ttsim. By default a vector gets fast dispatch if it needs it."
    ),
    click.option("--watcher", is_flag=True, help="Turn on ttnn's watcher."),
    click.option(
        "--host-memory",
        metavar="GIB",
        help="The most that checking one vector may take. Default: a quarter of this host's.",
    ),
)
timing = together(
    click.option("--perf", is_flag=True, help="Warm up, then keep many synced samples."),
    click.option("--samples", type=int, metavar="N", help="How many; implies --perf. Default: 20."),
    click.option("--device-perf", is_flag=True, help="Read the device profiler too; implies --perf."),
)
