"""Suites for neighbor_pad, which pads `dim` with the nearest slices of the neighbours' inputs.

A 2D mesh with no cluster axis is padded both ways. The shapes are those of a video: frames, height, width and channels.
docs/suites.md explains the declarations. The machine's rules and ttnn's known failures apply by themselves.
"""

from _common_axes import (
    BUFFERS,
    LINE_OF_FOUR,
    LINES,
    LONGEST_LINES,
    PAIR,
    REPEATS,
    STICKS,
    WIDTH_SHARDED,
    refused,
    shipped,
)

OP = {"op": ["neighbor_pad"], **STICKS}
MODES = {"padding_mode": ["zeros", "replicate"]}
SQUARE = {"mesh": "2x2", "shape": (1, 3, 4, 5, 32), "dim": 2}

smoke = shipped(
    "smoke",
    axes=OP,
    cases=[
        PAIR | {"shape": (2, 3, 5, 32), "dim": 2, "padding_mode": "replicate"},
        LINE_OF_FOUR | {"shape": (2, 3, 5, 32), "dim": 1, "padding": (2, 1)},
        # Frames are padded only before, as a causal convolution needs.
        LINE_OF_FOUR
        | {"shape": (3, 2, 5, 48), "dim": 0, "padding": (2, 0), "padding_mode": "replicate", "num_links": 2},
        SQUARE | {"padding": (1, 2, 2, 1)},
        SQUARE | {"padding_mode": "replicate", "num_links": 2, "reuse_buffers": True},
    ],
)

interleaved = shipped(
    "interleaved",
    axes={
        **OP,
        **LINES,
        **MODES,
        "num_links": [1, 2],
        "dtype,buffer": [("bfloat16", "dram"), ("float32", "l1")],
        "shape,dim": [((4, 6, 5, 96), 0), ((1, 3, 23, 20, 192), 2), ((1, 3, 23, 20, 192), 3)],
        "padding": [(1, 1), (2, 0), (1, 3)],
    },
)

both_axes = shipped(
    "both_axes",
    axes={
        **OP,
        **MODES,
        **BUFFERS,
        # Two chips in a row have no second axis, and pad the height alone.
        "mesh": ["1x2", "2x2", "2x4", "4x2", "8x4"],
        "num_links": [1, 2],
        # In the second, every stick of a row is in a corner.
        "shape": [(1, 3, 23, 20, 192), (2, 3, 2, 64)],
        "dim": [-3],
        "padding": [(1, 1), (2, 1)],
    },
)

between_calls = shipped(
    "between_calls", axes={**OP, **REPEATS, "mesh": ["1x2", "2x2", "2x4"], "shape": [(1, 3, 4, 5, 64)], "dim": [2]}
)

low_ranks = shipped(
    "low_ranks",
    axes={**OP, "mesh": ["1x2"], "shape,dim": [((8, 64), 0), ((1, 256), 0), ((3, 8, 64), 0), ((3, 8, 64), 1)]},
)

longest_groups = shipped(
    "longest_groups", axes={**OP, **MODES, "shape": [(2, 3, 4, 32)], "dim": [1]}, cases=LONGEST_LINES
)

negative = shipped(
    "negative",
    axes={"op": ["neighbor_pad"], "mesh": ["1x2"], "shape": [(1, 2, 32, 64)]},
    cases=[
        {"layout": "tile", "dim": 2},
        {"layout": "row_major", "dim": 3},
        {"layout": "row_major", "dim": 1, "padding": (3, 0)},
        {"layout": "row_major", "dim": 1, "num_links": 2},
        {"layout": "row_major", "dim": 2, **WIDTH_SHARDED, "shard_shape": (64, 32), "shard_grid": "0,0-1,0"},
    ],
    rules=refused("layout|last dim|padding|links|sharded"),
)

bandwidth = shipped(
    "bandwidth",
    axes={**OP, "mesh": ["1x2", "1x8", "2x4"], "dim": [2], "shape": [(1, 2**step, 46, 40, 192) for step in range(7)]},
)
