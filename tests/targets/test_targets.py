from pathlib import Path

import pytest

from cclsweep.cases.built import is_collective_kernel
from cclsweep.cases.derived import case_of
from cclsweep.importers.spellings import read_case
from cclsweep.machines.machine import MACHINES, T3000, find_machine
from cclsweep.marks.collective import mark_of
from cclsweep.marks.unreached import why_no_suite_builds
from cclsweep.targets import catalog
from cclsweep.targets.catalog import TARGETS
from cclsweep.targets.environment import provenance, worker_environment
from cclsweep.targets.testbed import Testbed
from cclsweep.targets.ttnn_build import ttnn_folder
from support import EMULATOR, MOCK, REPOSITORY

CASE = ("try", "all_gather", "shape=32,32")


def values(text):
    return read_case({"shape": "32,32"} | dict(pair.split("=") for pair in text.split()))


@pytest.mark.parametrize(
    ("case", "placement"),
    [
        ("op=all_gather", ("1d_ring", (1, 8), (1, 8), (0, 0))),
        ("op=line_all_gather", ("1d", (1, 8), (1, 8), (0, 0))),
        ("op=line_all_gather mesh=1x3", ("1d", (2, 4), (1, 3), (0, 0))),
        ("op=line_all_gather mesh=1x4", ("1d", (2, 4), (1, 4), (0, 0))),
        ("op=line_all_gather mesh=2x4 cluster_axis=1", ("1d", (2, 4), (2, 4), (0, 0))),
        ("op=line_all_gather mesh=1x2 num_links=2", ("1d", (2, 4), (1, 2), (0, 1))),
        ("op=line_all_gather mesh=1x4 num_links=2", ("2d", (2, 4), (2, 2), (0, 1))),
        ("op=all_gather mesh=1x4", ("2d", (2, 4), (2, 2), (0, 1))),
    ],
)
def test_placement_and_fabric(case, placement):
    assert case_of(values(case), T3000).placement[:4] == placement
    assert mark_of(values(case), T3000).kind == "none"


@pytest.mark.parametrize(
    ("case", "kind", "reason"),
    [
        ("op=all_gather num_links=2", "invalid", "8 devices with 2 links are not supported on T3000 devices"),
        ("op=all_gather mesh=1x2 num_links=3", "invalid", "2 devices with 3 links"),
        ("op=all_gather mesh=1x2 num_links=2 api=public", "invalid", "cannot be given a link count"),
        ("op=all_gather mesh=1x3", "invalid", "no cable closes a ring of 3"),
        ("op=all_gather fabric=1d", "invalid", "would follow the 1d fabric"),
        ("op=all_gather fabric=1d api=async", "none", ""),
        ("op=all_reduce mesh=2x4 topology=line fabric=1d", "none", ""),
        ("op=all_gather mesh=1x4 api=async", "quarantine", "cannot turn a corner"),
        ("op=line_all_gather topology=ring", "invalid", "always a line; use all_gather"),
        ("op=all_gather mesh=1x16", "invalid", "does not fit"),
        ("op=all_gather mesh=1x4 fabric=1d", "quarantine", "a kernel traps"),
        ("op=all_gather shape=8192,8192 buffer=l1", "invalid", "cannot fit in L1"),
        ("op=all_gather shape=64,4096,4096", "invalid", "cannot fit in DRAM"),
        ("op=all_gather memory_layout=width", "invalid", "needs a shard_shape"),
        ("op=all_gather concat_dim=0", "invalid", "has no concat_dim"),
        ("op=all_gather shape=3,5,7 layout=row_major", "none", ""),
    ],
)
def test_the_machine_model_marks(case, kind, reason):
    mark = mark_of(values(case), T3000)
    assert (mark.kind, reason in mark.reason) == (kind, True)


@pytest.mark.skipif(bool(catalog.cards()), reason="this host has cards")
def test_a_named_target_never_falls_back(project):
    assert "no Tenstorrent cards" in project.error(*CASE, "--target", "hardware", code=3)
    for name in (catalog.SIMULATOR, catalog.MOCK_DESCRIPTOR):
        assert f"{name} set" in project.error(*CASE, "--target", "hardware", code=3, env={name: "x"})
    assert "Run `sweep setup`" in project.error(*CASE, "--target", "ttsim", code=3)
    assert "Did you mean 'mock'" in project.error(*CASE, "--target", "mokc")
    assert project.json(*CASE)["target"] == project.json("doctor")["auto"] == ("mock" if ttnn_folder() else "emulator")


