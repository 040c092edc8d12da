"""Suites for all_to_all_dispatch_metadata. The shape is batch, 1, sequence, hidden.

docs/suites.md explains the declarations. The machine's rules and ttnn's known failures apply by themselves.
"""

from _common_axes import (
    BOTH_AXES,
    LINE_OF_FOUR,
    LONGEST_GROUPS,
    PAIR,
    ROUTINGS,
    TIMED_GROUPS,
    TOKENS,
    WHOLE_RING,
    refused,
    shipped,
)

OP = {"op": ["all_to_all_dispatch_metadata"]}

smoke = shipped(
    "smoke",
    axes={**OP, **TOKENS},
    cases=[
        PAIR | {"shape": (4, 1, 3, 64), "reuse_buffers": True},
        LINE_OF_FOUR | {"shape": (5, 1, 1, 96), "routing": "skewed", "top_k": 3},
        # A token is longer than a packet.
        WHOLE_RING | {"shape": (3, 1, 1, 2880), "routing": "empty"},
    ],
)

routings = shipped(
    "routings",
    axes={
        **OP,
        **TOKENS,
        **BOTH_AXES,
        "routing": ROUTINGS,
        "shape": [(1, 1, 1, 32), (32, 1, 1, 7168), (5, 1, 7, 200)],
        "experts_per_device,top_k": [(2, 2), (12, 9)],
        "buffer,out_buffer": [("dram", "dram"), ("l1", "dram")],
        "reuse_buffers,burst": [(False, 1), (True, 4)],
    },
)

low_ranks = shipped(
    "low_ranks",
    axes={**OP, **TOKENS, "mesh": ["1x2"], "shape": [(64,), (32, 64)]},
    rules=refused("dimensions|out of range"),
)

longest_groups = shipped("longest_groups", axes={**OP, **TOKENS, "shape": [(2, 1, 2, 64)]}, cases=LONGEST_GROUPS)

negative = shipped(
    "negative",
    axes={**OP, "mesh": ["1x2"], "shape": [(4, 1, 2, 64)]},
    cases=[{"layout": "tile"}, {"layout": "row_major", "dtype": "float32"}],
    rules=refused("row major|bfloat16"),
)

bandwidth = shipped(
    "bandwidth", axes={**OP, **TOKENS, **TIMED_GROUPS, "shape": [(2**power, 1, 1, 7168) for power in range(8)]}
)
