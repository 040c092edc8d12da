"""This module orders a budgeted run as it goes, so that any prefix is worth having and every vector's turn comes.

Only ids are held for the whole selection. A vector's values are read when its turn is near, so planning is quick.
"""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cclsweep import statuses
from cclsweep.plan.groups import Group, Groups
from cclsweep.plan.selection import Candidates, joined
from cclsweep.space.block import Codes
from cclsweep.space.cover import shuffle_keys
from cclsweep.space.values import id_to_number, id_to_text
from cclsweep.store.plans import Key, answered
from cclsweep.store.records import Run
from cclsweep.store.results import ResultStore
from cclsweep.store.retention import last_turns
from cclsweep.store.vectors import Chunk

FIRST_SUITE = "smoke"
# This many of a suite's vectors are read at a time. The first such pool starts with a pairwise cover of itself.
_POOL = 1500
# A stay on one mesh is at least this many times as long as its first vector, which includes opening the mesh.
_STAY_OVER_OPENING = 5
# Each mesh gets about this many stays in a long budget.
_STAYS_IN_BUDGET = 4
# A vector that is only listed, or handed to a farm, takes no time here. It still uses up its suite's share.
_LEAST_SECONDS = 0.001
_TURN = np.dtype([("id", np.int64), ("started", float), ("failed", bool), ("seconds", float)])


class _Queue:
    """A queue is one suite's pending vectors, those that have waited longest first."""

    def __init__(self, each: Candidates, ids: Codes, past: NDArray[Any], groups: Groups) -> None:
        self.each, self.module, self._groups = each, each.suite.module, groups
        self._ids, self._started, self._is_sorted = ids, np.zeros(len(ids)), False
        here = np.flatnonzero(np.isin(ids, past["id"])) if len(past) else np.zeros(0, int)
        self.past = past[np.searchsorted(past["id"], ids[here])]
        self._started[here] = self.past["started"]
        self.waiting: dict[Group, deque[int]] = defaultdict(deque)

    def key(self, number: int) -> Key:
        return self.module, self.each.suite.name, id_to_text(number)

    def take(self, wanted: Codes | None) -> list[tuple[Group, Key]]:
        """Takes some vectors out of turn, or with None all of them. Any that must be last is left to wait."""
        chosen = np.ones(len(self._ids), bool) if wanted is None else np.isin(self._ids, wanted)
        rows, self._ids, self._started = self._rows(self._ids[chosen]), self._ids[~chosen], self._started[~chosen]
        pairs = list(zip(self._groups.of(self.each, rows), rows.ids.tolist(), strict=True)) if rows else []
        for group, number in (pair for pair in pairs if pair[0].is_last):
            self.waiting[group].append(number)
        return [(group, self.key(number)) for group, number in pairs if not group.is_last]

    def refill(self) -> None:
        """Reads the next pool, if few are waiting. One that is all for the end of the run does not count."""
        while len(self._ids) and sum(len(ids) for group, ids in self.waiting.items() if not group.is_last) < _POOL // 4:
            is_first, self._is_sorted = not self._is_sorted, True
            if is_first:
                order = np.lexsort((shuffle_keys(self._ids, self.each.request.seed), self._started))
                self._ids, self._started = self._ids[order], self._started[order]
            started = dict(zip(self._ids[:_POOL].tolist(), self._started[:_POOL].tolist(), strict=True))
            rows, self._ids, self._started = self._rows(self._ids[:_POOL]), self._ids[_POOL:], self._started[_POOL:]
            if rows is None:
                continue
            places = {number: place for place, number in enumerate(started)}
            ids, groups = rows.ids.tolist(), self._groups.of(self.each, rows)
            # The cover is drawn from the stalest, so that even a night with time for no more moves on.
            is_fresher = np.array([started[number] for number in ids]) > min(started.values())
            cover = set(self.each.covering(rows, 2, is_fresher).tolist()) if is_first else set()
            in_turn = sorted(range(len(ids)), key=lambda row: (row not in cover, places[ids[row]]))
            for row in self.each.chained(rows, groups).tolist() if self.each.settings.keep_cache else in_turn:
                self.waiting[groups[row]].append(ids[row])

    def _rows(self, ids: Codes) -> Chunk | None:
        """Returns the values of some vectors. Any that has left its suite gets no result, and so counts as not run."""
        suite = self.each.suite.renewed() if len(ids) else None
        if suite and suite is not self.each.suite:
            self.each = replace(self.each, suite=suite)
        return joined(suite.chunks(list(map(id_to_text, ids.tolist())))) if suite else None


