"""Suites for send, in which the first half of each group sends to the last half through a socket.

docs/suites.md explains the declarations. The machine's rules and ttnn's known failures apply by themselves.
"""

from _common_axes import (
    FORMATS,
    LINE_OF_FOUR,
    LOW_RANK_SHAPES,
    PAIR,
    REPEATS,
    SQUARES,
    TWO_RECTANGLES,
    WHOLE_LINE,
    Axes,
    doubling,
    on_each,
    refused,
    shipped,
)

OP = {"op": ["send"]}
SOCKETS: Axes = {"api,socket_buffer": [("async", "l1"), ("async", "dram"), ("direct", "l1")]}

smoke = shipped(
    "smoke",
    axes=OP,
    cases=[
        # The FIFO wraps round, and the last packet is not full.
        PAIR | {"shape": (1, 1, 96, 96), "fifo_bytes": 8192},
        # A row is longer than a packet.
        PAIR | {"shape": (3, 2400), "layout": "row_major", "socket_buffer": "dram"},
        PAIR | {"shape": (1, 3, 32, 288), "api": "direct", "buffer": "l1"},
    ],
)

interleaved = shipped(
    "interleaved",
    axes={**OP, **SOCKETS, **FORMATS, "buffer": ["dram", "l1"], "shape": [(2, 3, 64, 256), (1, 5, 40, 136), (3, 2500)]},
    cases=[PAIR, PAIR | {"num_links": 1}, PAIR | {"num_links": 2}, LINE_OF_FOUR | {"fabric": "2d"}, *SQUARES],
)

between_calls = shipped(
    "between_calls",
    axes={**OP, **SOCKETS, **REPEATS, "buffer": ["l1"], "fifo_bytes": [2048, 10240], "iterations": [3]},
    cases=on_each([PAIR], {"shape": (1, 1, 32, 224)}, TWO_RECTANGLES),
)

low_ranks = shipped("low_ranks", axes={**OP, **SOCKETS, **LOW_RANK_SHAPES, "buffer": ["l1"]}, cases=[PAIR])

longest_groups = shipped(
    "longest_groups",
    axes={**OP, **SOCKETS, "shape": [(1, 1, 32, 64)], "buffer": ["l1"]},
    cases=[WHOLE_LINE | {"fabric": "2d"}, {"mesh": "8x4", "cluster_axis": 0, "topology": "line", "fabric": "2d"}],
)

negative = shipped(
    "negative",
    axes={**OP, "mesh": ["1x2"], "shape": [(1, 1, 32, 64)]},
    cases=[{"fifo_bytes": 1024}, {"api": "direct", "socket_buffer": "dram", "buffer": "l1"}],
    rules=refused("fifo size|L1 socket"),
)

bandwidth = shipped(
    "bandwidth", axes={**OP, **SOCKETS, "shape": doubling((1, 1, 32, 32)), "buffer": ["dram", "l1"]}, cases=[PAIR]
)
