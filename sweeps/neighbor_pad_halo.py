"""Suites for neighbor_pad_halo, which exchanges a video's halo along both axes of a mesh.

A shape is batch, frames, height, width and channels. docs/suites.md explains the declarations. The machine's rules and
ttnn's known failures apply by themselves.
"""

from _common_axes import REPEATS, STICKS, refused, shipped

OP = {"op": ["neighbor_pad_halo"], **STICKS}
SQUARE = {**OP, "mesh": ["2x2"]}
APIS = {"api": ["public", "scattered", "fused"]}
MODES = {"padding_mode": ["zeros", "replicate"]}
SMALL = (1, 2, 3, 5, 32)

smoke = shipped(
    "smoke",
    axes=SQUARE,
    cases=[
        {"shape": SMALL, "api": "scattered", "padding": (2, 2, 1, 1), "padding_mode": "replicate"},
        {"shape": SMALL, "api": "fused", "padding_mode": "replicate"},
        # It is large enough for ttnn to give each link several workers, behind a mux, along both axes.
        # On a Wormhole that is quarantined, so only a Blackhole runs those two kernels.
        {"shape": (1, 2, 9, 17, 256)},
    ],
)

interleaved = shipped(
    "interleaved",
    axes={
        **OP,
        **APIS,
        **MODES,
        "mesh": ["2x2", "2x4", "4x2"],
        "num_links": [1, 2],
        "shape,dtype": [((1, 4, 23, 16, 192), "bfloat16"), ((2, 2, 5, 3, 96), "float32")],
        "padding": [(1, 1), (2, 2), (1, 1, 2, 2)],
    },
)

between_calls = shipped("between_calls", axes={**SQUARE, **APIS, **MODES, **REPEATS, "shape": [SMALL]})

low_ranks = shipped(
    "low_ranks", axes={**SQUARE, "shape": [(64,), (32, 64), (2, 4, 4, 32)]}, rules=refused("5 dim|shape must")
)

longest_groups = shipped(
    "longest_groups", axes={**OP, **MODES, "mesh": ["2x2", "2x4", "4x2", "8x4", "4x8"], "shape": [SMALL]}
)

negative = shipped(
    "negative",
    axes={"op": ["neighbor_pad_halo"], "mesh": ["2x2"], "shape": [SMALL]},
    cases=[
        {"layout": "tile"},
        {"layout": "row_major", "dtype": "uint32"},
        {"layout": "row_major", "padding": (0, 0, 1, 1)},
    ],
    rules=refused("row.major|bfloat16 or float32|padding"),
)

bandwidth = shipped(
    "bandwidth", axes={**OP, **MODES, "mesh": ["2x2", "2x4"], "shape": [(1, 2**step, 46, 40, 192) for step in range(7)]}
)
