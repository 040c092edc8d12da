"""This plants one to three faults in a full suite, 200 times, and counts how often triage names just those."""

import random
from itertools import combinations, product

import numpy as np
from _measure import finish, goal

from cclsweep.analysis.causes import Condition, FeatureTable, Search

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


def is_valid(vector: dict[str, object]) -> bool:
    """Returns False for what a T3000 cannot run, so that the suite has the holes that a real one has."""
    pairs = {(vector["mesh"], vector["num_links"]), (vector["layout"], vector["dtype"])}
    return not pairs & {("1x8", 2), ("row_major", "bfloat8_b")}


def can_be_seen(faults: list[frozenset[Condition]], table: FeatureTable) -> bool:
    """Returns whether each condition of each fault is all that some pass lacks. Else no data could show it."""
    passing = ~np.any([table.rows_with(fault) for fault in faults], axis=0)
    is_needed = all((table.rows_with(fault - {each}) & passing).any() for fault in faults for each in fault)
    # A fault also needs a failure that no other explains.
    alone = np.sum([table.rows_with(fault) for fault in faults], axis=0) == 1
    is_needed &= all((table.rows_with(fault) & alone).any() for fault in faults)
    # Two faults that differ in one value are one cause, with two values.
    return is_needed and all(len(one ^ other) > 2 for one, other in combinations(faults, 2))


def is_named(seed: int, table: FeatureTable) -> bool:
    """Returns whether the causes found are the faults of one mix. Each has one of two messages, which others share."""
    dice, faults = random.Random(seed), list[frozenset[Condition]]()
    while len(faults) <= seed % 3:
        names = dice.sample(PLANTED_ON, dice.randint(1, 3))
        fault = frozenset(Condition(name, "=", (dice.choice(AXES[name]),)) for name in names)
        faults += [fault] if can_be_seen([*faults, fault], table) else []
    messages = np.zeros(table.size, int)
    for fault in faults:
        messages[(messages == 0) & table.rows_with(fault)] = dice.choice([1, 1, 2])
    searches = (Search(table, messages == message, messages == 0) for message in set(messages.tolist()) - {0})
    return {frozenset(cause.conditions) for search in searches for cause in search.causes()} == set(faults)


if __name__ == "__main__":
    vectors = (dict(zip(AXES, each, strict=True)) for each in product(*AXES.values()))
    suite = FeatureTable(each for each in vectors if is_valid(each))
    share = sum(is_named(seed, suite) for seed in range(MIXES)) / MIXES
    goal("mixes in which the causes that were named are those that were planted", share, at_least=0.95)
    finish()
