"""This module picks few rows that between them hold every t-wise combination that any row holds.

This module orders rows so that neighbours differ in as few columns as they can.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, combinations
from math import prod

import numpy as np
from numpy.typing import NDArray

from cclsweep.space.block import Codes, Mask
from cclsweep.space.spool import CHUNK_ROWS, Spool

Rows = NDArray[np.void]

_POOL, _PICKS_PER_POOL = 1024, 48
_SORTED_IN_MEMORY, _MOST_TUPLES_NUMBERED = 100_000, 1 << 22


def shuffle_keys(ids: Codes, seed: int) -> NDArray[np.uint64]:
    """Returns a key that looks random and depends on the id and the seed alone, so all hosts agree (splitmix64)."""
    keys = ids.astype(np.int64).view(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(keys ^ (keys >> np.uint64(31)))


def rows_of(
    ids: Codes, seed: int, columns: Sequence[Codes], preference: Codes | int = 0, doubtful: Mask | bool = False
) -> Rows:
    """Returns some vectors in the form that `cover` takes."""
    codes = np.stack(columns or [np.zeros(len(ids), np.int8)], axis=1)
    fields = [("id", "i8"), ("key", "u8"), ("preference", "i1"), ("doubtful", "?")]
    rows = np.zeros(len(ids), [*fields, ("codes", codes.dtype, codes.shape[1:])])
    rows["id"], rows["key"], rows["codes"] = ids, shuffle_keys(ids, seed), codes
    rows["preference"], rows["doubtful"] = preference, doubtful
    return rows


def cover(parts: Iterable[Rows], strength: int) -> Codes:
    """Returns the ids of a greedy cover.

    A tuple is covered by a row of the lowest `preference` that holds it. Where that row is `doubtful`, a row that is
    not is added, if one has the tuple. So a change in which rows are doubtful takes none of the first choice away.
    """
    unsorted: defaultdict[int, Spool] = defaultdict(Spool)
    for rows in parts:
        for preference in np.unique(rows["preference"]).tolist():
            unsorted[preference].append(rows.compress(rows["preference"] == preference))
    classes = [Spool(_shuffled(unsorted.pop(preference))) for preference in sorted(unsorted)]
    if not classes:
        return np.zeros(0, np.int64)
    chosen = _greedy(classes, strength, classes[0].read(0, 0))
    if chosen["doubtful"].any():
        sound = [spool for each in classes if (spool := Spool(rows.compress(~rows["doubtful"]) for rows in each))]
        chosen = np.concatenate([chosen, _greedy(sound, strength, chosen[~chosen["doubtful"]])]) if sound else chosen
    return np.asarray(chosen["id"])


def _shuffled(spool: Spool, shift: int = 60) -> Iterator[Rows]:
    """Yields rows in the order of their keys. Too many to sort at once are first dealt out by four bits of the key."""
    if len(spool) <= _SORTED_IN_MEMORY:
        rows = spool.read()
        yield rows.take(np.argsort(rows["key"]))
        return
    piles: defaultdict[int, Spool] = defaultdict(Spool)
    for rows in spool:
        digits = rows["key"] >> np.uint64(shift) & np.uint64(15)
        for digit in np.unique(digits).tolist():
            piles[digit].append(rows.compress(digits == digit))
    for digit in sorted(piles):
        yield from _shuffled(piles.pop(digit), shift - 4)


def _columns(rows: Rows) -> Codes:
    return np.ascontiguousarray(rows["codes"].T, np.int64)


class _Combination:
    """A combination is one set of axes, and which of its value tuples no chosen row holds yet."""

    def __init__(self, radices: dict[int, int], classes: Sequence[Spool]) -> None:
        self._radices, self._present = radices, None
        bound = prod(radices.values())
        if bound > min(4 * sum(map(len, classes)) + 1024, _MOST_TUPLES_NUMBERED):
            present = np.unique(np.concatenate([np.unique(self._hashes(_columns(rows))) for rows in chain(*classes)]))
            self._present, bound = present, len(present)
        self.missing = np.ones(bound, bool)
        self.wanted = np.zeros(bound, bool)

    def keys(self, columns: Codes) -> Codes:
        """Returns the number of each row's tuple."""
        if self._present is not None:
            return np.searchsorted(self._present, self._hashes(columns))
        (first, _), *others = self._radices.items()
        keys: Codes = columns[first]
        for axis, radix in others:
            keys = keys * radix + columns[axis]
        return keys

    def _hashes(self, columns: Codes) -> Codes:
        keys: Codes = np.zeros(columns.shape[1], np.int64)
        for axis in self._radices:
            keys = shuffle_keys(keys, axis).view(np.int64) + columns[axis]
        return keys


