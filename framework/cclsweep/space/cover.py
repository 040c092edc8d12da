"""This module picks few rows that between them hold every t-wise combination that any row holds."""

from collections.abc import Sequence
from itertools import combinations, pairwise, product

import numpy as np
from numpy.typing import NDArray

from cclsweep.space.block import Codes, Mask, combine

_WINDOW, _POOL, _PICKS_PER_POOL = 32_768, 1024, 48


def shuffle_keys(ids: Codes, seed: int) -> NDArray[np.uint64]:
    """Returns a key that looks random and depends on the id and the seed alone, so all hosts agree (splitmix64)."""
    keys = ids.astype(np.int64).view(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(keys ^ (keys >> np.uint64(31)))


class _Combination:
    """A combination is one set of axes, and which of its value tuples no chosen row holds yet."""

    def __init__(self, columns: Sequence[Codes]) -> None:
        self._columns = list(columns)
        self._radices = [int(column.max()) + 1 for column in columns]
        bound = int(np.prod(self._radices, dtype=object))
        if bound > 4 * len(columns[0]) + 1024:
            keys, bound = combine(columns, len(columns[0]))
            self._columns, self._radices = [keys], [bound]
        self.missing = np.ones(bound, bool)
        self.wanted = np.zeros(bound, bool)

    def keys(self, rows: slice | Codes) -> Codes:
        keys: Codes = self._columns[0][rows].astype(np.int64)
        for column, radix in zip(self._columns[1:], self._radices[1:], strict=True):
            keys = keys * radix + column[rows]
        return keys

    def want(self, rows: slice) -> None:
        self.wanted[self.keys(rows)] = True
        self.wanted &= self.missing


def cover(columns: Sequence[Codes], strength: int, preference: Codes, doubtful: Mask | None = None) -> Codes:
    """Returns the indices of a greedy cover. Pass the rows shuffled.

    A tuple is covered by a row of the lowest `preference` that holds it. Where that row is `doubtful`, a row that is
    not is added, if one has the tuple. So a change in which rows are doubtful takes none of the first choice away.
    """
    chosen = _greedy(columns, strength, preference, np.zeros(0, int))
    if doubtful is None or doubtful.all() or not doubtful[chosen].any():
        return chosen
    sound = np.flatnonzero(~doubtful)
    held = np.searchsorted(sound, chosen[~doubtful[chosen]])
    more = _greedy([column[sound] for column in columns], strength, preference[sound], held)
    return np.concatenate([chosen, sound[more]])


def _greedy(columns: Sequence[Codes], strength: int, preference: Codes, held: Codes) -> Codes:
    """Returns rows that cover whatever the rows in `held` do not."""
    order = np.argsort(preference, kind="stable")
    varying = [column[order] for column in columns if len(column) and column.min() != column.max()]
    if not varying:
        return order[: not len(held)]
    groups = [_Combination(group) for group in combinations(varying, min(strength, len(varying)))]
    for group, places in product(groups, [np.flatnonzero(np.isin(order, held))] if len(held) else []):
        group.missing[group.keys(places)] = False
    bounds = [0, *np.cumsum(np.unique(preference, return_counts=True)[1]).tolist()]
    chosen: list[int] = []
    for start, stop in pairwise(bounds):
        for group in groups:
            if group.missing.any():
                group.want(slice(start, stop))
        chosen += _cover_wanted(groups, start, stop)
    return np.asarray(order[np.array(chosen, int)])


def _cover_wanted(groups: Sequence[_Combination], start: int, stop: int) -> list[int]:
    """Slides a window over the rows, round and round, taking the best of each until nothing is wanted."""
    chosen: list[int] = []
    position = start
    while groups := [group for group in groups if group.wanted.any()]:
        window = slice(position, min(position + _WINDOW, stop))
        gains = np.zeros(window.stop - window.start, np.int32)
        for group in groups:
            gains += group.wanted[group.keys(window)]
        best = np.argsort(-gains, kind="stable")[:_POOL]
        if gains[best[0]]:
            chosen += _pick(groups, best[gains[best] > 0] + position)
        position = window.stop if window.stop < stop else start
    return chosen


def _pick(groups: Sequence[_Combination], pool: Codes) -> list[int]:
    keys = np.stack([group.keys(pool) for group in groups])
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
    return [int(row) for row in pool[picked]]
