"""Which of a night's results count. Each vector counts once on each target and machine, with its worst result.

Two commands under one tag may run the same vector, and a tagged rerun always does. Of its results, the one that counts
is the one that a reader can least afford to miss: see `_WORST_FIRST`. The others are repeats.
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
from cclsweep.store.records import Counts, Key, Result, Run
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
        for overlapping in _overlapping_runs(runs):
            self.repeats.update(_repeats_in(store, overlapping))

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
            by_plan[run.target, run.machine, run.plan_key or run.uid, run.shard_index].append(run)
        missing = 0
        for runs in by_plan.values():
            vectors = f"SELECT DISTINCT vector_id, module, suite FROM results WHERE run IN {among(runs)}"
            (with_result,) = self.store.db.execute(f"SELECT count(*) FROM ({vectors})").fetchone()
            missing += max(0, max(run.planned for run in runs) - with_result)
        return missing


def _overlapping_runs(runs: Sequence[Run]) -> list[list[Run]]:
    """Returns, for each target and machine, the runs that may share a vector. Most nights have none."""
    by_place = defaultdict(list)
    for run in runs:
        if any(_may_overlap(run, other) for other in runs if other is not run):
            by_place[run.target, run.machine].append(run)
    return list(by_place.values())


def _may_overlap(one: Run, other: Run) -> bool:
    if (one.target, one.machine) != (other.target, other.machine) or are_other_shards([one], [other]):
        return False
    suites = {(suite["module"], suite["suite"]) for suite in one.suites}
    return any((suite["module"], suite["suite"]) in suites for suite in other.suites)


def _repeats_in(store: ResultStore, runs: Sequence[Run]) -> Iterator[tuple[tuple[int, Key], _Repeat]]:
    # The index alone gives these, so a rerun of a few vectors does not have the whole night read.
    repeated_ids = f"SELECT vector_id FROM results WHERE run IN {among(runs)} GROUP BY 1 HAVING count(*) > 1"
    query = f"""SELECT * FROM (
                    SELECT row_number() OVER (PARTITION BY vector_id, module, suite ORDER BY {_WORST_FIRST}) AS place,
                        rowid, run, module, suite, vector_id, status
                    FROM results WHERE run IN {among(runs)} AND vector_id IN ({repeated_ids})
                ) WHERE place > 1"""
    for _, rowid, run, module, suite, vector_id, status in store.db.execute(query):
        key = (intern(module), intern(suite), vector_id)
        yield (run, key), _Repeat(rowid, Status(status))
