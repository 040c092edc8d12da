"""This module estimates how many combinations some dependent axes make, where counting them would take hours."""

import random
import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from cclsweep.space.axis import Axis, Row

_MOST_WALKS, _FEWEST_WALKS, _MOST_VALUES_BUILT = 400, 8, 5_000_000
_STANDARD_ERRORS = 5
_HUGE = 10**30


def likely_floor(linked: Sequence[Axis]) -> int:
    """Returns a number of combinations that the axes almost surely reach. Each comes after those that it reads.

    A walk picks one value of each axis at random, and multiplies the numbers that it picked from. The mean of those
    products is the true count (Knuth's estimate of a tree's size). Where the walks disagree widely, the floor is 0.
    """
    walker = _Walker(linked)
    products: list[int] = []
    while len(products) < (_MOST_WALKS if walker.built < _MOST_VALUES_BUILT else _FEWEST_WALKS):
        products.append(walker.walk())
    error = statistics.stdev(products) / len(products) ** 0.5
    return max(0, sum(products) // len(products) - int(_STANDARD_ERRORS * error))


class _Walker:
    def __init__(self, linked: Sequence[Axis]) -> None:
        self._linked, self._random = linked, random.Random(0)
        self.built = 0

    def walk(self) -> int:
        values: dict[str, Any] = {}
        product = 1
        for axis in self._linked:
            length, row = self._pick(axis, values)
            values.update(zip(axis.names, row, strict=True))
            product *= length
        return min(product, _HUGE)

    def _pick(self, axis: Axis, values: dict[str, Any]) -> tuple[int, Row]:
        if not (formula := axis.formula):
            return axis.length(), self._random.choice(axis.rows())

        def pick(*inputs: Any) -> tuple[int, Row]:
            offered = axis.offered(formula.function(*inputs))
            self.built += 0 if isinstance(offered, range) else len(offered)
            return len(offered), axis.checked_rows([self._random.choice(offered)])[0]

        picked: tuple[int, Row] = replace(formula, function=pick)(*(values[name] for name in formula.reads))
        return picked
