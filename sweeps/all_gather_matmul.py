"""Suites for all_gather_matmul, which gathers round a ring and then multiplies by a weight.

docs/suites.md explains the declarations. The machine's rules and ttnn's known failures apply by themselves.
"""

from _common_axes import (
    ANY_ROW,
    GALAXY_COLUMN,
    MATMUL_CONFIGS,
    MATMULS,
    REPEATS,
    RING_OF_FOUR,
    WHOLE_RING,
    doubling,
    refused,
    refuses_low_ranks,
    shipped,
)

OP = {"op": ["all_gather_matmul"]}

smoke = shipped(
    "smoke",
    axes=OP,
    cases=[
        {"shape": (1, 1, 32, 64), "out_features": 32},
        {"shape": (1, 1, 160, 96), "out_features": 224, "reuse_buffers": True},
        GALAXY_COLUMN | {"shape": (1, 1, 32, 64), "out_features": 32},
    ],
)

interleaved = shipped(
    "interleaved",
    axes={
        **OP,
        "shape": [(1, 1, 32, 32), (1, 1, 128, 512), (1, 1, 1024, 160), (2, 1, 64, 96), (1, 1, 40, 48)],
        "out_features": [32, 1280],
        "dtype,out_dtype": [("bfloat16", "bfloat16"), ("bfloat16", "bfloat8_b"), ("bfloat8_b", "bfloat16")],
        "buffer": ["dram", "l1"],
        "num_workers_per_link": ["auto", 2],
        **REPEATS,
    },
    cases=[{"mesh": "1x8"}, {"mesh": "1x8", "cluster_axis": 1}, {"mesh": "8x1", "cluster_axis": 0}, RING_OF_FOUR],
)

# The first two are read where they lie by a 1D matmul, as in issue 26423 of tenstorrent/tt-metal.
sharded_outputs = shipped(
    "sharded_outputs",
    axes={**OP, "shape": [(1, 1, 32, 512)], "out_features": [160, 512], "reuse_buffers": [False, True]},
    cases=[
        {"mesh": "1x8", "out_memory_layout": "width", "out_shard_shape": (32, 512), "out_shard_grid": "0,0-7,0"},
        {**RING_OF_FOUR, "out_memory_layout": "width", "out_shard_shape": (32, 512), "out_shard_grid": "0,0-1,1"},
        *({"out_memory_layout": layout, "out_shard_grid": "0,0-7,0"} for layout in ("width", "block")),
    ],
)

low_ranks = refuses_low_ranks(OP)

longest_groups = shipped(
    "longest_groups",
    axes={**OP, "shape": [(1, 1, 32, 64)], "reuse_buffers": [False, True]},
    cases=[WHOLE_RING, GALAXY_COLUMN],
)

matmuls = shipped("matmuls", axes={**OP, **ANY_ROW, **MATMUL_CONFIGS}, cases=MATMULS)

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
        GALAXY_COLUMN | {"burst": 8},
    ],
)

bandwidth = shipped(
    "bandwidth", axes={**OP, "shape": doubling((1, 1, 32, 32), steps=9)}, cases=[{"mesh": "1x8"}, RING_OF_FOUR]
)
