"""The findings that show only with one of a model's settings: ND shards, small tiles, a mesh mapper and the like.

They are part of findings.py's list, and are written as the others are. Those of the reductions go by which
reduce-scatters a call makes: see scatters.py.
"""

from cclsweep.cases.finding import finding
from cclsweep.cases.tensors import FULL_TILE, REPLICATE, SHARDED, TILE, TensorSpec, padded_shape, placements_of
from cclsweep.machines.machine import Machine
from cclsweep.machines.placement import Placement
from cclsweep.marks import bounds, scatters
from cclsweep.marks.bounds import BROADCASTS, GATHERS
from cclsweep.marks.nd_shards import has_2d_shards, has_only_nd_shards
from cclsweep.marks.scatters import Scatter, in_a_scatter

_REDUCTIONS = ("reduce_scatter", "all_reduce")
_REFUSES_ND_SHARDS = "(?i:unsupported .*memory layout):? TensorMemoryLayout::ND_SHARDED"
_SAYS_REPLICATED = "wrong tensor_topology: it says replicated, and the devices hold different data"
_WITH_A_MATMUL = (
    "all_gather_matmul",
    "matmul_reduce_scatter",
    "all_gather_minimal_matmul",
    "strided_all_gather_minimal_matmul",
    "minimal_matmul_strided_reduce_scatter",
)
_KEEP_THEIR_LABEL = (
    "all_to_all_combine",
    "all_to_all_dispatch",
    "all_to_all_dispatch_metadata",
    "deepseek_moe_reduce_scatter",
    "dit_fused_distributed_layernorm",
    "dit_fused_distributed_rmsnorm",
    "fused_rms_minimal",
    "llama_all_gather_matmul",
    "llama_reduce_scatter",
    "llama_rs_create_heads",
    "neighbor_pad_halo",
    "reduce_to_root",
    "ring_attention_all_gather",
    "selective_reduce_combine",
)


def _is_not_another_exchange(op: str, api: str) -> bool:
    return op != "all_to_all" or bounds.is_generic_exchange(api)


def _has_small_tiles(tile: tuple[int, ...]) -> bool:
    return tile != FULL_TILE


def _is_tiled_async_gather(api: str, use_broadcast: bool, source: TensorSpec, dim: int) -> bool:
    """Returns whether a gather runs the usual kernels of all_gather_async, and is no composite."""
    return api == "async" and not use_broadcast and source.layout == "tile" and not bounds.is_padded(source, dim)


def _refuses_nd_shards(
    op: str, api: str, use_broadcast: bool, source: TensorSpec, result: TensorSpec, dim: int
) -> bool:
    if op in BROADCASTS or use_broadcast:
        return has_only_nd_shards(source)
    return _is_tiled_async_gather(api, use_broadcast, source, dim) and (
        has_only_nd_shards(source) or has_only_nd_shards(result)
    )


def _gives_nd_shards_to_async_gather(scatter: Scatter) -> bool:
    """Returns whether all_reduce_async's gather, which restores the shape of the scatter's input, meets ND shards."""
    gathered = scatter.source._replace(memory=scatter.result.memory)
    return scatter.api == "async" and (has_only_nd_shards(scatter.result) or has_only_nd_shards(gathered))


def _is_composite(
    op: str,
    api: str,
    source: TensorSpec,
    result: TensorSpec,
    dim: int,
    placement: Placement,
    cluster_axis: int | str,
    machine: Machine,
    use_broadcast: bool,
) -> bool:
    if op == "all_reduce":
        return scatters.gathers_and_sums(source, api, placement, cluster_axis)
    if op == "reduce_scatter":
        return bounds.is_padded(result, dim)
    return bounds.gather_is_composite(source, result, dim, api, machine, use_broadcast)


def _gathers_part_of_a_full_tile(source: TensorSpec, dim: int, rank: int) -> bool:
    return dim % rank >= rank - 2 and padded_shape(source)[dim % rank - rank] % TILE != 0


