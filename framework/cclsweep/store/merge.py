"""This module adds other hosts' runs to a store. It copies every run, and no failure is ever dropped or replaced."""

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
from cclsweep.store.nights import History, Night, can_join
from cclsweep.store.records import Attempt, Result, Run
from cclsweep.store.results import RESULT_COLUMNS, ResultStore, claiming
from cclsweep.store.retention import pruned_whole


class Merged(NamedTuple):
    """This is what a merge did."""

    added: int
    # The latest night of each file, as it now stands here.
    nights: list[Night]


def merge(store: ResultStore, paths: Sequence[Path]) -> Merged:
    """Merges all the files, or none. The nights that they bring news of become the latest here."""
    with ExitStack() as stack:
        sources = [stack.enter_context(_opened(path)) for path in paths]
        with transaction(store.db):
            before = History(store)
            files = [_File(source, store) for source in sources]
            _refuse_mixed_shards(files)
            for file in files:
                file.copy()
            _join_untagged(store, before, files)
            news = {run.uid for file in files for run in file.current}
            history = History(store)
            nights = {run.night for run in history.runs if run.uid in news}
            store.make_latest([run for run in history.runs if run.night in nights])
        history = History(store)
        latest = news or {run.uid for file in files for night in file.history.nights[-1:] for run in night.runs}
        by_key = {run.night: history.night_of(run) for run in history.runs if run.uid in latest}
        return Merged(len(history.runs) - len(before.runs), list(by_key.values()))


def _opened(path: Path) -> ResultStore:
    if not path.is_file() or not path.stat().st_size:
        raise SweepError(f"{path} is missing or empty. Give the results/results.db of each host. Nothing was merged.")
    return ResultStore(path, copy=True)


class _File:
    """This is one file of a merge, with what it has that the store lacks."""

    def __init__(self, source: ResultStore, store: ResultStore) -> None:
        self.source, self.history, self._store = source, History(source), store
        here, pruned = {run.uid: run for run in store.runs()}, pruned_whole(store)
        self._news = [
            run for run in self.history.runs if run.uid not in pruned and self._is_news(run, here.get(run.uid))
        ]
        self.current = [run for night in self._current_nights() for run in night.runs if run in self._news]

    def _is_news(self, run: Run, here: Run | None) -> bool:
        if here is None:
            return True
        was_unfinished = gap_in(here, self._store.counts(here))
        if (run.finished, run.stopped) == (here.finished, here.stopped) and not was_unfinished:
            return False
        now_whole = was_unfinished and not gap_in(run, self.source.counts(run))
        return bool(now_whole) or next(self._new_results(run, here), None) is not None

    def _current_nights(self) -> Iterator[Night]:
        """Yields the file's last night. If that has no tag, it yields too what the file has not run again since."""
        seen: set[str] = set()
        for night in reversed(self.history.nights):
            scopes = {run.scope for run in night.runs}
            if not seen or not (night.tag or scopes & seen):
                yield night
            if night.tag:
                return
            seen |= scopes

    def copy(self) -> None:
        """Copies the news, in the file's own order."""
        here = {run.uid: run for run in self._store.runs()}
        pins = {run.pin for run in here.values()}
        # The file's name for a night may not be ours, if an earlier merge joined it to another.
        nights = {run.night: here[run.uid].night for run in self.history.runs if run.uid in here}
        copies = {}
        for run in self._news:
            for suite in run.suites:
                inventories.copy(self.source, self._store, suite["inventory"])
            if run.uid in here:
                self._update(run, here[run.uid])
                continue
            pin, night = None if run.pin in pins else run.pin, nights.get(run.night, run.night)
            copies[run.uid] = self._add(run, replace(run, id=0, pin=pin, night=night, sequence=0))
        # Without a current night to follow them, older ones would be taken for the latest.
        for run in sorted(self._news, key=lambda run: run.sequence):
            is_night = any(run in night.runs for night in self.history.nights)
            if run.uid in copies and (self.current or not is_night):
                self._store.make_latest([copies[run.uid]])

    def _add(self, run: Run, copy: Run) -> Run:
        self._store.save_run(copy)
        columns = ", ".join(RESULT_COLUMNS[1:])
        rows = self.source.db.execute(f"SELECT {columns} FROM results WHERE run = ? ORDER BY rowid", [run.id])
        self._store.db.conn.executemany(
            f"INSERT INTO results VALUES ({copy.id}{', ?' * len(RESULT_COLUMNS[1:])})", rows
        )
        return copy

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
            if (kept := _reconciled(ours, replace(theirs, run=here.id))) != ours:
                yield kept


def _reconciled(ours: Result | None, theirs: Result) -> Result:
    """Returns the result to keep when two copies of a run have one for the same vector. A failure always wins."""
    if ours is None or (ours.status is Status.NOT_RUN and theirs.status is not Status.NOT_RUN):
        return theirs
    if theirs.status is Status.NOT_RUN:
        return ours
    if (ours.started, ours.status) == (theirs.started, theirs.status):  # one attempt, perhaps looked at again since
        return max(ours, theirs, key=lambda result: len(result.attempts or []))
    kept, other = (theirs, ours) if theirs.failed and not ours.failed else (ours, theirs)
    attempt = Attempt(status=other.status, message=other.message, traceback="", log="", worker=other.worker)
    if any((each["status"], each["worker"]) == (other.status, other.worker) for each in kept.attempts or []):
        return kept
    return replace(kept, attempts=[*(kept.attempts or []), attempt])


def _refuse_mixed_shards(files: Sequence[_File]) -> None:
    """Refuses shards that were meant to be one run, and are not. Under one tag they all count, so none is refused."""
    sharded = [
        (file, shards) for file in files if (shards := [run for run in file.current if run.shard and run.plan_key])
    ]
    for (file, ours), (other_file, theirs) in combinations(sharded, 2):
        one, other, places = ours[0], theirs[0], f"{file.source.path} and {other_file.source.path}"
        if one.tag and one.tag == other.tag:
            continue
        if not {run.plan_key for run in ours} & {run.plan_key for run in theirs}:
            raise SweepError(
                f"the shards in {places} come from different plans ({plan_difference(one, other)}). "
                "Nothing was merged. Run every shard with the same suites, options and environment."
            )
        for run in ours:
            if any((each.plan_key, each.shard) == (run.plan_key, run.shard) and each.uid != run.uid for each in theirs):
                shard = "{}/{}".format(*run.shard or ())
                raise SweepError(
                    f"{places} are two different runs of shard {shard}. Nothing was merged. Leave one out."
                )


def _join_untagged(store: ResultStore, before: History, files: Sequence[_File]) -> None:
    """Makes one night of the untagged runs that arrive together, with the night here that they complete, if any."""
    known = {run.night for run in before.runs}
    uids = {run.uid for file in files for run in file.current if not run.tag}
    arriving = [run for run in store.runs() if run.uid in uids and run.night not in known]
    # A host that did not run tonight still has an earlier night's shard, which must not fill in.
    together: list[Run] = []
    for run in sorted(arriving, key=lambda run: -run.started):
        if can_join([run], [other for other in together if run.shard and other.plan_key == run.plan_key]):
            together.append(run)
    if together:
        night = before.night_to_join(together, or_the_latest=True)
        # Our copy of a run may be from another host. A file's own copy shows whether an arrival only repeats it.
        members = {run.uid for run in before.runs if run.night == night}
        copies = [run for file in files for run in file.history.runs if run.uid in members]
        for run in together:
            store.move_to_night(run, night if night and can_join(together, copies) else together[0].night)
