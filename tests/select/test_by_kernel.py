"""`kernels`, --changed and --cover kernels, through the real command and real ttnn on the mock."""

import re
import shutil
import sqlite3
import subprocess

import pytest

from cclsweep.cases.built import OPERATIONS
from cclsweep.options import Selection
from cclsweep.select.by_kernel import survey_of
from cclsweep.select.candidates import candidates_of
from cclsweep.store.vectors import VectorStore
from cclsweep.targets import catalog
from cclsweep.targets.sources import Sources
from cclsweep.targets.testbed import Testbed
from cclsweep.targets.ttnn_build import kernel_sources, ttnn_build
from support import EMULATOR, MOCK, REPOSITORY, Project

pytestmark = pytest.mark.ttnn

MULTICAST = f"{OPERATIONS}/ccl/all_gather/device/kernels/multicast_writer.cpp"
FACTORY = f"{OPERATIONS}/ccl/all_gather/device/all_gather_multicast_factory.cpp"
UNREACHED = "reduce_to_root/device/kernels/root_receive_writer_kernel.cpp"
# One mesh, so that each run opens one worker.
SUITE = """
s = Suite("s", dict(mesh=["1x2"], topology=["line"]), cases=[
    *(dict(op="line_all_gather", api="public", shape=(1, 1, 32, width)) for width in (32, 64, 96)),
    dict(op="line_all_gather", api="public", shape=(2, 1, 64, 64)),
    dict(op="line_all_gather", api="async", shape=(1, 1, 32, 64)),
    dict(op="all_broadcast", shape=(1, 1, 32, 64)),
], rules=[{rules}])
"""


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """A cache whose kernel map has the survey of SUITE."""
    folder = tmp_path_factory.mktemp("surveyed")
    with Project(folder / "project") as project:
        project.suite(SUITE.format(rules=""))
        learning = project("kernels", "mine", env={"XDG_CACHE_HOME": str(folder / "cache")})
        assert "Learning what 6 vectors would build" in learning.stdout
        assert ("6/6" in learning.stderr, "Built is not executed" in learning.stdout) == (True, True)
    return folder / "cache"


@pytest.fixture
def root(project, cache, tmp_path):
    project.environment["XDG_CACHE_HOME"] = str(shutil.copytree(cache, tmp_path / "cache"))
    project.suite(SUITE.format(rules=""))
    return project


@pytest.fixture
def copy(root, tmp_path):
    """A runtime root with a copy of the collectives' sources, under git."""
    path = tmp_path / "copy"
    shutil.copytree(kernel_sources() / OPERATIONS / "ccl/all_gather", path / OPERATIONS / "ccl/all_gather")
    (path / "README.md").write_text("")
    for words in ("init -q", "add .", "-c user.name=a -c user.email=a@b commit -qm first"):
        subprocess.run(["git", "-C", path, *words.split()], check=True)
    root.environment["TT_METAL_RUNTIME_ROOT"] = str(path)
    return path


def edit(path):
    path.write_text(path.read_text() + "// edited\n")


def planned(root, *arguments, **how):
    return root.json("run", "mine", *MOCK, "--dry-run", *arguments, **how)["first"]


def test_kernels_lists_every_collective_kernel_and_learns_once(root):
    listed = root("kernels", "mine", "--json")
    assert "Learning" not in listed.stderr
    found = root.json("kernels", "mine")
    reached = {kernel["file"]: kernel["vectors"] for kernel in found["reached"]}
    assert (reached[MULTICAST], len(reached)) == (4, 6)
    on_disk = {str(path.relative_to(kernel_sources())) for path in (kernel_sources() / OPERATIONS).rglob("*.cpp")}
    wanted = {file for file in on_disk if "/kernels/" in file and ("/ccl/" in file or "/point_to_point/" in file)}
    assert sorted([*reached, *(kernel["file"] for kernel in found["unreached"])]) == sorted(wanted)
    assert not (root.path / "results/results.db").exists()


def test_a_kernel_that_only_the_mock_may_build_is_not_reached_and_says_why(root):
    root.suite(
        's = Suite("s", dict(op=["neighbor_pad_halo"], mesh=["2x2"], layout=["row_major"], '
        'padding_mode=["replicate", "zeros"], shape=[(1, 2, 9, 17, 256)]))'
    )
    root("run", "mine", *MOCK)
    assert any("np_w_mux_writer.cpp" in file for row in root.results() for file in row["kernels"])
    assert re.search("none  np_w_mux_writer.cpp\n +its path is quarantined", root("kernels", "mine").stdout)


def test_a_changed_kernel_runs_its_vectors_and_one_that_nothing_reaches_is_never_green(root):
    run = root("run", "mine", *MOCK, "--changed", "multicast_writer.cpp", "--changed", UNREACHED, code=3)
    assert "all that are known to reach the change" in run.stdout
    assert f"Incomplete: ccl/{UNREACHED} was not tested" in run.stdout
    rows = root.results()
    assert [MULTICAST in row["kernels"] for row in rows] == [True] * 4
    assert rows[0]["params"]["shape"] == [2, 1, 64, 64]
    root("report", "--check", code=3)
    assert UNREACHED in root.error("run", "mine", *MOCK, "--changed", UNREACHED, code=5)


