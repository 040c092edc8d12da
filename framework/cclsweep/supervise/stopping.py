"""Why a run ends early, and how a signal gets that far."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from cclsweep import statuses
from cclsweep.errors import MachineError


class Stopped(MachineError):
    """The message is the reason given to every vector that did not run."""


@dataclass
class Stopper:
    # On time.monotonic(). No vector starts after it.
    budget_ends: float | None = None
    interrupted: bool = False

    def checkpoint(self) -> None:
        """During a vector."""
        if self.interrupted:
            raise Stopped(statuses.INTERRUPT)

    def between_vectors(self) -> None:
        self.checkpoint()
        if self.budget_ends is not None and time.monotonic() >= self.budget_ends:
            raise Stopped(statuses.BUDGET)

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """A signal only sets a flag, so that it can never land in the middle of a commit."""

        def note(*_: object) -> None:
            self.interrupted = True

        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
            numbers.append(signal.SIGHUP)
        before = {number: signal.signal(number, note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
