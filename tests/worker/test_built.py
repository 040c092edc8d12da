"""What each result records of what ttnn built, and what the reports make of it."""

import pytest

from cclsweep.targets import ttnn_mesh
from cclsweep.targets.kernel_log import BuildWatch, CachedPrograms, DeviceOp, KernelLog
from support import EMULATOR, MOCK, Project

GATHERS = """
s = Suite("s", dict(mesh=["1x2"], topology=["line"], data=["exact", "normal"]), cases=[
    dict(op="line_all_gather", api="public", shape=(1, 1, 32, 32)),
    dict(op="line_all_gather", api="async", shape=(1, 1, 32, 32)),
    # Its second step is the first of these gathers.
    dict(op="all_reduce", api="public", shape=(1, 1, 32, 64)),
], rules=[{rules}])
"""
# A real op, and then the vector's fate.
COPYING = """
import os, ttnn

parameters = {"main": {"fate": ["pass", "crash"]}}

def run(fate, *, device):
    tensor = ttnn.allocate_tensor_on_device(ttnn.Shape([32, 32]), ttnn.bfloat16, ttnn.TILE_LAYOUT, device, ttnn.DRAM_MEMORY_CONFIG)
    if fate == "pass":
        ttnn.clone(tensor)
        return True, ""
    ttnn.untilize(tensor)
    os.abort()
"""


def built(rows):
    return {row["vector_id"]: (row["kernels"], row["programs"], row["factories"]) for row in rows}


@pytest.mark.ttnn
def test_a_kept_cache_a_merge_and_the_reports_all_have_what_was_built(project, tmp_path):
    project.suite(GATHERS.format(rules=""))
    project("run", "mine", *MOCK)
    alone = built(project.results())
    assert all(kernels and any(programs) and factories for kernels, programs, factories in alone.values())
    assert len({str(record) for record in alone.values()}) == 3

    project("run", "mine", *MOCK, "--keep-cache")
    assert built(project.results()) == alone
    assert project.sql("results", "SELECT max(length(built)) < 150 FROM results") == [(1,)]

    with Project(tmp_path / "other") as other:
        other("merge", project.path / "results/results.db")
        assert built(other.results()) == alone

    project.suite(GATHERS.format(rules='quarantine("not now", when=lambda api: api == "async")'))
    assert "coverage of 2 vectors and 2 kernels was lost" in project("run", "mine", *MOCK).stderr
    report = project.json("report", "--html", "page.html")
    assert [kernel.rpartition("/")[2] for kernel in report["lost_kernels"]] == [
        "minimal_default_reader.cpp",
        "minimal_default_writer.cpp",
    ]
    page = (project.path / "page.html").read_text()
    assert [words for words in ("0 checked", "5 only built", "2 kernels</b> no longer") if words not in page] == []

    # What a narrower selection does not pick is not lost.
    project("run", "mine", *MOCK, "--where", "op=line_all_gather")
    assert project.json("report")["lost_kernels"] == []


@pytest.mark.ttnn
def test_a_vector_that_crashes_says_what_it_built_and_triage_names_that(project):
    project.write("sweeps/copying.py", COPYING)
    run = project("run", "copying", *MOCK, code=1)
    rows = project.by("fate")
    assert any("/clone/" in kernel for kernel in rows["pass"]["kernels"])
    assert any("/untilize/" in kernel for kernel in rows["crash"]["kernels"])
    assert not any("/clone/" in kernel for kernel in rows["crash"]["kernels"])
    assert "which no vector that passed did" in run.stdout


def test_the_emulator_builds_nothing(project):
    project.suite(GATHERS.format(rules=""))
    project("run", "mine", *EMULATOR, "--sample", "1")
    project("report", "--html", "page.html")
    assert project.results()[0]["kernels"] == []
    assert 'id="kernels"' not in (project.path / "page.html").read_text()


def test_a_log_that_starts_again_is_read_from_its_start(tmp_path):
    names = tmp_path / "watcher/kernel_names.txt"
    names.parent.mkdir()
    log = KernelLog(tmp_path)
    names.write_text("0: blank\n1: a.cpp\n2: half")
    assert (log.new_files(), log.new_files()) == (["a.cpp"], [])
    names.write_text("0: blank\n1: b.cpp\n2: /home/me/c.cpp\n")
    assert log.new_files() == ["b.cpp", "c.cpp"]


def test_a_hit_gets_no_kernel_that_may_be_another_programs():
    def op(name, arguments, was_cached=False):
        return DeviceOp(f"{name}DeviceOperation/Factory", [arguments], was_cached)

    tiles, rows, concat, shared = (
        f"{name}.cpp" for name in ("broadcast/kernels/t", "broadcast/kernels/r", "concat/kernels/c", "unary/kernels/u")
    )
    cached = CachedPrograms()
    cached.credit([op("AllBroadcast", 1), op("Concat", 1)], dict.fromkeys([tiles, concat, shared], "1"))
    assert set(cached.credit([op("AllBroadcast", 1, True), op("Concat", 1, True)], {})) == {tiles, concat, shared}
    assert set(cached.credit([op("AllBroadcast", 1, True), op("Concat", 2)], {concat: "2"})) == {tiles}
    cached.credit([op("AllBroadcast", 2)], {rows: "1"})
    assert cached.credit([op("AllBroadcast", 3, True)], {}) == {}
    cached.clear()
    assert cached.credit([op("AllBroadcast", 1, True)], {}) == {}


def test_a_ttnn_that_cannot_capture_still_makes_the_call():
    calls, graph = [], []
    ttnn_mesh._capture(object(), lambda: calls.append("made"), into=graph)
    assert (calls, ttnn_mesh._device_ops(graph)) == (["made"], [])
    assert ttnn_mesh._device_ops([{"node_type": "function_start", "params": {"name": "Old"}}]) == []


def test_a_changed_file_is_compiled_only_if_a_build_lists_it(tmp_path):
    watch = BuildWatch({"TT_METAL_LOGS_PATH": str(tmp_path)})
    folder = tmp_path / "cache/kernels/reader/17/ncrisc"
    logs = tmp_path / "generated/watcher"
    for made in (folder, logs):
        made.mkdir(parents=True)
    (folder / "ncrisck.o.dephash").write_text('"/my root/ttnn/op/../read.hpp"\t4337113134512036614\n')
    (logs / "kernel_names.txt").write_text("41: ttnn/op/reader.cpp\n")
    (logs / "kernel_elf_paths.txt").write_text(f"41: {folder}/ncrisc.elf\n")
    assert watch.since_last(None, ["ttnn/read.hpp", "ttnn/left_out.hpp"]).compiled == ("ttnn/read.hpp",)
