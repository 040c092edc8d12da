"""Pruning, which bounds history. When each vector last ran is kept apart, in `turns`, and outlasts its run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from cclsweep.store.database import transaction
from cclsweep.store.ledger import gap_in
from cclsweep.store.nights import History, Night
from cclsweep.store.records import Run, RunKind
from cclsweep.store.results import ResultStore, among, claiming


def prune(store: ResultStore, keep: int, *, dry_run: bool = False) -> list[Run]:
    """Removes old nights whole, and returns their runs. A night that is pinned, or still being run, is kept."""
    removed: list[Run] = []
    for night in _old_nights(History(store), keep):
        with ExitStack() as stack:
            is_idle = all(stack.enter_context(claiming(store, run)) for run in night.runs)
            if is_idle and (dry_run or _remove(store, night.runs)):
                removed += night.runs
    return sorted(removed, key=lambda run: run.id)


def pruned_whole(store: ResultStore) -> set[str]:
    """Returns the uids of the pruned runs that can hold nothing new. A merge must not bring them back as tonight's."""
    return {uid for (uid,) in store.db.execute("SELECT uid FROM pruned_runs WHERE whole")}


def _old_nights(history: History, keep: int) -> Iterator[Night]:
    """Yields all but the latest of each series, so that a day of mock runs, tries or untagged runs evicts no night."""
    series: dict[object, list[Night]] = defaultdict(list)
    for night in map(Night.of, history.by_night.values()):
        if not night.pin:
            has_a_sweep = any(run.kind is RunKind.SWEEP for run in night.runs)
            series[frozenset(night.places), has_a_sweep, bool(night.tag)].append(night)
    for nights in series.values():
        nights.sort(key=lambda night: night.sequence)
        for night in nights[:-keep]:
            # Nights that one merge brought are judged together, so they go together.
            if night.sequence < nights[-1].sequence:
                yield night


def _remove(store: ResultStore, runs: Sequence[Run]) -> bool:
    """Removes a night's runs, unless it has been pinned, resumed or added to since they were read."""
    with transaction(store.db):
        now = store.db.execute("SELECT id, sequence, pin FROM runs WHERE night = ?", [runs[0].night]).fetchall()
        if set(now) != {(run.id, run.sequence, None) for run in runs}:
            return False
        for run in runs:
            is_whole = not gap_in(run, store.counts(run))
            store.db.execute("INSERT OR REPLACE INTO pruned_runs VALUES (?, ?, ?)", [run.uid, run.night, is_whole])
        store.db.execute(f"DELETE FROM results WHERE run IN {among(runs)}")
        store.db.execute(f"DELETE FROM runs WHERE id IN {among(runs)}")
        in_use = "SELECT json_extract(value, '$.inventory') FROM runs, json_each(runs.suites)"
        keys = [(suite["inventory"],) for run in runs for suite in run.suites]
        store.db.conn.executemany(f"DELETE FROM inventories WHERE key = ? AND key NOT IN ({in_use})", keys)
    return True
