"""results.db: its runs and their results, read and written as records.

Each result is committed as it comes. The file is in WAL mode, so a reader never blocks a run.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields, is_dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, get_args, get_origin

import msgspec
from filelock import FileLock, Timeout

from cclsweep import statuses
from cclsweep.cases.built import Built
from cclsweep.errors import SweepError
from cclsweep.options import Selection, Settings
from cclsweep.statuses import Status
from cclsweep.store.builds import SET_KEY, KernelSets
from cclsweep.store.database import explained, open_copy, open_database, transaction, vouch_for
from cclsweep.store.masking import Mask
from cclsweep.store.records import Key, Result, Run
from cclsweep.store.schema import RESULTS

# The cells of a table's row, as sqlite3 gives them.
Row = Sequence[Any]

RESULT_COLUMNS = [field.name for field in fields(Result)]
_RUN_COLUMNS = [field.name for field in fields(Run)]
_INTO_RESULTS = f"INTO results VALUES ({', '.join('?' * len(RESULT_COLUMNS))})"
# A pin or a merge may change these while the run is going, so saving the run leaves them alone.
_SET_APART = ("id", "pin", "night", "sequence")
_KEPT_RUNS = "SELECT id FROM runs WHERE NOT is_pruned"
# How long to wait for readers, who keep the log from being folded into the file.
_FOLD_SECONDS = 30


def _is_json(annotation: object) -> bool:
    """Returns whether a field of some type is stored as JSON: a list, a dict or a record, or else None."""
    kind = get_origin(annotation) or annotation
    if isinstance(kind, type) and (issubclass(kind, (list, dict)) or is_dataclass(kind)):
        return True
    return any(map(_is_json, get_args(annotation)))


_BUILT = RESULT_COLUMNS.index("built")
_RESULT_JSON = [place for place, field in enumerate(fields(Result)) if _is_json(field.type) and place != _BUILT]
_RUN_JSON = [place for place, field in enumerate(fields(Run)) if _is_json(field.type)]


def _to_row(record: Result | Run, json_columns: Sequence[int]) -> list[object]:
    row = list(vars(record).values())
    for place in json_columns:
        if row[place] is not None:
            row[place] = json.dumps(row[place], default=vars)
    return row


def among(runs: Iterable[Run]) -> str:
    """Returns the ids of some runs as an SQL list."""
    return f"({', '.join(str(run.id) for run in runs)})"


def one_of(wanted: Iterable[Status]) -> str:
    """Returns some statuses as an SQL list."""
    quoted = [f"'{Status(status)}'" for status in wanted]
    return f"({', '.join(quoted)})"


class ResultStore:
    """One results.db. With no path it is private, and vanishes when it is closed."""

    def __init__(self, path: Path | None, *, write: bool = False, copy: bool = False) -> None:
        self.path = path
        self.is_writable = write
        # A run's counts are most of its row, and one command reads all the runs several times.
        self._parse = cache(json.loads)
        if path and copy:
            self.db = open_copy(path, RESULTS)
        else:
            self.db = open_database(path, RESULTS, write=write)
        self.kernel_sets = KernelSets(self.db)
        if write:
            with explained(path):
                self.db.execute("PRAGMA journal_mode = WAL")
                # A commit needs no fsync to survive the death of the process.
                self.db.execute("PRAGMA synchronous = NORMAL")

    def __enter__(self) -> "ResultStore":
        return self

    def __exit__(self, _kind: object, error: object, _traceback: object) -> None:
        if self.is_writable:
            # A full disk has been reported already.
            with suppress(sqlite3.OperationalError):
                self.fold_log()
        self.db.close()
        if self.is_writable and self.path and not isinstance(error, (sqlite3.Error, SweepError)):
            vouch_for(self.path)

    @cached_property
    def mask(self) -> Mask:
        """What all text passes through before it is stored here."""
        return Mask(self.path.parents[1] if self.path else None)

    def fold_log(self) -> None:
        """Moves what has been committed from the log into the file and onto the disk, so that a copy of it is whole."""
        (patience,) = self.db.execute("PRAGMA busy_timeout").fetchone()
        self.db.execute(f"PRAGMA busy_timeout = {_FOLD_SECONDS * 1000}")
        self.db.execute("PRAGMA main.wal_checkpoint(TRUNCATE)").fetchall()
        self.db.execute(f"PRAGMA busy_timeout = {patience}")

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
            values = ", ".join(f":{name}" for name in _RUN_COLUMNS[1:])
            run.id = self.db.execute(f"INSERT INTO runs VALUES (NULL, {values})", row).lastrowid or 0

    def forget_run(self, run: Run) -> None:
        """Removes a run that has no results. If it was the last to be added, the next run gets its number."""
        self.db.execute("DELETE FROM runs WHERE id = ?", [run.id])
        self.db.execute("UPDATE sqlite_sequence SET seq = seq - 1 WHERE name = 'runs' AND seq = ?", [run.id])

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
            if name is None:
                self.db.execute(f"UPDATE runs SET pin = NULL WHERE id IN {among(runs)}")
            else:
                self.db.execute("UPDATE runs SET pin = NULL WHERE pin = ?", [name])
                self.db.execute("UPDATE runs SET pin = ? WHERE id = ?", [name, runs[-1].id])

    def put(self, result: Result) -> None:
        """Commits one result, in place of any that its vector has in the run."""
        with self.db.conn:
            self.db.conn.execute(f"INSERT OR REPLACE {_INTO_RESULTS}", self._row_of(result))

    def put_all(self, results: Iterable[Result], *, replacing: bool = False) -> None:
        """Commits results together. One whose vector has a result in the run already is skipped, unless `replacing`."""
        conflict = "REPLACE" if replacing else "IGNORE"
        with self.db.atomic():
            self.db.conn.executemany(f"INSERT OR {conflict} {_INTO_RESULTS}", map(self._row_of, results))

    def _row_of(self, result: Result) -> list[object]:
        row = _to_row(result, _RESULT_JSON)
        if result.built:
            row[_BUILT] = self.kernel_sets.to_cell(result.built)
        return row

    def runs(self, *, with_pruned: bool = False) -> list[Run]:
        """Returns the runs, in the order of their numbers."""
        rows = self.db.execute("SELECT * FROM runs WHERE ? OR NOT is_pruned ORDER BY id", [with_pruned])
        return [self._as_run(row) for row in rows]

    def _as_run(self, row: Row) -> Run:
        cells = dict(zip(_RUN_COLUMNS, row, strict=True))
        for name in (_RUN_COLUMNS[place] for place in _RUN_JSON):
            # Each run gets a container of its own, since the parsed one is shared.
            cells[name] = self._parse(cells[name]).copy()
        # An option that is newer than the run has its default.
        cells["selection"] = msgspec.convert(cells["selection"], Selection)
        cells["settings"] = msgspec.convert(cells["settings"], Settings)
        return Run(**cells)

    def select(self, condition: str, *values: object, order: str = "run, rowid") -> Iterator[Result]:
        """Returns the results that meet a condition. It is SQL, so only this package may write one."""
        rows = self.db.execute(f"SELECT * FROM results WHERE {condition} ORDER BY {order}", values)
        return map(self.as_result, rows)

    def as_result(self, row: Row) -> Result:
        """Returns a whole row of `results` as a record."""
        cells = list(row)
        for place in _RESULT_JSON:
            if cells[place] is not None:
                cells[place] = json.loads(cells[place])
        if cells[_BUILT] is not None:
            cells[_BUILT] = self.kernel_sets.from_cell(cells[_BUILT])
        return Result(*cells)

    def results(self, runs: Sequence[Run], only: Sequence[Status] = ()) -> Iterator[Result]:
        """Returns the results of some runs in the order they came: all of them, or those with certain statuses."""
        condition = f"run IN {among(runs)}"
        if only:
            condition += f" AND status IN {one_of(only)}"
        return self.select(condition)

    def result(self, run: Run, module: str, suite: str, vector_id: str) -> Result | None:
        """Returns one vector's result in a run, if it has one."""
        key = "run = ? AND module = ? AND suite = ? AND vector_id = ?"
        found = list(self.select(key, run.id, module, suite, vector_id))
        return found[0] if found else None

    def last_under_marks(self, runs: Sequence[Run], module: str, suite: str, vector_id: str) -> Result | None:
        """Returns a vector's latest judged result in some runs, passing over the failures that no mark describes.

        Another suite's result is taken only if its own has none, as after a renaming.
        """
        is_telling = f"(status IN {one_of(statuses.GOOD)} OR marks IS NOT NULL)"
        condition = f"run IN {among(runs)} AND vector_id = ? AND module = ? AND {is_telling}"
        best_first = "suite = ? DESC, (SELECT sequence FROM runs WHERE id = run) DESC, run DESC LIMIT 1"
        found = list(self.select(condition, vector_id, module, suite, order=best_first))
        return found[0] if found else None

    def counts(self, run: Run) -> dict[Status, int]:
        """Returns the number of vectors with each status. They add up to the plan: one with no row has not run."""
        found = dict(self.db.execute("SELECT status, count(*) FROM results WHERE run = ? GROUP BY 1", [run.id]))
        without_row = max(0, run.planned - sum(found.values()))
        found[Status.NOT_RUN] = found.get(Status.NOT_RUN, 0) + without_row
        return {status: found[status] for status in statuses.ALL if found.get(status)}

    def counts_by_suite(self, runs: Sequence[Run], only: Sequence[Status] = statuses.ALL) -> dict[tuple[str, str], int]:
        """Returns the number of results that some runs have for each module and suite, with certain statuses."""
        query = f"""SELECT module, suite, count(*) FROM results
                    WHERE run IN {among(runs)} AND status IN {one_of(only)} GROUP BY 1, 2"""
        return {(module, suite): number for module, suite, number in self.db.execute(query)}

    def files_used(self, runs: Sequence[Run]) -> dict[str, set[str]]:
        """Returns each file that the functions of some runs used, with the hash of each version of it."""
        versions: dict[str, set[str]] = {}
        query = f"SELECT files FROM results WHERE run IN {among(runs)} AND files IS NOT NULL"
        for (files,) in self.db.execute(query):
            for path, digest in json.loads(files):
                versions.setdefault(path, set()).add(digest)
        return versions

    def sets_built(self, runs: Sequence[Run], only: Sequence[Status]) -> list[Built]:
        """Returns each set of kernels that some runs' vectors with certain statuses built."""
        query = f"""SELECT DISTINCT {SET_KEY} FROM results
                    WHERE run IN {among(runs)} AND status IN {one_of(only)} AND built IS NOT NULL"""
        return [self.kernel_sets.get(key) for (key,) in self.db.execute(query).fetchall()]

    def parts_built(self, runs: Sequence[Run], only: Sequence[Status]) -> set[str]:
        """Returns the kernels, factories and functions of some runs' vectors with certain statuses."""
        return {part for built in self.sets_built(runs, only) for part in built.parts}

    def files_compiled(self, runs: Sequence[Run], only: Sequence[Status]) -> set[str]:
        """Returns the changed files that the compiler read for some runs' vectors with certain statuses."""
        query = f"""SELECT DISTINCT value FROM results, json_each(built, '$.compiled')
                    WHERE run IN {among(runs)} AND status IN {one_of(only)} AND built IS NOT NULL"""
        return {file for (file,) in self.db.execute(query)}

    def built_by(self, run: Run) -> Iterator[tuple[Key, Built]]:
        """Yields each vector of a run that built anything, with what that was."""
        query = "SELECT module, suite, vector_id, built FROM results WHERE run = ? AND built IS NOT NULL"
        for module, suite, vector_id, cell in self.db.execute(query, [run.id]):
            yield (module, suite, vector_id), self.kernel_sets.from_cell(cell)

    def first_not_run(self, run: Run) -> Result | None:
        """Returns the first of a run's results that is `not_run`, if it has one."""
        found = list(self.select("run = ? AND status = ?", run.id, Status.NOT_RUN, order="rowid LIMIT 1"))
        return found[0] if found else None

    def forget_not_run(self, run: Run) -> None:
        """Removes the rows of a run's vectors that did not run."""
        self.db.execute("DELETE FROM results WHERE run = ? AND status = ?", [run.id, Status.NOT_RUN])

    def history(self, prefix: str) -> list[Result]:
        """Returns every result of the vectors whose id starts so, oldest first."""
        # Naming the runs lets SQLite use the index, which starts with the run.
        return list(self.select(f"run IN ({_KEPT_RUNS}) AND vector_id BETWEEN ? AND ?", prefix, prefix + "g"))


@contextmanager
def claiming(store: ResultStore, run: Run) -> Iterator[bool]:
    """Shows for the length of a block that this process is working on a run. It gives False if another one is.

    The kernel drops the claim when the process ends, however it does.
    """
    if store.path is None:
        yield True
        return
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
