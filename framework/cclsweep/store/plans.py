"""A run's plan. It lives in results.db until the run is whole, so that it outlives a kill and takes no memory."""

import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cclsweep import statuses
from cclsweep.store.database import transaction
from cclsweep.store.records import Run
from cclsweep.store.results import ResultStore

_ORDER = "phase, last_run, slice, worker_group, position"
_PAGE = 1000


class Entry(NamedTuple):
    """The first five fields are the order of work."""

    phase: int
    last_run: float
    slice: int
    worker_group: int
    position: int
    module: str
    suite: str
    vector: int


def begin(store: ResultStore, run: Run, entries: Iterable[Entry]) -> None:
    """Store the run and its plan together. Drawing the entries may fill in the run's sizes."""
    with transaction(store.db):
        store.save_run(run)
        store.db.conn.executemany(f"INSERT INTO plan VALUES ({run.id}{', ?' * len(Entry._fields)})", entries)
        store.save_run(run)


def pending(store: ResultStore, run: Run) -> Iterator[tuple[str, str, str]]:
    """The module, suite and id of each planned vector with no verdict, a page at a time so that no read stays open."""
    query = f"""
        SELECT {_ORDER}, module, suite, printf('%016x', vector) FROM plan p
        WHERE run = ? AND ({_ORDER}) > (?, ?, ?, ?, ?) AND NOT EXISTS (
            SELECT 1 FROM results r WHERE r.run = p.run AND vector_id = printf('%016x', vector)
            AND r.module = p.module AND r.suite = p.suite AND status != 'not_run'
        ) ORDER BY {_ORDER} LIMIT {_PAGE}"""
    after = (-1, 0, 0, 0, 0)
    while page := store.db.execute(query, [run.id, *after]).fetchall():
        after = page[-1][:5]
        yield from (row[5:] for row in page)


def reopen(store: ResultStore, run: Run) -> None:
    """What did not run is about to be tried, and the old reasons no longer hold."""
    run.finished, run.stopped = None, ""
    with transaction(store.db):
        store.save_run(run)
        store.db.execute("DELETE FROM results WHERE run = ? AND status = 'not_run'", [run.id])


def finish(store: ResultStore, run: Run, stopped: str) -> None:
    """The plan stays if the run was cut short, for --resume."""
    run.finished, run.stopped = time.time(), stopped
    with transaction(store.db):
        store.save_run(run)
        if stopped in ("", statuses.BUDGET):
            store.db.execute("DELETE FROM plan WHERE run = ?", [run.id])


def is_resumable(store: ResultStore, run: Run) -> bool:
    return bool(store.db.execute("SELECT 1 FROM plan WHERE run = ? LIMIT 1", [run.id]).fetchall())
