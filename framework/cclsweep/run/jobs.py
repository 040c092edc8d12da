"""`--jobs`: several supervisors at once, on a target that has no cards.

Each job is a thread that runs the ordinary engine, with a worker process of its own. The threads only wait for their
workers. The caller's thread alone reads the plan and stores results, so each task is handed out once.

A worker holds one mesh, and opening another can take longer than a vector. So the dealer looks a little way ahead in
the plan, and gives a job more work for the mesh that it has, or else for a mesh that no other job has.
"""

import contextvars
import threading
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from queue import SimpleQueue
from typing import NamedTuple

from cclsweep.run.stopping import Stopped, Stopper
from cclsweep.run.supervisor import Engine
from cclsweep.store.records import Result
from cclsweep.worker.task import Task

# For each job. More would keep jobs apart for longer, but would blur the order of a budget's plan.
_LOOK_AHEAD = 16

# Tasks of one group can share a worker.
GroupOf = Callable[[Task], Hashable]
# It has the last word on the order of tasks.
Ordering = Callable[[Iterable[Task]], Iterator[Task]]


@dataclass
class _JobStopper(Stopper):
    """Stops a job when the run stops, or when another job has ended it."""

    run: Stopper = field(default_factory=Stopper)

    def checkpoint(self) -> None:
        self.run.checkpoint()
        super().checkpoint()


class _Job:
    """One thread. It reports each result, each wish for a task, and last its end, to the queue that all jobs share."""

    def __init__(self, engine: Engine, stopper: Stopper, events: "SimpleQueue[_Event]") -> None:
        self._engine = engine
        self._stopper = stopper
        self._events = events
        # None says that there are no more.
        self.inbox: SimpleQueue[Task | None] = SimpleQueue()
        self.group: Hashable = None
        # The context holds the project's own ops and machines.
        self.thread = threading.Thread(target=contextvars.copy_context().run, args=(self._work,))

    def _work(self) -> None:
        try:
            with closing(self._engine(self._tasks(), self._stopper)) as results:
                for result in results:
                    self._events.put(result)
        except BaseException as error:
            self._events.put(_Ended(self, error))
        else:
            self._events.put(_Ended(self, None))

    def _tasks(self) -> Iterator[Task]:
        while True:
            self._events.put(_Idle(self))
            task = self.inbox.get()
            self._stopper.checkpoint()
            if task is None:
                return
            yield task


class _Idle(NamedTuple):
    job: _Job


class _Ended(NamedTuple):
    job: _Job
    error: BaseException | None


_Event = Result | _Idle | _Ended


class _Dealer:
    """Chooses each job's next task, from the first few that are pending."""

    def __init__(self, tasks: Iterable[Task], group_of: GroupOf, in_order: Ordering, jobs: list[_Job]) -> None:
        self._tasks = iter(tasks)
        self._group_of = group_of
        self._jobs = jobs
        self._ahead: list[tuple[Hashable, Task]] = []
        self._asking = jobs[0]
        # The ordering comes after the look ahead, so that it knows every result so far when it puts a task off.
        self._dealt = in_order(self._best_first())

    def next_for(self, job: _Job) -> Task | None:
        self._asking = job
        task = next(self._dealt, None)
        if task:
            job.group = self._group_of(task)
        return task

    def _best_first(self) -> Iterator[Task]:
        while True:
            room = _LOOK_AHEAD * len(self._jobs) - len(self._ahead)
            for task in islice(self._tasks, room):
                self._ahead.append((self._group_of(task), task))
            if not self._ahead:
                return
            _, task = self._ahead.pop(self._best_place(self._asking))
            yield task

    def _best_place(self, job: _Job) -> int:
        groups = [group for group, _ in self._ahead]
        if job.group in groups:
            return groups.index(job.group)
        held = {other.group for other in self._jobs}
        for place, group in enumerate(groups):
            if group not in held:
                return place
        return groups.index(max(groups, key=groups.count))


def in_parallel(engine: Engine, count: int, group_of: GroupOf, in_order: Ordering) -> Engine:
    """Returns an engine that runs `count` of another at once."""

    def parallel_engine(tasks: Iterable[Task], stopper: Stopper) -> Generator[Result, None, None]:
        events: SimpleQueue[_Event] = SimpleQueue()
        job_stopper = _JobStopper(stopper.budget_ends, run=stopper)
        jobs = [_Job(engine, job_stopper, events) for _ in range(count)]
        try:
            for job in jobs:
                job.thread.start()
            yield from _gather(events, _Dealer(tasks, group_of, in_order, jobs), count, job_stopper)
        finally:
            job_stopper.interrupted = True
            for job in jobs:
                job.inbox.put(None)
            for job in jobs:
                if job.thread.ident:
                    job.thread.join()

    return parallel_engine


def _gather(events: "SimpleQueue[_Event]", dealer: _Dealer, running: int, stopper: Stopper) -> Iterator[Result]:
    """Yields the jobs' results until all have ended, and then raises what stopped them."""
    ending: BaseException | None = None
    while running:
        event = events.get()
        if isinstance(event, Result):
            yield event
        elif isinstance(event, _Idle):
            event.job.inbox.put(dealer.next_for(event.job))
        else:
            running -= 1
            if event.error and (ending is None or _is_budget(ending)):
                ending = event.error
                # At the end of a budget, the other jobs finish their vectors. After anything else, they drop them.
                stopper.interrupted = not _is_budget(ending)
    if ending:
        raise ending


def _is_budget(error: BaseException) -> bool:
    return isinstance(error, Stopped) and error.is_budget
