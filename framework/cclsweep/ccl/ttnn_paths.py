"""This module predicts which implementation ttnn 0.81.1 picks for a call. Most faults lie on its composite paths."""

from cclsweep.ccl.machines import Machine
from cclsweep.ccl.placement import Placement
from cclsweep.ccl.tensors import ELEMENT_BYTES, TILE, Memory, Shape, TensorSpec, ceil_div, round_up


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
