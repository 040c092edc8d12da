"""This module reads a memory config as ttnn prints one, and makes up the shards that a file leaves out."""

import re
from collections.abc import Sequence

from cclsweep.ccl.tensors import SHARDED, TILE, Memory, TensorSpec, fitted_shard, flat_shape
from cclsweep.errors import SweepError
from cclsweep.sources.traces.calls import parsed
from cclsweep.sources.traces.vocabulary import numbers_in

# Every chip has this many cores each way, and this many DRAM banks but for one harvested kind.
COMMON_SIDE = 8

_SHARDS = re.compile(
    r"(?<!nd_)shard_spec\W+(?:ShardSpec\W+)?grid(?P<grid>.*?)shape(?P<shape>.*?)orientation\W+(?P<order>[\w:.]+)", re.I
)


def memory_of(
    buffer: object, layout: object, shard: object = None, grid: object = None, orientation: object = None
) -> Memory:
    """Returns a memory config. One that is sharded has no grid if the file gives none."""
    memory = Memory(parsed("buffer", buffer), parsed("memory_layout", layout))
    if memory.layout not in SHARDED or not (shard and grid):
        return memory
    return memory._replace(
        shard_shape=parsed("shard_shape", shard),
        grid=parsed("shard_grid", grid),
        orientation=parsed("orientation", orientation or "row"),
    )


def memory_in(text: str) -> Memory | None:
    """Returns the first memory config that some text holds."""
    layout, buffer = (re.search(rf"{name}\W+([\w:.]+)", text) for name in ("memory_layout", "buffer_type"))
    return memory_of(buffer[1], layout[1], *shards_in(text)) if layout and buffer else None


def shards_in(text: str) -> tuple[object, ...]:
    """Returns the shape, grid and orientation of the shard_spec in some text, or nothing."""
    spec = _SHARDS.search(text)
    return (tuple(numbers_in(spec["shape"])), grid_in(spec["grid"]), spec["order"]) if spec else ()


def grid_in(text: str) -> str:
    """Returns some core ranges. They are spelled in many ways, each with x before y and the first corner first."""
    numbers = numbers_in(text)
    if not numbers or len(numbers) % 4:
        raise SweepError(f"its core ranges, {text[:60]!r}, cannot be read")
    return _grid([numbers[first : first + 4] for first in range(0, len(numbers), 4)])


def _grid(rectangles: Sequence[Sequence[int]]) -> str:
    return "+".join("{},{}-{},{}".format(*corners) for corners in rectangles)


def first_cores(cores: int, width: int) -> str:
    """Returns so many cores, row by row from the corner of a chip that is `width` wide."""
    rows, rest = divmod(cores, width)
    return _grid([(0, 0, width - 1, rows - 1)] * bool(rows) + [(0, rows, rest - 1, rows)] * bool(rest))


def evenly_sharded(spec: TensorSpec) -> Memory:
    """Returns the tensor's memory, with equal shards on as many cores as every chip has."""
    memory, unit = spec.memory, TILE if spec.layout == "tile" else 1
    rows, columns = flat_shape(spec.shape, spec.layout)
    # A row of a shard must be aligned, which a tile's width always is.
    down, across = rows // unit, 1 if columns % TILE else columns // TILE
    high = COMMON_SIDE if memory.buffer == "l1" else 1
    if memory.layout == "block":
        grid = _grid([(0, 0, _most_parts(across, COMMON_SIDE) - 1, _most_parts(down, high) - 1)])
    else:
        grid = first_cores(_most_parts(across if memory.layout == "width" else down, COMMON_SIDE * high), COMMON_SIDE)
    shard = fitted_shard(spec.shape, spec.layout, memory.layout, grid, "row")
    return memory._replace(shard_shape=shard, grid=grid, orientation="row")


def _most_parts(size: int, limit: int) -> int:
    return max(parts for parts in range(1, limit + 1) if size % parts == 0)
