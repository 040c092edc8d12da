"""Faults that one call, alone and on an empty cache, cannot show."""

import ast
import gc
from itertools import pairwise, product

import numpy as np
import pytest

from cclsweep.cases.data import data_to_move, turns_per_lap
from cclsweep.machines.machine import T3000
from cclsweep.run.supervisor import shortest
from cclsweep.space.cover import alike_in_a_row
from cclsweep.targets.catalog import TARGETS
from cclsweep.targets.testbed import Testbed
from cclsweep.worker.call import Call
from cclsweep.worker.collective import CollectiveExecutor
from cclsweep.worker.task import Task
from support import EMULATOR, MOCK, wait_until

GRID = """
s = Suite("s", dict(op=["all_gather"], mesh=["1x2"], shape=[(32, 32), (64, 32), (96, 32)], dim=[0, 1], buffer=["dram", "l1"]))
"""
ONE = ("try", "all_gather", "mesh=1x2", "shape=32,32", *EMULATOR)


def faulty(fault):
    return {"SWEEP_EMULATOR_FAULTS": fault}


@pytest.mark.parametrize("how", [[], ["trace=true"], ["reuse_buffers=true"], ["--perf"]])
def test_a_race_shows_only_in_a_burst(project, how):
    assert project.json(*ONE, "iterations=8", *how, env=faulty("race"))["status"] == "pass"
    assert project.json(*ONE, "burst=4", *how)["status"] == "pass"
    assert "in call 2 of a burst of 4" in project.json(*ONE, "burst=4", *how, env=faulty("race"), code=1)["message"]


@pytest.mark.parametrize(("dtype", "burst"), [("bfloat4_b", 14), ("bfloat4_b", 28), ("bfloat8_b", 254)])
def test_a_call_gets_fresh_block_floats_on_every_lap_of_any_burst(dtype, burst):
    first, second = (data_to_move((32, 32), dtype, 1, turn, 0) for turn in (0, turns_per_lap(burst)))
    assert (first != second).all()


def test_the_regression_of_a_gather_after_a_replay_runs_in_that_order(project):
    where = "layout=row_major and shape=1,1,32,64"
    project("run", "all_gather", "--suite", "regressions", "--where", where, "--keep-cache", *EMULATOR)
    traced = [row["params"].get("trace", False) for row in sorted(project.results(), key=lambda row: row["started"])]
    assert traced[traced.index(True) - 1 :][:3] == [False, True, False]


def test_the_time_of_a_burst_is_for_one_call(project):
    one, four = (project.json(*ONE, f"burst={burst}")["perf"]["median_ns"] for burst in (1, 4))
    assert one == four


def test_a_cache_key_that_ignores_a_field_shows_only_on_a_kept_cache_and_is_cut_down(project):
    project.suite(GRID)
    fault = faulty("cache_ignores_dim if shape[0]=64 and buffer=l1")
    assert project.json("run", "mine", *EMULATOR, env=fault)["counts"] == {"pass": 12}
    said = project("run", "mine", "--keep-cache", *EMULATOR, env=fault, code=1).stdout
    rows = project.results()
    steps = [
        sum(a["params"][name] != b["params"][name] for name in a["params"])
        for a, b in pairwise(sorted(rows, key=lambda row: row["started"]))
    ]
    assert set(steps) == {1}
    (failure,) = [row for row in rows if row["status"] != "pass"]
    (needed,) = failure["after"]
    assert failure["flag"] == "needs_earlier"
    assert needed["params"] == failure["params"] | {"dim": 1 - failure["params"]["dim"]}

    vector = failure["vector_id"]
    assert f"run --replay {vector} --target emulator --machine t3000 --keep-cache" in said
    assert "cut down already" in project.error("shrink", vector)
    script = ast.parse(project("repro", vector).stdout)
    earlier, last = script.body[-4:-2]
    assert (ast.unparse(earlier.iter), ast.unparse(last)) == ("[case_1]", "case_2()")
    assert "Use --replay" in project("run", "--failed", 2, *EMULATOR, env=fault).stderr
    assert project.json("run", "--replay", vector, *EMULATOR, env=fault, code=1)["counts"] == {"pass": 1, "mismatch": 1}


