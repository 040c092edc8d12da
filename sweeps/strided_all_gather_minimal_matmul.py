"""Suites for strided_all_gather_minimal_matmul, which multiplies each block of the gathered input as it arrives.

docs/suites.md explains the declarations. The machine's rules and ttnn's known failures apply by themselves.
"""

from _common_axes import LONGEST_GROUPS, PAIR, TIMED_GROUPS, WHOLE_RING, on_each, refused, refuses_low_ranks, shipped
from _strided_axes import LINES_AND_RINGS, PRECISIONS, minimal_config

OP = {"op": ["strided_all_gather_minimal_matmul"]}

smoke = shipped(
    "smoke",
    axes={**OP, "shape": [(1, 1, 96, 128)], "out_features": [128], "num_workers_per_link": [1]},
    cases=[PAIR, WHOLE_RING],
)

matmuls = shipped(
    "matmuls",
    axes={
        **OP,
        "shape,out_features": [((1, 1, 32, 128), 256), ((1, 1, 200, 256), 328), ((1, 1, 512, 128), 1280)],
        "minimal_config": [
            "auto",
            minimal_config(4, 2, 2, "4x4", subblock_h=2, subblock_w=2),
            minimal_config(8, 3, 4, "8x2"),
        ],
        "buffer,reuse_buffers": [("dram", False), ("l1", True)],
    },
    cases=on_each(LINES_AND_RINGS, *PRECISIONS),
)

low_ranks = refuses_low_ranks(OP)

longest_groups = shipped("longest_groups", axes={**OP, "shape": [(1, 1, 32, 64)]}, cases=LONGEST_GROUPS)

negative = shipped(
    "negative",
    axes=OP,
    cases=on_each([PAIR], {"shape": (1, 1, 64, 64), "dim": 2}, {"shape": (2, 1, 32, 64)}),
    rules=refused("dim|batch|one matrix"),
)

bandwidth = shipped(
    "bandwidth",
    axes={**OP, **TIMED_GROUPS, "out_features": [2048], "shape": [(1, 1, 32 * 2**power, 512) for power in range(7)]},
)
