"""Merging: adding other hosts' runs to a store. Every run is copied, and no failure is ever dropped or replaced.

A run is known by its uid, so merging a file twice changes nothing. A run with a tag joins its night by that tag. A
shard with none joins the other shards of its plan. The last nights of each file become the latest, unless they were
here already.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from cclsweep.errors import SweepError
from cclsweep.statuses import Status
from cclsweep.store import inventories
from cclsweep.store.database import transaction
from cclsweep.store.ledger import gap_in, plan_difference
from cclsweep.store.nights import History, Night, are_other_shards
from cclsweep.store.old_marks import unless_it_passed
from cclsweep.store.records import Attempt, Result, Run
from cclsweep.store.results import RESULT_COLUMNS, ResultStore, claiming
from cclsweep.store.retention import forget_pruned, pruned_whole


class Merged(NamedTuple):
    """What a merge did."""

    added: int
    # The latest night of each file, as it now stands here.
    nights: list[Night]


def merge(store: ResultStore, paths: Sequence[Path]) -> Merged:
    """Merges all the files, or none."""
    with ExitStack() as stack:
        sources = [stack.enter_context(_opened(path)) for path in paths]
        with transaction(store.db):
            before = History(store)
            files = [_File(source, store) for source in sources]
            _refuse_mixed_shards(files)
            for file in files:
                file.copy()
            _join_untagged_shards(store, before, files)
            arrived = {run.uid for file in files for run in file.unmerged_last_runs}
            store.make_latest([run for night in _nights_with(History(store), arrived) for run in night.runs])
            _find_new_failures(store, files)
    history = History(store)
    latest = arrived or {run.uid for file in files for run in file.last_runs}
    return Merged(len(history.runs) - len(before.runs), _nights_with(history, latest))


def _opened(path: Path) -> ResultStore:
    if not path.is_file() or not path.stat().st_size:
        raise SweepError(f"{path} is missing or empty. Give the results/results.db of each host. Nothing was merged.")
    return ResultStore(path, copy=True)


def _find_new_failures(store: ResultStore, files: Sequence["_File"]) -> None:
    """Sets each `xfail` that has arrived against the history that is here, apart from what came with it."""
    runs = sorted(store.runs(with_pruned=True), key=lambda run: run.sequence)
    file_of = {run.uid: file for file in files for run in file.unmerged}
    for run in runs:
        if run.uid not in file_of:
            continue
        earlier = [other for other in runs if other.sequence < run.sequence or _is_an_earlier_tag(other, run)]
        earlier = [other for other in earlier if file_of.get(other.uid) is not file_of[run.uid]]
        judged = (unless_it_passed(result, run, store, earlier) for result in store.results([run], [Status.XFAIL]))
        store.put_all([result for result in judged if result.failed], replacing=True)


def _is_an_earlier_tag(other: Run, run: Run) -> bool:
    """Returns whether two runs came in one merge under different tags, of which the other's was given first."""
    has_another_tag = bool(other.tag and run.tag) and other.tag != run.tag
    return has_another_tag and other.sequence == run.sequence and other.id < run.id


def _nights_with(history: History, uids: set[str]) -> list[Night]:
    nights = {run.night: history.night_of(run) for run in history.runs if run.uid in uids}
    return list(nights.values())


