"""Stands in for ttnn, and writes down what is done with it.

The code that calls ttnn is run on a Symbol to get its own source. So the call that a result records, and the
script that `repro` prints, cannot drift from the call that was made.
"""

from typing import Any


class Symbol:
    def __init__(self, text: str) -> None:
        self._text = text

    def __getattr__(self, name: str) -> "Symbol":
        return Symbol(f"{self._text}.{name}")

    def __getitem__(self, index: int | slice) -> "Symbol":
        text = f"{index.start or ''}:{index.stop or ''}" if isinstance(index, slice) else str(index)
        return Symbol(f"{self._text}[{text}]")

    def __call__(self, *args: Any, **kwargs: Any) -> "Symbol":
        arguments = [*map(repr, args), *(f"{name}={value!r}" for name, value in kwargs.items())]
        return Symbol(f"{self._text}({', '.join(arguments)})")

    def __repr__(self) -> str:
        return self._text