OF_SETTINGS = [
    finding(
        "nd-shards-are-refused",
        ops=[*GATHERS, *BROADCASTS],
        reason="all_gather_async and the broadcasts take ND shards only where they amount to 2D ones",
        example="all_gather mesh=1x2 api=async shape=64,64 memory_layout=nd shard_shape=32,32 shard_grid=0,0-0,0",
        seen_on="mock",
        details=(
            "ttnn takes ND shards for width, height or block shards if each is one rectangle of the stored matrix, "
            "and no core has two. The broadcasts refuse other ND shards in their input, and the gather in its output "
            "too. A composite gather works."
        ),
        matching=_REFUSES_ND_SHARDS,
        when=[lambda _has_nd_shards: _has_nd_shards, _refuses_nd_shards],
    ),
    finding(
        "line-reduction-refuses-nd-shards",
        ops=_REDUCTIONS,
        reason="a reduction as a line takes ND shards only where they amount to 2D ones",
        example=(
            "reduce_scatter mesh=1x2 topology=line shape=64,64 memory_layout=nd shard_shape=32,32 shard_grid=0,0-0,0"
        ),
        seen_on="mock",
        details=(
            "Its kernels find shards through `ShardedAddrGen`, which knows only 2D ones. A ring and a composite work. "
            "Also `all_reduce`, which scatters into the output's shards."
        ),
        matching=_REFUSES_ND_SHARDS,
        when=[lambda _has_nd_shards: _has_nd_shards, in_a_scatter(scatters.meets_nd_shards_as_a_line)],
    ),
    finding(
        "async-all-reduce-gathers-nd-shards",
        ops=["all_reduce"],
        reason="all_reduce_async hands ND shards to its gather, which takes only those that amount to 2D ones",
        example="all_reduce api=async shape=64,256 memory_layout=nd shard_shape=32,32 shard_grid=0,0-0,0",
        seen_on="mock",
        details="If only the slices' shards amount to 2D ones, it finds that those do not fit the whole.",
        matching=f"{_REFUSES_ND_SHARDS}|shard_grid_fit_error",
        when=[lambda _has_nd_shards: _has_nd_shards, in_a_scatter(_gives_nd_shards_to_async_gather)],
    ),
    finding(
        "async-reduction-assumes-2d-shards",
        ops=_REDUCTIONS,
        reason="an async reduction as a line reads the 2D shard spec of an input that has only an ND one",
        example="reduce_scatter mesh=1x2 api=async shape=64,64 memory_layout=nd shard_shape=32,32 shard_grid=0,0-0,0",
        seen_on="mock",
        details="It doubles the height of the input's shards, to hold its partial sums. Also `all_reduce`.",
        matching="bad optional access",
        when=[lambda memory_layout: memory_layout == "nd", in_a_scatter(scatters.doubles_nd_shards)],
    ),
    finding(
        "all-reduce-cannot-unshard-dram",
        ops=["all_reduce"],
        reason="all_reduce cannot unshard a tensor in DRAM",
        example="all_reduce mesh=1x2 shape=32,32 buffer=dram memory_layout=nd shard_shape=32,32 shard_grid=0,0-0,0",
        seen_on="mock",
        details="It calls `sharded_to_interleaved`, which takes only L1, on any input that has a 2D shard spec.",
        matching="Input tensor must be in L1",
        when=[
            bounds.is_unbuffered,
            lambda memory_layout, buffer: memory_layout in SHARDED and buffer == "dram",
            lambda source: has_2d_shards(source),
        ],
    ),
    finding(
        "composite-all-reduce-of-nd-shards",
        ops=["all_reduce"],
        reason="a composite all_reduce leaves its input in ND shards, which its next step refuses",
        example="all_reduce mesh=1x2 shape=4,64 layout=row_major memory_layout=nd shard_shape=2,16 shard_grid=0,0-0,0",
        seen_on="mock",
        details=(
            "`sharded_to_interleaved` returns its input as it is, if that has no 2D shard spec. The async call with "
            "no cluster axis works."
        ),
        matching="If input memory config is sharded, then output memory config must be provided",
        when=[
            lambda memory_layout, api, cluster_axis: (
                memory_layout == "nd" and (api == "public" or cluster_axis != "none")
            ),
            lambda source: has_only_nd_shards(source),
            scatters.gathers_and_sums,
        ],
    ),
    finding(
        "composite-all-reduce-changes-nd-shards",
        ops=["all_reduce"],
        reason="a composite all_reduce returns other shards than the ND ones that it is asked for",
        example=("all_reduce mesh=1x2 shape=32,32 out_memory_layout=nd out_shard_shape=32,32 out_shard_grid=0,0-0,0"),
        seen_on="mock",
        details=(
            "Its last step is a `reshape`, which is given no memory config. That drops an ND shard spec if there is a "
            "2D one, and else makes a new one, of the output's rank. The cores stay the same."
        ),
        matching=(
            r"wrong memory config on device \d+: asked for (?P<buffer>\w+) nd sharded \(\S+ on (?P<cores>[^)]+)\), "
            r"got (?P=buffer) \w+ sharded \(\S+ on (?P=cores)\)"
        ),
        when=[lambda out_memory_layout: out_memory_layout == "nd", scatters.gathers_and_sums],
        strict=False,
    ),
    finding(
        "small-tiles-are-refused",
        ops=_REDUCTIONS,
        reason="a reduction measures its input and its slices in full tiles, and so refuses many of small ones",
        example="reduce_scatter mesh=1x2 tile=16,32 shape=16,64",
        seen_on="mock",
        details="Both must be a multiple of 32 each way, with their padding. The direct path of a small ring works.",
        matching="must be divisible by tile (height|width)|Number of tiles at dimension . must be divisible",
        when=[_has_small_tiles, in_a_scatter(scatters.is_not_whole_full_tiles)],
    ),
    finding(
        "async-gather-refuses-small-tiles",
        ops=GATHERS,
        reason="all_gather_async cannot gather small tiles along a dim that is not a multiple of 32",
        example="all_gather mesh=1x2 api=async tile=16,32 shape=16,32 dim=0",
        seen_on="mock",
        matching="must be tile-aligned when all-gathering along",
        when=[_has_small_tiles, _is_tiled_async_gather, _gathers_part_of_a_full_tile],
    ),
    finding(
        "mesh-partition-no-small-tiles",
        ops=["mesh_partition"],
        reason="mesh_partition takes no small tiles",
        example="mesh_partition mesh=1x2 tile=16,32 shape=32,64",
        seen_on="mock",
        details="It runs `slice`, which refuses them. Before that, it gives its output full tiles.",
        matching="slice does not currently support tiles other than|shard_align_error|shard_grid_fit_error",
        when=[_has_small_tiles],
    ),
    finding(
        "all-reduce-cannot-unshard-small-tiles",
        ops=["all_reduce"],
        reason="all_reduce cannot unshard small tiles",
        example="all_reduce mesh=1x2 tile=16,32 shape=32,64 memory_layout=width shard_shape=32,64 shard_grid=0,0-0,0",
        seen_on="mock",
        matching="sharded_to_interleaved requires standard 32x32 tiles",
        when=[_has_small_tiles, bounds.is_unbuffered, lambda source: has_2d_shards(source)],
    ),
    finding(
        "unaligned-tiles-are-refused",
        ops=[*GATHERS, "all_to_all"],
        reason="all_gather_async and all_to_all take no tile whose size their input's memory cannot align",
        example="all_gather mesh=1x2 api=async tile=16,16 dtype=bfloat8_b shape=32,32",
        seen_on="mock",
        details="Those are small tiles of block floats in DRAM, and the very smallest on a Blackhole.",
        matching="currently requires aligned pages",
        when=[
            _has_small_tiles,
            _is_not_another_exchange,
            lambda op, api, use_broadcast, source, dim: (
                op == "all_to_all" or _is_tiled_async_gather(api, use_broadcast, source, dim)
            ),
            bounds.tiles_unaligned,
        ],
    ),
    finding(
        "reduction-refuses-unaligned-tiles",
        ops=_REDUCTIONS,
        reason="a reduction takes no tile whose size its input's memory cannot align",
        example="reduce_scatter mesh=1x2 tile=16,16 dtype=bfloat8_b shape=32,64",
        seen_on="mock",
        details="The direct path of a small ring does.",
        matching="reduce_scatter currently requires aligned pages",
        when=[_has_small_tiles, bounds.tiles_unaligned, in_a_scatter(lambda scatter: scatter.is_native)],
    ),
    finding(
        "composite-of-small-tiles",
        ops=[*GATHERS, *_REDUCTIONS],
        reason="a composite path cannot take small tiles",
        example="all_gather mesh=1x2 tile=8,32 shape=8,100",
        seen_on="mock",
        details="One of its steps refuses them, or else it gives full tiles back. Also the reductions.",
        matching=(
            "DFB 'mci_out' has no producer|MeshBuffer must be large enough|must be divisible by TILE_HW"
            "|slice does not currently support tiles other than|must have the same tile shape"
            "|Number of tiles at dimension . must be divisible|wrong tile on device .*got 32,32"
        ),
        when=[_has_small_tiles, _is_composite],
    ),
    finding(
        "exchange-keeps-a-replicated-label",
        ops=["all_to_all", "point_to_point"],
        reason="all_to_all and point_to_point leave a replicated input's label on an output that differs by device",
        example="all_to_all mesh=1x2 shape=32,64 mesh_mapper=replicate",
        seen_on="mock",
        matching=_SAYS_REPLICATED,
        when=[lambda mesh_mapper: REPLICATE in str(mesh_mapper), _is_not_another_exchange, bounds.is_said_replicated],
    ),
    finding(
        "strided-scatter-keeps-a-replicated-label",
        ops=["strided_reduce_scatter"],
        reason="strided_reduce_scatter leaves a replicated input's label on its slices",
        example="strided_reduce_scatter shape=1,1,32,256 mesh_mapper=replicate",
        seen_on="mock",
        matching=_SAYS_REPLICATED,
        when=[lambda mesh_mapper: REPLICATE in str(mesh_mapper), bounds.is_said_replicated],
    ),
    finding(
        "product-keeps-a-replicated-label",
        ops=_WITH_A_MATMUL,
        reason="a fused op leaves a partly replicated input's label on a product that differs by device",
        example="matmul_reduce_scatter mesh=1x2 shape=1,1,32,64 mesh_mapper=3,replicate",
        seen_on="mock",
        details="An input that is replicated along both axes does not show it.",
        matching=_SAYS_REPLICATED,
        when=[
            lambda mesh_mapper: REPLICATE in str(mesh_mapper) and set(placements_of(mesh_mapper)) != {REPLICATE},
            bounds.is_said_replicated,
        ],
        strict=False,
    ),
    finding(
        "model-ops-keep-a-replicated-label",
        ops=_KEEP_THEIR_LABEL,
        reason="many of the models' ops leave a partly replicated input's label on an output that differs by device",
        example="dit_fused_distributed_rmsnorm mesh=1x2 shape=1,1,32,32 mesh_mapper=3,replicate",
        seen_on="mock",
        details=(
            "The norms, the ops of experts, Llama's scatters and matmul, the halo, ring attention's gather and "
            "`reduce_to_root`. An input that is replicated along both axes shows it only in a layer norm with no "
            "weight."
        ),
        matching=_SAYS_REPLICATED,
        when=[
            lambda mesh_mapper: REPLICATE in str(mesh_mapper),
            lambda mesh_mapper, affine: set(placements_of(mesh_mapper)) != {REPLICATE} or affine == "none",
            bounds.is_said_replicated,
        ],
        strict=False,
    ),
    finding(
        "direct-reduce-scatter-keeps-a-replicated-label",
        ops=["reduce_scatter"],
        reason="a small ring reduce_scatter leaves a replicated input's label on its slices",
        example="reduce_scatter shape=32,256 mesh_mapper=replicate",
        seen_on="mock",
        details=(
            "The public call takes a direct path for up to 512 KiB of tiles, on a fabric that wraps, unless it is "
            "given tuning or `fp32_accumulate`. That op works out no label."
        ),
        matching=_SAYS_REPLICATED,
        when=[
            lambda mesh_mapper: REPLICATE in str(mesh_mapper),
            bounds.is_said_replicated,
            in_a_scatter(lambda scatter: scatter.path == "direct"),
        ],
    ),
    finding(
        "scatter-by-columns-keeps-a-replicated-label",
        ops=["reduce_scatter", "mesh_partition"],
        reason="a scatter down the columns, of a dim that the rows split, leaves a replicated label on its slices",
        example="reduce_scatter mesh=2x4 cluster_axis=0 shape=32,64 mesh_mapper=replicate,1",
        seen_on="mock",
        details=(
            "No label can say that order, so `reduce_scatter_output_topology` logs an error and keeps the input's. "
            "Also `mesh_partition`, and the public `reduce_scatter` over a whole 2D mesh."
        ),
        matching="wrong tensor_topology: it says replicated, and the devices hold (different data|parts of dim)",
        when=[
            lambda mesh_mapper: REPLICATE in str(mesh_mapper),
            bounds.is_said_replicated,
            bounds.cuts_by_columns_what_rows_split,
        ],
    ),
    finding(
        "whole-mesh-partition-keeps-a-replicated-label",
        ops=["mesh_partition"],
        reason="mesh_partition over a whole 2D mesh leaves a replicated label, if the other axis splits another dim",
        example="mesh_partition mesh=2x2 shape=32,128 mesh_mapper=replicate,0",
        seen_on="mock",
        details="No label can say that, so `mesh_partition_output_topology` logs an error and keeps the input's.",
        matching=_SAYS_REPLICATED,
        when=[lambda mesh_mapper: REPLICATE in str(mesh_mapper), bounds.spans_both_axes, bounds.splits_another_dim],
    ),
    finding(
        "simulator-undefined-fused-fp32-sums",
        ops=["all_gather_matmul", "matmul_reduce_scatter"],
        reason="a fused matmul unpacks its 32-bit partial sums in a way that the simulator calls undefined",
        example="all_gather_matmul shape=1,1,32,64 out_features=64 fp32_accumulate=true",
        seen_on="ttsim",
        details=(
            "ttsim stops, in bfloat16 and in float32. A `matmul_reduce_scatter` whose `in0_block_w` is its whole "
            "input keeps no partial sums, and passes. What a card does is unknown."
        ),
        matching="UndefinedBehavior: tensix_unpacr: unpack_to_dst=0 in_data_format=0 out_data_format=0",
        when=[lambda fp32_accumulate: fp32_accumulate is True],
        strict=False,
        targets=["ttsim"],
    ),
    finding(
        "tile-must-fit-a-packet",
        ops=[*GATHERS, "all_gather_matmul", "all_to_all"],
        reason="all_gather_async and all_to_all cannot send a tile that is larger than a packet",
        example="all_gather mesh=1x2 api=async shape=32,32 dtype=float32 packet_bytes=2048",
        seen_on="mock",
        details="Also `all_gather_matmul`.",
        matching="must be >= tensor page size|must fit at least one tensor page",
        when=[
            lambda packet_bytes, api, layout: packet_bytes != "auto" and api == "async" and layout == "tile",
            _is_not_another_exchange,
            lambda source, packet_bytes: bounds.tile_exceeds_packet(source, packet_bytes),
            lambda op, api, use_broadcast, source, dim: (
                op not in GATHERS or _is_tiled_async_gather(api, use_broadcast, source, dim)
            ),
        ],
    ),
    finding(
        "reduction-divides-by-tiles-in-a-packet",
        ops=["reduce_scatter", "all_reduce", "matmul_reduce_scatter"],
        reason="a reduction divides by zero when a tile is larger than a packet",
        example="reduce_scatter mesh=1x2 shape=32,64 dtype=float32 packet_bytes=2048",
        seen_on="mock",
        details="It ends in SIGFPE, where an error is due. Also `all_reduce` and `matmul_reduce_scatter`.",
        matching="^crash: .*SIGFPE",
        when=[
            lambda packet_bytes: packet_bytes != "auto",
            bounds.is_unbuffered,
            lambda result, packet_bytes: bounds.tile_exceeds_packet(result, packet_bytes),
            lambda op, source, num_devices: (
                op != "all_reduce" or bounds.all_reduce_scatter_dim(source, num_devices) is not None
            ),
        ],
        # Not every processor traps on a division by zero.
        strict=False,
    ),
]
