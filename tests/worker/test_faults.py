"""Every way a vector can end, through the real command."""

import os
import signal

import pytest

from cclsweep.store.signatures import signature
from cclsweep.worker import classify
from cclsweep.worker.child import LOG_TAIL_BYTES
from support import EMULATOR, SWEEP, is_gone, wait_until


def wrapped(info, path="/a/b/op.cpp:12", condition="x > 0"):
    return f"TT_FATAL @ {path}: {condition}\ninfo:\n{info}\nbacktrace:\n --- 0x7f12 the board should be reset\n"


@pytest.mark.parametrize(
    ("info", "status"),
    [
        ("Out of Memory: Not enough space to allocate 9 B L1 buffer across 64 banks", "oom_l1"),
        ("Statically allocated circular buffers in program 3 clash with L1 buffers on core range", "oom_l1"),
        ("Statically allocated circular buffers on core range [0-0] grow to 9 B which is beyond max L1 size", "oom_l1"),
        ("Out of Memory: Not enough space to allocate 9 B DRAM buffer", "oom_dram"),
        ("Watcher stopped the device due to tripped assert", "watcher"),
        ("TIMEOUT: device timeout in fetch queue wait, potential hang detected", "hang"),
        ("Graph could not fit in the discovered physical topology", "machine_fault"),
        ("Fabric Router Sync: Timeout after 10000 ms", "machine_fault"),
        ("Read unexpected run_mailbox value: 0x40", "machine_fault"),
        ("Requested link index 2 is out of bounds", "error"),
        ("Could not find any forwarding direction", "error"),
    ],
)
def test_error_texts(info, status):
    assert classify.from_exception(RuntimeError(wrapped(info))).status == status


@pytest.mark.parametrize(
    ("log", "status"),
    [
        ("link DOWN\nWatcher checking device 0\nunexpected run_mailbox value", "crash"),
        ("Watcher detected NOC error", "watcher"),
        ("[99] ERROR: UnimplementedFunctionality: tensix_x: y", "unsupported"),
        ("[99] ERROR: UnimplementedFunctionality: rv32_ecall_ebreak: ", "crash"),
        ("[99] ERROR: UndefinedBehavior: noc: z", "crash"),
    ],
)
def test_a_death_is_read_with_its_log(log, status):
    assert classify.from_death(-signal.SIGABRT, log, simulated=True).status == status


def test_signatures_drop_the_incidental_and_keep_causes_apart():
    def of(*arguments, **named):
        outcome = classify.from_exception(RuntimeError(wrapped(*arguments, **named)))
        return signature(outcome.status, outcome.message)

    assert of("bad Shape([1, 32]) at 0xdeadbeef in /x/y/k.cpp:7, PCC 0.98") == of(
        "bad Shape([4, 4, 64]) at 0x10 in /z/w.cpp:99, PCC -1e-3", path="/other/op.cpp:400"
    )
    causes = [
        of("bad shape"),
        of("bad shape", condition="y > 0"),
        of("bad L1 bank"),
        of("bad DRAM bank"),
        of("no bfloat8_b"),
        of("no bfloat4_b"),
    ]
    assert len(set(causes)) == len(causes)


def test_each_fault_costs_one_vector_and_keeps_its_evidence(project):
    project.module(
        {"mode": ["segv", "ok", "exit0", "stubborn", "flood", "raise", "assert", "wrong", "odd", "ok2"]},
        """
        print("output of", mode)
        if mode == "segv": os.kill(os.getpid(), signal.SIGSEGV)
        if mode == "exit0": os._exit(0)
        if mode == "stubborn":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            note(os.getpid())
            note(subprocess.Popen(["sleep", "99"], start_new_session=True).pid)
            time.sleep(99)
        while mode == "flood": print("x" * 9999)
        if mode == "raise": raise ValueError("boom")
        assert mode != "assert"
        if mode == "wrong": return [(False, "PCC 0.5"), 10]
        if mode == "odd": return "fine"
        """,
        extra="TIMEOUT = 0.7",
    )
    done = project("run", "mod", *EMULATOR, code=1)
    rows = project.by("mode")
    assert {mode: row["status"] for mode, row in rows.items()} == {
        **dict.fromkeys(["segv", "exit0"], "crash"),
        **dict.fromkeys(["stubborn", "flood"], "hang"),
        **dict.fromkeys(["raise", "odd"], "error"),
        **dict.fromkeys(["assert", "wrong"], "mismatch"),
        **dict.fromkeys(["ok", "ok2"], "pass"),
    }
    assert "SIGSEGV" in rows["segv"]["message"]
    assert "status 0" in rows["exit0"]["message"]
    assert 'mode != "assert"' in rows["assert"]["signature"]
    assert rows["exit0"]["attempts"][0]["log"] == "output of exit0\n"
    assert 'raise ValueError("boom")' in rows["raise"]["attempts"][0]["traceback"]
    assert len(rows["flood"]["attempts"][0]["log"]) == LOG_TAIL_BYTES
    assert [attempt["status"] for attempt in rows["segv"]["attempts"]] == ["crash", "crash"]
    assert len(project.calls()) == 4
    assert all(map(is_gone, project.calls()))
    assert f"rerun: sweep run mod --suite main --vector {rows['segv']['vector_id']} --target emulator" in done.stdout
    assert list(project.temporary.iterdir()) == []


