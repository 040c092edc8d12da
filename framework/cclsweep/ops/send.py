"""send: a tensor goes through a socket, as it does from one stage of a pipeline to the next.

The first half of a group is one stage, and the last half is the next. Each device of the first sends its input to its
counterpart in the last. The device in the middle of an odd group takes no part.

One socket holds all of these connections, and both of its ends are on the one mesh. A call enqueues ttnn's send, and
then its receive. Each waits for the other, so they must run at the same time.
"""

from collections.abc import Sequence
from math import ceil
from typing import Any

from cclsweep.cases.field import Field
from cclsweep.cases.finding import unsafe_call
from cclsweep.cases.op import Op, Operands, Tensor
from cclsweep.cases.reference import Array, Piece
from cclsweep.cases.tensors import TensorSpec
from cclsweep.machines.placement import Site
from cclsweep.ops.shared import HAS_AN_AXIS, bytes_of, coordinate_of, links_at, named_axes
from cclsweep.space.rules import invalid

SOCKET_BUFFER = Field(
    "socket_buffer",
    help="Where the receiver keeps a socket's FIFO. The direct call needs `l1`.",
    default="l1",
    choices=["l1", "dram"],
    strategy=lambda st, api: st.sampled_from(["l1"] if api == "direct" else ["l1", "dram"]),
)
FIFO_BYTES = Field(
    "fifo_bytes",
    help="The size of a socket's FIFO, which is a multiple of 64. The async call needs room for a page of the tensor.",
    default=16384,
    choices=range(64, 2**19 + 1, 64),
    aliases=["fifo_size"],
    strategy=lambda st: st.sampled_from([4096, 10240, 16384, 131072]),
)

# The most that a page is padded to.
_ALIGNMENT = 64


def socket_pair(
    ttnn: Any,
    device: Any,
    mesh: str,
    groups: list[list[int]],
    num_links: int | str,
    site: Site,
    socket_buffer: str,
    fifo_bytes: int,
) -> Any:
    """Returns the two ends of a socket. Each link has a core of its own on either device."""
    links = links_at(site, num_links)
    connections = []
    for group in groups:
        half = len(group) // 2
        for sender in range(half):
            for link in range(links):
                # ttnn wants the senders' cores to differ from the receivers'.
                start = ttnn.MeshCoreCoord(coordinate_of(ttnn, mesh, group, sender), ttnn.CoreCoord(link, 0))
                end = ttnn.MeshCoreCoord(coordinate_of(ttnn, mesh, group, sender - half), ttnn.CoreCoord(link, 1))
                connections.append(ttnn.SocketConnection(start, end))
    fifo = ttnn.SocketMemoryConfig(getattr(ttnn.BufferType, socket_buffer.upper()), fifo_bytes)
    return ttnn.create_socket_pair(device, device, ttnn.SocketConfig(connections, fifo))


def call_async(ttnn: Any, operands: Operands) -> Any:
    ttnn.experimental.send_async(operands.tensor, operands.handles[0])
    return ttnn.experimental.recv_async(operands.buffers[0], operands.handles[1])


def call_direct(ttnn: Any, operands: Operands) -> Any:
    ttnn.experimental.send_direct_async(operands.tensor, operands.handles[0])
    return ttnn.experimental.recv_direct_async(operands.buffers[0], operands.handles[1])


def received(inputs: Sequence[Array], position: int) -> Piece:
    sender = position - (len(inputs) - len(inputs) // 2)
    return Piece(inputs[sender], source=sender % len(inputs), defined=sender >= 0)


def page_bytes(source: TensorSpec) -> int:
    """Returns the size of a page, once it is padded."""
    if source.layout == "tile":
        elements = source.tile[0] * source.tile[1]
    else:
        elements = (source.memory.shard_shape or source.shape)[-1]
    return ceil(bytes_of(elements, source.dtype) / _ALIGNMENT) * _ALIGNMENT


SEND = Op(
    "send",
    help=(
        "The input of its counterpart in the first half of the group, if it is in the last half. The data goes through "
        "a socket within the one mesh, by `send_async` and `recv_async`, or with `api=direct` by `send_direct_async` "
        "and `recv_direct_async`. The output lies as the input does. It needs fast dispatch, and "
        "a group of more than two needs `fabric=2d`."
    ),
    calls={"async": call_async, "direct": call_direct},
    ttnn_names={"async": "send_async", "direct": "send_direct_async"},
    trace_names={"async": ["recv_async"], "direct": ["recv_direct_async"]},
    reference=received,
    fields=[SOCKET_BUFFER, FIFO_BYTES],
    buffers=lambda: [Tensor(memory="output")],
    outputs=lambda: [Tensor(spread="different")],
    handles=socket_pair,
    needs_fast_dispatch=True,
    rules=[
        HAS_AN_AXIS,
        invalid(
            "on a 1D fabric a socket joins only neighbours, so a group of more than 2 needs fabric=2d",
            when=lambda num_devices, fabric: num_devices > 2 and not fabric.startswith("2d"),
        ),
        invalid(
            "the direct call needs socket_buffer=l1",
            when=lambda api, socket_buffer: api == "direct" and socket_buffer != "l1",
        ),
        invalid(
            "the FIFO must hold a page; raise fifo_bytes",
            when=lambda api, source, fifo_bytes: api == "async" and page_bytes(source) > fifo_bytes,
        ),
        # Each end works out the pages from its own tensor, and ttnn cannot see the other's.
        invalid(
            "the output cannot be given another memory config than the input's",
            when=lambda source, result: source.memory != result.memory,
        ),
    ],
    findings=[
        unsafe_call(
            "direct-send-misses-dram",
            reason="on a Wormhole, send_direct_async writes a tensor in DRAM to other tiles of the chip",
            details=(
                "`send` with `api=direct` and a tensor in DRAM, on a Wormhole. Its writer gives the fabric the address "
                "of a page on its own NoC, where the fabric takes one on NoC 0. A Wormhole's DRAM has other "
                "coordinates on each. ttsim stops at a write to an Ethernet tile. With the address taken on NoC 0, "
                "the same call passes."
            ),
            when=[
                lambda api, buffer, machine: api == "direct" and buffer == "dram" and machine.arch.name == "wormhole_b0"
            ],
        )
    ],
    topology="line",
    bus_factor=lambda _: 1.0,
    strategies={
        "cluster_axis": named_axes,
        "fabric": lambda st, num_devices: st.just("2d") if num_devices > 2 else st.sampled_from([None, "2d"]),
        "out_memory_layout": lambda st: st.none(),
        "out_buffer": lambda st: st.none(),
        "out_shard_grid": lambda st: st.none(),
    },
)
