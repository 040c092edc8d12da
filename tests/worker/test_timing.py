"""What is timed, and how; and what --perf checks."""

import os
import threading
import time
from itertools import count
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from cclsweep.analysis.slowdowns import change
from cclsweep.machines.machine import T3000
from cclsweep.run.devices import worker_group
from cclsweep.run.judge import result_of
from cclsweep.statuses import Status
from cclsweep.targets import faults
from cclsweep.targets.catalog import EMULATOR as EMULATOR_TARGET
from cclsweep.targets.catalog import TARGETS, TTSIM
from cclsweep.targets.emulator import EmulatedMesh
from cclsweep.targets.environment import provenance
from cclsweep.targets.testbed import Testbed
from cclsweep.targets.ttnn_mesh import KERNEL_DURATION, mean_of_chips
from cclsweep.worker import timing
from cclsweep.worker.collective import CollectiveExecutor
from cclsweep.worker.task import Outcome, Task
from support import EMULATOR, MOCK

WEARS_OUT = {"SWEEP_EMULATOR_FAULTS": "wears_out"}


class SlowDevice:
    """Work is done by a thread, after the call has returned, and it is what moves the clock."""

    def __init__(self):
        self.clock, self.threads = 0, []

    def launch(self, nanoseconds):
        def work():
            time.sleep(0.05)
            self.clock += nanoseconds

        self.threads.append(threading.Thread(target=work))
        self.threads[-1].start()

    def now(self):
        return self.clock

    def sync(self):
        for thread in self.threads:
            thread.join()


def test_the_timer_covers_an_op_that_finishes_asynchronously_and_nothing_earlier():
    device = SlowDevice()
    device.launch(1_000_000)
    assert timing.timed(device, lambda: device.launch(700)) == 700


@pytest.mark.parametrize(
    ("op", "hops", "message_bytes", "factor", "directions"),
    [
        ("all_gather", 4, 8 * 4096, 7 / 8, 2),
        ("line_all_gather", 7, 8 * 4096, 7 / 8, 1),
        ("all_reduce", 4, 4096, 14 / 8, 2),
    ],
)
def test_every_vector_is_timed_after_its_sync(project, op, hops, message_bytes, factor, directions):
    """The emulator's clock moves only in a sync: by 5 us, and for each hop 1 us and the bytes at 12.5 GB/s."""
    perf = project.json("try", op, "shape=32,64", *EMULATOR)["perf"]
    assert perf["samples_ns"] == [round(5000 + hops * (1000 + 4096 / 12.5))]
    assert perf["algbw_gb_s"] == pytest.approx(message_bytes / perf["median_ns"])
    assert perf["busbw_gb_s"] == pytest.approx(perf["algbw_gb_s"] * factor)
    assert perf["link_share"] == pytest.approx(perf["busbw_gb_s"] / (12.5 * directions))


def test_perf_keeps_its_samples_prints_a_table_and_still_checks(project):
    options = ("run", "all_gather", "--suite", "bandwidth", "--where", "shape[-1]=32", "--device-perf", *EMULATOR)
    table = project(*options).stdout
    assert [
        word
        for word in ("algbw", "busbw", "#wrong", "Avg bus bandwidth", "on emulator", "missing")
        if word not in table
    ] == []
    perf = project.results()[0]["perf"]
    assert (len(perf["samples_ns"]), perf["timed_by"], perf["device_median_ns"]) == (20, "trace", None)
    assert perf["samples_checked"] == 20
    assert project.json(*options, code=1, env=WEARS_OUT)["counts"] == {"mismatch": 6}
    assert project.results()[0]["perf"] is None


def test_samples_get_fresh_data_and_so_see_a_device_that_wears_out():
    """The calls before the samples pass, and the worn device leaves the right answer to older data in the output."""
    task = Task.single({"op": "all_gather", "shape": (32, 32), "iterations": 3}, T3000, "test")

    def run(samples):
        executor = CollectiveExecutor(Testbed(TARGETS["emulator"], samples=samples), task.placement(T3000))
        with mock.patch.dict(os.environ, WEARS_OUT):
            return executor.run(task, lambda _: None)

    assert (run(0).status, run(0).perf["samples_checked"]) == ("pass", 3)
    assert run(20).status == "mismatch"


