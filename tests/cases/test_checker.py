"""The emulator moves real pages, so a fault injected there is a fault that the checker must find."""

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings

from cclsweep.cases.data import inputs_for
from cclsweep.cases.derived import case_of
from cclsweep.cases.registry import current
from cclsweep.cases.tensors import ELEMENT_BYTES, Memory, TensorSpec
from cclsweep.explore.fuzz import cases
from cclsweep.importers.spellings import read_case
from cclsweep.machines.machine import T3000
from cclsweep.targets.catalog import TARGETS
from cclsweep.targets.emulator import Paging
from cclsweep.targets.testbed import Testbed
from cclsweep.worker.collective import CollectiveExecutor
from cclsweep.worker.task import Task

BLOCKS = {"shape": "64,96", "memory_layout": "block", "shard_shape": "32,32", "shard_grid": "0,0-2,1"}


def values_for(op="all_gather", **fields):
    tokens = {"layout": "row_major", "shape": "2,8,2,32" if "combine" in op else "4,1,2,32"}
    return read_case({"op": op, "shape": "1,1,32,256"} | (tokens if op.startswith("all_to_all_") else {}) | fields)


def emulate(values, **options):
    task = Task.single(values, T3000, "test")
    return CollectiveExecutor(Testbed(TARGETS["emulator"], **options), task.placement(T3000)).run(task, lambda _: None)


@pytest.mark.parametrize(
    ("fault", "fields", "expected"),
    [
        (
            "swap_chunks",
            {},
            ["device 7", "source 0 holds the input of source 1", "[0, 0, 0, 0]", "16,384 of", "1 of 8 devices"],
        ),
        ("drop_page", {}, ["device 7", "source 0 has zeros", "1,024 of 65,536 elements"]),
        ("drop_page", {"layout": "row_major", "dim": 2}, ["device 7", "256 of 65,536 elements"]),
        ("swap_chunks", {"op": "line_all_gather", "mesh": "2x4", "cluster_axis": 1}, ["device 7", "1 of 8 devices"]),
        ("zeros", {}, ["has zeros", "8 of 8 devices"]),
        ("stale", {}, ["has wrong values", "65,536 of 65,536"]),
        ("stale", {"trace": True}, ["has wrong values"]),
        ("stale", {"reuse_buffers": True, "shape": "1,1", "dtype": "bfloat4_b"}, ["8 of 8 elements"]),
        ("flip_orientation", BLOCKS, ["wrong data on device 0"]),
        (
            "flip_orientation",
            BLOCKS | {"shape": "32,192", "memory_layout": "width", "orientation": "col"},
            ["wrong data"],
        ),
        ("cut_to_bfloat16", {"dtype": "float32"}, ["has wrong values"]),
        ("cut_to_bfloat16", {"op": "all_reduce", "dtype": "float32"}, ["the sum has wrong values"]),
        ("wrong_buffer", {"buffer": "l1"}, ["asked for L1 interleaved, got DRAM interleaved"]),
        ("wrong_buffer; drop_page", {}, ["wrong data"]),
        ("drop_device", {"op": "reduce_scatter"}, ["1,024 of 1,024", "8 of 8 devices"]),
        *(
            (fault, {"op": "all_reduce", "dtype": dtype}, ["the sum"])
            for fault in ("return_input", "drop_device")
            for dtype in ELEMENT_BYTES
        ),
        *(("zeros", {"op": op}, ["has zeros"]) for op in current().ops),
        *(
            ("clobber_input", {"op": op}, ["changed its input on device 0"])
            for op in ("all_gather", "all_to_all_combine")
        ),
        (
            "wrong_label",
            {"op": "reduce_scatter", "topology": "line"},
            ["says replicated, and the devices hold parts of dim 3"],
        ),
        ("wrong_label", {"op": "line_all_gather", "mesh": "2x4", "cluster_axis": 1}, ["hold different data", "axis 0"]),
        ("wrong_label; zeros", {"op": "all_to_all"}, ["wrong data"]),
        *(
            ("drop_device", {"op": op, "dtype": dtype, "data": data}, ["the sum", "within"])
            for op in ("all_reduce", "reduce_scatter")
            for dtype in ("bfloat16", "bfloat8_b", "float32")
            for data in ("normal", "extreme")
        ),
        ("cut_to_bfloat16", {"op": "all_reduce", "mesh": "1x2", "dtype": "float32", "data": "normal"}, ["within"]),
        *(
            ("swap_chunks", {"dtype": dtype, "data": data}, ["device 7"])
            for dtype in ELEMENT_BYTES
            for data in ("normal", "extreme")
        ),
        *(
            ("swap_chunks", {"op": op}, ["device 7"])
            for op in ("all_to_all_dispatch", "all_gather_matmul", "matmul_reduce_scatter")
        ),
    ],
)
def test_an_injected_fault_is_caught(monkeypatch, fault, fields, expected):
    assert emulate(values_for(**fields)).status == "pass"
    monkeypatch.setenv("SWEEP_EMULATOR_FAULTS", fault)
    outcome = emulate(values_for(**fields))
    assert outcome.status == "mismatch"
    assert [part for part in expected if part not in outcome.message] == [], outcome.message


