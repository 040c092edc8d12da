"""An axis is one dimension of a suite. It is checked when it is declared.

This module estimates how many combinations some dependent axes make, where counting them would take hours.
"""

import random
import statistics
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any
from weakref import WeakValueDictionary

from cclsweep.errors import SweepError
from cclsweep.space.formula import Formula
from cclsweep.space.values import encode

MAX_VALUES = 1_000_000

Row = tuple[Any, ...]
Normaliser = Callable[[str, Any], Any]


@dataclass
class Drained:
    """This is what an iterator gave. Two suites may share a generator, and the second would find it spent."""

    # It is kept so that no other iterator can be given its id.
    iterator: Iterable[Any]
    values: Any


# An entry lasts only as long as an axis or a suite that was made from it.
_drained: WeakValueDictionary[int, Drained] = WeakValueDictionary()


def drain(values: Iterable[Any], read: Callable[[Iterable[Any]], Any]) -> Drained:
    """Returns what `read` makes of some values. An iterator is read once, for as long as the answer is held."""
    if not isinstance(values, Iterator):
        return Drained((), read(values))
    return _drained.get(id(values)) or _drained.setdefault(id(values), Drained(values, read(values)))


def as_declared(_name: str, value: Any) -> Any:
    return value


@dataclass(frozen=True)
class Axis:
    """An axis has one name, or several that vary together. Its values are listed, or come from a formula."""

    names: tuple[str, ...]
    normalise: Normaliser
    # A range is kept as it is, so that a huge one is never built.
    listed: Sequence[Row] | range = ()
    formula: Formula | None = None
    source: Drained | None = field(default=None, compare=False, repr=False)

    @property
    def label(self) -> str:
        return f"axis '{','.join(self.names)}'"

    @classmethod
    def declare(cls, key: object, values: Any, normalise: Normaliser, *, drop_duplicates: bool = False) -> "Axis":
        if not isinstance(key, str) or not all(name.strip() for name in key.split(",")):
            raise SweepError(f"{key!r} cannot name an axis. Use a name, or names joined by commas")
        axis = cls(tuple(name.strip() for name in key.split(",")), normalise)
        if callable(values) and not isinstance(values, Iterable):
            return cls(axis.names, normalise, formula=Formula.of(values, axis.label))
        if isinstance(values, range) and values[MAX_VALUES:]:
            return cls(axis.names, normalise, values)
        source = drain(values, lambda each: _listed(axis.label, each))
        rows = axis.checked_rows(source.values, drop_duplicates)
        return cls(axis.names, normalise, rows, source=source if source.iterator is values else None)

    def reading(self, names: Collection[str]) -> "Axis":
        """Returns this axis, with its formula also reading those of `names` that it has defaults for."""
        return replace(self, formula=self.formula.reading(set(names) - set(self.names))) if self.formula else self

    def rows(self) -> Sequence[Row]:
        if isinstance(self.listed, range):
            raise _too_long(self.label)
        return self.listed

    def length(self) -> int:
        if isinstance(self.listed, range):  # len() overflows
            return (self.listed[-1] - self.listed[0]) // self.listed.step + 1
        return len(self.listed)

    def checked_rows(self, values: Iterable[Any], drop_duplicates: bool = False) -> list[Row]:
        rows: dict[str, Row] = {}
        for value in values:
            try:
                row = tuple(map(self.normalise, self.names, self._split(value)))
                text = encode(list(row))
            except SweepError as error:
                raise SweepError(f"{self.label}: {error}") from None
            if text in rows and not drop_duplicates:
                raise SweepError(f"{self.label} has the duplicate value {value!r}. List each value once")
            rows.setdefault(text, row)
        if not rows:
            raise self._empty()
        return list(rows.values())

    def offered(self, answer: Any) -> Sequence[Any]:
        """Returns the values in a formula's answer. A list, range or generator is many; anything else is one."""
        if not isinstance(answer, (list, range, Iterator)):
            return [answer]
        values = bounded(self.label, answer) if isinstance(answer, Iterator) else answer
        if values[MAX_VALUES:]:
            raise _too_long(self.label)
        if not values:
            raise self._empty()
        return values

    def offered_for(self, *inputs: Any) -> Sequence[Any]:
        """Returns the values that the formula gives for some inputs, unchecked."""
        formula = self.formula
        assert formula is not None
        offered: Sequence[Any] = replace(formula, function=lambda *read: self.offered(formula.function(*read)))(*inputs)
        return offered

    def _empty(self) -> SweepError:
        return EmptyAxis(f"{self.label} is empty, so it would make no vectors. Give it a value")

    def _split(self, value: Any) -> Row:
        if len(self.names) == 1:
            return (value,)
        if not isinstance(value, (tuple, list)) or len(value) != len(self.names):
            raise SweepError(f"each value must be a tuple of {len(self.names)}, and {value!r} is not")
        return tuple(value)


