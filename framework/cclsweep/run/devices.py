"""Keeping one machine fit to run vectors.

A `DeviceSession` owns the worker, and replaces it when a task needs another mesh or the old one has died. Where the
machine can be reset, it is reset after a hang, a crash or a machine fault, and is then probed with gathers that are
known to be good. A task that met a machine fault is tried again, and is never blamed for it.

A mesh can also be refused on a healthy machine. If one fails to open, and fails again after a good probe, then its own
vectors fail, and it is not tried again.
"""

import time
from collections.abc import Hashable
from dataclasses import replace

from cclsweep import statuses
from cclsweep.errors import InternalError, MachineError
from cclsweep.machines.machine import Machine
from cclsweep.run.cards import missing_reset_tool, refuse_if_held, reset, reset_command
from cclsweep.run.stopping import Stopped
from cclsweep.space.rules import Mark
from cclsweep.space.values import Values
from cclsweep.statuses import Status, Stop
from cclsweep.stopwatch import Phase, Stopwatch
from cclsweep.store.vectors import COLLECTIVE
from cclsweep.targets.testbed import Testbed
from cclsweep.text import one_line
from cclsweep.worker.child import Checkpoint, ChildWorker, Worker
from cclsweep.worker.classify import MESH_DOES_NOT_FIT
from cclsweep.worker.in_process import InProcessWorker
from cclsweep.worker.task import Outcome, Task

RESET_TRIES = 3
# A failure under --keep-cache is searched for among the vectors on its cache, so their number is bounded.
VECTORS_PER_CACHE = 256
_TRIES_PER_VECTOR = 2
# The pause between two probes of a machine that has just been reset is this share of the time that it has to settle.
_PAUSE_SHARE = 0.1
_POLL_SECONDS = 0.05
_FAULTED_VECTORS_TO_STOP = 3
_PROBE: Values = {"op": "line_all_gather", "shape": (1, 1, 32, 32)}


def probe_cases(machine: Machine) -> list[Values]:
    """Returns gathers that between them cross every chip, each along a row or a column, since a turn can hang."""
    rows, columns = machine.shape
    axes = [axis for axis in (1, 0) if machine.shape[axis] > 1]
    return [_PROBE | {"mesh": f"{rows}x{columns}", "cluster_axis": axis} for axis in axes]


def worker_group(testbed: Testbed, task: Task) -> Hashable:
    """Returns what is equal for the tasks that one worker can run."""
    # ttnn reads its own timeout once.
    timeout = task.call_seconds(testbed) if testbed.target.uses_cards else None
    return task.worker_group(testbed.machine), task.served_by(testbed).dispatch, timeout


