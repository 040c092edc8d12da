import doctest
import json
import subprocess
import sys

import pytest

import cclsweep
from cclsweep import Project, SweepError
from cclsweep.cases.registry import RESERVED
from cclsweep.options import keywords_of
from cclsweep.project import project as home
from support import EMULATOR, SWEEP

HOST = """
import json, os, signal, sys, threading

def state():
    handlers = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
    return list(sys.path), dict(os.environ), os.getcwd(), handlers, sys.stdout, sys.stderr, sys.dont_write_bytecode, threading.active_count()

from cclsweep import Project
import numpy
before = state()
project = Project("root")
project.generate("all_reduce", suite="smoke")
run = project.run("all_reduce", "mine", suite="smoke", target="{target}", sample=5, where="mesh=1x2")
rows = project.results(run.number)
status = project.try_case("all_gather", shape=(1, 1, 32, 64), mesh="1x2", target="{target}").status
project.run("all_reduce", suite="smoke", target="{target}", sample=1)
changes = project.compare("previous")
project.report(html="d.html"), project.marks(), project.runs(), project.pin(), project.prune(), project.suites()
assert state() == before
assert not {{"ttnn", "torch", "_helper"}} & set(sys.modules)
import sqlite_utils.db
assert sqlite_utils.db.pd is not None, "pandas was hidden"
print(json.dumps([run.number, run.counts, run.exit_code, status, changes.new_failures, rows]))
"""


@pytest.mark.ttnn
def test_a_program_gets_what_the_command_gives_and_is_left_as_it_was(project):
    project.write("root/sweeps/_helper.py", "import ttnn\nMESH = '1x2'")
    project.write(
        "root/sweeps/mine.py",
        "from cclsweep import Suite\nfrom _helper import MESH\ns = Suite('smoke', dict(op=['all_gather'], mesh=[MESH], shape=[(32, 32)]))",
    )
    done = project("-c", HOST.format(target="mock"), program=sys.executable)
    number, counts, code, status, new, rows = json.loads(done.stdout)
    assert (number, counts, code, status, new, done.stderr) == (1, {"accepted": 5}, 0, "accepted", [], "")
    listed = project(
        "-m", "cclsweep", "--root", "root", "results", 1, "--format", "jsonl", program=sys.executable
    ).stdout
    assert rows == list(map(json.loads, listed.splitlines()))
    assert {(row["machine"], row["ttnn"], row["started"] > 0) for row in rows} == {("t3000", rows[0]["ttnn"], True)}


def test_a_thread_may_generate_and_run_after_the_main_thread_has_returned(project):
    project.suite('Suite("s", dict(a=range(160), b=range(1000)), run=lambda: None)')
    program = """
import threading
from cclsweep import Project
def night():
    threading.main_thread().join()
    print(Project(".", progress=True).run("mine", target="emulator", sample=3).counts)
threading.Thread(target=night).start()
"""
    done = project("-c", program, program=sys.executable)
    assert (done.stdout, "Warning" in done.stderr) == ("{'pass': 3}\n", False)


def test_a_failure_is_a_result_and_reaches_the_same_verdict_by_every_road(project, monkeypatch):
    project.suite(
        's = Suite("s", dict(op=["all_gather"], mesh=["1x2"], shape=[(32, 32)], dtype=["bfloat16", "float32"]))'
    )
    project.write("conftest.py", 'pytest_plugins = ["cclsweep.pytest_plugin"]')
    faults = {"SWEEP_EMULATOR_FAULTS": "zeros if dtype=float32"}
    monkeypatch.setenv(*next(iter(faults.items())))
    library = Project(project.path)
    run = library.run("mine", target="emulator", budget=3600, shard=(1, 1), tag=7)
    assert (run.exit_code, run.counts[cclsweep.Status.MISMATCH], run.verdict.word) == (1, 1, "Failed")
    assert project.json("run", "mine", *EMULATOR, env=faults, code=1)["verdict"] == run.verdict.to_json()
    assert library.report(tag="7").verdict == run.verdict
    tested = project("-m", "pytest", "sweeps", *EMULATOR, program=sys.executable, env=faults, code=1)
    assert str(run.verdict) in tested.stdout
    (row,) = library.results(run.number, status="failing")
    assert library.show(row["vector_id"][:8]).history[0]["status"] == "mismatch"
    shrunk = library.shrink(row["vector_id"], budget="20s")
    assert (shrunk.params["dtype"], "dtype" in shrunk.matters) == ("float32", True)
    assert "ttnn.all_gather(" in library.repro(shrunk.vector_id).text


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"suit": "smoke"}, "Did you mean 'suite'"),
        ({"sample": 0}, "--sample: 0 is not a whole number of 1 or more"),
        ({"sample": "5"}, "--sample: '5' is not a whole number"),
        ({"budget": "soon"}, "--budget: 'soon' is not a positive length of time"),
        ({"shard": (3, 2)}, "is not a shard"),
        ({"all": True, "sample": 2}, "cannot be used together"),
        ({"where": ["a=1"]}, "where must be text"),
        ({"vector": []}, "nothing is selected"),
        ({"target": "mok"}, "Did you mean 'mock'"),
    ],
)
def test_a_bad_option_is_refused_and_nothing_is_stored(project, options, said):
    with pytest.raises(SweepError, match=said):
        Project(project.path).run("all_reduce", **options)
    assert list(project.path.iterdir()) == []


