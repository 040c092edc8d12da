"""The emulator moves real pages, so a fault injected there is a fault that the checker must find."""

import doctest
from importlib import import_module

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
from cclsweep.targets.paging import Paging
from cclsweep.targets.testbed import Testbed
from cclsweep.worker.collective import CollectiveExecutor
from cclsweep.worker.task import Task
from support import smoke_case

BLOCKS = {"shape": "64,96", "memory_layout": "block", "shard_shape": "32,32", "shard_grid": "0,0-2,1"}


def values_for(op="all_gather", **fields):
    """Returns a small valid case of any op."""
    usual = {"op": op, "shape": "1,1,32,256"}
    if op == "all_to_all_dispatch":
        usual |= {"layout": "row_major", "shape": "4,1,2,32"}
    if op == "all_to_all_combine":
        usual |= {"layout": "row_major", "shape": "2,8,2,32"}
    return read_case(usual | fields)


def emulate(values, machine=T3000, **options):
    task = Task.single(values, machine, "test")
    executor = CollectiveExecutor(Testbed(TARGETS["emulator"], machine, **options), task.placement(machine))
    return executor.run(task, lambda _: None)


@pytest.fixture
def assert_caught(monkeypatch):
    """Gives a check that a case passes, and that with a fault it is a mismatch whose message has some parts."""

    def check(fault, fields, expected):
        assert emulate(values_for(**fields)).status == "pass"
        monkeypatch.setenv("SWEEP_EMULATOR_FAULTS", fault)
        outcome = emulate(values_for(**fields))
        assert outcome.status == "mismatch"
        for part in expected:
            assert part in outcome.message

    return check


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
        ("clobber_input", {}, ["changed its input on device 0"]),
        ("clobber_input", {"op": "all_to_all_combine"}, ["changed its input on device 0"]),
        (
            "wrong_label",
            {"op": "reduce_scatter", "topology": "line"},
            ["says replicated, and the devices hold parts of dim 3"],
        ),
        ("wrong_label", {"op": "line_all_gather", "mesh": "2x4", "cluster_axis": 1}, ["hold different data", "axis 0"]),
        ("wrong_label; zeros", {"op": "all_to_all"}, ["wrong data"]),
        ("cut_to_bfloat16", {"op": "all_reduce", "mesh": "1x2", "dtype": "float32", "data": "normal"}, ["within"]),
        ("swap_chunks", {"op": "all_to_all_dispatch"}, ["device 7"]),
        ("swap_chunks", {"op": "all_gather_matmul"}, ["device 7"]),
        ("swap_chunks", {"op": "matmul_reduce_scatter"}, ["device 7"]),
    ],
)
def test_an_injected_fault_is_caught(assert_caught, fault, fields, expected):
    assert_caught(fault, fields, expected)


@pytest.mark.parametrize("op", current().ops)
def test_an_unwritten_output_is_caught_for_every_op(monkeypatch, op):
    values, machine = smoke_case(op)
    assert emulate(values, machine).status == "pass"
    monkeypatch.setenv("SWEEP_EMULATOR_FAULTS", "zeros")
    outcome = emulate(values, machine)
    assert outcome.status == "mismatch"
    assert "has zeros" in outcome.message


@pytest.mark.parametrize("dtype", ELEMENT_BYTES)
@pytest.mark.parametrize("fault", ["return_input", "drop_device"])
def test_a_missing_term_is_caught_in_an_exact_sum(assert_caught, fault, dtype):
    assert_caught(fault, {"op": "all_reduce", "dtype": dtype}, ["the sum"])


@pytest.mark.parametrize("data", ["normal", "extreme"])
@pytest.mark.parametrize("dtype", ["bfloat16", "bfloat8_b", "float32"])
@pytest.mark.parametrize("op", ["all_reduce", "reduce_scatter"])
def test_a_missing_term_is_caught_despite_the_rounding_bound(assert_caught, op, dtype, data):
    assert_caught("drop_device", {"op": op, "dtype": dtype, "data": data}, ["the sum", "within"])


@pytest.mark.parametrize("data", ["normal", "extreme"])
@pytest.mark.parametrize("dtype", ELEMENT_BYTES)
def test_swapped_chunks_are_caught_in_real_data(assert_caught, dtype, data):
    assert_caught("swap_chunks", {"dtype": dtype, "data": data}, ["device 7"])


@pytest.mark.parametrize(("dtype", "bits"), [("bfloat16", 8), ("float32", 11)])
@pytest.mark.parametrize("data", ["normal", "extreme"])
def test_the_bound_holds_a_sum_that_is_cut_short_at_every_step_and_is_not_much_looser(dtype, bits, data):
    case = case_of(values_for("all_reduce", dtype=dtype, data=data), T3000)
    inputs = inputs_for(case, 1, 0)

    def cut(values):
        dropped = 24 - bits
        return (values.view(np.uint32) >> dropped << dropped).view(np.float32)

    total = inputs[0]
    for values in inputs[1:]:
        total = cut(total) + cut(values)
    (piece,) = case.expected([inputs], range(8), 0)
    assert np.isfinite(total).all()
    assert 0.2 < (np.abs(cut(total) - piece.values) / piece.tolerance).max() <= 1


def test_the_error_seen_is_reported_where_one_is_allowed():
    inexact = emulate(values_for("all_reduce", data="normal"))
    assert 0 < inexact.perf["error_share_of_bound"] < 1
    assert f"the largest error is {inexact.perf['largest_error']:.3g}" in inexact.message

    moved = emulate(values_for("all_gather", data="normal"))
    assert moved.message == ""
    assert "largest_error" not in moved.perf


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(cases(list(current().ops), T3000))
def test_any_valid_case_passes_on_the_emulator(values):
    values |= {"iterations": 1, "burst": min(2, values.get("burst", 1))}
    assume(np.prod(values["shape"]) < 2**16)
    assume(Task.single(values, T3000, "test").vector.mark.kind != "invalid")
    outcome = emulate(values)
    assume("smaller than its bound" not in outcome.message)
    assert outcome.status == "pass", outcome.traceback


@pytest.mark.parametrize("dtype", ELEMENT_BYTES)
def test_inputs_differ_on_each_device_and_turn_at_every_position(dtype):
    case = case_of(values_for(dtype=dtype), T3000)
    first = np.array(inputs_for(case, seed=1, turn=0))
    second = np.array(inputs_for(case, seed=1, turn=1))
    assert (np.diff(np.sort(first, axis=0), axis=0) != 0).all()
    assert (first != second).all()
    assert np.array_equal(first, inputs_for(case, 1, 0))
    values_of_narrow_dtypes = {"bfloat4_b": 14, "bfloat8_b": 254, "uint8": 256}
    assert len(np.unique(first[0])) >= values_of_narrow_dtypes.get(dtype, first[0].size // 2)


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
    assert outcome.status == "unsupported"
    assert "--host-memory is 1 GiB" in outcome.message


@pytest.mark.parametrize("module", ["cores", "tensors", "symbol", "reference"])
def test_the_examples_in_docstrings(module):
    results = doctest.testmod(import_module(f"cclsweep.cases.{module}"))
    assert results.attempted > 0
    assert results.failed == 0
