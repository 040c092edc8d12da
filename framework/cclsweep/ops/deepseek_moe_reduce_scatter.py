"""deepseek_moe_reduce_scatter: a reduce-scatter on a ring of eight, whose input is already cut into eight slices.

Each slice is an input of its own, and `shape` is that of one. The device at position p ends with the sum of every
device's slice p. A slice is one tile high and lies in shards in L1. Each shard's core is a worker, and a link serves
two of them, one in each direction.
"""

from collections.abc import Iterator, Sequence
from math import ceil, prod
from types import ModuleType
from typing import Any

import numpy as np

from cclsweep.cases.case import Case
from cclsweep.cases.cores import CoreSet
from cclsweep.cases.finding import unsafe_call, wrong_data
from cclsweep.cases.op import Op, Operands, Tensor
from cclsweep.cases.reference import Array, Piece
from cclsweep.cases.tensors import TILE, Shape
from cclsweep.machines.placement import Site
from cclsweep.ops.shared import TILE_BYTES, links_at, payload_bytes, spans_both_axes
from cclsweep.space.rules import invalid

RING = 8
_SHARDS_PER_LINK = 2
# A packet carries this many tiles.
_TILES_AT_ONCE = 2
_DTYPES = ("bfloat16", "bfloat8_b", "bfloat4_b")


def call(ttnn: Any, operands: Operands, dim: int) -> Any:
    options = operands.options("cluster_axis", "num_links", "topology")
    return ttnn.experimental.deepseek_moe_reduce_scatter(operands.inputs, operands.memory_config, dim, **options)


def sum_of_own_slices(
    slice_0: Sequence[Array],
    slice_1: Sequence[Array],
    slice_2: Sequence[Array],
    slice_3: Sequence[Array],
    slice_4: Sequence[Array],
    slice_5: Sequence[Array],
    slice_6: Sequence[Array],
    slice_7: Sequence[Array],
    position: int,
) -> Piece:
    slices = (slice_0, slice_1, slice_2, slice_3, slice_4, slice_5, slice_6, slice_7)
    return Piece(np.add.reduce(slices[position]), source="the sum")


def is_one_tile_high(shape: Shape) -> bool:
    return len(shape) > 1 and prod(shape[:-2]) == 1 and shape[-2] <= TILE


def whole_shards(shape: Shape, shard_shape: Shape) -> int:
    return ceil(shape[-1] / TILE) * TILE // shard_shape[-1]


def has_too_many_shards(shape: Shape, shard_shape: Shape, num_links: int | str, site: Site) -> bool:
    return whole_shards(shape, shard_shape) > _SHARDS_PER_LINK * links_at(site, num_links)


def without_the_last_shard(
    case: Case, inputs: Sequence[Sequence[Array]], group: Sequence[int]
) -> Iterator[list[Piece]]:
    """Predicts the sums of the whole shards. The rest of the output is never written."""
    shape = case.source.shape
    shard_shape = case.names["shard_shape"]
    is_written = np.arange(shape[-1]) < whole_shards(shape, shard_shape) * shard_shape[-1]
    for position in range(len(group)):
        yield [Piece(np.add.reduce(inputs[position]), defined=is_written)]


def shapes(st: ModuleType) -> object:
    return st.tuples(st.just(1), st.just(1), st.integers(1, TILE), st.sampled_from([128, 256, 384, 896]))


