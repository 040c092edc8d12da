"""Gets the source text of code that calls ttnn, by running that code on stand-ins.

The functions that call ttnn take it, and its objects, as arguments. Given a `Symbol` in their place, they do no work:
each attribute, index and call gives another symbol, and a `Script` notes the calls. So the call that a result records,
and the script that `repro` prints, cannot drift from the call that was made.

>>> def work(ttnn, tensor):
...     whole = ttnn.all_gather(tensor, dim=1 + 2)
...     return ttnn.add(whole, whole, memory_config=ttnn.MemoryConfig())
>>> print(written(work, "ttnn", "tensor"))
step_1 = ttnn.all_gather(tensor, dim=3)
ttnn.add(step_1, step_1, memory_config=ttnn.MemoryConfig())

Each call is a *step*. A step whose value is used once is written inside the step that uses it, if that keeps the calls
in their order. Any other is a statement of its own.

A symbol has no value. Code that asks for one, by a comparison or an `if`, raises `Unwritable`.
"""

from __future__ import annotations

import dis
import math
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import NoReturn

import numpy as np


class Unwritable(Exception):
    """The code does something that no list of statements can repeat, such as branching on what ttnn returns."""


@dataclass(eq=False)
class _Step:
    """One call. It has a name only if its value cannot be written in the one place that uses it."""

    parts: Parts
    name: str = ""


# An expression: pieces of text, with the steps whose values it uses in their places.
Parts = Sequence[str | _Step]


def written(work: Callable[..., object], *names: str) -> str:
    """Returns the source of what a function does with variables of these names, or "" if it returns None."""
    script = Script()
    result = work(*[script.symbol(name) for name in names])
    return "" if result is None else script.source(result)


class Script:
    """The calls that were made on its symbols, in order, whether or not their values are used."""

    def __init__(self) -> None:
        self._steps: list[_Step] = []

    def symbol(self, name: str, length: int | None = None) -> Symbol:
        """Returns a stand-in for a variable. With a `length` it is a list, which code may loop over."""
        return Symbol(self, [name], length)

    def source(self, result: object, assigned_to: str = "") -> str:
        """Returns the statements so far. The last is `result`, which may be assigned to a variable."""
        last = _Step(_parts_of(result))
        steps = [*self._steps, last]
        uses: Counter[_Step] = Counter()
        for step in steps:
            step.name = ""
            uses.update(part for part in step.parts if isinstance(part, _Step))

        statements: list[_Step] = []
        for step in steps:
            # Only the latest statement can move into the next one without changing the order of the calls.
            for part in reversed(step.parts):
                if statements and part is statements[-1] and uses[statements[-1]] == 1:
                    statements.pop()
            statements.append(step)

        used_later = [step for step in statements if uses[step]]
        for number, step in enumerate(used_later, 1):
            step.name = f"step_{number}"
        last.name = assigned_to
        return "\n".join(_statement(step) for step in statements)

    def _add_step(self, parts: Parts) -> Symbol:
        """Notes a call, and returns a symbol for its value."""
        step = _Step(parts)
        self._steps.append(step)
        return Symbol(self, [step])


def _operator(sign: str, *, reflected: bool = False) -> Callable[[Symbol, object], Symbol]:
    """Returns the method for a binary operator. On tensors that is a call to ttnn, so it is a step like any other."""

    def apply(self: Symbol, other: object) -> Symbol:
        left = other if reflected else self
        right = self if reflected else other
        return self._script._add_step(["(", *_parts_of(left), f" {sign} ", *_parts_of(right), ")"])

    return apply


