"""`tune`, on the emulator, whose clock and whose faults a test can set."""

import json
import signal
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from cclsweep import Project, Status
from cclsweep.analysis.race import Race
from cclsweep.explore.tune import candidates_for
from cclsweep.machines.machine import MACHINES
from cclsweep.run.supervisor import Supervisor
from cclsweep.targets.catalog import EMULATOR as TARGET
from cclsweep.targets.testbed import Testbed
from support import EMULATOR, MOCK, wait_until

CALL = ("tune", "all_gather", "mesh=1x2", "shape=32,32", "num_links=1", *EMULATOR)
WORKERS = ("--over", "num_workers_per_link=1,2,4")
MODEL = (
    """
#dram = #ttnn.buffer_type<dram>
#narrow = #ttnn.ttnn_layout<(d0, d1) -> (d0, d1), <1x1>, memref<1x1x!ttcore.tile<32x32, bf16>, #dram>, <interleaved>>
#wide = #ttnn.ttnn_layout<(d0, d1) -> (d0, d1), <1x1>, memref<1x2x!ttcore.tile<32x32, bf16>, #dram>, <interleaved>>
%0 = "ttnn.get_device"() <{mesh_shape = #ttnn<mesh_shape 1x2>}> : () -> !ttnn.device
%1 = "ttnn.all_gather"(%0) <{all_gather_dim = 1 : si32, cluster_axis = 1 : ui32, topology = #ttcore.topology<ring>}> : (tensor<32x32xbf16, #narrow>) -> tensor<32x64xbf16, #wide>
"""
    + 3
    * """
%2 = "ttnn.reduce_scatter"(%1) <{cluster_axis = 1 : ui32, reduce_type = #ttcore.reduce_type<sum>, scatter_dim = 1 : si32}> : (tensor<32x64xbf16, #wide>) -> tensor<32x32xbf16, #narrow>
"""
)


def faulty(fault):
    return {"SWEEP_EMULATOR_FAULTS": fault}


def test_the_fastest_right_candidate_wins_and_those_that_fail_are_stored(project):
    faults = (
        "slow if num_workers_per_link in (auto, 1); zeros if num_workers_per_link=2; crash if num_workers_per_link=8"
    )
    done = project(*CALL, "--over", "num_workers_per_link=1,2,4,8", "--json", env=faulty(faults), code=1)
    (tuned,) = json.loads(done.stdout)
    assert [each["params"].get("num_workers_per_link") for each in tuned["ranking"]] == [4, None, 1]
    assert tuned["winner"]["gain"] == pytest.approx(1 - 1 / 1.1, abs=0.001)
    assert tuned["default"]["median_ns"] == tuned["ranking"][1]["median_ns"]
    assert "a gain of 9.1%" in done.stderr
    assert "num_links=1, topology=ttnn.Topology.Ring, num_workers_per_link=4" in done.stderr
    stored = {row["params"].get("num_workers_per_link"): row["status"] for row in project.results(1)}
    assert stored == {None: "pass", 1: "pass", 2: "mismatch", 4: "pass", 8: "crash"}


def test_a_candidate_that_goes_wrong_only_in_a_long_measurement_does_not_count(project):
    faults = faulty("slow if num_workers_per_link!=2; wears_out if num_workers_per_link=2")
    (tuned,) = project.json(*CALL, *WORKERS, env=faults, code=1)
    assert (tuned["winner"], tuned["counts"]) == (None, {"pass": 3, "mismatch": 1})


def test_with_no_real_difference_there_is_no_winner(project):
    assert "no real difference" in project(*CALL, *WORKERS).stdout


def test_by_default_it_varies_topology_links_entry_point_and_the_three_numbers():
    machine = MACHINES["p300x2"]
    found = candidates_for({"op": "all_gather", "shape": (32, 32)}, {}, Testbed(TARGET, machine))
    params = [task.params(machine) for task in found.runnable]
    assert found.runnable[0] == found.default
    assert {(each["op"], each["api"], each["num_links"]) for each in params} == {
        (op, *call)
        for op in ("all_gather", "line_all_gather")
        for call in (("public", "auto"), ("async", 1), ("async", 2))
    }
    assert len(params) == len({task.key for task in found.runnable}) == 2 + 2 * 2 * 7 * 5 * 4


def test_a_suite_is_weighed_by_its_call_counts(project):
    project.write("model.mlir", MODEL)
    project("import", "model.mlir", "--suite", "llama")
    faults = faulty("slow if num_workers_per_link!=2 and op=reduce_scatter")
    tune = ("tune", "--suite", "llama", *WORKERS, *EMULATOR)
    done = project(*tune, "--json", env=faults)
    calls = {each["params"]["op"]: each for each in json.loads(done.stdout)}
    scatter, gather = calls["reduce_scatter"], calls["all_gather"]
    assert (scatter["calls"], gather["calls"], gather["winner"]) == (3, 1, None)
    before = 3 * scatter["default"]["median_ns"] + gather["default"]["median_ns"]
    saved = 3 * (scatter["default"]["median_ns"] - scatter["winner"]["median_ns"])
    assert f"{before / 1000:.4g} us before, {(before - saved) / 1000:.4g} us after" in done.stderr


