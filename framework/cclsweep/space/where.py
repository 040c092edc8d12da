"""The filter language, in which --where, marks.toml and the emulator's faults choose vectors.

    mesh=1x8 and (dim in (2, 3) or shape[-1] >= 256) and not layout=row_major

The grammar is:

    expression:   conjunction ('or' conjunction)*
    conjunction:  term ('and' term)*
    term:         'not' term | '(' expression ')' | comparison
    comparison:   subject ('=' | '==' | '!=' | '<>') value
                | subject ('<' | '<=' | '>' | '>=') number
                | subject 'not'? 'in' list
    subject:      name ('[' integer ']')?
    list:         ('(' | '[') value (',' value)* ','? (')' | ']')
    value:        text in single or double quotes, with no escapes
                | sizes in brackets, such as [32, 64] or (32, 64)
                | a word, with no space and none of ( ) ' " = < > ! ;  In a list, it has none of , [ ] either

Keywords may be in any case. The meaning is:

- An operand is text, and is read as the kind of value that it is compared with. A number equals any spelling of that
  number. A tuple or a list equals its items with commas between them, whatever the spaces and brackets. Anything else
  equals the text that results show for it, in any case.
- `=` is `in` with one operand, and `!=` is `not in`.
- `shape[-1]` is one item of a tuple or a list, counted as in Python.
- A comparison that does not fit a value is false, whichever its operator: an index that the value lacks, or an ordering
  of what is no number. So `num_links > 1` leaves out `auto`. `check` refuses one that fits no value at all.
- `not`, `and` and `or` are as in Python.

`parse` turns the text into a tree, which is never run as code. `evaluate` applies that to a block of vectors, and
`matches` to one. The language knows nothing of fields: to let `fp32` find `float32`, a caller uses `respelled`.
"""

import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np

from cclsweep.errors import SweepError
from cclsweep.space.block import Block, Mask
from cclsweep.space.formula import Formula, Value
from cclsweep.space.values import show

MAX_LENGTH = 4000
MAX_DEPTH = 20

_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}

# The tokens, as regular expressions. Which one is looked for depends on the place in the grammar.
_SUBJECT = r"([A-Za-z_]\w*)(?:\[\s*(-?\d{1,3})\s*\])?"
_OPERATOR = r"(?i)==|!=|<>|<=|>=|=|<|>|not\s+in\b|in\b"
_NUMBER = r"(?i)-?\d+(\.\d+)?(e-?\d+)?(?![\w,])"
_IN_QUOTES = r"'[^']*'|\"[^\"]*\""
_IN_BRACKETS = r"\[[^\[\]]*\]|\([-\d\s,]+\)"
_WORD = r"[^\s()'\"=<>!;]+"
_WORD_IN_A_LIST = r"[^\s()\[\]'\"=<>!;,]+"


@dataclass(frozen=True)
class Comparison:
    """A test of one name's value, or of one item of it."""

    name: str
    index: int | None
    # "in", "not in", or an ordering, which has one operand.
    operator: str
    operands: tuple[str, ...]

    @property
    def fits_anything(self) -> bool:
        return self.index is None and self.operator not in _ORDERINGS

    def fits(self, value: Value) -> bool:
        """Returns whether a value is of a kind that this can compare: it has the index, and is a number to order."""
        if self.index is not None:
            if not isinstance(value, (list, tuple)) or not -len(value) <= self.index < len(value):
                return False
            value = value[self.index]
        return self.operator not in _ORDERINGS or type(value) in (int, float)

    def holds(self, value: Value) -> bool:
        if not self.fits(value):
            return False
        if self.index is not None:
            value = value[self.index]
        if self.operator in _ORDERINGS:
            return bool(_ORDERINGS[self.operator](value, float(self.operands[0])))
        is_listed = any(_equals(value, operand) for operand in self.operands)
        return is_listed if self.operator == "in" else not is_listed


@dataclass(frozen=True)
class Junction:
    """Expressions joined by "and" or "or", or one expression under "not"."""

    word: str
    parts: tuple["Expression", ...]


Expression = Comparison | Junction


