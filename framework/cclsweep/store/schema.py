"""The formats of both files. A released migration is never edited: add one, and raise the version."""

from sqlite_utils import Database, Migrations

from cclsweep.store.database import Format

_vectors = Migrations("cclsweep.vectors")
_results = Migrations("cclsweep.results")


def _create(db: Database, statements: str) -> None:
    # Not executescript, which would commit the transaction that makes a migration atomic.
    for statement in statements.split(";"):
        db.execute(statement)


@_vectors()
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


@_results()
def create_result_store(db: Database) -> None:
    _create(
        db,
        """
        CREATE TABLE runs (
            id INTEGER PRIMARY KEY AUTOINCREMENT, uid TEXT UNIQUE, kind TEXT, target TEXT, machine TEXT, host TEXT,
            started REAL, finished REAL, stopped TEXT, request TEXT, scope TEXT, plan_key TEXT, shard TEXT,
            parts TEXT, suites TEXT, environment TEXT, environment_hash TEXT, versions TEXT, pin TEXT
        );
        CREATE TABLE results (
            run INTEGER REFERENCES runs (id), module TEXT, suite TEXT, vector_id TEXT, params TEXT, status TEXT,
            message TEXT, signature TEXT, target TEXT, host TEXT, duration_s REAL, perf TEXT, started REAL,
            call TEXT, flag TEXT, worker TEXT, attempts TEXT, UNIQUE (run, vector_id, module, suite)
        );
        CREATE INDEX results_by_status ON results (run, status);
        CREATE TABLE plan (
            run INTEGER, phase INTEGER, last_run REAL, slice INTEGER, worker_group INTEGER, position INTEGER,
            module TEXT, suite TEXT, vector INTEGER, PRIMARY KEY (run, phase, last_run, slice, worker_group, position)
        ) WITHOUT ROWID;
        CREATE TABLE pruned_turns (
            target TEXT, machine TEXT, module TEXT, vector_id TEXT, started REAL, status TEXT, duration_s REAL,
            PRIMARY KEY (target, machine, module, vector_id)
        ) WITHOUT ROWID
        """,
    )


VECTORS = Format("vector store", int.from_bytes(b"CCLv", "big"), _vectors, version=1)
RESULTS = Format("results file", int.from_bytes(b"CCLr", "big"), _results, version=1)
