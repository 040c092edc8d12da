"""The formats of vectors.db, as the steps that lead from an empty file to the latest one.

A new file takes every step, and an older one those that it lacks. A released step is never edited or renamed. To change
the format, add a step. Besides the tables that are made here, each suite has one of its own, `vectors_N`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from cclsweep.store.database import Format

if TYPE_CHECKING:
    from sqlite_utils import Database


def create_vector_store(db: Database) -> None:
    _create(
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
    _create(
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
    _create(
        db,
        """
        ALTER TABLE suites ADD COLUMN is_retired INTEGER NOT NULL DEFAULT 0;
        ALTER TABLE suites ADD COLUMN data_files TEXT NOT NULL DEFAULT '[]';
        ALTER TABLE suites ADD COLUMN data_digest TEXT NOT NULL DEFAULT ''
        """,
    )


def _create(db: Database, statements: str) -> None:
    # Not executescript, which would commit the transaction that makes a migration atomic.
    for statement in statements.split(";"):
        db.execute(statement)


VECTORS = Format(
    "vector store",
    int.from_bytes(b"CCLv", "big"),
    "cclsweep.vectors",
    (create_vector_store, add_usage_and_draws, add_retirement_and_data_files),
)