def parse(text: str) -> Expression:
    """Returns the tree of an expression, or raises SweepError with the place of the mistake."""
    if len(text) > MAX_LENGTH:
        raise SweepError(f"--where is longer than {MAX_LENGTH:,} characters. Shorten it with `name in (a, b)`.")
    return _Parser(text).parse()


def evaluate(expression: Expression, block: Block) -> Mask:
    """Returns which rows of a block match."""
    if isinstance(expression, Comparison):
        return block.map(Formula(expression.holds, (expression.name,), "--where")).truth()
    masks = np.array([evaluate(part, block) for part in expression.parts])
    if expression.word == "and":
        return np.asarray(masks.all(axis=0))
    if expression.word == "or":
        return np.asarray(masks.any(axis=0))
    return np.asarray(~masks[0])


def matches(expression: Expression, values: Mapping[str, Value]) -> bool:
    """Returns whether one vector matches. `values` must have every name that the expression reads.

    >>> matches(parse("dim in (2, 3) and shape[-1] >= 256"), {"dim": 3, "shape": (32, 512)})
    True
    """
    if isinstance(expression, Comparison):
        return expression.holds(values[expression.name])
    verdicts = (matches(part, values) for part in expression.parts)
    if expression.word == "and":
        return all(verdicts)
    if expression.word == "or":
        return any(verdicts)
    return not next(verdicts)


def _equals(value: Value, operand: str) -> bool:
    if type(value) in (int, float):
        return bool(value == _number(operand))
    if isinstance(value, (list, tuple)):
        return re.sub(r"[\s()\[\]]", "", operand) == re.sub(r"[\s\[\]]", "", show(value))
    return show(value).lower() == operand.lower()


def _number(text: str) -> float | None:
    # int goes first, since a float cannot hold every large integer.
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return None


def check(expression: Expression, blocks: Iterable[Block]) -> None:
    """Refuses an ordering or an index that fits no value in any of the blocks, such as `layout>3`.

    It would match nothing, and under `not` or `or` nobody would notice. The blocks are read only until each
    comparison has met a value that it fits. A name that is none throughout says nothing of its kind, and passes.
    """
    # Each comparison that has fitted no value yet, with one that it did not fit.
    misfits: dict[Comparison, Value] = {
        comparison: None for comparison in comparisons(expression) if not comparison.fits_anything
    }
    if not misfits:
        return
    for block in blocks:
        for comparison in list(misfits):
            values = [value for value in block.column(comparison.name).values if value is not None]
            if any(map(comparison.fits, values)):
                del misfits[comparison]
            elif values:
                misfits[comparison] = values[0]
        if not misfits:
            return
    for comparison, example in misfits.items():
        if example is not None:
            raise SweepError(_why_it_never_fits(comparison, example))


def _why_it_never_fits(comparison: Comparison, example: Value) -> str:
    name = comparison.name
    subject = name if comparison.index is None else f"{name}[{comparison.index}]"
    problem = "is never a number" if comparison.operator in _ORDERINGS else "never exists"
    if isinstance(example, (list, tuple)):
        remedy = f"Give an index that it has, as in {name}[-1]"
    else:
        remedy = f"Compare {name} with =, != or `in`"
    return f"--where: {subject} {problem}: {name} has values such as {show(example)[:80]}. {remedy}."


def comparisons(expression: Expression) -> Iterator[Comparison]:
    """Yields every comparison, from left to right."""
    if isinstance(expression, Comparison):
        yield expression
    else:
        for part in expression.parts:
            yield from comparisons(part)


def names(expression: Expression) -> set[str]:
    """Returns the names that an expression reads."""
    return {comparison.name for comparison in comparisons(expression)}


def conjuncts(expression: Expression) -> Iterator[Expression]:
    """Yields the parts that must each hold for the whole to."""
    if isinstance(expression, Junction) and expression.word == "and":
        for part in expression.parts:
            yield from conjuncts(part)
    else:
        yield expression


def named_integers(expression: Expression, name: str) -> list[int] | None:
    """Returns the integers that `=` or `in` gives a name in the parts that must hold, or None if none names it."""
    operands: list[str] = []
    for part in conjuncts(expression):
        if isinstance(part, Comparison) and part.name == name and part.operator == "in":
            operands += part.operands
    if not operands:
        return None
    numbers = map(_number, operands)
    return sorted({int(number) for number in numbers if number is not None and number % 1 == 0})


