"""Finds the mesh, and its rings, that a set of cables makes.

An axis *wraps* if a cable joins the two ends of every line along it. Axis 1 runs along the rows, and axis 0 down the
columns, as `cluster_axis` counts them. ttnn calls them x and y.

The same cables often make a mesh in several ways: a ring can start anywhere, and a spare cable can stand in for one of
the mesh's own. Only some of those ways show the rings. So each is tried, and the one that wraps most is taken.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice, pairwise, product
from math import isqrt
from typing import NamedTuple

# The numbers of a mesh's chips, row by row.
Grid = tuple[tuple[int, ...], ...]
# How many links join each pair of chips.
Links = Mapping[frozenset[int], int]
# A row and a column.
_Place = tuple[int, int]

# A Galaxy has a few hundred ways. Chips that are all cabled to each other have too many to try.
_MOST_WAYS = 4096


class Layout(NamedTuple):
    """One way for chips to lie as a mesh."""

    grid: Grid
    wrapped_axes: frozenset[int]
    # The fewest links of any of its cables.
    links_per_cable: int
    # The lines that a cable closes, along axes that do not wrap. A ring may have lost a cable there.
    odd_rings: int


def transposed(grid: Grid) -> Grid:
    """Returns a grid turned on its side."""
    return tuple(zip(*grid, strict=True))


def neighbours(grid: Grid, wrapped_axes: Collection[int] = ()) -> Iterator[tuple[int, int]]:
    """Yields the pairs of chips that a mesh needs a cable between: along its rows, and then down its columns."""
    for axis in (1, 0):
        for line in _lines(grid, axis):
            yield from pairwise(line)
            # The ends of a line of two are neighbours already.
            if axis in wrapped_axes and len(line) > 2:
                yield line[-1], line[0]


def _lines(grid: Grid, axis: int) -> Grid:
    return grid if axis == 1 else transposed(grid)


def find_layout(chips: Sequence[int], links: Links, *, may_wrap: bool) -> Layout | None:
    """Returns all the chips as the squarest mesh that the cables allow, or None if they allow none."""
    peers: dict[int, set[int]] = {chip: set() for chip in chips}
    for chip, peer in links:
        peers[chip].add(peer)
        peers[peer].add(chip)
    # Only a chain may be one row. A path through a broken mesh is not a machine, and the search for one could take
    # hours.
    is_chain = all(len(others) <= 2 for others in peers.values())
    fewest_rows = 1 if is_chain else 2
    for rows in range(isqrt(len(chips)), fewest_rows - 1, -1):
        if len(chips) % rows == 0:
            layouts = []
            for grid in islice(_grids(peers, rows, len(chips) // rows), _MOST_WAYS):
                layouts.append(_layout_of(grid, links, may_wrap))
                if _is_torus_of_best_cables(layouts[-1], links):
                    break
            if layouts:
                return max(layouts, key=_merit)
    return None


def _is_torus_of_best_cables(layout: Layout, links: Links) -> bool:
    """Returns whether no other way can be better."""
    if len(layout.wrapped_axes) < 2:
        return False
    cables = len(list(neighbours(layout.grid, layout.wrapped_axes)))
    return sum(count > layout.links_per_cable for count in links.values()) < cables


def _merit(layout: Layout) -> tuple[int, int, bool, int]:
    has_long_rings = 1 in layout.wrapped_axes
    return len(layout.wrapped_axes), layout.links_per_cable, has_long_rings, layout.odd_rings


def _layout_of(grid: Grid, links: Links, may_wrap: bool) -> Layout:
    wrapped_axes = set()
    odd_rings = 0
    for axis in (0, 1) if may_wrap else ():
        lines = _lines(grid, axis)
        rings = sum(frozenset((line[0], line[-1])) in links for line in lines)
        if rings == len(lines):
            wrapped_axes.add(axis)
        else:
            odd_rings += rings
    fewest_links = min((links[frozenset(pair)] for pair in neighbours(grid, wrapped_axes)), default=0)
    return Layout(grid, frozenset(wrapped_axes), fewest_links, odd_rings)


def _grids(peers: Mapping[int, set[int]], rows: int, columns: int) -> Iterator[Grid]:
    """Yields each grid in which every chip is cabled to the one above it and the one to its left.

    It is a backtracking search. It fills the grid diagonal by diagonal, so a wrong try soon fails to close a square.
    """
    places = sorted(product(range(rows), range(columns)), key=sum)
    chip_at: dict[_Place, int] = {}

    def fill() -> Iterator[Grid]:
        if len(chip_at) == len(places):
            yield tuple(tuple(chip_at[row, column] for column in range(columns)) for row in range(rows))
            return
        row, column = places[len(chip_at)]
        beside = [peers[chip_at[place]] for place in ((row - 1, column), (row, column - 1)) if place in chip_at]
        candidates = set.intersection(*beside) if beside else set(peers)
        for chip in sorted(candidates.difference(chip_at.values())):
            chip_at[row, column] = chip
            yield from fill()
            del chip_at[row, column]

    return fill()
