"""Catching stray exceptions, which Python only prints: those of other threads, and of destructors.

A failed check there would otherwise leave its vector a pass. After each vector, the threads that it started get a short
time to end. A stray that comes later fails the vector that is then running, or else the module's teardown.
"""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from cclsweep.worker.task import Renew

# A thread may be meant to live on, so the wait for it has a limit.
_GRACE_SECONDS = 2.0


class Stray(NamedTuple):
    # "in a thread" or "in a destructor".
    place: str
    error: BaseException


class Strays:
    """The stray exceptions that nobody has been told of yet."""

    def __init__(self) -> None:
        self._caught: list[Stray] = []
        self._known_threads = set(threading.enumerate())
        # Those that have been waited for once, and may still be running.
        self._awaited_threads: list[threading.Thread] = []

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Catches stray exceptions for the length of a block. They are still printed."""
        thread_hook = threading.excepthook
        destructor_hook = sys.unraisablehook

        def in_thread(event: threading.ExceptHookArgs) -> None:
            error = event.exc_value
            is_clean_exit = isinstance(error, SystemExit) and not error.code
            if error is not None and not is_clean_exit:
                self._caught.append(Stray("in a thread", error))
            thread_hook(event)

        def in_destructor(event: "sys.UnraisableHookArgs") -> None:
            if isinstance(event.exc_value, AssertionError):  # libraries' destructors often raise others, harmlessly
                self._caught.append(Stray("in a destructor", event.exc_value))
            destructor_hook(event)

        threading.excepthook = in_thread
        sys.unraisablehook = in_destructor
        try:
            yield
        finally:
            threading.excepthook = thread_hook
            sys.unraisablehook = destructor_hook

    def ignore_running_threads(self) -> None:
        """Stops waiting for the threads that exist now, such as a fixture's. Their failures still count."""
        self._known_threads = set(threading.enumerate())

    def take(self, renew: Renew) -> Stray | None:
        """Waits for new threads to end, and returns the first stray since this was last asked."""
        new_threads = [thread for thread in threading.enumerate() if thread not in self._known_threads]
        self._known_threads.update(new_threads)
        awaited = [thread for thread in new_threads if _is_worth_waiting_for(thread)]
        if awaited:
            renew(_GRACE_SECONDS)
            self._awaited_threads += awaited
        return self._take_after(awaited)

    def take_last(self) -> Stray | None:
        """Returns what `take` does, after one more wait for the threads that outlived their vectors."""
        return self._take_after(self._awaited_threads)

    def _take_after(self, threads: list[threading.Thread]) -> Stray | None:
        deadline = time.monotonic() + _GRACE_SECONDS
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
        caught = self._caught
        self._caught = []
        return caught[0] if caught else None


def _is_worth_waiting_for(thread: threading.Thread) -> bool:
    # A pool's threads never end, and it hands their exceptions to whoever asks for the results.
    return not thread.daemon and not thread.name.startswith("ThreadPoolExecutor")
