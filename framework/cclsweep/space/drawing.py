"""Drawing vectors from a space without expanding it. Each has the id and the mark that expansion would give it.

A space is a tree with one level for each axis, and its vectors are the leaves. A walk goes from the root to a leaf by
one choice for each axis: a fraction from 0 up to 1, which picks among the values that the axis has at that point. The
fractions are hashes of the seed, and the values are taken in an order of their own, not as they were listed. So what is
drawn depends on the space and the seed alone, and all hosts agree.

A `Drawer` turns choices into marked vectors. A `Sampler` makes random choices, so that each vector is about as likely
as any other, and estimates from them how many vectors have each mark.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from math import fsum, isclose, prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cclsweep.errors import NothingToRun
from cclsweep.space import where
from cclsweep.space.axis import Axis, Row
from cclsweep.space.block import Block, Codes, Column, Mask
from cclsweep.space.cover import shuffle_keys
from cclsweep.space.criteria import Criteria
from cclsweep.space.expansion import Expansion, Space
from cclsweep.space.formula import Namespace, Value
from cclsweep.space.rules import Mark, Setup
from cclsweep.space.values import Values, decode, encode, fingerprint
from cclsweep.text import one_line

Floats = NDArray[np.float64]
# The stable form of a vector's value on every axis, helpers too. Its id alone cannot be turned back into those.
Point = Mapping[str, str]

# Batches double in size between these, so that a small sample is quick and a large one takes bounded memory.
_FIRST_BATCH = 1024
_LARGEST_BATCH = 16_384
# Sampling gives up when this many walks in a row have given fewer than one in _RAREST that is new and runnable.
PATIENCE = 20_000
_RAREST = 1000
# Sampling is exactly fair to the vectors that about this share of the walks reach. See `Sampler`.
_FAIR_SHARE = 0.9
_MOST_RULES_BLAMED = 10
# The bits that a float can hold exactly.
_FRACTION_BITS = 53


def random_fractions(start: int, number: int, *seeds: object) -> Floats:
    """Returns part of an endless list of numbers from 0 up to 1. It depends on the seeds alone, so all hosts agree."""
    keys = shuffle_keys(np.arange(start, start + number), int(fingerprint(seeds), 16))
    return np.asarray((keys >> np.uint64(64 - _FRACTION_BITS)).astype(float) / 2**_FRACTION_BITS)


def random_choices(axes: Sequence[Axis], start: int, number: int, seed: object) -> Floats:
    """Returns a row of choices for each of some walks. An axis has its own stream, which no other axis changes."""
    return np.stack([random_fractions(start, number, seed, axis.names) for axis in axes], axis=1)


class Drawn(NamedTuple):
    """Some drawn vectors. Each field has a row for each."""

    ids: Codes
    marks: Codes
    # It has a column for each of Space.names.
    codes: Codes
    # These three are as `Criteria` has them.
    matches: Mask
    is_runnable: Mask
    ranks: Codes

    @property
    def should_pass(self) -> Mask:
        return np.asarray(self.is_runnable & (self.ranks == 0))


class Barrier(NamedTuple):
    """One reason that one rule gives, with how many draws it barred of those that no earlier rule had."""

    reason: str
    barred: int
    reached: int


class Drawer:
    """Turns choices into marked vectors, and keeps all that it has drawn."""

    def __init__(self, space: Space, criteria: Criteria) -> None:
        self.space = space
        self.criteria = criteria
        # It numbers the values and the marks.
        self.expansion = Expansion(space)
        self.drawn: list[Drawn] = []
        # Each follows those that it reads. They lack the values that the condition rules out by themselves.
        self.axes = [in_stable_order(_narrowed(axis, criteria.condition)) for axis in _in_walking_order(space)]
        self._column_of = {name: column for column, name in enumerate(space.names)}
        self._decoded: dict[str, list[Value]] = {name: [] for name in space.names}

    @property
    def barring_reasons(self) -> list[str]:
        """By the code of a mark, why its vectors may not run."""
        return list(map(self.criteria.barring_reason, self.expansion.marker.marks))

    def columns_of(self, names: Sequence[str]) -> list[int]:
        """Returns the columns that some names have in a table of codes."""
        return [self._column_of[name] for name in names]

    def all_drawn(self) -> Drawn:
        """Returns all that it has drawn, in order."""
        return Drawn(*(np.concatenate(pieces) for pieces in zip(*self.drawn, strict=True)))

    def walk(self, axes: Sequence[Axis], choices: Floats) -> tuple[Codes, Floats]:
        """Returns the codes that some choices lead to, and the branching of each walk.

        A walk's branching is the product of the numbers of values that the dependent axes offered it.
        """
        codes = np.zeros((len(choices), len(self._column_of)), np.int32)
        branching = np.ones(len(choices))
        for axis, fractions in zip(axes, choices.T, strict=True):
            columns = self.columns_of(axis.names)
            if axis.formula is None:
                codes[:, columns] = self._pick(axis, axis.listed, axis.length(), fractions)
                continue
            for walks, offered in self._offers(axis, axis.formula.reads, codes):
                codes[np.ix_(walks, columns)] = self._pick(axis, offered, len(offered), fractions[walks])
                branching[walks] *= len(offered)
        return codes, branching

    def _offers(self, axis: Axis, reads: Sequence[str], codes: Codes) -> Iterator[tuple[list[int], Sequence[Value]]]:
        """Yields each set of walks that give a dependent axis the same inputs, with the values that it offers them."""
        walks_by_inputs: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for walk, input_codes in enumerate(codes[:, self.columns_of(reads)].tolist()):
            walks_by_inputs[tuple(input_codes)].append(walk)
        dictionaries = [self.expansion.dictionaries[name] for name in reads]
        for key, walks in walks_by_inputs.items():
            inputs = [dictionary.values[code] for dictionary, code in zip(dictionaries, key, strict=True)]
            yield walks, _sorted_offer(axis, axis.offered_for(*inputs))

    def _pick(self, axis: Axis, values: Sequence[Value], length: int, fractions: Floats) -> Codes:
        """Returns the codes of the values that some fractions pick. Each distinct pick is looked at once."""
        # With Python's integers, since a range may be longer than numpy can count.
        picks = [min(int(fraction * length), length - 1) for fraction in fractions.tolist()]
        place_of = {pick: place for place, pick in enumerate(dict.fromkeys(picks))}
        rows = [values[pick] for pick in place_of]
        if axis.formula or isinstance(values, range):  # These are bare values, which nothing has checked yet.
            rows = [_row_of(axis, value) for value in rows]
        return self.expansion.table(axis, rows).take([place_of[pick] for pick in picks], axis=0)

    def add(self, codes: Codes) -> Drawn:
        """Returns the vectors that have some codes, marked and hashed, and keeps them."""
        block = self._block(codes)
        batch = self.expansion.batch(block)
        marks = self.expansion.marker.marks
        matches = self.criteria.matches(self._as_stored(block) if self.criteria.condition else block)
        is_runnable = matches & self.criteria.may_run(marks)[batch.marks]
        ranks = self.criteria.ranks(block, self.criteria.known_failures(marks)[batch.marks])
        drawn = Drawn(batch.ids, batch.marks, codes, matches, is_runnable, ranks)
        self.drawn.append(drawn)
        return drawn

    def _block(self, codes: Codes) -> Block:
        columns = {}
        for name, column in zip(self.space.names, np.ascontiguousarray(codes.T), strict=True):
            columns[name] = Column(column, self.expansion.dictionaries[name].values)
        return Block(len(codes), columns, self.space.namespace)

    def _as_stored(self, block: Block) -> Block:
        """Returns a block as a condition reads it: as the store gives it back, where an object is just its name."""
        columns = {}
        for name, decoded in self._decoded.items():
            texts = list(self.expansion.dictionaries[name].codes)
            decoded.extend(map(decode, texts[len(decoded) :]))
            columns[name] = Column(block.columns[name].codes, decoded)
        return Block(block.size, columns, self.space.namespace)

    def barriers(self, codes: Codes) -> Iterator[Barrier]:
        """Yields what bars some vectors. It marks them again, since a mark does not say which rule gave it."""
        unbarred = np.arange(len(codes))
        for marks in self.expansion.marker.rule_by_rule(self._block(codes)):
            reasons = np.array(self.barring_reasons, object)[marks[unbarred]]
            is_barred = reasons.astype(bool)
            for reason, barred in Counter(reasons[is_barred]).items():
                yield Barrier(reason, barred, len(unbarred))
            unbarred = unbarred[~is_barred]

    def find(self, points: Sequence[Point]) -> Drawn | None:
        """Returns those of some points that the space has, each with its mark of today, and keeps them."""
        # Each point's real values, as far as the space is known to have them.
        found: list[Values] = [{} for _ in points]
        for axis in _in_walking_order(self.space):
            reads = axis.formula.reads if axis.formula else ()
            by_inputs: dict[tuple[str, ...], list[tuple[Point, Values]]] = defaultdict(list)
            for point, values in zip(points, found, strict=True):
                if all(name in values for name in reads):
                    by_inputs[self._texts(point, reads)].append((point, values))
            for alike in by_inputs.values():
                _, first_values = alike[0]
                look_up = _row_finder(axis, [first_values[name] for name in reads])
                for point, values in alike:
                    if row := look_up(self._texts(point, axis.names)):
                        values.update(zip(axis.names, row, strict=True))

        dictionaries = self.expansion.dictionaries
        codes = []
        for values in found:
            if len(values) == len(dictionaries):
                codes.append([dictionary.code(values[name]) for name, dictionary in dictionaries.items()])
        return self.add(np.array(codes, np.int32)) if codes else None

    def _texts(self, point: Point, names: Sequence[str]) -> tuple[str, ...]:
        """Returns some of a point's values. A field that has since become an axis had its default, by the same id."""
        defaults = self.space.namespace.defaults
        return tuple(point.get(name) or encode(defaults.get(name)) for name in names)


