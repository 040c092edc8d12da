"""The fields that every op has, and `dim`, which an op may list by its name.

To add a field:

1. Add a `Field` to one of the three tables below: `_PLACING`, `_TENSORS` or `_CALLING`. For example:

       Field("retries", help="How often to try again.", default=0, choices=range(4))

2. Name it as a parameter of each function that uses it, such as an op's call in ops/:

       def call_async(ttnn, operands, dim, retries): ...

Suites, ids, `try`, `import`, --where, rules, results, `fuzz` and `shrink` all take it from here. So does the manual,
by `make references`. A field that only one op needs belongs in that op's file instead.

A value at its default is left out of a vector's id. So a new field changes no id, and a default can never change.
A default may be a function of other fields. Where a field below has none, derived.py works one out, if there is any.

Before each table are the strategies that `fuzz` draws its fields from. They reach far beyond what the shipped suites
declare, and they read one another, so that most cases are valid as drawn. A value that is listed twice is drawn twice
as often.
"""

from collections.abc import Iterable, Sequence
from math import prod
from types import ModuleType
from typing import TYPE_CHECKING, TypeAlias

from cclsweep.cases.cores import CoreSet, Rectangle
from cclsweep.cases.field import Field
from cclsweep.cases.op import Op
from cclsweep.cases.parsers import (
    one_of,
    parse_block,
    parse_cores_or_none,
    parse_grid,
    parse_mapper,
    parse_mesh,
    parse_shape,
    parse_shard_shape,
    parse_tile,
    whole_number,
)
from cclsweep.cases.tensors import (
    BLOCK_FLOATS,
    ELEMENT_BYTES,
    FULL_TILE,
    REPLICATE,
    SHARDED,
    TILE,
    TILES,
    USUAL_MAPPER,
    Mapper,
    Shape,
    placements_of,
)
from cclsweep.machines.arch import L1_SMALL_BYTES
from cclsweep.machines.machine import Machine
from cclsweep.machines.placement import TORUS_FABRICS, find_site, mesh_shape, torus_fabrics_of
from cclsweep.space.rules import invalid

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

Strategy: TypeAlias = "SearchStrategy[object]"

REQUIRED = ("op", "shape")
# As a simpler shard shape, this stands for the smallest with which the grid holds the tensor.
FITTED = "fitted"

# `try` and `import` read these headings too, each with its aliases. They are no fields, and set one or several.
COMPOUND_HEADINGS = {
    "num_devices": ("devices",),
    "memory_config": ("mem_config", "input_memory_config", "input_mem_config"),
    "out_memory_config": ("output_memory_config", "output_mem_config"),
}
# They skip these, which are tt-metal's own records about a vector. Its validity too: our rules mark the case afresh.
BOOKKEEPING_HEADINGS = (
    "suite_name",
    "validity",
    "invalid_reason",
    "status",
    "sweep_name",
    "timestamp",
    "input_hash",
    "tag",
    "traced_source",
)

_FABRICS = ("1d", "1d_ring", "2d", *TORUS_FABRICS)
_SMALL_MESHES = ("1x2", "1x3", "1x4", "2x2", "1x8", "2x4")
_SMALL_GRIDS = (Rectangle(0, 0, 0, 0), Rectangle(0, 0, 1, 0), Rectangle(0, 0, 0, 1), Rectangle(0, 0, 1, 1))
_MOST_ELEMENTS_DRAWN = 2**20

_FLAG_WORDS = {"yes": True, "no": False, "y": True, "n": False, "1": True, "0": False}
_parse_flag = one_of(False, True, **_FLAG_WORDS)
_parse_dtype = one_of(*ELEMENT_BYTES, bf16="bfloat16", bfp8="bfloat8_b", bfp4="bfloat4_b", fp32="float32")
_parse_buffer = one_of("dram", "l1", dram_memory_config="dram", l1_memory_config="l1")
_parse_memory_layout = one_of("interleaved", "single_bank", *SHARDED, **{f"{name}_sharded": name for name in SHARDED})


