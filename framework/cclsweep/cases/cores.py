"""Sets of a chip's cores, such as a shard grid or a sub-device.

Vectors store a set as text, and rules see that text. The grammar is:

    set:        rectangle ('+' rectangle)*
    rectangle:  x0 ',' y0 '-' x1 ',' y1

Both corners are included, and the lower one comes first. So `0,0-7,3` is 8 cores wide and 4 high.
"""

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
        shares_columns = self.x0 <= other.x1 and other.x0 <= self.x1
        shares_rows = self.y0 <= other.y1 and other.y0 <= self.y1
        return shares_columns and shares_rows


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
        for rectangle in self.rectangles:
            if rectangle.width < 1 or rectangle.height < 1:
                x0, x1 = sorted((rectangle.x0, rectangle.x1))
                y0, y1 = sorted((rectangle.y0, rectangle.y1))
                raise SweepError(
                    f"'{rectangle}' is not in order: the lower corner comes first. "
                    f"The nearest valid value is '{Rectangle(x0, y0, x1, y1)}'"
                )
        for first, second in combinations(self.rectangles, 2):
            if first.overlaps(second):
                raise SweepError(f"the rectangles {first} and {second} overlap. Name each core once")

    @staticmethod
    @lru_cache(maxsize=4096)
    def parse(text: str) -> "CoreSet":
        """Returns the set that stored text names."""
        rectangles = []
        for part in text.split("+"):
            match = _RECTANGLE.fullmatch(part)
            if match is None:
                raise SweepError(f"{text[:80]!r} is not a set of cores, such as 0,0-7,3 or 1,0-3,1+5,0-6,1")
            rectangles.append([int(number) for number in match.groups()])
        return CoreSet.of(rectangles)

    @staticmethod
    def of(rectangles: Iterable[Iterable[int]]) -> "CoreSet":
        """Returns the set of these rectangles, each given as x0, y0, x1, y1."""
        return CoreSet(tuple(Rectangle(*corners) for corners in rectangles))

    def __str__(self) -> str:
        return "+".join(map(str, self.rectangles))

    def __contains__(self, core: Core) -> bool:
        x, y = core
        return any(x0 <= x <= x1 and y0 <= y <= y1 for x0, y0, x1, y1 in self.rectangles)

    def __iter__(self) -> Iterator[Core]:
        return self.in_order("row")

    def in_order(self, orientation: str | None) -> Iterator[Core]:
        """Yields the cores as shards fill them: rectangle after rectangle, along rows, or down columns for "col"."""
        for rectangle in self.rectangles:
            xs = range(rectangle.x0, rectangle.x1 + 1)
            ys = range(rectangle.y0, rectangle.y1 + 1)
            if orientation == "col":
                yield from ((x, y) for x in xs for y in ys)
            else:
                yield from ((x, y) for y in ys for x in xs)

    @property
    def count(self) -> int:
        return sum(rectangle.width * rectangle.height for rectangle in self.rectangles)

    @property
    def bounds(self) -> Rectangle:
        """The smallest rectangle that holds every core."""
        x0s, y0s, x1s, y1s = zip(*self.rectangles, strict=True)
        return Rectangle(min(x0s), min(y0s), max(x1s), max(y1s))

    @property
    def is_rectangle(self) -> bool:
        """Whether the cores fill their bounds, as block sharding needs."""
        bounds = self.bounds
        return self.count == bounds.width * bounds.height
