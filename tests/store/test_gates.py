"""No later command switches a gate off: not a rerun, a sample, another target, another suite or `prune`."""

import sys

import pytest

from cclsweep import Project as Library
from support import EMULATOR, wait_until

# The vectors in the variable BAD fail.
RUN = """
import os
def run(x):
    assert str(x) not in os.environ.get("BAD", ""), "wrong"
"""
OLD_MARK = 'known_failure("{reason}", matching="wrong", when=lambda x: True, strict=False)'
GATHER = 's = Suite("s", dict(op=["all_gather"], mesh=["1x2"], shape=[(32, 32)], dim=[0, 1]))'
SLOW = {"SWEEP_EMULATOR_FAULTS": "slow"}
TIMED = ("--samples", 5, *EMULATOR)


def declare(project, rules="", name="mine", size=4):
    return project.suite(f'{RUN}\ns = Suite("s", dict(x=range({size})), [{rules}], run=run)', name)


def test_a_new_fault_under_an_old_mark_stays_red_until_the_mark_changes(project):
    declare(project, OLD_MARK.format(reason="old"))
    project("run", "mine", "--tag", "n1", *EMULATOR)
    bad = {"BAD": "3"}
    plugin = ("-q", "-p", "cclsweep.pytest_plugin", "sweeps/mine.py", *EMULATOR)
    assert "1 failed" in project(*plugin, program=[sys.executable, "-m", "pytest"], env=bad, code=1).stdout
    for command in (("mine", "--tag", "n2"), ("--failed",), ("mine", "--tag", "n3"), ("mine",), ("mine",)):
        assert project.json("run", *command, *EMULATOR, env=bad, code=1)["counts"]["mismatch"] == 1
    declare(project, OLD_MARK.format(reason="reworded"))
    assert project.json("run", "mine", "--tag", "n4", *EMULATOR, env=bad)["counts"] == {"pass": 3, "xfail": 1}


def test_another_suite_with_the_same_vectors_does_not_speak_for_a_marked_one(project):
    marked = f'a = Suite("a", dict(x=[1]), [{OLD_MARK.format(reason="old")}], run=run)'
    project.suite(f'{RUN}\n{marked}\nb = Suite("b", dict(x=[1]), run=lambda: None)')
    for suite in "ab":
        project("run", "mine", "--suite", suite, "--tag", "n1", *EMULATOR)
    project("run", "mine", "--suite", "a", "--tag", "n2", *EMULATOR, env={"BAD": "1"}, code=1)


def test_a_pass_under_a_mark_outlasts_pruning_until_the_vector_runs_again(project):
    declare(project, OLD_MARK.format(reason="old"))
    project("run", "mine", "--tag", "n1", *EMULATOR)
    project("run", "mine", "--where", "x<3", "--tag", "n2", *EMULATOR)
    project("prune", "--keep", 1)
    assert [run.number for run in Library(project.path).runs()] == [2]
    assert project.sql("results", "SELECT params FROM results WHERE run = 1") == [('{"x": 3}',)]
    project("run", "mine", "--tag", "n3", *EMULATOR, env={"BAD": "3"}, code=1)
    project("prune", "--keep", 1)
    assert project.sql("results", "SELECT id FROM runs") == [(3,)]


def test_a_time_outlasts_pruning(project):
    project.suite(GATHER)
    declare(project, name="other")
    project("run", "mine", "--tag", "n1", *TIMED)
    project("run", "other", "--tag", "n2", *EMULATOR)
    project("prune", "--keep", 1)
    assert "2 vectors got slower" in project("run", "mine", "--tag", "n3", *TIMED, env=SLOW).stderr
    assert "2 vectors got slower" in project("report", "--check", "--tag", "n3", code=1).stdout


@pytest.mark.parametrize("prunes", [False, True])
def test_with_no_tag_a_failure_stands_until_its_vector_has_run_again(project, prunes):
    declare(project)
    project("run", "mine", *EMULATOR, env={"BAD": "3"}, code=1)
    project("run", "mine", "--where", "x=0", *EMULATOR)
    if prunes:
        project("prune", "--keep", 1)
    assert "1 vector of mine.s failed in run 1" in project("report", "--check", code=3).stdout
    project("run", "mine", "--where", "x=3", *EMULATOR)
    project("report", "--check")


@pytest.mark.parametrize("change", ["the vector goes", "the suite is renamed", "the module is renamed"])
def test_with_no_tag_a_failure_that_can_never_run_again_does_not_stand(project, change):
    module = declare(project)
    project("run", "mine", *EMULATOR, env={"BAD": "3"}, code=1)
    name = "renamed" if "module" in change else "mine"
    if "vector" in change:
        declare(project, size=3)
    elif "suite" in change:
        module.write_text(module.read_text().replace('"s"', '"t"'))
    else:
        module.rename(module.with_name("renamed.py"))
    project("run", name, "--sample", 1, *EMULATOR)
    project("report", "--check")


