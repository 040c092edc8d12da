"""Which of a night's results count. Each vector counts once on each target and machine, with its worst result.

Two commands under one tag may run the same vector, and a tagged rerun always does. Of its results, the one that counts
is the one that a reader can least afford to miss: see `_WORST_FIRST`. The others are repeats.

A command that is repeated after an edit supersedes its earlier run. Of that run only the failures count, since its
passes were of something else.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from sys import intern
from typing import NamedTuple

from cclsweep import statuses
from cclsweep.statuses import Flag, Status
from cclsweep.store.nights import are_other_shards
from cclsweep.store.records import Counts, Key, Result, Run, asks_the_same
from cclsweep.store.results import ResultStore, among, one_of

_FLAKY_FLAGS = ", ".join(f"'{flag}'" for flag in statuses.PASSED_ON_RERUN)
# The order of one vector's results. A failure comes first, so that no pass can hide it, and wrong data comes before
# other failures, known or not. Between equals, the later run counts.
_WORST_FIRST = f"""
    status IN {one_of(statuses.FAILING)} DESC,
    status = '{Status.XFAIL}' DESC,
    status IN {one_of(statuses.JUDGED)} DESC,
    status != '{Status.NOT_RUN}' DESC,
    signature LIKE '{Status.MISMATCH}:%' DESC,
    flag NOT IN ({_FLAKY_FLAGS}) DESC,
    flag = '{Flag.AFTER_MACHINE_FAULT}' DESC,
    json_array_length(perf, '$.samples_ns') DESC,
    run DESC"""

_REPEAT = "rowid, run, module, suite, vector_id, status"


class _Repeat(NamedTuple):
    rowid: int
    status: Status


class CountedResults:
    """The results of a night's runs, without the repeats."""

    def __init__(self, store: ResultStore, runs: Sequence[Run]) -> None:
        self.store = store
        self.runs = runs
        # By run and key.
        self.repeats: dict[tuple[int, Key], _Repeat] = {}
        self._superseded = [run for run in runs if any(supersedes(store, later, run) for later in runs)]
        self._is_outdated = f"(run IN {among(self._superseded)} AND status NOT IN {one_of(statuses.FAILING)})"
        if self._superseded:
            self._leave_out(f"SELECT {_REPEAT} FROM results WHERE {self._is_outdated}")
        for overlapping in _overlapping_runs(runs):
            self._leave_out(self._repeats_in(overlapping))

    def _leave_out(self, query: str) -> None:
        for rowid, run, module, suite, vector_id, status in self.store.db.execute(query):
            key = (intern(module), intern(suite), vector_id)
            self.repeats[run, key] = _Repeat(rowid, Status(status))

    def _repeats_in(self, runs: Sequence[Run]) -> str:
        """Returns a query for all but the worst result of each vector."""
        # The index alone gives these, so a rerun of a few vectors does not have the whole night read.
        repeated_ids = f"SELECT vector_id FROM results WHERE run IN {among(runs)} GROUP BY 1 HAVING count(*) > 1"
        place = f"row_number() OVER (PARTITION BY vector_id, module, suite ORDER BY {_WORST_FIRST})"
        return f"""SELECT {_REPEAT} FROM (
                       SELECT {place} AS place, {_REPEAT} FROM results
                       WHERE run IN {among(runs)} AND vector_id IN ({repeated_ids}) AND NOT {self._is_outdated}
                   ) WHERE place > 1"""

    def __contains__(self, result: Result) -> bool:
        return (result.run, result.key) not in self.repeats

    @cached_property
    def condition(self) -> str:
        """The SQL condition that picks them out of `results`."""
        condition = f"run IN {among(self.runs)}"
        if self.repeats:
            rowids = json.dumps([repeat.rowid for repeat in self.repeats.values()])
            condition += f" AND results.rowid NOT IN (SELECT value FROM json_each('{rowids}'))"
        return condition

    def results(self, only: Sequence[Status] = ()) -> Iterator[Result]:
        """Returns them in the order they came: all of them, or those with certain statuses."""
        return (result for result in self.store.results(self.runs, only) if result in self)

    def counts(self) -> Counts:
        """Returns the number of vectors with each status. One that was planned and has no result has not run."""
        query = f"SELECT status, count(*) FROM results WHERE run IN {among(self.runs)} GROUP BY 1"
        found = Counter[Status](dict(self.store.db.execute(query)))
        found.subtract(repeat.status for repeat in self.repeats.values())
        found[Status.NOT_RUN] += self._without_result()
        return {status: found[status] for status in statuses.ALL if found[status]}

    def _without_result(self) -> int:
        """Such vectors are known only by their number, so just the runs of one plan can make up for each other."""
        by_plan = defaultdict(list)
        for run in self.runs:
            if run not in self._superseded:
                by_plan[run.place, run.plan_key or run.uid, run.shard_index].append(run)
        missing = 0
        for runs in by_plan.values():
            vectors = f"SELECT DISTINCT vector_id, module, suite FROM results WHERE run IN {among(runs)}"
            (with_result,) = self.store.db.execute(f"SELECT count(*) FROM ({vectors})").fetchone()
            missing += max(0, max(run.planned for run in runs) - with_result)
        return missing


def supersedes(store: ResultStore, later: Run, run: Run) -> bool:
    """Returns whether one run is another's command again, on another version of what that tested."""
    if later.id <= run.id or not (later.plan_key and run.plan_key):
        return False
    if later.place != run.place or not asks_the_same(later, run):
        return False
    if later.fingerprint != run.fingerprint or later.versions.get("ttnn_built") != run.versions.get("ttnn_built"):
        return True
    return any(len(versions) > 1 for versions in store.files_used([run, later]).values())


def _overlapping_runs(runs: Sequence[Run]) -> list[list[Run]]:
    """Returns, for each target and machine, the runs that may share a vector. Most nights have none."""
    by_place = defaultdict(list)
    for run in runs:
        if any(_may_overlap(run, other) for other in runs if other is not run):
            by_place[run.place].append(run)
    return list(by_place.values())


def _may_overlap(one: Run, other: Run) -> bool:
    if one.place != other.place or are_other_shards([one], [other]):
        return False
    return not one.suite_keys.isdisjoint(other.suite_keys)
