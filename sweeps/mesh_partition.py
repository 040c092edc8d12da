"""Suites for mesh_partition, in which each device keeps one slice of its own tensor.

docs/suites.md explains the declarations. The machine's rules and ttnn's known failures apply by themselves.
"""

from _common_axes import (
    BUFFERS,
    DIMS_OUT_OF_RANGE,
    FEW_GROUPS,
    FORMATS,
    IMPOSSIBLE,
    LOW_RANKS,
    OUTER_SHARDED,
    REFUSALS,
    WHOLE_LINE,
    doubling,
    shipped,
)

OP = {"op": ["mesh_partition"]}

smoke = shipped(
    "smoke",
    axes=OP,
    cases=[
        {"mesh": "1x2", "shape": (1, 1, 32, 64)},
        # A slice is 5 tiles by 13, so that some core's share of it runs over the end of a row, and of a plane.
        {"mesh": "1x4", "shape": (2, 12, 160, 416), "dim": 1},
        {"mesh": "1x4", "shape": (2, 3, 640, 416), "dim": 2},
        {"mesh": "1x4", "shape": (2, 3, 160, 1664), "dim": 3},
        {"mesh": "1x4", "shape": (3, 20, 96), "dim": 1, "layout": "row_major"},
    ],
)

interleaved = shipped(
    "interleaved",
    axes={
        **OP,
        "mesh,cluster_axis": [("1x2", "none"), ("1x8", "none"), ("2x4", 0), ("2x4", 1), ("2x4", "none")],
        **FORMATS,
        **BUFFERS,
        "shape": [(8, 8, 256, 256), (1, 1, 32, 1024), (8, 24, 32, 96), (1, 8, 40, 136), (256, 512)],
        "dim": [0, 1, -2, -1],
    },
)

# It is always a line.
LINES = [group | {"topology": "line"} for group in FEW_GROUPS]

low_ranks = shipped("low_ranks", axes={**OP, **LOW_RANKS}, cases=LINES)

longest_groups = shipped(
    "longest_groups",
    axes={**OP, "shape,dim": [((1, 1, 32, 1024), 3), ((32, 1, 32, 32), 0)]},
    cases=[WHOLE_LINE, {"mesh": "8x4", "cluster_axis": 0}],
)

sharded_outer = shipped("sharded_outer", axes={**OP, **OUTER_SHARDED}, cases=LINES)

negative = shipped(
    "negative",
    axes={**OP, "mesh": ["1x2"]},
    cases=[*IMPOSSIBLE, *DIMS_OUT_OF_RANGE, {"shape": (3, 1, 32, 32), "dim": 0}],
    rules=REFUSALS,
)

# No public report names this op. Under --keep-cache, these repeat on it issue 33616 of tenstorrent/tt-metal.
regressions = shipped("regressions", axes={**OP, "mesh": ["1x2"], "dim": [1], "shape": [(128, 128), (1, 128, 128)]})

bandwidth = shipped("bandwidth", axes={**OP, "mesh": ["1x2", "1x8"], "shape": doubling((1, 1, 32, 256))})
