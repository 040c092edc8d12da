"""The clock of a simulated worker's deadlines, which stands still while the worker waits for a core.

A simulator advances only while its process runs, so on a busy host the wall clock would call a right vector a hang.
This clock counts the processor time of the worker and of all that it has started. A kernel that hangs keeps the
simulator spinning, and so uses that up. A worker that hangs asleep uses none, so time asleep counts too.
"""

import time
from contextlib import suppress
from pathlib import Path

import psutil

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
