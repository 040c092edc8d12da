"""This module finds a loaded module's suites, and makes them ready to store.

This module reads the suites of a tt-metal sweep module.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any

from cclsweep.cases.derived import field_names
from cclsweep.errors import SweepError
from cclsweep.loading.guards import guarded
from cclsweep.loading.modules import Module, loading
from cclsweep.loading.staleness import source_hash, suite_fingerprint
from cclsweep.machines.machine import Machine
from cclsweep.marks.team import team_marks
from cclsweep.space.axis import Axis, EmptyAxis, as_declared, bounded, drain
from cclsweep.space.expansion import Space
from cclsweep.space.formula import Formula, Namespace, blaming_the_user
from cclsweep.space.rules import Rule, Stage, known_failure
from cclsweep.space.values import Values, fingerprint
from cclsweep.store.vectors import COLLECTIVE, FUNCTION, TT_METAL
from cclsweep.store.writer import Declared
from cclsweep.suite import SUITES_MADE, Suite

_DEFAULT_TIMEOUT = 30
# An op's own way of failing. A crash, a hang or a mistake in the module is never what an xfail suite meant.
_XFAIL = known_failure("the suite's name starts with xfail", matching=r"^(mismatch|error|oom_l1|oom_dram):")


def spaces(module: ModuleType, warn: Callable[[str], object]) -> dict[str, Space]:
    """Returns each suite of a module's `parameters`, by name. Call it once, since it spends their generators."""
    parameters = getattr(module, "parameters", {})
    if not isinstance(parameters, Mapping) or not all(isinstance(axes, Mapping) for axes in parameters.values()):
        raise SweepError("`parameters` must be a dict of suites, each a dict of axes: {'suite': {'dim': [2, 3]}}")
    if parameters and not callable(getattr(module, "run", None)):
        raise SweepError("it has `parameters` but no function `run`. Define run(<the axes>, *, device)")
    found, drained = {}, []
    for name, axes in parameters.items():
        if str(name) in found:
            raise SweepError(f"two suites are named '{name}'. Rename one")
        with blaming_the_user(f"suite '{name}'"):  # its generators and its values' __repr__ run here
            # Held here, or a suite that is left out would take a shared generator's values from the next.
            lazy = [(f"axis '{key}'", values) for key, values in axes.items() if isinstance(values, Iterator)]
            drained += [drain(values, partial(bounded, label)) for label, values in lazy]
            try:
                found[str(name)] = _space(module, str(name), axes)
            except EmptyAxis as error:
                # tt-metal's modules empty an axis to switch a suite off on machines that cannot run it.
                warn(f"suite '{name}' is left out: {error}")
    return found


def _space(module: ModuleType, name: str, declared: Mapping[str, Any]) -> Space:
    made = [Axis.declare(key, values, as_declared, drop_duplicates=True) for key, values in declared.items()]
    names = tuple(each for axis in made for each in axis.names)
    axes = [axis.reading(names) for axis in made]
    rules = [_XFAIL] if name.lower().startswith("xfail") else []
    if invalidate := getattr(module, "invalidate_vector", None):
        rules.append(_invalidating(invalidate, name, names))
    return Space(axes, rules, Namespace())


def _invalidating(invalidate: Callable[[dict[str, Any]], Any], suite: str, names: Sequence[str]) -> Rule:
    def reason(*values: Any) -> str | None:
        invalid, why = invalidate({"suite_name": suite} | dict(zip(names, map(fresh, values), strict=True)))
        return str(why or "invalidate_vector gave no reason") if invalid else None

    return Rule(Stage.INVALID, None, (Formula(reason, tuple(names), "invalidate_vector", invalidate),))


def fresh(value: Any) -> Any:
    """Returns a copy of the containers, with the same objects in them, since modules edit the shapes they get."""
    if type(value) in (list, tuple, set):
        return type(value)(map(fresh, value))
    return {key: fresh(item) for key, item in value.items()} if type(value) is dict else value


def timeout_of(module: ModuleType) -> float:
    """Returns the seconds that a module allows each call."""
    seconds = getattr(module, "TIMEOUT", _DEFAULT_TIMEOUT)
    if type(seconds) not in (int, float) or not seconds > 0:
        raise SweepError(f"TIMEOUT must be a positive number of seconds, not {seconds!r}")
    return float(seconds)


Warn = Callable[[str], object]


def native_suites(module: ModuleType) -> dict[str, Suite]:
    """Returns by name each suite that a module made as it loaded, and each that its globals hold."""
    held = _suites_among((value for name, value in vars(module).items() if not name.startswith("__")), set())
    found: dict[str, Suite] = {}
    for suite in (*held, *getattr(module, SUITES_MADE)):
        if (first := found.setdefault(suite.name, suite)) is not suite:
            places = " and ".join(dict.fromkeys(filter(None, (first._place, suite._place))))
            raise SweepError(f"two suites are named '{suite.name}', at {places}. Give each a name of its own")
    return found


