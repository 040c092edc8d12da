"""The `receiver` ends with the `sender`'s input. What the other devices hold is undefined."""

from collections.abc import Sequence
from typing import Any

from cclsweep.ccl.case import Case
from cclsweep.ccl.op import Array, Op, Operands, Pieces, given, topology_of
from cclsweep.ccl.tensors import TensorSpec
from cclsweep.space.rules import Stage, check


def delivered(inputs: Sequence[Array], position: int, sender: int, receiver: int) -> Pieces:
    if position == receiver % len(inputs):
        yield 0, 0, 0, sender % len(inputs), inputs[sender]


def call_public(ttnn: Any, operands: Operands, case: Case) -> Any:
    """One transfer in each group, all into the one output."""
    output = operands.reused
    for group in case.groups:
        # A position past the end is passed on, for ttnn to refuse.
        ends = (group[at] if -len(group) <= at < len(group) else abs(at) for at in (case.sender, case.receiver))
        sender, receiver = (ttnn.MeshCoordinate(*divmod(device, case.placement.mesh[1])) for device in ends)
        options = given(topology=topology_of(ttnn, case), output_tensor=output)
        output = ttnn.point_to_point(operands.tensor, sender, receiver, **options)
    return output


def ends_in_group(sender: int, receiver: int, num_devices: int) -> str | None:
    inside = all(-num_devices <= position < num_devices for position in (sender, receiver))
    return None if inside else "the sender and the receiver must be positions in the group"


def keeps_memory(source: TensorSpec, result: TensorSpec) -> str | None:
    return None if source.memory == result.memory else "point_to_point's output always has its input's memory config"


POINT_TO_POINT = Op(
    "point_to_point",
    calls={"public": call_public},
    reference=delivered,
    bus_factor=lambda _: 1.0,
    rules=[check(Stage.MALFORMED, ends_in_group), check(Stage.MALFORMED, keeps_memory)],
    honours_links=(),
    uses_dim=False,
    own_fields=("sender", "receiver"),
)
