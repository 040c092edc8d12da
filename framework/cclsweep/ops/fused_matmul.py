"""These two ops overlap a collective with a matmul. Each device has a weight of its own, `out_features` wide.

The data is -1, 0 and 1, and sparse enough that every sum is exact.
"""

from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from cclsweep.cases.field import Field
from cclsweep.cases.op import TUNING_NUMBERS, Op, Operands, Tensor, scaled
from cclsweep.cases.reference import Array, Piece
from cclsweep.ops.all_gather import RING_UNLESS_TOLD
from cclsweep.ops.reduce_scatter import is_ring
from cclsweep.space.rules import invalid

Shape = tuple[int, ...]

_TILE = 32
# The matmul takes cores from the top of the chip, and the collective those from this row on.
_MATMUL_COLUMNS, _MATMUL_ROWS = 8, 4
# Every dtype that the ops take holds the whole numbers up to this one.
_LARGEST_SUM = 127

OUT_FEATURES = Field(
    "out_features",
    default=256,
    choices=range(1, 2**20),
    strategy=lambda st, num_devices: st.integers(1, 3).map(lambda tiles: tiles * _TILE * num_devices),
    simpler=lambda width: [256, *(each for each in (32, 64, 128) if each < width)],
)


def signs(shape: Shape, seed: int, turn: int, device: int) -> Array:
    return np.random.default_rng([seed, turn, device]).integers(-1, 2, shape)


