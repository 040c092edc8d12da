"""cclsweep runs declarative sweeps of Tenstorrent's collective ops. These names are the whole public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cclsweep.axes import filling, grids, primes, with_flips
    from cclsweep.ccl.arch import Arch
    from cclsweep.ccl.field import Field
    from cclsweep.ccl.machines import Machine
    from cclsweep.ccl.op import TUNING_NUMBERS, Op
    from cclsweep.ccl.operands import Operands, Tensor, scaled
    from cclsweep.ccl.reference import Piece
    from cclsweep.errors import SweepError
    from cclsweep.project.project import Project
    from cclsweep.sources.extensions import register
    from cclsweep.space.rules import invalid, known_failure, must_reject, quarantine
    from cclsweep.statuses import Status
    from cclsweep.suite import Suite

__all__ = [
    "TUNING_NUMBERS",
    "Arch",
    "Field",
    "Machine",
    "Op",
    "Operands",
    "Piece",
    "Project",
    "Status",
    "Suite",
    "SweepError",
    "Tensor",
    "filling",
    "grids",
    "invalid",
    "known_failure",
    "must_reject",
    "primes",
    "quarantine",
    "register",
    "scaled",
    "with_flips",
]

_HOMES = {
    "axes": ("filling", "grids", "primes", "with_flips"),
    "ccl.arch": ("Arch",),
    "ccl.field": ("Field",),
    "ccl.machines": ("Machine",),
    "ccl.op": ("Op", "TUNING_NUMBERS"),
    "ccl.operands": ("Operands", "Tensor", "scaled"),
    "ccl.reference": ("Piece",),
    "errors": ("SweepError",),
    "project.project": ("Project",),
    "sources.extensions": ("register",),
    "space.rules": ("invalid", "known_failure", "must_reject", "quarantine"),
    "statuses": ("Status",),
    "suite": ("Suite",),
}


def __getattr__(name: str) -> Any:
    # A name is loaded on first use, because `sweep --help` passes through this file and must not pay for numpy.
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"cclsweep.{home}"), name)
    raise AttributeError(f"module 'cclsweep' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
