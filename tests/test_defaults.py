"""Defaults from sweep.toml and from variables."""

import re
import shlex

import pytest

from cclsweep import Project

CASE = ("try", "all_gather", "shape=32,32")
SMOKE = ("run", "broadcast", "--suite", "smoke", "--sample", 1)


@pytest.fixture
def root(project):
    project.write("sweep.toml", 'target = "emulator"\nmachine = "n300"\n')
    return project


def test_an_option_beats_a_variable_which_beats_the_file(root):
    variable = {"SWEEP_MACHINE": "p300x2", "SWEEP_TARGET": ""}
    tried = [root.json(*CASE), root.json(*CASE, env=variable), root.json(*CASE, "--machine", "t3000", env=variable)]
    assert [(each["target"], each["machine"]) for each in tried] == [
        ("emulator", "n300"),
        ("emulator", "p300x2"),
        ("emulator", "t3000"),
    ]
    assert root.json(*CASE, "--machine", "")["machine"] == "n300"
    assert Project(root.path).try_case("all_gather", shape=(32, 32)).machine == "n300"


def test_a_failure_is_repeated_where_it_failed_whatever_the_default(root):
    failed = root(*SMOKE, "--machine", "t3000", env={"SWEEP_EMULATOR_FAULTS": "zeros"}, code=1).stdout
    rerun = shlex.split(re.search("rerun: .* sweep (.*)", failed)[1])
    root.write("sweep.toml", 'target = "mock"\nmachine = "n300"\njobs = 2')
    again = root.json("run", "--failed", "--in-process")
    assert (again["target"], again["machine"]) == ("emulator", "t3000")
    vector = rerun[rerun.index("--vector") + 1]
    assert root.json("run", "--replay", vector)["machine"] == "t3000"
    assert root.json(*rerun, "--jobs", 1)["machine"] == "t3000"
    assert "MeshShape(2, 4)" in root("repro", vector).stdout


def test_a_default_tag_names_the_night_unless_a_run_is_named(root):
    tagged = {"SWEEP_TAG": "monday"}
    root(*SMOKE, env=tagged | {"SWEEP_EMULATOR_FAULTS": "zeros"}, code=1)
    root("run", "all_broadcast", *SMOKE[2:], "--tag", "tuesday", env=tagged)
    assert root.json("report", "--check", env=tagged, code=1)["tag"] == "monday"
    assert root.json("report", 2, "--check", env=tagged)["runs"] == [2]

    # A later night is not hidden by an earlier tag that is still set.
    root(*SMOKE, "--tag", "wednesday", env={"SWEEP_EMULATOR_FAULTS": "zeros"}, code=1)
    root("report", "--check", env={"SWEEP_TAG": "tuesday"}, code=3)
    root("report", "--check", "--tag", "tuesday")

    root.write("sweep.toml", "targit = 1")
    root(*SMOKE, env={"SWEEP_TAG": "tuesday"}, code=2)
    root.write("sweep.toml", "")
    root("report", "--tag", "tuesday", "--check", code=3)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('targit = "mock"', "sweep.toml: unknown key 'targit'. Did you mean 'target'"),
        ('target = "mok"', "sweep.toml: unknown target 'mok'. Did you mean 'mock'"),
        ('machine = "n30"', "sweep.toml: unknown machine 'n30'. Did you mean 'n300'"),
        ("target = mock", "sweep.toml is not TOML.*line 1.*quotes"),
        ("tag = 2026-12-30", "sweep.toml: tag must be text in quotes"),
        ("sample = 5", "sweep.toml: 'sample' can have no default"),
        ("[run]\njobs = 2", "sweep.toml: unknown key 'run'"),
        ('jobs = "two"', "sweep.toml: jobs: 'two' is not a whole number"),
    ],
)
def test_a_mistake_in_the_file_is_named(project, text, named):
    project.write("sweep.toml", text)
    assert re.search(named, project.error(*CASE))


def test_a_default_tag_hides_no_night_of_the_same_merge(root):
    for tag, faults, code in (("monday", "", 0), ("tuesday", "zeros", 1)):
        root(
            "--root",
            tag,
            *SMOKE,
            "--tag",
            tag,
            "--target",
            "emulator",
            env={"SWEEP_EMULATOR_FAULTS": faults},
            code=code,
        )
    root("merge", "monday/results/results.db", "tuesday/results/results.db")
    root("report", "--check", env={"SWEEP_TAG": "monday"}, code=3)


def test_resume_alone_goes_on_with_the_run_of_the_default_tag(root):
    tagged = {"SWEEP_TAG": "monday"}
    broken = root.write("broken", "")
    root(*SMOKE, env=tagged | {"SWEEP_EMULATOR_BROKEN": str(broken)}, code=3)
    broken.unlink()
    resumed = root.json("run", "--resume", "--dry-run", env=tagged | {"SWEEP_EMULATOR_BROKEN": str(broken)})
    assert resumed["planned"] == 1


def test_a_default_target_that_checks_no_kernel_cannot_bisect(root):
    root(*CASE, "--bisect", code=125)
    root(*CASE, "--bisect", "--target", "emulator")


def test_doctor_says_where_each_default_is_from(root):
    root.write("sweep.toml", 'target = "emulator"\nmachine = "n300"\nreset-command = "true hunter22"\n')
    done = root.json("doctor", env={"SWEEP_MACHINE": "p300"})
    assert [tuple(default.values()) for default in done["defaults"]] == [
        ("target", "emulator", "sweep.toml"),
        ("machine", "p300", "SWEEP_MACHINE"),
        ("tag", None, "built in"),
        ("reset_command", "(set)", "sweep.toml"),
    ]
