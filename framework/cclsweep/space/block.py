"""A block holds many vectors, column by column, so that a formula runs once for each distinct input."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cclsweep.space.formula import Formula, Namespace

Codes = NDArray[np.integer[Any]]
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

    def truth(self) -> Mask:
        return np.array([bool(value) for value in self.values], bool).take(self.codes)

    def interned(self) -> "Column":
        seen: dict[Any, int] = {}
        codes = [seen.setdefault(value, len(seen)) for value in self.values]
        if len(seen) == 1:
            return Column.constant(self.values[0], len(self.codes))
        return self if len(seen) == len(codes) else Column(narrow(np.array(codes)).take(self.codes), list(seen))


def narrow(codes: Codes) -> Codes:
    """Returns codes in the smallest signed type that holds them."""
    return codes.astype(np.min_scalar_type(-int(codes.max(initial=0)) - 1))


@lru_cache(maxsize=8)
def _zeros(size: int) -> Codes:
    return np.broadcast_to(np.int32(0), size)


def combine(columns: Iterable[Codes], size: int) -> tuple[Codes, int]:
    """Returns a key for each row, equal where the rows are, and a bound on the keys that is near `size`."""
    keys, bound = _zeros(size), 1
    for codes in columns:
        radix = int(codes.max(initial=0)) + 1
        if bound * radix >= 2**62:
            keys, bound = _renumber(keys)
        # The narrow type is several times as quick.
        kind = np.int32 if bound * radix < 2**31 else np.int64
        keys = codes if bound == 1 else np.add(np.multiply(keys, radix, dtype=kind), codes, dtype=kind)
        bound *= radix
    return _renumber(keys) if bound > 4 * size + 1024 else (keys, bound)


def _renumber(keys: Codes) -> tuple[Codes, int]:
    found, renumbered = np.unique(keys, return_inverse=True)
    return renumbered, len(found)


def distinct(columns: Iterable[Codes], size: int) -> tuple[Codes, Codes]:
    """Returns a sample row for each distinct combination, and each row's index among those samples."""
    keys, bound = combine(columns, size)
    places, sample = keys.astype(np.intp, copy=False), np.full(bound, -1)
    sample[places] = np.arange(size)
    present = np.flatnonzero(sample >= 0)
    if len(present) == bound:
        return sample, keys
    numbers = np.zeros(bound, np.int32)
    numbers[present] = np.arange(len(present))
    return sample[present], numbers.take(places)


class Block:
    """A block is some vectors, with each name that is worked out from their axes kept once it has been read."""

    def __init__(self, size: int, columns: Mapping[str, Column], namespace: Namespace) -> None:
        self.size = size
        self.columns = dict(columns)
        self.namespace = namespace
        self._derived: dict[str, Column] = {}
        self._groupings = _Groupings(size)

    @classmethod
    def of(cls, values: Mapping[str, Any], namespace: Namespace) -> "Block":
        return cls(1, {name: Column.constant(value, 1) for name, value in values.items()}, namespace)

    def take(self, rows: Codes) -> "Block":
        """Returns a block of its own, made of some of these rows."""
        return Block(len(rows), {name: column.take(rows) for name, column in self.columns.items()}, self.namespace)

    def column(self, name: str) -> Column:
        return self.columns[name] if name in self.namespace.shadowed else self._known(name)

    def map(self, formula: Formula) -> Column:
        """Returns the formula's value for each row."""
        return _apply(formula, [self.column(read) for read in formula.reads], self._groupings)

    def _known(self, name: str) -> Column:
        if name not in self.namespace.derived:
            return self._declared(name)
        if name not in self._derived:
            formula = self.namespace.derived[name]
            if formula.narrowed:
                formula = formula.narrowed(self._known(formula.reads[0]).values)
            inputs = [self._declared(read) if read == name else self._known(read) for read in formula.reads]
            self._derived[name] = _apply(formula, inputs, self._groupings).interned()
        return self._derived[name]

    def _declared(self, name: str) -> Column:
        declared = None if name in self.namespace.shadowed else self.columns.get(name)
        return declared or Column.constant(self.namespace.fallback(name), self.size)


class Part:
    """A part is some rows of a block. It shares what the block has worked out, and works out costly names itself."""

    def __init__(self, block: Block, rows: Codes | None = None, known: Mapping[str, Column] | None = None) -> None:
        self.rows = np.arange(block.size) if rows is None else rows
        self._block, self._columns = block, dict(known or {})
        self._groupings = _Groupings(len(self.rows))

    def where(self, kept: Mask) -> "Part":
        """Returns the part that is left of this one."""
        if kept.all():
            return self
        places = np.flatnonzero(kept)
        known = {name: column.take(places) for name, column in self._columns.items() if self._is_costly(name)}
        return Part(self._block, self.rows.take(places), known)

    def map(self, formula: Formula) -> Column:
        """Returns the formula's value for each of its rows."""
        return _apply(formula, [self._column(read) for read in formula.reads], self._groupings)

    def _column(self, name: str) -> Column:
        if name not in self._columns:
            if not self._is_costly(name):
                self._columns[name] = self._block.column(name).take(self.rows)
            else:
                formula = self._block.namespace.derived[name]
                inputs = [self._block._known(read).take(self.rows) for read in formula.reads]
                self._columns[name] = _apply(formula, inputs, self._groupings).interned()
        return self._columns[name]

    def _is_costly(self, name: str) -> bool:
        formula = self._block.namespace.derived.get(name)
        return bool(formula and formula.is_costly)


class _Groupings:
    """These are the ways in which sets of columns group some rows. Many formulas read the same few columns."""

    def __init__(self, size: int) -> None:
        self._size = size
        # The columns are kept, so that no others can be given their ids.
        self._known: dict[frozenset[int], tuple[object, tuple[Codes, Codes]]] = {}

    def by(self, inputs: Sequence[Column]) -> tuple[Codes, Codes]:
        """Returns a sample row of each group, and each row's group."""
        varying = {id(column.codes): column.codes for column in inputs if len(column.values) > 1}
        if not varying:
            return _zeros(min(self._size, 1)), _zeros(self._size)
        if (key := frozenset(varying)) not in self._known:
            _, codes = grouping = distinct(varying.values(), self._size)
            self._known[key] = varying, grouping
            self._known.setdefault(frozenset([id(codes)]), (codes, grouping))
        return self._known[key][1]


def _apply(formula: Formula, inputs: Sequence[Column], groupings: _Groupings) -> Column:
    samples, codes = groupings.by(inputs)
    arguments = [
        [*column.values] * len(samples)
        if len(column.values) == 1
        else list(map(column.values.__getitem__, column.codes[samples].tolist()))
        for column in inputs
    ]
    return Column(codes, formula.each(arguments) if arguments else [formula()])
