"""strided_all_gather and strided_reduce_scatter, which move a tensor in the order that a matmul works through it.

Their answers are those of all_gather and reduce_scatter along the last dim. Only the order differs. The rows are shared
among `mm_cores_y` imagined cores, and a chunk has one block, `mm_block_ht` by `mm_block_wt` tiles, from each share.
minimal_matmul.py has the ops in which a real matmul runs beside the same kernels.
"""

from math import ceil, gcd, prod
from types import ModuleType
from typing import Any

from cclsweep.cases.field import Field, Function
from cclsweep.cases.finding import finding, unsafe_call, wrong_data
from cclsweep.cases.op import Op, Operands, Tensor, scaled
from cclsweep.cases.tensors import TILE, Shape, TensorSpec
from cclsweep.machines.machine import Machine
from cclsweep.ops.all_gather import gathered
from cclsweep.ops.fused_matmul import NEEDS_LAST_DIM, NEEDS_RANK_4
from cclsweep.ops.minimal_config import tiles_in
from cclsweep.ops.reduce_scatter import slice_of_sum
from cclsweep.ops.shared import DEFAULT_RING_CLOSES, HAS_AN_AXIS, from_start, links_of, single_rows
from cclsweep.space.rules import invalid

WORKER_NUMBERS = ("num_workers_per_link", "num_buffers_per_channel")
_BUSY_LINK_BYTES = 256 * 1024
_FLOATS = ("bfloat16", "bfloat8_b", "float32")


def _count_field(name: str, help: str) -> Field:
    return Field(name, help=help, default=1, choices=range(1, 4097), strategy=lambda st: st.integers(1, 3))


_BLOCK_FIELDS = [
    _count_field("mm_cores_y", "How many cores of a matmul share the rows. Each chunk has a block from every share."),
    _count_field("mm_block_ht", "The height, in tiles, of the matmul's block that a strided collective moves at once."),
    _count_field("mm_block_wt", "The width, in tiles, of the matmul's block that a strided collective moves at once."),
]
CHUNK_WIDTH = Field(
    "chunk_width_in_mm_blocks",
    help="How many of the matmul's blocks, side by side, go round the ring together. By default, ttnn chooses.",
    choices=range(1, 4097),
    strategy=lambda st: st.sampled_from([None, 1, 2]),
)


def matrices(st: ModuleType, tiles_across: int = 1) -> object:
    """Returns a strategy for one matrix of whole tiles, whose width is a multiple of so many."""
    heights = st.integers(1, 6).map(lambda tiles: tiles * TILE)
    widths = st.integers(1, 6).map(lambda times: times * tiles_across * TILE)
    return st.tuples(st.just(1), st.just(1), heights, widths)


STRATEGIES: dict[str, Function] = {
    "mesh": lambda st, machine: single_rows(st, machine, lengths=(2, 4, 8)),
    "shape": lambda st: matrices(st),
    "dim": lambda st: st.just(-1),
    "dtype": lambda st: st.sampled_from(_FLOATS),
    "layout": lambda st: st.just("tile"),
    "tile": lambda st: st.just((TILE, TILE)),
    "memory_layout": lambda st: st.just("interleaved"),
    "out_memory_layout": lambda st: st.none(),
}


def rings(st: ModuleType, machine: Machine) -> object:
    """Returns a strategy for the row of every chip, or for a torus's row or column, which are rings with no corner."""
    rows, columns = machine.shape
    if machine.torus:
        return st.sampled_from([f"1x{columns}", f"{rows}x1"])
    return st.just(f"1x{len(machine.chips)}")


# strided_all_gather


def call_gather(
    ttnn: Any, operands: Operands, dim: int, rank: int, mm_cores_y: int, mm_block_ht: int, mm_block_wt: int
) -> Any:
    return ttnn.experimental.strided_all_gather_async(
        operands.tensor,
        persistent_output_buffer=operands.reused,
        dim=from_start(dim, rank),
        multi_device_global_semaphore=operands.semaphores[:2],
        mm_cores_y=mm_cores_y,
        mm_block_ht=mm_block_ht,
        mm_block_wt=mm_block_wt,
        **operands.options(),
    )


def gather_workers(
    source: TensorSpec, num_devices: int, topology: str, num_links: int | str, num_workers_per_link: int | str
) -> int:
    """Returns how many workers share each chunk. Left to itself, ttnn gives a link two, or four if it is busy."""
    links = links_of(num_links)
    if num_workers_per_link != "auto":
        return links * int(num_workers_per_link)
    directions = 1 if topology == "line" or num_devices == 2 else 2
    bytes_on_a_link = source.payload_bytes * (num_devices - 1) / links / directions
    return links * (4 if bytes_on_a_link > _BUSY_LINK_BYTES else 2)


def steps_over_a_block(shape: Shape, workers: int, cores: int, block_height: int, block_width: int) -> bool:
    """Returns whether a worker's next tile can be more than one share away, where a share has several blocks."""
    share = ceil(tiles_in(shape[-2]) / cores)
    if cores <= 2 or share <= block_height:
        return False
    lowest = share % block_height or block_height
    # A block that lies across two devices' columns is sent in two parts.
    narrowest = gcd(block_width, tiles_in(shape[-1]))
    return workers > lowest * narrowest


def _loses_its_place(
    source: TensorSpec,
    num_devices: int,
    topology: str,
    num_links: int | str,
    num_workers_per_link: int | str,
    mm_cores_y: int,
    mm_block_ht: int,
    mm_block_wt: int,
) -> bool:
    workers = gather_workers(source, num_devices, topology, num_links, num_workers_per_link)
    return steps_over_a_block(source.shape, workers, mm_cores_y, mm_block_ht, mm_block_wt)


