"""A run is a fixed plan, tied to what it tests, and no night forgets a command. Each test is a false green that was."""

import json
import os
import shutil
import signal
import subprocess

import pytest

from support import EMULATOR, SWEEP, Project, wait_until

# It waits at one vector, if it is told to, until the file `go` exists.
SUITE = """
import os, time
from pathlib import Path
from _helper import BAD
def run(x):
    with open("calls.log", "a") as log: print(x, file=log)
    while os.environ.get("WAIT_AT") == str(x) and not Path("go").exists(): time.sleep(0.02)
    assert x not in BAD
rules = [invalid("quick", when=lambda x: x > 1 and "QUICK" in os.environ)] if "QUICK" in os.environ else []
s = Suite("s", dict(x=range(6)), rules, run=run)
"""
# It waits as it loads, if it is told to.
SLOW_TO_LOAD = 'import os, time, pathlib\nif "SLOW" in os.environ: pathlib.Path("loading").touch(); time.sleep(99)\n'


def declare(project, bad=(), folder="sweeps", name="mine"):
    project.write(f"{folder}/_helper.py", f"BAD = {list(bad)}")
    return project.write(f"{folder}/{name}.py", f"from cclsweep import *\n{SUITE}")


def waiting(project, *command, env=None):
    process = project.start("run", *command, *EMULATOR, env={"WAIT_AT": "1"} | (env or {}))
    wait_until(lambda: "1" in project.calls())
    return process


def interrupted(project, *command, env=None):
    process = waiting(project, *command, env=env)
    process.terminate()
    assert process.wait() == 130


@pytest.mark.parametrize("budget", [(), ("--budget", "1h")])
@pytest.mark.parametrize("meddler", ["another module of that name", "a dry run under other rules"])
def test_no_other_command_changes_what_a_live_run_executes(project, meddler, budget):
    night = waiting(project, declare(project, bad=range(6), folder="a"), *budget)
    if "module" in meddler:
        project("run", declare(project, folder="b"), *EMULATOR)
    else:
        project("run", "a/mine.py", "--dry-run", *EMULATOR, env={"QUICK": "1"})
    project.write("go", "")
    assert night.wait() == 1
    assert [row["status"] for row in project.results("1")] == ["mismatch"] * 6


@pytest.mark.parametrize("command", [("mine", "--tag", "t"), ()])
def test_after_an_edit_of_a_helper_resume_runs_everything_again(project, command):
    declare(project)
    interrupted(project, "mine", "--tag", "t")
    declare(project, bad=[0])
    done = project("run", *command, "--resume", *EMULATOR, code=1)
    assert "what run 1 tested has changed" in done.stderr
    assert project.json("report", "--tag", "t")["verdict"]["word"] == "Failed"


