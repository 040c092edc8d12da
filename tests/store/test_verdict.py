"""Each test is a way in which the first release gave a green verdict that was false, or lost a result."""

import json
import os
import re
import resource
import shlex
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import yaml

from cclsweep import Project as Library
from support import EMULATOR, REPOSITORY, Project, wait_until

SUITE = """
import os, time
from pathlib import Path
def run(x):
    with open("calls.log", "a") as log: print(x, file=log)
    while os.environ.get("WAIT_AT") == str(x) and not Path("go").exists(): time.sleep(0.02)
    assert str(x) not in os.environ.get("FAIL", "").split(), "wrong"
s = Suite("s", dict(x=range({size})), {rules}, run=run)
"""
ALL = {"FAIL": "0 1 2 3 4 5"}


def declare(project, name="mine", size=6, rules="[]"):
    project.suite(SUITE.format(size=size, rules=rules), name)


def run(project, *options, code=0, **environment):
    return project("run", *options, *EMULATOR, code=code, env=environment)


def verdict(project, *options):
    """Returns the verdict's word, once every format has been seen to agree on it."""
    files = ("--html", "d.html", "--junit", "j.xml", "--markdown", "s.md", "--oprun", "oprun")
    shutil.rmtree(project.path / "oprun", ignore_errors=True)
    done = project("report", "--check", "--json", *files, *options, code=None)
    said = json.loads(done.stdout)["verdict"]
    word, code = said["word"], said["exit_code"]
    junit = ElementTree.parse(project.path / "j.xml").find("testsuite")
    oprun = json.loads(next((project.path / "oprun").iterdir()).read_text())
    assert done.returncode == code
    assert f"{word}: " in done.stderr
    assert (junit.get("errors") != "0") == (code in (3, 5))
    assert code in (3, 5) or (junit.get("failures") != "0") == (code == 1)
    assert oprun["status"] == {0: "passed", 1: "fail", 3: "did_not_finish", 5: "exception"}[code]
    assert (project.path / "s.md").read_text().startswith(f"## {word} on ")
    assert f"<title>{word} on " in (project.path / "d.html").read_text()
    return word


@pytest.fixture
def hosts(project):
    with Project(project.path / "one") as one, Project(project.path / "two") as two:
        for host in (one, two):
            declare(host)
            host.file = host.path / "results/results.db"
        yield one, two


def test_the_workflow_is_red_on_a_night_when_nothing_ran(project, hosts, forked_sweep):
    jobs = yaml.safe_load((REPOSITORY / ".github/workflows/nightly.yml").read_text())["jobs"]
    steps = {
        step["name"]: step["run"] for job in jobs.values() for step in job["steps"] if "name" in step and "run" in step
    }

    def step(root, name, tag, **more):
        script = steps[name].replace(".venv/bin/sweep", str(forked_sweep))
        script = script.replace("--target hardware", "mine --target emulator")
        environment = {"GITHUB_RUN_ID": tag, "GITHUB_STEP_SUMMARY": "summary.md", "SHARDS": "success", **more}
        return root("-ec", script, program="bash", env=environment, code=None).returncode

    def night(tag, shards):
        shutil.rmtree(project.path / "shards", ignore_errors=True)
        codes = [step(host, "Sweep", tag, SHARD=f"{index}/2") for index, host in enumerate(shards, 1)]
        for index, host in enumerate(shards):
            shutil.copytree(host.path / "results", project.path / f"shards/{index}")
        return codes + [step(project, name, tag) for name in ("Merge", "Report", "Verdict")]

    assert night("1", hosts) == [0, 0, 0, 0, 0]
    for host in hosts:
        host.suite('import pytest; pytest.importorskip("missing")')
    assert night("2", hosts) == [1, 1, 0, 0, 3]
    assert "mine.py:2" in (project.path / "site/summary.md").read_text()
    assert project("report", "--check", code=3)
    assert night("3", []) == [0, 0, 5]
    assert "Nothing ran" in (project.path / "site/index.html").read_text()


