"""Calls that take the machine down, which every collective suite quarantines. docs/findings.md lists them."""

from cclsweep.marks import bounds
from cclsweep.space.rules import KERNEL_TARGETS, Condition, Note, Rule


def _quarantine(id: str, *, reason: str, when: Condition) -> Rule:
    # The mock runs no kernel, so there the call can still be run.
    return Rule.of(Note("quarantine", reason, targets=KERNEL_TARGETS, id=id), when)


QUARANTINES = [
    _quarantine(
        "multicast-round-a-corner",
        reason="a multicast on the 2D fabric cannot turn a corner, and waits for answers that never come",
        when=[lambda placement: placement.is_2d, bounds.bends, bounds.may_multicast, bounds.multicasts],
    ),
    _quarantine(
        "fused-scatter-as-a-line",
        reason="matmul_reduce_scatter runs its ring kernels on a line, and hangs or reads from wrong addresses",
        when=[
            lambda op: op == "matmul_reduce_scatter",
            lambda topology, num_devices: topology == "line" or num_devices == 2,
        ],
    ),
    _quarantine(
        "broadcast-of-no-tiles-a-packet",
        reason="a broadcast puts no tile in a packet that is smaller than one, and so loops for ever",
        when=[
            lambda packet_bytes, op, layout: packet_bytes != "auto" and op in bounds.BROADCASTS and layout == "tile",
            lambda source, packet_bytes: bounds.tile_exceeds_packet(source, packet_bytes),
        ],
    ),
    _quarantine(
        "1d-turn-inside-the-mesh",
        reason="a 1D router turns only at the machine's corner chips",
        when=[lambda placement, machine: not placement.is_2d and min(machine.shape) > 2, bounds.bends],
    ),
]
