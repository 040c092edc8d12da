"""This module draws points of a space without expanding it. Each has the id and the mark that expansion would give.

This module draws a fair sample of a space, and estimates from it how many vectors have each mark.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from math import fsum, isclose, prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cclsweep.errors import NothingToRun
from cclsweep.space import where
from cclsweep.space.axis import Axis, Row
from cclsweep.space.block import Block, Codes, Column, Mask
from cclsweep.space.cover import shuffle_keys
from cclsweep.space.expansion import Expansion, Space
from cclsweep.space.formula import Formula, Namespace
from cclsweep.space.rules import Mark
from cclsweep.space.values import decode, encode, fingerprint
from cclsweep.text import one_line

Floats = NDArray[np.float64]
# A point is the stable form of a vector's value on every axis, helpers too. Its id alone cannot be turned back.
Point = Mapping[str, str]


def random_fractions(start: int, number: int, *seeds: object) -> Floats:
    """Returns part of an endless list of numbers from 0 up to 1. It depends on the seeds alone, so all hosts agree."""
    keys = shuffle_keys(np.arange(start, start + number), int(fingerprint(seeds), 16))
    return np.asarray((keys >> np.uint64(11)).astype(float) / 2**53)


class Drawn(NamedTuple):
    """These are some drawn vectors."""

    ids: Codes
    marks: Codes
    # It has a row for each vector, and a column for each of Space.names.
    codes: Codes
    matches: Mask
    # These match the condition, and their marks let them run.
    runnable: Mask
    # These are runnable, and are neither known failures nor doubtful, which would prove less.
    sound: Mask


class Barrier(NamedTuple):
    """A barrier is one reason that one rule gives. A draw ends at the first that bars it."""

    reason: str
    barred: int
    reached: int


class Drawer:
    """A drawer turns choices into vectors, and keeps all that it has drawn.

    A choice is a fraction for each axis, which picks among the values that the axis has after the earlier choices.
    """

    def __init__(
        self,
        space: Space,
        condition: where.Expression | None,
        bars: Callable[[Mark], str],
        doubts: Formula | None = None,
    ) -> None:
        """`bars` gives the reason why a vector with some mark may not run. `doubts` says if it may go unjudged."""
        self.space, self.condition, self._bars, self._doubts = space, condition, bars, doubts
        self.expansion = Expansion(space)
        self.drawn: list[Drawn] = []
        # Each follows those that it reads. They lack the values that the condition rules out by themselves.
        self.axes = [_narrowed(axis, condition) for axis in (*space.linked_axes(), *space.free_axes())]
        self._places = {name: place for place, name in enumerate(space.names)}
        self._decoded: dict[str, list[Any]] = {name: [] for name in space.names}

    @property
    def barring_reasons(self) -> list[str]:
        """These are, by the code of a mark, why its vectors may not run."""
        return list(map(self._bars, self.expansion.marker.marks))

    def choices(self, axes: Sequence[Axis], start: int, number: int, seed: object) -> Floats:
        """Returns random choices. An axis has its own stream, so adding another axis changes none of its choices."""
        return np.stack([random_fractions(start, number, seed, axis.names) for axis in axes], axis=1)

    def walk(self, axes: Sequence[Axis], choices: Floats) -> tuple[Codes, Floats]:
        """Returns the codes that some choices lead to, and how many values the dependent axes offered on each way."""
        codes, ways = np.zeros((len(choices), len(self._places)), np.int32), np.ones(len(choices))
        for axis, fractions in zip(axes, choices.T, strict=True):
            places = self.places(axis.names)
            for rows, offered, check in self._offers(axis, codes):
                length = len(offered) if axis.formula else axis.length()
                picks = [min(int(fraction * length), length - 1) for fraction in fractions[rows].tolist()]
                different = {pick: place for place, pick in enumerate(dict.fromkeys(picks))}
                table = self.expansion.table(axis, [check(offered[pick]) for pick in different])
                codes[np.ix_(rows, places)] = table[list(map(different.__getitem__, picks))]
                ways[rows] *= length if axis.formula else 1
        return codes, ways

    def places(self, names: Sequence[str]) -> list[int]:
        """Returns the columns that some names have in a table of codes."""
        return [self._places[name] for name in names]

    def _offers(self, axis: Axis, codes: Codes) -> Iterator[tuple[list[int], Sequence[Any], Callable[[Any], Row]]]:
        """Yields the rows to which an axis offers the same values, those values, and what makes a row of one."""

        def check(value: Any) -> Row:
            return axis.checked_rows([value])[0]

        if not axis.formula:
            yield list(range(len(codes))), axis.listed, check if isinstance(axis.listed, range) else tuple
            return
        alike: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for row, inputs in enumerate(codes[:, self.places(axis.formula.reads)].tolist()):
            alike[tuple(inputs)].append(row)
        values = [self.expansion.dictionaries[name].values for name in axis.formula.reads]
        for key, rows in alike.items():
            yield rows, axis.offered_for(*(each[code] for each, code in zip(values, key, strict=True))), check

    def judge(self, codes: Codes) -> Drawn:
        """Returns the vectors that have these codes, and keeps them."""
        dictionaries, named = self.expansion.dictionaries, self._columns(codes)
        batch = self.expansion.batch(block := Block(len(codes), named, self.space.namespace))
        matches = np.ones(len(codes), bool)
        if self.condition:
            # A condition reads values as the store gives them back, which for an object is its name.
            for name, decoded in self._decoded.items():
                decoded += map(decode, list(dictionaries[name].codes)[len(decoded) :])
            stored = {name: Column(column.codes, self._decoded[name]) for name, column in named.items()}
            matches = where.evaluate(self.condition, Block(len(codes), stored, self.space.namespace))
        may_run = np.array([not reason for reason in self.barring_reasons])[batch.marks]
        weak = np.array([mark.kind == "known_failure" for mark in self.expansion.marker.marks])[batch.marks]
        weak |= block.map(self._doubts).truth() if self._doubts else False
        self.drawn.append(Drawn(batch.ids, batch.marks, codes, matches, matches & may_run, matches & may_run & ~weak))
        return self.drawn[-1]

    def _columns(self, codes: Codes) -> dict[str, Column]:
        dictionaries, columns = self.expansion.dictionaries, np.ascontiguousarray(codes.T)
        return {name: Column(columns[place], dictionaries[name].values) for name, place in self._places.items()}

    def barriers(self, codes: Codes) -> Iterator[Barrier]:
        """Yields what bars some vectors. It marks them again, since a mark does not say which rule gave it."""
        block, unbarred = Block(len(codes), self._columns(codes), self.space.namespace), np.arange(len(codes))
        for marks in self.expansion.marker.rule_by_rule(block):
            reasons = np.array(self.barring_reasons, object)[marks[unbarred]]
            is_barred = reasons.astype(bool)
            yield from (Barrier(why, barred, len(unbarred)) for why, barred in Counter(reasons[is_barred]).items())
            unbarred = unbarred[~is_barred]

    def recall(self, points: Sequence[Point]) -> Drawn | None:
        """Returns those of some points that the space still has, each with its mark of today."""
        found: list[dict[str, Any]] = [{} for _ in points]
        for axis in (*self.space.linked_axes(), *self.space.free_axes()):
            reads = axis.formula.reads if axis.formula else ()
            alike: dict[tuple[str, ...], list[int]] = defaultdict(list)
            for index, point in enumerate(points):
                if all(name in found[index] for name in reads):
                    alike[tuple(self._text(point, name) for name in reads)].append(index)
            for indices in alike.values():
                find = _finder(axis, [found[indices[0]][name] for name in reads])
                for index in indices:
                    row = find(tuple(self._text(points[index], name) for name in axis.names))
                    found[index].update(zip(axis.names, row, strict=False))
        dictionaries = self.expansion.dictionaries
        whole = [values for values in found if len(values) == len(dictionaries)]
        codes = [[dictionary.code(values[name]) for name, dictionary in dictionaries.items()] for values in whole]
        return self.judge(np.array(codes, np.int32)) if codes else None

    def _text(self, point: Point, name: str) -> str:
        """Returns a point's value. A field that has become an axis since had its default, which changes no id."""
        return point.get(name) or encode(self.space.namespace.defaults.get(name))


