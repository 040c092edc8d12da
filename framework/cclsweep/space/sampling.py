"""This module draws a fair sample of a space, and estimates from it how many vectors have each mark."""

from collections.abc import Sequence
from fractions import Fraction
from math import fsum, isclose, prod

import numpy as np

from cclsweep.errors import NothingToRun
from cclsweep.space.axis import Axis
from cclsweep.space.drawing import Drawer, Drawn, Floats, random_fractions
from cclsweep.space.grouping import Codes
from cclsweep.space.rules import Mark
from cclsweep.text import one_line

_FIRST_BATCH, _LARGEST_BATCH = 1024, 16_384
# Sampling stops when this many draws in a row have given fewer than one in RAREST that is new and runnable.
PATIENCE, RAREST = 20_000, 1000
_FAIR_SHARE = 0.9


class Sampler:
    """A sampler draws on from where it stopped. What it draws depends on the space and the seed alone."""

    def __init__(self, drawer: Drawer, axes: Sequence[Axis], seed: object) -> None:
        self._drawer, self._axes, self._seed = drawer, axes, seed
        self._walks, self._usual_ways = 0, 0.0
        self._drawn: list[Drawn] = []
        # By the code of a mark, this is how many ways the draws that match stand for together.
        self._ways: dict[int, float] = {}
        self._runnable: dict[int, None] = {}
        # This is kept only for a space that is small enough to be drawn whole.
        self._ways_by_id: dict[int, float] = {}
        # These led to each batch that the drawer was given.
        self.choices: list[Floats] = []

    def take(self, number: int, most_walks: int | None = None) -> Codes:
        """Returns the ids of `number` runnable vectors, or fewer if no more can be found."""
        walks_then, found_then = self._walks, len(self._runnable)
        while not self._walks or (len(self._runnable) < number and self._walks < (most_walks or self._walks + 1)):
            self._draw(min(max(_FIRST_BATCH, self._walks), _LARGEST_BATCH))
            if (walks := self._walks - walks_then) >= PATIENCE and len(self._runnable) < number:
                if (len(self._runnable) - found_then) * RAREST < walks:
                    self._blame()
                    break
                walks_then, found_then = self._walks, len(self._runnable)
        return np.array(list(self._runnable)[:number], np.int64)

    def _draw(self, number: int) -> None:
        choices = self._drawer.choices(self._axes, self._walks, number, self._seed)
        codes, ways = self._drawer.walk(self._axes, choices)
        # A walk comes more often to a point that has few siblings, so such a point is kept less often.
        self._usual_ways = self._usual_ways or float(np.sort(ways)[int(number * _FAIR_SHARE)])
        kept = random_fractions(self._walks, number, self._seed) * self._usual_ways < ways
        self._walks += number
        if not kept.any():
            return
        drawn = self._drawer.judge(codes[kept])
        self._drawn.append(drawn)
        self.choices.append(choices[kept])
        if _listed_ways(self._axes) <= PATIENCE:
            self._ways_by_id.update(zip(drawn.ids.tolist(), ways[kept].tolist(), strict=True))
        marks, weights = drawn.marks[drawn.matches], np.maximum(ways[kept], self._usual_ways)[drawn.matches]
        for code, weight in enumerate(np.bincount(marks, weights).tolist()):
            self._ways[code] = self._ways.get(code, 0) + weight
        self._runnable.update(dict.fromkeys(drawn.ids[drawn.runnable].tolist()))

    def _blame(self) -> None:
        """Stops the command if it is the rules that leave almost nothing, rather than the condition or the size."""
        matching = sum(int(each.matches.sum()) for each in self._drawn)
        runnable = sum(int(each.runnable.sum()) for each in self._drawn)
        if matching < RAREST or runnable * RAREST >= 2 * matching:
            return
        barriers = self._drawer.barriers(np.concatenate([each.codes[each.matches] for each in self._drawn]))
        # By its share of all draws, a strict rule that comes late could look harmless.
        worst = sorted(barriers, key=lambda each: -each.barred / (each.reached + 1))[:10]
        rules = "".join(f"\n  {barred:>7,} of {reached:<7,}  {one_line(why)}" for why, barred, reached in worst)
        raise NothingToRun(
            f"almost nothing in it can run: {runnable:,} of {matching:,} draws. These rules are to blame, each with "
            f"how many it barred of the draws that reached it:{rules}\n"
            "Loosen one, or derive an axis from the others, so that the suite offers only values that fit"
        )

    @property
    def has_drawn_all(self) -> bool:
        """This says whether every point has come up, which is so when their chances add up to one."""
        return isclose(fsum(1 / ways for ways in self._ways_by_id.values()), _listed_ways(self._axes), rel_tol=1e-12)

    def estimate(self) -> list[tuple[Mark, int]]:
        """Returns about how many vectors that match the condition have each mark."""
        marks, each_way = self._drawer.expansion.marker.marks, Fraction(_listed_ways(self._axes), self._walks)
        # Rounded as a running sum, so that the parts add up to the whole.
        ends = [round(Fraction(end) * each_way) for end in np.cumsum([0, *self._ways.values()], dtype=float).tolist()]
        return [(marks[code], ends[place + 1] - ends[place]) for place, code in enumerate(self._ways)]


def _listed_ways(axes: Sequence[Axis]) -> int:
    return prod(axis.length() for axis in axes if not axis.formula)


def estimated_size(drawer: Drawer) -> int:
    """Returns about how many vectors the whole space has. It is exact if no dependent axis varies in length."""
    scratch = Drawer(drawer.space, None, lambda _: "")
    linked = drawer.space.linked_axes()
    ways = scratch.walk(linked, scratch.choices(linked, 0, _FIRST_BATCH, "size"))[1].mean() if linked else 1
    return round(Fraction(ways) * _listed_ways(drawer.space.axes))
