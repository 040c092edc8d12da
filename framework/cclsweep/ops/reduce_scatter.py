"""The inputs are summed, and each device keeps its own slice of the sum along `dim`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cclsweep.cases.op import TUNING_NUMBERS, Op, Operands, Tensor, scaled
from cclsweep.cases.reference import Array, Piece
from cclsweep.ops.all_gather import RING_UNLESS_TOLD
from cclsweep.space.rules import invalid

_MOST_DIRECT_BYTES = 512 * 1024


def slice_of_sum(inputs: Sequence[Array], position: int, dim: int) -> Piece:
    return Piece(np.add.reduce([np.split(values, len(inputs), dim)[position] for values in inputs]), source="the sum")


def outputs(
    shape: Sequence[int], source: Any, dim: int, num_devices: int, api: str, topology: str, mesh: str
) -> list[Tensor]:
    # A small ring may take a direct path, which leaves its input's tensor_topology on its output. A whole 2D mesh is
    # reduced in two steps, and the second has a smaller input.
    in_one_step = str(num_devices) in mesh.split("x")
    is_small = source.payload_bytes <= _MOST_DIRECT_BYTES * (1 if in_one_step else num_devices)
    is_labelled = api == "async" or topology == "line" or num_devices == 2 or not is_small
    return [Tensor(scaled(shape, dim, over=num_devices), spread=dim if is_labelled else "different")]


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
    kept = {}
    if operands.reused is not None:
        is_staged = is_ring(topology, num_devices, mesh, cluster_axis) and dim % rank
        last = [operands.persistent[1]] if is_staged else []
        kept = {"persistent_output_buffers": [operands.persistent[0], operands.reused, *last]}
    return ttnn.experimental.reduce_scatter_minimal_async(
        operands.tensor,
        **kept,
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
) -> Any:
    """Returns the buffers in which the async call keeps partial sums. A line has one sum for each direction."""
    tensor, ring = operands.tensor, is_ring(topology, num_devices, mesh, cluster_axis)
    if ring and dim % len(shape):
        make = ttnn.experimental.reduce_scatter_minimal_async_create_intermediate_buffer
        return make(tensor, dim=dim, **operands.options("topology", "cluster_axis"))
    size = ttnn.Shape(list(scaled(shape, 0, times=1 if ring else 2)))
    return [ttnn.allocate_tensor_on_device(size, tensor.dtype, tensor.layout, tensor.device(), ttnn.DRAM_MEMORY_CONFIG)]


def is_ring(topology: str, num_devices: int, mesh: str, cluster_axis: int | str) -> bool:
    """Returns whether an async call runs as a ring. ttnn makes a line of two chips, and of a 2D mesh with no axis."""
    sides = mesh.split("x")
    return topology != "line" and num_devices > 2 and (cluster_axis != "none" or "2" not in sides)


DIM_DIVIDES = invalid(
    "the size of the dim must divide by the number of devices",
    when=lambda shape, dim, num_devices: shape[dim] % num_devices,
)
REDUCE_SCATTER = Op(
    "reduce_scatter",
    calls={"public": call_public, "async": call_async},
    reference=slice_of_sum,
    fields=["dim"],
    outputs=outputs,
    semaphores={"async": 4},
    persistent={"async": intermediates},
    rules=[DIM_DIVIDES, RING_UNLESS_TOLD],
    reduces=True,
    honours={api: ["sub_device", *TUNING_NUMBERS] for api in ("public", "async")},
)