def _among(st: ModuleType, values: Sequence[object]) -> Strategy:
    strategy: Strategy = st.sampled_from(values)
    return strategy


def _mostly(st: ModuleType, usual: object, others: Sequence[object]) -> Strategy:
    """Returns a strategy that seldom draws one of the others. Each needs a mesh of its own, which is costly."""
    usuals = [usual] * (1 + 15 * len(others))
    return _among(st, [*usuals, *others])


def _if_honoured(st: ModuleType, op: Op, api: str, name: str, unset: object, values: Sequence[object]) -> Strategy:
    """Returns a strategy that sets a field half of the time, if the call obeys it."""
    choices = [unset] * len(values)
    if name in op.honours[api]:
        choices += values
    return _among(st, choices)


# Where the call runs, and on what shape.


def _meshes(st: ModuleType, machine: Machine) -> Strategy:
    rows, columns = machine.shape
    meshes = [f"1x{size}" for size in (2, 3, 4, 6, 8, 32) if size <= rows * columns]
    if rows > 1:
        # A 2D mesh counts three times, once for each cluster axis that it can have.
        meshes += 3 * ["2x2", f"{rows}x{columns}"]
    return _among(st, meshes or ["1x2"])


def _smaller_meshes(mesh: str | None) -> list[str]:
    if mesh is None:
        return list(_SMALL_MESHES)
    devices = prod(mesh_shape(mesh))
    return [smaller for smaller in _SMALL_MESHES if prod(mesh_shape(smaller)) < devices]


def _cluster_axes(st: ModuleType, mesh: str) -> Strategy:
    return _among(st, ["none"] if 1 in mesh_shape(mesh) else [1, 0, "none"])


def _topologies(st: ModuleType, collective: Op, api: str) -> Strategy:
    if collective.topology:
        return _among(st, [collective.topology])
    if api == "public":
        return _among(st, ["line", "ring", "auto"])
    # With none, an async call takes a ring, whether or not a cable closes it.
    return _among(st, ["line", "ring"])


def _blocks(st: ModuleType, machine: Machine, mesh: str) -> Strategy:
    """Returns a strategy that now and then cuts the mesh from the machine's far corner."""
    rows, columns = mesh_shape(mesh)
    top = machine.shape[0] - rows
    left = machine.shape[1] - columns
    has_room_to_move = top >= 0 and left >= 0 and top + left > 0
    return _mostly(st, None, [f"{mesh}@{top},{left}"] if has_room_to_move else [])


def _link_counts(
    st: ModuleType, collective: Op, machine: Machine, mesh: str, cluster_axis: int | str, topology: str, api: str
) -> Strategy:
    site = find_site(machine, mesh, cluster_axis, topology, "auto")
    if site and api in collective.honours_links:
        return _among(st, ["auto", *range(1, site.links + 1)])
    return _among(st, ["auto"])


def _shapes(st: ModuleType) -> Strategy:
    """Returns a strategy that draws eight sizes and a rank, and keeps the last sizes. Odd ranks are the rarest."""
    rank = _among(st, 3 * [2, 3, 4, 4, 4, 5] + [1, 6, 8])
    outer_sizes = [st.integers(1, 5)] * 6
    whole_tiles = st.integers(1, 12).map(lambda tiles: TILE * tiles)
    inner_size = st.one_of(whole_tiles, st.integers(1, 300))

    def shape_of(drawn: tuple[int, ...]) -> Shape:
        rank, *sizes = drawn
        return bounded(tuple(sizes[-rank:]))

    strategy: Strategy = st.tuples(rank, *outer_sizes, inner_size, inner_size).map(shape_of)
    return strategy


def bounded(shape: Shape) -> Shape:
    """Returns the shape with outer dims cut to 1 until it is small, so that a budget buys many cases."""
    sizes = list(shape)
    for dim in range(len(sizes) - 2):
        if prod(sizes) > _MOST_ELEMENTS_DRAWN:
            sizes[dim] = 1
    return tuple(sizes)


