"""These conditions say which calls each finding in ttnn covers.

This module predicts which implementation ttnn 0.81.1 picks for a call. Most faults lie on its composite paths.
"""

from functools import lru_cache

from cclsweep.cases.cores import CoreSet
from cclsweep.cases.op import scaled
from cclsweep.cases.tensors import (
    ELEMENT_BYTES,
    TILE,
    Memory,
    Shape,
    TensorSpec,
    ceil_div,
    flat_shape,
    round_up,
    shard_slots,
)
from cclsweep.machines.machine import Machine
from cclsweep.machines.placement import Placement


def is_padded(spec: TensorSpec, dim: int) -> bool:
    """Returns whether the dim ends inside a tile."""
    rank = len(spec.shape)
    return spec.layout == "tile" and -rank <= dim < rank and dim % rank >= rank - 2 and spec.shape[dim] % TILE != 0


def rows_end_inside_a_shard(spec: TensorSpec) -> bool:
    """Returns whether the last shard of each row of a row-major tensor is partly padding."""
    shard = spec.memory.shard_shape
    return spec.layout == "row_major" and shard is not None and spec.shape[-1] % shard[1] != 0


def spans_both_axes(placement: Placement, cluster_axis: int | str) -> bool:
    return 1 not in placement.mesh and cluster_axis == "none"


def gather_may_be_composite(shape: Shape, layout: str, dim: int) -> bool:
    """Returns False for most of the calls for which `gather_is_composite` would, at far less cost."""
    return layout == "row_major" or is_padded(TensorSpec(shape, "", layout, Memory("", "")), dim)


def gather_is_composite(source: TensorSpec, result: TensorSpec, dim: int, api: str, machine: Machine) -> bool:
    """Returns whether an all-gather with an interleaved output is built from other ops."""
    if api == "async":
        return source.layout == "row_major" or is_padded(source, dim)
    if source.layout == "tile":
        return is_padded(source, dim)
    width = (source.memory.shard_shape or source.shape)[-1]
    page, out_page = (int(size * ELEMENT_BYTES[source.dtype]) for size in (width, result.shape[-1]))
    slot, out_slot = (
        round_up(page, machine.arch.alignment(source.memory.buffer)),
        round_up(out_page, machine.arch.alignment(result.memory.buffer)),
    )
    return bool(source.shape[-1] % width) or (page != out_page and page != slot) or out_slot < slot


def all_reduce_scatter_dim(source: TensorSpec, num_devices: int) -> int | None:
    """Returns the last dim whose tiles divide among the devices, from the end. With None, it gathers all and sums."""
    tiles = [*source.shape[:-2], *(ceil_div(size, TILE) for size in source.shape[-2:])]
    dims = [dim for dim in range(-len(tiles), 0) if tiles[dim] % num_devices == 0]
    return None if source.layout == "row_major" or not dims or is_padded(source, dims[-1]) else dims[-1]


def rows_unaligned(source: TensorSpec) -> bool:
    width = (source.memory.shard_shape or source.shape)[-1]
    return source.layout == "row_major" and width * ELEMENT_BYTES[source.dtype] % 16 != 0


def cuts_rows(source: TensorSpec) -> bool:
    """Returns whether each row lies in several shards."""
    return (source.memory.shard_shape or source.shape)[-1] < source.shape[-1]


def may_gather_and_sum(source: TensorSpec, num_devices: int, placement: Placement, cluster_axis: int | str) -> bool:
    return spans_both_axes(placement, cluster_axis) or all_reduce_scatter_dim(source, num_devices) is None


def may_be_composite(
    op: str,
    api: str,
    source: TensorSpec,
    result: TensorSpec,
    dim: int,
    num_devices: int,
    placement: Placement,
    cluster_axis: int | str,
    machine: Machine,
) -> bool:
    """Returns whether a gather or a reduction may be built from other ops."""
    if op == "all_reduce":
        is_unsharded_first = source.memory.shard_shape is not None
        return is_unsharded_first or may_gather_and_sum(source, num_devices, placement, cluster_axis)
    if op == "reduce_scatter":
        return source.layout == "row_major" or is_padded(result, dim)
    return gather_is_composite(source, result, dim, api, machine)


def is_placed_otherwise(source: TensorSpec, result: TensorSpec) -> bool:
    """Returns whether an output's memory config differs from its input's, in more than its spelling."""
    return source.memory.merged() != result.memory.merged()


def shard_rows_unaligned(source: TensorSpec, result: TensorSpec, machine: Machine) -> bool:
    """Returns whether the input or the output has its rows cut into shards whose width is not aligned."""
    for _, dtype, layout, (buffer, sharding, shard, _, _) in (source, result):
        is_cut = layout == "row_major" and sharding in ("width", "block")
        if is_cut and shard and shard[1] * ELEMENT_BYTES[dtype] % machine.arch.alignment(buffer):
            return True
    return False


def scatters_what_shards_span(source: TensorSpec, num_devices: int, out_memory_layout: str) -> bool:
    dim = all_reduce_scatter_dim(source, num_devices)
    return dim is not None and out_memory_layout == ("height" if dim == -1 else "width")


