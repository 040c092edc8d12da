"""How often planted steps are found in 30 made-up nights of 2,000 vectors, and how often one is imagined."""

from itertools import product
from typing import NamedTuple

import numpy as np
from _measure import finish, goal

from cclsweep.analysis.families import Floats
from cclsweep.analysis.features import FeatureTable
from cclsweep.analysis.steps import FEWEST_NIGHTS, find_steps

TRIALS = 100
NIGHTS = 30
SAMPLES = 20
THRESHOLD = 0.02
# The number of values on each axis. A family has one op, mesh and dtype, and so 20 vectors.
AXES = {"op": 5, "mesh": 4, "dtype": 5, "dim": 2, "buffer": 2, "size": 5}
FAMILY_AXES = ("op", "mesh", "dtype")
VECTORS = [dict(zip(AXES, values, strict=True)) for values in product(*map(range, AXES.values()))]


class Trial(NamedTuple):
    found_family: bool
    found_single: bool
    nights_with_false_alarms: int


def nights(dice: np.random.Generator) -> Floats:
    """Returns medians, with 1.5% of noise within a run, 1% between nights for each vector, and 1% for the host."""
    within = np.median(dice.normal(1, 0.015, (len(VECTORS), NIGHTS, SAMPLES)).astype(np.float32), axis=2)
    usual = dice.uniform(1e4, 1e6, (len(VECTORS), 1))
    return np.asarray(usual * within * dice.normal(1, 0.01, within.shape) * dice.normal(1, 0.01, NIGHTS))


def family_of(member: dict[str, int]) -> set[int]:
    return {row for row, vector in enumerate(VECTORS) if all(vector[name] == member[name] for name in FAMILY_AXES)}


def trial(seed: int, table: FeatureTable) -> Trial:
    """Plants a step of 3% in one family, and one of 5% in one other vector."""
    dice = np.random.default_rng(seed)
    times = nights(dice)
    family = family_of(VECTORS[dice.integers(len(VECTORS))])
    single = int(dice.choice(sorted(set(range(len(VECTORS))) - family)))
    family_night, single_night = dice.integers(FEWEST_NIGHTS, NIGHTS - 2, 2)
    times[sorted(family), family_night:] *= 1.03
    times[single, single_night:] *= 1.05

    found_family = False
    found_single = False
    false_alarms = set()
    for step in find_steps(times, table, THRESHOLD):
        rows = set(step.rows.tolist())
        is_slower = step.sizes[0] > 0
        if is_slower and step.found >= family_night and len(rows & family) >= len(rows) / 2:
            found_family |= step.found == family_night and len(rows & family) >= 0.9 * len(family)
        elif is_slower and step.found >= single_night and rows == {single}:
            found_single |= step.found < single_night + 3
        else:
            false_alarms.add(step.found)
    return Trial(found_family, found_single, len(false_alarms))


if __name__ == "__main__":
    features = FeatureTable(VECTORS)
    families, singles, alarms = np.mean([trial(seed, features) for seed in range(TRIALS)], axis=0)
    goal("3% steps in a family of 20 that were found on their first night", families, at_least=0.95)
    goal("5% steps in one vector that were found within three nights", singles, at_least=0.95)
    goal("nights with a false alarm, of those that history judges", alarms / (NIGHTS - FEWEST_NIGHTS), at_most=0.05)
    finish()
