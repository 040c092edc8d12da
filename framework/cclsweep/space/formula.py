"""Functions that name the values they read by their parameters, as pytest fixtures do."""

import inspect
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cclsweep.errors import SweepError

_PACKAGE = str(Path(__file__).parent.parent)


@dataclass(frozen=True)
class Formula:
    function: Callable[..., Any]
    reads: tuple[str, ...]
    label: str

    @classmethod
    def of(cls, function: Callable[..., Any], label: str) -> "Formula":
        """Parameters with defaults are left alone, so that `lambda dim, n=n: ...` works in a loop."""
        if not callable(function):
            raise SweepError(f"{label} needs a function, such as `lambda dim: dim == 3`, not {function!r}")
        parameters = list(inspect.signature(function).parameters.values())
        if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters):
            raise SweepError(f"{label} takes *args or **kwargs. Name each axis that it reads as a parameter")
        reads = tuple(p.name for p in parameters if p.default is p.empty)
        if any(p.kind is p.KEYWORD_ONLY for p in parameters):
            return cls(lambda *values: function(**dict(zip(reads, values, strict=True))), reads, label)
        return cls(function, reads, label)

    def __call__(self, *values: Any) -> Any:
        try:
            return self.function(*values)
        except Exception as error:
            inputs = ", ".join(f"{name}={value!r}" for name, value in zip(self.reads, values, strict=True))
            raise SweepError(f"{self.label} failed for {inputs[:400]}: {located(error)}") from error


@dataclass(frozen=True)
class Namespace:
    """The names that formulas may read besides the axes.

    A derived name hides an axis of the same name, and reads that axis by naming itself as a parameter.
    """

    constants: Mapping[str, Any] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)
    derived: Mapping[str, Formula] = field(default_factory=dict)

    def names(self) -> list[str]:
        return [*self.defaults, *self.derived, *self.constants]

    def fallback(self, name: str) -> Any:
        return self.constants[name] if name in self.constants else self.defaults.get(name)

    def resolve(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Every name for one vector. Derived names are declared after the ones they read."""
        known = {**self.defaults, **values, **self.constants}
        for name, formula in self.derived.items():
            known[name] = formula.function(*(known[read] for read in formula.reads))
        return known


def located(error: BaseException) -> str:
    """An exception with the last place in the user's own code that it came through."""
    if isinstance(error, SyntaxError):
        return f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}"
    text = str(error) if isinstance(error, SweepError) else f"{type(error).__name__}: {error}"
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((_PACKAGE, "<")) and "/lib/python" not in frame.filename
    ]
    return f"{frames[-1].filename}:{frames[-1].lineno}: {text}" if frames else text