def test_every_command_under_a_tag_is_merged_and_judged_as_one(project, hosts):
    for index, host in enumerate(hosts, 1):
        declare(host, "good")
        run(host, "mine", "--shard", f"{index}/2", "--tag", "t", code=1, **ALL)
        run(host, "good", "--shard", f"{index}/2", "--tag", "t")
    hosts[1].sql("results", "UPDATE runs SET started = started + 1e8, finished = finished + 1e8")
    project("merge", *(host.file for host in hosts))
    assert sorted(row["status"] for row in project.results("--tag", "t")) == ["mismatch"] * 6 + ["pass"] * 6
    assert verdict(project) == verdict(project, "--tag", "t") == "Failed"
    assert "no run has the tag 'u'" in project.error("results", "--tag", "u", code=5)


def test_a_command_that_could_not_start_is_made_up_for_only_by_itself(project):
    declare(project)
    project("run", "mine", "--target", "hardware", "--tag", "cards", code=3)
    run(project, "mine", "--tag", "cards", "--resume")
    for tag, mistake in (("value", ("--budget", "6hh")), ("flag", ("--smaple", 2))):
        project("run", "mine", *EMULATOR, f"--tag={tag}", *mistake, code=2)
        run(project, "mine", "--tag", tag)
    project.suite("import missing")
    run(project, "mine", "--tag", "mended", code=2)
    declare(project)
    run(project, "mine", "--tag", "mended")
    run(project, "--failed", "--tag", "mended", code=5)
    run(project, "mine", "--vector", project.results()[0]["vector_id"], "--tag", "rerun")
    words = {
        tag: Library(project.path).report(tag=tag).verdict.word for tag in ("cards", "value", "flag", "rerun", "mended")
    }
    assert words == {**dict.fromkeys(("cards", "value", "flag", "rerun"), "Incomplete"), "mended": "Passed"}


def test_failures_can_be_rerun_under_their_tag_and_a_pass_then_clears_nothing(project):
    declare(project)
    run(project, "mine", "--tag", "t", code=1, FAIL="1")
    assert project.json("run", "--failed", "--tag", "t", *EMULATOR)["counts"] == {"pass": 1}
    project("report", "--check", code=1)


def test_shards_in_one_root_are_judged_together_and_a_lone_one_is_incomplete(project):
    declare(project)
    run(project, "mine", "--shard", "1/2", code=1, **ALL)
    assert verdict(project) == "Incomplete"
    assert "missing shard 2/2" in (project.path / "s.md").read_text()
    assert "shard 2/2 alone" in run(project, "mine", "--shard", "2/2").stdout
    assert verdict(project) == verdict(project, "2") == "Failed"


def test_a_resumed_night_is_the_latest_and_is_not_taken_or_pruned_while_alive(project):
    declare(project, size=5)
    declare(project, "small", size=1)
    night = project.start("run", "mine", "--all", *EMULATOR, env={"WAIT_AT": "2"})
    wait_until(lambda: "2" in project.calls())
    assert "run 1 is busy" in project.error("run", "mine", "--all", "--resume", *EMULATOR, code=3)
    run(project, "small")
    assert "Removed 0 runs" in project("prune", "--keep", 1).stdout
    night.terminate()
    night.wait()
    run(project, "small")
    done = project.json("run", "mine", "--all", "--resume", *EMULATOR, code=1, env={"FAIL": "4"})
    assert (done["run"], done["planned"], done["counts"]) == (1, 5, {"pass": 4, "mismatch": 1})
    assert verdict(project) == "Failed"


def test_whole_runs_of_two_hosts_are_both_judged_and_no_clock_decides_which_is_latest(project, hosts):
    run(hosts[0], "mine", code=1, FAIL="1")
    run(hosts[1], "mine")
    hosts[1].sql("results", "UPDATE runs SET started = started + 3600, finished = finished + 3600")
    project("merge", *(host.file for host in hosts))
    assert verdict(project) == "Failed"
    hosts[0]("merge", hosts[1].file)
    assert "mine.s last ran in run 1, which failed" in hosts[0]("report", "--check", code=3).stdout
    run(hosts[0], "mine", code=1, FAIL="2")
    hosts[0]("merge", hosts[1].file)
    assert verdict(hosts[0]) == "Failed"


def test_a_shard_that_judged_nothing_is_no_pass(project, hosts):
    run(hosts[0], "mine", "--shard", "1/2", "--budget", "1h")
    run(hosts[1], "mine", "--shard", "2/2", "--budget", "0.001s", code=5)
    assert "judged none of its vectors" in project.error("merge", *(host.file for host in hosts), code=3)
    assert verdict(project) == "Incomplete"


