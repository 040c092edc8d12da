"""The order of work under --budget. The run may be stopped at any moment, so whatever has run must be worth having.

There are four phases:

1. A few vectors that build every kernel that the kernel map knows the plan to build.
2. Every suite named `smoke`.
3. The vectors whose last result was a failure, the oldest first, for up to half the budget.
4. All the rest, sharing the time that is left.

The last phase is fair-share scheduling at three levels. At each, the next turn goes to whichever has had least time:

    worker groups (meshes)  ->  modules  ->  the suites of a module

No cost is predicted. The plan is a generator, and a vector is charged the time until the next one is asked for. Moving
to another group means opening a mesh, so a group keeps its turn for a while, which is called a stay.

A group that `is_last` holds vectors that use the link which dispatch reserves. That may upset the machine, so they
run only when nothing else is left.

Within a suite, the vectors that have waited longest since they last ran go first, and one that has never run has waited
longest of all. So over enough nights every vector has its turn. A suite's ids stay in a temporary file, its spool, and
only a pool of the next few are read and queued. So planning is quick, and takes the same memory for any suite and any
length of history. The first pool starts with a pairwise cover of itself, which makes even a short night broad.

The constants are round numbers. Each bounds some waste, as its comment says, and the order is fair for any values.
"""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from cclsweep.select.by_kernel import Known, Pool, by_suite, parts_to_cover
from cclsweep.select.candidates import PAIRWISE, Candidates
from cclsweep.select.groups import Group, Groups, order_for_shared_cache
from cclsweep.space.block import Codes
from cclsweep.space.cover import cover, shuffle_keys
from cclsweep.space.drawing import Floats
from cclsweep.space.spool import Spool
from cclsweep.space.values import id_to_text
from cclsweep.store.plans import ids_with_verdicts
from cclsweep.store.queries import FAILURE, LastRuns
from cclsweep.store.records import Key, Run
from cclsweep.store.results import ResultStore
from cclsweep.store.vectors import Chunk

FIRST_SUITE = "smoke"

# Standing failures may take this share of the budget, so that they never starve the rest.
_SHARE_FOR_FAILURES = 0.5
# A vector that fails is run once more, so it costs twice its recorded time.
_ATTEMPTS_PER_FAILURE = 2

# Each group gets about this many stays in a budget, so that one that is cut short loses only a part of its share.
_STAYS_PER_GROUP = 4
# A stay is at least this many times as long as its first vector, which opens the mesh. So that takes a fifth at most.
_STAY_OVER_OPENING = 5
# A vector that is only listed, or handed to a farm, takes no time here. It must still use up its suite's share.
_LEAST_CHARGE_S = 0.001

# This many of a suite's vectors are read at a time. More would give a broader first cover, and a slower start.
_POOL = 1500
# The next pool is read before the last is empty, so that a group seldom has to sit out for want of vectors.
_REFILL_BELOW = _POOL // 4
# History is asked about this many vectors at a time: enough to fill a pool while a fifth of a suite has never run.
_SLICE = 8000

_NO_IDS = np.zeros(0, np.int64)
_NEVER_RAN = 0.0


class BudgetPlan:
    """A plan that decides its order as the run goes."""

    def __init__(
        self,
        store: ResultStore,
        selected: Sequence[tuple[Candidates, Spool]],
        groups: Groups,
        budget_s: float,
        known: Sequence[Known] = (),
    ) -> None:
        """`selected` has each suite's candidates, with the ids of those that this run has planned."""
        self._store = store
        self._selected = selected
        self._groups = groups
        self._budget_s = budget_s
        self._known = known

    def pending(self, run: Run) -> Iterator[Key]:
        """Yields each vector with no verdict. Ask for the next only when there is room to run it."""
        done = ids_with_verdicts(self._store, run)
        queues = []
        for candidates, ids in self._selected:
            suite = candidates.suite
            history = LastRuns(self._store, run, suite.module)
            queues.append(
                _SuiteQueue(candidates, ids, done.get((suite.module, suite.name), _NO_IDS), history, self._groups)
            )
        yield from _by_group(self._kernel_cover(queues))
        yield from _by_group(self._smoke_tests(queues))
        yield from _by_group(self._failures(queues))
        yield from _FairShare(queues, self._budget_s).vectors()

    def _kernel_cover(self, queues: Sequence["_SuiteQueue"]) -> list[tuple[Group, Key]]:
        queue_of = {f"{queue.module}.{queue.name}": queue for queue in queues}
        planned = []
        for candidates, built in self._known:
            ids = queue_of[candidates.suite.label].in_spool(np.array(list(built), np.int64))
            planned.append(Known(candidates, {number: built[number] for number in ids.tolist()}))
        taken = []
        for candidates, chunk in by_suite(Pool(planned, parts_to_cover(planned)).cover()):
            queue = queue_of[candidates.suite.label]
            taken += queue.take_out_of_turn(queue.pending(chunk.ids))
        return taken

    def _smoke_tests(self, queues: Sequence["_SuiteQueue"]) -> list[tuple[Group, Key]]:
        taken = []
        for queue in queues:
            if queue.name == FIRST_SUITE:
                taken += queue.take_out_of_turn(queue.all_pending())
        return taken

    def _failures(self, queues: Sequence["_SuiteQueue"]) -> list[tuple[Group, Key]]:
        """Takes the oldest failures that can start within their share of the budget."""
        by_queue = [queue.last_failures() for queue in queues]
        failures = np.concatenate([np.zeros(0, FAILURE), *by_queue])
        failures = failures[np.argsort(failures["started"], kind="stable")]
        costs = _ATTEMPTS_PER_FAILURE * failures["seconds"]
        start_times = np.cumsum(costs) - costs
        affordable = failures["id"][start_times < _SHARE_FOR_FAILURES * self._budget_s]
        taken = []
        for queue, own in zip(queues, by_queue, strict=True):
            taken += queue.take_out_of_turn(np.intersect1d(own["id"], affordable))
        return taken


