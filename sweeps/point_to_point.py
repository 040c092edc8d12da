"""Suites for point_to_point. `sender` and `receiver` are positions in the group.

docs/suites.md explains the declarations. The machine's rules and ttnn's known failures apply by themselves.
"""

from itertools import product

from _common_axes import (
    BOTH_AXES,
    FEW_GROUPS,
    FORMATS,
    GROUPS,
    IMPOSSIBLE,
    LINE_OF_FOUR,
    LONGEST_GROUPS,
    LOW_RANK_SHAPES,
    PAIR,
    REFUSALS,
    REPEATS,
    RING_OF_EIGHT,
    SET_UPS,
    SHARDED,
    TIMED_GROUPS,
    WHOLE_RING,
    Case,
    doubling,
    on_each,
    shipped,
)

OP = {"op": ["point_to_point"]}
# End to end both ways, to a neighbour, and to itself.
ROUTES = {**OP, **GROUPS, "sender,receiver": [(0, -1), (-1, 0), (0, 1), (1, 1)]}

smoke = shipped(
    "smoke",
    axes=OP,
    cases=[
        *on_each(
            [PAIR, RING_OF_EIGHT],
            {"shape": (1, 1, 32, 64)},
            {"shape": (2, 13, 64), "layout": "row_major", "dtype": "float32"},
            {"shape": (1, 1, 64, 96), "dtype": "bfloat8_b", "buffer": "l1", "sender": 1, "receiver": 0},
        ),
        # It goes backwards through a chip, with a last packet that is not full.
        LINE_OF_FOUR | {"shape": (1, 3, 32, 160), "sender": 3, "receiver": 1, "reuse_buffers": True},
        # A row is longer than a packet.
        WHOLE_RING | {"shape": (1, 3, 4160), "layout": "row_major"},
    ],
)

interleaved = shipped(
    "interleaved",
    axes={
        **ROUTES,
        **BOTH_AXES,
        **FORMATS,
        "buffer": ["dram", "l1"],
        "shape": [(1, 1, 32, 32), (2, 3, 64, 1024), (1, 5, 40, 136), (1, 96), (1, 1, 3, 7)],
    },
)

sharded = shipped("sharded", axes={**ROUTES, **SHARDED})

low_ranks = shipped("low_ranks", axes={**OP, **LOW_RANK_SHAPES}, cases=FEW_GROUPS)

longest_groups = shipped(
    "longest_groups",
    axes={**OP, "shape": [(1, 1, 32, 64)], "sender,receiver": [(0, -1), (-1, 0)]},
    cases=LONGEST_GROUPS,
)

negative = shipped(
    "negative",
    axes={**OP, "mesh": ["1x2"]},
    cases=[*IMPOSSIBLE, {"shape": (1, 1, 32, 32), "receiver": 5}],
    rules=REFUSALS,
)

BOTH_WAYS_ALONG_EACH_AXIS: list[Case] = [
    {
        "shape": (1, 1, 32, width),
        "mesh": "2x4",
        "cluster_axis": axis,
        "topology": "line",
        "sender": sender,
        "receiver": 1 - sender,
    }
    for width, axis, sender in product((32, 64), (1, 0), (0, 1))
]

# The numbers are issues of tenstorrent/tt-metal. The first two repeat on this op what broke others.
regressions = shipped(
    "regressions",
    axes=OP,
    cases=[
        {"shape": (1, 1, 32, 256), "iterations": 8, "reuse_buffers": True},  # 47108, 8257
        {"shape": (1, 1, 13, 32), "layout": "row_major"},  # 5396
        # 45422, under --keep-cache: between the rows it was right alone, and wrong after other cases
        *BOTH_WAYS_ALONG_EACH_AXIS,
    ],
)

between_calls = shipped(
    "between_calls",
    axes={**OP, **REPEATS, "shape": [(1, 1, 32, 256)], "sender,receiver": [(0, -1), (1, 0)]},
    cases=[set_up for set_up in SET_UPS if "sub_device" not in set_up],
)

bandwidth = shipped("bandwidth", axes={**OP, **TIMED_GROUPS, "shape": doubling((1, 1, 32, 32))})