def _finder(axis: Axis, inputs: Sequence[Any]) -> Callable[[tuple[str, ...]], Row]:
    """Returns a function that gives the axis's row with some stable forms, or an empty one."""
    if isinstance(numbers := axis.listed, range):
        return lambda texts: axis.checked_rows([n])[0] if type(n := decode(texts[0])) is int and n in numbers else ()
    rows = axis.checked_rows(axis.offered_for(*inputs)) if axis.formula else axis.rows()
    by_texts = {tuple(map(encode, row)): row for row in rows}
    return lambda texts: by_texts.get(texts, ())


def _narrowed(axis: Axis, condition: where.Expression | None) -> Axis:
    """Returns an axis without the values that cannot match. By chance alone, a narrow condition would never be met."""
    if condition is None or axis.formula:
        return axis
    if isinstance(rows := axis.listed, range):  # it is too long to try each value
        if (named := where.named_integers(condition, axis.names[0])) is None:
            return axis
        rows = axis.checked_rows([n for n in named if n in rows] or rows[:1])
    for part in where.conjuncts(condition):
        if (names := {each.name for each in where.comparisons(part)}) <= set(axis.names):
            values = {name: [decode(encode(row[axis.names.index(name)])) for row in rows] for name in names}
            columns = {name: Column(np.arange(len(rows)), each) for name, each in values.items()}
            kept = where.evaluate(part, Block(len(rows), columns, Namespace()))
            # None may stand for a default that other axes decide.
            kept |= np.array([[value is None for value in each] for each in values.values()]).any(axis=0)
            rows = [row for row, keeps in zip(rows, kept, strict=True) if keeps] or rows[:1]
    return replace(axis, listed=rows)


_FIRST_BATCH, _LARGEST_BATCH = 1024, 16_384
# Sampling stops when this many draws in a row have given fewer than one in RAREST that is new and runnable.
PATIENCE, RAREST = 20_000, 1000
_FAIR_SHARE = 0.9


