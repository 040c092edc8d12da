"""A finding covers the calls that its cause reaches, and not their neighbours."""

import doctest

import pytest

from cclsweep.importers.spellings import read_case
from cclsweep.machines.machine import T3000
from cclsweep.marks import shard_order
from cclsweep.marks.collective import mark_of

NO_ROOM = "no-room-for-intermediates"
LINE = "mesh=1x2 topology=line"
HEIGHT = "memory_layout=height shard_shape=32,32 shard_grid=0,0-3,1"
FUSED_FROM_SHARDS = "all_gather_matmul shape=1,1,32,512 memory_layout=width shard_shape=32,64 shard_grid=0,0-7,0"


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
    ],
)
def test_a_call_is_within_just_these_findings(case, findings):
    op, *pairs = case.split()
    values = read_case({"op": op} | dict(pair.split("=") for pair in pairs))
    assert [note.id or note.reason for note in mark_of(values, T3000).notes] == findings


def test_the_example_of_shard_order_is_true():
    failed, tried = doctest.testmod(shard_order)
    assert tried
    assert not failed
