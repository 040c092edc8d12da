import re
import runpy
import shlex
import shutil
import sys
import zipfile

import pytest

from cclsweep.cli.main import sweep
from support import EMULATOR, REPOSITORY, SWEEP

DOCS = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def parses(command):
    name, *arguments = shlex.split(command.partition(" > ")[0], comments=True)[1:]
    return sweep.commands[name].make_context(name, arguments)


@pytest.mark.parametrize("name", sweep.commands)
def test_every_command_has_an_example_that_parses(name):
    examples = re.findall(r"(?m)^\s+(sweep .*)", sweep.commands[name].help)
    assert {parses(example).info_name for example in examples} == {name}


def test_the_reference_pages_and_the_completed_names_are_those_of_the_definitions():
    generated = dict(runpy.run_path(REPOSITORY / "docs/generate.py")["files"]())
    stale = [path.name for path, text in generated.items() if path.read_text() != text]
    assert not stale, "run `make references`"
    assert len(generated) == 5


def test_help_imports_neither_numpy_nor_ttnn(project):
    for arguments in (["--help"], ["run", "--help"]):
        imports = project("-X", "importtime", SWEEP, *arguments, program=sys.executable).stderr
        assert ("click" in imports, re.search("numpy|ttnn|sqlite", imports)) == (True, None)


@pytest.mark.parametrize(
    ("command", "suggestion"),
    [
        ("genrate", "generate"),
        ("generate all_gahter", "all_gather"),
        ("run all_reduce --suite smoek", "smoke"),
        ("try all_gather shpae=32,32", "shape"),
        ("try all_gahter shape=32,32", "all_gather"),
        ("try all_gather shape=32,32 layout=rowmajr", "row_major"),
        ("results --status mismach", "mismatch"),
        ("doctor --machine t300", "t3000"),
    ],
)
def test_a_mistyped_name_suggests_the_nearest(project, command, suggestion):
    assert re.search(f"(Did you mean|nearest valid value is) '{suggestion}'", project.error(*command.split()))


@pytest.mark.parametrize("command", ["results", "report", "compare", "pin", "run --failed"])
def test_with_no_runs_a_command_says_how_to_make_one(project, command):
    assert "sweep run" in project.error(*command.split(), code=5)


def test_a_runtime_root_that_is_not_there_is_named(project):
    refusal = project.error("try", "all_gather", "shape=32,32", env={"TT_METAL_RUNTIME_ROOT": "nowhere"})
    assert "TT_METAL_RUNTIME_ROOT is nowhere, which is no folder" in refusal


def test_the_root_may_be_named_by_flag_or_variable(project):
    out = project(
        "--root",
        "a b",
        "run",
        "all_reduce",
        "--suite",
        "regressions",
        *EMULATOR,
        code=1,
        env={"SWEEP_EMULATOR_FAULTS": "zeros"},
    )
    command = re.search("rerun: SWEEP_EMULATOR_FAULTS=zeros sweep (.*)", out.stdout)[1]
    project(*shlex.split(command))
    assert "1 pass" in project("runs", env={"SWEEP_ROOT": "a b"}).stdout
    assert [path.name for path in project.path.iterdir()] == ["a b"]


@pytest.mark.ttnn
@pytest.mark.parametrize("page", [page for page in DOCS if "```sh" in page.read_text()], ids=lambda page: page.name)
def test_the_commands_in_the_docs(project, page, forked_sweep):
    """A block whose first line names a file is written. `sh` blocks are run; `output` ones must be in what they print."""
    quick = [] if page.name == "README.md" else [str(forked_sweep.parent)]
    project.environment["PATH"] = ":".join([*quick, SWEEP.rpartition("/")[0], project.env()["PATH"]])
    project.write("conftest.py", (REPOSITORY / "conftest.py").read_text())
    ran, printed = 0, ""
    for language, block in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", page.read_text()):
        if named := re.match(r"# (\S+\.(py|csv|toml))\n", block):
            project.write(named[1], block)
        lines = block.replace("\\\n", "").splitlines()
        for line in lines if language == "bash" else ():
            assert not line.startswith("sweep ") or parses(line)
        script = "\n".join(
            f"{line.partition('  #')[0]}; test $? = {(re.findall(r'# exits (.)', line) or [0])[0]} || exit 1"
            for line in lines
            if line
        )
        if language == "sh":
            ran, printed = ran + 1, project("-xc", script, program="bash").stdout
        if language == "output":
            assert [part for part in block.split("...\n") if part not in printed] == [], printed
    assert ran


