"""The findings that show only with one of a model's settings: ND shards, small tiles, a mesh mapper and the like.

They are part of findings.py's list, and are written as the others are.
"""

from cclsweep.cases.finding import finding
from cclsweep.cases.tensors import FULL_TILE, REPLICATE, SHARDED, placements_of
from cclsweep.marks import bounds
from cclsweep.marks.bounds import BROADCASTS, GATHERS

_SAYS_REPLICATED = "wrong tensor_topology: it says replicated, and the devices hold different data"
_WITH_A_MATMUL = (
    "all_gather_matmul",
    "matmul_reduce_scatter",
    "all_gather_minimal_matmul",
    "strided_all_gather_minimal_matmul",
    "minimal_matmul_strided_reduce_scatter",
)


def _is_not_another_exchange(op: str, api: str) -> bool:
    return op != "all_to_all" or bounds.is_generic_exchange(api)


OF_SETTINGS = [
    finding(
        "nd-shards-are-refused",
        ops=[*GATHERS, *BROADCASTS, "reduce_scatter", "all_reduce"],
        reason="many calls take ND shards only where they amount to width, height or block shards",
        example="all_gather mesh=1x2 api=async shape=64,64 memory_layout=nd shard_shape=32,32 shard_grid=0,0-0,0",
        seen_on="mock",
        details="Also the broadcasts, and the reductions as a line.",
        matching="(?i:unsupported .*memory layout):? TensorMemoryLayout::ND_SHARDED",
        when=[lambda _has_nd_shards: _has_nd_shards, lambda op, api: op not in GATHERS or api == "async"],
        strict=False,
    ),
    finding(
        "async-reduction-assumes-2d-shards",
        ops=["reduce_scatter", "all_reduce"],
        reason="an async reduction reads the 2D shard spec of a tensor that has only an ND one",
        example="reduce_scatter mesh=1x2 api=async shape=64,64 memory_layout=nd shard_shape=32,32 shard_grid=0,0-0,0",
        seen_on="mock",
        details="Also `all_reduce`.",
        matching="bad optional access",
        when=[lambda _has_nd_shards, api: _has_nd_shards and api == "async"],
        strict=False,
    ),
    finding(
        "all-reduce-cannot-unshard-dram",
        ops=["all_reduce"],
        reason="all_reduce cannot unshard a tensor in DRAM",
        example="all_reduce mesh=1x2 shape=32,32 buffer=dram memory_layout=nd shard_shape=32,32 shard_grid=0,0-0,0",
        seen_on="mock",
        matching="Input tensor must be in L1",
        when=[bounds.is_unbuffered, lambda memory_layout, buffer: memory_layout in SHARDED and buffer == "dram"],
        strict=False,
    ),
    finding(
        "composite-all-reduce-of-nd-shards",
        ops=["all_reduce"],
        reason="a composite all_reduce leaves its input in ND shards, which its next step refuses",
        example="all_reduce mesh=1x2 shape=4,64 layout=row_major memory_layout=nd shard_shape=2,16 shard_grid=0,0-0,0",
        seen_on="mock",
        matching="If input memory config is sharded, then output memory config must be provided",
        when=[lambda memory_layout: memory_layout == "nd", bounds.may_gather_and_sum],
        strict=False,
    ),
    finding(
        "small-tiles-are-refused",
        ops=["reduce_scatter", "all_reduce", "all_to_all", "mesh_partition"],
        reason="a call that cuts a tensor measures it in full tiles, and so refuses many of small ones",
        example="reduce_scatter mesh=1x2 tile=16,32 shape=16,64",
        seen_on="mock",
        details="Also `all_reduce`, `all_to_all` and `mesh_partition`.",
        matching=(
            "must be divisible by tile (height|width)|Number of tiles at dimension . must be divisible"
            "|does not currently support tiles other than|doesn't support padding, so must be divisible by 32"
        ),
        when=[lambda tile: tile != FULL_TILE, bounds.is_unbuffered],
        strict=False,
    ),
    finding(
        "composite-of-small-tiles",
        ops=[*GATHERS, "all_reduce"],
        reason="a composite path cannot take small tiles",
        example="all_gather mesh=1x2 tile=8,32 shape=8,100",
        seen_on="mock",
        details="Also `all_reduce`, which may give full tiles back.",
        matching=(
            "DFB 'mci_out' has no producer|MeshBuffer must be large enough|must be divisible by TILE_HW"
            "|wrong tile on device .*got 32,32"
        ),
        when=[lambda tile: tile != FULL_TILE, bounds.may_be_composite],
        strict=False,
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
        "direct-reduce-scatter-keeps-a-replicated-label",
        ops=["reduce_scatter"],
        reason="a small ring reduce_scatter leaves a replicated input's label on its slices",
        example="reduce_scatter shape=32,256 mesh_mapper=replicate",
        seen_on="mock",
        matching=_SAYS_REPLICATED,
        when=[
            lambda mesh_mapper, api, topology: REPLICATE in str(mesh_mapper) and api == "public" and topology != "line",
            bounds.is_said_replicated,
            lambda _tensors: _tensors.spreads == ("different",),  # the op declares so where the path may be direct
        ],
        strict=False,
    ),
    finding(
        "scatter-by-columns-keeps-a-replicated-label",
        ops=["reduce_scatter", "mesh_partition"],
        reason="a scatter down the columns, of a dim that the rows split, leaves a replicated label on its slices",
        example="reduce_scatter mesh=2x4 cluster_axis=0 shape=32,64 mesh_mapper=replicate,1",
        seen_on="mock",
        details="Also `mesh_partition`.",
        matching=_SAYS_REPLICATED,
        when=[
            lambda mesh_mapper: REPLICATE in str(mesh_mapper),
            bounds.is_said_replicated,
            bounds.cuts_by_columns_what_rows_split,
        ],
        strict=False,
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
            lambda source, packet_bytes: bounds.tile_exceeds_packet(source, packet_bytes),
        ],
        strict=False,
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
        ],
        strict=False,
    ),
]
