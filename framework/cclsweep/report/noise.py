"""This module tells noise from change in the first few nights, and in the host's drift."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cclsweep.space.block import Mask
from cclsweep.space.grouping import Codes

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
