"""Findings are open faults in ttnn, as known failures that every collective suite gets. docs/findings.md lists them.

A finding's conditions run in order, each on what the last let through, so the cheap and narrow ones come first. The
longer ones are in bounds.py. The findings that give wrong data are in wrong_data.py, those that need a model's
settings, such as small tiles, in setting_findings.py, and those of a family of ops in a file named for it.
"""

from cclsweep.cases.finding import finding
from cclsweep.cases.footprint import is_crowded
from cclsweep.cases.tensors import (
    BLOCK_FLOATS,
    ELEMENT_BYTES,
    SHARDED,
    Memory,
    TensorSpec,
)
from cclsweep.machines.machine import Machine
from cclsweep.marks import bounds, scatters
from cclsweep.marks.bounds import BROADCASTS, GATHERS
from cclsweep.marks.broadcast_gather import OF_BROADCAST_GATHERS
from cclsweep.marks.buffered_reduce import OF_BUFFERED_REDUCTIONS
from cclsweep.marks.fused_findings import OF_FUSED_OPS
from cclsweep.marks.room import may_run_short
from cclsweep.marks.scatters import in_a_scatter
from cclsweep.marks.setting_findings import OF_SETTINGS
from cclsweep.marks.strided_findings import OF_STRIDED_OPS
from cclsweep.marks.wrong_data import WRONG_DATA
from cclsweep.space.rules import KERNEL_TARGETS

_EVERY_OP = ()
_MAY_BE_COMPOSITE = (*GATHERS, "reduce_scatter", "all_reduce")
_NO_ALL_TO_ALL_WRITER = "Failed to generate binaries for all_to_all_sender_writer"
_SHARD_MISFIT = "shard_grid_fit_error|shard_align_error"
# A write to any other guard has a message of its own, which this does not excuse.
_PAST_AN_INTERMEDIATE = r"\Amismatch: stray write on device .* just past the room for an intermediate"


def _crowds_its_gathered_inputs(source: TensorSpec, result: TensorSpec, num_devices: int, machine: Machine) -> bool:
    copies = 32 if source.dtype == "float32" else num_devices
    return is_crowded(source, result, copies, machine)


