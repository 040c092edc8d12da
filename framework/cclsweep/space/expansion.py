"""From a suite's axes and rules to its marked vectors, a bounded block at a time.

A `Space` is the axes and rules, checked against each other. Its axes are of two kinds. The linked ones are the
dependent axes and all that they read, and must be taken in order. The free ones are the rest, and simply multiply.

An `Expansion` starts from a block of one row and no columns, and crosses it with one axis after another. Whenever a
block would outgrow BLOCK_ROWS it is cut up, and each piece is finished before the next is made. So memory does not grow
with the suite. Each finished block is marked, and comes out as a `Batch` of codes. The expansion's dictionaries say
what value each code stands for.
"""

import graphlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from cclsweep.errors import SweepError, unknown
from cclsweep.space.axis import MAX_VALUES, Axis, Row
from cclsweep.space.block import Block, Codes, Column, narrow
from cclsweep.space.estimate import likely_floor
from cclsweep.space.formula import Formula, Namespace
from cclsweep.space.hashing import UnhashedIds
from cclsweep.space.marking import Marker
from cclsweep.space.rules import Rule
from cclsweep.space.values import Value, encode, id_part

BLOCK_ROWS = 32_768
# The most vectors that one suite may store, unless --max-vectors says otherwise.
DEFAULT_LIMIT = 100_000_000

# The shortest axes repeat their combinations at least this many times in a full block.
_REPEATS_IN_A_BLOCK = 8
# A suite that is over the limit is still counted, so that the message has its true size, unless its linked axes have
# more than this many listed combinations, or more than this many in all.
_MOST_INPUTS_COUNTED = 50_000
_MOST_COMBINATIONS_COUNTED = 1_000_000


@dataclass(frozen=True)
class Space:
    """All that is needed to expand a suite for one machine. Making one with a mistake in it raises SweepError."""

    axes: Sequence[Axis]
    rules: Sequence[Rule]
    namespace: Namespace
    # Axes that only feed dependent axes. They are stored and covered, but are no part of a vector or its id.
    helpers: Collection[str] = ()
    # The reasons of the rules that the suite itself declares, each of which should mark something.
    own_reasons: Collection[str] = ()
    # These tell the suite's author of something that may not be meant.
    warnings: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not self.axes:
            raise SweepError("there are no axes. Declare one, such as axes={'dim': [2, 3]}")
        for name, times in Counter(self.names).items():
            if times > 1:
                raise SweepError(f"axis '{name}' is declared twice. Keep one")
        for axis in self.axes:
            if axis.formula:
                _check_reads(axis.formula, self.names)
        names_for_rules = dict.fromkeys([*self.names, *self.namespace.names()])
        for rule in self.rules:
            if not isinstance(rule, Rule):
                raise SweepError(f"{rule!r} is not a rule. Use invalid, must_reject, known_failure or quarantine")
            for condition in rule.conditions:
                _check_reads(condition, names_for_rules)
        self.linked_axes()  # It refuses a cycle.

    @property
    def names(self) -> list[str]:
        """The names of all the axes, as they were declared."""
        return [name for axis in self.axes for name in axis.names]

    def linked_axes(self) -> list[Axis]:
        """Returns the dependent axes and all that they read, each after its inputs."""
        index_of: dict[str, int] = {}
        for index, axis in enumerate(self.axes):
            index_of.update(dict.fromkeys(axis.names, index))
        graph: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
        for index, axis in enumerate(self.axes):
            if axis.formula:
                graph.add(index, *[index_of[name] for name in axis.formula.reads])
        try:
            return [self.axes[index] for index in graph.static_order()]
        except graphlib.CycleError as error:
            cycle = " -> ".join(self.axes[index].label for index in error.args[1])
            raise SweepError(f"dependent axes form a cycle: {cycle}. List the values of one of them") from None

    def free_axes(self) -> list[Axis]:
        """Returns the other axes, longest first: short axes then vary within a block, where rules share their work."""
        linked = {axis.names for axis in self.linked_axes()}
        free = [axis for axis in self.axes if axis.names not in linked]
        return sorted(free, key=Axis.length, reverse=True)


def _check_reads(formula: Formula, known: Collection[str]) -> None:
    for name in formula.reads:
        if name not in known:
            raise SweepError(f"{formula.label} reads an {unknown('axis', name, known)}")


