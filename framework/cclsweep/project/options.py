"""This module turns options, as a command line or a Python caller gives them, into checked and typed values."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import TypedDict

from cclsweep import statuses
from cclsweep.errors import NothingToRun, SweepError, unknown
from cclsweep.machines.machine import Machine
from cclsweep.select.selection import Request
from cclsweep.space.values import id_prefix
from cclsweep.statuses import Status

PathLike = str | os.PathLike[str]
# One name, several joined by commas, or a list.
Names = PathLike | Iterable[PathLike] | None
Duration = str | float | timedelta
# A run's number, a pin's name, or "latest".
RunName = int | str | None

# A name, the path of a cluster descriptor, or a Machine that the project knows.
MachineName = PathLike | Machine | None

_DEFAULT_SAMPLES = 20


class HowOptions(TypedDict, total=False):
    """These keywords say how vectors run. Each is the command-line option of the same name."""

    target: str | None
    machine: MachineName
    timeout: Duration | None
    reset_command: str | None
    reset_timeout: Duration | None
    watcher: bool
    host_memory: str | float | None
    perf: bool
    samples: int | None
    device_perf: bool
    in_process: bool
    dispatch: str | None
    keep_cache: bool


class RunOptions(HowOptions, total=False):
    """These keywords say which vectors run, and how."""

    suite: Names
    skip_modules: Names
    vector: Names
    where: str | None
    all: bool
    cover: int | None
    sample: int | None
    seed: int
    failed: RunName | bool
    replay: str | None
    include_quarantined: bool
    shard: str | tuple[int, int] | None
    tag: str | int | None
    budget: Duration | None


@dataclass(frozen=True)
class How:
    """This is how vectors are to run, before the target and the machine have been looked for."""

    target: str = "auto"
    machine: str | None = None
    timeout: float | None = None
    reset_command: str | None = None
    reset_timeout: float = 600
    watcher: bool = False
    host_memory_gib: float | None = None
    samples: int = 0
    device_perf: bool = False
    in_process: bool = False
    dispatch: str | None = None
    keep_cache: bool = False


def check_keywords(given: Mapping[str, object], known: Iterable[str]) -> None:
    """Refuses a keyword that is no option, since ignoring it could change what a run proves."""
    for name in given.keys() - set(known):
        raise SweepError(unknown("option", name, known))


def how_from(options: HowOptions) -> How:
    """Returns the options that say how vectors run."""
    is_timed = options.get("perf") or options.get("device_perf")
    machine, memory = options.get("machine"), options.get("host_memory")
    if (dispatch := options.get("dispatch")) not in (None, "fast", "slow"):
        raise SweepError(unknown("dispatch", str(dispatch), ("fast", "slow")))
    return How(
        target=options.get("target") or "auto",
        machine=machine.name if isinstance(machine, Machine) else None if machine is None else _text(machine),
        timeout=seconds("timeout", options.get("timeout")),
        reset_command=options.get("reset_command"),
        reset_timeout=seconds("reset-timeout", options.get("reset_timeout")) or How.reset_timeout,
        watcher=bool(options.get("watcher")),
        host_memory_gib=None if memory is None else positive("host-memory", memory),
        samples=whole("samples", options.get("samples")) or (_DEFAULT_SAMPLES if is_timed else 0),
        device_perf=bool(options.get("device_perf")),
        in_process=bool(options.get("in_process")),
        dispatch=dispatch,
        keep_cache=bool(options.get("keep_cache")),
    )


def request_from(modules: Sequence[Names], options: RunOptions) -> Request:
    """Returns the options that say which vectors run."""
    failed, replay = options.get("failed"), options.get("replay")
    for name, given in (
        *(("modules", each) for each in modules),
        *((key, options.get(key)) for key in ("suite", "vector")),
    ):
        # None means no limit, so an empty list must not: a script that reruns its failures would run everything.
        if isinstance(given, (list, tuple, set)) and not given:
            raise NothingToRun(f"the list of {name.rstrip('s')}s is empty, so nothing is selected.")
    request = Request(
        modules=names(*modules),
        suites=names(options.get("suite")),
        skip_modules=names(options.get("skip_modules")),
        vectors=tuple(map(id_prefix, names(options.get("vector")))),
        where=None if options.get("where") is None else text("where", options.get("where")),
        everything=bool(options.get("all")),
        cover=whole("cover", options.get("cover"), most=4),
        sample=whole("sample", options.get("sample")),
        seed=whole("seed", options.get("seed"), least=-(2**63)) or 0,
        shard=_shard(options.get("shard")),
        budget_s=seconds("budget", options.get("budget")),
        failed="latest" if failed is True else None if failed is False else run_name(failed),
        replay=replay and text("replay", replay),
        include_quarantined=bool(options.get("include_quarantined")),
        tag=tag_name(options.get("tag")) or None,
    )
    at_most_one(all=request.everything, cover=request.cover, sample=request.sample)
    at_most_one(vector=request.vectors, failed=request.failed and not request.replay, replay=request.replay)
    return request


def names(*groups: Names) -> tuple[str, ...]:
    """Returns each name once. tt-metal's flags take names joined by commas, so those are split."""
    items = (
        item
        for group in groups
        if group is not None
        for item in ([group] if isinstance(group, str) or not isinstance(group, Iterable) else group)
    )
    texts = map(_text, items)
    split = (name.strip() for text in texts for name in ([text] if text.endswith(".py") else text.split(",")))
    return tuple(dict.fromkeys(filter(None, split)))


