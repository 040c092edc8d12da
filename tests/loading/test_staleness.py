"""A fingerprint changes with all that a suite is made from, and with nothing that is peculiar to a host."""

import importlib
import json
import os
import shutil
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import cclsweep
from cclsweep.loading.declarations import declaring
from cclsweep.loading.extensions import extended
from cclsweep.loading.files_read import files_read
from cclsweep.loading.modules import Module, shipped_folder
from cclsweep.loading.staleness import digest_of
from cclsweep.machines.machine import T3000
from cclsweep.space.expansion import Expansion
from support import Project

# It reaches its own location, and sets of strings and of objects, in every way that is likely.
FILES = {
    "sweepconf.py": """
        from pathlib import Path
        from cclsweep import Op, register
        import _site

        HERE = str(Path(__file__).parent)
        NAMES = [{"x", "y", "z"}]
        TABLE = Path(HERE, "table.txt").read_bytes()
        register(Op("mine", calls={"public": lambda ttnn, operands: None}, reference=lambda inputs, position: inputs[0]))
        """,
    "_site.py": "import pathlib\nSITE = pathlib.Path(__file__).with_name('site.txt').read_bytes()",
    "site.txt": "lab",
    "table.txt": "1",
    "marks.toml": """
        [[quarantine]]
        id = "q"
        reason = "it hangs"
        where = "size = 2 and word = a,b,c"
        """,
    "data/skip.txt": "3",
    "sweeps/unused.txt": "only `run` reads this value",
    "sweeps/_helper.py": """
        import enum
        from pathlib import Path

        ROOT = Path(__file__).parent.parent
        UNUSED = (ROOT / "sweeps" / ".." / "sweeps" / "unused.txt").read_text()

        class Place(enum.Enum):
            DATA = ROOT / "data"
            NOWHERE = object()

        class Chip:
            def __init__(self, name):
                self.name, self.neighbours = name, set()

        CHIPS = {name: Chip(name) for name in set("abcdefgh")}
        for one, other in ["ab", "ac", "ad", "bc", "be", "ef", "fg", "gh", "ha"]:
            CHIPS[one].neighbours.add(CHIPS[other])
            CHIPS[other].neighbours.add(CHIPS[one])
        """,
    "sweeps/mine.py": """
        import os
        from dataclasses import dataclass
        from pathlib import Path
        from cclsweep import Suite, invalid
        import _helper, _site
        from _common_axes import DIMS_OUT_OF_RANGE

        SKIP = _helper.ROOT / "data" / "skip.txt"
        WORDS = {"a", "b", "c", "d", "e"}
        LIMIT = os.environ.get("LIMIT")
        pick = (lambda size: size > 1) if os.environ.get("OTHER") else (lambda size: size < 1)

        @dataclass
        class Input:
            file: Path

        def skipped(size, word):
            assert __file__ and __name__ and _helper.Place.DATA and _helper.CHIPS and os.fsencode(SKIP)
            return str(size) in SKIP.read_text() or word not in WORDS or word in {"x", "y", "z"} or size == LIMIT

        axes = {"size": [1, 2, 3], "word": list(WORDS), "input": [SKIP, Input(SKIP)], "kind": lambda size: [__file__]}
        rules = [invalid(f"it is in {SKIP}", when=skipped), invalid("picked", when=pick)]
        Suite("function", axes, rules, run=lambda size: _helper.UNUSED)
        Suite("collective", {"op": ["mine"], "shape": [(32, 32)]})
        """,
    "sweeps/theirs.py": """
        from pathlib import Path
        HERE = Path(__file__).parent
        parameters = {"nightly": {"size": (int(line) for _ in [1] for line in open(HERE / "sizes.txt"))}}
        def invalidate_vector(vector): return False, str(HERE)
        def run(size, *, device): return True, ""
        """,
    "sweeps/sizes.txt": "1",
}

