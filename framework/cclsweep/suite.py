"""A suite is what users declare: axes, rules, and perhaps a function to run.

A `Suite` checks all that it can as it is declared, so that a mistake is reported at the user's own line. Loading then
asks it for its `Space` on a machine, which adds the fields' defaults and the built-in rules, and can be expanded.

In a collective suite, an axis that is named like a field sets that field. Any other axis is a helper, and is there for
dependent axes to read. The functions after `Suite` make the values of some common axes.
"""

import inspect
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from math import isqrt

from cclsweep.cases.common_fields import REQUIRED
from cclsweep.cases.cores import Rectangle
from cclsweep.cases.derived import namespace
from cclsweep.cases.op_names import Meaning, OpNames
from cclsweep.cases.registry import current, using
from cclsweep.cases.tensors import Shape, shard_slots
from cclsweep.errors import SweepError, unknown
from cclsweep.machines.machine import T3000, Machine
from cclsweep.marks.collective import collective_rules
from cclsweep.space.axis import MAX_VALUES, Axis, Normaliser, as_declared, bounded, drain
from cclsweep.space.expansion import Space
from cclsweep.space.formula import Formula, Namespace, Value
from cclsweep.space.rules import Rule

# A module that is being loaded has a list under this name. It gets every suite that the module makes, so that none
# is lost for want of a variable.
SUITES_MADE = "__cclsweep_suites__"

_BAD_CASES = "cases must be a list of dicts that are not empty, such as [{'shape': (32, 64)}]"
_NONE_IS_A_RING = "None in the axis 'topology' means the default, a ring. To pass no topology, write \"auto\""


