"""The findings in which ttnn gives wrong data, with no error. Their predictions are in predictions.py."""

from cclsweep.cases.finding import wrong_data
from cclsweep.cases.tensors import BLOCK_FLOATS, FULL_TILE, SHARDED, TILE, Memory, TensorSpec
from cclsweep.marks import bounds, predictions, scatters
from cclsweep.marks.all_to_all_pages import exchanged_pages
from cclsweep.marks.bounds import BROADCASTS, GATHERS
from cclsweep.marks.scatters import in_a_scatter
from cclsweep.space.formula import Function
from cclsweep.space.rules import FAST_SIMULATOR


def _cuts_a_padded_dim(source: TensorSpec, dim: int, rank: int) -> bool:
    is_last = dim in (-1, rank - 1)
    return bounds.is_padded(source, dim) or (is_last and bounds.rows_end_inside_a_shard(source))


_ADDRESS_SHARDS = (*GATHERS, "reduce_scatter", "all_reduce", *BROADCASTS)
_MAY_MISADDRESS: list[Function] = [
    bounds.may_misaddress_shards,
    bounds.runs_kernels_that_misaddress,
    lambda memory, out_memory: bounds.has_rows_and_columns(memory.grid) or bounds.has_rows_and_columns(out_memory.grid),
    bounds.has_misordered_shards,
]
_MAY_MISADDRESS_HEIGHT_SHARDS: list[Function] = [
    lambda memory_layout, out_memory_layout: "height" in (memory_layout, out_memory_layout),
    *_MAY_MISADDRESS,
]