def splits_or_joins_in_a_tile(source: TensorSpec, result: TensorSpec, dim: int, concat_dim: int) -> bool:
    """Returns whether a dim ends inside a tile. Half a tile is allowed down the rows."""
    rank = len(source.shape)
    ends = ((source, concat_dim), (result, dim))
    return any(is_padded(spec, at) and (at % rank == rank - 1 or spec.shape[at] % 16) for spec, at in ends)


def rejoins_in_a_tile(source: TensorSpec, dim: int, concat_dim: int, num_devices: int) -> bool:
    """Returns whether one dim is split inside a tile and joined again. ttnn checks only the whole output."""
    rank = len(source.shape)
    if not -rank <= dim < rank or (dim - concat_dim) % rank:
        return False
    return is_padded(source._replace(shape=scaled(source.shape, dim, over=num_devices)), dim)


def misorders_height_shards(source: TensorSpec, result: TensorSpec) -> bool:
    """Returns whether height shards are misread.

    Reading and writing make the same mistake, so it cancels where every row stays in its shard.
    """
    (_, layout, shard, grid, _), after = source.memory, result.memory
    is_alike = layout == after.layout == "height" and grid == after.grid and source.shape[:-1] == result.shape[:-1]
    if is_alike and grid and shard:
        cores = shard_slots("height", grid, None)[0]
        if flat_shape(source.shape, source.layout)[0] == shard[0] * cores:
            return False
    return bool(_misordered_shards(source) or _misordered_shards(result))


def leaves_cores_unused(source: TensorSpec, result: TensorSpec) -> bool:
    """Returns whether height shards that are misread do not fill their grid."""
    for spec in (source, result):
        if (grid := spec.memory.grid) and 0 < _misordered_shards(spec) < shard_slots("height", grid, None)[0]:
            return True
    return False


def _misordered_shards(spec: TensorSpec) -> int:
    """Returns the number of a tensor's height shards, or 0 if they lie alike in either order of its cores."""
    _, layout, shard, grid, _ = spec.memory
    if layout != "height" or not shard or not has_rows_and_columns(grid):
        return 0
    shards = ceil_div(flat_shape(spec.shape, spec.layout)[0], shard[0])
    return shards if shards > 1 else 0


@lru_cache(maxsize=1024)
def has_rows_and_columns(grid: str | None) -> bool:
    """Returns whether a grid is more than one core both wide and high."""
    x0, y0, x1, y1 = CoreSet.parse(grid or "0,0-0,0").bounds
    return x0 < x1 and y0 < y1


def misplaces_block_shards(source: TensorSpec, result: TensorSpec) -> bool:
    """Returns whether a tensor has several rows of block shards, which leave the last cores of each row unused."""
    for spec in (source, result):
        _, layout, shard, grid, orientation = spec.memory
        if layout == "block" and shard and grid:
            rows, columns = flat_shape(spec.shape, spec.layout)
            if rows > shard[0] and ceil_div(columns, shard[1]) < shard_slots(layout, grid, orientation)[1]:
                return True
    return False


def written(op: str, source: TensorSpec, result: TensorSpec, num_devices: int) -> TensorSpec:
    """Returns what an op first writes to the output's shards. For all_reduce, that is its scattered intermediate."""
    dim = all_reduce_scatter_dim(source, num_devices) if op == "all_reduce" else None
    return result if dim is None else result._replace(shape=scaled(result.shape, dim, over=num_devices))


def halves_a_tile(source: TensorSpec, result: TensorSpec, dim: int, concat_dim: int) -> bool:
    ends = ((source, concat_dim), (result, dim))
    return any(is_padded(spec, at) and at % len(spec.shape) == len(spec.shape) - 2 for spec, at in ends)


def bends(placement: Placement, machine: Machine) -> bool:
    """Returns whether a row of chips turns a corner of the machine."""
    is_snake = placement.parent not in (machine.shape, machine.shape[::-1]) and max(placement.mesh) > max(machine.shape)
    return 1 in placement.mesh and (placement.folded or is_snake)


def may_multicast(op: str, api: str, topology: str, shape: Shape, layout: str, dim: int) -> bool:
    """Returns False for most of the calls for which `multicasts` would, at far less cost."""
    is_plain_gather = op in ("all_gather", "line_all_gather") and (api != "async" or topology == "line")
    return not is_plain_gather or gather_may_be_composite(shape, layout, dim)


def multicasts(
    op: str,
    api: str,
    topology: str,
    source: TensorSpec,
    result: TensorSpec,
    dim: int,
    num_devices: int,
    machine: Machine,
) -> bool:
    if op in ("all_gather", "line_all_gather"):
        is_async_ring = api == "async" and topology != "line"
        return is_async_ring or gather_is_composite(source, result, dim, api, machine)
    return op in ("all_broadcast", "broadcast") or (
        op == "all_reduce" and all_reduce_scatter_dim(source, num_devices) is None
    )