def test_with_no_tag_another_machine_or_another_suite_clears_nothing(project):
    project.suite(GATHER)
    declare(project, name="other")
    project("run", "mine", *TIMED)
    project("run", "mine", *TIMED, env=SLOW)
    project("run", "other", *EMULATOR)
    assert "mine.s last ran in run 2, which got slower" in project("report", "--check", code=3).stdout
    project("run", "mine", *EMULATOR, env={"SWEEP_EMULATOR_FAULTS": "zeros"}, code=1)
    project("run", "mine", *EMULATOR, "--machine", "n300")
    assert "mine.s last ran in run 4, which failed" in project("report", "--check", code=3).stdout


def test_two_versions_of_a_suite_do_not_add_up_under_one_tag(project):
    module = declare(project)
    project("run", "mine", "--where", "x<2", "--tag", "t", *EMULATOR)
    module.write_text(module.read_text() + "\n# edited")
    project("run", "mine", "--where", "x>=2", "--tag", "t", *EMULATOR)
    assert "tested different versions of mine.s" in project("report", "--check", "--tag", "t", code=3).stdout
    project("run", "mine", "--where", "x<2", "--tag", "t", *EMULATOR)
    project("report", "--check", "--tag", "t")


WAITS = 'note(x)\nwhile x == {at} and not Path("go").exists(): time.sleep(0.02)'
OWN_OP = """
from cclsweep import *
def call(ttnn, operands): return ttnn.broadcast(operands.tensor)
def reference(inputs, position): return inputs[{source}]
register(Op("mine", calls=dict(public=call), reference=reference, honours_links=[]))
"""


def test_a_run_whose_next_worker_would_load_an_edited_op_stops(project):
    project.write("sweepconf.py", OWN_OP.format(source=0))
    project.module({"x": [0]}, WAITS.format(at=0), name="a")
    project.suite('s = Suite("s", dict(op=["mine"], mesh=["1x2"], shape=[(32, 32)]))', "b")
    night = project.start("run", "a", "b", *EMULATOR)
    wait_until(project.calls)
    project.write("sweepconf.py", OWN_OP.format(source=1))
    project.write("go", "")
    assert (night.wait(), "has changed since the run began" in night.stderr.read()) == (3, True)


def test_a_file_that_is_edited_under_its_first_reader_leaves_the_run_incomplete(project):
    project.write("data.txt", "one")
    project.module({"x": [0]}, 'Path("data.txt").read_text()\n' + WAITS.format(at=0))
    night = project.start("run", "mod", *EMULATOR)
    wait_until(project.calls)
    project.write("data.txt", "two")
    project.write("go", "")
    assert (night.wait(), "data.txt was not the same" in night.stdout.read()) == (3, True)


def test_a_script_that_a_vector_starts_is_part_of_what_the_run_tests(project):
    project.write("check.sh", "true")
    project.module({"x": [0, 1]}, 'assert subprocess.call("sh check.sh", shell=True) == 0\n' + WAITS.format(at=1))
    night = project.start("run", "mod", *EMULATOR)
    wait_until(lambda: "1" in project.calls())
    night.terminate()
    night.wait()
    project.write("check.sh", "true # edited")
    project.write("go", "")
    assert project.json("run", "mod", "--resume", *EMULATOR)["run"] == 2


@pytest.mark.parametrize(
    "declaration",
    [
        's = Suite("s", dict(k=[1], name=lambda k: sorted(glob.glob("cases/*"))), run=run)',
        's = Suite("s", dict(name=["cases/good", "cases/bad"]), [invalid("absent", when=lambda name: not os.path.exists(name))], run=run)',
    ],
)
def test_a_suite_is_stale_when_a_file_that_it_looks_for_has_come(project, declaration):
    project.suite(f'import glob, os\ndef run(name): assert "bad" not in name\n{declaration}')
    project.write("cases/good", "")
    project("run", "mine", *EMULATOR)
    project.write("cases/bad", "")
    assert project.json("run", "mine", *EMULATOR, code=1)["counts"] == {"pass": 1, "mismatch": 1}