def test_a_run_in_which_no_vector_built_the_kernel_is_not_green(root):
    # The map is wrong: it says that the small gathers build the unicast writer.
    (path,) = (root.path.parent / "cache/cclsweep/kernels").glob("*.db")
    wrong = "UPDATE kernel_sets SET kernels = replace(kernels, ?, ?)"
    with sqlite3.connect(path) as db:
        db.execute(wrong, [MULTICAST, MULTICAST.replace("multicast_writer", "unicast_writer")])
    db.close()
    run = root(
        "run", "mine", *MOCK, "--changed", "ccl/all_gather/device/kernels/unicast_writer.cpp", "--sample", "1", code=3
    )
    assert "no vector that passed or failed built it" in run.stdout


def test_known_failures_are_passed_over(root):
    root.suite(
        SUITE.format(rules='known_failure("wide", when=lambda shape: shape[-1] == 64, matching="wide", strict=False)')
    )
    first = planned(root, "--changed", MULTICAST)
    assert sorted(vector["params"]["shape"][-1] for vector in first) == [32, 96]


def test_changed_since_takes_what_git_says_and_an_edit_keeps_the_map(root, copy):
    assert "has changed since HEAD" in root.error("run", "mine", *MOCK, "--changed-since", "HEAD", code=5)
    assert "knows no commit" in root.error("run", "mine", *MOCK, "--changed-since", "--output=x")
    edit(copy / "README.md")
    edit(copy / MULTICAST.replace("writer.cpp", "common.hpp"))
    run = root("run", "mine", *MOCK, "--changed-since", "HEAD", "--dry-run").stdout
    assert ("4 of 6" in run, "Learning" in run, "no part of ttnn itself: README.md" in run) == (True, False, True)

    edit(copy / FACTORY)
    changed = root.json("run", "mine", *MOCK, "--changed", FACTORY, "--dry-run")["changed"]
    assert "was not built from your edit" in changed[0]["obstacle"]


def test_a_file_that_ttnn_would_not_use_as_it_is_has_an_obstacle(root, copy):
    new = FACTORY.replace("all_gather_multicast_factory", "new_helper")
    (copy / new).write_text("#error")
    gone = MULTICAST.replace("writer", "reader")
    (copy / gone).unlink()
    root.write(MULTICAST, "another version, in the working directory")
    edit(copy / MULTICAST)
    edit(copy / MULTICAST.replace("writer.cpp", "common.hpp"))
    changed = root.json("run", "mine", *MOCK, "--changed-since", "HEAD", "--dry-run")["changed"]
    assert {file["file"]: file["obstacle"] for file in changed if file["obstacle"]} == {
        new: "it is host code, and this ttnn was not built from your edit",
        gone: "it is gone",
        MULTICAST: f"ttnn would compile {root.path / MULTICAST}, and not the runtime root's",
    }


def test_an_edit_during_the_run_and_a_header_that_the_compiler_left_out_are_not_tested(root, copy):
    header = MULTICAST.replace("writer.cpp", "common.hpp")
    run = root.start("run", "mine", *MOCK, "--changed", MULTICAST, "--changed", header, "--sample", "1")
    assert "Target mock" in run.stdout.readline()
    edit(copy / MULTICAST)
    said = run.communicate()[0]
    assert (run.returncode, "was not tested: it was edited while the run was going" in said) == (3, True)
    assert "multicast_common.hpp is as ttnn released it" in said

    # The mock compiles nothing, so this stands for a build that did not read the header.
    root.sql("results", "UPDATE runs SET kernels = replace(kernels, '\"is_compiled\": false', '\"is_compiled\": true')")
    assert "the compiler read it for no vector that passed" in root("report", "--check", code=3).stdout
    root.sql("results", "UPDATE results SET built = json_set(built, '$.compiled', json_array(?))", header)
    assert "the compiler read it" not in root("report", "--check", code=3).stdout
    root.sql("results", "CREATE TABLE copy AS SELECT * FROM results")
    root.sql("results", "UPDATE copy SET vector_id = 'another', status = 'unsupported'")
    root.sql("results", "INSERT INTO results SELECT * FROM copy")
    assert "multicast_common.hpp was unsupported" in root("report", "--check", code=3).stdout


def test_the_tutorial_edits_a_line_that_ttnn_has():
    tutorial = (REPOSITORY / "docs/tutorial.md").read_text()
    folder = re.search(r"^kernels=my-ttnn/(.+)", tutorial, re.MULTILINE)[1]
    line, name = re.search(r"sed -i 's/(.+?)/.+ \$kernels/(.+)", tutorial).groups()
    assert line in (kernel_sources() / folder / name).read_text()
    assert f"--changed $kernels/{name}" in tutorial


