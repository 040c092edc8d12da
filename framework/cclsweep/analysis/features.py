"""The params of many vectors as columns of small numbers, and the --where conditions that pick rows out of them.

A feature is a column. Each param is one, and a shape adds those that ttnn's code paths turn on: its rank, its last two
sizes, and whether each of those is a whole number of tiles.

A condition is a comparison of space/where.py, so whatever is said with conditions can be pasted into `run --where`.
That has three consequences:

- The language has no arithmetic. "Not whole tiles" is written as the list of such sizes: `shape[-1] in (40, 70)`.
- --where reads every field of a collective, but a result shows only those that its suite set. The table fills in the
  rest, or `burst=1` would seem to leave out the vectors that never mention `burst`.
- A value that cannot be written, such as a text with a line break, has no condition.
"""

from array import array
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from cclsweep.cases import registry
from cclsweep.cases.derived import namespace
from cclsweep.cases.tensors import TILE
from cclsweep.errors import SweepError
from cclsweep.machines.machine import T3000, find_machine
from cclsweep.space import where
from cclsweep.space.block import Block, Codes, Column, Mask
from cclsweep.space.values import Value, plain, show

# The code of a vector that lacks a feature. The code of any value is its place in `values`.
ABSENT = 0
# No expression has more conditions than this, so each may have this share of the length that --where allows.
MOST_CONDITIONS = 6
_LONGEST_CONDITION = where.MAX_LENGTH // MOST_CONDITIONS - len(" and ")
_IN_TILES = " in whole tiles"
# A result that shows all these is a collective's.
_OF_A_COLLECTIVE = ("op", "mesh", "num_devices", "fabric", "api")


@dataclass(frozen=True)
class Condition(where.Comparison):
    """A --where comparison that a `FeatureTable` has made. It prints as it is typed."""

    # The column that it was made from, and the codes there that meet it.
    feature: str
    codes: tuple[int, ...] = field(compare=False)

    @property
    def subject(self) -> str:
        """What it compares, such as `dtype` or `shape[-1]`."""
        return self.name if self.index is None else f"{self.name}[{self.index}]"

    @property
    def is_bound(self) -> bool:
        return self.operator != "in"

    @property
    def is_about_tiles(self) -> bool:
        return self.feature.endswith(_IN_TILES)

    @property
    def values_named(self) -> int:
        """How many values it takes to state. "Not whole tiles" is one, however many sizes spell it."""
        return 1 if self.is_bound else len(self.codes)

    def __str__(self) -> str:
        if self.is_bound:
            return f"{self.subject}{self.operator}{self.operands[0]}"
        if len(self.operands) == 1:
            return f"{self.subject}={where.quoted(self.operands[0])}"
        return f"{self.subject} in ({', '.join(map(_as_list_item, self.operands))})"


Conditions = tuple[Condition, ...]


def _as_list_item(operand: str) -> str:
    text = where.quoted(operand)
    return f"'{text}'" if text == operand and "," in text else text


def expression(conditions: Iterable[Condition]) -> str:
    """Returns the --where expression that asks for all of some conditions."""
    return " and ".join(map(str, conditions))


def any_of(alternatives: Iterable[Conditions]) -> str:
    """Returns the --where expression that asks for any one of some alternatives."""
    return " or ".join(map(expression, alternatives))


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


class _Codebook:
    """Gives each distinct value of a feature a code."""

    def __init__(self) -> None:
        self.values: list[Value] = [None]  # The place of ABSENT.
        self._codes: dict[Hashable, int] = {}

    def code_of(self, value: Value) -> int:
        # By its repr, a list can be looked up, and True is not taken for 1.
        key = value if type(value) is int else repr(value)
        code = self._codes.get(key)
        if code is None:
            code = self._codes[key] = len(self.values)
            self.values.append(value)
        return code


