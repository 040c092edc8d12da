"""This module finds the fewest and simplest causes that set some failures apart from the vectors that passed.

A cause is up to three conditions that no pass meets. Every failure meets its true cause, so the candidates are the
combinations of one failure's own values. The best is that which shortens the description of the failures most: what
it explains, less what it takes to state. Sets of rows are held as the bits of an integer.

A feature table holds the params of many vectors as small numbers, so that sets of vectors are quick to describe.
"""

from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, reduce
from math import lgamma, log
from operator import and_
from typing import Any, NamedTuple

import numpy as np

from cclsweep.space.block import Codes, Mask
from cclsweep.space.values import show
from cclsweep.text import clip

# This is the code of a vector that lacks a feature.
ABSENT = 0


def features(params: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yields the params, hashable, and for a shape the traits that ttnn's code paths turn on."""
    for name, value in params.items():
        yield name, show(value) if isinstance(value, (list, dict)) else value
    shape = params.get("shape")
    if isinstance(shape, list) and len(shape) >= 2 and all(type(size) is int for size in shape):
        yield "rank", len(shape)
        for back in (-1, -2):
            yield f"shape[{back}]", shape[back]
            yield f"shape[{back}] in whole tiles", shape[back] % 32 == 0


class Condition(NamedTuple):
    """A condition says that a feature has one of some values, or is at least or at most a number."""

    feature: str
    operator: str  # "=", ">=" or "<="
    values: tuple[Any, ...]

    def holds(self, value: Any) -> bool:
        if self.operator == "=":
            return value in self.values
        is_number = type(value) in (int, float)
        return is_number and bool(value >= self.values[0] if self.operator == ">=" else value <= self.values[0])

    def __str__(self) -> str:
        texts = sorted(clip(show(value), 60) for value in self.values)
        return f"{self.feature} in ({', '.join(texts)})" if texts[1:] else f"{self.feature}{self.operator}{texts[0]}"


def in_words(conditions: Sequence[Condition]) -> str:
    """Returns some conditions as in "a=1, b=2 and c=3"."""
    *others, last = map(str, conditions)
    return f"{', '.join(others)} and {last}" if others else last


def meets(params: Mapping[str, Any], conditions: Iterable[Condition]) -> bool:
    """Returns whether a vector meets all of some conditions."""
    own = dict(features(params))
    return all(each.feature in own and each.holds(own[each.feature]) for each in conditions)


class FeatureTable:
    """A feature table has a row for each vector, and for each feature a column of codes."""

    def __init__(self, rows: Iterable[Mapping[str, Any]]) -> None:
        codes: dict[str, dict[Any, int]] = {}
        columns: dict[str, array[int]] = {}
        self.size = 0
        for params in rows:
            for name, value in dict(features(params)).items():
                if name not in codes:
                    codes[name], columns[name] = {}, array("i")
                column, known = columns[name], codes[name]
                if len(column) < self.size:
                    column.extend([ABSENT] * (self.size - len(column)))
                column.append(known.setdefault(value, len(known) + 1))
            self.size += 1
        # A value's code is one more than its place here.
        self.values = {name: list(known) for name, known in codes.items()}
        self.columns: dict[str, Codes] = {
            name: np.pad(np.asarray(column), (0, self.size - len(column))) for name, column in columns.items()
        }

    def equality(self, feature: str, code: int) -> Condition:
        """Returns the condition that a feature has the value with some code."""
        return Condition(feature, "=", (self.values[feature][code - 1],))

    def rows_with(self, conditions: Iterable[Condition]) -> Mask:
        """Returns which rows meet all of some conditions."""
        found = np.ones(self.size, bool)
        for each in conditions:
            found &= np.array([False, *map(each.holds, self.values[each.feature])])[self.columns[each.feature]]
        return found

    def in_order(self, conditions: Iterable[Condition]) -> tuple[Condition, ...]:
        """Returns some conditions in the order of their columns."""
        names = list(self.columns)
        return tuple(sorted(conditions, key=lambda each: names.index(each.feature)))


_MOST_CONDITIONS, _MOST_CAUSES, _MOST_VALUES, _MOST_RIVALS = 3, 12, 4, 3
_SEEDS, _WIDENED = 6, 8
Conditions = tuple[Condition, ...]


class Cause(NamedTuple):
    """A cause is what some of the failures share. With no conditions, nothing sets them apart."""

    conditions: Conditions
    rows: Mask
    # Other causes, as simple as this, that fit the same failures and no pass.
    rivals: Sequence[Conditions] = ()


def _bits(rows: Mask) -> int:
    return int.from_bytes(np.packbits(rows, bitorder="little").tobytes(), "little")


def _ways(total: int, chosen: int) -> float:
    return lgamma(total + 1) - lgamma(chosen + 1) - lgamma(total - chosen + 1)


class Search:
    """A search explains the failing rows of a table by its passing rows. Any other row may be either."""

    def __init__(self, table: FeatureTable, failing: Mask, passing: Mask) -> None:
        self._table, self._failing, self._passing = table, failing, passing
        self._failed = {name: column[failing] for name, column in table.columns.items()}
        self._passed = {name: column[passing] for name, column in table.columns.items()}
        self._failures, self._passes = int(failing.sum()), int(passing.sum())
        self._met = cache(self._meeting)

    def causes(self) -> list[Cause]:
        """Returns the causes, which share out all the failures. The last may be the best that can be said of some."""
        chosen: list[Conditions] = []
        left = (1 << self._failures) - 1
        while left and self._passes and len(chosen) < _MOST_CAUSES and (best := self._best(left)):
            chosen.append(best)
            left &= ~self._covered(best)
        for each in chosen[::-1]:
            # An early choice may have been a mixture of the true causes that were found after it.
            if not self._covered(each) & ~reduce(int.__or__, (self._covered(o) for o in chosen if o != each), 0):
                chosen.remove(each)
        found, unexplained = [], self._failing.copy()
        for each in chosen:
            rows = unexplained & self._table.rows_with(each)
            found.append(Cause(self._table.in_order(each), rows, self._rivals(each, _bits(rows[self._failing]))))
            unexplained &= ~rows
        return found + ([Cause(self._best_effort(left), unexplained)] if left else [])

    def _meeting(self, condition: Condition) -> tuple[int, int]:
        """Returns the failures and the passes that meet a condition."""
        name = condition.feature
        by_code = np.array([False, *map(condition.holds, self._table.values[name])])
        return _bits(by_code[self._failed[name]]), _bits(by_code[self._passed[name]])

    def _covered(self, conditions: Conditions) -> int:
        return reduce(and_, (self._met(each)[0] for each in conditions), (1 << self._failures) - 1)

    def _passes_with(self, conditions: Conditions) -> int:
        return reduce(and_, (self._met(each)[1] for each in conditions), (1 << self._passes) - 1)

    def _rows(self, bits: int, size: int) -> Mask:
        packed = np.frombuffer(bits.to_bytes(size // 8 + 1, "little"), np.uint8)
        return np.unpackbits(packed, count=size, bitorder="little").astype(bool)

    def _cost(self, conditions: Conditions) -> float:
        """Returns how much it takes to state a cause. A whole shape separates almost anything, and explains least."""
        features, values = log(len(self._table.columns) + 1), self._table.values
        return sum(
            features + len(each.values) * log(len(values[each.feature]) + 1) + (each.operator != "=")
            for each in conditions
        )

    def _gain(self, conditions: Conditions, left: int) -> float:
        failures, explained = left.bit_count(), (self._covered(conditions) & left).bit_count()
        total = failures + self._passes
        return _ways(total, failures) - _ways(total - explained, failures - explained) - self._cost(conditions)

    def _rank(self, conditions: Conditions, left: int) -> tuple[int, int, int, int, bool, float]:
        """Returns the key by which the best cause sorts first: the widest, and of those the plainest."""
        partial = sum(not self._passed[each.feature].all() for each in conditions)
        size = sum(len(each.values) for each in conditions)
        loose = sum(each.operator != "=" for each in conditions)
        is_whole_shape = any(each.feature == "shape" for each in conditions)
        return (
            -(self._covered(conditions) & left).bit_count(),
            size,
            loose,
            partial,
            is_whole_shape,
            self._cost(conditions),
        )

    def _best(self, left: int) -> Conditions | None:
        rows = np.flatnonzero(self._rows(left, self._failures))
        seeds, shared = rows[:: max(1, len(rows) // _SEEDS)][:_SEEDS], self._shared(left)
        found = {each: None for seed in seeds for each in self._separating([*self._values_of(seed), *shared])}
        widest = sorted(found, key=lambda each: self._rank(each, left))[:_WIDENED]
        simplest = sorted(found, key=len)[:_WIDENED]
        found |= {self._widened(each, left): None for each in (*widest, *simplest)}
        # What explains all that is left needs no more evidence. A part of it might be chance.
        credible = [each for each in found if self._gain(each, left) > 0 or not left & ~self._covered(each)]
        return min(credible, key=lambda each: self._rank(each, left), default=None)

    def _values_of(self, failure: int) -> Iterator[Condition]:
        for name, column in self._failed.items():
            if column[failure] != ABSENT:
                yield self._table.equality(name, column[failure])

    def _shared(self, failures: int) -> list[Condition]:
        """Returns all that every one of some failures meets."""
        rows, found = self._rows(failures, self._failures), []
        for name, column in self._failed.items():
            if ABSENT not in (codes := np.unique(column[rows])):
                values = tuple(self._table.values[name][code - 1] for code in codes)
                found += [Condition(name, "=", values)] if len(values) <= _MOST_VALUES else []
                if values[1:] and all(type(value) in (int, float) for value in values):
                    found += [Condition(name, ">=", (min(values),)), Condition(name, "<=", (max(values),))]
        return found

    def _separating(self, pool: Sequence[Condition]) -> Iterator[Conditions]:
        """Yields the combinations from a pool that no pass meets, and in which every condition is needed."""
        everyone = (1 << self._passes) - 1
        telling = [each for each in dict.fromkeys(pool) if self._met(each)[1] != everyone]
        passes = [self._met(each)[1] for each in telling]
        level: dict[tuple[int, ...], int] = {(): everyone}
        for size in range(1, _MOST_CONDITIONS + 1):
            longer = {}
            for chosen, meeting in level.items():
                for at in range(chosen[-1] + 1 if chosen else 0, len(telling)):
                    if all((*chosen[:drop], *chosen[drop + 1 :], at) in level for drop in range(size - 1)):
                        if not (rest := meeting & passes[at]):
                            yield tuple(telling[each] for each in (*chosen, at))
                        elif rest != meeting and size < _MOST_CONDITIONS:
                            longer[(*chosen, at)] = rest
            level = longer

    def _widened(self, conditions: Conditions, left: int) -> Conditions:
        """Returns a cause in which each feature may also have any value with which vectors fail and none passes."""
        for at, (name, operator, _) in enumerate(conditions):
            others, values = (*conditions[:at], *conditions[at + 1 :]), self._table.values[name]
            failed = self._failed[name][self._rows(self._covered(others) & left, self._failures)]
            passed = self._passed[name][self._rows(self._passes_with(others), self._passes)]
            bad = tuple(values[code - 1] for code in np.setdiff1d(failed, passed) if code != ABSENT)
            options = [Condition(name, "=", bad)] if len(bad) <= _MOST_VALUES else []
            if bad[2:] and all(type(value) in (int, float) for value in bad):
                options[:0] = [Condition(name, ">=", (min(bad),)), Condition(name, "<=", (max(bad),))]
            if operator == "=" and (pure := [each for each in options if not self._passes_with((*others, each))]):
                conditions = (*others[:at], pure[0], *others[at:])
        return conditions

    def _rivals(self, cause: Conditions, failures: int) -> list[Conditions]:
        size, own = self._rank(cause, failures)[1], set(cause)
        rivals = (each for each in self._separating(self._shared(failures)) if set(each) != own)
        plain = (each for each in rivals if self._rank(each, failures)[1] <= size)
        return list(
            map(self._table.in_order, sorted(plain, key=lambda each: self._rank(each, failures))[:_MOST_RIVALS])
        )

    def _best_effort(self, failures: int) -> Conditions:
        """Returns what the failures share that most passes lack."""
        chosen: Conditions = ()
        pool = sorted(self._shared(failures), key=lambda each: self._rank((each,), failures))
        while pool and len(chosen) <= _MOST_CONDITIONS and (before := self._passes_with(chosen).bit_count()):
            best = min(pool, key=lambda each: self._passes_with((*chosen, each)).bit_count())
            if self._passes_with((*chosen, best)).bit_count() > 0.8 * before:
                break
            chosen = (*chosen, best)
        return self._table.in_order(chosen)