def test_after_another_edit_of_a_ttnn_that_was_already_edited_resume_runs_everything_again(project):
    source = project.write("metal/ttnn/__init__.py", "")
    git = ["git", "-C", project.path / "metal", "-c", "user.name=a", "-c", "user.email=a@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "first"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    env = {"PYTHONPATH": str(project.path / "metal")}
    declare(project)
    source.write_text("# one edit")
    interrupted(project, "mine", env=env)
    resume = ("run", "mine", "--resume", "--dry-run", *EMULATOR)
    assert "resuming run 1" in project(*resume, env=env, program=SWEEP).stdout
    project.write("metal/ttnn/untracked.py", "")
    assert "resuming" not in project(*resume, env=env, program=SWEEP).stdout
    (project.path / "metal/ttnn/untracked.py").unlink()
    source.write_text("# another edit")
    assert "resuming" not in project(*resume, env=env, program=SWEEP).stdout


@pytest.mark.parametrize("tag", [("--tag", "t"), ()])
def test_shards_from_before_and_after_an_edit_do_not_add_up(project, tag):
    declare(project)
    project("run", "mine", "--shard", "1/2", *tag, *EMULATOR)
    declare(project, bad=[99])
    project("run", "mine", "--shard", "2/2", *tag, *EMULATOR)
    assert "missing shard" in project("report", "--check", code=3).stdout
    project("--root", "collector", "merge", "results/results.db", code=3)


def test_a_suite_is_stale_when_a_file_that_its_axis_or_its_rule_reads_has_changed(project):
    project.suite(
        """
        def numbers(name): return [int(word) for word in open(name).read().split()]
        def run(size): assert size < 10
        rules = [invalid("skipped", when=lambda size: size in numbers("skip.txt"))]
        s = Suite("s", dict(n=[1], size=lambda n: numbers("sizes.txt")), rules, run=run)
        """
    )
    for sizes, skipped, code in (("1 2", "", 0), ("1 2 30", "", 1), ("1 2 30", "30", 0), ("1 2 30", "", 1)):
        project.write("sizes.txt", sizes)
        project.write("skip.txt", skipped)
        project("run", "mine", *EMULATOR, code=code)


def test_with_no_tag_a_red_suite_keeps_the_report_red_until_it_has_run_again(project):
    declare(project, bad=[0])
    project.suite('s = Suite("s", dict(x=[1]), run=lambda: None)', "other")
    project("run", "mine", *EMULATOR, code=1)
    project("run", "other", *EMULATOR)
    assert "mine.s last ran in run 1, which failed" in project("report", "--check", code=3).stdout
    project("report", "2", "--check")
    declare(project)
    project("run", "mine", *EMULATOR)
    project("report", "--check")


@pytest.mark.parametrize("mistake", [("mine", "--smaple", "2"), ("mine", "--budget", "6hh"), ("nothing",)])
def test_with_no_tag_a_command_that_cannot_start_is_not_judged_by_the_night_before(project, mistake):
    declare(project)
    project("run", "mine", *EMULATOR)
    project("run", *mistake, *EMULATOR, code=2)
    assert "could not start" in project("report", "--check", code=3).stdout
    assert len(project.results()) == 6


@pytest.mark.parametrize("tag", [("--tag", "t"), ()])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_command_that_is_killed_as_sweepconf_loads_is_in_the_main_file(project, tag, number):
    declare(project)
    project.write("sweepconf.py", SLOW_TO_LOAD)
    project("run", "mine", *tag, *EMULATOR)
    second = project.start("run", "mine", "--sample", "2", *tag, *EMULATOR, env={"SLOW": "1"}, program=SWEEP)
    wait_until((project.path / "loading").exists)
    second.send_signal(number)
    second.wait()
    with Project(project.path / "collector") as collector:
        collector("merge", shutil.copy(project.path / "results/results.db", collector.path), code=3)
        collector("report", "--check", *tag, code=3)
    project("report", "--check", *tag, code=3)


GOLDEN = """
import os, time
from pathlib import Path
def run(x):
    with open("calls.log", "a") as log: print(x, file=log)
    assert str(x) not in Path("bad.txt").read_text()
    while os.environ.get("WAIT_AT") == str(x) and not Path("go").exists(): time.sleep(0.02)
s = Suite("s", dict(x=range(6)), run=run)
"""


def test_a_file_that_a_function_reads_as_it_runs_is_part_of_what_the_run_tests(project):
    project.suite(GOLDEN)
    project.write("bad.txt", "")
    interrupted(project, "mine")
    project.write("bad.txt", "0")
    assert project.json("run", "mine", "--resume", *EMULATOR, code=1)["run"] == 2
    for shard, text in (("1/2", "8"), ("2/2", "9")):
        project.write("bad.txt", text)
        project("run", "mine", "--shard", shard, "--tag", "t", *EMULATOR)
    assert "bad.txt was not the same" in project("report", "--tag", "t", "--check", code=3).stdout


def test_a_run_whose_second_worker_loads_an_edited_helper_is_incomplete(project):
    declare(project, bad=[2])
    night = waiting(project, "mine")
    declare(project, bad=[])
    project.write("go", "")
    assert (night.wait(), "_helper.py was not the same" in night.stdout.read()) == (3, True)


@pytest.mark.parametrize(("mark", "code"), [("old", 1), ("newer than the pass", 0), ("intermittent", 0)])
def test_a_mark_does_not_excuse_a_vector_that_passed_under_it(project, mark, code):
    def declare_with(rules):
        run = 'def run(x): assert "FAIL" not in __import__("os").environ, "wrong"'
        project.suite(f'{run}\ns = Suite("s", dict(x=[1]), [{rules}], run=run)')

    rule = f'known_failure("k", matching="wrong", when=lambda x: True, strict=False, intermittent={mark == "intermittent"})'
    declare_with("" if "newer" in mark else rule)
    project("run", "mine", "--tag", "monday", *EMULATOR)
    declare_with(rule)
    # A developer meets it first, and it is still news to the night.
    for tag in ((), ("--tag", "tuesday")):
        project("run", "mine", *tag, *EMULATOR, code=code, env={"FAIL": "1"})
    assert project.results()[0]["status"] == ("mismatch" if code else "xfail")


def test_a_module_that_is_edited_before_its_worker_loads_it_leaves_the_run_incomplete(project):
    declare(project, name="a")
    later = 's = Suite("s", dict(x={values}), run=lambda x: x != {bad})'
    project.suite(later.format(values=[1, 2], bad=2), "b")
    night = waiting(project, "a", "b")
    project.suite(later.format(values=[1, 2, 3], bad=3), "b")
    project.write("go", "")
    assert (night.wait(), "b.py was not the same" in night.stdout.read()) == (3, True)


def test_a_command_that_is_repeated_after_an_edit_keeps_none_of_its_earlier_passes(project):
    command = ("run", "mine", "--tag", "t", *EMULATOR)
    project.write("sizes.txt", "0 1 2")
    project.suite('s = Suite("s", dict(x=open("sizes.txt").read().split()), run=lambda x: True)')
    project(*command)
    project.write("sizes.txt", "0")
    project(*command)
    assert project.json("report", "--check", "--tag", "t")["counts"] == {"pass": 1}


def test_two_modules_that_loaded_two_versions_of_one_file_do_not_add_up(project):
    for name in "ab":
        project.write("bad.txt", name)
        project.suite('BAD = open("bad.txt").read()\ns = Suite("s", dict(x=[1]), run=lambda x: True)', name)
        project("run", name, "--tag", "t", *EMULATOR)
    assert "bad.txt was not the same" in project("report", "--check", "--tag", "t", code=3).stdout


def test_a_fixtures_file_and_a_script_in_another_folder_are_part_of_what_a_run_tests(project):
    project.write("golden.txt", "one")
    project.write("tools/check.sh", "true")
    project.write(
        "sweeps/mod.py",
        """
        import subprocess
        parameters = {"s": {"x": [0]}}
        def mesh_device_fixture():
            yield open("golden.txt").read(), "no device"
        def run(x, *, device):
            return subprocess.call(["sh", "check.sh"], cwd="tools") == 0, ""
        """,
    )
    project("run", "mod", *EMULATOR)
    ((files,),) = project.sql("results", "SELECT files FROM results")
    assert [name for name, _ in json.loads(files)] == ["golden.txt", "sweeps/mod.py", "tools/check.sh"]


def test_a_suite_is_stale_when_a_database_that_its_axis_reads_has_changed(project):
    sizes = 'lambda k: [x for (x,) in sqlite3.connect("sizes/sizes.db").execute("SELECT x FROM t")]'
    project.suite(f'import sqlite3\ns = Suite("s", dict(k=[0], x={sizes}), run=lambda x: True)')
    (project.path / "sizes").mkdir()
    project.sql("sizes", "CREATE TABLE t AS SELECT 1 AS x")
    project("generate", "mine")
    project.sql("sizes", "INSERT INTO t VALUES (2)")
    assert "2 vectors" in project("generate", "mine").stdout


def test_a_run_that_was_cut_short_outlasts_pruning_and_is_not_resumed_past_a_newer_failure(project):
    project.suite(
        """
        import os, time
        def run(x):
            with open("calls.log", "a") as log: print(x, file=log)
            while os.environ.get("WAIT_AT") == str(x): time.sleep(0.02)
            assert str(x) != os.environ.get("BAD")
        s = Suite("s", dict(x=range(3)), run=run)
        """
    )
    project.suite('s = Suite("s", dict(x=[1]), run=lambda x: True)', "other")
    interrupted(project, "mine")
    project("run", "other", *EMULATOR)
    project("prune", "--keep", 1)
    assert "mine.s last ran in run 1, which is incomplete" in project("report", "--check", code=3).stdout
    project("run", "mine", "--where", "x=0", *EMULATOR, env={"BAD": "0"}, code=1)
    assert project.json("run", "mine", "--resume", *EMULATOR, env={"BAD": "0"}, code=1)["run"] == 4


def test_a_ttnn_that_git_does_not_know_is_told_by_its_files_and_its_build(project):
    source = project.write("metal/ttnn/__init__.py", "")
    library = project.write("metal/ttnn/_ttnn.so", "")
    how = {"env": {"PYTHONPATH": str(project.path / "metal")}, "program": SWEEP}
    declare(project)
    project("run", "mine", "--tag", "t", "--shard", "1/2", *EMULATOR, **how)
    os.utime(library, (1, 1))
    project("run", "mine", "--tag", "t", "--shard", "2/2", *EMULATOR, **how)
    assert "versions of ttnn as it was built" in project("report", "--check", "--tag", "t", code=3).stdout
    source.write_text("# an edit")
    project("run", "mine", "--tag", "t", "--shard", "1/2", *EMULATOR, **how)
    assert "missing shard 2/2" in project("report", "--check", "--tag", "t", code=3).stdout
