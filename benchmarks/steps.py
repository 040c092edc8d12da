"""This plants steps in 30 made-up nights of 2,000 vectors, and counts how often they are found, and false alarms."""

from itertools import product

import numpy as np
from _measure import finish, goal

from cclsweep.analysis.causes import FeatureTable
from cclsweep.analysis.steps import FEWEST_NIGHTS, Floats, find_steps

TRIALS, NIGHTS, SAMPLES, THRESHOLD = 100, 30, 20, 0.02
AXES = {"op": 5, "mesh": 4, "dtype": 5, "dim": 2, "buffer": 2, "size": 5}
VECTORS = [dict(zip(AXES, values, strict=True)) for values in product(*map(range, AXES.values()))]


def nights(dice: np.random.Generator) -> Floats:
    """Returns medians, with 1.5% of noise within a run, 1% between nights for each vector, and 1% for the host."""
    within = np.median(dice.normal(1, 0.015, (len(VECTORS), NIGHTS, SAMPLES)).astype(np.float32), axis=2)
    usual = dice.uniform(1e4, 1e6, (len(VECTORS), 1))
    return np.asarray(usual * within * dice.normal(1, 0.01, within.shape) * dice.normal(1, 0.01, NIGHTS))


def trial(seed: int, table: FeatureTable) -> tuple[bool, bool, int]:
    """Returns whether the family's step and the single one were found in time, and the nights with a false alarm."""
    dice = np.random.default_rng(seed)
    times, chosen = nights(dice), VECTORS[dice.integers(len(VECTORS))]
    family = {row for row, each in enumerate(VECTORS) if all(each[n] == chosen[n] for n in ("op", "mesh", "dtype"))}
    single = int(dice.choice(sorted(set(range(len(VECTORS))) - family)))
    family_night, single_night = dice.integers(FEWEST_NIGHTS, NIGHTS - 2, 2)
    times[sorted(family), family_night:] *= 1.03
    times[single, single_night:] *= 1.05
    found_family = found_single = False
    alarms = set()
    for step in find_steps(times, table, THRESHOLD):
        rows = set(step.rows.tolist())
        is_family = step.sizes[0] > 0 and step.found >= family_night and len(rows & family) >= len(rows) / 2
        is_single = step.sizes[0] > 0 and step.found >= single_night and rows == {single}
        found_family |= is_family and step.found == family_night and len(rows & family) >= 0.9 * len(family)
        found_single |= is_single and step.found < single_night + 3
        alarms |= set() if is_family or is_single else {step.found}
    return found_family, found_single, len(alarms)


if __name__ == "__main__":
    features = FeatureTable(VECTORS)
    families, singles, false = zip(*(trial(seed, features) for seed in range(TRIALS)), strict=True)
    goal("3% steps in a family of 20 that were found on their first night", sum(families) / TRIALS, at_least=0.95)
    goal("5% steps in one vector that were found within three nights", sum(singles) / TRIALS, at_least=0.95)
    goal(
        "nights with a false alarm, of those that history judges",
        sum(false) / TRIALS / (NIGHTS - FEWEST_NIGHTS),
        at_most=0.05,
    )
    finish()
