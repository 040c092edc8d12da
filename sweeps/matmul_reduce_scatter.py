"""Suites for matmul_reduce_scatter, which multiplies by a weight and then scatters the sum.

docs/suites.md explains the declarations. The machine's rules and ttnn's known failures apply by themselves.
"""

from _common_axes import (
    ANY_ROW,
    GALAXY_COLUMN,
    LINE_OF_FOUR,
    LONGEST_ROWS,
    MATMUL_CONFIGS,
    MATMULS,
    PAIR,
    RING_OF_EIGHT,
    RING_OF_FOUR,
    ROWS_OR_COLUMNS,
    TIMED_ROWS,
    WHOLE_RING,
    on_each,
    refused,
    refuses_low_ranks,
    shipped,
)

OP = {"op": ["matmul_reduce_scatter"]}

smoke = shipped(
    "smoke",
    axes=OP,
    cases=[
        PAIR | {"shape": (1, 1, 32, 64)},
        *on_each([LINE_OF_FOUR, WHOLE_RING], {"shape": (1, 1, 160, 224), "out_features": 768}),
        GALAXY_COLUMN | {"shape": (1, 1, 32, 64)},
    ],
)

# Each batch goes round by itself, as the matmul finishes it.
paths = shipped(
    "paths", axes=OP, cases=on_each([WHOLE_RING, GALAXY_COLUMN], {"shape": (3, 1, 64, 96), "out_features": 512})
)

interleaved = shipped(
    "interleaved",
    axes={
        **OP,
        "shape": [(1, 1, 32, 32), (1, 1, 128, 512), (1, 1, 1024, 160), (2, 1, 64, 96), (1, 1, 40, 48)],
        "out_features": [256, 320, 1280],
        "dtype,out_dtype": [("bfloat16", "bfloat16"), ("bfloat16", "bfloat8_b"), ("bfloat8_b", "bfloat16")],
        "buffer": ["dram", "l1"],
        "burst": [1, 8],
        "trace": [False, True],
    },
    cases=[
        *({"mesh": mesh, "cluster_axis": axis, "topology": topology} for mesh, axis, topology in ROWS_OR_COLUMNS),
        RING_OF_FOUR,
    ],
)

sharded_outputs = shipped(
    "sharded_outputs",
    axes={
        **OP,
        "shape": [(1, 1, 64, 64), (1, 1, 320, 96)],
        "out_features": [2048],
        "out_memory_layout,out_shard_grid": [("width", "0,0-1,0"), ("height", "0,0-0,1"), ("block", "0,0-1,1")],
    },
    cases=[RING_OF_FOUR, RING_OF_EIGHT],
)

low_ranks = refuses_low_ranks(OP)

longest_groups = shipped(
    "longest_groups", axes={**OP, "shape": [(1, 1, 32, 64)], "out_features": [1024]}, cases=LONGEST_ROWS
)

matmuls = shipped("matmuls", axes={**OP, **ANY_ROW, **MATMUL_CONFIGS}, cases=MATMULS)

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
        GALAXY_COLUMN | {"burst": 8},
    ],
)

bandwidth = shipped(
    "bandwidth",
    axes={
        **OP,
        "out_features": [2048],
        "shape": [(1, 1, 32 * 2**power, 512) for power in range(8)],
    },
    cases=[*({"mesh": mesh, "topology": topology} for mesh, topology in TIMED_ROWS), RING_OF_FOUR],
)
