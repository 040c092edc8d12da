"""How a tensor lies in a chip's memory.

A chip stores every tensor as a matrix: the last dim gives the columns, and all the others are stacked into rows. That
matrix is cut into *pages*. In tile layout a page is a tile, usually of 32x32 elements, and the last two dims are each
padded to whole tiles first. In row-major layout a page is one row.

The pages go to *banks*, which are the cores' L1 or the banks of DRAM, in one of three ways:

- Interleaved: page by page, round all the banks.
- Sharded: the matrix is cut into equal shards, and each core of a grid holds one. Width shards span the whole height,
  height shards span the whole width, and block shards are cut both ways.
- ND sharded: the tensor itself is cut into equal shards of any rank, which are dealt round the cores of a grid. So a
  core may hold several.

Marking a suite calls these functions for most of its vectors, so the costlier ones are cached.
"""

from functools import lru_cache
from math import prod
from typing import NamedTuple

from cclsweep.cases.cores import CoreSet
from cclsweep.machines.machine import Machine
from cclsweep.space.values import show

TILE = 32
# A tile's height and width. Each side of a smaller one divides TILE.
FULL_TILE = (TILE, TILE)
TILES = tuple((height, width) for width in (32, 16) for height in (32, 16, 8, 4, 2, 1))

# In a block float, 16 neighbours share one byte of exponent, which adds a sixteenth of a byte to each.
BLOCK_FLOATS = ("bfloat8_b", "bfloat4_b")
ELEMENT_BYTES = {
    "bfloat16": 2,
    "bfloat8_b": 1.0625,
    "bfloat4_b": 0.5625,
    "float32": 4,
    "int32": 4,
    "uint32": 4,
    "uint16": 2,
    "uint8": 1,
}
SHARDED_2D = ("width", "height", "block")
SHARDED = (*SHARDED_2D, "nd")

Shape = tuple[int, ...]
# How a tensor is said to be spread. A *placement* is the dim that is split, or REPLICATE. A mapper is one for the
# whole mesh, or text with one for each of its axes: "replicate,3".
Mapper = int | str
REPLICATE = "replicate"
# An upload joins the devices' arrays along dim 0, and splits them again.
USUAL_MAPPER = 0


class Memory(NamedTuple):
    """A memory config, as ttnn has one. With no shard shape, a tensor gets the smallest that its grid allows.

    >>> print(Memory("l1", "width", (32, 64), "0,0-7,0", "row"))
    L1 width sharded (32,64 on 0,0-7,0, row order)
    """

    # "l1" or "dram".
    buffer: str
    # "interleaved", "single_bank", or one of SHARDED. Only a sharded one has the other three.
    layout: str
    shard_shape: Shape | None = None
    # The text of a CoreSet.
    grid: str | None = None
    # "row" or "col": the order in which shards fill the grid.
    orientation: str | None = None

    def merged(self) -> "Memory":
        """Returns it with one rectangle in place of several that make one, since ttnn may give either."""
        if not self.grid:
            return self
        cores = CoreSet.parse(self.grid)
        return self._replace(grid=str(cores.bounds)) if cores.is_rectangle else self

    def __str__(self) -> str:
        if self.layout not in SHARDED:
            return f"{self.buffer.upper()} {self.layout}"
        shards = f"{show(self.shard_shape)} on {self.grid}, {self.orientation} order"
        return f"{self.buffer.upper()} {self.layout} sharded ({shards})"


class TensorSpec(NamedTuple):
    """All that describes one device's tensor, but for its values."""

    shape: Shape
    dtype: str
    # "tile" or "row_major".
    layout: str
    memory: Memory
    # A row-major tensor has FULL_TILE.
    tile: Shape = FULL_TILE

    @property
    def elements(self) -> int:
        return prod(self.shape)

    @property
    def payload_bytes(self) -> int:
        """The bytes of its elements, without padding."""
        return round(self.elements * ELEMENT_BYTES[self.dtype])


