"""The options of a run. A `Selection` says which vectors run, and `Settings` say how.

Each option is one field of those two classes, and is declared nowhere else. From that declaration come its flag on the
command line and under pytest, its keyword in `Project`, its check, its place in the stored run, and its place in the
command that reruns a failure. To add one, add a field, and read it where it matters.

`sweep --help` imports this file, so it imports nothing that is slow.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from datetime import timedelta
from functools import partial
from operator import index
from typing import NamedTuple, TypeVar

from cclsweep.errors import NothingToRun, SweepError, unknown
from cclsweep.space.values import fingerprint, id_prefix
from cclsweep.statuses import TARGET_NAMES

Value = TypeVar("Value")
# Takes an option's flag, for its messages, and what was given. It returns the checked value.
Reader = Callable[[str, object], object]

DEFAULT_SAMPLES = 20
KERNELS = "kernels"
_MOST_COVERED_AXES = 4
_MOST_JOBS = 256
_LONGEST_SECONDS = 1e9
HIDDEN = "(set)"
_NUMBER = r"(\d+(?:\.\d*)?|\.\d+)"
_DURATION = re.compile(rf"(?:{_NUMBER}h)?(?:{_NUMBER}m(?:in)?)?(?:{_NUMBER}s?)?")


def switch(_flag: str, given: object) -> bool:
    return bool(given)


def text(flag: str, given: object) -> str:
    if not isinstance(given, str):
        raise SweepError(f"{flag} must be text, and {given!r:.60} is not.")
    return given


def name(_flag: str, given: object) -> str:
    """Reads a name, a number or a path. A `Machine` stands for its name."""
    if isinstance(given, os.PathLike):
        return str(os.fspath(given))
    return str(getattr(given, "name", given))


def names(flag: str, given: object) -> tuple[str, ...]:
    """Reads one name or a list of them, each once. tt-metal's flags take names joined by commas, so those are split."""
    if given is None:
        return ()
    if isinstance(given, Iterable) and not isinstance(given, str):
        return tuple(dict.fromkeys(found for item in given for found in names(flag, item)))
    written = name(flag, given)
    parts = [written] if written.endswith(".py") else written.split(",")
    return tuple(dict.fromkeys(part.strip() for part in parts if part.strip()))


def chosen_names(flag: str, given: object) -> tuple[str, ...]:
    """Reads names that narrow a run. An empty list chooses nothing, or a script with no failures would rerun all."""
    if isinstance(given, (list, tuple, set)) and not given:
        raise NothingToRun(f"the list of {flag.lstrip('-')}s is empty, so nothing is selected.")
    return names(flag, given)


def vector_ids(flag: str, given: object) -> tuple[str, ...]:
    return tuple(map(id_prefix, chosen_names(flag, given)))


def run_to_repeat(flag: str, given: object) -> str | None:
    if isinstance(given, bool):
        return "latest" if given else None
    return name(flag, given)


def one_of(*choices: str) -> Reader:
    def read(flag: str, given: object) -> object:
        if given not in choices:
            raise SweepError(unknown(flag.lstrip("-"), str(given), choices))
        return given

    return read


def whole(flag: str, given: object, least: int | None = 1, most: int | None = None) -> int:
    """Reads a whole number within bounds."""
    if hasattr(given, "__index__") and not isinstance(given, bool):
        number = index(given)
        if (least is None or number >= least) and (most is None or number <= most):
            return number
    bounds = ""
    if most is not None:
        bounds = f" from {least} to {most}"
    elif least is not None:
        bounds = f" of {least} or more"
    raise SweepError(f"{flag}: {given!r} is not a whole number{bounds}.")


def strength_or_kernels(flag: str, given: object) -> int | str:
    """Reads what is to be covered: the tuples of so many axes, or the kernels."""
    if given == KERNELS:
        return KERNELS
    if isinstance(given, str) and re.fullmatch(r"-?\d{1,9}", given, re.ASCII):
        given = int(given)
    try:
        return whole(flag, given, most=_MOST_COVERED_AXES)
    except SweepError as error:
        raise SweepError(f"{str(error).removesuffix('.')}, or `{KERNELS}`.") from None


