import json
import resource
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from cclsweep.space.values import id_to_text
from cclsweep.store import schema
from cclsweep.store.database import open_database
from cclsweep.store.vector_schema import VECTORS
from cclsweep.store.vectors import VectorStore, holding
from support import EMULATOR, REPOSITORY, wait_until

LINKS = "8 devices with 2 links are not supported on T3000 devices"
SMALL = 's = Suite("s", dict(op=["all_gather"], shape=[(32, 32)], mesh=["1x2", "1x8"], num_links=[1, 2], dim={}))'
COUNTED = 's = Suite("s", dict(a=range({}), b=range(1000)), {}, run=lambda: None)'


def test_every_combination_is_stored_with_its_mark_in_a_readable_view(project):
    project.suite(SMALL.format([0, 1]))
    (made,) = project.json("generate", "mine")
    assert made.items() >= {"module": "mine", "suite": "s", "total": 8, "runnable": 6, "invalid": 2}.items()
    assert made["reasons"] == {LINKS: 2}
    rows = project.sql(
        "vectors", 'SELECT vector_id, mark, reason, shape FROM "mine.s" WHERE num_links = 2 AND mesh = ?', "1x8"
    )
    assert [row[1:] for row in rows] == [("invalid", LINKS, "32,32")] * 2
    assert LINKS in project("show", rows[0][0][:10]).stdout
    assert project.json("list", "mine")[0]["runnable"] == 6


def test_regenerating_says_what_came_and_went_and_leaves_an_unchanged_store_alone(project):
    project.suite(SMALL.format([0]))
    project("generate", "mine")
    before = (project.path / "vectors/vectors.db").read_bytes()
    assert "(unchanged)" in project("generate", "mine").stdout
    assert (project.path / "vectors/vectors.db").read_bytes() == before
    project.suite(SMALL.format([1, -1]))
    assert "(8 added, 4 removed)" in project("generate", "mine").stdout


def test_a_change_in_a_helper_or_the_environment_makes_a_suite_stale(project):
    project.suite(
        """
        import os
        from _helper import bad
        ALSO = int(os.environ["ALSO"])
        s = Suite("s", dict(a=range(5)), [invalid("no", when=lambda a: bad(a) or a == ALSO)], run=lambda: None)
        """
    )
    invalid = []
    for limit, also in ((1, "0"), (2, "0"), (2, "4")):
        project.write("sweeps/_helper.py", f"def bad(a): return a < {limit}")
        invalid.append(project.json("generate", "mine", env={"ALSO": also})[0]["invalid"])
    assert invalid == [1, 2, 3]


def test_a_value_with_no_runnable_vector_is_warned_of(project):
    project.suite(
        's = Suite("s", dict(op=["all_gather"], shape=[(32, 32)], dim=[0, 7]), [invalid("idle", when=lambda dim: dim == "0")])'
    )
    warnings = project("generate", "mine").stderr
    assert "mine.s: no runnable vector has dim=7" in warnings
    assert "mine.s: the rule 'idle' marks nothing" in warnings


@pytest.mark.parametrize("line", ["x = (", "import no_such_package", "1 / 0", 's = Suite("s", dict(op="all_gather"))'])
def test_a_module_that_fails_to_load_is_an_error_with_its_file_and_line(project, line):
    project.suite(f"\n{line}")
    assert "sweeps/mine.py:3" in project.error("run", "--suite", "smoke", *EMULATOR)


def test_a_huge_suite_is_refused_with_its_size_unless_the_limit_is_raised(project):
    project.suite(COUNTED.format("10**15", []))
    assert "1,000,000,000,000,000,000 vectors" in project.error("generate", "mine")
    project.suite(COUNTED.format(2, []))
    assert "2,000 vectors, over the limit of 1,999" in project.error("generate", "mine", "--max-vectors", 1999)
    assert project.json("generate", "mine", "--max-vectors", 2000)[0]["total"] == 2000


def test_ids_that_are_read_ahead_come_whole_and_in_order_while_the_store_is_in_use(project):
    project.suite(COUNTED.format(40, "[invalid('x', when=lambda b: b % 3)]"))
    project("generate", "mine")
    (suite,), read = VectorStore(project.path / "vectors/vectors.db").suites(), []
    for ids, marks in suite.ids_and_marks():
        assert len(suite.find(id_to_text(int(ids[0])))) == 1
        read += zip(ids.tolist(), marks.tolist(), strict=True)
    assert read == project.sql("vectors", f"SELECT id, mark FROM {suite.table} ORDER BY rowid")


