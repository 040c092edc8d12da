"""llama_reduce_scatter and llama_rs_create_heads, the two reduce-scatters of Llama's decode step.

Both work along a row of the mesh, on 32 rows of width shards in L1. A device cuts what it owes each other device into
*packets*, and sends them straight there. Each packet has a core of its own, its *worker*, which adds it to those from
the other devices. The workers are the first cores of the packet buffer, which the caller allocates.

llama_reduce_scatter deals out the columns. llama_rs_create_heads deals out the rows, one for each user, and cuts each
into attention heads.

ttnn checks little of what the kernels assume, so the calls that break an assumption are quarantined.
"""

from collections.abc import Iterator, Sequence
from math import ceil
from types import ModuleType
from typing import Any

import numpy as np

from cclsweep.cases.cores import CoreSet
from cclsweep.cases.finding import unsafe_call
from cclsweep.cases.op import Op, Operands, Tensor
from cclsweep.cases.reference import Array, Piece
from cclsweep.cases.tensors import TILE, Memory, TensorSpec
from cclsweep.machines.machine import Machine
from cclsweep.machines.placement import Site
from cclsweep.ops.shared import (
    HAS_AN_AXIS,
    TILE_BYTES,
    along_an_axis,
    always,
    is_in_l1_shards,
    links_at,
    payload_bytes,
    rows_and_columns,
    shard_width,
    widths_filling,
)
from cclsweep.space.formula import Function
from cclsweep.space.rules import Rule, invalid

# Every chip has these, whichever of its cores dispatch takes.
_USUAL_BUFFER_CORES = "0,0-6,6"


def scatter_options(ttnn: Any, operands: Operands, mesh: str, dim: int, **others: object) -> dict[str, Any]:
    required = {
        "dim": dim,
        "cross_device_semaphore": operands.semaphores[0],
        "mesh_device": operands.tensor.device(),
        # With no sub-device loaded, this one is the whole chip.
        "subdevice_id": ttnn.SubDeviceId(0),
        "topology": ttnn.Topology.Linear,
    }
    return required | along_an_axis(operands.options(**others), mesh)


def buffer_cores(sub_device: str) -> CoreSet:
    return CoreSet.parse(_USUAL_BUFFER_CORES if sub_device == "none" else sub_device)


def packet_buffer(shard_columns: int, sub_device: str) -> Tensor:
    cores = buffer_cores(sub_device)
    shards = Memory("l1", "width", (TILE, shard_columns), str(cores), "row")
    return Tensor((1, 1, TILE, shard_columns * cores.count), memory=shards)


def usable_packet_bytes(packet_bytes: int | str, dtype: str) -> int:
    size = payload_bytes(packet_bytes)
    return 1 << (size.bit_length() - 1) if dtype == "bfloat16" else size


def has_shards_32_high(memory: Memory) -> bool:
    return memory.layout != "nd" and memory.shard_shape is not None and memory.shard_shape[0] == TILE


def row_meshes(st: ModuleType, machine: Machine, lengths: Sequence[int]) -> object:
    """Returns a strategy for one row of some lengths, and for the whole machine if its rows have one of them."""
    rows, columns = machine.shape
    meshes = [f"1x{length}" for length in lengths if length <= len(machine.chips)] or ["1x2"]
    return st.sampled_from([*meshes, f"{rows}x{columns}"] if columns in lengths else meshes)


def on_a_2d_fabric(op: str) -> Rule:
    return unsafe_call(
        f"{op.replace('_', '-')}-on-a-2d-fabric",
        reason=f"{op} routes by a count of hops, which a 2D fabric does not take",
        details=f"`{op}` on any 2D fabric. Untested. Its writer gives a packet no other route.",
        when=[lambda placement: placement.is_2d],
    )


