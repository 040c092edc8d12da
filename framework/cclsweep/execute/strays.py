"""This module catches the exceptions that Python only prints: those of other threads, and of destructors."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

# A thread may be meant to live on, so the wait for it has a limit. A later failure is still reported.
_GRACE_SECONDS = 2.0


class Strays:
    """This holds the stray exceptions that nobody has been told of yet."""

    def __init__(self) -> None:
        self._caught: list[tuple[str, BaseException]] = []
        self._known = set(threading.enumerate())
        self._lingering: list[threading.Thread] = []

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Catches stray exceptions for the length of a block. They are still printed."""
        of_threads, of_destructors = threading.excepthook, sys.unraisablehook

        def in_thread(event: threading.ExceptHookArgs) -> None:
            error = event.exc_value
            if error and not (isinstance(error, SystemExit) and not error.code):
                self._caught.append(("in a thread", error))
            of_threads(event)

        def in_destructor(event: Any) -> None:
            if isinstance(event.exc_value, AssertionError):  # libraries' destructors often raise others, harmlessly
                self._caught.append(("in a destructor", event.exc_value))
            of_destructors(event)

        threading.excepthook, sys.unraisablehook = in_thread, in_destructor
        try:
            yield
        finally:
            threading.excepthook, sys.unraisablehook = of_threads, of_destructors

    def ignore_running_threads(self) -> None:
        """Stops waiting for the threads that exist now, such as a fixture's. Their failures still count."""
        self._known = set(threading.enumerate())

    def take(self, renew: Callable[[float], None]) -> tuple[str, BaseException] | None:
        """Waits for new threads to end, and returns where the first stray exception was raised, and what it was."""
        fresh = [thread for thread in threading.enumerate() if thread not in self._known]
        self._known.update(fresh)
        # A pool's threads never end, and it hands their exceptions to whoever asks for the results.
        if awaited := [each for each in fresh if not each.daemon and not each.name.startswith("ThreadPoolExecutor")]:
            renew(_GRACE_SECONDS)
            self._lingering += awaited
        return self._after(awaited)

    def take_last(self) -> tuple[str, BaseException] | None:
        """Returns what `take` does, after one more wait for the threads that outlived their vectors."""
        return self._after(self._lingering)

    def _after(self, threads: list[threading.Thread]) -> tuple[str, BaseException] | None:
        deadline = time.monotonic() + _GRACE_SECONDS
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
        caught, self._caught = self._caught, []
        return caught[0] if caught else None
