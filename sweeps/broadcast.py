"""Suites for broadcast. `sender` is a position in the row or the column.

docs/suites.md explains the declarations. The machine's rules and ttnn's known failures apply by themselves.
"""

from _common_axes import (
    FORMATS,
    IMPOSSIBLE,
    LINE_OF_FOUR,
    LINKS,
    LONGEST_ROWS,
    LOW_RANK_SHAPES,
    OUTER_SHARDED,
    PAIR,
    REFUSALS,
    ROWS_OR_COLUMNS,
    TIMED_GROUPS,
    WHOLE_RING,
    WIDTH_SHARDED,
    doubling,
    on_each,
    shipped,
)

OP = {"op": ["broadcast"]}

smoke = shipped(
    "smoke",
    axes=OP,
    cases=[
        PAIR | {"shape": (1, 1, 32, 64)},
        PAIR | {"shape": (1, 1, 32, 96), "sender": 1, "dtype": "bfloat8_b", **WIDTH_SHARDED, "shard_grid": "0,0-2,0"},
        # It sends both ways, with a last packet that is not full.
        *on_each([LINE_OF_FOUR, WHOLE_RING], {"shape": (1, 3, 32, 160), "sender": 1}),
        LINE_OF_FOUR | {"shape": (3, 5, 64), "layout": "row_major", "sender": -1},
    ],
)

interleaved = shipped(
    "interleaved",
    axes={
        **OP,
        "mesh,cluster_axis,topology": ROWS_OR_COLUMNS,
        "num_links": LINKS,
        "sender": [0, 1, -1],
        **FORMATS,
        # An output that is placed otherwise overwrites other memory (docs/findings.md), so only `regressions` has one.
        "buffer": ["dram", "l1"],
        "burst": [1, 8],
        "shape": [(1, 1, 32, 32), (2, 3, 64, 1024), (1, 5, 40, 136), (96,)],
    },
)

low_ranks = shipped("low_ranks", axes={**OP, **LOW_RANK_SHAPES}, cases=[PAIR, WHOLE_RING])

longest_groups = shipped(
    "longest_groups", axes={**OP, "shape": [(1, 1, 32, 64)], "sender": [0, -1]}, cases=LONGEST_ROWS
)

sharded_outer = shipped("sharded_outer", axes={**OP, **OUTER_SHARDED}, cases=[PAIR, WHOLE_RING])

negative = shipped("negative", axes={**OP, "mesh": ["1x2"]}, cases=IMPOSSIBLE, rules=REFUSALS)

# No public report names this op. These repeat on it what broke others, by issue of tenstorrent/tt-metal.
regressions = shipped(
    "regressions",
    axes=OP,
    cases=[
        {"shape": (1, 1, 32, 128), **WIDTH_SHARDED, "shard_grid": "0,0-3,0", "burst": 8},  # 8257
        # 57352
        {
            **PAIR,
            "shape": (1, 1, 5, 32),
            "layout": "row_major",
            "memory_layout": "width",
            "shard_shape": (5, 32),
            "shard_grid": "0,0-0,0",
            "num_links": 2,
        },
        PAIR | {"shape": (1, 1, 32, 32), "out_buffer": "l1"},  # our own finding, broadcast-ignores-output-memory
    ],
)

bandwidth = shipped("bandwidth", axes={**OP, **TIMED_GROUPS, "shape": doubling((1, 1, 32, 32))})
