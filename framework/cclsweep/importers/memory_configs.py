"""Memory configs in traces: reading one as ttnn prints it, and making up the shards that a file leaves out.

ttnn prints a config like this, with punctuation that varies by release and by format:

    MemoryConfig(memory_layout=TensorMemoryLayout::WIDTH_SHARDED;buffer_type=BufferType::L1;
        shard_spec=ShardSpec(grid={[(x=0;y=0) - (x=7;y=0)]};shape={32; 128};orientation=ShardOrientation::ROW_MAJOR))

One that was made from ND shards ends in `created_with_nd_shard_spec=1`, whatever its layout is called, and has:

        nd_shard_spec={"shard_shape":[1; 32; 128];"grid":[...];"orientation":"...";"shard_distribution_strategy":"..."}

So only the names and the order of the numbers are relied on.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cclsweep.cases.tensors import SHARDED, TILE, Memory, TensorSpec, fitted_shard, flat_shape
from cclsweep.errors import SweepError
from cclsweep.importers.calls import numbers_in, parse_recorded

# Every chip has this many cores each way, and this many DRAM banks but for one harvested kind.
COMMON_SIDE = 8

_SHARD_SPEC = re.compile(
    r"(?<!nd_)shard_spec\W+(?:ShardSpec\W+)?grid(?P<grid>.*?)shape(?P<shape>.*?)orientation\W+(?P<order>[\w:.]+)",
    re.IGNORECASE,
)
_ND_SHARD_SPEC = re.compile(
    r"nd_shard_spec\W+(?:NdShardSpec\W+)?shard_shape(?P<shape>.*?)grid(?P<grid>.*?)orientation\W+(?P<order>[\w:.]+)"
    r"\W+shard_distribution_strategy\W+(?P<dealing>[\w:.]+)\W+created_with_nd_shard_spec\W+(1|true)",
    re.IGNORECASE,
)


class ShardSpec(NamedTuple):
    """A tensor's shards as a file gives them, not parsed yet."""

    shape: object
    grid: object
    orientation: object = None


def parse_memory(buffer: object, layout: object, shards: ShardSpec | None = None) -> Memory:
    """Returns a memory config. One that is sharded has no grid if the file gives none."""
    memory = Memory(parse_recorded("buffer", buffer), parse_recorded("memory_layout", layout))
    if memory.layout in SHARDED and shards and shards.shape and shards.grid:
        return memory._replace(
            shard_shape=parse_recorded("shard_shape", shards.shape),
            grid=parse_recorded("shard_grid", shards.grid),
            orientation=parse_recorded("orientation", shards.orientation or "row"),
        )
    return memory


def memory_in(text: str) -> Memory | None:
    """Returns the first memory config that some text holds."""
    layout = re.search(r"memory_layout\W+([\w:.]+)", text)
    buffer = re.search(r"buffer_type\W+([\w:.]+)", text)
    if not layout or not buffer:
        return None
    if spec := _ND_SHARD_SPEC.search(text):
        if not spec["dealing"].upper().endswith("ROUND_ROBIN_1D"):
            raise SweepError(f"its ND shards are dealt as {spec['dealing'][:60]}, and cclsweep deals them round robin")
        return parse_memory(buffer[1], "nd", _shards_of(spec))
    return parse_memory(buffer[1], layout[1], shard_spec_in(text))


def shard_spec_in(text: str) -> ShardSpec | None:
    spec = _SHARD_SPEC.search(text)
    return _shards_of(spec) if spec else None


def _shards_of(spec: re.Match[str]) -> ShardSpec:
    return ShardSpec(tuple(numbers_in(spec["shape"])), grid_in(spec["grid"]), spec["order"])


def grid_in(text: str) -> str:
    """Returns some core ranges. They are spelled in many ways, each with x before y and the first corner first."""
    numbers = numbers_in(text)
    if not numbers or len(numbers) % 4:
        raise SweepError(f"its core ranges, {text[:60]!r}, cannot be read")
    return _grid_of(numbers[first : first + 4] for first in range(0, len(numbers), 4))


def first_cores(cores: int, width: int) -> str:
    """Returns the grid of so many cores, row by row from the corner of a chip that is `width` wide."""
    full_rows, left_over = divmod(cores, width)
    rectangles = []
    if full_rows:
        rectangles.append((0, 0, width - 1, full_rows - 1))
    if left_over:
        rectangles.append((0, full_rows, left_over - 1, full_rows))
    return _grid_of(rectangles)


def evenly_sharded(tensor: TensorSpec) -> Memory:
    """Returns the tensor's memory, with equal shards on as many cores as every chip has."""
    memory = tensor.memory
    rows, columns = flat_shape(tensor.shape, tensor.layout, tensor.tile)
    units_down = rows // tensor.tile[0] if tensor.layout == "tile" else rows
    # A row of a shard must be aligned, which a tile's width always is.
    units_across = 1 if columns % TILE else columns // TILE
    rows_of_cores = COMMON_SIDE if memory.buffer == "l1" else 1

    if memory.layout == "block":
        width = _largest_divisor(units_across, COMMON_SIDE)
        height = _largest_divisor(units_down, rows_of_cores)
        grid = first_cores(width * height, width)
    else:
        units = units_across if memory.layout == "width" else units_down
        grid = first_cores(_largest_divisor(units, COMMON_SIDE * rows_of_cores), COMMON_SIDE)
    # ND shards are made up as height shards are.
    sharding = "height" if memory.layout == "nd" else memory.layout
    shard_shape = fitted_shard(tensor.shape, tensor.layout, sharding, grid, "row", tensor.tile)
    return memory._replace(shard_shape=shard_shape, grid=grid, orientation="row")


def _grid_of(rectangles: Iterable[Sequence[int]]) -> str:
    return "+".join(f"{x0},{y0}-{x1},{y1}" for x0, y0, x1, y1 in rectangles)


def _largest_divisor(number: int, limit: int) -> int:
    return max(divisor for divisor in range(1, limit + 1) if number % divisor == 0)
