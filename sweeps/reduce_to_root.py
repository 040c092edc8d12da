"""Suites for reduce_to_root. The shape is that of the values. It needs two links, so a T3000 can run none of these.

docs/suites.md explains the declarations. The machine's rules and ttnn's known failures apply by themselves.
"""

from _common_axes import LINE_OF_FOUR, REPEATS, Case, on_each, refused, shipped

OP = {"op": ["reduce_to_root"]}
LINES: list[Case] = [LINE_OF_FOUR | {"cluster_axis": 1}, {"mesh": "4x1", "cluster_axis": 0, "topology": "line"}]


def values(tiles: int, grid: str = "0,0-1,3") -> Case:
    """Returns values with so many tiles on each of eight cores."""
    shards = {"memory_layout": "width", "shard_shape": (8, 32 * tiles), "shard_grid": grid}
    return {"shape": (8, 8 * 32 * tiles), "tile": (8, 32), **shards}


smoke = shipped(
    "smoke",
    axes=OP,
    cases=on_each([LINE_OF_FOUR], values(4), values(1, "0,2-7,2") | {"softmax_scale": 0.0722, "reuse_buffers": True}),
)

shards = shipped(
    "shards",
    axes={**OP, "softmax_scale": [1.0, 0.0722], **REPEATS},
    cases=on_each(LINES, values(2), values(3, "0,0-0,3+5,1-5,4"), values(6, "3,2-6,3") | {"orientation": "col"}),
)

low_ranks = shipped("low_ranks", axes=OP, cases=[LINE_OF_FOUR | values(2)])

longest_groups = shipped("longest_groups", axes=OP, cases=on_each(LINES, values(4) | {"shape": (1, 1, 8, 1024)}))

negative = shipped(
    "negative",
    axes=OP,
    cases=on_each([LINE_OF_FOUR], values(7), values(1) | {"layout": "row_major", "tile": (32, 32)}),
    rules=refused("maximum payload|TILE layout"),
)

bandwidth = shipped("bandwidth", axes=OP, cases=[LINE_OF_FOUR | values(tiles) for tiles in range(1, 7)])
