"""A block holds many vectors, column by column, so that a formula runs once for each distinct input.

A column is a short list of values, and an array of small integers, the codes, that says which one each row has:

    dim      values [2, 3]             codes [0, 0, 1, 1]
    layout   values ["tile", "row"]    codes [0, 1, 0, 1]

To apply a formula, the rows are put in groups that are alike in the columns that it reads. It is called for one sample
row of each group. Its answers are the values of a new column, and the rows' group numbers are that column's codes. So
`lambda dim: dim > 2` is called twice, however many rows there are. The grouping is done in numpy, by `distinct`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from math import prod
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cclsweep.space.formula import Formula, Namespace
from cclsweep.space.values import Value

# Integers of any width: codes, the numbers of rows, or ids.
Codes = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

# Up to this many keys, to look for each is quicker than to go through the rows.
_FEW_KEYS = 12


class Column(NamedTuple):
    """One name's values in some rows: row i has `values[codes[i]]`."""

    codes: Codes
    values: Sequence[Value]

    @classmethod
    def constant(cls, value: object, size: int) -> Column:
        return cls(_zeros(size), [value])

    def take(self, rows: Codes) -> Column:
        """Returns the column of some of these rows."""
        if len(self.values) == 1:
            return Column(_zeros(len(rows)), self.values)
        return Column(self.codes.take(rows), self.values)

    def repeated(self, times: int) -> Column:
        """Returns this column with each row so many times over."""
        return Column(self.codes.repeat(times), self.values)

    def at(self, rows: Codes) -> Sequence[Value]:
        """Returns the values of some rows."""
        codes = self.codes.take(rows).tolist()
        if len(codes) < 2:  # `itemgetter` is quicker, but gives a tuple only for two or more.
            return [self.values[code] for code in codes]
        values: Sequence[Value] = itemgetter(*codes)(self.values)
        return values

    def truth(self) -> Mask:
        """Returns which rows have a value that is true."""
        is_true = np.array([bool(value) for value in self.values], bool)
        return is_true.take(self.codes)

    def interned(self) -> Column:
        """Returns this column with one code for equal values, so that what reads it has fewer distinct inputs."""
        code_of: dict[object, int] = {}
        new_codes = [code_of.setdefault(value, len(code_of)) for value in self.values]
        if len(code_of) == 1:
            return Column.constant(self.values[0], len(self.codes))
        if len(code_of) == len(self.values):
            return self
        return Column(narrow(np.array(new_codes)).take(self.codes), list(code_of))


class Grouping(NamedTuple):
    """Some rows, in groups that are numbered from 0."""

    # For each group, the number of one of its rows.
    samples: Codes
    # For each row, the number of its group.
    codes: Codes


class Block:
    """Some vectors: a column for each axis, and for each name of the namespace once it has been read.

    Successive blocks of a suite have the same codes for its shortest axes. Those columns can be given once, as the
    block `common`. All that follows from them alone is then worked out there, once for all the blocks.
    """

    def __init__(
        self, size: int, columns: Mapping[str, Column], namespace: Namespace, common: Block | None = None
    ) -> None:
        self.size = size
        self.namespace = namespace
        self.columns: dict[str, Column] = dict(common.columns) if common else {}
        self.columns.update(columns)
        self._common = common
        self._derived: dict[str, Column] = {}
        self._needs_own_columns = dict.fromkeys(columns, True)
        # Many formulas read the same few columns, so groupings are kept, by the ids of those columns' codes.
        self._groupings: dict[frozenset[int], Grouping] = {}
        # The codes are kept too, so that no other array can be given one of those ids.
        self._grouped_codes: list[Codes] = []

    @classmethod
    def of(cls, values: Mapping[str, object], namespace: Namespace) -> Block:
        """Returns the block of one vector."""
        columns = {name: Column.constant(value, 1) for name, value in values.items()}
        return cls(1, columns, namespace)

    def take(self, rows: Codes) -> Block:
        """Returns a block of some of these rows, which shares nothing with this one."""
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return Block(len(rows), columns, self.namespace)

    def column(self, name: str) -> Column:
        """Returns a name as formulas read it: a derived name, or else an axis, a constant or a default."""
        if name not in self.namespace.derived:
            return self._declared(name)
        if self._common and not self._depends_on_own_columns(name):
            return self._common.column(name)
        if name not in self._derived:
            self._derived[name] = self._derive(name)
        return self._derived[name]

    def map(self, formula: Formula) -> Column:
        """Returns the formula's value for each row."""
        return self._apply(formula, [self.column(name) for name in formula.reads])

    def grouped_by(self, inputs: Sequence[Column]) -> Grouping:
        """Returns the groups of rows that are alike in some columns."""
        varying = {id(column.codes): column.codes for column in inputs if len(column.values) > 1}
        key = frozenset(varying)
        if key in self._groupings:
            return self._groupings[key]

        if self._common and self._common._has_codes(key):
            grouping = self._common.grouped_by(inputs)
        else:
            grouping = distinct(varying.values(), self.size) if varying else _one_group(self.size)
            # A formula's column has these codes, and grouping by that column alone gives the same groups.
            self._groupings.setdefault(frozenset([id(grouping.codes)]), grouping)
        self._groupings[key] = grouping
        self._grouped_codes += varying.values()
        return grouping

    def _declared(self, name: str) -> Column:
        if name in self.columns:
            return self.columns[name]
        return Column.constant(self.namespace.fallback(name), self.size)

    def _derive(self, name: str) -> Column:
        formula = self.namespace.derived[name]
        if formula.narrowed:
            formula = formula.narrowed(self.column(formula.reads[0]).values)
        # A derived name that reads itself means the axis that it hides.
        inputs = [self._declared(read) if read == name else self.column(read) for read in formula.reads]
        return self._apply(formula, inputs).interned()

    def _apply(self, formula: Formula, inputs: Sequence[Column]) -> Column:
        groups = self.grouped_by(inputs)
        return Column(groups.codes, values_at(groups.samples, formula, inputs))

    def _depends_on_own_columns(self, name: str) -> bool:
        """Returns whether a name is, or is worked out from, a column that is not common."""
        if name not in self._needs_own_columns:
            formula = self.namespace.derived.get(name)
            reads = formula.reads if formula else ()
            self._needs_own_columns[name] = any(self._depends_on_own_columns(read) for read in reads if read != name)
        return self._needs_own_columns[name]

    def _has_codes(self, ids_of_codes: frozenset[int]) -> bool:
        columns = [*self.columns.values(), *self._derived.values()]
        return ids_of_codes <= {id(column.codes) for column in columns}


