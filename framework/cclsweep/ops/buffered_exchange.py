"""The `buffered` call of all_to_all, which is ttnn's all_to_all_async, with its limits and its faults.

It swaps the rows and the columns round a ring. Each chip sends packets of tiles into an intermediate buffer on every
other, which copies them to its output. Those kernels take only tiles in interleaved DRAM. For anything else, ttnn makes
a composite of all_broadcast, mesh_partition and concat.
"""

from collections.abc import Callable
from math import ceil, prod
from types import ModuleType
from typing import Any, NamedTuple

from cclsweep.cases.field import Function
from cclsweep.cases.finding import finding, unsafe_call, wrong_data
from cclsweep.cases.op import Operands, scaled
from cclsweep.cases.tensors import TILE, Memory, Shape, TensorSpec
from cclsweep.machines.machine import Machine
from cclsweep.ops.shared import bytes_of, is_2d, payload_bytes, rows_and_columns
from cclsweep.space.rules import invalid


def call(ttnn: Any, operands: Operands, dim: int, concat_dim: int) -> Any:
    return ttnn.experimental.all_to_all_async(
        operands.tensor,
        persistent_intermediate_buffer=operands.buffers[0],
        persistent_output_buffer=operands.buffers[1],
        in_dim=concat_dim,
        out_dim=dim,
        multi_device_global_semaphore=operands.semaphores[0],
        **operands.options("num_links", "topology", "memory_config", "subdevice_id"),
    )


def _is_buffered(api: str) -> bool:
    return api == "buffered"


def _swaps_rows_and_columns(rank: int, dim: int, concat_dim: int) -> bool:
    return rank == 4 and {dim % rank, concat_dim % rank} == {2, 3}


def apis(st: ModuleType, mesh: str, rank: int, dim: int, concat_dim: int) -> object:
    """Returns a strategy that offers this call only to a case that it may suit."""
    may_be_ring = not is_2d(mesh) and prod(rows_and_columns(mesh)) > 2
    may_suit = may_be_ring and _swaps_rows_and_columns(rank, dim, concat_dim)
    return st.sampled_from(["async", "buffered"] if may_suit else ["async"])


def _part(shape: Shape, dim: int, num_devices: int) -> Shape:
    """Returns the shape of what one chip sends to another."""
    return scaled(shape, dim, over=num_devices)


