"""The formats of vectors.db, as the steps that lead from an empty file to the latest one.

A new file takes every step, and an older one those that it lacks. A released step is never edited or renamed. To change
the format, add a step. Besides the tables that are made here, each suite has one of its own, `vectors_N`.
"""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from cclsweep.store.database import Format

if TYPE_CHECKING:
    from sqlite_utils import Database


def create_vector_store(db: Database) -> None:
    run_statements(
        db,
        """
        CREATE TABLE suites (
            number INTEGER PRIMARY KEY AUTOINCREMENT, module TEXT, name TEXT, machine TEXT, kind TEXT, path TEXT,
            fingerprint TEXT, timeout REAL, axes TEXT, dependent TEXT, helpers TEXT, warnings TEXT
        );
        CREATE TABLE axis_values (
            suite INTEGER, axis INTEGER, code INTEGER, value TEXT, readable, PRIMARY KEY (suite, axis, code)
        ) WITHOUT ROWID;
        CREATE TABLE marks (
            suite INTEGER, code INTEGER, kind TEXT, reason TEXT, notes TEXT, vectors INTEGER, PRIMARY KEY (suite, code)
        ) WITHOUT ROWID;
        CREATE TABLE saved_cases (module TEXT, suite TEXT, cases TEXT, PRIMARY KEY (module, suite))
        """,
    )


def add_usage_and_draws(db: Database) -> None:
    """Format 2 keeps a traced model's usage, and suites that are only drawn from. Its marks have longer notes."""
    run_statements(
        db,
        """
        ALTER TABLE suites ADD COLUMN drawn_from TEXT NOT NULL DEFAULT 'null';
        CREATE TABLE usage (
            module TEXT, suite TEXT, vector_id TEXT, calls INTEGER, recorded_ns REAL,
            PRIMARY KEY (module, suite, vector_id)
        ) WITHOUT ROWID
        """,
    )


def add_retirement_and_data_files(db: Database) -> None:
    """Format 3 keeps a replaced suite while a run may be reading it, and lists the data files that a suite read."""
    run_statements(
        db,
        """
        ALTER TABLE suites ADD COLUMN is_retired INTEGER NOT NULL DEFAULT 0;
        ALTER TABLE suites ADD COLUMN data_files TEXT NOT NULL DEFAULT '[]';
        ALTER TABLE suites ADD COLUMN data_digest TEXT NOT NULL DEFAULT ''
        """,
    )
    for suite, code, notes in db.execute("SELECT suite, code, notes FROM marks").fetchall():
        named = json.dumps(named_notes(json.loads(notes)))
        db.execute("UPDATE marks SET notes = ? WHERE suite = ? AND code = ?", [named, suite, code])


def add_traced_machines(db: Database) -> None:
    """Format 4 keeps the machine that an imported trace is from. A suite that was imported before has none."""
    db.execute("ALTER TABLE saved_cases ADD COLUMN traced_on TEXT")


def named_notes(notes: list[list[object]]) -> list[dict[str, object]]:
    """Returns a mark's notes as format 3 has them. Before that each was a list, which could lack its last fields."""
    names = ("kind", "reason", "matching", "targets", "strict", "id", "issue", "ttnn", "seen_in")
    named = [dict(zip(names, note, strict=False)) for note in notes]
    # It was stored as the user gave it.
    return [note | {"strict": bool(note.get("strict", True))} for note in named]


def run_statements(db: Database, statements: str) -> None:
    # Not executescript, which would commit the transaction that makes a migration atomic.
    for statement in statements.split(";"):
        db.execute(statement)


VECTORS = Format(
    "vector store",
    int.from_bytes(b"CCLv", "big"),
    "cclsweep.vectors",
    (create_vector_store, add_usage_and_draws, add_retirement_and_data_files, add_traced_machines),
)
