"""The inputs are summed, and each device keeps its own slice of the sum along `dim`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cclsweep.ccl.op import Op
from cclsweep.ccl.operands import Operands, Tensor, scaled
from cclsweep.ccl.reference import Array, Piece
from cclsweep.space.rules import invalid


def slice_of_sum(inputs: Sequence[Array], position: int, dim: int) -> Piece:
    return Piece(np.add.reduce([np.split(values, len(inputs), dim)[position] for values in inputs]), source="the sum")


def call_public(ttnn: Any, operands: Operands, dim: int) -> Any:
    return ttnn.reduce_scatter(operands.tensor, dim=dim, **operands.options(output_tensor=operands.reused))


def call_async(ttnn: Any, operands: Operands, dim: int) -> Any:
    return ttnn.experimental.reduce_scatter_minimal_async(
        operands.tensor,
        dim=dim,
        multi_device_global_semaphore=operands.semaphores[:3],
        barrier_semaphore=operands.semaphores[3],
        **operands.options(),
    )


REDUCE_SCATTER = Op(
    "reduce_scatter",
    calls={"public": call_public, "async": call_async},
    reference=slice_of_sum,
    fields=["dim"],
    outputs=lambda shape, dim, num_devices: [Tensor(scaled(shape, dim, over=num_devices))],
    semaphores={"async": 4},
    rules=[
        invalid(
            "the size of the dim must divide by the number of devices",
            when=lambda shape, dim, num_devices: shape[dim] % num_devices,
        )
    ],
    reduces=True,
)
