"""This module keeps one machine fit to run vectors: it owns the worker, and resets and probes the cards.

This module keeps two runs off one machine's cards.

This module resets the cards, under a deadline.
"""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from cclsweep import statuses
from cclsweep.errors import InternalError, MachineError
from cclsweep.machines.machine import Machine
from cclsweep.run.stopping import Stopped
from cclsweep.space.rules import Mark
from cclsweep.space.values import Values
from cclsweep.statuses import Status, Stop
from cclsweep.store.vectors import COLLECTIVE
from cclsweep.targets.testbed import Testbed
from cclsweep.text import one_line, printable
from cclsweep.worker.child import Checkpoint, ChildWorker, Worker
from cclsweep.worker.in_process import InProcessWorker
from cclsweep.worker.task import Outcome, Task

LOCK_VARIABLE = "SWEEP_LOCK"
# Not under TMPDIR: every user and every CI job on the machine must agree on it.
_CARDS_LOCK = "/tmp/cclsweep-cards.lock"


@contextmanager
def holding_cards(settings: Testbed) -> Iterator[None]:
    """Holds the cards' lock: on hardware, and on any target once SWEEP_LOCK names a lock file."""
    path = os.environ.get(LOCK_VARIABLE) or (_CARDS_LOCK if settings.target.uses_cards else None)
    if path is None:
        yield
        return
    lock = FileLock(path, mode=0o666)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise MachineError(f"the cards are held by {_holder(Path(path))}. Wait for it, or end it.") from None
    except OSError as error:
        raise MachineError(
            f"cannot take the lock {path}: {error.strerror}. Set {LOCK_VARIABLE} to another file."
        ) from None
    # One note for each user, since /tmp lets nobody replace another's file.
    note = Path(f"{path}.holder-{os.getuid()}")
    try:
        who = f"process {os.getpid()} of user {psutil.Process().username()}"
        note.write_text(f"{who}, since {time.strftime('%F %T')}: {shlex.join(sys.argv)}")
        yield
    finally:
        note.unlink(missing_ok=True)
        lock.release()


def _holder(lock: Path) -> str:
    with suppress(OSError, ValueError):
        return max(lock.parent.glob(f"{lock.name}.holder-*"), key=lambda note: note.stat().st_mtime).read_text()
    return f"another run, through {lock}"


def reset_command(settings: Testbed) -> str | None:
    """Returns the command that resets the cards, if this run may.

    Off hardware only the flag counts, since a mock run must not reset the cards under somebody else's run.
    """
    if settings.reset_command or not settings.target.uses_cards:
        return settings.reset_command
    return os.environ.get("TT_SMI_RESET_COMMAND") or "tt-smi -r"


