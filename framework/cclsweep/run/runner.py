"""The Runner, through which every vector goes: those of run, try, fuzz, shrink, tune and pytest.

A command supplies tasks. The Runner has them run under a `Supervisor`, commits each result as it comes, and stores how
the run ended:

    with runner.session():
        runner.run_all(tasks, fetch)    # a whole plan: on this host, in several jobs, or on a farm
        runner.run_one(task)            # or one at a time, where the next task depends on the last result
"""

import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cached_property, partial

from cclsweep.options import fixed_in
from cclsweep.run.devices import DeviceSession, worker_group
from cclsweep.run.families import Families
from cclsweep.run.farm import Farm
from cclsweep.run.jobs import in_parallel
from cclsweep.run.stopping import Stopped, Stopper
from cclsweep.run.supervisor import Supervisor, supervised
from cclsweep.statuses import Status, Stop, of_barred
from cclsweep.stopwatch import Stopwatch
from cclsweep.store import queries
from cclsweep.store.old_marks import unless_it_passed
from cclsweep.store.recording import Recording
from cclsweep.store.records import Counts, Key, Result, Run, RunKind
from cclsweep.store.results import ResultStore
from cclsweep.targets.environment import provenance
from cclsweep.targets.testbed import Testbed
from cclsweep.worker.task import Task

# A run learns its families of hangs from this many earlier runs, and sets them against this many passes.
_REMEMBERED_RUNS = 20
_REMEMBERED_PASSES = 1000
# A run that is killed loses no more than this, and one vector, of its account of time.
_SAVE_EVERY_SECONDS = 2

Listener = Callable[[Result], object]
# Given the number of vectors, if that is known, and the counts so far, it gives what is told of each result.
Display = Callable[[int | None, Counts], AbstractContextManager[Listener]]


