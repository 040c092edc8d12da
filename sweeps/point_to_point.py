"""point_to_point. `sender` and `receiver` are positions in the group. docs/suites.md explains the declarations."""

from _common_axes import FORMATS, GROUPS, IMPOSSIBLE, REFUSALS, SHARDED, SMOKE_GROUPS

from cclsweep import Suite

OP = {"op": ["point_to_point"]}
# End to end both ways, to a neighbour, and to itself.
ROUTES = {**OP, **GROUPS, "sender,receiver": [(0, -1), (-1, 0), (0, 1), (1, 1)]}

smoke = Suite(
    "smoke",
    axes={**OP, **SMOKE_GROUPS},
    cases=[
        {"shape": (1, 1, 32, 64)},
        {"shape": (2, 13, 64), "layout": "row_major", "dtype": "float32"},
        {"shape": (1, 1, 64, 96), "dtype": "bfloat8_b", "buffer": "l1", "sender": 1, "receiver": 0},
    ],
)

interleaved = Suite(
    "interleaved",
    axes={
        **ROUTES,
        **FORMATS,
        "buffer": ["dram", "l1"],
        "shape": [(1, 1, 32, 32), (2, 3, 64, 1024), (1, 5, 40, 136), (1, 96), (1, 1, 3, 7)],
    },
)

sharded = Suite("sharded", axes={**ROUTES, **SHARDED})

negative = Suite(
    "negative",
    axes={**OP, "mesh": ["1x2"]},
    cases=[*IMPOSSIBLE, {"shape": (1, 1, 32, 32), "receiver": 5}],
    rules=REFUSALS,
)

# No public report names this op. These repeat on it what broke others, by issue of tenstorrent/tt-metal.
regressions = Suite(
    "regressions",
    axes=OP,
    cases=[
        {"shape": (1, 1, 32, 256), "iterations": 8, "reuse_buffers": True},  # 47108, 8257
        {"shape": (1, 1, 13, 32), "layout": "row_major"},  # 5396
    ],
)
