"""point_to_point: the `receiver` ends with the `sender`'s input. What the other devices hold is undefined."""

from collections.abc import Sequence
from typing import Any

from cclsweep.cases.op import Op, Operands, Tensor
from cclsweep.cases.reference import Array, Piece
from cclsweep.ops.shared import SENDER, coordinate_of, is_position, position_field
from cclsweep.space.rules import invalid

RECEIVER = position_field("receiver", default=-1)


def call_public(ttnn: Any, operands: Operands, mesh: str, groups: list[list[int]], sender: int, receiver: int) -> Any:
    """Makes one transfer in each group, all into the one output."""
    output = operands.reused
    for group in groups:
        output = ttnn.point_to_point(
            operands.tensor,
            coordinate_of(ttnn, mesh, group, sender),
            coordinate_of(ttnn, mesh, group, receiver),
            **operands.options("topology", output_tensor=output, intermediate_tensor=operands.persistent),
        )
    return output


def intermediate(ttnn: Any, operands: Operands, mesh: str, groups: list[list[int]], sender: int, receiver: int) -> Any:
    """Allocates the buffer that the packets land in."""
    try:
        spec = ttnn._ttnn.operations.point_to_point.p2p_compute_intermediate_tensor_spec(
            operands.tensor,
            coordinate_of(ttnn, mesh, groups[0], sender),
            coordinate_of(ttnn, mesh, groups[0], receiver),
            operands.options("topology").get("topology", ttnn.Topology.Linear),
        )
    except (AttributeError, TypeError):
        return None  # the name is private, and without a buffer of ours each call makes its own
    return ttnn.allocate_tensor_on_device(spec, operands.tensor.device())


def delivered(inputs: Sequence[Array], position: int, sender: int, receiver: int) -> Piece:
    is_receiver = position == receiver % len(inputs)
    return Piece(inputs[sender], source=sender % len(inputs), defined=is_receiver)


def has_end_outside_group(sender: int, receiver: int, num_devices: int) -> bool:
    return not (is_position(sender, num_devices) and is_position(receiver, num_devices))


POINT_TO_POINT = Op(
    "point_to_point",
    help="The `sender`'s input, on the `receiver`.",
    calls={"public": call_public},
    reference=delivered,
    fields=[SENDER, RECEIVER],
    outputs=lambda: [Tensor(spread="different")],
    persistent={"public": intermediate},
    rules=[
        invalid("the sender and the receiver must be positions in the group", when=has_end_outside_group),
        invalid(
            "point_to_point's output always has its input's memory config",
            when=lambda source, result: source.memory != result.memory,
        ),
    ],
    honours_links=[],
    bus_factor=lambda _: 1.0,
)
