"""The ops of a fused mixture of experts, reduce_to_root and send: their references, their data and their import."""

import io
from math import log

import numpy as np
import pytest

import trace_files
from cclsweep.cases.data import inputs_for
from cclsweep.cases.derived import case_of
from cclsweep.explore.repro import script_for
from cclsweep.explore.subject import Subject
from cclsweep.importers.files import START_BYTES, read_trace
from cclsweep.importers.folding import fold
from cclsweep.importers.spellings import read_case
from cclsweep.machines.machine import MACHINES
from cclsweep.marks.collective import mark_of
from cclsweep.ops.deepseek_moe_reduce_scatter import sum_of_own_slices
from cclsweep.ops.dispatch_metadata import dispatched_with_scores
from cclsweep.ops.reduce_to_root import ROOT, merged
from cclsweep.ops.selective_reduce_combine import combined_from_blocks
from cclsweep.ops.send import received
from cclsweep.targets.catalog import TARGETS
from cclsweep.targets.testbed import Testbed
from cclsweep.worker.collective import CollectiveExecutor
from cclsweep.worker.task import Task
from trace_files import cells, profile, rows, tensor, traced

GALAXY = MACHINES["galaxy"]
SCATTER = "deepseek_moe_reduce_scatter mesh=1x8 shape=32,128 memory_layout=width shard_shape=32,64 shard_grid=0,0-1,0"
TO_ROOT = "reduce_to_root mesh=1x4 shape=8,512 tile=8,32 memory_layout=width shard_shape=8,64 shard_grid=0,0-1,3"
DISPATCH = "all_to_all_dispatch_metadata mesh=1x2 shape=2,1,1,32 layout=row_major"
COMBINE = (
    "selective_reduce_combine mesh=1x2 shape=16,32 layout=row_major memory_layout=block shard_shape=8,16 "
    "shard_grid=0,0-1,1 out_memory_layout=interleaved"
)
SEND = "send mesh=1x2 shape=32,64"


def values_of(text):
    op, *pairs = text.split()
    return read_case({"op": op} | dict(pair.split("=") for pair in pairs))


def defined_in(piece):
    """Returns a piece's values, with None for those that may be anything."""
    return np.where(piece.defined, piece.values, None).tolist()


@pytest.mark.parametrize("text", [SCATTER, TO_ROOT, DISPATCH, COMBINE, SEND], ids=lambda text: text.split()[0])
def test_a_dropped_page_is_caught(monkeypatch, text):
    def status():
        task = Task.single(values_of(text), GALAXY, "test")
        executor = CollectiveExecutor(Testbed(TARGETS["emulator"], GALAXY), task.placement(GALAXY))
        return executor.run(task, lambda _: None).status

    assert status() == "pass"
    monkeypatch.setenv("SWEEP_EMULATOR_FAULTS", "drop_page")
    assert status() == "mismatch"


@pytest.mark.parametrize(
    ("text", "finding"),
    [
        (f"{SCATTER} shape=32,160 shard_grid=0,0-2,0", "moe-scatter-drops-a-partial-shard"),
        (f"{SCATTER} packet_bytes=4080", "moe-scatter-assumes-its-pages"),
        (f"{SCATTER} packet_bytes=4096", None),
        (f"{TO_ROOT} shard_shape=8,128 shard_grid=0,0-1,1", "reduce-to-root-needs-eight-cores"),
        # A Galaxy has four links, and a packet holds the picks and scores of 136 tokens.
        (f"{DISPATCH} shape=544,1,1,32", None),
        (f"{DISPATCH} shape=545,1,1,32", "dispatch-metadata-overruns-a-packet"),
        (f"{SEND} api=direct", "direct-send-misses-dram"),
        (f"{SEND} api=direct buffer=l1", None),
    ],
    ids=range(8),
)
def test_the_bounds_of_the_findings(text, finding):
    assert [note.id for note in mark_of(values_of(text), GALAXY).notes] == ([finding] if finding else [])


def test_a_socket_is_made_before_the_call_with_a_connection_for_each_link():
    values = values_of(f"{SEND} num_links=2 burst=2")
    case = case_of(values, GALAXY)
    assert case.handles_statements().count("SocketConnection(") == 2
    assert "create_socket_pair" not in case.call_source()
    assert case.dropped_field() is None
    assert case_of(values_of(f"{SEND} num_links=4"), GALAXY).dropped_field() is None  # as many as `auto` takes
    script = script_for(Subject("ab" * 8, values, None, None), Testbed(TARGETS["emulator"], GALAXY))
    assert "for call in calls:\n        handles = ttnn.create_socket_pair(mesh, mesh, " in script


