"""This module orders a budgeted run as it goes, so that any prefix is worth having and every vector's turn comes."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from cclsweep.plan.candidates import Candidates
from cclsweep.plan.groups import Group, Groups
from cclsweep.plan.queue import Queue, among
from cclsweep.space.grouping import Codes
from cclsweep.space.spool import Spool
from cclsweep.store.plans import Key, answered
from cclsweep.store.records import Run
from cclsweep.store.results import ResultStore
from cclsweep.store.turns import FAILURE, Turns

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

    def owed(self, run: Run) -> dict[tuple[str, str], int]:
        """Returns how many vectors of each suite a resumed run answers for: those it has judged, and those pending."""
        done = answered(self._store, run)
        owed = {key: len(ids) for key, ids in done.items()}
        for each, planned in self._chosen:
            key = each.suite.module, each.suite.name
            owed[key] = len(done[key]) + len(planned) - len(among(planned, done[key]))
        return owed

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
