"""The collectives that ttnn fuses with its minimal matmul, as diffusion models use them.

Their tensors, data and exact references are those of fused_matmul.py. They differ in how the work is shared:

- strided_all_gather_minimal_matmul and minimal_matmul_strided_reduce_scatter run the kernels of strided.py on the cores
  below the matmul's, and the two signal each other block by block.
- In all_gather_minimal_matmul, the matmul's own cores pass each block on to the next chip.

Each op has a function that gives its matmul's sizes: those of `minimal_config`, or else its own choice.
"""

from collections.abc import Sequence
from math import ceil, prod
from typing import Any

import numpy as np

from cclsweep.cases.finding import finding, unsafe_call, wrong_data
from cclsweep.cases.op import Op, Operands, Tensor, scaled
from cclsweep.cases.reference import Array, Piece
from cclsweep.cases.tensors import TILE, Memory, Shape, TensorSpec
from cclsweep.machines.machine import Machine
from cclsweep.ops.fused_matmul import (
    MATMUL_RULES,
    NEEDS_LAST_DIM,
    NEEDS_RANK_4,
    OUT_FEATURES,
    gather_and_product,
    gather_inputs,
    product_and_slice,
    scatter_inputs,
)
from cclsweep.ops.matmul_settings import MATH_FIDELITY, PACKER_L1_ACC, WEIGHT_DTYPE, compute_config
from cclsweep.ops.minimal_config import (
    MINIMAL_CONFIG,
    Blocking,
    block_of,
    cores_for,
    given_blocking,
    inner_block,
    tiles_in,
)
from cclsweep.ops.shared import ALWAYS_THE_LAST_DIM, DEFAULT_RING_CLOSES, HAS_AN_AXIS, from_start, links_of
from cclsweep.ops.strided import (
    CHUNK_WIDTH,
    STRATEGIES,
    WORKER_NUMBERS,
    gather_workers,
    rings,
    steps_over_a_block,
)
from cclsweep.space.rules import invalid

_MOST_COLUMNS = 8
# The five rows that are left on a Wormhole hold as many workers as ttnn gives one link, two or four.
_MOST_ROWS_ABOVE_A_COLLECTIVE = 3
# In one direction, over all links. Each has a semaphore of its own on the core that gathers their signals.
_MOST_GATHER_WORKERS = 8
# One row reads the input, the last two send it on, and ttnn needs one between. With two in all, it never returns.
_FEWEST_GATHERING_ROWS = 4
# A Wormhole's last row is left for the cores that feed the links.
_MOST_GATHERING_ROWS = 7

_FIELDS = [OUT_FEATURES, WEIGHT_DTYPE, MINIMAL_CONFIG, MATH_FIDELITY, PACKER_L1_ACC]
_RULES = [DEFAULT_RING_CLOSES, HAS_AN_AXIS, NEEDS_RANK_4, *MATMUL_RULES]
_STRATEGIES = {**STRATEGIES, "data": lambda st: st.just("exact")}
_NO_BATCH = invalid("the input must be one matrix", when=lambda shape: shape[:2] != (1, 1))


def required_compute_config(
    ttnn: Any, math_fidelity: str, fp32_accumulate: bool | str, packer_l1_acc: bool | str
) -> Any:
    return compute_config(ttnn, "hifi4" if math_fidelity == "auto" else math_fidelity, fp32_accumulate, packer_l1_acc)


def blocking_above(minimal_config: str, shape: Shape, out_features: int) -> Blocking:
    """Returns the sizes of a matmul that has a strided collective below it. Rows of cores share the rows."""
    if minimal_config != "auto":
        return given_blocking(minimal_config)
    m = tiles_in(shape[-2]) if len(shape) > 1 else 1
    n = tiles_in(out_features)
    rows = cores_for(m, fewest=2, most=_MOST_ROWS_ABOVE_A_COLLECTIVE)
    columns = cores_for(n, fewest=2, most=_MOST_COLUMNS)
    # ttnn may turn the grid of a tall product on its side, which changes nothing for a square one.
    if m > n:
        columns = rows
    return Blocking(block_of(m, rows), inner_block(shape), block_of(n, columns), columns, rows)


def _leaves_too_few_cores(
    minimal_config: str,
    shape: Shape,
    out_features: int,
    num_links: int | str,
    num_workers_per_link: int | str,
    machine: Machine,
) -> bool:
    workers = 2 if num_workers_per_link == "auto" else int(num_workers_per_link)
    wide, high = machine.cores
    free = wide * (high - blocking_above(minimal_config, shape, out_features).rows)
    return links_of(num_links) * 2 * (workers + 1) > free


