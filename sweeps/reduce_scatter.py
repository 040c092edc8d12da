"""Suites for reduce_scatter, in which each device gets one slice of the sum, along `dim`.

docs/suites.md explains the declarations. The machine's rules and ttnn's known failures apply by themselves.
"""

from _common_axes import (
    ANY_ROW,
    BOTH_AXES,
    BUFFERS,
    DATA,
    DIMS_OUT_OF_RANGE,
    FEW_GROUPS,
    FORMATS,
    GROUPS,
    IMPOSSIBLE,
    LINE_OF_FOUR,
    LINKS,
    LONGEST_GROUPS,
    LOW_RANKS,
    MAPPERS,
    ND_SHARDS,
    ODD_SHAPES,
    OUTER_SHARDED,
    PACKETS,
    PAIR,
    REFUSALS,
    REPEATS,
    RING_OF_EIGHT,
    SET_UPS,
    SHARDED,
    TIMED_GROUPS,
    TUNINGS,
    TWO_RECTANGLES,
    WHOLE_RING,
    WIDTH_SHARDED,
    doubling,
    on_each,
    shipped,
)

OP = {"op": ["reduce_scatter"]}
CALLS = {**OP, **GROUPS, "api": ["public", "async"], "num_links": LINKS}

smoke = shipped(
    "smoke",
    axes=OP,
    cases=[
        *on_each(
            [PAIR, RING_OF_EIGHT],
            {"shape": (1, 1, 32, 256), "dim": 3},
            {"shape": (8, 1, 32, 32), "dim": 0, "dtype": "bfloat8_b"},
            {"shape": (1, 1, 256, 32), "dim": 2, "dtype": "float32", "api": "async", "num_links": 1},
            {"shape": (1, 1, 32, 256), "dim": 3, "layout": "row_major"},
            {"shape": (1, 1, 32, 256), "dim": 3, **WIDTH_SHARDED, "shard_grid": "0,0-7,0"},
        ),
        # Each topology has one set of kernels for dim 0 and one for the rest. No two sizes of a slice are equal.
        *on_each(
            [LINE_OF_FOUR | {"api": "async"}, WHOLE_RING | {"api": "async"}],
            {"shape": (8, 3, 64, 160), "dim": 0},
            {"shape": (3, 16, 32, 160), "dim": 1},
            {"shape": (2, 3, 256, 160), "dim": 2},
            {"shape": (2, 3, 160, 768), "dim": 3, "reuse_buffers": True},
        ),
        # A small public ring sends each slice straight to its owner.
        WHOLE_RING | {"shape": (2, 3, 32, 768), "dim": 3, "data": "normal"},
    ],
)

paths = shipped(
    "paths",
    axes=OP,
    cases=[
        # A small public ring has several geometries. At its largest it stages what arrives in a buffer of its own.
        *on_each(
            [WHOLE_RING | {"api": "public"}],
            {"shape": (8, 3, 32, 96), "dim": 0, "dtype": "bfloat8_b"},
            {"shape": (1, 3, 256, 160), "dim": 2, "num_links": 2},
            {"shape": (1, 1, 256, 1024), "dim": 3, "num_links": 1, "iterations": 3},
        ),
        # With one worker there is no multiplexer. A slice of three tiles leaves a last packet that is not full.
        *on_each(
            [LINE_OF_FOUR | {"api": "async"}, WHOLE_RING | {"api": "async"}],
            {"shape": (16, 1, 96, 224), "dim": 0, "num_workers_per_link": 1, "chunks_per_sync": 2},
            {"shape": (8, 1, 32, 96), "dim": 0, "num_links": 2, "dtype": "bfloat8_b"},
            {"shape": (2, 1, 224, 768), "dim": 3, "num_workers_per_link": 1, "chunks_per_sync": 2},
        ),
    ],
)

interleaved = shipped(
    "interleaved",
    axes={
        **CALLS,
        **BOTH_AXES,
        **FORMATS,
        **BUFFERS,
        "shape": [(8, 8, 256, 256), (1, 1, 32, 1024), (8, 24, 32, 96), (1, 8, 40, 136), (256, 512), (8, 64, 256)],
        "dim": [0, 1, -2, -1],
    },
)

sharded = shipped("sharded", axes={**CALLS, **SHARDED, "dim": [2, 3]})

low_ranks = shipped("low_ranks", axes={**OP, "api": ["public", "async"], **LOW_RANKS}, cases=FEW_GROUPS)