class FeatureTable:
    """A row for each vector, and a column of codes for each feature.

    `machine` is where the vectors ran. Any of `fields` gets a column, even if no vector shows it.
    """

    def __init__(
        self, rows: Iterable[Mapping[str, Value]], machine: str = T3000.name, fields: Iterable[str] = ()
    ) -> None:
        self.size = 0
        self.columns: dict[str, Codes] = {}
        self._codebooks: dict[str, _Codebook] = {}
        # For the features of a shape: the name and the index by which --where reads them.
        self._subjects: dict[str, tuple[str, int]] = {}
        self.one_of = cache(self._one_of)
        self._read(rows)
        for name in fields:
            if name not in self.columns and name in registry.current().fields:
                self.columns[name] = np.full(self.size, ABSENT, np.int32)
                self._codebooks[name] = _Codebook()
        is_collective = np.ones(self.size, bool)
        for name in _OF_A_COLLECTIVE:
            is_collective &= self.columns.get(name, ABSENT) != ABSENT
        # An op or a machine of another project is unknown here, and so are its defaults.
        with suppress(SweepError):
            self._add_unsaid_fields(np.flatnonzero(is_collective), machine)
        if "shape" in self.columns:
            self._add_features_of_shapes(is_collective)

    def values(self, feature: str) -> Sequence[Value]:
        """Returns a feature's values, by code."""
        return self._codebooks[feature].values

    def count_values(self, feature: str) -> int:
        return len(self.values(feature)) - 1

    def _read(self, rows: Iterable[Mapping[str, Value]]) -> None:
        columns: dict[str, array[int]] = {}
        for params in rows:
            for name, value in params.items():
                if name not in columns:
                    columns[name] = array("i")
                    self._codebooks[name] = _Codebook()
                column = columns[name]
                if len(column) < self.size:
                    column.extend([ABSENT] * (self.size - len(column)))
                column.append(self._codebooks[name].code_of(value))
            self.size += 1
        for name, column in columns.items():
            self.columns[name] = np.pad(np.asarray(column), (0, self.size - len(column)), constant_values=ABSENT)

    def _add_unsaid_fields(self, collectives: Codes, machine: str) -> None:
        """Gives each collective the value that it ran with, for the fields that have a column."""
        known = registry.current()
        fields = [name for name in self.columns if name in known.fields]
        with_gaps = [name for name in fields if ABSENT in self.columns[name][collectives]]
        if not with_gaps:
            return
        declared = {}
        for name in fields:
            used, codes = np.unique(self.columns[name][collectives], return_inverse=True)
            values = [self._as_declared(name, code) for code in used]
            declared[name] = Column(codes, values)
        block = Block(len(collectives), declared, namespace(find_machine(machine, known.machines)))
        for name in with_gaps:
            column = block.column(name)
            codes = np.array([self._codebooks[name].code_of(plain(value)) for value in column.values])
            self.columns[name][collectives] = codes[column.codes]

    def _as_declared(self, name: str, code: int) -> Value:
        known = registry.current()
        return known.defaults[name] if code == ABSENT else known.parse(name, self.values(name)[code])

    def _add_features_of_shapes(self, is_collective: Mask) -> None:
        shapes = {code: value for code, value in enumerate(self.values("shape")) if _is_shape(value)}
        # --where has `rank` only for a collective.
        if is_collective.any() and "rank" not in self.columns:
            self._derive("rank", {code: len(shape) for code, shape in shapes.items()})
            self.columns["rank"][~is_collective] = ABSENT
        for index in (-1, -2):
            subject = f"shape[{index}]"
            sizes = {code: shape[index] for code, shape in shapes.items()}
            self._derive(subject, sizes)
            self._derive(subject + _IN_TILES, {code: size % TILE == 0 for code, size in sizes.items()})
            self._subjects[subject] = self._subjects[subject + _IN_TILES] = ("shape", index)

    def _derive(self, feature: str, by_code_of_shape: Mapping[int, Value]) -> None:
        codebook = self._codebooks[feature] = _Codebook()
        codes = np.full(len(self.values("shape")), ABSENT, np.int32)
        for code, value in by_code_of_shape.items():
            codes[code] = codebook.code_of(value)
        self.columns[feature] = codes[self.columns["shape"]]

    def _one_of(self, feature: str, codes: tuple[int, ...]) -> Condition | None:
        """Returns the condition that a feature has one of some codes, or None if --where cannot say that."""
        values = [self.values(feature)[code] for code in codes]
        if feature.endswith(_IN_TILES):
            sizes = self.values(feature.removesuffix(_IN_TILES))[1:]
            values = [size for size in sizes if (size % TILE == 0) in values]
        values.sort(key=None if all(map(_is_number, values)) else show)
        return self._condition(feature, "in", values, codes)

    def bounds(self, feature: str, codes: Iterable[int]) -> list[Condition]:
        """Returns "at least the least" and "at most the greatest" of some values, if they are all numbers."""
        values = self.values(feature)
        numbers = [values[code] for code in codes]
        if not all(map(_is_number, numbers)):
            return []
        least = min(numbers)
        greatest = max(numbers)
        by_code = {code: value for code, value in enumerate(values) if _is_number(value)}
        found = [
            self._condition(feature, ">=", [least], [code for code in by_code if by_code[code] >= least]),
            self._condition(feature, "<=", [greatest], [code for code in by_code if by_code[code] <= greatest]),
        ]
        return [condition for condition in found if condition]

    def _condition(self, feature: str, operator: str, values: list[Value], codes: Iterable[int]) -> Condition | None:
        """Returns a condition, if its text reads back as the same comparison."""
        name, index = self._subjects.get(feature, (feature, None))
        operands = tuple(map(show, values))
        condition = Condition(name, index, operator, operands, feature, tuple(codes))
        text = str(condition)
        if len(text) > _LONGEST_CONDITION or not text.isprintable():
            return None
        try:
            reads_back = where.parse(text) == where.Comparison(name, index, operator, operands)
        except SweepError:
            return None
        return condition if reads_back and replace(condition, index=None).holds(values[0]) else None

    def rows_with(self, conditions: Iterable[Condition]) -> Mask:
        """Returns the rows that --where would select for all of some conditions, which may be another table's."""
        found = np.ones(self.size, bool)
        for condition in conditions:
            if condition.subject not in self.columns:
                return np.zeros(self.size, bool)
            # The column of `shape[-1]` holds the sizes themselves.
            holds = np.array(list(map(replace(condition, index=None).holds, self.values(condition.subject))))
            holds[ABSENT] = False
            found &= holds[self.columns[condition.subject]]
        return found

    def in_order(self, conditions: Iterable[Condition]) -> Conditions:
        """Returns some conditions in the order of their columns."""
        features = list(self.columns)
        return tuple(sorted(conditions, key=lambda condition: features.index(condition.feature)))


def _is_shape(value: Value) -> bool:
    return isinstance(value, list) and len(value) >= 2 and all(type(size) is int for size in value)
