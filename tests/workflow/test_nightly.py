"""The nightly workflow through re-runs, dead hosts and expired artifacts."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from fake_github import ALL_JOBS, JOBS, GitHub

from support import REPOSITORY


@pytest.fixture
def github(tmp_path, forked_sweep):
    return GitHub(tmp_path, forked_sweep)


def headline(run, attempt):
    return run.file(f"site-{attempt}", "summary.md").read_text().splitlines()[0]


def nights_in(run, attempt):
    with closing(sqlite3.connect(run.file(f"history-{attempt}", "results.db"))) as history:
        return {int(night.removeprefix("tag:")) for (night,) in history.execute("SELECT night FROM runs")}


def step_named(name):
    (step,) = (step for step in JOBS["shard"]["steps"] if step.get("name") == name)
    return step


def test_failed_jobs_can_be_rerun_on_the_last_day_and_complete_the_night(github):
    run = github.night(broken="shard-2")
    assert run.failed == ["shard-2", "report"]
    assert "Incomplete" in headline(run, 1)
    github.day = 30
    assert run.rerun().is_green, run.logs
    assert "Taking shard-2-1" in run.logs["shard-2"]
    assert "Passed on emulator: none of 8 vectors failed" in headline(run, 2)
    assert github.published == [(run, "site-1"), (run, "site-2")]


def test_a_killed_shard_resumes_with_the_failure_that_it_had_found(github):
    run = github.night(fails="shard-1", killed="shard-1")
    assert "Incomplete" in headline(run, 1)
    assert run.rerun().failed == ["report"]
    assert "resuming" in run.logs["shard-1"].lower()
    assert "Failed on emulator: 1 of 8" in headline(run, 2)


def test_a_failure_outlasts_every_kind_of_rerun(github):
    run = github.night(fails="shard-1")
    assert run.failed == ["report"]
    assert run.rerun("shard-1").failed == ["report"]
    assert "Failed" in headline(run, 2)

    # A job that could not get its earlier results must neither start afresh nor stand in for them.
    assert run.rerun("shard-1", api_fails=("shard-1", "download")).failed == ["shard-1", "report"]
    assert run.rerun().failed == ["report"]
    assert "Taking shard-1-2" in run.logs["shard-1"]
    assert "Failed" in headline(run, 4)

    published = list(github.published)
    assert run.rerun_all().failed == ALL_JOBS
    assert "shard-1-4 has expired, was deleted" in run.logs["shard-1"]
    assert run.rerun().failed == ALL_JOBS
    assert run.artifacts == []
    assert github.published == published


def test_a_host_that_died_may_have_seen_failures_so_its_night_stays_red(github):
    run = github.night(fails="shard-2", dies="shard-2")
    assert "missing shard 2/2" in headline(run, 1)
    assert run.rerun().failed == ["shard-2", "report"]
    assert "Start a new run" in run.logs["shard-2"]
    assert "missing shard 2/2" in headline(run, 2)


def test_a_lost_second_sweep_is_not_covered_by_the_first(github):
    run = github.night().rerun("shard-1", fails="shard-1", dies="shard-1")
    # The verdict does not rest on what GitHub says of a matrix whose jobs ran in different attempts.
    run.jobs["shard-1"]["conclusion"] = "success"
    assert run.rerun("report").failed == ["report"]
    assert "shard-1-2 has expired, was deleted or was never uploaded" in run.logs["report"]


def test_a_report_keeps_the_failures_of_a_shard_that_has_gone(github):
    run = github.night(fails="shard-1")
    run.delete("shard-1-1")
    assert run.rerun("shard-1").failed == ["shard-1", "report"]
    assert "Failed" in headline(run, 2)


def test_nothing_is_made_from_artifacts_that_expired_early(github):
    github.most_days = 7
    run = github.night(fails="shard-1")
    github.day = 8
    assert run.rerun("shard-1").failed == ["shard-1", "report", "publish"]
    assert github.published == [(run, "site-1")]
    later = github.night()
    assert later.is_green
    assert "::warning::No earlier run" in later.logs["report"]


def test_publish_alone_takes_the_newest_page_and_never_an_older_one(github):
    run = github.night(api_fails=("publish", "runs"))
    assert (run.failed, github.published) == (["publish"], [])
    github.day = 30
    assert run.rerun().is_green
    assert github.published == [(run, "site-1")]
    run.rerun("report").delete("site-3")
    assert run.rerun("publish").failed == ["publish"]
    assert github.published == [(run, "site-1"), (run, "site-3")]


def test_a_rerun_of_an_old_night_replaces_neither_the_history_nor_the_page(github):
    monday = github.night(unready="shard-2")
    tuesday = github.night()
    assert monday.rerun().is_green
    assert nights_in(monday, 2) == {monday.id}
    wednesday = github.night()
    assert nights_in(wednesday, 1) == {monday.id, tuesday.id, wednesday.id}
    for later in (tuesday, wednesday):
        later.artifacts.clear()
    assert monday.rerun("publish").is_green
    assert github.published == [(monday, "site-1"), (tuesday, "site-1"), (wednesday, "site-1")]


def test_shards_that_never_began_to_sweep_have_lost_nothing(github):
    run = github.night(unready="shard-1", queued="shard-2")
    assert "Nothing ran" in headline(run, 1)
    assert run.rerun().is_green, run.logs


def test_another_branch_publishes_nothing(github):
    run = github.add_run("trial").attempt(["publish"])
    assert run.jobs["publish"]["conclusion"] == "skipped"


def test_history_is_the_last_attempt_of_the_newest_earlier_run_of_this_branch_and_repository(github):
    # More than a page of runs.
    for _ in range(100):
        github.add_run()
    wanted = github.add_run()
    for attempt in (9, 10, 2):
        wanted.upload(f"history-{attempt}", [], days=90)
    github.runs[0].upload("history-50", [], days=90)
    github.add_run().upload("history-1", [], days=0)
    github.add_run("trial").upload("history-1", [], days=90)
    for fork in (2, None):
        github.add_run(repository=fork).upload("history-1", [], days=90)
    tonight = github.add_run()
    github.add_run().upload("history-1", [], days=90)
    tonight.attempt(["shard-1"], unready="shard-1")
    assert tonight.logs["shard-1"] == "Taking history-10 from run 101.\n"


def test_history_that_an_older_workflow_kept_is_taken(github):
    github.add_run().upload("history", [], days=90)
    tonight = github.add_run().attempt(["shard-1"], unready="shard-1")
    assert tonight.logs["shard-1"] == "Taking history from run 1.\n"


def test_a_failure_to_list_the_history_is_not_taken_for_none(github):
    run = github.add_run().attempt(["report", "publish"], api_fails=("report", "workflows"))
    assert (run.failed, run.artifacts, github.published) == (["report"], [], [])


def test_a_host_with_no_gh_is_told_so():
    variables = {"PATH": "", "GITHUB_REPOSITORY": "lab/sweeps", "GITHUB_RUN_ID": "1"}
    command = [sys.executable, REPOSITORY / ".github/scripts/nightly.py", "shard", "1"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 1
    assert "Install GitHub's CLI" in done.stdout


@pytest.mark.parametrize("tool_works", [True, False])
def test_only_a_reset_tool_that_starts_is_put_on_path_and_nothing_else_of_its_environment(project, tool_works):
    python = """\
        #!/bin/sh
        mkdir -p "$4/bin"
        printf '#!/bin/sh\\necho "$@" > asked\\n' > "$4/bin/pip"
        printf '#!/bin/sh\\nexit "$CODE"\\n' > "$4/bin/tt-smi"
        chmod +x "$4"/bin/*
    """
    project.write(".venv/bin/python", python).chmod(0o755)
    added = project.write("path", "")
    variables = {"RUNNER_TEMP": str(project.temporary), "GITHUB_PATH": str(added), "TT_SMI": "tt-smi==6.2.1"}
    code = 0 if tool_works else 1
    script = step_named("Install the reset tool")["run"]
    project("-ec", script, program="bash", env=variables | {"CODE": str(code)}, code=code)
    assert (project.path / "asked").read_text() == "install --quiet tt-smi==6.2.1\n"
    on_path = [file.name for folder in added.read_text().split() for file in (project.path / folder).iterdir()]
    assert on_path == (["tt-smi"] if tool_works else [])


def test_the_triage_extra_cannot_end_the_night_or_put_back_the_pinned_ttnn():
    steps = JOBS["shard"]["steps"]
    triage = step_named("Install what tt-triage needs")
    assert "'.[triage]'" in triage["run"]
    assert "--constraint" not in triage["run"]  # tt-exalens pins other versions
    assert triage["continue-on-error"]
    assert steps.index(triage) < steps.index(step_named("Install the ttnn to test"))