def api_field(apis: Iterable[str]) -> Field:
    return Field(
        "api",
        help="Which of ttnn's calls makes the op. By default it is the first that obeys the other fields. "
        "One that takes only some tensors, such as `buffered`, must be named.",
        choices=list(dict.fromkeys(["public", "async", *apis])),
        strategy=lambda st, collective: st.sampled_from(list(collective.calls)),
    )


_PLACING = (
    Field(
        "mesh",
        help=(
            "Rows by columns, such as `1x8` or `2x4`. By default it is the whole machine as one row, or the size of "
            "`block`."
        ),
        parse=parse_mesh,
        aliases=["mesh_shape", "mesh_device_shape"],
        strategy=_meshes,
        simpler=_smaller_meshes,
    ),
    Field(
        "cluster_axis",
        help=(
            "The axis of the mesh along which devices work together: 0 down each column, and 1 along each row. With "
            "`none`, all do."
        ),
        default="none",
        parse=one_of("none", 0, 1, null="none"),
        strategy=_cluster_axes,
    ),
    Field(
        "topology",
        help="How the devices are joined. `auto` passes none to ttnn. By default it is `ring`, unless the op fixes it.",
        parse=one_of("ring", "line", "auto", linear="line", none="auto", null="auto"),
        strategy=_topologies,
    ),
    Field(
        "fabric",
        help="ttnn's fabric config. By default it is what the placement needs.",
        parse=one_of(*_FABRICS, **{f"fabric_{name}": name for name in _FABRICS}),
        aliases=["fabric_config"],
        strategy=lambda st, machine: _mostly(st, None, torus_fabrics_of(machine)),
    ),
    Field(
        "packet_bytes",
        help=(
            "The largest payload of the fabric's packets: a multiple of 16, up to 7616 on Wormhole and 15232 on "
            "Blackhole. `auto` leaves ttnn its 4352."
        ),
        default="auto",
        parse=whole_number(1, 2**16, "auto"),
        aliases=["max_packet_payload_size_bytes"],
        strategy=lambda st, machine: _mostly(st, "auto", [machine.arch.largest_packet_bytes]),
    ),
    Field(
        "block",
        help=(
            "The chips to cut from the machine, before they are reshaped to `mesh`. `2x4@0,0` is a size, and the row "
            "and column of the first chip. By default it is the plainest that fits."
        ),
        parse=parse_block,
        strategy=_blocks,
    ),
    Field(
        "num_links",
        help="How many Ethernet links to use. `auto` leaves the count to ttnn.",
        default="auto",
        parse=whole_number(1, 64, "auto"),
        aliases=["links"],
        strategy=_link_counts,
        simpler=lambda _: ["auto", 1],
    ),
    api_field([]),  # The registry knows the ops, and so puts in one with all their apis.
    Field(
        "shape",
        help="What each device holds before the call, such as `1,1,32,64`. Its rank is 1 to 8. It must be given.",
        parse=parse_shape,
        aliases=["input_shape", "input_tensor_shape"],
        strategy=_shapes,
    ),
)


# How the input and the output lie in memory.


def _tiles(st: ModuleType, layout: str) -> Strategy:
    return _among(st, [FULL_TILE] * 8 * len(TILES) + list(TILES) if layout == "tile" else [FULL_TILE])


def _buffers(st: ModuleType, memory_layout: str) -> Strategy:
    return _among(st, ["l1"] if memory_layout in SHARDED else ["dram", "l1"])


def _out_buffers(st: ModuleType, out_memory_layout: str) -> Strategy:
    return _among(st, ["l1"] if out_memory_layout in SHARDED else [None, None, None, None, "dram", "l1"])


def _orientations(st: ModuleType, memory_layout: str, out_memory_layout: str) -> Strategy:
    has_shards = memory_layout in SHARDED or out_memory_layout in SHARDED
    return _among(st, ["row", "col"] if has_shards else ["row"])


def _grids(st: ModuleType, memory_layout: str, machine: Machine) -> Strategy:
    if memory_layout not in SHARDED:
        return _among(st, [None])

    def span(cores: int) -> Strategy:
        end = st.integers(0, cores - 1)
        ends: Strategy = st.tuples(end, end).map(sorted)
        return ends

    wide, high = machine.cores
    has_gap = _among(st, [False, False, memory_layout != "block"])
    strategy: Strategy = st.builds(_grid_between, span(wide), span(high), has_gap)
    return strategy


