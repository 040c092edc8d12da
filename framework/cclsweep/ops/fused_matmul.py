"""all_gather_matmul and matmul_reduce_scatter, which overlap a collective with a matmul.

Each device has a weight of its own, `out_features` wide. The collective is along the last dim.

- all_gather_matmul gives the gathered input, and that times the device's weight.
- matmul_reduce_scatter gives the device's input times its weight, and its slice of the sum of those products.

The `out_` fields describe the collective's output. The product has a memory config of its own, since a matmul chooses
its output's shards for itself: each core keeps the tiles that it worked out.

Products are compared exactly. For that the data is -1, 0 and 1, and the weights are so sparse that no sum has more than
127 terms.

Both ops leave their input's tensor_topology on their outputs, so all that can be asked of it is that it loses no data.
"""

from collections.abc import Callable, Iterator, Sequence
from math import ceil
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from cclsweep.cases.field import Field, Function
from cclsweep.cases.op import TUNING_NUMBERS, Op, Operands, Tensor, scaled
from cclsweep.cases.reference import Array, Piece
from cclsweep.cases.tensors import TILE, Memory, Shape, TensorSpec
from cclsweep.ops.matmul_settings import (
    MATMUL_SETTINGS,
    compute_config,
    cores_of,
    given_program_config,
    has_several_blocks,
    is_given,
)
from cclsweep.ops.shared import DEFAULT_RING_CLOSES, from_start, is_2d, runs_as_ring, single_rows
from cclsweep.space.rules import invalid, quarantine

# The matmul takes up to this many cores from the top of the chip, and the collective those in the rows below.
_MATMUL_COLUMNS = 8
_MATMUL_ROWS = 4
_DTYPES = ("bfloat16", "bfloat8_b", "float32")
# Each of those dtypes holds the whole numbers up to this one.
_LARGEST_SUM = 127

OUT_FEATURES = Field(
    "out_features",
    help="The width of each device's weight, in an op that has a matmul.",
    default=256,
    choices=range(1, 2**20),
    strategy=lambda st, num_devices: st.integers(1, 3).map(lambda tiles: tiles * TILE * num_devices),
    simpler=lambda width: [256, *(smaller for smaller in (32, 64, 128) if smaller < width)],
)


def signs(shape: Shape, seed: int, turn: int, device: int) -> Array:
    return np.random.default_rng([seed, turn, device]).integers(-1, 2, shape)


def sparse_weights(most_terms: int) -> Callable[..., Array]:
    """Returns a function that makes a weight with at most so many terms in a column."""

    def sparse_signs(shape: Shape, seed: int, turn: int, device: int) -> Array:
        rows, columns = shape[-2:]
        # The terms lie on diagonals, so that neighbouring columns take different rows.
        diagonal = np.arange(rows)[:, None] + np.arange(columns)
        is_used = diagonal % ceil(rows / most_terms) == 0
        values = np.random.default_rng([seed, turn, device]).choice([-1, 1], shape)
        return np.asarray(values * is_used)

    return sparse_signs


class Matmul(NamedTuple):
    """How a matmul shares out its product, of M by N tiles, among the cores above the collective's."""

    # "block" for ttnn's 2D multicast, which cuts the product both ways. "width" for its 1D one, which cuts the columns.
    sharding: str
    # Its cores are a rectangle at the top left of the chip.
    columns: int
    rows: int
    per_core_m: int
    per_core_n: int

    def first_cores(self, count: int) -> str:
        """Returns so many of its cores, row by row, as a shard grid."""
        whole_rows, rest = divmod(count, self.columns)
        rectangles = [f"0,0-{self.columns - 1},{whole_rows - 1}"] if whole_rows else []
        if rest:
            rectangles.append(f"0,{whole_rows}-{rest - 1},{whole_rows}")
        return "+".join(rectangles)


def matmul_2d(shape: Shape, out_features: int) -> Matmul:
    m = _tiles_down(shape)
    n = ceil(out_features / TILE)
    per_core_m = ceil(m / _MATMUL_ROWS)
    per_core_n = ceil(n / _MATMUL_COLUMNS)
    return Matmul("block", ceil(n / per_core_n), ceil(m / per_core_m), per_core_m, per_core_n)


def matmul_1d(shape: Shape, out_features: int, columns: int, rows: int) -> Matmul:
    n = ceil(out_features / TILE)
    return Matmul("width", columns, rows, _tiles_down(shape), ceil(n / (columns * rows)))


def _tiles_down(shape: Shape) -> int:
    return ceil(shape[-2] / TILE) if len(shape) > 1 else 1