class EmptyAxis(SweepError):
    """An axis has no value. That is how a tt-metal module switches a suite off."""


def _listed(label: str, values: Any) -> list[Any]:
    if isinstance(values, (str, bytes)):
        raise SweepError(f"{label} is a bare string, which would be swept by character. Write [{values!r}]")
    if isinstance(values, Mapping) or not isinstance(values, Iterable):
        raise SweepError(f"{label} must be a list, a range, a generator or a function. Write [{values!r}]")
    if isinstance(values, (set, frozenset)):
        return sorted(values, key=encode)
    return bounded(label, values)


def bounded(label: str, values: Iterable[Any]) -> list[Any]:
    """Returns the values as a list, and refuses more than MAX_VALUES without reading the rest."""
    found = list(islice(values, MAX_VALUES + 1))
    if len(found) > MAX_VALUES:
        raise _too_long(label)
    return found


def _too_long(label: str) -> SweepError:
    return SweepError(f"{label} has more than {MAX_VALUES:,} values, or never ends. Bound it, or split it in two axes")


_MOST_WALKS, _FEWEST_WALKS, _MOST_VALUES_BUILT = 400, 8, 5_000_000
_STANDARD_ERRORS = 5
_HUGE = 10**30


def likely_floor(linked: Sequence[Axis]) -> int:
    """Returns a number of combinations that the axes almost surely reach. Each comes after those that it reads.

    A walk picks one value of each axis at random, and multiplies the numbers that it picked from. The mean of those
    products is the true count (Knuth's estimate of a tree's size). Where the walks disagree widely, the floor is 0.
    """
    walker = _Walker(linked)
    products: list[int] = []
    while len(products) < (_MOST_WALKS if walker.built < _MOST_VALUES_BUILT else _FEWEST_WALKS):
        products.append(walker.walk())
    error = statistics.stdev(products) / len(products) ** 0.5
    return max(0, sum(products) // len(products) - int(_STANDARD_ERRORS * error))


class _Walker:
    def __init__(self, linked: Sequence[Axis]) -> None:
        self._linked, self._random = linked, random.Random(0)
        self.built = 0

    def walk(self) -> int:
        values: dict[str, Any] = {}
        product = 1
        for axis in self._linked:
            length, row = self._pick(axis, values)
            values.update(zip(axis.names, row, strict=True))
            product *= length
        return min(product, _HUGE)

    def _pick(self, axis: Axis, values: dict[str, Any]) -> tuple[int, Row]:
        if not (formula := axis.formula):
            return axis.length(), self._random.choice(axis.rows())

        def pick(*inputs: Any) -> tuple[int, Row]:
            offered = axis.offered(formula.function(*inputs))
            self.built += 0 if isinstance(offered, range) else len(offered)
            return len(offered), axis.checked_rows([self._random.choice(offered)])[0]

        picked: tuple[int, Row] = replace(formula, function=pick)(*(values[name] for name in formula.reads))
        return picked
