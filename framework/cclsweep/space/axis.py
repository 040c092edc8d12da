"""One axis of a suite, checked when it is declared."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from cclsweep.errors import SweepError
from cclsweep.space.formula import Formula
from cclsweep.space.values import encode

MAX_VALUES = 1_000_000

Row = tuple[Any, ...]
Normaliser = Callable[[str, Any], Any]

# Two suites may share one generator. The second would find it spent, so what it gave is kept.
_drained: dict[int, tuple[Any, list[Any]]] = {}


def as_declared(_name: str, value: Any) -> Any:
    return value


@dataclass(frozen=True)
class Axis:
    """One name, or several that vary together. Its values are listed, or come from a formula."""

    names: tuple[str, ...]
    normalise: Normaliser
    # A range is kept as it is, so that a huge one is refused by its size and never built.
    listed: Sequence[Row] | range = ()
    formula: Formula | None = None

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
        return cls(axis.names, normalise, axis.checked_rows(_listed(axis.label, values), drop_duplicates))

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
            raise EmptyAxis(f"{self.label} is empty, so it would make no vectors. Give it a value")
        return list(rows.values())

    def rows_from(self, answer: Any) -> list[Row]:
        """What a formula gave. A list, range or generator is many values; anything else is one."""
        many = isinstance(answer, (list, range, Iterator))
        return self.checked_rows(_bounded(self.label, answer) if many else [answer])

    def _split(self, value: Any) -> Row:
        if len(self.names) == 1:
            return (value,)
        if not isinstance(value, (tuple, list)) or len(value) != len(self.names):
            raise SweepError(f"each value must be a tuple of {len(self.names)}, and {value!r} is not")
        return tuple(value)


class EmptyAxis(SweepError):
    pass


def _listed(label: str, values: Any) -> list[Any]:
    if isinstance(values, (str, bytes)):
        raise SweepError(f"{label} is a bare string, which would be swept by character. Write [{values!r}]")
    if isinstance(values, Mapping) or not isinstance(values, Iterable):
        raise SweepError(f"{label} must be a list, a range, a generator or a function. Write [{values!r}]")
    if isinstance(values, (set, frozenset)):
        return sorted(values, key=encode)
    return _drain(label, values) if isinstance(values, Iterator) else _bounded(label, values)


def _drain(label: str, iterator: Iterator[Any]) -> list[Any]:
    if id(iterator) not in _drained:
        # The iterator is kept too, or another could be given its id.
        _drained[id(iterator)] = (iterator, _bounded(label, iterator))
    return _drained[id(iterator)][1]


def _bounded(label: str, values: Iterable[Any]) -> list[Any]:
    found = list(islice(values, MAX_VALUES + 1))
    if len(found) > MAX_VALUES:
        raise _too_long(label)
    return found


def _too_long(label: str) -> SweepError:
    return SweepError(f"{label} has more than {MAX_VALUES:,} values, or never ends. Bound it, or split it in two axes")