_ROOM_BELOW = invalid(
    "the rows below the matmul must hold, for each link and direction, the workers and one core more",
    when=_leaves_too_few_cores,
)


# strided_all_gather_minimal_matmul


def call_strided_gather(
    ttnn: Any,
    operands: Operands,
    shape: Shape,
    dim: int,
    out_features: int,
    minimal_config: str,
    math_fidelity: str,
    fp32_accumulate: bool | str,
    packer_l1_acc: bool | str,
) -> Any:
    blocking = blocking_above(minimal_config, shape, out_features)
    return ttnn.experimental.strided_all_gather_minimal_matmul_async(
        *operands.inputs,
        persistent_output_buffer=None if operands.reused is None else operands.reused[0],
        dim=from_start(dim, len(shape)),
        multi_device_global_semaphore=operands.semaphores,
        strided_all_gather_core_grid_offset=ttnn.CoreCoord(0, blocking.rows),
        memory_config_ag=operands.memory_configs[0],
        memory_config_mm=operands.memory_configs[1],
        config=blocking.for_ttnn(ttnn),
        compute_kernel_config=required_compute_config(ttnn, math_fidelity, fp32_accumulate, packer_l1_acc),
        **operands.options("cluster_axis", "num_links", "topology", *WORKER_NUMBERS),
    )


def strided_gather_outputs(shape: Shape, num_devices: int, out_features: int, out_memory: Memory) -> list[Tensor]:
    product = Tensor((*shape[:-1], out_features), memory=out_memory.buffer, spread="different")
    return [Tensor(scaled(shape, -1, times=num_devices)), product]


def _has_too_many_workers(
    source: TensorSpec, num_devices: int, topology: str, num_links: int | str, num_workers_per_link: int | str
) -> bool:
    return gather_workers(source, num_devices, topology, num_links, num_workers_per_link) > _MOST_GATHER_WORKERS


def _gather_loses_its_place(
    source: TensorSpec,
    num_devices: int,
    topology: str,
    num_links: int | str,
    num_workers_per_link: int | str,
    minimal_config: str,
    out_features: int,
) -> bool:
    workers = gather_workers(source, num_devices, topology, num_links, num_workers_per_link)
    blocking = blocking_above(minimal_config, source.shape, out_features)
    return steps_over_a_block(source.shape, workers, blocking.rows, blocking.m, blocking.k)


def _block_is_wider_than_input(minimal_config: str, shape: Shape) -> bool:
    return minimal_config != "auto" and given_blocking(minimal_config).k > tiles_in(shape[-1])


STRIDED_ALL_GATHER_MINIMAL_MATMUL = Op(
    "strided_all_gather_minimal_matmul",
    help=(
        "The gathered input, and that times its weight, by a minimal matmul that starts on each block as it arrives. "
        "It takes one matrix of tiles, of rank 4, and gathers along the last dim. The `out_` fields describe the "
        "gathered input, and the product is interleaved in the same buffer."
    ),
    calls={"async": call_strided_gather},
    trace_names={"async": ["StridedAllGatherMinimalMatmulAsync"]},
    reference=gather_and_product,
    fields=["dim", *_FIELDS],
    inputs=gather_inputs,
    outputs=strided_gather_outputs,
    semaphores={"async": 2 + 2 * _MOST_GATHER_WORKERS},
    rules=[
        *_RULES,
        NEEDS_LAST_DIM,
        _NO_BATCH,
        _ROOM_BELOW,
        invalid(
            f"our call has semaphores for {_MOST_GATHER_WORKERS} workers on all links; give fewer num_workers_per_link",
            when=_has_too_many_workers,
        ),
    ],
    findings=[
        wrong_data(
            "fused-strided-gather-steps-over-a-block",
            reason="strided_all_gather_minimal_matmul loses tiles when it has more workers than a block has tiles",
            example=(
                "strided_all_gather_minimal_matmul mesh=1x2 topology=line shape=1,1,256,32 out_features=256 "
                "minimal_config=M_block_size:1,K_block_size:1,N_block_size:1,grid:2x4"
            ),
            details="It runs the kernels of `strided-gather-steps-over-a-block`, where this was seen.",
            when=[lambda rank: rank == 4, _gather_loses_its_place],
        ),
        unsafe_call(
            "fused-strided-gather-block-wider-than-input",
            reason="strided_all_gather_minimal_matmul cuts its chunks wrongly when K_block_size exceeds the input",
            details=(
                "Untested. It cuts them as in `strided-gather-block-wider-than-input`, and the matmul then waits for "
                "chunks that no device sends."
            ),
            when=[_block_is_wider_than_input],
        ),
    ],
    default_links=1,
    honours={"async": ["fp32_accumulate", *WORKER_NUMBERS]},
    strategies=_STRATEGIES,
)


