"""A field is one named part of a case, with all that parsing, ids, fuzzing and shrinking need to know of it.

A callback is a function of an op or a field that names what it reads by its parameters, as a rule does.
"""

import keyword
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from cclsweep.cases.parsers import Parser, one_of, whole_number
from cclsweep.errors import SweepError
from cclsweep.space.formula import Formula, located
from cclsweep.space.rules import Rule
from cclsweep.space.values import encode, holds_object, plain

Function = Callable[..., Any]


class Callback(NamedTuple):
    """A callback gets its first few arguments by position, and the rest, which are its `reads`, by name."""

    function: Function
    reads: tuple[str, ...]
    label: str

    @classmethod
    def of(cls, function: Function, label: str, *leading: str) -> "Callback":
        """Returns the callback whose first parameters, whatever they are called, take the `leading` arguments."""
        parameters = Formula.of(function, label).reads
        if len(parameters) < len(leading):
            raise SweepError(f"{label} must take ({', '.join(leading)}), and then any fields that it reads")
        return cls(function, parameters[len(leading) :], label)

    def arguments(self, names: Mapping[str, Any], **extra: Any) -> dict[str, Any]:
        return {name: extra[name] if name in extra else names[name] for name in self.reads}

    def __call__(self, names: Mapping[str, Any], /, *leading: Any, **extra: Any) -> Any:
        return self.function(*leading, **self.arguments(names, **extra))


class Field:
    """A field is a named part of a case. An op lists those that are its own.

    >>> shift = Field("shift", default=1, choices=range(8), aliases=["roll"])
    >>> shift.parse(" 3 "), shift.parse(None)
    (3, 1)

    Give `choices`, which is a list or a range, or else `parse`, which turns text or a declared value into the stored
    one. A value at its `default` is left out of a vector's id, so never change a default. It may be a function of
    other fields. `aliases` are other names that `try` and `import` take. `rules` hold for every op that lists it.

    `strategy(st, ...)` returns what `fuzz` draws from, given `hypothesis.strategies`. `simpler(value, ...)` returns
    what `shrink` tries, simplest first. Their other parameters name fields. Both follow from `choices` if left out.
    """

    def __init__(
        self,
        name: str,
        *,
        default: Any = None,
        choices: Iterable[Any] | None = None,
        parse: Parser | None = None,
        aliases: Iterable[str] = (),
        strategy: Function | None = None,
        simpler: Function | None = None,
        rules: Iterable[Rule] = (),
    ) -> None:
        self.name = checked_name(name, "a field")
        label = f"the field '{name}'"
        self.aliases = tuple(checked_name(each, f"an alias of {label}") for each in listed(aliases, str, "aliases"))
        self.rules = listed(rules, Rule, f"the rules of {label}")
        self.choices: Sequence[Any] = (
            choices if isinstance(choices, range) else listed(choices or (), object, "choices")
        )
        if not (callable(parse) if parse else self.choices):
            raise SweepError(f"{label} needs choices, such as range(1, 9) or ['a', 'b'], or a function to parse with")
        self._parse = parse or _parser_of(self.choices)
        self._work_out = Callback.of(default, f"the default of {label}") if callable(default) else None
        self._strategy = Callback.of(strategy, f"the strategy of {label}", "st") if strategy else None
        self._simpler = Callback.of(simpler, f"the simpler values of {label}", "value") if simpler else None
        # This is the stored default, so it is None for one that is worked out.
        self.default = None if self._work_out or default is None else self._checked_default(default)

    def __repr__(self) -> str:
        return f"Field({self.name!r})"

    def parse(self, value: Any) -> Any:
        """Returns the value in its one stored form. None means the default."""
        return self.default if value is None else self._parse_given(value)

    def _parse_given(self, value: Any) -> Any:
        try:
            parsed = self._parse(value)
            hash(parsed)
        except SweepError:
            raise
        except Exception as error:
            raise SweepError(f"{str(value)[:60]!r} cannot be read as {self.name}: {located(error)}") from None
        return parsed

    def _checked_default(self, default: Any) -> Any:
        try:
            parsed = self._parse_given(default)
            # Results hold a value as JSON, from which `shrink` and `repro` must get the same value back.
            if holds_object(encode(parsed)) or encode(self._parse_given(plain(parsed))) != encode(parsed):
                raise SweepError("parse must return a number, text or a tuple of them, and accept its own result")
        except SweepError as error:
            raise SweepError(f"the default of the field '{self.name}': {error}") from None
        return parsed

    def _simpler_than(self, value: Any, names: Mapping[str, Any]) -> list[Any]:
        if self._simpler:
            return list(self._simpler(names, value))
        if not isinstance(self.choices, range) or value not in self.choices:
            return [self.default]
        place = self.choices.index(value)
        return [
            self.default,
            *(self.choices[each] for each in sorted({0, 1, place // 2, place - 1}) if 0 <= each < place),
        ]


def _parser_of(choices: Sequence[Any]) -> Parser:
    if not isinstance(choices, range):
        if not all(type(each) in (int, float, str, bool) for each in choices):
            raise SweepError("choices must be numbers or text. For other values, give a function to parse with")
        return one_of(*choices)
    number = whole_number(min(choices[0], choices[-1]), max(choices[0], choices[-1]))

    def parse(value: Any) -> Any:
        if (parsed := number(value)) not in choices:
            raise SweepError(f"{parsed} is not in {choices}")
        return parsed

    return parse


def checked_name(name: object, what: str) -> str:
    """Returns a name that can be a parameter of a function and a word of --where."""
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_]{0,59}", name) or keyword.iskeyword(name):
        raise SweepError(f"{name!r} cannot name {what}. Use small letters, digits and '_', starting with a letter")
    return name


def listed(items: Any, kind: type | tuple[type, ...], what: str) -> tuple[Any, ...]:
    """Returns a user's list as a tuple, having checked what is in it."""
    if type(items) is not list and (isinstance(items, (str, Mapping)) or not isinstance(items, Iterable)):
        raise SweepError(f"{what} must be a list, not {items!r:.60}")
    found = tuple(items)
    for item in found:
        if not isinstance(item, kind):
            names = " or ".join(each.__name__ for each in (kind if isinstance(kind, tuple) else [kind]))
            raise SweepError(f"{what} must each be a {names}, and {item!r:.60} is not")
    return found