def test_a_rerun_repeats_the_conditions_and_is_no_night(project):
    declare(project)
    said = run(project, "mine", "--samples", 5, "--watcher", "--timeout", "1.5m", code=1, FAIL="1").stdout
    command = shlex.split(re.search("rerun: sweep (.*)", said)[1])
    assert " ".join(command).endswith("--perf --samples 5 --watcher --timeout 90")
    project(*command)
    project("try", "all_gather", "shape=32,32", *EMULATOR)
    assert verdict(project) == "Failed"
    run(project, "mine", "--samples", 5, "--watcher")
    assert (project.json("compare", "--threshold", 1e6)["base"], verdict(project, "--threshold", 1e6)) == (1, "Passed")
    assert "2 nights" in (project.path / "d.html").read_text()


def test_auto_does_not_move_off_cards_that_were_here_last_time(project):
    declare(project, size=1)
    run(project, "mine")
    project.sql("results", "UPDATE runs SET target = 'hardware'")
    assert "--target" in project.error("run", "mine", "--tag", "t", code=3)
    assert verdict(project, "--tag", "t") == "Incomplete"
    project.sql("results", "UPDATE runs SET host = 'another'")
    project("run", "mine", "--dry-run")


def test_lost_coverage_is_in_every_report_and_what_a_sample_left_out_is_not(project, hosts):
    host = hosts[0]
    declare(host, size=20)
    host.write("sweeps/mine.py", (host.path / "sweeps/mine.py").read_text() + 't = Suite("t", dict(x=[99]), run=run)')
    run(host, "mine", "--tag", "before", code=1, FAIL="3")
    project("merge", host.file)
    run(host, "mine", "--sample", 2, "--where", "x>3")
    assert host.json("compare", "1")["lost"] == []
    rules = """[known_failure("k", matching="wrong", when=lambda x: x == 0), invalid("no", when=lambda x: 2 < x < 6),
                quarantine("q", when=lambda x: x == 6)]"""
    # On a host that never saw the baseline, and judged where there is no vector store.
    declare(hosts[1], size=19, rules=rules)
    run(hosts[1], "mine", "--where", "x<8", "--tag", "after", FAIL="0")
    project("merge", hosts[1].file)
    lost = {
        each["params"]["x"]: (each["before"], each["status"], each["reason"])
        for each in project.json("compare")["lost"]
    }
    assert lost == {
        0: ("pass", "xfail", "k"),
        3: ("mismatch", "invalid", "no"),
        **dict.fromkeys((4, 5), ("pass", "invalid", "no")),
        6: ("pass", "quarantined", "q"),
        19: ("pass", "gone", "its suite no longer declares it"),
    }
    assert verdict(project) == "Passed"
    for path in ("d.html", "j.xml", "s.md", next((project.path / "oprun").iterdir())):
        assert "coverage of 6 vectors was lost" in (project.path / path).read_text()
    run(hosts[1], "mine", "--sample", 1, FAIL="0")
    project("merge", hosts[1].file)
    assert "its suite is no longer declared" in {each["reason"] for each in project.json("compare", "1")["lost"]}


def test_coverage_that_went_with_a_renamed_suite_is_lost_and_the_run_says_so(project):
    project.suite('s = Suite("old", dict(x=range(3)), run=lambda x: None)')
    run(project, "mine")
    project.suite('s = Suite("new", dict(x=range(1)), run=lambda x: None)')
    assert "coverage of 2 vectors was lost since run 1" in run(project, "mine").stderr
    assert [
        each["params"]["x"] for each in sorted(project.json("compare")["lost"], key=lambda each: each["params"]["x"])
    ] == [1, 2]


def test_a_slowdown_fails_every_format_and_a_gate_that_cannot_judge_is_incomplete(project):
    case = ("all_reduce", "--suite", "smoke", "--where", "mesh=1x2", "--perf")
    run(project, *case)
    assert "no earlier night" in project("report", "--check", "--threshold", 5, code=3).stdout
    run(project, *case, SWEEP_EMULATOR_FAULTS="slow")
    assert verdict(project) == "Slower"
    run(project, *case, SWEEP_EMULATOR_FAULTS="slow", TT_METAL_LLK_ASSERTS="1")
    assert verdict(project, "--baseline", "1") == "Incomplete"
    assert "TT_METAL_LLK_ASSERTS" in (project.path / "s.md").read_text()


