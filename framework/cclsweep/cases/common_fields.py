"""These are the fields that every op has, and `dim`, which an op may list by its name.

A default is part of every id, and so can never change. A field with none is worked out in derived.py.

These are the values that `fuzz` draws for the common fields, and the simpler ones that `shrink` tries.

Strategies draw from far beyond the declared values, and read one another so that most cases are valid as drawn.
"""

from collections.abc import Callable
from math import prod
from types import ModuleType
from typing import TYPE_CHECKING, TypeAlias

from cclsweep.cases.cores import CoreSet, Rectangle
from cclsweep.cases.field import Field
from cclsweep.cases.op import APIS, TUNING_NUMBERS, Op
from cclsweep.cases.parsers import (
    one_of,
    parse_block,
    parse_cores_or_none,
    parse_grid,
    parse_mesh,
    parse_shape,
    parse_shard_shape,
    whole_number,
)
from cclsweep.cases.tensors import BLOCK_FLOATS, ELEMENT_BYTES, SHARDED, Shape
from cclsweep.machines.arch import L1_SMALL_BYTES
from cclsweep.machines.machine import Machine
from cclsweep.machines.placement import find_site, mesh_shape
from cclsweep.space.rules import invalid

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

Strategy: TypeAlias = "SearchStrategy[object]"

_MOST_ELEMENTS = 2**20
_SMALL_MESHES = ("1x2", "1x3", "1x4", "2x2", "1x8", "2x4")
_SMALL_GRIDS = (Rectangle(0, 0, 0, 0), Rectangle(0, 0, 1, 0), Rectangle(0, 0, 0, 1), Rectangle(0, 0, 1, 1))
_TUNING_DRAWS = dict(zip(TUNING_NUMBERS, ((1, 2, 3, 10, 160), (1, 2, 3, 4), (1, 2, 4)), strict=True))


def _among(st: ModuleType, *values: object) -> Strategy:
    drawn: Strategy = st.sampled_from(values)
    return drawn


def rarely(st: ModuleType, usual: object, *others: object) -> Strategy:
    """Returns a strategy that mostly draws the usual value. The others need a mesh of their own, which is costly."""
    return _among(st, *[usual] * (1 + 15 * len(others)), *others)


def if_honoured(st: ModuleType, op: Op, api: str, field: str, unset: object, *others: object) -> Strategy:
    """Returns a strategy that sets a field half of the time, if the call obeys it."""
    return _among(st, *[unset] * len(others), *(others if field in op.honours[api] else ()))


def tuning_numbers(name: str) -> Callable[[ModuleType, Op, str], Strategy]:
    """Returns the strategy of one tuning number."""
    return lambda st, collective, api: if_honoured(st, collective, api, name, "auto", *_TUNING_DRAWS[name])


def sub_devices(st: ModuleType, collective: Op, api: str) -> Strategy:
    return rarely(st, "none", *(["0,0-7,5"] if "sub_device" in collective.honours[api] else []))


def kinds_of_data(st: ModuleType) -> Strategy:
    return _among(st, "exact", "exact", "normal", "extreme")


def topologies(st: ModuleType, collective: Op, api: str) -> Strategy:
    if collective.topology:
        return _among(st, collective.topology)
    # With none, an async call takes a ring, whether or not a cable closes it.
    return _among(st, "line", "ring", *(["auto"] if api == "public" else []))


def meshes(st: ModuleType, machine: Machine) -> Strategy:
    rows, columns = machine.shape
    lines = [f"1x{size}" for size in (2, 3, 4, 6, 8, 32) if size <= rows * columns]
    # A block counts three times, once for each cluster axis that it can have.
    return _among(st, *(lines + (3 * ["2x2", f"{rows}x{columns}"] if rows > 1 else []) or ["1x2"]))


def smaller_meshes(mesh: str | None) -> list[str]:
    return [each for each in _SMALL_MESHES if mesh is None or prod(mesh_shape(each)) < prod(mesh_shape(mesh))]


