"""This module works out how a tensor lies in a chip's memory."""

from functools import lru_cache
from math import prod
from typing import NamedTuple

from cclsweep.cases.cores import CoreSet
from cclsweep.machines.machine import Machine
from cclsweep.space.values import show

TILE = 32
_TILE_ELEMENTS = TILE * TILE
ELEMENT_BYTES = {
    **{"bfloat16": 2, "bfloat8_b": 1.0625, "bfloat4_b": 0.5625, "float32": 4},
    **{"int32": 4, "uint32": 4, "uint16": 2, "uint8": 1},
}
BLOCK_FLOATS = ("bfloat8_b", "bfloat4_b")
SHARDED = ("width", "height", "block")

Shape = tuple[int, ...]


class Memory(NamedTuple):
    """This is a memory config, as ttnn has one. `grid` is the text of a CoreSet."""

    buffer: str
    layout: str
    shard_shape: Shape | None = None
    grid: str | None = None
    orientation: str | None = None

    def merged(self) -> "Memory":
        """Returns it with one rectangle in place of several that make one, since ttnn may give either."""
        cores = CoreSet.parse(self.grid) if self.grid else None
        return self._replace(grid=str(cores.bounds)) if cores and cores.is_rectangle else self

    def __str__(self) -> str:
        if self.layout not in SHARDED:
            return f"{self.buffer.upper()} {self.layout}"
        shards = f"{show(self.shard_shape)} on {self.grid}, {self.orientation} order"
        return f"{self.buffer.upper()} {self.layout} sharded ({shards})"


class TensorSpec(NamedTuple):
    """A spec is all that describes one device's tensor, but for its values."""

    shape: Shape
    dtype: str
    layout: str
    memory: Memory

    @property
    def elements(self) -> int:
        return prod(self.shape)

    @property
    def payload_bytes(self) -> int:
        return round(self.elements * ELEMENT_BYTES[self.dtype])


def ceil_div(number: int, divisor: int) -> int:
    return -(-number // divisor)


def round_up(number: int, multiple: int) -> int:
    return number + -number % multiple


@lru_cache(maxsize=4096)
def shard_slots(memory_layout: str, grid: str, orientation: str | None) -> tuple[int, int]:
    """Returns how many shards the grid can hold down the tensor, and across it."""
    cores = CoreSet.parse(grid)
    if memory_layout == "block":
        wide, high = cores.bounds.width, cores.bounds.height
        return (wide, high) if orientation == "col" else (high, wide)
    return (1, cores.count) if memory_layout == "width" else (cores.count, 1)


def folded(shape: Shape) -> Shape:
    """Returns the shortest shape that lies in memory as this one does, in either layout."""
    if len(shape) < 3:
        return shape
    return (prod(shape[:-2]), *shape[-2:]) if shape[-2] % TILE else (prod(shape[:-1]), shape[-1])


@lru_cache(maxsize=4096)
def flat_shape(shape: Shape, layout: str) -> tuple[int, int]:
    """Returns the rows and columns as they are stored, with outer dims stacked and tiles padded."""
    if layout == "tile":
        rows, columns = shape[-2] if len(shape) > 1 else 1, shape[-1]
        return prod(shape[:-2]) * (rows + -rows % TILE), columns + -columns % TILE
    return prod(shape[:-1]), shape[-1]


def fitted_shard(shape: Shape, layout: str, memory_layout: str, grid: str, orientation: str | None) -> Shape:
    """Returns the smallest shard with which the grid holds the tensor."""
    unit = TILE if layout == "tile" else 1
    slots = shard_slots(memory_layout, grid, orientation)
    return tuple(round_up(ceil_div(size, n), unit) for size, n in zip(flat_shape(shape, layout), slots, strict=True))


@lru_cache(maxsize=4096)
def scaled_shard(shard: Shape, layout: str, before: Shape, after: Shape) -> Shape:
    """Returns the shard grown, or shrunk, as the tensor was."""
    unit = TILE if layout == "tile" else 1
    (old_rows, old_columns), (rows, columns) = flat_shape(before, layout), flat_shape(after, layout)
    return ceil_div(shard[0] * rows, old_rows * unit) * unit, ceil_div(shard[1] * columns, old_columns * unit) * unit


def bytes_per_bank(spec: TensorSpec, machine: Machine) -> int:
    """Returns what the allocator takes from each L1 core or DRAM bank. It takes the same from all, used or not."""
    shape, dtype, layout, memory = spec
    rows, columns = memory.shard_shape or flat_shape(shape, layout)
    if layout == "tile":
        pages, page_bytes = rows * columns // _TILE_ELEMENTS, int(_TILE_ELEMENTS * ELEMENT_BYTES[dtype])
    else:
        alignment = machine.arch.alignment(memory.buffer)
        pages, page_bytes = rows, round_up(int(columns * ELEMENT_BYTES[dtype]), alignment)
    if memory.layout == "interleaved":
        pages = ceil_div(pages, prod(machine.cores) if memory.buffer == "l1" else machine.arch.dram_banks)
    return pages * page_bytes