def program_config(ttnn: Any, matmul: Matmul, shape: Shape, *, one_block: bool = False) -> Any:
    """Returns a matmul as ttnn takes it."""
    sharding, columns, rows, per_core_m, per_core_n = matmul
    cores = ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(columns - 1, rows - 1))
    shared = {
        "allowed_worker_cores": ttnn.CoreRangeSet([cores]),
        # ttnn has deprecated this for the line above, but still requires it.
        "compute_with_storage_grid_size": ttnn.CoreCoord(columns, rows),
        "in0_block_w": 1 if shape[-1] % TILE else _block_size(shape[-1] // TILE),
        "out_subblock_h": 1,
        "out_subblock_w": 1,
        "out_block_h": per_core_m if one_block else _block_size(per_core_m),
        "out_block_w": per_core_n if one_block else _block_size(per_core_n),
        "per_core_M": per_core_m,
        "per_core_N": per_core_n,
    }
    if sharding == "width":
        return ttnn.MatmulMultiCoreReuseMultiCast1DProgramConfig(**shared, mcast_in0=True, fuse_batch=True)
    return ttnn.MatmulMultiCoreReuseMultiCastProgramConfig(**shared, transpose_mcast=False, fuse_batch=False)


def product_memory(matmul: Matmul, shape: Shape, out_features: int, out_memory: Memory) -> Memory:
    """Returns the matmul's own shards if the case asks for that kind, and else the case's buffer, interleaved."""
    if not out_memory.grid:
        return out_memory
    # A core has room for its share of one product, and a batch makes several.
    has_batch = any(size > 1 for size in shape[:-2])
    if has_batch or (out_memory.buffer, out_memory.layout) != ("l1", matmul.sharding):
        return Memory(out_memory.buffer, "interleaved")
    shard = (matmul.per_core_m * TILE, matmul.per_core_n * TILE)
    shards = ceil(_tiles_down(shape) / matmul.per_core_m) * ceil(out_features / shard[1])
    return Memory("l1", matmul.sharding, shard, matmul.first_cores(shards), "row")


def _block_size(tiles: int) -> int:
    """Returns the largest block, of up to four tiles, that divides so many."""
    return max(size for size in range(1, 5) if tiles % size == 0)


def below_matmul(ttnn: Any, matmul_config: str, shape: Shape, out_features: int) -> Any:
    """Returns the first of the collective's cores."""
    _, rows = cores_of(matmul_config, shape, out_features) if is_given(matmul_config) else (0, 0)
    return ttnn.CoreCoord(0, max(rows, _MATMUL_ROWS))


def chosen_program_config(
    ttnn: Any, matmul_config: str, own: Matmul, shape: Shape, out_features: int, *, one_block: bool
) -> Any:
    """Returns the program config that the case gives, or else that of the op's own matmul."""
    if is_given(matmul_config):
        return given_program_config(ttnn, matmul_config, shape, out_features)
    return program_config(ttnn, own, shape, one_block=one_block)


def shapes(st: ModuleType) -> object:
    whole_tiles = st.integers(1, 6).map(lambda tiles: tiles * TILE)
    return st.tuples(st.just(1), st.just(1), whole_tiles, whole_tiles)


NEEDS_RANK_4 = invalid("the input must have a shape of rank 4", when=lambda rank: rank != 4)
NEEDS_LAST_DIM = invalid("the collective must be along the last dim", when=lambda dim: dim not in (-1, 3))
MATMUL_RULES = [
    invalid("a matmul needs tiles", when=lambda layout: layout != "tile"),
    invalid("the matmul is set up for tiles of 32,32", when=lambda tile: tile != (TILE, TILE)),
    invalid(
        "the dtypes must be bfloat16, bfloat8_b or float32",
        when=lambda dtype, out_dtype: dtype not in _DTYPES or out_dtype not in _DTYPES,
    ),
]
_RULES = [
    DEFAULT_RING_CLOSES,
    invalid("the call takes no cluster axis, so its mesh must be one row or one column", when=is_2d),
    NEEDS_RANK_4,
    NEEDS_LAST_DIM,
    *MATMUL_RULES,
]
_STRATEGIES: dict[str, Function] = {
    "mesh": lambda st, machine: single_rows(st, machine, lengths=(2, 4, 8)),
    "shape": shapes,
    "dim": lambda st: st.just(-1),
    "dtype": lambda st: st.sampled_from(_DTYPES),
    "layout": lambda st: st.just("tile"),
    "tile": lambda st: st.just((TILE, TILE)),
    "memory_layout": lambda st: st.just("interleaved"),
    "out_memory_layout": lambda st: st.none(),
    "data": lambda st: st.just("exact"),
}


# all_gather_matmul


def gather_matmul(shape: Shape, out_features: int, out_memory: Memory, num_devices: int) -> Matmul:
    """Returns the 1D matmul if the case spells out the shards that it reads, as a model's decode step does.

    Those are a width shard for each device's input, row by row on a rectangle at the top left of the chip.
    """
    one_input = (_tiles_down(shape) * TILE, shape[-1])
    if out_memory.shard_shape == one_input:
        for rows in range(1, min(num_devices, _MATMUL_ROWS) + 1):
            matmul = matmul_1d(shape, out_features, num_devices // rows, rows)
            grid = matmul.first_cores(num_devices)
            if num_devices % rows == 0 and out_memory == Memory("l1", "width", one_input, grid, "row"):
                return matmul
    return matmul_2d(shape, out_features)


def call_gather(
    ttnn: Any,
    operands: Operands,
    shape: Shape,
    dim: int,
    out_features: int,
    out_memory: Memory,
    num_devices: int,
    matmul_config: str,
    math_fidelity: str,
    fp32_accumulate: bool | str,
    packer_l1_acc: bool | str,
) -> Any:
    own = gather_matmul(shape, out_features, out_memory, num_devices)
    # The gather signals each slice once, so a core's second block of output would wait for ever.
    program = chosen_program_config(ttnn, matmul_config, own, shape, out_features, one_block=True)
    compute = compute_config(ttnn, math_fidelity, fp32_accumulate, packer_l1_acc)
    options = operands.options(
        "num_links", "topology", "subdevice_id", "dtype", *TUNING_NUMBERS, compute_kernel_config=compute
    )
    return ttnn.experimental.all_gather_matmul_async(
        *operands.inputs,
        persistent_output_buffer=None if operands.reused is None else operands.reused[0],
        dim=from_start(dim, len(shape)),
        multi_device_global_semaphore=operands.semaphores[:2],
        barrier_semaphore=operands.semaphores[2],
        all_gather_core_grid_offset=below_matmul(ttnn, matmul_config, shape, out_features),
        memory_config_ag=operands.memory_configs[0],
        memory_config_mm=operands.memory_configs[1],
        program_config=program,
        **options,
    )


def gather_and_product(inputs: Sequence[Array], weights: Sequence[Array], position: int) -> Iterator[Piece]:
    for source, values in enumerate(inputs):
        yield Piece(values, dim=-1, start=source * values.shape[-1], source=source)
    gathered = np.concatenate(inputs, axis=-1)
    yield Piece(gathered @ weights[position], output=1, source="the product")


def gather_inputs(shape: Shape, num_devices: int, out_features: int, weight_dtype: str | None) -> list[Tensor]:
    weight = Tensor(
        (1, 1, shape[-1] * num_devices, out_features), dtype=weight_dtype, data=sparse_weights(_LARGEST_SUM)
    )
    return [Tensor(data=signs), weight]


def gather_outputs(shape: Shape, dtype: str, num_devices: int, out_features: int, out_memory: Memory) -> list[Tensor]:
    matmul = gather_matmul(shape, out_features, out_memory, num_devices)
    memory = product_memory(matmul, shape, out_features, out_memory)
    # `out_dtype` is the product's alone.
    gathered = Tensor(scaled(shape, -1, times=num_devices), dtype=dtype)
    product = Tensor((*shape[:-1], out_features), memory=memory, spread="different")
    return [gathered, product]


ALL_GATHER_MATMUL = Op(
    "all_gather_matmul",
    help=(
        "The gathered input, and that times its weight. It is a ring along the last dim of a shape of rank 4, on one "
        "row or one column of chips. The `out_` fields describe the gathered input, and `out_dtype` the product. "
        "The matmul is a 2D multicast on up to 8x4 cores, whose product is interleaved. It is a 1D multicast, with a "
        "product in width shards, if the output is asked for as one width shard in L1 for each device's input, in row "
        "order on a rectangle from `0,0` that is at most 4 high. Each core must hold its whole share of the product, "
        "so a very large one is `oom_l1`, which is a limit of our call."
    ),
    calls={"async": call_gather},
    reference=gather_and_product,
    fields=["dim", OUT_FEATURES, *MATMUL_SETTINGS],
    inputs=gather_inputs,
    outputs=gather_outputs,
    semaphores={"async": 3},
    rules=[
        *_RULES,
        quarantine(
            "all_gather_matmul hangs if a core has several blocks of output", when=[is_given, has_several_blocks]
        ),
    ],
    topology="ring",
    honours={"async": ["sub_device", "out_dtype", "fp32_accumulate", *TUNING_NUMBERS]},
    strategies=_STRATEGIES,
)


# matmul_reduce_scatter


def call_scatter(
    ttnn: Any,
    operands: Operands,
    shape: Shape,
    dim: int,
    out_features: int,
    result: TensorSpec,
    matmul_config: str,
    math_fidelity: str,
    fp32_accumulate: bool | str,
    packer_l1_acc: bool | str,
) -> Any:
    own = matmul_2d(shape, out_features)
    # A core writes its shard of the product in one piece.
    one_block = result.memory.grid is not None
    program = chosen_program_config(ttnn, matmul_config, own, shape, out_features, one_block=one_block)
    compute = compute_config(ttnn, math_fidelity, fp32_accumulate, packer_l1_acc)
    return ttnn.experimental.matmul_reduce_scatter_async(
        *operands.inputs,
        persistent_intermediate_buffer=operands.buffers[0],
        persistent_output_buffer=operands.buffers[1],
        dim=from_start(dim, len(shape)),
        multi_device_global_semaphore=operands.semaphores[:3],
        barrier_semaphore=operands.semaphores[3],
        reduce_scatter_core_grid_offset=below_matmul(ttnn, matmul_config, shape, out_features),
        memory_config_rs=operands.memory_configs[1],
        memory_config_mm=operands.memory_configs[0],
        program_config=program,
        **operands.options("num_links", "topology", "subdevice_id", "dtype", compute_kernel_config=compute),
    )


def product_and_slice(inputs: Sequence[Array], weights: Sequence[Array], position: int) -> list[Piece]:
    own_product = inputs[position] @ weights[position]
    # Only this device's columns of each product are needed for its slice of the sum.
    terms = []
    for values, weight in zip(inputs, weights, strict=True):
        own_columns = np.split(weight, len(inputs), axis=-1)[position]
        terms.append(values @ own_columns)
    return [Piece(own_product, source="the product"), Piece(np.add.reduce(terms), output=1, source="the sum")]


def scatter_inputs(shape: Shape, num_devices: int, out_features: int, weight_dtype: str | None) -> list[Tensor]:
    # The products of all the devices are added, so they share the terms that a sum may have.
    most_terms = max(1, _LARGEST_SUM // num_devices)
    weight = Tensor((1, 1, shape[-1], out_features), dtype=weight_dtype, data=sparse_weights(most_terms))
    return [Tensor(data=signs), weight]


def scatter_buffers(
    shape: Shape, out_features: int, out_dtype: str, topology: str, num_devices: int, mesh: str
) -> list[Tensor]:
    product = (*shape[:-1], out_features)
    # A line has one sum for each direction.
    sums = 1 if runs_as_ring(topology, num_devices, mesh, "none") else 2
    partial_sums = Tensor(scaled(product, 0, times=sums), dtype=out_dtype)
    output = Tensor(scaled(product, -1, over=num_devices), dtype=out_dtype, memory="output")
    return [partial_sums, output]


def scatter_outputs(shape: Shape, num_devices: int, out_features: int, out_memory: Memory) -> list[Tensor]:
    memory = product_memory(matmul_2d(shape, out_features), shape, out_features, out_memory)
    product = (*shape[:-1], out_features)
    slice_of_sum = scaled(product, -1, over=num_devices)
    return [Tensor(product, memory=memory, spread="different"), Tensor(slice_of_sum, spread="different")]


MATMUL_REDUCE_SCATTER = Op(
    "matmul_reduce_scatter",
    help=(
        "Its input times its weight, and its slice of the sum of those. It works along the last dim of an interleaved "
        "input of rank 4, on one row or one column of chips. The `out_` fields describe the slice. The matmul is a 2D "
        "multicast on up to 8x4 cores. Its product is in block shards on those cores if the slice is asked for in "
        "block shards in L1 and there is no batch, and is otherwise interleaved."
    ),
    calls={"async": call_scatter},
    reference=product_and_slice,
    fields=["dim", OUT_FEATURES, *MATMUL_SETTINGS],
    inputs=scatter_inputs,
    buffers=scatter_buffers,
    outputs=scatter_outputs,
    semaphores={"async": 4},
    rules=[
        *_RULES,
        invalid(
            "out_features must divide by the number of devices",
            when=lambda out_features, num_devices: out_features % num_devices,
        ),
        invalid(
            "the input must be interleaved: a matmul reads shards only with its batch fused, and ours is not",
            when=lambda memory: memory.grid,
        ),
    ],
    honours={"async": ["sub_device", "out_dtype", "fp32_accumulate"]},
    strategies=_STRATEGIES,
)