class Sampler:
    """Draws at random, going on from where it stopped.

    A plain walk is unfair: it reaches a vector with a chance of one over its branching, so it favours those with few
    siblings. To make up for that, a walk is kept with a chance in proportion to its branching (rejection sampling).
    The greatest branching is unknown, and may be so rare that nearly every walk would be lost. So a high quantile of
    the first batch stands for it, and the vectors beyond that come up less often than they should. The estimates do not
    suffer, since each draw counts as the number of vectors that it stands for.
    """

    def __init__(self, drawer: Drawer, axes: Sequence[Axis], seed: object) -> None:
        self._drawer = drawer
        self._axes = axes
        self._seed = seed
        self._listed_combinations = _listed_combinations(axes)
        self._walks = 0
        self._has_given_up = False
        # A walk with at least this branching is always kept.
        self._full_branching = 0.0
        self._drawn: list[Drawn] = []
        # The ids of the runnable draws, as an ordered set.
        self._runnable: dict[int, None] = {}
        # By the code of a mark, the branching that the draws which match stand for together.
        self._weight_by_mark: dict[int, float] = {}
        # Kept only for a space that is small enough to be drawn whole.
        self._branching_by_id: dict[int, float] = {}
        # The choices that led to each batch that the drawer was given.
        self.choices: list[Floats] = []

    def take(self, number: int, most_walks: int | None = None) -> Codes:
        """Returns the ids of `number` runnable vectors, or fewer if it finds no more. It draws at least one batch."""
        # Progress is measured from here.
        walks_before = self._walks
        found_before = len(self._runnable)
        if self._walks == 0:
            self._draw_batch()
        while len(self._runnable) < number:
            walks = self._walks - walks_before
            if walks >= PATIENCE:
                if (len(self._runnable) - found_before) * _RAREST < walks:
                    self._has_given_up = True
                    break
                walks_before = self._walks
                found_before = len(self._runnable)
            if most_walks and self._walks >= most_walks:
                break
            self._draw_batch()
        return np.array(list(self._runnable)[:number], np.int64)

    def _draw_batch(self) -> None:
        size = min(max(_FIRST_BATCH, self._walks), _LARGEST_BATCH)
        choices = random_choices(self._axes, self._walks, size, self._seed)
        codes, branching = self._drawer.walk(self._axes, choices)
        if self._walks == 0:
            self._full_branching = float(np.sort(branching)[int(size * _FAIR_SHARE)])
        is_kept = random_fractions(self._walks, size, self._seed) * self._full_branching < branching
        self._walks += size
        if not is_kept.any():
            return

        branching = branching[is_kept]
        drawn = self._drawer.add(codes[is_kept])
        self._drawn.append(drawn)
        self.choices.append(choices[is_kept])
        self._runnable.update(dict.fromkeys(drawn.ids[drawn.is_runnable].tolist()))
        if self._listed_combinations <= PATIENCE:
            self._branching_by_id.update(zip(drawn.ids.tolist(), branching.tolist(), strict=True))
        # A kept walk also stands for those like it that were rejected.
        weights = np.maximum(branching, self._full_branching)
        weight_by_mark = np.bincount(drawn.marks[drawn.matches], weights[drawn.matches])
        for code, weight in enumerate(weight_by_mark.tolist()):
            self._weight_by_mark[code] = self._weight_by_mark.get(code, 0) + weight

    def refuse_if_rules_bar_all(self) -> None:
        """Raises NothingToRun if it gave up because of the rules, and not the condition or the space's size."""
        if not self._has_given_up:
            return
        matching = np.concatenate([drawn.codes[drawn.matches] for drawn in self._drawn])
        runnable = sum(int(drawn.is_runnable.sum()) for drawn in self._drawn)
        if len(matching) < _RAREST or runnable * _RAREST >= 2 * len(matching):
            return
        # By its share of all draws, a strict rule that comes late could look harmless.
        barriers = sorted(self._drawer.barriers(matching), key=lambda barrier: -barrier.barred / (barrier.reached + 1))
        lines = ""
        for reason, barred, reached in barriers[:_MOST_RULES_BLAMED]:
            lines += f"\n  {barred:>7,} of {reached:<7,}  {one_line(reason)}"
        raise NothingToRun(
            f"almost nothing in it can run: {runnable:,} of {len(matching):,} draws. These rules are to blame, each "
            f"with how many it barred of the draws that reached it:{lines}\n"
            "Loosen one, or derive an axis from the others, so that the suite offers only values that fit"
        )

    @property
    def has_drawn_all(self) -> bool:
        """Whether every vector has come up, which is so when their chances add up to one."""
        reached = fsum(1 / branching for branching in self._branching_by_id.values())
        return isclose(reached, self._listed_combinations, rel_tol=1e-12)

    def estimate(self) -> list[tuple[Mark, int]]:
        """Returns about how many vectors that match the condition have each mark."""
        marks = self._drawer.expansion.marker.marks
        vectors_per_weight = Fraction(self._listed_combinations, self._walks)
        estimate = []
        # The running sum is rounded, so that the parts add up to the whole.
        weight_so_far = 0.0
        vectors_before = 0
        for code, weight in self._weight_by_mark.items():
            weight_so_far += weight
            vectors_so_far = round(Fraction(weight_so_far) * vectors_per_weight)
            estimate.append((marks[code], vectors_so_far - vectors_before))
            vectors_before = vectors_so_far
        return estimate