# minimal_matmul_strided_reduce_scatter


def call_strided_scatter(
    ttnn: Any,
    operands: Operands,
    shape: Shape,
    dim: int,
    out_features: int,
    minimal_config: str,
    math_fidelity: str,
    fp32_accumulate: bool | str,
    packer_l1_acc: bool | str,
) -> Any:
    blocking = blocking_above(minimal_config, shape, out_features)
    options = operands.options(
        "cluster_axis",
        "num_links",
        "topology",
        "dtype",
        *WORKER_NUMBERS,
        "chunk_width_in_mm_blocks",
        optional_rs_output_tensor=None if operands.reused is None else operands.reused[1],
    )
    return ttnn.experimental.minimal_matmul_strided_reduce_scatter_async(
        *operands.inputs,
        dim=from_start(dim, len(shape)),
        multi_device_global_semaphore=operands.semaphores[:3],
        barrier_semaphore=operands.semaphores[3],
        reduce_scatter_core_grid_offset=ttnn.CoreCoord(0, blocking.rows),
        memory_config_mm=operands.memory_configs[0],
        rs_output_mem_config=operands.memory_configs[1],
        config=blocking.for_ttnn(ttnn),
        compute_kernel_config=required_compute_config(ttnn, math_fidelity, fp32_accumulate, packer_l1_acc),
        **options,
    )


def strided_scatter_outputs(shape: Shape, num_devices: int, out_features: int) -> list[Tensor]:
    product = (*shape[:-1], out_features)
    slice_of_sum = scaled(product, -1, over=num_devices)
    # In L1, ttnn keeps only a window on the product, which could not be checked.
    return [Tensor(product, memory="dram", spread="different"), Tensor(slice_of_sum, spread="different")]


MINIMAL_MATMUL_STRIDED_REDUCE_SCATTER = Op(
    "minimal_matmul_strided_reduce_scatter",
    help=(
        "Its input times its weight, and its slice of the sum of those, each block of which goes round the ring as a "
        "minimal matmul finishes it. It takes one matrix of tiles, of rank 4, and each slice is whole tiles. The "
        "`out_` fields describe the slice, and the product is in DRAM. "
        "The simulator cannot run it, for want of an atomic add at an address that is no multiple of 16. So its "
        "reference has been compared only with tt-metal's test_minimal_matmul_strided_reduce_scatter_async.py, and "
        "with a copy of its kernels whose counters lie 16 bytes apart."
    ),
    calls={"async": call_strided_scatter},
    trace_names={"async": ["MinimalMatmulStridedReduceScatterAsync"]},
    reference=product_and_slice,
    fields=["dim", *_FIELDS, CHUNK_WIDTH],
    inputs=scatter_inputs,
    outputs=strided_scatter_outputs,
    semaphores={"async": 4},
    rules=[
        *_RULES,
        NEEDS_LAST_DIM,
        _NO_BATCH,
        _ROOM_BELOW,
        invalid(
            "out_features must give each device a slice of whole tiles",
            when=lambda out_features, num_devices: out_features % (num_devices * TILE),
        ),
    ],
    topology="ring",
    default_links=1,
    honours={"async": ["out_dtype", "fp32_accumulate", *WORKER_NUMBERS, CHUNK_WIDTH.name]},
    strategies={**_STRATEGIES, "mesh": rings},
)


# all_gather_minimal_matmul