def test_a_simulator_gets_fast_dispatch_for_programs_that_wait_for_one_another():
    subjects = [Subject("ab" * 8, values_of(text), None, None) for text in (SEND, DISPATCH)]
    assert [subject.wants_fast_dispatch for subject in subjects] == [True, False]


# References


def test_a_device_sums_the_slice_of_its_own_position():
    slices = [[np.array([10 * number + device]) for device in range(8)] for number in range(8)]
    assert sum_of_own_slices(*slices, position=3).values.tolist() == [8 * 30 + 28]


def test_the_root_weighs_each_device_by_its_maximum():
    def on_two_cores(*by_device):
        return [np.repeat([pair], 32, axis=1).astype(float) for pair in by_device]

    # On the first core the weights are 1, 1/2, 1/4 and 1/4. On the second they are all 1.
    inputs = (
        on_two_cores((8, 1), (4, 2), (8, 3), (16, 4)),
        on_two_cores((1, 1), (2, 1), (4, 1), (4, 2)),
        on_two_cores((5, -1), (3, -1), (1, -1), (1, -1)),
    )
    values, total, maximum = merged(*inputs, ROOT, softmax_scale=log(2) / 2)
    assert values.values[0] == pytest.approx([16 / 4] * 32 + [10 / 5] * 32)
    assert total.values[0, total.defined] == pytest.approx([4, 5])
    assert maximum.values[0, maximum.defined].tolist() == [5, -1]
    assert not any(piece.defined for piece in merged(*inputs, 0, softmax_scale=1))


@pytest.mark.parametrize("scale", [1, 0.0722])
def test_a_lost_or_doubled_device_changes_every_shard_by_many_tolerances(scale):
    case = case_of(values_of(f"{TO_ROOT} softmax_scale={scale}"), GALAXY)
    inputs = [inputs_for(case, seed=1, turn=0, number=number) for number in range(3)]
    right = merged(*inputs, ROOT, scale)[0]
    for device in range(4):
        others = [other for other in range(4) if other != device]
        for devices in (others, [*range(4), device], [*others, others[0]]):
            wrong = merged(*([arrays[each] for each in devices] for arrays in inputs), ROOT, scale)[0]
            tolerances = np.abs(wrong.values - right.values) / right.tolerance
            assert tolerances.reshape(8, 8, 64).max(axis=(0, 2)).min() > 8
            assert (tolerances > 1).mean() > 1 / 4


def test_a_token_reaches_the_devices_of_its_picks_and_its_picks_and_scores_reach_all():
    tokens = [np.array([[[[10]], [[11]]]]), np.array([[[[20]], [[21]]]])]
    picks = [np.array([[[[0, 1]], [[2, 0]]]]), np.array([[[[3, 2]], [[1, 3]]]])]
    scores = [each + 0.5 for each in picks]
    # The group is devices 1 and 3, and the last expert is outside it.
    table = np.array([[1, 3, 1, 0]] * 4)
    routed, all_picks, all_scores = dispatched_with_scores(tokens, picks, scores, [table] * 2, 1, group=[1, 3])
    assert defined_in(routed) == [[[10], [None], [None], [21]]]
    assert defined_in(all_picks) == [[[0, 1], [2, 0], [3, 2], [1, 3]]]
    assert defined_in(all_scores) == [[[0.5, 1.5], [2.5, 0.5], [3.5, 2.5], [1.5, 3.5]]]


def test_an_answer_is_taken_from_the_start_of_its_block_and_goes_to_its_token_and_pick():
    def table(*entries):
        return np.array([np.pad(entry, (0, 4 - len(entry))) for entry in entries]).reshape(1, -1)

    # Each device has one expert, and two shards of two rows. The first answers tokens 0, 2 and 3, and the other 1 and 2.
    answers = [np.array([[10], [11], [12], [13]]), np.array([[20], [21], [22], [23]])]
    activations = [table([0, 0], [2, 1], [3, 0], [4]), table([1, 1], [2, 0], [4], [4])]
    token_maps = [table([0], [2], [3], [0], [0]), table([1], [2], [0], [0], [0])]
    tables = (activations, token_maps, [table([3]), table([2])])
    first, second = (combined_from_blocks(answers, *tables, position, (2, 1), top_k=2) for position in (0, 1))
    assert defined_in(first) == [[[10], [None]], [[None], [20]]]
    assert defined_in(second) == [[[22], [12]], [[11], [None]]]


