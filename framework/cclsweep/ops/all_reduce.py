"""all_reduce: every device ends with the sum of the inputs."""

from collections.abc import Sequence
from typing import Any

from cclsweep.cases.op import Op, Operands, Tensor
from cclsweep.cases.reference import Array, Piece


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


def whole_sum(inputs: Sequence[Array], position: int) -> Piece:
    return Piece(sum(inputs[1:], start=inputs[0]), source="the sum")


ALL_REDUCE = Op(
    "all_reduce",
    calls={"public": call_public, "async": call_async},
    reference=whole_sum,
    outputs=lambda: [Tensor(spread="same")],
    semaphores={"async": 7},
    honours={"public": ["sub_device"], "async": ["sub_device"]},
    reduces=True,
    # The data travels twice: in a reduce-scatter, and then in an all-gather.
    bus_factor=lambda devices: 2 * (devices - 1) / devices,
)