def test_a_report_that_cannot_be_written_leaves_the_old_one_and_names_the_true_cause(project):
    declare(project)
    run(project, "mine")
    project("report", "--html", "d.html")
    before = (project.path / "d.html").read_bytes()
    project.sql("results", "PRAGMA journal_mode = DELETE")  # so that reading it writes nothing
    small = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))}
    assert "cannot write d.html: File too large" in project.error("report", "--html", "d.html", **small)
    assert (project.path / "d.html").read_bytes() == before
    with open("/dev/full", "w") as full:  # noqa: PTH123
        said = project.error("results", stdout=full, code=3)
    assert ("standard output: No space left" in said, "results.db" in said) == (True, False)


def test_a_run_that_went_on_in_two_places_keeps_its_failure_and_a_pruned_one_does_not_come_back(project, hosts):
    one, two = hosts
    night = one.start("run", "mine", *EMULATOR, env={"WAIT_AT": "2"})
    wait_until(lambda: "2" in one.calls())
    night.terminate()
    night.wait()
    shutil.copytree(one.path / "results", two.path / "results")
    run(one, "mine", "--resume", code=1, FAIL="4")
    run(two, "mine", "--resume")
    for order in ((one, two), (two, one)):
        shutil.rmtree(project.path / "results", ignore_errors=True)
        project("merge", *(host.file for host in order))
        assert (len(project.results()), project.by("x")[4]["status"]) == (6, "mismatch")
    run(one, "mine", code=1, FAIL="5")
    project("merge", one.file)
    project("prune", "--keep", 1)
    assert "Added 0 runs" in project("merge", two.file).stdout
    assert project.json("report")["counts"] == {"pass": 5, "mismatch": 1}


def test_marks_take_only_what_they_describe(project):
    project.suite(
        """
        from pathlib import Path
        def run(x):
            if x == "twice" and not Path("once").exists():
                Path("once").touch()
                raise RuntimeError("something new")
            raise (ValueError if x == "own" else RuntimeError)({"name": "output changed", "slow": "a" * 60 + "!"}.get(x, "old"))
        rules = [
            known_failure("a hang", matching="hang|crash", when=lambda x: x == "name"),
            known_failure("backtracks", matching=r"(a|aa)+(a|aa)+$", when=lambda x: x == "slow"),
            known_failure("old", matching="old", when=lambda x: x == "twice"),
            must_reject("bad", when=lambda x: x == "own"),
        ]
        s = Suite("s", dict(x=["name", "slow", "twice", "own"]), rules, run=run)
        """
    )
    run(project, "mine", code=1)
    rows = project.by("x")
    assert {row["status"] for row in rows.values()} == {"error"}
    assert "took more than 1 s" in rows["slow"]["message"]
    assert (rows["twice"]["flag"], "it was xfail" in rows["twice"]["message"]) == ("differs", True)


def test_a_fixture_that_aborts_in_teardown_fails_the_run(project):
    project.module({"x": [1, 2]})
    text = (project.path / "sweeps/mod.py").read_text()
    project.write("sweeps/mod.py", text.replace('"no device"', '"no device"\n    os.abort()'))
    assert "teardown" in run(project, "mod", code=1).stdout
    assert [row["status"] for row in project.results()] == ["pass", "crash"]


def test_a_comparison_that_can_never_hold_is_refused_and_one_that_could_is_not(project):
    smoke = ("run", "all_reduce", "--suite", "smoke", "--dry-run", *EMULATOR, "--where")
    assert "never a number" in project.error(*smoke, "layout>3")
    project(*smoke, "num_links>1 or mesh=1x2")


def test_an_error_of_our_own_is_exit_4(project):
    code = "import cclsweep.store.nights as n; n.History.__init__ = lambda *_: 1 / 0; from cclsweep.cli.main import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", code, "runs"], cwd=project.path, env=os.environ, capture_output=True, text=True
    )
    assert (done.returncode, "error in cclsweep itself" in done.stderr) == (4, True)
