"""A feature table holds the params of many vectors as small numbers, so that sets of vectors are quick to describe."""

from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cclsweep.space.block import Mask
from cclsweep.space.grouping import Codes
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
