"""These are open faults in ttnn, as known failures that every collective suite gets. docs/findings.md lists them.

A rule's conditions run in order, each on what the last let through, so the cheap and narrow ones come first.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from cclsweep.cases.footprint import is_crowded
from cclsweep.cases.tensors import BLOCK_FLOATS, ELEMENT_BYTES, SHARDED, TILE, Memory, ceil_div
from cclsweep.marks import bounds as bounds
from cclsweep.marks import bounds as paths
from cclsweep.space.rules import FAST_SIMULATOR, KERNEL_TARGETS, TTNN_TARGETS, Rule, known_failure

_SHARD_MISFIT = "shard_grid_fit_error|shard_align_error"


def _finding(
    id: str,
    ops: str,
    reason: str,
    matching: str,
    *when: Callable[..., Any],
    strict: bool = True,
    on: Sequence[str] = TTNN_TARGETS,
    seen_in: tuple[str, ...] = ("0.81.1",),
) -> Rule:
    """Returns a finding. Teams name its id in marks.toml, so an id is never changed or used again.

    It is not strict where the conditions only bound the fault. Then a pass is a pass, and another failure still shows.
    """
    conditions = [lambda op: not ops or op in ops.split(), *when]
    rule = known_failure(reason, matching=matching, when=conditions, strict=strict)
    return replace(rule, id=id, targets=tuple(on), seen_in=seen_in)


_GATHERS = "all_gather line_all_gather"
_BROADCASTS = "all_broadcast broadcast"
_MAY_BE_COMPOSITE = f"{_GATHERS} reduce_scatter all_reduce"
_ADDRESS_SHARDS = f"{_GATHERS} reduce_scatter all_reduce {_BROADCASTS}"
_MISORDERS_HEIGHT_SHARDS: list[Callable[..., Any]] = [
    lambda memory_layout, out_memory_layout: "height" in (memory_layout, out_memory_layout),
    # An async all_reduce scatters and gathers with the same mistake, so there it cancels.
    lambda op, api: op == "reduce_scatter" or api == ("async" if op in _GATHERS.split() else "public"),
    lambda op, layout: layout == "tile" or op in _BROADCASTS.split(),
    lambda memory, out_memory: any(bounds.has_rows_and_columns(each.grid) for each in (memory, out_memory)),
    lambda op, source, result, num_devices: bounds.misorders_height_shards(
        source, bounds.written(op, source, result, num_devices)
    ),
]
FINDINGS = [
    _finding(
        "composite-gather-returns-dram",
        _GATHERS,
        "a composite all-gather returns DRAM when it is asked for interleaved L1",
        "asked for L1 interleaved, got DRAM interleaved",
        lambda out_memory: out_memory == Memory("l1", "interleaved"),
        paths.gather_may_be_composite,
        paths.gather_is_composite,
    ),
    _finding(
        "height-shards-in-wrong-core-order",
        _ADDRESS_SHARDS,
        "height shards on a grid of several rows and columns are addressed in the wrong core order",
        "wrong data on device .* has wrong values|holds the input of source",
        *_MISORDERS_HEIGHT_SHARDS,
        strict=False,
        on=KERNEL_TARGETS,
    ),
    _finding(
        "height-shards-on-unused-cores",
        _ADDRESS_SHARDS,
        "height shards that do not fill such a grid are looked for on its unused cores",
        "wrong data on device .* has zeros",
        *_MISORDERS_HEIGHT_SHARDS,
        lambda op, source, result, num_devices: bounds.leaves_cores_unused(
            source, bounds.written(op, source, result, num_devices)
        ),
        strict=False,
        on=KERNEL_TARGETS,
    ),
    _finding(
        "block-shards-short-of-the-grid",
        _ADDRESS_SHARDS,
        "block shards that do not reach across their grid are looked for on the wrong cores",
        "wrong data on device",
        lambda memory_layout, out_memory_layout: "block" in (memory_layout, out_memory_layout),
        lambda op, api: op not in _GATHERS.split() or api == "async",
        lambda op, source, result, num_devices: bounds.misplaces_block_shards(
            source, bounds.written(op, source, result, num_devices)
        ),
        strict=False,
        on=KERNEL_TARGETS,
    ),
    _finding(
        "all-to-all-halves-block-float-tiles",
        "all_to_all",
        "all_to_all cuts a tile of block floats at its middle byte, which parts the values from their exponents",
        "wrong data on device",
        lambda dtype: dtype in BLOCK_FLOATS,
        bounds.halves_a_tile,
        strict=False,
        on=KERNEL_TARGETS,
    ),
    _finding(
        "mesh-partition-of-a-padded-dim",
        "mesh_partition",
        "mesh_partition gives the wrong slice of a dim that ends inside a tile or a shard",
        "wrong data on device",
        lambda source, dim, rank: (
            paths.is_padded(source, dim) or (dim in (-1, rank - 1) and paths.rows_end_inside_a_shard(source))
        ),
        strict=False,
        on=KERNEL_TARGETS,
    ),
    _finding(
        "broadcast-ignores-output-memory",
        "broadcast",
        "broadcast writes its output as if it were placed like its input",
        "wrong data on device",
        bounds.is_placed_otherwise,
        strict=False,
        on=KERNEL_TARGETS,
    ),
    _finding(
        "fused-gather-of-a-padded-dim",
        "all_gather_matmul",
        "all_gather_matmul gathers the padding of a dim that ends inside a tile",
        "wrong data on device",
        lambda shape, num_devices: shape[-1] % TILE and num_devices > 2,
        strict=False,
        on=KERNEL_TARGETS,
    ),
    _finding(
        "fused-scatter-inside-a-tile",
        "matmul_reduce_scatter",
        "matmul_reduce_scatter gives wrong sums when a device's slice is not whole tiles",
        r"wrong data on device \d+: the sum",
        lambda out_features, num_devices: out_features % (TILE * num_devices),
        strict=False,
        on=KERNEL_TARGETS,
    ),
    _finding(
        "composite-reduce-scatter-from-l1",
        "reduce_scatter",
        "a composite reduce_scatter of a tensor in L1 gives wrong sums under fast dispatch",
        r"wrong data on device \d+: the sum has wrong values",
        lambda memory: memory == Memory("l1", "interleaved"),
        bounds.may_be_composite,
        strict=False,
        on=["hardware", FAST_SIMULATOR],
    ),
    _finding(
        "async-gather-hangs-on-2d-mesh",
        _GATHERS,
        "all_gather_async hangs on a 2D mesh that has no cluster axis",
        "^hang",
        lambda api, placement, cluster_axis: api == "async" and paths.spans_both_axes(placement, cluster_axis),
        strict=False,
        on=KERNEL_TARGETS,
    ),
    _finding(
        "async-gather-accepts-dim-below-rank",
        _GATHERS,
        "all_gather_async accepts a dim just below minus the rank",
        "^not_rejected",
        lambda api, dim, rank: api == "async" and dim == -rank - 1,
    ),
    _finding(
        "composite-untilizes-bfloat4",
        f"{_GATHERS} reduce_scatter",
        "a composite path untilizes bfloat4_b without widening it first",
        "Only TILE layout is supported for BFLOAT8_B dtype",
        lambda dtype: dtype == "bfloat4_b",
        lambda source, result, dim: paths.is_padded(source, dim) or paths.is_padded(result, dim),
    ),
    _finding(
        "composite-cannot-tilize-uint8",
        _MAY_BE_COMPOSITE,
        "a composite path cannot tilize uint8",
        "Can only tilize",
        lambda dtype: dtype == "uint8",
        lambda op, layout: layout == "tile" or op not in _GATHERS.split(),
        bounds.may_be_composite,
        strict=False,
    ),
    _finding(
        "composite-leaves-its-sub-device",
        _MAY_BE_COMPOSITE,
        "a composite path runs its other ops on cores outside the sub-device",
        "Kernel group cores do not match sub device cores",
        lambda _sub_device: _sub_device != "none",
        bounds.may_be_composite,
        strict=False,
        on=KERNEL_TARGETS,
    ),
    _finding(
        "async-reduce-scatter-divides-by-zero",
        "reduce_scatter",
        "reduce_scatter_minimal_async divides by zero when the dim is smaller than the group",
        "^crash: .*SIGFPE",
        lambda api, topology, dim, rank: (api, topology) == ("async", "line") and -rank <= dim < rank,
        lambda shape, dim, num_devices: shape[dim] < num_devices,
        strict=False,
    ),
    _finding(
        "reduce-scatter-2d-first-step-memory",
        "reduce_scatter",
        "reduce_scatter over a 2D mesh gives its first step the final output's memory",
        f"{_SHARD_MISFIT}|Output tensor spec",
        lambda api, placement, cluster_axis: api == "public" and paths.spans_both_axes(placement, cluster_axis),
        lambda out_memory_layout, reuse_buffers: out_memory_layout in SHARDED or reuse_buffers,
        strict=False,
    ),
    _finding(
        "composite-all-reduce-intermediate-in-shards",
        "all_reduce",
        "a composite all_reduce puts its gathered intermediate in the output's shards",
        f"{_SHARD_MISFIT}|FillPadL1ShardedProgramFactory",
        lambda out_memory_layout: out_memory_layout in SHARDED,
        bounds.may_gather_and_sum,
        strict=False,
    ),
    _finding(
        "all-reduce-intermediate-in-shards",
        "all_reduce",
        "all_reduce puts its scattered intermediate in the output's shards",
        "must match physical (width|height)",
        lambda api, memory_layout: api == "public" or memory_layout not in SHARDED,
        lambda placement, cluster_axis: not paths.spans_both_axes(placement, cluster_axis),
        bounds.scatters_what_shards_span,
    ),
    _finding(
        "async-all-reduce-turns-on-1d",
        "all_reduce",
        "all_reduce_async scatters across a whole 2D mesh, where a 1D fabric has no route",
        "Could not find any forwarding direction",
        lambda api, placement, cluster_axis: (
            api == "async" and not placement.is_2d and paths.spans_both_axes(placement, cluster_axis)
        ),
        lambda source, num_devices: paths.all_reduce_scatter_dim(source, num_devices) is not None,
        strict=False,
    ),
    _finding(
        "all-reduce-cannot-unshard-unaligned-rows",
        "all_reduce",
        "all_reduce cannot unshard rows that are not a multiple of 16 bytes",
        "Shard page size must be aligned",
        lambda memory_layout: memory_layout in SHARDED,
        bounds.rows_unaligned,
    ),
    _finding(
        "composite-all-reduce-dtypes",
        "all_reduce",
        "a composite all_reduce cannot sum unsigned integers or bfloat4_b",
        "moreh_sum input only supports specific data types",
        lambda dtype: dtype in ("uint32", "uint16", "uint8", "bfloat4_b"),
        bounds.may_gather_and_sum,
        strict=False,
    ),
    _finding(
        "composite-all-reduce-needs-room",
        "all_reduce",
        "a composite all_reduce needs room for every device's input at once, and in float32 for up to 32",
        "^oom_",
        bounds.may_gather_and_sum,
        lambda source, result, num_devices, machine: is_crowded(
            source, result, 32 if source.dtype == "float32" else num_devices, machine
        ),
        strict=False,
    ),
    _finding(
        "simulator-undefined-32-bit-unpack",
        f"{_GATHERS} all_reduce reduce_scatter",
        "32-bit data is unpacked in a way that the simulator calls undefined",
        "UndefinedBehavior: tensix_unpacr",
        lambda dtype: ELEMENT_BYTES[dtype] == 4,
        strict=False,
        on=["ttsim"],
    ),
    _finding(
        "broadcast-reads-unaligned-shards",
        _BROADCASTS,
        "a broadcast reads the shards of a row to addresses that are not aligned",
        "UndefinedBehavior: noc_cmd_ctrl: read: alignment",
        lambda source: bounds.rows_unaligned(source) and bounds.cuts_rows(source),
        strict=False,
        on=["ttsim"],
    ),
    _finding(
        "all-broadcast-cannot-ring-2d-mesh",
        "all_broadcast",
        "all_broadcast cannot ring a 2D mesh that has no cluster axis",
        "Multiple ethernet cores in the same direction",
        paths.spans_both_axes,
        lambda topology, num_devices: topology == "ring" and num_devices > 4,
        on=["mock"],
    ),
    _finding(
        "all-broadcast-hangs-as-ring-of-two",
        "all_broadcast",
        "all_broadcast hangs as a ring of two",
        "^hang",
        lambda topology, num_devices, placement, cluster_axis: (
            topology == "ring" and (num_devices == 2 or paths.spans_both_axes(placement, cluster_axis))
        ),
        strict=False,
        on=KERNEL_TARGETS,
    ),
    _finding(
        "all-broadcast-ignores-output-sharding",
        "all_broadcast",
        "all_broadcast writes its output as if it were sharded like its input",
        "wrong data on device",
        lambda memory_layout: memory_layout in SHARDED,
        bounds.is_placed_otherwise,
        strict=False,
        on=KERNEL_TARGETS,
    ),
    _finding(
        "all-to-all-no-row-major",
        "all_to_all",
        "all_to_all takes no row-major input",
        "Unsupported input layout|requires aligned pages|must fit at least one tensor page",
        lambda layout: layout == "row_major",
    ),
    _finding(
        "all-to-all-inside-a-tile",
        "all_to_all",
        "all_to_all cannot split or join inside a tile",
        "dimension (doesn't support|support only 0 or 16) padding",
        bounds.splits_or_joins_in_a_tile,
    ),
    _finding(
        "all-to-all-rejoins-inside-a-tile",
        "all_to_all",
        "all_to_all gives wrong data, or fails to compile, when one dim is split inside a tile and joined again",
        "wrong data on device|Failed to generate binaries for all_to_all_sender_writer",
        bounds.rejoins_in_a_tile,
        strict=False,
        on=KERNEL_TARGETS,
    ),
    _finding(
        "all-to-all-needs-axis-on-2d",
        "all_to_all",
        "all_to_all needs a cluster axis on the 2D fabric",
        "on FABRIC_2D requires a cluster_axis",
        lambda fabric, cluster_axis: (fabric, cluster_axis) == ("2d", "none"),
    ),
    _finding(
        "all-to-all-refuses-l1-buffer",
        "all_to_all",
        "all_to_all refuses its own L1 output as a buffer to reuse",
        "Output tensor for all_to_all_async must be in DRAM",
        lambda reuse_buffers, out_buffer: reuse_buffers and out_buffer == "l1",
    ),
    _finding(
        "point-to-point-no-sharded-input",
        "point_to_point",
        "point_to_point takes no sharded input",
        f"does not yet support sharded configs|{_SHARD_MISFIT}",
        lambda memory_layout: memory_layout in SHARDED,
    ),
    _finding(
        "point-to-point-block-floats",
        "point_to_point",
        "point_to_point cannot size its packets for block floats",
        "datum for bfp2, bfp4, bfp8 is invalid",
        lambda dtype, sender, receiver, num_devices: dtype in BLOCK_FLOATS and (sender - receiver) % num_devices,
    ),
    _finding(
        "point-to-point-unaligned-rows",
        "point_to_point",
        "point_to_point needs rows that are a multiple of 16 bytes",
        "Tensor page size must be 16 byte aligned",
        bounds.rows_unaligned,
    ),
    _finding(
        "point-to-point-row-and-column",
        "point_to_point",
        "point_to_point cannot change both row and column, even on the 2D fabric",
        "Routing coordinates .* invalid for 1D fabric",
        paths.spans_both_axes,
        lambda placement, sender, receiver, num_devices: all(
            a != b
            for a, b in zip(*(divmod(end % num_devices, placement.mesh[1]) for end in (sender, receiver)), strict=True)
        ),
    ),
    _finding(
        "async-gather-needs-rank-2",
        _GATHERS,
        "all_gather_async takes no tensor of rank 1",
        "requires tensor of rank 2 or greater",
        lambda api, rank: (api, rank) == ("async", 1),
        strict=False,
    ),
    _finding(
        "reduce-scatter-needs-rank-2",
        "reduce_scatter",
        "reduce_scatter takes no tensor of rank 1",
        "supports rank 2 tensors at minimum|index out of range",
        lambda rank: rank == 1,
        strict=False,
    ),
    _finding(
        "mesh-partition-inside-a-tile",
        "mesh_partition",
        "mesh_partition cannot cut inside a tile",
        "Can only slice tilized tensor",
        lambda result, dim: paths.is_padded(result, dim),
        strict=False,
    ),
    _finding(
        "mesh-partition-unaligned-shards",
        "mesh_partition",
        "mesh_partition needs row-major shards whose width is aligned",
        "per-shard page size .* disagrees",
        bounds.shard_rows_unaligned,
    ),
    _finding(
        "mesh-partition-counts-row-padding",
        "mesh_partition",
        "mesh_partition wants room in the output's shards for the padding of the input's rows",
        _SHARD_MISFIT,
        lambda out_memory_layout: out_memory_layout in SHARDED,
        lambda source: paths.rows_end_inside_a_shard(source),
        strict=False,
    ),
    _finding(
        "fused-scatter-divides-by-zero",
        "matmul_reduce_scatter",
        "matmul_reduce_scatter divides by zero when the product has fewer tiles across than there are devices",
        "^crash: .*SIGFPE",
        lambda out_features, num_devices: ceil_div(out_features, TILE) < num_devices,
        strict=False,
    ),
    _finding(
        "combine-needs-an-axis",
        "all_to_all_combine",
        "all_to_all_combine needs a cluster axis",
        "Axis must be specified",
        paths.spans_both_axes,
    ),
    _finding(
        "fused-gather-refuses-two-chips",
        "all_gather_matmul",
        "all_gather_matmul makes a line of a ring of two, and then refuses it",
        "linear is not support when using fused",
        lambda num_devices: num_devices == 2,
    ),
    _finding(
        "fused-gather-takes-no-batch",
        "all_gather_matmul",
        "all_gather_matmul takes no batch",
        "requires input tensor to have batch size of 1",
        lambda shape, num_devices: shape[:2] != (1, 1) and num_devices > 2,
    ),
    _finding(
        "no-room-for-intermediates",
        "",
        "the tensors fit, but leave too little room for ttnn's intermediates and circular buffers",
        "^oom_",
        lambda _footprint: _footprint.is_crowded,
        strict=False,
    ),
    _finding(
        "no-room-beside-a-burst",
        "",
        "the tensors of a burst fit in L1, but leave too little room for ttnn's circular buffers",
        "^oom_l1: .*circular buffers",
        lambda _burst: _burst > 1,
        lambda _footprint, _burst, machine: 4 * _footprint.l1 * _burst > machine.l1_bytes_per_core,
        strict=False,
    ),
]
