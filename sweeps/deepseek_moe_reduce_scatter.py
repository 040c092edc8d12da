"""Suites for deepseek_moe_reduce_scatter. The shape is one of a device's eight slices.

docs/suites.md explains the declarations. The machine's rules and ttnn's known failures apply by themselves.
"""

from _common_axes import REPEATS, RING_OF_EIGHT, Case, on_each, refused, shipped

OP = {"op": ["deepseek_moe_reduce_scatter"]}
RINGS: list[Case] = [
    RING_OF_EIGHT | {"cluster_axis": 1},
    {"mesh": "8x1", "cluster_axis": 0, "topology": "ring"},
    {"mesh": "8x4", "cluster_axis": 0, "topology": "ring"},
]


def slices(shards: int, tiles: int, grid: str = "0,0-7,0", rows: int = 32) -> Case:
    """Returns slices of so many shards, each so many tiles wide."""
    shape = (1, 1, rows, 32 * tiles * shards)
    return {"shape": shape, "memory_layout": "nd", "shard_shape": (1, 1, 32, 32 * tiles), "shard_grid": grid}


smoke = shipped(
    "smoke",
    axes=OP,
    cases=on_each(
        [RING_OF_EIGHT],
        slices(2, 4) | {"out_memory_layout": "interleaved"},
        # With one shard, the other direction's worker has no data.
        slices(1, 2, "3,2-3,2", rows=8) | {"dtype": "bfloat8_b"},
    ),
)

shards = shipped(
    "shards",
    axes={**OP, "dtype": ["bfloat16", "bfloat8_b"], "out_memory_layout": ["interleaved", "nd"], **REPEATS},
    cases=on_each(
        RINGS,
        slices(1, 6),
        slices(2, 2, "5,1-5,2") | {"orientation": "col"},
        slices(3, 2, "1,1-2,2") | {"num_links": 2},
        # DeepSeek's own.
        slices(7, 4) | {"num_links": 4},
    ),
)

low_ranks = shipped(
    "low_ranks",
    axes={**OP, "shape": [(32, 128), (1, 128)], "memory_layout": ["width"], "shard_shape": [(32, 64)]},
    cases=[RING_OF_EIGHT | {"shard_grid": "0,0-1,0"}],
)

longest_groups = shipped("longest_groups", axes=OP, cases=on_each(RINGS, slices(2, 2)))

negative = shipped(
    "negative",
    axes=OP,
    cases=on_each(
        [RING_OF_EIGHT],
        slices(2, 1),
        slices(2, 2, rows=64),
        slices(2, 2) | {"dtype": "float32"},
        slices(2, 2) | {"dim": 2},
        slices(4, 2) | {"num_links": 1},
        {"shape": (1, 1, 32, 128)},
    ),
    rules=refused("deepseek_moe_reduce_scatter (requires|only)"),
)

bandwidth = shipped("bandwidth", axes=OP, cases=[RING_OF_EIGHT | slices(2, 2**power) for power in range(1, 6)])
