"""reduce_scatter: the inputs are summed, and each device keeps its own slice of the sum along `dim`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cclsweep.cases.op import TUNING_NUMBERS, Op, Operands, Tensor, scaled
from cclsweep.cases.reference import Array, Piece
from cclsweep.cases.tensors import TILE, TensorSpec
from cclsweep.ops.shared import DEFAULT_RING_CLOSES, DIM_DIVIDES, rows_and_columns, runs_as_ring

# The largest input with which the public call may take its direct path.
_MOST_DIRECT_BYTES = 512 * 1024
_HONOURED = ("sub_device", "fp32_accumulate", *TUNING_NUMBERS)


def call_public(ttnn: Any, operands: Operands, dim: int) -> Any:
    return ttnn.reduce_scatter(operands.tensor, dim=dim, **operands.options(output_tensor=operands.reused))


def call_async(
    ttnn: Any,
    operands: Operands,
    dim: int,
    rank: int,
    topology: str,
    num_devices: int,
    mesh: str,
    cluster_axis: int | str,
) -> Any:
    reuse = {}
    if operands.reused is not None:
        # ttnn takes the output second, between the buffers that `intermediates` made.
        buffers = [operands.persistent[0], operands.reused]
        if runs_as_ring(topology, num_devices, mesh, cluster_axis) and dim % rank != 0:
            buffers.append(operands.persistent[1])
        reuse["persistent_output_buffers"] = buffers
    return ttnn.experimental.reduce_scatter_minimal_async(
        operands.tensor,
        **reuse,
        dim=dim,
        multi_device_global_semaphore=operands.semaphores[:3],
        barrier_semaphore=operands.semaphores[3],
        **operands.options(),
    )


def intermediates(
    ttnn: Any,
    operands: Operands,
    shape: Sequence[int],
    dim: int,
    topology: str,
    num_devices: int,
    mesh: str,
    cluster_axis: int | str,
    tile: Sequence[int],
) -> Any:
    """Allocates the buffers in which the async call keeps partial sums.

    A ring along any dim but the first has two, which ttnn sizes. Any other call has one.
    """
    tensor = operands.tensor
    is_ring = runs_as_ring(topology, num_devices, mesh, cluster_axis)
    if is_ring and dim % len(shape) != 0:
        allocate = ttnn.experimental.reduce_scatter_minimal_async_create_intermediate_buffer
        return allocate(tensor, dim=dim, **operands.options("topology", "cluster_axis", "compute_kernel_config"))
    # A line has one sum for each direction. The second begins after the first one's padding.
    first = shape[0] + -shape[0] % tile[0] if len(shape) == 2 else shape[0]
    size = ttnn.Shape([first if is_ring else 2 * first, *shape[1:]])
    if tile != (TILE, TILE):
        spec = ttnn.TensorSpec(size, tensor.dtype, tensor.layout, ttnn.BufferType.DRAM, tensor.tile)
        return [ttnn.allocate_tensor_on_device(spec, tensor.device())]
    return [ttnn.allocate_tensor_on_device(size, tensor.dtype, tensor.layout, tensor.device(), ttnn.DRAM_MEMORY_CONFIG)]


def slice_of_sum(inputs: Sequence[Array], position: int, dim: int) -> Piece:
    slices = [np.split(values, len(inputs), dim)[position] for values in inputs]
    return Piece(np.add.reduce(slices), source="the sum")


def outputs(
    shape: Sequence[int], source: TensorSpec, dim: int, num_devices: int, api: str, topology: str, mesh: str
) -> list[Tensor]:
    # A small ring may take a direct path, which leaves its input's tensor_topology on its output.
    is_public_ring = api != "async" and topology != "line" and num_devices != 2
    may_be_direct = is_public_ring and source.payload_bytes <= _most_direct_bytes(mesh, num_devices)
    return [Tensor(scaled(shape, dim, over=num_devices), spread="different" if may_be_direct else dim)]


def _most_direct_bytes(mesh: str, num_devices: int) -> int:
    if num_devices in rows_and_columns(mesh):
        return _MOST_DIRECT_BYTES
    # A whole 2D mesh is reduced in two steps, and the second has a smaller input.
    return _MOST_DIRECT_BYTES * num_devices


REDUCE_SCATTER = Op(
    "reduce_scatter",
    help="Its slice of the sum of the inputs, along `dim`.",
    calls={"public": call_public, "async": call_async},
    ttnn_names={"async": "reduce_scatter_minimal_async"},
    reference=slice_of_sum,
    fields=["dim"],
    outputs=outputs,
    semaphores={"async": 4},
    persistent={"async": intermediates},
    rules=[DIM_DIVIDES, DEFAULT_RING_CLOSES],
    reduces=True,
    honours={"public": _HONOURED, "async": _HONOURED},
)
