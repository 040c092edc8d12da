"""all_to_all: split along `dim`, joined along `concat_dim`. docs/suites.md explains the declarations."""

from _common_axes import BUFFERS, DIMS_OUT_OF_RANGE, FORMATS, GROUPS, IMPOSSIBLE, LINKS, REFUSALS, SHARDED, SMOKE_GROUPS

from cclsweep import Suite

OP = {"op": ["all_to_all"]}
CALLS = {**OP, **GROUPS, "num_links": LINKS}

smoke = Suite(
    "smoke",
    axes={**OP, **SMOKE_GROUPS},
    cases=[
        {"shape": (1, 1, 32, 256), "dim": 3, "concat_dim": 2},
        {"shape": (1, 1, 256, 32), "dim": 2, "concat_dim": 3, "dtype": "float32"},
        {"shape": (1, 8, 32, 32), "dim": 1, "dtype": "bfloat8_b"},
    ],
)

interleaved = Suite(
    "interleaved",
    axes={
        **CALLS,
        **FORMATS,
        **BUFFERS,
        "shape": [(8, 8, 256, 256), (1, 1, 256, 1024), (1, 24, 32, 96), (1, 8, 40, 136)],
        "dim": range(4),
        "concat_dim": range(4),
    },
)

sharded = Suite("sharded", axes={**CALLS, **SHARDED, "dim,concat_dim": [(3, 2), (2, 3), (3, 3)]})

negative = Suite(
    "negative",
    axes={**OP, "mesh": ["1x2"]},
    cases=[*IMPOSSIBLE, *DIMS_OUT_OF_RANGE, {"shape": (1, 3, 32, 32), "dim": 1, "concat_dim": 2}],
    rules=REFUSALS,
)

# Issue 47108 of tenstorrent/tt-metal: all_to_all_combine gave zeros on a second call into the same buffers.
regressions = Suite(
    "regressions",
    axes={**OP, "mesh": ["1x2", "1x8"]},
    cases=[{"shape": (1, 1, 32, 256), "dim": 3, "concat_dim": 2, "iterations": 3, "reuse_buffers": True}],
)
