"""The emulator is broken while a file exists, and a fake reset tool may remove it."""

import pytest

from cclsweep.errors import MachineError
from cclsweep.machines.machine import MACHINES
from cclsweep.run import cards
from cclsweep.run.cards import reset_command
from cclsweep.targets.catalog import TARGETS
from cclsweep.targets.testbed import Testbed
from cclsweep.worker import classify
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


CRASHES = "break_machine if iterations=3; crash if iterations=3"


@pytest.mark.parametrize("reset", ["rm -f broken; exit 1", "(sleep 1; rm -f broken) & exit 1"])
def test_the_probe_decides_whether_a_reset_worked_and_waits_for_late_chips(project, reset):
    done = run(project, CRASHES, f"echo reset >> calls.log; {reset}", 1)
    assert done["counts"] == {"pass": 8, "crash": 1}
    assert project.calls() == ["reset", "reset"]


@pytest.mark.parametrize("reset", ["no-such-tool -r", "./no/such/tool", "./not_executable"])
def test_a_missing_reset_tool_is_found_before_the_first_vector(project, reset):
    project.suite(SUITE)
    project.write("not_executable", "")
    message = project.error("run", "mine", *EMULATOR, "--reset-command", reset, code=3)
    assert f"`{reset.split()[0]}` is not on PATH" in message
    assert project.results() == []


@pytest.mark.parametrize("options", [(), ("--reset-command", MENDS)])
def test_a_mesh_that_cannot_open_fails_its_own_vectors_and_the_rest_run(project, options):
    project.suite(
        'axes = dict(op=["all_gather"], mesh=["1x2", "1x4", "1x8"], shape=[(32, 32)], iterations=range(1, 8))\n'
        's = Suite("s", axes, rules=[known_failure("anything", matching=".", when=lambda mesh: mesh == "1x4")])'
    )
    faults = {"SWEEP_EMULATOR_FAULTS": "no_mesh if mesh=1x4"}
    assert project.json("run", "mine", *EMULATOR, *options, code=1, env=faults)["counts"] == {"pass": 14, "error": 7}
    failures = project.results("--status", "error")
    assert {row["params"]["mesh"] for row in failures} == {"1x4"}
    assert all("cannot open the devices" in row["message"] and "healthy" in row["message"] for row in failures)
    assert not (project.path / "calls.log").exists()


@pytest.mark.parametrize(
    "body",
    [
        'print("Waiting for KMD lock 20 on /dev/tenstorrent/0, which is currently held by another handle"); time.sleep(99)',
        'raise RuntimeError("TT_THROW @ a.cpp:1: tt::exception info: Expected sysmem to be mapped at NOC address 0x1, but it was mapped at 0x2")',
    ],
)
def test_cards_that_another_container_holds_stop_the_run_and_are_not_reset(project, body):
    project.module({"x": [1]}, body)
    message = project.error("run", "mod", *EMULATOR, "--timeout", 1, "--reset-command", MENDS, code=3)
    assert "held by another process" in message
    assert not (project.path / "calls.log").exists()


def test_a_short_wait_for_a_lock_of_the_drivers_stops_nothing_and_excuses_no_hang(project):
    waiting = "Waiting for KMD lock 16 on /dev/0, which is currently held by another handle"
    project.module({"x": [0, 99]}, f"print({waiting!r}); time.sleep(x)")
    assert project.json("run", "mod", *EMULATOR, "--timeout", 0.5, code=1)["counts"] == {"pass": 1, "hang": 1}
    assert "held by another process" in str(classify.from_silence(1, waiting, is_opening=True).stops_run)


def test_after_a_worker_ends_badly_the_machine_is_mended_before_the_next_vector(project):
    project.module({"x": [1]}, 'import atexit; atexit.register(lambda: (Path("broken").touch(), os.abort()))', name="a")
    project.module({"x": [1]}, 'if Path("broken").exists(): return False, "garbage"', name="b")
    done = project.json("run", "a", "b", *EMULATOR, "--reset-command", MENDS, env={"SWEEP_EMULATOR_BROKEN": "broken"})
    assert (done["counts"], project.calls()) == ({"pass": 2}, ["reset"])
    assert [row["flag"] for row in project.results()] == ["", ""]