def test_a_strict_mark_does_not_excuse_a_vector_that_has_passed_under_it(project):
    declare(project, 'known_failure("old", matching="wrong", when=lambda x: x == 3)')
    assert project.json("run", "mine", "--tag", "n1", *EMULATOR, code=1)["counts"] == {"pass": 3, "xpass": 1}
    again = project("run", "mine", "--tag", "n2", *EMULATOR, env={"BAD": "3"}, code=1)
    assert "1 mismatch" in again.stdout
    assert "passed under that mark in run 1" in project.by("x")[3]["message"]


def test_tags_that_one_merge_brings_are_set_against_each_other(project):
    for root, env in (("mon", {}), ("tue", SLOW | {"BAD": "3"})):
        project.write(f"{root}/sweeps/timed.py", f"from cclsweep import *\n{GATHER}")
        project("--root", root, "run", "timed", "--tag", root, *TIMED, env=env)
    project("merge", "mon/results/results.db", "tue/results/results.db", code=None)
    assert "2 vectors got slower" in project("report", "--check", "--tag", "tue", code=1).stdout
    assert "tag tue (run 2) got slower" in project("report", "--check", code=3).stdout

    marked = declare(project, OLD_MARK.format(reason="old"))
    for root, env in (("wed", {}), ("thu", {"BAD": "3"})):
        project("--root", root, "run", marked, "--tag", root, *EMULATOR, env=env)
    project("merge", "wed/results/results.db", "thu/results/results.db", code=None)
    assert project.json("report", "--check", "--tag", "thu", code=1)["counts"] == {"pass": 3, "mismatch": 1}


def test_a_slowdown_outlasts_a_late_command_under_its_baselines_tag_and_an_unfinished_night(project):
    project.suite(GATHER)
    declare(project, name="other")
    project("run", "mine", "--tag", "mon", *TIMED)
    project("run", "mine", "--tag", "tue", *TIMED, env=SLOW)
    project("run", "mistyped", "--tag", "tue", *EMULATOR, code=2)
    project("run", "mine", "--tag", "wed", *TIMED, env=SLOW)
    assert "2 vectors got slower" in project("report", "--check", "--tag", "wed", code=1).stdout
    project("run", "other", "--tag", "mon", *EMULATOR)
    assert "2 vectors got slower" in project("report", "--check", "--tag", "wed", code=1).stdout


def test_two_nights_with_too_few_samples_to_compare_do_not_pass(project):
    project.suite(GATHER)
    for tag in ("mon", "tue"):
        project("run", "mine", "--tag", tag, "--samples", 4, *EMULATOR)
    assert "it takes 5 samples" in project("report", "--check", "--tag", "tue", code=3).stdout


def test_with_no_tag_a_rerun_that_fails_stands_until_it_passes(project):
    declare(project)
    project("run", "mine", *EMULATOR)
    rerun = ("run", "--vector", project.by("x")[3]["vector_id"], *EMULATOR)
    project(*rerun, env={"BAD": "3"}, code=1)
    assert "1 vector of mine.s failed in run 2" in project("report", "--check", code=3).stdout
    project(*rerun)
    project("report", "--check")


def test_with_no_tag_a_suite_that_did_not_start_is_not_cleared_by_its_neighbour(project):
    broken = 'two = Suite("two", dict(x=[0]), [invalid("never", when=lambda x: 1 / x)], run=run)'
    project.suite(f'{RUN}\none = Suite("one", dict(x=[1]), run=run)\n{broken}')
    project("run", "mine", "--suite", "two", *EMULATOR, code=2)
    project("run", "mine", "--suite", "one", *EMULATOR)
    assert "run 1, which did not start" in project("report", "--check", code=3).stdout


def test_a_named_module_that_lacks_the_suite_is_refused(project):
    declare(project)
    project.suite(f'{RUN}\nt = Suite("t", dict(x=[1]), run=run)', "other")
    assert "other: unknown suite 's'" in project.error("run", "mine", "other", "--suite", "s", *EMULATOR)


def test_an_assertion_that_quotes_a_limit_of_the_target_still_fails(project):
    project.module({"x": [0]}, 'assert False, "wrong; Using sub device managers is unsupported with slow dispatch"')
    assert project.json("run", "mod", *EMULATOR, code=1)["counts"] == {"mismatch": 1}


def test_a_mark_does_not_excuse_the_thread_of_an_earlier_vector(project):
    project.suite("""
        import threading
        is_time = threading.Event()
        def late():
            is_time.wait()
            assert False, "wrong"
        thread = threading.Thread(target=late, daemon=True)
        def run(x):
            if x == 0:
                thread.start()
                return
            is_time.set()
            thread.join()
        s = Suite("s", dict(x=[0, 1]), [known_failure("old", matching="wrong", when=lambda x: x == 1)], run=run)
        """)
    assert "xfail" not in project.json("run", "mine", *EMULATOR, code=1)["counts"]