PRINT_FINGERPRINTS = """
import json, sys
from pathlib import Path
from cclsweep.loading.declarations import declaring
from cclsweep.loading.extensions import extended
from cclsweep.loading.modules import Module, declared_modules
from cclsweep.machines.machine import T3000
from cclsweep.store.database import Root

found = {}
with extended(Path.cwd()):
    for name, path in sorted(declared_modules(Root(Path.cwd())).items(), reverse=sys.argv[1] == "backwards"):
        with declaring(Module(name, path), T3000, print) as (_, suites):
            found |= {suite.label: suite.fingerprint for suite in suites}
print(json.dumps(found))
"""


def written(project):
    for name, text in FILES.items():
        project.write(name, text)
    return project


def fingerprints(project, machine=T3000):
    found = {}
    with extended(project.path):
        for name in ("mine", "theirs"):
            with declaring(Module(name, project.path / f"sweeps/{name}.py"), machine, print) as (_, suites):
                found |= {suite.name: suite.fingerprint for suite in suites}
    return found


def changed(before, after):
    return {name for name in before if before[name] != after[name]}


def test_two_hosts_agree_on_every_suite_wherever_the_project_and_cclsweep_lie(tmp_path):
    """The second host has cclsweep as its wheel installs it, and loads the modules in the other order."""
    installed = tmp_path / "site-packages"
    shutil.copytree(Path(cclsweep.__file__).parent, installed / "cclsweep")
    shutil.copytree(shipped_folder(), installed / "cclsweep_suites")
    hosts = [
        (tmp_path / "a", "forwards", {"PYTHONHASHSEED": "1"}),
        (tmp_path / "z" / "über all", "backwards", {"PYTHONHASHSEED": "2", "PYTHONPATH": str(installed)}),
    ]
    answers = []
    for folder, order, environment in hosts:
        done = written(Project(folder))("-c", PRINT_FINGERPRINTS, order, program=sys.executable, env=environment)
        answers.append(json.loads(done.stdout))
    assert answers[0] == answers[1]
    assert {"mine.function", "mine.collective", "theirs.nightly", "all_gather.sharded"} <= answers[0].keys()


@pytest.mark.parametrize(
    ("file", "addition", "stale"),
    [
        ("sweeps/mine.py", "# edited", {"function", "collective"}),
        ("sweeps/_helper.py", "# edited", {"function", "collective"}),
        ("sweeps/unused.txt", "more", {"function", "collective"}),
        ("sweeps/sizes.txt", " ", {"nightly"}),
        ("site.txt", "read by a helper that sweepconf.py imported first", {"function", "collective"}),
        ("marks.toml", 'issue = "a/b#1"', {"function"}),
        ("notes.txt", "read by nothing", set()),
    ],
)
def test_a_fingerprint_follows_the_files_that_its_suite_is_made_from(project, file, addition, stale):
    before = fingerprints(written(project))
    with (project.path / file).open("a") as stream:
        stream.write(addition)
    assert changed(before, fingerprints(project)) == stale


@pytest.mark.parametrize("file", ["sweepconf.py", "table.txt"])
def test_a_fingerprint_follows_the_code_and_the_data_of_its_own_ops(project, file):
    written(project).write("sweeps/mine.py", FILES["sweeps/mine.py"].replace(", _site", ""))
    before = fingerprints(project)
    with (project.path / file).open("a") as stream:
        stream.write("# edited")
    assert changed(before, fingerprints(project)) == {"collective"}


@pytest.mark.parametrize("variable", ["LIMIT", "OTHER"], ids=["a value", "one of two lambdas on a line"])
def test_a_fingerprint_follows_what_a_rule_got_from_the_environment(project, monkeypatch, variable):
    before = fingerprints(written(project))
    monkeypatch.setenv(variable, "1")
    assert changed(before, fingerprints(project)) == {"function"}


def test_a_fingerprint_follows_the_machines_figures(project):
    before = fingerprints(written(project))
    assert changed(before, fingerprints(project, replace(T3000, links_per_cable=1))) == before.keys()