class Sampler:
    """A sampler draws on from where it stopped. What it draws depends on the space and the seed alone."""

    def __init__(self, drawer: Drawer, axes: Sequence[Axis], seed: object) -> None:
        self._drawer, self._axes, self._seed = drawer, axes, seed
        self._walks, self._usual_ways = 0, 0.0
        self._drawn: list[Drawn] = []
        # By the code of a mark, this is how many ways the draws that match stand for together.
        self._ways: dict[int, float] = {}
        self._runnable: dict[int, None] = {}
        # This is kept only for a space that is small enough to be drawn whole.
        self._ways_by_id: dict[int, float] = {}
        # These led to each batch that the drawer was given.
        self.choices: list[Floats] = []

    def take(self, number: int, most_walks: int | None = None) -> Codes:
        """Returns the ids of `number` runnable vectors, or fewer if no more can be found."""
        walks_then, found_then = self._walks, len(self._runnable)
        while not self._walks or (len(self._runnable) < number and self._walks < (most_walks or self._walks + 1)):
            self._draw(min(max(_FIRST_BATCH, self._walks), _LARGEST_BATCH))
            if (walks := self._walks - walks_then) >= PATIENCE and len(self._runnable) < number:
                if (len(self._runnable) - found_then) * RAREST < walks:
                    self._blame()
                    break
                walks_then, found_then = self._walks, len(self._runnable)
        return np.array(list(self._runnable)[:number], np.int64)

    def _draw(self, number: int) -> None:
        choices = self._drawer.choices(self._axes, self._walks, number, self._seed)
        codes, ways = self._drawer.walk(self._axes, choices)
        # A walk comes more often to a point that has few siblings, so such a point is kept less often.
        self._usual_ways = self._usual_ways or float(np.sort(ways)[int(number * _FAIR_SHARE)])
        kept = random_fractions(self._walks, number, self._seed) * self._usual_ways < ways
        self._walks += number
        if not kept.any():
            return
        drawn = self._drawer.judge(codes[kept])
        self._drawn.append(drawn)
        self.choices.append(choices[kept])
        if _listed_ways(self._axes) <= PATIENCE:
            self._ways_by_id.update(zip(drawn.ids.tolist(), ways[kept].tolist(), strict=True))
        marks, weights = drawn.marks[drawn.matches], np.maximum(ways[kept], self._usual_ways)[drawn.matches]
        for code, weight in enumerate(np.bincount(marks, weights).tolist()):
            self._ways[code] = self._ways.get(code, 0) + weight
        self._runnable.update(dict.fromkeys(drawn.ids[drawn.runnable].tolist()))

    def _blame(self) -> None:
        """Stops the command if it is the rules that leave almost nothing, rather than the condition or the size."""
        matching = sum(int(each.matches.sum()) for each in self._drawn)
        runnable = sum(int(each.runnable.sum()) for each in self._drawn)
        if matching < RAREST or runnable * RAREST >= 2 * matching:
            return
        barriers = self._drawer.barriers(np.concatenate([each.codes[each.matches] for each in self._drawn]))
        # By its share of all draws, a strict rule that comes late could look harmless.
        worst = sorted(barriers, key=lambda each: -each.barred / (each.reached + 1))[:10]
        rules = "".join(f"\n  {barred:>7,} of {reached:<7,}  {one_line(why)}" for why, barred, reached in worst)
        raise NothingToRun(
            f"almost nothing in it can run: {runnable:,} of {matching:,} draws. These rules are to blame, each with "
            f"how many it barred of the draws that reached it:{rules}\n"
            "Loosen one, or derive an axis from the others, so that the suite offers only values that fit"
        )

    @property
    def has_drawn_all(self) -> bool:
        """This says whether every point has come up, which is so when their chances add up to one."""
        return isclose(fsum(1 / ways for ways in self._ways_by_id.values()), _listed_ways(self._axes), rel_tol=1e-12)

    def estimate(self) -> list[tuple[Mark, int]]:
        """Returns about how many vectors that match the condition have each mark."""
        marks, each_way = self._drawer.expansion.marker.marks, Fraction(_listed_ways(self._axes), self._walks)
        # Rounded as a running sum, so that the parts add up to the whole.
        ends = [round(Fraction(end) * each_way) for end in np.cumsum([0, *self._ways.values()], dtype=float).tolist()]
        return [(marks[code], ends[place + 1] - ends[place]) for place, code in enumerate(self._ways)]


def _listed_ways(axes: Sequence[Axis]) -> int:
    return prod(axis.length() for axis in axes if not axis.formula)


def estimated_size(drawer: Drawer) -> int:
    """Returns about how many vectors the whole space has. It is exact if no dependent axis varies in length."""
    scratch = Drawer(drawer.space, None, lambda _: "")
    linked = drawer.space.linked_axes()
    ways = scratch.walk(linked, scratch.choices(linked, 0, _FIRST_BATCH, "size"))[1].mean() if linked else 1
    return round(Fraction(ways) * _listed_ways(drawer.space.axes))
