"""Suites for dit_fused_distributed_rmsnorm, a diffusion model's RMS norm of rows that are split across a group.

docs/suites.md explains the declarations. The machine's rules and ttnn's known failures apply by themselves.
"""

from _common_axes import (
    BOTH_AXES,
    LINKS,
    LONGEST_GROUPS,
    PAIR,
    REPEATS,
    RING_OF_FOUR,
    TIMED_GROUPS,
    WHOLE_RING,
    doubling,
    refused,
    refuses_low_ranks,
    shipped,
)

OP = {"op": ["dit_fused_distributed_rmsnorm"]}

smoke = shipped(
    "smoke",
    axes=OP,
    cases=[
        PAIR | {"shape": (1, 1, 32, 64)},
        # It has a writer of its own.
        PAIR | {"shape": (1, 1, 64, 128), "heads_per_device": 2, "per_head_norm": True},
        RING_OF_FOUR | {"shape": (1, 1, 160, 192), "heads_per_device": 2, "rope": True},
    ],
)

# Four rows of tiles get a core each, 72 take several rounds, and the widest row is streamed through L1.
interleaved = shipped(
    "interleaved",
    axes={
        **OP,
        **BOTH_AXES,
        "shape": [(1, 1, 40, 128), (1, 2, 64, 384), (1, 1, 2304, 128), (1, 1, 32, 5120)],
        "heads_per_device,rope": [(1, False), (4, False), (4, True)],
        "dtype,out_dtype": [("bfloat16", "bfloat16"), ("float32", "bfloat16")],
        "num_links": LINKS,
    },
)

repeats = shipped("repeats", axes={**OP, "shape": [(1, 1, 128, 64)], **REPEATS}, cases=[PAIR, WHOLE_RING])

low_ranks = refuses_low_ranks(OP)

longest_groups = shipped("longest_groups", axes={**OP, "shape": [(1, 1, 128, 64)]}, cases=LONGEST_GROUPS)

negative = shipped(
    "negative",
    axes={**OP, "mesh": ["1x2"]},
    cases=[
        {"shape": (2, 1, 32, 64)},
        {"shape": (1, 1, 32, 48)},
        {"shape": (1, 1, 32, 64), "dtype": "bfloat8_b"},
        {"shape": (1, 1, 32, 64), "layout": "row_major"},
        {"shape": (1, 1, 32, 64), "heads_per_device": 3},
        {"shape": (1, 1, 32, 64), "per_head_norm": True},
    ],
    rules=refused("dim|dtype|tile|heads"),
)

bandwidth = shipped("bandwidth", axes={**OP, **TIMED_GROUPS, "shape": doubling((1, 1, 128, 128), steps=9)})
