"""How often a slowdown is found, and how often one is imagined, on seeded series."""

import numpy as np
from _measure import finish, goal

from cclsweep.analysis.slowdowns import change

TRIALS = 20_000
SAMPLES = 20


def share_called_slower(slowdown: float, seed: int) -> float:
    """Noise is 1.5%, and 3% of samples take 1.2 to 3 times as long."""
    dice = np.random.default_rng(seed)
    shape = (TRIALS, 2, SAMPLES)
    series = dice.normal(1, 0.015, shape)
    is_outlier = dice.random(shape) < 0.03
    series *= np.where(is_outlier, dice.uniform(1.2, 3, shape), 1)
    series[:, 1] *= 1 + slowdown
    return sum(change(before, after) > 0 for before, after in series.tolist()) / TRIALS


if __name__ == "__main__":
    goal("percent of 7% slowdowns found", 100 * share_called_slower(0.07, seed=1), at_least=95)
    goal("percent of false alarms", 100 * share_called_slower(0, seed=2), at_most=0.5)
    finish()