def estimated_size(space: Space) -> int:
    """Returns about how many vectors a space has. It is exact if no dependent axis varies in length."""
    combinations = _listed_combinations(space.axes)
    linked = [in_stable_order(axis) for axis in space.linked_axes()]
    if not linked:
        return combinations
    # It only walks, so no criterion is ever applied.
    drawer = Drawer(replace(space, axes=linked, rules=()), Criteria(Setup(target="", ttnn="")))
    _, branching = drawer.walk(linked, random_choices(linked, 0, _FIRST_BATCH, "size"))
    return round(Fraction(branching.mean()) * combinations)


def in_stable_order(axis: Axis) -> Axis:
    """Returns an axis with its listed rows sorted. The order of `list(a_set)` differs from one process to the next."""
    if isinstance(axis.listed, range):
        return axis
    return replace(axis, listed=sorted(axis.listed, key=encode))


def _sorted_offer(axis: Axis, offered: Sequence[Value]) -> Sequence[Value]:
    """Returns what a dependent axis offers in an order that is the same in every process."""
    if isinstance(offered, range) or len(offered) == 1:
        return offered

    def sort_key(value: Value) -> str:
        # Checking every value would be slow. Its repr will do, unless that may show a set or an address.
        text = repr(value)
        return encode(_row_of(axis, value)) if "{" in text or "0x" in text else text

    return sorted(offered, key=sort_key)