def blocks(st: ModuleType, machine: Machine, mesh: str) -> Strategy:
    """Returns a strategy that now and then cuts the mesh from the machine's far corner."""
    top, left = (whole - size for whole, size in zip(machine.shape, mesh_shape(mesh), strict=True))
    return rarely(st, None, *([f"{mesh}@{top},{left}"] if min(top, left) >= 0 < top + left else []))


def links(
    st: ModuleType, collective: Op, machine: Machine, mesh: str, cluster_axis: int | str, topology: str, api: str
) -> Strategy:
    site = find_site(machine, mesh, cluster_axis, topology, "auto")
    return _among(st, "auto", *(range(1, site.links + 1) if site and api in collective.honours_links else ()))


def shapes(st: ModuleType) -> Strategy:
    inner = st.one_of(st.integers(1, 12).map(lambda tiles: 32 * tiles), st.integers(1, 300))
    ranks = _among(st, *(2, 3, 4, 4, 4, 5) * 3, 1, 6, 8)
    sizes = st.tuples(ranks, *[st.integers(1, 5)] * 6, inner, inner)
    drawn: Strategy = sizes.map(lambda each: bounded(each[-each[0] :]))
    return drawn


def bounded(shape: Shape) -> Shape:
    """Returns the shape with outer dims cut to 1 until it is small, so that a budget buys many cases."""
    sizes = list(shape)
    for dim in range(len(sizes) - 2):
        if prod(sizes) > _MOST_ELEMENTS:
            sizes[dim] = 1
    return tuple(sizes)


def buffers(st: ModuleType, memory_layout: str, *others: None) -> Strategy:
    return _among(st, "l1") if memory_layout in SHARDED else _among(st, *others, "dram", "l1")


def grids(st: ModuleType, memory_layout: str, machine: Machine) -> Strategy:
    if memory_layout not in SHARDED:
        return _among(st, None)
    xs, ys = (st.tuples(*[st.integers(0, size - 1)] * 2).map(sorted) for size in machine.cores)
    has_gap = _among(st, False, False, memory_layout != "block")
    drawn: Strategy = st.builds(lambda x, y, gap: _cores(Rectangle(x[0], y[0], x[1], y[1]), gap), xs, ys, has_gap)
    return drawn


def _cores(bounds: Rectangle, has_gap: bool) -> str:
    """Returns the cores within some bounds, perhaps as two rectangles with a column between them."""
    if not has_gap or bounds.width < 3:
        return str(bounds)
    gap = bounds.x0 + bounds.width // 2
    return str(CoreSet((bounds._replace(x1=gap - 1), bounds._replace(x0=gap + 1))))


def out_grids(st: ModuleType, memory_layout: str, out_memory_layout: str, machine: Machine) -> Strategy:
    drawn = grids(st, out_memory_layout, machine)
    return _among(st, None) | drawn if out_memory_layout == memory_layout else drawn


