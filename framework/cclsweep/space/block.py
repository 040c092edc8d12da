"""A block holds many vectors, column by column, so that a formula runs once for each distinct input."""

from collections.abc import Iterable, Mapping, Sequence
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

    def take(self, rows: Codes) -> "Column":
        return Column(self.codes[rows], self.values)

    def truth(self) -> Mask:
        return np.array([bool(value) for value in self.values], bool)[self.codes]

    def interned(self) -> "Column":
        seen: dict[Any, int] = {}
        codes = np.array([seen.setdefault(value, len(seen)) for value in self.values], np.int32)
        return Column(codes[self.codes], list(seen))


def combine(columns: Iterable[Codes], size: int) -> tuple[Codes, int]:
    """Returns a key for each row, equal where the rows are, and a bound on the keys that is near `size`."""
    keys: Codes = np.zeros(size, np.int64)
    bound = 1
    for codes in columns:
        radix = int(codes.max(initial=0)) + 1
        if bound * radix >= 2**62:
            keys, bound = _renumber(keys)
        keys, bound = keys * radix + codes, bound * radix
    return _renumber(keys) if bound > 4 * size + 1024 else (keys, bound)


def _renumber(keys: Codes) -> tuple[Codes, int]:
    found, renumbered = np.unique(keys, return_inverse=True)
    return renumbered, len(found)


def distinct(columns: Iterable[Codes], size: int) -> tuple[Codes, Codes]:
    """Returns a sample row for each distinct combination, and each row's index among those samples."""
    keys, bound = combine(columns, size)
    sample = np.full(bound, -1)
    sample[keys] = np.arange(size)
    present = sample >= 0
    return sample[present], (np.cumsum(present) - 1)[keys]


class Block:
    """A block is some vectors, with each name that is worked out from their axes kept once it has been read."""

    def __init__(self, size: int, columns: Mapping[str, Column], namespace: Namespace) -> None:
        self.size = size
        self.columns = dict(columns)
        self.namespace = namespace
        self._derived: dict[str, Column] = {}

    @classmethod
    def of(cls, values: Mapping[str, Any], namespace: Namespace) -> "Block":
        return cls(1, {name: Column(np.zeros(1, np.int32), [value]) for name, value in values.items()}, namespace)

    def take(self, rows: Codes) -> "Block":
        return Block(len(rows), {name: column.take(rows) for name, column in self.columns.items()}, self.namespace)

    def column(self, name: str) -> Column:
        return self.columns[name] if name in self.namespace.shadowed else self._known(name)

    def _known(self, name: str) -> Column:
        if name not in self.namespace.derived:
            return self._declared(name)
        if name not in self._derived:
            formula = self.namespace.derived[name]
            if formula.narrowed:
                formula = formula.narrowed(self._known(formula.reads[0]).values)
            inputs = [self._declared(read) if read == name else self._known(read) for read in formula.reads]
            self._derived[name] = _apply(formula, inputs, self.size).interned()
        return self._derived[name]

    def map(self, formula: Formula, rows: Codes | None = None) -> Column:
        """Returns the formula's value for each row, or for each of `rows`."""
        inputs = [self.column(read) for read in formula.reads]
        if rows is None or len(rows) == self.size:
            return _apply(formula, inputs, self.size)
        return _apply(formula, [column.take(rows) for column in inputs], len(rows))

    def _declared(self, name: str) -> Column:
        declared = None if name in self.namespace.shadowed else self.columns.get(name)
        return declared or Column(np.zeros(self.size, np.int8), [self.namespace.fallback(name)])


def _apply(formula: Formula, inputs: Sequence[Column], size: int) -> Column:
    samples, codes = distinct((column.codes for column in inputs if len(column.values) > 1), size)
    arguments = [[column.values[code] for code in column.codes[samples].tolist()] for column in inputs]
    return Column(codes, list(map(formula, *arguments)) if arguments else [formula()])