def values_at(rows: Codes, formula: Formula, inputs: Sequence[Column]) -> list[Value]:
    """Returns a formula's value for each of some rows of its inputs. With no inputs, it has one value."""
    if not inputs:
        return [formula()]
    arguments: list[Sequence[Value]] = []
    for column in inputs:
        if len(column.values) == 1:
            arguments.append([column.values[0]] * len(rows))
        else:
            arguments.append(column.at(rows))
    return formula.for_rows(arguments)


def distinct(columns: Iterable[Codes], size: int) -> Grouping:
    """Returns `size` rows in groups, one for each distinct combination of codes.

    A row's codes are taken as the digits of one number, its key. Each column's radix is its largest code plus one.
    While there are few possible keys, a table with a place for each finds the groups in one pass, with no sorting.
    When the next column would make that table too large, the keys so far are first replaced by their group numbers.
    """
    digits = [(int(codes.max(initial=0)) + 1, codes) for codes in columns]
    if not digits:
        return _group_by_key(np.zeros(size, np.int8), 1)
    largest_table = _largest_table(size)
    if prod(radix for radix, _ in digits) > largest_table:
        # A column of many values often decides the others, which then add nothing. So the largest radix goes first.
        digits.sort(key=itemgetter(0), reverse=True)

    bound, keys = digits[0]
    for radix, codes in digits[1:]:
        if bound * radix > largest_table:
            groups = _group_by_key(keys, bound)
            keys = groups.codes
            bound = len(groups.samples)
            splits_no_group = np.array_equal(codes.take(groups.samples).take(keys), codes)
            if splits_no_group:
                continue
        bound *= radix
        dtype = _dtype_for(bound)
        keys = keys.astype(dtype, copy=False) * dtype.type(radix) + codes.astype(dtype, copy=False)
    return _group_by_key(keys, bound)


def present(codes: Codes, bound: int) -> Codes:
    """Returns the distinct codes, in order. Each must be less than `bound`."""
    if bound <= _FEW_KEYS:
        return np.array([code for code in range(bound) if (codes == code).any()], np.intp)
    is_present = np.zeros(bound, bool)
    is_present[codes.astype(np.intp)] = True
    return np.flatnonzero(is_present)


def narrow(codes: Codes) -> Codes:
    """Returns codes in the smallest signed type that holds them. Arithmetic on that is several times as quick."""
    return codes.astype(_dtype_for(int(codes.max(initial=0))), copy=False)


def _group_by_key(keys: Codes, bound: int) -> Grouping:
    """Returns a group for each distinct key, in the order of the keys. Each must be less than `bound`."""
    if bound > _largest_table(len(keys)):
        # Sorting is the last resort. Asking `unique` for the inverse too would take twice as long.
        in_order = np.unique(keys)
        keys = np.searchsorted(in_order, keys)
        bound = len(in_order)

    # For each possible key, find a row that has it, or -1.
    if bound <= _FEW_KEYS < len(keys):
        row_of_key = np.array([(keys == key).argmax() for key in range(bound)])
        row_of_key[keys.take(row_of_key) != np.arange(bound)] = -1
    else:
        keys = keys.astype(np.intp, copy=False)
        row_of_key = np.full(bound, -1, np.int32)
        row_of_key[keys] = np.arange(len(keys), dtype=np.int32)

    used_keys = np.flatnonzero(row_of_key >= 0)
    dtype = _dtype_for(len(used_keys))
    if len(used_keys) == bound:
        return Grouping(row_of_key, keys.astype(dtype, copy=False))
    group_of_key = np.zeros(bound, dtype)
    group_of_key[used_keys] = np.arange(len(used_keys))
    return Grouping(row_of_key[used_keys], group_of_key.take(keys))


def _one_group(size: int) -> Grouping:
    """Returns all rows in one group, or no group if there are no rows."""
    return Grouping(_zeros(min(size, 1)), _zeros(size))


def _largest_table(size: int) -> int:
    """Returns the most keys to make a table for. Its cost then stays in proportion to the number of rows."""
    return 4 * size + 1024


def _dtype_for(largest: int) -> np.dtype[np.integer[Any]]:
    return np.min_scalar_type(-largest - 1)  # Asking for a negative number gets a signed type.


@lru_cache(maxsize=8)
def _zeros(size: int) -> Codes:
    """Returns the codes of a constant column. They take no memory, and cannot be written to."""
    return np.broadcast_to(np.int8(0), size)