def _in_walking_order(space: Space) -> list[Axis]:
    return [*space.linked_axes(), *space.free_axes()]


def _listed_combinations(axes: Sequence[Axis]) -> int:
    return prod(axis.length() for axis in axes if not axis.formula)


def _row_of(axis: Axis, value: Value) -> Row:
    (row,) = axis.checked_rows([value])
    return row


def _row_finder(axis: Axis, inputs: Sequence[Value]) -> Callable[[tuple[str, ...]], Row | None]:
    """Returns a function from stable forms to the row of an axis that has them, given the axis's inputs."""
    listed = axis.listed
    if isinstance(listed, range):

        def in_range(texts: tuple[str, ...]) -> Row | None:
            number = decode(texts[0])
            return _row_of(axis, number) if type(number) is int and number in listed else None

        return in_range
    rows = axis.checked_rows(axis.offered_for(*inputs)) if axis.formula else listed
    return {tuple(map(encode, row)): row for row in rows}.get


def _narrowed(axis: Axis, condition: where.Expression | None) -> Axis:
    """Returns an axis without the values that cannot match. By chance alone, a narrow condition would never be met.

    An axis is never left empty. If none of its values can match it keeps one, and no draw matches.
    """
    if condition is None or axis.formula:
        return axis
    rows = axis.listed
    if isinstance(rows, range):  # It is too long to try each value.
        named = where.named_integers(condition, axis.names[0])
        if named is None:
            return axis
        rows = axis.checked_rows([number for number in named if number in rows] or rows[:1])
    for part in where.conjuncts(condition):
        if where.names(part).issubset(axis.names):
            rows = _rows_that_may_match(part, axis.names, rows) or rows[:1]
    return replace(axis, listed=rows)


def _rows_that_may_match(condition: where.Expression, names: Sequence[str], rows: Sequence[Row]) -> list[Row]:
    columns = {}
    has_none = np.zeros(len(rows), bool)
    for name in where.names(condition):
        place = names.index(name)
        values = [decode(encode(row[place])) for row in rows]
        columns[name] = Column(np.arange(len(rows)), values)
        has_none |= np.array([value is None for value in values])
    # None may stand for a default that other axes decide.
    may_match = where.evaluate(condition, Block(len(rows), columns, Namespace())) | has_none
    return [row for row, is_kept in zip(rows, may_match, strict=True) if is_kept]
