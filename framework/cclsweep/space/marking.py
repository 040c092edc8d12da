"""This module applies rules to a block of vectors."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cclsweep.space.block import Block, Column
from cclsweep.space.formula import Namespace
from cclsweep.space.grouping import Codes, distinct
from cclsweep.space.part import Part
from cclsweep.space.rules import Mark, Rule, Stage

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