DEEPSEEK_MOE_REDUCE_SCATTER = Op(
    "deepseek_moe_reduce_scatter",
    help=(
        "The sum of every device's slice p, where p is its own position. Each device has eight slices, and `shape` is "
        "that of one. It needs a ring of eight. A slice is one tile high, and lies in L1 in shards of an even number "
        "of tiles, with at most two shards for each link."
    ),
    calls={"public": call},
    trace_names={"public": ["DeepseekMoEReduceScatterDeviceOperation"]},
    reference=sum_of_own_slices,
    fields=["dim"],
    inputs=lambda: [Tensor(), *[Tensor(memory="input")] * (RING - 1)],
    outputs=lambda: [Tensor(spread="different")],
    rules=[
        invalid("it needs a ring of 8 devices", when=lambda num_devices: num_devices != RING),
        invalid(
            "ttnn would take the group as a line: it needs one row or column, on a fabric that wraps it",
            when=lambda mesh, cluster_axis, fabric: fabric in ("1d", "2d") or spans_both_axes(mesh, cluster_axis),
        ),
        invalid("it scatters only the last dim", when=lambda dim, rank: dim % rank != rank - 1),
        invalid(
            "a slice must be one tile high, with layout=tile",
            when=lambda shape, layout: layout != "tile" or not is_one_tile_high(shape),
        ),
        invalid("the slices must be bfloat16 or block floats", when=lambda dtype: dtype not in _DTYPES),
        invalid(
            "the slices must be sharded, in L1",
            when=lambda buffer, shard_shape: buffer != "l1" or shard_shape is None,
        ),
        invalid(
            "a shard must be one tile high and an even number wide, and no wider than the slice",
            when=lambda shape, shard_shape: (
                prod(shard_shape[:-1]) != TILE
                or shard_shape[-1] % (_TILES_AT_ONCE * TILE)
                or not whole_shards(shape, shard_shape)
            ),
        ),
        invalid(
            "each shard needs a core of its own",
            when=lambda shape, shard_shape, shard_grid: (
                whole_shards(shape, shard_shape) > CoreSet.parse(shard_grid).count
            ),
        ),
        invalid("more than two shards for each of the links are not supported", when=has_too_many_shards),
        # The bound on a sum of real numbers is worked out for the first input alone.
        invalid("its eight inputs cannot be given real numbers; use data=exact", when=lambda data: data != "exact"),
    ],
    findings=[
        wrong_data(
            "moe-scatter-drops-a-partial-shard",
            reason="deepseek_moe_reduce_scatter never sums a last shard that is not full",
            example=(
                "deepseek_moe_reduce_scatter mesh=1x8 shape=1,1,32,192 memory_layout=width shard_shape=32,128 "
                "shard_grid=0,0-1,0"
            ),
            details=(
                "The validation and the program factory both count the shards by a division that rounds down. So the "
                "last one gets no worker, and its columns of the output are never written."
            ),
            when=[lambda shape, shard_shape: shard_shape and ceil(shape[-1] / TILE) * TILE % shard_shape[-1]],
            predictor=without_the_last_shard,
        ),
        unsafe_call(
            "moe-scatter-assumes-its-pages",
            reason="deepseek_moe_reduce_scatter always sends two tiles of 32x32 in a packet",
            details=(
                "`deepseek_moe_reduce_scatter` with smaller tiles, or with a `packet_bytes` that is less than two "
                "tiles. Untested. Its factory counts pages as if each were 32x32, and never asks for the packet's size."
            ),
            when=[
                lambda tile, dtype, packet_bytes: (
                    tile != (TILE, TILE) or payload_bytes(packet_bytes) < _TILES_AT_ONCE * TILE_BYTES[dtype]
                )
            ],
        ),
    ],
    reduces=True,
    topology="ring",
    # The message that is counted is one slice, and a device sends all but one of its eight.
    bus_factor=lambda devices: devices - 1,
    strategies={
        "mesh": lambda st: st.sampled_from(["1x8", "8x1"]),
        "shape": shapes,
        "dim": lambda st: st.sampled_from([-1, 3]),
        "dtype": lambda st: st.sampled_from(_DTYPES),
        "layout": lambda st: st.just("tile"),
        "tile": lambda st: st.just((TILE, TILE)),
        "memory_layout": lambda st: st.just("nd"),
        "shard_shape": lambda st, shape: st.sampled_from([(TILE, shape[-1]), (TILE, shape[-1] // 2)]),
        "shard_grid": lambda st: st.sampled_from(["0,0-1,0", "2,1-2,4", "2,0-3,0+6,0-6,0"]),
        "out_memory_layout": lambda st: st.sampled_from([None, "interleaved"]),
        "data": lambda st: st.just("exact"),
    },
)
