"""neighbor_pad: each device's input grows along `dim` by the nearest slices of its two neighbours' inputs.

A convolution over an image that is spread across chips needs that border, which is called a halo. At the two ends of
the line there is no neighbour, and `padding_mode` says what goes there.

On a 2D mesh with no cluster axis, the image is spread both ways. `dim` is its height, along axis 0, and the next dim is
its width, along axis 1. The corners then come from the diagonal neighbours.
"""

import re
from collections.abc import Sequence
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
from cclsweep.ops.shared import axis_of, from_start, rows_and_columns, spans_both_axes
from cclsweep.space.rules import invalid

Padding = tuple[int, ...]


def parse_padding(value: object) -> Padding:
    sizes = re.split(r"\s*,\s*|\s+", str(value).strip("()[], "))
    if len(sizes) not in (1, 2, 4) or not all(re.fullmatch(r"[0-9]{1,6}", size) for size in sizes):
        raise SweepError(
            f"{str(value)[:60]!r} is not a padding: the slices before and after, such as 2,0, "
            "or those of the height and then of the width, such as 1,1,2,2"
        )
    padding = tuple(map(int, sizes))
    return padding * 2 if len(padding) == 1 else padding


def paddings(st: ModuleType, shape: Shape, mesh: str, cluster_axis: int | str) -> object:
    size = st.integers(0, min(3, *shape[-3:-1]))
    return st.tuples(*[size] * (4 if spans_both_axes(mesh, cluster_axis) else 2))


PADDING = Field(
    "padding",
    help=(
        "How many slices go before the input and after it, such as 2,0. One number is both. Along two axes, the "
        "width has the height's, unless two more numbers follow."
    ),
    default=(1, 1),
    parse=parse_padding,
    simpler=lambda padding: [(1, 1), padding[:2]],
)
PADDING_MODE = Field(
    "padding_mode",
    help="What lies beyond the edge of the mesh: zeros, or copies of the last slice.",
    default="zeros",
    choices=["zeros", "replicate"],
)


def pads_of(padding: Padding, mesh: str, cluster_axis: int | str) -> list[Padding]:
    """Returns the slices before and after, for each dim that is padded."""
    if spans_both_axes(mesh, cluster_axis):
        return [padding[:2], padding[-2:]]
    return [padding[:2]]


def padded_shape(shape: Shape, dim: int, pads: Sequence[Padding]) -> Shape:
    sizes = list(shape)
    for padded_dim, pad in enumerate(pads, from_start(dim, len(shape))):
        sizes[padded_dim] += sum(pad)
    return tuple(sizes)


