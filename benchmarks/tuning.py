"""This races about 500 made-up candidates with 2% noise, and counts how often `tune` ends within 1% of the best."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from _measure import finish, goal

from cclsweep.analysis.race import Race

TRIALS, NOISE = 400, 0.02
# Topology, links, and the three tuning numbers.
SIZES = (2, 2, 7, 5, 4)


def surface(dice: np.random.Generator) -> list[float]:
    """Returns a cost for each candidate: a bowl along each axis, of a depth of up to 30%, and 1% of roughness."""
    bowls = [dice.uniform(0, 0.3) * ((np.arange(size) - dice.uniform(0, size - 1)) / (size - 1)) ** 2 for size in SIZES]
    return [1e4 * (1 + sum(parts)) * (1 + 0.01 * dice.standard_normal()) for parts in product(*bowls)]


def trial(seed: int) -> tuple[bool, float]:
    """Returns whether the choice was within 1% of the best, and the samples as a share of 20 for each candidate."""
    dice = np.random.default_rng(seed)
    costs, taken = surface(dice), []

    def measure(candidate: int, count: int) -> Sequence[float]:
        taken.append(count)
        return list(costs[candidate] * (1 + NOISE * dice.standard_normal(count)))

    race, default = Race(measure), int(dice.integers(len(costs)))
    for candidate in range(len(costs)):
        race.enter(candidate)
    race.narrow()
    duel = race.duel(default, leader := race.ranking()[0])
    chosen = leader if duel and duel.is_real else default
    return costs[chosen] <= 1.01 * min(costs), sum(taken) / (20 * len(costs))


if __name__ == "__main__":
    hits, shares = zip(*map(trial, range(TRIALS)), strict=True)
    goal("trials that ended within 1% of the best", sum(hits) / TRIALS, at_least=0.95)
    goal("the most samples that a trial took, as a share of 20 for each candidate", max(shares), at_most=0.25)
    finish()
