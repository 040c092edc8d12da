"""The collectives of Llama's decode step: their references, their rules, their faults and their import."""

import io

import numpy as np
import pytest

from cclsweep import CoreSet, Op, SweepError
from cclsweep.cases.derived import case_of
from cclsweep.cases.prediction import predictors_of
from cclsweep.importers.files import START_BYTES, read_trace
from cclsweep.importers.folding import fold
from cclsweep.importers.spellings import read_case
from cclsweep.machines.machine import MACHINES
from cclsweep.marks.collective import mark_of
from trace_files import cells, config, gather, memory, profile, rows, tensor, traced

GALAXY = MACHINES["galaxy"]
ALONG_ROWS = {"cluster_axis": 1, "ring_size": 4, "topology": "Topology::Linear"}


def values_of(text):
    op, *fields = text.split()
    return read_case({"op": op} | dict(field.split("=") for field in fields))


def case_with(text):
    return case_of(values_of(text), GALAXY)


def marks_of(text):
    """Returns the id of each finding that covers a case, or the reason that it is invalid."""
    return [note.id or note.reason for note in mark_of(values_of(text), GALAXY).notes]


def predicted(case, inputs, position):
    ((_, predictor),) = predictors_of(case)
    (piece,) = list(predictor(case, [inputs], range(len(inputs))))[position]
    return np.where(piece.defined, piece.values, -1)


def imported(text, mesh=None):
    file = io.BytesIO(text.encode())
    _, trace = read_trace(file.read(START_BYTES), file)
    return fold(trace, mesh, GALAXY)


def has(case, **fields):
    assert {name: case.get(name) for name in fields} == fields


def shards(layout, shard, *ranges):
    """Returns a memory config in L1, as the tracer has it."""
    recorded = memory("L1", f"{layout}_SHARDED", shard, *ranges)
    recorded["shard_spec"]["orientation"] = "ROW_MAJOR"
    return recorded


# all_reduce with a buffer

BUFFERED = "all_reduce api=buffered mesh=1x2 memory_layout=width"


def test_the_buffered_call_is_never_a_default():
    plain = "all_reduce mesh=1x2 shape=32,32"
    assert case_with(f"{plain} fp32_accumulate=true").api == "public"
    assert case_with(f"{plain} out_dtype=float32 num_links=1").api == "public"
    assert case_with("all_reduce_async mesh=1x2 shape=32,32").api == "async"
    with pytest.raises(SweepError, match="named_only lists every call"):
        Op("mine", calls={"odd": lambda ttnn, operands: 0}, named_only=["odd"], reference=lambda inputs, position: 0)


@pytest.mark.parametrize("out_shards", ["", "out_shard_shape=64,96"])
def test_the_buffer_has_an_output_shard_for_each_device(out_shards):
    case = case_with(
        f"{BUFFERED} shape=40,192 shard_shape=64,32 shard_grid=0,0-5,0 out_shard_grid=1,1-2,1 {out_shards}"
    )
    (buffer,) = case.tensors.buffers
    assert buffer.memory == case.result.memory._replace(shard_shape=(128, 96))


@pytest.mark.parametrize(
    ("fields", "marks"),
    [
        # The other calls would sum this one by a composite, which has faults of its own.
        ("shape=32,32 shard_shape=32,32 shard_grid=0,0-0,0 dtype=bfloat4_b sub_device=0,0-7,5", []),
        ("shape=32,128 shard_shape=32,32 shard_grid=0,0-1,1 orientation=col", []),
        ("shape=32,96 shard_shape=32,64 shard_grid=0,0-1,0", ["buffered-all-reduce-of-a-partial-shard"]),
        ("shape=1,1 shard_shape=1,1 shard_grid=0,0-0,0 layout=row_major", ["buffered-all-reduce-of-other-pages"]),
        ("shape=32,32 shard_shape=32,32 shard_grid=0,0-0,0 buffer=dram", ["buffered-all-reduce-of-other-pages"]),
        ("shape=32,32 shard_shape=32,32 shard_grid=0,0-0,0 packet_bytes=1024", ["buffered-all-reduce-of-other-pages"]),
    ],
)
def test_the_buffered_call_has_only_its_own_findings(fields, marks):
    assert marks_of(f"{BUFFERED} {fields}") == marks


