"""A suite is what users declare: axes, rules, and perhaps a function to run.

Helpers for declaring axes.
"""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from math import isqrt
from typing import Any

from cclsweep.cases.common_fields import COMMON, REQUIRED
from cclsweep.cases.cores import Rectangle
from cclsweep.cases.derived import namespace
from cclsweep.cases.registry import current, using
from cclsweep.cases.tensors import Shape, shard_slots
from cclsweep.errors import SweepError, unknown
from cclsweep.machines.machine import T3000, Machine
from cclsweep.marks.collective import collective_rules
from cclsweep.space.axis import MAX_VALUES, Axis, as_declared, bounded, drain
from cclsweep.space.expansion import Space
from cclsweep.space.formula import Formula, Namespace
from cclsweep.space.rules import Rule


def grids(sizes: Iterable[Sequence[int]], offsets: Iterable[Sequence[int]] = ((0, 0),)) -> list[str]:
    """The shard grids of each (x, y) size at each (x, y) offset. One that runs off the chip is kept, and marked."""
    starts = list(offsets)
    return [str(Rectangle(x, y, x + wide - 1, y + high - 1)) for wide, high in sizes for x, y in starts]


def with_flips(shapes: Iterable[Sequence[int]]) -> list[Shape]:
    """Each shard shape and its transpose, once."""
    return list(dict.fromkeys(tuple(shape)[::step] for shape in shapes for step in (1, -1)))


def primes(low: int, high: int) -> list[int]:
    """The primes from `low` to `high`, both included."""
    return [n for n in range(max(2, low), high + 1) if all(n % factor for factor in range(2, isqrt(n) + 1))]


def filling(memory_layout: str, shard_grid: str, shard_shape: Shape, orientation: str) -> Shape:
    """The shape that fills its shard grid exactly. Give it as a dependent axis for `shape`."""
    down, across = shard_slots(memory_layout, shard_grid, orientation)
    return 1, 1, shard_shape[0] * down, shard_shape[1] * across


# A module that is being loaded has a list under this name. It gets every suite that the module makes, so that none
# is lost for want of a variable.
SUITES_MADE = "__cclsweep_suites__"
_CASES_ARE = "cases must be a list of dicts that are not empty, such as [{'shape': (32, 64)}]"


