"""A field is one named part of a case, with all that parsing, ids, fuzzing and shrinking need to know of it.

The fields of every op are in common_fields.py, and an op declares its own beside itself. The functions of a field or
of an op are `Callback`s: like a rule, each names the fields that it reads by its parameters.
"""

import keyword
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from cclsweep.cases.parsers import Parser, one_of, whole_number
from cclsweep.errors import SweepError
from cclsweep.space.formula import Formula, Value, located
from cclsweep.space.formula import Function as Function
from cclsweep.space.rules import Rule
from cclsweep.space.values import encode, holds_object, plain

_MOST_NUMBERS_LISTED = 8


class Field:
    """A named part of a case. An op lists those that are its own.

    >>> shift = Field("shift", default=1, choices=range(8), aliases=["roll"])
    >>> shift.parse(" 3 "), shift.parse(None)
    (3, 1)

    help: What it means, in a sentence or two, for `sweep fields`.
    default: A value, or a function of other fields. A value at its default is left out of a vector's id, so never
        change one.
    choices: A list or a range. It gives the parser, what `fuzz` draws and what `shrink` tries.
    parse: For other values, a function that turns text or a declared value into the stored one.
    aliases: Other names that `try` and `import` take, such as that of ttnn's argument.
    recorded: `recorded(inputs, outputs)` returns its value for a call in a trace, where no argument gives it. Each
        tensor has a `shape`, `dtype`, `layout` and `memory`.
    strategy: `strategy(st, ...)` returns what `fuzz` draws from, given `hypothesis.strategies`.
    simpler: `simpler(value, ...)` returns what `shrink` tries, simplest first.
    rules: Marks for every op that has the field.

    The other parameters of `strategy` and `simpler` name fields. A mistake in the declaration raises SweepError.
    """

    def __init__(
        self,
        name: str,
        *,
        help: str = "",
        default: object = None,
        choices: Iterable[object] | None = None,
        parse: Parser | None = None,
        aliases: Iterable[str] = (),
        recorded: Function | None = None,
        strategy: Function | None = None,
        simpler: Function | None = None,
        rules: Iterable[Rule] = (),
    ) -> None:
        self.name = checked_name(name, "a field")
        self.help = help
        self.recorded = recorded
        label = f"the field '{name}'"
        self.aliases = tuple(checked_name(alias, f"an alias of {label}") for alias in listed(aliases, str, "aliases"))
        self.rules: tuple[Rule, ...] = listed(rules, Rule, f"the rules of {label}")

        self.choices: Sequence[Value]
        if isinstance(choices, range):
            self.choices = choices  # it may be too long to list
        else:
            self.choices = listed(choices or (), object, "choices")
        parser = parse or _parser_of(self.choices)
        if not callable(parser):
            raise SweepError(f"{label} needs choices, such as range(1, 9) or ['a', 'b'], or a function to parse with")
        self._parse = parser

        self._work_out = Callback.of(default, f"the default of {label}") if callable(default) else None
        self._strategy = Callback.of(strategy, f"the strategy of {label}", "st") if strategy else None
        self._simpler = Callback.of(simpler, f"the simpler values of {label}", "value") if simpler else None

        # The default as it is stored. One that is worked out from other fields is stored as None.
        self.default: Value = None
        if default is not None and not callable(default):
            self.default = self._checked_default(default)

    def __repr__(self) -> str:
        return f"Field({self.name!r})"

    @property
    def listed_values(self) -> list[Value]:
        """Its values, if they are few enough to list. Otherwise there are none."""
        values = self.choices or getattr(self._parse, "choices", ())
        return [] if isinstance(values, range) and len(values) > _MOST_NUMBERS_LISTED else list(values)

    def parse(self, value: object) -> Value:
        """Returns the value in its one stored form. None means the default."""
        return self.default if value is None else self._parse_given(value)

    def _parse_given(self, value: object) -> Value:
        try:
            parsed = self._parse(value)
            hash(parsed)  # vectors are grouped by their values
        except SweepError:
            raise
        except Exception as error:
            raise SweepError(f"{str(value)[:60]!r} cannot be read as {self.name}: {located(error)}") from None
        return parsed

    def _checked_default(self, default: object) -> Value:
        try:
            parsed = self._parse_given(default)
            stored = encode(parsed)
            # Results hold a value as JSON, from which `shrink` and `repro` must get the same value back.
            if holds_object(stored) or encode(self._parse_given(plain(parsed))) != stored:
                raise SweepError("parse must return a number, text or a tuple of them, and accept its own result")
        except SweepError as error:
            raise SweepError(f"the default of the field '{self.name}': {error}") from None
        return parsed

    def _simpler_than(self, value: Value, names: Mapping[str, Value]) -> list[Value]:
        """Returns what `shrink` tries in place of a value, simplest first."""
        if self._simpler:
            return list(self._simpler(names, value))
        simpler = [self.default]
        if isinstance(self.choices, range) and value in self.choices:
            # The first two of the range, the one halfway to the value, and the one just before it.
            index = self.choices.index(value)
            for earlier in sorted({0, 1, index // 2, index - 1}):
                if 0 <= earlier < index:
                    simpler.append(self.choices[earlier])
        return simpler


class Callback(NamedTuple):
    """A function that gets its first few arguments by position, and the rest, which are its `reads`, by name."""

    function: Function
    reads: tuple[str, ...]
    # What messages call it.
    label: str

    @classmethod
    def of(cls, function: Function, label: str, *leading: str) -> "Callback":
        """Returns the callback whose first parameters, whatever they are called, take the `leading` arguments."""
        parameters = Formula.of(function, label).reads
        if len(parameters) < len(leading):
            raise SweepError(f"{label} must take ({', '.join(leading)}), and then any fields that it reads")
        return cls(function, parameters[len(leading) :], label)

    def arguments(self, names: Mapping[str, Value], **extra: Value) -> dict[str, Value]:
        """Returns the value of each name that it reads, from `extra` or else from a case's names."""
        return {name: extra[name] if name in extra else names[name] for name in self.reads}

    def __call__(self, names: Mapping[str, Value], /, *leading: Value, **extra: Value) -> Value:
        return self.function(*leading, **self.arguments(names, **extra))


def _parser_of(choices: Sequence[Value]) -> Parser | None:
    if not choices:
        return None
    if isinstance(choices, range):
        return _parser_of_range(choices)
    if not all(type(choice) in (int, float, str, bool) for choice in choices):
        raise SweepError("choices must be numbers or text. For other values, give a function to parse with")
    if [type(choice) for choice in choices] == [bool, bool]:
        return one_of(*choices, **{"0": False, "1": True})  # as a profile may print a flag
    return one_of(*choices)


def _parser_of_range(choices: range) -> Parser:
    low, high = sorted((choices[0], choices[-1]))
    parse_number = whole_number(low, high)

    def parse(value: object) -> Value:
        number = parse_number(value)
        if number not in choices:  # the range may have a step
            raise SweepError(f"{number} is not in {choices}")
        return number

    return parse


def checked_name(name: object, what: str) -> str:
    """Returns a name that can be a parameter of a function and a word of --where."""
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_]{0,59}", name) or keyword.iskeyword(name):
        raise SweepError(f"{name!r} cannot name {what}. Use small letters, digits and '_', starting with a letter")
    return name


def listed(items: Value, kind: type | tuple[type, ...], what: str) -> tuple[Value, ...]:
    """Returns a user's list as a tuple, having checked what is in it."""
    # Marking calls this for every case, mostly with a list, and the other tests are slow.
    if type(items) is not list and (isinstance(items, (str, Mapping)) or not isinstance(items, Iterable)):
        raise SweepError(f"{what} must be a list, not {items!r:.60}")
    checked = tuple(items)
    for item in checked:
        if not isinstance(item, kind):
            kinds = kind if isinstance(kind, tuple) else (kind,)
            names = " or ".join(allowed.__name__ for allowed in kinds)
            raise SweepError(f"{what} must each be a {names}, and {item!r:.60} is not")
    return checked
