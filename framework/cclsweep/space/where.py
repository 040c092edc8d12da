"""The --where language is comparisons joined by and, or, not and parentheses. It is parsed, never run as code."""

import operator
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from cclsweep.errors import SweepError
from cclsweep.space.block import Block, Mask
from cclsweep.space.formula import Formula
from cclsweep.space.values import show

MAX_LENGTH, MAX_DEPTH = 4000, 20

_NAME = re.compile(r"([A-Za-z_]\w*)(?:\[\s*(-?\d{1,3})\s*\])?")
_OPERATOR = re.compile(r"==|!=|<>|<=|>=|=|<|>|not\s+in\b|in\b", re.IGNORECASE)
_QUOTED = re.compile(r"'([^']*)'|\"([^\"]*)\"|(\[[^\[\]]*\])|(\([-\d\s,]+\))")
_BARE, _BARE_ITEM = re.compile(r"[^\s()'\"=<>!;]+"), re.compile(r"[^\s()\[\]'\"=<>!;,]+")
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@dataclass(frozen=True)
class Comparison:
    name: str
    index: int | None
    operator: str  # "in", "not in" or an ordering
    operands: tuple[str, ...]

    def fits(self, value: Any) -> bool:
        """Returns whether a value is of a kind that this can compare: it has the index, and is a number to order."""
        if self.index is not None:
            if not isinstance(value, (list, tuple)) or not -len(value) <= self.index < len(value):
                return False
            value = value[self.index]
        return self.operator not in _ORDERINGS or type(value) in (int, float)

    def holds(self, value: Any) -> bool:
        if not self.fits(value):
            return False
        value = value if self.index is None else value[self.index]
        if self.operator in _ORDERINGS:
            return bool(_ORDERINGS[self.operator](value, float(self.operands[0])))
        return any(_equal(value, operand) for operand in self.operands) == (self.operator == "in")


@dataclass(frozen=True)
class Junction:
    word: str  # "and", "or" or "not"
    parts: tuple["Expression", ...]


Expression = Comparison | Junction


def _equal(value: Any, operand: str) -> bool:
    if type(value) in (int, float):
        return bool(value == _number(operand))
    if isinstance(value, (list, tuple)):
        return re.sub(r"[\s()\[\]]", "", operand) == re.sub(r"[\s\[\]]", "", show(value))
    return show(value).lower() == operand.lower()


def _number(text: str) -> float | None:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return None


def quoted(text: str) -> str:
    """Returns a value as an operand."""
    return text if re.fullmatch(r"[\w,.+@-]+", text) else f'"{text}"' if "'" in text else f"'{text}'"


def comparisons(expression: Expression) -> Iterator[Comparison]:
    if isinstance(expression, Comparison):
        yield expression
    else:
        for part in expression.parts:
            yield from comparisons(part)


def conjuncts(expression: Expression) -> Iterator[Expression]:
    """Yields the parts that must each hold for the whole to."""
    if isinstance(expression, Junction) and expression.word == "and":
        for part in expression.parts:
            yield from conjuncts(part)
    else:
        yield expression


def named_integers(expression: Expression, name: str) -> list[int] | None:
    """Returns the integers that `=` or `in` gives a name in the parts that must hold, or None if none names it."""
    parts = [each for each in conjuncts(expression) if isinstance(each, Comparison) and each.operator == "in"]
    numbers = [_number(operand) for each in parts if each.name == name for operand in each.operands]
    return sorted({int(number) for number in numbers if number is not None and number % 1 == 0}) if numbers else None


def respelled(expression: Expression, spell: Callable[[str, str], str]) -> Expression:
    """Returns the expression with each whole-value operand replaced by spell(name, operand)."""
    if isinstance(expression, Junction):
        return replace(expression, parts=tuple(respelled(part, spell) for part in expression.parts))
    if expression.index is not None or expression.operator in _ORDERINGS:
        return expression
    return replace(expression, operands=tuple(spell(expression.name, operand) for operand in expression.operands))


