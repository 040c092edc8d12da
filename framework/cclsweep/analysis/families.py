"""Families: the sets of vectors, named by a few feature values, whose times moved together. steps.py uses them.

Each vector has a score, which is its shift in standard errors. With no change, the scores of n vectors sum to a normal
variable with a standard deviation of sqrt(n). So a family's score is |sum| / sqrt(n), and a shift that is lost in one
vector's noise is plain in twenty.

There are too many families to score them all. A beam search starts from all the vectors, and in each round narrows the
best few families by one more value.

The constants are tuned, not derived. benchmarks/steps.py measures what they find, and their false alarms.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cclsweep.analysis.features import ABSENT, FeatureTable
from cclsweep.space.block import Codes, Mask

Floats = NDArray[np.float64]

# The least score of a family that moved. Noise gives one family that once in 26 million, but thousands are tried.
FAMILY_SCORE = 5.5
# The most that are taken on one night, and the most parts that are cut from one.
MOST_FAMILIES = 12
FEWEST_IN_FAMILY = 3
# A vector's score counts for no more than this, which is under FAMILY_SCORE, so that no one vector makes a family.
_MOST_OF_ONE_SCORE = 4
# A further value must add this much to the square of the score, or noise would choose a part of the true family.
_PRICE_OF_A_VALUE = 4
_BEAM_WIDTH = 12
_MOST_VALUES_IN_NAME = 3
# A feature with more values than this names no family.
_MOST_VALUES = 64
_CELLS_PER_FEATURE = _MOST_VALUES + 1

# A family, as the cells that its rows have. A cell is a number for one value of one feature. With none, it is all rows.
Cells = frozenset[int]


class Shift(NamedTuple):
    """How far each row's mean, from one night on, lies from its mean before."""

    since: int
    before: Floats
    size: Floats
    # One over the variance of the size. A row that cannot tell has 0.
    weight: Floats

    @property
    def scores(self) -> Floats:
        """Each size, in standard errors."""
        return np.asarray(self.size * np.sqrt(self.weight))

    def score_of(self, rows: Codes) -> float:
        """Returns the score of some rows as one family."""
        telling = np.count_nonzero(self.weight[rows])
        return abs(float(self.scores[rows].sum())) / sqrt(max(1, telling))


class Family(NamedTuple):
    score: float
    cells: Cells


class Families:
    """All the families that the rows of a table make."""

    def __init__(self, table: FeatureTable) -> None:
        features = [feature for feature in table.columns if table.count_values(feature) <= _MOST_VALUES]
        # Each row's cell for each feature. One `bincount` of these then sums over every value of every feature.
        self._cells = np.zeros((table.size, len(features)), np.int32)
        for place, feature in enumerate(features):
            self._cells[:, place] = place * _CELLS_PER_FEATURE + table.columns[feature]

    def rows_of(self, family: Family) -> Mask:
        """Returns which rows are in a family."""
        rows = np.ones(len(self._cells), bool)
        for cell in family.cells:
            rows &= self._cells[:, cell // _CELLS_PER_FEATURE] == cell
        return rows

    def strongest(self, shift: Shift) -> Family:
        """Returns the family that moved most surely, in either direction."""
        scores = np.clip(shift.scores, -_MOST_OF_ONE_SCORE, _MOST_OF_ONE_SCORE)
        everyone = np.flatnonzero(shift.weight)
        best = Family(0.0, frozenset())
        if len(everyone) >= FEWEST_IN_FAMILY:
            best = Family(abs(scores.sum()) / sqrt(len(everyone)), frozenset())
        beam: dict[Cells, Codes] = {frozenset(): everyone}
        for _ in range(_MOST_VALUES_IN_NAME):
            # Each narrower family, with its score, the rows that it narrows and the cell that does so.
            narrower: dict[Cells, tuple[float, Codes, int]] = {}
            for cells, rows in beam.items():
                for cell, score in self._best_cells(rows, scores).items():
                    narrower.setdefault(cells | {cell}, (score, rows, cell))
            beam = {}
            for cells in sorted(narrower, key=lambda cells: -narrower[cells][0])[:_BEAM_WIDTH]:
                score, rows, cell = narrower[cells]
                beam[cells] = rows[self._cells[rows, cell // _CELLS_PER_FEATURE] == cell]
                price = _PRICE_OF_A_VALUE * (len(cells) - len(best.cells))
                if score**2 > best.score**2 + price:
                    best = Family(score, cells)
        return best

    def _best_cells(self, rows: Codes, scores: Floats) -> dict[int, float]:
        """Returns the cells that narrow some rows to the families with the highest scores, and those scores."""
        cells = self._cells[rows].ravel()
        counts = np.bincount(cells)
        sums = np.bincount(cells, np.repeat(scores[rows], self._cells.shape[1]))
        narrows = (counts >= FEWEST_IN_FAMILY) & (counts < len(rows))
        narrows[ABSENT::_CELLS_PER_FEATURE] = False
        by_cell = np.where(narrows, np.abs(sums) / np.sqrt(np.maximum(counts, 1)), 0)
        best = np.argsort(-by_cell, kind="stable")[:_BEAM_WIDTH].tolist()
        return {cell: float(by_cell[cell]) for cell in best if by_cell[cell]}

    def without_unmoved_parts(self, rows: Codes, shift: Shift) -> Codes:
        """Returns a family's rows, less any part that stayed as it was. If most rows move, all of them seem to.

        It looks for a family within the family that differs from the rest. Of the two sides, one that moved less than
        half as far as the other is cut off.
        """
        for _ in range(MOST_FAMILIES):
            weight = np.zeros_like(shift.weight)
            weight[rows] = shift.weight[rows]
            is_timed = weight > 0
            mean_size = float(shift.size[is_timed].mean())
            part = self.strongest(shift._replace(size=shift.size - mean_size, weight=weight))
            if part.score < FAMILY_SCORE or not part.cells:
                break
            in_part = self.rows_of(part)
            inside = float(shift.size[is_timed & in_part].mean()) / mean_size
            outside = float(shift.size[is_timed & ~in_part].mean()) / mean_size
            if inside < outside / 2:
                rows = rows[~in_part[rows]]
            elif outside < inside / 2:
                rows = rows[in_part[rows]]
            else:
                break
        return rows
