"""The collectives of Llama's decode step: their references, their rules, their faults and their import."""

import io

import numpy as np
import pytest

from cclsweep import Op, SweepError
from cclsweep.cases.derived import case_of
from cclsweep.cases.prediction import predictors_of
from cclsweep.importers.files import START_BYTES, read_trace
from cclsweep.importers.folding import fold
from cclsweep.importers.spellings import read_case
from cclsweep.machines.machine import MACHINES
from cclsweep.marks.collective import mark_of
from trace_files import cells, config, enum, gather, memory, profile, rows, tensor, traced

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