def _by_group(vectors: list[tuple[Group, Key]]) -> list[Key]:
    """Returns vectors in the order that opens each mesh once."""
    return [key for _, key in sorted(vectors, key=lambda vector: vector[0])]


class _FairShare:
    """The last phase: it shares time among groups, modules and suites."""

    def __init__(self, queues: Sequence["_SuiteQueue"], budget_s: float) -> None:
        self._queues = queues
        self._budget_s = budget_s
        # What each has been charged, in whole microseconds, so that equal charges add up to a tie on every host.
        self._spent_by_group: Counter[Group] = Counter()
        self._spent_by_module: Counter[str] = Counter()
        self._spent_by_suite: Counter[_SuiteQueue] = Counter()

    def vectors(self) -> Iterator[Key]:
        """Yields all that the queues have left, one stay after another."""
        while True:
            groups: set[Group] = set()
            for queue in self._queues:
                queue.refill()
                groups.update(group for group, ids in queue.waiting.items() if ids)
            if not groups:
                return
            group = min(groups, key=lambda group: (group.is_last, self._spent_by_group[group], group.number))
            yield from self._stay(group, self._budget_s / (_STAYS_PER_GROUP * len(groups)))

    def _stay(self, group: Group, length_s: float) -> Iterator[Key]:
        """Yields vectors of one group, until its time is up or it has none waiting."""
        elapsed_s = 0.0
        while elapsed_s < length_s:
            queue = self._next_queue(group)
            if queue is None:
                return
            started = time.monotonic()
            yield queue.pop(group)
            took_s = max(time.monotonic() - started, _LEAST_CHARGE_S)

            charge = round(took_s * 1e6)
            self._spent_by_group[group] += charge
            if elapsed_s == 0:
                # This vector opened the mesh, which is no suite's fault.
                length_s = max(length_s, _STAY_OVER_OPENING * took_s)
            else:
                self._spent_by_module[queue.module] += charge
                self._spent_by_suite[queue] += charge
            elapsed_s += took_s

    def _next_queue(self, group: Group) -> "_SuiteQueue | None":
        ready = [queue for queue in self._queues if queue.waiting[group]]
        if not ready:
            return None
        return min(ready, key=lambda queue: (self._spent_by_module[queue.module], self._spent_by_suite[queue]))


