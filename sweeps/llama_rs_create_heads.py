"""Suites for llama_rs_create_heads, in which each device of a row gets its own users' heads of the sum.

It has only Llama's sizes, so these vary where the tensors lie, and how the call is routed and repeated.
docs/suites.md explains the declarations. The machine's rules and ttnn's known failures apply by themselves.
"""

from _common_axes import LINE_OF_FOUR, LINKS, REPEATS, RING_OF_FOUR, on_each, refused, shipped

OP = {"op": ["llama_rs_create_heads"]}
QKV = {
    "shape": (1, 1, 32, 1280),
    "layout": "row_major",
    "memory_layout": "width",
    "shard_shape": (32, 64),
    "shard_grid": "0,0-4,3",
    "out_memory_layout": "height",
    # Each output's cores start or end inside a row, and the values' lie in both rectangles.
    "out_shard_grid": "1,0-3,6+5,0-6,6",
}
ROWS = [
    LINE_OF_FOUR,
    RING_OF_FOUR,
    {"mesh": "2x4", "cluster_axis": 1, "topology": "line"},
    {"mesh": "8x4", "cluster_axis": 1, "topology": "ring"},
]
# The op refuses it.
COLUMNS = {"mesh": "2x4", "cluster_axis": 0, "topology": "line"}

smoke = shipped(
    "smoke",
    axes=OP,
    cases=[LINE_OF_FOUR | QKV, RING_OF_FOUR | QKV | {"num_links": 1, "out_shard_grid": "0,0-7,2"}],
)

grids = shipped(
    "grids",
    axes={**OP, "num_links": [*LINKS, 3], "data": ["exact", "normal"]},
    cases=on_each(
        [*ROWS, COLUMNS],
        QKV,
        QKV | {"shard_grid": "1,0-2,4+5,0-6,4", "out_shard_grid": "2,1-6,5"},
        QKV | {"shard_grid": "2,2-7,5", "out_shard_grid": "0,0-7,2"},
    ),
)

between_calls = shipped(
    "between_calls", axes={**OP, **REPEATS, "sub_device": ["none", "0,0-7,6"]}, cases=on_each(ROWS[:2], QKV)
)

longest_groups = shipped("longest_groups", axes=OP, cases=on_each(ROWS, QKV))

low_ranks = shipped(
    "low_ranks",
    axes=OP,
    cases=[LINE_OF_FOUR | QKV | {"shape": (32, 1280)}],
    rules=refused("dim must be|number of shards|needs more shards"),
)

negative = shipped(
    "negative",
    axes=OP,
    cases=on_each(
        [LINE_OF_FOUR],
        QKV | {"dim": 2},
        QKV | {"memory_layout": "interleaved", "shard_shape": None, "shard_grid": None},
        QKV | {"out_shard_shape": (8, 128)},
    ),
    rules=refused("shard|dim must be"),
)

bandwidth = shipped("bandwidth", axes={**OP, "num_links": LINKS}, cases=on_each(ROWS[:2], QKV))
