"""Axes, cases and rules that the shipped modules share.

A dict of axes is spread into a suite's, as in `axes={**OP, **GROUPS}`. A case is a dict of fields, and is joined to
another with `|`, as in `PAIR | {"shape": (32, 64)}`. Every shipped suite is made by `shipped`.

An op's `paths` has a case for each branch of its kernels that `smoke` does not take. benchmarks/mutants.py finds those.
"""

from collections.abc import Iterable, Mapping, Sequence

from cclsweep import Machine, Suite, filling, grids, must_reject, with_flips
from cclsweep.marks.rings import REAL_RINGS
from cclsweep.space.formula import Value
from cclsweep.space.rules import Rule

Axes = dict[str, object]
Case = dict[str, Value]


def shipped(
    name: str, axes: Mapping[str, object], cases: Iterable[Case] | None = None, rules: Sequence[Rule] = ()
) -> Suite:
    """Returns a suite in which each ring of more than two chips is a real one, or is marked with the reason."""
    return Suite(name, axes, [*rules, *REAL_RINGS], cases=cases)


def on_each(groups: Iterable[Case], *cases: Case) -> list[Case]:
    """Returns each case on each group of chips."""
    return [group | case for group in groups for case in cases]


# Groups of chips.

_ROWS = [("1x2", "none", "line"), ("1x4", "none", "line"), ("1x8", "none", "line"), ("1x8", "none", "ring")]
_TWO_LINES_OF_FOUR = ("2x4", 1, "line")
_FOUR_LINES_OF_TWO = ("2x4", 0, "line")

GROUPS: Axes = {"mesh,cluster_axis,topology": [*_ROWS, _TWO_LINES_OF_FOUR]}
BOTH_AXES: Axes = {"mesh,cluster_axis,topology": [*_ROWS, _TWO_LINES_OF_FOUR, _FOUR_LINES_OF_TWO]}
# These suit an op that works on one row or one column.
ROWS_OR_COLUMNS = [*_ROWS, ("1x4", 1, "line"), ("2x1", 0, "line")]
TIMED_ROWS = [("1x2", "line"), ("1x8", "line"), ("1x8", "ring")]
TIMED_GROUPS: Axes = {"mesh,topology": TIMED_ROWS}
LINKS = ["auto", 1, 2]

PAIR: Case = {"mesh": "1x2", "topology": "line"}
RING_OF_EIGHT: Case = {"mesh": "1x8", "topology": "ring"}
# It has chips at its ends and within it.
LINE_OF_FOUR: Case = {"mesh": "1x4", "topology": "line"}
# Each group is a part of the mesh, so a device's number is not its place in its group.
SQUARES: list[Case] = [{"mesh": "2x2", "cluster_axis": axis, "topology": "line"} for axis in (0, 1)]
# It is for a machine that has a ring of four. Others would fold a row, and on this fabric that is quarantined.
RING_OF_FOUR: Case = {"mesh": "1x4", "topology": "ring", "fabric": "1d_ring"}
# With no mesh, a ring goes through the whole machine.
WHOLE_RING: Case = {"topology": "ring"}
WHOLE_LINE: Case = {"topology": "line"}
# On a Galaxy a line of every chip turns corners, which a 1D fabric may not do there. So it is tried on both fabrics.
_EVERY_CHIP: list[Case] = [WHOLE_LINE, WHOLE_LINE | {"fabric": "2d"}, WHOLE_RING]
# A Galaxy's longest ring with no corner. No other machine has this block.
GALAXY_COLUMN: Case = {"block": "8x1@0,0", "topology": "ring"}
# The whole machine as a row, or that column. Each machine can run one of them.
ANY_ROW: Axes = {"block": [None, GALAXY_COLUMN["block"]]}
# These suit an op that works on one row or one column.
LONGEST_ROWS: list[Case] = [*_EVERY_CHIP, GALAXY_COLUMN]
LONGEST_GROUPS: list[Case] = [
    *_EVERY_CHIP,
    *({"mesh": "8x4", "cluster_axis": 0, "topology": topology} for topology in ("line", "ring")),
]
# These suit `low_ranks` and `sharded_outer`, in which it is the tensor that is unusual.
FEW_GROUPS: list[Case] = [PAIR, WHOLE_RING, {"mesh": "2x4", "cluster_axis": 1, "topology": "line"}]


# Tensors.

