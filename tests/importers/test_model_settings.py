"""What a trace says of a call beyond its shapes and its route is carried over, so that it runs as the model's does."""

import io

import pytest

from cclsweep.importers.files import START_BYTES, read_trace
from cclsweep.importers.folding import fold
from cclsweep.machines.machine import T3000
from cclsweep.marks.collective import mark_of
from trace_files import cells, gather, layout, module, op, profile, rows, tensor, traced

SMALL = (1, 1, 32, 64)
WIDE = (1, 1, 32, 256)
ALONG_ROWS = {"dim": 3, "cluster_axis": 1, "ring_size": 4, "topology": "Topology::Linear"}


def read(text, mesh=None):
    file = io.BytesIO(text.encode())
    return fold(read_trace(file.read(START_BYTES), file)[1], mesh, T3000)


def only(text, *names, mesh=None):
    """Returns some fields of a trace's one case, which must be valid."""
    (case,) = read(text, mesh).cases.values()
    assert mark_of(case, T3000).kind != "invalid", mark_of(case, T3000).reason
    return [case.get(name) for name in names]


def scatter_in_mlir(settings):
    attributes = f"cluster_axis = 1 : ui32, compute_config = #ttnn.device_compute_kernel_config<{settings}>"
    return module(op("reduce_scatter", f"{attributes}, scatter_dim = 3 : si32", (WIDE, "plain"), (SMALL, "plain")))


def scatter_in_profile(config):
    return profile(rows("ReduceScatterDeviceOperation", [WIDE], [SMALL], compute_kernel_config=config, **ALONG_ROWS))


def scatter_in_tracer(config):
    return traced(("ttnn.reduce_scatter", {"arg0": tensor(*WIDE), "dim": 3, "compute_kernel_config": config}))


@pytest.mark.parametrize(
    ("text", "accumulates", "note"),
    [
        (scatter_in_mlir("math_fidelity = hifi4, fp32_dest_acc_en = true"), True, None),
        (scatter_in_mlir("math_fidelity = hifi4"), False, None),
        (scatter_in_profile("ComputeKernelConfig(math_fidelity=HiFi4;fp32_dest_acc_en=1;packer_l1_acc=0)"), True, None),
        (scatter_in_profile("std::nullopt"), None, None),
        (
            scatter_in_tracer({"math_fidelity": "MathFidelity.HiFi2", "fp32_dest_acc_en": False}),
            False,
            "math_fidelity is hifi4, and not the file's hifi2",
        ),
        (
            scatter_in_tracer({"type": "WormholeComputeKernelConfig", "repr": "<object at 0x7f>"}),
            None,
            "compute_kernel_config is left out, as no field says it",
        ),
    ],
    ids=range(6),
)
def test_a_reductions_compute_config_gives_fp32_accumulate(text, accumulates, note):
    assert only(text, "fp32_accumulate") == [accumulates]
    notes = [each for each in read(text).assumed if "fidelity" in each or "compute" in each]
    assert notes == ([note] if note else [])


@pytest.mark.parametrize(("recorded", "size"), [(7616, 7616), (4352, None)])
def test_the_size_of_packet_that_one_call_records_is_that_of_every_call(recorded, size):
    public = rows("AllGatherDeviceOperation", [SMALL], [WIDE], packet_size=recorded, **ALONG_ROWS)
    assert [case.get("packet_bytes") for case in read(profile(public, gather())).cases.values()] == [size, size]


def nd_config(layout, dealing="ROUND_ROBIN_1D"):
    grid = '[{"start":{"x":0;"y":0};"end":{"x":3;"y":0}}]'
    order = f'"orientation":"ShardOrientation::COL_MAJOR";"shard_distribution_strategy":"Strategy::{dealing}"'
    shards = f'nd_shard_spec={{"shard_shape":[1; 1; 32; 64];"grid":{grid};{order}}};created_with_nd_shard_spec=1'
    return f"MemoryConfig(memory_layout=TensorMemoryLayout::{layout};buffer_type=BufferType::DRAM;{shards})"


@pytest.mark.parametrize("called", ["ND_SHARDED", "HEIGHT_SHARDED"])
def test_nd_shards_are_read_whatever_ttnn_calls_their_layout(called):
    held = cells(SMALL, f"DRAM_{called}")
    maker = rows("Copy", [SMALL], [held], output_mem_config=nd_config(called))
    text = profile(maker, gather(held, output_mem_config=nd_config(called)))
    names = ("memory_layout", "shard_shape", "shard_grid", "orientation", "out_memory_layout", "out_shard_shape")
    assert only(text, *names) == ["nd", (1, 1, 32, 64), "0,0-3,0", "col", "nd", (1, 1, 32, 64)]