class Dictionary:
    """The distinct values of one name. Each has a code, which counts from 0 in the order that they appear."""

    def __init__(self, name: str, namespace: Namespace) -> None:
        self._name = name
        self._defaults = namespace.defaults
        # By a value's stable form.
        self.codes: dict[str, int] = {}
        # Both by code.
        self.values: list[Value] = []
        self.id_parts: list[bytes] = []

    def code(self, value: object) -> int:
        """Returns a value's code, and adds the value if it is new."""
        text = encode(value)
        if text not in self.codes:
            self.codes[text] = len(self.values)
            self.values.append(value)
            self.id_parts.append(id_part(self._name, text, self._defaults))
        return self.codes[text]


@dataclass(frozen=True)
class Batch:
    """Some marked vectors, column by column. It holds none of the user's objects, so it can go to another process."""

    # Ids are hashed when they are first read, so that either of two processes can do it.
    identity: UnhashedIds | Codes
    # Each vector's place in the marker's list of marks.
    marks: Codes
    # A column for each name, in the order of Space.names.
    codes: list[Codes]

    @cached_property
    def ids(self) -> Codes:
        if isinstance(self.identity, UnhashedIds):
            return self.identity.hashed()
        return self.identity

    def compact(self, *, hashed: bool) -> "Batch":
        """Returns this batch as it is sent to another process, which hashes its ids unless that is done here."""
        identity = self.ids if hashed else self.identity
        return Batch(identity, narrow(self.marks), [narrow(column) for column in self.codes])


class TooLarge(SweepError):
    """A space has more vectors than may be stored."""


