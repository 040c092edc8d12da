"""This is the runner's side of one worker: it starts it, gives it tasks under a deadline, and ends it.

The clock of a simulated worker's deadlines, which stands still while the worker waits for a core.

A simulator advances only while its process runs, so on a busy host the wall clock would call a right vector a hang.
This clock counts the processor time of the worker and of all that it has started. A kernel that hangs keeps the
simulator spinning, and so uses that up. A worker that hangs asleep uses none, so time asleep counts too.
"""

import os
import select
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Protocol

import psutil

from cclsweep.startup import python_calling, with_asserts
from cclsweep.statuses import CLEAN, Status
from cclsweep.store.vectors import COLLECTIVE
from cclsweep.targets import kernel_cache
from cclsweep.targets.environment import worker_environment
from cclsweep.targets.testbed import Testbed
from cclsweep.text import printable
from cclsweep.worker import classify
from cclsweep.worker.executors import in_teardown, unopened
from cclsweep.worker.task import Outcome, Task

# Finding a process's descendants reads all of /proc, so it is done no more often than this.
_SAMPLE_SECONDS = 0.5
# The clock never runs slower than this share of the wall clock, so that a stopped worker cannot hold a run for ever.
_SLOWEST = 1 / 100
# In /proc: running or waiting for a core, waiting for a disk, and stopped, as by a limit on its share of the host.
_AWAKE_STATES = ("R", "D", "T")


class RunningTime:
    """Called, it returns seconds from some starting point, as time.monotonic does."""

    def __init__(self, pid: int) -> None:
        self._root = psutil.Process(pid)
        self._sampled_at = time.monotonic()
        self._processor_seconds = 0.0
        self._seconds = 0.0

    def __call__(self) -> float:
        elapsed = time.monotonic() - self._sampled_at
        if elapsed >= _SAMPLE_SECONDS:
            self._sampled_at += elapsed
            self._seconds += self._counted(elapsed)
        return self._seconds

    def _counted(self, elapsed: float) -> float:
        """Returns how much of the time since the last sample counts."""
        total = 0.0
        is_awake = False
        with suppress(psutil.Error):
            for process in self._root.children(recursive=True):
                with suppress(psutil.Error, OSError):
                    times = process.cpu_times()
                    total += times.user + times.system + times.children_user + times.children_system
                    is_awake = is_awake or _is_awake(process)
        used = total - self._processor_seconds
        self._processor_seconds = total
        if not is_awake:
            return elapsed
        # Several compilers at once use more than a second in a second.
        return max(min(used, elapsed), elapsed * _SLOWEST)


def _is_awake(process: psutil.Process) -> bool:
    """Returns whether any thread of a process has work. psutil knows the state of the first thread only."""
    for stat in Path(f"/proc/{process.pid}/task").glob("*/stat"):
        with suppress(OSError, IndexError):
            if stat.read_text().rpartition(")")[2].split()[0] in _AWAKE_STATES:
                return True
    return False


LOG_TAIL_BYTES = 8192
_IS_TRACEBACK = "Traceback (most recent call last)"
_POLL_SECONDS, _CLOSE_SECONDS, _KILL_SECONDS = 0.1, 20, 10
_GROWTH_LIMIT_BYTES, _WEIGH_EVERY = 2**30, 10

# Called while waiting. It raises to abandon the wait.
Checkpoint = Callable[[], None]


class Worker(Protocol):
    """A worker holds one group's devices, and runs its tasks one at a time."""

    name: str
    tasks_run: int

    def open(self, task: Task) -> Outcome | None:
        """Opens the devices that a task needs. Returns why it could not, or None."""

    def run(self, task: Task, timeout: float) -> Outcome: ...

    def is_worn(self) -> bool: ...

    def end(self, *, gracefully: bool) -> Outcome | None:
        """Ends the worker. Returns the failure of a graceful teardown, or None."""


