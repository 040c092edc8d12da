"""This module decides whether two sets of timings differ: by a threshold, and beyond chance."""

from collections import Counter
from collections.abc import Sequence
from math import sqrt
from statistics import NormalDist, median

DEFAULT_THRESHOLD = 0.05
# With fewer, even samples that do not overlap at all cannot reach the significance level.
FEWEST_SAMPLES = 5
_SIGNIFICANCE = 0.01


def change(before: Sequence[float], after: Sequence[float], threshold: float = DEFAULT_THRESHOLD) -> float:
    """Returns the median's relative change, or 0 if it is under the threshold or could be noise."""
    relative = median(after) / median(before) - 1
    if abs(relative) < threshold - 1e-9:
        return 0.0
    lower, higher = (before, after) if relative > 0 else (after, before)
    return relative if _chance_of_no_shift(lower, higher) < _SIGNIFICANCE else 0.0


def _chance_of_no_shift(lower: Sequence[float], higher: Sequence[float]) -> float:
    """Returns p by a one-sided Mann-Whitney test. It uses ranks, so wild samples weigh no more than others."""
    in_lower, in_higher = Counter(lower), Counter(higher)
    wins, below, ties = 0.0, 0, 0
    for value in sorted(in_lower | in_higher):
        wins += in_higher[value] * (below + in_lower[value] / 2)
        below += in_lower[value]
        tied = in_lower[value] + in_higher[value]
        ties += tied**3 - tied
    pairs, total = len(lower) * len(higher), len(lower) + len(higher)
    variance = pairs / 12 * (total + 1 - ties / (total * (total - 1)))
    return 1 - NormalDist().cdf((wins - pairs / 2 - 0.5) / sqrt(variance)) if variance > 0 else 1.0
