"""Every device ends with the `sender`'s input."""

from collections.abc import Sequence
from typing import Any

from cclsweep.cases.op import Op, Operands, Tensor
from cclsweep.cases.reference import Array, Piece
from cclsweep.ops.point_to_point import SENDER, ends_of
from cclsweep.space.rules import invalid


def sent(inputs: Sequence[Array], position: int, sender: int) -> Piece:
    return Piece(inputs[sender], source=sender % len(inputs))


def call_public(ttnn: Any, operands: Operands, mesh: str, groups: list[list[int]], sender: int) -> Any:
    return ttnn.broadcast(operands.tensor, *ends_of(ttnn, mesh, groups[0], sender), **operands.options())


BROADCAST = Op(
    "broadcast",
    calls={"public": call_public},
    reference=sent,
    fields=[SENDER],
    outputs=lambda: [Tensor(spread="same")],
    rules=[
        invalid(
            "a broadcast has one sender, for which the chips outside its row or column would wait for ever",
            when=lambda mesh: "1" not in mesh.split("x"),
        ),
        invalid(
            "the sender must be a position in the group, or every chip would wait for ever",
            when=lambda sender, num_devices: not -num_devices <= sender < num_devices,
        ),
    ],
    honours={"public": ["sub_device"]},
    bus_factor=lambda _: 1.0,
    strategies={
        "mesh": lambda st, machine: st.sampled_from([f"1x{n}" for n in (2, 3, 4, 8) if n <= len(machine.chips)])
    },
)
