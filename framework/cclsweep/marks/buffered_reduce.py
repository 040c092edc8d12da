"""The faults of all_reduce's buffered call, which moves tiles straight from the input's cores to the output's.

It reads the input's shards core after core, each tile by tile, and fills the output's shards in the same way. That is
right only where both orders name the same tiles, as they do for Llama's tensors, which are one tile high.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from cclsweep.cases.case import Case, Inputs
from cclsweep.cases.cores import CoreSet
from cclsweep.cases.finding import unsafe_call, wrong_data
from cclsweep.cases.prediction import Prediction
from cclsweep.cases.reference import Array, Piece
from cclsweep.cases.tensors import FULL_TILE, TILE, TensorSpec, ceil_div, flat_shape, padded_shape
from cclsweep.marks import bounds
from cclsweep.marks.predictions import cut_to, padded_to
from cclsweep.space.formula import Function

# A tile's row and column in its tensor. The column of one that only fills a shard is past the tensor's last.
_Place = tuple[int, int]


@lru_cache(maxsize=256)
def _tiles_as_visited(spec: TensorSpec, is_output: bool) -> list[_Place]:
    """Returns a tensor's tiles in the order in which the kernels come to them."""
    assert spec.memory.shard_shape and spec.memory.grid
    height, width = (side // TILE for side in spec.memory.shard_shape)
    grid = CoreSet.parse(spec.memory.grid)
    holders = list(grid.in_order(spec.memory.orientation))
    shards = ceil_div(spec.shape[-1], width * TILE)
    # The cores are taken along rows, whatever the orientation. Only an output that leaves some unused is asked.
    visited = holders[:shards] if is_output and shards < grid.count else list(grid)
    return [
        (row, holders.index(core) * width + column)
        for core in visited
        for row in range(height)
        for column in range(width)
    ]


def _moves(source: TensorSpec, result: TensorSpec) -> Iterator[tuple[_Place, _Place]]:
    """Yields the tile that is read, and the tile of the output that it is summed into."""
    return zip(_tiles_as_visited(source, is_output=False), _tiles_as_visited(result, is_output=True), strict=False)


def _has_width_shards(source: TensorSpec, result: TensorSpec) -> bool:
    return source.memory.layout == result.memory.layout == "width"


def _has_tiles_in_l1(source: TensorSpec, result: TensorSpec) -> bool:
    return (source.layout, source.tile, source.memory.buffer, result.memory.buffer) == ("tile", FULL_TILE, "l1", "l1")


def _ends_inside_a_shard(result: TensorSpec) -> bool:
    assert result.memory.shard_shape
    return ceil_div(result.shape[-1], TILE) * TILE % result.memory.shard_shape[-1] != 0


def sum_in_visited_order(case: Case, members: Inputs, group: Sequence[int]) -> Iterator[Prediction]:
    """Predicts which tile of the sum lands in each tile of the output. One that is read from padding is undefined."""
    (total,) = case.expected(members, group, position=0)
    stored_shape = padded_shape(case.result)
    rows, columns = flat_shape(case.result.shape, "tile")

    def moved(array: Array) -> Array:
        whole = padded_to(np.broadcast_to(array, case.result.shape), stored_shape)
        before = whole.reshape(rows // TILE, TILE, columns // TILE, TILE)
        after = np.zeros_like(before)
        for (from_row, from_column), (row, column) in _moves(case.source, case.result):
            if max(from_column, column) < columns // TILE:
                after[row, :, column] = before[from_row, :, from_column]
        return cut_to(after.reshape(stored_shape), case.result.shape)

    tolerance = moved(np.asarray(total.tolerance))
    yield from [[Piece(moved(total.values), defined=moved(np.asarray(True)), tolerance=tolerance)]] * len(group)


_IS_BUFFERED: list[Function] = [lambda api: api == "buffered", _has_width_shards]

OF_BUFFERED_REDUCTIONS = [
    wrong_data(
        "buffered-all-reduce-reorders-tiles",
        ops=["all_reduce"],
        reason="all_reduce_async with a buffer puts tiles in the wrong places, unless its shards are in one order",
        example=(
            "all_reduce api=buffered mesh=1x2 shape=64,128 memory_layout=width shard_shape=64,32 shard_grid=0,0-3,0 "
            "out_shard_grid=0,2-1,2"
        ),
        details=(
            "Its factory copies tiles in the order in which they lie, and takes every grid's cores along rows. So it "
            "is wrong for shards of several rows of tiles whose width changes, and for shards in column order that "
            "move to another grid. It predicts where each tile lands."
        ),
        when=[
            *_IS_BUFFERED,
            _has_tiles_in_l1,
            lambda source, result: any(read != written for read, written in _moves(source, result)),
        ],
        predictor=sum_in_visited_order,
    ),
    wrong_data(
        "buffered-all-reduce-adds-float32-in-16-bits",
        ops=["all_reduce"],
        reason="all_reduce_async with a buffer adds float32 as bfloat16, unless it is told not to",
        example=(
            "all_reduce api=buffered mesh=1x2 topology=line shape=1,1,32,64 dtype=float32 memory_layout=width "
            "shard_shape=32,64 shard_grid=2,2-2,2"
        ),
        details=(
            "Its `fp32_dest_acc` is off by default, whatever the dtype, so 1,219 came back as 1,216. The other calls "
            "of all_reduce keep 11 bits. With `fp32_accumulate=true` this one does too."
        ),
        when=[*_IS_BUFFERED, lambda dtype, fp32_accumulate: dtype == "float32" and fp32_accumulate == "auto"],
    ),
    unsafe_call(
        "buffered-all-reduce-of-a-partial-shard",
        ops=["all_reduce"],
        reason="all_reduce_async with a buffer never signals the core of a shard that the output ends inside",
        details=(
            "`api=buffered`, where the last shard of the output has room for more tiles. `worker_writer.cpp` signals "
            "only the cores whose shards it has filled, so the last would wait for ever. Untested."
        ),
        when=[*_IS_BUFFERED, _has_tiles_in_l1, _ends_inside_a_shard],
    ),
    unsafe_call(
        "buffered-all-reduce-of-other-pages",
        ops=["all_reduce"],
        reason="all_reduce_async with a buffer takes its pages to be full tiles in L1, and does not check",
        details=(
            "`api=buffered` with rows, small tiles, shards in DRAM, or a tile that is larger than a packet. Untested. "
            "Its factory counts a shard's pages in full tiles, and its kernels step by the whole pages in a packet."
        ),
        when=[
            *_IS_BUFFERED,
            lambda source, result, packet_bytes: (
                not _has_tiles_in_l1(source, result) or bounds.tile_exceeds_packet(source, packet_bytes)
            ),
        ],
    ),
]
