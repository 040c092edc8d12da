"""`sweep setup` against a local server and a folder. No simulator is needed: these libraries fail their check."""

import hashlib
import io
import os
import platform
import signal
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from cclsweep import Project as Library
from cclsweep import SweepError
from cclsweep.machines.descriptors import read_cluster
from cclsweep.machines.machine import MACHINES, machine_of
from cclsweep.machines.simulated import SIMULATED_MACHINES
from cclsweep.run.devices import DeviceSession
from cclsweep.targets import catalog, compiler, simulator
from cclsweep.targets.environment import worker_environment
from cclsweep.targets.runtime_root import entries_of, write_root
from cclsweep.targets.testbed import Testbed
from cclsweep.targets.ttnn_build import runtime_root, ttnn_folder
from support import wait_until

pytestmark = [
    pytest.mark.ttnn,
    pytest.mark.skipif(compiler.SYSTEM_FOLDER.exists(), reason="this host has a compiler, which setup would use"),
]

ARCHIVE = f"sfpi_9.1.0_{platform.machine()}_{platform.freedesktop_os_release()['ID']}.txz"
LIBRARY = "libttsim_wh_x32.so"
EIGHT_WORMHOLES = "n150-2x4-2links-8x9cores"
CASE = ("try", "all_gather", "shape=32,32")


def compiler_text(version):
    return f"#!/bin/sh\necho 'riscv-tt-elf-g++ (tenstorrent/sfpi:{version}[7]) 15.1.0'\n"


def install_compiler(folder, version):
    program = folder / compiler.PROGRAM
    program.parent.mkdir(parents=True, exist_ok=True)
    program.write_text(compiler_text(version))
    program.chmod(0o755)


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if not self.server.breaks_off:
            return super().do_GET()
        self.send_response(200)
        self.send_header("Content-Length", "100000")
        self.end_headers()
        self.wfile.write(b"\x7fELF and no more")
        return None

    def log_message(self, *_):
        pass


@pytest.fixture
def release(tmp_path):
    """A folder with a compiler's archive and the simulator's libraries, under their released names."""
    folder = tmp_path / "release"
    folder.mkdir()
    text = compiler_text("9.1.0").encode()
    with tarfile.open(folder / ARCHIVE, "w:xz") as archive:
        entry = tarfile.TarInfo(f"sfpi/{compiler.PROGRAM}")
        entry.size, entry.mode = len(text), 0o755
        archive.addfile(entry, io.BytesIO(text))
    for build in ("wh_x32", "bh_x2", "bh_x4"):
        (folder / f"libttsim_{build}.so").write_bytes(b"\x7fELF" + build.encode())
    return folder


@pytest.fixture
def server(release):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=release)) as serving:
        serving.asked, serving.breaks_off = [], False
        serving.url = f"http://127.0.0.1:{serving.server_port}"
        threading.Thread(target=serving.serve_forever, args=(0.01,)).start()
        yield serving
        serving.shutdown()


@pytest.fixture(autouse=True)
def sources(tmp_path, release, project, monkeypatch):
    """ttnn's own runtime root, but that it names the compiler in `release`."""
    root = tmp_path / "ttnn-root"
    build = ARCHIVE.removeprefix("sfpi_9.1.0_").removesuffix(".txz")
    checksum = hashlib.sha256((release / ARCHIVE).read_bytes()).hexdigest()
    lines = f"sfpi_repo='https://example.invalid/sfpi'\nsfpi_version='9.1.0'\nsfpi_{build}_txz_hash='{checksum}'\n"
    replacements = {"tt_metal/sfpi-version": lines, "runtime/.keep": ""}
    write_root(root, entries_of(runtime_root(ttnn_folder()), replacements))
    variables = {"TT_METAL_RUNTIME_ROOT": str(root), "XDG_CACHE_HOME": str(tmp_path / "cache"), "no_proxy": "127.0.0.1"}
    project.environment |= variables
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return root


@pytest.fixture
def probes(monkeypatch):
    """Every check passes, in this process. The list holds the machine of each."""
    machines = []
    monkeypatch.setattr(DeviceSession, "probe", lambda self: machines.append(self.testbed.machine.name))
    return machines


def cached():
    folder = Path(os.environ["XDG_CACHE_HOME"], "cclsweep")
    return sorted(
        str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir() or path.name[0] == "."
    )


