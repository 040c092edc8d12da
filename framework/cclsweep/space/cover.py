"""The cover: a few vectors that between them hold every t-tuple of axis values that any of the candidates holds.

Finding the fewest is the set cover problem, so the method is the usual greedy one: take the vector that holds the most
tuples that are still missing, and repeat. Three things are added to that.

- Candidates have ranks. Each tuple is taken from the lowest rank that has it, so the ranks are covered one after
  another. That is how a tuple comes from a vector that should pass, wherever there is one.
- Each known failure still gets at least one vector, or a run could never show that it has been mended.
- There may be a hundred million candidates, so they stay in spools. A window slides over them, and the greedy step is
  taken among the best of each window.

Candidates are first sorted by `shuffle_keys`, and ties go to the earliest. So a cover depends on the set of candidates
and on the seed. It does not depend on the order in which they came, or on how their values were numbered.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, combinations
from math import prod

import numpy as np
from numpy.typing import NDArray

from cclsweep.space.block import Codes
from cclsweep.space.spool import CHUNK_ROWS, Spool

# Candidates, as `rows_of` makes them.
Rows = NDArray[np.void]

# The greedy step looks at this many of a window's best rows, and picks this many of them before it moves on. More of
# the one or fewer of the other would give a slightly smaller cover, more slowly.
_SHORTLIST_ROWS = 1024
_PICKS_PER_SHORTLIST = 48
# These two bound the memory: the rows that are sorted at once, and the tuples that have a flag without being present.
_MOST_SORTED_AT_ONCE = 100_000
_MOST_TUPLES_NUMBERED = 2**22
# A dependent axis with no more values than this is always covered.
_FEW_VALUES = 16
# `alike_in_a_row` looks among this many rows, which are near one another once they are sorted.
_NEIGHBOURS = 1024


def shuffle_keys(ids: Codes, seed: int) -> NDArray[np.uint64]:
    """Returns a key for each id that looks random, and depends on the id and the seed alone, so all hosts agree.

    It is the output function of the generator splitmix64, with its constants. No two ids have the same key.
    """
    keys = ids.astype(np.int64).view(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(keys ^ (keys >> np.uint64(31)))


def is_covered(values: int, longest_listed: int) -> bool:
    """Returns whether an axis with so many values takes part in a cover.

    Every listed axis does. A dependent one, such as a computed shape, can have nearly as many values as there are
    vectors. It is left out if it is the longest by far, and the axes that it is computed from stand for it.
    """
    return values <= max(longest_listed, _FEW_VALUES)


def rows_of(
    ids: Codes, seed: int, columns: Sequence[Codes], ranks: Codes | int = 0, known_failures: Codes | int = 0
) -> Rows:
    """Returns some candidates in the form that `cover` takes. `Criteria` gives their ranks and known failures."""
    codes = np.stack(columns or [np.zeros(len(ids), np.int8)], axis=1)
    fields = [("id", "i8"), ("key", "u8"), ("rank", "i1"), ("known_failure", "i2")]
    rows = np.zeros(len(ids), [*fields, ("codes", codes.dtype, codes.shape[1:])])
    rows["id"] = ids
    rows["key"] = shuffle_keys(ids, seed)
    rows["rank"] = ranks
    rows["known_failure"] = known_failures
    rows["codes"] = codes
    return rows


def cover(parts: Iterable[Rows], strength: int) -> Codes:
    """Returns the ids of a cover of some candidates, in the order that they were picked."""
    by_rank = _shuffled_by_rank(parts)
    if not by_rank:
        return np.zeros(0, np.int64)
    groups = _groups_of_axes(by_rank, strength)
    picked = [] if groups else [by_rank[0].read(0, 1)]  # With no axis that varies, any one vector will do.
    for spool in by_rank:
        picked += _cover_one_rank(spool, groups)
    picked += _for_other_known_failures(by_rank, np.concatenate(picked))
    return np.asarray(np.concatenate(picked)["id"])


def _shuffled_by_rank(parts: Iterable[Rows]) -> list[Spool]:
    """Returns a spool for each rank, the lowest first, with its rows in the order of their keys."""
    unsorted: defaultdict[int, Spool] = defaultdict(Spool)
    for rows in parts:
        for rank in np.unique(rows["rank"]).tolist():
            unsorted[rank].append(rows.compress(rows["rank"] == rank))
    return [Spool(_in_key_order(unsorted.pop(rank))) for rank in sorted(unsorted)]


def _in_key_order(spool: Spool, shift: int = 60) -> Iterator[Rows]:
    """Yields rows in the order of their keys. Too many to sort at once are first dealt out by four bits of the key."""
    if len(spool) <= _MOST_SORTED_AT_ONCE:
        rows = spool.read()
        yield rows.take(np.argsort(rows["key"]))
        return
    piles: defaultdict[int, Spool] = defaultdict(Spool)
    for rows in spool:
        digits = (rows["key"] >> np.uint64(shift)) & np.uint64(0xF)
        for digit in np.unique(digits).tolist():
            piles[digit].append(rows.compress(digits == digit))
    for digit in sorted(piles):
        yield from _in_key_order(piles.pop(digit), shift - 4)


def _columns(rows: Rows) -> Codes:
    """Returns the codes of some rows, by axis."""
    return np.ascontiguousarray(rows["codes"].T, np.int64)


class _AxisGroup:
    """One set of t axes, with flags for each tuple of their values.

    A tuple's number has its codes as digits. Where that would number far more tuples than the rows can hold, it is the
    place of the tuple's hash among those that are present.
    """

    def __init__(self, radices: dict[int, int], spools: Sequence[Spool]) -> None:
        """`radices` gives the number of codes of each of its axes."""
        self._radices = radices
        self._present_hashes: Codes | None = None
        tuples = prod(radices.values())
        if tuples > min(4 * sum(map(len, spools)) + 1024, _MOST_TUPLES_NUMBERED):
            hashes = [np.unique(self._hashes(_columns(rows))) for rows in chain(*spools)]
            self._present_hashes = np.unique(np.concatenate(hashes))
            tuples = len(self._present_hashes)
        # No picked row holds it.
        self.is_missing = np.ones(tuples, bool)
        # It is missing, and some row of the rank that is being covered holds it.
        self.is_sought = np.zeros(tuples, bool)

    def numbers(self, columns: Codes) -> Codes:
        """Returns the number of each row's tuple."""
        if self._present_hashes is not None:
            return np.searchsorted(self._present_hashes, self._hashes(columns))
        first_axis, *other_axes = self._radices
        numbers: Codes = columns[first_axis]
        for axis in other_axes:
            numbers = numbers * self._radices[axis] + columns[axis]
        return numbers

    def _hashes(self, columns: Codes) -> Codes:
        hashes: Codes = np.zeros(columns.shape[1], np.int64)
        for axis in self._radices:
            hashes = shuffle_keys(hashes, axis).view(np.int64) + columns[axis]
        return hashes


