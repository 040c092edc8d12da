"""neighbor_pad_halo: the exchange of neighbor_pad along both axes, which gives the halo alone.

The input is batch, frames, height, width and channels. The halo goes to a compact buffer of sticks, in four sections:

    top, bottom     the rows above and below, as wide as the input
    left, right     the columns on each side, as high as the padded input, so they hold the corners

Two more calls go on to make the padded input, as a second output. With `scattered`, ttnn's halo_scatter copies both the
input and the halo into it. With `fused`, the exchange copies the input as it goes, and halo_scatter only the halo.
"""

from collections.abc import Iterator, Sequence
from math import prod
from types import ModuleType
from typing import Any

import numpy as np

from cclsweep.cases.case import Case
from cclsweep.cases.finding import finding, unsafe_call, wrong_data
from cclsweep.cases.op import Op, Operands, Tensor
from cclsweep.cases.reference import Array, Piece
from cclsweep.cases.tensors import Shape, TensorSpec
from cclsweep.machines.machine import Machine
from cclsweep.ops import sticks
from cclsweep.ops.neighbor_pad import PADDING, PADDING_MODE, Padding, along_both_axes, numbers_of, with_halo
from cclsweep.ops.shared import links_of, payload_bytes, rows_and_columns, spans_both_axes
from cclsweep.space.rules import invalid


def exchange(
    ttnn: Any, operands: Operands, padding: Padding, padding_mode: str, num_links: int | str, **others: Any
) -> Any:
    links = links_of(num_links)
    return ttnn.experimental.neighbor_pad_halo(
        operands.tensor,
        operands.buffers[0],
        np_padding_h=padding[0],
        np_padding_w=padding[-1],
        np_cluster_axis=0,
        np_num_links=links,
        np_topology=ttnn.Topology.Linear,
        h_neighbor_semaphore=operands.semaphores[0],
        barrier_semaphore=operands.semaphores[1],
        w_neighbor_semaphore=operands.semaphores[2],
        np_pad_dim2=3,
        np_pad2_left=padding[-2],
        np_pad2_right=padding[-1],
        np_pad2_cluster_axis=1,
        np_pad2_num_links=links,
        padding_mode=padding_mode,
        **others,
    )


def call_public(ttnn: Any, operands: Operands, padding: Padding, padding_mode: str, num_links: int | str) -> Any:
    return exchange(ttnn, operands, padding, padding_mode, num_links)


def call_scattered(ttnn: Any, operands: Operands, padding: Padding, padding_mode: str, num_links: int | str) -> Any:
    halo = exchange(ttnn, operands, padding, padding_mode, num_links)
    options = operands.options("memory_config")
    return [halo, ttnn.experimental.halo_scatter(halo, operands.tensor, padding[0], padding[-1], **options)]


def call_fused(ttnn: Any, operands: Operands, padding: Padding, padding_mode: str, num_links: int | str) -> Any:
    halo, empty = operands.buffers
    # Given a padded output, the exchange returns that, with its border still unwritten.
    padded = exchange(ttnn, operands, padding, padding_mode, num_links, padded_output=empty)
    return [halo, ttnn.experimental.halo_scatter(halo, padded, padding[0], padding[-1], border_only=True)]


def sections_of(padded: Array, padding: Padding) -> dict[str, Array]:
    """Returns the sticks of a padded input's halo, by section, in the order of the compact buffer."""
    rows = padding[0]
    columns = padding[-1]
    sections = {
        "top": padded[:, :, :rows, columns:-columns],
        "bottom": padded[:, :, -rows:, columns:-columns],
        "left": padded[:, :, :, :columns],
        "right": padded[:, :, :, -columns:],
    }
    return {name: section.reshape(-1, padded.shape[-1]) for name, section in sections.items()}


def halos(
    inputs: Sequence[Array], position: int, padding: Padding, padding_mode: str, mesh: str, api: str
) -> Iterator[Piece]:
    padded = with_halo(inputs, position, 2, [padding[:2], padding[-2:]], padding_mode, mesh)
    start = 0
    for name, section in sections_of(padded, padding).items():
        yield Piece(section, start=start, source=f"the {name} of the halo")
        start += len(section)
    if api != "public":
        yield Piece(padded, output=1, source="the padded input")


def shapes_of(shape: Shape, padding: Padding) -> tuple[Shape, Shape]:
    """Returns the shapes of the compact buffer and of the padded input."""
    # A lower rank must get as far as ttnn, to be refused.
    *outer, height, width, channels = (1,) * (3 - len(shape)) + shape
    padded_height = height + sum(padding[:2])
    padded_width = width + sum(padding[-2:])
    halo_sticks = prod(outer) * (padded_height * padded_width - height * width)
    return (halo_sticks, channels), (*outer, padded_height, padded_width, channels)


