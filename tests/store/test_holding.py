"""No other command changes a suite that a process has read, for as long as that process holds the vector store."""

import sqlite3
import sys
import time

import pytest

from cclsweep.loading.generation import Expander
from cclsweep.space.values import id_to_text
from cclsweep.store.database import Root
from cclsweep.store.vectors import VectorStore, holding
from cclsweep.targets.catalog import EMULATOR as EMULATOR_TARGET
from cclsweep.targets.testbed import Testbed
from support import EMULATOR, wait_until

SUITE = 'Suite("{name}", dict(a=range({size})), [invalid("{reason}", when=lambda a: a % 2)], run=lambda: None)'
DRAW = ("run", "mine", "--sample", 3, "--dry-run", *EMULATOR)


def declare(project, size=4, reason="odd", name="s"):
    project.suite(SUITE.format(name=name, size=size, reason=reason))


def path_of(project):
    return Root(project.path).vectors


def vectors_of(suite):
    ids = [id_to_text(number) for chunk in suite.chunks() for number in chunk.ids.tolist()]
    return [(vector.id, vector.values, vector.mark.reason) for text in ids for vector in suite.find(text)]


def versions_kept(project):
    """Returns how many suites there are, by each table that holds a part of them."""
    tables = "SELECT count(*) FROM sqlite_master WHERE type = 'table' AND name GLOB 'vectors_*'"
    others = [f"SELECT count(DISTINCT suite) FROM {table}" for table in ("marks", "axis_values")]
    return {project.sql("vectors", query)[0][0] for query in (tables, "SELECT count(*) FROM suites", *others)}


@pytest.mark.parametrize(
    ("size", "edit", "command"),
    [
        (4, {"size": 9, "reason": "other"}, ("generate", "mine")),
        (4, {"name": "renamed", "reason": "other"}, ("generate", "mine")),
        (4, {"reason": "other"}, (*DRAW, "--max-vectors", 2, "--seed", 1)),
        (10**12, {"size": 10**12}, (*DRAW, "--seed", 1)),
        (10**12, {"size": 10**11, "reason": "other"}, DRAW),
    ],
    ids=["replaced", "removed", "drawn from", "given more draws", "its draws dropped"],
)
def test_a_held_suite_keeps_its_rows_values_and_marks(project, size, edit, command):
    declare(project, size)
    project(*DRAW)
    with holding(path_of(project)):
        before = vectors_of(*VectorStore(path_of(project)).suites())
        (unread,) = VectorStore(path_of(project)).suites()
        declare(project, **edit)
        project(*command)
        assert (vectors_of(unread), unread.total) == (before, len(before))
        (current,) = VectorStore(path_of(project)).suites()
        assert vectors_of(current) != before
        assert project.sql("vectors", f'SELECT count(*) FROM "{current.label}"') == [(current.total,)]
    assert versions_kept(project) == {1}


def test_with_no_hold_nothing_piles_up(project):
    for size in (4, 5, 6):
        declare(project, size)
        project("generate", "mine")
        assert versions_kept(project) == {1}


def test_the_last_hold_clears_up_and_a_killed_one_is_made_up_for(project):
    declare(project)
    project("generate", "mine")
    program = """if True:
        import pathlib, time
        from cclsweep.store.vectors import holding
        with holding(pathlib.Path("vectors/vectors.db")):
            open("held", "w").close()
            time.sleep(99)"""
    holder = project.start("-c", program, program=sys.executable)
    wait_until((project.path / "held").exists)
    with holding(path_of(project)):
        declare(project, 5)
        project("generate", "mine")
    assert versions_kept(project) == {2}
    holder.kill()
    holder.wait()
    assert "(unchanged)" in project("generate", "mine").stdout
    assert versions_kept(project) == {1}


@pytest.mark.parametrize("is_fresh", [False, True])
def test_generate_returns_its_own_suite_though_another_command_replaces_it_at_once(project, monkeypatch, is_fresh):
    declare(project)
    if is_fresh:
        project("generate", "mine")
    update = Expander._update

    def update_and_be_overtaken(*arguments):
        report = update(*arguments)
        declare(project, 9, "other")
        project("generate", "mine")
        return report

    monkeypatch.setattr(Expander, "_update", update_and_be_overtaken)
    expander = Expander(Root(project.path), Testbed(EMULATOR_TARGET), quiet=True)
    ((suite, change),) = expander.generate(["mine"])
    assert (suite.total, suite.reasons(), change) == (4, {"odd": 2}, None if is_fresh else (4, 0))
    assert versions_kept(project) == {1}


class Slow(int):
    pass


def test_two_readers_of_one_suite_each_get_all_its_rows(project, monkeypatch):
    declare(project, size=200)
    project("generate", "mine")
    monkeypatch.setattr("cclsweep.store.vectors._CHUNK_ROWS", 4)
    (suite,) = VectorStore(path_of(project)).suites()
    alone = [ids.tolist() for ids, _ in suite.ids_and_marks()]
    # A pause between a statement's parameters and its first step, in which the other reader comes in.
    sqlite3.register_adapter(Slow, lambda number: time.sleep(0.002) or int(number))
    pages = type(suite)._pages
    monkeypatch.setattr(type(suite), "_pages", lambda *given: ((sql, [a, Slow(b)]) for sql, (a, b) in pages(*given)))
    together = zip(suite.ids_and_marks(), suite.ids_and_marks(), strict=True)
    assert [(one.tolist(), other.tolist()) for (one, _), (other, _) in together] == list(zip(alone, alone, strict=True))
