"""The runner's side of a worker process: it starts the worker, gives it tasks under a deadline, and ends it.

The runner starts a keeper, which forks the worker; keeper.py is their side. Three connections lead to them:

- The channel carries tasks to the worker. Back come outcomes, and numbers. The first number is the worker's process id.
  Each later one restarts the deadline, with that many seconds extra.
- The lifeline leads to the keeper, which sends the worker's exit status down it, and kills the worker when it is cut.
- The output has all that they print. Its end is kept as the log of a failure.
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

from cclsweep.errors import SweepError
from cclsweep.startup import python_calling, with_asserts
from cclsweep.statuses import CLEAN, FATAL, Status
from cclsweep.store.vectors import COLLECTIVE
from cclsweep.targets import kernel_cache
from cclsweep.targets.environment import worker_environment
from cclsweep.targets.kernel_log import BuildWatch
from cclsweep.targets.testbed import Testbed
from cclsweep.text import printable
from cclsweep.worker import classify
from cclsweep.worker.evidence import Witness
from cclsweep.worker.executors import failure_to_open, teardown_failure
from cclsweep.worker.running_time import RunningTime
from cclsweep.worker.task import Outcome, Task

GIVEN_UP = "a case was given up, since it was still running well after the budget had ended"

LOG_TAIL_BYTES = 8192
_READ_BYTES = 2**16
# A worker may never stop writing, so only this many more reads go into a log.
_MOST_LAST_READS = 4
_TRACEBACK_HEADING = "Traceback (most recent call last)"

_POLL_SECONDS = 0.1
_KILL_SECONDS = 10

# A worker is replaced once it has grown by this much. Its memory is measured once in so many tasks.
_MOST_GROWTH_BYTES = 2**30
_TASKS_PER_MEASUREMENT = 10

# Called while waiting. It raises to abandon the wait.
Checkpoint = Callable[[], None]


class Worker(Protocol):
    """Holds the devices of one worker group, and runs its tasks one at a time."""

    name: str
    # The ids of its processes that had to be killed.
    killed: set[int]
    # It closed the devices, and let ttnn shut down.
    has_shut_down: bool

    def open(self, task: Task) -> Outcome | None:
        """Opens the devices that a task needs. Returns why it could not, or None."""

    def run(self, task: Task, timeout: float) -> Outcome:
        """Runs a task. Each of its calls has `timeout` seconds. After a fatal outcome, only `end` may be called."""

    def is_worn(self) -> bool:
        """Returns whether to replace it, so that what it leaks stays bounded."""

    def end(self, *, gracefully: bool) -> Outcome | None:
        """Ends the worker. Returns the failure of a graceful teardown, or None."""


class ChildWorker:
    """A `Worker` in a process of its own, under a keeper, so that a crash or a hang costs one vector."""

    def __init__(self, testbed: Testbed, checkpoint: Checkpoint, call_seconds: float | None = None) -> None:
        """On cards, `call_seconds` becomes ttnn's own timeout."""
        self.name = uuid.uuid4().hex[:12]
        self._pid: int | None = None
        self.killed: set[int] = set()
        self.has_shut_down = False
        self._testbed = testbed
        self._checkpoint = checkpoint
        self._kernel_cache = ExitStack()
        self._kernel_cache.enter_context(kernel_cache.in_use(testbed.target))
        self._scratch = Path(tempfile.mkdtemp(prefix="cclsweep-"))
        self._environment = with_asserts(worker_environment(testbed, self._scratch, call_seconds))
        self._witness = Witness(self._scratch, self._environment, self._pause)
        self._builds = BuildWatch(self._environment)

        self._channel, their_channel = Pipe()
        self._lifeline, their_lifeline = socket.socketpair()
        with their_channel, their_lifeline:
            self._keeper = self._start_keeper(their_channel.fileno(), their_lifeline.fileno())
        assert self._keeper.stdout is not None
        self._output = self._keeper.stdout
        os.set_blocking(self._output.fileno(), False)
        self._clock = RunningTime(self._keeper.pid) if testbed.target.is_simulator else time.monotonic

        # The end of what it has printed since the last request.
        self._output_tail = b""
        self._opened_for: Task | None = None
        self._tasks_run = 0
        self._processes: list[psutil.Process] = []
        self._first_resident_bytes = 0

    def _start_keeper(self, channel: int, lifeline: int) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            python_calling("cclsweep.worker.keeper", channel, lifeline, self._scratch),
            env=self._environment | {"PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=(channel, lifeline),
            start_new_session=True,
        )

    def open(self, task: Task) -> Outcome | None:
        outcome = self._request((self._testbed, task), self._testbed.target.open_seconds)
        if outcome.status == Status.PASS:
            self._opened_for = task
            self._builds.note_opening()
            return None
        if self._pid is None and outcome.status == Status.CRASH and _TRACEBACK_HEADING in outcome.log:
            return Outcome(Status.ERROR, f"the worker could not start:\n{outcome.log}", internal=True)
        if outcome.status in FATAL:
            return failure_to_open(outcome)
        return outcome

    def run(self, task: Task, timeout: float) -> Outcome:
        self._tasks_run += 1
        outcome = self._request(task, timeout, task.give_up_at)
        if self._testbed.target.uses_ttnn:
            outcome.built = self._builds.since_last(outcome.built, task.changed)
        return outcome

    def is_worn(self) -> bool:
        if self._tasks_run % _TASKS_PER_MEASUREMENT == 1:
            resident_bytes = self._resident_bytes()
            if not self._first_resident_bytes:
                self._first_resident_bytes = resident_bytes
            if resident_bytes - self._first_resident_bytes > _MOST_GROWTH_BYTES:
                return True
        return self._tasks_run >= self._testbed.target.vectors_per_worker

    def end(self, *, gracefully: bool) -> Outcome | None:
        # Closing after a hang can take four minutes a chip, so then the worker is only killed.
        try:
            if gracefully and self._opened_for:
                return self._close_devices(self._opened_for)
            return None
        finally:
            self._kill()

    def _resident_bytes(self) -> int:
        try:
            if not self._processes:  # they are slow to find
                self._processes = psutil.Process(self._keeper.pid).children()
            return sum(process.memory_info().rss for process in self._processes)
        except psutil.Error:
            return 0

    def _request(self, message: object, timeout: float, give_up_at: float | None = None) -> Outcome:
        self._output_tail = b""
        self._witness.begin()
        with suppress(OSError):  # if the worker is dead, the wait says how it died
            self._channel.send(message)
        outcome = self._await_outcome(timeout, give_up_at)
        if outcome.status not in CLEAN:
            outcome.log = self._log()
        if (outcome.status in FATAL or outcome.is_silent) and message is not None:
            outcome.evidence = self._witness.gather(self._pid if outcome.is_silent else None)
        return outcome

    def _pause(self, seconds: float) -> bool:
        """Waits a moment for evidence, and returns whether there is time to wait on. A stop must not lose the hang."""
        time.sleep(seconds)
        self._read_output()  # or a worker that prints would block
        try:
            self._checkpoint()
        except SweepError:
            return False
        return True

    def _await_outcome(self, timeout: float, give_up_at: float | None) -> Outcome:
        """Waits until the worker answers, dies, misses its deadline, or prints that another process has the cards."""
        output = self._output.fileno()
        sources: list[int | Connection | socket.socket] = [self._channel, self._lifeline, output]
        allowed = timeout
        deadline = self._clock() + allowed
        while True:
            self._checkpoint()
            seconds_left = deadline - self._clock()
            ready, _, _ = select.select(sources, [], [], max(0, min(seconds_left, _POLL_SECONDS)))
            if output in ready and self._read_output():
                cards_are_held = classify.from_waiting(self._output_tail.decode(errors="replace"))
                if cards_are_held:
                    return cards_are_held
            if self._channel in ready:
                try:
                    answer = self._channel.recv()
                except (EOFError, OSError):
                    sources.remove(self._channel)  # the lifeline will say why
                    continue
                if isinstance(answer, Outcome):
                    return answer
                if self._pid is None:
                    self._pid = answer
                else:
                    allowed = timeout + answer
                deadline = self._clock() + allowed
            elif self._lifeline in ready:
                return self._death()
            elif seconds_left <= 0:
                return classify.from_silence(round(allowed, 3), self._log(), is_opening=not self._opened_for)
            if give_up_at is not None and time.monotonic() > give_up_at:
                return Outcome(Status.NOT_RUN, GIVEN_UP, fatal=True, is_silent=True)

    def _death(self) -> Outcome:
        sent = self._lifeline.recv(16)
        # A keeper that was itself killed has sent nothing.
        exit_code = int(sent) if sent else None
        return classify.from_death(exit_code, self._log(), simulated=self._testbed.target.is_simulator)

    def _read_output(self) -> bool:
        """Reads some of what the worker has printed, and returns whether there was any."""
        try:
            data = os.read(self._output.fileno(), _READ_BYTES)
        except BlockingIOError:
            return False
        self._output_tail = (self._output_tail + data)[-LOG_TAIL_BYTES:]
        return bool(data)

    def _log(self) -> str:
        for _ in range(_MOST_LAST_READS):
            if not self._read_output():
                break
        return printable(self._output_tail.decode(errors="replace"))[-LOG_TAIL_BYTES:]

    def _close_devices(self, opened_for: Task) -> Outcome | None:
        self._checkpoint = lambda: None  # a run that is stopping still closes its devices
        outcome = self._request(None, self._testbed.target.close_seconds)
        if outcome.status == Status.PASS:
            self.has_shut_down = self._exits_cleanly()
        # Real devices, and simulated ones, can be slower than this to close with nothing wrong.
        may_be_slow = opened_for.kind == COLLECTIVE or self._testbed.target.runs_kernels
        if outcome.status == Status.HANG and may_be_slow:
            return None
        outcome.worker = self.name
        return teardown_failure(outcome, opened_for.module)

    def _exits_cleanly(self) -> bool:
        """Waits for a worker that has closed its devices to end by itself. How it ends is no vector's fault."""
        deadline = time.monotonic() + self._testbed.target.exit_seconds
        while time.monotonic() < deadline:
            self._read_output()
            if select.select([self._lifeline], [], [], _POLL_SECONDS)[0]:
                return self._lifeline.recv(16) == b"0"
        return False

    def _kill(self) -> None:
        if self._testbed.target.uses_cards and not self.has_shut_down:
            with suppress(psutil.Error):
                self.killed = {process.pid for process in psutil.Process(self._keeper.pid).children(recursive=True)}
        self._lifeline.shutdown(socket.SHUT_WR)
        # The keeper's end closes as it exits.
        self._lifeline.settimeout(_KILL_SECONDS)
        with suppress(OSError):
            while self._lifeline.recv(16):
                pass
        # In case the keeper itself was killed or stopped. It has not been reaped, so its id is still its own.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._keeper.pid, signal.SIGKILL)
        self._keeper.wait()
        for connection in (self._channel, self._lifeline, self._output):
            connection.close()
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._kernel_cache.close()
