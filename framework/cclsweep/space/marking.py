"""This module applies rules to a block of vectors.

A part is the rows of a block that a rule may still apply to. A formula runs only for what those rows hold.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cclsweep.space.block import Block, Codes, Column, Mask, distinct, present, values_at
from cclsweep.space.formula import Formula, Namespace
from cclsweep.space.rules import Mark, Rule, Stage


class _Lazy:
    """This is a formula's column in a block. A group's value is worked out when a part first asks for it."""

    def __init__(self, block: Block, formula: Formula, inputs: list["Column | _Lazy"]) -> None:
        self._formula, self._lazy_inputs = formula, [each for each in inputs if isinstance(each, _Lazy)]
        self._inputs = [each.column if isinstance(each, _Lazy) else each for each in inputs]
        self.grouping = block.grouped_by(self._inputs)
        self._values: list[Any] = [None] * len(self.grouping.samples)
        self._is_known = np.zeros(len(self._values), bool)
        self.column: Column = Column(self.grouping.codes, self._values)

    def of(self, groups: Codes) -> list[Any]:
        """Returns the values of some distinct groups."""
        if len(missing := groups[~self._is_known[groups]]):
            rows = self.grouping.samples.take(missing)
            for each in self._lazy_inputs:
                each.of(present(each.grouping.codes.take(rows), len(each.grouping.samples)))
            found = values_at(rows, self._formula, self._inputs)
            for group, value in zip(missing.tolist(), found, strict=True):
                self._values[group] = value
            self._is_known[missing] = True
            if len(missing) == len(groups):
                return found
        return list(map(self._values.__getitem__, groups.tolist()))


class _Lazies:
    """These are the lazy columns of one block. Its parts share them, as do rules with a condition in common."""

    def __init__(self, block: Block) -> None:
        self._block = block
        self._made: dict[object, _Lazy] = {}

    def of(self, formula: Formula, *, is_derived: bool = False) -> _Lazy:
        if (key := (id(formula.function), formula.reads)) not in self._made:
            read = self._block.known if is_derived else self._block.column
            inputs = [self._costly(name) or read(name) for name in formula.reads]
            self._made[key] = _Lazy(self._block, formula, inputs)
        return self._made[key]

    def _costly(self, name: str) -> _Lazy | None:
        formula = self._block.namespace.derived.get(name)
        return self.of(formula, is_derived=True) if formula and formula.is_costly else None


class Part:
    """A part is some rows of a block."""

    def __init__(self, rows: Codes, lazies: _Lazies) -> None:
        self.rows, self._lazies = rows, lazies
        self._groups: dict[int, tuple[Codes, Codes]] = {}

    @classmethod
    def whole(cls, block: Block) -> "Part":
        return cls(np.arange(block.size), _Lazies(block))

    def without(self, gone: Mask) -> "Part":
        """Returns what is left of this part, given which rows of the block are gone."""
        return self._only(~gone.take(self.rows))

    def where(self, condition: Formula) -> "Part":
        """Returns the rows for which a condition holds."""
        codes, groups, answers = self._answers(condition)
        if not any(answers):
            return Part(self.rows[:0], self._lazies)
        if all(answers):
            return self
        holds = np.zeros(groups[-1] + 1, bool)
        holds[groups] = list(map(bool, answers))
        return self._only(holds.take(codes))

    def map(self, formula: Formula) -> Column:
        """Returns the formula's value for each of its rows."""
        codes, groups, answers = self._answers(formula)
        places = np.zeros(groups[-1] + 1, np.int32)
        places[groups] = np.arange(len(groups))
        return Column(places.take(codes), answers)

    def _only(self, kept: Mask) -> "Part":
        return self if kept.all() else Part(self.rows.compress(kept), self._lazies)

    def _answers(self, formula: Formula) -> tuple[Codes, Codes, list[Any]]:
        """Returns each row's group, the groups that are present, and the formula's value for each of those."""
        lazy = self._lazies.of(formula)
        if (key := id(lazy.grouping)) not in self._groups:
            codes = lazy.column.take(self.rows).codes
            self._groups[key] = codes, present(codes, len(lazy.grouping.samples))
        codes, groups = self._groups[key]
        return codes, groups, lazy.of(groups)


# Rules of these stages pass over a vector that must be rejected.
_BEFORE_REFUSAL = (Stage.MUST_REJECT, Stage.MALFORMED)


class Marker:
    """A marker numbers the marks as it meets them. Number 0 is no mark."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = sorted(rules, key=lambda rule: rule.stage)
        self._numbers = {Mark(): 0}

    @property
    def marks(self) -> list[Mark]:
        return list(self._numbers)

    def mark(self, block: Block) -> Codes:
        """Returns the number of each row's mark."""
        *_, numbers = self.rule_by_rule(block)
        return numbers

    def rule_by_rule(self, block: Block) -> Iterator[Codes]:
        """Yields the number of each row's mark so far, at first and after each rule that applies. It is one array."""
        yield (numbers := np.zeros(block.size, np.int32))
        settled, to_reject = np.zeros(block.size, bool), np.zeros(block.size, bool)
        unsettled = unclaimed = Part.whole(block)
        for rule in self._rules:
            part = unclaimed if rule.stage in _BEFORE_REFUSAL else unsettled
            for condition in rule.conditions:  # each sees only what the last let by
                part = part.where(condition) if len(part.rows) else part
            if not len(rows := part.rows):
                continue
            numbers[rows] = self._add_notes(rule, numbers.take(rows), part)
            if rule.stage.kind in ("invalid", "must_reject"):
                (to_reject if rule.stage is Stage.MUST_REJECT else settled)[rows] = True
                unsettled = unsettled.without(settled)
                unclaimed = unsettled.without(to_reject)
            yield numbers

    def _add_notes(self, rule: Rule, before: Codes, part: Part) -> Codes:
        reasons = Column.constant(rule.reason, len(before)) if rule.reason else part.map(rule.conditions[-1]).interned()
        samples, which = distinct([before, reasons.codes], len(before))
        marks = self.marks
        after = [Mark((*marks[before[row]].notes, rule.note(reasons.values[reasons.codes[row]]))) for row in samples]
        return np.array([self._numbers.setdefault(mark, len(self._numbers)) for mark in after]).take(which)


def mark_one(values: Mapping[str, Any], rules: Sequence[Rule], namespace: Namespace) -> Mark:
    marker = Marker(rules)
    number = int(marker.mark(Block.of(values, namespace))[0])
    return marker.marks[number]
