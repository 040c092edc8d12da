"""Calls that take the machine down, which every collective suite quarantines. docs/findings.md lists them."""

from cclsweep.cases.finding import unsafe_call
from cclsweep.cases.tensors import FULL_TILE
from cclsweep.marks import bounds

_BY_BLOCKS = (*bounds.STRIDED_GATHERS, *bounds.STRIDED_SCATTERS, "all_gather_minimal_matmul")

QUARANTINES = [
    unsafe_call(
        "multicast-round-a-corner",
        reason="a multicast on the 2D fabric cannot turn a corner, and waits for answers that never come",
        details=(
            "On the 2D fabric, over a row of chips that turns a corner: `all_gather_async` as a ring, "
            "`all_broadcast`, and composite gathers and all_reduces. They send a multicast straight off the block, "
            "and wait for answers. ttsim stops with `read should not be posted`. Async lines and the native public "
            "gather do not. `all_gather_matmul`, and `all_reduce_async` as a ring, run the kernels of that gather. "
            "The first did not end on ttsim, and the second is untested."
        ),
        when=[lambda placement: placement.is_2d, bounds.bends, bounds.may_multicast, bounds.multicasts],
    ),
    unsafe_call(
        "experts-write-1d-routes-on-2d",
        ops=["all_to_all_dispatch", "all_to_all_combine"],
        reason="dispatch and combine write 1D routes into the 2D fabric's packets when given a topology, and hang",
        details=(
            "`all_to_all_dispatch` and `all_to_all_combine` as a line or a ring, on a 2D fabric. Their writers choose "
            "a packet's header by `is_1d_topology`, which looks at the call's topology and not at the fabric. Each "
            "hung on ttsim as a line. With `topology=auto` ttnn takes the fabric's own, and combine passed."
        ),
        when=[lambda placement, topology: placement.is_2d and topology != "auto"],
    ),
    unsafe_call(
        "point-to-point-writes-1d-routes-on-2d",
        ops=["point_to_point"],
        reason="point_to_point writes 1D routes into the 2D fabric's packets",
        details=(
            "`point_to_point` between two chips of one row or column, on a 2D fabric. Its kernels cast every header to "
            "`LowLatencyPacketHeader`, whatever the fabric. One such call had not ended on ttsim when it was stopped, "
            "after two minutes of the processor's time."
        ),
        when=[
            lambda placement: placement.is_2d,
            lambda sender, receiver, num_devices: (sender - receiver) % num_devices,
            # ttnn refuses those before any kernel runs.
            lambda placement, cluster_axis, sender, receiver, num_devices: (
                not (
                    bounds.spans_both_axes(placement, cluster_axis)
                    and bounds.changes_row_and_column(placement, sender, receiver, num_devices)
                )
            ),
        ],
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
            "factories round the tiles in a packet down to 0, and their kernels step by that. Composite gathers and "
            "all_reduces of tiles run `all_broadcast`."
        ),
        when=[
            lambda packet_bytes, layout: packet_bytes != "auto" and layout == "tile",
            lambda source, packet_bytes: bounds.tile_exceeds_packet(source, packet_bytes),
            bounds.broadcasts_tiles,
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
    unsafe_call(
        "blocks-of-anything-but-whole-tiles",
        ops=[*bounds.STRIDED_GATHERS, "strided_reduce_scatter", "all_gather_minimal_matmul"],
        reason="a collective that moves a matmul's blocks counts full tiles, and checks for nothing else",
        details=(
            "The strided gathers, `strided_reduce_scatter` and `all_gather_minimal_matmul`, given rows, small tiles, "
            "or a width that ends inside a tile. ttnn accepts them, and its kernels address pages that the tensors "
            "lack. On ttsim, `strided_all_gather shape=1,1,32,40` gave wrong data. The others are untested."
        ),
        when=[lambda source: source.layout != "tile" or source.tile != FULL_TILE or bounds.is_padded(source, -1)],
    ),
    unsafe_call(
        "blocks-of-no-tiles-a-packet",
        ops=_BY_BLOCKS,
        reason="a collective that moves a matmul's blocks puts no tile in a packet that is smaller than one",
        details=(
            "The strided ops and those with a minimal matmul, with a `packet_bytes` that is less than a tile. "
            "Untested. ttnn accepts them, and their kernels step by the tiles in a packet."
        ),
        when=[
            lambda packet_bytes: packet_bytes != "auto",
            lambda source, result, packet_bytes: any(
                bounds.tile_exceeds_packet(spec, packet_bytes) for spec in (source, result)
            ),
        ],
    ),
    unsafe_call(
        "blocks-round-a-ring-of-two",
        ops=["strided_all_gather_minimal_matmul", *bounds.STRIDED_SCATTERS, "all_gather_minimal_matmul"],
        reason="a collective that moves a matmul's blocks keeps its ring kernels on two chips, which make no ring",
        details=(
            "The ops with a minimal matmul, and `strided_reduce_scatter`, over two chips and not as a line. Untested. "
            "Their kernels need a neighbour each way, as those of `fused-scatter-as-a-line` do."
        ),
        when=[lambda topology, num_devices: num_devices == 2 and topology != "line"],
    ),
]