def paths(flag: str, given: object) -> tuple[str, ...]:
    """Reads one path or a list of them. A blank one, as from a variable that is not set, must not select everything."""
    listed = list(given) if isinstance(given, (list, tuple, set)) else [given]
    if not listed:
        raise NothingToRun(f"the list for {flag} is empty, so nothing is selected.")
    return tuple(dict.fromkeys(word(flag, path) for path in listed))


def word(flag: str, given: object) -> str:
    written = name(flag, given)
    if not written.strip() or not written.isprintable():
        raise SweepError(f"{flag}: {written!r:.60} is blank, or has a control character.")
    return written


def positive(flag: str, given: object) -> float:
    """Reads a positive number. Text may end in a percent sign."""
    with suppress(ValueError):
        number = float(str(given).removesuffix("%"))
        if 0 < number < 1e9:
            return number
    raise SweepError(f"{flag}: {given!r} is not a positive number.")


def seconds(flag: str, given: object) -> float:
    """Reads a length of time: seconds, a timedelta, or text such as 90s, 45m or 1h30m."""
    total = 0.0
    if isinstance(given, timedelta):
        total = given.total_seconds()
    elif isinstance(given, (int, float)) and not isinstance(given, bool):
        total = float(given)
    elif match := _DURATION.fullmatch(str(given).lower().replace(" ", "")):
        hours, minutes, rest = (float(part or 0) for part in match.groups())
        total = 3600 * hours + 60 * minutes + rest
    if not 0 < total < _LONGEST_SECONDS:
        raise SweepError(f"{flag}: {given!r} is not a positive length of time. Write it as 90s, 45m or 1h30m.")
    return total


def shard_of(flag: str, given: object) -> tuple[int, int]:
    """Reads "2/4" or (2, 4)."""
    written = "/".join(map(str, given)) if isinstance(given, (tuple, list)) else str(given)
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", written)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise SweepError(f"{flag}: {given!r} is not a shard. Write I/N, with I from 1 to N, such as 2/4.")
    return int(match[1]), int(match[2])


@dataclass(frozen=True)
class Option:
    """All that is declared about one option."""

    # Its keyword in Python. Its flag is the same, with dashes.
    keyword: str
    help: str
    read: Reader = switch
    # What --help shows for its value. With none it is a switch, and "N" is a whole number.
    metavar: str | None = None
    # The commands that offer it. "pytest" is the plugin.
    commands: Sequence[str] = ("run",)
    aliases: Sequence[str] = ()
    is_repeatable: bool = False
    # What it means when it is given with no value.
    bare_value: str | None = None
    # The command that reruns a failure repeats it.
    is_repeated: bool = False
    # It cannot change within a run, so a run is resumed with the value that it began with.
    is_fixed: bool = False
    # Its value may hold a password, so a run records only that it was given.
    is_secret: bool = False
    # sweep.toml may give it a default, and so may this variable. See defaults.py.
    takes_default: bool = False
    variable: str | None = None

    @property
    def flag(self) -> str:
        return f"--{self.keyword.replace('_', '-')}"


class Default(NamedTuple):
    """An option's value that was not typed. It gives way wherever the rest of the command says more."""

    # As it would be typed.
    value: str | int
    # sweep.toml, or the name of a variable.
    source: str


def option(default: Value, declared: Option) -> Value:
    """Returns a dataclass field that is an option."""
    return field(default=default, metadata={"option": declared})


