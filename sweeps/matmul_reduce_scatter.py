"""Suites for matmul_reduce_scatter, which multiplies by a weight and then scatters the sum.

docs/suites.md explains the declarations. The machine's rules and ttnn's known failures apply by themselves.
"""

from _common_axes import LINE_OF_FOUR, PAIR, ROWS_AND_COLUMNS, TIMED_GROUPS, WHOLE_RING, on_each, refused, shipped

OP = {"op": ["matmul_reduce_scatter"]}

smoke = shipped(
    "smoke",
    axes=OP,
    cases=[
        PAIR | {"shape": (1, 1, 32, 64)},
        *on_each([LINE_OF_FOUR, WHOLE_RING], {"shape": (1, 1, 160, 224), "out_features": 768}),
    ],
)

# Each batch goes round by itself, as the matmul finishes it.
paths = shipped("paths", axes=OP, cases=[WHOLE_RING | {"shape": (3, 1, 64, 96), "out_features": 512}])

interleaved = shipped(
    "interleaved",
    axes={
        **OP,
        **ROWS_AND_COLUMNS,
        "shape": [(1, 1, 32, 32), (1, 1, 128, 512), (1, 1, 1024, 160), (2, 1, 64, 96), (1, 1, 40, 48)],
        "out_features": [256, 320, 1280],
        "dtype,out_dtype": [("bfloat16", "bfloat16"), ("bfloat16", "bfloat8_b"), ("bfloat8_b", "bfloat16")],
        "buffer": ["dram", "l1"],
        "burst": [1, 8],
        "trace": [False, True],
    },
)

negative = shipped(
    "negative",
    axes={**OP, "mesh": ["1x2"], "shape": [(1, 1, 64, 64)]},
    cases=[{"dim": 2}, {"layout": "row_major"}],
    rules=refused("dim|tile|layout"),
)

# No public report names this op. These repeat on it what broke others, by issue of tenstorrent/tt-metal.
regressions = shipped(
    "regressions",
    axes={**OP, "shape": [(1, 1, 32, 128)]},
    cases=[
        {"burst": 8},  # 8257
        {"l1_small_size": 0, "trace": True},  # 56769
    ],
)

bandwidth = shipped(
    "bandwidth",
    axes={**OP, **TIMED_GROUPS, "out_features": [2048], "shape": [(1, 1, 32 * 2**power, 512) for power in range(8)]},
)