def _grid_between(xs: Sequence[int], ys: Sequence[int], has_gap: bool) -> str:
    """Returns the cores within some bounds, perhaps as two rectangles with a column between them."""
    bounds = Rectangle(xs[0], ys[0], xs[1], ys[1])
    if not has_gap or bounds.width < 3:
        return str(bounds)
    gap = bounds.x0 + bounds.width // 2
    return str(CoreSet((bounds._replace(x1=gap - 1), bounds._replace(x0=gap + 1))))


def _shard_shapes(st: ModuleType, memory_layout: str, layout: str, rank: int) -> Strategy:
    """Returns a strategy for ND shards. Any others are fitted to their grid, once the shape is settled."""
    if memory_layout != "nd":
        return _among(st, [None])
    rows, columns = (TILE, TILE) if layout == "tile" else (1, 16)
    most_dims = max(rank, 2) if layout == "tile" else rank
    few = st.integers(1, 3)
    sizes = st.tuples(few, few, few.map(rows.__mul__), few.map(columns.__mul__))
    strategy: Strategy = st.builds(lambda sizes, dims: sizes[-min(dims, most_dims) :], sizes, st.integers(2, 4))
    return strategy


def _out_grids(st: ModuleType, memory_layout: str, out_memory_layout: str, machine: Machine) -> Strategy:
    grids = _grids(st, out_memory_layout, machine)
    if out_memory_layout == memory_layout:
        return _among(st, [None]) | grids  # the output may keep the input's grid
    return grids


