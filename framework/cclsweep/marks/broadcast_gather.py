"""The faults of all_gather_async under `use_broadcast`, in which each device multicasts its pages to all the others.

Its links share the input's pages. A link's writer sends the output's pages in packets of a power of two of bytes:
several small pages in one packet, or one large page in several. Nothing checks that the sizes suit that.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import lcm, prod

import numpy as np

from cclsweep.cases.case import Case, Inputs
from cclsweep.cases.finding import finding, unsafe_call, wrong_data
from cclsweep.cases.prediction import Prediction
from cclsweep.cases.reference import Array, Piece
from cclsweep.cases.tensors import ELEMENT_BYTES, FULL_TILE, Shape, TensorSpec, padded_shape, tile_bytes
from cclsweep.machines.arch import USUAL_PACKET_BYTES
from cclsweep.machines.machine import Machine
from cclsweep.machines.placement import Site
from cclsweep.marks import bounds
from cclsweep.marks.predictions import cut_to
from cclsweep.space.rules import KERNEL_TARGETS

_MOST_PAGES_IN_A_PACKET = 4


def _page_shape(spec: TensorSpec) -> Shape:
    return spec.tile if spec.layout == "tile" else (1, (spec.memory.shard_shape or spec.shape)[-1])


def _page_bytes(spec: TensorSpec) -> int:
    if spec.layout == "tile":
        return tile_bytes(spec.dtype, spec.tile)
    return int(_page_shape(spec)[1] * ELEMENT_BYTES[spec.dtype])


def _packet_size(packet_bytes: int | str) -> int:
    largest = USUAL_PACKET_BYTES if packet_bytes == "auto" else int(packet_bytes)
    return 1 << (largest.bit_length() - 1)


def _link_starts(source: TensorSpec, num_links: int | str, site: Site) -> list[int]:
    """Returns the byte of the input at which each link starts, and then the input's end."""
    links = site.links if num_links == "auto" else int(num_links)
    each, left_over = divmod(prod(padded_shape(source)) // prod(_page_shape(source)), links)
    return [(link * each + min(link, left_over)) * _page_bytes(source) for link in range(links + 1)]


def _can_be_compiled(source: TensorSpec, result: TensorSpec, packet_bytes: int | str) -> bool:
    """Returns what the writer's static_assert does."""
    page = _page_bytes(result)
    packet = _packet_size(packet_bytes)
    if packet <= page:
        return page % packet == 0
    staged_bytes = lcm(_page_bytes(source), page, packet) * (4 if source.layout == "tile" else 1)
    return packet // page <= _MOST_PAGES_IN_A_PACKET and staged_bytes // page % (packet // page) == 0


def _unsent_pages(
    source: TensorSpec, result: TensorSpec, num_links: int | str, site: Site, packet_bytes: int | str
) -> list[int]:
    """Returns which of a device's pages of the output are left in a packet that is never filled."""
    page = _page_bytes(result)
    in_packet = max(1, _packet_size(packet_bytes) // page)
    unsent: list[int] = []
    for start, end in pairwise(byte // page for byte in _link_starts(source, num_links, site)):
        unsent += range(end - (end - start) % in_packet, end)
    return unsent


def _misplaces_pages(
    source: TensorSpec,
    result: TensorSpec,
    dim: int,
    num_links: int | str,
    site: Site,
    packet_bytes: int | str,
    machine: Machine,
) -> bool:
    page = _page_bytes(result)
    has_padding = (
        bounds.is_padded(source, dim)
        or bounds.rows_end_inside_a_shard(source)
        or bounds.rows_end_inside_a_shard(result)
        or page % machine.arch.alignment(result.memory.buffer) != 0
    )
    starts_inside_a_page = any(byte % page for byte in _link_starts(source, num_links, site))
    packet = _packet_size(packet_bytes)
    has_short_packets = page < packet and packet % page != 0 and _can_be_compiled(source, result, packet_bytes)
    return has_padding or starts_inside_a_page or has_short_packets or source.tile != FULL_TILE


def _page_numbers(spec: TensorSpec) -> Array:
    """Returns the number of the page that each element lies in."""
    shape = padded_shape(spec)
    height, width = _page_shape(spec)
    rows, columns = np.indices((prod(shape[:-1]), shape[-1]))
    numbers = rows // height * (shape[-1] // width) + columns // width
    return cut_to(numbers.reshape(shape), spec.shape)


def gather_without_last_packets(case: Case, members: Inputs, group: Sequence[int]) -> Iterator[Prediction]:
    """Predicts that the unsent pages reach only their own device, which writes them without the fabric."""
    assert case.site
    whole = np.concatenate(members[0], axis=case.names["dim"])
    pages = _page_numbers(case.result)
    senders, own_pages = np.divmod(pages, (pages.max() + 1) // len(group))
    unsent = _unsent_pages(case.source, case.result, case.num_links, case.site, case.names["packet_bytes"])
    is_sent = ~np.isin(own_pages, unsent)
    for position in range(len(group)):
        yield [Piece(whole, defined=is_sent | (senders == position))]


OF_BROADCAST_GATHERS = [
    wrong_data(
        "broadcast-gather-drops-its-last-packet",
        ops=bounds.GATHERS,
        reason="all_gather_async under use_broadcast never sends a link's last pages, unless they fill a packet",
        example="all_gather mesh=1x2 use_broadcast=true num_links=1 shape=1,1,32,96",
        details=(
            "`FabricScatterWriter` in `broadcast_rm_writer.cpp` sends a packet when it is full, and nothing sends the "
            "rest. So an odd number of bfloat16 tiles on a link loses the last. It predicts which pages arrive."
        ),
        when=[lambda use_broadcast: use_broadcast, _can_be_compiled, _unsent_pages],
        predictor=gather_without_last_packets,
    ),
    finding(
        "broadcast-gather-does-not-compile",
        ops=bounds.GATHERS,
        reason="all_gather_async under use_broadcast accepts pages for which its writer does not compile",
        example="all_gather mesh=1x2 use_broadcast=true shape=1,1,32,192 dtype=bfloat8_b",
        seen_on="ttsim",
        details="Tiles of block floats, rows of a fifth of a packet or less, and long rows that are not whole packets.",
        matching=r"broadcast_rm_writer[\s\S]*static assertion failed",
        when=[
            lambda use_broadcast: use_broadcast,
            lambda source, result, packet_bytes: not _can_be_compiled(source, result, packet_bytes),
        ],
        strict=False,
        targets=KERNEL_TARGETS,
    ),
    unsafe_call(
        "broadcast-gather-misplaces-pages",
        ops=bounds.GATHERS,
        reason="all_gather_async under use_broadcast copies bytes in order, and may write past its output",
        details=(
            "A gathered dim, a row or a page that has padding; small tiles; a link that starts inside a page of the "
            "output; and pages that leave a part of a packet empty. Untested. It places each device's bytes by its "
            "count of whole pages, and always sends full packets."
        ),
        when=[lambda use_broadcast, rank: use_broadcast and rank == 4, _misplaces_pages],
    ),
]
