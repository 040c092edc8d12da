"""Suites for slice_reshard, which shares out a slice of the frames again. `output_dim_shape` counts the whole group's.

docs/suites.md explains the declarations. The machine's rules and ttnn's known failures apply by themselves.
"""

from _common_axes import (
    BUFFERS,
    LINE_OF_FOUR,
    LONGEST_LINES,
    PAIR,
    REPEATS,
    STICKS,
    WIDTH_SHARDED,
    refused,
    refuses_low_ranks,
    shipped,
)

OP = {"op": ["slice_reshard"], **STICKS}
# Each is a mesh, its axis, and the frames that its devices end with together: one fewer each than 12, and one more.
SLICES = [
    (mesh, axis, frames * devices)
    for mesh, axis, devices in [
        ("1x2", "none", 2),
        ("1x4", "none", 4),
        ("1x8", "none", 8),
        ("2x4", 0, 2),
        ("2x4", 1, 4),
    ]
    for frames in (11, 12, 13)
]

smoke = shipped(
    "smoke",
    axes=OP,
    cases=[
        PAIR | {"shape": (3, 2, 3, 32), "output_dim_offset": 1},
        # The first chips take frames from the next, and the last from the one before.
        LINE_OF_FOUR | {"shape": (5, 2, 3, 32), "output_dim_offset": 2, "output_dim_shape": 16},
        # The slice ends in four frames of zeros.
        LINE_OF_FOUR | {"shape": (4, 1, 5, 64), "output_dim_shape": 20, "num_links": 2},
    ],
)

interleaved = shipped(
    "interleaved",
    axes={
        **OP,
        **BUFFERS,
        "mesh,cluster_axis,output_dim_shape": SLICES,
        "output_dim_offset": [0, 2],
        "num_links": [1, 2],
        "shape,dtype": [((12, 3, 5, 256), "bfloat16"), ((12, 1, 7, 96), "float32")],
    },
)

between_calls = shipped(
    "between_calls", axes={**OP, **REPEATS, "mesh": ["1x2", "1x4"], "shape": [(4, 2, 3, 64)], "output_dim_offset": [1]}
)

low_ranks = refuses_low_ranks({**OP, "mesh": ["1x2"]})

longest_groups = shipped(
    "longest_groups", axes={**OP, "shape": [(3, 2, 3, 32)], "output_dim_offset": [1, 2]}, cases=LONGEST_LINES
)

negative = shipped(
    "negative",
    axes={"op": ["slice_reshard"], "mesh": ["1x2"], "shape": [(2, 1, 32, 64)]},
    cases=[
        {"layout": "tile"},
        {"layout": "row_major", "output_dim_shape": 3},
        {"layout": "row_major", **WIDTH_SHARDED, "shard_shape": (64, 32), "shard_grid": "0,0-1,0"},
    ],
    rules=refused("layout|divisible|divide|sharded"),
)

bandwidth = shipped(
    "bandwidth",
    axes={
        **OP,
        "mesh": ["1x2", "1x8"],
        "output_dim_offset": [2],
        "shape": [(12, 2**step, 53, 512) for step in range(7)],
    },
)
