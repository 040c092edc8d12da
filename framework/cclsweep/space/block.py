"""A block holds many vectors, column by column, so that a formula runs once for each distinct input.

This module finds the rows that are alike in some columns of codes. It sorts only as a last resort.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from math import prod
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cclsweep.space.formula import Formula, Namespace

Codes = NDArray[np.integer[Any]]

# Up to this many keys, to look for each is quicker than to go through the rows.
_FEW_KEYS = 12


class Grouping(NamedTuple):
    """A grouping has a sample row of each group, and each row's index among those samples."""

    samples: Codes
    codes: Codes


def narrow(codes: Codes) -> Codes:
    """Returns codes in the smallest signed type that holds them. Arithmetic on that is several times as quick."""
    return codes.astype(_type_for(int(codes.max(initial=0))), copy=False)


def _type_for(largest: int) -> np.dtype[Any]:
    return np.min_scalar_type(-largest - 1)


def distinct(columns: Iterable[Codes], size: int) -> Grouping:
    """Returns a group for each distinct combination."""
    counted = [(int(codes.max(initial=0)) + 1, codes) for codes in columns]
    if prod(radix for radix, _ in counted) > _largest_table(size):
        # A column of many values often decides the others, which then add nothing.
        counted.sort(key=lambda each: -each[0])
    (bound, keys), *others = counted or [(1, np.zeros(size, np.int8))]
    for radix, codes in others:
        if bound * radix > _largest_table(size):
            samples, keys = _by_key(keys, bound)
            bound = len(samples)
            if np.array_equal(codes.take(samples).take(keys), codes):
                continue
        kind = _type_for(bound := bound * radix)
        keys = keys.astype(kind, copy=False) * kind.type(radix) + codes.astype(kind, copy=False)
    return _by_key(keys, bound)


def present(codes: Codes, bound: int) -> Codes:
    """Returns the distinct codes, in order. Each is less than `bound`."""
    if bound <= _FEW_KEYS:
        return np.array([code for code in range(bound) if (codes == code).any()], np.intp)
    seen = np.zeros(bound, bool)
    seen[codes.astype(np.intp)] = True
    return np.flatnonzero(seen)


def _largest_table(size: int) -> int:
    return 4 * size + 1024


def _by_key(keys: Codes, bound: int) -> Grouping:
    if bound > _largest_table(len(keys)):
        ordered = np.unique(keys)  # asking it for the inverse too takes twice as long
        keys, bound = np.searchsorted(ordered, keys), len(ordered)
    if bound <= _FEW_KEYS < len(keys):
        sample = np.array([(keys == key).argmax() for key in range(bound)])
        sample[keys.take(sample) != np.arange(bound)] = -1
    else:
        sample = np.full(bound, -1, np.int32)
        sample[keys := keys.astype(np.intp, copy=False)] = np.arange(len(keys), dtype=np.int32)
    found = np.flatnonzero(sample >= 0)
    numbers = np.zeros(bound, _type_for(len(found)))
    numbers[found] = np.arange(len(found))
    return Grouping(
        sample[found], keys.astype(numbers.dtype, copy=False) if len(found) == bound else numbers.take(keys)
    )


Mask = NDArray[np.bool_]


class Column(NamedTuple):
    """A column holds one name's values: row i has values[codes[i]]."""

    codes: Codes
    values: Sequence[Any]

    @classmethod
    def constant(cls, value: Any, size: int) -> "Column":
        return cls(_zeros(size), [value])

    def take(self, rows: Codes) -> "Column":
        return Column(_zeros(len(rows)) if len(self.values) == 1 else self.codes.take(rows), self.values)

    def repeated(self, times: int) -> "Column":
        """Returns this column with each row so many times over."""
        return Column(self.codes.repeat(times), self.values)

    def at(self, rows: Codes) -> Sequence[Any]:
        """Returns the values of some rows."""
        codes = self.codes.take(rows).tolist()
        return itemgetter(*codes)(self.values) if len(codes) > 1 else [self.values[code] for code in codes]

    def truth(self) -> Mask:
        return np.array([bool(value) for value in self.values], bool).take(self.codes)

    def interned(self) -> "Column":
        seen: dict[Any, int] = {}
        codes = [seen.setdefault(value, len(seen)) for value in self.values]
        if len(seen) == 1:
            return Column.constant(self.values[0], len(self.codes))
        return self if len(seen) == len(codes) else Column(narrow(np.array(codes)).take(self.codes), list(seen))


