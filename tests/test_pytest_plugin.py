import re
import sys
from xml.etree import ElementTree

import pytest

import forked
from support import EMULATOR, REPOSITORY, SWEEP

SUITES = """
first = Suite("first", dict(op=["all_gather"], shape=[(32, 32)], num_links=[1, 2], dtype=["bfloat16", "float32", "int32"]),
              [known_failure("a bug", when=lambda dtype: dtype == "int32", matching="has zeros")])
second = Suite("second", dict(op=["all_gather"], mesh=["1x2"], shape=[(32, 32)], iterations=range(1, 200)))
"""


@pytest.fixture
def run_pytest(project):
    project.write("conftest.py", (REPOSITORY / "conftest.py").read_text())
    project.suite(SUITES)

    def run(*arguments, faults="", code=0):
        environment = {"SWEEP_EMULATOR_FAULTS": faults, "PYTEST_ADDOPTS": ""}
        done = project("pytest", "-q", *arguments, *EMULATOR, program=forked.RUN_MODULE, env=environment, code=code)
        return done.stdout

    return run


def test_a_bounded_selection_with_readable_ids(run_pytest):
    listed = run_pytest("sweeps/mine.py", "--collect-only")
    assert listed.count("mine.py::second[") == 32
    assert "first[all_gather-1x8-num_devices_8-ring-1d_ring-num_links_1-async-32x32-dim_-1-tile-float32" in listed
    assert run_pytest("sweeps", "--collect-only", "--all", "--where", "iterations>150").count("second[") == 49


def test_marks_map_to_skip_and_strict_xfail(run_pytest, project):
    first = ("sweeps/mine.py", "--suite", "first")
    assert "2 passed, 1 skipped, 1 xfailed" in run_pytest(*first, "--junitxml=j.xml", faults="zeros if dtype=int32")
    assert ElementTree.parse(project.path / "j.xml").find("testsuite").get("tests") == "4"
    assert "XPASS(strict)" in run_pytest(*first, "-k", "int32 and num_links_1", code=1)
    assert "2 failed, 1 passed" in run_pytest(*first, faults="crash if dtype!=bfloat16", code=1)
    assert "1 passed, 2 deselected, 1 xfailed" in run_pytest(
        *first, "--lf", "--in-process", faults="zeros if dtype=int32"
    )


def test_the_fixture_runs_one_case(run_pytest, project):
    project.write(
        "test_mine.py",
        """
        def test_good(run_case):
            assert run_case("all_reduce", shape=(32, 64)).status == "pass"
        def test_wrong(run_case):
            run_case("all_gather", shape=(32, 64))
        def test_invalid(run_case):
            run_case("all_reduce", shape=(32, 64), num_links=3)
        def test_known(run_case):
            run_case("all_gather", shape=(32, 64), dtype="int32")
        def test_known_but_mended(run_case):
            run_case("all_reduce", shape=(32, 64), dtype="int32")
        """,
    )
    project.write("sweep.toml", 'machine = "p300x2"')
    project.write("marks.toml", '[[known_failure]]\nid="a"\nreason="b"\nwhere="dtype=int32"\nmatching="wrong data"')
    out = run_pytest("test_mine.py", faults="drop_page if op=all_gather", code=1)
    assert "3 failed, 1 passed, 1 xfailed" in out
    assert "[XPASS(strict)]" in out
    assert "wrong data on device 3" in out
    assert "case:  op=all_gather mesh=1x4" in out
    assert "Traceback" not in out
    rerun = re.search("rerun: (.* try all_gather .*)", out)[1].replace("sweep", SWEEP)
    assert "wrong data on device 3" in project("-c", rerun, program="bash", code=1).stdout


def test_it_ends_as_sweep_run_does_where_nothing_is_judged_or_a_name_is_mistyped(run_pytest, project):
    project.write(
        "sweeps/_make.py",
        "import cclsweep\ndef make(links):\n    return getattr(cclsweep, 'Suite')('made', dict(op=['all_gather'], shape=[(32, 32)], num_links=[links]))",
    )
    project.write("sweeps/helped.py", "from _make import make\ns = make(1)")
    project.write("sweeps/unrunnable.py", "from _make import make\ns = make(2)")
    out = run_pytest("sweeps", "--suite", "made", "-v")
    assert "1 passed, 1 skipped" in out
    assert "Nothing ran" in run_pytest("sweeps/unrunnable.py", code=5)
    ((good,),) = project.sql("vectors", 'SELECT vector_id FROM "helped.made"')
    assert "no selected suite has a vector 0123abcd" in run_pytest(
        "sweeps/helped.py", "--vector", good, "--vector", "0123abcd", code=2
    )
    assert "no collected module has a suite" in run_pytest("sweeps/helped.py", "--suite", "maid", code=2)


def test_a_failure_gets_its_second_look_and_a_broken_machine_is_incomplete(run_pytest, project):
    project.module({"x": [1]}, 'if not Path("once").exists():\n    Path("once").touch()\n    return False, "once"')
    assert "passed when rerun" in run_pytest("sweeps/mod.py", code=1)
    project.environment["SWEEP_EMULATOR_BROKEN"] = str(project.write("broken", ""))
    assert "Incomplete" in run_pytest("sweeps/mine.py", "--suite", "second", "--sample", 1, code=3)


def test_a_failed_teardown_is_a_report_even_under_xdist_and_a_sweep_named_like_a_test_runs(run_pytest, project):
    path = project.module({"x": [1]}, name="ring_test")
    path.write_text(path.read_text().replace('"no device"', '"no device"\n    raise RuntimeError("stuck")'))
    project.write(
        "sweeps/test_both.py",
        "from cclsweep import Suite\ns = Suite('main', dict(x=[1]), run=lambda x: None)\ndef test_plain(): pass",
    )
    out = run_pytest("sweeps", "--suite", "main", "-n", 1, "--junitxml=j.xml", code=1)
    assert ("3 passed, 1 error" in out, "stuck" in out, "verdict: Failed" in out) == (True, True, True)
    assert ElementTree.parse(project.path / "j.xml").find("testsuite").get("errors") == "1"


def test_a_shipped_module_that_pytest_finds_as_a_package_is_stored_once(project):
    project.write("conftest.py", 'pytest_plugins = ["cclsweep.pytest_plugin"]')
    copy = project.write("cclsweep_suites/broadcast.py", (REPOSITORY / "sweeps/broadcast.py").read_text())
    project("-m", "pytest", copy, "--suite", "smoke", "--collect-only", *EMULATOR, program=sys.executable)
    assert [suite["module"] for suite in project.json("list")] == ["broadcast"]