def test_tiles_that_change_shards_are_predicted_in_the_order_in_which_they_lay():
    case = case_with(f"{BUFFERED} shape=64,64 shard_shape=64,32 shard_grid=0,0-1,0 out_shard_grid=0,1-0,1")
    tiles = np.kron([[1, 2], [3, 4]], np.ones((32, 32)))
    assert predicted(case, [tiles, 10 * tiles], position=1)[::32, ::32].tolist() == [[11, 33], [22, 44]]


def test_a_profiles_all_reduce_is_the_buffered_call():
    sharded = [cells((1, 1, 32, width), "L1_WIDTH_SHARDED") for width in (64, 256)]
    settings = {"num_links": 3, "dtype": "DataType::BFLOAT8_B", "fp32_dest_acc": "true"}
    model = imported(profile(rows("AllReduceAsyncDeviceOperation", sharded, sharded[:1], **ALONG_ROWS, **settings)))
    (case,) = model.cases.values()
    has(case, op="all_reduce", api="buffered", mesh="2x4", num_links=3, out_dtype="bfloat8_b", fp32_accumulate=True)
    assert mark_of(case, GALAXY).kind == "none"
    assert "the shards of its buffer are our own, and not the file's" in model.assumed


def test_the_tracers_all_reduce_is_the_overload_that_takes_its_tensors():
    plain = {"arg0": tensor(1, 1, 32, 64), "cluster_axis": 1, "compute_config": "fp32_dest_acc_en=true"}
    with_buffer = plain | {"buffer_tensor": tensor(1, 1, 32, 512)}
    model = imported(traced(*(("ttnn.experimental.all_reduce_async", call) for call in (plain, with_buffer))))
    assert {(case["api"], case.get("fp32_accumulate")) for case in model.cases.values()} == {
        ("async", None),
        ("buffered", True),
    }


# all_gather_async by broadcast

BY_BROADCAST = "line_all_gather mesh=1x2 use_broadcast=true num_links=1"


@pytest.mark.parametrize(
    ("fields", "mark"),
    [
        # Without the option, this one is a composite, which returns DRAM.
        ("shape=1,1,4,512 dim=2 layout=row_major buffer=l1", None),
        ("shape=1,1,3,512 dim=2 layout=row_major", "broadcast-gather-drops-its-last-packet"),
        ("shape=1,1,32,192 dtype=bfloat8_b", "broadcast-gather-does-not-compile"),
        ("shape=1,1,30,64 dim=2", "broadcast-gather-misplaces-pages"),
        ("shape=1,1,64,64 dim=3", "use_broadcast needs a shape of rank 4"),
        ("shape=1,1,1,512 dim=3 layout=row_major", "use_broadcast needs rows"),
        ("shape=1,1,32,64 api=public", "the public call"),
    ],
)
def test_a_gather_by_broadcast_has_only_its_own_marks(fields, mark):
    marks = marks_of(f"{BY_BROADCAST} {fields}")
    assert [found[: len(mark or found)] for found in marks] == ([mark] if mark else [])


def test_the_odd_tile_of_a_broadcast_is_predicted_to_stay_at_home():
    inputs = [np.kron([[[tiles]]], np.ones((32, 32))) for tiles in ([1, 2, 3], [4, 5, 6])]
    case = case_with(f"{BY_BROADCAST} shape=1,1,32,96")
    assert predicted(case, inputs, position=0)[0, 0, 0, ::32].tolist() == [1, 2, 3, 4, 5, -1]
    assert predicted(case, inputs, position=1)[0, 0, 0, ::32].tolist() == [1, 2, -1, 4, 5, 6]