class Expansion:
    """A space's vectors, in batches. Iterate it once: after that, its dictionaries and its marks are complete."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.dictionaries = {name: Dictionary(name, space.namespace) for name in space.names}
        self.marker = Marker(space.rules)
        self._listed_tables: dict[tuple[str, ...], Codes] = {}

    def __iter__(self) -> Iterator[Batch]:
        # The inner axes go through the same combinations, the pattern, for each row of the outer ones. So their columns
        # are the same in every block of one size, and the blocks have them in common.
        outer_axes, inner_axes = self._outer_and_inner_axes()
        pattern = next(self._blocks(inner_axes))
        outer_rows_per_block = BLOCK_ROWS // pattern.size
        common = pattern
        for outer in self._blocks(outer_axes):
            for start in range(0, outer.size, outer_rows_per_block):
                rows = np.arange(start, min(start + outer_rows_per_block, outer.size))
                size = len(rows) * pattern.size
                if common.size != size:
                    common = pattern.take(np.tile(np.arange(pattern.size), len(rows)))
                own = {name: column.take(rows).repeated(pattern.size) for name, column in outer.columns.items()}
                yield self.batch(Block(size, own, self.space.namespace, common))

    def batch(self, block: Block) -> Batch:
        """Returns the vectors of a block whose codes are those of these dictionaries."""
        names = self.space.names
        names_in_id = sorted(name for name in names if name not in self.space.helpers)
        id_parts = [Column(block.columns[name].codes, self.dictionaries[name].id_parts) for name in names_in_id]
        codes = [block.columns[name].codes for name in names]
        return Batch(UnhashedIds.of(id_parts, block.size), self.marker.mark(block), codes)

    def table(self, axis: Axis, rows: Sequence[Row]) -> Codes:
        """Returns some rows of an axis as codes, with a column for each of its names."""
        dictionaries = [self.dictionaries[name] for name in axis.names]
        return np.array([list(map(Dictionary.code, dictionaries, row)) for row in rows], np.int32)

    def size(self, limit: int = DEFAULT_LIMIT) -> int:
        """Returns the number of vectors, without making them. More than `limit`, or a vast range, is TooLarge."""
        linked = self.space.linked_axes()
        free_combinations = _combinations(self.space.free_axes())
        self._refuse_if_plainly_too_large(linked, free_combinations, limit)

        linked_combinations = 0
        for count in self._counts(linked):
            linked_combinations += count
            if linked_combinations > _MOST_COMBINATIONS_COUNTED and linked_combinations * free_combinations > limit:
                raise _too_large(f"at least {linked_combinations * free_combinations:,}", limit)
        total = linked_combinations * free_combinations
        if total > limit:
            raise _too_large(f"{total:,}", limit)
        return total

    def _refuse_if_plainly_too_large(self, linked: Sequence[Axis], free_combinations: int, limit: int) -> None:
        """Raises TooLarge where a lower bound settles it, and counting would be slow."""
        # A dependent axis gives at least one value, so the listed axes set a floor.
        inputs = _combinations(axis for axis in linked if not axis.formula)
        at_least = inputs * free_combinations
        for axis in self.space.axes:
            if isinstance(axis.listed, range):
                raise TooLarge(
                    f"it has at least {at_least:,} vectors, and {axis.label} has more than the {MAX_VALUES:,} "
                    "values that can be stored. Draw from it with `run --sample`, --cover or --budget. "
                    "To store it, shorten that axis, or split it in two"
                )
        if inputs > _MOST_INPUTS_COUNTED and at_least > limit:
            raise _too_large(f"at least {at_least:,}", limit)
        if linked:
            likely = likely_floor(linked)
            if likely > _MOST_COMBINATIONS_COUNTED and likely * free_combinations > limit:
                raise _too_large(f"some {likely * free_combinations:,} or more", limit)

    def _counts(self, linked: Sequence[Axis]) -> Iterator[int]:
        """Yields numbers that add up to the combinations of the linked axes. The last axis's values are not checked."""
        if not linked:
            yield 1
            return
        number_offered = linked[-1].formula_then(len)
        for block in self._blocks(linked[:-1]):
            lengths = Block(block.size, block.columns, Namespace()).map(number_offered)
            yield int(np.array(lengths.values)[lengths.codes].sum())

    def _outer_and_inner_axes(self) -> tuple[list[Axis], list[Axis]]:
        """Returns all the axes in two lists. The second has as many of the shortest free axes as fit in a pattern."""
        largest_pattern = max(BLOCK_ROWS // _REPEATS_IN_A_BLOCK, 1)
        outer = self.space.linked_axes()
        inner = self.space.free_axes()
        while _combinations(inner) > largest_pattern:
            outer.append(inner.pop(0))
        return outer, inner

    def _blocks(self, axes: Sequence[Axis], so_far: Block | None = None) -> Iterator[Block]:
        """Yields every combination of some axes with the rows so far. The last axis varies fastest."""
        if so_far is None:
            # The namespace is empty until the end, since a dependent axis reads values as they were declared.
            so_far = Block(1, {}, Namespace())
        if not axes:
            yield Block(so_far.size, so_far.columns, self.space.namespace)
            return
        for crossed in self._cross(so_far, axes[0]):
            yield from self._blocks(axes[1:], crossed)

    def _cross(self, block: Block, axis: Axis) -> Iterator[Block]:
        """Returns, a block at a time, each row of a block with each choice that an axis has for it.

        Each row of the block is the parent of a run of new rows, one for each of its choices. The runs are laid end to
        end, and a new row's position in that sequence says which parent and which choice it has.
        """
        tables = self._choices(block, axis)
        all_choices = narrow(np.concatenate(tables.values))
        table_lengths = np.array([len(table) for table in tables.values])
        table_starts = np.cumsum(table_lengths) - table_lengths

        run_lengths = table_lengths[tables.codes]
        run_ends = np.cumsum(run_lengths)
        run_starts = run_ends - run_lengths
        total = int(run_ends[-1])
        # For each parent, what to add to a position in its run to get a row of `all_choices`.
        offsets = table_starts[tables.codes] - run_starts

        # A function, so that its arrays are freed before the next axis is crossed.
        def block_from(start: int) -> Block:
            stop = min(start + BLOCK_ROWS, total)
            first_parent, last_parent = np.searchsorted(run_ends, [start, stop - 1], side="right")
            ends_here = np.minimum(run_ends[first_parent : last_parent + 1], stop)
            lengths_here = np.diff(ends_here, prepend=start)
            parents = np.repeat(np.arange(first_parent, last_parent + 1), lengths_here)
            chosen = all_choices.T.take(offsets.take(parents) + np.arange(start, stop), axis=1)
            crossed = block.take(parents)
            for name, codes in zip(axis.names, chosen, strict=True):
                crossed.columns[name] = Column(codes, self.dictionaries[name].values)
            return crossed

        return map(block_from, range(0, total, BLOCK_ROWS))

    def _choices(self, block: Block, axis: Axis) -> Column:
        """Returns, for each row of a block, the table of the choices that an axis has for it."""
        if axis.formula:
            return block.map(axis.formula_then(lambda offered: self.table(axis, axis.checked_rows(offered))))
        if axis.names not in self._listed_tables:
            self._listed_tables[axis.names] = self.table(axis, axis.rows())
        return Column.constant(self._listed_tables[axis.names], block.size)


def _combinations(listed_axes: Iterable[Axis]) -> int:
    return prod(axis.length() for axis in listed_axes)


def _too_large(size: str, limit: int) -> TooLarge:
    return TooLarge(
        f"it has {size} vectors, over the limit of {limit:,}. Draw from it with `run --sample`, --cover or --budget. "
        "To store it, shorten an axis, derive one from the others, or raise the limit with --max-vectors"
    )