@pytest.mark.parametrize(
    ("fields", "position", "expected"),
    [
        ({"op": "all_gather", "dim": 0}, 0, [(0, 0, [[1, 2]]), (0, 1, [[30, 40]])]),
        ({"op": "reduce_scatter"}, 1, [(0, 0, [[42]])]),
        ({"op": "all_reduce"}, 1, [(0, 0, [[31, 42]])]),
        ({"op": "all_broadcast"}, 1, [(0, 0, [[1, 2]]), (1, 0, [[30, 40]])]),
        ({"op": "all_to_all", "concat_dim": 0}, 1, [(0, 0, [[2]]), (0, 1, [[40]])]),
        ({"op": "point_to_point"}, 1, [(0, 0, [[1, 2]])]),
        ({"op": "point_to_point"}, 0, []),
        ({"op": "broadcast", "sender": 1}, 0, [(0, 0, [[30, 40]])]),
        ({"op": "mesh_partition"}, 1, [(0, 0, [[40]])]),
    ],
)
def test_the_references_against_answers_written_out(fields, position, expected):
    pieces = case_of(values_for(mesh="1x2", shape="1,2", **fields), T3000).expected(
        [[np.array([[1, 2]]), np.array([[30, 40]])]], [0, 1], position
    )
    assert [(each.output, each.start, each.values.tolist()) for each in pieces if each.defined] == expected


def test_the_references_of_ops_with_several_inputs_against_answers_written_out():
    def answer(inputs, position, **fields):
        case = case_of(values_for(mesh="1x2", **fields), T3000)
        arrays = [
            [np.reshape(each, spec.shape) for each in by_device]
            for by_device, spec in zip(inputs, case.tensors.inputs, strict=True)
        ]
        return [
            np.where(each.defined, each.values, -1).ravel().tolist() for each in case.expected(arrays, [0, 1], position)
        ]

    # Experts 0 and 2 live on device 0, and experts 1 and 3 on device 1.
    homes = [[1, 0, 0, 1, 1, 0, 0, 1]] * 2
    dispatch = [[[10, 11], [20, 21]], [[0, 3], [1, 2]], homes]
    assert answer(dispatch, 1, op="all_to_all_dispatch", shape="2,1,1,1", top_k=1) == [[-1, 11, 20, -1], [0, 3, 1, 2]]
    # Expert e answers 10 * e + t for token t.
    combine = [[[0, 1, 20, 21], [10, 11, 30, 31]], [[0, 1, 3, 2]] * 2, homes]
    assert answer(combine, 1, op="all_to_all_combine", shape="2,2,1,1") == [[31, 21]]
    gather = [[[2], [3]], [[1, 10], [100, 1000]]]
    assert answer(gather, 1, op="all_gather_matmul", shape="1,1,1,1", out_features=1) == [[2], [3], [3200]]
    assert answer(gather, 1, op="matmul_reduce_scatter", shape="1,1,1,1", out_features=2) == [[300, 3000], [3020]]


