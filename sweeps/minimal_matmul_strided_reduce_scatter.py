"""Suites for minimal_matmul_strided_reduce_scatter, which scatters each block of a product as the matmul finishes it.

docs/suites.md explains the declarations. The machine's rules and ttnn's known failures apply by themselves.
"""

from _common_axes import GALAXY_COLUMN, WHOLE_RING, on_each, refused, refuses_low_ranks, shipped
from _strided_axes import ANY_RING, LONGEST_RINGS, PRECISIONS, RINGS, minimal_config

OP = {"op": ["minimal_matmul_strided_reduce_scatter"]}

smoke = shipped("smoke", axes={**OP, "shape": [(1, 1, 96, 64)]}, cases=ANY_RING)

matmuls = shipped(
    "matmuls",
    axes={
        **OP,
        "shape,out_features": [((1, 1, 32, 32), 256), ((1, 1, 200, 136), 768), ((1, 1, 512, 256), 1280)],
        "minimal_config": [
            "auto",
            minimal_config(2, 2, 2, "8x4", subblock_h=2, subblock_w=2),
            minimal_config(3, 4, 1, "4x2"),
        ],
        "chunk_width_in_mm_blocks": [None, 1],
        "buffer,reuse_buffers": [("dram", False), ("l1", True)],
    },
    cases=on_each(RINGS, *PRECISIONS),
)

low_ranks = refuses_low_ranks(OP)

longest_groups = shipped(
    "longest_groups", axes={**OP, "shape": [(1, 1, 32, 64)], "out_features": [1024]}, cases=LONGEST_RINGS
)

negative = shipped(
    "negative",
    axes=OP,
    cases=on_each(ANY_RING, {"shape": (1, 1, 64, 64), "dim": 2}, {"shape": (2, 1, 32, 64)}),
    rules=refused("dim|batch|one matrix"),
)

# Issue 46181 of tenstorrent/tt-metal. On four Blackholes, the scatter read blocks that the matmul had not yet written.
# This is gpt-oss's projection of 1,024 tokens, less its bias. A race needs several tries, each with new data.
regressions = shipped(
    "regressions",
    axes={
        **OP,
        "out_features": [3072],
        "dtype": ["bfloat8_b"],
        "minimal_config": [minimal_config(4, 4, 6, "8x4", subblock_h=2, subblock_w=2)],
        "math_fidelity": ["lofi"],
        "fp32_accumulate": [True],
        "packer_l1_acc": [True],
        "chunk_width_in_mm_blocks": [2],
        "num_workers_per_link": [3],
        "iterations": [4],
    },
    cases=[WHOLE_RING | {"shape": (1, 1, 1024, 1024)}, GALAXY_COLUMN | {"shape": (1, 1, 1024, 512)}],
)

bandwidth = shipped(
    "bandwidth",
    axes={**OP, "out_features": [2048], "shape": [(1, 1, 32 * 2**power, 512) for power in range(8)]},
    cases=ANY_RING,
)