def _is_native(source: TensorSpec, out_memory: Memory, dim: int, num_devices: int) -> bool:
    """Returns whether ttnn runs the call's own kernels. It does so for half a tile down the rows too."""
    if source.layout != "tile" or source.memory != Memory("dram", "interleaved") or out_memory.layout != "interleaved":
        return False
    rows, columns = _part(source.shape, dim, num_devices)[-2:]
    return rows % (source.tile[0] // 2 or 1) == 0 and columns % source.tile[1] == 0


def _tiles_in_a_packet(source: TensorSpec, packet_bytes: int | str) -> int:
    is_block_float = source.dtype in ("bfloat8_b", "bfloat4_b")
    return payload_bytes(packet_bytes) // bytes_of(TILE**2 if is_block_float else prod(source.tile), source.dtype)


class _Packing(NamedTuple):
    """How packets fill the intermediate buffer. They go to its banks in turn, and each lies whole in one."""

    tiles_in_a_packet: int
    packets: int
    banks: int
    pages: int

    def page_in_last_packet(self, tile: int) -> int:
        """Returns where one of the last packet's tiles goes."""
        earlier_in_bank, bank = divmod(self.packets - 1, self.banks)
        return (earlier_in_bank * self.tiles_in_a_packet + tile) * self.banks + bank

    def is_refused(self) -> bool:
        """Returns whether ttnn sees an overflow. It looks at the second tile, however many there are."""
        return self.tiles_in_a_packet > 0 and self.page_in_last_packet(1) >= self.pages

    def overruns_unseen(self) -> bool:
        last_page = self.page_in_last_packet(self.tiles_in_a_packet - 1)
        return not self.is_refused() and last_page // self.banks >= ceil(self.pages / self.banks)

    def is_misread(self) -> bool:
        return not self.is_refused() and self.packets > self.banks and self.tiles_in_a_packet not in (0, 2)


def _of_packing(question: Callable[[_Packing], bool]) -> Function:
    """Returns a condition that asks something of a case's packets."""

    def condition(source: TensorSpec, dim: int, num_devices: int, packet_bytes: int | str, machine: Machine) -> bool:
        rows, columns = (ceil(size / TILE) for size in _part(source.shape, dim, num_devices)[-2:])
        in_a_packet = _tiles_in_a_packet(source, packet_bytes)
        # Each row of tiles starts a new packet.
        packets = (num_devices - 1) * rows * ceil(columns / max(1, in_a_packet))
        return question(_Packing(in_a_packet, packets, machine.dram_banks, source.elements // TILE**2))

    return condition


def _cuts_a_tile(shape: Shape, dim: int, num_devices: int) -> bool:
    return any(size % TILE for size in _part(shape, dim, num_devices)[-2:])


def _ends_in_another_buffer(source: TensorSpec, out_memory: Memory, dim: int, num_devices: int) -> bool:
    """Returns whether a composite leaves its interleaved output in a buffer that was not asked for."""
    if out_memory.layout != "interleaved" or _is_native(source, out_memory, dim, num_devices):
        return False
    works_in = "dram" if source.memory.grid else source.memory.buffer
    return out_memory.buffer != works_in


_LIMITS: dict[str, list[Function]] = {
    "takes no cluster axis, so its mesh must be one row or one column": [is_2d],
    "needs a ring of more than two chips": [lambda topology, num_devices: topology == "line" or num_devices <= 2],
    "takes a ring, and no cable closes one here": [lambda site: not site.closes_ring],
    "splits the rows of a shape of rank 4 and joins its columns, or the reverse": [
        lambda rank, dim, concat_dim: not _swaps_rows_and_columns(rank, dim, concat_dim)
    ],
    "sends tiles from DRAM on only one link": [_is_native, lambda num_links: num_links not in ("auto", 1)],
    "sends tiles from DRAM only to DRAM": [_is_native, lambda out_memory: out_memory.buffer != "dram"],
}
RULES = [
    invalid(f"all_to_all_async {limit}; use api=async", when=[_is_buffered, *when]) for limit, when in _LIMITS.items()
]

_OWN_KERNELS: list[Function] = [_is_buffered, _swaps_rows_and_columns, _is_native]

FINDINGS = [
    unsafe_call(
        "buffered-exchange-overruns-its-buffer",
        reason="all_to_all_async writes past the end of its intermediate buffer when a packet holds over two tiles",
        details=(
            "`all_to_all` with `api=buffered`, in block floats or large packets, where the parts are small or narrow. "
            "Untested. Every packet is sent at its full size, and ttnn's check looks only at its second tile."
        ),
        when=[*_OWN_KERNELS, _of_packing(_Packing.overruns_unseen)],
    ),
    finding(
        "buffered-exchange-outgrows-its-buffer",
        reason="all_to_all_async finds no room for small or narrow parts in a buffer of the one shape that it takes",
        example="all_to_all_async shape=1,1,256,32 dim=2 concat_dim=3",
        seen_on="both",
        details="Every packet takes its full size in one bank, however few tiles it holds.",
        matching="Final packet would overflow intermediate buffer",
        when=[
            *_OWN_KERNELS,
            lambda shape, dim, num_devices: not _cuts_a_tile(shape, dim, num_devices),
            _of_packing(_Packing.is_refused),
        ],
    ),
    unsafe_call(
        "buffered-exchange-on-the-2d-fabric",
        reason="all_to_all_async routes by counting hops, which the 2D fabric does not do",
        details="`all_to_all` with `api=buffered`, on a 2D fabric. Untested. Its writer sets only 1D routes.",
        when=[_is_buffered, lambda placement: placement.is_2d],
    ),
    wrong_data(
        "buffered-exchange-moves-one-matrix",
        reason="all_to_all_async moves only the first matrix of a batch",
        example="all_to_all_async shape=2,1,64,1024 dim=3 concat_dim=2",
        details="Its kernels count rows and columns of tiles, and nothing else. The rest of the output is not written.",
        when=[*_OWN_KERNELS, lambda shape: prod(shape[:-2]) > 1],
    ),
    wrong_data(
        "buffered-exchange-assumes-two-tiles-a-packet",
        reason="all_to_all_async reads its packets from the wrong places unless each holds two tiles",
        example="all_to_all_async shape=1,1,256,1024 dim=3 concat_dim=2 dtype=bfloat8_b",
        details=(
            "The sender spaces a bank's packets by their size, and the receiver by two tiles. With the usual packets, "
            "that is right only for 16-bit tiles."
        ),
        when=[*_OWN_KERNELS, _of_packing(_Packing.is_misread)],
    ),
    finding(
        "buffered-exchange-of-half-tiles",
        reason="all_to_all_async picks its own kernels for half a tile of rows, and then refuses the buffers",
        example="all_to_all_async shape=1,1,16,1024 dim=3 concat_dim=2",
        seen_on="mock",
        matching="buffer shape .* must match expected shape",
        when=[*_OWN_KERNELS, _cuts_a_tile],
        strict=False,
    ),
    finding(
        "buffered-exchange-slices-inside-a-tile",
        reason="a composite all_to_all_async cannot split whole tiles into parts that end inside one",
        example="all_to_all_async shape=1,1,64,64 dim=3 concat_dim=2",
        seen_on="mock",
        details="It makes rows of the tiles only if the input itself ends inside one.",
        matching="Can only slice tilized tensor with (width|height) begin index aligned to tiles",
        when=[
            _is_buffered,
            _swaps_rows_and_columns,
            lambda layout, shape: layout == "tile" and not any(size % TILE for size in shape[-2:]),
            _cuts_a_tile,
        ],
        strict=False,
    ),
    finding(
        "buffered-exchange-ignores-output-buffer",
        reason="a composite all_to_all_async leaves an interleaved output in the buffer that it worked in",
        example="all_to_all_async shape=1,1,256,256 dim=3 concat_dim=2 buffer=l1 out_buffer=dram",
        seen_on="both",
        details="That is the input's buffer, or DRAM for a sharded input.",
        matching="asked for (L1|DRAM) interleaved, got (DRAM|L1) interleaved",
        when=[_is_buffered, _swaps_rows_and_columns, _ends_in_another_buffer],
    ),
    finding(
        "buffered-exchange-divides-by-tiles-in-a-packet",
        reason="all_to_all_async divides by zero when a tile is larger than a packet",
        example="all_to_all_async shape=1,1,64,1024 dim=3 concat_dim=2 dtype=float32 packet_bytes=2048",
        seen_on="mock",
        details="It ends in SIGFPE, where an error is due.",
        matching="^crash: .*SIGFPE",
        when=[*_OWN_KERNELS, lambda source, packet_bytes: not _tiles_in_a_packet(source, packet_bytes)],
        strict=False,
    ),
]