class Symbol:
    """An expression of a script. It refuses to be a truth or a number, rather than give a wrong one.

    All its own attributes begin with an underscore, so that they hide none of ttnn's.
    """

    _script: Script
    _parts: Parts
    _length: int | None

    def __init__(self, script: Script, parts: Parts, length: int | None = None) -> None:
        # An ordinary assignment would be noted as a step.
        vars(self).update(_script=script, _parts=parts, _length=length)

    def __repr__(self) -> str:
        return _text(self._parts)

    def __getattr__(self, name: str) -> Symbol:
        if name.startswith("__"):
            # Python and numpy look for such names to learn what an object can do.
            raise AttributeError(name)
        return Symbol(self._script, [*self._parts, f".{name}"])

    def __setattr__(self, name: str, value: object) -> None:
        self._script._add_step([*self._parts, f".{name} = ", *_parts_of(value)])

    def __getitem__(self, index: object) -> Symbol:
        length = None
        if self._length is not None and isinstance(index, slice):
            length = len(range(self._length)[index])
        # A slice cannot be written inside the parentheses of a tuple.
        indices = index if type(index) is tuple and len(index) > 1 else [index]
        return Symbol(self._script, [*self._parts, "[", *_with_commas(map(_parts_of, indices)), "]"], length)

    def __call__(self, *args: object, **kwargs: object) -> Symbol:
        arguments = [_parts_of(value) for value in args]
        for name, value in kwargs.items():
            arguments.append([f"{name}=", *_parts_of(value)])
        return self._script._add_step([*self._parts, "(", *_with_commas(arguments), ")"])

    def __iter__(self) -> Iterator[Symbol]:
        length = self._length
        if length is None:
            length = _names_being_unpacked(sys._getframe(1))
        if length is None:
            self._refuse()
        return iter([self[number] for number in range(length)])

    def __len__(self) -> int:
        if self._length is None:
            self._refuse()
        return self._length

    def __bool__(self) -> bool:
        return len(self) > 0

    def _refuse(self, *_: object) -> NoReturn:
        raise Unwritable(
            f"it depends on the value of {self!r:.60}, which only ttnn knows. Read the case's fields instead"
        )

    __index__ = __float__ = __str__ = __contains__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __hash__ = object.__hash__

    __add__ = _operator("+")
    __sub__ = _operator("-")
    __mul__ = _operator("*")
    __truediv__ = _operator("/")
    __floordiv__ = _operator("//")
    __mod__ = _operator("%")
    __matmul__ = _operator("@")
    __radd__ = _operator("+", reflected=True)
    __rsub__ = _operator("-", reflected=True)
    __rmul__ = _operator("*", reflected=True)


def _names_being_unpacked(frame: FrameType) -> int | None:
    """Returns 2 if the frame is running `a, b = value`, and so on. None if it is doing anything else.

    In `a, b = ttnn.op(...)`, only the instruction that is running knows how many values there are.
    """
    for instruction in dis.get_instructions(frame.f_code):
        if instruction.offset == frame.f_lasti and instruction.opname == "UNPACK_SEQUENCE":
            return int(instruction.argval)
    return None


def _statement(step: _Step) -> str:
    expression = _text(step.parts)
    return f"{step.name} = {expression}" if step.name else expression


def _text(parts: Parts) -> str:
    text = ""
    for part in parts:
        if isinstance(part, str):
            text += part
        else:
            text += part.name or _text(part.parts)
    return text


def _parts_of(value: object) -> Parts:
    """Returns the expression for a symbol, a plain value, or a container of those."""
    if isinstance(value, Symbol):
        return value._parts
    if isinstance(value, np.generic):
        value = value.item()
    if type(value) is float and not math.isfinite(value):
        return [f"float('{value}')"]
    if value is None or type(value) in (bool, int, float, str, range):
        return [repr(value)]
    if isinstance(value, list):
        return ["[", *_with_commas(map(_parts_of, value)), "]"]
    if isinstance(value, tuple):
        closing = ",)" if len(value) == 1 else ")"
        return ["(", *_with_commas(map(_parts_of, value)), closing]
    if isinstance(value, set) and value:
        return ["{", *_with_commas(map(_parts_of, value)), "}"]
    if isinstance(value, dict):
        entries = [[*_parts_of(key), ": ", *_parts_of(item)] for key, item in value.items()]
        return ["{", *_with_commas(entries), "}"]
    if isinstance(value, slice):
        return _parts_of_slice(value)
    raise Unwritable(f"it passes a {type(value).__name__} to ttnn, and a script can hold only plain values")


def _parts_of_slice(value: slice) -> Parts:
    start = [] if value.start is None else _parts_of(value.start)
    stop = [] if value.stop is None else _parts_of(value.stop)
    if value.step is None:
        return [*start, ":", *stop]
    return [*start, ":", *stop, ":", *_parts_of(value.step)]


def _with_commas(items: Iterable[Parts]) -> Parts:
    joined: list[str | _Step] = []
    for item in items:
        if joined:
            joined.append(", ")
        joined.extend(item)
    return joined