@pytest.mark.parametrize("routing", ["even", "skewed", "empty"])
def test_a_routing_loads_the_devices_as_its_name_says(routing):
    case = case_of(values_for("all_to_all_dispatch", shape="64,1,2,32", routing=routing, top_k=3), T3000)
    picks = np.array(inputs_for(case, 1, 0, number=1)).reshape(-1, 3).astype(int)
    assert (np.diff(np.sort(picks), axis=1) > 0).all()
    loads = np.bincount(picks.ravel() % 8, minlength=8)
    assert {"even": np.ptp(loads) == 0, "skewed": loads.max() > 2 * loads.mean(), "empty": not loads[1::2].any()}[
        routing
    ]


@pytest.mark.parametrize(("dtype", "bits"), [("bfloat16", 8), ("float32", 11)])
@pytest.mark.parametrize("data", ["normal", "extreme"])
def test_the_bound_holds_a_sum_that_is_cut_short_at_every_step_and_is_not_much_looser(dtype, bits, data):
    case = case_of(values_for("all_reduce", dtype=dtype, data=data), T3000)
    inputs = inputs_for(case, 1, 0)

    def cut(values):
        return (values.view(np.uint32) & np.uint32(0xFFFFFFFF << 24 - bits & 0xFFFFFFFF)).view(np.float32)

    total = inputs[0]
    for values in inputs[1:]:
        total = cut(total) + cut(values)
    (piece,) = case.expected([inputs], range(8), 0)
    assert np.isfinite(total).all()
    assert 0.2 < (np.abs(cut(total) - piece.values) / piece.tolerance).max() <= 1


def test_the_error_seen_is_reported_where_one_is_allowed():
    inexact, moved = (emulate(values_for(op, data="normal")) for op in ("all_reduce", "all_gather"))
    assert 0 < inexact.perf["error_share_of_bound"] < 1
    assert f"the largest error is {inexact.perf['largest_error']:.3g}" in inexact.message
    assert (moved.message, "largest_error" in moved.perf) == ("", False)


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(cases(list(current().ops), T3000))
def test_any_valid_case_passes_on_the_emulator(values):
    values |= {"iterations": 1, "burst": min(2, values.get("burst", 1))}
    assume(np.prod(values["shape"]) < 2**16 and Task.single(values, T3000, "test").vector.mark.kind != "invalid")
    outcome = emulate(values)
    assume("smaller than its bound" not in outcome.message)
    assert outcome.status == "pass", outcome.traceback


@pytest.mark.parametrize("dtype", ELEMENT_BYTES)
def test_inputs_differ_on_each_device_and_turn_at_every_position(dtype):
    case = case_of(values_for(dtype=dtype), T3000)
    first, second = (np.array(inputs_for(case, 1, turn)) for turn in (0, 1))
    assert (np.diff(np.sort(first, axis=0), axis=0) != 0).all()
    assert (first != second).all()
    assert np.array_equal(first, inputs_for(case, 1, 0))
    assert len(np.unique(first[0])) >= {"bfloat4_b": 14, "bfloat8_b": 254, "uint8": 256}.get(dtype, first[0].size // 2)


def test_float32_uses_its_whole_mantissa():
    bits = inputs_for(case_of(values_for(dtype="float32"), T3000), 1, 0)[0].view(np.uint32)
    assert all(0.4 < (bits >> bit & 1).mean() < 0.6 for bit in range(23))


def test_pages_are_tiles_in_core_order():
    tiles = np.kron(np.arange(6).reshape(2, 3), np.ones((32, 32)))

    def order(orientation, grid):
        memory = Memory("l1", "block", (32, 32), grid, orientation)
        return Paging(TensorSpec((64, 96), "float32", "tile", memory)).write(tiles)[:, 0].tolist()

    assert order("row", "0,0-2,1") == [0, 1, 2, 3, 4, 5]
    assert order("col", "0,0-1,2") == [0, 3, 1, 4, 2, 5]


def test_a_case_beyond_the_host_memory_limit_is_unsupported():
    outcome = emulate(values_for(shape="1,1,4096,4096"), host_memory_gib=1)
    assert (outcome.status, "--host-memory is 1 GiB" in outcome.message) == ("unsupported", True)
