"""How often triage names exactly the faults that were planted in a full suite, one to three at a time."""

import random
from itertools import combinations, product

import numpy as np
from _measure import finish, goal

from cclsweep.analysis.causes import Search
from cclsweep.analysis.features import Condition, FeatureTable

MIXES = 200
AXES: dict[str, list[object]] = {
    "mesh": ["1x2", "1x4", "1x8"],
    "num_links": [1, 2],
    "api": ["public", "async"],
    "shape": [[1, 1, 32, 64], [1, 1, 64, 40], [2, 1, 32, 256], [1, 3, 96, 256], [1, 1, 20, 64]],
    "dim": [0, 1, 2, 3],
    "layout": ["tile", "row_major"],
    "dtype": ["bfloat16", "bfloat8_b", "float32"],
    "memory_layout": ["interleaved", "width", "height", "block"],
}
PLANTED_ON = [name for name in AXES if name != "shape"]

Fault = frozenset[Condition]


def is_valid(vector: dict[str, object]) -> bool:
    """Returns False for what a T3000 cannot run, so that the suite has the holes that a real one has."""
    pairs = {(vector["mesh"], vector["num_links"]), (vector["layout"], vector["dtype"])}
    return not pairs & {("1x8", 2), ("row_major", "bfloat8_b")}


def drawn_fault(dice: random.Random, table: FeatureTable) -> Fault:
    conditions = []
    for name in dice.sample(PLANTED_ON, dice.randint(1, 3)):
        code = table.values(name).index(dice.choice(AXES[name]))
        condition = table.one_of(name, (code,))
        assert condition is not None
        conditions.append(condition)
    return frozenset(conditions)


def can_be_seen(faults: list[Fault], table: FeatureTable) -> bool:
    """Returns whether the results could show just these faults, and no simpler ones."""
    faults_met = np.sum([table.rows_with(fault) for fault in faults], axis=0)
    for fault in faults:
        # It needs a failure that no other explains, and for each condition a pass that lacks only that.
        if not (table.rows_with(fault) & (faults_met == 1)).any():
            return False
        if not all((table.rows_with(fault - {condition}) & (faults_met == 0)).any() for condition in fault):
            return False
    # Two faults that differ in one value are one cause, with two values.
    return all(len(one ^ other) > 2 for one, other in combinations(faults, 2))


def is_named(seed: int, table: FeatureTable) -> bool:
    """Returns whether the causes found are the faults of one mix. Each has one of two messages, which others share."""
    dice = random.Random(seed)
    faults: list[Fault] = []
    while len(faults) < 1 + seed % 3:
        fault = drawn_fault(dice, table)
        if can_be_seen([*faults, fault], table):
            faults.append(fault)
    # A pass has message 0.
    messages = np.zeros(table.size, int)
    for fault in faults:
        messages[(messages == 0) & table.rows_with(fault)] = dice.choice([1, 1, 2])
    found = set()
    for message in set(messages.tolist()) - {0}:
        for cause in Search(table, messages == message, messages == 0).causes():
            found.add(frozenset(cause.conditions))
    return found == set(faults)


if __name__ == "__main__":
    vectors = (dict(zip(AXES, values, strict=True)) for values in product(*AXES.values()))
    suite = FeatureTable(vector for vector in vectors if is_valid(vector))
    share = sum(is_named(seed, suite) for seed in range(MIXES)) / MIXES
    goal("mixes in which the causes that were named are those that were planted", share, at_least=0.95)
    finish()
