"""Which core holds each shard of a tensor, and on which core ttnn's `ShardedAddrGen` looks for it.

Some kernels find a page through that address generator. It works out the number of the page's shard, and looks that up
in a list of the grid's cores. It goes wrong in two ways:

- For height shards, `get_shard_cores` in sharding_addrgen_helper.cpp lists the cores in the other orientation.
- For block shards, `get_block_sharded_coordinates` in sharding_addrgen.hpp takes a row of the grid to have as many
  cores as the tensor has shards across. It may have more.

A page's place within its shard is right in both. Shards are numbered here row by row through the tensor.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

from cclsweep.cases.cores import Core, CoreSet
from cclsweep.cases.tensors import TensorSpec, ceil_div, flat_shape, shard_slots


@dataclass(frozen=True)
class ShardOrder:
    """The core of each shard. Many tensors share one, so what is asked of it is worked out once."""

    true: tuple[Core, ...]
    assumed: tuple[Core, ...]

    @cached_property
    def is_wrong(self) -> bool:
        return self.true != self.assumed

    @cached_property
    def strays(self) -> bool:
        """Whether some shard is looked for on a core that has none."""
        return set(self.true) != set(self.assumed)


@lru_cache(maxsize=4096)
def shard_order(spec: TensorSpec) -> ShardOrder:
    """Returns the order of a tensor's shards. One that is interleaved, or in ND shards, has none.

    >>> from cclsweep.cases.tensors import Memory
    >>> shard_order(TensorSpec((64, 32), "bfloat16", "tile", Memory("l1", "height", (32, 32), "0,0-1,1", "row")))
    ShardOrder(true=((0, 0), (1, 0)), assumed=((0, 0), (0, 1)))
    """
    _, sharding, shard, grid, orientation = spec.memory
    if not (shard and grid) or sharding == "nd":
        return ShardOrder((), ())
    rows, columns = flat_shape(spec.shape, spec.layout, spec.tile)
    return _order(sharding, grid, orientation, ceil_div(rows, shard[0]), ceil_div(columns, shard[-1]))


@lru_cache(maxsize=4096)
def _order(sharding: str, grid: str, orientation: str | None, down: int, across: int) -> ShardOrder:
    slots_down, slots_across = shard_slots(sharding, grid, orientation)
    if down > slots_down or across > slots_across:
        # No such tensor can exist, but one that must be rejected is marked all the same.
        return ShardOrder((), ())
    cores = list(CoreSet.parse(grid).in_order(orientation))
    true = [cores[row * slots_across + column] for row in range(down) for column in range(across)]
    if sharding == "height":
        cores = list(CoreSet.parse(grid).in_order("row" if orientation == "col" else "col"))
    return ShardOrder(tuple(true), tuple(cores[: down * across]))
