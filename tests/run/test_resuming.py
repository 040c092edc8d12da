import random
import resource
import signal
import time
from collections import Counter

import psutil
import pytest

from support import EMULATOR, SWEEP, wait_until

QUICK = """
import time
def run(x):
    with open("calls.log", "a") as log: print(x, file=log)
    time.sleep({pause})
s = Suite("s", dict(x=range({size})), run=run)
"""
RUN = ("run", "mine", "--all", *EMULATOR)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_cleanly_and_resume_runs_exactly_what_is_missing(project, number):
    project.module({"x": list(range(6))}, 'note(x)\nif x == 3 and not Path("go").exists(): time.sleep(99)')
    runner = project.start("run", "mod", *EMULATOR, program=SWEEP)
    wait_until(lambda: "3" in project.calls())
    assert len(project.results()) == 3  # while it is still being written
    runner.send_signal(number)
    out, _ = runner.communicate()
    assert (runner.returncode, "--resume" in out) == (130, True)
    assert [row["message"] for row in project.results("--status", "not_run")] == ["interrupt"] * 3
    project.write("go", "")
    done = project.json("run", "mod", "--resume", *EMULATOR)
    assert (done["run"], done["counts"]) == (1, {"pass": 6})
    assert project.calls() == list("0123345")
    assert project.json("run", "mod", "--resume", *EMULATOR)["run"] == 2


def test_a_bare_resume_under_another_environment_repeats_the_cut_run_with_its_own_settings(project):
    project.module({"x": [1, 2, 3]}, 'note(x)\nif len(open("calls.log").readlines()) == 2: time.sleep(99)')
    runner = project.start("run", "mod", "--watcher", "--timeout", 77, "--budget", "1h", *EMULATOR)
    wait_until(lambda: len(project.calls()) == 2)
    runner.terminate()
    runner.communicate()
    done = project("run", "--resume", "--timeout", 88, *EMULATOR)
    assert "what run 1 tested has changed" in done.stderr
    assert [row["run"] for row in project.results()] == [2, 2, 2]
    query = "SELECT json_extract(settings, '$.timeout'), json_extract(selection, '$.budget_s') FROM runs"
    assert project.sql("results", query) == [(77, 3600), (88, 3600)]


def test_sigterm_ends_try_as_it_ends_a_run(project):
    case = ("try", "all_gather", "mesh=1x2", "shape=32,32", *EMULATOR)
    command = project.start(*case, env={"SWEEP_EMULATOR_FAULTS": "hang"}, program=SWEEP)
    wait_until(lambda: psutil.Process(command.pid).children() or any(project.temporary.glob("cclsweep-*")))
    command.terminate()
    assert command.wait() == 130


def test_fifty_kills_leave_every_vector_with_exactly_one_result(project):
    """Half the kills fall anywhere from start-up on, and half while results are being committed."""
    # The waits below add up to 8 s. The pauses add up to more, so that even the fastest machine has work left to kill.
    size = 5000
    project.suite(QUICK.format(size=size, pause=0.002))
    dice = random.Random(0)
    for kill in range(50):
        before = len(project.calls())
        runner = project.start(*RUN, "--resume")
        if kill % 2:
            wait_until(lambda before=before: len(project.calls()) > before)
        time.sleep(dice.uniform(0, 0.04 if kill % 2 else 0.5))
        runner.kill()
        assert runner.wait() == -signal.SIGKILL
    done = project.json(*RUN, "--resume")
    assert (done["run"], done["counts"]) == (1, {"pass": size})
    assert Counter(row["params"]["x"] for row in project.results()) == Counter(range(size))
    assert size <= len(project.calls()) <= size + 50


def test_a_full_disk_stops_the_run_and_loses_nothing(project):
    project.suite(QUICK.format(size=400, pause=0))
    project("generate", "mine")
    message = project.error(*RUN, code=3, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**19,) * 2))
    assert "--resume" in message
    assert 0 < len(project.results()) < 400
    assert project.json(*RUN, "--resume")["counts"] == {"pass": 400}
    assert len(project.calls()) <= 401


