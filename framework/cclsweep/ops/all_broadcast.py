"""all_broadcast: every device ends with a list of tensors, which are copies of all the inputs."""

from collections.abc import Iterator, Sequence
from typing import Any

from cclsweep.cases.op import Op, Operands, Tensor
from cclsweep.cases.reference import Array, Piece


def call_public(ttnn: Any, operands: Operands) -> Any:
    return ttnn.all_broadcast(operands.tensor, **operands.options())


def copy_of_each_input(inputs: Sequence[Array], position: int) -> Iterator[Piece]:
    for source, values in enumerate(inputs):
        yield Piece(values, output=source, source=source)


ALL_BROADCAST = Op(
    "all_broadcast",
    help="A list of all the inputs.",
    calls={"public": call_public},
    reference=copy_of_each_input,
    outputs=lambda num_devices: [Tensor(spread="same")] * num_devices,
    honours={"public": ["sub_device"]},
)