def test_a_full_cache_is_not_blamed_on_a_vector_and_a_vector_too_large_still_is(project):
    project.suite(GRID)
    run = ("run", "mine", "--keep-cache", *EMULATOR)
    assert project.json(*run, env=faulty("small_cache"))["counts"] == {"pass": 12}
    counts = project.json(*run, env=faulty("small_cache; oom if shape[0]=96 and dim=1 and buffer=l1"), code=1)["counts"]
    assert counts == {"pass": 11, "oom_l1": 1}


def test_fuzzing_on_a_kept_cache_finds_the_pair(project):
    fuzz = ("fuzz", "all_gather", "--machine", "n300", "--seed", 1, "--budget", "10m", "--keep-cache", *EMULATOR)
    fuzzer = project.start(*fuzz, env=faulty("cache_ignores_shape"))
    wait_until(lambda: '"after": [' in project("results", "--format", "jsonl", code=None).stdout, 300, every=1)
    fuzzer.terminate()
    found = [row for row in project.results() if row["after"]]
    assert {len(row["after"]) for row in found} == {1}
    assert found[0]["after"][0]["params"]["shape"] != found[0]["params"]["shape"]


@pytest.mark.parametrize("needed", [{0}, {37}, {3, 29}, {10, 11, 39}])
def test_a_sequence_is_cut_down_to_what_the_failure_needs(needed):
    assert shortest(list(range(40)), lambda sequence: needed <= set(sequence)) == sorted(needed)


def test_a_chain_takes_every_row_once_and_mostly_by_one_step():
    table = np.random.default_rng(0).permutation(list(product(range(5), range(7), range(3), range(20))))
    order = alike_in_a_row(list(table.T))
    assert sorted(order) == list(range(len(table)))
    assert np.mean((table[order[1:]] != table[order[:-1]]).sum(axis=1) == 1) > 0.95


@pytest.mark.ttnn
def test_ttnn_takes_bursts_and_persistent_buffers_on_a_kept_cache_and_so_do_their_scripts(project):
    project.suite(
        """
        s = Suite("s", dict(mesh=["1x2"], topology=["line"], burst=[2], reuse_buffers=[True]), cases=[
            dict(op="reduce_scatter", shape=(1, 1, 32, 64), api="async", data="normal", num_workers_per_link=2),
            dict(op="point_to_point", shape=(32, 64)),
            dict(op="all_to_all_dispatch", shape=(4, 1, 2, 64), layout="row_major", routing="skewed"),
            dict(op="matmul_reduce_scatter", shape=(1, 1, 32, 64), out_dtype="bfloat8_b"),
        ])
        """
    )
    assert project.json("run", "mine", "--keep-cache", *MOCK)["counts"] == {"accepted": 4}
    rows = project.by("op")
    assert "persistent_output_buffers=[persistent[0], output]" in rows["reduce_scatter"]["call"]
    assert "num_workers_per_link=2" in rows["reduce_scatter"]["call"]
    assert "output_tensor=output, intermediate_tensor=persistent" in rows["point_to_point"]["call"]
    assert "output_tensors=output" in rows["all_to_all_dispatch"]["call"]
    assert "dtype=ttnn.bfloat8_b" in rows["matmul_reduce_scatter"]["call"]
    for op in ("reduce_scatter", "all_to_all_dispatch"):
        assert "no fault seen" in project("repro", rows[op]["vector_id"], "--run").stdout


def test_a_vectors_tensors_are_freed_without_the_garbage_collector():
    task = Task.single({"op": "all_gather", "mesh": "1x2", "shape": (32, 32)}, T3000, "test")
    executor = CollectiveExecutor(Testbed(TARGETS["emulator"]), task.placement(T3000))
    gc.collect()
    gc.disable()
    try:
        assert executor.run(task, lambda _: None).status == "pass"
        assert [each for each in gc.get_objects() if isinstance(each, Call)] == []
    finally:
        gc.enable()
