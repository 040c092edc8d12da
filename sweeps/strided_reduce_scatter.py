"""Suites for strided_reduce_scatter, which scatters a sum round a ring in the order of a matmul's blocks.

docs/suites.md explains the declarations. The machine's rules and ttnn's known failures apply by themselves.
"""

from _common_axes import doubling, on_each, refused, shipped
from _strided_axes import ANY_RING, LONGEST_RINGS, RINGS

OP = {"op": ["strided_reduce_scatter"]}

smoke = shipped("smoke", axes={**OP, "shape": [(2, 1, 96, 512)], "mm_cores_y": [2], "mm_block_wt": [2]}, cases=ANY_RING)

blocks = shipped(
    "blocks",
    axes={
        **OP,
        "shape": [(1, 1, 32, 256), (3, 1, 200, 768), (1, 1, 512, 1280)],
        "mm_cores_y,mm_block_ht,mm_block_wt": [(1, 1, 1), (4, 2, 2), (3, 4, 3)],
        "chunk_width_in_mm_blocks": [None, 1],
        "dtype,buffer": [("bfloat16", "dram"), ("bfloat8_b", "l1"), ("float32", "dram")],
        "reuse_buffers": [False, True],
    },
    cases=RINGS,
)

low_ranks = shipped("low_ranks", axes={**OP, "shape": [(256,), (32, 256)]}, cases=ANY_RING, rules=refused("rank|dim=3"))

longest_groups = shipped("longest_groups", axes={**OP, "shape": [(1, 1, 32, 1024)]}, cases=LONGEST_RINGS)

negative = shipped(
    "negative",
    axes=OP,
    cases=on_each(
        ANY_RING, {"shape": (1, 1, 256, 256), "dim": 2}, {"shape": (1, 2, 32, 256)}, {"shape": (1, 1, 32, 96)}
    ),
    rules=refused("dim|C=1|second size|tiles across"),
)

bandwidth = shipped(
    "bandwidth", axes={**OP, "shape": doubling((1, 1, 32, 256)), "mm_block_ht": [8], "mm_block_wt": [8]}, cases=ANY_RING
)
