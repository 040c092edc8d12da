"""Which of a night's results and changes a report counts. Each vector counts once on each target and machine.

Two commands under one tag may run the same vector, and a tagged rerun always does. Of its results, the one that counts
is the one that a reader can least afford to miss: see `_importance`. The others are repeats.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

from cclsweep import statuses
from cclsweep.statuses import Flag, Status
from cclsweep.store.changes import Change
from cclsweep.store.nights import Night, are_other_shards
from cclsweep.store.records import Key, Result, Run
from cclsweep.store.results import ResultStore


class CountedResults:
    """The results of a night, without the repeats."""

    def __init__(self, store: ResultStore, night: Night) -> None:
        self._store = store
        self._night = night
        # The status of each repeat, by its run and key.
        self.repeats = dict(_repeats(store, night))

    def __contains__(self, result: Result) -> bool:
        return (result.run, result.key) not in self.repeats

    def results(self, only: Sequence[Status] = ()) -> Iterator[Result]:
        """Returns them in the order they came: all of them, or those with certain statuses."""
        return (result for result in self._store.results(self._night.runs, only) if result in self)

    @property
    def reached(self) -> int:
        """How many there are, other than those that did not run."""
        counts: Counter[Status] = Counter()
        for run in self._night.runs:
            counts.update(self._store.counts(run))
        counts.subtract(self.repeats.values())
        return counts.total() - counts[Status.NOT_RUN]


def _repeats(store: ResultStore, night: Night) -> Iterator[tuple[tuple[int, Key], Status]]:
    # Most nights have no two runs that could share a vector, and then no result is read.
    overlapping = {}
    for one, other in combinations(night.runs, 2):
        if _may_overlap(one, other):
            overlapping.update({one.id: one, other.id: other})

    kept: dict[tuple[str, str, Key], tuple[tuple[int, ...], int, Status]] = {}
    for run in overlapping.values():
        for result in store.results([run]):
            vector = (run.target, run.machine, result.key)
            entry = (_importance(result), run.id, result.status)
            if vector in kept:
                # Between equals, the later run counts.
                lesser, entry = sorted([kept[vector], entry])
                _, repeat_run, repeat_status = lesser
                yield (repeat_run, result.key), repeat_status
            kept[vector] = entry


def _may_overlap(one: Run, other: Run) -> bool:
    if (one.target, one.machine) != (other.target, other.machine) or are_other_shards([one], [other]):
        return False
    suites = {(suite["module"], suite["suite"]) for suite in one.suites}
    return any((suite["module"], suite["suite"]) in suites for suite in other.suites)


def _importance(result: Result) -> tuple[int, ...]:
    """Orders the results of one vector. A failure comes highest, so that no later pass can hide it."""
    return (
        result.failed,
        result.status is Status.XFAIL,
        result.status in statuses.JUDGED,
        result.status is not Status.NOT_RUN,
        result.flag is Flag.AFTER_MACHINE_FAULT,
        len(result.perf["samples_ns"]) if result.perf else 0,
    )


def key_of(change: Change) -> Key:
    return change["module"], change["suite"], change["vector_id"]


def once_each(changes: Iterable[Change]) -> list[Change]:
    """Returns each vector's first change. A vector has several if it ran twice, or is in two steps."""
    first: dict[Key, Change] = {}
    for change in changes:
        first.setdefault(key_of(change), change)
    return list(first.values())
