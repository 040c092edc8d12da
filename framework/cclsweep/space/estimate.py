"""A lower bound on how many combinations some dependent axes make, where counting them would take hours.

The combinations are the leaves of a tree, with one level for each axis. A random walk from the root picks one value of
each axis, and multiplies the numbers of values that it picked from. The expected product is the number of leaves: that
is Knuth's estimate of a tree's size.

The bound is the mean product of some walks, less a margin of standard errors. It is used to refuse a suite, so it must
err low. Where a few heavy branches make the walks disagree, the margin outweighs the mean, and the bound is 0.
"""

import math
import random
import statistics
from collections.abc import Sequence

from cclsweep.space.axis import Axis, Row
from cclsweep.space.values import Value, Values

# Wide, since the products are far from normal. A bound that is too low only means that the suite is counted.
_STANDARD_ERRORS = 5
# These bound the time. Once the formulas have built so many values, the fewest walks will do.
_MOST_WALKS = 400
_FEWEST_WALKS = 8
_MOST_VALUES_BUILT = 5_000_000
# Far above any limit on a suite, and low enough that the variance fits a float.
_LARGEST_PRODUCT = 10**30


def likely_floor(linked: Sequence[Axis]) -> int:
    """Returns a number of combinations that the axes almost surely reach. Each must come after those that it reads."""
    walker = _Walker(linked)
    products = [walker.walk() for _ in range(_FEWEST_WALKS)]
    while len(products) < _MOST_WALKS and walker.values_built < _MOST_VALUES_BUILT:
        products.append(walker.walk())
    mean = sum(products) // len(products)
    standard_error = statistics.stdev(products) / math.sqrt(len(products))
    return max(0, mean - int(_STANDARD_ERRORS * standard_error))


class _Walker:
    """Random walks over some axes. The seed is fixed, so that a suite is either always refused or never."""

    def __init__(self, linked: Sequence[Axis]) -> None:
        self._linked = linked
        self._random = random.Random(0)
        self.values_built = 0

    def walk(self) -> int:
        """Returns the product of one walk."""
        picked: Values = {}
        product = 1
        for axis in self._linked:
            choices, row = self._pick(axis, picked)
            picked.update(zip(axis.names, row, strict=True))
            product *= choices
        return min(product, _LARGEST_PRODUCT)

    def _pick(self, axis: Axis, picked: Values) -> tuple[int, Row]:
        """Returns how many rows an axis has, after what was picked so far, and one of them."""
        if axis.formula is None:
            return axis.length(), self._random.choice(axis.rows())

        def pick_among(offered: Sequence[Value]) -> tuple[int, Row]:
            if not isinstance(offered, range):
                self.values_built += len(offered)
            [row] = axis.checked_rows([self._random.choice(offered)])
            return len(offered), row

        inputs = [picked[name] for name in axis.formula.reads]
        answer: tuple[int, Row] = axis.formula_then(pick_among)(*inputs)
        return answer
