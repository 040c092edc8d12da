"""A finding covers the calls that its cause reaches, and not their neighbours."""

import doctest

import pytest

from cclsweep.cases.derived import case_of
from cclsweep.importers.spellings import read_case
from cclsweep.machines.machine import T3000
from cclsweep.marks import shard_order
from cclsweep.marks.collective import mark_of

NO_ROOM = "no-room-for-intermediates"
LINE = "mesh=1x2 topology=line"
HEIGHT = "memory_layout=height shard_shape=32,32 shard_grid=0,0-3,1"
WIDTH = "memory_layout=width shard_shape=256,32 shard_grid=0,0-0,0"
INTO_WIDTH = "out_memory_layout=width out_shard_grid=0,0-0,0"
EXPERTS = "mesh=2x2 cluster_axis=0 layout=row_major shape=3,6,2,96"
OVERRUN = "line-reduction-overruns-its-partial-sums"
MISREAD = "line-reduction-of-dim-0-misreads-shards"
SENDS_PAST = "point-to-point-overruns-its-intermediate"
CORNER = "multicast-round-a-corner"
ENDLESS = "broadcast-of-no-tiles-a-packet"
FUSED_FROM_SHARDS = "all_gather_matmul shape=1,1,32,512 memory_layout=width shard_shape=32,64 shard_grid=0,0-7,0"


def values_of(case):
    op, *pairs = case.split()
    return read_case({"op": op} | dict(pair.split("=") for pair in pairs))


