"""Every device ends with the sum of the inputs."""

from collections.abc import Sequence
from typing import Any

from cclsweep.ccl.case import Case
from cclsweep.ccl.op import Array, Op, Operands, Pieces, routing


def whole_sum(inputs: Sequence[Array], position: int) -> Pieces:
    yield 0, 0, 0, None, sum(inputs[1:], inputs[0])


def call_public(ttnn: Any, operands: Operands, case: Case) -> Any:
    return ttnn.all_reduce(operands.tensor, **routing(ttnn, operands, case))


def call_async(ttnn: Any, operands: Operands, case: Case) -> Any:
    # One overload spans the mesh, and the other needs a cluster axis.
    group = {"num_devices": case.num_devices} if case.axis is None else {"mesh_device": operands.tensor.device()}
    return ttnn.experimental.all_reduce_async(
        operands.tensor,
        **group,
        barrier_semaphores=operands.semaphores[:2],
        rs_global_semaphores=operands.semaphores[2:5],
        ag_global_semaphores=operands.semaphores[5:7],
        math_op=ttnn.ReduceType.Sum,
        **routing(ttnn, operands, case),
    )


ALL_REDUCE = Op(
    "all_reduce",
    calls={"public": call_public, "async": call_async},
    reference=whole_sum,
    bus_factor=lambda devices: 2 * (devices - 1) / devices,
    reduces=True,
    uses_dim=False,
    semaphores=7,
)