def measure(wrong_calls, monkeypatch, **fields):
    """Returns the outcome of a vector under --perf, some of whose calls write zeros, and how many calls it made."""
    numbers = count(1)

    def spoil_some(injected):
        injected.discard("zeros")
        if next(numbers) in wrong_calls:
            injected.add("zeros")

    monkeypatch.setattr(faults, "fail_call", spoil_some)
    task = Task.single({"op": "all_gather", "mesh": "1x2", "shape": (32, 32), **fields}, T3000, "test")
    executor = CollectiveExecutor(Testbed(TARGETS["emulator"], samples=20), task.placement(T3000))
    return executor.run(task, lambda _: None), next(numbers) - 1


@pytest.mark.parametrize("fields", [{}, {"burst": 2}])
def test_perf_sees_wrong_data_in_any_one_call(monkeypatch, fields):
    right, calls = measure([], monkeypatch, **fields)
    assert (right.status, right.perf["samples_checked"]) == ("pass", 20)
    assert measure(range(4, 21), monkeypatch, **fields)[0].status == "mismatch"
    missed = [call for call in range(1, calls + 1) if measure([call], monkeypatch, **fields)[0].status != "mismatch"]
    assert missed == []


def test_loading_and_checking_a_sample_are_outside_its_time(monkeypatch):
    before, _ = measure([], monkeypatch)

    def taking_a_second(method):
        def slow(mesh, *arguments):
            mesh._clock += 10**9
            return method(mesh, *arguments)

        return slow

    for name in ("upload", "read"):
        monkeypatch.setattr(EmulatedMesh, name, taking_a_second(getattr(EmulatedMesh, name)))
    after, _ = measure([], monkeypatch)
    assert after.perf["samples_ns"] == before.perf["samples_ns"]


def test_the_summary_of_samples():
    found = timing.summary("host", 900, list(range(100, 0, -1)))
    assert (found["median_ns"], found["p95_ns"], found["cold_ns"], found["spread"]) == (50.5, 95, 900, 1.0)


def program(nanoseconds):
    return SimpleNamespace(program_analyses_results={KERNEL_DURATION: SimpleNamespace(duration=nanoseconds)})


def test_device_time_is_the_mean_of_the_chips_that_took_part_and_is_missing_rather_than_zero():
    assert mean_of_chips({0: [program(5), program(6)], 1: [program(9)], 2: [program(99)]}, [0, 1]) == 10
    assert mean_of_chips({0: [program(4)], 1: [], 3: [program(8)]}, range(8)) == 6
    for data in ({}, {0: []}, {0: [program(5)], 1: [program(0)]}):
        assert mean_of_chips(data, [0, 1]) is None
    timing.add_device_times(perf := {}, [5, None])
    assert perf["device_median_ns"] is None


def test_a_slowdown_needs_both_the_threshold_and_evidence():
    steady = list(1000 + np.arange(20.0))
    assert change(steady, [1.07 * each for each in steady]) == pytest.approx(0.07)
    assert change([1.07 * each for each in steady], steady) < -0.05
    assert change(steady, [1.03 * each for each in steady]) == 0
    assert change(steady, [1.03 * each for each in steady], threshold=0.02) > 0
    noisy = list(100.0 * np.arange(1, 21))
    assert change(noisy, [1.1 * each for each in noisy]) == 0


def test_a_sample_holds_enough_calls_to_hide_a_slow_sync(project):
    case = ("try", "all_gather", "mesh=1x2", "shape=32,32", "api=async", "--samples", 3, *EMULATOR)
    quick, slow = (project.json(*case, env={"SWEEP_EMULATOR_FAULTS": faults})["perf"] for faults in ("", "slow_sync"))
    assert (quick["calls_per_sample"], slow["calls_per_sample"] > 10) == (1, True)
    assert 1 < slow["median_ns"] / quick["median_ns"] < 1.02
    assert project.json(*case, env={"SWEEP_EMULATOR_FAULTS": "slow_sync; stale"}, code=1)["status"] == "mismatch"


def test_a_trace_that_does_not_fit_fails_neither_its_vector_nor_the_next(project):
    project.suite('s = Suite("s", dict(op=["all_gather"], mesh=["1x2"], shape=[(32, 32)], iterations=[1, 2, 3]))')
    faults = "small_trace; slow_sync if iterations=2"
    project("run", "mine", "--samples", 2, *EMULATOR, env={"SWEEP_EMULATOR_FAULTS": faults})
    timed = {number: (row["status"], row["perf"]["timed_by"]) for number, row in project.by("iterations").items()}
    assert timed == {1: ("pass", "trace"), 2: ("pass", "host"), 3: ("pass", "trace")}


