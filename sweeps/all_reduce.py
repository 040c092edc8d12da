"""all_reduce. docs/suites.md explains the declarations."""

from _common_axes import BUFFERS, FORMATS, GROUPS, IMPOSSIBLE, LINKS, REFUSALS, SHARDED, SMOKE_GROUPS, WIDTH_SHARDED

from cclsweep import Suite

OP = {"op": ["all_reduce"]}
CALLS = {**OP, **GROUPS, "api": ["public", "async"], "num_links": LINKS}

smoke = Suite(
    "smoke",
    axes={**OP, **SMOKE_GROUPS},
    cases=[
        {"shape": (1, 1, 32, 256)},
        {"shape": (1, 1, 32, 32), "dtype": "bfloat8_b"},
        {"shape": (1, 1, 256, 32), "dtype": "float32", "api": "async", "num_links": 1},
        {"shape": (1, 1, 32, 256), **WIDTH_SHARDED, "shard_grid": "0,0-7,0"},
    ],
)

interleaved = Suite(
    "interleaved",
    axes={
        **CALLS,
        **FORMATS,
        **BUFFERS,
        "shape": [(1, 1, 32, 32), (1, 1, 32, 1024), (8, 3, 64, 96), (1, 5, 40, 136), (256, 512), (3, 64, 256)],
    },
)

sharded = Suite("sharded", axes={**CALLS, **SHARDED})

negative = Suite(
    "negative",
    axes={**OP, "mesh": ["1x2"], "api": ["public", "async"]},
    cases=IMPOSSIBLE,
    rules=REFUSALS,
)

# Issue 16326 of tenstorrent/tt-metal.
regressions = Suite("regressions", axes=OP, cases=[{"shape": (1, 1, 1, 32), "mesh": "1x2", "topology": "ring"}])