def buffers(shape: Shape, padding: Padding, api: str) -> list[Tensor]:
    compact, padded = shapes_of(shape, padding)
    return [Tensor(compact), Tensor(padded, memory="output")] if api == "fused" else [Tensor(compact)]


def outputs(shape: Shape, padding: Padding, api: str) -> list[Tensor]:
    compact, padded = shapes_of(shape, padding)
    halo = Tensor(compact, memory="dram", spread="different")
    return [halo] if api == "public" else [halo, Tensor(padded, spread="different")]


def meshes(st: ModuleType, machine: Machine) -> object:
    rows, columns = machine.shape
    return st.sampled_from(["2x2", f"{rows}x{columns}", f"{columns}x{rows}"])


def videos(st: ModuleType) -> object:
    width = st.one_of(st.integers(2, 9), st.sampled_from([8, 16]))
    return st.tuples(st.integers(1, 2), st.integers(1, 4), st.integers(2, 9), width, sticks.channels(st))


def paddings(st: ModuleType) -> object:
    size = st.sampled_from([1, 1, 2])
    return st.builds(lambda height, width: (height, height, width, width), size, size)


def from_trace(recorded: dict[str, object]) -> dict[str, object]:
    names = ("np_padding_h", "np_pad2_left", "np_pad2_right", "np_cluster_axis", "np_pad2_cluster_axis", "np_num_links")
    height, left, right, *axes, links = (numbers_of(recorded, name)[0] for name in names)
    arguments = {"padding": [height, height, left, right], "num_links": links, "api": "public"}
    if "padded_output" in recorded:
        arguments["api"] = "fused"
    return recorded | arguments | along_both_axes(axes)


# Findings

# Above so many bytes for each link, ttnn gives the link several workers and a mux, if each gets this many rows.
_MUX_BYTES = 4096
_ROWS_OF_A_WORKER = 8
# Above this, it gives four workers and not two.
_FOUR_WORKER_BYTES = 256 * 1024


def may_coalesce(padding_mode: str, source: TensorSpec, machine: Machine, packet_bytes: int | str) -> bool:
    """Returns whether ttnn puts several sticks in a packet, wherever the padding is 1."""
    two_fit = 2 * sticks.aligned_page_bytes(source, machine) <= payload_bytes(packet_bytes)
    return len(source.shape) == 5 and padding_mode == "zeros" and two_fit


