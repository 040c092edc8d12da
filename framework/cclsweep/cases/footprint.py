"""This module works out whether a case's tensors can exist, and how much of a chip they take.

It is most of the work of marking a large suite. So it reads folded shapes, of which a suite has far fewer.
"""

from functools import lru_cache
from typing import NamedTuple

from cclsweep.cases.case import Listing, Slots, spec_of
from cclsweep.cases.cores import CoreSet
from cclsweep.cases.tensors import (
    BLOCK_FLOATS,
    TILE,
    Memory,
    TensorSpec,
    bytes_per_bank,
    flat_shape,
    folded,
    shard_slots,
)
from cclsweep.machines.machine import Machine


class Footprint(NamedTuple):
    """A footprint is the bytes that a call's tensors take from each L1 core and each DRAM bank."""

    # This is why one of them, other than the first input, cannot exist.
    problem: str | None
    l1: int
    dram: int
    # They may leave ttnn too little room.
    is_crowded: bool


def folded_slots(_listing: Listing) -> tuple[Slots, ...]:
    """Returns a listing's slots, each with its shape folded."""
    inputs, buffers, outputs = _listing.slots
    return inputs and _folded(inputs), buffers and _folded(buffers), _folded(outputs)


def _folded(slots: Slots) -> Slots:
    return tuple([(shape and folded(shape), dtype, layout, place) for shape, dtype, layout, place in slots])


def footprint_of(
    _folded_slots: tuple[Slots, ...],
    _folded_source: TensorSpec,
    _source_bytes: int,
    out_memory: Memory,
    out_dtype: str,
    machine: Machine,
) -> Footprint:
    """Returns the footprint of a case."""
    inputs, buffers, outputs = _folded_slots
    source, spec = _folded_source, spec_of(outputs[0], _folded_source, out_memory, out_dtype)
    problem, size = problem_with(spec, machine, "output"), bytes_per_bank(spec, machine)
    used = {"l1": 0, "dram": 0}
    used[source.memory.buffer] = _source_bytes
    # An op may have one output for each device, all alike.
    used[spec.memory.buffer] += size * len(outputs)
    crowded = _crowds(machine, used)
    if inputs or buffers or len(outputs) > 1:
        others = [slot for slot in outputs if slot != outputs[0]]
        used[spec.memory.buffer] -= size * len(others)
        for kind, slots, dtype in (("output", others, out_dtype), ("input", inputs, None), ("buffer", buffers, None)):
            for spec in (spec_of(slot, source, out_memory, dtype) for slot in slots):
                problem = problem or problem_with(spec, machine, kind)
                used[spec.memory.buffer] += bytes_per_bank(spec, machine)
    return Footprint(problem, used["l1"], used["dram"], crowded)


def is_crowded(source: TensorSpec, result: TensorSpec, copies: int, machine: Machine) -> bool:
    """Returns whether an input and some copies of an output take more than a quarter of L1 or of DRAM."""
    used = {"l1": 0, "dram": 0}
    used[source.memory.buffer] = bytes_per_bank(source, machine)
    used[result.memory.buffer] += bytes_per_bank(result, machine) * copies
    return _crowds(machine, used)


def _crowds(machine: Machine, used: dict[str, int]) -> bool:
    return 4 * used["l1"] > machine.arch.l1_bytes_per_core or 4 * used["dram"] > machine.arch.dram_bytes_per_bank


def problem_with(spec: TensorSpec, machine: Machine, which: str) -> str | None:
    """Returns why a tensor cannot exist, whatever else the chip holds."""
    shape, dtype, page_layout, (buffer, layout, shard, grid, orientation) = spec
    if dtype in BLOCK_FLOATS and page_layout != "tile":
        return "block floats exist only in tile layout"
    if not (shard and grid):
        return None
    if problem := _grid_problem(grid, buffer, layout, machine.cores if buffer == "l1" else (machine.dram_banks, 1)):
        return f"the {which}'s {problem}"
    if page_layout == "tile" and (shard[0] % TILE or shard[1] % TILE):
        return f"the {which}'s shards must be whole tiles"
    rows, columns = flat_shape(shape, page_layout)
    if (layout == "width" and shard[0] != rows) or (layout == "height" and shard[1] != columns):
        return f"the {which}'s {layout} shards must span its {'height' if layout == 'width' else 'width'}"
    down, across = shard_slots(layout, grid, orientation)
    if rows > shard[0] * down or columns > shard[1] * across:
        return f"the {which} needs more shards than its grid has cores"
    return None


@lru_cache(maxsize=1024)
def _grid_problem(grid: str, buffer: str, layout: str, room: tuple[int, int]) -> str | None:
    cores, (wide, high) = CoreSet.parse(grid), room
    *_, last_x, last_y = cores.bounds
    if last_x >= wide or last_y >= high:
        return f"shard grid is off the chip's {wide}x{high} {'cores' if buffer == 'l1' else 'DRAM banks'}"
    return "block shards need a grid that is one rectangle" if layout == "block" and not cores.is_rectangle else None
