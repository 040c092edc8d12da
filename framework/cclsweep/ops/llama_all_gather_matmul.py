"""llama_all_gather_matmul, which gathers a decode step's row of tiles from four devices and multiplies it by a weight.

Four receiving cores each take one device's input, and multicast it to the 6x10 cores that ttnn names. The matmul runs
on those of them that hold the weight's width shards, and each keeps its columns of the product. So the weight lies as
the output does.

The product is compared exactly, with the data of fused_matmul.py.
"""

from collections.abc import Iterator, Sequence
from math import ceil, prod
from types import ModuleType
from typing import Any

import numpy as np

from cclsweep.cases.case import Case
from cclsweep.cases.cores import CoreSet
from cclsweep.cases.finding import finding, unsafe_call, wrong_data
from cclsweep.cases.op import Op, Operands, Tensor, scaled
from cclsweep.cases.reference import Array, Piece
from cclsweep.cases.tensors import TILE, Memory, Shape
from cclsweep.machines.machine import Machine
from cclsweep.ops.fused_matmul import signs, sparse_weights
from cclsweep.ops.matmul_settings import compute_config
from cclsweep.ops.shared import ALWAYS_THE_LAST_DIM, HAS_AN_AXIS, axis_of
from cclsweep.space.rules import invalid

# These two are fixed in ttnn.
_DEVICES = 4
_MULTICAST_CORES = "1,0-6,9"
# Llama's matmul leaves this column free. They reach the last row, so that a chip which lacks it is told by them.
_RECEIVERS = "3,6-3,9"
_DTYPES = ("bfloat16", "bfloat8_b", "float32")
# Each of those dtypes holds the whole numbers up to this one.
_LARGEST_SUM = 127


def _rows(shape: Shape) -> int:
    """Returns the height of the input, in whole tiles."""
    return TILE * ceil(prod(shape[:-1]) / TILE)


def _product_memory(shape: Shape, out_features: int, out_memory: Memory) -> Memory:
    if out_memory.shard_shape or not out_memory.grid:
        return out_memory
    tiles_per_core = ceil(out_features / TILE / CoreSet.parse(out_memory.grid).count)
    shard = (_rows(shape), TILE * tiles_per_core)
    return Memory(out_memory.buffer, out_memory.layout, shard, out_memory.grid, out_memory.orientation)


def _columns_per_core(shape: Shape, out_features: int, out_memory: Memory) -> int:
    shard = _product_memory(shape, out_features, out_memory).shard_shape
    return shard[-1] if shard else TILE


def call(
    ttnn: Any,
    operands: Operands,
    mesh: str,
    cluster_axis: int | str,
    shape: Shape,
    out_features: int,
    out_memory: Memory,
    math_fidelity: str,
    fp32_accumulate: bool | str,
    packer_l1_acc: bool | str,
) -> Any:
    tensor, weight = operands.inputs
    gathered = operands.buffers[0]
    device = tensor.device()
    per_core_n = ceil(_columns_per_core(shape, out_features, out_memory) / TILE)
    program = ttnn.MatmulMultiCoreReuseMultiCast1DProgramConfig(
        compute_with_storage_grid_size=device.compute_with_storage_grid_size(),
        in0_block_w=ceil(shape[-1] / TILE),
        out_subblock_h=1,
        out_subblock_w=max(tiles for tiles in range(1, 5) if per_core_n % tiles == 0),
        per_core_M=_rows(shape) // TILE,
        per_core_N=per_core_n,
        fuse_batch=True,
        mcast_in0=False,
        gather_in0=True,
    )
    compute = compute_config(ttnn, math_fidelity, fp32_accumulate, packer_l1_acc)
    return ttnn.experimental.llama_all_gather_matmul_async(
        tensor,
        weight,
        gathered,
        dim=3,
        cluster_axis=axis_of(mesh, cluster_axis),
        mesh_device=device,
        multi_device_global_semaphore=operands.semaphores[0],
        ag_memory_config=gathered.memory_config(),
        mm_memory_config=operands.memory_configs[0],
        program_config=program,
        **operands.options("num_links", "topology", "subdevice_id", "dtype", compute_kernel_config=compute),
    )


def reference(inputs: Sequence[Array], weights: Sequence[Array], position: int) -> Piece:
    return Piece(np.concatenate(inputs, axis=-1) @ weights[position], source="the product")