def has_mux_along_width(source: TensorSpec, padding: Padding, num_links: int | str, machine: Machine) -> bool:
    """It holds only where ttnn may coalesce."""
    # Each link takes two cores of one column, and the height's links come first.
    links = max(1, min(links_of(num_links), machine.cores[1] // 2 - links_of(num_links)))
    batch, frames, height, _, _ = source.shape
    rows = batch * frames * (height + 2 * padding[0])
    is_large = rows * sticks.aligned_page_bytes(source, machine) // links > _MUX_BYTES
    return padding[-1] == 1 and is_large and rows // links >= 2 * _ROWS_OF_A_WORKER


def coalesces(source: TensorSpec, padding: Padding, num_links: int | str, machine: Machine, mesh: str) -> bool:
    """Along the width and with no mux, only a chip that has two neighbours does."""
    _, columns = rows_and_columns(mesh)
    is_relayed = padding[-1] == 1 and columns > 2
    return padding[0] == 1 or is_relayed or has_mux_along_width(source, padding, num_links, machine)


def may_need_many_columns(source: TensorSpec, padding: Padding, machine: Machine) -> bool:
    """Returns whether both axes may have a mux, and one of them four workers, on a chip too narrow for that."""
    batch, frames, height, width, _ = source.shape
    longer_side = batch * frames * max(height + 2, width) * sticks.aligned_page_bytes(source, machine)
    return padding[0] == 1 and longer_side > _FOUR_WORKER_BYTES and machine.cores[0] <= 10


def without_outer_columns(
    case: Case, members: Sequence[Sequence[Array]], group: Sequence[int]
) -> Iterator[list[Piece]]:
    """Predicts the right answer, but for the columns beyond the edge of the mesh, which may hold anything."""
    padding = case.names["padding"]
    mesh = case.names["mesh"]
    _, columns = rows_and_columns(mesh)
    for position in range(len(group)):
        padded = with_halo(members[0], position, 2, [padding[:2], padding[-2:]], "zeros", mesh)
        is_written = np.ones(padded.shape, bool)
        is_written[:, :, :, 0] = position % columns > 0
        is_written[:, :, :, -1] = position % columns < columns - 1
        halo, is_halo_written = (
            np.concatenate([*sections_of(each, padding).values()]) for each in (padded, is_written)
        )
        pieces = [Piece(halo, defined=is_halo_written), Piece(padded, output=1, defined=is_written)]
        yield pieces[:1] if case.names["api"] == "public" else pieces


FINDINGS = [
    unsafe_call(
        "halo-coalesces-for-a-blackhole",
        reason="neighbor_pad_halo addresses DRAM as a Blackhole's, and on a Wormhole writes to other cores",
        details=(
            "`neighbor_pad_halo` on a Wormhole, wherever it puts several sticks in a packet: with zeros, a padding of "
            "1, and sticks of at most half a packet. Those writes name their bank on the writer's own NoC, where the "
            "others name it on NoC 0. They also assume 8 banks. On ttsim, `mesh=2x2 shape=1,2,3,5,32` wrote to an "
            "Ethernet core, and so did a call with muxes. Simulated Blackholes run both paths."
        ),
        when=[lambda machine: machine.arch.name == "wormhole_b0", may_coalesce, coalesces],
    ),
    wrong_data(
        "halo-mux-writes-no-zeros",
        reason="with a mux, neighbor_pad_halo leaves the columns beyond the edge of the mesh unwritten",
        example="neighbor_pad_halo mesh=2x2 shape=1,2,9,17,256 layout=row_major --machine=p300x2",
        details=(
            "`np_w_mux_writer.cpp` only sends, and its reader returns before it makes any zeros. The answer is right "
            "only if the buffer held zeros already, as it does in tt-metal's tests. Seen on simulated Blackholes."
        ),
        when=[may_coalesce, has_mux_along_width],
        predictor=without_outer_columns,
        intermittent=True,
    ),
    finding(
        "halo-muxes-run-off-the-chip",
        reason="neighbor_pad_halo puts its muxes and their workers on columns of cores that a Wormhole lacks",
        example="neighbor_pad_halo mesh=2x2 shape=1,16,46,40,192 layout=row_major",
        seen_on="mock",
        details="Each mux and each worker takes a column of cores, and nothing checks the chip's width.",
        matching="No core coordinate found at location",
        when=[may_coalesce, has_mux_along_width, may_need_many_columns],
        strict=False,
    ),
    unsafe_call(
        "halo-on-the-2d-fabric",
        reason="neighbor_pad_halo routes along the width by a count of hops, which only a 1D fabric takes",
        details="`neighbor_pad_halo` on a 2D fabric. Untested. Its factory gives that route as neighbor_pad's does.",
        when=[lambda fabric: fabric.startswith("2d")],
    ),
    sticks.packet_quarantine("neighbor_pad_halo"),
]

NEIGHBOR_PAD_HALO = Op(
    "neighbor_pad_halo",
    help=(
        "Each device ends with the halo that its neighbours along both axes give its input, in a compact buffer. "
        "The apis `scattered` and `fused` also give the padded input. It needs a 2D mesh with no cluster axis, and a "
        "row-major input of rank 5, in bfloat16 or float32. The padding is the same on both sides of a dim."
    ),
    calls={"public": call_public, "scattered": call_scattered, "fused": call_fused},
    trace_names={"public": ["NpHaloDeviceOperation"]},
    trace_arguments=from_trace,
    reference=halos,
    fields=[PADDING, PADDING_MODE],
    buffers=buffers,
    outputs=outputs,
    semaphores={"public": 3, "scattered": 3, "fused": 3},
    rules=[
        *sticks.RULES,
        invalid("the shape must be batch, frames, height, width, channels", when=lambda rank: rank != 5),
        invalid("the dtype must be bfloat16 or float32", when=lambda dtype: dtype not in ("bfloat16", "float32")),
        invalid(
            "it needs a 2D mesh, and no cluster axis",
            when=lambda mesh, cluster_axis: not spans_both_axes(mesh, cluster_axis),
        ),
        invalid(
            "the padding must be at least 1, and the same on both sides of a dim",
            when=lambda padding: 0 in padding or padding[0] != padding[1] or padding[-2] != padding[-1],
        ),
        invalid(
            "the padding must not be larger than the dim that it pads",
            when=lambda padding, shape: padding[0] > shape[2] or padding[-1] > shape[3],
        ),
        invalid(
            "there are more links than frames to share among them",
            when=lambda num_links, shape: links_of(num_links) > shape[0] * shape[1],
        ),
        invalid(
            "the halo is always in DRAM, and any padded input lies as the input does",
            when=lambda out_memory, memory: out_memory != memory,
        ),
        invalid(
            "in L1, a stick must be padded to the size that it has in DRAM",
            when=lambda source, machine: sticks.aligned_page_bytes(source, machine) % machine.arch.dram_alignment,
        ),
    ],
    findings=FINDINGS,
    topology="line",
    axis_by_axis=True,
    default_links=1,
    bus_factor=lambda _: 0.0,
    strategies=sticks.STRATEGIES
    | {
        "mesh": meshes,
        "cluster_axis": lambda st: st.just("none"),
        "out_buffer": lambda st: st.none(),
        "shape": videos,
        "padding": paddings,
        "dtype": lambda st: st.sampled_from(["bfloat16", "float32"]),
    },
)
