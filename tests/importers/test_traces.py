"""Importing a model's calls from Tracy's CSV, the model tracer's JSON and TTNN MLIR."""

import csv
import io
import json
import re
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cclsweep import Project, SweepError
from cclsweep.cases.registry import built_in
from cclsweep.importers.files import START_BYTES, read_trace
from cclsweep.importers.folding import fold
from cclsweep.machines.machine import T3000
from cclsweep.marks.collective import mark_of
from cclsweep.store.vectors import Usage, VectorStore
from support import EMULATOR, SWEEP
from trace_files import cells, config, enum, gather, layout, memory, module, op, profile, rows, tensor, traced


def read(data, mesh=None):
    file = io.BytesIO(data.encode() if isinstance(data, str) else data)
    found = read_trace(file.read(START_BYTES), file)
    return found and fold(found[1], mesh, T3000)


def only(data, mesh=None):
    (case,) = read(data, mesh).cases.values()
    return case


def has(case, **fields):
    assert {name: case.get(name) for name in fields} == fields


SCATTER = rows(
    "ReduceScatterMinimalAsyncDeviceOperation",
    [cells((1, 1, 7, 512), "L1_INTERLEAVED")],
    [(2, 1, 7, 512), (1, 1, 7, 256)],
    ns=206078,
    **{"dim": 3, "cluster_axis": 0, "ring_size": 2, "num_links": 1, "topology": "Topology::Ring", "sub_device_id": 0},
    **{"chunks_per_sync": 10, "num_workers_per_link": "std::nullopt", "output_mem_config": config()},
)
PROFILE = profile(
    ["all_gather,signpost"],
    rows("LayerNormPreAllGatherDeviceOperation", [(1, 1, 32, 64)], [(1, 1, 32, 32)], eps=1),
    gather(ns=1000, semaphore="at 64"),
    SCATTER,
    rows("FutureReduceScatterDeviceOperation", [(1, 1, 32, 64)], [], dim=3) * 2,
    gather(ns=2000, semaphore="at 96", dim=-1),
    gather(ns=""),
)
GATHER = {"arg0": tensor(1, 1, 8, 32), "dim": 3, "topology": enum("Topology.Ring"), "num_links": 1}
TRACED = traced(("ttnn.full", {"fill": float("-inf")}), ("ttnn.experimental.all_gather_async", GATHER))
GATHER_OP = op(
    "all_gather",
    "all_gather_dim = 1 : si32, cluster_axis = 1 : ui32, topology = #ttcore.topology<linear>",
    *(((32, 64), "plain"), ((32, 256), "plain")),
)
MODULE = module(GATHER_OP, f"// {GATHER_OP}", GATHER_OP)


def test_a_profile_is_folded_into_calls_with_their_counts_and_mean_times():
    model = read(PROFILE)
    common = {"mesh": "2x4", "num_links": 1, "api": "async", "dim": 3, "layout": "tile", "dtype": "bfloat16"}
    common |= {"memory_layout": "interleaved"}
    assert list(model.cases.values()) == [
        common
        | {"op": "reduce_scatter", "cluster_axis": 0, "topology": "ring", "shape": (1, 1, 7, 512), "buffer": "l1"}
        | {"out_buffer": "dram", "out_memory_layout": "interleaved", "chunks_per_sync": 10},
        common
        | {"op": "line_all_gather", "cluster_axis": 1, "topology": "line", "shape": (1, 1, 32, 64), "buffer": "dram"},
    ]
    assert list(model.usage.values()) == [(1, 206078), (3, 1500)]
    assert model.skipped == {"FutureReduceScatterDeviceOperation: cclsweep has no such op (first at row 27)": 2}
    assert model.assumed == {"the mesh is 2x4, worked out from the groups and from 8 devices": 4}


def resaved(cell=lambda text: text, **how):
    text = io.StringIO()
    csv.writer(text, **how).writerows(map(cell, row) for row in csv.reader(PROFILE.splitlines()))
    return text.getvalue()


