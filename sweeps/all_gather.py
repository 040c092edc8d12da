"""Suites for all_gather and line_all_gather, in which each device gets all the tensors joined along `dim`.

docs/suites.md explains the declarations. The machine's rules and ttnn's known failures apply by themselves.
"""

from collections.abc import Iterator
from itertools import product

from _common_axes import (
    ANY_ROW,
    DATA,
    DIMS_OUT_OF_RANGE,
    FEW_GROUPS,
    IMPOSSIBLE,
    LONGEST_GROUPS,
    LOW_RANKS,
    MAPPERS,
    ND_SHARDS,
    ODD_SHAPES,
    PACKETS,
    REFUSALS,
    REPEATS,
    SET_UPS,
    TUNINGS,
    TWO_RECTANGLES,
    WIDTH_SHARDED,
    Axes,
    Case,
    doubling,
    on_each,
    shipped,
)

from cclsweep import filling, grids, primes, quarantine, with_flips

Shape = tuple[int, ...]

OPS = ["all_gather", "line_all_gather"]
# ttnn.all_gather ignores a link count, so counts are swept through all_gather_async alone.
CALLS = [("public", "auto"), ("async", 1), ("async", 2)]
# The last is two lines of four at once.
GROUPS = [("1x2", "none"), ("1x3", "none"), ("1x4", "none"), ("1x8", "none"), ("2x4", 1)]
ACROSS: Axes = {"op": OPS, "mesh,cluster_axis": GROUPS, "api,num_links": CALLS, "dim": range(4)}
TILE_DTYPES = ["bfloat16", "bfloat8_b"]

# Sizes are x by y. Every size from 1 to 8 appears in each direction.
GRIDS = [
    *grids([(1, 1), (2, 2), (8, 1), (1, 8), (8, 4), (8, 8), (3, 5), (5, 3), (7, 6), (6, 7)]),
    *grids([(4, 2), (3, 3)], offsets=[(1, 0), (0, 1), (3, 5)]),
]
SHARDING: Axes = {
    "memory_layout": ["width", "height", "block"],
    "orientation": ["row", "col"],
    "shard_grid": GRIDS,
}


def stacked(
    memory_layout: str, shard_grid: str, shard_shape: Shape, orientation: str, tile_rows: int
) -> Iterator[Shape]:
    """Yields the tensor that fills the grid: flat, and then with its rows folded into W and Z, if they divide."""
    flat = filling(memory_layout, shard_grid, shard_shape, orientation)
    yield flat
    *_, height, width = flat
    for w, z in [(2, 3), (2, 2), (1, 3), (2, 1), (1, 5)]:
        if height % (w * z * tile_rows) == 0:
            yield w, z, height // (w * z), width
            return


def tiled(memory_layout: str, shard_grid: str, shard_shape: Shape, orientation: str) -> Iterator[Shape]:
    return stacked(memory_layout, shard_grid, shard_shape, orientation, tile_rows=32)


def in_rows(memory_layout: str, shard_grid: str, shard_shape: Shape, orientation: str) -> Iterator[Shape]:
    return stacked(memory_layout, shard_grid, shard_shape, orientation, tile_rows=1)


sharded = shipped(
    "sharded",
    axes={
        **ACROSS,
        **SHARDING,
        "layout": ["tile"],
        "dtype": TILE_DTYPES,
        "shard_shape": with_flips([(32, 32), (32, 64), (32, 96), (32, 160), (64, 96), (32, 224), (128, 128)]),
        "shape": tiled,
    },
)

sharded_row_major = shipped(
    "sharded_row_major",
    axes={
        **ACROSS,
        **SHARDING,
        "layout": ["row_major"],
        "dtype": ["bfloat16"],
        "shard_shape": with_flips([(1, 32), (3, 64), (16, 96), (32, 32), (64, 160)]),
        "shape": in_rows,
    },
)

INNER = [32, 64, 96, 256, 512, 1024]
SMALL = range(1, 5)
LARGE = primes(5, 127)
INTERLEAVING: Axes = {
    "buffer": ["dram", "l1"],
    "memory_layout": ["interleaved", "single_bank"],
    # Helper axes: they build the shape. Every small pair, then each prime as W and as Z, then both large.
    "outer": [
        *product(SMALL, SMALL),
        *with_flips((prime, 1) for prime in LARGE),
        *with_flips([(5, 7), (31, 61), (127, 127)]),
    ],
    "inner": [*zip(INNER, INNER, strict=True), *zip(INNER, reversed(INNER), strict=True)],
    "shape": lambda outer, inner: (*outer, *inner),
}

