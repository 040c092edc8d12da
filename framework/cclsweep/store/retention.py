"""Bounds history, and remembers when each vector last had its turn even after its run is pruned."""

from collections import defaultdict
from collections.abc import Iterator

from cclsweep.store.database import transaction
from cclsweep.store.records import Run
from cclsweep.store.results import ResultStore

_TURNS = """SELECT runs.target, machine, module, vector_id, runs.started, status, duration_s
            FROM runs JOIN results ON results.run = runs.id WHERE status != 'not_run' AND kind = 'run'"""


def last_turns(store: ResultStore, target: str, machine: str, module: str) -> Iterator[tuple[str, float, str, float]]:
    """For each vector that has run: its id, when its latest run began, and its status and duration there."""
    query = f"""SELECT vector_id, max(started), status, duration_s FROM ({_TURNS} UNION ALL SELECT * FROM pruned_turns)
                WHERE target = ? AND machine = ? AND module = ? GROUP BY vector_id"""
    return store.db.execute(query, [target, machine, module])


def prunable(store: ResultStore, keep: int) -> list[Run]:
    """All but the pinned and the latest `keep` of each kind, so that a day of mock runs evicts no hardware night."""
    nights = {run.id for run in store.nights()}
    series: dict[object, list[Run]] = defaultdict(list)
    for run in store.runs():
        if not run.pin:
            series[run.target, run.machine, run.id in nights].append(run)
    return [run for runs in series.values() for run in runs[:-keep]]


def prune(store: ResultStore, runs: list[Run]) -> None:
    remember = f"""INSERT INTO pruned_turns {_TURNS} AND runs.id = ? ON CONFLICT (target, machine, module, vector_id)
                   DO UPDATE SET started = excluded.started, status = excluded.status,
                   duration_s = excluded.duration_s WHERE excluded.started > started"""
    for run in runs:
        with transaction(store.db):
            store.db.execute(remember, [run.id])
            for table, key in (("results", "run"), ("plan", "run"), ("runs", "id")):
                store.db.execute(f"DELETE FROM {table} WHERE {key} = ?", [run.id])
