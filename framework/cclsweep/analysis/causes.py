"""Causes: the fewest and simplest --where expressions that set some failures apart from the vectors that passed.

The model is that a fault fails every vector that meets a few conditions, and that there may be several faults. So a
cause is a conjunction of conditions that no pass meets. Causes are taken greedily, each for the failures that are left:

1. Gather candidates. Every failure meets its true cause, so they are combinations of a failure's own values, and of
   what all the failures share. A few failures, the seeds, are enough to meet each large cause.
2. Widen the best few, from `dim=0` to `dim in (0, 3)` or `dim>=2`, wherever that lets in no pass.
3. Drop what chance could explain, by description length. To say which f of n vectors failed takes log C(n, f). A cause
   shortens that, and takes something to state. The difference is its gain, which must be positive. A cause that
   explains all that is left needs no gain.
4. Take the one that explains the most failures, and of those the plainest.
5. Every combination is tried only up to `_DEPTH` conditions. So longer causes are grown too, a condition at a time, and
   one is taken instead if it has more gain. Otherwise a fault that needs four conditions would be split in pieces.

Failures that no cause explains get what they share, though some passes share it too. That is marked as unsure. So is
one of several causes, if it has no gain, or if it and another could be the pieces of one longer cause.

The constants only bound the work and the length of a line. They are not derived from anything. benchmarks/causes.py
measures how often, with them, planted faults are named exactly.

A set of failures, or of passes, is held as the bits of an integer, so that an intersection is one `&`.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from math import lgamma, log
from typing import NamedTuple

import numpy as np

from cclsweep.analysis.features import ABSENT, MOST_CONDITIONS, Condition, Conditions, FeatureTable
from cclsweep.space.block import Mask

# Every combination of up to this many conditions is tried.
_DEPTH = 3
_MOST_CAUSES = 12
# In one `in (...)`.
_MOST_VALUES = 4
_MOST_RIVALS = 3
_SEEDS = 6
# So many of the widest candidates are widened, and so many of the shortest.
_WIDENED = 8
# A condition is worth adding to a partial explanation if no more than this share of the passes still meet that.
_MOST_PASSES_KEPT = 0.8

# Bit i stands for the i-th failure, or for the i-th pass.
Bits = int


class Cause(NamedTuple):
    """What some of the failures share. With no conditions, nothing sets them apart."""

    conditions: Conditions
    # The failures that it explains, as rows of the table.
    rows: Mask
    # Other causes, as simple as this, that fit the same failures and no pass.
    rivals: Sequence[Conditions]
    is_sure: bool


class _Rank(NamedTuple):
    """The key by which the best cause sorts first: the widest, and of those the plainest."""

    unexplained: int
    values_named: int
    bounds: int
    # Features that some passes lack altogether. Those tell suites apart, more than faults.
    partial_features: int
    # A whole shape separates almost anything, and explains least.
    has_whole_shape: bool
    cost: float


class Search:
    """Explains the failing rows of a table by its passing rows. Any other row may be either."""

    def __init__(self, table: FeatureTable, failing: Mask, passing: Mask) -> None:
        self._table = table
        self._failing = failing
        self._codes_of_failures = {feature: column[failing] for feature, column in table.columns.items()}
        self._codes_of_passes = {feature: column[passing] for feature, column in table.columns.items()}
        self._partial_features = {feature for feature, codes in self._codes_of_passes.items() if ABSENT in codes}
        self._failure_count = int(failing.sum())
        self._pass_count = int(passing.sum())
        self._all_failures: Bits = (1 << self._failure_count) - 1
        self._all_passes: Bits = (1 << self._pass_count) - 1
        self._meeting = cache(self._failures_and_passes_with)

    def causes(self) -> list[Cause]:
        """Returns the causes, which share out all the failures. The last may be the best that can be said of some."""
        # The failures that each explains.
        shares: dict[Conditions, Bits] = {}
        left = self._all_failures
        for conditions in self._without_needless(self._greedy_causes()):
            shares[conditions] = left & self._failures_with(conditions)
            left &= ~shares[conditions]
        found = []
        for conditions, explained in shares.items():
            others = [share for share in [*shares.values(), left] if share and share != explained]
            is_sure = self._is_sure(conditions, explained, others)
            rivals = self._rivals(conditions, explained)
            found.append(Cause(self._table.in_order(conditions), self._rows_of(explained), rivals, is_sure))
        if left:
            found.append(Cause(self._partial_explanation(left), self._rows_of(left), rivals=(), is_sure=False))
        return found

    def _is_sure(self, cause: Conditions, explained: Bits, other_shares: list[Bits]) -> bool:
        if not other_shares:
            return True
        could_be_one = any(not self._passes_with(self._shared_by(explained | share)) for share in other_shares)
        return self._gain(cause, explained) > 0 and not could_be_one

    def _greedy_causes(self) -> list[Conditions]:
        chosen: list[Conditions] = []
        left = self._all_failures
        while left and self._pass_count and len(chosen) < _MOST_CAUSES:
            best = self._best_cause(left)
            if best is None:
                break
            chosen.append(best)
            left &= ~self._failures_with(best)
        return chosen

    def _without_needless(self, causes: list[Conditions]) -> list[Conditions]:
        """Drops each cause that the others cover. An early choice may be a mixture of true causes found after it."""
        kept = list(causes)
        for cause in reversed(causes):
            its_alone = self._failures_with(cause)
            for other in kept:
                if other != cause:
                    its_alone &= ~self._failures_with(other)
            if not its_alone:
                kept.remove(cause)
        return kept

    def _best_cause(self, left: Bits) -> Conditions | None:
        """Returns the best cause for some or all of the failures that are left, if any is credible."""

        def rank(conditions: Conditions) -> _Rank:
            return self._rank(conditions, left)

        candidates = self._candidates(left)
        widest = sorted(candidates, key=rank)[:_WIDENED]
        shortest = sorted(candidates, key=len)[:_WIDENED]
        candidates += [self._widened(conditions, left) for conditions in widest + shortest]
        credible = [conditions for conditions in candidates if self._is_credible(conditions, left)]
        best = min(credible, key=rank, default=None)
        gain_to_beat = max(0.0, self._gain(best, left)) if best else 0.0
        longer = [
            conditions for conditions in self._long_candidates(left) if self._gain(conditions, left) > gain_to_beat
        ]
        return min(longer, key=rank, default=best)

    def _candidates(self, left: Bits) -> list[Conditions]:
        shared = self._shared_by(left)
        found: list[Conditions] = []
        for seed in self._seeds(left):
            found += self._separating([*self._shared_by(seed), *shared])
        return list(dict.fromkeys(found))

    def _long_candidates(self, left: Bits) -> Iterator[Conditions]:
        shared = self._shared_by(left)
        for seed in self._seeds(left):
            # Of conditions that do equally well, the plainest is taken.
            pool = sorted([*shared, *self._shared_by(seed)], key=lambda condition: self._rank((condition,), left))
            grown = self._grown(pool, left)
            if _DEPTH < len(grown) <= MOST_CONDITIONS:
                yield self._widened(grown, left)

    def _grown(self, pool: Sequence[Condition], left: Bits) -> Conditions:
        """Returns conditions from a pool that no pass meets, or none if there are no such.

        Each one added is that with the most information gain, as in Quinlan's FOIL: it keeps many failures, and raises
        their share of the vectors that are kept. Then any that the later ones made needless is dropped.
        """
        chosen: list[Condition] = []
        while passes := self._passes_with(chosen):
            failures = left & self._failures_with(chosen)
            gains = {}
            for condition in pool:
                kept_failures = failures & self._failures_with([condition])
                kept_passes = passes & self._passes_with([condition])
                if kept_passes != passes:
                    rise = _log_share(kept_failures, kept_passes) - _log_share(failures, passes)
                    gains[condition] = kept_failures.bit_count() * rise
            if not gains:
                return ()
            chosen.append(max(gains, key=gains.__getitem__))
        for condition in list(chosen):
            others = [other for other in chosen if other != condition]
            if not self._passes_with(others):
                chosen = others
        return tuple(chosen)

    def _seeds(self, left: Bits) -> list[Bits]:
        """Returns a few of the failures, evenly spaced."""
        places = np.flatnonzero(_to_mask(left, self._failure_count)).tolist()
        stride = max(1, len(places) // _SEEDS)
        return [1 << place for place in places[::stride][:_SEEDS]]

    def _shared_by(self, failures: Bits) -> list[Condition]:
        """Returns the narrowest conditions on each feature that every one of some failures meets."""
        places = np.flatnonzero(_to_mask(failures, self._failure_count))
        found = []
        for feature, column in self._codes_of_failures.items():
            codes = np.unique(column[places]).tolist()
            if ABSENT in codes:
                continue
            found += self._listing(feature, codes)
            if len(codes) > 1:
                found += self._table.bounds(feature, codes)
        return found

    def _listing(self, feature: str, codes: list[int]) -> list[Condition]:
        """Returns the condition that lists some values, unless they are too many or cannot be written."""
        condition = self._table.one_of(feature, tuple(codes)) if 0 < len(codes) <= _MOST_VALUES else None
        return [condition] if condition else []

    def _separating(self, pool: Sequence[Condition]) -> Iterator[Conditions]:
        """Yields the combinations from a pool that no pass meets, and in which every condition is needed.

        They grow by one condition in each round, as in the Apriori algorithm. A combination is tried only if all its
        parts were still open, which means that some pass meets them, and that each of their conditions rules one out.
        """
        useful = [condition for condition in dict.fromkeys(pool) if self._passes_with([condition]) != self._all_passes]
        passes_of = [self._passes_with([condition]) for condition in useful]
        # Each is given by its places in `useful`, in order, with the passes that meet it.
        still_open: dict[tuple[int, ...], Bits] = {(): self._all_passes}
        for _ in range(_DEPTH):
            longer = {}
            for places, passes in still_open.items():
                parts = [places[:drop] + places[drop + 1 :] for drop in range(len(places))]
                for added in range(max(places, default=-1) + 1, len(useful)):
                    if not all((*part, added) in still_open for part in parts):
                        continue
                    remaining = passes & passes_of[added]
                    if not remaining:
                        yield tuple(useful[place] for place in (*places, added))
                    elif remaining != passes and len(places) + 1 < _DEPTH:
                        longer[(*places, added)] = remaining
            still_open = longer

    def _widened(self, conditions: Conditions, left: Bits) -> Conditions:
        """Returns a cause in which each feature may also have any value with which vectors fail and none passes."""
        widened = list(conditions)
        for place, condition in enumerate(conditions):
            if condition.is_bound:
                continue
            feature = condition.feature
            others = widened[:place] + widened[place + 1 :]
            failures = _to_mask(self._failures_with(others) & left, self._failure_count)
            passes = _to_mask(self._passes_with(others), self._pass_count)
            only_failing = np.setdiff1d(
                self._codes_of_failures[feature][failures], self._codes_of_passes[feature][passes]
            )
            codes = [code for code in only_failing.tolist() if code != ABSENT]
            # Two values are too few to suggest a bound.
            options = self._table.bounds(feature, codes) if len(codes) > 2 else []
            for option in options + self._listing(feature, codes):
                if not self._passes_with([*others, option]):
                    widened[place] = option
                    break
        return tuple(widened)

    def _is_credible(self, conditions: Conditions, left: Bits) -> bool:
        explains_all = not left & ~self._failures_with(conditions)
        return explains_all or self._gain(conditions, left) > 0

    def _gain(self, conditions: Conditions, left: Bits) -> float:
        """Returns by how much a cause shortens the description of the failures that are left, in nats."""
        failures = left.bit_count()
        explained = (self._failures_with(conditions) & left).bit_count()
        vectors = failures + self._pass_count
        without_it = _log_choose(vectors, failures)
        with_it = _log_choose(vectors - explained, failures - explained) + self._cost(conditions)
        return without_it - with_it

    def _cost(self, conditions: Conditions) -> float:
        """Returns what it takes to state a cause, in nats: for each condition, which feature and which values."""
        which_feature = log(len(self._table.columns) + 1)
        cost = 0.0
        for condition in conditions:
            which_value = log(self._table.count_values(condition.feature) + 1)
            which_direction = 1 if condition.is_bound else 0
            cost += which_feature + condition.values_named * which_value + which_direction
        return cost

    def _rank(self, conditions: Conditions, left: Bits) -> _Rank:
        return _Rank(
            unexplained=(left & ~self._failures_with(conditions)).bit_count(),
            values_named=sum(condition.values_named for condition in conditions),
            bounds=sum(condition.is_bound for condition in conditions),
            partial_features=sum(condition.feature in self._partial_features for condition in conditions),
            has_whole_shape=any(condition.feature == "shape" for condition in conditions),
            cost=self._cost(conditions),
        )

    def _rivals(self, cause: Conditions, failures: Bits) -> list[Conditions]:
        values_named = self._rank(cause, failures).values_named
        candidates = sorted(self._separating(self._shared_by(failures)), key=lambda rival: self._rank(rival, failures))
        # Two features can give the same text: the sizes that are not whole tiles may be just one size.
        seen = {frozenset(map(str, cause))}
        rivals = []
        for rival in candidates:
            texts = frozenset(map(str, rival))
            if texts not in seen and self._rank(rival, failures).values_named <= values_named:
                seen.add(texts)
                rivals.append(self._table.in_order(rival))
        return rivals[:_MOST_RIVALS]

    def _partial_explanation(self, failures: Bits) -> Conditions:
        """Returns what some failures share that most passes lack."""
        pool = sorted(self._shared_by(failures), key=lambda condition: self._rank((condition,), failures))
        chosen: list[Condition] = []
        passes = self._all_passes
        while pool and passes and len(chosen) <= _DEPTH:
            best = self._most_selective(pool, passes)
            remaining = passes & self._passes_with([best])
            if remaining.bit_count() > _MOST_PASSES_KEPT * passes.bit_count():
                break
            chosen.append(best)
            passes = remaining
        return self._table.in_order(chosen)

    def _most_selective(self, pool: Sequence[Condition], passes: Bits) -> Condition:
        """Returns the first of the conditions that the fewest of some passes meet."""
        return min(pool, key=lambda condition: (passes & self._passes_with([condition])).bit_count())

    def _failures_with(self, conditions: Sequence[Condition]) -> Bits:
        failures = self._all_failures
        for condition in conditions:
            failures &= self._meeting(condition)[0]
        return failures

    def _passes_with(self, conditions: Sequence[Condition]) -> Bits:
        passes = self._all_passes
        for condition in conditions:
            passes &= self._meeting(condition)[1]
        return passes

    def _failures_and_passes_with(self, condition: Condition) -> tuple[Bits, Bits]:
        feature = condition.feature
        holds = np.zeros(len(self._table.values(feature)), bool)
        holds[list(condition.codes)] = True
        return _to_bits(holds[self._codes_of_failures[feature]]), _to_bits(holds[self._codes_of_passes[feature]])

    def _rows_of(self, failures: Bits) -> Mask:
        rows = np.zeros(self._table.size, bool)
        rows[self._failing] = _to_mask(failures, self._failure_count)
        return rows


def _to_bits(mask: Mask) -> Bits:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def _to_mask(bits: Bits, size: int) -> Mask:
    packed = np.frombuffer(bits.to_bytes(size // 8 + 1, "little"), np.uint8)
    return np.unpackbits(packed, count=size, bitorder="little").astype(bool)


def _log_share(failures: Bits, passes: Bits) -> float:
    return log(failures.bit_count() / (failures.bit_count() + passes.bit_count()))


def _log_choose(total: int, chosen: int) -> float:
    return lgamma(total + 1) - lgamma(chosen + 1) - lgamma(total - chosen + 1)