def inputs(
    shape: Shape, num_devices: int, out_features: int, out_memory: Memory, weight_dtype: str | None
) -> list[Tensor]:
    rows = shape[-1] * num_devices
    memory = out_memory
    if memory.grid:
        shard = (TILE * ceil(rows / TILE), _columns_per_core(shape, out_features, out_memory))
        memory = Memory("l1", "width", shard, memory.grid, memory.orientation)
    weight = Tensor((1, 1, rows, out_features), dtype=weight_dtype, memory=memory, data=sparse_weights(_LARGEST_SUM))
    return [Tensor(data=signs), weight]


def buffers(shape: Shape, num_devices: int) -> list[Tensor]:
    memory = Memory("l1", "width", None, _RECEIVERS, "row")
    return [Tensor(scaled(shape, -1, times=num_devices), memory=memory)]


def outputs(shape: Shape, out_features: int, out_memory: Memory) -> list[Tensor]:
    memory = _product_memory(shape, out_features, out_memory)
    return [Tensor((*shape[:-1], out_features), memory=memory, spread="different")]


def _is_read_out_of_order(shape: Shape, memory: Memory) -> bool:
    """Returns whether the input's tiles, taken shard by shard along the rows of cores, are not in their own order."""
    if not (memory.grid and memory.shard_shape) or memory.shard_shape[-1] >= shape[-1]:
        return False
    cores = CoreSet.parse(memory.grid)
    return _rows(shape) > TILE or list(cores.in_order(memory.orientation)) != list(cores)