_GATHER_FINDINGS = [
    wrong_data(
        "strided-gather-moves-one-matrix",
        reason="strided_all_gather gathers only the first matrix of a batch",
        example="strided_all_gather shape=2,1,32,64",
        details="Its kernels do not go back to the top row for the next matrix. The rest of the output is not written.",
        when=[lambda shape: prod(shape[:-2]) > 1],
    ),
    wrong_data(
        "strided-gather-ignores-its-dim",
        reason="strided_all_gather shapes its output by the dim, and always gathers along the last",
        example="strided_all_gather shape=1,1,32,64 dim=2",
        details="Its program factory never reads the dim, and nothing is validated.",
        when=[lambda dim, rank: -rank <= dim < rank and dim % rank != rank - 1],
    ),
    wrong_data(
        "strided-gather-steps-over-a-block",
        reason="strided_all_gather loses tiles when it has more workers than a block has tiles",
        example="strided_all_gather mesh=1x2 topology=line shape=1,1,256,32 mm_cores_y=4",
        details=(
            "A worker that steps past the end of a block moves on by one core's share, however far it stepped. That "
            "is right only where a share is one block high."
        ),
        when=[lambda rank: rank == 4, _loses_its_place],
    ),
    unsafe_call(
        "strided-gather-block-wider-than-input",
        reason="strided_all_gather cuts its chunks wrongly when a block is wider than a device's input",
        details=(
            "It lets a block span two devices at most, so some chunks are never sent, and others reach past their "
            "device's columns and can pass the output's end. On ttsim, `shape=1,1,32,32 mm_block_wt=2` gave wrong data."
        ),
        when=[lambda shape, mm_block_wt: mm_block_wt > tiles_in(shape[-1])],
    ),
]

STRIDED_ALL_GATHER = Op(
    "strided_all_gather",
    help=(
        "All the inputs, joined along the last dim, and moved in the order of a matmul's blocks. It takes one matrix "
        "of tiles, of rank 4. ttnn runs it only under fast dispatch, so on the mock it is unsupported."
    ),
    calls={"async": call_gather},
    trace_names={"async": ["StridedAllGatherAsync"]},
    reference=gathered,
    fields=["dim", *_BLOCK_FIELDS],
    outputs=lambda shape, dim, num_devices: [Tensor(scaled(shape, dim, times=num_devices))],
    semaphores={"async": 2},
    rules=[DEFAULT_RING_CLOSES, HAS_AN_AXIS, NEEDS_RANK_4],
    findings=_GATHER_FINDINGS,
    needs_fast_dispatch=True,
    default_links=1,
    honours={"async": WORKER_NUMBERS},
    strategies={**STRATEGIES, "mm_block_wt": lambda st, shape: st.integers(1, tiles_in(shape[-1]))},
)


# strided_reduce_scatter


def call_scatter(ttnn: Any, operands: Operands, dim: int, mm_cores_y: int, mm_block_ht: int, mm_block_wt: int) -> Any:
    buffers = None if operands.reused is None else [operands.persistent, operands.reused]
    return ttnn.experimental.strided_reduce_scatter_async(
        operands.tensor,
        persistent_output_buffers=buffers,
        dim=dim,
        multi_device_global_semaphore=operands.semaphores[:3],
        barrier_semaphore=operands.semaphores[3],
        mm_cores_y=mm_cores_y,
        mm_block_ht=mm_block_ht,
        mm_block_wt=mm_block_wt,
        **operands.options(),
    )


def partial_sums(ttnn: Any, operands: Operands, shape: Shape) -> Any:
    """Allocates the intermediate buffer, which the matrices of a batch use in turn."""
    tensor = operands.tensor
    size = ttnn.Shape([1, *shape[1:]])
    return ttnn.allocate_tensor_on_device(size, tensor.dtype, tensor.layout, tensor.device(), ttnn.DRAM_MEMORY_CONFIG)


STRIDED_REDUCE_SCATTER = Op(
    "strided_reduce_scatter",
    help=(
        "Its slice of the sum along the last dim, added up in the order of a matmul's blocks. It is always a ring. "
        "The shape is batch, 1, rows, columns, and each slice is whole tiles."
    ),
    calls={"async": call_scatter},
    trace_names={"async": ["StridedReduceScatterAsyncDeviceOperation"]},
    reference=slice_of_sum,
    fields=["dim", *_BLOCK_FIELDS, CHUNK_WIDTH],
    outputs=lambda shape, dim, num_devices: [Tensor(scaled(shape, dim, over=num_devices), spread="different")],
    semaphores={"async": 4},
    persistent={"async": partial_sums},
    rules=[
        DEFAULT_RING_CLOSES,
        HAS_AN_AXIS,
        NEEDS_RANK_4,
        invalid("the second size of the shape must be 1", when=lambda shape: shape[1] != 1),
        NEEDS_LAST_DIM,
        invalid(
            "the tiles across must divide by the number of devices",
            when=lambda shape, num_devices: tiles_in(shape[-1]) % num_devices or shape[-1] % num_devices,
        ),
    ],
    findings=[
        finding(
            "strided-scatter-takes-no-shards",
            reason="strided_reduce_scatter refuses a sharded input, for a shard of one row that it makes itself",
            example="strided_reduce_scatter shape=1,1,32,256 memory_layout=width shard_shape=32,64 shard_grid=0,0-3,0",
            seen_on="mock",
            matching="shard_align_error",
            when=[lambda memory: memory.grid],
            strict=False,
        )
    ],
    reduces=True,
    topology="ring",
    default_links=1,
    honours={"async": ["sub_device", *WORKER_NUMBERS, CHUNK_WIDTH.name]},
    strategies={**STRATEGIES, "mesh": rings, "shape": lambda st, num_devices: matrices(st, num_devices)},
)
