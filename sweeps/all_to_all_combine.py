"""Suites for all_to_all_combine. The shape is local experts, batch, sequence, hidden.

docs/suites.md explains the declarations. The machine's rules and ttnn's known failures apply by themselves.
"""

from _common_axes import (
    BOTH_AXES,
    BUFFERS,
    LINE_OF_FOUR,
    LINKS,
    LONGEST_GROUPS,
    PAIR,
    REPEATS,
    RING_OF_EIGHT,
    ROUTINGS,
    SQUARES,
    TIMED_GROUPS,
    TOKENS,
    WHOLE_RING,
    on_each,
    refused,
    refuses_low_ranks,
    shipped,
)

OP = {"op": ["all_to_all_combine"]}

smoke = shipped(
    "smoke",
    axes={**OP, **TOKENS},
    cases=[
        PAIR | {"shape": (2, 4, 3, 64), "reuse_buffers": True},
        LINE_OF_FOUR | {"shape": (3, 20, 2, 96), "routing": "skewed", "top_k": 3},
        # A token is longer than a packet.
        WHOLE_RING | {"shape": (2, 24, 1, 4160), "routing": "empty"},
    ],
)

paths = shipped(
    "paths",
    axes={**OP, **TOKENS},
    cases=[
        *on_each([*SQUARES, PAIR], {"shape": (3, 6, 2, 96), "top_k": 3}),
        # The second link's tokens do not begin at the first.
        WHOLE_RING | {"shape": (2, 24, 1, 64), "num_links": 2},
    ],
)

routings = shipped(
    "routings",
    axes={
        **OP,
        **TOKENS,
        **BOTH_AXES,
        "num_links": LINKS,
        "routing": ROUTINGS,
        "shape,top_k": [((2, 8, 1, 32), 2), ((8, 16, 2, 7168), 8), ((3, 40, 7, 200), 1)],
        **BUFFERS,
        **REPEATS,
    },
)

low_ranks = refuses_low_ranks({**OP, **TOKENS})

longest_groups = shipped("longest_groups", axes={**OP, **TOKENS, "shape": [(2, 32, 2, 64)]}, cases=LONGEST_GROUPS)

negative = shipped(
    "negative",
    axes={**OP, "mesh": ["1x2"], "shape": [(2, 4, 2, 64)]},
    cases=[{"layout": "tile"}, {"layout": "row_major", "dtype": "float32"}],
    rules=refused("row major|bfloat16"),
)

# Issue 47108 of tenstorrent/tt-metal: a second call into the same buffers gave zeros.
regressions = shipped(
    "regressions",
    axes={
        **OP,
        **TOKENS,
        "shape": [(8, 16, 2, 7168)],
        "top_k": [8],
        "iterations": [3],
        "reuse_buffers": [True],
        "burst": [1, 2],
    },
    cases=[PAIR, RING_OF_EIGHT, {"mesh": "2x4", "cluster_axis": 1, "topology": "line"}],
)

bandwidth = shipped(
    "bandwidth", axes={**OP, **TOKENS, **TIMED_GROUPS, "shape": [(2, 8 * 2**power, 1, 7168) for power in range(8)]}
)