def _greedy(classes: Sequence[Spool], strength: int, held: Rows) -> Rows:
    """Returns rows that cover whatever the rows in `held` do not."""
    ends = np.array([(each.min(axis=1), each.max(axis=1)) for each in map(_columns, chain(*classes))])
    lowest, highest = ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)
    varying = [(axis, int(highest[axis]) + 1) for axis in np.flatnonzero(lowest != highest).tolist()]
    if not varying:
        return classes[0].read(0, not len(held))
    groups = [_Combination(dict(group), classes) for group in combinations(varying, min(strength, len(varying)))]
    for group in groups:
        group.missing[group.keys(_columns(held))] = False
    chosen = [held[:0]]
    for spool in classes:
        lacking = [group for group in groups if group.missing.any()]
        for columns in map(_columns, spool if lacking else ()):
            for group in lacking:
                group.wanted[group.keys(columns)] = True
        for group in lacking:
            group.wanted &= group.missing
        chosen += _cover_wanted(lacking, spool)
    return np.concatenate(chosen)


def _cover_wanted(groups: Sequence[_Combination], spool: Spool) -> Iterator[Rows]:
    """Slides a window over the rows, round and round, taking the best of each until nothing is wanted."""
    position = 0
    while groups := [group for group in groups if group.wanted.any()]:
        window = spool.read(position, position + CHUNK_ROWS)
        columns, gains = _columns(window), np.zeros(len(window), np.int32)
        for group in groups:
            gains += group.wanted[group.keys(columns)]
        best = np.argsort(-gains, kind="stable")[:_POOL]
        if gains[best[0]]:
            yield _pick(groups, window.take(best[gains[best] > 0]))
        position = (position + len(window)) % len(spool)


def _pick(groups: Sequence[_Combination], pool: Rows) -> Rows:
    columns = _columns(pool)
    keys = np.stack([group.keys(columns) for group in groups])
    useful = np.stack([group.wanted[row] for group, row in zip(groups, keys, strict=True)])
    picked: list[int] = []
    # The pool goes stale as it is used, unless each row has just one tuple to offer anyway.
    for _ in range(_PICKS_PER_POOL if len(groups) > 1 else len(pool)):
        gains = useful.sum(axis=0)
        best = int(gains.argmax())
        if not gains[best]:
            break
        picked.append(best)
        useful &= keys != keys[:, best, None]
    for group, row in zip(groups, keys, strict=True):
        group.wanted[row[picked]] = group.missing[row[picked]] = False
    return pool.take(picked)


# Each step looks at this many rows, which are near one another once they are sorted.
_WINDOW = 1024


def alike_in_a_row(columns: Sequence[Codes]) -> Codes:
    """Returns the rows' indices, each followed by the nearest that is left."""
    table = np.stack(columns, axis=1)
    order = np.lexsort(columns)
    windows = [order[start : start + _WINDOW] for start in range(0, len(order), _WINDOW)]
    return np.concatenate([order[:0], *(window[_nearest_first(table[window])] for window in windows)])


def _nearest_first(table: Codes) -> list[int]:
    path, used = [0], np.zeros(len(table), int)
    while len(path) < len(table):
        used[path[-1]] = table.shape[1] + 1
        path.append(int(((table != table[path[-1]]).sum(axis=1) + used).argmin()))
    return path
