"""Designing vectors for the cover of a space that is too large to list.

Random vectors make a poor cover: once most tuples are held, each new vector adds few. A `Designer` starts from vectors
that are known to run, and improves each one axis at a time, giving that axis the value that adds the most tuples
(hill climbing). It knows nothing of the rules, so what it designs must still be marked.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from math import prod
from typing import NamedTuple

import numpy as np

from cclsweep.errors import SweepError
from cclsweep.space.block import Codes, Mask
from cclsweep.space.drawing import Floats

# These bound the time and the memory: a cover has a vector for each tuple of its largest group, and several arrays have
# an entry for each tuple of all.
_MOST_VECTORS = 20_000
_MOST_TUPLES = 2_000_000
_NUMBERS_AT_ONCE = 2**20
# A design goes over the axes this many times, and tries at most this many of an axis's values each time.
_PASSES = 4
_VALUES_TRIED = 256


def check_size(lengths: Sequence[int], strength: int) -> int:
    """Returns the fewest vectors that can cover columns of these lengths, or refuses a cover that is too large."""
    fewest = prod(sorted(lengths)[-strength:])
    # By t, the number of t-tuples among the columns so far.
    tuples = [1] + [0] * strength
    for length in lengths:
        for size in range(strength, 0, -1):
            tuples[size] += tuples[size - 1] * length
    if fewest > _MOST_VECTORS or tuples[strength] > _MOST_TUPLES:
        raise SweepError(
            f"a {strength}-wise cover of it needs {fewest:,} vectors or more, for {tuples[strength]:,} combinations. "
            f"For a suite that is too large to store, the limits are {_MOST_VECTORS:,} vectors and {_MOST_TUPLES:,} "
            "combinations. Use --sample, lower --cover, narrow it with --where, or shorten the longest axes"
        )
    return fewest


class Tuples:
    """A numbering of all the t-tuples of values in some columns.

    A group is a set of t columns. Each group has a run of numbers, in which a tuple's codes are the digits.
    """

    def __init__(self, radices: dict[int, int], width: int, strength: int) -> None:
        """`radices` gives the number of codes in each column that takes part, of `width` columns in all."""
        check_size(list(radices.values()), strength)
        self.groups = list(combinations(radices, min(strength, len(radices))))
        self._shapes: list[tuple[int, ...]] = []
        # By group and column, what one step of a code adds to a tuple's number. It is 0 outside the group.
        self.strides = np.zeros((len(self.groups), width), np.int64)
        for strides, group in zip(self.strides, self.groups, strict=True):
            shape = tuple(radices[column] for column in group)
            self._shapes.append(shape)
            for place, column in enumerate(group):
                strides[column] = prod(shape[place + 1 :])
        self.group_sizes = np.array([prod(shape) for shape in self._shapes])
        self.starts = np.cumsum(self.group_sizes) - self.group_sizes
        self.size = int(self.group_sizes.sum())
        self._last_codes = np.array([radices.get(column, 1) - 1 for column in range(width)])

    def numbers(self, codes: Codes) -> Codes:
        """Returns the number of each row's tuple in each group. A column's last code stands for any beyond it."""
        return np.asarray(self.starts + np.minimum(codes, self._last_codes) @ self.strides.T)

    def in_parts(self, rows: Codes) -> Iterator[Codes]:
        """Yields some indices, in parts whose `numbers` take little memory."""
        step = max(1, _NUMBERS_AT_ONCE // len(self.groups))
        for start in range(0, len(rows), step):
            yield rows[start : start + step]

    def codes_of(self, number: int) -> dict[int, int]:
        """Returns a tuple's code in each of its columns."""
        group = int(np.searchsorted(self.starts, number, side="right")) - 1
        codes = np.unravel_index(number - self.starts[group], self._shapes[group])
        return dict(zip(self.groups[group], map(int, codes), strict=True))

    def possible(self, tables: Sequence[tuple[Sequence[int], Codes]]) -> Mask:
        """Returns which tuples can occur, given sets of columns that take their codes together from rows of a table."""
        masks = []
        for group, shape in zip(self.groups, self._shapes, strict=True):
            is_possible = np.ones(shape, bool)
            for columns, table in tables:
                if not set(columns).isdisjoint(group):
                    is_possible &= _offered_by(table, columns, group, shape)
            masks.append(is_possible.ravel())
        return np.concatenate(masks)