_GENERATING = ("run", "generate", "kernels")
_SELECTING = ("run", "pytest")
_ON_DEVICES = ("run", "try", "shrink", "fuzz", "tune")
_TIMING = ("run", "try")


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which vectors a run takes."""

    modules: tuple[str, ...] = ()
    suites: tuple[str, ...] = option(
        (),
        Option(
            "suite",
            "Only this suite. Repeatable.",
            chosen_names,
            "NAME",
            commands=("run", "generate", "kernels", "pytest"),
            aliases=["--suite-name"],
            is_repeatable=True,
        ),
    )
    skip_modules: tuple[str, ...] = option(
        (), Option("skip_modules", "Leave these modules out.", names, "A,B", _GENERATING, is_repeatable=True)
    )
    max_vectors: int | None = option(
        None,
        Option(
            "max_vectors",
            "Store no larger suite; --sample, --cover and --budget draw from it. Default: 100000000.",
            whole,
            "N",
            _GENERATING,
            takes_default=True,
        ),
    )
    # Ids, or the starts of ids.
    vectors: tuple[str, ...] = option(
        (),
        Option(
            "vector",
            "Only this vector. Repeatable.",
            vector_ids,
            "ID",
            _SELECTING,
            aliases=["--vector-id"],
            is_repeatable=True,
        ),
    )
    where: str | None = option(
        None, Option("where", 'Only vectors like "dtype=bfloat16 and dim in (2, 3)".', text, "EXPR", _SELECTING)
    )
    everything: bool = option(False, Option("all", "Every runnable vector.", commands=_SELECTING))
    # A number of axes, or KERNELS.
    cover: int | str | None = option(
        None,
        Option(
            "cover",
            "Every runnable N-tuple of axis values, where N is 1 to 4; or every kernel that can be built.",
            strength_or_kernels,
            "N|kernels",
            _SELECTING,
        ),
    )
    changed: tuple[str, ...] = option(
        (),
        Option(
            "changed",
            "Only vectors that reach this kernel, header or host file of ttnn: a path, or the end of one. Repeatable.",
            paths,
            "FILE",
            is_repeatable=True,
        ),
    )
    changed_since: str | None = option(
        None, Option("changed_since", "The same, for all that git says has changed in ttnn's checkout.", word, "REF")
    )
    sample: int | None = option(
        None, Option("sample", "N vectors in all; under pytest, from each suite.", whole, "N", _SELECTING)
    )
    seed: int = option(
        0,
        Option(
            "seed",
            "Decides what is drawn. Default: 0, and for fuzz a new one each time.",
            partial(whole, least=None),
            "N",
            commands=("run", "fuzz"),
        ),
    )
    quick: bool = option(False, Option("quick", "On the simulator, take a sample that ends within minutes."))
    # With `replay`, it is the run in which that vector failed.
    failed: str | None = option(
        None, Option("failed", "The failures of a run.", run_to_repeat, "[RUN]", bare_value="latest")
    )
    replay: str | None = option(
        None, Option("replay", "A failed vector, after those that its worker had run.", text, "ID")
    )
    include_quarantined: bool = option(
        False, Option("include_quarantined", "Also vectors that may take the machine down.", is_repeated=True)
    )
    # This shard's number, from 1, and the number of shards.
    shard: tuple[int, int] | None = option(
        None, Option("shard", "This host's share of the selection.", shard_of, "I/N")
    )
    tag: str | None = option(
        None,
        Option(
            "tag",
            "Names the night. Everything under one tag is judged together.",
            name,
            "NAME",
            takes_default=True,
            variable="SWEEP_TAG",
        ),
    )
    budget_s: float | None = option(
        None,
        Option(
            "budget",
            "Stop after this long, with the most useful work first. Default: none, and 5m for shrink and fuzz.",
            seconds,
            "DURATION",
            commands=("run", "shrink", "fuzz", "tune"),
        ),
    )

    @property
    def is_rerun(self) -> bool:
        """Whether it names single vectors. Such a run is no night."""
        return bool(self.vectors or self.failed or self.replay)

    @property
    def strength(self) -> int | None:
        """The number of axes whose tuples are to be covered, if any are."""
        return self.cover if isinstance(self.cover, int) else None

    @property
    def covers_kernels(self) -> bool:
        return self.cover == KERNELS

    @property
    def is_of_a_change(self) -> bool:
        return bool(self.changed or self.changed_since)

    @property
    def is_by_kernel(self) -> bool:
        """Whether its vectors are chosen by what they are known to build."""
        return self.covers_kernels or self.is_of_a_change

    @property
    def scope(self) -> str:
        """A hash that is equal from one night to the next, for a command that asks for the same vectors."""
        return fingerprint(vars(replace(self, budget_s=None, max_vectors=None, tag=None, seed=0, shard=None)))


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How vectors run. A `Testbed` is these settings, with the target and the machine found on a host."""

    target_name: str = option(
        "auto",
        Option(
            "target",
            "auto (default), hardware, ttsim, mock or emulator.",
            one_of("auto", *TARGET_NAMES),
            "NAME",
            commands=("run", "try", "fuzz", "tune", "generate", "kernels", "pytest"),
            takes_default=True,
            variable="SWEEP_TARGET",
        ),
    )
    machine_name: str | None = option(
        None,
        Option(
            "machine",
            "One of `sweep machines`, by default t3000, or a tt-umd cluster descriptor.",
            name,
            "NAME|FILE",
            commands=("run", "try", "fuzz", "tune", "generate", "kernels", "import", "marks", "doctor", "pytest"),
            takes_default=True,
            variable="SWEEP_MACHINE",
        ),
    )
    # Once parsed, it is true just if there are `samples`.
    perf: bool = option(
        False, Option("perf", "Warm up, then keep many synced samples.", commands=_TIMING, is_repeated=True)
    )
    samples: int = option(
        0,
        Option(
            "samples",
            f"How many; implies --perf. Default: {DEFAULT_SAMPLES}.",
            whole,
            "N",
            _TIMING,
            is_repeated=True,
            is_fixed=True,
        ),
    )
    device_perf: bool = option(
        False,
        Option(
            "device_perf",
            "Read the device profiler too; implies --perf.",
            commands=_TIMING,
            is_repeated=True,
            is_fixed=True,
        ),
    )
    watcher: bool = option(False, Option("watcher", "Turn on ttnn's watcher.", commands=_ON_DEVICES, is_repeated=True))
    dispatch: str | None = option(
        None,
        Option(
            "dispatch",
            "For ttsim. By default a vector gets fast dispatch if it needs it.",
            one_of("fast", "slow"),
            "fast|slow",
            _ON_DEVICES,
            is_repeated=True,
        ),
    )
    timeout: float | None = option(
        None,
        Option(
            "timeout",
            "The deadline of each call of a vector.",
            seconds,
            "SECONDS",
            _ON_DEVICES,
            is_repeated=True,
            takes_default=True,
        ),
    )
    host_memory_gib: float | None = option(
        None,
        Option(
            "host_memory",
            "The most that checking one vector may take. Default: a quarter of this host's.",
            positive,
            "GIB",
            _ON_DEVICES,
            takes_default=True,
            is_repeated=True,
        ),
    )
    reset_command: str | None = option(
        None,
        Option(
            "reset_command",
            "Resets the cards after a hang or a crash.",
            text,
            "CMD",
            _ON_DEVICES,
            is_secret=True,
            takes_default=True,
        ),
    )
    reset_timeout: float = option(
        600.0,
        Option("reset_timeout", "Its deadline. Default: 600.", seconds, "SECONDS", _ON_DEVICES, takes_default=True),
    )
    keep_cache: bool = option(
        False,
        Option(
            "keep_cache",
            "Vectors share the program cache, as a model's calls do.",
            commands=("run", "fuzz"),
            is_repeated=True,
            is_fixed=True,
        ),
    )
    jobs: int = option(
        1,
        Option(
            "jobs",
            "Run N vectors at once. Not on cards.",
            partial(whole, most=_MOST_JOBS),
            "N",
            aliases=["-j"],
            takes_default=True,
        ),
    )
    scheduler: str | None = option(
        None, Option("scheduler", "Spread the run over this Dask cluster.", text, "ADDRESS", is_secret=True)
    )
    in_process: bool = option(
        False,
        Option(
            "in_process",
            "Use no worker, so that a debugger can get in. No deadlines.",
            commands=("run", "try", "pytest"),
        ),
    )
    # The keywords of those that were not typed, and came from a variable or from sweep.toml.
    defaulted: tuple[str, ...] = ()

    @property
    def names_target(self) -> bool:
        """Whether this very command chose the target."""
        return self.target_name != "auto" and "target" not in self.defaulted

    def as_in(self, target: str, machine: str) -> "Settings":
        """Returns these for going back to where something failed. What this command names still comes first."""
        moved = self if self.names_target else replace(self, target_name=target)
        return moved if self.names_machine else replace(moved, machine_name=machine)

    @property
    def names_machine(self) -> bool:
        return self.machine_name is not None and "machine" not in self.defaulted