def check(expression: Expression, blocks: Iterable[Block]) -> None:
    """Refuses an ordering or an index that fits no value in any of the blocks, such as `layout>3`.

    It would match nothing, and under `not` or `or` nobody would notice. The blocks are read only until each
    comparison has met a value that it fits. A name that is none throughout says nothing of its kind, and passes.
    """
    doubts = {each: None for each in comparisons(expression) if each.index is not None or each.operator in _ORDERINGS}
    for block in blocks if doubts else ():
        for each in list(doubts):
            values = [value for value in block.column(each.name).values if value is not None]
            if any(map(each.fits, values)):
                del doubts[each]
            elif values:
                doubts[each] = values[0]
        if not doubts:
            return
    for each, example in doubts.items():
        if example is not None:
            written = each.name if each.index is None else f"{each.name}[{each.index}]"
            need = "is never a number" if each.operator in _ORDERINGS else "never exists"
            remedy = f"Give an index that it has, as in {each.name}[-1]" if isinstance(example, (list, tuple)) else ""
            raise SweepError(
                f"--where: {written} {need}: {each.name} has values such as {show(example)[:80]}. "
                f"{remedy or f'Compare {each.name} with =, != or `in`'}."
            )


def evaluate(expression: Expression, block: Block) -> Mask:
    """Returns which rows of a block match."""
    if isinstance(expression, Comparison):
        return block.map(Formula(expression.holds, (expression.name,), "--where")).truth()
    masks = np.array([evaluate(part, block) for part in expression.parts])
    if expression.word == "not":
        return np.asarray(~masks[0])
    return np.asarray(masks.all(axis=0) if expression.word == "and" else masks.any(axis=0))


def parse(text: str) -> Expression:
    if len(text) > MAX_LENGTH:
        raise SweepError(f"--where is longer than {MAX_LENGTH:,} characters. Shorten it with `name in (a, b)`.")
    return _Parser(text).whole()


class _Parser:
    def __init__(self, text: str) -> None:
        self._text, self._at = text, 0

    def whole(self) -> Expression:
        expression = self._junction("or", 0)
        if self._text[self._at :].strip():
            self._fail("`and`, `or` or the end")
        return expression

    def _take(self, pattern: re.Pattern[str] | str) -> re.Match[str] | None:
        self._at = len(self._text) - len(self._text[self._at :].lstrip())
        compiled = re.compile(pattern, re.IGNORECASE) if isinstance(pattern, str) else pattern
        match = compiled.match(self._text, self._at)
        if match:
            self._at = match.end()
        return match

    def _need(self, pattern: re.Pattern[str] | str, what: str) -> re.Match[str]:
        return self._take(pattern) or self._fail(what)

    def _fail(self, what: str) -> NoReturn:
        rest = self._text[self._at :].strip()
        raise SweepError(
            f"--where: expected {what} at {repr(rest[:30]) if rest else 'the end'}. "
            "Write it like: dtype=bfloat16 and (dim in (2, 3) or shape[-1] >= 256)"
        )

    def _junction(self, word: str, depth: int) -> Expression:
        parts: list[Expression] = []
        while not parts or self._take(rf"{word}\b"):
            parts.append(self._junction("and", depth) if word == "or" else self._term(depth))
        return parts[0] if len(parts) == 1 else Junction(word, tuple(parts))

    def _term(self, depth: int) -> Expression:
        if depth > MAX_DEPTH:
            raise SweepError(f"--where is nested more than {MAX_DEPTH} deep. Flatten it.")
        if self._take(r"not\b"):
            return Junction("not", (self._term(depth + 1),))
        if self._take(r"\("):
            inner = self._junction("or", depth + 1)
            self._need(r"\)", "a closing parenthesis")
            return inner
        return self._comparison()

    def _comparison(self) -> Comparison:
        name, digits = self._need(_NAME, "a field name").groups()
        index = None if digits is None else int(digits)
        symbol = " ".join(self._need(_OPERATOR, "=, !=, <, <=, >, >= or `in`")[0].lower().split())
        if symbol.endswith("in"):
            return Comparison(name, index, symbol, self._items())
        if symbol in _ORDERINGS:
            return Comparison(name, index, symbol, (self._need(r"-?\d+(\.\d+)?(e-?\d+)?(?![\w,])", "a number")[0],))
        return Comparison(name, index, "in" if symbol in ("=", "==") else "not in", (self._value(_BARE),))

    def _items(self) -> tuple[str, ...]:
        self._need(r"[(\[]", "a list, such as (2, 3)")
        items = [self._value(_BARE_ITEM)]
        while not self._take(r",?\s*[)\]]"):
            self._need(",", "a comma or a closing parenthesis")
            items.append(self._value(_BARE_ITEM))
        return tuple(items)

    def _value(self, bare: re.Pattern[str]) -> str:
        if quoted := self._take(_QUOTED):
            return next(group for group in quoted.groups() if group is not None)
        return self._need(bare, "a value")[0]
