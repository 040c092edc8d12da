"""This module numbers the t-wise tuples of a space that is drawn from."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from math import prod

import numpy as np

from cclsweep.errors import SweepError
from cclsweep.space.block import Mask
from cclsweep.space.grouping import Codes

_MOST_OF_ONE_GROUP, _MOST_TUPLES = 20_000, 2_000_000
_KEYS_AT_ONCE = 1 << 20


class Tuples:
    """These are the tuples of values that a cover is to hold. A group is a set of columns, and has one for each way."""

    def __init__(self, radices: dict[int, int], width: int, strength: int) -> None:
        """`radices` gives the number of values in each column that takes part, of `width` columns in all."""
        check_size(list(radices.values()), strength)
        self.groups = list(combinations(radices, min(strength, len(radices))))
        self.shapes = [tuple(radices[column] for column in group) for group in self.groups]
        self.starts = np.cumsum([0, *map(prod, self.shapes)])
        self.size = int(self.starts[-1])
        self.strides = np.zeros((len(self.groups), width), np.int64)
        for strides, group, shape in zip(self.strides, self.groups, self.shapes, strict=True):
            strides[list(group)] = [prod(shape[place + 1 :]) for place in range(len(shape))]
        self._highest = np.array([radices.get(column, 1) - 1 for column in range(width)])

    def keys(self, codes: Codes) -> Codes:
        """Returns the number of each row's tuple in each group. A column's last value stands for any beyond it."""
        return np.asarray(self.starts[:-1] + np.minimum(codes, self._highest) @ self.strides.T)

    def in_parts(self, rows: Codes) -> Iterator[Codes]:
        """Yields some indices, in parts whose keys take little memory."""
        step = max(1, _KEYS_AT_ONCE // len(self.groups))
        return (rows[start : start + step] for start in range(0, len(rows), step))

    def values(self, key: int) -> dict[int, int]:
        """Returns a tuple's code in each of its columns."""
        group = int(np.searchsorted(self.starts, key, side="right")) - 1
        codes = np.unravel_index(key - self.starts[group], self.shapes[group])
        return dict(zip(self.groups[group], map(int, codes), strict=True))

    def made_of(self, tables: Sequence[tuple[Sequence[int], Codes]]) -> Mask:
        """Returns which tuples exist, if some sets of columns take their codes together from the rows of a table."""
        masks = []
        for group, shape in zip(self.groups, self.shapes, strict=True):
            exists = np.ones(shape, bool)
            for columns, table in tables:
                if set(columns) & set(group):
                    sizes = [size if column in columns else 1 for column, size in zip(group, shape, strict=True)]
                    offered = np.zeros(sizes, bool)
                    offered[tuple(table[:, columns.index(each)] if each in columns else 0 for each in group)] = True
                    exists &= offered
            masks.append(exists.ravel())
        return np.concatenate(masks)


def check_size(lengths: Sequence[int], strength: int) -> int:
    """Returns the fewest vectors that can cover columns of these lengths, or refuses a cover that is too large."""
    fewest, sums = prod(sorted(lengths)[-strength:]), [1] + [0] * strength
    for length in lengths:
        sums = [1, *(sums[size + 1] + sums[size] * length for size in range(strength))]
    if fewest > _MOST_OF_ONE_GROUP or sums[-1] > _MOST_TUPLES:
        raise SweepError(
            f"a {strength}-wise cover of it needs {fewest:,} vectors or more, for {sums[-1]:,} combinations. For a "
            f"suite that is too large to store, the limits are {_MOST_OF_ONE_GROUP:,} vectors and {_MOST_TUPLES:,} "
            "combinations. Use --sample, lower --cover, narrow it with --where, or shorten the longest axes"
        )
    return fewest