@pytest.mark.parametrize(("printed", "flag"), [("true", True), ("1", True), ("false", False)])
def test_a_profile_says_whether_a_gather_was_by_broadcast(printed, flag):
    model = imported(profile(gather(use_all_gather_async_via_broadcast=printed)))
    has(*model.cases.values(), api="async", use_broadcast=flag)
    assert not [note for note in model.assumed if "broadcast" in note]


# llama_reduce_scatter and llama_rs_create_heads

SCATTER = "llama_reduce_scatter mesh=1x4 topology=line memory_layout=width"
HEADS = (
    "llama_rs_create_heads topology=line shape=1,1,32,1280 layout=row_major memory_layout=width shard_shape=32,64 "
    "shard_grid=0,0-4,3 out_memory_layout=height out_shard_grid=1,0-3,9+5,0-6,9"
)


def answer(case, inputs, position):
    """Returns the pieces that a device must hold, with -1 for what is undefined."""
    return [np.where(piece.defined, piece.values, -1) for piece in case.expected([inputs], range(4), position)]


def test_llamas_columns_are_padded_to_fill_their_grid_before_they_are_scattered():
    case = case_with(f"{SCATTER} shape=1,1,1,3584 shard_shape=32,160 shard_grid=0,0-5,3")
    inputs = [np.arange(3584).reshape(1, 1, 1, -1) + 10_000 * device for device in range(4)]
    (second,) = answer(case, inputs, position=1)
    assert second.ravel()[[0, 959]].tolist() == [60_000 + 4 * 960, 60_000 + 4 * 1919]
    (last,) = answer(case, inputs, position=3)
    assert last.ravel()[[703, 704, 959]].tolist() == [60_000 + 4 * 3583, -1, -1]


def test_each_device_gets_the_heads_of_its_own_users_on_llamas_cores():
    case = case_with(f"{HEADS} mesh=1x4")
    # Each element is 100 times its user, plus its head.
    numbered = 100 * np.arange(32).reshape(1, 1, 32, 1) + np.arange(1280) // 128
    queries, keys, values = answer(case, [numbered, numbered, 0 * numbered, 0 * numbered], position=2)
    assert queries[0, 1, :, 127].tolist() == [2 * (1700 + head) for head in range(8)]
    assert keys[0, 7, :2, 0].tolist() == [2 * 2308, -1]
    assert values[0, 0, :2, 0].tolist() == [2 * 1609, -1]
    grids = [output.memory.grid for output in case.tensors.outputs]
    assert grids == ["1,0-3,1+1,2-2,2", "3,2-3,2+1,3-3,4+1,5-1,5", "2,5-3,5+1,6-3,7"]


def test_the_heads_are_imported_with_the_cores_of_their_own_config():
    config = shards("WIDTH", [32, 64], (0, 0, 4, 3))
    call = {"input_tensor": tensor(1, 1, 32, 1280, mesh="[8, 4]", layout="ROW_MAJOR", config=config), "dim": 3}
    call |= {"intermediate_packet_buffer": tensor(1, 1, 32, 512), "cluster_axis": 1, "num_heads": 8, "num_kv_heads": 1}
    call |= {"memory_config": config, "qkv_memory_config": shards("HEIGHT", [32, 128], (1, 0, 3, 9))}
    (case,) = imported(traced(("ttnn.experimental.llama_rs_create_heads", call))).cases.values()
    has(case, op="llama_rs_create_heads", out_memory_layout="height", out_shard_grid="1,0-3,9")
    assert mark_of(case, GALAXY).kind == "none"


# all_gather_concat

CONCAT = (
    "all_gather_concat topology=line dim=1 shape=1,8,32,128 layout=row_major memory_layout=height shard_shape=32,128 "
    "shard_grid=1,0-3,1+1,2-2,2 out_memory_layout=width"
)
ON_ITS_CORES = "out_shard_grid=5,0-6,2+5,4-6,7+5,9-6,9"