interleaved = shipped("interleaved", axes={**ACROSS, **INTERLEAVING, "layout": ["tile"], "dtype": TILE_DTYPES})

interleaved_row_major = shipped(
    "interleaved_row_major", axes={**ACROSS, **INTERLEAVING, "layout": ["row_major"], "dtype": ["bfloat16"]}
)

padded_tiles = shipped(
    "padded_tiles",
    axes={
        **ACROSS,
        "dtype": [*TILE_DTYPES, "float32"],
        "buffer": ["dram", "l1"],
        "shape": [
            *((1, 2, 32, x) for x in (1, 31, 33, 130)),
            *((2, 1, y, 64) for y in (1, 17, 33, 100)),
            (1, 1, 1, 1),
            (1, 3, 31, 33),
            (2, 2, 50, 70),
        ],
    },
)


def short_of_filling(memory_layout: str, shard_grid: str, shard_shape: Shape, orientation: str, short_by: str) -> Shape:
    """Returns the tensor that fills the grid, less a tile or a shard along each side that is cut into shards."""
    *_, height, width = filling(memory_layout, shard_grid, shard_shape, orientation)
    rows, columns = shard_shape if short_by == "a shard" else (32, 32)
    if memory_layout != "width":
        height -= rows
    if memory_layout != "height":
        width -= columns
    return 1, 1, height, width


padded_shards = shipped(
    "padded_shards",
    axes={
        **ACROSS,
        **SHARDING,
        "shard_grid": grids([(2, 2), (3, 2), (5, 3), (8, 4)]),
        "shard_shape": with_flips([(64, 64), (64, 96)]),
        "short_by": ["a tile", "a shard"],
        "dtype": TILE_DTYPES,
        "shape": short_of_filling,
    },
)

# The op gives the topology.
OWN_SET_UPS: list[Case] = [set_up | {"topology": None} for set_up in SET_UPS if set_up["topology"] != "auto"]

nd_shards = shipped(
    "nd_shards",
    axes={
        "op": OPS,
        **ANY_ROW,
        "api": ["public", "async"],
        "memory_layout": ["nd"],
        "out_memory_layout": ["nd", "interleaved"],
    },
    cases=ND_SHARDS,
)

small_tiles = shipped(
    "small_tiles",
    axes={"op": OPS, **ANY_ROW, "dtype": TILE_DTYPES},
    cases=[
        *on_each([{"api": "public"}, {"api": "async"}], {"tile": (16, 32), "shape": (1, 2, 48, 96)}),  # 14866
        {"tile": (16, 32), "shape": (1, 1, 16, 128), **WIDTH_SHARDED, "shard_shape": (16, 32), "shard_grid": "0,0-3,0"},
        {"tile": (16, 16), "shape": (2, 3, 48, 80), "dim": 2},
        {"tile": (32, 16), "shape": (2, 3, 32, 48), "dim": 1},
        {"tile": (1, 32), "shape": (1, 1, 3, 160), "dim": 2},
    ],
)

between_calls = shipped(
    "between_calls",
    axes={
        "op": OPS,
        "api": ["public", "async"],
        **REPEATS,
        "shape": [(1, 1, 32, 256)],
        "layout": ["tile", "row_major"],
    },
    cases=on_each(OWN_SET_UPS, {}, {**WIDTH_SHARDED, "shard_grid": "0,0-7,0"}),
)

# 46982
second_queue = shipped(
    "second_queue",
    axes={"op": ["all_gather"], **ANY_ROW, "queue": [1], "api": ["public", "async"], "shape": [(1, 1, 64, 96)]},
    cases=[{"burst": 4}, {"trace": True}],
)

unusual = shipped(
    "unusual",
    axes={
        "op": OPS,
        "mesh": ["1x2", "1x8"],
        "api": ["public", "async"],
        "dim": [0, -1],
        "data": DATA,
        "dtype": ["bfloat16", "bfloat8_b", "float32", "uint16", "uint8"],
    },
    cases=[*({"shape": shape} for shape in ODD_SHAPES), TWO_RECTANGLES],
)

