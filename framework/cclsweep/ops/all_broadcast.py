"""Every device ends with a list: a copy of each device's input."""

from collections.abc import Iterator, Sequence
from typing import Any

from cclsweep.cases.op import Op, Operands, Tensor
from cclsweep.cases.reference import Array, Piece


def copy_of_each(inputs: Sequence[Array], position: int) -> Iterator[Piece]:
    for source, values in enumerate(inputs):
        yield Piece(values, output=source, source=source)


def call_public(ttnn: Any, operands: Operands) -> Any:
    return ttnn.all_broadcast(operands.tensor, **operands.options())


ALL_BROADCAST = Op(
    "all_broadcast",
    calls={"public": call_public},
    reference=copy_of_each,
    outputs=lambda num_devices: [Tensor(spread="same")] * num_devices,
    honours={"public": ["sub_device"]},
)
