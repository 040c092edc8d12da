"""This module expands a space lazily, a bounded block at a time.

A space is a suite's axes and rules, checked against each other.
"""

import graphlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from cclsweep.errors import SweepError, unknown
from cclsweep.space.axis import MAX_VALUES, Axis, Row, likely_floor
from cclsweep.space.block import Block, Codes, Column, narrow
from cclsweep.space.formula import Formula, Namespace
from cclsweep.space.hashing import Preimages
from cclsweep.space.marking import Marker
from cclsweep.space.rules import Rule
from cclsweep.space.values import encode, id_part


@dataclass(frozen=True)
class Space:
    """A space holds all that is needed to expand a suite for one machine. A mistake in it is a SweepError."""

    axes: Sequence[Axis]
    rules: Sequence[Rule]
    namespace: Namespace
    # Axes that only feed dependent axes. They are stored and covered, but are no part of a vector or its id.
    helpers: Collection[str] = ()
    # The reasons of the rules that the suite itself declares, each of which should mark something.
    own_reasons: Collection[str] = ()
    # These tell its author of something that may not be meant.
    warnings: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not self.axes:
            raise SweepError("there are no axes. Declare one, such as axes={'dim': [2, 3]}")
        for name, times in Counter(self.names).items():
            if times > 1:
                raise SweepError(f"axis '{name}' is declared twice. Keep one")
        for axis in self.axes:
            _check_reads([axis.formula] if axis.formula else [], self.names)
        for rule in self.rules:
            if not isinstance(rule, Rule):
                raise SweepError(f"{rule!r} is not a rule. Use invalid, must_reject, known_failure or quarantine")
            _check_reads(rule.conditions, [*self.names, *self.namespace.names()])
        self.linked_axes()

    @property
    def names(self) -> list[str]:
        return [name for axis in self.axes for name in axis.names]

    def linked_axes(self) -> list[Axis]:
        """Returns the dependent axes and all that they read, each after its inputs."""
        position = {name: index for index, axis in enumerate(self.axes) for name in axis.names}
        inputs = {
            i: [position[name] for name in axis.formula.reads] for i, axis in enumerate(self.axes) if axis.formula
        }
        try:
            return [self.axes[index] for index in graphlib.TopologicalSorter(inputs).static_order()]
        except graphlib.CycleError as error:
            cycle = " -> ".join(self.axes[index].label for index in error.args[1])
            raise SweepError(f"dependent axes form a cycle: {cycle}. List the values of one of them") from None

    def free_axes(self) -> list[Axis]:
        """Returns the other axes, longest first: short axes then vary within a block, where rules share their work."""
        linked = {axis.names for axis in self.linked_axes()}
        return sorted((axis for axis in self.axes if axis.names not in linked), key=lambda axis: -axis.length())


def _check_reads(formulas: Iterable[Formula], known: Sequence[str]) -> None:
    for formula in formulas:
        for name in formula.reads:
            if name not in known:
                raise SweepError(f"{formula.label} reads an {unknown('axis', name, known)}")


BLOCK_ROWS = 32_768
DEFAULT_LIMIT = 100_000_000
_QUICK_TO_COUNT = 50_000


class Dictionary:
    """A dictionary holds the distinct values of one name, numbered in the order they appear."""

    def __init__(self, name: str, namespace: Namespace) -> None:
        self.values: list[Any] = []
        self.codes: dict[str, int] = {}
        self._name, self._defaults = name, namespace.defaults
        self.id_parts: list[bytes] = []

    def code(self, value: Any) -> int:
        code = self.codes.setdefault(text := encode(value), len(self.codes))
        if code == len(self.values):
            self.values.append(value)
            self.id_parts.append(id_part(self._name, text, self._defaults))
        return code


@dataclass(frozen=True)
class Batch:
    """A batch is some marked vectors, column by column."""

    # Ids are hashed when they are first read, so that either of two processes can do it.
    identity: Preimages | Codes
    marks: Codes
    codes: list[Codes]  # in the order of Space.names

    @cached_property
    def ids(self) -> Codes:
        return self.identity.ids() if isinstance(self.identity, Preimages) else self.identity

    def compact(self, *, hashed: bool) -> "Batch":
        """Returns this batch as it is sent to another process, which hashes its ids unless that is done here."""
        return Batch(self.ids if hashed else self.identity, narrow(self.marks), list(map(narrow, self.codes)))


class TooLarge(SweepError):
    """A space has more vectors than may be stored."""