def _text(value: object) -> str:
    return str(os.fspath(value) if isinstance(value, os.PathLike) else value)


def text(what: str, value: object) -> str:
    """Returns a value that must be text."""
    if not isinstance(value, str):
        raise SweepError(f"{what} must be text, and {value!r:.60} is not.")
    return value


def run_name(run: RunName) -> str | None:
    return None if run is None else str(run)


def tag_name(tag: str | int | None) -> str | None:
    return None if tag is None else str(tag)


def statuses_named(wanted: Names) -> list[Status]:
    """Returns the statuses with these names, where `failing` stands for all that fail a run."""
    found: list[Status] = []
    for name in ("failing" if name in ("fail", "failed") else name for name in names(wanted)):
        if name not in (*statuses.ALL, "failing"):
            raise SweepError(unknown("status", name, (*statuses.ALL, "failing")))
        found += statuses.FAILING if name == "failing" else [Status(name)]
    return found


def seconds(option: str, value: Duration | None) -> float | None:
    """Returns a length of time in seconds. Text may be like 90s, 45m or 1h30m."""
    if value is None:
        return None
    if isinstance(value, timedelta):
        total = value.total_seconds()
    elif type(value) in (int, float):
        total = float(value)
    else:
        number = r"(\d+(?:\.\d*)?|\.\d+)"
        match = re.fullmatch(
            rf"(?:{number}h)?(?:{number}m(?:in)?)?(?:{number}s?)?", str(value).lower().replace(" ", "")
        )
        total = sum(float(n or 0) * unit for n, unit in zip(match.groups(), (3600, 60, 1), strict=True)) if match else 0
    if not 0 < total < 1e9:
        raise SweepError(f"--{option}: {value!r} is not a positive length of time. Write it as 90s, 45m or 1h30m.")
    return total


def positive(option: str, value: str | float) -> float:
    """Returns a positive number. Text may end in a percent sign."""
    with suppress(ValueError):
        if 0 < (number := float(str(value).removesuffix("%"))) < 1e9:
            return number
    raise SweepError(f"--{option}: {value!r} is not a positive number.")


def whole(option: str, value: int | None, least: int = 1, most: int = 2**200) -> int | None:
    """Returns a whole number that is within bounds, or None for None."""
    if value is None:
        return None
    if isinstance(value, bool) or not hasattr(value, "__index__") or not least <= value <= most:
        bounds = f" from {least} to {most}" if most < 2**63 else f" of {least} or more" if least >= 0 else ""
        raise SweepError(f"--{option}: {value!r} is not a whole number{bounds}.")
    return int(value)


def _shard(value: str | tuple[int, int] | None) -> tuple[int, int] | None:
    if value is None:
        return None
    match = re.fullmatch(
        r"(\d{1,6})/(\d{1,6})", "/".join(map(str, value)) if isinstance(value, (tuple, list)) else str(value)
    )
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise SweepError(f"--shard: {value!r} is not a shard. Write I/N, with I from 1 to N, such as 2/4.")
    return int(match[1]), int(match[2])


def at_most_one(**given: object) -> None:
    """Refuses options that exclude each other."""
    flags = [f"--{name.replace('_', '-')}" for name, value in given.items() if value]
    if len(flags) > 1:
        raise SweepError(f"{' and '.join(flags)} cannot be used together. Keep one.")
