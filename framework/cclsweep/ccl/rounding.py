"""This module bounds the error of a sum of real numbers, in whatever order and with whatever rounding it was made.

Every partial sum lies between the sum of the negative terms and that of the positive ones. Each of n roundings can
lose one unit in the last place of the larger of those two. `repro` prints the source of `within_rounding`.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cclsweep.ccl.reference import Array, Piece, pieces_of
from cclsweep.ccl.tensors import BLOCK_FLOATS

# The bits after the leading one. The matrix engine adds float32 with TF32's.
_FRACTION_BITS = {"bfloat16": 7, "float32": 10, "bfloat8_b": 6, "bfloat4_b": 2}
_SMALLEST_NORMAL = 2.0**-126


class Rounding(NamedTuple):
    """A rounding says how far a sum may be from the true one."""

    # This is a share of the largest partial sum.
    share: float
    # This is added, since a chip takes a subnormal number for zero.
    floor: float
    # Neighbours share an exponent, so an element can lose as much as the tensor's largest does.
    is_shared: bool


def rounding_of(dtype: str, terms: int) -> Rounding | None:
    """Returns the rounding of a sum of so many terms, or None for a dtype that adds exactly."""
    if dtype not in _FRACTION_BITS:
        return None
    return Rounding(terms * 2.0 ** -_FRACTION_BITS[dtype], terms * _SMALLEST_NORMAL, dtype in BLOCK_FLOATS)


def within_rounding(
    answer: Callable[[Sequence[Sequence[Array]]], object],
    members: Sequence[Sequence[Array]],
    share: float,
    floor: float,
    is_shared: bool,
) -> Iterator[Piece]:
    """Yields the answer in float64, with the tolerance of each element."""
    terms = [values.astype(np.float64) for values in members[0]]
    parts = (terms, [np.maximum(each, 0) for each in terms], [np.maximum(-each, 0) for each in terms])
    for true, above, below in zip(*(pieces_of(answer([part, *members[1:]])) for part in parts), strict=True):
        largest = np.maximum(above.values, below.values)
        tolerance = share * (largest.max() if is_shared else largest) + floor + true.tolerance
        yield Piece(**(vars(true) | {"tolerance": tolerance}))
