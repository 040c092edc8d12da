"""slice_reshard: the inputs are parts of one tensor along dim 0. A slice of that tensor is shared out again, evenly.

A video decoder uses it to drop the frames that padding has added. The slice starts at `output_dim_offset`, and has
`output_dim_shape` frames over the whole group. Any that lie past the end of the tensor are zeros.
"""

from collections.abc import Iterator, Sequence
from math import prod
from types import ModuleType
from typing import Any

import numpy as np

from cclsweep.cases.field import Field
from cclsweep.cases.finding import finding, unsafe_call
from cclsweep.cases.op import Op, Operands, Tensor
from cclsweep.cases.reference import Array, Piece
from cclsweep.cases.tensors import Shape, TensorSpec
from cclsweep.errors import SweepError
from cclsweep.machines.machine import Machine
from cclsweep.ops import sticks
from cclsweep.ops.shared import HAS_AN_AXIS, axis_of, named_axes
from cclsweep.space.rules import invalid


def slice_lengths(st: ModuleType, shape: Shape, num_devices: int) -> object:
    frames = shape[0]
    return st.integers(max(1, frames - 1), frames + 1).map(lambda each: each * num_devices)


OUTPUT_DIM_OFFSET = Field(
    "output_dim_offset",
    help="Where the slice starts, along dim 0 of all the group's inputs together.",
    default=0,
    choices=range(2**20),
    strategy=lambda st, shape: st.integers(0, min(3, shape[0] - 1)),
)
OUTPUT_DIM_SHAPE = Field(
    "output_dim_shape",
    help="The length of the slice, over the whole group. By default it is that of all the inputs together.",
    default=lambda shape, num_devices: shape[0] * num_devices,
    choices=range(1, 2**31),
    strategy=slice_lengths,
    simpler=lambda _: [None],
)


def call_async(
    ttnn: Any, operands: Operands, output_dim_offset: int, output_dim_shape: int, mesh: str, cluster_axis: int | str
) -> Any:
    return ttnn.experimental.slice_reshard_async(
        operands.tensor,
        dim=0,
        output_dim_offset=output_dim_offset,
        output_dim_shape=output_dim_shape,
        cluster_axis=axis_of(mesh, cluster_axis),
        final_semaphore=operands.semaphores[0],
        barrier_semaphore=operands.semaphores[1],
        **operands.options("num_links", "topology", "memory_config"),
    )


def resharded(inputs: Sequence[Array], position: int, output_dim_offset: int, output_dim_shape: int) -> Iterator[Piece]:
    frames = output_dim_shape // len(inputs)
    for place in range(frames):
        source, frame = divmod(output_dim_offset + position * frames + place, len(inputs[0]))
        if source < len(inputs):
            yield Piece(inputs[source][frame : frame + 1], start=place, source=source)
        else:
            yield Piece(np.zeros_like(inputs[0][:1]), start=place, source="a frame past the end")


