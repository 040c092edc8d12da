"""Which vectors can share a worker. Opening another mesh costs as much as many vectors, so they stay together."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from cclsweep.select.candidates import Candidates
from cclsweep.space.cover import alike_in_a_row
from cclsweep.space.formula import Formula
from cclsweep.store.vectors import COLLECTIVE, Chunk, StoredSuite
from cclsweep.targets.testbed import Testbed


class Group(NamedTuple):
    """Vectors that run in one worker. Groups sort into the order of work."""

    # They use a link that dispatch reserves, which may upset the machine, so they wait for all the others.
    is_last: bool
    number: int


class Groups:
    """The groups of one run, numbered in the order that it meets them."""

    def __init__(self, testbed: Testbed) -> None:
        self._testbed = testbed
        self._numbers: dict[Hashable, int] = {}
        self._free_links = testbed.machine.links_among(testbed.machine.chips)

    def of(self, candidates: Candidates, chunk: Chunk) -> list[Group]:
        """Returns the group of each of some vectors. All that a module's own function runs are one group."""
        if candidates.suite.kind != COLLECTIVE:
            return [Group(False, self._number(candidates.suite.path))] * chunk.size
        grouping = Formula(self._of_collective, ("placement", "_wants_fast_dispatch", "num_links"), "grouping")
        column = candidates.block(chunk).map(grouping)
        codes = column.codes.tolist()
        # They are numbered in the order of the rows. That of the codes depends on how the suite came to be stored.
        group_of = {}
        for code in dict.fromkeys(codes):
            is_last, key = column.values[code]
            group_of[code] = Group(is_last, self._number(key))
        return [group_of[code] for code in codes]

    def _of_collective(
        self, placement: Hashable, wants_fast_dispatch: bool, num_links: int | str
    ) -> tuple[bool, Hashable]:
        """Returns whether a vector must run last, and what it has in common with the rest of its group."""
        dispatch = self._testbed.serving(wants_fast_dispatch).dispatch
        is_last = self._testbed.target.uses_cards and num_links != "auto" and int(num_links) > self._free_links
        return is_last, (placement, dispatch)

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))


def order_for_shared_cache(suite: StoredSuite, chunk: Chunk, groups: Sequence[Group]) -> list[int]:
    """Returns an order of some rows for --keep-cache, in which each is followed by the most alike of its own group.

    A program that is wrongly reused shows between two calls that differ only in what the cache's key leaves out.
    """
    columns = [codes for name, codes in zip(suite.axes, chunk.codes, strict=True) if name not in suite.helpers]
    rows_by_group: dict[Group, list[int]] = {}
    for row, group in enumerate(groups):
        rows_by_group.setdefault(group, []).append(row)
    order: list[int] = []
    for rows in map(np.array, rows_by_group.values()):
        order += rows[alike_in_a_row([column[rows] for column in columns])].tolist()
    return order
