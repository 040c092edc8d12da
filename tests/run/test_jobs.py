import signal

import pytest

from cclsweep import Project as Library
from cclsweep import SweepError
from cclsweep.targets import catalog
from support import EMULATOR, MOCK, SWEEP, is_gone, wait_until

JOBS = ("--jobs", "3")
# No vector ends until three have begun, so this passes only if three run at once.
MEETING = """
    note(f"{x} {os.getpid()}")
    while len(Path("calls.log").read_text().splitlines()) < 3:
        time.sleep(0.01)
"""


def test_jobs_run_at_once_and_each_vector_runs_once(project):
    project.module({"x": list(range(30))}, MEETING)
    assert project.json("run", "mod", *EMULATOR, *JOBS, "--timeout", "20")["counts"] == {"pass": 30}
    vectors, workers = zip(*map(str.split, project.calls()), strict=True)
    assert (sorted(map(int, vectors)), len(set(workers))) == (list(range(30)), 3)


def test_jobs_give_the_results_that_one_gives(project):
    faults = {"SWEEP_EMULATOR_FAULTS": "zeros if dim=2; crash if layout=row_major and mesh=1x2"}
    outcomes = []
    for jobs in ((), JOBS):
        project("run", "all_gather", "--suite", "smoke", "--sample", 16, *EMULATOR, *jobs, env=faults, code=1)
        outcomes.append(sorted((row["vector_id"], row["status"]) for row in project.results()))
    assert outcomes[0] == outcomes[1]
    assert {status for _, status in outcomes[0]} >= {"pass", "mismatch"}


@pytest.mark.ttnn
def test_each_job_starts_on_a_mesh_of_its_own_on_the_mock(project):
    axes = {"op": ["all_gather"], "mesh": ["1x2", "1x4"], "shape": [(32, 32), (32, 64), (32, 96)]}
    project.suite(f's = Suite("s", axes={axes})')
    assert project.json("run", "mine", *MOCK, "--jobs", "2")["counts"] == {"accepted": 6}
    query = (
        "SELECT json_extract(params, '$.mesh') FROM (SELECT params, min(started) AS at FROM results GROUP BY worker)"
    )
    assert {mesh for (mesh,) in project.sql("results", f"{query} ORDER BY at LIMIT 2")} == {"1x2", "1x4"}


@pytest.mark.ttnn
def test_a_timed_run_of_several_jobs_has_a_dashboard_and_is_compared_with_no_other(project):
    project.suite('s = Suite("s", dict(op=["all_gather"], mesh=["1x2"], shape=[(32, 32)]))')
    for jobs in (1, 2):
        project("run", "mine", *MOCK, "--samples", 5, "--jobs", jobs)
    project("report", "--html", "page.html")
    assert "ran several jobs" in (project.path / "page.html").read_text()


def test_a_signal_ends_every_job_and_a_resume_runs_the_rest(project):
    project.module({"x": list(range(9))}, 'note(os.getpid())\ntime.sleep(0 if Path("go").exists() else 99)')
    process = project.start("run", "mod", *EMULATOR, *JOBS, program=SWEEP)
    wait_until(lambda: len(project.calls()) == 3)
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 130
    assert all(map(is_gone, project.calls()))
    project.write("go", "")
    done = project.json("run", "mod", *EMULATOR, "--jobs", "2", "--resume")
    assert (done["run"], done["counts"]) == (1, {"pass": 9})


def test_at_the_end_of_a_budget_every_job_finishes_its_vector(project):
    project.module({"x": list(range(400))}, "note(x)\ntime.sleep(0.1 * (1 + x % 3))")
    counts = project.json("run", "mod", *EMULATOR, *JOBS, "--budget", "6")["counts"]
    assert counts == {"pass": len(project.calls()), "not_run": 400 - len(project.calls())}


def test_what_stops_one_job_stops_the_run(project):
    body = (
        'if x == 1: raise RuntimeError("TT_THROW @ a.cpp:1: tt::exception info: sfpi not found at /x")\ntime.sleep(99)'
    )
    project.module({"x": [0, 1, 2]}, body)
    assert "compiler is missing" in project.error("run", "mod", *EMULATOR, *JOBS, code=3)
    project("report", "--check", code=3)


def test_jobs_are_refused_where_they_cannot_work(project, monkeypatch):
    for options in (["--in-process"], ["--replay", "abcd"], ["--scheduler", "127.0.0.1:1"]):
        assert "--jobs cannot be used together" in project.error("run", *JOBS, *options)
    assert "--jobs: 0" in project.error("run", "--jobs", "0")
    monkeypatch.setattr("cclsweep.project.workspace.ready_target", lambda *_: catalog.HARDWARE)
    with pytest.raises(SweepError, match="on cards: a worker opens all of a host's chips"):
        Library(project.path).run(jobs=2)