def gathering_blocking(minimal_config: str, shape: Shape, out_features: int, num_links: int | str) -> Blocking:
    """Returns the sizes of a matmul that gathers for itself. Columns of cores share the rows, and the links."""
    if minimal_config != "auto":
        return given_blocking(minimal_config)
    links = links_of(num_links)
    m = prod(shape[:-2]) * tiles_in(shape[-2]) if len(shape) > 1 else 1
    n = tiles_in(out_features)
    columns = links * cores_for(ceil(m / links), fewest=2, most=max(2, _MOST_COLUMNS // links))
    rows = cores_for(n, fewest=_FEWEST_GATHERING_ROWS, most=_MOST_GATHERING_ROWS)
    return Blocking(block_of(m, columns), inner_block(shape), block_of(n, rows), columns, rows)


def call_gathering_matmul(
    ttnn: Any,
    operands: Operands,
    shape: Shape,
    out_features: int,
    num_links: int | str,
    minimal_config: str,
    math_fidelity: str,
    fp32_accumulate: bool | str,
    packer_l1_acc: bool | str,
) -> Any:
    blocking = gathering_blocking(minimal_config, shape, out_features, num_links)
    return ttnn.experimental.all_gather_minimal_matmul_async(
        *operands.inputs,
        persistent_output_buffer=operands.buffers[0],
        multi_device_global_semaphore=operands.semaphores[:2],
        barrier_semaphore=operands.semaphores[2],
        config=blocking.for_ttnn(ttnn),
        compute_kernel_config=required_compute_config(ttnn, math_fidelity, fp32_accumulate, packer_l1_acc),
        num_workers_per_link=ceil(blocking.columns / links_of(num_links)),
        **operands.options(
            "cluster_axis", "num_links", "topology", "memory_config", "dtype", "num_buffers_per_channel"
        ),
    )


def _grid_cannot_gather(minimal_config: str, shape: Shape, out_features: int, num_links: int | str) -> bool:
    blocking = gathering_blocking(minimal_config, shape, out_features, num_links)
    links = links_of(num_links)
    per_link = ceil(blocking.columns / links)
    return blocking.rows < _FEWEST_GATHERING_ROWS or per_link < 2 or ceil(blocking.columns / per_link) != links


def _ring_has_a_short_block(minimal_config: str, shape: Shape, topology: str) -> bool:
    if minimal_config == "auto" or topology == "line":
        return False
    return tiles_in(shape[-1]) % given_blocking(minimal_config).k != 0


def product_of_gathered(inputs: Sequence[Array], weights: Sequence[Array], position: int) -> Piece:
    return Piece(np.concatenate(inputs, axis=-1) @ weights[position], source="the product")


ALL_GATHER_MINIMAL_MATMUL = Op(
    "all_gather_minimal_matmul",
    help=(
        "The gathered input times its weight, by a minimal matmul whose own cores do the gathering. It takes tiles "
        "of rank 4, and gathers along the last dim. The columns of its grid are shared evenly among the links, so "
        "`num_workers_per_link` follows from `minimal_config`."
    ),
    calls={"async": call_gathering_matmul},
    trace_names={"async": ["AllGatherMinimalMatmulAsyncOp"]},
    reference=product_of_gathered,
    fields=_FIELDS,
    inputs=gather_inputs,
    buffers=lambda shape, num_devices: [Tensor(scaled(shape, -1, times=num_devices))],
    outputs=lambda shape, out_features: [Tensor((*shape[:-1], out_features), spread="different")],
    semaphores={"async": 3},
    rules=[
        ALWAYS_THE_LAST_DIM,
        *_RULES,
        invalid(
            "the matmul's grid needs 4 rows or more, and must give each link 2 columns or more, and the last link some",
            when=_grid_cannot_gather,
        ),
        invalid("K_block_size cannot be more than the tiles across the input", when=_block_is_wider_than_input),
        invalid("in a ring, K_block_size must divide the tiles across the input", when=_ring_has_a_short_block),
    ],
    findings=[
        finding(
            "gathering-matmul-shards-its-gathered-input",
            reason="all_gather_minimal_matmul refuses shards of its product that would not fit its gathered input",
            example=(
                "all_gather_minimal_matmul mesh=1x2 topology=line shape=1,1,64,64 out_features=64 out_buffer=l1 "
                "out_memory_layout=height out_shard_grid=0,0-1,0"
            ),
            seen_on="both",
            details="It checks the output's memory config against the gathered shape, even when it is given a buffer.",
            matching="shard_grid_fit_error",
            when=[
                lambda out_memory: out_memory.grid,
                lambda shape, num_devices, out_features: shape[-1] * num_devices != out_features,
            ],
            strict=False,
        )
    ],
    default_links=1,
    honours={"async": ["out_dtype", "fp32_accumulate", "num_buffers_per_channel"]},
    strategies={name: strategy for name, strategy in _STRATEGIES.items() if name != "dim"},
)