FINDINGS = [
    *WRONG_DATA,
    *OF_SETTINGS,
    *OF_BROADCAST_GATHERS,
    *OF_BUFFERED_REDUCTIONS,
    *OF_STRIDED_OPS,
    finding(
        "composite-gather-returns-dram",
        ops=GATHERS,
        reason="a composite all-gather returns DRAM when it is asked for interleaved L1",
        example="all_gather mesh=1x2 shape=1,1 layout=row_major buffer=l1 api=async",
        seen_on="both",
        details="Row major through `all_gather_async`; and through either call, when the gathered dim is padded.",
        matching="asked for L1 interleaved, got DRAM interleaved",
        when=[
            lambda out_memory: out_memory == Memory("l1", "interleaved"),
            bounds.gather_may_be_composite,
            bounds.gather_is_composite,
        ],
    ),
    finding(
        "async-gather-hangs-on-2d-mesh",
        ops=GATHERS,
        reason="all_gather_async hangs on a 2D mesh that has no cluster axis",
        example="line_all_gather mesh=2x4 shape=32,32 api=async",
        seen_on="ttsim",
        details="It hung in every try. Quarantined in `options`.",
        matching="^hang",
        when=[lambda api, placement, cluster_axis: api == "async" and bounds.spans_both_axes(placement, cluster_axis)],
        strict=False,
        targets=KERNEL_TARGETS,
    ),
    finding(
        "async-gather-accepts-dim-below-rank",
        ops=GATHERS,
        reason="all_gather_async accepts a dim just below minus the rank",
        example="all_gather mesh=1x2 shape=1,1,64,64 dim=-5 api=async",
        seen_on="both",
        details="It is invalid, so `try` needs `--force`.",
        matching="^not_rejected",
        when=[lambda api, dim, rank: api == "async" and dim == -rank - 1],
    ),
    finding(
        "composite-untilizes-bfloat4",
        ops=[*GATHERS, "reduce_scatter"],
        reason="a composite path untilizes bfloat4_b without widening it first",
        example="line_all_gather mesh=1x2 shape=1,1 dtype=bfloat4_b",
        seen_on="both",
        matching="Only TILE layout is supported for BFLOAT8_B dtype",
        when=[
            lambda dtype, use_broadcast: dtype == "bfloat4_b" and not use_broadcast,
            lambda source, result, dim: bounds.is_padded(source, dim) or bounds.is_padded(result, dim),
        ],
    ),
    finding(
        "composite-cannot-tilize-uint8",
        ops=_MAY_BE_COMPOSITE,
        reason="a composite path cannot tilize uint8",
        example="line_all_gather mesh=1x2 shape=1,1 dtype=uint8",
        seen_on="mock",
        details="Also the reductions.",
        matching="Can only tilize",
        when=[
            lambda dtype: dtype == "uint8",
            lambda op, layout: layout == "tile" or op not in GATHERS,
            bounds.may_be_composite,
        ],
        strict=False,
    ),
    finding(
        "composite-leaves-its-sub-device",
        ops=_MAY_BE_COMPOSITE,
        reason="a composite path runs its other ops on cores outside the sub-device",
        example="all_reduce mesh=1x2 shape=1,178 sub_device=0,0-7,5",
        seen_on="ttsim",
        details="Also the gathers and `reduce_scatter`.",
        matching="Kernel group cores do not match sub device cores",
        when=[lambda sub_device: sub_device != "none", bounds.may_be_composite],
        strict=False,
        targets=KERNEL_TARGETS,
    ),
    finding(
        "async-reduce-scatter-divides-by-zero",
        ops=["reduce_scatter"],
        reason="reduce_scatter_minimal_async divides by zero when the dim is smaller than the group",
        example="reduce_scatter mesh=1x2 topology=line api=async shape=1,1,32,32 dim=0",
        seen_on="both",
        details="It ends in SIGFPE, where an error is due. It is invalid, so `try` needs `--force`.",
        matching="^crash: .*SIGFPE",
        when=[
            lambda api, topology, dim, rank: api == "async" and topology == "line" and -rank <= dim < rank,
            lambda shape, dim, num_devices: shape[dim] < num_devices,
        ],
        strict=False,
    ),
    finding(
        "line-reduction-overruns-its-partial-sums",
        ops=["reduce_scatter", "all_reduce"],
        reason="a public line reduction of a matrix writes past its buffer, if the rows end in the top half of a tile",
        example="reduce_scatter mesh=1x2 topology=line shape=8,1024",
        seen_on="ttsim",
        details=(
            "A line keeps partial sums for each direction, so its buffer needs twice the input's tiles. "
            "`ReduceScatterDeviceOperation::compute_output_specs` doubles the first size of the logical shape, and 16 "
            "rows take no more tiles than 8. The answer is right, and the DRAM after the buffer is overwritten. Also "
            "`all_reduce`, at rank 1 too. The async calls double the padded shape, and are right."
        ),
        matching=_PAST_AN_INTERMEDIATE,
        when=[lambda rank, api: rank <= 2 and api == "public", in_a_scatter(scatters.overruns_partial_sums)],
        strict=False,
        targets=KERNEL_TARGETS,
    ),
    finding(
        "reduce-scatter-2d-first-step-memory",
        ops=["reduce_scatter"],
        reason="reduce_scatter over a 2D mesh gives its first step the final output's memory",
        example="reduce_scatter mesh=2x2 shape=96,1 dim=-2 memory_layout=height shard_shape=96,32 shard_grid=0,0-0,0",
        seen_on="both",
        matching=f"{_SHARD_MISFIT}|Output tensor spec",
        when=[
            lambda api, placement, cluster_axis: api == "public" and bounds.spans_both_axes(placement, cluster_axis),
            lambda out_memory_layout, reuse_buffers: out_memory_layout in SHARDED or reuse_buffers,
        ],
        strict=False,
    ),
    finding(
        "composite-all-reduce-intermediate-in-shards",
        ops=["all_reduce"],
        reason="a composite all_reduce puts its gathered intermediate in the output's shards",
        example="all_reduce mesh=1x2 api=async shape=1,1 memory_layout=width shard_shape=32,32 shard_grid=0,0-0,0",
        seen_on="both",
        matching=f"{_SHARD_MISFIT}|FillPadL1ShardedProgramFactory",
        when=[lambda out_memory_layout: out_memory_layout in SHARDED, bounds.may_gather_and_sum],
        strict=False,
    ),
    finding(
        "all-reduce-intermediate-in-shards",
        ops=["all_reduce"],
        reason="all_reduce puts its scattered intermediate in the output's shards",
        example="all_reduce mesh=1x2 shape=1,64 memory_layout=height shard_shape=32,64 shard_grid=0,0-0,0",
        seen_on="both",
        matching="must match physical (width|height)",
        when=[
            lambda api, memory_layout: api == "public" or (api == "async" and memory_layout not in SHARDED),
            lambda placement, cluster_axis: not bounds.spans_both_axes(placement, cluster_axis),
            bounds.scatters_what_shards_span,
        ],
    ),
    finding(
        "async-all-reduce-turns-on-1d",
        ops=["all_reduce"],
        reason="all_reduce_async scatters across a whole 2D mesh, where a 1D fabric has no route",
        example="all_reduce mesh=2x2 topology=line fabric=1d api=async shape=32,128",
        seen_on="mock",
        details="A tensor too small to scatter passes on ttsim.",
        matching="Could not find any forwarding direction",
        when=[
            lambda api, placement, cluster_axis: (
                api == "async" and not placement.is_2d and bounds.spans_both_axes(placement, cluster_axis)
            ),
            lambda source, num_devices: bounds.all_reduce_scatter_dim(source, num_devices) is not None,
        ],
        strict=False,
    ),
    finding(
        "all-reduce-cannot-unshard-unaligned-rows",
        ops=["all_reduce"],
        reason="all_reduce cannot unshard rows that are not a multiple of 16 bytes",
        example="all_reduce mesh=1x2 shape=1,1 layout=row_major memory_layout=width shard_shape=1,1 shard_grid=0,0-0,0",
        seen_on="both",
        matching="Shard page size must be aligned",
        when=[bounds.is_unbuffered, lambda memory_layout: memory_layout in SHARDED, bounds.rows_unaligned],
    ),
    finding(
        "composite-all-reduce-dtypes",
        ops=["all_reduce"],
        reason="a composite all_reduce cannot sum unsigned integers or bfloat4_b",
        example="all_reduce mesh=1x2 shape=1,1 dtype=uint32",
        seen_on="both",
        matching="moreh_sum input only supports specific data types",
        when=[lambda dtype: dtype in ("uint32", "uint16", "uint8", "bfloat4_b"), bounds.may_gather_and_sum],
        strict=False,
    ),
    finding(
        "composite-all-reduce-needs-room",
        ops=["all_reduce"],
        reason="a composite all_reduce needs room for every device's input at once, and in float32 for up to 32",
        example="all_reduce mesh=1x2 shape=5,5,160,80 dtype=float32 buffer=l1",
        seen_on="mock",
        matching="^oom_",
        when=[bounds.may_gather_and_sum, _crowds_its_gathered_inputs, may_run_short],
        strict=False,
    ),
    finding(
        "simulator-undefined-32-bit-unpack",
        ops=[*GATHERS, "all_reduce", "reduce_scatter"],
        reason="32-bit data is unpacked in a way that the simulator calls undefined",
        example="all_gather mesh=1x2 shape=1,1 dtype=float32",
        seen_on="ttsim",
        details=(
            "ttsim stops: `UndefinedBehavior: tensix_unpacr`. Composite paths in float32, and every integer reduction "
            "tried. What a card does is unknown."
        ),
        matching="UndefinedBehavior: tensix_unpacr",
        when=[
            lambda dtype, use_broadcast: ELEMENT_BYTES[dtype] == 4 and not use_broadcast,
            # A native gather runs no compute kernel.
            lambda op, shape, layout, dim: op not in GATHERS or bounds.gather_may_be_composite(shape, layout, dim),
        ],
        strict=False,
        targets=["ttsim"],
    ),
    finding(
        "broadcast-reads-unaligned-shards",
        ops=BROADCASTS,
        reason="a broadcast reads the shards of a row to addresses that are not aligned",
        example="broadcast mesh=1x2 shape=4,6 layout=row_major memory_layout=width shard_shape=4,3 shard_grid=0,0-1,0",
        seen_on="ttsim",
        details="ttsim stops: `UndefinedBehavior: noc_cmd_ctrl`. Also `all_broadcast`. What a card does is unknown.",
        matching="UndefinedBehavior: noc_cmd_ctrl: read: alignment",
        when=[lambda source: bounds.rows_unaligned(source) and bounds.cuts_rows(source)],
        strict=False,
        targets=["ttsim"],
    ),
    finding(
        "all-broadcast-cannot-ring-2d-mesh",
        ops=["all_broadcast"],
        reason="all_broadcast cannot ring a 2D mesh that has no cluster axis",
        example="all_broadcast mesh=2x4 shape=1,1",
        seen_on="mock",
        details="ttsim does not confirm it, and hangs instead, as it does for a ring of two.",
        matching="Multiple ethernet cores in the same direction",
        when=[bounds.spans_both_axes, lambda topology, num_devices: topology == "ring" and num_devices > 4],
        targets=["mock"],
    ),
    finding(
        "all-broadcast-hangs-as-ring-of-two",
        ops=["all_broadcast"],
        reason="all_broadcast hangs as a ring of two",
        example="all_broadcast mesh=1x2 topology=ring shape=32,32",
        seen_on="ttsim",
        details="It hung in every try. The same call as a line passes.",
        matching="^hang",
        when=[
            lambda topology, num_devices, placement, cluster_axis: (
                topology == "ring" and (num_devices == 2 or bounds.spans_both_axes(placement, cluster_axis))
            )
        ],
        strict=False,
        targets=KERNEL_TARGETS,
    ),
    finding(
        "all-to-all-no-row-major",
        ops=["all_to_all"],
        reason="all_to_all takes no row-major input",
        example="all_to_all mesh=1x2 shape=2,1 dim=-2 layout=row_major",
        seen_on="both",
        matching="Unsupported input layout|requires aligned pages|must fit at least one tensor page",
        when=[bounds.is_generic_exchange, lambda layout: layout == "row_major"],
    ),
    finding(
        "all-to-all-inside-a-tile",
        ops=["all_to_all"],
        reason="all_to_all cannot split or join inside a tile",
        example="all_to_all mesh=1x2 shape=2,1 dim=-2",
        seen_on="both",
        matching="dimension (doesn't support|support only 0 or 16) padding",
        when=[bounds.is_generic_exchange, bounds.splits_or_joins_in_a_tile],
    ),
    finding(
        "all-to-all-too-few-tiles-to-compile",
        ops=["all_to_all"],
        reason="all_to_all fails to compile when it splits and joins one dim, and a part is less than half a tile",
        example="all_to_all mesh=1x4 topology=line shape=64,32",
        seen_on="ttsim",
        details="Its writer divides by zero tiles.",
        matching=_NO_ALL_TO_ALL_WRITER,
        when=[bounds.is_generic_exchange, bounds.rejoins_in_a_tile, bounds.leaves_under_half_a_tile],
        strict=False,
        targets=KERNEL_TARGETS,
    ),
    finding(
        "all-to-all-of-rank-1-does-not-compile",
        ops=["all_to_all"],
        reason="all_to_all fails to compile for a tensor of rank 1, on more than two devices",
        example="all_to_all mesh=1x4 topology=line shape=128",
        seen_on="ttsim",
        details="It has the cause of `all-to-all-cuts-padding-of-rank-1`. Its writer divides by zero tiles.",
        matching=_NO_ALL_TO_ALL_WRITER,
        when=[
            bounds.is_generic_exchange,
            lambda rank, layout, num_devices: rank == 1 and layout == "tile" and num_devices > 2,
        ],
        targets=KERNEL_TARGETS,
    ),
    finding(
        "all-to-all-reads-unaligned-half-tiles",
        ops=["all_to_all"],
        reason="all_to_all reads half a tile of block floats from an address that a Blackhole's DRAM cannot align",
        example="all_to_all mesh=1x2 topology=line shape=96,64 dim=-2 concat_dim=-1 dtype=bfloat8_b --machine=p300",
        seen_on="ttsim",
        details="ttsim stops: `UndefinedBehavior: noc_cmd_ctrl`. What a card does is unknown.",
        matching="UndefinedBehavior: noc_cmd_ctrl: read: alignment",
        when=[
            bounds.is_generic_exchange,
            lambda dtype, buffer, machine: dtype in BLOCK_FLOATS and machine.arch.alignment(buffer) > 32,
            bounds.halves_a_tile,
        ],
        strict=False,
        targets=["ttsim"],
    ),
    finding(
        "all-to-all-needs-axis-on-2d",
        ops=["all_to_all"],
        reason="all_to_all needs a cluster axis on the 2D fabric",
        example="all_to_all mesh=1x4 shape=32,128",
        seen_on="both",
        matching="on FABRIC_2D requires a cluster_axis",
        when=[bounds.is_generic_exchange, lambda fabric, cluster_axis: fabric == "2d" and cluster_axis == "none"],
    ),
    finding(
        "all-to-all-refuses-l1-buffer",
        ops=["all_to_all"],
        reason="all_to_all refuses its own L1 output as a buffer to reuse",
        example="all_to_all mesh=1x2 shape=32,64 buffer=l1 reuse_buffers=true",
        seen_on="both",
        matching="Output tensor for all_to_all_async must be in DRAM",
        when=[bounds.is_generic_exchange, lambda reuse_buffers, out_buffer: reuse_buffers and out_buffer == "l1"],
    ),
    finding(
        "point-to-point-no-sharded-input",
        ops=["point_to_point"],
        reason="point_to_point takes no sharded input",
        example="point_to_point mesh=1x2 shape=1,1 memory_layout=block shard_shape=32,32 shard_grid=0,0-0,0",
        seen_on="both",
        matching=f"does not yet support sharded configs|{_SHARD_MISFIT}|less than shard shape rank",
        when=[lambda memory_layout: memory_layout in SHARDED],
    ),
    finding(
        "point-to-point-block-floats",
        ops=["point_to_point"],
        reason="point_to_point cannot size its packets for block floats",
        example="point_to_point mesh=1x2 shape=1,1 dtype=bfloat8_b",
        seen_on="both",
        matching="datum for bfp2, bfp4, bfp8 is invalid",
        when=[lambda dtype, sender, receiver, num_devices: dtype in BLOCK_FLOATS and (sender - receiver) % num_devices],
    ),
    finding(
        "point-to-point-unaligned-rows",
        ops=["point_to_point"],
        reason="point_to_point needs rows that are a multiple of 16 bytes",
        example="point_to_point mesh=1x2 shape=1,1 layout=row_major",
        seen_on="both",
        matching="Tensor page size must be 16 byte aligned",
        when=[bounds.rows_unaligned],
    ),
    finding(
        "point-to-point-row-and-column",
        ops=["point_to_point"],
        reason="point_to_point cannot change both row and column, even on the 2D fabric",
        example="point_to_point mesh=2x2 shape=1,2",
        seen_on="both",
        matching="Routing coordinates .* invalid for 1D fabric",
        when=[bounds.spans_both_axes, bounds.changes_row_and_column],
    ),
    finding(
        "point-to-point-overruns-its-intermediate",
        ops=["point_to_point"],
        reason="point_to_point writes past the end of its intermediate when a packet holds several tiles",
        example="point_to_point mesh=1x2 shape=32,64 buffer=l1",
        seen_on="ttsim",
        details=(
            "The intermediate has a row for each packet, but takes the input's tile layout. So it is allocated tile "
            "by tile, and written packet by packet."
        ),
        matching=_PAST_AN_INTERMEDIATE,
        when=[
            lambda layout, memory_layout: layout == "tile" and memory_layout == "interleaved",
            lambda dtype, sender, receiver, num_devices: (
                dtype not in BLOCK_FLOATS and (sender - receiver) % num_devices
            ),
            bounds.packets_overrun,
        ],
        strict=False,
        targets=KERNEL_TARGETS,
    ),
    finding(
        "async-gather-needs-rank-2",
        ops=GATHERS,
        reason="all_gather_async takes no tensor of rank 1",
        example="all_gather mesh=1x2 shape=64 api=async",
        seen_on="mock",
        details="A composite gather does take one.",
        matching="requires tensor of rank 2 or greater",
        when=[
            lambda api, rank: api == "async" and rank == 1,
            lambda shape, layout, dim: not bounds.gather_may_be_composite(shape, layout, dim),
        ],
        strict=False,
    ),
    finding(
        "reduce-scatter-needs-rank-2",
        ops=["reduce_scatter"],
        reason="reduce_scatter takes no tensor of rank 1",
        example="reduce_scatter mesh=1x2 topology=line shape=64 api=async",
        seen_on="mock",
        matching="supports rank 2 tensors at minimum|index out of range|padding len can't be larger than input",
        when=[lambda rank: rank == 1],
    ),
    finding(
        "mesh-partition-inside-a-tile",
        ops=["mesh_partition"],
        reason="mesh_partition cannot cut inside a tile",
        example="mesh_partition mesh=1x2 shape=32,32 dim=-2",
        seen_on="mock",
        details="It takes a width that is already padded, and gives wrong data.",
        matching="Can only slice tilized tensor",
        when=[lambda rank: rank > 1, bounds.partitions_inside_a_tile],
    ),
    finding(
        "mesh-partition-cuts-padding-of-rank-1",
        ops=["mesh_partition"],
        reason="mesh_partition cuts a tiled tensor of rank 1 along the rows that pad it to a tile",
        example="mesh_partition mesh=1x2 shape=64",
        seen_on="mock",
        details=(
            "Its program factory looks `dim` up in the padded shape, which has two sizes. Row major works. It is "
            "issue 48303 of tt-metal."
        ),
        matching="Can only slice tilized tensor with height begin index aligned to tiles",
        when=[lambda rank, layout: rank == 1 and layout == "tile"],
    ),
    finding(
        "mesh-partition-unaligned-shards",
        ops=["mesh_partition"],
        reason="mesh_partition needs row-major shards whose width is aligned",
        example=(
            "mesh_partition mesh=1x2 shape=2,3 dim=0 layout=row_major memory_layout=width shard_shape=2,3 "
            "shard_grid=0,0-0,0"
        ),
        seen_on="both",
        details="It applies to width and block shards, of the input or the output.",
        matching="per-shard page size .* disagrees",
        when=[bounds.shard_rows_unaligned],
    ),
    finding(
        "mesh-partition-counts-row-padding",
        ops=["mesh_partition"],
        reason="mesh_partition wants room in the output's shards for the padding of the input's rows",
        example=(
            "mesh_partition mesh=1x2 shape=2,8 dim=0 layout=row_major memory_layout=width shard_shape=2,24 "
            "shard_grid=0,0-0,0 out_shard_grid=0,0-0,1 out_shard_shape=1,8"
        ),
        seen_on="mock",
        matching=_SHARD_MISFIT,
        when=[
            lambda out_memory_layout: out_memory_layout in SHARDED,
            lambda source: bounds.rows_end_inside_a_shard(source),
        ],
        strict=False,
    ),
    finding(
        "combine-needs-an-axis",
        ops=["all_to_all_combine"],
        reason="all_to_all_combine needs a cluster axis",
        example="all_to_all_combine mesh=2x2 shape=1,4,2,64 layout=row_major",
        seen_on="mock",
        matching="Axis must be specified",
        when=[bounds.spans_both_axes],
    ),
    *OF_FUSED_OPS,
    finding(
        "no-room-for-intermediates",
        ops=_EVERY_OP,
        reason="the tensors fit, but leave too little room for ttnn's intermediates and circular buffers",
        example=(
            "all_gather mesh=1x2 shape=2,2,2,224,1 dim=-2 memory_layout=width shard_shape=1792,128 shard_grid=0,0-0,0"
        ),
        seen_on="both",
        matching="^oom_",
        when=[
            lambda _footprint: _footprint.is_crowded,
            lambda memory_layout, out_memory_layout: "single_bank" not in (memory_layout, out_memory_layout),
            may_run_short,
        ],
        strict=False,
    ),
    finding(
        "no-room-beside-a-burst",
        ops=_EVERY_OP,
        reason="the tensors of a burst fit in L1, but leave too little room for ttnn's circular buffers",
        example=(
            "reduce_scatter mesh=1x2 shape=5,98,2 dtype=float32 out_memory_layout=width "
            "out_shard_grid=0,5-3,7+5,5-7,7 reuse_buffers=true burst=8"
        ),
        seen_on="mock",
        matching="^oom_l1: .*circular buffers",
        when=[
            lambda burst: burst > 1,
            lambda _footprint, burst, machine: 4 * _footprint.l1 * burst > machine.l1_bytes_per_core,
            may_run_short,
        ],
        strict=False,
    ),
]
