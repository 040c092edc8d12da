"""A prediction is the wrong answer that a known fault in ttnn gives. A finding excuses that answer, and no other.

When an output is wrong, the checker asks the findings that cover the case. Its mismatch then takes one of three forms:

    wrong data, as FINDING predicts             Every device holds the predicted answer, and all else is right.
    wrong data on device ...                    A later line says that this is not what FINDING predicts.
    wrong data on device ...                    No finding can predict this call.

Only the checker can write the first. It is looked for at the very start of a mismatch, where any other exception has
its type, and a reference's own words come later.
"""

from collections.abc import Callable, Iterator, Sequence

from cclsweep.cases.case import Case, Inputs
from cclsweep.cases.reference import Piece
from cclsweep.cases.registry import current

# What one device holds. Each piece is a whole output, and is undefined where the fault leaves whatever was in memory.
# Where writers race, an output has a piece for each order, and an element may follow any of them.
Prediction = Sequence[Piece]
# Given a case, one group's inputs by position, and that group, it yields a prediction for each position.
Predictor = Callable[[Case, Inputs, Sequence[int]], Iterator[Prediction]]


class Unpredictable(Exception):
    """A predictor has no model of this call."""


def predictors_of(case: Case) -> Iterator[tuple[str, Predictor]]:
    """Yields the id and the predictor of each finding that has one, and whose bounds hold the case."""
    for finding, rule in current().findings.items():
        if rule.predictor and rule.applies_to(case.names):
            yield finding, rule.predictor


def is_predicted(finding: str) -> bool:
    """Returns whether the mark with some id is a finding that has a predictor."""
    rule = current().findings.get(finding)
    return bool(rule and rule.predictor)
