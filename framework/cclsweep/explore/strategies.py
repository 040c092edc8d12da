"""Draws collective cases from far beyond the declared values. Most are valid as drawn."""

from collections.abc import Sequence
from math import prod

from hypothesis import strategies as st

from cclsweep.ccl.machines import Machine
from cclsweep.ccl.op import Op, all_ops
from cclsweep.ccl.placement import find_site, group_size
from cclsweep.ccl.tensors import BLOCK_FLOATS, ELEMENT_BYTES, SHARDED, Shape, grid_text
from cclsweep.explore.simplify import refitted
from cclsweep.space.values import Values

_MOST_ELEMENTS = 2**20
_inner_sizes = st.one_of(st.integers(1, 12).map(lambda tiles: 32 * tiles), st.integers(1, 300))


@st.composite
def cases(draw: st.DrawFn, ops: Sequence[str], machine: Machine) -> Values:
    op = all_ops()[draw(st.sampled_from(ops))]
    values: Values = {"op": op.name} | draw(_placing(op, machine))
    devices = group_size(values["mesh"], values["cluster_axis"])
    values["dtype"] = draw(st.sampled_from(list(ELEMENT_BYTES)))
    values["layout"] = "tile" if values["dtype"] in BLOCK_FLOATS else draw(st.sampled_from(["tile", "row_major"]))
    shape = [*draw(st.lists(st.integers(1, 5), max_size=3)), draw(_inner_sizes), draw(_inner_sizes)]
    dims = st.integers(-len(shape), len(shape) - 1)
    if op.uses_dim:
        values["dim"] = draw(dims)
        if op.rules:  # it splits that dim among the devices
            shape[values["dim"]] *= devices
    own = {"concat_dim": dims, "sender": st.integers(0, devices - 1), "receiver": st.integers(0, devices - 1)}
    values |= {name: draw(own[name]) for name in op.own_fields if name in own}
    values |= {"shape": _bounded(shape), "iterations": draw(st.integers(1, 3)), "reuse_buffers": draw(st.booleans())}
    values |= draw(_memory("", machine))
    if draw(st.integers(0, 3)) == 3:
        values |= draw(_memory("out_", machine))
    return refitted(values, shard_too=True)


def _bounded(shape: list[int]) -> Shape:
    """Small, so that a budget buys many cases."""
    for dim in range(len(shape) - 2):
        if prod(shape) > _MOST_ELEMENTS:
            shape[dim] = 1
    return tuple(shape)


@st.composite
def _placing(draw: st.DrawFn, op: Op, machine: Machine) -> Values:
    rows, columns = machine.shape
    lines = [(f"1x{size}", "none") for size in (2, 3, 4, 6, 8, 32) if size <= rows * columns]
    blocks = [(mesh, axis) for mesh in ("2x2", f"{rows}x{columns}") for axis in (1, 0, "none") if rows > 1]
    mesh, axis = draw(st.sampled_from(lines + blocks))
    topology = op.topology or draw(st.sampled_from(["line", "ring"]))
    api = draw(st.sampled_from(list(op.calls)))
    site = find_site(machine, mesh, axis, topology, "auto")
    links = range(1, site.links + 1) if site and api in op.honours_links else ()
    num_links = draw(st.sampled_from(["auto", *links]))
    return {"mesh": mesh, "cluster_axis": axis, "topology": topology, "api": api, "num_links": num_links}


@st.composite
def _memory(draw: st.DrawFn, prefix: str, machine: Machine) -> Values:
    layout = draw(st.sampled_from(["interleaved", "interleaved", *SHARDED]))
    if layout == "interleaved":
        return {f"{prefix}memory_layout": layout, f"{prefix}buffer": draw(st.sampled_from(["dram", "l1"]))}
    xs, ys = (sorted(draw(st.tuples(*[st.integers(0, size - 1)] * 2))) for size in machine.cores)
    grid = grid_text(xs[0], ys[0], xs[1], ys[1])
    sharding = {f"{prefix}memory_layout": layout, f"{prefix}shard_grid": grid, f"{prefix}buffer": "l1"}
    return sharding | {"orientation": draw(st.sampled_from(["row", "col"]))}
