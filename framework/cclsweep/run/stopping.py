"""Ending a run early: at its budget, or on a signal."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NoReturn

from cclsweep.errors import MachineError
from cclsweep.statuses import Stop


class Stopped(MachineError):
    """The run has ended early. The message is the reason given to every vector that did not run."""

    @property
    def is_budget(self) -> bool:
        """Whether it only ran out of time, so that what is under way may be finished."""
        return str(self) == Stop.BUDGET


def raise_stop(reason: str) -> NoReturn:
    """Raises what stopped a run, for a command that then has no answer to give."""
    if reason == Stop.INTERRUPT:
        raise KeyboardInterrupt
    raise Stopped(reason)


@dataclass
class Stopper:
    """What a run asks, as it goes, whether it must stop. It says so by raising Stopped."""

    # On time.monotonic(). No vector starts after it.
    budget_ends: float | None = None
    interrupted: bool = False
    # Only a command owns its process's signals.
    takes_signals: bool = False

    def start_budget(self, budget_s: float | None) -> None:
        """Lets vectors start for so long from now, or for ever."""
        self.budget_ends = None if budget_s is None else time.monotonic() + budget_s

    def checkpoint(self) -> None:
        """Stops if that is wanted even in the middle of a vector."""
        if self.interrupted:
            raise Stopped(Stop.INTERRUPT)

    def between_vectors(self) -> None:
        """Stops if no further vector may start."""
        self.checkpoint()
        if self.budget_ends is not None and time.monotonic() >= self.budget_ends:
            raise Stopped(Stop.BUDGET)

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Takes over the process's signals. One only sets a flag, so it can never land in the middle of a commit."""
        if not self.takes_signals:
            yield
            return

        def note(*_: object) -> None:
            self.interrupted = True

        numbers = [signal.SIGINT, signal.SIGTERM]
        # Under nohup it is ignored, and must stay so.
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
            numbers.append(signal.SIGHUP)
        before = {number: signal.signal(number, note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