def reset(command: str, seconds: float, checkpoint: Checkpoint) -> str | None:
    """Runs the command, and returns what went wrong, if anything. Exit status 0 proves nothing: only a probe does."""
    with tempfile.TemporaryFile() as output:
        # The user's own command line, with nothing put into it, so a shell is what they expect.
        process = subprocess.Popen(
            command, shell=True, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
        try:
            deadline = time.monotonic() + seconds
            while process.poll() is None and time.monotonic() < deadline:
                checkpoint()
                time.sleep(0.02)
        finally:
            if timed_out := process.poll() is None:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(5)
        if timed_out:
            return f"the reset command `{command}` did not end within {seconds:g} s"
        output.seek(max(0, output.tell() - 200))
        said = one_line(printable(output.read().decode(errors="replace")))
    return (
        f"the reset command `{command}` exited with status {process.returncode} {said}".strip()
        if process.returncode
        else None
    )


RESET_TRIES = 3
# A failure under --keep-cache is searched for among the vectors on its cache, so their number is bounded.
VECTORS_PER_CACHE = 256
_TRIES_PER_VECTOR, _FAULTED_VECTORS_TO_STOP = 2, 3
_PROBE: Values = {"op": "line_all_gather", "shape": (1, 1, 32, 32)}


def probe_cases(machine: Machine) -> list[Values]:
    """Returns gathers that between them cross every chip, each along a row or a column, since a turn can hang."""
    rows, columns = machine.shape
    return [_PROBE | {"mesh": f"{rows}x{columns}", "cluster_axis": axis} for axis in (1, 0) if machine.shape[axis] > 1]


def worker_group(settings: Testbed, task: Task) -> Hashable:
    """Returns what is equal for the tasks that one worker can run."""
    return task.worker_group(settings.machine), task.served_by(settings).dispatch


class DeviceSession:
    """A device session is one machine and its current worker.

    It hands back no outcome that a broken machine caused, if it can tell.
    """

    def __init__(self, settings: Testbed, checkpoint: Checkpoint = lambda: None) -> None:
        self.settings, self._checkpoint = settings, checkpoint
        self._reset_command = None if settings.in_process else reset_command(settings)
        self._worker: Worker | None = None
        self._group: Hashable = None
        # Groups whose set-up fails for a reason of their own. Opening them again for each vector would take hours.
        self._unopenable: dict[Hashable, Outcome] = {}
        self._needs_probe, self._needs_reset = self.can_recover, False
        self._faulted_vectors = 0
        self.good_probes = 0
        self._last_task: Task | None = None
        self._cached: list[Task] = []
        # Under --keep-cache, these ran on the same cache before the last task did.
        self.earlier: list[Task] = []
        # Each failed closing of a worker, with the last task that it ran, until somebody takes them.
        self.failed_teardowns: list[tuple[Task, Outcome]] = []

    def __enter__(self) -> "DeviceSession":
        return self

    def __exit__(self, *_: object) -> None:
        self.retire_worker()

    @property
    def can_recover(self) -> bool:
        return self._reset_command is not None

    def attempt(self, task: Task) -> Outcome:
        """Runs a task. Its status is `not_run` if the machine failed each time, until that raises Stopped."""
        if self._needs_probe:
            self.probe()
        reason = ""
        for _ in range(_TRIES_PER_VECTOR):
            self.make_ready()
            outcome = self._run(task)
            self._needs_reset = outcome.fatal and outcome.status != Status.UNSUPPORTED and self.can_recover
            if outcome.status != Status.MACHINE_FAULT:
                self._faulted_vectors = 0
                return replace(outcome, machine_fault=reason) if reason else outcome
            reason = f"{Stop.BROKEN_MACHINE}: {one_line(outcome.message, 400)}"
        self._faulted_vectors += 1
        if self._faulted_vectors >= _FAULTED_VECTORS_TO_STOP:
            raise Stopped(reason)
        return replace(outcome, status=Status.NOT_RUN, message=reason)

    def make_ready(self) -> None:
        """Resets the cards, if the machine needs it. Raises Stopped if it cannot be mended."""
        if not self._needs_reset or not self._reset_command:
            return
        problem = None
        for _ in range(RESET_TRIES):
            self.retire_worker()
            problem = reset(self._reset_command, self.settings.reset_timeout, self._checkpoint) or self.probe()
            if problem is None:
                self._unopenable.clear()
                return
        raise Stopped(f"{Stop.BROKEN_MACHINE}: not mended by {RESET_TRIES} resets; {problem}")

    def probe(self) -> str | None:
        """Counts the chips, and checks a known-good collective across them all. Returns what is wrong."""
        self.retire_worker()
        dispatch = "fast" if self.settings.has_fast_dispatch else "slow"
        plain = replace(
            self.settings,
            keep_cache=False,
            dispatch=dispatch,
            timeout=None,
            samples=0,
            device_perf=False,
            host_memory_gib=None,
        )
        with DeviceSession(plain, self._checkpoint) as devices:
            for case in probe_cases(plain.machine):
                if (
                    outcome := devices._run(Task.single(case, plain.machine, "probe", Mark()))
                ).status not in statuses.CLEAN:
                    break
        healthy = outcome.status in statuses.CLEAN
        self._needs_probe, self._needs_reset = False, not healthy
        self.good_probes += healthy
        return None if healthy else f"the health probe failed: {one_line(outcome.message, 400)}"

    def retire_worker(self, *, gracefully: bool = True) -> None:
        """Ends the worker, if there is one. The next task gets a fresh one."""
        worker, self._worker = self._worker, None
        task, self._last_task, self._cached = self._last_task, None, []
        if worker and (failure := worker.end(gracefully=gracefully)) and task:
            if failure.internal:
                raise InternalError(failure.traceback or failure.message)
            self._needs_reset |= failure.fatal and self.can_recover
            # It is the test's own fault, so no mark of the vector's excuses it.
            self.failed_teardowns.append((task, replace(failure, defect=True, worker=worker.name)))

    def _run(self, task: Task) -> Outcome:
        self.earlier = []
        try:
            outcome = self._open_for(task) or self._run_in_worker(task)
        except BaseException:
            self.retire_worker(gracefully=False)
            raise
        if outcome.fatal or outcome.internal:
            self.retire_worker(gracefully=False)
        if outcome.stops_run:
            raise outcome.stops_run
        if outcome.internal:
            raise InternalError(outcome.traceback or outcome.message)
        return outcome

    def _open_for(self, task: Task) -> Outcome | None:
        if (group := worker_group(self.settings, task)) in self._unopenable:
            return self._unopenable[group]
        if self._worker and group == self._group and not self._worker.is_worn():
            return None
        self.retire_worker()
        settings = task.served_by(self.settings)
        self._worker = InProcessWorker(settings) if settings.in_process else ChildWorker(settings, self._checkpoint)
        self._group = group
        if problem := self._worker.open(task):
            self.retire_worker(gracefully=False)
            if not problem.fatal:
                self._unopenable[group] = problem
        return problem

    def _run_in_worker(self, task: Task) -> Outcome:
        assert self._worker is not None
        start, self._last_task = time.perf_counter(), task
        if len(self._cached) >= VECTORS_PER_CACHE:
            task = replace(task, starts_afresh=True)
        outcome = self._worker.run(task, self.settings.timeout or task.timeout or self.settings.target.vector_seconds)
        outcome.worker, outcome.duration_s = self._worker.name, time.perf_counter() - start
        self.earlier = [] if task.starts_afresh or outcome.emptied_cache else self._cached
        self._cached = [*self.earlier, task] if self.settings.keep_cache and task.kind == COLLECTIVE else []
        return outcome
