"""Calls that take the machine down, which every collective suite quarantines. docs/findings.md lists them."""

from cclsweep.cases.finding import unsafe_call
from cclsweep.marks import bounds

QUARANTINES = [
    unsafe_call(
        "multicast-round-a-corner",
        reason="a multicast on the 2D fabric cannot turn a corner, and waits for answers that never come",
        details=(
            "On the 2D fabric, over a row of chips that turns a corner: `all_gather_async` as a ring, "
            "`all_broadcast`, and composite gathers and all_reduces. They send a multicast straight off the block, "
            "and wait for answers. ttsim stops with `read should not be posted`. Async lines and the native public "
            "gather do not."
        ),
        when=[lambda placement: placement.is_2d, bounds.bends, bounds.may_multicast, bounds.multicasts],
    ),
    unsafe_call(
        "fused-scatter-as-a-line",
        reason="matmul_reduce_scatter runs its ring kernels on a line, and hangs or reads from wrong addresses",
        details=(
            "`matmul_reduce_scatter` as a line, or over two chips. It runs its ring kernels there. On ttsim one such "
            "call hung, and one read from a wrong address."
        ),
        when=[
            lambda op: op == "matmul_reduce_scatter",
            lambda topology, num_devices: topology == "line" or num_devices == 2,
        ],
    ),
    unsafe_call(
        "broadcast-of-no-tiles-a-packet",
        reason="a broadcast puts no tile in a packet that is smaller than one, and so loops for ever",
        details=(
            "`broadcast` and `all_broadcast`, with a `packet_bytes` that is less than a tile. Untested. Their "
            "factories round the tiles in a packet down to 0, and their kernels step by that."
        ),
        when=[
            lambda packet_bytes, op, layout: packet_bytes != "auto" and op in bounds.BROADCASTS and layout == "tile",
            lambda source, packet_bytes: bounds.tile_exceeds_packet(source, packet_bytes),
        ],
    ),
    unsafe_call(
        "1d-turn-inside-the-mesh",
        reason="a 1D router turns only at the machine's corner chips",
        details=(
            "On a 1D fabric, a row that snakes through a machine of more than two rows, such as `1x32` on a Galaxy. "
            "Untested. By tt-metal's issue 34895, a 1D router turns only at corner chips."
        ),
        when=[lambda placement, machine: not placement.is_2d and min(machine.shape) > 2, bounds.bends],
    ),
]
