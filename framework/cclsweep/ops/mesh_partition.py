"""mesh_partition: each device keeps its own slice of its own input, along `dim`. Nothing crosses a link."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cclsweep.cases.op import Op, Operands, Tensor, scaled
from cclsweep.cases.reference import Array, Piece
from cclsweep.ops.shared import DIM_DIVIDES


def call_public(ttnn: Any, operands: Operands, dim: int) -> Any:
    return ttnn.mesh_partition(operands.tensor, dim=dim, **operands.options("cluster_axis", "memory_config"))


def own_slice(inputs: Sequence[Array], position: int, dim: int) -> Piece:
    slices = np.split(inputs[position], len(inputs), dim)
    return Piece(slices[position], source="its slice")


def outputs(shape: Sequence[int], dim: int, num_devices: int) -> list[Tensor]:
    return [Tensor(scaled(shape, dim, over=num_devices), spread="different")]


MESH_PARTITION = Op(
    "mesh_partition",
    help="Its slice of its own input, along `dim`. It uses no link, so its bus bandwidth is 0.",
    calls={"public": call_public},
    reference=own_slice,
    fields=["dim"],
    outputs=outputs,
    rules=[DIM_DIVIDES],
    topology="line",
    honours_links=[],
    bus_factor=lambda _: 0.0,
)