def test_nd_shards_that_are_dealt_otherwise_are_skipped_and_unrecorded_ones_are_made_up():
    model = read(profile(gather(), gather(output_mem_config=nd_config("ND_SHARDED", "GRID_2D"))))
    assert ["dealt as Strategy::GRID_2D" in reason for reason in model.skipped] == [True]
    text = profile(gather(cells((1, 1, 96, 64), "DRAM_ND_SHARDED"), (1, 1, 96, 256)))
    assert only(text, "memory_layout", "shard_shape", "shard_grid") == ["nd", (32, 64), "0,0-2,0"]


def test_small_tiles_are_read_from_mlir_and_from_a_profiles_padding():
    layouts = [
        layout("in", "1x1x!ttcore.tile<16x32, bf16>", "l1", "1x2", "<width_sharded>"),
        layout("out", "1x8x!ttcore.tile<16x32, bf16>"),
    ]
    call = op("all_gather", "all_gather_dim = 1 : si32, cluster_axis = 1 : ui32", ((16, 64), "in"), ((16, 256), "out"))
    assert only(module(call, layouts=layouts), "tile", "shard_shape") == [(16, 32), (16, 32)]
    text = profile(gather((1, 1, 40, 64), (1, 1, 40, 256)))
    assert only(text, "tile") == [None]
    assert only(text.replace("64[40]", "48[40]"), "tile") == [(16, 32)]


@pytest.mark.parametrize(("recorded", "queue"), [(1, 1), ({"type": "QueueId", "value": "QueueId(1)"}, 1), (0, None)])
def test_the_tracer_gives_the_queue(recorded, queue):
    assert only(traced(("ttnn.all_gather", {"arg0": tensor(*SMALL), "dim": 3, "queue_id": recorded})), "queue") == [
        queue
    ]


@pytest.mark.parametrize(
    ("placements", "mapper"),
    [
        ("['PlacementShard(2)', 'PlacementShard(1)']", "2,1"),
        (["PlacementReplicate", "PlacementShard(-1)"], "replicate,-1"),
        ("['PlacementShard(0)']", None),
        ("['PlacementShard(4)']", None),
    ],
)
def test_the_tracer_gives_the_mesh_mapper_unless_its_dim_has_gone(placements, mapper):
    source = tensor(*SMALL) | {"tensor_placement": {"mesh_device_shape": "[1, 8]", "placement": placements}}
    text = traced(("ttnn.all_gather", {"arg0": source, "dim": 3}))
    assert only(text, "mesh_mapper") == [mapper]
    assert any("placements are left out" in note for note in read(text).assumed) == ("(4)" in placements)


MATMUL_FIELDS = ("weight_dtype", "matmul_config", "math_fidelity", "fp32_accumulate", "packer_l1_acc")
SIZES = "per_core_M:1,per_core_N:2,in0_block_w:2,out_subblock_w:2"


def test_a_profile_gives_a_fused_ops_weight_and_configs():
    program = (
        "MatmulMultiCoreReuseMultiCastProgramConfig(compute_with_storage_grid_size=(x=8;y=4);in0_block_w=2;"
        "out_subblock_h=1;out_subblock_w=2;out_block_h=1;out_block_w=2;per_core_M=1;per_core_N=2;transpose_mcast=0;"
        "fused_activation=std::nullopt;fuse_batch=0)"
    )
    compute = "ComputeKernelConfig(math_fidelity=HiFi2;math_approx_mode=0;fp32_dest_acc_en=0;packer_l1_acc=1)"
    matmul = f"MatmulParams(program_config={program};bcast_batch=1;compute_kernel_config={compute};untilize_out=0)"
    inputs = [SMALL, cells((1, 1, 64, 512), dtype="BFLOAT8_B")]
    text = profile(rows("MatmulReduceScatterAsync", inputs, [(1, 1, 32, 512), SMALL], matmul_struct=matmul))
    assert only(text, *MATMUL_FIELDS, mesh="1x8") == ["bfloat8_b", SIZES, "hifi2", False, True]
    assert not [note for note in read(text, "1x8").assumed if "weight" in note or "config" in note]


@pytest.mark.parametrize(
    ("changes", "config"),
    [
        ({}, SIZES),
        ({"type": "MatmulMultiCoreReuseMultiCast1DProgramConfig"}, None),
        ({"transpose_mcast": True}, None),
        ({"fused_activation": {"op_type": 2}}, None),
    ],
)
def test_the_tracers_program_config_is_carried_over_or_said_not_to_be(changes, config):
    program = {"type": "MatmulMultiCoreReuseMultiCastProgramConfig", "per_core_M": 1, "per_core_N": 2, "in0_block_w": 2}
    program |= {"out_subblock_w": 2, "transpose_mcast": False, "fused_activation": None, "fuse_batch": True}
    arguments = {"arg0": tensor(*SMALL), "arg1": tensor(1, 1, 512, 256), "dim": 3, "program_config": program | changes}
    text = traced(("ttnn.experimental.all_gather_matmul_async", arguments))
    assert only(text, *MATMUL_FIELDS) == [None, config, None, None, None]
    assert any("program config is our own" in note for note in read(text).assumed) == (config is None)
