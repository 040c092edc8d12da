"""A symbol stands in for ttnn or one of its objects, and a script writes down what is done with symbols.

The code that calls ttnn is run on symbols to get its own source. So the call that a result records, and the script
that `repro` prints, cannot drift from the call that was made.
"""

import dis
import math
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

_SIGNS = ("+", "-", "*", "/", "//", "%", "@")


class Unwritable(Exception):
    """The code does something that no list of statements can repeat, such as branching on what ttnn returns."""


class _Step:
    """A step is one call. It has a name only if its value cannot be written in the one place that uses it."""

    def __init__(self, parts: "Parts") -> None:
        self.parts, self.name = parts, ""


# An expression is text, with the steps whose values it uses in their places.
Parts = Sequence[str | _Step]


class Script:
    """A script records calls in the order that they were made, whether or not their values are used."""

    def __init__(self) -> None:
        self._steps: list[_Step] = []

    def symbol(self, name: str, length: int | None = None) -> "Symbol":
        """Returns a stand-in for a variable. With a `length` it is a list, which code may loop over."""
        return Symbol(self, [name], length)

    def source(self, result: Any, assigned_to: str = "") -> str:
        """Returns the statements so far, ending with the result."""
        last = _Step(_parts(result))
        uses = Counter(part for step in (*self._steps, last) for part in step.parts if isinstance(part, _Step))
        statements: list[_Step] = []
        for step in (*self._steps, last):
            step.name = ""
            # Only the latest statement can move into the next one without changing the order of the calls.
            for part in reversed(step.parts):
                if statements and part is statements[-1] and uses[statements[-1]] == 1:
                    statements.pop()
            statements.append(step)
        for number, step in enumerate((each for each in statements if uses[each]), 1):
            step.name = f"step_{number}"
        last.name = assigned_to
        return "\n".join(
            f"{step.name} = {_text(step.parts)}" if step.name else _text(step.parts) for step in statements
        )


def written(build: Callable[..., Any], *names: str) -> str:
    """Returns the source of a function's work on variables of these names, or "" if it does none."""
    script = Script()
    result = build(*map(script.symbol, names))
    return "" if result is None else script.source(result)


def _text(parts: Parts) -> str:
    return "".join(part if isinstance(part, str) else part.name or _text(part.parts) for part in parts)


def _joined(items: Sequence[Parts]) -> Parts:
    return [part for number, item in enumerate(items) for part in (", " if number else "", *item)]


def _parts(value: Any) -> Parts:
    if isinstance(value, Symbol):
        return value._parts
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, (list, tuple)):
        items = _joined([_parts(item) for item in value])
        return ["[", *items, "]"] if isinstance(value, list) else ["(", *items, ",)" if len(value) == 1 else ")"]
    if isinstance(value, set) and value:
        return ["{", *_joined([_parts(item) for item in value]), "}"]
    if isinstance(value, dict):
        return ["{", *_joined([[*_parts(key), ": ", *_parts(item)] for key, item in value.items()]), "}"]
    if isinstance(value, slice):
        start, stop, step = ([] if end is None else _parts(end) for end in (value.start, value.stop, value.step))
        return [*start, ":", *stop, *([":", *step] if step else [])]
    if type(value) is float and not math.isfinite(value):
        return [f"float('{value}')"]
    if value is None or type(value) in (bool, int, float, str, range):
        return [repr(value)]
    raise Unwritable(f"it passes a {type(value).__name__} to ttnn, and a script can hold only plain values")


def _operator(sign: str, *, reflected: bool = False) -> Callable[["Symbol", Any], "Symbol"]:
    def apply(self: "Symbol", other: Any) -> "Symbol":
        left, right = (other, self) if reflected else (self, other)
        # On tensors an operator is a call to ttnn, so it is a step like any other.
        return self._step(["(", *_parts(left), f" {sign} ", *_parts(right), ")"])

    return apply


class Symbol:
    """A symbol is an expression of a script. It refuses to be a truth or a number, rather than give a wrong one."""

    def __init__(self, script: Script, parts: Parts, length: int | None = None) -> None:
        vars(self).update(_script=script, _parts=parts, _length=length)

    _script: Script
    _parts: Parts
    _length: int | None

    def _step(self, parts: Parts) -> "Symbol":
        self._script._steps.append(step := _Step(parts))
        return Symbol(self._script, [step])

    def __getattr__(self, name: str) -> "Symbol":
        if name.startswith("__"):
            raise AttributeError(name)
        return Symbol(self._script, [*self._parts, f".{name}"])

    def __setattr__(self, name: str, value: Any) -> None:
        self._step([*self._parts, f".{name} = ", *_parts(value)])

    def __getitem__(self, index: Any) -> "Symbol":
        length = len(range(self._length)[index]) if self._length is not None and isinstance(index, slice) else None
        inside = _joined([_parts(each) for each in index]) if type(index) is tuple and index[1:] else _parts(index)
        return Symbol(self._script, [*self._parts, "[", *inside, "]"], length)

    def __call__(self, *args: Any, **kwargs: Any) -> "Symbol":
        arguments = [*map(_parts, args), *([f"{name}=", *_parts(value)] for name, value in kwargs.items())]
        return self._step([*self._parts, "(", *_joined(arguments), ")"])

    def __iter__(self) -> Iterator["Symbol"]:
        length = self._length
        if length is None:
            # In `a, b = ttnn.op(...)` only the instruction that is running knows how many values there are.
            frame = sys._getframe(1)
            running = (each for each in dis.get_instructions(frame.f_code) if each.offset == frame.f_lasti)
            length = next((each.argval for each in running if each.opname == "UNPACK_SEQUENCE"), None)
        return iter([self[number] for number in range(self._refuse() if length is None else length)])

    def __len__(self) -> int:
        return self._refuse() if self._length is None else self._length

    def __bool__(self) -> bool:
        return self._refuse() if self._length is None else self._length > 0

    def __repr__(self) -> str:
        return _text(self._parts)

    def _refuse(self, *_: Any) -> NoReturn:
        raise Unwritable(
            f"it depends on the value of {self!r:.60}, which only ttnn knows. Read the case's fields instead"
        )

    __index__ = __float__ = __str__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __contains__ = _refuse
    __hash__ = object.__hash__
    __add__, __sub__, __mul__, __truediv__, __floordiv__, __mod__, __matmul__ = map(_operator, _SIGNS)
    __radd__, __rsub__, __rmul__ = (_operator(sign, reflected=True) for sign in "+-*")