def _offered_by(table: Codes, columns: Sequence[int], group: Sequence[int], shape: Sequence[int]) -> Mask:
    """Returns which of a group's tuples some row of a table agrees with. It broadcasts over the columns it lacks."""
    sizes = []
    index: list[Codes | int] = []
    for column, size in zip(group, shape, strict=True):
        if column in columns:
            sizes.append(size)
            index.append(table[:, columns.index(column)])
        else:
            sizes.append(1)
            index.append(0)
    is_offered = np.zeros(sizes, bool)
    is_offered[tuple(index)] = True
    return is_offered


class ListedAxis(NamedTuple):
    """An axis whose rows are all known, so that a choice can be aimed at one of them."""

    # Its column in a table of choices.
    place: int
    # Its columns in a table of codes, and their codes in each of its rows.
    columns: list[int]
    table: Codes

    def rows_picked_by(self, choices: Floats) -> Codes:
        return (choices[:, self.place] * len(self.table)).astype(int)

    def choices_for(self, rows: Codes) -> Floats:
        """Returns the fractions that pick some rows. Each is the middle of its row's share, safe from rounding."""
        return np.asarray((rows + 0.5) / len(self.table))


class _FreeAxis(NamedTuple):
    """A listed axis that a design may change."""

    listed: ListedAxis
    # The groups that have any of its columns, and what each of its rows adds to a tuple's number in each of those.
    groups: Codes
    terms: Codes


class Designer:
    """Designs vectors that hold many of the tuples that are worth having."""

    def __init__(self, tuples: Tuples, listed: Sequence[ListedAxis], random: Callable[[int], Floats]) -> None:
        """`random` returns so many new fractions."""
        self._tuples = tuples
        self._random = random
        self._axes = []
        for axis in listed:
            strides = tuples.strides[:, axis.columns]
            groups = np.flatnonzero(strides.any(axis=1))
            if len(axis.table) > 1 and len(groups) > 0:
                self._axes.append(_FreeAxis(axis, groups, axis.table @ strides[groups].T))

    def design(self, starts: Floats, worth: Codes) -> Floats:
        """Returns the choices of the best vector that some starting choices lead to.

        `worth` has a score for each tuple. Those that the vector holds are worth nothing afterwards.
        """
        # For each start: its row on each axis, and its tuple in each group.
        rows = [axis.listed.rows_picked_by(starts) for axis in self._axes]
        numbers = np.tile(self._tuples.starts, (len(starts), 1))
        for axis, picked in zip(self._axes, rows, strict=True):
            numbers[:, axis.groups] += axis.terms[picked]

        for fractions in self._random(_PASSES * len(rows)).reshape(_PASSES, len(rows)):
            # An axis's fraction gives both its turn in this pass, and the first of its rows to try.
            for turn in np.argsort(fractions).tolist():
                first_tried = int(fractions[turn] * 2**40)
                rows[turn] = _improve(self._axes[turn], rows[turn], first_tried, numbers, worth)

        winner = int(worth[numbers].sum(axis=1).argmax())
        held = numbers[winner]
        worth[held] = np.minimum(worth[held], 0)
        choices = starts[winner].copy()
        for axis, picked in zip(self._axes, rows, strict=True):
            choices[axis.listed.place] = axis.listed.choices_for(picked)[winner]
        return np.asarray(choices)


def _improve(axis: _FreeAxis, rows: Codes, first_tried: int, numbers: Codes, worth: Codes) -> Codes:
    """Returns the best row of an axis for each start, and brings the numbers of their tuples up to date."""
    tried = (first_tried + np.arange(min(len(axis.terms), _VALUES_TRIED))) % len(axis.terms)
    current = numbers[:, axis.groups]
    without_axis = current - axis.terms[rows]
    # By start and row tried.
    gains = worth[without_axis[:, None, :] + axis.terms[tried]].sum(axis=2)
    # With nothing to gain it keeps the value that it started with, which is known to run.
    is_better = gains.max(axis=1) >= np.maximum(worth[current].sum(axis=1), 1)
    best = np.where(is_better, tried[gains.argmax(axis=1)], rows)
    numbers[:, axis.groups] = without_axis + axis.terms[best]
    return best