class _File:
    """One file of a merge, with what it has that the store lacks."""

    def __init__(self, source: ResultStore, store: ResultStore) -> None:
        self.source = source
        self._store = store
        self._history = History(source)
        here = {run.uid: run for run in store.runs()}
        pruned = pruned_whole(store)
        # The runs that the store lacks, or has fewer results of.
        self.unmerged = [
            run for run in self._history.runs if run.uid not in pruned and self._is_unmerged(run, here.get(run.uid))
        ]
        # The runs of the file's last nights.
        self.last_runs = [run for night in self._last_nights() for run in night.runs]
        self.unmerged_last_runs = [run for run in self.last_runs if run in self.unmerged]
        # The copies that this file added, by the file's own nights, oldest first.
        self.copies_by_night: dict[str, list[Run]] = defaultdict(list)

    def _last_nights(self) -> Iterator[Night]:
        """Yields the file's last night. If that has no tag, it yields too what has not been run again since one had."""
        seen: set[str] = set()
        for night in reversed(self._history.nights):
            scopes = {run.scope for run in night.runs}
            if not seen or not (night.tag or scopes & seen):
                yield night
            if night.tag:
                return
            seen |= scopes

    def _is_unmerged(self, run: Run, here: Run | None) -> bool:
        if here is None:
            return True
        was_unfinished = bool(gap_in(here, self._store.counts(here)))
        if (run.finished, run.stopped) == (here.finished, here.stopped) and not was_unfinished:
            return False
        is_now_whole = was_unfinished and not gap_in(run, self.source.counts(run))
        return is_now_whole or next(self._new_results(run, here), None) is not None

    def copy(self) -> None:
        """Copies the unmerged runs, in the file's own order."""
        here = {run.uid: run for run in self._store.runs()}
        pins = {run.pin for run in here.values()}
        # The file's name for a night may not be ours, if an earlier merge joined it to another.
        nights = {run.night: here[run.uid].night for run in self._history.runs if run.uid in here}
        copies = {}
        self._store.kernel_sets.copy_from(self.source.kernel_sets)
        for run in self.unmerged:
            for suite in run.suites:
                inventories.copy(self.source, self._store, suite["inventory"])
            if run.uid in here:
                self._update(run, here[run.uid])
                continue
            pin = None if run.pin in pins else run.pin
            copies[run.uid] = replace(run, id=0, pin=pin, night=nights.get(run.night, run.night), sequence=0)
            self._add(run, copies[run.uid])
        of_nights = {run.uid for night in self._history.nights for run in night.runs}
        for run in sorted(self.unmerged, key=lambda run: run.sequence):
            if run.uid not in copies:
                continue
            self.copies_by_night[run.night].append(copies[run.uid])
            # With no run of a last night to follow them, older nights would be taken for the latest.
            if self.unmerged_last_runs or run.uid not in of_nights:
                self._store.make_latest([copies[run.uid]])

    def _add(self, run: Run, copy: Run) -> None:
        forget_pruned(self._store, run.uid)
        self._store.save_run(copy)
        columns = RESULT_COLUMNS[1:]
        query = f"SELECT {', '.join(columns)} FROM results WHERE run = ? ORDER BY rowid"
        insert = f"INSERT INTO results VALUES ({copy.id}{', ?' * len(columns)})"
        self._store.db.conn.executemany(insert, self.source.db.execute(query, [run.id]))

    def _update(self, run: Run, here: Run) -> None:
        """Takes in a copy of a run that went on elsewhere, as after --resume."""
        with claiming(self._store, here) as is_idle:
            if not is_idle:
                raise SweepError(f"run {here.id} is going on both here and in {self.source.path}. Merge once it ends.")
            if gap_in(here, self._store.counts(here)) or run.planned > here.planned:
                self._store.save_run(replace(run, id=here.id))
            self._store.put_all(list(self._new_results(run, here)), replacing=True)

    def _new_results(self, run: Run, here: Run) -> Iterator[Result]:
        for theirs in self.source.results([run]):
            ours = self._store.result(here, *theirs.key)
            kept = _reconciled(ours, replace(theirs, run=here.id))
            if kept != ours:
                yield kept


def _reconciled(ours: Result | None, theirs: Result) -> Result:
    """Returns the result to keep when two copies of a run have one for the same vector. A failure always wins."""
    if ours is None or (ours.status is Status.NOT_RUN and theirs.status is not Status.NOT_RUN):
        return theirs
    if theirs.status is Status.NOT_RUN:
        return ours
    if (ours.started, ours.status) == (theirs.started, theirs.status):
        # It is one attempt, which may have been looked at again since.
        return max(ours, theirs, key=lambda result: len(result.attempts or []))
    kept, other = sorted([ours, theirs], key=lambda result: not result.failed)
    attempts = kept.attempts or []
    if any((attempt["status"], attempt["worker"]) == (other.status, other.worker) for attempt in attempts):
        return kept
    added = Attempt(status=other.status, message=other.message, traceback="", log="", worker=other.worker)
    return replace(kept, attempts=[*attempts, added])


def _refuse_mixed_shards(files: Sequence[_File]) -> None:
    """Refuses shards that were meant to be one run, and are not. Under one tag they all count, so none is refused."""
    for file, other_file in combinations(files, 2):
        ours = [run for run in file.unmerged_last_runs if run.shard and run.plan_key]
        theirs = [run for run in other_file.unmerged_last_runs if run.shard and run.plan_key]
        if not (ours and theirs) or (ours[0].tag and ours[0].tag == theirs[0].tag):
            continue
        places = f"{file.source.path} and {other_file.source.path}"
        if not {run.plan_key for run in ours} & {run.plan_key for run in theirs}:
            raise SweepError(
                f"the shards in {places} come from different plans ({plan_difference(ours[0], theirs[0])}). "
                "Nothing was merged. Run every shard with the same suites, options and environment."
            )
        uids = {(run.plan_key, run.shard): run.uid for run in theirs}
        for run in ours:
            if uids.get((run.plan_key, run.shard), run.uid) != run.uid:
                raise SweepError(
                    f"{places} are two different runs of shard {run.shard_index}/{run.shard_count}. "
                    "Nothing was merged. Leave one out."
                )


def _join_untagged_shards(store: ResultStore, before: History, files: Sequence[_File]) -> None:
    """Makes nights of the untagged shards that have arrived.

    Each file's first new shards of a plan go with the other files' first, its second with their second, and so on.
    So a host that did not run tonight cannot fill in with its shard of the night before.
    """
    rounds: dict[tuple[str, int], list[Run]] = defaultdict(list)
    for file in files:
        seen: dict[str, int] = defaultdict(int)
        for shards in file.copies_by_night.values():
            first = shards[0]
            if first.tag or not (first.shard and first.plan_key) or first.night in before.by_night:
                continue
            together = rounds[first.plan_key, seen[first.plan_key]]
            seen[first.plan_key] += 1
            if are_other_shards(shards, together):
                together += shards
    for (_, number), shards in rounds.items():
        if shards:
            incomplete = before.night_to_join(shards) if number == 0 else None
            night = incomplete or shards[0].night
            for run in shards:
                store.move_to_night(run, night)