longest_groups = shipped(
    "longest_groups",
    axes={**OP, "api": ["public", "async"], "shape,dim": [((1, 1, 32, 1024), 3), ((32, 1, 32, 32), 0)]},
    cases=LONGEST_GROUPS,
)

sharded_outer = shipped("sharded_outer", axes={**OP, "api": ["public", "async"], **OUTER_SHARDED}, cases=FEW_GROUPS)

nd_shards = shipped(
    "nd_shards",
    axes={**OP, "api": ["public", "async"], "memory_layout": ["nd"], "out_memory_layout": ["nd", "interleaved"]},
    cases=on_each([PAIR, WHOLE_RING], *ND_SHARDS),
)

negative = shipped(
    "negative",
    axes={**OP, "mesh": ["1x2"], "api": ["public", "async"]},
    cases=[
        *IMPOSSIBLE,
        *DIMS_OUT_OF_RANGE,
        {"shape": (3, 1, 32, 32), "dim": 0},
        {"shape": (1, 1, 32, 32), "dim": 0, "topology": "line"},
    ],
    rules=REFUSALS,
)

# The numbers are issues of tenstorrent/tt-metal.
regressions = shipped(
    "regressions",
    axes=OP,
    cases=[
        *({"shape": (64, 64, 64, 64), "mesh": "1x2", "dim": dim} for dim in range(3)),  # 19433
        # 14479: the output is 1,1,32,320 in shards of 32,32
        {
            "shape": (1, 1, 32, 2560),
            "mesh": "1x8",
            "dim": 3,
            "memory_layout": "width",
            "shard_shape": (32, 256),
            "shard_grid": "0,0-4,1",
        },
        {"shape": (1, 1, 64, 130), "mesh": "1x2", "dim": 3},  # 21987
        # 33616, under --keep-cache
        {"shape": (128, 128), "mesh": "1x2", "dim": 1},
        {"shape": (1, 128, 128), "mesh": "1x2", "dim": 1},
        # 26353, on a Galaxy: the folded block failed, and the straight one did not
        *({"shape": (1, 1, 32, 1024), **RING_OF_EIGHT, "block": block} for block in ("2x4@0,0", "1x8@0,0")),
        # 56769, on a Galaxy
        {
            "shape": (1, 1, 32, 7168),
            "mesh": "8x4",
            "cluster_axis": 1,
            "num_links": 4,
            "trace": True,
            "l1_small_size": 0,
        },
        *on_each([PAIR, RING_OF_EIGHT], {"shape": (1, 1, 32, 256), "data": "extreme"}),  # 36749
        {"shape": (8, 8, 32, 32), "dim": 1, **RING_OF_EIGHT, "api": "async", "num_links": 2},  # 55091, on Blackhole
        {"shape": (1, 1, 128, 50272), "dim": 3, "mesh": "2x4", "cluster_axis": 0, "topology": "line"},  # 38684
    ],
)

between_calls = shipped(
    "between_calls",
    axes={**OP, "api": ["public", "async"], **REPEATS, "shape": [(1, 1, 32, 1024), (8, 8, 32, 32)], "dim": [1, 3]},
    cases=SET_UPS,
)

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

accumulation = shipped(
    "accumulation",
    axes={
        **OP,
        "api": ["public", "async"],
        "fp32_accumulate": [True, False],
        "dtype,data": [("bfloat16", "exact"), ("bfloat8_b", "exact"), ("float32", "exact"), ("float32", "normal")],
    },
    # With 32 bits, the registers hold half as many tiles. These slices have more tiles than either number.
    cases=on_each([PAIR, WHOLE_RING], {"shape": (1, 1, 288, 1024)}, {"shape": (32, 1, 96, 96), "dim": 0}),
)

packets = shipped("packets", axes={**OP, **ANY_ROW, **PACKETS, "shape": [(1, 1, 160, 1024)]})

mesh_mappers = shipped("mesh_mappers", axes={**OP, **MAPPERS})

tuning = shipped(
    "tuning",
    axes={**OP, **TIMED_GROUPS, "api": ["public", "async"], "num_links": [1, 2], **TUNINGS},
    cases=[{"shape": (8, 8, 32, 32), "dim": 1}, {"shape": (1, 1, 32, 256)}, {"shape": (1, 3, 160, 2048)}],
)

bandwidth = shipped("bandwidth", axes={**OP, **TIMED_GROUPS, "shape": doubling((1, 1, 32, 256))})
