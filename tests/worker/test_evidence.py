"""What is kept of a hang. A module stands in for ttnn's timeout, and a script for tt-triage, which both need cards."""

import os
import subprocess

import pytest

from cclsweep.targets import triage
from cclsweep.targets.catalog import HARDWARE, TTSIM
from cclsweep.targets.environment import provenance, worker_environment
from cclsweep.targets.testbed import Testbed
from cclsweep.worker import evidence
from cclsweep.worker.evidence import Witness
from support import EMULATOR, wait_until

WRITES_LOGS = """
logs = Path(os.environ["TT_METAL_LOGS_PATH"], "generated", "watcher")
logs.mkdir(parents=True, exist_ok=True)
with open(logs / "kernel_names.txt", "a") as names:
    names.write(f"1: ccl/reader_{x}.cpp\\n2: ccl/writer.cpp\\n3: ccl/reader_{x}.cpp\\n")
(logs / "watcher.log").write_text("early " * 9000 + os.environ["MY_TOKEN"] + " <b>last words")
"""
MANY_THREADS = """
import threading
for _ in range(30 * (x == 2)): threading.Thread(target=time.sleep, args=[99], daemon=True).start()
"""
SECRET = {"MY_TOKEN": "hunter2hunter2"}


def test_a_hang_keeps_its_stack_its_kernels_and_the_end_of_the_logs(project):
    project.module(
        {"x": [1, 2]}, WRITES_LOGS + MANY_THREADS + "def wait_for_chips(): time.sleep(99)\nif x == 2: wait_for_chips()"
    )
    project("run", "mod", *EMULATOR, "--timeout", 1.5, code=1, env=SECRET)
    hang = project.by("x")[2]
    kept = hang["attempts"][0]["evidence"]
    assert (hang["status"], hang["message"]) == ("hang", "no answer within 1.5 s")
    assert "in wait_for_chips" in kept["stack"]
    assert kept["kernels"] == ["ccl/reader_2.cpp", "ccl/writer.cpp"]
    (log,) = kept["logs"].values()
    assert log.endswith("<b>last words")
    assert len(log) <= evidence.LOG_BYTES
    project("report", "--html", "page.html")
    page = (project.path / "page.html").read_text()
    for text in (project("show", hang["vector_id"]).stdout, page):
        assert all(part in text for part in ("wait_for_chips", "ccl/reader_2.cpp", "last words"))
        assert "hunter2" not in text
    assert "<b>last words" not in page


def test_a_crash_keeps_its_kernels_too(project):
    project.module({"x": [1]}, WRITES_LOGS + "os.abort()")
    project("run", "mod", *EMULATOR, code=1, env=SECRET)
    assert project.by("x")[1]["attempts"][0]["evidence"]["kernels"] == ["ccl/reader_1.cpp", "ccl/writer.cpp"]


@pytest.mark.parametrize(
    "body",
    [
        "import signal; signal.signal(signal.SIGUSR2, lambda *_: os._exit(0)); time.sleep(99)",
        "import signal; signal.signal(signal.SIGUSR2, lambda *_: 0); signal.pause()",
    ],
)
def test_a_worker_that_ends_or_answers_while_evidence_is_gathered_has_still_hung(project, body):
    project.module({"x": [1]}, body)
    assert project.json("run", "mod", *EMULATOR, "--timeout", 0.3, code=1)["counts"] == {"hang": 1}


@pytest.fixture
def fake_triage(tmp_path, monkeypatch):
    program = tmp_path / "a folder's name" / "triage.py"
    program.parent.mkdir()
    program.with_name("dump_running_operations.py").touch()
    monkeypatch.setattr(triage, "find_triage", lambda: program)
    return program


def test_cards_get_ttnns_timeout_and_hook_but_the_users_own_win(tmp_path, fake_triage, monkeypatch):
    def variables(target, seconds):
        found = worker_environment(Testbed(target), tmp_path, seconds)
        return found.get(triage.TIMEOUT_VARIABLE), found.get(triage.HOOK_VARIABLE), found["TT_METAL_INSPECTOR_RPC"]

    timeout, hook, rpc = variables(HARDWARE, 45)
    assert (timeout, rpc) == ("45.0", "1")
    assert "--run=dump_running_operations" in hook
    assert variables(HARDWARE, 0.5)[0] == "10.0"
    assert variables(TTSIM, 45) == (None, None, "0")
    # Nights from before the timeout was set can still be compared with.
    assert triage.TIMEOUT_VARIABLE not in provenance(Testbed(HARDWARE)).environment
    monkeypatch.setenv(triage.TIMEOUT_VARIABLE, "7")
    monkeypatch.setenv(triage.HOOK_VARIABLE, 'echo "it\'s theirs"; exit 1')
    timeout, hook, rpc = variables(HARDWARE, 45)
    assert (timeout, rpc) == ("7", "0")
    subprocess.run(hook, shell=True, check=True)
    environment = worker_environment(Testbed(HARDWARE), tmp_path, 45)
    assert Witness(tmp_path, environment, lambda _: True).gather(None) == {"triage": "it's theirs"}


@pytest.mark.parametrize(("ending", "is_cut_short"), [("", False), ("sys.stdin.read()", True)])
def test_the_hooks_report_is_kept_within_its_size_and_its_time(
    tmp_path, fake_triage, monkeypatch, ending, is_cut_short
):
    fake_triage.write_text(f"import sys\nprint('core 1,2 waits')\nprint('x' * 10**6)\n{ending}")
    monkeypatch.setattr(evidence, "TRIAGE_SECONDS", 0.2 if is_cut_short else 60)
    environment = worker_environment(Testbed(HARDWARE), tmp_path, 30)
    output = tmp_path / triage.OUTPUT
    # As ttnn runs it.
    with subprocess.Popen(environment[triage.HOOK_VARIABLE], shell=True, stdin=subprocess.PIPE, env=os.environ):
        wait_until(lambda: output.exists() and output.stat().st_size > 10**6)
        report = Witness(tmp_path, environment, lambda _: True).gather(None)["triage"]
    assert report.startswith("core 1,2 waits")
    assert len(report) < evidence.TRIAGE_BYTES + 80
    assert "the rest is left out" in report
    assert report.endswith("did not end in time)") == is_cut_short