WRONG_DATA = [
    wrong_data(
        "height-shards-in-wrong-core-order",
        ops=_ADDRESS_SHARDS,
        reason="height shards on a grid of several rows and columns are addressed in the wrong core order",
        example=(
            "all_gather mesh=1x2 api=async shape=128,32 dim=0 memory_layout=height shard_shape=32,32 "
            "shard_grid=0,0-1,1 out_memory_layout=interleaved"
        ),
        details=(
            "`get_shard_cores` in `sharding_addrgen_helper.cpp` transposes the grid for height shards. It reaches "
            "`all_gather_async`, the broadcasts, and the reductions as a line; not `ttnn.all_gather`, nor a "
            "composite. It predicts which shards change places. Not over a whole 2D mesh, nor for a broadcast whose "
            "output is placed otherwise."
        ),
        when=[*_MAY_MISADDRESS_HEIGHT_SHARDS, bounds.swaps_height_shards],
        predictor=predictions.misaddressed_shards,
    ),
    wrong_data(
        "height-shards-on-unused-cores",
        ops=_ADDRESS_SHARDS,
        reason="height shards that do not fill such a grid are looked for on its unused cores",
        example="broadcast mesh=1x2 shape=64,32 memory_layout=height shard_shape=32,32 shard_grid=0,0-1,1",
        details=(
            "It has the cause of `height-shards-in-wrong-core-order`, so disable both when that is fixed. It predicts "
            "which shards change places, and which are lost."
        ),
        when=[*_MAY_MISADDRESS_HEIGHT_SHARDS, bounds.loses_height_shards],
        predictor=predictions.misaddressed_shards,
    ),
    wrong_data(
        "block-shards-short-of-the-grid",
        ops=_ADDRESS_SHARDS,
        reason="block shards that do not reach across their grid are looked for on the wrong cores",
        example=(
            "all_gather mesh=1x2 api=async shape=64,32 dim=0 memory_layout=block shard_shape=32,32 shard_grid=0,0-1,1 "
            "out_memory_layout=interleaved"
        ),
        details=(
            "`get_block_sharded_coordinates` in `sharding_addrgen.hpp` takes a row of the grid to have as many cores "
            "as the tensor has shards across. It reaches the same ops as `height-shards-in-wrong-core-order`. It "
            "predicts which shards change places, and which are lost."
        ),
        when=[
            lambda memory_layout, out_memory_layout: "block" in (memory_layout, out_memory_layout),
            *_MAY_MISADDRESS,
            bounds.loses_block_shards,
        ],
        predictor=predictions.misaddressed_shards,
    ),
    wrong_data(
        "line-reduction-of-dim-0-misreads-shards",
        ops=["reduce_scatter", "all_reduce"],
        reason="a line reduction along the first dim of rank 3 or 4 reads shards from the wrong cores",
        example=(
            "reduce_scatter mesh=1x2 topology=line shape=2,32,32 dim=0 memory_layout=width shard_shape=64,32 "
            "shard_grid=0,0-0,0"
        ),
        details=(
            "The program factory gives every reader `start_pages_read_in_row` and `start_row_offset`, and then the "
            "lists of the shards' cores. `dim_zero_line_reduce_scatter_minimal_async_reader.cpp` does not step over "
            "those two, and takes them for cores. It reads a sharded input, and on more than two devices a sharded "
            "output. It predicts nothing. Issue 51268 of tt-metal has it, and says that a card may hang."
        ),
        when=[
            lambda memory, out_memory, rank: rank in (3, 4) and (memory.grid or out_memory.grid),
            in_a_scatter(scatters.misreads_shard_maps),
        ],
    ),
    wrong_data(
        "all-to-all-cuts-padding-of-rank-1",
        ops=["all_to_all"],
        reason="all_to_all cuts a tensor of rank 1 along the rows that pad it to a tile",
        example="all_to_all mesh=1x2 shape=64",
        details=(
            "Its program factory looks the dims up in the padded shape, which has two sizes. So both devices send "
            "their whole input to both outputs. It predicts each tile's two possible sources."
        ),
        when=[
            bounds.is_generic_exchange,
            lambda rank, layout, num_devices: rank == 1 and layout == "tile" and num_devices == 2,
        ],
        predictor=exchanged_pages,
    ),
    wrong_data(
        "all-to-all-rejoins-inside-a-tile",
        ops=["all_to_all"],
        reason="all_to_all gives wrong data when one dim is split inside a tile and joined again",
        example="all_to_all mesh=1x2 shape=32,96",
        details=(
            "Its kernels round each part to whole tiles, so two senders race to write one tile. It predicts each "
            "tile's source, or its two possible sources. Not when the dim is the rows, and they end halfway down a "
            "tile."
        ),
        when=[
            bounds.is_generic_exchange,
            bounds.rejoins_in_a_tile,
            lambda source, dim, num_devices: not bounds.leaves_under_half_a_tile(source, dim, num_devices),
        ],
        predictor=exchanged_pages,
    ),
    wrong_data(
        "all-to-all-halves-block-float-tiles",
        ops=["all_to_all"],
        reason="all_to_all cuts a tile of block floats at its middle byte, which parts the values from their exponents",
        example="all_to_all mesh=1x2 shape=16,64 dim=-1 concat_dim=-2 dtype=bfloat8_b",
        details=(
            "A tile of block floats starts with all its exponents. It predicts the values that the moved bytes make, "
            "where they are normal numbers. Not when the dim is the rows, and they end halfway down a tile."
        ),
        when=[bounds.is_generic_exchange, lambda dtype: dtype in BLOCK_FLOATS, bounds.halves_a_tile],
        predictor=exchanged_pages,
    ),
    wrong_data(
        "mesh-partition-of-a-padded-dim",
        ops=["mesh_partition"],
        reason="mesh_partition gives the wrong slice of a dim that ends inside a tile or a shard",
        example="mesh_partition mesh=1x2 shape=32,40",
        details=(
            "It divides the size with its padding. A row-major tensor has padding when its rows end inside a shard. "
            "It predicts every element."
        ),
        when=[
            lambda rank, layout: rank > 1 or layout != "tile",
            _cuts_a_padded_dim,
            lambda source, result, dim, num_devices: (
                not bounds.partitions_inside_a_tile(source, result, dim, num_devices)
            ),
        ],
        predictor=predictions.partition_with_padding,
    ),
    wrong_data(
        "async-gather-of-small-tiles",
        ops=GATHERS,
        reason="all_gather_async counts a tensor's size in full tiles, and so leaves out some small ones",
        example="all_gather api=async tile=16,32 shape=1,2,48,96",
        details=(
            "Its program factory divides the height by 32, whatever the tile, so it steps too short from one matrix "
            "to the next. `ttnn.all_gather` is right. It predicts which tiles are written. Only along the last dim, "
            "of interleaved tiles that are 32 wide."
        ),
        when=[
            lambda tile, api, use_broadcast: tile != FULL_TILE and api == "async" and not use_broadcast,
            lambda source, dim: not bounds.is_padded(source, dim),
        ],
        predictor=predictions.gather_with_short_strides,
    ),
    wrong_data(
        "reduction-of-small-tiles",
        ops=["reduce_scatter", "all_reduce"],
        reason="a reduction counts its slices in full tiles, and so sums the wrong small ones",
        example="reduce_scatter mesh=1x2 topology=line tile=16,32 shape=64,64 dim=0",
        details=(
            "Its program factory divides the height and the width by 32, whatever the tile, so every slice but the "
            "first starts too soon. The first dim of rank 3 or 4 is right, and so is the last dim of tiles that are "
            "32 wide. It was seen on a line, and a ring counts in the same way. It predicts nothing."
        ),
        when=[lambda tile: tile != FULL_TILE, in_a_scatter(scatters.starts_slices_too_soon)],
    ),
    wrong_data(
        "all-to-all-halves-small-tiles",
        ops=["all_to_all"],
        reason="all_to_all moves halves of small tiles, where a part ends 16 rows into a full one",
        example="all_to_all mesh=1x2 tile=16,32 shape=32,64 dim=0 concat_dim=1",
        details=(
            "It tells from the height alone that a part ends in half a tile, and its reader then takes half of the "
            "last page and fills the rest with zeros. It was seen on the dim that is split, and the dim that is joined "
            "is tested in the same way. It predicts nothing."
        ),
        when=[lambda tile: tile != FULL_TILE, bounds.is_generic_exchange, bounds.halves_a_low_tile],
    ),
    wrong_data(
        "fused-gather-of-a-padded-dim",
        ops=["all_gather_matmul"],
        reason="all_gather_matmul gathers the padding of a dim that ends inside a tile",
        example="all_gather_matmul mesh=1x4 shape=1,1,32,31 --machine=n150x4",
        details=(
            "The plain all-gather removes that padding first, and the fused one does not. It predicts nothing. The "
            "wrong product differs by device, in a way that is not understood. With `shape=1,1,40,48 out_features=32` "
            "it also writes astray, past an output."
        ),
        when=[lambda shape, num_devices: shape[-1] % TILE and num_devices > 2],
        strays=".*just past the room for .*an output",
    ),
    wrong_data(
        "fused-scatter-inside-a-tile",
        ops=["matmul_reduce_scatter"],
        reason="matmul_reduce_scatter gives wrong sums when a device's slice is not whole tiles",
        example="matmul_reduce_scatter mesh=1x4 shape=1,1,32,32 out_features=120",
        details=(
            "Each device gets a whole number of columns of tiles, rounded down. It predicts nothing. That explains "
            "most tiles, but with `shape=1,1,40,48 out_features=320` a few others are wrong too, and it writes past "
            "its buffer."
        ),
        when=[lambda out_features, num_devices: out_features % (TILE * num_devices)],
        symptom="the sum",
        strays=".*just past the room for a buffer",
    ),
    # These two write outside the output, which is left with whatever was in its memory.
    wrong_data(
        "broadcast-ignores-output-memory",
        ops=["broadcast"],
        reason="broadcast writes its output as if it were placed like its input",
        example="broadcast mesh=1x2 shape=32,32 out_buffer=l1",
        details=(
            "Its program factory gives the writer the input's accessor, so it also overwrites memory that is not the "
            "output's. It predicts nothing. The output may not be written at all."
        ),
        when=[bounds.is_placed_otherwise],
        strays=".*",
    ),
    wrong_data(
        "all-broadcast-ignores-output-sharding",
        ops=["all_broadcast"],
        reason="all_broadcast writes its output as if it were sharded like its input",
        example=(
            "all_broadcast mesh=1x2 topology=line shape=32,64 memory_layout=width shard_shape=32,32 "
            "shard_grid=0,0-1,0 out_shard_grid=0,1-1,1"
        ),
        details=(
            "Its program factory gives the writer the input's shard spec. It predicts nothing. The output may not be "
            "written at all. It may also write astray, anywhere."
        ),
        when=[lambda memory_layout: memory_layout in SHARDED, bounds.is_placed_otherwise],
        strays=".*",
    ),
    wrong_data(
        "composite-reduce-scatter-from-l1",
        ops=["reduce_scatter"],
        reason="a composite reduce_scatter of a tensor in L1 gives wrong sums under the simulator's fast dispatch",
        example="reduce_scatter mesh=1x2 topology=line shape=1,4,6,128 dim=2 buffer=l1 --dispatch=fast",
        details=(
            "On a simulator, `GlobalSemaphore` writes its first value at once, and not through the command queue. The "
            "composite makes its semaphores in L1 that an earlier step has freed, while that step is still queued. "
            "The step then writes over them, and a chip adds its neighbour's sum before that has arrived. Shown on "
            "ttsim: the wrong elements of the first call are the chip's own term alone; the call is right with its "
            "semaphores in L1_SMALL; and a native reduce_scatter goes wrong in the same way if its semaphores are "
            "made just after an L1 tensor is freed, but not if `synchronize_device` comes between. Inferred from "
            "`reset_semaphore_value`: a card writes through the queue, so there this excuses nothing. A "
            "reduce_scatter is composite if it is row major, or if its slices end inside a tile. It predicts nothing. "
            "It depends on where the tensors lie, and is marked as intermittent."
        ),
        when=[lambda memory: memory == Memory("l1", "interleaved"), bounds.may_be_composite],
        symptom="the sum has wrong values",
        targets=[FAST_SIMULATOR],
        intermittent=True,
    ),
]