class Runner:
    """Runs tasks on one testbed, as one run."""

    def __init__(self, recording: Recording, testbed: Testbed, stopper: Stopper, farm: Farm | None = None) -> None:
        self.recording = recording
        self.stopper = stopper
        self._testbed = testbed
        self._farm = farm
        self._listener: Listener = lambda _: None
        self._devices = ExitStack()
        self._supervisor: Supervisor | None = None
        self._versions_at_start = recording.run.versions
        self._stopwatch = Stopwatch()
        self._saved_at = time.monotonic()

    @property
    def run(self) -> Run:
        return self.recording.run

    @property
    def store(self) -> ResultStore:
        return self.recording.store

    @property
    def testbed(self) -> Testbed:
        """Where and how it runs. A resumed run, or a replay, keeps the timing and the cache that it had before."""
        return replace(self._testbed, **fixed_in(self.run.settings))  # type: ignore[arg-type]

    @contextmanager
    def session(self, display: Display | None = None) -> Iterator[None]:
        """Begins the run, and finishes it when the block ends. If the run is stopped, so is the block, quietly.

        `run.stopped` then has the reason. The machine is left fit for the next run, unless this one was interrupted.
        """
        self.recording.begin()
        self._stopwatch = Stopwatch(self.run.spent)
        with ExitStack() as stack:
            stack.callback(self._note_time_spent)
            stack.enter_context(self.stopper.catching_signals())
            stack.callback(self.close)
            if display:
                done = self.store.counts(self.run)
                done.pop(Status.NOT_RUN, None)
                self._listener = stack.enter_context(display(self.run.planned if self.run.plan_key else None, done))
            stopped = ""
            try:
                with self._winding_down():
                    yield
            except Stopped as stop:
                stopped = str(stop)
            except KeyboardInterrupt:
                self.stopper.interrupted = True
                stopped = Stop.INTERRUPT
        self.recording.finish(self._ending(stopped))

    @contextmanager
    def _winding_down(self) -> Iterator[None]:
        try:
            yield
        except Stopped as stop:
            if stop.is_budget:
                self.wind_down()
            raise
        self.wind_down()

    def _ending(self, stopped: str) -> str:
        """Returns why the run ended. Neither a budget nor a plan's end may hide that the machine failed a vector."""
        if stopped not in ("", Stop.BUDGET):
            return stopped
        if unanswered := self.store.first_not_run(self.run):
            return unanswered.message
        # Kernels are compiled as they are needed, so after an edit of one, a run has tested two versions of ttnn.
        is_on_this_ttnn = self.run.plan_key and self._testbed.target.uses_ttnn and not self._farm
        if is_on_this_ttnn and provenance(self.testbed).versions != self._versions_at_start:
            return "ttnn, its kernels or its compiler changed while it ran"
        return stopped

    def run_all(self, tasks: Iterable[Task], fetch: Callable[[Key], Iterable[Task]]) -> None:
        """Runs a plan's tasks. `fetch` gives one of them again, if it has been put off."""
        testbed = self.testbed
        families = Families(self._remembered())

        def in_order(tasks: Iterable[Task]) -> Iterator[Task]:
            # A rerun was asked for its very vectors, and a replay for their order.
            if self.run.kind is RunKind.SWEEP:
                tasks = families.ordered(tasks, lambda task: task.params(testbed.machine), fetch)
            return (task for task in tasks if not self.skip(task))

        engine = supervised(testbed, self._stopwatch, rerun=not self.run.selection.replay)
        if self._farm:
            results = self._farm.engine(self.run.planned, testbed, self._stopwatch)(in_order(tasks), self.stopper)
        elif testbed.jobs > 1:
            results = in_parallel(engine, testbed.jobs, partial(worker_group, testbed), in_order)(tasks, self.stopper)
        else:
            results = engine(in_order(tasks), self.stopper)
        try:
            with closing(results):
                for result in results:
                    result = unless_it_passed(result, self.run, self.store, self._earlier_runs)
                    self.record(result)
                    families.learn(result)
        finally:
            self.run.put_off = families.summary()

    def run_one(self, task: Task, *, rerun: bool = True) -> Result:
        """Runs one task, and records its result. A failure is rerun in a fresh worker, unless `rerun` is false."""
        result = self.trial(task, rerun=rerun)
        self.record(result)
        return result

    def trial(self, task: Task, *, rerun: bool = False) -> Result:
        """Returns one task's result, once the machine has been cleared of blame, and does not record it."""
        if self._supervisor is None:
            devices = self._devices.enter_context(DeviceSession(self.testbed, self.stopper.checkpoint, self._stopwatch))
            self._supervisor = Supervisor(devices)
        return self._supervisor.settle(task, self.stopper.between_vectors, rerun=rerun)

    def skip(self, task: Task) -> Result | None:
        """Records a task as invalid or quarantined, and returns that result, if its mark says that it may not run."""
        if task.vector.mark.may_run(self.run.selection.include_quarantined):
            return None
        testbed = self.testbed
        mark = task.mark_under(testbed)
        if mark.may_run(self.run.selection.include_quarantined):
            return None
        result = task.not_run(mark.reason, testbed.target.name, testbed.machine)
        result.status = of_barred(mark.kind)
        self.record(result)
        return result

    def record(self, result: Result) -> None:
        """Commits a result, and shows it."""
        self.recording.add(result)
        self._listener(result)
        if self.run.id and time.monotonic() - self._saved_at > _SAVE_EVERY_SECONDS:
            self._saved_at = time.monotonic()
            self._note_time_spent()
            self.recording.note_progress()

    def _note_time_spent(self) -> None:
        self.run.spent = {phase: round(seconds, 3) for phase, seconds in self._stopwatch.seconds.items()}

    def group_of(self, task: Task) -> Hashable:
        """Returns what is equal for the tasks that one worker can run."""
        return worker_group(self._testbed, task)

    def wind_down(self) -> list[Result]:
        """Closes the devices, fit for the next run. It records, and returns, the failures that this brings to light."""
        try:
            results = list(self._supervisor.finish()) if self._supervisor else []
        finally:
            self.close()
        for result in results:
            self.record(result)
        return results

    def close(self) -> None:
        """Lets go of the devices. They are opened again if another task is run."""
        self._supervisor = None
        self._devices.close()

    @cached_property
    def _earlier_runs(self) -> list[Run]:
        """The planned runs on this target and machine."""
        runs = self.store.runs(with_pruned=True)
        place = (self.run.target, self.run.machine)
        return [run for run in runs if (run.target, run.machine) == place and run.plan_key]

    def _remembered(self) -> Iterator[Result]:
        """Yields what the latest runs on this target and machine showed about hangs and crashes."""
        return queries.around_hangs(self.store, self._earlier_runs[-_REMEMBERED_RUNS:], _REMEMBERED_PASSES)