def test_a_suite_can_be_held_to_one_fabric(project):
    project.suite('s = Suite("m", dict(op=["reduce_scatter"], shape=[(1, 256)], topology=["ring", "line"]))')
    tune = ("tune", "--suite", "m", "--over", "num_links=1", *EMULATOR)
    assert "a model has only one" in project(*tune).stdout
    assert {each["params"]["fabric"] for each in project.json(*tune, "fabric=1d")} == {"1d"}


def test_a_winner_of_one_call_that_goes_wrong_for_the_next_wins_nothing(tmp_path, monkeypatch):
    settle, visits = Supervisor.settle, Counter()

    def wearing_out(self, task, *others, **options):
        result, workers = settle(self, task, *others, **options), task.values.get("num_workers_per_link")
        visits[workers] += 1
        # It lasts through the first call's first look, three rounds and duel.
        return replace(result, status=Status.XFAIL, perf=None) if workers == 2 and visits[2] > 10 else result

    monkeypatch.setattr(Supervisor, "settle", wearing_out)
    monkeypatch.setenv("SWEEP_EMULATOR_FAULTS", "slow if num_workers_per_link!=2")
    (tmp_path / "sweeps").mkdir()
    (tmp_path / "sweeps/mine.py").write_text(
        "from cclsweep import Suite\n"
        's = Suite("m", dict(op=["all_gather"], mesh=["1x2"], shape=[(32, 32)], num_workers_per_link=[1, 4]))'
    )
    tuned = Project(tmp_path).tune(suite="m", over={"num_workers_per_link": [2]}, target="emulator")
    assert visits[2] == 11
    assert [each.winner for each in tuned.calls] == [None, None]


def test_a_winner_that_is_sometimes_wrong_says_so(project):
    mark = '[[known_failure]]\nid = "race"\nreason = "a race"\nwhere = "num_workers_per_link=2"\nmatching = "wrong"\nstrict = false\n'
    project.write("marks.toml", mark)
    said = project(*CALL, *WORKERS, env=faulty("slow if num_workers_per_link!=2")).stdout
    assert "marked as a known failure: a race" in said


def test_tuning_does_not_hide_the_failures_of_the_last_night(project):
    project("run", "point_to_point", "--suite", "smoke", "--sample", 1, *EMULATOR, env=faulty("zeros"), code=1)
    project(*CALL, *WORKERS)
    assert project.json("run", "--failed", *EMULATOR)["counts"] == {"pass": 1}
    project(*CALL, *WORKERS, env=faulty("zeros if num_workers_per_link=2"), code=1)
    assert "in no suite" in project.error("run", "--failed", 4, *EMULATOR)


def test_a_killed_run_is_resumed_with_its_samples_and_a_hang_is_not_paid_for_again(project):
    tune, faults = (
        (*CALL, "--over", "num_workers_per_link=2,3"),
        faulty("hang if num_workers_per_link=3; slow if num_workers_per_link=auto"),
    )
    first = project.start(*tune, "--timeout", "1", env=faults)
    store = project.path / "results/results.db"
    wait_until(lambda: store.exists() and "hang" in project("runs", code=None).stdout)
    first.send_signal(signal.SIGKILL)
    first.wait()
    before = project.sql("results", "SELECT started FROM results WHERE status = 'hang'")
    (tuned,) = project.json(*tune, "--resume", env=faults, code=1)
    assert tuned["winner"]["params"]["num_workers_per_link"] == 2
    assert project.sql("results", "SELECT started FROM results WHERE status = 'hang'") == before
    assert project.sql("results", "SELECT count(*) FROM runs") == [(1,)]


def test_a_budget_that_runs_out_says_how_much_was_not_reached(project):
    said = project("tune", "reduce_scatter", "shape=256,256", "--budget", "3s", *EMULATOR, code=None).stdout
    assert "not reached" in said
    assert "--resume" in said
    assert "no real difference" not in said


@pytest.mark.ttnn
def test_the_mock_names_no_winner(project):
    done = project(*CALL[:-2], *WORKERS, *MOCK, "--json")
    (tuned,) = json.loads(done.stdout)
    assert (tuned["ranking"], tuned["winner"], tuned["counts"]) == ([], None, {"accepted": 4})
    assert "cannot tell which is faster on a card" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("tune", *EMULATOR), "give one call"),
        ((*CALL, "--over", "wokers=1"), "unknown field"),
        ((*CALL, "--over", "num_links=two"), "whole number"),
        ((*CALL, "--over", "dtype"), "with its values"),
        (("tune", "--suite", "nowhere", *EMULATOR), "nowhere"),
    ],
)
def test_bad_input(project, arguments, words):
    assert words in project.error(*arguments)


def test_luck_does_not_pick_a_winner_among_equals():
    def has_winner(seed):
        dice = np.random.default_rng(seed)
        race = Race(lambda _, count: list(100 + 2 * dice.standard_normal(count)))
        for candidate in range(100):
            race.enter(candidate)
        race.narrow()
        return race.duel(0, race.ranking()[0]).is_real

    assert sum(map(has_winner, range(100))) <= 3