def _smaller_grids(grid: str | None) -> list[str]:
    if grid is None:
        return []
    bounds = CoreSet.parse(grid).bounds
    last_x = bounds.width - 1
    last_y = bounds.height - 1
    smaller = [small for small in _SMALL_GRIDS if small.x1 <= last_x and small.y1 <= last_y]
    smaller.append(Rectangle(0, 0, last_x // 2, last_y // 2))
    smaller.append(Rectangle(0, 0, last_x, last_y))
    return [str(rectangle) for rectangle in smaller]


def _mappers(st: ModuleType, rank: int) -> Strategy:
    last = rank - 1
    others = [last, REPLICATE, (REPLICATE, last), (last, REPLICATE), (0, last)]
    return _among(st, [USUAL_MAPPER] * 4 * len(others) + others)


def splits_a_missing_dim(mesh_mapper: Mapper, rank: int) -> bool:
    return any(isinstance(dim, int) and not -rank <= dim < rank for dim in placements_of(mesh_mapper))


_TENSORS = (
    Field(
        "layout",
        help="How the input's elements are ordered.",
        default="tile",
        choices=["tile", "row_major"],
        parse=one_of("tile", "row_major", tile_layout="tile", row_major_layout="row_major", rowmajor="row_major"),
        aliases=["tensor_layout", "input_layout"],
        strategy=lambda st, dtype: st.sampled_from(["tile"] if dtype in BLOCK_FLOATS else ["tile", "row_major"]),
    ),
    Field(
        "tile",
        help="A tile's height, of 1, 2, 4, 8, 16 or 32, and its width, of 16 or 32. The output must have the same.",
        default=FULL_TILE,
        parse=parse_tile,
        aliases=["tile_shape"],
        strategy=_tiles,
    ),
    Field(
        "dtype",
        help="The type of the input's elements.",
        default="bfloat16",
        choices=list(ELEMENT_BYTES),
        parse=_parse_dtype,
        aliases=["input_dtype", "data_type"],
    ),
    Field(
        "out_dtype",
        help="The type of the output's elements. By default it is the input's.",
        parse=_parse_dtype,
        aliases=["output_dtype"],
        strategy=lambda st, collective, api: _if_honoured(st, collective, api, "out_dtype", None, ["bfloat16"]),
    ),
    Field(
        "buffer",
        help="The memory that holds the input. By default it is `dram`, or `l1` for shards.",
        choices=["dram", "l1"],
        parse=_parse_buffer,
        aliases=["buffer_type"],
        strategy=_buffers,
    ),
    Field(
        "memory_layout",
        help=(
            "How the input is spread over that memory. With `nd`, the tensor is cut into shards of any rank, which are "
            "dealt in turn to the cores of `shard_grid`."
        ),
        default="interleaved",
        parse=_parse_memory_layout,
        aliases=["tensor_mem_layout", "mem_layout"],
        strategy=lambda st: st.sampled_from(["interleaved", "interleaved", "interleaved", *SHARDED]),
    ),
    Field(
        "shard_shape",
        help=(
            "A shard's height and width, such as `32,64`. An `nd` shard may have any rank up to the tensor's, whose "
            "outer dims are then stacked into its first."
        ),
        parse=parse_shard_shape,
        aliases=["input_shard_shape"],
        strategy=_shard_shapes,
        simpler=lambda shard: [FITTED] if shard else [],
    ),
    Field(
        "shard_grid",
        help=(
            "The cores that hold the shards: a rectangle's corners, such as `0,0-7,3`, or several, such as "
            "`1,0-3,1+5,0-6,1`. In DRAM it is one row of banks."
        ),
        parse=parse_grid,
        aliases=["input_shard_grid"],
        strategy=_grids,
        simpler=_smaller_grids,
    ),
    Field(
        "orientation",
        help="The order in which shards are dealt to the cores.",
        default="row",
        parse=one_of("row", "col", row_major="row", col_major="col", column="col"),
        aliases=["shard_orientation"],
        strategy=_orientations,
    ),
    Field(
        "mesh_mapper",
        help=(
            "The label that a mesh mapper would leave on the input: a dim or `replicate` for the whole mesh, or one "
            "for each axis, such as `replicate,3`. `shape` is still what one device holds."
        ),
        default=USUAL_MAPPER,
        parse=parse_mapper,
        strategy=_mappers,
        rules=[
            invalid(
                "the mesh mapper splits a dim that the shape lacks",
                when=[lambda mesh_mapper: mesh_mapper != USUAL_MAPPER, splits_a_missing_dim],
            )
        ],
    ),
    Field(
        "out_buffer",
        help="The memory that holds the output. By default it is the input's, or `l1` if only the output has shards.",
        parse=_parse_buffer,
        strategy=_out_buffers,
    ),
    Field(
        "out_memory_layout",
        help="How the output is spread over that memory. By default it is as the input is.",
        parse=_parse_memory_layout,
        strategy=lambda st: st.sampled_from(12 * [None] + ["interleaved", *SHARDED]),
    ),
    Field(
        "out_shard_shape",
        help=(
            "The output's shard. By default it is the input's, resized to hold the output. `nd` shards keep their "
            "shape on the input's grid, and on another they are one page."
        ),
        parse=parse_shard_shape,
        aliases=["output_shard_shape"],
    ),
    Field(
        "out_shard_grid",
        help="The cores that hold the output's shards. By default they are the input's.",
        parse=parse_grid,
        aliases=["output_shard_grid"],
        strategy=_out_grids,
        simpler=lambda grid: [None, *_smaller_grids(grid)],
    ),
)


# How the call is made and repeated, and with what data.


def _tuning_number(name: str, what: str, drawn: Sequence[int]) -> Field:
    return Field(
        name,
        help=f"A tuning number: {what}. `auto` leaves it to ttnn.",
        default="auto",
        parse=whole_number(1, 100_000, "auto"),
        strategy=lambda st, collective, api: _if_honoured(st, collective, api, name, "auto", drawn),
        simpler=lambda _: ["auto", 1, 2],
    )


def _sub_devices(st: ModuleType, collective: Op, api: str) -> Strategy:
    return _mostly(st, "none", ["0,0-7,5"] if "sub_device" in collective.honours[api] else [])


_CALLING = (
    Field(
        "iterations",
        help="The number of timed calls. Each has fresh data, and is synced and checked.",
        default=1,
        choices=range(1, 100_001),
        aliases=["num_iters"],
        strategy=lambda st: st.integers(1, 3),
        simpler=lambda iterations: [count for count in (1, 2, 4, 8, 16) if count < iterations],
    ),
    Field(
        "reuse_buffers",
        help="Write each input into the same buffer, and pass the call every persistent buffer that it takes.",
        default=False,
        parse=_parse_flag,
        strategy=lambda st: st.booleans(),
    ),
    Field(
        "trace",
        help="Replay the timed calls from a captured trace. It needs fast dispatch.",
        default=False,
        parse=_parse_flag,
        aliases=["enable_trace", "trace_mode"],
        strategy=lambda st: st.sampled_from([False, False, False, True]),
    ),
    _tuning_number("chunks_per_sync", "the chunks that are sent between two signals", drawn=[1, 2, 3, 10, 160]),
    _tuning_number("num_workers_per_link", "the cores that feed one link", drawn=[1, 2, 3, 4]),
    _tuning_number("num_buffers_per_channel", "the packets that a worker may have in flight", drawn=[1, 2, 4]),
    Field(
        "fp32_accumulate",
        help=(
            "It is passed as `fp32_dest_acc_en`, in a compute config whose fidelity is HiFi4 unless the op has a field "
            "for that. `auto` passes no config."
        ),
        default="auto",
        parse=one_of("auto", False, True, **_FLAG_WORDS),
        aliases=["fp32_dest_acc_en", "fp32_dest_acc"],
        strategy=lambda st, collective, api: _if_honoured(
            st, collective, api, "fp32_accumulate", "auto", [True, False]
        ),
    ),
    Field(
        "sub_device",
        help="The cores of a worker sub-device, written as a shard grid is. It needs fast dispatch.",
        default="none",
        parse=parse_cores_or_none,
        strategy=_sub_devices,
    ),
    Field(
        "queue",
        help=(
            "The command queue. With 1 the mesh has two, and the uploads, the calls, any trace and the reads all go to "
            "the second. Where kernels run, that needs fast dispatch."
        ),
        default=0,
        choices=range(2),
        aliases=["queue_id", "cq_id"],
        strategy=lambda st: _mostly(st, 0, [1]),
    ),
    Field(
        "l1_small_size",
        help="The bytes of L1 that the mesh sets aside for semaphores. With 0 they go in L1.",
        default=L1_SMALL_BYTES,
        parse=whole_number(0, 2**20),
        strategy=lambda st: _mostly(st, L1_SMALL_BYTES, [0]),
    ),
    Field(
        "burst",
        help="The number of calls that are enqueued with no sync between them.",
        default=1,
        choices=range(1, 1025),
        strategy=lambda st: st.sampled_from([1, 1, 2, 3, 8]),
        simpler=lambda burst: [count for count in (1, 2, 3, 4, 8, 16) if count < burst],
    ),
    Field(
        "data",
        help=(
            "The input's values. `exact` ones make every answer exact. `normal` ones are like a model's, and `extreme` "
            "ones reach the ends of the dtype."
        ),
        default="exact",
        choices=["exact", "normal", "extreme"],
        strategy=lambda st: st.sampled_from(["exact", "exact", "normal", "extreme"]),
    ),
)

# Results show an op's own fields between these two groups.
BEFORE_OWN = _PLACING
AFTER_OWN = (*_TENSORS, *_CALLING)
# The names of them all. The registry makes the field `op`, whose choices are the ops that it holds.
COMMON = ("op", *(field.name for field in (*BEFORE_OWN, *AFTER_OWN)))

DIM = Field(
    "dim",
    help="The dim that the op works along. It may be negative.",
    default=-1,
    choices=range(-16, 17),
    strategy=lambda st, rank: st.integers(-rank, rank - 1),
    # Counted from the end, a dim means the same after leading dims are dropped.
    simpler=lambda dim, rank: [-1, dim % rank - rank],
    rules=[invalid("the dim is out of range for the shape", when=lambda dim, rank: not -rank <= dim < rank)],
)