def placements_of(mapper: Mapper) -> tuple[int | str, ...]:
    """Returns a placement for each of the mesh's two axes. One alone stands for both."""
    placements = tuple(part if part == REPLICATE else int(part) for part in str(mapper).split(","))
    return placements * (2 // len(placements))


def ceil_div(number: int, divisor: int) -> int:
    return -(-number // divisor)


def round_up(number: int, multiple: int) -> int:
    return number + -number % multiple


@lru_cache(maxsize=4096)
def flat_shape(shape: Shape, layout: str, tile: Shape = FULL_TILE) -> tuple[int, int]:
    """Returns the rows and columns of the stored matrix.

    >>> flat_shape((2, 40, 72), "row_major"), flat_shape((2, 40, 72), "tile")
    ((80, 72), (128, 96))
    """
    if layout != "tile":
        return prod(shape[:-1]), shape[-1]
    rows = shape[-2] if len(shape) > 1 else 1
    return prod(shape[:-2]) * round_up(rows, tile[0]), round_up(shape[-1], tile[1])


def padded_shape(spec: TensorSpec) -> Shape:
    """Returns a tensor's shape with its tiles filled out. A tiled one has at least two dims."""
    if spec.layout != "tile":
        return spec.shape
    *outer, rows, columns = spec.shape if len(spec.shape) > 1 else (1, *spec.shape)
    return (*outer, round_up(rows, spec.tile[0]), round_up(columns, spec.tile[1]))


def folded(shape: Shape) -> Shape:
    """Returns the shortest shape that lies in memory as this one does, in either layout, unless it is in ND shards.

    >>> folded((2, 3, 64, 8)), folded((2, 3, 40, 8))
    ((384, 8), (6, 40, 8))
    """
    if len(shape) < 3:
        return shape
    if shape[-2] % TILE:
        # Tile layout pads each of the stacked matrices, so they must stay apart.
        return (prod(shape[:-2]), shape[-2], shape[-1])
    return (prod(shape[:-1]), shape[-1])


@lru_cache(maxsize=4096)
def shard_slots(memory_layout: str, grid: str, orientation: str | None) -> tuple[int, int]:
    """Returns how many shards the grid can hold down the tensor, and across it."""
    cores = CoreSet.parse(grid)
    if memory_layout == "width":
        return 1, cores.count
    if memory_layout != "block":
        return cores.count, 1
    if orientation == "col":
        return cores.bounds.width, cores.bounds.height
    return cores.bounds.height, cores.bounds.width


@lru_cache(maxsize=4096)
def fitted_shard(
    shape: Shape, layout: str, memory_layout: str, grid: str, orientation: str | None, tile: Shape = FULL_TILE
) -> Shape:
    """Returns the smallest shard with which the grid holds the tensor."""
    rows, columns = flat_shape(shape, layout, tile)
    if memory_layout == "nd":
        # Any grid holds any number of these, so it is one page.
        return tile if layout == "tile" else (columns,)
    down, across = shard_slots(memory_layout, grid, orientation)
    return _in_whole_tiles(ceil_div(rows, down), ceil_div(columns, across), layout, tile)


@lru_cache(maxsize=4096)
def scaled_shard(shard: Shape, layout: str, before: Shape, after: Shape, tile: Shape) -> Shape:
    """Returns the shard grown, or shrunk, as the tensor was from one shape to the other."""
    old_rows, old_columns = flat_shape(before, layout, tile)
    new_rows, new_columns = flat_shape(after, layout, tile)
    height = ceil_div(shard[0] * new_rows, old_rows)
    width = ceil_div(shard[-1] * new_columns, old_columns)
    return _in_whole_tiles(height, width, layout, tile)


def _in_whole_tiles(height: int, width: int, layout: str, tile: Shape) -> Shape:
    if layout != "tile":
        return height, width
    return round_up(height, tile[0]), round_up(width, tile[1])


def count_nd_shards(sizes: Shape, shard: Shape) -> int:
    """Returns how many ND shards hold a padded shape. The dims that the shard lacks are stacked into its first.

    >>> count_nd_shards((3, 5, 16), (1, 2, 16)), count_nd_shards((3, 5, 16), (2, 16))
    (9, 8)
    """
    if len(shard) == 1:
        shard = (1, *shard)  # no page spans two rows
    inner = len(shard) - 1
    stacked = (prod(sizes[:-inner]), *sizes[-inner:])
    return prod(map(ceil_div, stacked, shard))


@lru_cache(maxsize=128)
def tile_bytes(dtype: str, tile: Shape) -> int:
    """Returns the size of a tile. A block float's exponents are padded to 16 bytes.

    >>> tile_bytes("bfloat8_b", (32, 32)), tile_bytes("bfloat8_b", (1, 32))
    (1088, 48)
    """
    elements = prod(tile)
    padding = -(elements // 16) % 16 if dtype in BLOCK_FLOATS else 0
    return int(elements * ELEMENT_BYTES[dtype]) + padding


def bytes_per_bank(spec: TensorSpec, machine: Machine, l1_banks: int | None = None) -> int:
    """Returns what the allocator takes from each L1 core or DRAM bank. It takes the same from all, used or not."""
    shape, dtype, layout, memory, tile = spec
    shard = memory.shard_shape
    rows, columns = (prod(shard[:-1]), shard[-1]) if shard else flat_shape(shape, layout, tile)
    if layout == "tile":
        pages = rows * columns // (tile[0] * tile[1])
        page_bytes = tile_bytes(dtype, tile)
    else:
        pages = rows
        page_bytes = int(columns * ELEMENT_BYTES[dtype])
    if memory.layout == "interleaved":
        banks = (l1_banks or prod(machine.cores)) if memory.buffer == "l1" else machine.arch.dram_banks
        pages = ceil_div(pages, banks)
    elif memory.layout == "nd" and shard and memory.grid:
        pages *= ceil_div(count_nd_shards(padded_shape(spec), shard), CoreSet.parse(memory.grid).count)
    return pages * round_up(page_bytes, machine.arch.alignment(memory.buffer))
