"""all_gather_concat: the gather after Llama's attention, which also joins each user's heads into one row.

    input    1, 8 users, heads, 128     row major, in height shards: a core for each user
    buffer   1, 32 users, heads, 128    the same, gathered from a row of 4 devices
    output   1, 1, 32 users, 1024       tiles, in width shards: a core for each half of a head

The input may have more than 8 heads, since a model's is padded to a tile's 32. The rest are dropped.

Its factory and its kernels name their cores, which are Llama's on a Wormhole Galaxy. ttnn checks only the input's.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from cclsweep.cases.cores import CoreSet
from cclsweep.cases.finding import unsafe_call
from cclsweep.cases.op import Op, Operands, Tensor
from cclsweep.cases.reference import Array, Piece
from cclsweep.cases.tensors import TILE, Memory, TensorSpec
from cclsweep.machines.machine import Machine
from cclsweep.ops.shared import HAS_AN_AXIS, along_an_axis, always, is_in_l1_shards, on_every_link
from cclsweep.space.rules import invalid

HEADS = 8
_HEAD_SIZE = 128
_USERS_PER_DEVICE = 8
_DEVICES = 4
_INPUT_CORES = "1,0-3,1+1,2-2,2"
# The writer signals these, in whatever order the output's shards lie on them.
_OUTPUT_CORES = "5,0-6,2+5,4-6,7+5,9-6,9"
_OUTPUT_SHARD = (TILE, _HEAD_SIZE // 2)
_BUFFER_CORES = "0,0-3,7"


def call(ttnn: Any, operands: Operands, mesh: str, dim: int) -> Any:
    return ttnn.experimental.all_gather_concat(
        operands.tensor,
        operands.buffers[0],
        dim=dim,
        mesh_device=operands.tensor.device(),
        multi_device_global_semaphore=operands.semaphores[0],
        num_heads=HEADS,
        **on_every_link(ttnn, operands.tensor, along_an_axis(operands.options(), mesh)),
    )


def joined_heads(inputs: Sequence[Array], position: int) -> Iterator[Piece]:
    for source, values in enumerate(inputs):
        users = values.shape[1]
        yield Piece(values[:, :, :HEADS].reshape(1, 1, users, -1), dim=2, start=source * users, source=source)


def buffers(shape: Sequence[int]) -> list[Tensor]:
    *_, heads, head_size = (1, *shape)
    shards = Memory("l1", "height", (heads, head_size), _BUFFER_CORES, "row")
    return [Tensor((1, _DEVICES * _USERS_PER_DEVICE, heads, head_size), layout="row_major", memory=shards)]


def outputs(shape: Sequence[int]) -> list[Tensor]:
    # It has no spread, since ttnn gives it the label of the input and the buffer, which says that the devices differ.
    return [Tensor((1, 1, _DEVICES * _USERS_PER_DEVICE, HEADS * shape[-1]), layout="tile")]


def has_its_shape(shape: Sequence[int]) -> bool:
    return len(shape) == 4 and (shape[0], shape[1], shape[3]) == (1, _USERS_PER_DEVICE, _HEAD_SIZE)


def is_on_its_cores(memory: Memory) -> bool:
    rectangles = CoreSet.parse(memory.grid).rectangles if memory.grid else ()
    return memory.layout == "height" and rectangles[:2] == CoreSet.parse(_INPUT_CORES).rectangles


def is_as_llama_has_it(source: TensorSpec, result: TensorSpec, num_devices: int, machine: Machine) -> bool:
    heads = source.shape[2]
    has_a_core_per_user = source.memory == Memory("l1", "height", (heads, _HEAD_SIZE), source.memory.grid, "row")
    is_input_right = is_in_l1_shards(source, "height", "row_major") and has_a_core_per_user and heads >= HEADS

    # The factory puts kernels on as many of the output's rectangles as it expects cores.
    signalled = CoreSet.parse(_OUTPUT_CORES)
    rectangles = CoreSet.parse(result.memory.grid).rectangles if result.memory.grid else ()
    working = {core for rectangle in rectangles[: signalled.count] for core in CoreSet.of([rectangle])}
    is_output_right = (
        is_in_l1_shards(result, "width", "tile")
        and result.memory.shard_shape == _OUTPUT_SHARD
        and working == set(signalled)
    )
    is_machine_right = num_devices == _DEVICES and machine.arch.name == "wormhole_b0"
    return is_input_right and is_output_right and is_machine_right and source.dtype == "bfloat16"


ALL_GATHER_CONCAT = Op(
    "all_gather_concat",
    help=(
        "Every device ends with a row for each of its group's 32 users, which is that user's 8 heads side by side. It "
        "has only Llama's sizes and cores, and so needs 4 chips of a Wormhole Galaxy. Where dispatch takes the last "
        "row of cores, and not a column as it does for Llama, it is `unsupported`. The input is 1,8,heads,128 of "
        f"row-major bfloat16, in height shards on {_INPUT_CORES}. The output is in width shards of 32,64, on "
        f"{_OUTPUT_CORES} in any order. It needs `dim=1`, and with no `num_links` it is given every link. "
        "ttnn does not label the output as replicated, and that is not checked."
    ),
    calls={"async": call},
    ttnn_names={"async": "all_gather_concat"},
    trace_names={"async": ["AllGatherConcatDeviceOperation"]},
    reference=joined_heads,
    fields=["dim"],
    buffers=buffers,
    outputs=outputs,
    semaphores={"async": 1},
    rules=[
        HAS_AN_AXIS,
        invalid("it gathers the users, so it needs dim=1", when=lambda dim: dim not in (1, -3)),
        invalid("the shape must be 1,8,heads,128", when=lambda shape: not has_its_shape(shape)),
        invalid(
            f"the input must be in height shards on {_INPUT_CORES}", when=lambda memory: not is_on_its_cores(memory)
        ),
        invalid("the output must be sharded", when=lambda out_memory: not out_memory.grid),
    ],
    findings=[
        unsafe_call(
            "all-gather-concat-of-other-tensors",
            reason="all_gather_concat has Llama's sizes and a Wormhole's cores written into it, unchecked",
            details=(
                "Any other group, dtype, layout or shards, any other cores for the output, Blackhole, and a 2D "
                "fabric. Untested. Its writer signals 16 fixed cores and routes by a count of hops, and its reader "
                "has the NoC addresses that the input's cores have on a Wormhole."
            ),
            when=[
                lambda shape, memory: has_its_shape(shape) and is_on_its_cores(memory),
                lambda source, result, num_devices, machine, placement: (
                    placement.is_2d or not is_as_llama_has_it(source, result, num_devices, machine)
                ),
            ],
        ),
    ],
    honours={"async": ["sub_device"]},
    strategies={
        "mesh": lambda st, machine: st.sampled_from(["1x4", "4x1"] if len(machine.chips) >= _DEVICES else ["1x2"]),
        "cluster_axis": always("none"),
        "dim": always(1),
        "fabric": always(None),
        "shape": lambda st: st.tuples(
            st.just(1), st.just(_USERS_PER_DEVICE), st.integers(HEADS, TILE), st.just(_HEAD_SIZE)
        ),
        "dtype": always("bfloat16"),
        "layout": always("row_major"),
        "memory_layout": always("height"),
        "shard_grid": always(_INPUT_CORES),
        "orientation": always("row"),
        "out_memory_layout": always("width"),
        "out_shard_grid": always(_OUTPUT_CORES),
        "sub_device": always("none"),
    },
)
