"""A footprint says whether a case's tensors can exist, and how much of a chip they take.

Working it out is most of the cost of marking a large suite. So it reads folded shapes (see `tensors.folded`), which lie
in memory as the real ones do, and of which a suite has far fewer. Only ND shards need the real shapes.
"""

from functools import lru_cache
from typing import NamedTuple

from cclsweep.cases.case import Listing, Slots, spec_of
from cclsweep.cases.cores import CoreSet
from cclsweep.cases.tensors import (
    BLOCK_FLOATS,
    Memory,
    TensorSpec,
    bytes_per_bank,
    flat_shape,
    folded,
    padded_shape,
    shard_slots,
)
from cclsweep.machines.machine import Machine


class Footprint(NamedTuple):
    """What a call's tensors take of a chip."""

    # Why one of them, other than the first input, cannot exist.
    problem: str | None
    # The bytes that they take from each L1 core, and from each DRAM bank.
    l1: int
    dram: int
    # Whether they may leave ttnn too little room.
    is_crowded: bool


def footprint_of(
    _folded_slots: tuple[Slots, ...],
    _folded_source: TensorSpec,
    _source_bytes: int,
    out_memory: Memory,
    out_dtype: str,
    machine: Machine,
) -> Footprint:
    """Returns the footprint of a case. Its parameters are derived names."""
    inputs, buffers, outputs = _folded_slots
    used = {"l1": 0, "dram": 0}
    used[_folded_source.memory.buffer] = _source_bytes

    # An op may have one output for each device, all alike. So each is first counted as if it were like the first.
    result = spec_of(outputs[0], _folded_source, out_memory, out_dtype)
    problem = problem_with(result, machine, "output")
    result_bytes = bytes_per_bank(result, machine)
    used[result.memory.buffer] += result_bytes * len(outputs)
    crowded = _is_over_a_quarter(used, machine)

    if inputs or buffers or len(outputs) > 1:
        other_outputs = [slot for slot in outputs if slot != outputs[0]]
        used[result.memory.buffer] -= result_bytes * len(other_outputs)
        others = (("output", other_outputs, out_dtype), ("input", inputs, None), ("buffer", buffers, None))
        for role, slots, dtype in others:
            for slot in slots:
                spec = spec_of(slot, _folded_source, out_memory, dtype)
                problem = problem or problem_with(spec, machine, role)
                used[spec.memory.buffer] += bytes_per_bank(spec, machine)
    return Footprint(problem, used["l1"], used["dram"], crowded)


def folded_source(source: TensorSpec, _has_nd_shards: bool) -> TensorSpec:
    """Returns the first input with its shape folded."""
    if _has_nd_shards:
        return source
    shape, dtype, layout, memory, tile = source
    return TensorSpec(folded(shape), dtype, layout, memory, tile)


def folded_slots(_listing: Listing, _has_nd_shards: bool) -> tuple[Slots, ...]:
    """Returns a listing's slots, each with its shape folded."""
    if _has_nd_shards:
        return _listing.slots
    inputs, buffers, outputs = _listing.slots
    return _folded(inputs), _folded(buffers), _folded(outputs)


def _folded(slots: Slots) -> Slots:
    if not slots:
        return slots
    return tuple([(shape and folded(shape), dtype, layout, place) for shape, dtype, layout, place in slots])


def is_crowded(source: TensorSpec, result: TensorSpec, copies: int, machine: Machine) -> bool:
    """Returns whether an input and some copies of an output take more than a quarter of L1 or of DRAM."""
    used = {"l1": 0, "dram": 0}
    used[source.memory.buffer] = bytes_per_bank(source, machine)
    used[result.memory.buffer] += bytes_per_bank(result, machine) * copies
    return _is_over_a_quarter(used, machine)


def _is_over_a_quarter(used: dict[str, int], machine: Machine) -> bool:
    return 4 * used["l1"] > machine.arch.l1_bytes_per_core or 4 * used["dram"] > machine.arch.dram_bytes_per_bank


def problem_with(spec: TensorSpec, machine: Machine, role: str) -> str | None:
    """Returns why a tensor cannot exist, whatever else the chip holds. `role` is what the message calls it."""
    shape, dtype, layout, memory, tile = spec
    buffer, sharding, shard, grid, orientation = memory
    if dtype in BLOCK_FLOATS and layout != "tile":
        return "block floats exist only in tile layout"
    if not (shard and grid):
        return None

    room = machine.cores if buffer == "l1" else (machine.dram_banks, 1)
    if problem := _problem_with_grid(grid, buffer, sharding, room):
        return f"the {role}'s {problem}"

    shard_rows, shard_columns = (1, *shard)[-2:]
    if layout == "tile" and (shard_rows % tile[0] or shard_columns % tile[1]):
        return f"the {role}'s shards must be whole tiles"
    if sharding == "nd":
        return f"the {role}'s shards have more dims than it has" if len(shard) > len(padded_shape(spec)) else None
    rows, columns = flat_shape(shape, layout, tile)
    if sharding == "width" and shard_rows != rows:
        return f"the {role}'s width shards must span its height"
    if sharding == "height" and shard_columns != columns:
        return f"the {role}'s height shards must span its width"
    down, across = shard_slots(sharding, grid, orientation)
    if rows > shard_rows * down or columns > shard_columns * across:
        return f"the {role} needs more shards than its grid has cores"
    return None


@lru_cache(maxsize=1024)
def _problem_with_grid(grid: str, buffer: str, sharding: str, room: tuple[int, int]) -> str | None:
    cores = CoreSet.parse(grid)
    wide, high = room
    if cores.bounds.x1 >= wide or cores.bounds.y1 >= high:
        banks = "cores" if buffer == "l1" else "DRAM banks"
        return f"shard grid is off the chip's {wide}x{high} {banks}"
    if sharding == "block" and not cores.is_rectangle:
        return "block shards need a grid that is one rectangle"
    return None