class DeviceSession:
    """One machine and its current worker. It hands back no outcome that a broken machine caused, if it can tell."""

    def __init__(
        self, testbed: Testbed, checkpoint: Checkpoint = lambda: None, stopwatch: Stopwatch | None = None
    ) -> None:
        self.testbed = testbed
        self.good_probes = 0
        # Under --keep-cache, these ran on the same cache before the last task did.
        self.earlier: list[Task] = []
        # Each failed closing of a worker, with the last task that it ran, until somebody takes them.
        self.failed_teardowns: list[tuple[Task, Outcome]] = []
        self._checkpoint = checkpoint
        self._stopwatch = stopwatch or Stopwatch()
        self._reset_command = None if testbed.in_process else reset_command(testbed)
        self._needs_probe = self.can_recover
        self._needs_reset = False
        self._faulted_vectors = 0
        self._worker: Worker | None = None
        self._group: Hashable = None
        self._last_task: Task | None = None
        self._cached: list[Task] = []
        self._killed_workers: set[int] = set()
        # Groups whose set-up fails for a reason of their own. Opening them again for each vector would take hours.
        # A reset may mend a module's own set-up, but not a mesh that a healthy machine has refused.
        self._failed_set_ups: dict[Hashable, Outcome] = {}
        self._refused_meshes: dict[Hashable, Outcome] = {}

    def __enter__(self) -> "DeviceSession":
        return self

    def __exit__(self, *_: object) -> None:
        self.retire_worker()

    @property
    def can_recover(self) -> bool:
        """Whether the machine can be reset."""
        return self._reset_command is not None

    def check_reset_tool(self) -> None:
        """Raises MachineError if there is no such tool. Otherwise the night would end at its first hang."""
        if self._reset_command and (remedy := missing_reset_tool(self._reset_command)):
            raise MachineError(f"{remedy}.")

    def attempt(self, task: Task) -> Outcome:
        """Runs a task. Its status is `not_run` if the machine failed each time, until that raises Stopped."""
        fault = ""
        was_refused_before = False
        for _ in range(_TRIES_PER_VECTOR):
            # First, since a worker that does not end well leaves the machine in doubt.
            self._retire_worker_unless_it_suits(task)
            self.make_ready()
            outcome = self._run(task)
            if outcome.status != Status.MACHINE_FAULT:
                self._faulted_vectors = 0
                self._needs_reset |= outcome.fatal and outcome.status != Status.UNSUPPORTED and self.can_recover
                return replace(outcome, machine_fault=fault) if fault else outcome
            fault = f"{Stop.BROKEN_MACHINE}: {one_line(outcome.message, 400)}"
            if not outcome.failed_to_open or self.testbed.in_process:
                self._needs_reset = self.can_recover
            elif was_refused_before:
                return self._refuse_mesh(task, outcome)
            else:
                was_refused_before = self._is_healthy_after(outcome)
        self._faulted_vectors += 1
        if self._faulted_vectors >= _FAULTED_VECTORS_TO_STOP:
            raise Stopped(fault)
        return replace(outcome, status=Status.NOT_RUN, message=fault)

    def _is_healthy_after(self, failure_to_open: Outcome) -> bool:
        """Returns whether a probe passes. The machine is reset first, if it needs that and can be."""
        if self.can_recover and MESH_DOES_NOT_FIT not in failure_to_open.message:
            self._needs_reset = True  # it may mend a link that the probe does not cross
        elif self.probe() is None:
            return True
        self.make_ready()
        return self.can_recover

    def _refuse_mesh(self, task: Task, failure: Outcome) -> Outcome:
        """Returns the outcome of each vector whose mesh will not open. No op was called, so no mark excuses it."""
        self._faulted_vectors = 0
        self._needs_reset = self.can_recover and MESH_DOES_NOT_FIT not in failure.message
        self._needs_probe = self.can_recover
        message = f"{failure.message}\nthe machine is healthy, and refused this mesh twice"
        refusal = replace(failure, status=Status.ERROR, message=message, fatal=False, defect=True)
        # The first of its vectors keeps the details.
        self._refused_meshes[worker_group(self.testbed, task)] = replace(refusal, log="", evidence=None)
        return refusal

    def make_ready(self) -> None:
        """Probes the machine and resets it, as far as it needs that. Raises Stopped if it cannot be mended."""
        if self._needs_probe and not self._needs_reset:
            self.probe()
        self.mend()

    def mend(self) -> None:
        """Resets the cards, if they are known to need it. Raises Stopped if that does not make them healthy."""
        if not self._needs_reset or not self._reset_command:
            return
        for _ in range(RESET_TRIES):
            self.retire_worker()
            with self._stopwatch.timing(Phase.RESETTING):
                if self.testbed.target.uses_cards:
                    refuse_if_held(self._killed_workers, self._checkpoint)
                # tt-smi exits 1 when a chip is slow to come back, and 0 with a link still down. So the probe decides.
                complaint = reset(self._reset_command, self.testbed.reset_timeout, self._checkpoint)
            problem = self._probe_until_settled()
            if problem is None:
                self._failed_set_ups.clear()
                return
        reasons = "; ".join(filter(None, [complaint, problem]))
        raise Stopped(f"{Stop.BROKEN_MACHINE}: not mended by {RESET_TRIES} resets; {reasons}")

    def _probe_until_settled(self) -> str | None:
        """Probes again and again, since chips and links come back some time after a reset. Returns what stays wrong."""
        seconds = min(self.testbed.target.settle_seconds, self.testbed.reset_timeout)
        deadline = time.monotonic() + seconds
        while (problem := self.probe()) and time.monotonic() < deadline:
            pause_ends = time.monotonic() + _PAUSE_SHARE * seconds
            with self._stopwatch.timing(Phase.RESETTING):
                while time.monotonic() < pause_ends:
                    self._checkpoint()
                    time.sleep(_POLL_SECONDS)
        return problem

    def probe(self) -> str | None:
        """Counts the chips, and checks a known-good collective across them all. Returns what is wrong."""
        self.retire_worker()
        with self._stopwatch.timing(Phase.RESETTING):
            failure = self._failed_probe()
        self._needs_probe = False
        self._needs_reset = failure is not None
        if failure:
            return f"the health probe failed: {one_line(failure.message, 400)}"
        self.good_probes += 1
        return None

    def retire_worker(self, *, gracefully: bool = True) -> None:
        """Ends the worker, if there is one. The next task gets a fresh one."""
        worker = self._worker
        task = self._last_task
        self._worker = None
        self._last_task = None
        self._cached = []
        if worker is None:
            return
        with self._stopwatch.timing(Phase.OPENING):
            failure = worker.end(gracefully=gracefully)
        if not worker.has_shut_down:
            # ttnn has not stopped the chips' firmware, and the next vector must not pay for that.
            self._needs_probe |= gracefully and self.can_recover
            self._killed_workers |= worker.killed
        if not (failure and task):
            return
        if failure.internal:
            raise InternalError(failure.traceback or failure.message)
        self._needs_reset |= failure.fatal and self.can_recover
        # It is the test's own fault, so no mark of the vector's excuses it.
        self.failed_teardowns.append((task, replace(failure, defect=True, worker=worker.name)))

    def _failed_probe(self) -> Outcome | None:
        # None of the run's own settings may make a healthy machine fail.
        plain = replace(
            self.testbed,
            keep_cache=False,
            dispatch="fast" if self.testbed.has_fast_dispatch else "slow",
            timeout=None,
            samples=0,
            device_perf=False,
            host_memory_gib=None,
        )
        with DeviceSession(plain, self._checkpoint) as devices:
            devices._killed_workers = self._killed_workers
            for case in probe_cases(plain.machine):
                task = Task.single(case, plain.machine, "probe", Mark())
                devices._retire_worker_unless_it_suits(task)
                outcome = devices._run(task)
                if outcome.status not in statuses.CLEAN:
                    return outcome
        return None

    def _run(self, task: Task) -> Outcome:
        self.earlier = []
        try:
            outcome = self._open_for(task) or self._run_in_worker(task)
        except BaseException:
            self.retire_worker(gracefully=False)
            raise
        if outcome.fatal or outcome.internal:
            self.retire_worker(gracefully=False)
        elif outcome.wore_out_worker:
            self.retire_worker()
        if outcome.stops_run:
            raise outcome.stops_run
        if outcome.internal:
            raise InternalError(outcome.traceback or outcome.message)
        return outcome

    def _retire_worker_unless_it_suits(self, task: Task) -> None:
        group = worker_group(self.testbed, task)
        will_open = group not in self._refused_meshes and group not in self._failed_set_ups
        if self._worker and will_open and (group != self._group or self._worker.is_worn()):
            self.retire_worker()

    def _open_for(self, task: Task) -> Outcome | None:
        """Sees that there is a worker which can run a task. Returns why there is none, or None."""
        group = worker_group(self.testbed, task)
        if known := self._refused_meshes.get(group) or self._failed_set_ups.get(group):
            return known
        if self._worker:
            return None
        testbed = task.served_by(self.testbed)
        self._group = group
        with self._stopwatch.timing(Phase.OPENING):
            if testbed.in_process:
                self._worker = InProcessWorker(testbed)
            else:
                self._worker = ChildWorker(testbed, self._checkpoint, task.call_seconds(testbed))
            problem = self._worker.open(task)
        if problem:
            self.retire_worker(gracefully=False)
            if not problem.fatal:
                self._failed_set_ups[group] = problem
        return problem

    def _run_in_worker(self, task: Task) -> Outcome:
        assert self._worker is not None
        self._last_task = task
        if len(self._cached) >= VECTORS_PER_CACHE:
            task = replace(task, starts_afresh=True)
        start = time.perf_counter()
        outcome = self._worker.run(task, task.call_seconds(self.testbed))
        outcome.duration_s = time.perf_counter() - start
        outcome.worker = self._worker.name
        rest = Phase.HANGING if outcome.status in statuses.FATAL or outcome.is_silent else Phase.RUNNING
        self._stopwatch.add({**outcome.spent, rest: outcome.duration_s - sum(outcome.spent.values())})
        if not (task.starts_afresh or outcome.emptied_cache):
            self.earlier = self._cached
        if self.testbed.keep_cache and task.kind == COLLECTIVE:
            self._cached = [*self.earlier, task]
        return outcome