def test_a_crash_is_seen_without_waiting_for_the_deadline_or_the_children(project):
    project.module({"x": [1]}, "if os.fork() == 0: time.sleep(9999)\nos.abort()", extra="TIMEOUT = 9999")
    assert project.json("run", "mod", *EMULATOR, code=1)["counts"] == {"crash": 1}


def test_the_deadline_leaves_out_opening_the_device(project):
    project.module({"x": [1]}, extra="time.sleep(1.5)")
    assert project.json("run", "mod", "--timeout", 1, *EMULATOR)["counts"] == {"pass": 1}


def test_no_worker_outlives_a_killed_runner(project):
    project.module(
        {"x": [1]},
        'note(subprocess.Popen(["sleep", "99"], start_new_session=True).pid); note(os.getpid())\nwhile True: pass',
    )
    bystander = project.start("99", program="sleep")
    runner = project.start("run", "mod", *EMULATOR, program=SWEEP)
    wait_until(lambda: len(project.calls()) == 2)
    runner.kill()
    wait_until(lambda: all(map(is_gone, project.calls())) and not list(project.temporary.iterdir()))
    assert bystander.poll() is None
    assert "Incomplete" in project("report", "--check", code=3).stdout


def test_a_rerun_tells_real_from_flaky_from_leaked_and_a_replay_repeats_it(project):
    project.module(
        {"mode": ["flaky", "a", "poison", "victim", "hog", "oom", "real"]},
        """
        note(mode)
        SEEN.add(mode)
        if mode == "flaky" and Path("calls.log").read_text().count("flaky") == 1: return False, "once"
        if mode == "victim" and "poison" in SEEN: return False, "poisoned"
        if mode == "oom" and "hog" in SEEN: raise RuntimeError("Not enough space to allocate 8 B L1 buffer")
        if mode == "real": return False, "always"
        """,
        extra="SEEN = set()",
    )
    assert project.json("run", "mod", *EMULATOR, code=1)["counts"] == {"pass": 3, "mismatch": 3, "oom_l1": 1}
    rows = project.by("mode", "--status", "failing")
    flags = {"flaky": "flaky", "victim": "flaky_or_order_dependent", "oom": "leak", "real": "repeats"}
    assert {mode: row["flag"] for mode, row in rows.items()} == flags
    assert [attempt["status"] for attempt in rows["oom"]["attempts"]] == ["oom_l1", "pass"]
    before = len(project.calls())
    project("run", "--replay", rows["victim"]["vector_id"], *EMULATOR, code=1)
    assert project.calls()[before:] == ["flaky", "a", "poison", "victim"]
    assert project.json("run", "--failed", "1", *EMULATOR, code=1)["counts"] == {"pass": 3, "mismatch": 1}


def test_a_mass_failure_is_not_rerun(project):
    project.module({"x": list(range(40))}, 'note(x); return False, "all wrong"')
    assert project.json("run", "mod", *EMULATOR, code=1)["counts"] == {"mismatch": 40}
    assert len(project.calls()) == 50


def test_a_worker_is_long_lived_but_is_replaced_in_time(project):
    project.module({"x": list(range(5001))}, "note(os.getpid())")
    project("run", "mod", "--all", *EMULATOR)
    assert len(set(project.calls())) == 2


def test_marks_are_strict(project):
    project.suite(
        """
        import os
        def run(mark, does):
            if does == "crash": os.abort()
            if does == "typo": undefined_name
            if does != "pass": raise RuntimeError(does)
        s = Suite("s", dict(mark=["reject", "known"], does=["pass", "expected", "other", "typo", "crash"]), run=run, rules=[
            must_reject("r", when=lambda mark: mark == "reject", matching="expected|undefined|SIGABRT"),
            known_failure("k", when=lambda mark: mark == "known", matching="expected|undefined"),
        ])
        """
    )
    project("run", "mine", *EMULATOR, code=1)
    assert [row["status"] for row in sorted(project.results(), key=lambda row: tuple(row["params"].values()))] == [
        *("crash", "xfail", "error", "xpass", "error"),
        *("crash", "rejected", "error", "not_rejected", "error"),
    ]


def test_in_process_runs_in_the_runner_itself(project):
    project.module({"x": [1]}, "note(os.getpid())")
    runner = project.start("run", "mod", "--in-process", *EMULATOR)
    assert runner.wait() == 0
    assert project.calls() == [str(runner.pid)] != [str(os.getpid())]


