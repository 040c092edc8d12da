"""Every device ends with a list: a copy of each device's input."""

from collections.abc import Sequence
from typing import Any

from cclsweep.ccl.case import Case
from cclsweep.ccl.op import Array, Op, Operands, Pieces, routing


def copy_of_each(inputs: Sequence[Array], position: int) -> Pieces:
    for source, values in enumerate(inputs):
        yield source, 0, 0, source, values


def call_public(ttnn: Any, operands: Operands, case: Case) -> Any:
    return ttnn.all_broadcast(operands.tensor, **routing(ttnn, operands, case))


ALL_BROADCAST = Op(
    "all_broadcast",
    calls={"public": call_public},
    reference=copy_of_each,
    uses_dim=False,
    output_per_device=True,
)
