"""An axis is one dimension of a suite. It is checked when it is declared, and comes in three forms:

    "dim": [2, 3]                               listed: a list, a set, a range or a generator
    "mesh,num_links": [("1x2", 1), ("1x8", 2)]  several names that vary together
    "dim": lambda shape: range(len(shape))      dependent: a formula offers values for those of other axes

Whatever the form, each choice on an axis is a row: a tuple with one value for each of its names.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from cclsweep.errors import SweepError
from cclsweep.space.formula import Formula
from cclsweep.space.values import Value, encode

MAX_VALUES = 1_000_000

Row = tuple[Value, ...]
# Given a name and a value as the user wrote it, this returns the value as it is stored, or raises SweepError.
Normaliser = Callable[[str, Value], Value]
Contents = TypeVar("Contents")


class EmptyAxis(SweepError):
    """An axis has no value. That is how a tt-metal module switches a suite off."""


@dataclass(frozen=True)
class Axis:
    """One name, or several that vary together, and their values. Those are listed, or come from a formula."""

    names: tuple[str, ...]
    normalise: Normaliser
    # A range of more than MAX_VALUES is kept as it is, and never built. It can be drawn from, but not expanded.
    listed: Sequence[Row] | range = ()
    formula: Formula | None = None
    # If the values came from a generator, holding this lets another axis have them from the same one.
    source: "Drained[list[Value]] | None" = field(default=None, compare=False, repr=False)

    @classmethod
    def declare(cls, key: object, values: Value, normalise: Normaliser, *, drop_duplicates: bool = False) -> "Axis":
        """Returns the axis for one entry of a suite's `axes`, or raises a SweepError that says what is wrong."""
        axis = cls(_names_in(key), normalise)
        if callable(values) and not isinstance(values, Iterable):  # An enum class is both.
            return replace(axis, formula=Formula.of(values, axis.label))
        if isinstance(values, range) and _is_too_long(values):
            return replace(axis, listed=values)
        drained = drain(values, partial(_as_list, axis.label))
        rows = axis.checked_rows(drained.values, drop_duplicates)
        return replace(axis, listed=rows, source=drained if isinstance(values, Iterator) else None)

    @property
    def label(self) -> str:
        return f"axis '{','.join(self.names)}'"

    def reading(self, names: Collection[str]) -> "Axis":
        """Returns this axis, with its formula also reading those of `names` that it has defaults for."""
        if self.formula is None:
            return self
        other_names = set(names) - set(self.names)
        return replace(self, formula=self.formula.reading(other_names))

    def rows(self) -> Sequence[Row]:
        """Returns the listed rows. A dependent axis has none, and a vast range is a SweepError."""
        if isinstance(self.listed, range):
            raise _too_long(self.label)
        return self.listed

    def length(self) -> int:
        """Returns the number of listed rows, even of a range that is too long for `len`."""
        if isinstance(self.listed, range):
            return (self.listed[-1] - self.listed[0]) // self.listed.step + 1
        return len(self.listed)

    def checked_rows(self, values: Iterable[Value], drop_duplicates: bool = False) -> list[Row]:
        """Returns values as normalised rows. It refuses a bad value, a duplicate, and no values at all."""
        by_stable_form: dict[str, Row] = {}
        for value in values:
            try:
                row = tuple(map(self.normalise, self.names, self._split(value)))
                text = encode(list(row))
            except SweepError as error:
                raise SweepError(f"{self.label}: {error}") from None
            if text not in by_stable_form:
                by_stable_form[text] = row
            elif not drop_duplicates:
                raise SweepError(f"{self.label} has the duplicate value {value!r}. List each value once")
        if not by_stable_form:
            raise _empty(self.label)
        return list(by_stable_form.values())

    def offered_for(self, *inputs: Value) -> Sequence[Value]:
        """Returns the values that the formula offers for some inputs, unchecked."""
        offered: Sequence[Value] = self.formula_then(lambda values: values)(*inputs)
        return offered

    def formula_then(self, use: Callable[[Sequence[Value]], object]) -> Formula:
        """Returns a formula that calls this axis's own, and returns what `use` makes of the values that it offers.

        A generator runs, and a bad value is found, only after the user's function has returned. Within a formula, such
        a mistake is still reported with the inputs that led to it.
        """
        assert self.formula is not None
        function = self.formula.function
        return replace(self.formula, function=lambda *inputs: use(self._values_in(function(*inputs))))

    def _values_in(self, answer: object) -> Sequence[Value]:
        """Returns the values in a formula's answer. A list, range or generator is many; anything else is one."""
        if isinstance(answer, Iterator):
            answer = bounded(self.label, answer)
        if not isinstance(answer, (list, range)):
            return [answer]
        if _is_too_long(answer):
            raise _too_long(self.label)
        if not answer:
            raise _empty(self.label)
        return answer

    def _split(self, value: object) -> Row:
        if len(self.names) == 1:
            return (value,)
        if not isinstance(value, (tuple, list)) or len(value) != len(self.names):
            raise SweepError(f"each value must be a tuple of {len(self.names)}, and {value!r} is not")
        return tuple(value)


def as_declared(_name: str, value: Value) -> Value:
    """The normaliser of an axis that is no field: it keeps every value as it is."""
    return value


def bounded(label: str, values: Iterable[Value]) -> list[Value]:
    """Returns the values as a list, and refuses more than MAX_VALUES without reading the rest."""
    found = list(islice(values, MAX_VALUES + 1))
    if len(found) > MAX_VALUES:
        raise _too_long(label)
    return found


@dataclass
class Drained(Generic[Contents]):
    """What was read from some values. Two suites may share a generator, and the second would find it spent."""

    # It is kept so that no other iterator can be given its id.
    iterator: Iterator[Value] | None
    values: Contents


# By the id of the iterator. An entry lasts only as long as an axis or a suite holds it.
_drained: WeakValueDictionary[int, Drained[Value]] = WeakValueDictionary()


def drain(values: Iterable[Value], read: Callable[[Iterable[Value]], Contents]) -> Drained[Contents]:
    """Returns what `read` makes of some values. An iterator is read once, for as long as the answer is held."""
    if not isinstance(values, Iterator):
        return Drained(None, read(values))
    drained = _drained.get(id(values))
    if drained is None:
        drained = Drained(values, read(values))
        _drained[id(values)] = drained
    return drained


def _names_in(key: object) -> tuple[str, ...]:
    if isinstance(key, str):
        names = tuple(name.strip() for name in key.split(","))
        if all(names):
            return names
    raise SweepError(f"{key!r} cannot name an axis. Use a name, or names joined by commas")


def _as_list(label: str, values: object) -> list[Value]:
    if isinstance(values, (str, bytes)):
        raise SweepError(f"{label} is a bare string, which would be swept by character. Write [{values!r}]")
    if isinstance(values, Mapping) or not isinstance(values, Iterable):
        raise SweepError(f"{label} must be a list, a range, a generator or a function. Write [{values!r}]")
    if isinstance(values, (set, frozenset)):
        return sorted(values, key=encode)  # A set's own order differs from one process to the next.
    return bounded(label, values)


def _is_too_long(values: Sequence[object]) -> bool:
    return bool(values[MAX_VALUES:])  # `len` overflows on a vast range.


def _too_long(label: str) -> SweepError:
    return SweepError(f"{label} has more than {MAX_VALUES:,} values, or never ends. Bound it, or split it in two axes")


def _empty(label: str) -> EmptyAxis:
    return EmptyAxis(f"{label} is empty, so it would make no vectors. Give it a value")
