"""What each release stored still opens whole, and its vectors keep their ids.

Each commit wrote the files in its folder under releases/, and they are never regenerated. Only their host name and
paths were replaced.
"""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from cclsweep import Project as Library
from support import EMULATOR, REPOSITORY

FORMAT_1, FORMAT_2 = (REPOSITORY / "tests/releases" / commit for commit in ("c6bbf10", "370f79d"))


def released(name, release=FORMAT_1):
    return json.loads((release / f"{name}.json").read_text())


def restore(dump, path, release=FORMAT_1):
    path.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript((release / f"{dump}.sql").read_text())
    return path


def restore_root(project, release):
    for store in ("vectors", "results"):
        restore(store, project.path / store / f"{store}.db", release)
    (project.path / "sweeps").mkdir()
    shutil.copy(release / "mine.py", project.path / "sweeps")
    return project


@pytest.fixture
def old_root(project):
    return restore_root(project, FORMAT_1)


@pytest.mark.parametrize("is_migrated", [False, True])
def test_every_run_of_format_2_opens_whole_with_its_verdict(project, is_migrated):
    restore_root(project, FORMAT_2)
    library = Library(project.path)
    before = [(project.path / store / f"{store}.db").read_bytes() for store in ("vectors", "results")]
    if is_migrated:
        library.prune(keep=99)
        library.generate("imported", target="emulator")
    runs = {str(run.number): run.to_json() for run in library.runs()}
    for number, then in released("runs", FORMAT_2).items():
        assert runs[number] == then["run"]
        rows = json.loads(json.dumps(library.results(number)))
        assert [{key: row[key] for key in old} for row, old in zip(rows, then["results"], strict=True)] == then[
            "results"
        ]
        # Runs 2 and 3 failed. Their times cannot be set against the pin's, which is now a gap too.
        expected = 3 if number in ("2", "3") else then["exit"]
        assert library.report(number, html=project.path / "page.html").exit_code == expected
    assert [(suite.suite, suite.invalid, suite.quarantine) for suite in library.suites("mine")] == [
        ("main", 1, 1),
        ("vast", 0, 0),
    ]
    changes = library.compare("release", tag="tuesday")
    assert (len(changes.new_failures), [each["reason"] for each in changes.lost]) == (3, ["zeros"])
    after = [(project.path / store / f"{store}.db").read_bytes() for store in ("vectors", "results")]
    assert [old != new for old, new in zip(before, after, strict=True)] == [is_migrated] * 2


def test_work_goes_on_in_stores_of_format_2(project):
    restore_root(project, FORMAT_2)
    done = project.json("run", "imported", *EMULATOR)
    assert (done["run"], done["counts"]) == (11, {"pass": 1})
    project("run", "mine", "--suite", "main", "--perf", *EMULATOR)
    old_ids = {row["vector_id"] for row in released("runs", FORMAT_2)["1"]["results"]}
    assert {row["vector_id"] for row in project.results()} == old_ids
    assert project.sql(
        "results", "SELECT count(*) FROM turns WHERE started > (SELECT started FROM runs WHERE id = 11)"
    ) == [(6,)]


def test_the_shipped_suites_keep_their_ids(project, shipped):
    """The sample is the ids nearest to zero in each suite, which is as good as a random one."""
    (project.path / "vectors").symlink_to(shipped / "vectors")
    numbers = {
        f"{module}.{name}": number
        for module, name, number in project.sql("vectors", "SELECT module, name, number FROM suites")
    }
    for suite, ids in released("ids").items():
        signed = [int.from_bytes(bytes.fromhex(each), "big", signed=True) for each in ids]
        query = f"SELECT printf('%016x', id) FROM vectors_{numbers[suite]} WHERE id IN ({', '.join('?' * len(ids))})"
        assert {found for (found,) in project.sql("vectors", query, *signed)} == set(ids), suite


def test_every_run_of_format_1_opens_whole(old_root):
    for number, then in released("runs").items():
        keys = then["results"][0].keys()
        assert [{key: row[key] for key in keys} for row in old_root.results(number)] == then["results"]
        # Run 4 is one shard of two, with a failure: it is not green, whether as failed or as incomplete.
        expected = (1, 3) if number == "4" else (then["exit"],)
        report = old_root("report", number, "--check", "--html", "page.html", "--junit", "junit.xml", code=None)
        assert report.returncode in expected
    assert len(old_root.json("compare", "release", "2", code=1)["new_failures"]) == 1


def test_work_goes_on_in_stores_of_format_1(old_root):
    resumed = old_root.json("run", "mine", "--all", "--tag", "tuesday", "--resume", *EMULATOR)
    assert resumed["counts"] == {"pass": 4}
    assert old_root.json("run", "imported", "--suite", "llama", *EMULATOR)["counts"] == {"pass": 1}
    assert {row["vector_id"] for row in old_root.results("release")} == {
        vector_id
        for (vector_id,) in old_root.sql("vectors", "SELECT vector_id FROM \"mine.main\" WHERE dtype != 'int32'")
    }
    old_root("prune", "--keep", "1")
    assert len(old_root.results("release")) == 4


def test_files_that_the_release_wrote_merge_and_are_left_as_they_were(project):
    files = [restore(dump, project.path / "hosts" / f"{dump}.db") for dump in ("results", "shard")]
    before = [file.read_bytes() for file in files]
    project("merge", *files, code=None)
    stored = {(row[0], row[1]) for row in project.sql("results", "SELECT vector_id, status FROM results")}
    assert stored >= {(row["vector_id"], row["status"]) for row in released("runs")["5"]["results"]}
    assert [file.read_bytes() for file in files] == before
