"""This module ends a run early: at its budget, or on a signal."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from cclsweep.errors import MachineError
from cclsweep.statuses import Stop


class Stopped(MachineError):
    """The run has ended early. The message is the reason given to every vector that did not run."""


@dataclass
class Stopper:
    """A stopper is asked, as a run goes, whether it must stop. It says so by raising Stopped."""

    # On time.monotonic(). No vector starts after it.
    budget_ends: float | None = None
    interrupted: bool = False

    @classmethod
    def after(cls, budget_s: float | None) -> "Stopper":
        """Returns a stopper whose budget, if there is one, starts now."""
        return cls(None if budget_s is None else time.monotonic() + budget_s)

    def checkpoint(self) -> None:
        """Stops if that is wanted even in the middle of a vector."""
        if self.interrupted:
            raise Stopped(Stop.INTERRUPT)

    def between_vectors(self) -> None:
        self.checkpoint()
        if self.budget_ends is not None and time.monotonic() >= self.budget_ends:
            raise Stopped(Stop.BUDGET)

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Takes over the process's signals. One only sets a flag, so it can never land in the middle of a commit."""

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