mesh_mappers = shipped("mesh_mappers", axes={"op": ["line_all_gather"], **MAPPERS})

tuning = shipped(
    "tuning",
    axes={
        "op": OPS,
        "mesh,num_links": [("1x2", 1), ("1x2", 2), ("1x8", 1)],
        **TUNINGS,
        "shape": [(1, 1, 32, 32), (3, 1, 512, 160), (1, 1, 32, 4096)],
        "dim": [0, 3],
    },
)

# Its 35 tiles leave the last packet part full.
packets = shipped("packets", axes={"op": ["all_gather"], **ANY_ROW, **PACKETS, "shape": [(1, 1, 160, 224)]})

# From 32 MiB to 4 GiB of bfloat16 on each device. Beyond --host-memory, a vector is `unsupported`.
large = shipped(
    "large",
    axes={
        "op": OPS,
        "mesh": ["1x2", "1x8"],
        "api": ["public", "async"],
        "dim": [0, 3],
        "dtype": TILE_DTYPES,
        "shape": [(w, 1, 4096, 4096) for w in (1, 4, 16, 40, 120)],
    },
)

bandwidth = shipped(
    "bandwidth",
    axes={
        "op": OPS,
        "mesh,num_links": [("1x2", 1), ("1x2", 2), ("1x8", 1)],
        "dim": [3],
        "shape": doubling((1, 1, 32, 32), steps=12),
    },
)

# The other fields, against each other.
options = shipped(
    "options",
    axes={
        "op": OPS,
        "mesh,cluster_axis,fabric": [
            ("1x2", "none", None),
            ("1x8", 1, None),
            ("2x4", 0, None),
            ("2x2", "none", None),
            ("1x8", "none", "1d_ring"),
            ("1x8", "none", "2d"),
        ],
        "api": ["public", "async"],
        "shape": [(64, 96), (2, 32, 64), (1, 2, 32, 32), (2, 1, 3, 32, 64)],
        "dim": [0, -2, -1],
        "dtype": [*TILE_DTYPES, "bfloat4_b", "float32", "int32", "uint32"],
        "out_buffer": ["dram", "l1"],
        "iterations,reuse_buffers,trace": [(1, False, False), (3, False, False), (3, True, False), (3, False, True)],
    },
    rules=[
        quarantine(
            "all_gather_async has hung the simulator on a 2D mesh with no cluster axis",
            when=lambda api, mesh, cluster_axis: api == "async" and mesh in ("2x2", "2x4") and cluster_axis == "none",
        )
    ],
)

models = shipped(
    "models",
    axes={"op": OPS, "api,num_links": CALLS[:2]},
    cases=[
        # tt-metal issue 18807
        {"mesh": "1x8", "shape": (1, 1, 32, 1024), "dim": 3, **WIDTH_SHARDED, "shard_grid": "0,0-7,3"},
        # 18808
        *({"mesh": "1x8", "shape": (1, 1, h, 4096), "dim": 1, "dtype": "bfloat8_b"} for h in (128, 1024, 8192, 32768)),
        # 12883
        {"mesh": "1x2", "shape": (1, 1, 64, 8192), "dim": 3},
    ],
)

