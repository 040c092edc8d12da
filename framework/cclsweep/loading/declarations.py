"""From a module to its suites, each ready to be stored: a `Declared`, which has its space and its fingerprint.

A module may declare suites in two ways, even both at once. Native ones are `Suite` objects. tt-metal's are the entries
of a dict, beside functions with fixed names:

    parameters = {"nightly": {"dim": [2, 3]}}
    def invalidate_vector(vector): ...    # optional
    def run(dim, *, device): ...

Either kind becomes a `Space`, to which marks.toml is then applied. staleness.py says what a fingerprint covers.
"""

import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import NamedTuple

from cclsweep.cases.derived import field_names
from cclsweep.errors import SweepError
from cclsweep.loading.extensions import data_behind_shared_helpers
from cclsweep.loading.files_read import files_read
from cclsweep.loading.guards import guarded
from cclsweep.loading.modules import Module, loading
from cclsweep.loading.staleness import Locations, digest_of, source_files, suite_fingerprint
from cclsweep.machines.machine import Machine
from cclsweep.marks.team import team_marks
from cclsweep.space.axis import Axis, EmptyAxis, as_declared, bounded, drain
from cclsweep.space.expansion import Space
from cclsweep.space.formula import Formula, Namespace, blaming_the_user
from cclsweep.space.rules import Rule, Stage, known_failure
from cclsweep.space.values import Value, Values, encode, fingerprint
from cclsweep.store.vectors import COLLECTIVE, FUNCTION, TT_METAL
from cclsweep.store.writer import Declared
from cclsweep.suite import SUITES_MADE, Suite

Warn = Callable[[str], object]

_DEFAULT_TIMEOUT = 30
# An op's own way of failing. A crash, a hang or a mistake in the module is never what an xfail suite meant.
_XFAIL = known_failure("the suite's name starts with xfail", matching=r"^(mismatch|error|oom_l1|oom_dram):")


class InFile(NamedTuple):
    """What a module declares."""

    # Of all its suites.
    names: list[str]
    # Those that were asked for.
    suites: list[Declared]


@contextmanager
def declaring(module: Module, machine: Machine, warn: Warn, only: Collection[str] = ()) -> Iterator[InFile]:
    """Yields a module's suites. Expand them within the block, where their rules can still import helpers.

    Taking a suite's fingerprint is slow, so with `only`, the others are just named.
    """
    if module.path is None:
        yield InFile([], [])
        return
    with ExitStack() as stack:
        with files_read() as data_files:
            loaded = stack.enter_context(loading(module.path))
            stack.enter_context(guarded())
            with _naming(module.path):
                native, tt_metal = _suites_of(loaded, warn)  # It runs the generators of `parameters`.
        names = [*native, *tt_metal]
        if only:
            native = {name: suite for name, suite in native.items() if name in only}
            tt_metal = {name: space for name, space in tt_metal.items() if name in only}
        with _naming(module.path):
            declared = (
                _declared(module.name, loaded, native, tt_metal, data_files, machine) if native or tt_metal else []
            )
        yield InFile(names, declared)


def declared_from_cases(module: str, name: str, cases: Sequence[Values], machine: Machine) -> Declared:
    """Returns the suite of some cases that no file declares."""
    suite = Suite(name, cases=cases)
    space = suite._space(machine)
    locations = Locations()
    stamp = fingerprint([suite._op_fingerprint(), suite_fingerprint(space, [], locations).hash])
    declared = Declared(module, name, machine.name, COLLECTIVE, "", stamp, None, space, saved_cases=cases)
    return _with_team_marks(declared, machine, locations)


def own_rules(module: Module) -> dict[str, list[Rule]]:
    """Returns the rules that each of a module's native suites declares."""
    if module.path is None:
        return {}
    with loading(module.path) as loaded, guarded():
        return {name: list(suite._rules) for name, suite in native_suites(loaded).items()}


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Puts a module's path before the message of any SweepError."""
    try:
        yield
    except SweepError as error:
        raise type(error)(f"{path}: {error}") from None


