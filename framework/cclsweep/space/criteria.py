"""Which vectors a run may take, and which of those prove most. Stored vectors and drawn ones meet the same criteria."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cclsweep.space import where
from cclsweep.space.block import Block, Codes, Mask
from cclsweep.space.formula import Formula
from cclsweep.space.rules import Mark, Setup

# What a vector's rank adds up from. It is 0 for one that should pass, and a cover takes the lowest that it can.
_OFTEN_UNSUPPORTED = 1
_KNOWN_FAILURE = 2
WORST_RANK = _OFTEN_UNSUPPORTED + _KNOWN_FAILURE


@dataclass(frozen=True)
class Criteria:
    """What one run asks of the vectors of one suite. A vector is runnable if it matches, and its mark lets it run."""

    # It decides which marks are in force.
    setup: Setup
    include_quarantined: bool = False
    # --where, as this suite spells its values.
    condition: where.Expression | None = None
    # Whether a vector may go unjudged on some targets.
    often_unsupported: Formula | None = None

    def matches(self, block: Block) -> Mask:
        """Returns which vectors meet the condition."""
        if self.condition is None:
            return np.ones(block.size, bool)
        return where.evaluate(self.condition, block)

    def barring_reason(self, mark: Mark) -> str:
        """Returns why a vector with a mark may not run, or nothing if it may."""
        in_force = mark.on(self.setup)
        return "" if in_force.may_run(self.include_quarantined) else in_force.reason

    def may_run(self, marks: Sequence[Mark]) -> Mask:
        """Returns, for each mark, whether its vectors may run."""
        return np.array([mark.on(self.setup).may_run(self.include_quarantined) for mark in marks], bool)

    def known_failures(self, marks: Sequence[Mark]) -> Codes:
        """Returns, for each mark, a number that stands for the known failure that it expects, or 0 for none."""
        numbers: dict[str, int] = {}
        found = np.zeros(len(marks), np.int32)
        for code, mark in enumerate(marks):
            in_force = mark.on(self.setup)
            if in_force.kind == "known_failure":
                found[code] = numbers.setdefault(in_force.reason, len(numbers) + 1)
        return found

    def ranks(self, block: Block, known_failures: Codes) -> Codes:
        """Returns the rank of each vector, given the number of its known failure."""
        ranks = np.where(known_failures > 0, _KNOWN_FAILURE, 0)
        if self.often_unsupported:
            ranks[block.map(self.often_unsupported).truth()] += _OFTEN_UNSUPPORTED
        return ranks
