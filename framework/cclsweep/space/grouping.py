"""This module finds the rows that are alike in some columns of codes. It sorts only as a last resort."""

from collections.abc import Iterable
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.integer[Any]]

# Up to this many keys, to look for each is quicker than to go through the rows.
_FEW_KEYS = 12


class Grouping(NamedTuple):
    """A grouping has a sample row of each group, and each row's index among those samples."""

    samples: Codes
    codes: Codes


def narrow(codes: Codes) -> Codes:
    """Returns codes in the smallest signed type that holds them. Arithmetic on that is several times as quick."""
    return codes.astype(_type_for(int(codes.max(initial=0))), copy=False)


def _type_for(largest: int) -> np.dtype[Any]:
    return np.min_scalar_type(-largest - 1)


def distinct(columns: Iterable[Codes], size: int) -> Grouping:
    """Returns a group for each distinct combination."""
    counted = [(int(codes.max(initial=0)) + 1, codes) for codes in columns]
    if prod(radix for radix, _ in counted) > _largest_table(size):
        # A column of many values often decides the others, which then add nothing.
        counted.sort(key=lambda each: -each[0])
    (bound, keys), *others = counted or [(1, np.zeros(size, np.int8))]
    for radix, codes in others:
        if bound * radix > _largest_table(size):
            samples, keys = _by_key(keys, bound)
            bound = len(samples)
            if np.array_equal(codes.take(samples).take(keys), codes):
                continue
        kind = _type_for(bound := bound * radix)
        keys = keys.astype(kind, copy=False) * kind.type(radix) + codes.astype(kind, copy=False)
    return _by_key(keys, bound)


def present(codes: Codes, bound: int) -> Codes:
    """Returns the distinct codes, in order. Each is less than `bound`."""
    if bound <= _FEW_KEYS:
        return np.array([code for code in range(bound) if (codes == code).any()], np.intp)
    seen = np.zeros(bound, bool)
    seen[codes.astype(np.intp)] = True
    return np.flatnonzero(seen)


def _largest_table(size: int) -> int:
    return 4 * size + 1024


def _by_key(keys: Codes, bound: int) -> Grouping:
    if bound > _largest_table(len(keys)):
        ordered = np.unique(keys)  # asking it for the inverse too takes twice as long
        keys, bound = np.searchsorted(ordered, keys), len(ordered)
    if bound <= _FEW_KEYS < len(keys):
        sample = np.array([(keys == key).argmax() for key in range(bound)])
        sample[keys.take(sample) != np.arange(bound)] = -1
    else:
        sample = np.full(bound, -1, np.int32)
        sample[keys := keys.astype(np.intp, copy=False)] = np.arange(len(keys), dtype=np.int32)
    found = np.flatnonzero(sample >= 0)
    numbers = np.zeros(bound, _type_for(len(found)))
    numbers[found] = np.arange(len(found))
    return Grouping(
        sample[found], keys.astype(numbers.dtype, copy=False) if len(found) == bound else numbers.take(keys)
    )
