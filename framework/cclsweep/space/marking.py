"""Applies rules to a block of vectors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cclsweep.space.block import Block, Codes, Column, distinct
from cclsweep.space.formula import Namespace
from cclsweep.space.rules import Mark, Rule, Stage


class Marker:
    """Numbers the marks as it meets them; number 0 is no mark."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = sorted(rules, key=lambda rule: rule.stage)
        self._numbers = {Mark(): 0}

    @property
    def marks(self) -> list[Mark]:
        return list(self._numbers)

    def mark(self, block: Block) -> Codes:
        numbers = np.zeros(block.size, np.int32)
        settled = np.zeros(block.size, bool)
        to_reject = np.zeros(block.size, bool)
        for rule in self._rules:
            skipped = settled | to_reject if rule.stage in (Stage.MUST_REJECT, Stage.MALFORMED) else settled
            rows, verdicts = _matches(rule, block, np.flatnonzero(~skipped))
            if len(rows):
                numbers[rows] = self._add_notes(rule, numbers[rows], verdicts)
                settled[rows] = rule.stage.kind == "invalid"
                to_reject[rows] |= rule.stage is Stage.MUST_REJECT
        return numbers

    def _add_notes(self, rule: Rule, before: Codes, verdicts: Column) -> Codes:
        reasons = Column(verdicts.codes, [rule.reason or verdict for verdict in verdicts.values]).interned()
        samples, which = distinct([before, reasons.codes], len(before))
        marks = self.marks
        after = [Mark((*marks[before[row]].notes, rule.note(reasons.values[reasons.codes[row]]))) for row in samples]
        return np.array([self._numbers.setdefault(mark, len(self._numbers)) for mark in after])[which]


def _matches(rule: Rule, block: Block, rows: Codes) -> tuple[Codes, Column]:
    """The rows that meet every condition, and the last one's verdicts. Each condition sees only the survivors."""
    verdicts = Column(np.zeros(len(rows), np.int32), [True])
    for condition in rule.conditions:
        if not len(rows):
            break
        verdicts = block.map(condition, rows)
        kept = np.flatnonzero(verdicts.truth())
        rows, verdicts = rows[kept], verdicts.take(kept)
    return rows, verdicts


def mark_one(values: Mapping[str, Any], rules: Sequence[Rule], namespace: Namespace) -> Mark:
    marker = Marker(rules)
    number = int(marker.mark(Block.of(values, namespace))[0])
    return marker.marks[number]