def respelled(expression: Expression, spell: Callable[[str, str], str]) -> Expression:
    """Returns the expression with each operand that stands for a whole value replaced by spell(name, operand)."""
    if isinstance(expression, Junction):
        return replace(expression, parts=tuple(respelled(part, spell) for part in expression.parts))
    if not expression.fits_anything:
        return expression
    return replace(expression, operands=tuple(spell(expression.name, operand) for operand in expression.operands))


def quoted(text: str) -> str:
    """Returns a value as it is written after `=`: in quotes, if it needs them."""
    if re.fullmatch(r"[\w,.+@-]+", text):
        return text
    return f'"{text}"' if "'" in text else f"'{text}'"


class _Parser:
    """A recursive-descent parser, with a method for each rule of the grammar."""

    def __init__(self, text: str) -> None:
        self._rest = text.strip()

    def parse(self) -> Expression:
        expression = self._expression(depth=0)
        if self._rest:
            self._reject("`and`, `or` or the end")
        return expression

    def _expression(self, depth: int) -> Expression:
        parts = [self._conjunction(depth)]
        while self._accept(r"(?i)or\b"):
            parts.append(self._conjunction(depth))
        return parts[0] if len(parts) == 1 else Junction("or", tuple(parts))

    def _conjunction(self, depth: int) -> Expression:
        parts = [self._term(depth)]
        while self._accept(r"(?i)and\b"):
            parts.append(self._term(depth))
        return parts[0] if len(parts) == 1 else Junction("and", tuple(parts))

    def _term(self, depth: int) -> Expression:
        if depth > MAX_DEPTH:
            raise SweepError(f"--where is nested more than {MAX_DEPTH} deep. Flatten it.")
        if self._accept(r"(?i)not\b"):
            return Junction("not", (self._term(depth + 1),))
        if self._accept(r"\("):
            inner = self._expression(depth + 1)
            self._expect(r"\)", "a closing parenthesis")
            return inner
        return self._comparison()

    def _comparison(self) -> Comparison:
        name, digits = self._expect(_SUBJECT, "a field name").groups()
        index = None if digits is None else int(digits)
        written = self._expect(_OPERATOR, "=, !=, <, <=, >, >= or `in`")[0]
        symbol = " ".join(written.lower().split())
        if symbol in ("in", "not in"):
            return Comparison(name, index, symbol, self._list())
        if symbol in _ORDERINGS:
            number = self._expect(_NUMBER, "a number")[0]
            return Comparison(name, index, symbol, (number,))
        membership = "in" if symbol in ("=", "==") else "not in"
        return Comparison(name, index, membership, (self._value(_WORD),))

    def _list(self) -> tuple[str, ...]:
        self._expect(r"[(\[]", "a list, such as (2, 3)")
        items = [self._value(_WORD_IN_A_LIST)]
        while not self._accept(r",?\s*[)\]]"):
            self._expect(",", "a comma or a closing parenthesis")
            items.append(self._value(_WORD_IN_A_LIST))
        return tuple(items)

    def _value(self, word: str) -> str:
        if in_quotes := self._accept(_IN_QUOTES):
            return in_quotes[0][1:-1]
        if in_brackets := self._accept(_IN_BRACKETS):
            return in_brackets[0]
        return self._expect(word, "a value")[0]

    def _accept(self, token: str) -> re.Match[str] | None:
        """Moves past a token and the spaces after it, if it comes next."""
        match = re.match(token, self._rest)
        if match:
            self._rest = self._rest[match.end() :].lstrip()
        return match

    def _expect(self, token: str, what: str) -> re.Match[str]:
        return self._accept(token) or self._reject(what)

    def _reject(self, expected: str) -> NoReturn:
        place = repr(self._rest[:30]) if self._rest else "the end"
        raise SweepError(
            f"--where: expected {expected} at {place}. "
            "Write it like: dtype=bfloat16 and (dim in (2, 3) or shape[-1] >= 256)"
        )