def test_links_in_the_docs_lead_somewhere():
    def leads_somewhere(page, file, anchor):
        path = page.parent / (file or page.name)
        headings = re.findall(r"(?m)^#+ (.*)", path.read_text()) if anchor and path.exists() else []
        anchors = {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
        return anchor in anchors if anchor else path.exists()

    links = [(page, *link) for page in DOCS for link in re.findall(r"\]\(([^)#:]*)#?([\w-]*)\)", page.read_text())]
    assert len(links) > 100
    assert [link for link in links if not leads_somewhere(*link)] == []


def test_a_wheel_runs_its_shipped_suites_with_no_checkout_and_no_ttnn(project):
    project(
        "-c",
        f"import os, hatchling.build as b; os.chdir({str(REPOSITORY)!r}); b.build_wheel({str(project.path)!r})",
        program=sys.executable,
    )
    installed = project.path / "installed"
    zipfile.ZipFile(next(project.path.glob("*.whl"))).extractall(installed)
    start = f"""
import sys; sys.path[:] = [{str(installed)!r}] + [entry for entry in sys.path if not entry.endswith("framework")]
sys.modules["ttnn"] = None
from cclsweep.cli.main import main; main()"""
    done = project.json("-c", start, "run", "all_broadcast", "--suite", "smoke", program=sys.executable)
    assert (done["target"], done["counts"]) == ("emulator", {"pass": 10})
    assert project.sql("vectors", "SELECT path FROM suites") == [(str(installed / "cclsweep_suites/all_broadcast.py"),)]
    project("-c", start, "report", "--html", "d.html", program=sys.executable)
    assert (
        "import ttnn" in project("-c", start, "repro", project.results()[0]["vector_id"], program=sys.executable).stdout
    )


def test_the_op_in_the_docs_needs_only_its_own_file(project):
    shutil.copytree(REPOSITORY / "framework", project.path / "framework")
    source = re.search(r"(?s)```python\n(# (\S+)\n.*?)```", (REPOSITORY / "docs/architecture.md").read_text())
    project.write(source[2], source[1])
    project.environment["PYTHONPATH"] = str(project.path / "framework")
    case = ("try", "broadcast", "shape=32,64", "topology=line")
    assert "ttnn.broadcast(" in project("repro", project.json(*case)["vector"], *EMULATOR).stdout
    assert project.json(*case, *EMULATOR, code=1, env={"SWEEP_EMULATOR_FAULTS": "drop_page"})["status"] == "mismatch"


def test_a_reader_that_goes_away_changes_no_result(project):
    command = f"set -o pipefail; {SWEEP} run all_broadcast --suite smoke --target emulator 2>&1 | true; echo $?; {SWEEP} results | true"
    assert project("-c", command, program="bash").stdout == "0\n"
    project("report", "--check")


@pytest.mark.parametrize("faults", ["drop_pgae", "zeros if layot=tile", "zeros if layout=tyle"])
def test_a_mistyped_fault_is_refused_before_anything_runs(project, faults):
    project.error("run", "all_reduce", "--suite", "smoke", *EMULATOR, env={"SWEEP_EMULATOR_FAULTS": faults})
    assert project.sql("results", "SELECT count(*) FROM results") == [(0,)]