@lru_cache(maxsize=8)
def _zeros(size: int) -> Codes:
    return np.broadcast_to(np.int8(0), size)


class Block:
    """A block is some vectors, with each name that is worked out from their axes kept once it has been read.

    Blocks that have some columns in `common` share all that follows from those alone.
    """

    def __init__(
        self, size: int, columns: Mapping[str, Column], namespace: Namespace, common: "Block | None" = None
    ) -> None:
        self.size = size
        self.columns: dict[str, Column] = {**(common.columns if common else {}), **columns}
        self.namespace = namespace
        self._common, self._is_own = common, dict.fromkeys(columns, True)
        self._derived: dict[str, Column] = {}
        # Many formulas read the same few columns. Those are kept, so that no others can be given their ids.
        self._groupings: dict[frozenset[int], tuple[object, Grouping]] = {}

    @classmethod
    def of(cls, values: Mapping[str, Any], namespace: Namespace) -> "Block":
        return cls(1, {name: Column.constant(value, 1) for name, value in values.items()}, namespace)

    def take(self, rows: Codes) -> "Block":
        """Returns a block of its own, made of some of these rows."""
        return Block(len(rows), {name: column.take(rows) for name, column in self.columns.items()}, self.namespace)

    def column(self, name: str) -> Column:
        return self.columns[name] if name in self.namespace.shadowed else self.known(name)

    def map(self, formula: Formula) -> Column:
        """Returns the formula's value for each row."""
        return self._apply(formula, [self.column(read) for read in formula.reads])

    def known(self, name: str) -> Column:
        """Returns a name as derived names read it. A helper axis never stands for a field there."""
        if name not in self.namespace.derived:
            return self._declared(name)
        if self._common and not self._follows_own(name):
            return self._common.known(name)
        if name not in self._derived:
            formula = self.namespace.derived[name]
            if formula.narrowed:
                formula = formula.narrowed(self.known(formula.reads[0]).values)
            inputs = [self._declared(read) if read == name else self.known(read) for read in formula.reads]
            self._derived[name] = self._apply(formula, inputs).interned()
        return self._derived[name]

    def grouped_by(self, inputs: Sequence[Column]) -> Grouping:
        """Returns the groups of rows that are alike in some columns."""
        varying = {id(column.codes): column.codes for column in inputs if len(column.values) > 1}
        if (key := frozenset(varying)) not in self._groupings:
            if self._common and self._common._has_all(key):
                return self._groupings.setdefault(key, (varying, self._common.grouped_by(inputs)))[1]
            whole = Grouping(_zeros(min(self.size, 1)), _zeros(self.size))
            grouping = distinct(varying.values(), self.size) if varying else whole
            self._groupings[key] = varying, grouping
            self._groupings.setdefault(frozenset([id(grouping.codes)]), (None, grouping))
        return self._groupings[key][1]

    def _follows_own(self, name: str) -> bool:
        """Returns whether a name is, or is worked out from, a column that is not common."""
        if name not in self._is_own:
            formula = self.namespace.derived.get(name)
            self._is_own[name] = any(map(self._follows_own, {*formula.reads} - {name} if formula else ()))
        return self._is_own[name]

    def _has_all(self, ids_of_codes: frozenset[int]) -> bool:
        return ids_of_codes <= {id(column.codes) for column in (*self.columns.values(), *self._derived.values())}

    def _declared(self, name: str) -> Column:
        declared = None if name in self.namespace.shadowed else self.columns.get(name)
        return declared or Column.constant(self.namespace.fallback(name), self.size)

    def _apply(self, formula: Formula, inputs: Sequence[Column]) -> Column:
        samples, codes = self.grouped_by(inputs)
        return Column(codes, values_at(samples, formula, inputs))


def values_at(rows: Codes, formula: Formula, inputs: Sequence[Column]) -> list[Any]:
    """Returns a formula's value for each of some rows of its inputs."""
    arguments = [[*column.values] * len(rows) if len(column.values) == 1 else column.at(rows) for column in inputs]
    return formula.each(arguments) if arguments else [formula()]
