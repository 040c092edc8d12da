"""This module draws points of a space without expanding it. Each has the id and the mark that expansion would give."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cclsweep.space import where
from cclsweep.space.axis import Axis, Row
from cclsweep.space.block import Block, Column, Mask
from cclsweep.space.cover import shuffle_keys
from cclsweep.space.expansion import Expansion
from cclsweep.space.formula import Formula, Namespace
from cclsweep.space.grouping import Codes
from cclsweep.space.rules import Mark
from cclsweep.space.space import Space
from cclsweep.space.values import decode, encode, fingerprint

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