def test_a_budget_that_planning_uses_up_is_named_in_the_verdict(project):
    project.module({"n": [1]})
    for command in (("run", "mod", *EMULATOR, "--budget", "0.001s"), ("report", "--check")):
        assert "Nothing ran: the budget" in project(*command, code=5).stdout


def test_a_budget_is_no_failure(project):
    project.suite(QUICK.format(size=500, pause=0.2))
    done = project.json(*RUN, "--budget", "5s")
    assert (set(done["counts"]), sum(done["counts"].values())) == ({"pass", "not_run"}, 500)
    assert {row["message"] for row in project.results("--status", "not_run")} == {"budget"}


def test_over_successive_nights_every_vector_gets_its_turn_even_with_pruning(project):
    """Each night has time for the first six of its plan, which is less than a cover."""
    project.suite('s = Suite("s", dict(a=range(3), b=range(3), c=range(2)), run=lambda: None)')
    seen = set()
    for _ in range(3):
        plan = project.json(*RUN, "--budget", "1h", "--dry-run")["first"]
        tonight = [each["vector_id"] for each in plan[:6]]
        project("run", "mine", "--vector", ",".join(tonight), *EMULATOR)
        project("prune", "--keep", 1)
        seen.update(tonight)
    assert len(seen) == 18


def test_a_budget_puts_failures_first_then_a_cover_then_the_stalest(project):
    project.module({name: [0, 1, 2] for name in "abc"}, 'if (a, b, c) == (2, 2, 1): return False, ""')
    project("run", "mod", "--where", "a=0", *EMULATOR)
    project("run", "mod", "--where", "a=2", *EMULATOR, code=1)
    plan = project.json("run", "mod", "--budget", "1h", "--dry-run", *EMULATOR)["first"]
    order = [tuple(each["params"].values()) for each in plan]
    assert order[0] == (2, 2, 1)

    def pairs(rows):
        return {(i, j, row[i], row[j]) for row in rows for i, j in ((0, 1), (0, 2), (1, 2))}

    cover_size = next(size for size in range(28) if len(pairs(order[:size])) == 27)
    assert cover_size <= 18
    rest = [row[0] for row in order[cover_size + 1 :]]
    assert rest == sorted(rest, key=[1, 0, 2].index)


def test_a_budget_runs_every_smoke_first_and_then_takes_turns_among_meshes_and_suites(project):
    axes = 'dict(op=["all_gather"], mesh=["1x2", "1x8"], shape=[(32, 32)], iterations=range(1, {}))'
    project.suite(f'big = Suite("big", {axes.format(3000)})\nsmall = Suite("small", {axes.format(100)})', "aaa")
    project.suite(f'smoke = Suite("smoke", {axes.format(2)})', "zzz")
    plan = project.json("run", "aaa", "zzz", "--budget", "0.16s", "--dry-run", *EMULATOR)["first"]
    assert [each["suite"] for each in plan[:2]] == ["smoke", "smoke"]
    assert set(Counter((each["suite"], each["params"]["mesh"]) for each in plan[2:])) == {
        (suite, mesh) for suite in ("big", "small") for mesh in ("1x2", "1x8")
    }


def test_a_budgeted_run_resumes_and_says_what_it_did_not_reach(project):
    project.module({"x": list(range(6))}, 'note(x)\nif len(Path("calls.log").read_text().split()) == 3: time.sleep(99)')
    runner = project.start("run", "mod", "--budget", "1h", *EMULATOR)
    wait_until(lambda: len(project.calls()) == 3)
    runner.kill()
    runner.wait()
    done = project.json("run", "mod", "--budget", "1h", "--resume", *EMULATOR)
    assert (done["run"], done["planned"], done["counts"], len(project.calls())) == (1, 6, {"pass": 6}, 7)
    assert "6 of 6 were not reached" in project("run", "mod", "--budget", "0.001s", *EMULATOR, code=5).stdout