def _tiles_as_stored(case: Case, members: Sequence[Sequence[Array]], group: Sequence[int]) -> Iterator[list[Piece]]:
    """Predicts the product of inputs whose tiles are taken in the order in which they lie."""
    memory = case.source.memory
    cores = CoreSet.parse(str(memory.grid))
    shard_numbers = [list(cores.in_order(memory.orientation)).index(core) for core in cores]
    down, across = (size // TILE for size in case.source.shape[-2:])

    def misread(values: Array) -> Array:
        shards = values.reshape(down, TILE, cores.count, -1, TILE)[:, :, shard_numbers]
        tiles = shards.transpose(2, 0, 3, 1, 4).reshape(down, across, TILE, TILE)
        return tiles.transpose(0, 2, 1, 3).reshape(values.shape)

    inputs, weights = members
    for position in range(len(group)):
        yield [reference([misread(values) for values in inputs], weights, position)]


def _fills_its_shards(shape: Shape, shard_shape: Shape, shard_grid: str) -> bool:
    is_one_matrix = shape[:-2] == (1, 1) and shape[-2] % TILE == 0
    return is_one_matrix and shape[-1] == shard_shape[-1] * CoreSet.parse(shard_grid).count


def _lies_within(grid: str, other: str) -> list[bool]:
    """Returns, for each core of a grid, whether another has it too."""
    return [core in CoreSet.parse(other) for core in CoreSet.parse(grid)]


_FINDINGS = [
    finding(
        "llama-gather-matmul-pads-its-rows",
        reason="llama_all_gather_matmul gives a product whose height is padded to whole tiles",
        example="llama_all_gather_matmul mesh=1x4 shape=1,1,8,32 memory_layout=width shard_shape=32,32 "
        "shard_grid=1,0-1,0",
        seen_on="both",
        details="It takes the product's shape from a tensor that it makes of the input's padded shape.",
        matching=r"wrong shape on device 0: asked for 1,1,\d+,(?P<columns>\d+), got 1,1,\d+,(?P=columns)\b",
        when=[lambda shape, rank: rank == 4 and shape[2] % TILE],
    ),
    wrong_data(
        "llama-gather-matmul-reads-shard-by-shard",
        reason="llama_all_gather_matmul shuffles an input whose shards are more than a tile high, or in column order",
        example="llama_all_gather_matmul mesh=1x4 shape=1,1,64,64 memory_layout=width shard_shape=64,32 "
        "shard_grid=1,0-2,0 --machine=galaxy",
        details="Its reader joins the shards end to end, along the rows of cores, and takes that for the tensor.",
        when=[_is_read_out_of_order, _fills_its_shards],
        predictor=_tiles_as_stored,
    ),
    unsafe_call(
        "llama-gather-matmul-beyond-its-multicast",
        reason=f"llama_all_gather_matmul waits for ever on a core outside {_MULTICAST_CORES}",
        details="From the program factory: the input and its signals go only to those cores, whichever multiply.",
        when=[lambda out_memory: out_memory.grid and not all(_lies_within(out_memory.grid, _MULTICAST_CORES))],
    ),
    unsafe_call(
        "llama-gather-matmul-on-a-2d-fabric",
        reason="llama_all_gather_matmul has no route on a 2D fabric",
        details="From its writer: the packets give only a count of hops, as those of `fused_rms_minimal` do.",
        when=[lambda fabric: fabric.startswith("2d")],
    ),
]


def _meshes(st: ModuleType, machine: Machine) -> object:
    rows, columns = machine.shape
    return st.sampled_from(["1x4", f"{rows}x{columns}"] if columns == _DEVICES else ["1x4"])


def _shapes(st: ModuleType) -> object:
    widths = st.integers(1, 8).map(lambda tiles: tiles * TILE)
    return st.tuples(st.just(1), st.just(1), st.sampled_from([32, 32, 32, 8]), widths)


LLAMA_ALL_GATHER_MATMUL = Op(
    "llama_all_gather_matmul",
    help="Each device ends with the gathered input times its own weight. It takes groups of four chips that have ten "
    "rows of cores besides those that dispatch takes. "
    f"The tensors are in width shards in L1: the output's within {_MULTICAST_CORES}, and off "
    f"{_RECEIVERS}. The weight is in L1 too, and comes from no prefetcher. A profile does not record the output's "
    "shards, so import a model's call from its tracer.",
    calls={"async": call},
    trace_names={"async": ["LlamaAllGatherMatmulAsyncDeviceOperation"]},
    reference=reference,
    fields=["out_features", "weight_dtype", "math_fidelity", "packer_l1_acc"],
    inputs=inputs,
    buffers=buffers,
    outputs=outputs,
    semaphores={"async": 1},
    rules=[
        ALWAYS_THE_LAST_DIM,
        HAS_AN_AXIS,
        invalid("the call cannot be given topology=auto", when=lambda topology: topology == "auto"),
        invalid("a group must have four devices", when=lambda num_devices: num_devices != _DEVICES),
        invalid("the input must have a shape of rank 4", when=lambda rank: rank != 4),
        invalid("the call cannot be given a batch", when=lambda shape: shape[:2] != (1, 1)),
        invalid("a matmul needs tiles", when=lambda layout: layout != "tile"),
        invalid("the call cannot be given tiles other than 32,32", when=lambda tile: tile != (TILE, TILE)),
        invalid("a row of the input must be whole tiles", when=lambda shape: shape[-1] % TILE),
        invalid(
            "the dtypes must be bfloat16, bfloat8_b or float32",
            when=lambda dtype, out_dtype: dtype not in _DTYPES or out_dtype not in _DTYPES,
        ),
        invalid(
            "the input and the output must be in width shards in L1",
            when=lambda memory, out_memory: any(each[:2] != ("l1", "width") for each in (memory, out_memory)),
        ),
        invalid(
            f"the output's shards must leave {_RECEIVERS} for the gather",
            when=lambda out_memory: any(_lies_within(out_memory.grid, _RECEIVERS)),
        ),
    ],
    findings=_FINDINGS,
    default_links=1,
    honours={"async": ["sub_device", "out_dtype", "fp32_accumulate"]},
    strategies={
        "mesh": _meshes,
        "cluster_axis": lambda st, mesh: st.just("none" if mesh == "1x4" else 1),
        "shape": _shapes,
        "dtype": lambda st: st.sampled_from(_DTYPES),
        "layout": lambda st: st.just("tile"),
        "tile": lambda st: st.just((TILE, TILE)),
        "memory_layout": lambda st: st.just("width"),
        "orientation": lambda st: st.just("row"),
        "out_memory_layout": lambda st: st.none(),
        "out_shard_grid": lambda st: st.sampled_from(["1,0-1,0", "1,0-2,1", "5,3-6,5", "1,0-2,0+5,0-6,1"]),
        "sub_device": lambda st: st.just("none"),
        "data": lambda st: st.just("exact"),
    },
)