def _suites_among(values: Iterable[object], seen: set[int]) -> Iterator[Suite]:
    for value in values:
        if isinstance(value, Suite):
            yield value
        elif isinstance(value, (list, tuple, set, frozenset, dict, SimpleNamespace)) and id(value) not in seen:
            seen.add(id(value))
            inner = vars(value) if isinstance(value, SimpleNamespace) else value
            yield from _suites_among(inner.values() if isinstance(inner, dict) else inner, seen)


def _has_tt_metal_suites(module: ModuleType, has_native_suites: bool) -> bool:
    """Returns whether `parameters` is tt-metal's. Beside a Suite, it may be just a variable of that name."""
    parameters, run = getattr(module, "parameters", None), getattr(module, "run", None)
    if parameters is None or not has_native_suites:
        return parameters is not None
    is_nested = isinstance(parameters, Mapping) and all(isinstance(axes, Mapping) for axes in parameters.values())
    return is_nested and inspect.isfunction(run) and "device" in inspect.signature(run).parameters


@contextmanager
def declaring(module: Module, machine: Machine, warn: Warn) -> Iterator[list[Declared]]:
    """Yields a module's suites. Expand them within the block, where their rules can still import helpers."""
    if module.path is None:
        yield []
        return
    with loading(module.path) as loaded, guarded():
        try:
            declared = list(_declared(module.name, loaded, machine, warn))
        except SweepError as error:
            raise type(error)(f"{module.path}: {error}") from None
        yield declared


def declared_in(module: Module, machine: Machine, warn: Warn) -> list[Declared]:
    """Returns a module's suites, for a caller that calls none of their functions."""
    with declaring(module, machine, warn) as declared:
        return declared


def _declared(module: str, loaded: ModuleType, machine: Machine, warn: Warn) -> Iterator[Declared]:
    path, suites = str(loaded.__file__), native_suites(loaded)
    theirs = spaces(loaded, warn) if _has_tt_metal_suites(loaded, bool(suites)) else {}
    for name in suites.keys() & theirs.keys():
        raise SweepError(f"'{name}' names a Suite and a suite of `parameters`. Rename one")
    timeout = timeout_of(loaded) if theirs or hasattr(loaded, "TIMEOUT") else None
    context = [path, source_hash(loaded), timeout]
    for name, suite in suites.items():
        kind, space = FUNCTION if suite._run else COLLECTIVE, suite._space(machine)
        stamp = suite_fingerprint(space, suite._rules, [context, kind, suite._op_fingerprint()])
        yield _with_team_marks(Declared(module, name, machine.name, kind, path, stamp, timeout, space), machine)
    for name, space in theirs.items():
        stamp = suite_fingerprint(space, space.rules, [context, TT_METAL])
        yield _with_team_marks(Declared(module, name, machine.name, TT_METAL, path, stamp, timeout, space), machine)


def declared_from_cases(module: str, name: str, cases: Sequence[Values], machine: Machine) -> Declared:
    """Returns the suite of some cases that no file declares."""
    suite = Suite(name, cases=cases)
    space = suite._space(machine)
    stamp = suite_fingerprint(space, [], suite._op_fingerprint())
    return _with_team_marks(
        Declared(module, name, machine.name, COLLECTIVE, "", stamp, None, space, saved_cases=cases), machine
    )


def _with_team_marks(suite: Declared, machine: Machine) -> Declared:
    """Returns a suite as marks.toml has it, with a fingerprint that follows that file and the machine's figures."""
    space, is_collective = suite.space, suite.kind == COLLECTIVE
    names = {*space.names, *(set(field_names()) & set(space.namespace.names()) if is_collective else ())}
    place = {"module": suite.module, "suite": suite.name}
    rules = team_marks().applied(space.rules, names, place, machine, collective=is_collective)
    described = [[rule.note(True), [condition.label for condition in rule.conditions]] for rule in rules]
    own_reasons = [why for why in space.own_reasons if any(rule.reason == why for rule in rules)]
    changed = replace(space, rules=rules, own_reasons=own_reasons)
    return replace(suite, space=changed, fingerprint=fingerprint([suite.fingerprint, described, repr(machine)]))


def own_rules(module: Module) -> dict[str, list[Rule]]:
    """Returns the rules that each of a module's own suites declares."""
    if module.path is None:
        return {}
    with loading(module.path) as loaded, guarded():
        return {name: list(suite._rules) for name, suite in native_suites(loaded).items()}