_RULES = [
    HAS_AN_AXIS,
    invalid(
        "it works along the rows of the mesh, which must have 2 or 4 devices",
        when=lambda mesh, cluster_axis: cluster_axis == 0 or rows_and_columns(mesh)[1] not in (2, 4),
    ),
    invalid("dim must be 3, the last of four", when=lambda rank, dim: rank != 4 or dim not in (3, -1)),
    invalid("the input must be in shards that are 32 high", when=lambda memory: not has_shards_32_high(memory)),
]
_STRATEGIES: dict[str, Function] = {
    "cluster_axis": always(1),
    "dim": always(3),
    "tile": always((TILE, TILE)),
    "memory_layout": always("width"),
    "fabric": always(None),
}


# llama_reduce_scatter

# Those that the kernels can add.
_DTYPES = ("bfloat16", "bfloat8_b", "bfloat4_b", "float32")


def call_scatter(ttnn: Any, operands: Operands, mesh: str, dim: int) -> Any:
    options = scatter_options(ttnn, operands, mesh, dim)
    return ttnn.experimental.llama_reduce_scatter(operands.tensor, operands.buffers[0], **options)


def count_cores(grid: str) -> int:
    """Returns what `CoreSet.count` does. A script holds a copy of the reference, and has no CoreSet."""
    corners = [map(int, rectangle.replace("-", ",").split(",")) for rectangle in grid.split("+")]
    return sum((x1 - x0 + 1) * (y1 - y0 + 1) for x0, y0, x1, y1 in corners)


