"""Suites for all_broadcast, in which each device gets every device's tensor.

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
    shipped,
)

OP = {"op": ["all_broadcast"]}
CALLS = {**OP, **GROUPS, "num_links": LINKS}

smoke = shipped(
    "smoke",
    axes=OP,
    cases=[
        *on_each(
            [PAIR, RING_OF_EIGHT],
            {"shape": (1, 1, 32, 64)},
            {"shape": (2, 13, 64), "layout": "row_major", "dtype": "float32"},
            {"shape": (1, 1, 32, 128), "dtype": "bfloat8_b", **WIDTH_SHARDED, "shard_grid": "0,0-3,0"},
        ),
        # A packet holds two pages, and the last holds one.
        *on_each([LINE_OF_FOUR, WHOLE_RING], {"shape": (1, 3, 32, 160)}),
        # A packet holds two rows, or a part of one.
        *on_each([LINE_OF_FOUR | {"layout": "row_major"}], {"shape": (3, 5, 64)}, {"shape": (1, 3, 4160)}),
    ],
)

# A second link's pages do not begin at the first.
paths = shipped(
    "paths",
    axes=OP,
    cases=on_each(
        # A pair takes all the links that it has, which on a T3000 is more than a ring has.
        [WHOLE_RING | {"num_links": 2}, PAIR],
        {"shape": (1, 3, 64, 160)},
        {"shape": (1, 7, 2336), "layout": "row_major"},
    ),
)

interleaved = shipped(
    "interleaved",
    axes={
        **CALLS,
        **BOTH_AXES,
        **FORMATS,
        **BUFFERS,
        "shape": [(1, 1, 32, 32), (2, 3, 64, 1024), (1, 5, 40, 136), (1, 96)],
    },
)

sharded = shipped("sharded", axes={**CALLS, **SHARDED})

low_ranks = shipped("low_ranks", axes={**OP, **LOW_RANK_SHAPES}, cases=FEW_GROUPS)

longest_groups = shipped("longest_groups", axes={**OP, "shape": [(1, 1, 32, 64)]}, cases=LONGEST_GROUPS)

sharded_outer = shipped("sharded_outer", axes={**OP, **OUTER_SHARDED}, cases=FEW_GROUPS)

negative = shipped("negative", axes={**OP, "mesh": ["1x2"]}, cases=IMPOSSIBLE, rules=REFUSALS)

# The numbers are issues of tenstorrent/tt-metal. The first two repeat on this op what broke all_gather.
regressions = shipped(
    "regressions",
    axes=OP,
    cases=[
        {"shape": (1, 1, 32, 32), **WIDTH_SHARDED, "shard_grid": "0,0-0,0", "iterations": 8},  # 12053, 8257
        {"shape": (1, 1, 13, 32), "layout": "row_major"},  # 5396
        PAIR | {"shape": (1, 1, 13, 32), "layout": "row_major"},
        # 57352, on a Galaxy
        {
            "shape": (1, 1, 5, 96),
            "layout": "row_major",
            "memory_layout": "width",
            "shard_shape": (5, 32),
            "shard_grid": "0,0-2,0",
            **LINE_OF_FOUR,
            "num_links": 4,
        },
    ],
)

between_calls = shipped("between_calls", axes={**OP, **REPEATS, "shape": [(1, 1, 32, 256)]}, cases=SET_UPS)

unusual = shipped(
    "unusual",
    axes={
        **OP,
        "mesh": ["1x2", "1x8"],
        "topology": ["line"],
        "num_links": LINKS,
        "layout": ["tile", "row_major"],
        "data": DATA,
    },
    cases=[
        *({"shape": shape} for shape in ODD_SHAPES),
        TWO_RECTANGLES,
        # There are fewer shards than links.
        {"shape": (1, 1, 32, 32), **WIDTH_SHARDED, "shard_grid": "0,0-0,0"},
    ],
)

bandwidth = shipped("bandwidth", axes={**OP, **TIMED_GROUPS, "shape": doubling((1, 1, 32, 32))})
