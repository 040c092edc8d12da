"""Suites for all_to_all, which splits each tensor along `dim`, and joins the parts along `concat_dim`.

docs/suites.md explains the declarations. The machine's rules and ttnn's known failures apply by themselves.
"""

from _common_axes import (
    BOTH_AXES,
    BUFFERS,
    DIMS_OUT_OF_RANGE,
    FEW_GROUPS,
    FORMATS,
    GALAXY_COLUMN,
    GROUPS,
    IMPOSSIBLE,
    LINE_OF_FOUR,
    LINKS,
    LONGEST_GROUPS,
    LOW_RANKS,
    OUTER_SHARDED,
    PAIR,
    REFUSALS,
    REPEATS,
    RING_OF_EIGHT,
    SET_UPS,
    SHARDED,
    SQUARES,
    TIMED_GROUPS,
    WHOLE_RING,
    doubling,
    on_each,
    shipped,
)

OP = {"op": ["all_to_all"]}
CALLS = {**OP, **GROUPS, "num_links": LINKS}
BUFFERED = {"api": "buffered"}
# all_to_all_async splits the columns and joins the rows, or the reverse.
SWAPS = [
    {"shape": (1, 1, 64, 1024), "dim": 3, "concat_dim": 2},
    {"shape": (1, 1, 512, 128), "dim": 2, "concat_dim": 3},
]

smoke = shipped(
    "smoke",
    axes=OP,
    cases=[
        *on_each(
            [PAIR, RING_OF_EIGHT],
            {"shape": (1, 1, 32, 256), "dim": 3, "concat_dim": 2},
            {"shape": (1, 1, 256, 32), "dim": 2, "concat_dim": 3, "dtype": "float32"},
            {"shape": (1, 8, 32, 32), "dim": 1, "dtype": "bfloat8_b"},
        ),
        *on_each(
            [LINE_OF_FOUR, WHOLE_RING],
            {"shape": (2, 3, 160, 256), "dim": 3, "concat_dim": 2},
            {"shape": (3, 16, 64, 160), "dim": 1, "concat_dim": 3},
        ),
        # Each chip reads half a tile, or writes half of one.
        LINE_OF_FOUR | {"shape": (1, 3, 192, 64), "dim": 2, "concat_dim": 3},
        LINE_OF_FOUR | {"shape": (1, 3, 48, 256), "dim": 3, "concat_dim": 2},
        *on_each([BUFFERED | WHOLE_RING], *SWAPS),
    ],
)

paths = shipped(
    "paths",
    axes=OP,
    cases=[
        # Each chip writes two and a half tiles, or reads as many, and no two sizes are equal.
        LINE_OF_FOUR | {"shape": (1, 2, 80, 512), "dim": 3, "concat_dim": 2},
        LINE_OF_FOUR | {"shape": (1, 2, 320, 128), "dim": 2, "concat_dim": 3},
        *on_each([*SQUARES, PAIR], {"shape": (3, 4, 64, 160), "dim": 1, "concat_dim": 0}),
        WHOLE_RING | {"shape": (8, 3, 64, 96), "dim": 0, "concat_dim": 1, "num_links": 2},
    ],
)

interleaved = shipped(
    "interleaved",
    axes={
        **CALLS,
        **BOTH_AXES,
        **FORMATS,
        **BUFFERS,
        "shape": [(8, 8, 256, 256), (1, 1, 256, 1024), (1, 24, 32, 96), (1, 8, 40, 136)],
        "dim": range(4),
        "concat_dim": range(4),
    },
)

sharded = shipped("sharded", axes={**CALLS, **SHARDED, "dim,concat_dim": [(3, 2), (2, 3), (3, 3)]})

# Two chips make no ring, so there the generic call makes the same swaps.
swaps = shipped(
    "swaps",
    axes={
        **OP,
        "shape": [(1, 1, 256, 1024), (1, 1, 768, 512), (1, 1, 2048, 3072)],
        "dim,concat_dim": [(3, 2), (2, 3)],
        "burst": [1, 8],
        "trace": [False, True],
    },
    cases=[*on_each([WHOLE_RING, GALAXY_COLUMN], BUFFERED), PAIR],
)

low_ranks = shipped("low_ranks", axes={**OP, **LOW_RANKS}, cases=FEW_GROUPS)

longest_groups = shipped(
    "longest_groups",
    axes={**OP, "shape,dim": [((1, 1, 32, 1024), 3), ((32, 1, 32, 32), 0)], "concat_dim": [2]},
    cases=LONGEST_GROUPS,
)

sharded_outer = shipped("sharded_outer", axes={**OP, **OUTER_SHARDED, "concat_dim": [0, 1]}, cases=FEW_GROUPS)

negative = shipped(
    "negative",
    axes={**OP, "mesh": ["1x2"]},
    cases=[*IMPOSSIBLE, *DIMS_OUT_OF_RANGE, {"shape": (1, 3, 32, 32), "dim": 1, "concat_dim": 2}],
    rules=REFUSALS,
)

# The numbers are issues of tenstorrent/tt-metal.
regressions = shipped(
    "regressions",
    axes=OP,
    cases=[
        # 47108, in which all_to_all_combine gave zeros on a second call into the same buffers
        *on_each(
            [{"mesh": "1x2"}, {"mesh": "1x8"}],
            {"shape": (1, 1, 32, 256), "dim": 3, "concat_dim": 2, "iterations": 3, "reuse_buffers": True},
        ),
        # 57435, on a Blackhole Galaxy
        {
            "shape": (1, 16, 640, 576),
            "dim": 2,
            "concat_dim": 1,
            "mesh": "8x4",
            "cluster_axis": 1,
            "num_links": 2,
            "fabric": "2d_torus_xy",
        },
    ],
)

between_calls = shipped(
    "between_calls",
    axes={**OP, **REPEATS, "shape": [(1, 8, 32, 256)], "dim,concat_dim": [(3, 2), (1, 0)]},
    cases=SET_UPS,
)

bandwidth = shipped("bandwidth", axes={**OP, **TIMED_GROUPS, "concat_dim": [2], "shape": doubling((1, 1, 32, 256))})