@pytest.mark.parametrize(
    ("case", "findings"),
    [
        # These take 57% of L1. Only some implementations need as much again.
        (f"line_all_gather {LINE} shape=8,1024,1024 buffer=l1", []),
        (f"reduce_scatter {LINE} shape=16,1024,1024 buffer=l1 api=public", []),
        (f"reduce_scatter {LINE} shape=16,1024,1024 buffer=l1 api=async", [NO_ROOM]),
        (f"line_all_gather {LINE} shape=24,1024,1024 buffer=l1 out_buffer=dram", []),
        (f"line_all_gather {LINE} shape=24,1024,1024 buffer=l1 out_buffer=dram api=async layout=row_major", [NO_ROOM]),
        # Only a line's kernels misaddress shards, a composite's do not, and the mistake may cancel.
        (f"reduce_scatter mesh=1x8 topology=line shape=256,256 dim=1 {HEIGHT} shard_shape=32,256", []),
        (f"reduce_scatter mesh=1x8 topology=line shape=256,32 dim=0 {HEIGHT}", ["height-shards-in-wrong-core-order"]),
        (f"reduce_scatter mesh=1x8 topology=ring shape=256,32 dim=0 {HEIGHT}", []),
        (f"reduce_scatter {LINE} shape=256,32 dim=1 {HEIGHT}", []),
        (f"all_reduce {LINE} shape=256,32 {HEIGHT} api=public", ["height-shards-on-unused-cores"]),
        (f"all_reduce {LINE} shape=256,32 {HEIGHT} api=async", []),
        ("all_to_all mesh=1x8 shape=32,96", ["all-to-all-too-few-tiles-to-compile"]),
        ("all_to_all mesh=1x8 shape=32,128", ["all-to-all-rejoins-inside-a-tile"]),
        ("mesh_partition mesh=2x4 cluster_axis=1 shape=5376 dim=0", ["mesh-partition-cuts-padding-of-rank-1"]),
        ("mesh_partition mesh=1x2 shape=40", ["mesh-partition-cuts-padding-of-rank-1"]),
        ("mesh_partition mesh=2x4 cluster_axis=1 shape=5376 layout=row_major", []),
        ("mesh_partition mesh=2x4 cluster_axis=1 shape=1,5376", []),
        (FUSED_FROM_SHARDS, ["fused-gather-into-shards-runs-once"]),
        (f"{FUSED_FROM_SHARDS} reuse_buffers=true", ["fused-gather-refuses-its-shards"]),
        (f"{FUSED_FROM_SHARDS} out_memory_layout=block", ["fused-gather-no-block-shards"]),
        (f"{FUSED_FROM_SHARDS} out_memory_layout=block out_buffer=dram", ["fused-gather-no-dram-shards"]),
        (f"{FUSED_FROM_SHARDS} out_memory_layout=interleaved", []),
        (f"{FUSED_FROM_SHARDS} out_shard_shape=32,512", []),
        (f"{FUSED_FROM_SHARDS} mesh=1x2", ["fused-gather-refuses-two-chips"]),
        # Twice 16 rows are one tile, and twice 17 are two. A few tiles too many still lie in the 12 banks' shares.
        (f"reduce_scatter {LINE} shape=16,1024", [OVERRUN]),
        (f"reduce_scatter {LINE} shape=17,1024", []),
        (f"reduce_scatter {LINE} shape=40,512", [OVERRUN]),
        (f"reduce_scatter {LINE} shape=16,512", []),
        (f"reduce_scatter {LINE} shape=1,16,1024", []),
        (f"reduce_scatter {LINE} shape=16,1024 api=async", []),
        ("reduce_scatter mesh=1x8 topology=ring shape=16,1024", []),
        (f"all_reduce {LINE} shape=5376", [OVERRUN]),
        # Only a device with two neighbours reads its output.
        (f"reduce_scatter {LINE} shape=8,32,32 dim=0 {WIDTH}", [MISREAD]),
        (f"reduce_scatter {LINE} shape=1,8,32,32 dim=1 {WIDTH}", []),
        (f"reduce_scatter {LINE} shape=8,1,1,32,32 dim=0 {WIDTH}", []),
        (f"reduce_scatter mesh=1x8 topology=ring shape=8,32,32 dim=0 {WIDTH}", []),
        (f"reduce_scatter {LINE} shape=8,32,32 dim=0 {INTO_WIDTH}", []),
        (f"reduce_scatter mesh=1x4 topology=line shape=8,32,32 dim=0 {INTO_WIDTH}", [MISREAD]),
        (f"all_to_all {LINE} shape=128", ["all-to-all-cuts-padding-of-rank-1"]),
        ("all_to_all mesh=1x4 topology=line shape=128", ["all-to-all-of-rank-1-does-not-compile"]),
        (f"all_to_all {LINE} shape=1,128", []),
        (f"reduce_scatter {LINE} tile=16,32 shape=64,64 dim=0", ["reduction-of-small-tiles"]),
        (f"reduce_scatter {LINE} tile=16,32 shape=64,64 dim=1", []),
        (f"reduce_scatter {LINE} tile=32,16 shape=64,64 dim=1", ["reduction-of-small-tiles"]),
        (f"reduce_scatter {LINE} tile=16,32 shape=2,32,32 dim=0", []),
        (f"all_to_all {LINE} tile=16,32 shape=32,64 dim=0 concat_dim=1", ["all-to-all-halves-small-tiles"]),
        (f"all_to_all {LINE} tile=16,32 shape=64,64 dim=0 concat_dim=1", []),
        # A packet of one tile is dealt out as a tile is.
        (f"point_to_point {LINE} shape=32,64 buffer=l1", [SENDS_PAST]),
        (f"point_to_point {LINE} shape=32,64 buffer=l1 packet_bytes=2048", []),
        (f"point_to_point {LINE} shape=32,64 buffer=l1 dtype=float32", []),
        (f"point_to_point {LINE} shape=32,64 buffer=l1 dtype=float32 tile=16,32", [SENDS_PAST]),
        (f"all_to_all_combine {EXPERTS} topology=line fabric=2d", ["experts-write-1d-routes-on-2d"]),
        (f"all_to_all_combine {EXPERTS} topology=auto fabric=2d", []),
        (f"all_to_all_combine {EXPERTS} topology=line fabric=1d", []),
        ("point_to_point mesh=2x2 shape=1,8 layout=row_major receiver=1", ["point-to-point-writes-1d-routes-on-2d"]),
        ("point_to_point mesh=2x2 shape=1,8 layout=row_major receiver=0", []),
        ("point_to_point mesh=2x2 shape=1,8 layout=row_major receiver=3", ["point-to-point-row-and-column"]),
        # A ring of four is folded round two corners.
        ("all_gather_matmul mesh=1x4 shape=1,1,32,32", [CORNER]),
        ("all_gather_matmul mesh=1x8 shape=1,1,32,32", []),
        ("all_reduce mesh=1x4 topology=ring shape=32,128 api=async", [CORNER]),
        ("all_reduce mesh=1x4 topology=ring shape=32,128 api=public", []),
        (f"line_all_gather {LINE} shape=32,40 packet_bytes=1024", [ENDLESS]),
        (f"line_all_gather {LINE} shape=32,32 packet_bytes=1024", []),
        (f"all_reduce {LINE} shape=32,32 packet_bytes=1024", [ENDLESS]),
    ],
)
def test_a_call_is_within_just_these_findings(case, findings):
    assert [note.id or note.reason for note in mark_of(values_of(case), T3000).notes] == findings


def test_our_own_buffer_of_partial_sums_has_twice_the_inputs_tiles():
    case = case_of(values_of(f"reduce_scatter {LINE} shape=8,512 api=async reuse_buffers=true"), T3000)
    assert "ttnn.Shape([64, 512])" in case.persistent_statements()


def test_the_example_of_shard_order_is_true():
    failed, tried = doctest.testmod(shard_order)
    assert tried
    assert not failed
