"""Suites for all_gather_matmul, which gathers round a ring and then multiplies by a weight.

docs/suites.md explains the declarations. The machine's rules and ttnn's known failures apply by themselves.
"""

from _common_axes import REPEATS, doubling, refused, shipped

OP = {"op": ["all_gather_matmul"]}

smoke = shipped(
    "smoke",
    axes=OP,
    cases=[
        {"shape": (1, 1, 32, 64), "out_features": 32},
        {"shape": (1, 1, 160, 96), "out_features": 224, "reuse_buffers": True},
    ],
)

interleaved = shipped(
    "interleaved",
    axes={
        **OP,
        "mesh,cluster_axis": [("1x8", "none"), ("1x8", 1), ("8x1", 0)],
        "shape": [(1, 1, 32, 32), (1, 1, 128, 512), (1, 1, 1024, 160), (2, 1, 64, 96), (1, 1, 40, 48)],
        "out_features": [32, 1280],
        "dtype,out_dtype": [("bfloat16", "bfloat16"), ("bfloat16", "bfloat8_b"), ("bfloat8_b", "bfloat16")],
        "buffer": ["dram", "l1"],
        "num_workers_per_link": ["auto", 2],
        **REPEATS,
    },
)

negative = shipped(
    "negative",
    axes={**OP, "shape": [(1, 1, 32, 64)]},
    cases=[{"dim": 2}, {"dim": 1}],
    rules=refused("dim|width"),
)

# No public report names this op. These repeat on it what broke others, by issue of tenstorrent/tt-metal.
regressions = shipped(
    "regressions",
    axes={**OP, "shape": [(1, 1, 32, 128)]},
    cases=[
        {"burst": 8},  # 8257
        {"iterations": 3, "reuse_buffers": True},  # 47108
    ],
)

bandwidth = shipped("bandwidth", axes={**OP, "mesh": ["1x8"], "shape": doubling((1, 1, 32, 32), steps=9)})
