"""The strided ops, those fused with a minimal matmul, and all_to_all_async: their answers, marks and imports."""

import io
from random import Random

import numpy as np
import pytest

from cclsweep.cases.derived import Resolved, case_of
from cclsweep.cases.registry import current
from cclsweep.errors import SweepError
from cclsweep.explore.fuzz import draw_cases
from cclsweep.importers.files import START_BYTES, read_trace
from cclsweep.importers.folding import fold
from cclsweep.importers.spellings import read_case
from cclsweep.machines.machine import MACHINES, T3000
from cclsweep.marks.collective import mark_of
from cclsweep.ops.minimal_config import parse_minimal_config
from trace_files import profile, rows, tensor, traced

CONFIG = "M_block_size:4,K_block_size:2,N_block_size:6,subblock_w:2,grid:8x4"
RECORDED_CONFIG = (
    "MinimalMatmulConfig(M_block_size=4;K_block_size=2;N_block_size=6;subblock_h=1;subblock_w=2;"
    "compute_with_storage_grid_size=8-4)"
)
RING = {"ring_size": 8, "num_links": 1, "topology": "Topology::Ring"}
NARROW = (1, 1, 32, 64)
WIDE = (1, 1, 32, 512)
ONE_SHARD = "buffer=l1 memory_layout=width shard_shape=64,64 shard_grid=0,0-0,0"


def typed(text):
    op, *fields = text.split()
    return read_case({"op": op} | dict(field.split("=") for field in fields))


@pytest.mark.parametrize(
    ("text", "weights", "answer"),
    [
        ("strided_all_gather", None, [[1, 2], [3, -4]]),
        ("strided_reduce_scatter", None, [[-2]]),
        ("strided_all_gather_minimal_matmul out_features=1", [[0] * 4, [1, 10, 100, 1000]], [[1, 2], [3, -4], [-3679]]),
        ("all_gather_minimal_matmul out_features=1", [[0] * 4, [1, 10, 100, 1000]], [[-3679]]),
        (
            "minimal_matmul_strided_reduce_scatter out_features=2",
            [[1, 2, 3, 4], [10, 20, 30, 50]],
            [[-90, -140], [-130]],
        ),
    ],
)
def test_the_second_devices_answer_is_as_worked_by_hand(text, weights, answer):
    case = case_of(typed(f"{text} mesh=1x2 shape=1,1,1,2"), T3000)
    given = zip([[[1, 2], [3, -4]], weights], case.tensors.inputs, strict=False)
    inputs = [[np.reshape(values, spec.shape) for values in by_device] for by_device, spec in given]
    assert [piece.values.ravel().tolist() for piece in case.expected(inputs, [0, 1], position=1)] == answer


def imported(text):
    """Returns a trace's one case, which must be valid, and what was assumed."""
    file = io.BytesIO(text.encode())
    folded = fold(read_trace(file.read(START_BYTES), file)[1], "1x8", T3000)
    (case,) = folded.cases.values()
    assert mark_of(case, T3000).kind != "invalid", mark_of(case, T3000).reason
    return case, list(folded.assumed)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (
            rows("StridedAllGatherAsync", [NARROW], [WIDE], dim=3, mm_cores_y=4, mm_block_wt=2, **RING),
            {"op": "strided_all_gather", "mm_cores_y": 4, "mm_block_wt": 2},
        ),
        (
            rows(
                "StridedReduceScatterAsyncDeviceOperation", [WIDE], [WIDE, NARROW], chunk_width_in_mm_blocks=2, **RING
            ),
            {"op": "strided_reduce_scatter", "chunk_width_in_mm_blocks": 2},
        ),
        (
            rows(
                "StridedAllGatherMinimalMatmulAsync",
                [NARROW, (1, 1, 512, 96)],
                [WIDE, (1, 1, 32, 96)],
                strided_all_gather_async_struct="StridedAllGatherAsyncParams(dim=3;num_links=1;topology=Topology::Ring)",
                matmul_struct=f"MinimalMatmulParams(config={RECORDED_CONFIG};fused_activation=std::nullopt)",
            ),
            {"op": "strided_all_gather_minimal_matmul", "out_features": 96, "minimal_config": CONFIG},
        ),
        (
            rows(
                "MinimalMatmulStridedReduceScatterAsync",
                [NARROW, (1, 1, 64, 512)],
                [WIDE, WIDE, NARROW],
                matmul_struct=f"MinimalMatmulParams(config={RECORDED_CONFIG})",
                **RING,
            ),
            {"op": "minimal_matmul_strided_reduce_scatter", "out_features": 512, "minimal_config": CONFIG},
        ),
        (
            rows(
                "AllGatherMinimalMatmulAsyncOp",
                [NARROW, (1, 1, 512, 96), WIDE],
                [WIDE, (1, 1, 32, 96)],
                config=RECORDED_CONFIG,
                **RING,
            ),
            {"op": "all_gather_minimal_matmul", "out_features": 96, "minimal_config": CONFIG},
        ),
        (
            rows("AllToAllAsyncDeviceOperation", [WIDE], [(1, 1, 256, 64)], in_dim=2, out_dim=3, **RING),
            {"op": "all_to_all", "api": "buffered", "dim": 3, "concat_dim": 2},
        ),
    ],
    ids=range(6),
)
def test_a_profile_gives_the_call_and_its_blocks(call, expected):
    case, _ = imported(profile(call))
    assert {name: case.get(name) for name in expected} == expected


