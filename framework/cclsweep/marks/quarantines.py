"""These calls take the machine down, so every collective suite quarantines them. docs/findings.md lists them."""

from collections.abc import Callable
from dataclasses import replace

from cclsweep.marks import bounds as bounds
from cclsweep.space.rules import KERNEL_TARGETS, Rule, quarantine


def _quarantine(id: str, reason: str, *when: Callable[..., object]) -> Rule:
    """Returns a finding that takes the machine down. The mock runs no kernel, so there it can still be run."""
    return replace(quarantine(reason, when=when), id=id, targets=KERNEL_TARGETS)


QUARANTINES = [
    _quarantine(
        "multicast-round-a-corner",
        "a multicast on the 2D fabric cannot turn a corner, and waits for answers that never come",
        lambda placement: placement.is_2d,
        bounds.bends,
        bounds.may_multicast,
        bounds.multicasts,
    ),
    _quarantine(
        "fused-scatter-as-a-line",
        "matmul_reduce_scatter runs its ring kernels on a line, and hangs or reads from wrong addresses",
        lambda op: op == "matmul_reduce_scatter",
        lambda topology, num_devices: topology == "line" or num_devices == 2,
    ),
    _quarantine(
        "1d-turn-inside-the-mesh",
        "a 1D router turns only at the machine's corner chips",
        lambda placement, machine: not placement.is_2d and min(machine.shape) > 2,
        bounds.bends,
    ),
]
