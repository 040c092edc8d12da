"""A callback is a function of an op or a field that names what it reads by its parameters, as a rule does."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from cclsweep.errors import SweepError
from cclsweep.space.formula import Formula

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