def _groups_of_axes(spools: Sequence[Spool], strength: int) -> list[_AxisGroup]:
    """Returns every group of `strength` axes. An axis that has one value throughout is in none."""
    lowest = []
    highest = []
    for rows in chain(*spools):
        columns = _columns(rows)
        lowest.append(columns.min(axis=1))
        highest.append(columns.max(axis=1))
    last_codes = np.max(highest, axis=0)
    varying = np.flatnonzero(np.min(lowest, axis=0) != last_codes).tolist()
    if not varying:
        return []
    groups = []
    for axes in combinations(varying, min(strength, len(varying))):
        radices = {axis: int(last_codes[axis]) + 1 for axis in axes}
        groups.append(_AxisGroup(radices, spools))
    return groups


def _cover_one_rank(spool: Spool, groups: Sequence[_AxisGroup]) -> Iterator[Rows]:
    """Yields rows of a spool that hold all the missing tuples that any of its rows holds."""
    groups = [group for group in groups if group.is_missing.any()]
    if not groups:
        return
    for rows in spool:
        columns = _columns(rows)
        for group in groups:
            group.is_sought[group.numbers(columns)] = True
    for group in groups:
        group.is_sought &= group.is_missing

    # The window goes round and round, until nothing is sought.
    position = 0
    while groups := [group for group in groups if group.is_sought.any()]:
        window = spool.read(position, position + CHUNK_ROWS)
        columns = _columns(window)
        gains = np.zeros(len(window), np.int32)
        for group in groups:
            gains += group.is_sought[group.numbers(columns)]
        best = np.argsort(-gains, kind="stable")[:_SHORTLIST_ROWS]
        shortlist = best[gains[best] > 0]
        if len(shortlist) > 0:
            yield _pick(window.take(shortlist), groups)
        position = (position + len(window)) % len(spool)


def _pick(shortlist: Rows, groups: Sequence[_AxisGroup]) -> Rows:
    """Returns the rows that the greedy step takes from a shortlist, and notes the tuples that they hold."""
    columns = _columns(shortlist)
    # Both have a row for each group, and a column for each candidate.
    numbers = np.stack([group.numbers(columns) for group in groups])
    is_sought = np.stack([group.is_sought[held] for group, held in zip(groups, numbers, strict=True)])
    # The shortlist goes stale as it is used, unless each row has just one tuple to offer anyway.
    most_picks = _PICKS_PER_SHORTLIST if len(groups) > 1 else len(shortlist)
    picked: list[int] = []
    while len(picked) < most_picks:
        gains = is_sought.sum(axis=0)
        best = int(gains.argmax())
        if gains[best] == 0:
            break
        picked.append(best)
        is_sought &= numbers != numbers[:, best, None]
    for group, held in zip(groups, numbers, strict=True):
        group.is_sought[held[picked]] = False
        group.is_missing[held[picked]] = False
    return shortlist.take(picked)


def _for_other_known_failures(spools: Sequence[Spool], picked: Rows) -> Iterator[Rows]:
    """Yields the first row of each known failure that no picked row has."""
    seen = {0, *picked["known_failure"].tolist()}
    for rows in chain(*spools):
        numbers, first_rows = np.unique(rows["known_failure"], return_index=True)
        is_new = ~np.isin(numbers, list(seen))
        yield rows.take(np.sort(first_rows[is_new]))
        seen.update(numbers.tolist())


def alike_in_a_row(columns: Sequence[Codes]) -> Codes:
    """Returns an order of some rows in which each is followed by the one left that differs in the fewest columns."""
    table = np.stack(columns, axis=1)
    order: Codes = np.lexsort(columns)
    for start in range(0, len(order), _NEIGHBOURS):
        neighbours = order[start : start + _NEIGHBOURS]
        order[start : start + _NEIGHBOURS] = neighbours[_nearest_first(table[neighbours])]
    return order


def _nearest_first(table: Codes) -> list[int]:
    path = [0]
    # A row that is on the path counts as further away than any other can be.
    penalties = np.zeros(len(table), int)
    while len(path) < len(table):
        penalties[path[-1]] = table.shape[1] + 1
        distances = (table != table[path[-1]]).sum(axis=1)
        path.append(int((distances + penalties).argmin()))
    return path
