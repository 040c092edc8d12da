"""These are the fields that every op has, and `dim`, which an op may list by its name.

A default is part of every id, and so can never change. A field with none is worked out in derived.py.
"""

from cclsweep.ccl import field_values as values
from cclsweep.ccl.arch import L1_SMALL_BYTES
from cclsweep.ccl.field import Field
from cclsweep.ccl.op import APIS, TUNING_NUMBERS
from cclsweep.ccl.parsers import (
    one_of,
    parse_block,
    parse_cores_or_none,
    parse_grid,
    parse_mesh,
    parse_shape,
    parse_shard_shape,
    whole_number,
)
from cclsweep.ccl.placement import mesh_shape
from cclsweep.ccl.tensors import BLOCK_FLOATS, ELEMENT_BYTES, SHARDED
from cclsweep.space.rules import invalid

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
        strategy=values.meshes,
        simpler=values.smaller_meshes,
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
        strategy=values.topologies,
    ),
    Field(
        "fabric",
        parse=one_of(*FABRICS, **{f"fabric_{name}": name for name in FABRICS}),
        aliases=["fabric_config"],
        strategy=lambda st, machine: values.rarely(st, None, *(FABRICS[3:] if machine.torus else ())),
    ),
    Field("block", parse=parse_block, strategy=values.blocks),
    Field(
        "num_links",
        default="auto",
        parse=whole_number(1, 64, "auto"),
        aliases=["links"],
        strategy=values.links,
        simpler=lambda _: ["auto", 1],
    ),
    Field("api", choices=APIS, strategy=lambda st, collective: st.sampled_from(list(collective.calls))),
    Field("shape", parse=parse_shape, aliases=["input_shape", "input_tensor_shape"], strategy=values.shapes),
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
        strategy=lambda st, collective, api: values.if_honoured(st, collective, api, "out_dtype", None, "bfloat16"),
    ),
    Field(
        "buffer",
        choices=["dram", "l1"],
        parse=_buffer,
        aliases=["buffer_type"],
        strategy=lambda st, memory_layout: values.buffers(st, memory_layout),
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
        strategy=values.grids,
        simpler=values.smaller_grids,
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
        strategy=lambda st, out_memory_layout: values.buffers(st, out_memory_layout, *[None] * 4),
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
        strategy=values.out_grids,
        simpler=lambda grid: [None, *values.smaller_grids(grid)],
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
            strategy=values.tuning_numbers(name),
            simpler=lambda _: ["auto", 1, 2],
        )
        for name in TUNING_NUMBERS
    ),
    Field("sub_device", default="none", parse=parse_cores_or_none, strategy=values.sub_devices),
    Field(
        "l1_small_size",
        default=L1_SMALL_BYTES,
        parse=whole_number(0, 2**20),
        strategy=lambda st: values.rarely(st, L1_SMALL_BYTES, 0),
    ),
    Field(
        "burst",
        default=1,
        choices=range(1, 1025),
        strategy=lambda st: st.sampled_from([1, 1, 2, 3, 8]),
        simpler=lambda burst: [count for count in (1, 2, 3, 4, 8, 16) if count < burst],
    ),
    Field("data", default="exact", choices=["exact", "normal", "extreme"], strategy=values.kinds_of_data),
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
