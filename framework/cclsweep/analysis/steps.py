"""This module finds the nights on which vectors became slower or faster, from the logarithms of their medians.

The nights are replayed in order, so each step is found on one night, whenever the report is made. On each night the
drift of the whole host is taken out. Then families of vectors are tested, and then single vectors, on the last few
nights against all before. A step that is found is taken out too, so the history before it still measures the noise.

This module tells noise from change in the first few nights, and in the host's drift.

This module finds the families of vectors whose times moved together. A family shares a few axis values.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from math import log1p, sqrt
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cclsweep.analysis.causes import ABSENT, Condition, FeatureTable
from cclsweep.space.block import Codes, Mask

Floats = NDArray[np.float64]

# For normal noise, this is the median size of a difference of two values, in standard deviations.
_MEDIAN_DIFFERENCE = 0.954
_TAIL, _REACH, _CLIMBS = 0.1, 1.5, 8


def usual_noise(logs: Floats) -> float:
    """Returns the standard deviation of a usual row. It goes by moves between nights, so a step adds nothing."""
    latest = np.maximum.accumulate(np.where(np.isfinite(logs), np.arange(logs.shape[1]), 0), axis=1)
    moves = logs[:, 1:] - np.take_along_axis(logs, latest, axis=1)[:, :-1]
    return float(np.nanmedian(np.abs(moves))) / _MEDIAN_DIFFERENCE


def drift_among(moves: Floats, noise: float, usual_drift: float) -> float:
    """Returns the host's share in tonight's moves, which is their median.

    If they fall in two clusters, either could be the one that changed. The one nearer the usual drift is the host's.
    """
    peaks = np.quantile(moves, [_TAIL, 1 - _TAIL], method="nearest")
    for _ in range(_CLIMBS if noise > 0 else 0):
        peaks = np.array([moves[np.abs(moves - peak) <= _REACH * noise].mean() for peak in peaks])
    is_split = peaks[1] - peaks[0] > _REACH * noise
    return float(peaks[np.abs(peaks - usual_drift).argmin()] if is_split else np.median(moves))


class Oddity(NamedTuple):
    """For each row of a few values, this is the one step or the one stray value that explains most of their spread."""

    # These are the values after the step, or the stray one.
    moved: Mask
    size: Floats
    # The error of the size is this many times the noise.
    error: Floats
    variance_left: Floats

    @property
    def is_step(self) -> Mask:
        return np.asarray(self.moved[:, -1])

    @property
    def first(self) -> Codes:
        return np.asarray(self.moved.argmax(axis=1))


def oddity_in(values: Floats) -> Oddity:
    """Returns each row's oddity."""
    length = values.shape[1]
    shapes = np.concatenate([np.triu(np.ones((length, length), bool))[1:], np.eye(length, dtype=bool)[1:-1]])
    moved = shapes.sum(axis=1)
    sizes, errors = (
        values @ shapes.T / moved - values @ ~shapes.T / (length - moved),
        np.sqrt(1 / moved + 1 / (length - moved)),
    )
    best = np.abs(sizes / errors).argmax(axis=1)
    size = sizes[np.arange(len(values)), best]
    return Oddity(shapes[best], size, errors[best], np.var(values - size[:, None] * shapes[best], axis=1, ddof=2))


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


# A vector needs times from this many earlier nights before its own noise is known.
FEWEST_NIGHTS = 5
_WINDOWS = (1, 2, 3, 5, 8)
# This is the chance that noise alone makes some single vector a step on one night.
_FALSE_ALARMS = 0.01
_HOST_SCORE = 4.0
_EARLY_HOST_SCORE, _EARLY_QUIET = 12.0, 2.5
_FEWEST_FOR_DRIFT = 8
# A made-up clock has no noise at all.
_LEAST_VARIANCE = 1e-8


@dataclass
class Step:
    """A step is a change that some vectors made together. Nights are columns, and vectors are rows."""

    rows: Codes
    # These are the logarithms of each row's time before it, and of the factor by which that changed.
    before: Floats
    sizes: Floats
    since: int
    found: int
    conditions: tuple[Condition, ...]


def find_steps(times: Floats, table: FeatureTable, threshold: float) -> list[Step]:
    """Returns every step, in the order of finding. `times` has NaN where a vector was not timed."""
    replay = _Replay(np.log(times), table, log1p(threshold) - 1e-9)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # the mean of no nights is NaN, as it should be
        for night in range(1, times.shape[1]):
            replay.take(night)
    return replay.steps


def still_slower(steps: list[Step], size: int, threshold: float) -> Iterator[Step]:
    """Yields the slowdowns, the latest first, less the vectors that later steps have made fast again."""
    regained = np.zeros(size)
    for step in reversed(steps):
        undone = np.minimum(regained[step.rows], step.sizes)
        regained[step.rows] -= undone
        left = step.sizes - undone
        if (kept := (left > 0) & ((left > step.sizes / 2) | (left >= log1p(threshold)))).any():
            yield Step(step.rows[kept], step.before[kept], left[kept], step.since, step.found, step.conditions)


