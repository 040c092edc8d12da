"""This module finds the families of vectors whose times moved together. A family shares a few axis values."""

from math import sqrt
from typing import NamedTuple

import numpy as np

from cclsweep.report.features import ABSENT, Condition, FeatureTable
from cclsweep.report.noise import Floats
from cclsweep.space.block import Mask
from cclsweep.space.grouping import Codes

FAMILY_SCORE, MOST_FAMILIES = 5.5, 12
_FEWEST_IN_FAMILY, _BEAM, _DEPTH, _MOST_VALUES = 3, 12, 3, 64


class Shift(NamedTuple):
    """This is how far each row's mean from one night on lies from its mean before. A row that cannot tell weighs 0."""

    since: int
    before: Floats
    size: Floats
    weight: Floats

    @property
    def scores(self) -> Floats:
        return np.asarray(self.size * np.sqrt(self.weight))


class Families:
    """These are all the families that some rows make."""

    def __init__(self, table: FeatureTable) -> None:
        self._table = table
        self._names = [name for name, values in table.values.items() if len(values) <= _MOST_VALUES]
        self._width = _MOST_VALUES + 1
        columns = [table.columns[name] + at * self._width for at, name in enumerate(self._names)]
        self._cells = np.stack(columns, axis=1) if columns else np.zeros((table.size, 0), int)

    def surest(self, shift: Shift) -> tuple[float, tuple[Condition, ...]]:
        """Returns the conditions whose rows moved most surely. Each round narrows the best few of the last."""
        # No one vector may make a family.
        scores, everyone = np.clip(shift.scores, -4, 4), np.flatnonzero(shift.weight)
        whole = abs(scores.sum()) / sqrt(len(everyone)) if len(everyone) >= _FEWEST_IN_FAMILY else 0.0
        best: tuple[float, frozenset[int]] = (whole, frozenset())
        beam: dict[frozenset[int], Codes] = {frozenset(): everyone}
        for _ in range(_DEPTH):
            found: dict[frozenset[int], tuple[float, Codes, int]] = {}
            for chosen, rows in beam.items():
                cells = self._cells[rows].ravel()
                counts, sums = np.bincount(cells), np.bincount(cells, np.repeat(scores[rows], len(self._names)))
                narrows = (counts >= _FEWEST_IN_FAMILY) & (counts < len(rows))
                narrows[ABSENT :: self._width] = False
                pooled = np.where(narrows, np.abs(sums) / np.sqrt(np.maximum(counts, 1)), 0)
                for cell in np.argsort(-pooled, kind="stable")[:_BEAM].tolist():
                    if pooled[cell]:
                        found.setdefault(chosen | {cell}, (float(pooled[cell]), rows, cell))
            beam = {}
            for chosen in sorted(found, key=lambda each: -found[each][0])[:_BEAM]:
                score, rows, cell = found[chosen]
                beam[chosen] = rows[self._cells[rows, cell // self._width] == cell]
                # A further condition must earn its place, or noise would choose a part of the true family.
                if score**2 > best[0] ** 2 + 4 * (len(chosen) - len(best[1])):
                    best = (score, chosen)
        places = (divmod(cell, self._width) for cell in best[1])
        return best[0], tuple(self._table.equality(self._names[at], code) for at, code in places)

    def those_that_moved(
        self, family: Codes, conditions: tuple[Condition, ...], shift: Shift
    ) -> tuple[Codes, tuple[Condition, ...]]:
        """Returns a family less any part of it that stayed as it was. If most rows move, all of them seem to."""
        for _ in range(MOST_FAMILIES):
            weight = np.where(np.isin(np.arange(len(shift.weight)), family), shift.weight, 0)
            size = float(np.average(shift.size, weights=weight > 0))
            score, more = self.surest(shift._replace(size=shift.size - size, weight=weight))
            if score < FAMILY_SCORE or not more:
                break
            part = self._table.rows_with(more)
            inside, outside = (float(np.mean(shift.size[(weight > 0) & side])) / size for side in (part, ~part))
            if inside < outside / 2:
                family = family[~part[family]]
            elif outside < inside / 2:
                family, conditions = family[part[family]], (*conditions, *more)
            else:
                break
        return family, conditions

    def shared(self, moved: Mask) -> tuple[Condition, ...]:
        """Returns the values that several rows have, and most others lack."""
        found = []
        for name in self._names if moved.sum() >= _FEWEST_IN_FAMILY else ():
            column = self._table.columns[name]
            code, *others = np.unique(column[moved])
            if code != ABSENT and not others and np.mean(column == code) ** moved.sum() < 0.05:
                found.append(self._table.equality(name, code))
        return tuple(found[:_DEPTH])
