"""all_reduce: every device ends with the sum of the inputs.

The public and the async call are made of other collectives. The buffered call has kernels of its own: each device
multicasts its input into every other's buffer, and the output's cores add up what they receive.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

from cclsweep.cases.cores import CoreSet
from cclsweep.cases.finding import finding
from cclsweep.cases.op import Op, Operands, Tensor
from cclsweep.cases.reference import Array, Piece
from cclsweep.cases.tensors import TILE, Memory, TensorSpec
from cclsweep.machines.machine import Machine
from cclsweep.ops.shared import along_an_axis, is_2d, on_every_link, spans_both_axes, widths_filling
from cclsweep.space.formula import Function
from cclsweep.space.rules import invalid


def call_public(ttnn: Any, operands: Operands) -> Any:
    return ttnn.all_reduce(operands.tensor, **operands.options())


def call_async(ttnn: Any, operands: Operands, cluster_axis: int | str, num_devices: int) -> Any:
    # One overload spans the mesh, and the other needs a cluster axis. They are told apart by this keyword.
    overload = {"num_devices": num_devices} if cluster_axis == "none" else {"mesh_device": operands.tensor.device()}
    return ttnn.experimental.all_reduce_async(
        operands.tensor,
        **overload,
        barrier_semaphores=operands.semaphores[:2],
        rs_global_semaphores=operands.semaphores[2:5],
        ag_global_semaphores=operands.semaphores[5:7],
        math_op=ttnn.ReduceType.Sum,
        **operands.options(),
    )


def call_buffered(ttnn: Any, operands: Operands, mesh: str, fp32_accumulate: bool | str) -> Any:
    # It takes a flag where other calls take a compute config.
    accumulates = None if fp32_accumulate == "auto" else fp32_accumulate
    options = operands.options(compute_kernel_config=None, fp32_dest_acc=accumulates)
    return ttnn.experimental.all_reduce_async(
        operands.tensor,
        operands.buffers[0],
        mesh_device=operands.tensor.device(),
        multi_device_global_semaphore=operands.semaphores[0],
        **on_every_link(ttnn, operands.tensor, along_an_axis(options, mesh)),
    )


def buffers(api: str, shape: Sequence[int], num_devices: int, out_memory: Memory) -> list[Tensor]:
    """Declares the buffered call's `buffer_tensor`, in which each core of the output has its shard of every input."""
    if not is_buffered(api):
        return []
    *outer, rows, columns = (1, *shape)
    shard = out_memory.shard_shape
    stacked = (num_devices * shard[0], *shard[1:]) if shard else None
    memory = Memory(out_memory.buffer, out_memory.layout, stacked, out_memory.grid, out_memory.orientation)
    return [Tensor((num_devices * prod(outer), rows, columns), memory=memory)]


def whole_sum(inputs: Sequence[Array], position: int) -> Piece:
    return Piece(sum(inputs[1:], start=inputs[0]), source="the sum")


def is_buffered(api: str) -> bool:
    return api == "buffered"


def if_buffered(*values: object) -> Function:
    """Returns a strategy that draws from some values for the buffered call, and leaves the other calls as they are."""
    return lambda st, api: st.sampled_from(values) if is_buffered(api) else None


def leaves_too_few_senders(result: TensorSpec, sub_device: str, machine: Machine) -> bool:
    """Returns whether the rectangle round the output's cores may leave fewer other cores than there are links."""
    cores = prod(machine.cores) if sub_device == "none" else CoreSet.parse(sub_device).count
    bounds = CoreSet.parse(result.memory.grid or "0,0-0,0").bounds
    return cores - bounds.width * bounds.height < machine.links_per_cable


ALL_REDUCE = Op(
    "all_reduce",
    help=(
        "Every device ends with the sum of its group's inputs. `api=buffered` is the all_reduce_async that takes a "
        "`buffer_tensor`, which is made to suit the output. It needs an even number of devices along one axis, and an "
        "input and an output of tiles in width shards in L1. With no `num_links` it is given every link."
    ),
    calls={"public": call_public, "async": call_async, "buffered": call_buffered},
    named_only=["buffered"],
    ttnn_names={"buffered": "all_reduce_async"},
    # The other calls are made of other collectives, and a profile lists those.
    trace_names={"buffered": ["AllReduceAsyncDeviceOperation"]},
    reference=whole_sum,
    buffers=buffers,
    outputs=lambda: [Tensor(spread="same")],
    semaphores={"async": 7, "buffered": 1},
    rules=[
        invalid(
            "on a 2D mesh, the buffered call needs a cluster_axis",
            when=[is_buffered, spans_both_axes],
        ),
        invalid(
            "the buffered call needs an even number of devices", when=[is_buffered, lambda num_devices: num_devices % 2]
        ),
        invalid(
            "the buffered call needs its input and its output in width shards",
            when=[
                is_buffered,
                lambda memory_layout, out_memory_layout: {memory_layout, out_memory_layout} != {"width"},
            ],
        ),
    ],
    findings=[
        finding(
            "buffered-all-reduce-has-no-core-to-send-from",
            reason="all_reduce_async with a buffer crashes when its output leaves no core for a sender",
            example=(
                "all_reduce api=buffered mesh=1x2 shape=32,2048 memory_layout=width shard_shape=32,32 "
                "shard_grid=0,0-7,7"
            ),
            seen_on="mock",
            details="It logs a warning, and then reads past the end of its list of senders, where an error is due.",
            matching="^crash: .*SIGSEGV",
            when=[is_buffered, leaves_too_few_senders],
            strict=False,
        ),
    ],
    honours={
        "public": ["sub_device"],
        "async": ["sub_device"],
        "buffered": ["sub_device", "out_dtype", "fp32_accumulate"],
    },
    reduces=True,
    # The data travels twice: in a reduce-scatter, and then in an all-gather.
    bus_factor=lambda devices: 2 * (devices - 1) / devices,
    strategies={
        "cluster_axis": lambda st, api, mesh: st.sampled_from([0, 1]) if is_buffered(api) and is_2d(mesh) else None,
        "shape": lambda st, api, shard_grid: widths_filling(st, shard_grid) if is_buffered(api) else None,
        "dtype": if_buffered("bfloat16", "bfloat8_b", "bfloat4_b", "float32"),
        "layout": if_buffered("tile"),
        "tile": if_buffered((TILE, TILE)),
        "memory_layout": if_buffered("width"),
        "out_memory_layout": if_buffered(None),
        "out_shard_grid": if_buffered(None, None, "0,0-0,0", "5,1-5,1"),
    },
)