Options = TypeVar("Options", Selection, Settings)


def options_of(kind: type[Selection] | type[Settings]) -> dict[str, Option]:
    """Returns the options of a class, by the name of their field."""
    return {declared.name: declared.metadata["option"] for declared in fields(kind) if declared.metadata}


def options_for(command: str) -> list[Option]:
    """Returns the options that a command offers."""
    declared = [*options_of(Selection).values(), *options_of(Settings).values()]
    return [found for found in declared if command in found.commands]


def parse(command: str, given: Mapping[str, object], modules: Sequence[object] = ()) -> tuple[Selection, Settings]:
    """Returns a command's options, checked. A value of None means that the option was not given.

    >>> selection, settings = parse("run", {"suite": "smoke,negative", "timeout": "2m"}, ["all_gather"])
    >>> selection.suites, settings.timeout
    (('smoke', 'negative'), 120.0)
    """
    known = keywords_of(command)
    for keyword in given:
        # To ignore one could change what a run proves.
        if keyword not in known:
            raise SweepError(unknown("option", keyword, known))
    module_names = names("modules", [chosen_names("module", module) for module in modules])
    defaults = {keyword: value.value for keyword, value in given.items() if isinstance(value, Default)}
    selection = _read(Selection(modules=module_names), {**given, **defaults})
    settings = _read(Settings(defaulted=tuple(defaults)), {**given, **defaults})
    if "jobs" in defaults and (settings.scheduler or settings.in_process or selection.replay):
        settings = replace(settings, jobs=1)
    if settings.perf or settings.samples or settings.device_perf:
        settings = replace(settings, perf=True, samples=settings.samples or DEFAULT_SAMPLES)
    _at_most_one(all=selection.everything, cover=selection.cover, sample=selection.sample, quick=selection.quick)
    _at_most_one(vector=selection.vectors, failed=selection.failed and not selection.replay, replay=selection.replay)
    _at_most_one(scheduler=settings.scheduler, in_process=settings.in_process, jobs=settings.jobs > 1)
    _at_most_one(scheduler=settings.scheduler, replay=selection.replay, jobs=settings.jobs > 1)
    if selection.is_by_kernel:
        _check_by_kernel(command, selection)
    return selection, settings


