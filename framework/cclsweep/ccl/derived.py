"""Works out what a vector leaves unsaid. Rules, --where and the runner all read these same names."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cache
from typing import Any

from cclsweep.ccl.case import Case
from cclsweep.ccl.fields import DEFAULTS, PARSERS, parse_field
from cclsweep.ccl.machines import Machine
from cclsweep.ccl.op import Op, all_ops
from cclsweep.ccl.placement import Site, find_site, group_size, placement_for
from cclsweep.ccl.tensors import SHARDED, Memory, Shape, TensorSpec, fitted_shard, scaled_shard
from cclsweep.errors import SweepError
from cclsweep.space.formula import Formula, Namespace
from cclsweep.space.values import Values, show


def _api(api: str | None, collective: Op, num_links: int | str, topology: str, fabric: str) -> str:
    explicit = num_links != "auto" or (topology == "line" and fabric == "1d_ring")
    able = [name for name in collective.calls if not explicit or name in collective.honours_links]
    return api or next(iter(able or collective.calls))


def _fabric(fabric: str | None, site: Site | None) -> str:
    return fabric or (site.placement.fabric if site else "1d")


def _memory(
    buffer: str, memory_layout: str, shard_shape: Shape | None, shard_grid: str | None, orientation: str
) -> Memory:
    return Memory(buffer, memory_layout, shard_shape, shard_grid, orientation if memory_layout in SHARDED else None)


def _out_buffer(out_buffer: str | None, buffer: str, memory_layout: str, out_memory_layout: str) -> str:
    newly_sharded = out_memory_layout in SHARDED and memory_layout not in SHARDED
    return out_buffer or ("l1" if newly_sharded else buffer)


def _out_memory(
    out_buffer: str,
    out_memory_layout: str,
    out_shard_shape: Shape | None,
    out_shard_grid: str | None,
    shard_grid: str | None,
    orientation: str,
) -> Memory:
    grid = out_shard_grid or (shard_grid if out_memory_layout in SHARDED else None)
    return _memory(out_buffer, out_memory_layout, out_shard_shape, grid, orientation)


def _result(
    source: TensorSpec,
    reshape: Callable[[Shape, int, int, int], Shape],
    num_devices: int,
    dim: int,
    concat_dim: int,
    out_memory: Memory,
) -> TensorSpec:
    rank = len(source.shape)
    # A dim that is out of range still needs an answer, since a must_reject vector runs.
    in_range = -rank <= dim < rank and -rank <= concat_dim < rank
    shape = reshape(source.shape, num_devices, dim, concat_dim) if in_range else source.shape
    buffer, layout, shard, grid, orientation = out_memory
    if grid and not shard and layout in SHARDED:
        before = source.memory
        if before.shard_shape and (before.layout, before.grid) == (layout, grid):
            shard = scaled_shard(before.shard_shape, source.layout, source.shape, shape)
        else:
            shard = fitted_shard(shape, source.layout, layout, grid, orientation)
        out_memory = Memory(buffer, layout, shard, grid, orientation)
    return TensorSpec(shape, source.dtype, source.layout, out_memory)


_DERIVED: dict[str, Callable[..., Any]] = {
    "collective": lambda op: all_ops()[op],
    "reshape": lambda collective: collective.output_shape,
    "uses_dim": lambda collective: collective.uses_dim,
    "rank": lambda shape: len(shape),
    "mesh": lambda mesh, machine: mesh or f"1x{len(machine.chips)}",
    "num_devices": group_size,
    "topology": lambda topology, collective: topology or collective.topology or "ring",
    "site": find_site,
    "fabric": _fabric,
    "placement": placement_for,
    "api": _api,
    "concat_dim": lambda concat_dim, dim: dim if concat_dim is None else concat_dim,
    "buffer": lambda buffer, memory_layout: buffer or ("l1" if memory_layout in SHARDED else "dram"),
    "memory": _memory,
    "source": lambda shape, dtype, layout, memory: TensorSpec(shape, dtype, layout, memory),
    "out_memory_layout": lambda out_memory_layout, memory_layout: out_memory_layout or memory_layout,
    "out_buffer": _out_buffer,
    "out_memory": _out_memory,
    "result": _result,
    "copies": lambda collective, num_devices: num_devices if collective.output_per_device else 1,
}
# Every result shows these, declared or not, so that results from different suites can be read together.
_ALWAYS_SHOWN = {"mesh", "topology", "fabric", "num_links", "api", "layout", "dtype", "buffer", "memory_layout"}
FIELD_NAMES = ("op", "mesh", "num_devices", *list(PARSERS)[2:], "rank")


@cache
def namespace(machine: Machine) -> Namespace:
    derived = {name: Formula.of(function, f"working out {name}") for name, function in _DERIVED.items()}
    return Namespace({"machine": machine}, DEFAULTS, derived)


def case_of(values: Mapping[str, Any], machine: Machine) -> Case:
    known = namespace(machine).resolve(values)
    return Case(values, *(known[field.name] for field in fields(Case)[1:]))


def params_of(values: Mapping[str, Any], machine: Machine) -> Values:
    """A vector as results show it."""
    known = namespace(machine).resolve(values)
    shown = _ALWAYS_SHOWN | {"num_devices"} | {name for name, value in values.items() if value is not None}
    shown |= {"dim"} if known["collective"].uses_dim else set()
    return {name: known[name] for name in FIELD_NAMES if name in shown}


def values_of(params: Mapping[str, Any]) -> Values:
    """The same case again, from a result's params."""
    return {name: parse_field(name, value) for name, value in params.items() if name in PARSERS}


def as_stored(name: str, operand: str) -> str:
    """An operand of --where, in its field's one spelling."""
    try:
        return show(parse_field(name, operand)) if name in PARSERS and operand.lower() != "none" else operand
    except SweepError as error:
        raise SweepError(f"--where: {name}: {error}.") from None
