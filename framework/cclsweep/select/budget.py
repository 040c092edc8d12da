"""This module orders a budgeted run as it goes, so that any prefix is worth having and every vector's turn comes.

A queue hands out one suite's vectors to a budgeted run, those that have waited longest first.

The ids of the selection stay in a spool, and a vector's values are read when its turn is near. So planning is quick,
and takes the same memory for any suite and any length of history.
"""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cclsweep.select.candidates import Candidates, joined
from cclsweep.select.groups import Group, Groups
from cclsweep.space.block import Codes
from cclsweep.space.cover import cover, shuffle_keys
from cclsweep.space.spool import Spool
from cclsweep.space.values import id_to_text
from cclsweep.store.plans import answered
from cclsweep.store.queries import FAILURE, Turns
from cclsweep.store.records import Key, Run
from cclsweep.store.results import ResultStore
from cclsweep.store.vectors import Chunk

# This many of a suite's vectors are read at a time. The first such pool starts with a pairwise cover of itself.
_POOL = 1500
# History is asked about this many vectors at a time, until a pool of them has never run.
_SLICE = 8000


def among(spool: Spool, wanted: Codes) -> Codes:
    """Returns those of a spool's ids that are wanted."""
    return np.concatenate([wanted[:0], *(ids[np.isin(ids, wanted)] for ids in (spool if len(wanted) else ()))])