def slice_width(width: int, shard_shape: Sequence[int] | None, shard_grid: str | None, num_devices: int) -> int:
    """Returns the width of the output. An input that ends inside a shard is first padded, to fill its grid evenly."""
    if shard_shape and shard_grid and width % shard_shape[-1]:
        cores = count_cores(shard_grid)
        width = ceil(width // TILE / cores) * cores * TILE
    return max(1, width // num_devices)


def columns_of_sum(
    inputs: Sequence[Array], position: int, shard_shape: Sequence[int] | None, shard_grid: str | None
) -> Piece:
    """Returns this device's columns of the sum. Those past the end of the input are padding."""
    total = np.add.reduce(inputs)
    width = slice_width(total.shape[-1], shard_shape, shard_grid, len(inputs))
    columns = position * width + np.arange(width)
    return Piece(total.take(columns, axis=-1, mode="clip"), source="the sum", defined=columns < total.shape[-1])


def tiles_that_fit(packet_bytes: int | str, dtype: str) -> int:
    return usable_packet_bytes(packet_bytes, dtype) // TILE_BYTES[dtype]


def tiles_per_packet(result: TensorSpec, links: int, packet_bytes: int | str) -> int:
    """Returns as many tiles as fit, or fewer where that gives every link a packet."""
    return min(tiles_that_fit(packet_bytes, result.dtype), ceil(result.shape[-1] / TILE / links))


def count_packets(result: TensorSpec, links: int, packet_bytes: int | str) -> int:
    return ceil(result.shape[-1] / TILE / max(1, tiles_per_packet(result, links, packet_bytes)))


def scatter_buffers(dtype: str, num_devices: int, packet_bytes: int | str, sub_device: str) -> list[Tensor]:
    return [packet_buffer(num_devices * max(1, tiles_that_fit(packet_bytes, dtype)) * TILE, sub_device)]


def scatter_outputs(
    shape: Sequence[int], shard_shape: Sequence[int] | None, shard_grid: str | None, num_devices: int
) -> list[Tensor]:
    return [Tensor((*shape[:-1], slice_width(shape[-1], shard_shape, shard_grid, num_devices)), spread="different")]


def packets_cut_shards(
    source: TensorSpec, result: TensorSpec, num_links: int | str, site: Site, packet_bytes: int | str
) -> bool:
    in_packet = tiles_per_packet(result, links_at(site, num_links), packet_bytes)
    in_shard = ceil(shard_width(source) / TILE)
    return in_shard < in_packet and in_packet % in_shard != 0


def is_unlike_llamas(source: TensorSpec, result: TensorSpec, num_devices: int, packet_bytes: int | str) -> bool:
    if not (source.memory.grid and result.memory.grid):
        return False  # ttnn refuses these
    are_tiles_in_l1 = is_in_l1_shards(source, "width", "tile") and is_in_l1_shards(result, "width", "tile")
    can_be_added = source.dtype in _DTYPES and tiles_that_fit(packet_bytes, source.dtype) > 0
    shards_each = ceil(source.shape[-1] / shard_width(source) / num_devices)
    are_slices_whole_shards = result.shape[-1] == shards_each * shard_width(source)
    has_every_shard = shards_each * num_devices <= CoreSet.parse(source.memory.grid).count
    return not (are_tiles_in_l1 and can_be_added and are_slices_whole_shards and has_every_shard)


def misdirects_packets(
    result: TensorSpec, num_links: int | str, site: Site, packet_bytes: int | str, sub_device: str
) -> bool:
    links = links_at(site, num_links)
    packets = count_packets(result, links, packet_bytes)
    are_shares_uneven = packets > links and packets % links not in (0, links - 1)
    return are_shares_uneven or packets + links > buffer_cores(sub_device).count


def scatter_grids(st: ModuleType, num_devices: int) -> object:
    """Returns a strategy for grids that have as many shards for each device."""
    return st.integers(0, 5).map(lambda last_row: f"1,0-{min(num_devices, 4)},{last_row}")


LLAMA_REDUCE_SCATTER = Op(
    "llama_reduce_scatter",
    help=(
        "Each device ends with its own columns of the sum of its row's inputs. The row has 2 or 4 devices. The input "
        "is at most 32 rows of tiles, in width shards in L1, and each device's columns must be whole shards of it. "
        "An input that ends inside a shard is padded to fill its grid, as Llama's 3584 columns are to 3840."
    ),
    calls={"async": call_scatter},
    ttnn_names={"async": "llama_reduce_scatter"},
    trace_names={"async": ["LlamaReduceScatterDeviceOperation"]},
    reference=columns_of_sum,
    fields=["dim"],
    buffers=scatter_buffers,
    outputs=scatter_outputs,
    semaphores={"async": 1},
    rules=[
        *_RULES,
        invalid(
            "the output must be in shards that are 32 high", when=lambda result: not has_shards_32_high(result.memory)
        ),
        invalid(
            "the width must divide by the number of devices", when=lambda shape, num_devices: shape[-1] % num_devices
        ),
        invalid("a packet must hold whole shards of the input, or less than one", when=packets_cut_shards),
    ],
    findings=[
        on_a_2d_fabric("llama_reduce_scatter"),
        unsafe_call(
            "llama-reduce-scatter-of-other-shards",
            reason="llama_reduce_scatter takes each slice to be whole width shards of float tiles in L1, unchecked",
            details=(
                "Any other sharded input or output, and a tile that is larger than a packet. Untested. Its kernels "
                "address the cores themselves, and wait for a count of packets that follows from the input's shards."
            ),
            when=[is_unlike_llamas],
        ),
        unsafe_call(
            "llama-reduce-scatter-misdirects-packets",
            reason="llama_reduce_scatter sends packets to workers that do not wait for them",
            details=(
                "Where two or more links have a packet fewer than the first, such as 5 or 6 packets on 4 links. The "
                "factory starts each link's workers as if the links before it had full shares. Also where the packet "
                "buffer has too few cores for the packets and the links. Untested."
            ),
            when=[misdirects_packets],
        ),
    ],
    reduces=True,
    honours={"async": ["sub_device"]},
    strategies=_STRATEGIES
    | {
        "mesh": lambda st, machine: row_meshes(st, machine, (2, 4)),
        "dtype": lambda st: st.sampled_from(_DTYPES),
        "layout": always("tile"),
        "shard_grid": scatter_grids,
        "shape": widths_filling,
        "out_memory_layout": always(None),
        "out_shard_grid": lambda st: st.sampled_from([None, "0,0-0,0", "5,1-6,3"]),
    },
)


# llama_rs_create_heads. Its kernels have all of these sizes written into them.

QUERY_HEADS = 8
HEAD_SIZE = 128
_USERS_PER_DEVICE = 8
# A row has the query heads, and then one head of keys and one of values.
_QKV_SHAPE = (1, 1, TILE, (QUERY_HEADS + 2) * HEAD_SIZE)
_QKV_SHARD = (TILE, HEAD_SIZE // 2)
_HEADS_PACKET_BYTES = 4096


def call_heads(ttnn: Any, operands: Operands, mesh: str, dim: int, out_memory: Memory) -> Any:
    # No output lies in this config. ttnn takes the cores of all three from it, and sizes their shards itself.
    config = operands.memory_config
    if out_memory.grid:
        corners = CoreSet.parse(out_memory.grid).rectangles
        ranges = [ttnn.CoreRange(ttnn.CoreCoord(x0, y0), ttnn.CoreCoord(x1, y1)) for x0, y0, x1, y1 in corners]
        shard = list(out_memory.shard_shape or (TILE, HEAD_SIZE))
        shards = ttnn.ShardSpec(ttnn.CoreRangeSet(ranges), shard, ttnn.ShardOrientation.ROW_MAJOR)
        config = ttnn.MemoryConfig(config.memory_layout, config.buffer_type, shards)
    options = scatter_options(ttnn, operands, mesh, dim, memory_config=None, qkv_memory_config=config)
    return ttnn.experimental.llama_rs_create_heads(
        operands.tensor, operands.buffers[0], num_heads=QUERY_HEADS, num_kv_heads=1, **options
    )


def heads_of_sum(inputs: Sequence[Array], position: int) -> Iterator[Piece]:
    """Yields the queries, keys and values of this device's users. The last two have room for 8 heads, and hold one."""
    own_rows = np.split(np.add.reduce(inputs), len(inputs), axis=2)[position]
    heads = own_rows.reshape(1, own_rows.shape[2], QUERY_HEADS + 2, -1)  # 1, user, head, size
    queries, keys, values = np.split(heads, [QUERY_HEADS, QUERY_HEADS + 1], axis=2)
    yield Piece(queries, source="the sum")
    is_first_head = np.arange(QUERY_HEADS)[:, None] == 0
    for output, head in enumerate([keys, values], 1):
        yield Piece(head.repeat(QUERY_HEADS, axis=2), output=output, source="the sum", defined=is_first_head)


def as_rectangles(cores: Sequence[tuple[int, int]]) -> str:
    """Returns some consecutive cores of a grid as ttnn writes them: runs along rows, of which equal ones are joined.

    >>> as_rectangles(list(CoreSet.parse("1,0-3,9"))[8:16])
    '3,2-3,2+1,3-3,4+1,5-1,5'
    """
    runs: list[list[int]] = []
    for x, y in cores:
        if runs and runs[-1][2:] == [x - 1, y]:
            runs[-1][2] = x
        else:
            runs.append([x, y, x, y])
    rectangles = runs[:1]
    for x0, y, x1, _ in runs[1:]:
        left, _, right, bottom = rectangles[-1]
        if (left, right, bottom) == (x0, x1, y - 1):
            rectangles[-1][3] = y
        else:
            rectangles.append([x0, y, x1, y])
    return str(CoreSet.of(rectangles))


def heads_outputs(shape: Sequence[int], num_devices: int, out_memory: Memory) -> list[Tensor]:
    """Declares the queries, keys and values. Each user has a core for each, and they take the grid's cores in turn."""
    users = max(1, shape[-2] // num_devices)
    head_size = max(1, shape[-1] // (QUERY_HEADS + 2))
    cores = list(CoreSet.parse(out_memory.grid)) if out_memory.grid else []
    outputs = []
    for number in range(3):
        own_cores = cores[number * users : (number + 1) * users]
        memory = None
        if own_cores:
            memory = Memory(out_memory.buffer, "height", (QUERY_HEADS, head_size), as_rectangles(own_cores), "row")
        outputs.append(Tensor((shape[0], users, QUERY_HEADS, head_size), memory=memory, spread="different"))
    return outputs


def lacks_cores_for_heads(out_memory: Memory, num_devices: int) -> bool:
    if out_memory.layout != "height" or not out_memory.grid:
        return True
    is_32_high = not out_memory.shard_shape or out_memory.shard_shape[0] == TILE
    return not is_32_high or CoreSet.parse(out_memory.grid).count < 3 * TILE // num_devices


def has_other_sizes(source: TensorSpec, out_memory: Memory, num_devices: int, packet_bytes: int | str) -> bool:
    if not has_shards_32_high(source.memory):
        return False  # ttnn refuses these
    sizes = (
        source.shape,
        source.memory.shard_shape,
        TILE // num_devices,
        usable_packet_bytes(packet_bytes, source.dtype),
    )
    is_llamas = sizes == (_QKV_SHAPE, _QKV_SHARD, _USERS_PER_DEVICE, _HEADS_PACKET_BYTES) and source.dtype == "bfloat16"
    return not (is_llamas and is_in_l1_shards(source, "width", "row_major") and out_memory.buffer == "l1")


LLAMA_RS_CREATE_HEADS = Op(
    "llama_rs_create_heads",
    help=(
        "Each device ends with the queries, keys and values of its own 8 users, from the sum of its row's inputs. It "
        "has only Llama's sizes: 4 devices, and 1,1,32,1280 of row-major bfloat16, in width shards of 32,64. A row is "
        "8 query heads of 128, one of keys and one of values. The `out_` fields are its `qkv_memory_config`: height "
        "shards on 24 or more cores, of which each output takes 8."
    ),
    calls={"async": call_heads},
    ttnn_names={"async": "llama_rs_create_heads"},
    trace_names={"async": ["LlamaReduceScatterCreateHeadsDeviceOperation"]},
    reference=heads_of_sum,
    fields=["dim"],
    # A worker holds a packet from each of the four devices.
    buffers=lambda sub_device: [packet_buffer(4 * _HEADS_PACKET_BYTES // 2 // TILE, sub_device)],
    outputs=heads_outputs,
    semaphores={"async": 1},
    rules=[
        *_RULES,
        invalid(
            "the outputs need out_memory_layout=height, in shards that are 32 high, with three cores for each user",
            when=lacks_cores_for_heads,
        ),
    ],
    findings=[
        on_a_2d_fabric("llama_rs_create_heads"),
        unsafe_call(
            "llama-rs-create-heads-of-other-sizes",
            reason="llama_rs_create_heads has Llama's sizes written into its kernels, and does not check them",
            details=(
                "Any other shape, shards, dtype or layout, two devices, and packets outside 4,096 to 8,191 bytes. "
                "Untested. Its kernels write 8 rows of 128 bytes from each block, to 8 cores, whatever the tensors are."
            ),
            when=[has_other_sizes],
        ),
    ],
    reduces=True,
    honours={"async": ["sub_device"]},
    strategies=_STRATEGIES
    | {
        "mesh": lambda st, machine: row_meshes(st, machine, (4,)),
        "dtype": always("bfloat16"),
        "layout": always("row_major"),
        "shape": always(_QKV_SHAPE),
        "shard_grid": lambda st: st.sampled_from(["0,0-4,3", "3,1-6,5", "1,0-2,4+5,0-6,4"]),
        "out_memory_layout": always("height"),
        "out_shard_grid": lambda st: st.sampled_from(["0,0-7,2", "1,0-3,6+5,0-6,6", "2,1-6,5"]),
    },
)
