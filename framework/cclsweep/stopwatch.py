"""Where a run's time goes: the phases of its work, and the stopwatch that adds up the seconds of each."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from cclsweep.statuses import Word


class Phase(Word):
    """What a machine is doing."""

    # Starting and ending workers, with their meshes. That includes compiling firmware and the fabric's routers.
    OPENING = "opening"
    # The first enqueue of a call, in which ttnn builds its programs.
    COMPILING = "compiling"
    RUNNING = "running"
    # Making the inputs, moving them and the outputs, and comparing.
    CHECKING = "checking"
    # All the time of a vector that hung or crashed, with its evidence. Its worker gave no account of that.
    HANGING = "hanging"
    # Resets, and the probes that show the machine to be healthy.
    RESETTING = "resetting"


class Stopwatch:
    """Seconds by phase. Several jobs may share one."""

    def __init__(self, so_far: Mapping[str, float] | None = None) -> None:
        self._seconds = dict(so_far or {})
        self._lock = threading.Lock()

    @property
    def seconds(self) -> dict[str, float]:
        with self._lock:
            return {phase.value: self._seconds[phase] for phase in Phase if phase in self._seconds}

    def add(self, seconds: Mapping[str, float]) -> None:
        with self._lock:
            for phase, more in seconds.items():
                self._seconds[phase] = self._seconds.get(phase, 0) + more

    @contextmanager
    def timing(self, phase: Phase) -> Iterator[None]:
        """Adds the time of a block to a phase."""
        start = time.perf_counter()
        try:
            yield
        finally:
            self.add({phase: time.perf_counter() - start})
