"""Suites for all_reduce, in which each device gets the sum of all the tensors.

docs/suites.md explains the declarations. The machine's rules and ttnn's known failures apply by themselves.
"""

from _common_axes import (
    BOTH_AXES,
    BUFFERS,
    DATA,
    FEW_GROUPS,
    FORMATS,
    GROUPS,
    IMPOSSIBLE,
    LINE_OF_FOUR,
    LINKS,
    LONGEST_GROUPS,
    LOW_RANK_SHAPES,
    MAPPERS,
    ODD_SHAPES,
    OUTER_SHARDED,
    PAIR,
    REFUSALS,
    REPEATS,
    RING_OF_EIGHT,
    SET_UPS,
    SHARDED,
    TIMED_GROUPS,
    TWO_RECTANGLES,
    WHOLE_RING,
    WIDTH_SHARDED,
    doubling,
    on_each,
    refused,
    shipped,
)

OP = {"op": ["all_reduce"]}
CALLS = {**OP, **GROUPS, "api": ["public", "async"], "num_links": LINKS}
BUFFERED = {"api": "buffered", "memory_layout": "width"}
# Each of the output's shards is more tiles than a packet or the adder holds, and starts inside one of the input's.
RESHARDED = BUFFERED | {
    "shape": (1, 1, 32, 576),
    "shard_shape": (32, 128),
    "shard_grid": "0,0-4,0",
    "out_shard_grid": "1,2-2,2",
}

smoke = shipped(
    "smoke",
    axes=OP,
    cases=[
        *on_each(
            [PAIR, RING_OF_EIGHT],
            {"shape": (1, 1, 32, 256)},
            {"shape": (1, 1, 32, 32), "dtype": "bfloat8_b"},
            {"shape": (1, 1, 256, 32), "dtype": "float32", "api": "async", "num_links": 1},
            {"shape": (1, 1, 32, 256), **WIDTH_SHARDED, "shard_grid": "0,0-7,0"},
        ),
        *on_each([LINE_OF_FOUR, WHOLE_RING], {"shape": (2, 3, 160, 768), "data": "normal"}),
        # No dim divides among the chips, so each gathers everything and sums it.
        LINE_OF_FOUR | {"shape": (1, 3, 32, 160)},
        LINE_OF_FOUR | RESHARDED,
        WHOLE_RING | RESHARDED | {"dtype": "bfloat8_b", "out_dtype": "bfloat16", "num_links": 1},
    ],
)

interleaved = shipped(
    "interleaved",
    axes={
        **CALLS,
        **BOTH_AXES,
        **FORMATS,
        **BUFFERS,
        "shape": [(1, 1, 32, 32), (1, 1, 32, 1024), (8, 3, 64, 96), (1, 5, 40, 136), (256, 512), (3, 64, 256)],
    },
)

sharded = shipped("sharded", axes={**CALLS, **SHARDED})

buffered = shipped(
    "buffered",
    axes={
        **OP,
        **BOTH_AXES,
        "num_links": LINKS,
        "dtype,out_dtype,fp32_accumulate": [
            ("bfloat16", None, "auto"),
            ("bfloat16", None, True),
            ("float32", None, True),
            ("bfloat8_b", None, "auto"),
            ("bfloat8_b", "bfloat16", "auto"),
        ],
    },
    cases=[
        RESHARDED,
        RESHARDED | {"burst": 3, "iterations": 2},
        RESHARDED | {"sub_device": "0,0-7,5", "trace": True},
        BUFFERED | {"shape": (1, 1, 32, 32), "shard_shape": (32, 32), "shard_grid": "0,0-0,0"},
        BUFFERED | {"shape": (2, 40, 256), "shard_shape": (128, 64), "shard_grid": "1,1-2,2"},
        BUFFERED | TWO_RECTANGLES,
        # Llama's sums after its attention and its feed-forward, whose input has cores to spare.
        BUFFERED
        | {"shape": (1, 1, 32, 2048), "shard_shape": (32, 96), "shard_grid": "0,0-5,3", "out_shard_grid": "1,0-2,7"},
    ],
)

negative_buffered = shipped(
    "negative_buffered",
    axes={**OP, "api": ["buffered"], "topology": ["line"], "shape": [(1, 1, 32, 32)]},
    cases=[
        {"mesh": "1x2"},
        {"mesh": "1x2", **WIDTH_SHARDED, "shard_grid": "0,0-0,0", "memory_layout": "height"},
        {"mesh": "1x2", **WIDTH_SHARDED, "shard_grid": "0,0-0,0", "out_memory_layout": "interleaved"},
        {"mesh": "1x3", **WIDTH_SHARDED, "shard_grid": "0,0-0,0"},
    ],
    rules=refused("memory layout|even number"),
)

low_ranks = shipped("low_ranks", axes={**OP, "api": ["public", "async"], **LOW_RANK_SHAPES}, cases=FEW_GROUPS)

# Issue 43749 of tenstorrent/tt-metal is a line of 32.
longest_groups = shipped(
    "longest_groups",
    axes={**OP, "api": ["public", "async"], "shape": [(1, 1, 32, 1024), (1, 1, 32, 32)]},
    cases=LONGEST_GROUPS,
)

sharded_outer = shipped("sharded_outer", axes={**OP, "api": ["public", "async"], **OUTER_SHARDED}, cases=FEW_GROUPS)

negative = shipped(
    "negative",
    axes={**OP, "mesh": ["1x2"], "api": ["public", "async"]},
    cases=IMPOSSIBLE,
    rules=REFUSALS,
)

# The numbers are issues of tenstorrent/tt-metal.
regressions = shipped(
    "regressions",
    axes=OP,
    cases=[
        {"shape": (1, 1, 1, 32), "mesh": "1x2", "topology": "ring"},  # 16326
        {"shape": (1, 1, 32, 1280), "mesh": "2x4", "topology": "line", "fabric": "1d", "num_links": 1},  # 31278
        {"shape": (1, 1, 128, 4096), "mesh": "1x8", "cluster_axis": 1, "fabric": "1d", "topology": "auto"},  # 33540
        {"shape": (32,), "mesh": "1x2", "cluster_axis": 1},  # 45024
    ],
)

between_calls = shipped(
    "between_calls",
    axes={**OP, "api": ["public", "async"], **REPEATS, "shape": [(1, 1, 32, 1024), (1, 1, 32, 32)]},
    cases=[*SET_UPS, {"mesh": "2x4", "topology": "line", "fabric": "1d"}],
)

mesh_mappers = shipped("mesh_mappers", axes={**OP, **MAPPERS})  # 50657

unusual = shipped(
    "unusual",
    axes={
        **OP,
        **TIMED_GROUPS,
        "api": ["public", "async"],
        "data": DATA,
        "dtype": ["bfloat16", "bfloat8_b", "float32"],
    },
    cases=[*({"shape": shape} for shape in ODD_SHAPES), TWO_RECTANGLES],
)

bandwidth = shipped("bandwidth", axes={**OP, **TIMED_GROUPS, "shape": doubling((1, 1, 32, 256))})