class BudgetPlan:
    """A budget plan runs every `smoke`, then what failed last time, and then shares the time that is left.

    Meshes take turns, the one that has had least time first. On a mesh, so do modules, and within a module, suites.
    """

    def __init__(
        self, store: ResultStore, chosen: Sequence[tuple[Candidates, Codes]], groups: Groups, budget_s: float
    ) -> None:
        self._store, self._chosen, self._groups, self._budget_s = store, chosen, groups, budget_s

    def owed(self, run: Run) -> dict[tuple[str, str], int]:
        """Returns how many vectors of each suite a resumed run answers for: those it has judged, and those pending."""
        ids = answered(self._store, run)
        for each, planned in self._chosen:
            key = each.suite.module, each.suite.name
            ids[key] = np.union1d(planned, ids[key])
        return {key: len(found) for key, found in ids.items()}

    def pending(self, run: Run) -> Iterator[Key]:
        """Yields each vector with no verdict. The time until it is asked for the next is taken for that one's cost."""
        done, turns = answered(self._store, run), cache(lambda module: self._turns(run, module))
        queues = [
            _Queue(
                each,
                ids[~np.isin(ids, done[each.suite.module, each.suite.name])],
                turns(each.suite.module),
                self._groups,
            )
            for each, ids in self._chosen
        ]
        first = [pair for queue in queues if queue.each.suite.name == FIRST_SUITE for pair in queue.take(None)]
        yield from (key for _, key in sorted(first, key=lambda pair: pair[0]))
        failures = [pair for queue, ids in zip(queues, self._urgent(queues), strict=True) for pair in queue.take(ids)]
        yield from (key for _, key in sorted(failures, key=lambda pair: pair[0]))
        yield from self._in_turns(queues)

    def _turns(self, run: Run, module: str) -> NDArray[Any]:
        past = last_turns(self._store, run.target, run.machine, module)
        records = (
            (id_to_number(text), started, status in statuses.FAILING, took) for text, started, status, took in past
        )
        return np.sort(np.fromiter(records, _TURN), order="id")

    def _urgent(self, queues: Sequence[_Queue]) -> list[Codes]:
        """Returns each suite's failures that go first. They get half the budget, lest they starve the rest."""
        failed = [queue.past[queue.past["failed"]] for queue in queues]
        turns = np.concatenate([np.zeros(0, _TURN), *failed])
        order = np.argsort(turns["started"], kind="stable")
        cost = 2 * turns["seconds"][order]  # each is rerun once
        affordable = turns["id"][order[np.cumsum(cost) - cost < self._budget_s / 2]]
        return [each["id"][np.isin(each["id"], affordable)] for each in failed]

    def _in_turns(self, queues: Sequence[_Queue]) -> Iterator[Key]:
        spent: Counter[object] = Counter()
        while True:
            for queue in queues:
                queue.refill()
            groups = {group for queue in queues for group, ids in queue.waiting.items() if ids}
            if not groups:
                return
            group = min(groups, key=lambda group: (group.is_last, spent[group], group.number))
            yield from self._stay(queues, group, spent, self._budget_s / (_STAYS_IN_BUDGET * len(groups)))

    @staticmethod
    def _stay(queues: Sequence[_Queue], group: Group, spent: "Counter[object]", seconds: float) -> Iterator[Key]:
        """Yields vectors of one group for a while. `spent` counts microseconds by group, module and queue."""
        stayed = 0.0
        while stayed < seconds and (ready := [queue for queue in queues if queue.waiting[group]]):
            queue, start = min(ready, key=lambda queue: (spent[queue.module], spent[queue])), time.monotonic()
            yield queue.key(queue.waiting[group].popleft())
            took = max(time.monotonic() - start, _LEAST_SECONDS)
            # Opening the mesh is no suite's fault.
            charged = (group, queue.module, queue) if stayed else (group,)
            spent.update(dict.fromkeys(charged, round(took * 1e6)))
            seconds, stayed = seconds if stayed else max(seconds, _STAY_OVER_OPENING * took), stayed + took
