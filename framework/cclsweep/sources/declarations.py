"""This module finds a loaded module's suites, and makes them ready to store."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from types import ModuleType, SimpleNamespace

from cclsweep.ccl.derived import field_names
from cclsweep.ccl.machines import Machine
from cclsweep.ccl.team_marks import team_marks
from cclsweep.errors import SweepError
from cclsweep.sources import tt_metal
from cclsweep.sources.catalog import Module
from cclsweep.sources.guards import guarded
from cclsweep.sources.loader import loading
from cclsweep.sources.staleness import source_hash, suite_fingerprint
from cclsweep.space.rules import Rule
from cclsweep.space.values import Values, fingerprint
from cclsweep.store.vectors import COLLECTIVE, FUNCTION, TT_METAL
from cclsweep.store.writer import Declared
from cclsweep.suite import SUITES_MADE, Suite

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
    theirs = tt_metal.spaces(loaded, warn) if _has_tt_metal_suites(loaded, bool(suites)) else {}
    for name in suites.keys() & theirs.keys():
        raise SweepError(f"'{name}' names a Suite and a suite of `parameters`. Rename one")
    timeout = tt_metal.timeout(loaded) if theirs or hasattr(loaded, "TIMEOUT") else None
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
