"""Suites for strided_all_gather, which gathers the columns of a matrix in the order of a matmul's blocks.

docs/suites.md explains the declarations. The machine's rules and ttnn's known failures apply by themselves.
"""

from _common_axes import LONGEST_GROUPS, PAIR, TIMED_GROUPS, WHOLE_RING, doubling, on_each, refused, shipped
from _strided_axes import LINES_AND_RINGS

OP = {"op": ["strided_all_gather"]}
ONE_SHARD = {"buffer": "l1", "memory_layout": "width", "shard_shape": (32, 32), "shard_grid": "0,0-0,0"}

smoke = shipped(
    "smoke",
    axes={**OP, "shape": [(1, 1, 96, 128)], "mm_cores_y": [2], "mm_block_wt": [2]},
    cases=[PAIR, WHOLE_RING | {"num_workers_per_link": 1}],
)

blocks = shipped(
    "blocks",
    axes={
        **OP,
        "shape": [(1, 1, 32, 96), (1, 1, 200, 160), (1, 1, 512, 320)],
        # The last blocks divide none of the shapes, so some lie across two devices' columns.
        "mm_cores_y,mm_block_ht,mm_block_wt": [(1, 1, 1), (4, 4, 1), (1, 3, 3)],
        "dtype,buffer": [("bfloat16", "dram"), ("bfloat8_b", "l1"), ("float32", "dram")],
        "reuse_buffers": [False, True],
    },
    cases=LINES_AND_RINGS,
)

memories = shipped(
    "memories",
    axes={**OP, "shape": [(1, 1, 32, 32)]},
    cases=on_each(
        [PAIR],
        {"buffer": "l1", "out_buffer": "dram"},
        {"buffer": "dram", "out_buffer": "l1"},
        ONE_SHARD | {"out_memory_layout": "interleaved"},
        ONE_SHARD,
    ),
)

low_ranks = shipped(
    "low_ranks", axes={**OP, "shape": [(64,), (32, 64)]}, cases=[PAIR], rules=refused("rank|index|out of range")
)

longest_groups = shipped("longest_groups", axes={**OP, "shape": [(1, 1, 32, 64)]}, cases=LONGEST_GROUPS)

negative = shipped(
    "negative",
    axes={**OP, "mesh": ["1x2"], "shape": [(1, 1, 64, 64)], "dim": [4]},
    rules=refused("dim|index|out of range"),
)

bandwidth = shipped(
    "bandwidth", axes={**OP, **TIMED_GROUPS, "shape": doubling((1, 1, 32, 256)), "mm_block_ht": [8], "mm_block_wt": [8]}
)