class ChildWorker:
    """This worker is a process of its own, under a keeper, so that a crash or a hang costs one vector."""

    def __init__(self, settings: Testbed, checkpoint: Checkpoint) -> None:
        self.name, self.tasks_run = uuid.uuid4().hex[:12], 0
        self._settings, self._checkpoint = settings, checkpoint
        self._held = ExitStack()
        self._held.enter_context(kernel_cache.in_use(settings.target))
        self._scratch = Path(tempfile.mkdtemp(prefix="cclsweep-"))
        self._channel, their_channel = Pipe()
        self._lifeline, their_lifeline = socket.socketpair()
        inherited = (their_channel.fileno(), their_lifeline.fileno())
        with their_channel, their_lifeline:
            self._keeper = subprocess.Popen(
                python_calling("cclsweep.worker.keeper", *inherited, self._scratch),
                env=with_asserts(worker_environment(settings, self._scratch)) | {"PYTHONUNBUFFERED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=inherited,
                start_new_session=True,
            )
        assert self._keeper.stdout is not None
        self._output = self._keeper.stdout
        os.set_blocking(self._output.fileno(), False)
        self._clock = RunningTime(self._keeper.pid) if settings.target.is_simulator else time.monotonic
        self._tail = b""
        self._processes: list[psutil.Process] = []
        self._first_weight: int | None = None
        self._opened_for: Task | None = None
        self._has_started = False

    def open(self, task: Task) -> Outcome | None:
        outcome = self._ask((self._settings, task), self._settings.target.open_seconds)
        if outcome.status == Status.PASS:
            self._opened_for = task
            return None
        if not self._has_started and outcome.status == Status.CRASH and _IS_TRACEBACK in outcome.log:
            return Outcome(Status.ERROR, f"the worker could not start:\n{outcome.log}", internal=True)
        return unopened(outcome) if outcome.status in (Status.CRASH, Status.HANG, Status.WATCHER) else outcome

    def run(self, task: Task, timeout: float) -> Outcome:
        self.tasks_run += 1
        return self._ask(task, timeout)

    def is_worn(self) -> bool:
        """Returns whether to replace it, so that what it leaks stays bounded."""
        if self.tasks_run % _WEIGH_EVERY == 1:
            weight = self._weight()
            self._first_weight = self._first_weight or weight
            if weight - self._first_weight > _GROWTH_LIMIT_BYTES:
                return True
        return self.tasks_run >= self._settings.target.vectors_per_worker

    def _weight(self) -> int:
        with suppress(psutil.Error):
            self._processes = self._processes or psutil.Process(self._keeper.pid).children()  # slow to find
            return sum(process.memory_info().rss for process in self._processes)
        return 0

    def _ask(self, message: object, timeout: float) -> Outcome:
        self._tail = b""
        with suppress(OSError):  # if it is dead, the wait says how
            self._channel.send(message)
        outcome = self._await_outcome(timeout)
        if outcome.status not in CLEAN:
            outcome.log = self._log()
        return outcome

    def _await_outcome(self, timeout: float) -> Outcome:
        allowed, since = timeout, self._clock()
        sources: list[int | Connection | socket.socket] = [self._channel, self._lifeline, self._output.fileno()]
        while True:
            self._checkpoint()
            left = since + allowed - self._clock()
            ready = select.select(sources, [], [], max(0, min(left, _POLL_SECONDS)))[0]
            if (
                self._output.fileno() in ready
                and self._read_output()
                and (busy := classify.from_waiting(self._tail.decode(errors="replace")))
            ):
                return busy
            if self._channel in ready:
                try:
                    answer = self._channel.recv()
                except (EOFError, OSError):
                    sources.remove(self._channel)
                    continue
                if isinstance(answer, Outcome):
                    return answer
                self._has_started = True
                allowed, since = timeout + answer, self._clock()
            elif self._lifeline in ready:
                code = self._lifeline.recv(16)
                simulated = self._settings.target.is_simulator
                return classify.from_death(int(code) if code else None, self._log(), simulated=simulated)
            elif left <= 0:
                return classify.from_silence(round(allowed, 3), self._log())

    def _read_output(self) -> bool:
        with suppress(BlockingIOError):
            data = os.read(self._output.fileno(), 2**16)
            self._tail = (self._tail + data)[-LOG_TAIL_BYTES:]
            return bool(data)
        return False

    def _log(self) -> str:
        for _ in range(4):  # bounded, since it may never stop writing
            if not self._read_output():
                break
        return printable(self._tail.decode(errors="replace"))[-LOG_TAIL_BYTES:]

    def end(self, *, gracefully: bool) -> Outcome | None:
        """Ends the worker. Closing after a hang can take four minutes a chip, so then it is only killed."""
        try:
            return self._let_it_close(self._opened_for) if gracefully and self._opened_for else None
        finally:
            self._kill()

    def _kill(self) -> None:
        self._lifeline.shutdown(socket.SHUT_WR)
        select.select([self._lifeline], [], [], _KILL_SECONDS)
        # In case the keeper itself was killed or stopped. It has not been reaped, so its id is still its own.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._keeper.pid, signal.SIGKILL)
        self._keeper.wait()
        for handle in (self._channel, self._lifeline, self._output):
            handle.close()
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._held.close()

    def _let_it_close(self, task: Task) -> Outcome | None:
        self._checkpoint = lambda: None  # a run that is stopping still closes its devices
        outcome = self._ask(None, _CLOSE_SECONDS)
        # Real devices, and simulated ones, can be slower than this to close with nothing wrong.
        if outcome.status == Status.HANG and (task.kind == COLLECTIVE or self._settings.target.runs_kernels):
            return None
        outcome.worker = self.name
        return in_teardown(outcome, task.module)