def test_the_tracer_may_record_only_a_buffer_to_work_in_and_what_no_field_says_is_noted():
    arguments = {"arg0": tensor(*NARROW), "arg1": tensor(1, 1, 512, 96), "persistent_output_buffer": tensor(*WIDE)}
    config = {"type": "MinimalMatmulConfig", "repr": RECORDED_CONFIG.replace("8-4", "(x=8,y=4)")}
    arguments |= {"config": config, "chunks": 1, "force_transpose": True, "fuse_swiglu": True}
    case, assumed = imported(traced(("ttnn.experimental.all_gather_minimal_matmul_async", arguments)))
    assert (case["out_features"], case["minimal_config"]) == (96, CONFIG)
    assert [note.split()[0] for note in assumed if "no field says" in note] == ["fuse_swiglu"]


@pytest.mark.parametrize("text", ["M_block_size:4,grid:8x4", f"{CONFIG},grid:2x2", CONFIG.replace("8x4", "8"), ""])
def test_a_bad_config_is_refused_with_an_example(text):
    with pytest.raises(SweepError, match="M_block_size:4,K_block_size:4"):
        parse_minimal_config(text)


def test_a_simulator_gets_fast_dispatch_for_the_op_that_needs_it():
    wants = [
        Resolved(typed(f"{op} shape=1,1,32,256"), T3000)["_wants_fast_dispatch"]
        for op in ("strided_all_gather", "strided_reduce_scatter")
    ]
    assert wants == [True, False]


@pytest.mark.parametrize("op", ["strided_all_gather", "strided_all_gather_minimal_matmul out_features=64"])
@pytest.mark.parametrize(
    ("memory", "faults"),
    [
        ("buffer=l1", set()),
        ("out_buffer=l1", {"reads-one-kind-of-memory"}),
        (f"{ONE_SHARD} out_memory_layout=interleaved", {"reads-one-kind-of-memory"}),
        (ONE_SHARD, {"reads-one-kind-of-memory", "writes-no-shards"}),
    ],
)
def test_a_strided_gather_is_known_to_compile_only_within_one_interleaved_memory(op, memory, faults):
    mark = mark_of(typed(f"{op} mesh=1x2 topology=line shape=1,1,64,64 {memory}"), T3000)
    assert {note.id.removeprefix("strided-gather-") for note in mark.notes} == faults


@pytest.mark.parametrize(
    ("case", "outside", "fault"),
    [
        (
            "strided_reduce_scatter shape=1,1,32,256 out_buffer=l1 out_memory_layout=width out_shard_grid=0,0-0,0",
            "out_memory_layout=interleaved out_shard_grid=none",
            "strided-scatter-writes-no-shards",
        ),
        (
            f"all_to_all_async dim=2 concat_dim=3 shape=1,1,256,256 {ONE_SHARD} memory_layout=block shard_shape=256,256 "
            "out_memory_layout=interleaved",
            "out_buffer=dram",
            "buffered-exchange-ignores-output-buffer",
        ),
        (
            f"all_reduce api=buffered mesh=1x2 shape=64,64 dtype=float32 {ONE_SHARD}",
            "fp32_accumulate=true",
            "buffered-all-reduce-adds-float32-in-16-bits",
        ),
    ],
)
def test_a_fault_of_a_memory_or_a_precision_is_marked_only_within_its_bounds(case, outside, fault):
    assert fault in {note.id for note in mark_of(typed(case), T3000).notes}
    beside_it = mark_of(typed(f"{case} {outside}"), T3000)
    assert beside_it.kind != "invalid"
    assert fault not in {note.id for note in beside_it.notes}


def test_each_of_ttnns_names_chooses_its_own_all_to_all():
    calls = {}
    for name in ("all_to_all", "all_to_all_async_generic", "all_to_all_async"):
        calls[name] = case_of(typed(f"{name} shape=1,1,32,512 concat_dim=2"), T3000).call_source().partition("(")[0]
    assert calls == {
        "all_to_all": "ttnn.experimental.all_to_all_async_generic",
        "all_to_all_async_generic": "ttnn.experimental.all_to_all_async_generic",
        "all_to_all_async": "ttnn.experimental.all_to_all_async",
    }


def test_no_finding_of_the_generic_all_to_all_covers_the_other():
    covered = 0
    for rule in current().findings.values():
        if rule.account.example.startswith("all_to_all "):
            values = typed(rule.account.example.partition(" --")[0])
            covered += rule.applies_to(Resolved(values, T3000))
            assert not rule.applies_to(Resolved(values | {"api": "buffered"}, T3000)), rule.id
    assert covered >= 8


def test_fuzz_draws_rings_that_a_galaxy_can_run():
    galaxy = MACHINES["galaxy"]
    drawn = draw_cases(["strided_reduce_scatter"], galaxy, 10, Random(1))
    assert sum(mark_of(values, galaxy).kind == "none" for values in drawn) >= 5
