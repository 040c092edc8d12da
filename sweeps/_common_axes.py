"""These axes and rules are common to the modules of several collectives."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from cclsweep import Machine, Suite, filling, grids, invalid, must_reject, with_flips
from cclsweep.marks import bounds as paths
from cclsweep.space.rules import Rule

Case = dict[str, Any]


def _is_long_ring(topology: str, num_devices: int) -> bool:
    return topology == "ring" and num_devices > 2


def _as_a_line(why: str, *when: Any) -> Rule:
    return invalid(f"ttnn would run this ring as a line: {why}", when=[_is_long_ring, *when])


# `try` and your own suites run these, and credit them as lines. Here they would only repeat a line of the same suite.
_REAL_RINGS = [
    _as_a_line("a 2D mesh with no cluster axis has none", paths.spans_both_axes),
    _as_a_line(
        "the 2d fabric does not wrap an axis",
        lambda fabric, cluster_axis, placement: fabric == "2d" and cluster_axis != "none" and 1 not in placement.mesh,
    ),
    _as_a_line(
        "the public all-gather follows the fabric",
        lambda op, api, fabric: op in ("all_gather", "all_reduce") and api == "public" and fabric in ("1d", "2d"),
    ),
    _as_a_line(
        "a composite all_gather_async is always one",
        lambda op, api: (op, api) == ("all_gather", "async"),
        lambda source, dim: source.layout == "row_major" or paths.is_padded(source, dim),
    ),
    _as_a_line(
        "a composite all_reduce is always one",
        lambda op: op == "all_reduce",
        lambda source, num_devices: paths.all_reduce_scatter_dim(source, num_devices) is None,
    ),
]


def shipped(
    name: str, axes: Mapping[str, Any], cases: Iterable[Case] | None = None, rules: Sequence[Rule] = ()
) -> Suite:
    """Returns a suite in which each ring of more than two chips is a real one, or is marked with the reason."""
    return Suite(name, axes, [*rules, *_REAL_RINGS], cases=cases)


def on_each(groups: Iterable[Case], *cases: Case) -> list[Case]:
    """Returns each case on each group of chips."""
    return [group | case for group in groups for case in cases]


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
# These add four lines of two at once, down the columns.
BOTH_AXES: dict[str, Any] = {name: [*groups, ("2x4", 0, "line")] for name, groups in GROUPS.items()}
PAIR, RING_OF_EIGHT = {"mesh": "1x2", "topology": "line"}, {"mesh": "1x8", "topology": "ring"}
# A line of four has chips at its ends and within it. With no mesh, a ring goes through the whole machine.
LINE_OF_FOUR, WHOLE_RING = {"mesh": "1x4", "topology": "line"}, {"topology": "ring"}
# These suit an op that works on one row or one column.
ROWS_AND_COLUMNS: dict[str, Any] = {
    "mesh,cluster_axis,topology": [*GROUPS["mesh,cluster_axis,topology"][:4], ("1x4", 1, "line"), ("2x1", 0, "line")]
}
TOKENS: dict[str, Any] = {"layout": ["row_major"]}
ROUTINGS = ["even", "skewed", "empty"]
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

# Each of these is tried by itself, against every way of repeating a call.
SET_UPS: list[Case] = [
    *(PAIR, RING_OF_EIGHT, {"mesh": "1x8", "topology": "auto"}, PAIR | {"sub_device": "0,0-7,5"}),
    *({"mesh": "2x4", "cluster_axis": axis, "topology": "line"} for axis in (0, 1)),
    RING_OF_EIGHT | {"l1_small_size": 0},
    RING_OF_EIGHT | {"block": "2x4@0,0", "cluster_axis": 1},
    *({"mesh": "8x4", "cluster_axis": axis, "topology": "ring", "fabric": "2d_torus_xy"} for axis in (0, 1)),
]
REPEATS: dict[str, Any] = {"burst": [1, 8], "trace": [False, True], "reuse_buffers": [False, True]}
DATA = ["exact", "normal", "extreme"]
TUNINGS: dict[str, Any] = {
    "chunks_per_sync": ["auto", 1, 10],
    "num_workers_per_link": ["auto", 1, 2, 4],
    "num_buffers_per_channel": ["auto", 2],
}
# Among them are the least and the greatest rank, and a row of more than 65,535 bytes.
ODD_SHAPES = [(256,), (8, 1, 1, 2, 1, 1, 32, 256), (1, 1, 32, 33_024)]
TWO_RECTANGLES = {**WIDTH_SHARDED, "shard_grid": "1,0-3,1+5,0-5,1", "shape": (1, 1, 32, 256)}


def doubling(first: Sequence[int], steps: int = 10) -> list[tuple[int, ...]]:
    """Returns shapes for a `bandwidth` suite, each twice the last."""
    *outer, rows, columns = first
    return [(*outer, rows << step // 2, columns << step - step // 2) for step in range(steps)]


TIMED_GROUPS: dict[str, Any] = {"mesh,topology": [("1x2", "line"), ("1x8", "line"), ("1x8", "ring")]}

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
    {"shape": (1, 1, 32, 40), "layout": "row_major", "dtype": "bfloat8_b", **WIDTH_SHARDED, "shard_grid": "0,0-1,0"},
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


def refused(about: str) -> list[Rule]:
    """Returns the rule of a `negative` suite whose every case must be refused, with some words in the reason."""
    return [must_reject("the op cannot take these tensors", matching=rf"(?i)^error: .*({about})")]
