"""A set of a chip's cores, such as a shard grid. Vectors store it as text, and rules see that text."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

from cclsweep.errors import SweepError

Core = tuple[int, int]  # x, y

_RECTANGLE = re.compile(r"(\d+),(\d+)-(\d+),(\d+)", re.ASCII)


class Rectangle(NamedTuple):
    """The cores from one corner to the other, both included."""

    x0: int
    y0: int
    x1: int
    y1: int

    def __str__(self) -> str:
        return f"{self.x0},{self.y0}-{self.x1},{self.y1}"

    @property
    def width(self) -> int:
        return self.x1 - self.x0 + 1

    @property
    def height(self) -> int:
        return self.y1 - self.y0 + 1

    def overlaps(self, other: "Rectangle") -> bool:
        return self.x0 <= other.x1 and other.x0 <= self.x1 and self.y0 <= other.y1 and other.y0 <= self.y1


@dataclass(frozen=True)
class CoreSet:
    """One rectangle of cores, or several that do not overlap. Their order is kept, since shards follow it.

    >>> cores = CoreSet.parse("1,0-3,1+5,0-6,1")
    >>> cores.count, str(cores.bounds), (4, 0) in cores
    (10, '1,0-6,1', False)
    """

    rectangles: tuple[Rectangle, ...]

    def __post_init__(self) -> None:
        if not self.rectangles:
            raise SweepError("a set of cores needs at least one rectangle, such as 0,0-7,3")
        for each in self.rectangles:
            if each.width < 1 or each.height < 1:
                (x0, x1), (y0, y1) = sorted((each.x0, each.x1)), sorted((each.y0, each.y1))
                raise SweepError(
                    f"'{each}' is not in order: the lower corner comes first. "
                    f"The nearest valid value is '{Rectangle(x0, y0, x1, y1)}'"
                )
        for first, second in combinations(self.rectangles, 2):
            if first.overlaps(second):
                raise SweepError(f"the rectangles {first} and {second} overlap. Name each core once")

    @staticmethod
    @lru_cache(maxsize=4096)
    def parse(text: str) -> "CoreSet":
        """The set that stored text names: `0,0-7,3`, or several such joined by `+`."""
        matches = [_RECTANGLE.fullmatch(part) for part in text.split("+")]
        if not all(matches):
            raise SweepError(f"{text[:80]!r} is not a set of cores, such as 0,0-7,3 or 1,0-3,1+5,0-6,1")
        return CoreSet.of(map(int, match.groups()) for match in matches if match)

    @staticmethod
    def of(rectangles: Iterable[Iterable[int]]) -> "CoreSet":
        """The set of these rectangles, each given as x0, y0, x1, y1."""
        return CoreSet(tuple(Rectangle(*corners) for corners in rectangles))

    def __str__(self) -> str:
        return "+".join(map(str, self.rectangles))

    def __contains__(self, core: Core) -> bool:
        return any(each.overlaps(Rectangle(*core, *core)) for each in self.rectangles)

    def __iter__(self) -> Iterator[Core]:
        return self.in_order("row")

    def in_order(self, orientation: str | None) -> Iterator[Core]:
        """The cores as shards fill them: rectangle after rectangle, along rows, or down columns for "col"."""
        for each in self.rectangles:
            xs, ys = range(each.x0, each.x1 + 1), range(each.y0, each.y1 + 1)
            yield from ((x, y) for x in xs for y in ys) if orientation == "col" else ((x, y) for y in ys for x in xs)

    @property
    def count(self) -> int:
        return sum(each.width * each.height for each in self.rectangles)

    @property
    def bounds(self) -> Rectangle:
        """The smallest rectangle that holds every core."""
        x0s, y0s, x1s, y1s = zip(*self.rectangles, strict=True)
        return Rectangle(min(x0s), min(y0s), max(x1s), max(y1s))

    @property
    def is_rectangle(self) -> bool:
        """Whether the cores fill their bounds, as block sharding needs."""
        return self.count == self.bounds.width * self.bounds.height