def test_a_mesh_that_one_reset_mends_is_not_given_up(project):
    fixture = """
    def mesh_device_fixture():
        if not Path("calls.log").exists():
            raise RuntimeError("TT_THROW @ a.cpp:1: tt::exception info: the board should be reset")
        yield None, "a ring"
    """
    project.module({"x": [1, 2]}, extra=fixture)
    assert project.json("run", "mod", *EMULATOR, "--reset-command", MENDS)["counts"] == {"pass": 2}


def test_cards_that_another_process_has_open_are_not_reset(tmp_path, monkeypatch):
    monkeypatch.setattr(cards, "DRIVER_FOLDER", tmp_path)
    monkeypatch.setattr(cards, "_PATIENCE_SECONDS", 0)
    (tmp_path / "0").mkdir()
    (tmp_path / "0" / "pids").write_text("41\n42\n")
    cards.refuse_if_held({41, 42}, lambda: None)
    with pytest.raises(MachineError, match="held by process 42"):
        cards.refuse_if_held({41}, lambda: None)


def test_a_healthy_worker_runs_its_exit_handlers_and_a_hung_one_does_not(project):
    project.module({"x": [1, 2]}, "import atexit; atexit.register(note, x); time.sleep(99 * (x == 1))")
    assert project.json("run", "mod", *EMULATOR, "--timeout", 0.5, code=1)["counts"] == {"pass": 1, "hang": 1}
    assert project.calls() == ["2"]


def test_a_run_says_where_its_time_went(project):
    run(project, "hang if iterations=3", "sleep 0.2", 1, "--timeout", 0.5)
    spent = project.json("report")["spent"]
    assert list(spent) == ["opening", "compiling", "running", "checking", "hanging", "resetting"]
    # The hang is rerun, and each is followed by a reset.
    assert spent["hanging"] >= 2 * 0.5
    assert spent["resetting"] >= 2 * 0.2
    assert f"hanging {spent['hanging'] / sum(spent.values()):.0%}" in project("report").stdout
    project("report", "--html", "page.html", "--markdown", "page.md")
    assert all("of work: opening" in (project.path / name).read_text() for name in ("page.html", "page.md"))


def test_the_machine_is_probed_before_the_first_vector(project):
    project.write("broken", "")
    assert run(project, "", "true", 3, "--reset-timeout", 0.3)["counts"] == {"not_run": 9}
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
    project.module(
        {"x": list(range(30))},
        'if x > 1: raise RuntimeError("TT_THROW @ a.cpp:1: tt::exception info: Timeout waiting for Ethernet core service")',
    )
    assert project.json("run", "mod", *EMULATOR, code=3)["counts"] == {"pass": 2, "not_run": 28}


def test_which_reset_command_is_used(monkeypatch):
    assert reset_command(Testbed(TARGETS["hardware"])) == "tt-smi -r"
    assert reset_command(Testbed(TARGETS["hardware"], MACHINES["galaxy"])) == "tt-smi -glx_reset_auto"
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
    assert str(project.path) in message
    holder.kill()
    holder.wait()
    project("try", "all_gather", "shape=32,32", *EMULATOR)


def test_a_budget_does_not_hide_a_machine_fault_and_one_that_clears_leaves_a_trace(project):
    project.module(
        {"x": list(range(200))},
        """
        note(x)
        calls = Path("calls.log").read_text().split()
        if x == int(calls[0]) or len(calls) == 3: raise RuntimeError("TT_THROW @ a.cpp:1: tt::exception info: Timeout waiting for Ethernet core service")
        time.sleep(0.5)
        """,
    )
    done = project.json("run", "mod", "--budget", 12, *EMULATOR, code=3)
    assert done["stopped"].startswith("machine fault")
    faulted, retried = project.results()[:2]
    assert (faulted["status"], faulted["message"][:13]) == ("not_run", "machine fault")
    assert (retried["status"], retried["flag"]) == ("pass", "after_machine_fault")
