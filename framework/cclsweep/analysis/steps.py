"""Steps: the nights on which vectors became slower or faster, and stayed so.

The input is a matrix of median times, with a row for each vector and a column for each night.

The model
---------
In logarithms, so that 5% is the same distance for every vector:

    log time[vector, night] = level[vector] + drift[night] + the vector's steps so far + noise

The drift is the host's, and moves all vectors alike. The noise is normal and independent. Its variance is much the same
for all vectors, though some have more.

The method
----------
The nights are replayed in order, and each sees only those before it. So a step is found on one night, whenever the
report is made. What is found is subtracted from the matrix, so the history before a step still measures the noise. On
each night, `_Replay.add_night` does this:

1. Clean the first nights of each vector that now has enough history. A step or one stray time there would pass for
   noise ever after, and hide later steps.
2. Subtract the drift, which is the median move of the vectors. A drift far beyond the host's usual one is given back to
   the vectors, since a change in ttnn can slow them all.
3. Estimate each vector's variance, from its earlier nights.
4. Test families of vectors (families.py). A small step in many vectors shows on its first night.
5. Test single vectors. A small step in one may be found some nights after it began.
6. Catch creep. A time that rises a little each night has no step, and passes for noisy. So one that is far above its
   first nights, beyond the steps that are known, is a step tonight.

The test
--------
For each of a few windows of w nights that end tonight, with n nights before it, a vector's score is a two-sample z:

    score = (mean in the window - mean before it) / sqrt(variance * (1/n + 1/w))

A step needs a high score, and a size of at least the user's threshold.

The constants
-------------
Three are derived, and their comments say how: `_MEDIAN_DIFFERENCE`, the cube in `_variance`, and the score that a
single vector needs. The rest are tuned, and no record says why each has just its value. Together they meet the goals of
benchmarks/steps.py, so run that after changing one.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import log1p, sqrt
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from cclsweep.analysis.families import FAMILY_SCORE, MOST_FAMILIES, Families, Floats, Shift
from cclsweep.analysis.features import FeatureTable
from cclsweep.space.block import Codes, Mask

# A vector needs times from this many earlier nights before its own noise is known.
FEWEST_NIGHTS = 5
# A rise of this much is never put down to noise, however a vector's times have gone up and down. It is four times the
# default threshold, and over ten times the noise of a usual vector.
NEVER_NOISE = 0.2
# The windows, in nights. A long one sees a small step, and a short one sees a large step sooner.
_WINDOWS = (1, 2, 3, 5, 8)
# The search for families is the costly part, so it is made in these alone.
_FAMILY_WINDOWS = (1, 3)
# The chance that noise alone makes some single vector slower on one night. It is shared out among the vectors and the
# windows (Bonferroni), and a small suite is held to the score of one with _FEWEST_TESTS vectors.
_FALSE_ALARMS = 0.01
_FEWEST_TESTS = 100
# This many standard errors are beyond doubt, where one thing is tested and not thousands.
_CLEAR_SCORE = 4

# The usual variance is known from all the vectors, and one vector's own is believed only if it is this many of its
# standard errors above that.
_NOISY_SCORE = 3
# A variance from f degrees of freedom may be too small by luck, and is multiplied by 1 + margin / f.
_USUAL_MARGIN = 8
_OWN_MARGIN = 4
# The last nights are left out of a variance, since a step that has not been found yet may have begun in them.
_NIGHTS_IN_DOUBT = 2
# A made-up clock has no noise at all.
_LEAST_VARIANCE = 1e-8
# The difference of two normal values has a deviation of sqrt(2), and so a median size of 0.6745 * sqrt(2).
_MEDIAN_DIFFERENCE = 0.954

# With fewer vectors than this, their own steps could not be told from the host's drift, so none is subtracted.
_FEWEST_FOR_DRIFT = 8
# The noise by which tonight's drift is judged is that of this many nights.
_NIGHTS_FOR_DRIFT = 10
# Two clusters of moves are sought from this quantile at each end, in so many rounds. The reach is in deviations.
_CLUSTER_QUANTILE = 0.1
_CLUSTER_ROUNDS = 8
_CLUSTER_REACH = 1.5
# The score for a step in the drift is multiplied by 1 + margin / n, since its deviation comes from only n nights.
_HOST_MARGIN = 3
# In the first nights that deviation has only three degrees of freedom, so far more is asked.
_EARLY_HOST_SCORE = 12
# An early break counts only if the vector's other times are within this many times the usual noise.
_EARLY_QUIET = 2.5


@dataclass
class Step:
    """A change that some vectors made together. Nights are columns of the matrix."""

    rows: Codes
    # The logarithms of each row's time before it, and of the factor by which that changed. Both are estimates.
    before: Floats
    sizes: Floats
    # The first night that had it, and the night on which it was beyond doubt.
    since: int
    found: int


def find_steps(times: Floats, table: FeatureTable, threshold: float) -> list[Step]:
    """Returns every step, in the order of finding. `times` has NaN where a vector was not timed.

    `table` has the features of the same rows. `threshold` is the least relative change that counts, such as 0.05.
    """
    replay = _Replay(times, table, threshold)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # The mean of no nights is NaN, as it should be.
        for night in range(1, times.shape[1]):
            replay.add_night(night)
    return replay.steps


def still_slower(steps: list[Step], row_count: int, threshold: float) -> Iterator[Step]:
    """Yields the slowdowns, the latest first, less the vectors that later steps have made fast again.

    A speed-up undoes the latest slowdowns first. One stands while over half of it is left, or the threshold.
    """
    regained = np.zeros(row_count)
    for step in reversed(steps):
        # For a speed-up this is its own negative size, which adds to what is regained.
        undone = np.minimum(regained[step.rows], step.sizes)
        regained[step.rows] -= undone
        left = step.sizes - undone
        stands = (left > 0) & ((left > step.sizes / 2) | (left >= log1p(threshold)))
        if stands.any():
            yield replace(step, rows=step.rows[stands], before=step.before[stands], sizes=left[stands])


class _Replay:
    """The matrix, and what has been found in it so far."""

    def __init__(self, times: Floats, table: FeatureTable, threshold: float) -> None:
        rows, nights = times.shape
        self.steps: list[Step] = []
        # The drift and the steps are subtracted from these as they are found, which leaves level and noise.
        self._logs = np.log(times)
        self._drift = np.zeros(nights)
        # For each row: the sum of its steps, and how much of its slowdowns has not been undone.
        self._sum_of_steps = np.zeros(rows)
        self._slower_by = np.zeros(rows)
        self._first_level = np.full(rows, np.nan)
        self._families = Families(table)
        # A little less, so that rounding does not hide a change of exactly the threshold.
        self._least_size = log1p(threshold) - 1e-9
        tests = len(_WINDOWS) * max(rows, _FEWEST_TESTS)
        self._single_score = NormalDist().inv_cdf(1 - _FALSE_ALARMS / tests)

    def add_night(self, night: int) -> None:
        """Finds the steps that this night puts beyond doubt."""
        if night == FEWEST_NIGHTS:
            self._clean_first_drifts()
        self._clean_first_nights(night)
        self._note_first_levels(night)
        self._subtract_drift(night)
        starts = [night + 1 - width for width in _WINDOWS if night + 1 - width >= FEWEST_NIGHTS]
        if not starts:
            return
        self._give_back_unusual_drift(night, starts)
        variance = self._variance(night)
        shifts = [self._shift(since, night, variance) for since in starts]
        self._test_families(night, shifts)
        self._test_single_vectors(night, shifts)
        self._catch_creep(night)

    # 1. The first nights.

    def _clean_first_drifts(self) -> None:
        """Takes a break out of the host's first drifts. If it is a step, it goes back to the vectors, as theirs."""
        found = _largest_break(self._drift[None, :FEWEST_NIGHTS])
        size = found.size[0]
        error = found.error_over_noise[0] * sqrt(found.variance_left[0])
        if abs(size) >= max(self._least_size, _EARLY_HOST_SCORE * error):
            self._drift[:FEWEST_NIGHTS] -= size * found.moved[0]
            if found.is_step[0]:
                self._logs[:, :FEWEST_NIGHTS] += size * found.moved[0]

    def _clean_first_nights(self, night: int) -> None:
        """Takes a clear break out of the history of each row that is tested for the first time tonight.

        A step there is recorded as found when it began, since the comparison with the baseline spoke of it then.
        """
        is_timed = np.isfinite(self._logs[:, : night + 1])
        rows = np.flatnonzero(is_timed[:, -1] & (is_timed.sum(axis=1) == FEWEST_NIGHTS + 1))
        if not len(rows):
            return
        # For each of those rows: its earlier nights, and its values on them.
        nights = np.nonzero(is_timed[rows, :-1])[1].reshape(-1, FEWEST_NIGHTS)
        values = self._logs[rows[:, None], nights]
        noise = max(_usual_noise(self._logs[:, :night]), sqrt(_LEAST_VARIANCE))

        found = _largest_break(values)
        began = nights[np.arange(len(rows)), found.moved.argmax(axis=1)]
        needed = np.maximum(self._least_size, self._single_score * found.error_over_noise * noise)
        # The rest of a noisy row is noisy too.
        is_clear = (np.abs(found.size) >= needed) & (found.variance_left <= (_EARLY_QUIET * noise) ** 2)

        strays = is_clear & ~found.is_step
        self._logs[rows[strays], began[strays]] -= found.size[strays]

        stepped = is_clear & found.is_step
        before = values.mean(axis=1, where=~found.moved)
        for since in np.unique(began[stepped]).tolist():
            for direction in (found.size < 0, found.size > 0):
                together = stepped & (began == since) & direction
                if together.any():
                    sizes = _snapped_to_median(found.size[together], noise)
                    self._record(rows[together], before[together], sizes, since, found=since)

    # 2. The drift.

    def _subtract_drift(self, night: int) -> None:
        moves = self._logs[:, night] - _row_means(self._logs[:, :night])
        moves = moves[np.isfinite(moves)]
        if len(moves) < _FEWEST_FOR_DRIFT:
            return
        noise = _usual_noise(self._logs[:, max(0, night - _NIGHTS_FOR_DRIFT) : night])
        self._drift[night] = _drift_among(moves, noise, usual_drift=float(np.median(self._drift[:night])))
        self._logs[:, night] -= self._drift[night]

    def _give_back_unusual_drift(self, night: int, starts: list[int]) -> None:
        """Tests the drift itself for a step. If it has one, the vectors get it back, and their own tests find it."""
        for since in starts:
            earlier = self._drift[:since]
            later = self._drift[since : night + 1]
            size = later.mean() - earlier.mean()
            error = earlier.std(ddof=1) * sqrt(1 / len(earlier) + 1 / len(later))
            score_needed = _CLEAR_SCORE * (1 + _HOST_MARGIN / since)
            if abs(size) >= max(self._size_needed(size, self._slower_by), score_needed * error):
                self._logs[:, since : night + 1] += size
                self._drift[since : night + 1] -= size
                return

    # 3. The noise.

    def _variance(self, night: int) -> Floats:
        """Returns each row's variance between nights. It is near the usual one, unless the row has shown more."""
        earlier = self._logs[:, :night]
        is_used = np.isfinite(earlier)
        in_doubt_from = max(FEWEST_NIGHTS, night - _NIGHTS_IN_DOUBT)
        # A row that is seldom timed needs even the nights that are in doubt.
        can_spare_them = is_used[:, :in_doubt_from].sum(axis=1) >= FEWEST_NIGHTS
        is_used[can_spare_them, in_doubt_from:] = False

        freedom = np.maximum(1, is_used.sum(axis=1) - 1)
        own = np.var(earlier, axis=1, ddof=1, where=is_used)
        # The median of a sample variance is this share of the true one (Wilson and Hilferty's form of chi-squared).
        median_share = (1 - 2 / 9 / freedom) ** 3
        usual = np.nanmedian(own / median_share) * (1 + _USUAL_MARGIN / freedom.sum())

        relative_error = np.sqrt(2 / freedom)
        is_noisy = own > usual * (1 + _NOISY_SCORE * relative_error)
        if_noisy = own * (1 + _OWN_MARGIN / freedom)
        # A row that is not clearly noisy is still given half of what it has shown beyond the usual.
        otherwise = np.fmax(usual, (own + usual) / 2)
        return np.asarray(np.fmax(np.where(is_noisy, if_noisy, otherwise), _LEAST_VARIANCE))

    def _shift(self, since: int, night: int, variance: Floats) -> Shift:
        earlier = self._logs[:, :since]
        window = self._logs[:, since : night + 1]
        times_before = np.isfinite(earlier).sum(axis=1)
        times_in_window = np.isfinite(window).sum(axis=1)
        can_tell = (times_before >= FEWEST_NIGHTS) & (times_in_window > 0)
        before = _row_means(earlier)
        size = _row_means(window) - before
        weight = times_before * times_in_window / np.maximum(1, times_before + times_in_window) / variance
        return Shift(since, before, np.where(can_tell, size, 0), np.where(can_tell, weight, 0))

    # 4. Families.

    def _test_families(self, night: int, shifts: list[Shift]) -> None:
        searched = [shift for shift in shifts if night + 1 - shift.since in _FAMILY_WINDOWS]
        for _ in range(MOST_FAMILIES):
            family = max(map(self._families.strongest, searched), key=lambda found: found.score)
            if family.score < FAMILY_SCORE:
                return
            dealt_with = self._test_family(np.flatnonzero(self._families.rows_of(family)), night, shifts)
            # Whether or not that was a step, the next search must not find it again.
            for shift in shifts:
                shift.size[dealt_with] -= np.median(shift.size[dealt_with])

    def _test_family(self, family: Codes, night: int, shifts: list[Shift]) -> Codes:
        """Records a family's step, if it is large enough. It returns the timed rows that moved together."""
        # The step began on the night that parts the family's history most sharply.
        shift = max(shifts, key=lambda shift: shift.score_of(family))
        members = self._families.without_unmoved_parts(family, shift)
        timed = members[shift.weight[members] > 0]
        size = float(np.median(shift.size[timed]))
        error = self._error_of_family(timed, shift.since, night)
        if abs(size) < max(self._size_needed(size, self._slower_by[timed]), _CLEAR_SCORE * error):
            return timed

        # How far each falls short of the family's step, in its own standard errors.
        shortfall = np.sign(size) * (size - shift.size[timed]) * np.sqrt(shift.weight[timed])
        stayed = shortfall >= _CLEAR_SCORE
        # Those that were not timed are expected to have moved too, so they are no news when they next run. That is not
        # said of a row with too little history, which is compared with its baseline.
        times_before = np.isfinite(self._logs[members, : shift.since]).sum(axis=1)
        with_history = members[times_before >= FEWEST_NIGHTS]
        rows = np.setdiff1d(with_history, timed[stayed])
        self._record(rows, shift.before[rows], np.full(len(rows), size), shift.since, found=night)
        return np.asarray(timed[~stayed])

    def _error_of_family(self, rows: Codes, since: int, night: int) -> float:
        """Returns the error of a family's shift, by its own history. Vectors on one mesh may share their noise."""
        earlier = self._logs[rows, :since]
        # Indexing by rows made a copy, so the matrix itself is not changed.
        earlier -= _row_means(earlier)[:, None]
        by_night = _row_means(earlier.T)
        return float(np.nanstd(by_night, ddof=1) * sqrt(1 / since + 1 / (night + 1 - since)))

    def _size_needed(self, size: float, slower_by: Floats) -> float:
        """Returns the least size that counts. Half is enough to undo a slowdown, which may have only just counted."""
        undoes_a_slowdown = size < 0 and np.median(slower_by) > 0
        return self._least_size / 2 if undoes_a_slowdown else self._least_size

    # 5. Single vectors.

    def _test_single_vectors(self, night: int, shifts: list[Shift]) -> None:
        """Tests each row in the window where its score is highest. Those that moved in one window are one step."""
        best_window = np.abs([shift.scores for shift in shifts]).argmax(axis=0)
        for window, shift in enumerate(shifts):
            undoes_a_slowdown = (shift.size < 0) & (self._slower_by > 0)
            is_large = np.abs(shift.size) >= np.where(undoes_a_slowdown, self._least_size / 2, self._least_size)
            moved = (best_window == window) & is_large & (np.abs(shift.scores) >= self._single_score)
            for direction in (shift.size > 0, shift.size < 0):
                rows = np.flatnonzero(moved & direction)
                if len(rows):
                    self._record(rows, shift.before[rows], shift.size[rows], shift.since, found=night)

    # 6. Creep.

    def _catch_creep(self, night: int) -> None:
        # The drift is put back, since all the vectors may creep together.
        has_history = np.isfinite(self._first_level)
        rises = self._logs[:, night] + self._drift[night] - self._first_level
        rows = np.flatnonzero(has_history & (rises >= max(self._least_size, log1p(NEVER_NOISE))))
        if len(rows):
            self._record(rows, self._first_level[rows], rises[rows], since=night, found=night)

    def _note_first_levels(self, night: int) -> None:
        """Notes the level of each row that has just reached enough history, once its first nights are clean."""
        times_so_far = np.isfinite(self._logs[:, :night]).sum(axis=1)
        rows = np.flatnonzero(np.isnan(self._first_level) & (times_so_far >= FEWEST_NIGHTS))
        if len(rows):
            self._first_level[rows] = np.nanmedian(self._logs[rows, :night] + self._drift[:night], axis=1)

    def _record(self, rows: Codes, levels: Floats, sizes: Floats, since: int, found: int) -> None:
        """Adds a step, and subtracts it from the matrix."""
        self.steps.append(Step(rows, levels + self._sum_of_steps[rows], sizes, since, found))
        self._logs[rows, since:] -= sizes[:, None]
        self._sum_of_steps[rows] += sizes
        self._slower_by[rows] = np.maximum(0, self._slower_by[rows] + sizes)


