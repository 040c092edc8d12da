"""The `receiver` ends with the `sender`'s input. What the other devices hold is undefined."""

from collections.abc import Sequence
from typing import Any

from cclsweep.cases.field import Field
from cclsweep.cases.op import Op, Operands, Tensor
from cclsweep.cases.reference import Array, Piece
from cclsweep.space.rules import invalid

# These are positions in the group, which may be counted from its end.
SENDER, RECEIVER = (
    Field(
        name,
        default=default,
        choices=range(-4096, 4097),
        strategy=lambda st, num_devices: st.integers(0, num_devices - 1),
        simpler=lambda _, default=default: [default],
    )
    for name, default in (("sender", 0), ("receiver", -1))
)


def delivered(inputs: Sequence[Array], position: int, sender: int, receiver: int) -> Piece:
    return Piece(inputs[sender], source=sender % len(inputs), defined=position == receiver % len(inputs))


def ends_of(ttnn: Any, mesh: str, group: list[int], *positions: int) -> list[Any]:
    """Returns the coordinates of positions in a group. One past the end is passed on, for ttnn to refuse."""
    devices = (group[at] if -len(group) <= at < len(group) else abs(at) for at in positions)
    return [ttnn.MeshCoordinate(*divmod(device, int(mesh.partition("x")[2]))) for device in devices]


def call_public(ttnn: Any, operands: Operands, mesh: str, groups: list[list[int]], sender: int, receiver: int) -> Any:
    """Makes one transfer in each group, all into the one output."""
    output = operands.reused
    for group in groups:
        ends = ends_of(ttnn, mesh, group, sender, receiver)
        options = operands.options("topology", output_tensor=output, intermediate_tensor=operands.persistent)
        output = ttnn.point_to_point(operands.tensor, *ends, **options)
    return output


def intermediate(ttnn: Any, operands: Operands, mesh: str, groups: list[list[int]], sender: int, receiver: int) -> Any:
    """Returns the buffer that the packets land in."""
    ends, topology = ends_of(ttnn, mesh, groups[0], sender, receiver), operands.options("topology")
    spec = ttnn._ttnn.operations.point_to_point.p2p_compute_intermediate_tensor_spec(
        operands.tensor, *ends, topology.get("topology", ttnn.Topology.Linear)
    )
    return ttnn.allocate_tensor_on_device(spec, operands.tensor.device())


POINT_TO_POINT = Op(
    "point_to_point",
    calls={"public": call_public},
    reference=delivered,
    fields=[SENDER, RECEIVER],
    outputs=lambda: [Tensor(spread="different")],
    persistent={"public": intermediate},
    rules=[
        invalid(
            "the sender and the receiver must be positions in the group",
            when=lambda sender, receiver, num_devices: any(
                not -num_devices <= position < num_devices for position in (sender, receiver)
            ),
        ),
        invalid(
            "point_to_point's output always has its input's memory config",
            when=lambda source, result: source.memory != result.memory,
        ),
    ],
    honours_links=[],
    bus_factor=lambda _: 1.0,
)