# The numbers are issues of tenstorrent/tt-metal. Where a report gives no shape, a small one stands in.
regressions = shipped(
    "regressions",
    axes={"op": OPS},
    cases=[
        {"shape": (1, 1, 32, 32), **WIDTH_SHARDED, "shard_grid": "0,0-0,0"},  # 12053
        {"shape": (32, 1, 32, 4096), "dim": 2, "mesh": "1x2", "num_links": 1},  # 6088
        {"shape": (1, 1, 13, 32), "layout": "row_major"},  # 5396
        {"shape": (1, 1, 32, 256), "mesh": "1x2", "num_links": 2},  # 5396
        {"shape": (1, 1, 32, 128), **WIDTH_SHARDED, "shard_grid": "0,0-3,0", "iterations": 8},  # 8257
        {"shape": (1, 1, 32, 40)},  # 21964
        # 24430
        {
            "shape": (1, 1, 16384, 4),
            "dtype": "float32",
            "dim": 0,
            "mesh": "1x2",
            "memory_layout": "height",
            "shard_shape": (256, 32),
            "shard_grid": "0,0-7,7",
        },
        {"shape": (1, 1, 32, 128), "api": "async", "out_memory_layout": "width", "out_shard_grid": "0,0-7,0"},  # 26672
        {"shape": (1, 1, 30, 50), "api": "async", "dtype": "float32", "mesh": "1x8", "cluster_axis": 1},  # 24399
        {"shape": (1, 1, 32, 256), "trace": True, "iterations": 8},  # 48469
        {"shape": (1, 1, 32, 256), "mesh": "1x8", "num_links": 2},  # 43978: invalid here; `try --force` runs it
        {"shape": (1, 1, 32, 128), **WIDTH_SHARDED, "shard_grid": "0,0-3,0", "burst": 8},  # 8257, 57458
        {"shape": (1, 1, 32, 128), **WIDTH_SHARDED, "shard_grid": "0,0-3,0", "burst": 8, "api": "async"},
        # 40382, under --keep-cache: a gather, a replay, and the gather again
        {"shape": (1, 1, 32, 64), "layout": "row_major"},
        {"shape": (1, 1, 32, 64), "layout": "row_major", "trace": True},
        {"shape": (1, 1, 32, 64), "layout": "row_major", "iterations": 2, "burst": 2},
        {"shape": (2, 2, 16, 16), "mesh": "2x4", "cluster_axis": 1, "api": "async"},  # 47181
        # 29238, on Blackhole
        {
            "shape": (3, 1, 4096, 144),
            "dim": 3,
            "mesh": "1x4",
            "num_links": 2,
            "num_workers_per_link": 2,
            "chunks_per_sync": 10,
        },
        {"shape": (1, 1, 32, 32784), "dim": 3, "api": "async"},  # 29518
        {"shape": (1, 1, 32, 256), "mesh": "1x32", "fabric": "1d", "api": "async"},  # 27412, on a Galaxy
    ],
)


def of_either_op(groups: list[Case]) -> list[Case]:
    """Returns each group with the gather that has its topology."""
    return [group | {"op": "all_gather" if group["topology"] == "ring" else "line_all_gather"} for group in groups]


low_ranks = shipped("low_ranks", axes={"api": ["public", "async"], **LOW_RANKS}, cases=of_either_op(FEW_GROUPS))

longest_groups = shipped(
    "longest_groups",
    axes={"api": ["public", "async"], "shape": [(1, 1, 32, 64)], "dim": [0, 3]},
    cases=of_either_op(LONGEST_GROUPS),
)

negative = shipped(
    "negative",
    axes={"op": OPS, "mesh": ["1x2"], "api": ["public", "async"]},
    cases=[*IMPOSSIBLE, *DIMS_OUT_OF_RANGE],
    rules=REFUSALS,
)

# Llama's exact shapes have kernels of their own. With two links, the second starts inside one of the output's shards.
_LLAMA: Case = {"mesh": "1x4", "api": "async", "dim": 3, **WIDTH_SHARDED}
_AFTER_SILU: Case = {"shape": (1, 1, 32, 960), "shard_grid": "0,0-5,4", "out_shard_grid": "0,0-5,3"}