SAVED_AGAIN = {
    "quoted": resaved(quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "semicolons": "sep=;\r\n" + resaved(lambda text: f"{text},00" if text.isdigit() else text, delimiter=";"),
    "unicode text": resaved(delimiter="\t").encode("utf-16"),
    "thousands": resaved(lambda text: f"{int(text):,}" if text.isdigit() else text),
    "thousands with points": PROFILE.replace("206078", "206.078"),
    "curly quotes": PROFILE.replace("'dim'", "\u2018dim\u2019"),
    "exponent": PROFILE.replace("206078", "2.06078E+05"),
    "split at semicolons": PROFILE.replace(";", ","),
    "title and gaps": ("Caf\xe9 run,,\n\n" + PROFILE.replace("\n", "\r,,,\r")).encode("cp1252"),
    "no empty cells at the end": re.sub(",+\n", "\n", PROFILE),
    "sorted by device": profile(sorted(PROFILE.splitlines()[1:], key=lambda row: row.split(",")[2:3])),
    "older columns": re.sub(r"\d+\[(\d+)\]", r"\1", PROFILE.replace("_PAD[LOGICAL]", "")),
}


@pytest.mark.parametrize("how", SAVED_AGAIN)
def test_a_profile_that_was_saved_again_reads_the_same(how):
    assert read(SAVED_AGAIN[how])[:2] == read(PROFILE)[:2]


@pytest.mark.parametrize("text", [TRACED, MODULE])
def test_json_and_mlir_read_the_same_from_windows(text):
    assert read(text.replace("\n", "\r\n").encode("utf-16")) == read(text.encode("utf-8-sig")) == read(text)


@pytest.mark.parametrize("shift", range(4))
def test_a_character_across_the_end_of_the_start_does_not_hide_the_encoding(shift):
    long_remark = " " * shift + "\u2713" * (START_BYTES // 3)
    text = PROFILE.replace("'dim'", "\u2018dim\u2019") + f"{long_remark},signpost\n"
    assert read(text.encode("utf-8-sig"))[:2] == read(PROFILE)[:2]


def test_the_tracer_may_write_numbers_that_json_lacks_even_on_one_long_line():
    # The list is long enough to be parsed in many pieces, some of which would end within a word.
    fills = [float("nan"), float("-inf"), float("inf"), 2**64 - 1] * 8000
    text = traced(("ttnn.full", {"fills": fills}), ("ttnn.experimental.all_gather_async", GATHER))
    assert only(json.dumps(json.loads(text))) == only(TRACED)


def test_the_tracers_numbers_may_be_text_or_have_a_point():
    arguments = GATHER | {"arg0": tensor("1", 1.0, 8, 32, mesh=[1.0, 8.0]), "dim": "3"}
    assert only(traced(("ttnn.experimental.all_gather_async", arguments))) == only(TRACED)


NO_AXIS = {"cluster_axis": "std::nullopt", "ring_size": 8, "out": (1, 1, 32, 512)}


def test_a_profile_that_is_cut_within_a_call_keeps_its_mesh():
    for text in (profile(gather()[4:], SCATTER), profile(SCATTER, gather()[:4], [gather()[4][:90]])):
        assert {case["mesh"] for case in read(text).cases.values()} == {"2x4"}


@pytest.mark.parametrize("kept", [5, 50, 200])
def test_a_profile_that_ends_inside_a_row_is_refused(kept):
    last_row = rows("Matmul", [(1, 1, 32, 64)], [(1, 1, 32, 64)], config="c" * 99)[0]
    with pytest.raises(SweepError, match="the file ends inside row 10"):
        read(profile(gather()) + last_row[:kept])


def test_a_profile_that_ends_inside_a_quote_is_refused():
    with pytest.raises(SweepError, match="the file ends inside row 10, whose quote"):
        read(profile(gather(), ['"decode,signpost'], SCATTER))


def test_a_whole_profile_needs_no_last_line_ending():
    assert read(PROFILE.rstrip("\n")) == read(PROFILE + "\x1a") == read(PROFILE + " ") == read(PROFILE)


def test_no_device_takes_a_calls_own_output_for_its_input():
    def shards(last, width):
        spec = f"ShardSpec(grid={{[(x=0;y=0) - (x={last};y=0)]}};shape={{32; {width}}};orientation=ShardOrientation::ROW_MAJOR)"
        return config("L1", "WIDTH_SHARDED", spec)

    held = cells((1, 1, 32, 1024), "L1_WIDTH_SHARDED")
    matmul = rows("Matmul", [(1, 1, 32, 1024)], [held], output_mem_config=shards(7, 128))
    asked = {"cluster_axis": 1, "ring_size": 4, "num_links": 1, "output_mem_config": shards(3, 256)}
    model = read(profile(*[matmul, rows("AllBroadcastDeviceOperation", [held], [held], **asked)] * 3))
    assert [each.calls for each in model.usage.values()] == [3]
    assert [(case["shard_grid"], case["out_shard_grid"]) for case in model.cases.values()] == [("0,0-7,0", "0,0-3,0")]


def test_a_mesh_is_worked_out_or_asked_for():
    with pytest.raises(SweepError, match=r"row 2: .* may be 1x8 or 2x4\. .* --mesh 1x8"):
        read(profile(gather(**NO_AXIS)))
    has(only(profile(gather(**NO_AXIS)), "1x8"), mesh="1x8", cluster_axis="none")
    assert {case["mesh"] for case in read(profile(gather(**NO_AXIS), gather())).cases.values()} == {"2x4"}
    has(only(profile(gather(cluster_axis=0))), mesh="4x2")
    has(only(profile(gather(ring_size="std::nullopt"))), mesh="2x4")
    with pytest.raises(SweepError, match="too little to work it out"):
        read(profile(gather(devices=[0])))
    assert {case["mesh"] for case in read(profile(gather(devices=[0]), SCATTER[:1])).cases.values()} == {"2x4"}
    assert {case["mesh"] for case in read(profile(gather(), SCATTER[:4])).cases.values()} == {"2x4"}
    with pytest.raises(SweepError, match="groups of 4, and cluster_axis=1 of 1x8 has 8"):
        read(profile(gather()), "1x8")
    with pytest.raises(SweepError, match="ran on a 1x8 mesh, and --mesh says 2x4"):
        read(TRACED, "2x4")
    with pytest.raises(SweepError, match="--mesh"):
        read(module(GATHER_OP, mesh=""))
    has(only(module(GATHER_OP, mesh=""), "1x4"), mesh="1x4")


def test_the_output_shape_is_checked_and_shows_a_rank_that_tracy_hides():
    model = read(profile(gather(dim=2), gather(out=(1, 1, 32, 128)), gather(dim=4)))
    has(*model.cases.values(), shape=(1, 32, 64), dim=2)
    assert "the rank is below 4, as the dim and the output's shape show" in model.assumed
    assert [reason.partition(": ")[2] for reason in model.skipped] == [
        "the file's output is 1,1,32,128, and ours would be 1,1,32,256 (first at row 10)",
        "its dim is 4, and the file gives only 4 of its sizes (first at row 18)",
    ]
    with pytest.raises(SweepError, match="output is 32,128, and ours would be 32,256"):
        read(MODULE.replace("32x256", "32x128"))
    with pytest.raises(SweepError, match="output is 1,1,8,64, and ours would be 1,1,8,256"):
        read(traced(("ttnn.all_gather", GATHER | {"output_tensor": tensor(1, 1, 8, 64)})))


@pytest.mark.parametrize(
    "grid",
    [
        "{[(x=0;y=0) - (x=1;y=0)]; [(x=4;y=1) - (x=5;y=1)]}",
        "{[0-0 - 1-0]; [4-1 - 5-1]}",
        '[{"start":{"x":0;"y":0};"end":{"x":1;"y":0}}; {"start":{"x":4;"y":1};"end":{"x":5;"y":1}}]',
    ],
)
def test_a_profile_gives_the_output_shards_and_an_earlier_op_gives_the_inputs(grid):
    def shards(width):
        return config(
            "L1",
            "WIDTH_SHARDED",
            f"ShardSpec(grid={grid};shape={{32; {width}}};orientation=ShardOrientation::COL_MAJOR)",
        )

    source, result = cells((1, 1, 32, 128), "L1_WIDTH_SHARDED"), cells((1, 1, 32, 512), "L1_WIDTH_SHARDED")
    call = gather(source, result, output_mem_config=shards(128))
    case = only(profile(rows("Reshard", [(1, 1, 32, 128)], [source], output_mem_config=shards(32)), call))
    has(case, memory_layout="width", shard_shape=(32, 32), shard_grid="0,0-1,0+4,1-5,1", orientation="col")
    has(case, out_memory_layout="width", out_shard_shape=(32, 128), out_shard_grid="0,0-1,0+4,1-5,1")
    assert mark_of(case, T3000).kind != "invalid"


@pytest.mark.parametrize(
    ("sharding", "shard", "grid"),
    [("WIDTH", (96, 32), "0,0-7,0+0,1-1,1"), ("HEIGHT", (32, 320), "0,0-2,0"), ("BLOCK", (32, 64), "0,0-4,2")],
)
def test_shards_that_nothing_records_are_made_up_and_said_to_be(sharding, shard, grid):
    model = read(profile(gather(cells((1, 1, 96, 320), f"L1_{sharding}_SHARDED"), (1, 1, 96, 1280))))
    (case,) = model.cases.values()
    has(case, shard_shape=shard, shard_grid=grid, out_buffer="dram", out_memory_layout="interleaved")
    assert any("the input's shards are not recorded" in note for note in model.assumed)
    assert mark_of(case, T3000).kind != "invalid"


def indices(*shape):
    return cells(shape, layout="ROW_MAJOR", dtype="UINT16")


ALONG_ROWS = {"cluster_axis": 1, "ring_size": 4, "topology": "Topology::Linear"}
SMALL, WIDE = (1, 1, 32, 64), (1, 1, 32, 256)
EVERY_OP = [
    (gather(topology="Topology::Ring", **NO_AXIS), {"op": "all_gather", "topology": "ring"}),
    (
        rows(
            "AllGatherDeviceOperation",
            *([SMALL], [WIDE]),
            **{"dim_from_end": -1, "cluster_axis": 1, "num_devices": 4, "axis_num_links": "{0; 2}"},
            axis_topology="{Topology::Linear; Topology::Linear}",
        ),
        {"op": "line_all_gather", "api": "public", "num_links": None},
    ),
    (
        rows("ReduceScatterDeviceOperation", [WIDE], [WIDE, SMALL], dim=3, memory_config=config("L1"), **ALONG_ROWS),
        {"op": "reduce_scatter", "api": "public", "out_buffer": "l1"},
    ),
    (rows("AllBroadcastDeviceOperation", [SMALL], [SMALL] * 3, **ALONG_ROWS), {"op": "all_broadcast"}),
    (
        rows("AllToAllAsyncGenericDeviceOperation", [WIDE], [(1, 1, 128, 64)], in_dim=2, out_dim=3, **ALONG_ROWS),
        {"op": "all_to_all", "dim": 3, "concat_dim": 2},
    ),
    (
        rows(
            "BroadcastDeviceOperation", [SMALL], [SMALL], range(4), sender_coord="MeshCoordinate([0; 2])", **ALONG_ROWS
        ),
        {"op": "broadcast", "mesh": "1x4", "sender": 2},
    ),
    (
        rows("MeshPartitionDeviceOperation", [WIDE], [SMALL], dim=3, cluster_axis=1),
        {"op": "mesh_partition", "mesh": "2x4"},
    ),
    (
        rows(
            "PointToPointOp",
            *([SMALL], [(1, 1, 1, 2048), SMALL], [5, 7]),
            **{"send_coord": "MeshCoordinate([1; 1])", "receive_coord": "MeshCoordinate([1; 3])"},
            topology="Topology::Linear",
        )
        + rows("Matmul", [SMALL], [SMALL]),
        {"op": "point_to_point", "mesh": "1x4", "sender": 1, "receiver": 3},
    ),
    (
        rows(
            "AllToAllDispatchDeviceOperation",
            [cells((4, 1, 2, 64), layout="ROW_MAJOR"), indices(4, 1, 2, 8), indices(1, 1, 24, 8)],
            [(1, 16, 2, 64), (1, 16, 2, 8)],
            **{"axis": 1, "topology": "Topology::Linear"},
        ),
        {"op": "all_to_all_dispatch", "mesh": "2x4", "top_k": 8, "experts_per_device": 3},
    ),
    (
        rows(
            "AllToAllCombineDeviceOperation",
            [cells((3, 16, 2, 64), layout="ROW_MAJOR"), indices(1, 1, 24, 8), indices(1, 16, 2, 4)],
            [(4, 4, 2, 64)],
            **{"axis": 1, "topology": "Topology::Linear"},
        ),
        {"op": "all_to_all_combine", "mesh": "2x4", "top_k": 4},
    ),
    (
        rows(
            "AllGatherMatmulAsyncDeviceOperation",
            *([SMALL, (1, 1, 512, 96)], [(1, 1, 32, 512), cells((1, 1, 32, 96), dtype="BFLOAT8_B")]),
            all_gather_async_attributes="Params(dim=3;num_links=1;ring_size=8;topology=Topology::Ring)",
        ),
        {"op": "all_gather_matmul", "out_features": 96, "out_dtype": "bfloat8_b", "num_links": 1, "topology": "ring"},
    ),
    (
        rows("MatmulReduceScatterAsync", [SMALL, (1, 1, 64, 512)], [(1, 1, 32, 512), SMALL], offset="0-4"),
        {"op": "matmul_reduce_scatter", "out_features": 512},
    ),
]


def test_every_op_is_imported_from_a_profile_as_a_valid_case():
    # An op that gives its own names in a trace has its import tested beside its reference.
    plain_ops = {op.name for op in built_in().ops.values() if not op.trace_names}
    assert {wanted["op"] for _, wanted in EVERY_OP} >= plain_ops
    meshes = {"point_to_point": "2x4"} | dict.fromkeys(
        ("all_gather", "all_gather_matmul", "matmul_reduce_scatter"), "1x8"
    )
    for call, wanted in EVERY_OP:
        case = only(profile(call), meshes.get(wanted["op"]))
        has(case, **wanted)
        assert mark_of(case, T3000).kind != "invalid", (case, mark_of(case, T3000))


def test_the_tracer_gives_sharding_tuning_and_arguments_by_position():
    source = tensor(1, 1, 32, 128, config=memory("L1", "WIDTH_SHARDED", [32, 32], (1, 0, 3, 0), (5, 0, 5, 0)))
    tuned = {"chunks_per_sync": 10, "num_workers_per_link": 2, "num_buffers_per_channel": None}
    by_position = {"arg0": source, "arg1": tensor(1, 1, 32, 1024), "arg2": 3, "arg3": 1, "arg4": enum("Topology.Ring")}
    arguments = by_position | tuned | {"memory_config": memory("L1"), "use_optimal_ccl_for_llama": True}
    model = read(traced(("ttnn.experimental.all_gather_async", dict(reversed(arguments.items()))), count=640))
    (case,) = model.cases.values()
    has(case, op="all_gather", mesh="1x8", dim=3, cluster_axis=1, topology="ring", reuse_buffers=True, **tuned)
    has(case, shard_shape=(32, 32), shard_grid="1,0-3,0+5,0-5,0", orientation="col", out_memory_layout="interleaved")
    assert list(model.usage.values()) == [(640, None)]
    assert model.assumed == {"use_optimal_ccl_for_llama is left out, as no field says it": 640}


def test_records_that_lack_something_are_counted_and_the_rest_are_imported():
    model = read(
        traced(
            ("ttnn.all_gather", GATHER),
            ("ttnn.all_gather", {"arg0": tensor(32, 32)}),
            ("ttnn.all_gather", {"dim": 3}),
            ("ttnn.all_gather", [{"arg0": 1}]),
            ("ttnn.all_gather", GATHER | {"arg0": tensor(1, 1, 8, 32, dtype="FP8")}),
            ("ttnn.all_reduce", {"arg0": tensor(32, 32), "math_op": enum("ReduceType.Max")}),
            ("ttnn.rms_norm_post_all_gather", {"arg0": tensor(32, 32)}),
            ("ttnn.experimental.novelty", {"num_links": 1}),
        )
    )
    has(*model.cases.values(), api="async", num_links=1)
    assert model.assumed == {"the async call stands in, as the public call of all_gather ignores num_links": 3}
    reasons = ("no dim", "no input tensor", "old form", "its dtype", "only sums", "novelty: cclsweep has no such op")
    assert [calls for part in reasons for reason, calls in model.skipped.items() if part in reason] == [3] * 6
    assert len(model.skipped) == 6


def test_mlir_gives_layouts_shards_and_counts():
    assert list(read(MODULE).usage.values()) == [(2, None)]
    has(only(MODULE), op="line_all_gather", mesh="2x4", shape=(32, 64), dim=1, api="public", buffer="dram")
    assert only(MODULE.replace(" : (", "\n : (").replace("-> t", "->\n t").replace("// ", "")) == only(MODULE)
    wrapped = "1x10, (d0, d1) -> (0, d1 floordiv 8, d1 mod 8)"
    listed = "<block_sharded>, core_ranges = #ttnn.core_range_set<[#ttnn.core_range<(1,2), (5,3)>]>"
    layouts = [
        layout("in", "2x2x!ttcore.tile<32x32, bfp_bf8>", "l1", wrapped, "<width_sharded>"),
        layout("out", "1x2x!ttcore.tile<32x32, bfp_bf8>", "l1", "2x5", listed),
        layout("rows", "64x640xui16"),
    ]
    attributes = (
        "cluster_axis = 0 : ui32, num_links = 2 : ui32, reduce_type = #ttcore.reduce_type<sum>, scatter_dim = 1 : si32"
    )
    case = only(module(op("reduce_scatter", attributes, ((64, 640), "in"), ((64, 320), "out")), layouts=layouts))
    has(case, dtype="bfloat8_b", num_links=2, topology="auto", shard_shape=(64, 64), shard_grid="0,0-7,0+0,1-1,1")
    has(case, out_memory_layout="block", out_shard_shape=(32, 64), out_shard_grid="1,2-5,3")
    ends = "receiver_coord = array<i64: 1, 2>, sender_coord = array<i64: 0, 2>"
    case = only(module(op("point_to_point", ends, *[((64, 640), "rows")] * 2), layouts=layouts))
    has(case, mesh="2x1", sender=0, receiver=1, layout="row_major", dtype="uint16")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (traced(("ttnn::pad", [{"arg0": 1}])), "the model tracer's old form"),
        ('{"operations": {"ttnn::pad": {"configurations": [[{"arg0": 1}]]}}}', "the model tracer's old form"),
        ("ID,Total %,OP Code,Device Time\n1,50,AllGatherAsync,13", "summary by tt-perf-report, which has no shapes"),
        ("GLOBAL CALL COUNT,DEVICE ID,DEVICE KERNEL DURATION [ns]\n1,0,5", "profiler's own logs"),
        (PROFILE.replace("ATTRIBUTES", "NOTES"), "Tracy profile with no column ATTRIBUTES"),
        (MODULE.replace('"ttnn.', '"ttir.'), "in the TTIR dialect"),
        (profile(rows("Matmul", [SMALL], [SMALL])), "no collectives"),
        (TRACED[:-200], r"line \d\d: bad JSON.*cut short"),
        ("// notes\n" + TRACED, "line 1: bad JSON"),
        (TRACED.replace("demo.py", "x" * 2**23, 2).replace('"metadata"', '"operations_summary"'), "a value is longer"),
        (TRACED * 2, "more follows"),
        (b"\x1f\x8b\x08", "compressed"),
    ],
    ids=lambda each: each[:25] if isinstance(each, str) else "bytes",
)
def test_a_file_with_too_little_is_refused_by_name(data, message):
    with pytest.raises(SweepError, match=message):
        read(data)


