"""A suite, as users declare it."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from cclsweep.ccl.derived import namespace
from cclsweep.ccl.fields import PARSERS, REQUIRED, parse_field
from cclsweep.ccl.machines import T3000, Machine
from cclsweep.ccl.marks import collective_rules
from cclsweep.errors import SweepError, unknown
from cclsweep.space.axis import Axis, as_declared
from cclsweep.space.formula import Formula, Namespace
from cclsweep.space.rules import Rule
from cclsweep.space.space import Space


class Suite:
    """Every combination of `axes`, crossed with each of `cases`, and marked by `rules`.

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
            declared = [*(axes or {}).items(), *([] if cases is None else [_zipped(list(cases))])]
            self._run = Formula.of(run, "run") if run else None
            self._axes = [Axis.declare(key, values, as_declared if run else parse_field) for key, values in declared]
            self._rules = [rules] if isinstance(rules, Rule) else list(rules)
            self._check(self._space(T3000))
        except SweepError as error:
            raise SweepError(f"suite '{name}': {error}") from None

    def _space(self, machine: Machine) -> Space:
        reasons = [rule.reason for rule in self._rules if isinstance(rule, Rule) and rule.reason]
        if self._run:
            return Space(self._axes, self._rules, Namespace({"machine": machine}), (), reasons)
        helpers = [name for axis in self._axes for name in axis.names if name not in PARSERS]
        return Space(self._axes, [*self._rules, *collective_rules()], namespace(machine), helpers, reasons)

    def _check(self, space: Space) -> None:
        read = {name for axis in self._axes if axis.formula for name in axis.formula.reads}
        for name in space.helpers:
            if name not in read:
                raise SweepError(f"axis '{name}' feeds no dependent axis, and is an {unknown('field', name, PARSERS)}")
        for name in self._run.reads if self._run else REQUIRED:
            if name not in space.names and self._run:
                raise SweepError(f"run reads an {unknown('axis', name, space.names)}")
            if name not in space.names:
                raise SweepError(f"axis '{name}' is missing. Every collective suite needs 'op' and 'shape'")


def checked_name(name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise SweepError(f"{name!r} cannot name a suite. Use letters, digits, '_', '-' and '.'")
    return name


def _zipped(cases: Sequence[Mapping[str, Any]]) -> tuple[str, list[Any]]:
    """Listed cases as one axis of many names. A field that a case leaves out takes its default."""
    if not cases or not all(isinstance(case, Mapping) and case for case in cases):
        raise SweepError("cases must be a list of dicts that are not empty, such as [{'shape': (32, 64)}]")
    names = list(dict.fromkeys(name for case in cases for name in case))
    rows = [tuple(case.get(name) for name in names) for case in cases]
    return ",".join(names), [row if len(names) > 1 else row[0] for row in rows]
