"""This module bounds history. When each vector last had its turn is kept apart, and outlasts its run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from cclsweep.store.database import transaction
from cclsweep.store.ledger import gap_in
from cclsweep.store.nights import History
from cclsweep.store.records import Run, RunKind
from cclsweep.store.results import ResultStore, among, claiming


def prune(store: ResultStore, keep: int, *, dry_run: bool = False) -> list[Run]:
    """Removes old nights whole, and returns their runs. A night that is pinned, or still being run, is kept."""
    removed: list[Run] = []
    for runs in _old_nights(History(store), keep):
        with ExitStack() as stack:
            if all(stack.enter_context(claiming(store, run)) for run in runs) and (dry_run or _remove(store, runs)):
                removed += runs
    return sorted(removed, key=lambda run: run.id)


def _old_nights(history: History, keep: int) -> Iterator[list[Run]]:
    """Yields all but the latest of each series, so that a day of mock runs or of tries evicts no hardware night."""
    series: dict[object, list[tuple[int, list[Run]]]] = defaultdict(list)
    for runs in history.by_night.values():
        night = history.night_of(runs[0])
        if not night.pin:
            is_night = any(run.kind is RunKind.SWEEP for run in runs)
            series[frozenset(night.places), is_night].append((night.sequence, runs))
    for members in series.values():
        members.sort(key=lambda member: member[0])
        # Nights that one merge brought are judged together, so they go together.
        yield from (runs for sequence, runs in members[:-keep] if sequence < members[-1][0])


def _remove(store: ResultStore, runs: Sequence[Run]) -> bool:
    """Removes a night's runs, unless it has been pinned, resumed or added to since they were read."""
    with transaction(store.db):
        now = store.db.execute("SELECT id, sequence, pin FROM runs WHERE night = ?", [runs[0].night]).fetchall()
        if set(now) != {(run.id, run.sequence, None) for run in runs}:
            return False
        for run in runs:
            row = [run.uid, run.night, not gap_in(run, store.counts(run))]
            store.db.execute("INSERT OR REPLACE INTO pruned_runs VALUES (?, ?, ?)", row)
        store.db.execute(f"DELETE FROM results WHERE run IN {among(runs)}")
        store.db.execute(f"DELETE FROM runs WHERE id IN {among(runs)}")
        in_use = "SELECT json_extract(value, '$.inventory') FROM runs, json_each(runs.suites)"
        theirs = [suite["inventory"] for run in runs for suite in run.suites]
        store.db.conn.executemany(f"DELETE FROM inventories WHERE key = ? AND key NOT IN ({in_use})", zip(theirs))
    return True


def pruned_whole(store: ResultStore) -> set[str]:
    """Returns the uids of the pruned runs that can hold nothing new. A merge must not bring them back as tonight's."""
    return {uid for (uid,) in store.db.execute("SELECT uid FROM pruned_runs WHERE whole")}