def _suites_of(loaded: ModuleType, warn: Warn) -> tuple[dict[str, Suite], dict[str, Space]]:
    """Returns a module's native suites, and those of its `parameters`."""
    native = native_suites(loaded)
    tt_metal = spaces(loaded, warn) if _has_tt_metal_suites(loaded, bool(native)) else {}
    for name in native:
        if name in tt_metal:
            raise SweepError(f"'{name}' names a Suite and a suite of `parameters`. Rename one")
    return native, tt_metal


def _declared(
    module: str,
    loaded: ModuleType,
    native: Mapping[str, Suite],
    tt_metal: Mapping[str, Space],
    data_files: set[Path],
    machine: Machine,
) -> list[Declared]:
    timeout = _timeout_of(loaded) if tt_metal or hasattr(loaded, "TIMEOUT") else None
    sources = source_files(loaded)
    read = sources | data_files | data_behind_shared_helpers(sources)
    files = digest_of(read)
    loaded_from = {str(file): digest_of([file]) for file in read}
    locations = Locations(loaded)

    def declare(name: str, kind: str, space: Space, own_rules: Sequence[Rule], ops: str = "") -> Declared:
        described = suite_fingerprint(space, own_rules, locations)
        stamp = fingerprint([files, timeout, kind, ops, described.hash])
        suite = Declared(module, name, machine.name, kind, str(loaded.__file__), stamp, timeout, space)
        suite = replace(suite, is_always_stale=described.asks_about_files, loaded_from=loaded_from)
        return _with_team_marks(suite, machine, locations)

    declared = []
    for name, suite in native.items():
        kind = FUNCTION if suite._run else COLLECTIVE
        declared.append(declare(name, kind, suite._space(machine), suite._rules, suite._op_fingerprint()))
    for name, space in tt_metal.items():
        declared.append(declare(name, TT_METAL, space, space.rules))
    return declared


def _with_team_marks(suite: Declared, machine: Machine, locations: Locations) -> Declared:
    """Returns a suite as marks.toml has it, with a fingerprint that also covers that file and the machine's figures."""
    space = suite.space
    is_collective = suite.kind == COLLECTIVE
    names = set(space.names)
    if is_collective:
        names |= set(field_names()) & set(space.namespace.names())
    place = {"module": suite.module, "suite": suite.name}
    rules = team_marks().applied(space.rules, names, place, machine, collective=is_collective)
    reasons_left = {rule.reason for rule in rules}
    own_reasons = [reason for reason in space.own_reasons if reason in reasons_left]

    described = "\n".join(locations.removed_from(rule.description) for rule in rules)
    stamp = fingerprint([suite.fingerprint, described, encode(machine)])
    return replace(suite, space=replace(space, rules=rules, own_reasons=own_reasons), fingerprint=stamp)


def native_suites(module: ModuleType) -> dict[str, Suite]:
    """Returns by name each suite that a module's globals hold, and each that it made as it loaded."""
    variables = [value for name, value in vars(module).items() if not name.startswith("__")]
    suites = [*_suites_among(variables, set()), *getattr(module, SUITES_MADE)]
    found: dict[str, Suite] = {}
    for suite in suites:
        first = found.setdefault(suite.name, suite)
        if first is not suite:
            places = dict.fromkeys(place for place in (first._place, suite._place) if place)
            at = " and ".join(places)
            raise SweepError(f"two suites are named '{suite.name}', at {at}. Give each a name of its own")
    return found


def _suites_among(values: Iterable[object], seen: set[int]) -> Iterator[Suite]:
    """Yields the suites among some values, and in the containers among them. A container may hold itself."""
    for value in values:
        if isinstance(value, Suite):
            yield value
        elif isinstance(value, (list, tuple, set, frozenset, dict, SimpleNamespace)) and id(value) not in seen:
            seen.add(id(value))
            contents = vars(value) if isinstance(value, SimpleNamespace) else value
            members = contents.values() if isinstance(contents, dict) else contents
            yield from _suites_among(members, seen)