def test_after_setup_auto_is_the_simulator_and_a_repeat_gets_and_checks_nothing(project, server, probes, sources):
    before = sorted(sources.rglob("*"))
    first, again = (Library(project.path).setup(source=server.url) for _ in range(2))
    assert (first.fetched, again.fetched) == ([ARCHIVE, LIBRARY], [])
    assert (server.asked, probes) == ([f"/{ARCHIVE}", f"/{LIBRARY}"], [EIGHT_WORMHOLES])
    assert (first.exit_code, again.exit_code, first.machine) == (0, 0, EIGHT_WORMHOLES)
    assert (first.compiler["version"], first.simulator["version"]) == ("9.1.0", "1.10.0")
    assert sorted(sources.rglob("*")) == before
    for asked in ((), ("--machine", "t3000"), ("--machine", EIGHT_WORMHOLES)):
        plan = project.json("run", "all_gather", "--suite", "smoke", "--dry-run", *asked)
        assert (plan["target"], plan["machine"]) == ("ttsim", EIGHT_WORMHOLES)


def test_a_worker_finds_what_setup_got_and_only_a_blackhole_gets_padded_firmware(project, release, probes, tmp_path):
    firmware = {}
    for name in ("t3000", "p300"):
        done = Library(project.path).setup(machine=name, source=release)
        machine = next(each.machine for each in SIMULATED_MACHINES if each.name == name)
        variables = worker_environment(Testbed(catalog.TTSIM, machine), tmp_path)
        root = Path(variables["TT_METAL_RUNTIME_ROOT"])
        assert (root / "runtime/sfpi").resolve() == Path(done.compiler["path"])
        assert variables["TT_METAL_SIMULATOR"] == done.simulator["path"]
        assert machine_of(read_cluster(Path(variables[simulator.MOCK_DESCRIPTOR])), MACHINES).name == done.machine
        firmware[name] = (root / "tt_metal/hw/firmware/src/tt-1xx/active_erisc.cc").read_text()
    assert ["cclsweep_padding" in text for text in firmware.values()] == [False, True]


def test_a_machine_runs_only_once_it_is_set_up(project, release, probes):
    def plan(*options):
        done = project.json("run", "all_gather", "--suite", "smoke", "--dry-run", *options)
        return done["target"], done["machine"]

    assert "--machine" not in Library(project.path).setup(machine="p300x2", source=release).text
    assert [plan(), plan("--machine", "galaxy")] == [("ttsim", "p300x2"), ("mock", "galaxy")]
    on_ttsim = (*CASE, "--target", "ttsim", "--machine")
    assert "Run `sweep setup --machine galaxy`" in project.error(*on_ttsim, "galaxy", code=3)
    assert "no released simulator" in project.error(*on_ttsim, "p150x8", code=3)
    assert "no released simulator" in project.error("setup", "--machine", "p150x8")


def test_a_simulator_that_failed_its_check_is_not_chosen_and_is_got_again(project, server):
    done = project("setup", "--from", server.url, code=3)
    assert "the health probe failed" in done.stdout
    assert "100%" in done.stderr
    tried = project(*CASE)
    assert ("target  mock" in tried.stdout, "failed its last check" in tried.stdout) == (True, True)
    assert project.json("doctor")["auto"] == "mock"
    assert project.json("setup", "--from", server.url, code=3)["fetched"] == [LIBRARY]