@pytest.mark.parametrize(
    "data",
    ["op,shape,op code\nall_gather,32x32,7", '{"operations": {"abc": {"op": "all_gather"}}}', "# module {\nop,shape"],
)
def test_a_table_is_not_taken_for_a_trace(data):
    assert read(data) is None


@settings(max_examples=100)
@given(
    st.sampled_from([PROFILE, TRACED, MODULE]),
    st.floats(0, 1),
    st.integers(0, 9),
    st.text('09x-,;"[]{}<>\n', max_size=3),
)
def test_a_damaged_trace_gives_cases_or_a_message(text, share, length, junk):
    at = int(share * len(text))
    try:
        model = read(text[:at] + junk + text[at + length :])
    except SweepError as error:
        assert str(error)
    else:
        assert model is None or all(usage.calls > 0 for usage in model.usage.values())


def test_memory_does_not_grow_with_the_file():
    filler = "x" * 16_000
    makers = (
        lambda n: profile(*(gather(semaphore=f"{filler}{each}", devices=[each % 8]) for each in range(n))),
        lambda n: traced(*[("ttnn.all_gather", GATHER | {"note": filler})] * n),
        lambda n: traced(*[("ttnn.all_gather", GATHER | {"note": filler})] * n).replace("\n", ""),
        lambda n: module(*[f"{GATHER_OP} // {filler}"] * n),
    )
    for make in makers:
        peaks = []
        for calls in (70, 150):  # both fill the cache of recent calls
            data = make(calls).encode()
            tracemalloc.start()
            read(data)
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
        assert peaks[1] - peaks[0] < 80 * len(filler) / 4