def outputs(shape: Shape, output_dim_shape: int, num_devices: int) -> list[Tensor]:
    return [Tensor((output_dim_shape // num_devices, *shape[1:]), spread="different")]


def from_trace(recorded: dict[str, object]) -> dict[str, object]:
    # The model tracer leaves numbers that are given by position unnamed.
    if not {"output_dim_offset", "output_dim_shape"} <= recorded.keys():
        raise SweepError("it does not record its output_dim_offset and output_dim_shape by name")
    return recorded


# Findings


def leaves_a_chip_nothing_of_its_own(
    shape: Shape, output_dim_offset: int, output_dim_shape: int, num_devices: int
) -> bool:
    held = shape[0]
    kept = output_dim_shape // num_devices
    starts = [output_dim_offset + position * (kept - held) for position in range(num_devices)]
    return not all(-kept < start < held for start in starts)


def forwards_too_much(shape: Shape, output_dim_offset: int, output_dim_shape: int, num_devices: int) -> bool:
    return output_dim_offset >= output_dim_shape // num_devices and shape[0] * (num_devices - 1) >= output_dim_shape


def has_unaligned_sticks(source: TensorSpec, machine: Machine) -> bool:
    return sticks.page_bytes(source) != sticks.aligned_page_bytes(source, machine)


FINDINGS = [
    unsafe_call(
        "slice-reshard-keeps-nothing",
        reason="slice_reshard counts below zero on a chip that keeps none of its own frames",
        details=(
            "`slice_reshard`, where some chip's share of the slice lies wholly on other chips, or past the end. "
            "Untested. ttnn accepts the call, and the writer copies from the first frame that it keeps to the last, "
            "in unsigned numbers."
        ),
        when=[leaves_a_chip_nothing_of_its_own],
    ),
    unsafe_call(
        "slice-reshard-forgets-its-offset",
        reason="slice_reshard sends the next chip frames that are not its own, over those that are",
        details=(
            "`slice_reshard`, where the offset is at least one chip's share, and the slice is no longer than all the "
            "inputs but one. The factory ends the slice at `output_dim_shape`, and leaves the offset out. On ttsim, "
            "`mesh=2x2 cluster_axis=1 shape=4,2,3,32 output_dim_offset=3 output_dim_shape=4` gave wrong data. With "
            "more such frames than a share, they run past the output."
        ),
        when=[forwards_too_much],
    ),
    unsafe_call(
        "slice-reshard-assumes-rank-4",
        reason="slice_reshard takes dims 1 and 2 for the sticks of a frame, whatever the rank",
        details=(
            "`slice_reshard` of rank 3, where it runs past both tensors, or above rank 4, where it moves the wrong "
            "sticks. On ttsim, `shape=4,2,2,2,32 output_dim_offset=1` gave wrong data."
        ),
        when=[lambda shape, rank: rank > 2 and prod(shape[1:-1]) != shape[1] * shape[2]],
    ),
    unsafe_call(
        "slice-reshard-on-the-2d-fabric",
        reason="slice_reshard routes its packets by a count of hops, which only a 1D fabric takes",
        details="`slice_reshard` on a 2D fabric. Untested. Its writer never gives a packet the chip to go to.",
        when=[lambda fabric: fabric.startswith("2d")],
    ),
    finding(
        "slice-reshard-reads-unaligned-sticks",
        reason="slice_reshard reads sticks to addresses that are not aligned",
        example="slice_reshard mesh=2x2 cluster_axis=0 shape=4,3,5,20 layout=row_major output_dim_offset=1",
        seen_on="ttsim",
        details=(
            "The pages of its circular buffer are as large as a stick, with no padding. ttsim stops: "
            "`UndefinedBehavior: noc_cmd_ctrl`. What a card does is unknown."
        ),
        matching="UndefinedBehavior: noc_cmd_ctrl: read: alignment",
        when=[has_unaligned_sticks],
        strict=False,
        targets=["ttsim"],
    ),
    sticks.packet_quarantine("slice_reshard"),
    sticks.page_quarantine("slice_reshard"),
    sticks.label_finding("slice_reshard", "mesh=1x2 shape=2,1,1,32"),
]

SLICE_RESHARD = Op(
    "slice_reshard",
    help=(
        "Each device ends with its even share of a slice of all the inputs, joined along dim 0. "
        "The input is row-major and interleaved, and has rank 4."
    ),
    calls={"async": call_async},
    trace_names={"async": ["SliceReshardAsyncDeviceOperation"]},
    trace_arguments=from_trace,
    reference=resharded,
    fields=[OUTPUT_DIM_OFFSET, OUTPUT_DIM_SHAPE],
    outputs=outputs,
    semaphores={"async": 2},
    rules=[
        invalid("it works along dim 0; leave dim out", when=lambda dim: dim not in (0, -1)),
        *sticks.RULES,
        invalid("the shape must be frames, height, width, channels", when=lambda rank: rank < 3),
        HAS_AN_AXIS,
        invalid(
            "output_dim_shape must divide by the number of devices",
            when=lambda output_dim_shape, num_devices: output_dim_shape % num_devices,
        ),
    ],
    findings=FINDINGS,
    topology="line",
    default_links=1,
    bus_factor=lambda _: 0.0,
    strategies=sticks.STRATEGIES
    | {
        "shape": lambda st: st.tuples(st.integers(2, 12), st.integers(1, 4), st.integers(1, 5), sticks.channels(st)),
        "cluster_axis": named_axes,
    },
)