def _check_by_kernel(command: str, selection: Selection) -> None:
    if command != "run":
        raise SweepError(f"--cover {KERNELS} is only for `sweep run`. Here, give a number.")
    _at_most_one(changed=selection.is_of_a_change, cover=selection.strength)
    keyword = "changed" if selection.is_of_a_change else f"cover {KERNELS}"
    _at_most_one(**{keyword: True}, vector=selection.vectors, failed=selection.failed, replay=selection.replay)


def keywords_of(command: str) -> list[str]:
    """Returns the options that a command takes from Python. One that uses devices takes all that `try` has."""
    offered = options_for(command)
    if command in _ON_DEVICES:
        offered += options_for("try")
    return list(dict.fromkeys(found.keyword for found in offered))


def _read(defaults: Options, given: Mapping[str, object]) -> Options:
    values = {}
    for field_name, declared in options_of(type(defaults)).items():
        value = given.get(declared.keyword)
        # As from a CI variable that is not set.
        is_blank_name = value == "" and declared.metavar in ("NAME", "NAME|FILE")
        if value is not None and not is_blank_name:
            values[field_name] = declared.read(declared.flag, value)
    return replace(defaults, **values)  # type: ignore[arg-type]


def _at_most_one(**given: object) -> None:
    flags = [f"--{keyword.replace('_', '-')}" for keyword, value in given.items() if value]
    if len(flags) > 1:
        raise SweepError(f"{' and '.join(flags)} cannot be used together. Keep one.")


def without_secrets(settings: Settings) -> Settings:
    """Returns settings as a run records them."""
    secrets = [key for key, declared in options_of(Settings).items() if declared.is_secret and getattr(settings, key)]
    return replace(settings, **dict.fromkeys(secrets, HIDDEN))  # type: ignore[arg-type]


def fixed_in(settings: Settings) -> dict[str, object]:
    """Returns the values that cannot change within a run, by field."""
    return {key: getattr(settings, key) for key, declared in options_of(Settings).items() if declared.is_fixed}


def as_arguments(values: Selection | Settings, command: str) -> list[str]:
    """Returns the options that a rerun by some command must repeat, as words of a command line."""
    words = []
    for field_name, declared in options_of(type(values)).items():
        value = getattr(values, field_name)
        if not (value and declared.is_repeated and command in declared.commands):
            continue
        words.append(declared.flag)
        if isinstance(value, float):
            words.append(f"{value:f}".rstrip("0").rstrip("."))
        elif declared.metavar:
            words.append(str(value))
    return words
