"""Suites for all_gather_concat, in which each device gets every user's heads, joined into one row.

It has only Llama's sizes and cores, so its vectors need a Wormhole Galaxy.
docs/suites.md explains the declarations. The machine's rules and ttnn's known failures apply by themselves.
"""

from _common_axes import LINE_OF_FOUR, LINKS, REPEATS, RING_OF_FOUR, on_each, refused, shipped

OP = {"op": ["all_gather_concat"]}
HEADS = {
    "shape": (1, 8, 8, 128),
    "dim": 1,
    "layout": "row_major",
    "memory_layout": "height",
    "shard_shape": (8, 128),
    "shard_grid": "1,0-3,1+1,2-2,2",
    "out_memory_layout": "width",
    "out_shard_shape": (32, 64),
    "out_shard_grid": "5,0-6,2+5,4-6,7+5,9-6,9",
}
# The cores of Llama's next matmul, in the order of its ring. The last eight get no shard.
_RING = "6,6 6,7 6,9 6,0 6,1 6,2 6,4 6,5 5,5 5,6 5,7 5,9 5,0 5,1 5,2 5,4 1,4 1,5 1,9 1,0 2,0 2,4 2,5 2,9"
LLAMAS = HEADS | {
    "shape": (1, 8, 32, 128),
    "shard_shape": (32, 128),
    "out_shard_grid": "+".join(f"{core}-{core}" for core in _RING.split()),
}
ROWS = [LINE_OF_FOUR, RING_OF_FOUR, {"mesh": "8x4", "cluster_axis": 1, "topology": "ring"}]
COLUMN = {"mesh": "4x1", "cluster_axis": 0, "topology": "line"}

smoke = shipped("smoke", axes=OP, cases=[LINE_OF_FOUR | HEADS, RING_OF_FOUR | LLAMAS | {"num_links": 1}])

routes = shipped(
    "routes",
    axes={**OP, "num_links": [*LINKS, 3], **REPEATS},
    cases=on_each([*ROWS, COLUMN], HEADS, LLAMAS),
)

longest_groups = shipped("longest_groups", axes=OP, cases=on_each(ROWS, LLAMAS))

# These have an output that any chip has the cores for.
_ANYWHERE = LINE_OF_FOUR | HEADS | {"out_shard_grid": "0,0-7,1"}

low_ranks = shipped(
    "low_ranks",
    axes=OP,
    cases=[_ANYWHERE | {"shape": (64, 128)}],
    rules=refused("shape must be|out of range"),
)

negative = shipped(
    "negative",
    axes=OP,
    cases=[_ANYWHERE | {"shard_grid": "0,0-3,0+0,2-3,2"}, _ANYWHERE | {"shape": (1, 4, 8, 128)}],
    rules=refused("core ranges|height shards on|shape"),
)

bandwidth = shipped("bandwidth", axes={**OP, "num_links": LINKS}, cases=on_each(ROWS[:2], LLAMAS))
