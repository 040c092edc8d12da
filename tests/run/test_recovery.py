"""The emulator is broken while a file exists, and a fake reset tool may remove it."""

import pytest

from cclsweep.run.cards import reset_command
from cclsweep.targets.catalog import TARGETS
from cclsweep.targets.testbed import Testbed
from support import EMULATOR, is_gone, wait_until

SUITE = 's = Suite("s", dict(op=["all_gather"], mesh=["1x2"], shape=[(32, 32)], iterations=range(1, 10)))'
MENDS = "echo reset >> calls.log; rm -f broken"


def run(project, faults, reset, code, *options):
    project.suite(SUITE)
    environment = {"SWEEP_EMULATOR_BROKEN": str(project.path / "broken"), "SWEEP_EMULATOR_FAULTS": faults}
    return project.json("run", "mine", *EMULATOR, "--reset-command", reset, *options, code=code, env=environment)


def test_a_crash_is_followed_by_a_reset_and_the_run_goes_on(project):
    done = run(project, "break_machine if iterations=3; crash if iterations=3", MENDS, 1)
    assert done["counts"] == {"pass": 8, "crash": 1}
    assert project.calls() == ["reset", "reset"]
    assert "ttnn.all_gather" in project.by("iterations")[3]["call"]


@pytest.mark.parametrize(
    ("reset", "reason"),
    [("exit 7", "exited with status 7"), ("sleep 99", "did not end within 0.3 s"), ("true", "found 5 chips")],
)
def test_a_machine_that_does_not_recover_stops_the_run_and_blames_nothing_else(project, reset, reason):
    faults = "break_machine if iterations=3; hang if iterations=3"
    done = run(project, faults, f"echo $$ >> calls.log; {reset}", 3, "--timeout", 1, "--reset-timeout", 0.3)
    assert done["counts"] == {"pass": 2, "hang": 1, "not_run": 6}
    assert len(project.calls()) == 3
    assert all(map(is_gone, project.calls()))
    assert all(
        row["message"].startswith("machine fault") and reason in row["message"]
        for row in project.results("--status", "not_run")
    )
    assert run(project, "", MENDS, 1, "--resume")["counts"] == {"pass": 8, "hang": 1}


def test_the_machine_is_probed_before_the_first_vector(project):
    project.write("broken", "")
    assert run(project, "", "true", 3)["counts"] == {"not_run": 9}
    assert run(project, "", MENDS, 0)["counts"] == {"pass": 9}


def test_failures_that_a_broken_machine_caused_are_taken_back(project):
    project.module(
        {"x": list(range(12))},
        """
        if x == 2 and not Path("calls.log").exists(): Path("broken").touch()
        if x > 2 and Path("broken").exists(): return False, "garbage"
        """,
    )
    options = ("run", "mod", *EMULATOR, "--reset-command", MENDS)
    assert project.json(*options, env={"SWEEP_EMULATOR_BROKEN": "broken"})["counts"] == {"pass": 12}
    assert project.calls() == ["reset"]


def test_a_machine_fault_is_never_the_ops_failure(project):
    project.module({"x": list(range(30))}, 'if x > 1: raise RuntimeError("Timeout waiting for Ethernet core service")')
    assert project.json("run", "mod", *EMULATOR, code=3)["counts"] == {"pass": 2, "not_run": 28}


def test_which_reset_command_is_used(monkeypatch):
    assert reset_command(Testbed(TARGETS["hardware"])) == "tt-smi -r"
    monkeypatch.setenv("TT_SMI_RESET_COMMAND", "theirs")
    assert reset_command(Testbed(TARGETS["hardware"])) == "theirs"
    assert reset_command(Testbed(TARGETS["hardware"], reset_command="flag")) == "flag"
    assert reset_command(Testbed(TARGETS["mock"])) is None


def test_the_lock_names_its_holder_and_dies_with_it(project):
    project.environment["SWEEP_LOCK"] = str(project.path / "cards.lock")
    project.module({"x": [1]}, "note(x); time.sleep(99)")
    holder = project.start("run", "mod", *EMULATOR)
    wait_until(project.calls)
    message = project.error("try", "all_gather", "shape=32,32", *EMULATOR, code=3)
    assert f"process {holder.pid}" in message
    assert "run mod" in message
    holder.kill()
    holder.wait()
    project("try", "all_gather", "shape=32,32", *EMULATOR)


def test_a_budget_does_not_hide_a_machine_fault_and_one_that_clears_leaves_a_trace(project):
    project.module(
        {"x": list(range(200))},
        """
        note(x)
        calls = Path("calls.log").read_text().split()
        if x == int(calls[0]) or len(calls) == 3: raise RuntimeError("Timeout waiting for Ethernet core service")
        time.sleep(0.5)
        """,
    )
    done = project.json("run", "mod", "--budget", 12, *EMULATOR, code=3)
    assert done["stopped"].startswith("machine fault")
    faulted, retried = project.results()[:2]
    assert (faulted["status"], faulted["message"][:13]) == ("not_run", "machine fault")
    assert (retried["status"], retried["flag"]) == ("pass", "after_machine_fault")