class Expansion:
    """An expansion yields a space's vectors in batches, once. Its dictionaries and marks are whole after that."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.dictionaries = {name: Dictionary(name, space.namespace) for name in space.names}
        self.marker = Marker(space.rules)
        self._listed: dict[tuple[str, ...], Codes] = {}

    def size(self, limit: int = DEFAULT_LIMIT) -> int:
        """Returns the number of vectors, without making them. More than `limit`, or a vast range, is an error."""
        linked = self.space.linked_axes()
        free = _size_of(self.space.free_axes())
        # A dependent axis gives at least one value, so the listed ones set a floor.
        roots = _size_of(axis for axis in linked if not axis.formula)
        for axis in self.space.axes:
            if isinstance(axis.listed, range):
                raise TooLarge(
                    f"it has at least {roots * free:,} vectors, and {axis.label} has more than the {MAX_VALUES:,} "
                    "values that can be stored. Draw from it with `run --sample`, --cover or --budget. "
                    "To store it, shorten that axis, or split it in two"
                )
        if roots * free > limit and roots > _QUICK_TO_COUNT:
            raise _too_large(f"at least {roots * free:,}", limit)
        if linked and (floor := likely_floor(linked)) > 20 * _QUICK_TO_COUNT and floor * free > limit:
            raise _too_large(f"some {floor * free:,} or more", limit)
        total = 0
        for block in self._blocks(self._seed(), linked[:-1]):
            total += (self._count(block, linked[-1]) if linked else 1) * free
            if total > limit and total > 20 * _QUICK_TO_COUNT * free:
                raise _too_large(f"at least {total:,}", limit)
        if total > limit:
            raise _too_large(f"{total:,}", limit)
        return total

    def _count(self, block: Block, last: Axis) -> int:
        """Returns the size that a block would have with the last dependent axis, whose values it need not check."""
        formula = last.formula
        assert formula is not None
        counting = replace(formula, function=lambda *inputs: len(last.offered(formula.function(*inputs))))
        lengths = Block(block.size, block.columns, Namespace()).map(counting)
        return int(np.array(lengths.values)[lengths.codes].sum())

    def __iter__(self) -> Iterator[Batch]:
        free = self.space.free_axes()
        # The last few axes go through the same values, several times over, in every block.
        split = next(at for at in range(len(free) + 1) if _size_of(free[at:]) <= max(BLOCK_ROWS // 8, 1))
        pattern = next(self._blocks(self._seed(), free[split:]))
        common, step = pattern, BLOCK_ROWS // pattern.size
        for block in self._blocks(self._seed(), [*self.space.linked_axes(), *free[:split]]):
            for start in range(0, block.size, step):
                rows = np.arange(start, min(start + step, block.size))
                if common.size != (size := len(rows) * pattern.size):
                    common = pattern.take(np.tile(np.arange(pattern.size), len(rows)))
                own = {name: column.take(rows).repeated(pattern.size) for name, column in block.columns.items()}
                yield self.batch(Block(size, own, self.space.namespace, common))

    def batch(self, block: Block) -> Batch:
        """Returns the vectors of a block whose codes are those of these dictionaries."""
        in_id = sorted(name for name in self.space.names if name not in self.space.helpers)
        parts = [Column(block.columns[name].codes, self.dictionaries[name].id_parts) for name in in_id]
        codes = [block.columns[name].codes for name in self.space.names]
        return Batch(Preimages.of(parts, block.size), self.marker.mark(block), codes)

    def _seed(self) -> Block:
        # Bare: a dependent axis reads values as they were declared.
        return Block(1, {}, Namespace())

    def _blocks(self, block: Block, axes: Sequence[Axis]) -> Iterator[Block]:
        if not axes:
            yield Block(block.size, block.columns, self.space.namespace)
            return
        for grown in self._cross(block, axes[0]):
            yield from self._blocks(grown, axes[1:])

    def _cross(self, block: Block, axis: Axis) -> Iterator[Block]:
        """Returns, a block at a time, each row of the block with each value that the axis has for it."""
        choices = self._choices(block, axis)
        lengths = np.array([len(table) for table in choices.values])
        table = narrow(np.concatenate(choices.values))
        first_choice = (np.cumsum(lengths) - lengths)[choices.codes]
        ends = np.cumsum(lengths[choices.codes])
        starts = ends - lengths[choices.codes]

        def grown_from(begin: int) -> Block:
            positions = np.arange(begin, min(begin + BLOCK_ROWS, int(ends[-1])))
            first, last = np.searchsorted(ends, positions[[0, -1]], side="right")
            shares = np.diff(np.clip(ends[first : last + 1], 0, positions[-1] + 1), prepend=begin)
            parents = np.repeat(np.arange(first, last + 1), shares)
            chosen = table.T.take((first_choice - starts).take(parents) + positions, axis=1)
            grown = block.take(parents)
            for index, name in enumerate(axis.names):
                grown.columns[name] = Column(chosen[index], self.dictionaries[name].values)
            return grown

        return map(grown_from, range(0, int(ends[-1]), BLOCK_ROWS))

    def _choices(self, block: Block, axis: Axis) -> Column:
        if formula := axis.formula:

            def table(*inputs: Any) -> Codes:
                return self.table(axis, axis.checked_rows(axis.offered(formula.function(*inputs))))

            return block.map(replace(formula, function=table))
        if axis.names not in self._listed:
            self._listed[axis.names] = self.table(axis, axis.rows())
        return Column(np.zeros(block.size, np.int8), [self._listed[axis.names]])

    def table(self, axis: Axis, rows: Sequence[Row]) -> Codes:
        """Returns the codes of some rows of an axis."""
        dictionaries = [self.dictionaries[name] for name in axis.names]
        return np.array([list(map(Dictionary.code, dictionaries, row)) for row in rows], np.int32)


def _size_of(axes: Iterable[Axis]) -> int:
    return prod(axis.length() for axis in axes)


def _too_large(size: str, limit: int) -> TooLarge:
    return TooLarge(
        f"it has {size} vectors, over the limit of {limit:,}. Draw from it with `run --sample`, --cover or --budget. "
        "To store it, shorten an axis, derive one from the others, or raise the limit with --max-vectors"
    )
