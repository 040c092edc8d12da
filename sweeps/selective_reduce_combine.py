"""Suites for selective_reduce_combine. The shape is experts_per_device times the group's tokens, hidden.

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
    Case,
    on_each,
    refused,
    shipped,
)

OP = {"op": ["selective_reduce_combine"], **TOKENS, "memory_layout": ["block"], "out_memory_layout": ["interleaved"]}


def answers(tokens: int, hidden: int, down: int = 2, across: int = 2, experts: int = 2) -> Case:
    """Returns the answers to a group's tokens, on so many cores down and across."""
    return {
        "shape": (experts * tokens, hidden),
        "shard_shape": (experts * tokens // down, hidden // across),
        "shard_grid": f"0,0-{across - 1},{down - 1}",
        "experts_per_device": experts,
    }


smoke = shipped(
    "smoke",
    axes=OP,
    cases=[
        PAIR | answers(6, 64) | {"reuse_buffers": True},
        LINE_OF_FOUR | answers(12, 96, down=4, across=1, experts=3) | {"routing": "skewed", "top_k": 3},
        WHOLE_RING | answers(32, 128) | {"routing": "empty", "out_buffer": "dram"},
        # Half of the chips send nothing above, so there the loss of one would not show.
        WHOLE_RING | answers(32, 128),
    ],
)

routings = shipped(
    "routings",
    axes={
        **OP,
        **BOTH_AXES,
        "num_links": ["auto", 1],
        "routing": ROUTINGS,
        "reuse_buffers,burst": [(False, 1), (True, 4)],
    },
    cases=[
        answers(8, 32, down=1) | {"top_k": 1},
        answers(24, 144, experts=5) | {"top_k": 4, "orientation": "col"},
        # GPT-OSS's and DeepSeek's.
        answers(128, 2880, down=4, across=3, experts=4) | {"top_k": 4, "out_buffer": "dram"},
        answers(64, 7168, down=4, across=4) | {"out_buffer": "dram"},
    ],
)

low_ranks = shipped("low_ranks", axes=OP, cases=on_each([PAIR, WHOLE_RING], answers(32, 64, experts=1) | {"top_k": 1}))

longest_groups = shipped("longest_groups", axes=OP, cases=on_each(LONGEST_GROUPS, answers(32, 64)))

negative = shipped(
    "negative", axes=OP, cases=[PAIR | answers(8, 7168, across=1)], rules=refused("cannot cover the token")
)

bandwidth = shipped(
    "bandwidth",
    axes={**OP, **TIMED_GROUPS, "out_buffer": ["dram"]},
    cases=[answers(2**power, 7168, down=4, across=4) for power in range(3, 9)],
)