def test_must_reject_takes_a_refusal_and_no_slip_of_the_test(project):
    project.write("sweeps/_library.py", "def refuse(error): raise error")
    project.suite(
        """
        from _library import refuse
        ERRORS = [RuntimeError("no"), TypeError("no len"), FileNotFoundError("x"), RuntimeError("Not enough space to allocate 1 B DRAM buffer")]
        def run(x): refuse(ERRORS[x])
        s = Suite("s", dict(x=range(4)), [must_reject("r")], run=run)
        """
    )
    project("run", "mine", *EMULATOR, code=1)
    assert [row["status"] for row in project.results()] == ["rejected", "error", "error", "oom_dram"]


def test_a_fork_that_returns_cannot_answer_for_the_next_vector(project):
    project.module({"x": [1, 2]}, 'if x == 1 and os.fork(): os.wait()\nif x == 2: return False, "wrong"')
    project("run", "mod", *EMULATOR, code=1)
    assert [row["status"] for row in project.results()] == ["pass", "mismatch"]


def test_failed_names_a_failure_that_has_left_its_suite(project):
    project.module({"x": [1, 2]}, 'return False, ""')
    project("run", "mod", *EMULATOR, code=1)
    gone = project.by("x")[2]["vector_id"]
    project.module({"x": [1]})
    assert f"{gone} failed, but is no longer" in project("run", "--failed", *EMULATOR).stderr
    assert "cannot replay" in project.error("run", "--replay", gone, *EMULATOR)


def test_an_error_is_the_tests_own_if_it_ends_in_its_file_and_is_no_check_of_ttnns(project):
    own = ["raise ValueError('mine')", "int('x')", "[][0]", "slip()", "math.sqrt(-1)", "wrap(refuse)"]
    theirs = ["json.loads('{')", "refuse()", "wrap(check)", "int(CHECK)"]
    project.write(
        "sweeps/_library.py",
        f"""
        CHECK = "TT_FATAL @ op.cpp:1: x > 0 info: no"
        def refuse(): raise ValueError("no")
        def check(): raise RuntimeError({wrapped("no")!r})
        """,
    )
    branches = "".join(f"    if line == {line!r}: {line}\n" for line in own + theirs)
    project.suite(
        "import json, math\n"
        "from _library import CHECK, check, refuse\n"
        "def slip(): raise IndexError\n"
        "def wrap(call):\n"
        "    try: call()\n"
        "    except Exception as error: raise RuntimeError(f'failed: {error}')\n"
        f"def run(line):\n{branches}"
        f"s = Suite('s', dict(line={own + theirs}), [must_reject('r')], run=run)"
    )
    project("run", "mine", "--in-process", *EMULATOR, code=1)
    is_own = {line: "the test raised this" in row["message"] for line, row in project.by("line").items()}
    assert is_own == {line: line in own for line in own + theirs}


SIGNED = wrapped("Fabric Router Sync: Timeout after 10000 ms")


@pytest.mark.parametrize(
    ("verdict", "status"),
    [
        ("assert False, 'the reader kernel is hung'", "mismatch"),
        ("assert False, 'sfpi not found at the usual place'", "mismatch"),
        ("return False, 'NOC0 appears hung'", "mismatch"),
        ("import pytest; pytest.fail('the board should be reset')", "mismatch"),
        ("raise RuntimeError('the reader kernel is hung')", "error"),
        (f"assert False, {SIGNED!r}", "error"),
        (f"return False, {SIGNED!r}", "error"),
    ],
)
def test_a_tests_own_verdict_is_never_the_machines_fault(project, verdict, status):
    """It fails only once, so a second try would pass."""
    project.module({"x": [1]}, f"if not Path('calls.log').exists():\n    note(x)\n    {verdict}")
    assert project.json("run", "mod", *EMULATOR, code=1)["counts"] == {status: 1}


def test_ttnns_own_machine_fault_is_tried_again_when_a_module_lets_it_through(project):
    project.module({"x": [1]}, f"if not Path('calls.log').exists():\n    note(x)\n    raise RuntimeError({SIGNED!r})")
    project("run", "mod", *EMULATOR)
    assert [(row["status"], row["flag"]) for row in project.results()] == [("pass", "after_machine_fault")]


@pytest.mark.parametrize(("module", "status"), [("ttnn.distributed", "machine_fault"), ("helper", "error")])
def test_an_unsigned_error_is_the_machines_only_if_it_comes_out_of_ttnn(module, status):
    with pytest.raises(RuntimeError) as caught:
        exec("raise RuntimeError('NOC0 appears hung')", {"__name__": module})
    assert classify.from_users_exception(caught.value).status == status


@pytest.mark.parametrize("words", ["the reader kernel is hung", "potential hang detected"])
def test_an_assertion_in_a_fixture_is_never_the_machines_fault(project, words):
    project.write(
        "sweeps/mod.py",
        f"""
        parameters = {{"s": {{"x": [1]}}}}
        def mesh_device_fixture():
            assert False, {words!r}
            yield None, ""
        def run(x, device): return True, ""
        """,
    )
    assert project.json("run", "mod", *EMULATOR, code=1)["counts"] == {"error": 1}
