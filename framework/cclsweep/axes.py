"""Helpers for declaring axes."""

from collections.abc import Iterable, Sequence
from math import isqrt

from cclsweep.ccl.cores import Rectangle
from cclsweep.ccl.tensors import Shape, shard_slots


def grids(sizes: Iterable[Sequence[int]], offsets: Iterable[Sequence[int]] = ((0, 0),)) -> list[str]:
    """The shard grids of each (x, y) size at each (x, y) offset. One that runs off the chip is kept, and marked."""
    starts = list(offsets)
    return [str(Rectangle(x, y, x + wide - 1, y + high - 1)) for wide, high in sizes for x, y in starts]


def with_flips(shapes: Iterable[Sequence[int]]) -> list[Shape]:
    """Each shard shape and its transpose, once."""
    return list(dict.fromkeys(tuple(shape)[::step] for shape in shapes for step in (1, -1)))


def primes(low: int, high: int) -> list[int]:
    """The primes from `low` to `high`, both included."""
    return [n for n in range(max(2, low), high + 1) if all(n % factor for factor in range(2, isqrt(n) + 1))]


def filling(memory_layout: str, shard_grid: str, shard_shape: Shape, orientation: str) -> Shape:
    """The shape that fills its shard grid exactly. Give it as a dependent axis for `shape`."""
    down, across = shard_slots(memory_layout, shard_grid, orientation)
    return 1, 1, shard_shape[0] * down, shard_shape[1] * across
