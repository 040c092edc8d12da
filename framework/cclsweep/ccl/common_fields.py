"""These are the fields that every op has, and `dim`, which an op may list by its name.

A default is part of every id, and so can never change. A field with none is worked out in derived.py.
Strategies draw from far beyond the declared values, and read one another so that most cases are valid as drawn.
"""

from math import prod
from types import ModuleType
from typing import Any

from cclsweep.ccl.cores import CoreSet, Rectangle
from cclsweep.ccl.field import Field
from cclsweep.ccl.machines import Machine
from cclsweep.ccl.op import APIS, Op
from cclsweep.ccl.parsers import one_of, parse_grid, parse_mesh, parse_shape, parse_shard_shape, whole_number
from cclsweep.ccl.placement import find_site, mesh_shape
from cclsweep.ccl.tensors import BLOCK_FLOATS, ELEMENT_BYTES, SHARDED, Shape
from cclsweep.space.rules import invalid

REQUIRED = ("op", "shape")
# As a simpler shard shape, this stands for the smallest with which the grid holds the tensor.
FITTED = "fitted"

_MOST_ELEMENTS = 2**20
_SMALL_MESHES = ("1x2", "1x3", "1x4", "2x2", "1x8", "2x4")
_SMALL_GRIDS = (Rectangle(0, 0, 0, 0), Rectangle(0, 0, 1, 0), Rectangle(0, 0, 0, 1), Rectangle(0, 0, 1, 1))

_flag = one_of(False, True, yes=True, no=False, y=True, n=False, **{"1": True, "0": False})
_buffer = one_of("dram", "l1", dram_memory_config="dram", l1_memory_config="l1")
_memory_layout = one_of("interleaved", "single_bank", *SHARDED, **{f"{name}_sharded": name for name in SHARDED})


def _meshes(st: ModuleType, machine: Machine) -> Any:
    rows, columns = machine.shape
    lines = [f"1x{size}" for size in (2, 3, 4, 6, 8, 32) if size <= rows * columns]
    # A block counts three times, once for each cluster axis that it can have.
    return st.sampled_from(lines + (3 * ["2x2", f"{rows}x{columns}"] if rows > 1 else []) or ["1x2"])


def _smaller_meshes(mesh: str | None) -> list[str]:
    return [each for each in _SMALL_MESHES if mesh is None or prod(mesh_shape(each)) < prod(mesh_shape(mesh))]


def _links(
    st: ModuleType, collective: Op, machine: Machine, mesh: str, cluster_axis: int | str, topology: str, api: str
) -> Any:
    site = find_site(machine, mesh, cluster_axis, topology, "auto")
    return st.sampled_from(["auto", *(range(1, site.links + 1) if site and api in collective.honours_links else ())])


def _shapes(st: ModuleType) -> Any:
    inner = st.one_of(st.integers(1, 12).map(lambda tiles: 32 * tiles), st.integers(1, 300))
    sizes = st.tuples(st.lists(st.integers(1, 5), max_size=3), inner, inner)
    return sizes.map(lambda drawn: bounded((*drawn[0], *drawn[1:])))


def bounded(shape: Shape) -> Shape:
    """Returns the shape with outer dims cut to 1 until it is small, so that a budget buys many cases."""
    sizes = list(shape)
    for dim in range(len(sizes) - 2):
        if prod(sizes) > _MOST_ELEMENTS:
            sizes[dim] = 1
    return tuple(sizes)


def _buffers(st: ModuleType, memory_layout: str, *others: None) -> Any:
    return st.just("l1") if memory_layout in SHARDED else st.sampled_from([*others, "dram", "l1"])


def _grids(st: ModuleType, memory_layout: str, machine: Machine) -> Any:
    if memory_layout not in SHARDED:
        return st.none()
    xs, ys = (st.tuples(*[st.integers(0, size - 1)] * 2).map(sorted) for size in machine.cores)
    return st.builds(lambda x, y: str(Rectangle(x[0], y[0], x[1], y[1])), xs, ys)


def _out_grids(st: ModuleType, memory_layout: str, out_memory_layout: str, machine: Machine) -> Any:
    grids = _grids(st, out_memory_layout, machine)
    return st.one_of(st.none(), grids) if out_memory_layout == memory_layout else grids


def _smaller_grids(grid: str | None) -> list[str]:
    if grid is None:
        return []
    bounds = CoreSet.parse(grid).bounds
    x, y = bounds.width - 1, bounds.height - 1
    smaller = [each for each in _SMALL_GRIDS if each.x1 <= x and each.y1 <= y]
    return [str(each) for each in (*smaller, Rectangle(0, 0, x // 2, y // 2), Rectangle(0, 0, x, y))]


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
        "mesh", parse=parse_mesh, aliases=["mesh_shape", "mesh_device_shape"], strategy=_meshes, simpler=_smaller_meshes
    ),
    Field(
        "cluster_axis",
        default="none",
        parse=one_of("none", 0, 1, null="none"),
        strategy=lambda st, mesh: st.sampled_from(["none"] if 1 in mesh_shape(mesh) else [1, 0, "none"]),
    ),
    Field(
        "topology",
        parse=one_of("ring", "line", linear="line"),
        strategy=lambda st, collective: st.sampled_from(
            [collective.topology] if collective.topology else ["line", "ring"]
        ),
    ),
    Field(
        "fabric",
        parse=one_of("1d", "1d_ring", "2d", fabric_1d="1d", fabric_1d_ring="1d_ring", fabric_2d="2d"),
        aliases=["fabric_config"],
    ),
    Field(
        "num_links",
        default="auto",
        parse=whole_number(1, 64, "auto"),
        aliases=["links"],
        strategy=_links,
        simpler=lambda _: ["auto", 1],
    ),
    Field("api", choices=APIS, strategy=lambda st, collective: st.sampled_from(list(collective.calls))),
    Field("shape", parse=parse_shape, aliases=["input_shape", "input_tensor_shape"], strategy=_shapes),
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
        parse=one_of(*ELEMENT_BYTES, bf16="bfloat16", bfp8="bfloat8_b", bfp4="bfloat4_b", fp32="float32"),
        aliases=["input_dtype", "data_type"],
    ),
    Field(
        "buffer",
        choices=["dram", "l1"],
        parse=_buffer,
        aliases=["buffer_type"],
        strategy=lambda st, memory_layout: _buffers(st, memory_layout),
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
    Field("shard_grid", parse=parse_grid, aliases=["input_shard_grid"], strategy=_grids, simpler=_smaller_grids),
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
        "out_buffer", parse=_buffer, strategy=lambda st, out_memory_layout: _buffers(st, out_memory_layout, *[None] * 4)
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
        strategy=_out_grids,
        simpler=lambda grid: [None, *_smaller_grids(grid)],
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
)
COMMON = ("op", *(field.name for field in (*BEFORE_OWN, *AFTER_OWN)))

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
