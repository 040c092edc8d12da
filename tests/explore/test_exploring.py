"""From a failure to a bug report: try, shrink, fuzz and repro."""

import ast
import re
import socket
import sys
from math import prod
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest

from cclsweep.cases.data import inputs_for
from cclsweep.cases.derived import case_of, values_of
from cclsweep.explore.fuzz import draw_cases
from cclsweep.explore.repro import run_script
from cclsweep.explore.subject import Subject
from cclsweep.machines.machine import T3000
from cclsweep.options import Settings
from cclsweep.project.exploring import _where_it_failed
from cclsweep.targets.catalog import TARGETS
from cclsweep.targets.testbed import Testbed
from cclsweep.worker.collective import seed_of
from support import EMULATOR, MOCK

BUG = ("all_gather", "shape=3,2,96,480", "dtype=float32", "layout=row_major", "buffer=l1", "api=async")


def failing(project, *case, **how):
    return project.json("try", *case, code=1, **how)["vector"]


def test_try_refuses_an_invalid_case_unless_forced(project):
    case = ("try", "all_gather", "shape=32,32", "num_links=2", *EMULATOR)
    refused = project.json(*case, code=5)
    assert (refused["status"], refused["message"]) == (
        "invalid",
        "8 devices with 2 links are not supported on T3000 devices",
    )
    assert project.json(*case, "--force", code=1)["status"] == "error"
    assert project.json(*case, "mesh=1x2")["output_shape"] == [32, 64]


def test_shrink_survives_crashes_keeps_the_signature_and_says_what_matters(project):
    project.environment["SWEEP_EMULATOR_FAULTS"] = "error if dtype=float32 and shape[-1]>=40; crash if shape[-1]=1"
    sharding = ("memory_layout=height", "shard_shape=192,96", "shard_grid=1,1-1,3", "orientation=col")
    start = failing(
        project, "line_all_gather", "shape=3,2,96,96", "dim=2", "dtype=float32", "iterations=3", *sharding, *EMULATOR
    )
    shrunk = project.json("shrink", start)
    assert (shrunk["status"], shrunk["signature"]) == ("error", "error: RuntimeError: injected error")
    params = shrunk["params"]
    assert (params["mesh"], params["memory_layout"], "iterations" in params) == ("1x2", "interleaved", False)
    assert params["shape"][0] == 1 and 40 <= params["shape"][1] <= 48 and len(params["shape"]) == 2
    assert set(shrunk["matters"]) == {"dtype", "shape"}
    assert shrunk["vector_id"] in project("show", shrunk["vector_id"]).stdout


def test_for_an_out_of_memory_shrink_finds_the_largest_that_fits(project):
    project.environment["SWEEP_EMULATOR_FAULTS"] = "oom if shape[-1]>700"
    shrunk = project.json("shrink", failing(project, "all_gather", "shape=32,4096", "mesh=1x2", *EMULATOR))
    assert shrunk["largest_that_fits"]["shape"] == [1, 672]


def test_shrink_keeps_to_its_budget_and_will_not_shrink_a_pass(project):
    start = failing(project, "all_gather", "shape=64,64", *EMULATOR, env={"SWEEP_EMULATOR_FAULTS": "zeros"})
    hurried = project.json("shrink", start, "--budget", 0.001, env={"SWEEP_EMULATOR_FAULTS": "zeros"})
    assert (hurried["out_of_time"], hurried["params"]["shape"]) == (True, [64, 64])
    assert "does not fail on emulator now" in project.error("shrink", start, code=5)


def test_fuzz_gives_up_a_case_that_outlasts_its_budget_and_is_then_incomplete(project):
    fuzz = ("fuzz", "all_reduce", "--budget", 4, "--timeout", "1h", *EMULATOR)
    done = project.json(*fuzz, code=3, env={"SWEEP_EMULATOR_FAULTS": "hang"})
    assert (done["counts"], done["verdict"]["word"]) == ({"not_run": 1}, "Incomplete")
    assert "given up" in done["verdict"]["reason"]


