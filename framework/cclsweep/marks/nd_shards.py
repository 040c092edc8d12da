"""Whether ttnn takes a tensor's ND shards for width, height or block shards.

It gives such a tensor a 2D shard spec too, if some 2D shards would lie on just the same cores. Many calls read only
that one, so they work with the ND shards that have it, and fail with the rest. This follows
`populate_legacy_shard_spec_from_nd` in tt-metal's tensor_spec.cpp.
"""

from functools import lru_cache
from math import prod

from cclsweep.cases.cores import CoreSet
from cclsweep.cases.tensors import SHARDED_2D, Shape, TensorSpec, ceil_div, padded_shape


def has_2d_shards(spec: TensorSpec) -> bool:
    """Returns whether ttnn holds a 2D shard spec for a tensor."""
    return spec.memory.layout in SHARDED_2D or (spec.memory.layout == "nd" and _amounts_to_2d(spec))


def has_only_nd_shards(spec: TensorSpec) -> bool:
    """Returns whether ttnn calls a tensor ND_SHARDED."""
    return spec.memory.layout == "nd" and not _amounts_to_2d(spec)


@lru_cache(maxsize=4096)
def _amounts_to_2d(spec: TensorSpec) -> bool:
    _, _, shard, grid, orientation = spec.memory
    sizes = padded_shape(spec)
    if not (shard and grid) or len(shard) > len(sizes) or not _is_one_run_of_rows(sizes, shard):
        return False
    rows = prod(sizes[:-1])
    shard_rows = prod(shard[:-1])
    down = ceil_div(rows, shard_rows)
    across = ceil_div(sizes[-1], shard[-1])
    cores = CoreSet.parse(grid)
    if down * across > cores.count:
        return False
    # A row-major tensor is padded to the width of its shards.
    spans_the_width = across == 1 if spec.layout == "row_major" else shard[-1] == sizes[-1]
    if shard_rows == rows or spans_the_width:
        return True

    # They are block shards only if each row of them fills a row of one rectangle.
    if orientation == "col":
        down, across = across, down
    return "+" not in grid and across == cores.bounds.width and down <= cores.bounds.height


def _is_one_run_of_rows(sizes: Shape, shard: Shape) -> bool:
    """Returns whether each shard is one rectangle of the stored matrix, and all are equally high."""
    for dim in range(-2, -len(shard) - 1, -1):
        if sizes[dim] != shard[dim]:
            if prod(shard[:dim]) > 1:
                return False
            return dim == -len(shard) or sizes[dim] % shard[dim] == 0 or prod(sizes[:dim]) == 1
    return True