def test_a_trace_is_never_made_longer_than_what_fits(monkeypatch):
    monkeypatch.setenv("SWEEP_EMULATOR_FAULTS", "small_trace; slow_sync")
    monkeypatch.setattr(EmulatedMesh, "traces_that_fit", lambda _: 3)
    outcome, _ = measure([], monkeypatch)
    assert (outcome.perf["timed_by"], outcome.perf["calls_per_sample"], outcome.wore_out_worker) == ("trace", 3, False)


def test_a_device_that_times_out_under_the_profiler_is_not_given_to_the_next_vector(monkeypatch):
    def timing_out(_):
        raise RuntimeError("TT_THROW @ a.cpp:1: tt::exception info: TIMEOUT: device timeout, potential hang detected")

    monkeypatch.setattr(EmulatedMesh, "device_time", timing_out)
    testbed = Testbed(EMULATOR_TARGET, samples=1, device_perf=True)
    task = Task.single({"op": "all_gather", "mesh": "1x2", "shape": (32, 32)}, T3000, "")
    outcome = CollectiveExecutor(testbed, task.placement(T3000)).run(task, lambda _: None)
    assert (outcome.status, outcome.fatal) == ("pass", True)


def test_a_profiler_that_cannot_be_read_costs_the_time_and_not_the_pass(project):
    case = ("try", "all_gather", "mesh=1x2", "shape=32,32", "--device-perf", "--samples", 2, *EMULATOR)
    result = project.json(*case, env={"SWEEP_EMULATOR_FAULTS": "unreadable_profiler"})
    assert (result["status"], result["perf"]["device_median_ns"]) == ("pass", None)
    assert result["perf"]["calls_per_sample"] == 16
    assert "profiler could not be read" in result["message"]


@pytest.mark.ttnn
def test_a_result_says_how_ttnn_really_ran_it(project):
    """On the 2D fabric the public gather is a line. So is a composite all_reduce, on any."""
    cases = """dict(op="all_gather", mesh="1x4"), dict(op="all_gather"), dict(op="all_gather", api="async"),
               dict(op="all_reduce", shape=(32, 32))"""
    project.suite(f's = Suite("s", cases=[dict(shape=(32, 256)) | each for each in ({cases})])')
    assert "ttnn ran 2 rings as lines" in project("run", "mine", *MOCK).stdout
    ran = {(*map(row["params"].get, ("op", "mesh", "api")), *row["ran_as"].values()) for row in project.results()}
    assert ran == {
        ("all_gather", "1x4", "public", "line", 1),
        ("all_gather", "1x8", "public", "ring", 1),
        ("all_gather", "1x8", "async", "ring", 1),
        ("all_reduce", "1x8", "public", "line", 1),
    }


def test_a_burst_on_a_simulator_is_not_synced_by_slow_dispatch():
    tasks = [Task.single({"op": "all_gather", "shape": (32, 32), "burst": burst}, T3000, "") for burst in (1, 2)]
    assert [worker_group(Testbed(TTSIM), task)[1] for task in tasks] == [None, "fast"]


def test_a_fault_of_fast_dispatch_is_no_suspect_under_slow_dispatch():
    def is_suspect(burst, **options):
        case = {"op": "reduce_scatter", "mesh": "1x2", "shape": (4, 6, 128), "dim": 1, "buffer": "l1", "burst": burst}
        wrong = Outcome(Status.MISMATCH, "wrong data on device 0: the sum has wrong values")
        return "suspect" in result_of(Task.single(case, T3000, ""), wrong, Testbed(TTSIM, **options)).message

    found = [is_suspect(1), is_suspect(1, dispatch="fast"), is_suspect(2), is_suspect(2, dispatch="slow")]
    assert found == [False, True, True, False]


def test_a_simulator_gets_fast_dispatch_where_it_is_needed_or_asked_for():
    def is_fast(needs_trace=False, **options):
        testbed = Testbed(TTSIM, **options).serving(needs_trace)
        assert testbed.has_trace == ("TT_METAL_SLOW_DISPATCH_MODE" not in provenance(testbed).environment)
        return testbed.has_trace

    assert [is_fast(), is_fast(True), is_fast(samples=5), is_fast(dispatch="fast"), is_fast(True, dispatch="slow")] == [
        False,
        True,
        True,
        True,
        False,
    ]
