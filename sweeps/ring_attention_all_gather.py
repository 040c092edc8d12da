"""Suites for ring_attention_all_gather, which gathers keys and values. A shape is batch, heads, tokens and head size.

docs/suites.md explains the declarations. The machine's rules and ttnn's known failures apply by themselves.
"""

from _common_axes import (
    BOTH_AXES,
    BUFFERS,
    LINE_OF_FOUR,
    LONGEST_GROUPS,
    PAIR,
    REPEATS,
    RING_OF_EIGHT,
    TIMED_GROUPS,
    WHOLE_RING,
    WIDTH_SHARDED,
    refused,
    refuses_low_ranks,
    shipped,
)

OP = {"op": ["ring_attention_all_gather"]}
TOKENS = {**OP, "dim": [2]}
SLIDING = {"api": "sliding", "dtype": "bfloat8_b"}

smoke = shipped(
    "smoke",
    axes=OP,
    cases=[
        PAIR | {"shape": (2, 1, 64, 96), "dim": 3, "num_links": 2, "dtype": "bfloat8_b"},
        LINE_OF_FOUR | {"shape": (1, 3, 96, 32), "dim": 2},
        WHOLE_RING | {"shape": (1, 2, 96, 32), "dim": 2, "dtype": "float32"},
        LINE_OF_FOUR | SLIDING | {"shape": (1, 1, 256, 32), "dim": 2, "num_links": 1},
    ],
)

interleaved = shipped(
    "interleaved",
    axes={
        **OP,
        **BOTH_AXES,
        **BUFFERS,
        "num_links": [1, 2],
        "dtype": ["bfloat16", "bfloat8_b", "float32"],
        "shape,dim": [((2, 3, 96, 160), 2), ((2, 3, 96, 160), 3), ((1, 5, 768, 128), 2)],
    },
)

# Sliding attention takes only groups of four or eight. Two chips gather the same cache.
sliding = shipped(
    "sliding",
    axes={**TOKENS, "shape": [(1, 1, 256, 64), (1, 2, 512, 128)], "num_links": [1, 2]},
    cases=[
        PAIR,
        LINE_OF_FOUR | SLIDING,
        RING_OF_EIGHT | SLIDING,
        {"mesh": "2x4", "cluster_axis": 1, "topology": "line"} | SLIDING,
        {"mesh": "8x4", "cluster_axis": 0, "topology": "ring"} | SLIDING,
    ],
)

between_calls = shipped(
    "between_calls",
    axes={**TOKENS, **REPEATS, "shape": [(1, 2, 64, 64)]},
    cases=[PAIR, RING_OF_EIGHT, PAIR | {"sub_device": "0,0-7,5"}],
)

low_ranks = refuses_low_ranks({**OP, "mesh": ["1x2"], "topology": ["line"]})

longest_groups = shipped("longest_groups", axes={**TOKENS, "shape": [(1, 2, 64, 64)]}, cases=LONGEST_GROUPS)

negative = shipped(
    "negative",
    axes={**OP, "mesh": ["1x2"], "topology": ["line"], "shape": [(1, 1, 32, 64)]},
    cases=[{"layout": "row_major"}, {**WIDTH_SHARDED, "shard_grid": "0,0-1,0"}],
    rules=refused("tiled|layout|sharded"),
)

bandwidth = shipped(
    "bandwidth", axes={**TOKENS, **TIMED_GROUPS, "shape": [(1, 5, 32 * 2**step, 128) for step in range(8)]}
)