class Suite:
    """Every combination of `axes`, crossed with each of `cases`, and marked by `rules`.

    >>> wide = Suite(
    ...     "wide",
    ...     axes={
    ...         "op": ["all_gather"],
    ...         "mesh,cluster_axis": [("1x8", "none"), ("2x4", 1)],
    ...         "tiles": range(1, 5),
    ...         "shape": lambda tiles: (1, 1, 32, 32 * tiles),
    ...     },
    ... )

    axes: By name, a list, a range or a generator of values, or a function of other axes. Names that are joined by
        commas vary together. The names are fields, or helpers that a function reads.
    rules: What `invalid`, `must_reject`, `known_failure` and `quarantine` return.
    cases: Whole cases, each a dict. A field that a case leaves out takes its default.
    run: A function to call in place of a collective. The axes are then whatever it reads.

    A mistake in the declaration raises SweepError.
    """

    def __init__(
        self,
        name: str,
        axes: Mapping[str, Value] | None = None,
        rules: Iterable[Rule] = (),
        *,
        cases: Iterable[Mapping[str, Value]] | None = None,
        run: Callable[..., object] | None = None,
    ) -> None:
        self.name = checked_name(name)
        self._registry = current()
        axes = axes or {}
        if isinstance(rules, Rule):
            rules = [rules]
        try:
            if not isinstance(axes, Mapping):
                raise SweepError("axes must be a dict, such as axes={'dim': [2, 3]}")
            # Both are kept, in case another suite shares their generators.
            self._given_cases = None if cases is None else drain(cases, _cases_as_an_axis)
            self._given_rules = drain(rules, lambda given: bounded("rules", given))

            declared = list(axes.items())
            if self._given_cases:
                declared.append(self._given_cases.values)
            parse = self._field_parser(axes) if run is None else as_declared
            if run is None:
                made = self._collective_axes(declared, parse)
            else:
                made = [Axis.declare(key, values, parse) for key, values in declared]

            names = {name for axis in made for name in axis.names}
            self._axes = [axis.reading(names) for axis in made]
            self._rules = [_reading(rule, names) for rule in self._given_rules.values]
            self._run = None if run is None else Formula.of(run, "run").reading(names, keep_captured=False)
            self._warnings = [_NONE_IS_A_RING] if _lists_none(axes.get("topology")) else []
            self._check()
        except SweepError as error:
            raise SweepError(f"suite '{name}': {error}") from None
        self._place = self._join_its_module()

    def _collective_axes(self, declared: Iterable[tuple[str, Value]], parse: Normaliser) -> list[Axis]:
        """Returns the axes, with our op and its api wherever one lists a name of ttnn's."""
        op_names = self._registry.op_names

        def parse_typed(name: str, value: Value) -> Value:
            return op_names.parse(value) if name == "op" else parse(name, value)

        axes = [replace(Axis.declare(key, values, parse_typed), normalise=parse) for key, values in declared]
        with_api = [axis for axis in axes if "api" in axis.names]
        return [_with_our_ops(axis, op_names, with_api) if "op" in axis.names else axis for axis in axes]

    def _field_parser(self, axes: Mapping[str, Value]) -> Callable[[str, Value], Value]:
        """Returns what puts the values of a collective suite's axes in their stored form."""
        read: set[str] = set()
        for values in axes.values():
            if callable(values) and not isinstance(values, Iterable):
                read.update(inspect.signature(values).parameters)

        def parse(name: str, value: Value) -> Value:
            try:
                return self._registry.parse(name, value)
            except SweepError as error:
                if name not in read:
                    raise
                remedy = f"An axis named '{name}' sets that field. If it is only for other axes to read, rename it"
                raise SweepError(f"{error}. {remedy}") from None

        return parse

    def _space(self, machine: Machine, *, own_rules_only: bool = False) -> Space:
        """Returns all that is needed to expand the suite for a machine."""
        own_reasons = [rule.reason for rule in self._rules if isinstance(rule, Rule) and rule.reason]
        if self._run:
            return Space(self._axes, self._rules, Namespace({"machine": machine}), own_reasons=own_reasons)
        names = [name for axis in self._axes for name in axis.names]
        helpers = [name for name in names if name not in self._registry.fields]
        with using(self._registry):
            shared = [] if own_rules_only else [rule for rule in collective_rules() if rule.bears_on(names)]
            return Space(
                self._axes,
                [*self._rules, *shared],
                namespace(machine),
                helpers=helpers,
                own_reasons=own_reasons,
                warnings=self._warnings,
            )

    def _check(self) -> None:
        # A space checks its axes and rules against each other, alike on every machine.
        space = self._space(T3000, own_rules_only=True)
        if self._run:
            for name in self._run.reads:
                if name not in space.names:
                    raise SweepError(f"run reads an {unknown('axis', name, space.names)}")
            return

        read = {name for axis in self._axes if axis.formula for name in axis.formula.reads}
        for name in space.helpers:
            if name not in read:
                problem = unknown("field", name, self._registry.fields)
                raise SweepError(f"axis '{name}' feeds no dependent axis, and is an {problem}")
        for name in REQUIRED:
            if name not in space.names:
                raise SweepError(f"axis '{name}' is missing. Every collective suite needs 'op' and 'shape'")

    def _op_fingerprint(self) -> str:
        """Returns a hash of the code of the user's ops that this suite can reach."""
        if self._run:
            return ""
        axis = next(axis for axis in self._axes if "op" in axis.names)
        if axis.formula:
            return self._registry.fingerprint()  # it could give any op
        position = axis.names.index("op")
        return self._registry.fingerprint({row[position] for row in axis.rows()})

    def _join_its_module(self) -> str:
        """Adds this suite to the module whose top level is making it, and returns the file and line there."""
        frame = inspect.currentframe()
        while frame:
            code = frame.f_code
            if code.co_name == "<module>" and not code.co_filename.startswith("<"):
                frame.f_globals.get(SUITES_MADE, []).append(self)
                return f"{code.co_filename}:{frame.f_lineno}"
            frame = frame.f_back
        return ""


def grids(sizes: Iterable[Sequence[int]], offsets: Iterable[Sequence[int]] = ((0, 0),)) -> list[str]:
    """Returns a shard grid of each (x, y) size at each (x, y) offset. One that runs off the chip is kept, and marked.

    >>> grids([(3, 2)], offsets=[(0, 0), (1, 4)])
    ['0,0-2,1', '1,4-3,5']
    """
    corners = list(offsets)
    rectangles = []
    for wide, high in sizes:
        for x, y in corners:
            rectangles.append(str(Rectangle(x, y, x + wide - 1, y + high - 1)))
    return rectangles


