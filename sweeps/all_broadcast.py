"""all_broadcast. docs/suites.md explains the declarations."""

from _common_axes import BUFFERS, FORMATS, GROUPS, IMPOSSIBLE, LINKS, REFUSALS, SHARDED, SMOKE_GROUPS, WIDTH_SHARDED

from cclsweep import Suite

OP = {"op": ["all_broadcast"]}
CALLS = {**OP, **GROUPS, "num_links": LINKS}

smoke = Suite(
    "smoke",
    axes={**OP, **SMOKE_GROUPS},
    cases=[
        {"shape": (1, 1, 32, 64)},
        {"shape": (2, 13, 64), "layout": "row_major", "dtype": "float32"},
        {"shape": (1, 1, 32, 128), "dtype": "bfloat8_b", **WIDTH_SHARDED, "shard_grid": "0,0-3,0"},
    ],
)

interleaved = Suite(
    "interleaved",
    axes={**CALLS, **FORMATS, **BUFFERS, "shape": [(1, 1, 32, 32), (2, 3, 64, 1024), (1, 5, 40, 136), (1, 96)]},
)

sharded = Suite("sharded", axes={**CALLS, **SHARDED})

negative = Suite("negative", axes={**OP, "mesh": ["1x2"]}, cases=IMPOSSIBLE, rules=REFUSALS)

# No public report names this op. These repeat on it what broke all_gather, by issue of tenstorrent/tt-metal.
regressions = Suite(
    "regressions",
    axes=OP,
    cases=[
        {"shape": (1, 1, 32, 32), **WIDTH_SHARDED, "shard_grid": "0,0-0,0", "iterations": 8},  # 12053, 8257
        {"shape": (1, 1, 13, 32), "layout": "row_major"},  # 5396
    ],
)