def test_the_files_that_an_axis_and_a_rule_read_are_seen_as_a_suite_expands(project, monkeypatch):
    monkeypatch.chdir(project.path)
    data = {project.write("sizes.txt", "1 2"), project.write("skip.txt", "2")}
    path = project.suite(
        """
        from pathlib import Path
        axes = {"a": [1], "size": lambda a: Path("sizes.txt").read_text().split()}
        Suite("s", axes, [invalid("skipped", when=lambda size: size in Path("skip.txt").read_text())], run=lambda: None)
        """
    )
    with declaring(Module("mine", path), T3000, print) as (_, [suite]), files_read() as files:
        list(Expansion(suite.space))
    assert files == data


def test_a_file_is_seen_however_it_is_opened_for_reading(project):
    names = ["bytes", "descriptor", "update", "array", "thread", "code.py", "vectors/mine.json"]
    paths = {name: project.write(name, "1") for name in names}
    missing = project.path / "missing"
    with files_read() as outer:
        with files_read() as inner:
            open(os.fsencode(paths["bytes"]), "rb").close()  # noqa: PTH123
        os.fdopen(os.open(paths["descriptor"], os.O_RDONLY)).close()
        paths["update"].open("r+").close()
        np.loadtxt(paths["array"])
        with ThreadPoolExecutor() as pool:
            pool.submit(paths["thread"].read_text).result()
        exec(paths["code.py"].read_text())
        paths["vectors/mine.json"].read_text()
        with pytest.raises(FileNotFoundError):
            missing.read_text()
    project.write("later", "").read_text()
    assert inner == {paths["bytes"]}
    assert outer == {*paths.values(), missing}


def test_files_that_are_not_the_users_data_are_left_out(project, monkeypatch):
    stores = [project.write(name, "") for name in ("vectors/vectors.db", "results/results.db-wal")]
    settings = project.write("settings.ini", "")
    library = project.write("site-packages/reads_settings.py", f"open({str(settings)!r}).close()")
    plain_module = project.write("plain_module.py", "")
    for module in (library, plain_module):
        monkeypatch.syspath_prepend(module.parent)
    with ThreadPoolExecutor(1) as host_pool:
        host_pool.submit(threading.current_thread).result()
        with files_read() as files:
            for file in [*stores, library, os.devnull, "/proc/self/stat", os.__file__, cclsweep.__file__]:
                Path(file).read_bytes()
            for module in (library, plain_module):
                importlib.import_module(module.stem)
                del sys.modules[module.stem]
            host_pool.submit(settings.read_text).result()
            project.write("output.txt", "written first").read_text()
            (project.path / "log.txt").open("a").close()
            with tempfile.NamedTemporaryFile() as scratch:
                Path(scratch.name).read_text()
            os.close(os.open(project.path, os.O_RDONLY))
    assert files == set()


def test_a_digest_follows_each_files_contents_and_not_the_projects_folder(tmp_path):
    def digest(folder, contents):
        project = Project(tmp_path / folder)
        for name, text in contents.items():
            if text is not None:
                project.write(name, text)
        return digest_of(project.path / name for name in contents)

    first = {"a/skip.txt": "1", "b/skip.txt": "2", "sizes.txt": "3", "missing.txt": None}
    others = [
        first | {"sizes.txt": "4"},
        first | {"sizes.txt": None},
        first | {"missing.txt": ""},
        first | {"a/skip.txt": "2", "b/skip.txt": "1"},
        first | {"a/skip.txt": "3", "sizes.txt": "1"},
    ]
    wanted = digest("here", first)
    assert digest("far/away", dict(reversed(first.items()))) == wanted
    for number, other in enumerate(others):
        assert digest(f"other{number}", other) != wanted, other


def test_a_digest_does_not_wait_on_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert digest_of([tmp_path / "pipe"]) == digest_of([tmp_path / "gone" / "pipe"])