smoke = shipped(
    "smoke",
    axes={"op": OPS},
    cases=[
        *({"shape": (1, 1, 32, 64), "dim": dim} for dim in range(4)),
        {"shape": (1, 2, 64, 32), "dim": 2, "num_links": 1, "dtype": "bfloat8_b"},
        {"shape": (1, 1, 32, 64), "dim": 3, "dtype": "float32", "buffer": "l1"},
        {"shape": (1, 1, 13, 64), "dim": 3, "layout": "row_major"},
        {"shape": (1, 1, 30, 50), "dim": 2},
        {"shape": (1, 1, 32, 128), "dim": 3, **WIDTH_SHARDED, "shard_grid": "0,0-3,0"},
        *({"shape": (1, 1, 32, 64), "dim": 3, "mesh": "1x2", "num_links": links} for links in ("auto", 1, 2)),
        {
            "shape": (1, 1, 96, 32),
            "dim": 2,
            "mesh": "1x2",
            "memory_layout": "height",
            "shard_shape": (32, 32),
            "shard_grid": "1,1-1,3",
        },
        {
            "shape": (1, 1, 64, 96),
            "dim": 3,
            "mesh": "1x2",
            "memory_layout": "block",
            "shard_shape": (32, 32),
            "shard_grid": "0,0-2,1",
        },
        {"shape": (1, 1, 32, 64), "dim": 3, "mesh": "1x4"},
        # Every size differs from the others, and a slice has an odd number of tiles, so no two strides can be confused.
        *({"shape": (2, 3, 160, 224), "dim": dim, "api": "async"} for dim in range(4)),
        # With one worker there is no multiplexer.
        {"shape": (2, 3, 160, 224), "dim": 3, "num_workers_per_link": 1, "chunks_per_sync": 3, "burst": 2},
        {
            "shape": (1, 2, 32, 96),
            "dim": 3,
            "api": "async",
            "memory_layout": "width",
            "shard_shape": (64, 32),
            "shard_grid": "1,0-3,0",
        },
        # The public call multicasts a small tensor, and relays a large one from chip to chip.
        {"shape": (3, 1, 32, 160), "dim": 2},
        *({"shape": (2, 3, 160, 224), "dim": dim, "dtype": "bfloat8_b"} for dim in (1, 3)),
        # Many short rows are relayed too. Each is a page of the output, a part of one, or several.
        *({"shape": (3, 5, 7, 64), "dim": dim, "layout": "row_major"} for dim in (2, 3)),
        {
            "shape": (3, 5, 7, 64),
            "dim": 2,
            "layout": "row_major",
            "out_memory_layout": "width",
            "out_shard_grid": "0,0-1,0",
        },
        # A row is longer than a packet.
        {"shape": (1, 2, 3, 2336), "dim": 2, "dtype": "float32", "layout": "row_major"},
        _LLAMA | _AFTER_SILU | {"out_shard_shape": (32, 160)},
        # Under use_broadcast, two tiles share a packet, and a long row takes two.
        {"shape": (1, 3, 64, 128), "dim": 1, "use_broadcast": True},
        {"shape": (1, 1, 3, 4096), "dim": 2, "layout": "row_major", "use_broadcast": True},
    ],
)

paths = shipped(
    "paths",
    axes={"op": OPS},
    cases=[
        _LLAMA | {"shape": (1, 1, 32, 32), "shard_grid": "0,0-0,0"},
        # The first worker's x and y differ, so to confuse them signals the wrong core.
        _LLAMA | {"shape": (1, 1, 32, 32), "shard_grid": "1,0-1,0", "sub_device": "1,0-7,5"},
        *(_LLAMA | _AFTER_SILU | {"out_shard_shape": (32, 160), "num_links": links} for links in (1, 2)),
        # A worker's tiles begin within a row, and each half of them spans several.
        *({"shape": (2, 2, 352, 96), "dim": dim, "api": "async", "num_workers_per_link": 2} for dim in (2, 3)),
        # The composite's rows are longer than a packet.
        {"shape": (1, 1, 3, 2336), "dim": 2, "dtype": "float32", "layout": "row_major", "api": "async"},
    ],
)

by_broadcast = shipped(
    "by_broadcast",
    axes={
        "op": OPS,
        "mesh,cluster_axis": [*GROUPS, ("2x4", 0)],
        "use_broadcast": [True],
        "num_links": [1, 2],
        "buffer": ["dram", "l1"],
    },
    cases=[
        {"shape": (2, 3, 64, 96), "dim": 0},
        {"shape": (1, 1, 64, 64), "dim": 2, "burst": 2, "reuse_buffers": True},
        {"shape": (1, 1, 20, 96), "dim": 3, "dtype": "float32"},
        # The last tile of a link has a packet to itself.
        {"shape": (1, 1, 32, 96), "dim": 3},
        *({"shape": (1, 1, 8, width), "dim": 2, "layout": "row_major"} for width in (512, 1024, 6144)),
        {"shape": (1, 1, 32, 128), "dim": 3, **WIDTH_SHARDED, "shard_grid": "1,0-2,1"},
    ],
)
