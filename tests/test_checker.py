"""The emulator moves real pages, so a fault injected there is a fault that the checker must find."""

import numpy as np
import pytest
from hypothesis import assume, given, settings

from cclsweep.ccl.data import inputs_for
from cclsweep.ccl.derived import case_of
from cclsweep.ccl.machines import T3000
from cclsweep.ccl.registry import current
from cclsweep.ccl.tensors import ELEMENT_BYTES, Memory, TensorSpec
from cclsweep.execute.collective import CollectiveExecutor
from cclsweep.execute.task import Task
from cclsweep.explore.strategies import cases
from cclsweep.sources.spellings import read_case
from cclsweep.targets.catalog import TARGETS
from cclsweep.targets.pages import Paging
from cclsweep.targets.settings import Settings

BLOCKS = {"shape": "64,96", "memory_layout": "block", "shard_shape": "32,32", "shard_grid": "0,0-2,1"}


def values_for(op="all_gather", **fields):
    return read_case({"op": op, "shape": "1,1,32,256"} | fields)


def emulate(values, **options):
    task = Task.single(values, T3000, "test")
    return CollectiveExecutor(Settings(TARGETS["emulator"], **options), task.placement(T3000)).run(task, lambda _: None)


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
    ],
)
def test_the_references_against_answers_written_out(fields, position, expected):
    pieces = case_of(values_for(mesh="1x2", shape="1,2", **fields), T3000).expected(
        [[np.array([[1, 2]]), np.array([[30, 40]])]], [0, 1], position
    )
    assert [(each.output, each.start, each.values.tolist()) for each in pieces if each.defined] == expected


@settings(max_examples=60)
@given(cases(list(current().ops), T3000))
def test_any_valid_case_passes_on_the_emulator(values):
    assume(Task.single(values, T3000, "test").vector.mark.kind != "invalid")
    outcome = emulate(values)
    assert outcome.status == "pass", outcome.traceback


@pytest.mark.parametrize("dtype", ELEMENT_BYTES)
def test_inputs_differ_on_each_device_and_turn_at_every_position(dtype):
    case = case_of(values_for(dtype=dtype), T3000)
    first, second = (np.array(inputs_for(case, 1, turn)) for turn in (0, 1))
    assert (np.diff(np.sort(first, axis=0), axis=0) != 0).all()
    assert (first != second).all()
    assert np.array_equal(first, inputs_for(case, 1, 0))
    assert len(np.unique(first[0])) >= {"bfloat4_b": 14, "bfloat8_b": 254}.get(dtype, first[0].size // 2)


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