def test_fuzz_draws_traces_and_no_known_hang(project):
    project.write(
        "marks.toml", '[[known_failure]]\nid = "a"\nreason = "b"\nwhere = "layout=row_major"\nmatching = "hang"'
    )
    project("fuzz", "all_reduce", "--budget", 5, "--seed", 2, *EMULATOR)
    drawn = [row["params"] for row in project.results()]
    assert {case["layout"] for case in drawn} == {"tile"}
    assert {case.get("trace", False) for case in drawn} == {False, True}


def test_fuzz_prints_a_new_seed_and_keeps_what_it_finds_as_vectors(project):
    faults = {"SWEEP_EMULATOR_FAULTS": "error if dtype!=bfloat16"}
    done = project.json("fuzz", "all_reduce", "--budget", 10, "--seed", 1, *EMULATOR, code=1, env=faults)
    (found,) = done["found"]
    assert found["params"]["dtype"] != "bfloat16"
    assert project.json("run", "all_reduce", "--suite", "fuzz", *EMULATOR, code=1, env=faults)["counts"] == {"error": 1}
    assert project.results()[0]["vector_id"] == found["vector_id"]
    seeds = {
        re.search(
            r"seed (\d+)", project("fuzz", "all_reduce", "--budget", 0.01, *EMULATOR, code=5, env={"CI": "true"}).stdout
        )[1]
        for _ in "12"
    }
    assert len(seeds) == 2
    assert not (project.path / ".hypothesis").exists()


DRAWS = """
from random import Random
from cclsweep.explore.fuzz import draw_cases
from cclsweep.machines.machine import T3000
import numbers_of_mine
print(draw_cases(["all_gather", "reduce_scatter"], T3000, 60, Random(7)))
"""


def test_a_seed_draws_the_same_cases_in_any_process_whatever_source_is_loaded(project):
    """Hypothesis's own generator also draws the numbers that it finds in loaded files."""
    project.write("numbers_of_mine.py", f"SIZES = {list(range(101, 300))}")
    script = project.write("draw.py", DRAWS)
    printed = project(script, program=sys.executable, env={"PYTHONHASHSEED": "5", "CI": "true"}).stdout
    assert printed.strip() == str(draw_cases(["all_gather", "reduce_scatter"], T3000, 60, Random(7)))
    assert not (project.path / ".hypothesis").exists()


def test_draws_reach_both_ends_of_a_range():
    """Older releases of Hypothesis turn bytes into no negative number, and miss the top of a range that skips 0."""
    drawn = draw_cases(["all_gather"], T3000, 100, Random(0))
    assert len(drawn) == 100
    assert {-2, 1} <= {case.get("dim") for case in drawn}
    assert {case.get("iterations", 1) for case in drawn} == {1, 2, 3}


def test_shrink_changes_together_two_fields_that_cannot_change_alone(project):
    project.environment["SWEEP_EMULATOR_FAULTS"] = (
        "error if dtype=float32 and iterations=1 and burst=1; error if dtype=float32 and iterations=2 and burst=2"
    )
    start = failing(
        project, "all_gather", "mesh=1x2", "shape=1,1", "dtype=float32", "iterations=2", "burst=2", *EMULATOR
    )
    assert not {"iterations", "burst"} & set(project.json("shrink", start)["params"])


@pytest.mark.ttnn
def test_the_row_major_bug_shrinks_and_its_script_shows_it_on_the_mock(project):
    shrunk = project.json("shrink", failing(project, *BUG, *MOCK, env={"API_TOKEN": "secret"}))
    assert prod(shrunk["params"]["shape"]) <= 1024
    assert [shrunk["params"][name] for name in ("layout", "api", "dtype")] == ["row_major", "async", "bfloat16"]
    assert set(shrunk["matters"]) == {"buffer", "layout", "api"}
    assert shrunk["signature"].endswith("asked for L1 interleaved, got DRAM interleaved")
    script = project("repro", shrunk["vector_id"]).stdout
    imported = {
        alias.name
        for node in ast.walk(ast.parse(script))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }
    assert imported == {"os", "sys", "SimpleNamespace", "numpy", "ttnn"}
    assert len(script.splitlines()) < 140
    assert [
        word for word in ("secret", str(project.path.parent), socket.gethostname()) if re.search(rf"\b{word}\b", script)
    ] == []
    assert "wrong memory config" in project.error("repro", shrunk["vector_id"], "--run", code=1)


