"""Suites for llama_reduce_scatter, in which each device of a row gets its own columns of the sum.

docs/suites.md explains the declarations. The machine's rules and ttnn's known failures apply by themselves.
"""

from _common_axes import LINE_OF_FOUR, LINKS, PAIR, REPEATS, RING_OF_FOUR, SQUARES, on_each, refused, shipped

OP = {"op": ["llama_reduce_scatter"]}
ROWS = [
    PAIR,
    LINE_OF_FOUR,
    RING_OF_FOUR,
    {"mesh": "2x4", "cluster_axis": 1, "topology": "line"},
    {"mesh": "8x4", "cluster_axis": 1, "topology": "ring"},
]


def in_shards(width: int, shard_width: int, grid: str, out_grid: str) -> dict[str, object]:
    return {
        "shape": (1, 1, 32, width),
        "memory_layout": "width",
        "shard_shape": (32, shard_width),
        "shard_grid": grid,
        "out_shard_grid": out_grid,
    }


# On four devices, the workers are the output's cores, and so add straight into it.
SMALL = in_shards(512, 64, "0,0-7,0", "0,0-1,0")
# The last device's columns end in padding, and a packet starts inside a shard.
PADDED = in_shards(1184, 160, "0,0-7,0", "0,2-4,3") | {"dtype": "bfloat8_b"}
# After the first two matmuls of Llama's feed-forward.
LLAMAS = in_shards(3584, 160, "0,0-5,3", "1,0-5,5")

smoke = shipped(
    "smoke",
    axes=OP,
    cases=[PAIR | SMALL, LINE_OF_FOUR | SMALL, LINE_OF_FOUR | PADDED, RING_OF_FOUR | PADDED | {"num_links": 1}],
)

shards = shipped(
    "shards",
    axes={**OP, "num_links": LINKS, "dtype": ["bfloat16", "bfloat8_b"], "orientation": ["row", "col"]},
    cases=on_each(
        [*ROWS, *SQUARES],
        SMALL,
        LLAMAS,
        in_shards(384, 32, "1,1-4,3", "6,0-6,2"),
        in_shards(256, 32, "1,0-3,1+5,0-5,1", "0,0-1,0") | {"shape": (1, 1, 7, 256)},
    ),
)

between_calls = shipped(
    "between_calls", axes={**OP, **REPEATS, "sub_device": ["none", "0,0-7,5"]}, cases=on_each(ROWS[:3], SMALL)
)

longest_groups = shipped("longest_groups", axes={**OP, "dtype": ["bfloat8_b"]}, cases=on_each(ROWS, LLAMAS))

low_ranks = shipped(
    "low_ranks",
    axes=OP,
    cases=[PAIR | SMALL | {"shape": shape} for shape in [(512,), (32, 512)]],
    rules=refused("dim must be"),
)

negative = shipped(
    "negative",
    axes=OP,
    cases=[
        PAIR | SMALL | {"shape": (1, 1, 64, 512), "shard_shape": (64, 64)},
        PAIR | SMALL | {"out_memory_layout": "interleaved", "out_shard_grid": None},
        LINE_OF_FOUR | SMALL | {"mesh": "2x2", "cluster_axis": 0},
    ],
    rules=refused("shard|cluster_axis must be|along the rows"),
)

bandwidth = shipped(
    "bandwidth",
    axes={**OP, "dtype": ["bfloat8_b"]},
    cases=on_each(ROWS[:3], *(in_shards(256 * tiles, 32 * tiles, "0,0-7,0", "0,1-1,1") for tiles in (1, 2, 4, 8, 16))),
)
