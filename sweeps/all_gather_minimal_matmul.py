"""Suites for all_gather_minimal_matmul, whose matmul passes each block of its input on to the next chip.

docs/suites.md explains the declarations. The machine's rules and ttnn's known failures apply by themselves.
"""

from _common_axes import LONGEST_GROUPS, PAIR, TIMED_GROUPS, WHOLE_RING, on_each, refused, shipped
from _strided_axes import LINES_AND_RINGS, PRECISIONS, minimal_config

OP = {"op": ["all_gather_minimal_matmul"]}

smoke = shipped("smoke", axes={**OP, "shape": [(1, 1, 96, 128)], "out_features": [160]}, cases=[PAIR, WHOLE_RING])

matmuls = shipped(
    "matmuls",
    axes={
        **OP,
        "shape,out_features": [((1, 1, 32, 128), 256), ((2, 1, 200, 256), 328), ((1, 1, 512, 128), 1280)],
        "minimal_config": [
            "auto",
            minimal_config(2, 2, 2, "4x4", subblock_h=2, subblock_w=2),
            minimal_config(3, 4, 1, "8x7"),
        ],
        "buffer": ["dram", "l1"],
    },
    cases=on_each(LINES_AND_RINGS, *PRECISIONS),
)

low_ranks = shipped("low_ranks", axes={**OP, "shape": [(64,)]}, cases=[PAIR], rules=refused("rank"))

longest_groups = shipped("longest_groups", axes={**OP, "shape": [(1, 1, 32, 64)]}, cases=LONGEST_GROUPS)

negative = shipped(
    "negative",
    axes={
        **OP,
        "shape": [(1, 1, 64, 64)],
        "minimal_config": [minimal_config(3, 1, 1, "2x4", subblock_h=2), minimal_config(1, 4, 1, "2x4")],
    },
    cases=[PAIR],
    rules=refused("subblock|K_block_size"),
)

bandwidth = shipped(
    "bandwidth",
    axes={**OP, **TIMED_GROUPS, "out_features": [2048], "shape": [(1, 1, 32 * 2**power, 512) for power in range(8)]},
)