def test_a_kill_or_a_full_disk_leaves_the_old_suite_whole(project):
    project.suite(COUNTED.format(2, []))
    project("generate", "mine")
    stall = "[invalid('x', when=lambda a: a == 400 and (open('late', 'w'), __import__('time').sleep(99)))]"
    project.suite(COUNTED.format(500, stall))
    process = project.start("generate", "mine")
    wait_until((project.path / "late").exists)
    process.kill()
    process.wait()
    assert project.json("list", "mine")[0]["total"] == 2000

    project.suite(COUNTED.format(500, []))
    message = project.error(
        "generate", "mine", code=3, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**20,) * 2)
    )
    assert "Free some disk space" in message
    assert project.sql("vectors", 'SELECT count(*) FROM "mine.s"') == [(2000,)]


def spoil(path, how):
    if how == "text":
        path.write_text("not a database")
    elif how == "cut":
        path.write_bytes(path.read_bytes()[:6000])
    elif how == "scribbled":
        data = path.read_bytes()
        path.write_bytes(data[:8192] + b"\xff" * (len(data) - 8192))
    else:
        if how == "foreign":
            path.unlink()
        connection = sqlite3.connect(path)
        connection.execute("CREATE TABLE theirs (x)" if how == "foreign" else "PRAGMA user_version = 99")
        connection.close()


@pytest.mark.parametrize("store", ["vectors", "results"])
def test_a_newer_corrupt_or_foreign_file_is_refused_untouched(project, store):
    project.suite(SMALL.format([0]))
    project("run", "mine", "--sample", 1, *EMULATOR)
    path = project.path / store / f"{store}.db"
    whole = path.read_bytes()
    words = {"text": "corrupt", "cut": "corrupt", "scribbled": "corrupt", "foreign": "not a cclsweep", "newer": "newer"}
    for how, word in words.items():
        path.write_bytes(whole)
        spoil(path, how)
        before = path.read_bytes()
        assert word in project.error("run", "mine", *EMULATOR), how
        assert path.read_bytes() == before, how


@pytest.mark.parametrize(
    "how", [["--sample", 5], ["--where", "b=0"], ["--sample", 5, "--budget", "1h"], ["--failed", 1]]
)
def test_a_suite_that_has_lost_its_failing_rows_is_generated_again_and_still_fails(project, how):
    """It has run before, and is too large for a sample to read whole."""
    project.suite('def run(a): assert a == 0\ns = Suite("s", dict(a=range(40), b=range(1000)), run=run)')
    project("run", "mine", "--sample", 5, *EMULATOR, code=1)
    project.sql("vectors", "DELETE FROM vectors_1 WHERE a0 > 0")
    assert "'s' were lost or added" in project("run", "mine", *how, *EMULATOR, code=1).stderr
    assert project.sql("vectors", 'SELECT count(*) FROM "mine.s"') == [(40_000,)]
    assert "(unchanged)" in project("generate", "mine").stdout


def test_imported_cases_that_have_lost_their_rows_come_back(project):
    project.write("cases.json", json.dumps([{"op": "all_gather", "mesh": "1x2", "shape": [32, 32], "dim": 0}]))
    project("import", "cases.json", "--suite", "model")
    project.sql("vectors", "DELETE FROM vectors_1")
    assert project.json("run", "imported", *EMULATOR)["counts"] == {"pass": 1}


def test_a_store_that_was_killed_before_its_schema_is_taken_up(project):
    (project.path / "results").mkdir()
    project.sql("results", "PRAGMA auto_vacuum = FULL")
    assert (project.path / "results/results.db").stat().st_size
    assert project.json("try", "all_gather", "shape=32,32", *EMULATOR)["status"] == "pass"


def test_a_later_release_migrates_a_file_and_keeps_its_rows(project):
    project("try", "all_gather", "shape=32,32", *EMULATOR)

    def add_a_column(db):
        db.execute("ALTER TABLE results ADD COLUMN extra")

    later = replace(schema.RESULTS, steps=(*schema.RESULTS.steps, add_a_column))
    db = open_database(project.path / "results/results.db", later, write=True)
    assert db.execute("SELECT status, extra FROM results").fetchall() == [("pass", None)]
    db.close()
    assert f"newer cclsweep (format {later.version}" in project.error("results")