def test_a_simulator_whose_check_was_cut_short_is_not_chosen(project, release, monkeypatch):
    def interrupted(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(DeviceSession, "probe", interrupted)
    with pytest.raises(KeyboardInterrupt):
        Library(project.path).setup(source=release)
    assert catalog.best_target() is catalog.MOCK


def test_a_library_that_fails_its_check_does_not_replace_one_that_worked(project, release, probes, monkeypatch):
    library = Path(Library(project.path).setup(source=release).simulator["path"])
    worked = library.read_bytes()
    (release / LIBRARY).write_bytes(b"\x7fELF broken")
    monkeypatch.setattr(DeviceSession, "probe", lambda _: "it crashed")
    with pytest.raises(SweepError, match="the one that worked is kept"):
        Library(project.path).setup(source=release)
    assert (library.read_bytes(), catalog.best_target()) == (worked, catalog.TTSIM)


def test_a_machine_that_failed_its_check_does_not_hide_one_that_passed(project, release, probes, monkeypatch):
    Library(project.path).setup(machine="p300", source=release)
    monkeypatch.setattr(DeviceSession, "probe", lambda _: "it crashed")
    assert Library(project.path).setup(source=release).exit_code == 3
    plan = project.json("run", "all_gather", "--suite", "smoke", "--dry-run")
    assert (plan["target"], plan["machine"]) == ("ttsim", "p300")


def test_doctor_does_not_name_a_simulator_that_it_has_just_seen_fail(project, release, probes):
    Library(project.path).setup(source=release)
    assert catalog.best_target() is catalog.TTSIM
    assert project.json("doctor")["auto"] == "mock"
    assert catalog.best_target() is catalog.MOCK


def test_a_failed_download_or_a_wrong_sum_leaves_nothing(project, server, release):
    def refusal(source, code=3):
        message = project.error("setup", "--from", source, code=code)
        assert cached() == []
        return message

    assert "404" in refusal(f"{server.url}/elsewhere")
    assert "secret" not in refusal(server.url.replace("//", "//me:secret@") + "/elsewhere")
    assert "is not a folder" in refusal("nowhere", code=2)
    assert f"has no {ARCHIVE}" in refusal(project.path, code=2)
    server.breaks_off = True
    assert "broke before the file ended" in refusal(server.url)
    server.breaks_off = False
    with (release / ARCHIVE).open("ab") as archive:
        archive.write(b"more")
    assert "wrong checksum" in refusal(server.url)
    assert "wrong checksum" in refusal(release)


def test_a_page_in_place_of_the_library_is_not_installed(project, server, release):
    (release / LIBRARY).write_text("<html>Please sign in</html>")
    assert "is not a shared library" in project.error("setup", "--from", server.url, code=3)
    assert cached() == [f"sfpi/9.1.0/{compiler.PROGRAM}"]


@pytest.mark.parametrize("number", [2, 15])
def test_an_interrupted_download_leaves_nothing(project, number):
    class Stalling(Handler):
        def do_GET(self):
            self.server.asked.append(self.path)
            self.rfile.read(1)  # until the client goes

    with ThreadingHTTPServer(("127.0.0.1", 0), Stalling) as serving:
        serving.asked = []
        threading.Thread(target=serving.handle_request).start()
        # A shell starts a job in the background with SIGINT ignored, and the tests may be such a job.
        as_in_a_terminal = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        process = project.start(
            "setup", "--from", f"http://127.0.0.1:{serving.server_port}", preexec_fn=as_in_a_terminal
        )
        wait_until(lambda: serving.asked)
        process.send_signal(number)
        assert (process.wait(), cached()) == (130, [])


def test_the_users_own_compiler_and_simulator_win(project, server, sources, tmp_path, probes, monkeypatch):
    install_compiler(sources / "runtime/sfpi", "9.0.0")
    own = project.write("sim/libttsim_bh_x4.so", "mine")
    monkeypatch.setenv(simulator.SIMULATOR, str(own))
    done = Library(project.path).setup(source=server.url)
    assert (server.asked, done.exit_code, done.machine) == ([], 0, "p300x2")
    assert (done.compiler["version"], done.simulator["version"], done.simulator["path"]) == (
        "9.0.0",
        "unknown",
        str(own),
    )
    assert [(each["subject"], each["ok"]) for each in done.checks] == [("compiler", False), ("simulator", True)]


def test_setup_compiler_gets_ttnns_own_though_the_host_has_another(project, release, tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "SYSTEM_FOLDER", tmp_path / "opt")
    install_compiler(tmp_path / "opt", "9.0.0")
    assert compiler.find_compiler().version == "9.0.0"
    done = Library(project.path).setup(source=release, compiler=True)
    assert (done.fetched, done.simulator, compiler.find_compiler().version) == ([ARCHIVE], None, "9.1.0")


def test_kernels_of_one_compiler_or_one_source_tree_are_not_taken_for_anothers(sources, tmp_path, monkeypatch):
    def cache():
        return worker_environment(Testbed(catalog.HARDWARE), tmp_path)["TT_METAL_CACHE"]

    install_compiler(sources / "runtime/sfpi", "9.0.0")
    caches = [cache(), cache()]
    install_compiler(sources / "runtime/sfpi", "9.1.0")
    caches.append(cache())
    monkeypatch.setenv("TT_METAL_RUNTIME_ROOT", str(sources.rename(tmp_path / "copy")))
    assert [caches.index(each) for each in caches] == [0, 0, 2]
    assert cache() not in caches


def test_a_run_records_its_compiler_and_says_if_that_is_not_ttnns(project, release, sources, probes):
    install_compiler(sources / "runtime/sfpi", "9.0.0")
    Library(project.path).setup(source=release)
    project.module({"x": [1, 2]})
    sentence = "The kernel compiler is SFPI 9.0.0, and this ttnn is made for 9.1.0"
    done = project("run", "mod", "--budget", "1h")
    assert (sentence in done.stderr, sentence in done.stdout) == (True, True)
    assert "SFPI 9.0.0, ttsim 1.10.0" in done.stdout
    assert {(row["sfpi"], row["ttsim"], row["machine"]) for row in project.results()} == {
        ("9.0.0", "1.10.0", EIGHT_WORMHOLES)
    }
    project("report", "--html", "r.html", "--markdown", "r.md", "--junit", "r.xml")
    assert [sentence in (project.path / name).read_text() for name in ("r.html", "r.md")] == [True, True]
    assert 'name="sfpi_wanted" value="9.1.0"' in (project.path / "r.xml").read_text()
    checks = {each["subject"]: each for each in project.json("doctor")["checks"]}
    assert (checks["compiler"]["ok"], "ttnn needs 9.1.0" in checks["compiler"]["detail"]) == (False, True)


def test_a_run_is_not_resumed_under_another_compiler(project, release, sources, probes):
    install_compiler(sources / "runtime/sfpi", "9.0.0")
    Library(project.path).setup(source=release)
    project.module({"x": [1, 2]})
    project("run", "mod")
    project.sql("results", "UPDATE runs SET finished = NULL")
    assert "resuming run 1" in project("run", "mod", "--resume", "--dry-run").stdout
    install_compiler(sources / "runtime/sfpi", "9.1.0")
    assert project.json("run", "mod", "--resume")["run"] == 2


def test_quick_is_a_sample_only_on_the_simulator(project, release, probes):
    project.module({"x": list(range(40))})
    on_mock = project("run", "mod", "--quick", "--dry-run").stdout
    assert ("40 of 40" in on_mock, "Run `sweep setup`" in on_mock) == (True, True)
    Library(project.path).setup(source=release)
    assert "16 of 40 runnable vectors: a sample" in project("run", "mod", "--quick", "--dry-run").stdout


def test_a_simulated_deadline_stands_still_while_the_worker_is_kept_off_its_core(project, release, probes):
    body = """
        if how == "starved":
            subprocess.Popen(["sh", "-c", f"sleep 4; kill -CONT {os.getpid()}"])
            os.kill(os.getpid(), signal.SIGSTOP)
        while how == "spins":
            pass
        time.sleep(99 * (how == "sleeps"))
    """
    Library(project.path).setup(source=release)
    project.module({"how": ["starved", "spins", "sleeps"]}, body)
    project("run", "mod", "--timeout", "1.5", "--jobs", "3", code=1)
    statuses = {how: row["status"] for how, row in project.by("how").items()}
    assert statuses == {"starved": "pass", "spins": "hang", "sleeps": "hang"}


@pytest.mark.parametrize(
    ("name", "machine"), [("wh_x32", EIGHT_WORMHOLES), ("bh_x2", "p300"), ("bh_x4", "p300x2"), ("any", "galaxy")]
)
def test_a_users_library_gets_the_descriptors_that_it_lacks_once(project, monkeypatch, name, machine):
    monkeypatch.setenv(simulator.SIMULATOR, str(project.write(f"libttsim_{name}.so", "")))
    asked = MACHINES[machine] if name == "any" else None
    chip, cluster = simulator.describe_own_simulator(asked)
    assert machine_of(read_cluster(cluster), MACHINES).name == machine
    assert ("BLACKHOLE" if "bh" in name else "WORMHOLE") in chip.read_text()
    cluster.write_text("mine")
    chip.unlink()
    assert [simulator.describe_own_simulator(asked) for _ in range(2)] == [[chip], []]
    assert cluster.read_text() == "mine"


def test_doctor_writes_a_users_descriptors_and_then_tries_the_simulator(project, sources):
    install_compiler(sources / "runtime/sfpi", "9.1.0")
    env = {"TT_METAL_SIMULATOR": str(project.write("sim/libttsim.so", "no library"))}
    assert "Give --machine" in project.error("setup", env=env)
    checks = {each["subject"]: each for each in project.json("doctor", "--machine", "p300", env=env)["checks"]}
    assert [checks[subject]["ok"] for subject in ("descriptors", "compiler", "simulator")] == [True, True, False]
    assert "the health probe failed" in checks["simulator"]["detail"]