@pytest.mark.ttnn
@pytest.mark.parametrize(
    "case",
    [
        "all_gather mesh=1x4 num_links=2 memory_layout=width shard_shape=64,64 shard_grid=1,1-4,1",
        "reduce_scatter api=async dtype=bfloat8_b",
        "all_reduce mesh=2x4 cluster_axis=1 topology=line api=async",
        "all_broadcast dtype=int32",
        "all_to_all mesh=1x2 concat_dim=0 iterations=2 reuse_buffers=true",
        "point_to_point mesh=2x4 cluster_axis=0 topology=line",
        "mesh_partition mesh=1x2 dim=0 layout=row_major memory_layout=width shard_shape=64,96 shard_grid=0,0-2,0",
    ],
)
def test_the_script_of_a_good_case_runs_on_the_mock(project, case):
    tried = project.json("try", *case.split(), "shape=64,256", *EMULATOR)
    script = project("repro", tried["vector"]).stdout
    assert [line for line in tried["call"].splitlines() if line not in script] == []
    assert "no fault seen" in project("repro", tried["vector"], "--run", *MOCK).stdout


@pytest.mark.ttnn
def test_a_script_makes_the_same_data_and_checks_it(project):
    """Told that it is not on the mock, it compares data there, where none has moved."""
    tried = project.json("try", "all_gather", "shape=32,32", "mesh=1x2", *EMULATOR)
    script = re.sub("ON_MOCK = .*", "ON_MOCK = False", project("repro", tried["vector"]).stdout)
    saved = project.path / "inputs.npy"
    assert (
        run_script(
            script.replace("on_host =", f"np.save({str(saved)!r}, inputs[0]); on_host ="),
            Subject(tried["vector"], values_of(tried["params"]), None, None),
            Testbed(TARGETS["mock"]),
        )
        == 1
    )
    assert np.array_equal(
        np.load(saved), inputs_for(case_of(values_of(tried["params"]), T3000), seed_of(tried["vector"]), 0)
    )


@pytest.mark.ttnn
def test_the_script_of_a_hang_ends_by_itself(project):
    hung = failing(
        project, "all_gather", "shape=32,32", "--timeout", 1, *EMULATOR, env={"SWEEP_EMULATOR_FAULTS": "hang"}
    )
    stuck = project("repro", hung).stdout.replace("ttnn.synchronize_device(mesh)", "__import__('time').sleep(30)")
    subject = Subject(hung, {"op": "all_gather", "shape": (32, 32)}, None, None)
    assert run_script(stuck, subject, Testbed(TARGETS["mock"])) == 1
    assert "no fault seen" in project("repro", hung, "--run", *MOCK).stdout


@pytest.mark.parametrize(
    ("recorded", "target", "dispatch"),
    [
        ({"dispatch": "fast"}, None, "fast"),
        ({"samples": 5}, None, "fast"),
        ({}, None, None),
        ({"dispatch": "fast"}, "mock", None),
    ],
)
def test_a_failure_on_the_simulator_is_sought_under_the_dispatch_that_showed_it(recorded, target, dispatch):
    run = SimpleNamespace(target="ttsim", machine="t3000", settings=Settings(**recorded))
    settings = Settings(target_name=target or "auto")
    case = {"op": "all_gather", "shape": (32, 32)}
    assert _where_it_failed(Subject("", case, None, run), settings).dispatch == dispatch
    in_a_burst = _where_it_failed(Subject("", case | {"burst": 2}, None, run), settings)
    assert in_a_burst.dispatch == (None if target else "fast")
