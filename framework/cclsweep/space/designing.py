"""This module designs rows that hold many wanted tuples at once."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from cclsweep.space.drawing import Floats
from cclsweep.space.grouping import Codes
from cclsweep.space.tuples import Tuples

_SWEEPS, _VALUES_TRIED = 4, 256


class ListedAxis(NamedTuple):
    """This is a listed axis: its place among the choices, its columns, and their codes in each of its rows."""

    place: int
    columns: list[int]
    table: Codes


class Designer:
    """A designer improves a row one axis at a time, until no other value of any axis would add more tuples."""

    def __init__(self, tuples: Tuples, listed: Sequence[ListedAxis], dice: Callable[[int], Floats]) -> None:
        self._starts, self._dice = tuples.starts[:-1], dice
        # For each axis that varies, these are its groups, and what each of its rows adds to their keys.
        self._axes = [
            (place, groups, table @ tuples.strides[groups][:, columns].T)
            for place, columns, table in listed
            if len(table) > 1 and len(groups := np.flatnonzero(tuples.strides[:, columns].any(axis=1)))
        ]

    def best(self, starts: Floats, worth: Codes) -> Floats:
        """Returns the best row that some starts lead to, and takes its tuples' worth away."""
        choices, keys, each = starts.copy(), np.tile(self._starts, (len(starts), 1)), np.arange(len(starts))
        rows = [(choices[:, place] * len(adds)).astype(int) for place, _, adds in self._axes]
        for (_, groups, adds), row in zip(self._axes, rows, strict=True):
            keys[:, groups] += adds[row]
        dice = self._dice(_SWEEPS * len(rows)).reshape(_SWEEPS, len(rows))
        for throws in dice:
            for axis in np.argsort(throws).tolist():
                (_, groups, adds), row = self._axes[axis], rows[axis]
                offered = (int(throws[axis] * 2**40) + np.arange(min(len(adds), _VALUES_TRIED))) % len(adds)
                others = keys[:, groups] - adds[row]
                gains = worth[others[:, None, :] + adds[offered]].sum(axis=2)
                best = gains.argmax(axis=1)
                # With nothing to gain it keeps the witness's value, which is known to run.
                is_better = gains[each, best] >= np.maximum(worth[keys[:, groups]].sum(axis=1), 1)
                rows[axis] = np.where(is_better, offered[best], row)
                keys[:, groups] = others + adds[rows[axis]]
        winner = int(worth[keys].sum(axis=1).argmax())
        worth[keys[winner]] = np.minimum(worth[keys[winner]], 0)
        for (place, _, adds), row in zip(self._axes, rows, strict=True):
            choices[winner, place] = (row[winner] + 0.5) / len(adds)
        return np.asarray(choices[winner])
