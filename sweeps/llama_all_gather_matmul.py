"""Suites for llama_all_gather_matmul, which gathers from four chips and multiplies by a weight in L1.

It needs ten rows of cores, which a T3000's chips lack. docs/suites.md explains the declarations.
"""

from _common_axes import LINE_OF_FOUR, MATMULS, REPEATS, RING_OF_FOUR, shipped

from cclsweep import Machine, must_reject

OP = {"op": ["llama_all_gather_matmul"], "memory_layout": ["width"]}
SMALL = {"shape": (1, 1, 32, 64), "shard_shape": (32, 32), "shard_grid": "1,0-2,0", "out_features": 128}
ON_SMALL = {name: [value] for name, value in SMALL.items()}
# The last shards of its input and of its output are not full.
UNEVEN = {"shape": (1, 1, 32, 160), "shard_shape": (32, 64), "shard_grid": "1,0-3,0", "out_features": 800}
UNEVEN |= {"out_shard_grid": "1,0-2,0+5,0-5,0"}
LLAMA = {"shape": (1, 1, 32, 896), "shard_shape": (32, 32), "shard_grid": "1,0-4,6", "out_features": 2048}
LLAMA |= {"out_shard_grid": "1,0-2,5+5,0-6,5", "dtype": "bfloat8_b"}
FOURS = [LINE_OF_FOUR, RING_OF_FOUR]


def _has_ten_rows(machine: Machine) -> bool:
    """Returns whether a call gets as far as ttnn's op. On a smaller chip, its buffer is refused first."""
    return machine.cores[1] >= 10


smoke = shipped(
    "smoke",
    axes=OP,
    cases=[RING_OF_FOUR | SMALL, LINE_OF_FOUR | SMALL, RING_OF_FOUR | UNEVEN | {"num_links": 2}],
)

matmuls = shipped(
    "matmuls",
    axes={
        **OP,
        "mesh,cluster_axis": [("1x4", 1), ("4x1", 0), ("8x4", 1), ("4x8", 0)],
        "topology": ["line", "ring"],
        "num_links": [1, 2],
    },
    cases=[
        LLAMA,
        SMALL | {"shape": (1, 1, 8, 64)},
        *(tensors | matmul for tensors in (SMALL, UNEVEN) for matmul in [{}, *MATMULS]),
    ],
)

repeats = shipped("repeats", axes={**OP, **ON_SMALL, **REPEATS}, cases=FOURS)

low_ranks = shipped(
    "low_ranks",
    axes={**OP, **ON_SMALL, "shape": [(64,), (32, 64)]},
    cases=FOURS,
    rules=[must_reject("it has no dim 3", when=_has_ten_rows, matching="Dimension input|rank 4")],
)

# Every group has four devices, so this has as many groups as there can be.
longest_groups = shipped(
    "longest_groups", axes={**OP, **ON_SMALL}, cases=[*FOURS, {"mesh": "8x4", "cluster_axis": 1, "topology": "ring"}]
)

negative = shipped(
    "negative",
    axes={**OP, **ON_SMALL, "shape": [(1, 1, 32, 48)]},
    cases=FOURS,
    rules=[must_reject("a row must be whole tiles", when=_has_ten_rows, matching="Dimension K|whole tiles")],
)

bandwidth = shipped(
    "bandwidth",
    axes={
        **OP,
        "shard_grid": ["1,0-2,1"],
        "shape,shard_shape": [((1, 1, 32, 4 * width), (32, width)) for width in (32, 64, 128, 256)],
    },
    cases=FOURS,
)
