"""This module reads and writes the runs and results of results.db.

A claim shows that a process is working on a run. The kernel drops it when that process ends, however it does.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cclsweep import statuses
from cclsweep.errors import SweepError
from cclsweep.statuses import Status
from cclsweep.store.database import explained, open_copy, open_database, transaction, vouch_for
from cclsweep.store.records import Result, Run
from cclsweep.store.schema import RESULTS

RESULT_COLUMNS = [field.name for field in fields(Result)]
_RUN_COLUMNS = [field.name for field in fields(Run)]
_JSON = {
    *("params", "perf", "attempts", "known", "ran_as", "after", "point"),
    *("request", "shard", "parts", "suites", "environment", "versions", "put_off"),
}
_RESULT_JSON = [index for index, name in enumerate(RESULT_COLUMNS) if name in _JSON]
_RUN_JSON = [index for index, name in enumerate(_RUN_COLUMNS) if name in _JSON]
_RUN_JSON_BUT_SUITES = [index for index in _RUN_JSON if _RUN_COLUMNS[index] != "suites"]
_INTO = f"INTO results VALUES ({', '.join('?' * len(RESULT_COLUMNS))})"
# A pin or a merge may change these while the run is going, so saving the run leaves them alone.
_SET_APART = ("id", "pin", "night", "sequence")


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


def among(runs: Iterable[Run]) -> str:
    """Returns the ids of some runs as an SQL list."""
    return f"({', '.join(str(run.id) for run in runs)})"


def one_of(wanted: Iterable[Status]) -> str:
    """Returns some statuses as an SQL list."""
    return f"""({", ".join(f"'{Status(status)}'" for status in wanted)})"""


class ResultStore:
    """A result store is one results.db. With no path it is private, and vanishes when it is closed."""

    def __init__(self, path: Path | None, *, write: bool = False, copy: bool = False) -> None:
        self.path, self.is_writable = path, write
        # A run's counts are most of its row, and one command reads all the runs several times.
        self._parsed_suites = cache(json.loads)
        self.db = open_copy(path, RESULTS) if path and copy else open_database(path, RESULTS, write=write)
        if write:
            with explained(path):
                # Readers never block a run, and a commit needs no fsync to survive the death of the process.
                self.db.execute("PRAGMA journal_mode = WAL")
                self.db.execute("PRAGMA synchronous = NORMAL")

    def __enter__(self) -> "ResultStore":
        return self

    def __exit__(self, _kind: object, error: object, _traceback: object) -> None:
        if self.is_writable:
            # Fold the log into the file, so that a copy of it alone is whole. A full disk has been reported already.
            with suppress(sqlite3.OperationalError):
                self.db.execute("PRAGMA busy_timeout = 30000")
                self.db.execute("PRAGMA main.wal_checkpoint(TRUNCATE)").fetchall()
        self.db.close()
        if self.is_writable and self.path and not isinstance(error, (sqlite3.Error, SweepError)):
            vouch_for(self.path)

    def freeze(self) -> None:
        """Makes later reads see one moment, so that a report of a live run agrees with itself."""
        self.db.conn.execute("BEGIN")

    def save_run(self, run: Run) -> None:
        """Adds a run, which gives it its id, or updates it."""
        row = dict(zip(_RUN_COLUMNS, _to_row(run, _RUN_JSON), strict=True))
        if run.id:
            assignments = ", ".join(f"{name} = :{name}" for name in _RUN_COLUMNS if name not in _SET_APART)
            self.db.execute(f"UPDATE runs SET {assignments} WHERE id = :id", row)
        else:
            insert = f"INSERT INTO runs VALUES (NULL, {', '.join(f':{name}' for name in _RUN_COLUMNS[1:])})"
            run.id = self.db.execute(insert, row).lastrowid or 0

    def make_latest(self, runs: Sequence[Run]) -> None:
        """Puts some runs after all the others, and level with each other."""
        (sequence,) = self.db.execute("SELECT coalesce(max(sequence), 0) + 1 FROM runs").fetchone()
        self.db.execute(f"UPDATE runs SET sequence = ? WHERE id IN {among(runs)}", [sequence])
        for run in runs:
            run.sequence = sequence

    def move_to_night(self, run: Run, night: str) -> None:
        """Makes a stored run part of a night."""
        run.night = night
        self.db.execute("UPDATE runs SET night = ? WHERE id = ?", [night, run.id])

    def pin(self, runs: Sequence[Run], name: str | None) -> None:
        """Gives the name to the last of the runs, and takes it from any other. With None, it unpins them all."""
        with transaction(self.db):
            self.db.execute(f"UPDATE runs SET pin = NULL WHERE pin = ? OR id IN {among(() if name else runs)}", [name])
            self.db.execute("UPDATE runs SET pin = ? WHERE id = ?", [name, runs[-1].id])

    def put(self, result: Result) -> None:
        """Commits one result, in place of any that its vector has in the run."""
        with self.db.conn:
            self.db.conn.execute(f"INSERT OR REPLACE {_INTO}", _to_row(result, _RESULT_JSON))

    def put_all(self, results: Iterable[Result], *, replacing: bool = False) -> None:
        """Commits results together. One whose vector has a result in the run already is skipped, unless `replacing`."""
        with self.db.atomic():
            rows = (_to_row(result, _RESULT_JSON) for result in results)
            self.db.conn.executemany(f"INSERT OR {'REPLACE' if replacing else 'IGNORE'} {_INTO}", rows)

    def runs(self) -> list[Run]:
        """Returns every run, in the order of their numbers."""
        runs = [Run(*_from_row(row, _RUN_JSON_BUT_SUITES)) for row in self.db.execute("SELECT * FROM runs ORDER BY id")]
        for run in runs:
            run.suites = list(self._parsed_suites(str(run.suites)))
        return runs

    def select(self, condition: str, *values: object, order: str = "run, rowid") -> Iterator[Result]:
        """Returns the results that meet a condition. It is SQL, so only this package may write one."""
        rows = self.db.execute(f"SELECT * FROM results WHERE {condition} ORDER BY {order}", values)
        return map(self.as_result, rows)

    @staticmethod
    def as_result(row: Sequence[Any]) -> Result:
        """Returns a whole row of `results` as a record."""
        return Result(*_from_row(row, _RESULT_JSON))

    def results(self, runs: Sequence[Run], only: Sequence[Status] = ()) -> Iterator[Result]:
        """Returns the results of some runs in the order they came: all of them, or those with certain statuses."""
        return self.select(f"run IN {among(runs)}" + (f" AND status IN {one_of(only)}" if only else ""))

    def result(self, run: Run, module: str, suite: str, vector_id: str) -> Result | None:
        """Returns one vector's result in a run, if it has one."""
        key = "run = ? AND module = ? AND suite = ? AND vector_id = ?"
        return next(iter(list(self.select(key, run.id, module, suite, vector_id))), None)

    def counts(self, run: Run) -> dict[Status, int]:
        """Returns the number of vectors with each status. They add up to the plan: one with no row has not run."""
        found = dict(self.db.execute("SELECT status, count(*) FROM results WHERE run = ? GROUP BY 1", [run.id]))
        found[Status.NOT_RUN] = found.get(Status.NOT_RUN, 0) + max(0, run.planned - sum(found.values()))
        return {status: found[status] for status in statuses.ALL if found.get(status)}

    def counts_by_suite(self, run: Run) -> dict[tuple[str, str], int]:
        """Returns the number of results that a run has for each module and suite."""
        rows = self.db.execute("SELECT module, suite, count(*) FROM results WHERE run = ? GROUP BY 1, 2", [run.id])
        return {(module, suite): number for module, suite, number in rows}

    def history(self, prefix: str) -> list[Result]:
        """Returns every result of the vectors whose id starts so, oldest first."""
        # Naming the runs lets SQLite use the index, which starts with the run.
        return list(self.select("run IN (SELECT id FROM runs) AND vector_id BETWEEN ? AND ?", prefix, prefix + "g"))


@contextmanager
def claiming(store: ResultStore, run: Run) -> Iterator[bool]:
    """Holds a run for the length of a block. It gives False, and holds nothing, if another process has the run."""
    assert store.path is not None
    path = store.path.with_name(f".{run.uid}.lock")
    lock = FileLock(path, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        yield False
        return
    try:
        yield True
    finally:
        path.unlink(missing_ok=True)
        lock.release()
