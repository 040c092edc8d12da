"""Reads and writes results.db."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

from cclsweep import statuses
from cclsweep.errors import NothingToRun, SweepError, unknown
from cclsweep.statuses import Status
from cclsweep.store.database import explained, open_database, transaction
from cclsweep.store.records import Result, Run
from cclsweep.store.schema import RESULTS

RESULT_COLUMNS = [field.name for field in fields(Result)]
_RUN_COLUMNS = [field.name for field in fields(Run)]
_JSON = {"params", "perf", "attempts", "request", "shard", "parts", "suites", "environment", "versions"}
_RESULT_JSON = [index for index, name in enumerate(RESULT_COLUMNS) if name in _JSON]
_RUN_JSON = [index for index, name in enumerate(_RUN_COLUMNS) if name in _JSON]
_INTO = f"INTO results VALUES ({', '.join('?' * len(RESULT_COLUMNS))})"


def _to_row(record: Result | Run, json_columns: Sequence[int]) -> list[Any]:
    row = list(vars(record).values())
    for index in json_columns:
        row[index] = None if row[index] is None else json.dumps(row[index])
    return row


def _from_row(stored: Sequence[Any], json_columns: Sequence[int]) -> list[Any]:
    row = list(stored)
    for index in json_columns:
        row[index] = None if row[index] is None else json.loads(row[index])
    return row


class ResultStore:
    """With no path, a private store that vanishes when it is closed."""

    def __init__(self, path: Path | None, *, write: bool = False) -> None:
        self.path, self._writing = path, write
        self.db = open_database(path, RESULTS, write=write)
        if write:
            with explained(path):
                # Readers never block a run, and a commit needs no fsync to survive the death of the process.
                self.db.execute("PRAGMA journal_mode = WAL")
                self.db.execute("PRAGMA synchronous = NORMAL")

    def __enter__(self) -> "ResultStore":
        return self

    def __exit__(self, *_: object) -> None:
        if self._writing:
            # Fold the log into the file, so that a copy of it alone is whole. A full disk has been reported already.
            with suppress(sqlite3.OperationalError):
                self.db.execute("PRAGMA busy_timeout = 30000")
                self.db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        self.db.close()

    def freeze(self) -> None:
        """From here on, reads see one moment, so that a report of a live run agrees with itself."""
        self.db.conn.execute("BEGIN")

    def save_run(self, run: Run) -> None:
        """Add it, which gives it its id, or update it."""
        row = _to_row(run, _RUN_JSON)[1:]
        if run.id:
            # Not the pin, which may have been set while the run was going.
            assignments = ", ".join(f"{name} = ?" for name in _RUN_COLUMNS[1:-1])
            self.db.execute(f"UPDATE runs SET {assignments} WHERE id = ?", [*row[:-1], run.id])
        else:
            run.id = self.db.execute(f"INSERT INTO runs VALUES (NULL{', ?' * len(row)})", row).lastrowid or 0

    def put(self, result: Result) -> None:
        """Commit one result, in place of any that its vector has in the run."""
        with self.db.conn:
            self.db.conn.execute(f"INSERT OR REPLACE {_INTO}", _to_row(result, _RESULT_JSON))

    def put_missing(self, results: Iterable[Result]) -> None:
        """Commit together those whose vector has no result in the run yet."""
        with self.db.atomic():
            self.db.conn.executemany(f"INSERT OR IGNORE {_INTO}", (_to_row(result, _RESULT_JSON) for result in results))

    def runs(self) -> list[Run]:
        """Oldest first."""
        return [Run(*_from_row(row, _RUN_JSON)) for row in self.db.execute("SELECT * FROM runs ORDER BY started, id")]

    def nights(self) -> list[Run]:
        """The runs that trends and baselines are made of: no single cases, and no shard that has been merged."""
        runs = self.runs()
        merged = {part["uid"] for run in runs for part in run.parts.values()}
        return [run for run in runs if run.kind == "run" and run.uid not in merged]

    def run(self, name: str | None = None) -> Run:
        """By number, by pin, or the latest. A single case is the latest only while there is nothing else."""
        runs = self.runs()
        if not runs:
            raise NothingToRun(f"there are no runs in {self.path} yet. Start one with `sweep run --suite smoke`.")
        if name in (None, "latest"):
            sweeps = [*self.nights(), *(run for run in runs if run.kind == "fuzz")]
            return max(sweeps or runs, key=lambda run: (run.started, run.id))
        by_name = {run.pin: run for run in runs if run.pin} | {str(run.id): run for run in reversed(runs)}
        if name not in by_name:
            raise SweepError(unknown("run", str(name), by_name))
        return by_name[name]

    def results(self, run: int, only: Sequence[str] = (), where: str = "1", *values: object) -> Iterator[Result]:
        """In the order they came; with `only`, just those statuses. `where` is our SQL, never a user's."""
        if only:
            where += f" AND status IN ({', '.join('?' * len(only))})"
        query = f"SELECT * FROM results WHERE run = ? AND {where} ORDER BY rowid"
        return (Result(*_from_row(row, _RESULT_JSON)) for row in self.db.execute(query, [run, *values, *only]))

    def counts(self, run: Run) -> dict[str, int]:
        """They add up to the plan: a vector with no row has not run."""
        found = dict(self.db.execute("SELECT status, count(*) FROM results WHERE run = ? GROUP BY 1", [run.id]))
        found[Status.NOT_RUN] = found.get(Status.NOT_RUN, 0) + max(0, run.planned - sum(found.values()))
        return {status: found[status] for status in statuses.ALL if found.get(status)}

    def history(self, prefix: str) -> list[Result]:
        """Every result of the vectors whose id starts so, oldest first."""
        query = """SELECT * FROM results WHERE run IN (SELECT id FROM runs) AND vector_id BETWEEN ? AND ?
                   ORDER BY started"""
        rows = self.db.execute(query, [prefix, prefix + "g"])
        return [Result(*_from_row(row, _RESULT_JSON)) for row in rows]

    def pin(self, run: Run, name: str | None) -> None:
        with transaction(self.db):
            self.db.execute("UPDATE runs SET pin = NULL WHERE pin = ?", [name])
            self.db.execute("UPDATE runs SET pin = ? WHERE id = ?", [name, run.id])