def _row_means(logs: Floats) -> Floats:
    """Returns the mean of the nights that each row has. `np.nanmean` would copy the matrix, which may be large."""
    return np.asarray(np.mean(logs, axis=1, where=np.isfinite(logs)))


def _usual_noise(logs: Floats) -> float:
    """Returns the standard deviation of a usual row. It goes by moves between nights, so a step adds nothing."""
    last_values = logs[:, 0]
    moves = [np.empty(0)]
    for values in logs.T[1:]:
        move = np.abs(values - last_values)
        moves.append(move[np.isfinite(move)])
        last_values = np.where(np.isfinite(values), values, last_values)
    return float(np.median(np.concatenate(moves), overwrite_input=True)) / _MEDIAN_DIFFERENCE


def _drift_among(moves: Floats, noise: float, usual_drift: float) -> float:
    """Returns the host's share in one night's moves, which is their median.

    If they fall in two clusters, either could be the one that changed. The one nearer the usual drift is the host's.
    Clusters are found by mean shift: a point at each end is moved, again and again, to the mean of the moves near it.
    """
    reach = _CLUSTER_REACH * noise
    centres = np.quantile(moves, [_CLUSTER_QUANTILE, 1 - _CLUSTER_QUANTILE], method="nearest")
    if reach > 0:
        for _ in range(_CLUSTER_ROUNDS):
            centres = np.array([moves[np.abs(moves - centre) <= reach].mean() for centre in centres])
    if centres[1] - centres[0] > reach:
        return float(centres[np.abs(centres - usual_drift).argmin()])
    return float(np.median(moves))


