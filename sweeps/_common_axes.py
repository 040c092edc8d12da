"""Axes that the modules of several collectives have in common."""

from typing import Any

from cclsweep import filling, grids, must_reject, with_flips
from cclsweep.ccl.machines import Machine

# The last is two lines of four at once.
GROUPS: dict[str, Any] = {
    "mesh,cluster_axis,topology": [
        ("1x2", "none", "line"),
        ("1x4", "none", "line"),
        ("1x8", "none", "line"),
        ("1x8", "none", "ring"),
        ("2x4", 1, "line"),
    ]
}
SMOKE_GROUPS: dict[str, Any] = {"mesh,topology": [("1x2", "line"), ("1x8", "ring")]}
LINKS = ["auto", 1, 2]
# Block floats exist only as tiles.
FORMATS: dict[str, Any] = {
    "layout,dtype": [
        *(("tile", dtype) for dtype in ("bfloat16", "bfloat8_b", "float32")),
        *(("row_major", dtype) for dtype in ("bfloat16", "float32")),
    ]
}
BUFFERS: dict[str, Any] = {"buffer": ["dram", "l1"], "out_buffer": ["dram", "l1"]}
SHARDED: dict[str, Any] = {
    "memory_layout": ["width", "height", "block"],
    "orientation": ["row", "col"],
    "shard_grid": [*grids([(1, 1), (4, 2), (8, 4), (3, 5)]), *grids([(2, 4), (7, 1)], offsets=[(1, 2)])],
    "shard_shape": with_flips([(32, 32), (32, 96), (64, 256)]),
    "dtype": ["bfloat16", "bfloat8_b"],
    "shape": filling,
}
WIDTH_SHARDED = {"memory_layout": "width", "shard_shape": (32, 32)}

# Cores that a Wormhole lacks and a Blackhole has. There this is an ordinary case, which must work.
_BEYOND_EIGHT_COLUMNS = "6,0-9,0"

# Tensors that cannot exist, whatever the op.
IMPOSSIBLE: list[dict[str, Any]] = [
    {"shape": (1, 1, 32, 128), **WIDTH_SHARDED, "shard_grid": _BEYOND_EIGHT_COLUMNS},
    {"shape": (1, 1, 32, 128), **WIDTH_SHARDED, "shard_grid": "12,0-15,0"},  # off every chip in x
    {"shape": (1, 1, 32, 128), **WIDTH_SHARDED, "shard_grid": "0,10-0,13"},  # and in y
    {"shape": (1, 1, 32, 256), **WIDTH_SHARDED, "shard_grid": "0,0-1,0"},  # too few cores
    {"shape": (1, 1, 64, 64), **WIDTH_SHARDED, "shard_grid": "0,0-1,0"},  # shards short of the height
    {"shape": (1, 1, 32, 96), **WIDTH_SHARDED, "shard_shape": (32, 48), "shard_grid": "0,0-1,0"},  # split tiles
    {"shape": (1, 1, 1024, 1024), **WIDTH_SHARDED, "shard_shape": (1024, 1024), "shard_grid": "0,0-0,0"},  # over L1
    *({"shape": (1, 1, 32, 64), "layout": "row_major", "dtype": dtype} for dtype in ("bfloat8_b", "bfloat4_b")),
]
DIMS_OUT_OF_RANGE: list[dict[str, Any]] = [{"shape": (1, 1, 64, 64), "dim": dim} for dim in (4, -5)]


def _is_impossible_on(machine: Machine, shard_grid: str | None) -> bool:
    return shard_grid != _BEYOND_EIGHT_COLUMNS or machine.cores[0] < 10


# A refusal counts only if it is about the tensor or the call.
REFUSALS = [
    must_reject(
        "a shard cannot be larger than L1", when=lambda shard_shape: shard_shape == (1024, 1024), matching="L1"
    ),
    must_reject(
        "this tensor or call cannot exist",
        when=_is_impossible_on,
        matching=r"(?i)^error: .*(shard|tile|dim|index|receiver)",
    ),
]