def test_a_path_in_a_copy_that_ttnn_would_not_compile_is_refused(root, copy):
    edit(copy / MULTICAST)
    said = root.error("run", "mine", *MOCK, "--changed", copy / MULTICAST, env={"TT_METAL_RUNTIME_ROOT": ""})
    assert f"set TT_METAL_RUNTIME_ROOT={copy}." in said


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--changed", "multicast_writter.cpp"], "Did you mean ccl/all_gather/device/kernels/multicast_writer.cpp"),
        (["--changed", "broadcast_rm_reader.cpp"], "2 files end in"),
        (["--changed", ""], "is blank"),
        (["--changed", MULTICAST, "--cover", "2"], "cannot be used together"),
        (["--changed-since", "HEAD"], "git does not track"),
        (["--cover", "kernel"], "or `kernels`"),
        (["--cover", "kernels", *EMULATOR], "builds no kernels"),
    ],
)
def test_bad_input_is_refused(root, arguments, said):
    assert said in root.error("run", "mine", *MOCK, *arguments)


def test_what_each_kind_of_file_reaches():
    multicast = "AllGatherDeviceOperation/AllGatherMulticastFactory"
    unicast = "AllGatherDeviceOperation/AllGatherUnicastFactory"
    default = "AllGatherAsyncDeviceOperation/DefaultMeshWorkloadFactory"
    parts = {multicast, unicast, default, "all_gather", "all_reduce"}
    sources = Sources(kernel_sources(), ttnn_build())

    def reach(word):
        file = sources.find(word)
        return sources.reach([file], parts, "wormhole_b0")[file].parts

    assert reach("all_gather_multicast_factory.cpp") == {multicast}
    assert reach("all_gather/device/all_gather_device_operation.cpp") == {multicast, unicast}
    assert reach("ccl/all_reduce/all_reduce.cpp") == {"all_reduce"}
    assert {multicast, "all_reduce"} <= reach("ccl/ccl_common.cpp")
    # A wheel has neither of these files.
    assert reach("all_gather_async_default_program_factory.cpp") == {default}
    assert reach("all_gather_async_llama_sharded_program_factory.cpp") == set()
    assert MULTICAST in reach("api/dataflow/dataflow_api.h")
    parts |= {"SliceDeviceOperation/SliceRmProgramFactory", f"{OPERATIONS}/data_movement/slice/device/kernels/a.cpp"}
    assert (len(reach("data_movement/slice/slice.cpp")), reach("quasar/slice/slice.cpp")) == (1, set())
    assert {part.rpartition("/")[2] for part in reach("multicast_common.hpp")} == {
        "multicast_reader.cpp",
        "multicast_writer.cpp",
    }


def test_a_cover_of_kernels_is_small_and_a_budget_starts_with_it(root):
    cover = [vector["vector_id"] for vector in planned(root, "--cover", "kernels")]
    assert len(cover) == 3
    assert {vector["vector_id"] for vector in planned(root, "--budget", "1m")[:3]} == set(cover)


def test_runs_teach_the_map_but_shards_and_a_resume_keep_their_plan(root):
    # It is just too large to be surveyed whole.
    root.suite(
        's = Suite("s", dict(op=["line_all_gather"], mesh=["1x2"], api=["public"], iterations=range(1, 6), '
        "shape=[(1, 1, 32, 32 * n) for n in range(1, 14)]))"
    )
    changed = ("--changed", MULTICAST)

    def by_shards():
        return [sorted(v["vector_id"] for v in planned(root, *changed, "--shard", f"{n}/2")) for n in (1, 2)]

    before = by_shards()
    surveyed = len(before[0] + before[1])
    assert root.json("run", "mine", *MOCK, *changed)["planned"] == surveyed < 20
    # As if it had been killed.
    root.sql("results", "UPDATE runs SET finished = NULL")
    root.sql("results", "DELETE FROM results WHERE rowid > 3")

    root("run", "mine", *MOCK, "--where", "iterations=1")
    assert len(planned(root, *changed)) > surveyed
    assert by_shards() == before
    resumed = root.json("run", "mine", *MOCK, *changed, "--resume")
    assert (resumed["run"], resumed["counts"]) == (1, {"accepted": surveyed})

    # What runs taught of a suite goes when it is edited.
    edit_of_module = root.path / "sweeps/mine.py"
    edit_of_module.write_text(edit_of_module.read_text() + "\n# edited\n")
    assert len(planned(root, *changed)) == surveyed


def test_the_survey_has_the_rare_shape_that_takes_the_llama_path(project):
    project("generate", "all_gather", "--suite", "sharded", *EMULATOR)
    (suite,) = VectorStore(project.path / "vectors/vectors.db").suites()
    (candidates,) = candidates_of([(suite, None)], Selection(), Testbed(catalog.MOCK))
    ids = survey_of(candidates)
    cases = [suite.find(f"{number % 2**64:016x}")[0].values for number in ids]
    wanted = {"api": "async", "memory_layout": "width", "dim": 3, "shape": (1, 1, 32, 32)}
    assert len(ids) < 150
    assert any(wanted.items() <= case.items() and case["mesh"] in ("1x4", "2x4") for case in cases)
