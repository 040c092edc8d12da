import json
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest

import forked
from support import EMULATOR, Project, wait_until

SUITE = 's = Suite("s", dict(op=["all_gather"], mesh=["1x2"], shape=[(32, 32)], iterations=range(1, 13)))'


@pytest.fixture
def shard(project):
    """Runs a shard on a host of its own, and returns a copy of its results.db alone."""
    hosts = iter(range(99))

    def run(which, *options, code=0, **how):
        number = next(hosts)
        with Project(project.path / f"host{number}") as host:
            host.suite(SUITE)
            host("run", "mine", "--shard", which, *EMULATOR, *options, code=code, **how)
            host.sql("results", "UPDATE results SET host = ?", f"host{number}")
        return shutil.copy(host.path / "results/results.db", project.path / f"{number}.db")

    return run


def test_shards_merge_into_one_run_once_and_a_missing_one_is_named(project, shard):
    files = [shard(f"{index}/3", "--sample", 10) for index in (1, 2, 3)]
    assert "missing shard 2/3" in project.error("merge", files[0], files[2], code=3)
    assert "Incomplete" in project("report", "--check", code=3).stdout
    project("merge", files[1])
    rows = project.results()
    project("merge", *files)
    assert project.sql("results", "SELECT count(*), count(DISTINCT night) FROM runs") == [(3, 1)]
    assert sorted(project.results(), key=str) == sorted(rows, key=str)
    assert {row["host"] for row in rows} == {"host0", "host1", "host2"}
    project.suite(SUITE)
    whole = project.json("run", "mine", "--sample", 10, "--dry-run", *EMULATOR)["first"]
    assert sorted(row["vector_id"] for row in rows) == sorted(each["vector_id"] for each in whole)
    assert "10 pass" in project("report", "--check").stdout


def test_mixed_plans_are_refused_and_nothing_is_merged(project, shard):
    first = shard("1/2")
    assert "different plans" in project.error("merge", first, shard("2/2", "--sample", 9))
    assert "two different runs of shard 1/2" in project.error("merge", first, shard("1/2"))
    assert "not a SQLite database" in project.error("merge", first, project.write("junk.db", "junk"))
    assert project.sql("results", "SELECT count(*) FROM results") == [(0,)]


def test_last_nights_shard_never_fills_in_for_tonights(project, shard):
    old = [shard("1/2"), shard("2/2")]
    project("merge", *old)
    tonight = shard("1/2", code=1, env={"SWEEP_EMULATOR_FAULTS": "zeros"})
    assert "missing shard 2/2" in project.error("merge", tonight, old[1], code=3)
    project("merge", shard("2/2"))
    assert (
        len(project.json("compare", "previous", code=1)["new_failures"])
        == len(project.results("--status", "mismatch"))
        > 0
    )


def test_a_shard_is_merged_even_if_its_host_ran_something_after_it(project):
    project.suite(SUITE)
    for options in (("--shard", "1/2"), ("--sample", 1)):
        project("--root", "host", "run", "sweeps/mine.py", *options, *EMULATOR)
    assert "missing shard 2/2" in project.error("merge", "host/results/results.db", code=3)


def test_an_unfinished_shard_leaves_the_merged_run_incomplete(project, shard):
    broken = {"SWEEP_EMULATOR_BROKEN": str(project.write("broken", ""))}
    assert "shard 2/2: machine fault" in project.error("merge", shard("1/2"), shard("2/2", code=3, env=broken), code=3)


class Cluster:
    """A real scheduler and workers, on the loopback address alone. Without --host, Dask would probe a public one."""

    def __init__(self, project):
        self._project = project
        self._file = project.path / "scheduler.json"
        self._start("scheduler", "--port", 0)
        self.address = wait_until(
            lambda: self._file.exists() and json.loads(self._file.read_text() or "{}").get("address")
        )

    def _start(self, *arguments, env=None):
        private = (
            "--host",
            "127.0.0.1",
            "--dashboard-address",
            "127.0.0.1:0",
            "--no-dashboard",
            "--scheduler-file",
            self._file,
        )
        with (self._project.path / f"{arguments[0]}.log").open("a") as log:
            dask = str(Path(sys.executable).with_name("dask"))
            return self._project.start(*arguments, *private, program=dask, env=env, stdout=log, stderr=log)

    def workers(self, *environments):
        quick = f"import runpy; runpy.run_path({forked.__file__!r})['use']({forked.Popen.address!r})"
        options = ("--no-nanny", "--nthreads", 1, "--preload", self._project.write("quick.py", quick))
        started = [self._start("worker", *options, env=env) for env in environments]
        log = self._project.path / "worker.log"
        wait_until(lambda: log.read_text().count("Registered to") == len(started))
        return started


def test_a_farm_outlives_a_segfault_and_a_worker_killed_mid_batch(project):
    project.module(
        {"x": list(range(48))},
        """
        note(f"{os.environ['MACHINE']} {x}")
        if x == 30: os.kill(os.getpid(), signal.SIGSEGV)
        if os.environ["MACHINE"] == "doomed" and Path("calls.log").read_text().count("doomed") == 3: time.sleep(99)
        time.sleep(0.05)
        """,
        extra="TIMEOUT = 200",
    )
    cluster = Cluster(project)
    doomed, survivor = cluster.workers({"MACHINE": "doomed"}, {"MACHINE": "survivor"})
    runner = project.start("run", "mod", "--scheduler", cluster.address, *EMULATOR, "--json")
    early = wait_until(lambda: (mine := [call for call in project.calls() if "doomed" in call])[2:] and mine)
    # Its first two results are here while its batch is still under way.
    wait_until(lambda: {int(call.split()[1]) for call in early[:2]} <= set(project.by("x")))
    doomed.kill()
    out, err = runner.communicate(timeout=200)
    assert (runner.returncode, json.loads(out)["counts"]) == (1, {"pass": 47, "crash": 1}), err
    assert "was lost" in err
    assert survivor.poll() is None
    repeated = {x for x, times in Counter(call.split()[1] for call in project.calls()).items() if times > 1}
    assert repeated == {"30", early[2].split()[1]}


def test_a_broken_machine_is_retired_and_the_rest_carry_on(project):
    project.suite(SUITE)
    cluster = Cluster(project)
    cluster.workers({"SWEEP_EMULATOR_BROKEN": str(project.write("broken", ""))}, {"SWEEP_EMULATOR_BROKEN": "also"})
    options = ("run", "mine", "--scheduler", cluster.address, *EMULATOR, "--reset-command", "true")
    # A broken machine is probed for this long after each reset.
    options += ("--reset-timeout", "1.5")
    done = project(*options)
    assert ("retired the machine" in done.stderr, "12 pass" in done.stdout) == (True, True)
    project.write("also", "")
    assert project.json(*options, code=3)["counts"] == {"not_run": 12}