class Queue:
    """A queue is one suite's pending vectors. Those whose turn is near are `waiting`, by group."""

    def __init__(self, each: Candidates, ids: Spool, done: Codes, turns: Turns, groups: Groups) -> None:
        self.each, self.module, self._groups = each, each.suite.module, groups
        self._ids, self._turns, self._taken = ids, turns, among(ids, done)
        self._is_first = True
        self.waiting: dict[Group, deque[int]] = defaultdict(deque)

    def key(self, number: int) -> Key:
        """Returns the key of the suite's vector that has an id."""
        return self.module, self.each.suite.name, id_to_text(number)

    def failures(self) -> NDArray[Any]:
        """Returns the last turns of the pending vectors that then failed."""
        failed = self._turns.failures()
        return np.asarray(failed[np.isin(failed["id"], self._pending(among(self._ids, failed["id"])))])

    def take(self, wanted: Codes | None) -> list[tuple[Group, Key]]:
        """Takes some pending vectors out of turn, or with None all of them. Any that must be last is left to wait."""
        rows = self._take(self._pending(self._ids.read()) if wanted is None else wanted)
        pairs = list(zip(self._groups.of(self.each, rows), rows.ids.tolist(), strict=True)) if rows else []
        for group, number in (pair for pair in pairs if pair[0].is_last):
            self.waiting[group].append(number)
        return [(group, self.key(number)) for group, number in pairs if not group.is_last]

    def refill(self) -> None:
        """Reads the next pool, if few are waiting. One that is all for the end of the run does not count."""
        while len(self._taken) < len(self._ids) and self._number_waiting() < _POOL // 4:
            is_first, self._is_first = self._is_first, False
            stalest, times = self._stalest()
            if (rows := self._take(stalest)) is None:
                continue
            started = dict(zip(stalest.tolist(), times.tolist(), strict=True))
            places = {number: place for place, number in enumerate(started)}
            ids, groups = rows.ids.tolist(), self._groups.of(self.each, rows)
            # The cover is drawn from the stalest, so that even a night with time for no more moves on.
            is_fresher = np.array([started[number] for number in ids]) > times[0]
            first = set(cover([self.each.to_cover(rows, is_fresher)], 2).tolist()) if is_first else set()
            in_turn = sorted(range(len(ids)), key=lambda row: (ids[row] not in first, places[ids[row]]))
            for row in self.each.chained(rows, groups).tolist() if self.each.settings.keep_cache else in_turn:
                self.waiting[groups[row]].append(ids[row])

    def _number_waiting(self) -> int:
        return sum(len(ids) for group, ids in self.waiting.items() if not group.is_last)

    def _pending(self, ids: Codes) -> Codes:
        return ids[~np.isin(ids, self._taken)]

    def _stalest(self) -> tuple[Codes, NDArray[np.float64]]:
        """Returns a pool of ids in their order, and when each last ran."""
        slices, seed = max(1, len(self._ids) // _SLICE), self.each.request.seed
        # Each night starts at another slice, or it would first have to pass over all that earlier nights ran.
        first = int(shuffle_keys(np.array([self._turns.runs_so_far()]), seed)[0]) % slices
        ids, started = self._taken[:0], np.zeros(0)
        for number in range(first, first + slices):
            more = self._pending(np.concatenate([part[(part >> 32) % slices == number % slices] for part in self._ids]))
            ids, started = np.concatenate([ids, more]), np.concatenate([started, self._turns.started(more)])
            order = np.lexsort((shuffle_keys(ids, seed), started))[:_POOL]
            ids, started = ids[order], started[order]
            if len(ids) == _POOL and not started[-1]:
                break
        return ids, started

    def _take(self, ids: Codes) -> Chunk | None:
        """Returns the values of some vectors. Any that has left its suite gets no result, and so counts as not run."""
        self._taken = np.concatenate([self._taken, ids])
        suite = self.each.suite.renewed() if len(ids) else None
        if suite and suite is not self.each.suite:
            self.each = replace(self.each, suite=suite)
        return joined(suite.chunks(list(map(id_to_text, ids.tolist())))) if suite else None


FIRST_SUITE = "smoke"
# A stay on one mesh is at least this many times as long as its first vector, which includes opening the mesh.
_STAY_OVER_OPENING = 5
# Each mesh gets about this many stays in a long budget.
_STAYS_IN_BUDGET = 4
# A vector that is only listed, or handed to a farm, takes no time here. It still uses up its suite's share.
_LEAST_SECONDS = 0.001


class BudgetPlan:
    """A budget plan runs every `smoke`, then what failed last time, and then shares the time that is left.

    Meshes take turns, the one that has had least time first. On a mesh, so do modules, and within a module, suites.
    """

    def __init__(
        self, store: ResultStore, chosen: Sequence[tuple[Candidates, Spool]], groups: Groups, budget_s: float
    ) -> None:
        self._store, self._chosen, self._groups, self._budget_s = store, chosen, groups, budget_s

    def pending(self, run: Run) -> Iterator[Key]:
        """Yields each vector with no verdict. The time until it is asked for the next is taken for that one's cost."""
        done, queues = answered(self._store, run), []
        for each, ids in self._chosen:
            module, name = each.suite.module, each.suite.name
            queues.append(Queue(each, ids, done[module, name], Turns(self._store, run, module), self._groups))
        first = [pair for queue in queues if queue.each.suite.name == FIRST_SUITE for pair in queue.take(None)]
        yield from (key for _, key in sorted(first, key=lambda pair: pair[0]))
        failures = [pair for queue, ids in zip(queues, self._urgent(queues), strict=True) for pair in queue.take(ids)]
        yield from (key for _, key in sorted(failures, key=lambda pair: pair[0]))
        yield from self._in_turns(queues)

    def _urgent(self, queues: Sequence[Queue]) -> list[Codes]:
        """Returns each suite's failures that go first. They get half the budget, lest they starve the rest."""
        failed = [queue.failures() for queue in queues]
        turns = np.concatenate([np.zeros(0, FAILURE), *failed])
        order = np.argsort(turns["started"], kind="stable")
        cost = 2 * turns["seconds"][order]  # each is rerun once
        affordable = turns["id"][order[np.cumsum(cost) - cost < self._budget_s / 2]]
        return [each["id"][np.isin(each["id"], affordable)] for each in failed]

    def _in_turns(self, queues: Sequence[Queue]) -> Iterator[Key]:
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
    def _stay(queues: Sequence[Queue], group: Group, spent: "Counter[object]", seconds: float) -> Iterator[Key]:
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
