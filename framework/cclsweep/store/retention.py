"""Pruning, which bounds history, and must not switch a gate off.

Under a budget a vector may run once in many nights. So of a pruned night, the results stay that later ones are still
judged by: a vector's last result if that is a failure or a pass under a mark, and its last time on each host.
Each goes once it has a successor, and a pruned run goes with the last of them. When each vector last ran is kept apart,
in `turns`.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from cclsweep import statuses
from cclsweep.store.database import transaction
from cclsweep.store.ledger import gap_in
from cclsweep.store.nights import History, Night
from cclsweep.store.records import Run, RunKind
from cclsweep.store.results import ResultStore, among, claiming, one_of


def prune(store: ResultStore, keep: int, *, dry_run: bool = False) -> list[Run]:
    """Removes old nights, and returns their runs. A night that is pinned, or still being run, is kept."""
    removed: list[Run] = []
    for night in _old_nights(History(store), keep):
        with ExitStack() as stack:
            is_idle = all(stack.enter_context(claiming(store, run)) for run in night.runs)
            if is_idle and (dry_run or _remove(store, night.runs)):
                removed += night.runs
    if not dry_run:
        with transaction(store.db):
            _thin_out(store)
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
            if night.sequence < nights[-1].sequence and not _is_an_open_gap(night, history):
                yield night


def _is_an_open_gap(night: Night, history: History) -> bool:
    """Returns whether a night has a run that was cut short, and is the last to have had one of its suites."""
    for run in night.runs:
        if run.kind is RunKind.SWEEP and gap_in(run, {}):
            later = [other for other in history.runs if other.sequence > run.sequence and other.place == run.place]
            if run.suite_keys.difference(*(other.suite_keys for other in later if other.kind is RunKind.SWEEP)):
                return True
    return False


def _remove(store: ResultStore, runs: Sequence[Run]) -> bool:
    """Removes a night's runs, unless it has been pinned, resumed or added to since they were read."""
    with transaction(store.db):
        query = "SELECT id, sequence, pin FROM runs WHERE night = ? AND NOT is_pruned"
        now = store.db.execute(query, [runs[0].night]).fetchall()
        if set(now) != {(run.id, run.sequence, None) for run in runs}:
            return False
        for run in runs:
            is_whole = not gap_in(run, store.counts(run))
            store.db.execute("INSERT OR REPLACE INTO pruned_runs VALUES (?, ?, ?)", [run.uid, run.night, is_whole])
        store.db.execute(f"UPDATE runs SET is_pruned = 1 WHERE id IN {among(runs)}")
        in_use = "SELECT json_extract(value, '$.inventory') FROM runs, json_each(runs.suites) WHERE NOT is_pruned"
        keys = [(suite["inventory"],) for run in runs for suite in run.suites]
        store.db.conn.executemany(f"DELETE FROM inventories WHERE key = ? AND key NOT IN ({in_use})", keys)
    return True


def _thin_out(store: ResultStore) -> None:
    """Deletes all of the pruned runs that no later night is judged by."""
    is_judged = f"status IN {one_of(statuses.JUDGED)}"
    is_timed = f"status IN {one_of(statuses.CLEAN)} AND perf IS NOT NULL AND json_extract(settings, '$.samples')"
    gates = f"status IN {one_of(statuses.FAILING)} OR (status != 'xfail' AND marks IS NOT NULL)"
    last_judged = _last_of_each_vector(is_judged, gates)
    last_timed = _last_of_each_vector(is_timed, "1", "results.host")
    pruned = "SELECT id FROM runs WHERE is_pruned"
    store.db.execute(f"DELETE FROM results WHERE run IN ({pruned}) AND rowid NOT IN ({last_judged} UNION {last_timed})")
    store.db.execute("DELETE FROM runs WHERE is_pruned AND NOT EXISTS (SELECT 1 FROM results WHERE run = runs.id)")


def _last_of_each_vector(among_those: str, only_if: str, *apart_by: str) -> str:
    """Returns a query for the rowid of each vector's last result of some kind. Tagged nights have their own."""
    vector = ["runs.target", "machine", "module", "suite", "vector_id", "night LIKE 'tag:%'", *apart_by]
    place = f"row_number() OVER (PARTITION BY {', '.join(vector)} ORDER BY sequence DESC, run DESC)"
    candidates = f"""SELECT results.rowid AS row, {only_if} AS is_wanted, {place} AS place FROM results
                     JOIN runs ON runs.id = run WHERE kind = '{RunKind.SWEEP}' AND {among_those} AND vector_id IN
                     (SELECT vector_id FROM results WHERE run IN (SELECT id FROM runs WHERE is_pruned))"""
    return f"SELECT row FROM ({candidates}) WHERE place = 1 AND is_wanted"


def forget_pruned(store: ResultStore, uid: str) -> None:
    """Deletes what is left of a pruned run, which a merge is about to bring back."""
    of_run = "SELECT id FROM runs WHERE uid = ? AND is_pruned"
    store.db.execute(f"DELETE FROM results WHERE run IN ({of_run})", [uid])
    store.db.execute(f"DELETE FROM runs WHERE id IN ({of_run})", [uid])