class _SuiteQueue:
    """One suite's vectors. Each is pending until it is taken from the spool, and may then be `waiting` for its turn."""

    def __init__(self, candidates: Candidates, ids: Spool, done: Codes, history: LastRuns, groups: Groups) -> None:
        """`done` has the ids that already have a verdict, as in a resumed run."""
        self.module = candidates.suite.module
        self.name = candidates.suite.name
        self._candidates = candidates
        self._ids = ids
        self._history = history
        self._groups = groups
        self._taken = self.in_spool(done)
        self._has_read_a_pool = False
        # By group, the ids that are next, in order.
        self.waiting: dict[Group, deque[int]] = defaultdict(deque)

    def pop(self, group: Group) -> Key:
        """Returns the next vector that is waiting in a group."""
        return self._key(self.waiting[group].popleft())

    def all_pending(self) -> Codes:
        return self.pending(self._ids.read())

    def last_failures(self) -> NDArray[np.void]:
        """Returns a FAILURE record for each pending vector whose last result was one."""
        failures = self._history.failures()
        pending = self.pending(self.in_spool(failures["id"]))
        return np.asarray(failures[np.isin(failures["id"], pending)])

    def take_out_of_turn(self, ids: Codes) -> list[tuple[Group, Key]]:
        """Takes some pending vectors, and returns them with their groups. Any that must run last is left to wait."""
        if len(ids) == 0:
            return []
        chunk = self._take(ids)
        taken = []
        for group, number in zip(self._groups.of(self._candidates, chunk), chunk.ids.tolist(), strict=True):
            if group.is_last:
                self.waiting[group].append(number)
            else:
                taken.append((group, self._key(number)))
        return taken

    def refill(self) -> None:
        """Reads pools until enough vectors are waiting. Those that must run last do not count."""
        while len(self._taken) < len(self._ids):
            if sum(len(ids) for group, ids in self.waiting.items() if not group.is_last) >= _REFILL_BELOW:
                return
            self._read_pool()

    def _read_pool(self) -> None:
        ids, last_run = self._longest_waiting()
        chunk = self._take(ids)
        groups = self._groups.of(self._candidates, chunk)
        if self._candidates.testbed.keep_cache:
            order = order_for_shared_cache(self._candidates.suite, chunk, groups)
        else:
            order = self._order_of_pool(chunk, ids, last_run)
        for row in order:
            self.waiting[groups[row]].append(int(chunk.ids[row]))
        self._has_read_a_pool = True

    def _order_of_pool(self, chunk: Chunk, ids: Codes, last_run: Floats) -> list[int]:
        """Returns the rows of a pool in the order of its `ids`, but with the first pool's cover before the rest."""
        place_of = {number: place for place, number in enumerate(ids.tolist())}
        places = np.array([place_of[number] for number in chunk.ids.tolist()])
        is_in_cover = np.zeros(chunk.size, bool)
        if not self._has_read_a_pool:
            # The cover prefers those that have waited longest, so that even a night with time for no more moves on.
            ran_later = last_run[places] > last_run[0]
            covering = cover([self._candidates.rows_to_cover(chunk, is_last_resort=ran_later)], PAIRWISE)
            is_in_cover = np.isin(chunk.ids, covering)
        return sorted(range(chunk.size), key=lambda row: (not is_in_cover[row], places[row]))

    def _longest_waiting(self) -> tuple[Codes, Floats]:
        """Returns a pool of pending ids, those that have waited longest first, and when each last ran.

        To ask history about every vector would be slow. So the ids are cut into slices, and it stops at the first slice
        that completes a pool of vectors that have never run. None can have waited longer than those.
        """
        seed = self._candidates.seed
        slices = max(1, len(self._ids) // _SLICE)
        # Each night starts at another slice, or it would first have to pass over all that earlier nights ran.
        first_slice = int(shuffle_keys(np.array([self._history.runs_so_far()]), seed)[0])
        ids: Codes = _NO_IDS
        last_run: Floats = np.zeros(0)
        for step in range(slices):
            more = self.pending(self._slice((first_slice + step) % slices, slices))
            ids = np.concatenate([ids, more])
            last_run = np.concatenate([last_run, self._history.started(more)])
            # By the time of the last run, and then at random.
            best = np.lexsort((shuffle_keys(ids, seed), last_run))[:_POOL]
            ids = ids[best]
            last_run = last_run[best]
            if len(ids) == _POOL and last_run[-1] == _NEVER_RAN:
                break
        return ids, last_run

    def _slice(self, number: int, slices: int) -> Codes:
        # An id's high bits decide. Its remainder has already decided its shard.
        return np.concatenate([ids[(ids >> 32) % slices == number] for ids in self._ids])

    def _take(self, ids: Codes) -> Chunk:
        """Returns the values of one or more pending vectors, which are then no longer pending."""
        self._taken = np.concatenate([self._taken, ids])
        return Chunk.joined(list(self._candidates.suite.chunks(ids)))

    def pending(self, ids: Codes) -> Codes:
        return ids[~np.isin(ids, self._taken)]

    def in_spool(self, ids: Codes) -> Codes:
        """Returns those of some ids that this run has planned."""
        if len(ids) == 0:
            return _NO_IDS
        return np.concatenate([_NO_IDS, *(part[np.isin(part, ids)] for part in self._ids)])

    def _key(self, number: int) -> Key:
        return self.module, self.name, id_to_text(number)
