"""A registry holds the ops and machines that a project knows."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from cclsweep.ccl.machines import MACHINES, Machine
from cclsweep.ccl.op import Op, all_ops


@dataclass
class Registry:
    """A registry maps names to ops and to machines. Each project has its own."""

    ops: dict[str, Op] = field(default_factory=lambda: dict(all_ops()))
    machines: dict[str, Machine] = field(default_factory=lambda: dict(MACHINES))


_current: ContextVar[Registry | None] = ContextVar("cclsweep_registry", default=None)


def current() -> Registry:
    """Returns the registry of the project that is at work, or else one of the built-ins alone."""
    return _current.get() or Registry()


@contextmanager
def using(registry: Registry) -> Iterator[Registry]:
    """Makes a registry the current one for the length of a block."""
    token = _current.set(registry)
    try:
        yield registry
    finally:
        _current.reset(token)