def test_no_field_can_have_the_name_of_an_option_of_try():
    assert {*keywords_of("try"), *keywords_of("tune"), "force", "bisect"} <= set(RESERVED)


def test_editing_a_registered_machine_makes_its_suites_stale(project):
    project.suite('s = Suite("s", dict(op=["all_gather"], shape=[(32, 32)], num_links=[1, 2]))')
    runnable = []
    for links in (1, 4):
        project.write(
            "sweepconf.py",
            f'from cclsweep import *\nregister(Machine("lab", board="p150", grid=[[0, 1], [2, 3]], links_per_cable={links}))',
        )
        runnable.append(Project(project.path).generate("mine", machine="lab", target="emulator")[0].runnable)
    assert runnable == [1, 2]


def test_an_op_whose_call_drops_the_topology_is_not_credited_with_a_ring(project):
    project.write(
        "sweepconf.py",
        'from cclsweep import *\nregister(Op("copy", calls={"public": lambda ttnn, operands: ttnn.clone(operands.tensor)}, reference=lambda inputs, position: inputs[position]))',
    )
    result = Project(project.path).try_case("copy", shape=(32, 32), topology="ring", target="emulator")
    assert (result.status, "does not pass topology" in result.message) == ("error", True)


def test_the_examples_in_the_docstrings_run(project, monkeypatch):
    monkeypatch.chdir(project.path)
    failed, attempted = doctest.testmod(home)
    assert (failed, attempted > 3) == (0, True)


def test_git_bisect_finds_the_commit_that_broke_a_case_and_skips_one_that_cannot_tell(project):
    """The op's reference is in the repository. One commit breaks it, and the two before that cannot be loaded."""
    source = """
        from cclsweep import Op, register
        def call(ttnn, operands): return ttnn.clone(operands.tensor)
        register(Op("copy", calls={{"public": call}}, reference=lambda inputs, position: inputs[position] * {factor},
                    model=lambda inputs, position: inputs[position]))  # {number}
    """

    def git(*arguments):
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
        done = subprocess.run(
            ["git", *identity, *arguments], cwd=project.path, env=project.env(), capture_output=True, text=True
        )
        return done.stdout

    git("init", "--quiet")
    for number, factor in enumerate(["1", "1", "1 +", "1 +", "1", "2", "2"]):
        project.write("sweepconf.py", source.format(factor=factor + " )" * factor.endswith("+"), number=number))
        git("add", "sweepconf.py")
        git("commit", "--quiet", "--message", f"change {number}")
    git("bisect", "start", "HEAD", "HEAD~6")
    said = git("bisect", "run", SWEEP, "try", "copy", "shape=32,32", "mesh=1x2", "--bisect", *EMULATOR)
    assert "change 5" in said.partition("is the first bad commit")[2]
    assert "# skip" in git("bisect", "log")


def test_bisect_cannot_tell_from_an_invalid_case_or_a_mistyped_option(project):
    project("try", "all_gather", "shape=32,32", "num_links=9", "--bisect", *EMULATOR, code=125)
    project("try", "all_gather", "shape=32,32", "--bisect", "--targte", "mock", code=125)