def with_flips(shapes: Iterable[Sequence[int]]) -> list[Shape]:
    """Returns each shard shape and its transpose, once.

    >>> with_flips([(32, 32), (32, 96)])
    [(32, 32), (32, 96), (96, 32)]
    """
    both_ways = []
    for shape in map(tuple, shapes):
        both_ways += [shape, shape[::-1]]
    return list(dict.fromkeys(both_ways))


def primes(low: int, high: int) -> list[int]:
    """Returns the primes from `low` to `high`, both included.

    >>> primes(4, 13)
    [5, 7, 11, 13]
    """
    return [number for number in range(max(2, low), high + 1) if _is_prime(number)]


def _is_prime(number: int) -> bool:
    return all(number % factor for factor in range(2, isqrt(number) + 1))


def filling(memory_layout: str, shard_grid: str, shard_shape: Shape, orientation: str) -> Shape:
    """Returns the shape that fills its shard grid exactly. Give it as a dependent axis: `"shape": filling`.

    >>> filling("width", "0,0-3,0", (32, 64), "row")
    (1, 1, 32, 256)
    """
    down, across = shard_slots(memory_layout, shard_grid, orientation)
    return 1, 1, shard_shape[0] * down, shard_shape[1] * across


def checked_name(name: str) -> str:
    """Returns a suite's name, or refuses it."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise SweepError(f"{name!r} cannot name a suite. Use letters, digits, '_', '-' and '.'")
    return name


def _with_our_ops(axis: Axis, op_names: OpNames, with_api: Sequence[Axis]) -> Axis:
    """Returns the axis of `op`, in which an api varies with each name of ttnn's that stands for one."""
    place = axis.names.index("op")
    if all(op_names.meanings[row[place]] == Meaning(row[place]) for row in axis.rows()):
        return axis
    cases = []
    for row in axis.rows():
        case = dict(zip(axis.names, row, strict=True))
        name = case["op"]
        meaning = op_names.meanings[name]
        if meaning.apis and with_api and "api" not in axis.names:
            raise SweepError(f"{name} is {meaning}, and {with_api[0].label} sets the api too. Write {meaning.op}")
        case["op"] = meaning.op
        if api := meaning.api_beside(name, case.get("api")):
            case["api"] = api
        cases.append(case)
    key, values = _cases_as_an_axis(cases)
    return replace(Axis.declare(key, values, axis.normalise), source=axis.source)


def _lists_none(values: object) -> bool:
    return isinstance(values, (list, tuple)) and any(value is None for value in values)


def _reading(rule: Rule, axes: Collection[str]) -> Rule:
    """Returns a suite's own rule, with each condition reading the axes that it names, and its answers checked."""
    if not isinstance(rule, Rule):
        return rule  # the space refuses it
    conditions = tuple(condition.reading(axes).as_condition() for condition in rule.conditions)
    return replace(rule, conditions=conditions)


def _cases_as_an_axis(cases: Iterable[Mapping[str, Value]]) -> tuple[str, list[Value]]:
    """Returns the key and the values of one axis whose names vary together. What a case leaves out is None."""
    # A million dicts would take most of a gigabyte before they were refused. So the values are kept in one flat list,
    # and cases that have the same keys share one tuple of them.
    distinct_keys: dict[tuple[str, ...], tuple[str, ...]] = {}
    keys_by_case: list[tuple[str, ...]] = []
    values: list[Value] = []
    for case in islice(cases, MAX_VALUES + 1):
        if not isinstance(case, Mapping) or not case:
            raise SweepError(_BAD_CASES)
        keys = tuple(case)
        keys_by_case.append(distinct_keys.setdefault(keys, keys))
        values += case.values()
    if len(keys_by_case) > MAX_VALUES:
        raise SweepError(f"there are more than {MAX_VALUES:,} cases, or they never end. Declare them as axes")

    names = list(dict.fromkeys(name for keys in distinct_keys for name in keys))
    if not names or not all(isinstance(name, str) for name in names):
        raise SweepError(_BAD_CASES)
    if len(names) == 1:
        return names[0], values

    rows = []
    remaining = iter(values)
    for keys in keys_by_case:
        case = {key: next(remaining) for key in keys}
        rows.append(tuple(map(case.get, names)))
    return ",".join(names), rows