def test_each_users_first_eight_heads_are_joined_into_a_row():
    # Each element is 100 times its user, plus its head.
    numbered = np.broadcast_to(100 * np.arange(32).reshape(1, 32, 1, 1) + np.arange(32)[:, None], (1, 32, 32, 128))
    pieces = answer(case_with(f"{CONCAT} {ON_ITS_CORES} mesh=1x4"), np.split(numbered, 4, axis=1), position=0)
    assert np.concatenate(pieces, axis=2)[0, 0, 19, ::128].tolist() == list(range(1900, 1908))


# All three


def printed(memory):
    """Returns a memory config as a profile has it."""
    rectangles = CoreSet.parse(memory.grid).rectangles
    grid = ";".join(f"[(x={x0};y={y0}) - (x={x1};y={y1})]" for x0, y0, x1, y1 in rectangles)
    rows, columns = memory.shard_shape
    spec = f"ShardSpec(grid={{{grid}}};shape={{{rows}; {columns}}};orientation=ShardOrientation::ROW_MAJOR)"
    return config("L1", f"{memory.layout.upper()}_SHARDED", spec)


def cells_of(spec):
    return cells(spec.shape, f"L1_{spec.memory.layout.upper()}_SHARDED", spec.layout.upper())


@pytest.mark.parametrize(
    ("device_op", "out_config", "case"),
    [
        (
            "LlamaReduceScatter",
            "output_mem_config",
            f"{SCATTER} dim=3 shape=1,1,32,3584 shard_shape=32,160 shard_grid=0,0-5,3 out_shard_grid=1,0-5,5 "
            "out_shard_shape=32,32",
        ),
        ("LlamaReduceScatterCreateHeads", "qkv_memory_config", f"{HEADS} mesh=1x4 dim=3 out_shard_shape=32,128"),
        ("AllGatherConcat", "output_mem_config", f"{CONCAT} {ON_ITS_CORES} mesh=1x4 out_shard_shape=32,64"),
    ],
)
def test_a_profile_gives_the_call_back(device_op, out_config, case):
    made = case_with(case)
    source = [cells_of(made.source)]
    # A profile has an input's shards only in the op that made it.
    before = rows("Matmul", [(1, 1, 32, 32)], source, output_mem_config=printed(made.source.memory))
    inputs = source + [cells_of(spec) for spec in made.tensors.buffers]
    asked = {"dim": made.names["dim"], out_config: printed(made.names["out_memory"]), **ALONG_ROWS}
    call = rows(f"{device_op}DeviceOperation", inputs, list(map(cells_of, made.tensors.outputs)), **asked)
    (found,) = imported(profile(before, call)).cases.values()
    assert (found["op"], case_of(found, GALAXY).tensors) == (made.collective.name, made.tensors)
    assert mark_of(found, GALAXY).kind == "none"


@pytest.mark.parametrize(
    ("case", "mark"),
    [
        (f"{SCATTER} shape=1,1,32,384 shard_shape=32,64 shard_grid=0,0-5,0", "llama-reduce-scatter-of-other-shards"),
        (
            f"{SCATTER} shape=1,1,32,1536 shard_shape=32,192 shard_grid=0,0-7,0 num_links=4",
            "llama-reduce-scatter-misdirects-packets",
        ),
        (f"{HEADS} mesh=1x4 packet_bytes=2048", "llama-rs-create-heads-of-other-sizes"),
        (f"{HEADS} mesh=1x4 fabric=2d", "llama-rs-create-heads-on-a-2d-fabric"),
        (f"{CONCAT} {ON_ITS_CORES} mesh=1x2", "all-gather-concat-of-other-tensors"),
        (f"{CONCAT} out_shard_grid=0,0-7,1 mesh=1x4", "all-gather-concat-of-other-tensors"),
    ],
)
def test_what_ttnn_accepts_and_its_kernels_cannot_take_is_quarantined(case, mark):
    assert marks_of(case) == [mark]