def spaces(module: ModuleType, warn: Warn) -> dict[str, Space]:
    """Returns each suite of a module's `parameters`, by name. Call it once, since it spends their generators."""
    parameters = getattr(module, "parameters", {})
    if not _is_dict_of_dicts(parameters):
        raise SweepError("`parameters` must be a dict of suites, each a dict of axes: {'suite': {'dim': [2, 3]}}")
    if parameters and not callable(getattr(module, "run", None)):
        raise SweepError("it has `parameters` but no function `run`. Define run(<the axes>, *, device)")

    found: dict[str, Space] = {}
    # What each generator gave is held here, or a suite that is left out would take a shared one's values from the next.
    drained = []
    for key, axes in parameters.items():
        name = str(key)
        if name in found:
            raise SweepError(f"two suites are named '{name}'. Rename one")
        with blaming_the_user(f"suite '{name}'"):  # Its generators and its values' __repr__ run here.
            for axis_name, values in axes.items():
                if isinstance(values, Iterator):
                    drained.append(drain(values, partial(bounded, f"axis '{axis_name}'")))
            try:
                found[name] = _tt_metal_space(module, name, axes)
            except EmptyAxis as error:
                # tt-metal's modules empty an axis to switch a suite off on machines that cannot run it.
                warn(f"suite '{name}' is left out: {error}")
    return found


def fresh(value: Value) -> Value:
    """Returns a copy of the containers, with the same objects in them, since modules edit the shapes they get."""
    if type(value) in (list, tuple, set):
        return type(value)(map(fresh, value))
    if type(value) is dict:
        return {key: fresh(item) for key, item in value.items()}
    return value


def _has_tt_metal_suites(module: ModuleType, has_native_suites: bool) -> bool:
    """Returns whether `parameters` is tt-metal's. Beside a Suite, it may be just a variable of that name."""
    parameters = getattr(module, "parameters", None)
    if not has_native_suites:
        return parameters is not None
    run = getattr(module, "run", None)
    return _is_dict_of_dicts(parameters) and inspect.isfunction(run) and "device" in inspect.signature(run).parameters


def _is_dict_of_dicts(parameters: object) -> bool:
    return isinstance(parameters, Mapping) and all(isinstance(axes, Mapping) for axes in parameters.values())


def _tt_metal_space(module: ModuleType, name: str, declared: Mapping[str, Value]) -> Space:
    axes = [Axis.declare(key, values, as_declared, drop_duplicates=True) for key, values in declared.items()]
    axis_names = tuple(axis_name for axis in axes for axis_name in axis.names)
    rules = []
    if name.lower().startswith("xfail"):
        rules.append(_XFAIL)
    if invalidate_vector := getattr(module, "invalidate_vector", None):
        rules.append(_as_rule(invalidate_vector, name, axis_names))
    return Space([axis.reading(axis_names) for axis in axes], rules, Namespace())


def _as_rule(invalidate_vector: Callable[[Values], tuple[object, object]], suite: str, names: tuple[str, ...]) -> Rule:
    def reason(*values: Value) -> str | None:
        vector: Values = {"suite_name": suite}
        vector.update(zip(names, map(fresh, values), strict=True))
        is_invalid, why = invalidate_vector(vector)
        if not is_invalid:
            return None
        return str(why or "invalidate_vector gave no reason")

    return Rule(Stage.INVALID, None, (Formula(reason, names, "invalidate_vector", invalidate_vector),))


def _timeout_of(module: ModuleType) -> float:
    """Returns the seconds that a module allows each call."""
    seconds = getattr(module, "TIMEOUT", _DEFAULT_TIMEOUT)
    if type(seconds) not in (int, float) or not seconds > 0:  # NaN is not above 0.
        raise SweepError(f"TIMEOUT must be a positive number of seconds, not {seconds!r}")
    return float(seconds)