def weights(most_terms: int) -> Callable[..., Array]:
    def sparse_signs(shape: Shape, seed: int, turn: int, device: int) -> Array:
        """Returns a weight with at most so many terms in a column. Neighbouring columns take different rows."""
        rows, columns = shape[-2:]
        is_used = (np.arange(rows)[:, None] + np.arange(columns)) % -(-rows // most_terms) == 0
        return np.asarray(np.random.default_rng([seed, turn, device]).choice([-1, 1], shape) * is_used)

    return sparse_signs


def program_config(ttnn: Any, shape: Shape, out_features: int, *, one_block: bool = False) -> Any:
    """Returns a matmul that spreads the output's tiles over the cores above the collective's."""
    high, deep, wide = (-(-size // _TILE) for size in (*(1, *shape)[-2:], out_features))
    per_row, per_column = -(-high // _MATMUL_ROWS), -(-wide // _MATMUL_COLUMNS)
    return ttnn.MatmulMultiCoreReuseMultiCastProgramConfig(
        compute_with_storage_grid_size=ttnn.CoreCoord(-(-wide // per_column), -(-high // per_row)),
        in0_block_w=1 if shape[-1] % _TILE else _block_of(deep),
        out_subblock_h=1,
        out_subblock_w=1,
        out_block_h=per_row if one_block else _block_of(per_row),
        out_block_w=per_column if one_block else _block_of(per_column),
        per_core_M=per_row,
        per_core_N=per_column,
        transpose_mcast=False,
        fuse_batch=False,
    )


def _block_of(tiles: int) -> int:
    return max(size for size in range(1, 5) if tiles % size == 0)


def gather_and_product(rows: Sequence[Array], weight: Sequence[Array], position: int) -> Iterator[Piece]:
    for source, values in enumerate(rows):
        yield Piece(values, dim=-1, start=source * values.shape[-1], source=source)
    yield Piece(np.concatenate(rows, axis=-1) @ weight[position], output=1, source="the product")


def call_gather(ttnn: Any, operands: Operands, shape: Shape, dim: int, out_features: int) -> Any:
    options = operands.options("num_links", "topology", "subdevice_id", "dtype", *TUNING_NUMBERS)
    return ttnn.experimental.all_gather_matmul_async(
        *operands.inputs,
        persistent_output_buffer=None if operands.reused is None else operands.reused[0],
        dim=dim + len(shape) if dim < 0 else dim,
        multi_device_global_semaphore=operands.semaphores[:2],
        barrier_semaphore=operands.semaphores[2],
        all_gather_core_grid_offset=ttnn.CoreCoord(0, _MATMUL_ROWS),
        memory_config_ag=operands.memory_config,
        memory_config_mm=operands.memory_config,
        # The gather signals each slice once, so a core's second block of output would wait for ever.
        program_config=program_config(ttnn, shape, out_features, one_block=True),
        **options,
    )


def product_and_slice(rows: Sequence[Array], weight: Sequence[Array], position: int) -> list[Piece]:
    parts = (values @ np.split(each, len(rows), axis=-1)[position] for values, each in zip(rows, weight, strict=True))
    product = Piece(rows[position] @ weight[position], source="the product")
    return [product, Piece(np.add.reduce(list(parts)), output=1, source="the sum")]


def scatter_buffers(
    shape: Shape, out_features: int, out_dtype: str, topology: str, num_devices: int, mesh: str
) -> list[Tensor]:
    """Returns the partial sums, of which a line has one for each direction, and the output."""
    product = (*shape[:-1], out_features)
    partial_sums = scaled(product, 0, times=1 if is_ring(topology, num_devices, mesh, "none") else 2)
    return [
        Tensor(partial_sums, dtype=out_dtype),
        Tensor(scaled(product, -1, over=num_devices), dtype=out_dtype, memory="output"),
    ]


def call_scatter(ttnn: Any, operands: Operands, shape: Shape, dim: int, out_features: int) -> Any:
    return ttnn.experimental.matmul_reduce_scatter_async(
        *operands.inputs,
        persistent_intermediate_buffer=operands.buffers[0],
        persistent_output_buffer=operands.buffers[1],
        dim=dim + len(shape) if dim < 0 else dim,
        multi_device_global_semaphore=operands.semaphores[:3],
        barrier_semaphore=operands.semaphores[3],
        reduce_scatter_core_grid_offset=ttnn.CoreCoord(0, _MATMUL_ROWS),
        memory_config_rs=operands.memory_config,
        memory_config_mm=operands.memory_config,
        program_config=program_config(ttnn, shape, out_features),
        **operands.options("num_links", "topology", "subdevice_id", "dtype"),
    )


def shapes(st: ModuleType) -> Any:
    in_tiles = st.integers(1, 6).map(lambda tiles: tiles * _TILE)
    return st.tuples(st.just(1), st.just(1), in_tiles, in_tiles)


_FLOATS = ("bfloat16", "bfloat8_b", "float32")
_RULES = [
    RING_UNLESS_TOLD,
    invalid(
        "the call takes no cluster axis, so its mesh must be one row or one column",
        when=lambda mesh: "1" not in mesh.split("x"),
    ),
    invalid("the input must have a shape of rank 4", when=lambda rank: rank != 4),
    invalid("the collective must be along the last dim", when=lambda dim: dim not in (-1, 3)),
    invalid("a matmul needs tiles", when=lambda layout: layout != "tile"),
    invalid(
        "the dtypes must be bfloat16, bfloat8_b or float32",
        when=lambda dtype, out_dtype: not {dtype, out_dtype} <= set(_FLOATS),
    ),
]
_STRATEGIES: dict[str, Callable[..., Any]] = {
    "mesh": lambda st, machine: st.sampled_from([f"1x{n}" for n in (2, 4, 8) if n <= len(machine.chips)]),
    "shape": shapes,
    "dim": lambda st: st.just(-1),
    "dtype": lambda st: st.sampled_from(_FLOATS),
    "layout": lambda st: st.just("tile"),
    "memory_layout": lambda st: st.just("interleaved"),
    "out_memory_layout": lambda st: st.none(),
    "data": lambda st: st.just("exact"),
}

# Both leave their input's tensor_topology on their outputs, so all that can be asked is that it loses no data.
ALL_GATHER_MATMUL = Op(
    "all_gather_matmul",
    calls={"async": call_gather},
    reference=gather_and_product,
    fields=["dim", OUT_FEATURES],
    inputs=lambda shape, num_devices, out_features: [
        Tensor(data=signs),
        Tensor((1, 1, shape[-1] * num_devices, out_features), data=weights(_LARGEST_SUM)),
    ],
    outputs=lambda shape, dtype, num_devices, out_features: [
        Tensor(scaled(shape, -1, times=num_devices), dtype=dtype),
        Tensor((*shape[:-1], out_features), spread="different"),
    ],
    semaphores={"async": 3},
    rules=_RULES,
    topology="ring",
    honours={"async": ["sub_device", "out_dtype", *TUNING_NUMBERS]},
    strategies=_STRATEGIES,
)
MATMUL_REDUCE_SCATTER = Op(
    "matmul_reduce_scatter",
    calls={"async": call_scatter},
    reference=product_and_slice,
    fields=["dim", OUT_FEATURES],
    inputs=lambda shape, num_devices, out_features: [
        Tensor(data=signs),
        Tensor((1, 1, shape[-1], out_features), data=weights(max(1, _LARGEST_SUM // num_devices))),
    ],
    buffers=scatter_buffers,
    outputs=lambda shape, num_devices, out_features: [
        Tensor((*shape[:-1], out_features), spread="different"),
        Tensor((*shape[:-1], max(1, out_features // num_devices)), spread="different"),
    ],
    semaphores={"async": 4},
    rules=[
        *_RULES,
        invalid(
            "out_features must divide by the number of devices",
            when=lambda out_features, num_devices: out_features % num_devices,
        ),
    ],
    honours={"async": ["sub_device", "out_dtype"]},
    strategies=_STRATEGIES,
)
