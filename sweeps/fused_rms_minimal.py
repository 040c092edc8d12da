"""Suites for fused_rms_minimal, the RMS norm of one row of tiles that is split across a group.

docs/suites.md explains the declarations. The machine's rules and ttnn's known failures apply by themselves.
"""

from _common_axes import (
    BOTH_AXES,
    GALAXY_COLUMN,
    PAIR,
    REPEATS,
    RING_OF_FOUR,
    TIMED_GROUPS,
    WHOLE_LINE,
    WHOLE_RING,
    refused,
    shipped,
)

OP = {"op": ["fused_rms_minimal"], "memory_layout": ["width"]}
# On several rows and columns of cores, the sum takes two stages.
SQUARE = {"shape": (1, 1, 32, 128), "shard_shape": (32, 32), "shard_grid": "0,0-1,1"}
ON_SQUARE = {name: [value] for name, value in SQUARE.items()}
ROW = {"shape": (1, 1, 8, 192), "shard_shape": (32, 64), "shard_grid": "1,0-3,0"}
LLAMA = {"shape": (1, 1, 32, 2048), "shard_shape": (32, 128), "shard_grid": "1,0-2,7"}

smoke = shipped(
    "smoke",
    axes=OP,
    cases=[
        PAIR | SQUARE,
        PAIR | ROW | {"residual": True, "dtype": "bfloat8_b", "fp32_accumulate": True, "out_shard_grid": "5,0-5,1"},
        RING_OF_FOUR | SQUARE | {"reuse_buffers": True},
    ],
)

grids = shipped(
    "grids",
    axes={
        **OP,
        **BOTH_AXES,
        "dtype,out_dtype": [("bfloat16", "bfloat16"), ("bfloat8_b", "bfloat16"), ("bfloat16", "bfloat8_b")],
        "residual": [False, True],
        "fp32_accumulate": ["auto", True],
    },
    cases=[
        SQUARE,
        ROW,
        LLAMA | {"out_shard_grid": "1,0-3,7"},
        {"shape": (1, 1, 1, 64), "shard_shape": (32, 64), "shard_grid": "0,0-0,0"},
        {"shape": (1, 1, 32, 160), "shard_shape": (32, 64), "shard_grid": "0,0-2,0"},
    ],
)

repeats = shipped("repeats", axes={**OP, **ON_SQUARE, **REPEATS, "residual": [False, True]}, cases=[PAIR, WHOLE_RING])

low_ranks = shipped(
    "low_ranks", axes={**OP, **ON_SQUARE, "shape": [(128,), (32, 128)]}, cases=[PAIR], rules=refused("rank")
)

longest_groups = shipped("longest_groups", axes={**OP, **ON_SQUARE}, cases=[WHOLE_LINE, WHOLE_RING, GALAXY_COLUMN])

negative = shipped(
    "negative",
    axes={"op": OP["op"], "mesh": ["1x2"]},
    cases=[
        {"shape": (1, 1, 32, 128)},
        {"memory_layout": "width", **SQUARE, "orientation": "col"},
        {"memory_layout": "width", **SQUARE, "out_memory_layout": "interleaved"},
        {"memory_layout": "width", **SQUARE, "shape": (1, 1, 64, 128), "shard_shape": (64, 32)},
    ],
    rules=refused("shard|shape|row of tiles"),
)

# By issue of tenstorrent/tt-metal.
regressions = shipped(
    "regressions",
    axes=OP,
    cases=[
        PAIR | LLAMA,  # 43173
        PAIR | LLAMA | {"fp32_accumulate": True},  # 43527
        # 45175, whose last row of cores is short. Only a Blackhole has the cores of the second.
        PAIR | {"shape": (1, 1, 32, 160), "shard_shape": (32, 32), "shard_grid": "0,0-2,0+0,1-1,1"},
        {"mesh": "2x2", "cluster_axis": 0, "topology": "line", "fp32_accumulate": True}
        | {"shape": (1, 1, 32, 4096), "shard_shape": (32, 64), "shard_grid": "0,0-10,4+0,5-8,5"},
    ],
)

bandwidth = shipped(
    "bandwidth",
    axes={
        **OP,
        **TIMED_GROUPS,
        "shard_grid": ["0,0-3,3"],
        "shape,shard_shape": [((1, 1, 32, 16 * width), (32, width)) for width in (32, 64, 128, 256, 512)],
    },
)