class Suite:
    """A suite is every combination of `axes`, crossed with each of `cases`, and marked by `rules`.

    The axes are the fields of a collective case, unless `run` is given: then they are whatever it reads.
    """

    def __init__(
        self,
        name: str,
        axes: Mapping[str, Any] | None = None,
        rules: Iterable[Rule] = (),
        *,
        cases: Iterable[Mapping[str, Any]] | None = None,
        run: Callable[..., object] | None = None,
    ) -> None:
        self.name = checked_name(name)
        try:
            if not isinstance(axes or {}, Mapping):
                raise SweepError("axes must be a dict, such as axes={'dim': [2, 3]}")
            # Both are kept, in case another suite shares their generators.
            self._given_cases = None if cases is None else drain(cases, _zipped)
            self._given_rules = drain(
                [rules] if isinstance(rules, Rule) else rules, lambda each: bounded("rules", each)
            )
            declared = [*(axes or {}).items(), *([self._given_cases.values] if self._given_cases else [])]
            topologies = (axes or {}).get("topology")
            self._lists_no_topology = isinstance(topologies, (list, tuple)) and any(each is None for each in topologies)
            made = self._declare(declared, is_collective=run is None)
            names = {name for axis in made for name in axis.names}
            self._axes = [axis.reading(names) for axis in made]
            self._rules = [_reading(rule, names) for rule in self._given_rules.values]
            self._run = None if run is None else Formula.of(run, "run").reading(names, keep_captured=False)
            self._check(self._space(T3000))
        except SweepError as error:
            raise SweepError(f"suite '{name}': {error}") from None
        self._place = self._join_its_module()

    def _declare(self, declared: Sequence[tuple[str, Any]], *, is_collective: bool) -> list[Axis]:
        """Returns the axes. A helper's values are kept as declared, even if a field has its name."""
        held: list[Axis] = []  # so that a generator that has been read for its ops can be read again

        def ops() -> Iterator[Any]:
            for key, values in declared:
                if "op" in (names := [name.strip() for name in str(key).split(",")]):
                    held.append(Axis.declare(key, values, as_declared, drop_duplicates=True))
                    yield from (row[names.index("op")] for row in held[-1].rows())

        formulas = [values for _, values in declared if callable(values) and not isinstance(values, Iterable)]
        feeding = {name for formula in formulas for name in inspect.signature(formula).parameters}
        self._registry = current()
        self._shadowing = self._registry.helpers_among(feeding, ops()) if is_collective else set()

        def parse(name: str, value: Any) -> Any:
            return value if name in self._shadowing else self._registry.parse(name, value)

        return [Axis.declare(key, values, parse if is_collective else as_declared) for key, values in declared]

    def _op_fingerprint(self) -> str:
        """Returns a hash of the code of the user's ops that this suite can reach."""
        if self._run:
            return ""
        axis = next(axis for axis in self._axes if "op" in axis.names)
        return self._registry.fingerprint(
            None if axis.formula else {row[axis.names.index("op")] for row in axis.rows()}
        )

    def _join_its_module(self) -> str:
        """Adds this suite to the module whose top level is making it, and returns the file and line there."""
        frame = inspect.currentframe()
        while frame and (frame.f_code.co_name != "<module>" or frame.f_code.co_filename.startswith("<")):
            frame = frame.f_back
        if frame is None:
            return ""
        frame.f_globals.get(SUITES_MADE, []).append(self)
        return f"{frame.f_code.co_filename}:{frame.f_lineno}"

    def _space(self, machine: Machine) -> Space:
        reasons = [rule.reason for rule in self._rules if isinstance(rule, Rule) and rule.reason]
        if self._run:
            return Space(self._axes, self._rules, Namespace({"machine": machine}), (), reasons)
        fields = self._registry.fields.keys() - self._shadowing
        helpers = [name for axis in self._axes for name in axis.names if name not in fields]
        warnings = [
            f"axis '{name}' feeds a dependent axis, so it is a helper, and does not set the field of that name. "
            f"Rename it. To set the field too, derive '{name}' from it"
            for name in helpers
            if name in COMMON
        ]
        if self._lists_no_topology:
            warnings.append(
                "None in the axis 'topology' means the default, a ring. To pass no topology, write \"auto\""
            )
        with using(self._registry):
            rules, names = [*self._rules, *collective_rules()], namespace(machine).beside(helpers)
            return Space(self._axes, rules, names, helpers, reasons, warnings)

    def _check(self, space: Space) -> None:
        read = {name for axis in self._axes if axis.formula for name in axis.formula.reads}
        for name in space.helpers:
            if name not in read:
                problem = unknown("field", name, self._registry.fields)
                raise SweepError(f"axis '{name}' feeds no dependent axis, and is an {problem}")
        for name in self._run.reads if self._run else REQUIRED:
            if name not in space.names and self._run:
                raise SweepError(f"run reads an {unknown('axis', name, space.names)}")
            if name not in space.names:
                raise SweepError(f"axis '{name}' is missing. Every collective suite needs 'op' and 'shape'")


def checked_name(name: str) -> str:
    """Returns a suite's name, or refuses it."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise SweepError(f"{name!r} cannot name a suite. Use letters, digits, '_', '-' and '.'")
    return name


def _reading(rule: Rule, axes: set[str]) -> Rule:
    if not isinstance(rule, Rule):
        return rule  # the space refuses it
    return replace(rule, conditions=tuple(each.reading(axes).as_condition() for each in rule.conditions))


def _zipped(cases: Iterable[Mapping[str, Any]]) -> tuple[str, list[Any]]:
    """Returns listed cases as one axis of many names. A field that a case leaves out takes its default."""
    # Only the values are kept, in one list: a million dicts would take most of a gigabyte before they were refused.
    layouts: dict[tuple[str, ...], tuple[str, ...]] = {}
    keys: list[tuple[str, ...]] = []
    values: list[Any] = []
    for case in islice(cases, MAX_VALUES + 1):
        if not isinstance(case, Mapping) or not case:
            raise SweepError(_CASES_ARE)
        layout = tuple(case)
        keys.append(layouts.setdefault(layout, layout))
        values += case.values()
    if len(keys) > MAX_VALUES:
        raise SweepError(f"there are more than {MAX_VALUES:,} cases, or they never end. Declare them as axes")
    names = list(dict.fromkeys(name for layout in layouts for name in layout))
    if not names or not all(isinstance(name, str) for name in names):
        raise SweepError(_CASES_ARE)
    stream = iter(values)
    rows = [tuple(map(dict(zip(layout, stream, strict=False)).get, names)) for layout in keys]
    return ",".join(names), [row if len(names) > 1 else row[0] for row in rows]