@pytest.mark.parametrize("routing", ["even", "skewed", "empty"])
def test_the_combines_tables_answer_every_pick_of_every_token_once(routing):
    case = case_of(values_of(f"{COMBINE} routing={routing}"), GALAXY)
    inputs = [inputs_for(case, seed=1, turn=0, number=number) for number in range(4)]
    assert np.sum(inputs[3]) == 8 * 2
    assert all(piece.defined.all() for position in (0, 1) for piece in case.expected(inputs, [0, 1], position))


@pytest.mark.parametrize(("devices", "held"), [(2, [None, 0]), (5, [None, None, None, 0, 1])])
def test_the_first_half_of_a_group_sends_to_the_last(devices, held):
    inputs = [np.array(device) for device in range(devices)]
    assert [defined_in(received(inputs, position)) for position in range(devices)] == held


# Importing


def in_rows(*shape, dtype="BFLOAT16", memory="DRAM_INTERLEAVED"):
    return cells((1,) * (4 - len(shape)) + shape, memory, "ROW_MAJOR", dtype)


def in_shards(*shape, shard, last_core, layout="TILE", sharding="WIDTH_SHARDED"):
    config = trace_files.memory("L1", sharding, shard, (0, 0, *last_core))
    return tensor(*shape, layout=layout, config=config)


def imported(text, mesh):
    file = io.BytesIO(text.encode())
    model = fold(read_trace(file.read(START_BYTES), file)[1], mesh, GALAXY)
    assert not model.skipped
    (case,) = model.cases.values()
    assert mark_of(case, GALAXY).kind != "invalid", mark_of(case, GALAXY).reason
    return case


def test_a_scatter_is_imported_with_its_eight_slices():
    one = in_shards(1, 1, 32, 896, shard=[32, 128], last_core=(6, 0))
    arguments = {"arg0": [one] * 8, "arg2": 3, "num_links": 4, "cluster_axis": 1}
    case = imported(traced(("ttnn.experimental.deepseek_moe_reduce_scatter", arguments)), "1x8")
    assert case.items() >= {"shape": (1, 1, 32, 896), "dim": 3, "num_links": 4, "shard_shape": (32, 128)}.items()


def test_a_reduction_to_the_root_is_imported_with_its_scale():
    values, statistic = (cells((1, 1, 8, width), "L1_WIDTH_SHARDED").replace("32[8]", "8[8]") for width in (256, 256))
    call = rows("ReduceToRootOp", [values, statistic, statistic], [values], range(4), scale_fp32=0.125)
    case = imported(profile(call), "1x4")
    assert case.items() >= {"op": "reduce_to_root", "softmax_scale": 0.125, "tile": (8, 32)}.items()


def test_a_dispatch_is_imported_with_its_experts(monkeypatch):
    monkeypatch.setattr(trace_files, "TENSORS_PER_SIDE", 4)
    inputs = [
        in_rows(4, 1, 1, 64),
        in_rows(4, 1, 1, 6, dtype="UINT16"),
        in_rows(4, 1, 1, 6),
        in_rows(8, 24, dtype="UINT16"),
    ]
    outputs = [in_rows(16, 64), in_rows(16, 6, dtype="UINT16"), in_rows(16, 6)]
    case = imported(profile(rows("AllToAllDispatchMetadataDeviceOperation", inputs, outputs, axis=1)), "2x4")
    assert case.items() >= {"op": "all_to_all_dispatch_metadata", "top_k": 6, "experts_per_device": 3}.items()


def test_a_combine_is_imported_with_its_experts():
    answers = in_shards(48, 64, shard=[24, 32], last_core=(1, 1), layout="ROW_MAJOR", sharding="BLOCK_SHARDED")
    tables = [tensor(*shape, dtype="UINT32", layout="ROW_MAJOR") for shape in ((1, 128), (3, 68), (1, 4))]
    arguments = {f"arg{number}": each for number, each in enumerate([answers, *tables])}
    arguments |= {"select_experts_k": 4, "cluster_axis": 1, "memory_config": trace_files.memory()}
    case = imported(traced(("ttnn.experimental.selective_reduce_combine", arguments)), "1x8")
    assert case.items() >= {"op": "selective_reduce_combine", "top_k": 4, "experts_per_device": 3}.items()


@pytest.mark.parametrize(
    ("name", "api"),
    [("SendAsyncDeviceOperation", "async"), ("RecvAsync", "async"), ("RecvDirectAsyncDeviceOperation", "direct")],
)
def test_either_end_of_a_socket_is_imported_as_a_send(name, api):
    case = imported(profile(rows(name, [(1, 1, 32, 64)], [], range(2), mesh_socket="socket")), "1x2")
    assert case.items() >= {"op": "send", "api": api, "shape": (1, 1, 32, 64)}.items()