# Block floats exist only as tiles.
FORMATS: Axes = {
    "layout,dtype": [
        ("tile", "bfloat16"),
        ("tile", "bfloat8_b"),
        ("tile", "float32"),
        ("row_major", "bfloat16"),
        ("row_major", "float32"),
    ]
}
BUFFERS: Axes = {"buffer": ["dram", "l1"], "out_buffer": ["dram", "l1"]}
SHARDED: Axes = {
    "memory_layout": ["width", "height", "block"],
    "orientation": ["row", "col"],
    "shard_grid": [*grids([(1, 1), (4, 2), (8, 4), (3, 5)]), *grids([(2, 4), (7, 1)], offsets=[(1, 2)])],
    "shard_shape": with_flips([(32, 32), (32, 96), (64, 256)]),
    "dtype": ["bfloat16", "bfloat8_b"],
    "shape": filling,
}
WIDTH_SHARDED: Case = {"memory_layout": "width", "shard_shape": (32, 32)}
TWO_RECTANGLES: Case = {**WIDTH_SHARDED, "shard_grid": "1,0-3,1+5,0-5,1", "shape": (1, 1, 32, 256)}
# No width, height or block shards lie as the first three do. The last is a model's cache, in the banks of DRAM.
ND_SHARDS: list[Case] = [
    {"shape": (2, 3, 64, 512), "shard_shape": (2, 1, 32, 64), "shard_grid": "0,0-2,0", "dim": 3},
    {"shape": (8, 3, 96, 96), "shard_shape": (2, 64, 64), "shard_grid": "1,0-2,1", "orientation": "col", "dim": 0},
    {"shape": (3, 4, 512), "shard_shape": (2, 2, 16), "shard_grid": "0,0-1,1", "layout": "row_major", "dim": 2},
    {"shape": (1, 1, 256, 576), "shard_shape": (1, 1, 32, 576), "shard_grid": "0,0-6,0", "buffer": "dram", "dim": 2},
]
# The least and the greatest rank, and a row of more than 65,535 bytes.
ODD_SHAPES = [(256,), (8, 1, 1, 2, 1, 1, 32, 256), (1, 1, 32, 33_024)]
# 5376 is from issue 48303 of tenstorrent/tt-metal. The last has a single row, and the rest divide into whole tiles.
LOW_RANKS: Axes = {
    "shape,dim": [((5376,), 0), ((256, 256), 0), ((256, 256), 1), ((1, 256), 1)],
    "layout": ["tile", "row_major"],
}
# The same, for an op that has no dim.
LOW_RANK_SHAPES: Axes = {"shape": [(5376,), (256, 256), (1, 256)], "layout": ["tile", "row_major"]}
# Each is sharded, and has several matrices. The first is from issue 51268.
OUTER_SHARDED: Axes = {
    "shape,dim,memory_layout,shard_shape,shard_grid": [
        ((8, 1, 256, 256), 0, "height", (256, 256), "0,0-7,0"),
        ((2, 8, 32, 64), 1, "height", (64, 64), "0,0-7,0"),
        ((8, 2, 32, 128), 0, "width", (512, 32), "0,0-3,0"),
        ((2, 8, 32, 64), 1, "block", (256, 32), "0,0-1,1"),
    ]
}
# Each kind of label that an input can have, on a row of chips and along each axis of a square.
MAPPERS: Axes = {
    "mesh,cluster_axis,topology": [("1x2", "none", "line"), ("2x2", 0, "line"), ("2x2", 1, "line")],
    "mesh_mapper": [3, "replicate", (2, 3), ("replicate", 3), (3, "replicate")],
    "shape": [(1, 2, 64, 128)],
}
DATA = ["exact", "normal", "extreme"]
# A fused op's matmul, as models set it up. The first is in float32.
MATMULS: list[Case] = [
    {"dtype": "float32", "weight_dtype": "bfloat16", "fp32_accumulate": True},  # 55223
    {"weight_dtype": "bfloat8_b", "math_fidelity": "hifi2", "packer_l1_acc": True},
    {"dtype": "bfloat8_b", "weight_dtype": "bfloat4_b", "math_fidelity": "lofi"},
]
MATMUL_CONFIGS: Axes = {
    "shape": [(1, 1, 192, 128)],
    "out_features": [1024],
    "matmul_config": [
        "auto",
        {"per_core_M": 1, "per_core_N": 4, "in0_block_w": 2, "out_subblock_w": 4},
        {"per_core_M": 2, "per_core_N": 8, "in0_block_w": 1, "out_subblock_h": 2, "out_subblock_w": 2},
    ],
}
# These are for the mixture-of-experts ops.
TOKENS: Axes = {"layout": ["row_major"]}
ROUTINGS = ["even", "skewed", "empty"]


def doubling(first: Sequence[int], steps: int = 10) -> list[tuple[int, ...]]:
    """Returns shapes for a `bandwidth` suite, each twice the last. The columns and the rows double in turn."""
    *outer, rows, columns = first
    shapes = []
    for step in range(steps):
        shapes.append((*outer, rows, columns))
        if step % 2 == 0:
            columns *= 2
        else:
            rows *= 2
    return shapes