def test_only_listed_variables_are_recorded(monkeypatch):
    plain = provenance(Testbed(TARGETS["hardware"]))
    monkeypatch.setenv("TT_METAL_SECRET_TOKEN", "secret")
    monkeypatch.setenv("TT_METAL_HOME", "/somewhere")
    assert provenance(Testbed(TARGETS["hardware"])) == plain
    watched = provenance(Testbed(TARGETS["hardware"], watcher=True))
    assert (watched.environment, watched.environment_hash != plain.environment_hash) == (
        {"TT_METAL_WATCHER": "1"},
        True,
    )


@pytest.mark.ttnn
def test_the_users_settings_win_but_null_kernels_never_reach_their_cache(monkeypatch, tmp_path):
    for name, value in {
        "TT_METAL_WATCHER": "30",
        "TT_METAL_CACHE": "theirs",
        "TT_METAL_SIMULATOR": "/sim/lib.so",
    }.items():
        monkeypatch.setenv(name, value)
    simulated, mocked = (
        worker_environment(Testbed(TARGETS[name], watcher=True), tmp_path) for name in ("ttsim", "mock")
    )
    assert (simulated["TT_METAL_WATCHER"], simulated["TT_METAL_CACHE"]) == ("30", "theirs")
    assert simulated[catalog.MOCK_DESCRIPTOR] == "/sim/cluster_descriptor.yaml"
    assert (Path(mocked["TT_METAL_CACHE"]).parent, catalog.SIMULATOR in mocked) == (tmp_path, False)


def test_only_a_simulated_blackhole_leaves_slow_dispatch():
    def is_slow(target, machine):
        return "TT_METAL_SLOW_DISPATCH_MODE" in provenance(Testbed(target, MACHINES[machine])).environment

    found = [is_slow(target, machine) for target in (catalog.TTSIM, catalog.MOCK) for machine in ("n300", "p300")]
    assert found == [True, False, True, True]


def test_every_ops_smoke_and_negative_suites_on_the_emulator(project):
    done = project.json("run", "--suite", "smoke,negative", *EMULATOR)
    assert set(done["counts"]) == {"pass", "rejected"}
    assert len(done["suites"]) == 2 * len(list((REPOSITORY / "sweeps").glob("[a-z]*.py")))


@pytest.mark.ttnn
def test_every_ops_smoke_negative_and_regressions_on_the_mock_and_nothing_litters(project):
    home = project.path.with_name("home")
    home.mkdir()
    done = project.json(
        "run", "--suite", "smoke,negative,regressions", *MOCK, env={"HOME": str(home), "XDG_CACHE_HOME": ""}
    )
    assert set(done["counts"]) == {"accepted", "rejected", "xfail", "unsupported"}
    rows = project.results()
    assert [row for row in rows if row["perf"] and "busbw_gb_s" in row["perf"]] == []
    for row in rows:
        if row["params"]["num_links"] != "auto":
            assert f"num_links={row['params']['num_links']}" in row["call"].replace("=[", "=")
            assert not row["call"].startswith("ttnn.all_gather(")
    built = {file for row in rows if row["suite"] == "smoke" for file in row["kernels"]}
    reached = [file for file in built if is_collective_kernel(file) and not why_no_suite_builds(file)]
    assert len(reached) == 103  # as docs/kernels.md says
    assert sorted(path.name for path in project.path.iterdir()) == ["results", "vectors"]
    left = [*project.temporary.iterdir(), *(path for path in home.rglob("*") if path.is_file())]
    assert [path.parent for path in left] == [home / ".cache/cclsweep/kernels"]
    project("report", "--oprun", ".")
    exported = next(project.path.glob("oprun_*")).read_text()
    assert ('"success": true' in exported, "wormhole" in exported) == (False, False)


@pytest.mark.ttnn
def test_the_negative_suites_are_true_of_blackhole(project):
    done = project.json("run", "--suite", "negative", "--machine", "p300", *MOCK)
    assert set(done["counts"]) == {"accepted", "rejected", "xfail", "unsupported"}
    assert {row["params"]["shard_grid"] for row in project.results() if row["status"] == "accepted"} == {"6,0-9,0"}


@pytest.mark.ttnn
@pytest.mark.parametrize("machine", ["n300", "galaxy", "p300x2", "p150-2x2-4links-12x10cores"])
def test_a_ring_of_a_whole_machine_opens_on_the_mock(project, machine):
    tried = project.json(*CASE, "--machine", machine, *MOCK)
    assert (tried["status"], tried["output_shape"]) == (
        "accepted",
        [32, 32 * len(find_machine(machine, MACHINES).chips)],
    )


@pytest.mark.ttnn
def test_what_a_target_lacks_is_unsupported_and_is_not_green(project):
    assert "SINGLE_BANK" in project.json(*CASE, "memory_layout=single_bank", *MOCK, code=5)["message"]
    assert "no trace" in project.json(*CASE, "trace=true", *MOCK, code=5)["message"]
