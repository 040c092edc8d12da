"""This module tells which vectors can share a worker, since opening another mesh costs as much as many vectors."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from cclsweep.select.candidates import Candidates
from cclsweep.space.formula import Formula
from cclsweep.store.vectors import COLLECTIVE, Chunk
from cclsweep.targets.testbed import Testbed


class Group(NamedTuple):
    """A group is vectors that run in one worker. Groups sort into the order of work."""

    # They use a link that dispatch reserves, which may upset the machine, so they wait for all the others.
    is_last: bool
    number: int


class Groups:
    """This numbers the groups of one run, in the order that it meets them."""

    def __init__(self, settings: Testbed) -> None:
        self._settings = settings
        self._numbers: dict[Hashable, int] = {}
        self._free_links = settings.machine.links_among(settings.machine.chips)

    def of(self, each: Candidates, rows: Chunk) -> list[Group]:
        """Returns the group of each of some vectors."""
        if each.suite.kind != COLLECTIVE:
            return [self._group(each.suite.path)] * len(rows.ids)
        reads = ("placement", "_wants_fast_dispatch", "num_links")
        codes, groups = each.block(rows).map(Formula(self._of_case, reads, "grouping"))
        return [groups[code] for code in np.asarray(codes).tolist()]

    def _of_case(self, placement: Hashable, wants_fast_dispatch: bool, num_links: int | str) -> Group:
        is_last = self._settings.target.uses_cards and num_links != "auto" and int(num_links) > self._free_links
        return self._group((placement, self._settings.serving(wants_fast_dispatch).dispatch), is_last)

    def _group(self, key: Hashable, is_last: bool = False) -> Group:
        return Group(is_last, self._numbers.setdefault(key, len(self._numbers)))
