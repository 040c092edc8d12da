"""Declarative sweeps for Tenstorrent's collective ops. These names are the whole public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cclsweep.axes import filling, grids, primes, with_flips
    from cclsweep.errors import SweepError
    from cclsweep.space.rules import invalid, known_failure, must_reject, quarantine
    from cclsweep.suite import Suite

__all__ = [
    "Suite",
    "SweepError",
    "filling",
    "grids",
    "invalid",
    "known_failure",
    "must_reject",
    "primes",
    "quarantine",
    "with_flips",
]


def __getattr__(name: str) -> Any:
    # Loaded on first use, because `sweep --help` passes through this file and must not pay for numpy.
    if name in __all__:
        for home in ("errors", "space.rules", "axes", "suite"):
            module = import_module(f"cclsweep.{home}")
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module 'cclsweep' has no attribute {name!r}")