class _Replay:
    def __init__(self, logs: Floats, table: FeatureTable, least: float) -> None:
        # The drift and the steps so far have been taken out of these.
        self._logs, self._table, self._least = logs, table, least
        self._drift = np.zeros(logs.shape[1])
        # For each row: the sum of its steps, and how much of its slowdowns has not been undone.
        self._offset, self._net = np.zeros(len(logs)), np.zeros(len(logs))
        self._families = Families(table)
        self._single_score = NormalDist().inv_cdf(1 - _FALSE_ALARMS / len(_WINDOWS) / max(len(logs), 100))
        self.steps: list[Step] = []

    def take(self, night: int) -> None:
        if night == FEWEST_NIGHTS:
            self._settle_the_hosts_first_nights()
        self._settle_first_nights(night)
        moves = self._logs[:, night] - np.nanmean(self._logs[:, :night], axis=1)
        if np.isfinite(moves).sum() >= _FEWEST_FOR_DRIFT:
            noise, usual = usual_noise(self._logs[:, max(0, night - 10) : night]), np.median(self._drift[:night])
            self._drift[night] = drift_among(moves[np.isfinite(moves)], noise, float(usual))
            self._logs[:, night] -= self._drift[night]
        if starts := [night + 1 - width for width in _WINDOWS if night + 1 - width >= FEWEST_NIGHTS]:
            self._give_back_a_step_of_the_host(night, starts)
            variance = self._variance(max(FEWEST_NIGHTS, night - 2), night)
            shifts = [self._shift(since, night, variance) for since in starts]
            self._take_families(night, shifts)
            self._take_singles(night, shifts)

    def _settle_the_hosts_first_nights(self) -> None:
        odd = oddity_in(self._drift[None, :FEWEST_NIGHTS])
        if abs(odd.size[0]) >= max(self._least, _EARLY_HOST_SCORE * odd.error[0] * sqrt(odd.variance_left[0])):
            self._drift[:FEWEST_NIGHTS] -= odd.size * odd.moved[0]
            self._logs[:, :FEWEST_NIGHTS] += odd.size * odd.moved[0] * odd.is_step

    def _settle_first_nights(self, night: int) -> None:
        """Takes out what happened to rows while they had too little history. It would pass for noise ever after.

        A step among those nights is recorded as found when it began, since the baseline's test spoke of it then.
        """
        is_timed = np.isfinite(self._logs[:, : night + 1])
        rows = np.flatnonzero(is_timed[:, -1] & (is_timed.sum(axis=1) == FEWEST_NIGHTS + 1))
        if not len(rows):
            return
        nights = np.nonzero(is_timed[rows, :-1])[1].reshape(-1, FEWEST_NIGHTS)
        values, noise = (
            self._logs[rows[:, None], nights],
            max(usual_noise(self._logs[:, :night]), sqrt(_LEAST_VARIANCE)),
        )
        odd = oddity_in(values)
        is_clear = np.abs(odd.size) >= np.maximum(self._least, self._single_score * odd.error * noise)
        # The rest of a noisy row is noisy too.
        is_clear &= odd.variance_left <= (_EARLY_QUIET * noise) ** 2
        strays = is_clear & ~odd.is_step
        self._logs[rows[strays], nights[strays, odd.first[strays]]] -= odd.size[strays]
        began, before = nights[np.arange(len(rows)), odd.first], np.zeros(len(self._logs))
        before[rows] = values.mean(axis=1, where=~odd.moved)
        for since, sign in sorted({*zip(began[is_clear].tolist(), np.sign(odd.size[is_clear]).tolist(), strict=True)}):
            if (alike := is_clear & odd.is_step & (began == since) & (np.sign(odd.size) == sign)).any():
                shared = self._families.shared(np.isin(np.arange(len(before)), rows[alike]))
                # A size of its own for each row would take some of its noise out too.
                common, sizes = np.median(odd.size[alike]), odd.size[alike]
                sizes = np.where(np.abs(sizes - common) < 4 * noise, common, sizes)
                self._record(rows[alike], sizes, before, since, since, shared)

    def _give_back_a_step_of_the_host(self, night: int, starts: list[int]) -> None:
        """Returns to the vectors a drift that is far beyond the usual. A change in ttnn can slow all of them."""
        for since in starts:
            earlier, later = self._drift[:since], self._drift[since : night + 1]
            size, error = later.mean() - earlier.mean(), earlier.std(ddof=1) * sqrt(1 / len(earlier) + 1 / len(later))
            if abs(size) >= max(self._needed(size, self._net), _HOST_SCORE * (1 + 3 / since) * error):
                self._logs[:, since : night + 1] += size
                self._drift[since : night + 1] -= size
                return

    def _variance(self, until: int, night: int) -> Floats:
        """Returns each row's variance between nights. It is the usual one, unless the row has shown more."""
        # A row that is seldom timed has no nights to spare, though a step may have begun in the last of them.
        earlier = self._logs[:, :night].copy()
        earlier[np.isfinite(earlier[:, :until]).sum(axis=1) >= FEWEST_NIGHTS, until:] = np.nan
        freedom, own = np.maximum(1, np.isfinite(earlier).sum(axis=1) - 1), np.nanvar(earlier, axis=1, ddof=1)
        usual = np.nanmedian(own / (1 - 2 / 9 / freedom) ** 3) * (1 + 8 / freedom.sum())
        is_noisy = own > usual * (1 + 3 * np.sqrt(2 / freedom))
        variance = np.where(is_noisy, own * (1 + 4 / freedom), np.fmax(usual, (own + usual) / 2))
        return np.asarray(np.fmax(variance, _LEAST_VARIANCE))

    def _shift(self, since: int, night: int, variance: Floats) -> Shift:
        earlier, later = self._logs[:, :since], self._logs[:, since : night + 1]
        then, now = np.isfinite(earlier).sum(axis=1), np.isfinite(later).sum(axis=1)
        before, usable = np.nanmean(earlier, axis=1), (then >= FEWEST_NIGHTS) & (now > 0)
        size = np.where(usable, np.nanmean(later, axis=1) - before, 0)
        return Shift(since, before, size, np.where(usable, then * now / np.maximum(1, then + now) / variance, 0))

    def _needed(self, size: float, net: Floats) -> float:
        """Returns the least size that counts. Half is enough to undo a slowdown, which may have only just counted."""
        return self._least / 2 if size < 0 < np.median(net) else self._least

    def _take_families(self, night: int, shifts: list[Shift]) -> None:
        for _ in range(MOST_FAMILIES):
            score, conditions = max((self._families.surest(shift) for shift in shifts[:3:2]), key=lambda each: each[0])
            if score < FAMILY_SCORE:
                return
            family: Codes = np.flatnonzero(self._table.rows_with(conditions))
            # The step began on the night that parts the family's history most sharply.
            shift = max(shifts, key=lambda each: _pooled(each, family))
            family, conditions = self._families.those_that_moved(family, conditions, shift)
            timed = family[shift.weight[family] > 0]
            size, scores = float(np.median(shift.size[timed])), shift.scores[timed]
            is_with = np.sign(size) * (size * np.sqrt(shift.weight[timed]) - scores) < 4
            if abs(size) >= max(self._needed(size, self._net[timed]), 4 * self._error(timed, shift.since, night)):
                # Those that were not timed are expected to have moved too, so they are no news when they next run.
                rows = np.setdiff1d(family[np.isfinite(shift.before[family])], timed[~is_with])
                self._record(
                    rows, np.full(len(rows), size), shift.before, shift.since, night, self._table.in_order(conditions)
                )
                timed = timed[is_with]
            for each in shifts:
                each.size[timed] -= np.median(each.size[timed])

    def _error(self, rows: Codes, since: int, night: int) -> float:
        """Returns the error of a family's shift, by its own history. Vectors on one mesh may share their noise."""
        earlier = self._logs[rows, :since]
        together = np.nanmean(earlier - np.nanmean(earlier, axis=1, keepdims=True), axis=0)
        return float(np.nanstd(together, ddof=1) * sqrt(1 / since + 1 / (night + 1 - since)))

    def _take_singles(self, night: int, shifts: list[Shift]) -> None:
        scores = np.array([each.scores for each in shifts])
        sharpest = np.abs(scores).argmax(axis=0)
        for number, shift in enumerate(shifts):
            needed = np.where((shift.size < 0) & (self._net > 0), self._least / 2, self._least)
            moved = (sharpest == number) & (np.abs(shift.scores) >= self._single_score) & (np.abs(shift.size) >= needed)
            for way in (moved & (shift.size > 0), moved & (shift.size < 0)):
                if len(rows := np.flatnonzero(way)):
                    self._record(rows, shift.size[rows], shift.before, shift.since, night, self._families.shared(way))

    def _record(
        self, rows: Codes, sizes: Floats, before: Floats, since: int, night: int, shared: tuple[Condition, ...]
    ) -> None:
        self.steps.append(Step(rows, before[rows] + self._offset[rows], sizes, since, night, shared))
        self._logs[rows, since:] -= sizes[:, None]
        self._offset[rows] += sizes
        self._net[rows] = np.maximum(0, self._net[rows] + sizes)


def _pooled(shift: Shift, rows: Codes) -> float:
    return abs(float(shift.scores[rows].sum())) / sqrt(max(1, np.count_nonzero(shift.weight[rows])))