def with_halo(
    inputs: Sequence[Array], position: int, dim: int, pads: Sequence[Padding], padding_mode: str, mesh: str
) -> Array:
    """Returns one device's input with its halo. Each dim in `pads` is spread along an axis of the group."""
    grid = rows_and_columns(mesh) if len(pads) == 2 else (len(inputs),)
    shape = inputs[0].shape
    first_dim = dim % len(shape)

    # Each slice of the answer has an owner along the axis, and a place in that owner's input.
    owners = []
    places = []
    is_inside = []
    for axis, (before, after) in enumerate(pads):
        size = shape[first_dim + axis]
        start = size * np.unravel_index(position, grid)[axis]
        in_whole = np.arange(start - before, start + size + after)
        nearest = np.clip(in_whole, 0, size * grid[axis] - 1)
        owners.append(nearest // size)
        places.append(nearest % size)
        is_inside.append((nearest == in_whole) | (padding_mode == "replicate"))

    sizes = [len(each) for each in owners]
    answer = np.zeros((*shape[:first_dim], *sizes, *shape[first_dim + len(pads) :]), inputs[0].dtype)
    earlier_dims = [slice(None)] * first_dim
    for source, values in enumerate(inputs):
        coordinate = np.unravel_index(source, grid)
        owned = [(owners[axis] == coordinate[axis]) & is_inside[axis] for axis in range(len(pads))]
        taken = [places[axis][owned[axis]] for axis in range(len(pads))]
        answer[(*earlier_dims, *np.ix_(*owned))] = values[(*earlier_dims, *np.ix_(*taken))]
    return answer


def padded(
    inputs: Sequence[Array],
    position: int,
    dim: int,
    padding: Padding,
    padding_mode: str,
    mesh: str,
    cluster_axis: int | str,
) -> Piece:
    pads = pads_of(padding, mesh, cluster_axis)
    return Piece(with_halo(inputs, position, dim, pads, padding_mode, mesh), source="the padded input")


def outputs(shape: Shape, dim: int, padding: Padding, mesh: str, cluster_axis: int | str) -> list[Tensor]:
    return [Tensor(padded_shape(shape, dim, pads_of(padding, mesh, cluster_axis)), spread="different")]


def call_async(
    ttnn: Any,
    operands: Operands,
    dim: int,
    rank: int,
    padding: Padding,
    padding_mode: str,
    mesh: str,
    cluster_axis: int | str,
    num_links: int | str,
) -> Any:
    # Most of its arguments are lists, with an item for each dim that is padded.
    pads = pads_of(padding, mesh, cluster_axis)
    links = None if num_links == "auto" else [num_links] * len(pads)
    return ttnn.experimental.neighbor_pad_async(
        operands.tensor,
        dim=[from_start(dim, rank) + step for step in range(len(pads))],
        padding_left=[before for before, _ in pads],
        padding_right=[after for _, after in pads],
        padding_mode=padding_mode,
        cluster_axis=[0, 1] if len(pads) == 2 else [axis_of(mesh, cluster_axis)],
        neighbor_semaphore=operands.semaphores[: len(pads)],
        barrier_semaphore=operands.semaphores[2:],
        **operands.options("topology", "memory_config", num_links=links, persistent_output_buffer=operands.reused),
    )


# Rules


def exceeds_input(shape: Shape, dim: int, padding: Padding, mesh: str, cluster_axis: int | str) -> bool:
    pads = pads_of(padding, mesh, cluster_axis)
    return any(max(pad) > size for pad, size in zip(pads, shape[dim:], strict=False))


def has_idle_link(num_links: int | str, shape: Shape, dim: int, rank: int) -> bool:
    """The links share the slices before the dim. Dim 0 has none, so there they share the sticks of a slice."""
    shared = shape[:dim] if dim % rank else shape[1:-1]
    return num_links != "auto" and int(num_links) > prod(shared)


def dims(st: ModuleType, rank: int, mesh: str, cluster_axis: int | str) -> object:
    return st.just(-3) if spans_both_axes(mesh, cluster_axis) else st.integers(0, rank - 2)


def images(st: ModuleType) -> object:
    """Returns a strategy for frames, height, width and channels, with or without a batch before them."""
    sizes = [st.integers(1, 4), st.integers(1, 9), st.integers(1, 9), sticks.channels(st)]
    return st.one_of(st.tuples(*sizes), st.tuples(st.integers(1, 2), *sizes))


# Findings


def turns_a_corner(mesh: str, block: str | None, machine: Machine) -> bool:
    """Returns whether a row or a column is folded into a block, or is longer than any side of the machine."""
    is_folded = block is not None and not block.startswith(f"{mesh}@")
    return is_folded or max(rows_and_columns(mesh)) > max(machine.shape)


def rereads_unaligned(source: TensorSpec, result: TensorSpec, machine: Machine) -> bool:
    return sticks.aligned_page_bytes(source, machine) % machine.arch.alignment(result.memory.buffer) != 0


FINDINGS = [
    unsafe_call(
        "neighbor-pad-on-the-2d-fabric",
        reason="on a 2D fabric, neighbor_pad has no route along a second axis, or round a corner",
        details=(
            "`neighbor_pad` on a 2D fabric. Along both axes, the factory gives the width's route as a count of hops. "
            "On ttsim that hung. Over a row that turns a corner, its barrier is a multicast, which cannot."
        ),
        when=[
            lambda fabric: fabric.startswith("2d"),
            lambda mesh, cluster_axis, block, machine: (
                spans_both_axes(mesh, cluster_axis) or turns_a_corner(mesh, block, machine)
            ),
        ],
    ),
    finding(
        "neighbor-pad-reads-unaligned-corners",
        reason="neighbor_pad reads corners back from DRAM to addresses that are aligned only as L1 needs",
        example="neighbor_pad mesh=2x2 shape=1,3,4,5,20 dim=2 layout=row_major buffer=l1 out_buffer=dram",
        seen_on="ttsim",
        details=(
            "The pages of its circular buffer are the input's. ttsim stops: `UndefinedBehavior: noc_cmd_ctrl`. What a "
            "card does is unknown."
        ),
        matching="UndefinedBehavior: noc_cmd_ctrl: read: alignment",
        when=[spans_both_axes, rereads_unaligned],
        strict=False,
        targets=["ttsim"],
    ),
    sticks.packet_quarantine("neighbor_pad"),
    sticks.page_quarantine("neighbor_pad"),
    sticks.label_finding("neighbor_pad", "mesh=1x2 shape=2,32 dim=0"),
]


# Traces

_POSITIONAL = ("dim", "padding_left", "padding_right", "padding_mode", "cluster_axis")
# A profile has these for the width, where the model tracer has a second item in each list.
_OF_WIDTH = {
    "dim": "pad_dim2",
    "padding_left": "pad2_left",
    "padding_right": "pad2_right",
    "cluster_axis": "pad2_cluster_axis",
}


def named(recorded: dict[str, object], positional: Sequence[str]) -> dict[str, object]:
    """Returns a trace's arguments, with names for those after the first that were given by position."""
    names = {f"arg{place}": name for place, name in enumerate(positional, 1)}
    return {names.get(key, key): value for key, value in recorded.items()}


def numbers_of(arguments: dict[str, object], *names: str) -> list[int]:
    """Returns the numbers in some of a trace's arguments, of which the first must be there."""
    numbers = [int(text) for name in names for text in re.findall(r"-?[0-9]{1,6}", str(arguments.get(name)))]
    if not numbers:
        raise SweepError(f"it records no {names[0]}")
    return numbers


def along_both_axes(axes: Sequence[int]) -> dict[str, object]:
    """Returns the arguments that make the whole mesh one group."""
    if list(axes) != [0, 1]:
        raise SweepError("cclsweep spreads the height along axis 0, and the width along axis 1")
    # ttnn's ring_size counts only the chips along the height.
    return {"cluster_axis": "none", "ring_size": 0}


def from_trace(recorded: dict[str, object]) -> dict[str, object]:
    arguments = named(recorded, _POSITIONAL)
    names = {name: (name, other) if "pad_dim2" in arguments else (name,) for name, other in _OF_WIDTH.items()}
    padded_dims, befores, afters, axes = (numbers_of(arguments, *each) for each in names.values())
    arguments["dim"] = padded_dims[0]
    arguments["cluster_axis"] = axes[0]
    arguments["padding"] = [size for pad in zip(befores, afters, strict=False) for size in pad]
    if "num_links" in arguments:
        arguments["num_links"] = numbers_of(arguments, "num_links")[0]
    if len(padded_dims) == 1:
        return arguments
    if padded_dims[1:] != [padded_dims[0] + 1]:
        raise SweepError("it pads two dims that are not side by side")
    return arguments | along_both_axes(axes)


NEIGHBOR_PAD = Op(
    "neighbor_pad",
    help=(
        "Each device ends with its input, padded along `dim` with the nearest slices of its neighbours' inputs. "
        "The input is row-major and interleaved, and `dim` is not its last. On a 2D mesh with no cluster axis, it pads "
        "`dim` along axis 0, and the next dim along axis 1."
    ),
    calls={"async": call_async},
    trace_names={"async": ["NeighborPadAsyncDeviceOperation"]},
    trace_arguments=from_trace,
    reference=padded,
    fields=["dim", PADDING, PADDING_MODE],
    outputs=outputs,
    semaphores={"async": 3},
    rules=[
        *sticks.RULES,
        invalid("the last dim cannot be padded; give an earlier dim", when=lambda dim, rank: dim % rank == rank - 1),
        invalid(
            "padding along both axes needs dim=-3, and a rank of at least 4; for one axis, give a cluster_axis",
            when=[spans_both_axes, lambda dim, rank: rank < 4 or dim % rank != rank - 3],
        ),
        invalid(
            "a padding of four numbers needs a 2D mesh and no cluster axis",
            when=lambda padding, mesh, cluster_axis: len(padding) == 4 and not spans_both_axes(mesh, cluster_axis),
        ),
        invalid("the padding must not be larger than the dim that it pads", when=exceeds_input),
        invalid("there are more links than slices to share among them", when=has_idle_link),
    ],
    findings=FINDINGS,
    topology="line",
    axis_by_axis=True,
    default_links=1,
    bus_factor=lambda _: 0.0,
    strategies=sticks.STRATEGIES | {"shape": images, "dim": dims, "padding": paddings},
)