def test_stores_of_format_1_still_open(project):
    """The dumps were made by the first release, and are never regenerated."""
    for name, form in (("vectors", VECTORS), ("results", schema.RESULTS)):
        (project.path / name).mkdir()
        connection = sqlite3.connect(project.path / name / f"{name}.db")
        connection.executescript((REPOSITORY / f"tests/formats/{name}-1.sql").read_text())
        connection.executescript(f"PRAGMA application_id = {form.application_id}; PRAGMA user_version = 1")
        connection.close()
    old = {row["vector_id"]: row["status"] for row in project.results()}
    assert sorted(old.values()) == ["mismatch", "pass"]
    project("report", "--html", "old.html")
    assert project.json("run", "imported", *EMULATOR)["counts"] == {"pass": 2}
    assert {row["vector_id"] for row in project.results()} == set(old)
    assert len(project.json("compare", "1")["fixed"]) == 1


def test_marks_follow_the_machine_in_one_store(project):
    project.suite(SMALL.format([0]))
    runnable = {
        name: project.json("generate", "mine", "--machine", name)[0]["runnable"] for name in ("t3000", "n300", "galaxy")
    }
    assert runnable == {"t3000": 3, "n300": 1, "galaxy": 4}
    assert {row["machine"]: row["runnable"] for row in project.json("list", "mine")} == runnable
    ids = [project.sql("vectors", f'SELECT vector_id FROM "{view}"') for view in ("mine.s", "mine.s@n300")]
    assert ids[0] == ids[1]


def test_names_that_look_like_sql_stay_text(project):
    project.write(
        "sweeps/odd.py",
        """
        parameters = {'x"; DROP TABLE suites; --': {'a" b': ["'); DROP TABLE marks; --"]}}
        def mesh_device_fixture(): yield None, ""
        def run(device, **values): return True, ""
        """,
    )
    project("run", "odd", *EMULATOR)
    assert project.results()[0]["params"] == {'a" b': "'); DROP TABLE marks; --"}


@pytest.mark.parametrize("how", [(), ("--sample", 9, "--max-vectors", 1)], ids=["stored", "drawn"])
def test_a_data_file_that_changes_makes_each_suite_that_used_it_stale(project, how):
    """Only the first suite to ask would open the file."""
    project.suite(
        """
        from functools import cache
        skipped = cache(lambda: open("skip.txt").read().split())
        for name in "st":
            Suite(name, dict(a=range(4)), [invalid("skipped", when=lambda a: str(a) in skipped())], run=lambda: None)
        """
    )
    plans = []
    for skipped in ("0", "0", "0 1"):
        project.write("skip.txt", skipped)
        plans.append(project.json("run", "mine", *how, "--dry-run", *EMULATOR)["suites"])
    first, again, edited = plans
    assert first == again
    assert [suite["planned"] for suite in first + edited] == [3, 3, 2, 2]
    assert len({suite["source"] for suite in first} & {suite["source"] for suite in edited}) == 0


def test_a_module_that_has_moved_is_stale_and_keeps_its_source(project):
    sources = []
    for folder in ("a", "b"):
        path = project.write(f"{folder}/mine.py", "from cclsweep import *\n" + COUNTED.format(1, []))
        sources.append(project.json("run", path, "--dry-run", *EMULATOR)["suites"][0]["source"])
        assert project.sql("vectors", "SELECT path FROM suites") == [(str(path),)]
    assert sources[0] == sources[1]


@pytest.mark.parametrize("release", ["c6bbf10", "370f79d"])
def test_reading_an_older_vector_store_leaves_it_as_it_is(project, release):
    path = project.path / "vectors/vectors.db"
    path.parent.mkdir()
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript((REPOSITORY / f"tests/releases/{release}/vectors.sql").read_text())
    before = path.read_bytes()
    with holding(path):
        store = VectorStore(path)
        suites = store.suites()
        assert [sum(chunk.size for chunk in suite.chunks()) for suite in suites] == [suite.total for suite in suites]
        assert (len(suites) > 1, store.usage("mine", "main")) == (True, {})
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])