# Ways to make a call.

REPEATS: Axes = {"burst": [1, 8], "trace": [False, True], "reuse_buffers": [False, True]}
# Each of these is tried by itself, against every way of repeating a call.
SET_UPS: list[Case] = [
    PAIR,
    RING_OF_EIGHT,
    {"mesh": "1x8", "topology": "auto"},
    PAIR | {"sub_device": "0,0-7,5"},
    {"mesh": "2x4", "cluster_axis": 0, "topology": "line"},
    {"mesh": "2x4", "cluster_axis": 1, "topology": "line"},
    RING_OF_EIGHT | {"l1_small_size": 0},
    RING_OF_EIGHT | {"block": "2x4@0,0", "cluster_axis": 1},
    {"mesh": "8x4", "cluster_axis": 0, "topology": "ring", "fabric": "2d_torus_xy"},
    {"mesh": "8x4", "cluster_axis": 1, "topology": "ring", "fabric": "2d_torus_xy"},
]
# One tile of bfloat16, and the most that a Wormhole takes. Each size needs a mesh of its own.
PACKETS: Axes = {"packet_bytes": [2048, 7616], "api": ["public", "async"], "dtype": ["bfloat16", "bfloat8_b"]}
TUNINGS: Axes = {
    "chunks_per_sync": ["auto", 1, 10],
    "num_workers_per_link": ["auto", 1, 2, 4],
    "num_buffers_per_channel": ["auto", 2],
}


# What `negative` suites must see refused.

# Cores that a Wormhole lacks and a Blackhole has. There this is an ordinary case, which must work.
_BEYOND_EIGHT_COLUMNS = "6,0-9,0"

# Tensors that cannot exist, whatever the op.
IMPOSSIBLE: list[Case] = [
    {"shape": (1, 1, 32, 128), **WIDTH_SHARDED, "shard_grid": _BEYOND_EIGHT_COLUMNS},
    {"shape": (1, 1, 32, 128), **WIDTH_SHARDED, "shard_grid": "12,0-15,0"},  # off every chip in x
    {"shape": (1, 1, 32, 128), **WIDTH_SHARDED, "shard_grid": "0,10-0,13"},  # and in y
    {"shape": (1, 1, 32, 256), **WIDTH_SHARDED, "shard_grid": "0,0-1,0"},  # too few cores
    {"shape": (1, 1, 64, 64), **WIDTH_SHARDED, "shard_grid": "0,0-1,0"},  # shards short of the height
    {"shape": (1, 1, 32, 96), **WIDTH_SHARDED, "shard_shape": (32, 48), "shard_grid": "0,0-1,0"},  # split tiles
    {"shape": (1, 1, 1024, 1024), **WIDTH_SHARDED, "shard_shape": (1024, 1024), "shard_grid": "0,0-0,0"},  # over L1
    # Block floats in rows.
    {"shape": (1, 1, 32, 64), "layout": "row_major", "dtype": "bfloat8_b"},
    {"shape": (1, 1, 32, 64), "layout": "row_major", "dtype": "bfloat4_b"},
    {"shape": (1, 1, 32, 40), "layout": "row_major", "dtype": "bfloat8_b", **WIDTH_SHARDED, "shard_grid": "0,0-1,0"},
]
DIMS_OUT_OF_RANGE: list[Case] = [{"shape": (1, 1, 64, 64), "dim": dim} for dim in (4, -5)]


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


def refuses_low_ranks(op: Mapping[str, object]) -> Suite:
    """Returns the suite `low_ranks` of an op that takes only rank 4."""
    return shipped(
        "low_ranks", axes={**op, "shape": [(64,), (32, 64)]}, rules=refused("rank|out of range|requires dim=3")
    )


def refused(about: str) -> list[Rule]:
    """Returns the rule of a `negative` suite whose every case must be refused, with some words in the reason."""
    # The emulator refuses in the words of our own rules, which need not be ttnn's.
    return [must_reject("the op cannot take these tensors", matching=rf"(?i)^error: .*({about}|the emulator refuses)")]


# For the ops that send to a neighbour, or that must be given an axis.

STICKS: Axes = {"layout": ["row_major"]}
LINES: Axes = {"mesh,cluster_axis": [("1x2", "none"), ("1x4", "none"), ("1x8", "none"), ("2x4", 0), ("2x4", 1)]}
LONGEST_LINES: list[Case] = [WHOLE_LINE, {"mesh": "8x4", "cluster_axis": 0, "topology": "line"}]