def test_usage_is_stored_by_vector_id_and_goes_with_the_suite(tmp_path):
    library, file = Project(tmp_path), tmp_path / "file"

    def usage():
        return VectorStore(tmp_path / "vectors/vectors.db").usage("imported", "model")

    assert usage() == {}
    file.write_text(PROFILE)
    with pytest.raises(SweepError, match="--mesh: 'eight' is not a mesh"):
        library.import_cases(file, suite="model", mesh="eight")
    first = library.import_cases(file, suite="model", mesh=(2, 4))
    library.generate("imported", machine="galaxy", target="emulator", force=True)
    assert sorted(usage().values()) == [Usage(1, 206078), Usage(3, 1500)]
    assert {library.show(name).params["op"] for name in usage()} == {"reduce_scatter", "line_all_gather"}
    assert (first.calls, first.recorded_ns, first.better_machine) == (4, 210578, None)
    file.write_text(PROFILE + PROFILE)
    again = library.import_cases(file, suite="model")
    assert re.search(r"Assumed.*\n +8  the mesh is 2x4", again.text)
    assert (again.added, again.removed, sorted(each.calls for each in usage().values())) == (0, 0, [2, 6])
    file.write_text("op,shape\nall_gather,32x32")
    assert library.import_cases(file, suite="model").format == "table"
    assert usage() == {}


def test_the_command_reads_a_pipe_names_a_machine_that_fits_and_the_suite_runs_there(project):
    project.write(
        "ops.csv", PROFILE.replace("wormhole_b0", "blackhole").replace("'num_links': '1'", "'num_links': '2'")
    )
    done = project("-c", f"cat ops.csv | {SWEEP} import /dev/stdin --suite model --mesh 2x4 --json", program="bash")
    (made,) = json.loads(done.stdout)
    has(made, format="tracy", total=2, runnable=0, calls=4, better_machine="p150x8")
    assert re.search(r"3 x 1.5 us +\w{8}  line_all_gather mesh=2x4", done.stderr)
    assert all(part in done.stderr for part in ("Skipped 2 calls", "as with --machine p150x8"))
    assert project.json("run", "--suite", "model", "--machine", "p150x8", *EMULATOR)["counts"] == {"pass": 2}
    assert {row["vector_id"] for row in project.results()} == {each["vector_id"] for each in made["vectors"]}