class _Break(NamedTuple):
    """For each row of a few values: the one step, or the one stray value, that explains most of their spread."""

    # Which values are after the step, or which is the stray one.
    moved: Mask
    size: Floats
    # The standard error of the size, as a multiple of the noise.
    error_over_noise: Floats
    variance_left: Floats

    @property
    def is_step(self) -> Mask:
        return np.asarray(self.moved[:, -1])


def _largest_break(values: Floats) -> _Break:
    """Tries every step and every stray value in each row, and returns the one with the highest score."""
    rows, length = values.shape
    steps = np.triu(np.ones((length, length), bool))[1:]
    # A stray value at either end is the same as a step.
    strays = np.eye(length, dtype=bool)[1:-1]
    patterns = np.concatenate([steps, strays])
    moved = patterns.sum(axis=1)
    unmoved = length - moved
    sizes = values @ patterns.T / moved - values @ ~patterns.T / unmoved
    errors = np.sqrt(1 / moved + 1 / unmoved)

    best = np.abs(sizes / errors).argmax(axis=1)
    size = sizes[np.arange(rows), best]
    without_it = values - size[:, None] * patterns[best]
    return _Break(patterns[best], size, errors[best], np.var(without_it, axis=1, ddof=2))


def _snapped_to_median(sizes: Floats, noise: float) -> Floats:
    """Returns the median for each size that is near it. A size of its own would take a row's noise out too."""
    common = np.median(sizes)
    return np.where(np.abs(sizes - common) < _CLEAR_SCORE * noise, common, sizes)
