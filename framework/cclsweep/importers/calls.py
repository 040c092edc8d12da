"""A trace is what a file says of a model's collectives, in the same terms whichever format it has.

This module knows ttnn's names for collectives and their arguments, which all three formats draw on.

This module reads a memory config as ttnn prints one, and makes up the shards that a file leaves out.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cclsweep.cases.op import TUNING_NUMBERS, Op
from cclsweep.cases.registry import current, parse_field
from cclsweep.cases.tensors import SHARDED, TILE, Memory, TensorSpec, fitted_shard, flat_shape
from cclsweep.errors import SweepError
from cclsweep.importers.tables import MAX_ROWS
from cclsweep.text import one_line

# A reason may quote a cell, so a damaged file could give a new one on every row.
_MOST_REASONS = 200


class Entry(NamedTuple):
    """An entry is the ttnn function that a record names, as one of our ops and one of its apis."""

    op: Op
    api: str


@dataclass(frozen=True)
class Call:
    """A call is one collective as it was recorded. Equal calls are counted together."""

    # As the file spells it.
    name: str
    entry: Entry
    inputs: tuple[TensorSpec, ...]
    # Whatever it returned or was given to write into, which may include buffers of partial results.
    outputs: tuple[TensorSpec, ...]
    # As text, under the names in vocabulary.py.
    arguments: tuple[tuple[str, str], ...]
    out_memory: Memory | None = None
    mesh: str | None = None
    # Its shapes were given leading ones, or cut, to make four sizes, and its dims count the real ones.
    hides_rank: bool = False
    assumed: tuple[str, ...] = ()

    def get(self, argument: str) -> str | None:
        return dict(self.arguments).get(argument)


@dataclass
class Tally:
    """A tally counts the times that one call was made, and adds up those that were measured."""

    # Where the call first appears.
    place: str
    calls: int = 0
    # How many devices made it, or 0 if the file does not say.
    devices: int = 0
    timings: int = 0
    total_ns: float = 0


@dataclass
class Trace:
    """A trace holds each distinct call once, so it grows with the model and not with the file."""

    tallies: dict[Call, Tally] = field(default_factory=dict)
    # These are numbers of calls, by reason.
    skipped: Counter[str] = field(default_factory=Counter)
    # The chips that it was recorded on or compiled for, in the file's spelling.
    arch: str = ""
    _reasons: dict[str, str] = field(default_factory=dict)

    def tally(self, call: Call, place: str) -> Tally:
        if call not in self.tallies:
            if len(self.tallies) == MAX_ROWS:
                raise SweepError(f"it has more than {MAX_ROWS:,} different calls. Record a shorter run")
            self.tallies[call] = Tally(place)
        return self.tallies[call]

    def reason(self, name: str, problem: object, place: str) -> str:
        """Returns the reason that a record is skipped for, which names the first place that had the problem."""
        text = one_line(f"{name}: {problem}", 300)
        if text not in self._reasons and len(self._reasons) == _MOST_REASONS:
            return "other reasons"
        return self._reasons.setdefault(text, f"{text} (first at {place})")


def parsed(name: str, value: Any) -> Any:
    """Returns the value of a field that a record must have, or raises SweepError with the reason to skip it."""
    if value is None or value == "":
        raise SweepError(f"it records no {name}")
    try:
        return parse_field(name, value)
    except SweepError:
        raise SweepError(f"cclsweep cannot take its {name}, {str(value)[:60]!r}") from None


def tensor(shape: object, dtype: object, layout: object, memory: Memory) -> TensorSpec:
    return TensorSpec(parsed("shape", shape), parsed("dtype", dtype), parsed("layout", layout), memory)


# `direct` is a path that the public reduce_scatter takes by itself.
_VARIANT = re.compile(r"(?P<stem>.*?)(minimal)?(direct|(?P<is_async>async)(generic)?)?(deviceoperation|op)?")
_CROSSES_CHIPS = re.compile(
    r"(?<!pre)(?<!post)allgather|reducescatter|allreduce|alltoall|allbroadcast|pointtopoint|reducetoroot|collective"
    r"|sendasync|recvasync|neighborpad|reshardasync|ringjoint|reducecombine"
)
_OUR_NAMES = {
    **{name: name for name in ("cluster_axis", "topology", "num_links", *TUNING_NUMBERS)},
    # ttnn's all_to_all splits out_dim, and joins along in_dim.
    **dict.fromkeys(("dim", "all_gather_dim", "scatter_dim", "dim_from_end", "out_dim"), "dim"),
    **{"in_dim": "concat_dim", "axis": "cluster_axis", "num_preferred_links": "num_links", "dtype": "out_dtype"},
    **dict.fromkeys(("ring_size", "num_devices"), "group"),
    **dict.fromkeys(("sender_coord", "send_coord"), "sender"),
    **dict.fromkeys(("receiver_coord", "receive_coord"), "receiver"),
    **dict.fromkeys(("reduce_type", "math_op", "binary_op_type"), "reduction"),
    "using_persistent_buffers": "reuse_buffers",
}
# These change a call, and no field says them. Each has the value that changes nothing.
LEFT_OUT = {
    **dict.fromkeys(("sub_core_grid", "sub_core_grids", "bias", "compute_kernel_config", "compute_config"), ""),
    **dict.fromkeys(("intermediate_memory_config", "optional_intermediate_mem_config", "program_config"), ""),
    **dict.fromkeys(("sub_device_id", "subdevice_id"), "0"),
    **dict.fromkeys(("output_concat_dim", "output_shard_dim"), "1"),
    **dict.fromkeys(("reverse_order", "local_reduce", "locally_reduced", "use_broadcast"), "false"),
    **dict.fromkeys(("use_optimal_ccl_for_llama", "use_all_gather_async_llama_sharded"), "false"),
    "use_all_gather_async_via_broadcast": "false",
}


def _letters(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", re.split(r"\.|::", name.strip()[:200])[-1].lower())


def _entry(name: str) -> Entry | None:
    ops = {_letters(op.name): op for op in current().ops.values()}
    variant = _VARIANT.fullmatch(_letters(name))
    if not variant or not (op := ops.get(_letters(name)) or ops.get(variant["stem"])):
        return None
    api = "async" if variant["is_async"] else "public"
    return Entry(op, api if api in op.calls else next(iter(op.calls)))


def is_collective(name: str) -> bool:
    """Returns whether a name, such as AllGatherAsyncDeviceOperation or ttnn.all_gather, moves data between chips."""
    return bool(_entry(name) or _CROSSES_CHIPS.search(_letters(name)))


def entry_named(name: str) -> Entry:
    """Returns the op and the api of a collective, or raises SweepError with the reason to skip it."""
    if entry := _entry(name):
        return entry
    raise SweepError("cclsweep has no such op")


def is_unset(value: object) -> bool:
    return value is None or str(value).strip().lower() in ("", "none", "null", "nullopt", "std::nullopt")


def arguments_of(recorded: Mapping[str, object], op: Op) -> tuple[tuple[str, str], ...]:
    """Returns the arguments that tell one call from another. Semaphores and addresses do not."""
    found: dict[str, str] = {}
    for name, value in recorded.items():
        if is_unset(value):
            continue
        text = str(value).strip().lower()
        if name in _OUR_NAMES or name in op.own_fields:
            found[_OUR_NAMES.get(name, name)] = text
        elif name in LEFT_OUT and re.sub(r"^subdeviceid\((\d+)\)$", r"\1", text) != LEFT_OUT[name]:
            found[name] = "set"
    return tuple(sorted(found.items()))


def numbers_in(text: object) -> list[int]:
    """Returns the whole numbers in some text, but not those within a word, such as the 64 of i64, or after a point."""
    return [int(digits) for digits in re.findall(r"(?<![A-Za-z0-9_.])[0-9]{1,10}", str(text))]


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
