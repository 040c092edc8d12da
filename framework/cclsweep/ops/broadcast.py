"""broadcast: every device ends with the `sender`'s input."""

from collections.abc import Sequence
from typing import Any

from cclsweep.cases.op import Op, Operands, Tensor
from cclsweep.cases.reference import Array, Piece
from cclsweep.ops.shared import SENDER, coordinate_of, is_2d, is_position, single_rows
from cclsweep.space.rules import invalid


def call_public(ttnn: Any, operands: Operands, mesh: str, groups: list[list[int]], sender: int) -> Any:
    sender_coordinate = coordinate_of(ttnn, mesh, groups[0], sender)
    return ttnn.broadcast(operands.tensor, sender_coordinate, **operands.options())


def senders_input(inputs: Sequence[Array], position: int, sender: int) -> Piece:
    return Piece(inputs[sender], source=sender % len(inputs))


BROADCAST = Op(
    "broadcast",
    help="The `sender`'s input. There is one sender, so the mesh is one row or one column.",
    calls={"public": call_public},
    reference=senders_input,
    fields=[SENDER],
    outputs=lambda: [Tensor(spread="same")],
    rules=[
        invalid(
            "a broadcast has one sender, for which the chips outside its row or column would wait for ever",
            when=is_2d,
        ),
        invalid(
            "the sender must be a position in the group, or every chip would wait for ever",
            when=lambda sender, num_devices: not is_position(sender, num_devices),
        ),
    ],
    honours={"public": ["sub_device"]},
    bus_factor=lambda _: 1.0,
    strategies={"mesh": lambda st, machine: single_rows(st, machine, lengths=(2, 3, 4, 8))},
)