def smaller_grids(grid: str | None) -> list[str]:
    if grid is None:
        return []
    bounds = CoreSet.parse(grid).bounds
    x, y = bounds.width - 1, bounds.height - 1
    smaller = [each for each in _SMALL_GRIDS if each.x1 <= x and each.y1 <= y]
    return [str(each) for each in (*smaller, Rectangle(0, 0, x // 2, y // 2), Rectangle(0, 0, x, y))]


REQUIRED = ("op", "shape")
# As a simpler shard shape, this stands for the smallest with which the grid holds the tensor.
FITTED = "fitted"
FABRICS = ("1d", "1d_ring", "2d", "2d_torus_x", "2d_torus_y", "2d_torus_xy")

_flag = one_of(False, True, yes=True, no=False, y=True, n=False, **{"1": True, "0": False})
_dtype = one_of(*ELEMENT_BYTES, bf16="bfloat16", bfp8="bfloat8_b", bfp4="bfloat4_b", fp32="float32")
_buffer = one_of("dram", "l1", dram_memory_config="dram", l1_memory_config="l1")
_memory_layout = one_of("interleaved", "single_bank", *SHARDED, **{f"{name}_sharded": name for name in SHARDED})


DIM = Field(
    "dim",
    default=-1,
    choices=range(-16, 17),
    strategy=lambda st, rank: st.integers(-rank, rank - 1),
    # Counted from the end, a dim means the same after leading dims are dropped.
    simpler=lambda dim, rank: [-1, dim % rank - rank],
    rules=[invalid("the dim is out of range for the shape", when=lambda dim, rank: not -rank <= dim < rank)],
)

# Results show an op's own fields between these two groups.
BEFORE_OWN = (
    Field(
        "mesh",
        parse=parse_mesh,
        aliases=["mesh_shape", "mesh_device_shape"],
        strategy=meshes,
        simpler=smaller_meshes,
    ),
    Field(
        "cluster_axis",
        default="none",
        parse=one_of("none", 0, 1, null="none"),
        strategy=lambda st, mesh: st.sampled_from(["none"] if 1 in mesh_shape(mesh) else [1, 0, "none"]),
    ),
    Field(
        "topology",
        parse=one_of("ring", "line", "auto", linear="line", none="auto", null="auto"),
        strategy=topologies,
    ),
    Field(
        "fabric",
        parse=one_of(*FABRICS, **{f"fabric_{name}": name for name in FABRICS}),
        aliases=["fabric_config"],
        strategy=lambda st, machine: rarely(st, None, *(FABRICS[3:] if machine.torus else ())),
    ),
    Field("block", parse=parse_block, strategy=blocks),
    Field(
        "num_links",
        default="auto",
        parse=whole_number(1, 64, "auto"),
        aliases=["links"],
        strategy=links,
        simpler=lambda _: ["auto", 1],
    ),
    Field("api", choices=APIS, strategy=lambda st, collective: st.sampled_from(list(collective.calls))),
    Field("shape", parse=parse_shape, aliases=["input_shape", "input_tensor_shape"], strategy=shapes),
)
AFTER_OWN = (
    Field(
        "layout",
        default="tile",
        choices=["tile", "row_major"],
        parse=one_of("tile", "row_major", tile_layout="tile", row_major_layout="row_major", rowmajor="row_major"),
        aliases=["tensor_layout", "input_layout"],
        strategy=lambda st, dtype: st.sampled_from(["tile"] if dtype in BLOCK_FLOATS else ["tile", "row_major"]),
    ),
    Field(
        "dtype",
        default="bfloat16",
        choices=list(ELEMENT_BYTES),
        parse=_dtype,
        aliases=["input_dtype", "data_type"],
    ),
    Field(
        "out_dtype",
        parse=_dtype,
        aliases=["output_dtype"],
        strategy=lambda st, collective, api: if_honoured(st, collective, api, "out_dtype", None, "bfloat16"),
    ),
    Field(
        "buffer",
        choices=["dram", "l1"],
        parse=_buffer,
        aliases=["buffer_type"],
        strategy=lambda st, memory_layout: buffers(st, memory_layout),
    ),
    Field(
        "memory_layout",
        default="interleaved",
        parse=_memory_layout,
        aliases=["tensor_mem_layout", "mem_layout"],
        strategy=lambda st: st.sampled_from(["interleaved", "interleaved", *SHARDED]),
    ),
    Field(
        "shard_shape",
        parse=parse_shard_shape,
        aliases=["input_shard_shape"],
        simpler=lambda shard: [FITTED] if shard else [],
    ),
    Field(
        "shard_grid",
        parse=parse_grid,
        aliases=["input_shard_grid"],
        strategy=grids,
        simpler=smaller_grids,
    ),
    Field(
        "orientation",
        default="row",
        parse=one_of("row", "col", row_major="row", col_major="col", column="col"),
        aliases=["shard_orientation"],
        strategy=lambda st, memory_layout, out_memory_layout: st.sampled_from(
            ["row", "col"] if memory_layout in SHARDED or out_memory_layout in SHARDED else ["row"]
        ),
    ),
    Field(
        "out_buffer",
        parse=_buffer,
        strategy=lambda st, out_memory_layout: buffers(st, out_memory_layout, *[None] * 4),
    ),
    Field(
        "out_memory_layout",
        parse=_memory_layout,
        strategy=lambda st: st.sampled_from([*[None] * 12, "interleaved", *SHARDED]),
    ),
    Field("out_shard_shape", parse=parse_shard_shape, aliases=["output_shard_shape"]),
    Field(
        "out_shard_grid",
        parse=parse_grid,
        aliases=["output_shard_grid"],
        strategy=out_grids,
        simpler=lambda grid: [None, *smaller_grids(grid)],
    ),
    Field(
        "iterations",
        default=1,
        choices=range(1, 100_001),
        aliases=["num_iters"],
        strategy=lambda st: st.integers(1, 3),
        simpler=lambda iterations: [count for count in (1, 2, 4, 8, 16) if count < iterations],
    ),
    Field("reuse_buffers", default=False, parse=_flag, strategy=lambda st: st.booleans()),
    Field("trace", default=False, parse=_flag, aliases=["enable_trace", "trace_mode"]),
    *(
        Field(
            name,
            default="auto",
            parse=whole_number(1, 100_000, "auto"),
            strategy=tuning_numbers(name),
            simpler=lambda _: ["auto", 1, 2],
        )
        for name in TUNING_NUMBERS
    ),
    Field("sub_device", default="none", parse=parse_cores_or_none, strategy=sub_devices),
    Field(
        "l1_small_size",
        default=L1_SMALL_BYTES,
        parse=whole_number(0, 2**20),
        strategy=lambda st: rarely(st, L1_SMALL_BYTES, 0),
    ),
    Field(
        "burst",
        default=1,
        choices=range(1, 1025),
        strategy=lambda st: st.sampled_from([1, 1, 2, 3, 8]),
        simpler=lambda burst: [count for count in (1, 2, 3, 4, 8, 16) if count < burst],
    ),
    Field("data", default="exact", choices=["exact", "normal", "extreme"], strategy=kinds_of_data),
)
COMMON = ("op", *(field.name for field in (*BEFORE_OWN, *AFTER_OWN)))

IN_FIRST_RELEASE = (
    *("op", "mesh", "cluster_axis", "topology", "fabric", "num_links", "api", "shape", "layout", "dtype", "buffer"),
    *("dim", "concat_dim", "sender", "receiver", "memory_layout", "shard_shape", "shard_grid", "orientation"),
    *("out_buffer", "out_memory_layout", "out_shard_shape", "out_shard_grid", "iterations", "reuse_buffers", "trace"),
)

# derived.py works these out, and an op's functions may read them. The second group follows from its declarations.
DERIVED = ("machine", "collective", "num_devices", "rank", "site", "placement", "memory", "out_memory", "source")
DERIVED_FROM_TENSORS = ("result", "copies", "uses_dim", "reshape")

# `try` and `import` read these headings too, each with its aliases. They are no fields, and set one or several.
COMPOUND_HEADINGS = {
    "num_devices": ("devices",),
    "memory_config": ("mem_config", "input_memory_config", "input_mem_config"),
    "out_memory_config": ("output_memory_config", "output_mem_config"),
}
# These are tt-metal's own records about a vector. Its validity is left out too: our rules mark the case afresh.
BOOKKEEPING_HEADINGS = (
    *("suite_name", "validity", "invalid_reason", "status", "sweep_name"),
    *("timestamp", "input_hash", "tag", "traced_source"),
)
