"""This module applies rules to a block of vectors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cclsweep.space.block import Block, Codes, Column, Part, distinct
from cclsweep.space.formula import Namespace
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
        numbers = np.zeros(block.size, np.int32)
        settled, to_reject = np.zeros(block.size, bool), np.zeros(block.size, bool)
        unsettled = unclaimed = Part(block)
        for rule in self._rules:
            rows, verdicts = _matches(rule, unclaimed if rule.stage in _BEFORE_REFUSAL else unsettled)
            if not len(rows):
                continue
            numbers[rows] = self._add_notes(rule, numbers[rows], verdicts)
            if rule.stage.kind in ("invalid", "must_reject"):
                (to_reject if rule.stage is Stage.MUST_REJECT else settled)[rows] = True
                unsettled = unsettled.where(~settled[unsettled.rows])
                unclaimed = unsettled.where(~to_reject[unsettled.rows])
        return numbers

    def _add_notes(self, rule: Rule, before: Codes, verdicts: Column) -> Codes:
        reasons = Column(verdicts.codes, [rule.reason or verdict for verdict in verdicts.values]).interned()
        samples, which = distinct([before, reasons.codes], len(before))
        marks = self.marks
        after = [Mark((*marks[before[row]].notes, rule.note(reasons.values[reasons.codes[row]]))) for row in samples]
        return np.array([self._numbers.setdefault(mark, len(self._numbers)) for mark in after])[which]


def _matches(rule: Rule, part: Part) -> tuple[Codes, Column]:
    """Returns the rows that meet every condition, and the last one's verdicts. Each sees only what the last let by."""
    verdicts = Column.constant(True, len(part.rows))
    for condition in rule.conditions:
        if not len(part.rows) or not any((verdicts := part.map(condition)).values):
            return part.rows[:0], verdicts
        if not all(verdicts.values):
            kept = verdicts.truth()
            part, verdicts = part.where(kept), verdicts.take(np.flatnonzero(kept))
    return part.rows, verdicts


def mark_one(values: Mapping[str, Any], rules: Sequence[Rule], namespace: Namespace) -> Mark:
    marker = Marker(rules)
    number = int(marker.mark(Block.of(values, namespace))[0])
    return marker.marks[number]
