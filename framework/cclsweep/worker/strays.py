"""Catching stray failures, which Python at most prints. A failed check in one would otherwise leave its vector a pass.

They are the exceptions of other threads and of destructors, those of futures and asyncio tasks whose result nobody
reads, and a `multiprocessing` child that ends with status 1, as it does for an exception.

After each vector, the threads and children that it started get a short time to end. A stray that comes later fails the
vector that is then running, or else the module's teardown, which waits for all but daemons.
"""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.process import BaseProcess
from typing import NamedTuple

from cclsweep.worker.task import Renew

# A thread may be meant to live on, so the wait for it has a limit.
_GRACE_SECONDS = 2.0
# This is within the deadline for closing the devices.
_LAST_WAIT_SECONDS = 15.0


class Stray(NamedTuple):
    # Such as "in a thread".
    place: str
    error: BaseException


class Strays:
    """The stray exceptions that nobody has been told of yet."""

    def __init__(self) -> None:
        self._caught: list[Stray] = []
        self._known_threads = set(threading.enumerate())
        # Those that have been waited for once, and may still be running.
        self._awaited: list[threading.Thread | BaseProcess] = []
        self._new_children: list[BaseProcess] = []
        self._unread: dict[Future[object], BaseException] = {}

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
            with self._watching_futures_and_children(), _logged_errors("asyncio", self._in_task):
                yield
        finally:
            threading.excepthook = thread_hook
            sys.unraisablehook = destructor_hook

    def _in_task(self, error: BaseException) -> None:
        self._caught.append(Stray("in an asyncio task", error))

    @contextmanager
    def _watching_futures_and_children(self) -> Iterator[None]:
        """Python has no hook for either, so their public methods are wrapped."""

        def failed(future: Future[object], error: BaseException) -> None:
            self._unread[future] = error

        def read(future: Future[object]) -> None:
            self._unread.pop(future, None)

        with ExitStack() as stack:
            stack.enter_context(_noting(Future, "set_exception", before=failed))
            stack.enter_context(_noting(Future, "result", after=read))
            stack.enter_context(_noting(Future, "exception", after=read))
            stack.enter_context(_noting(BaseProcess, "start", after=self._new_children.append))
            yield

    def ignore_running_threads(self) -> None:
        """Stops waiting for the threads that exist now, such as a fixture's. Their failures still count."""
        self._known_threads = set(threading.enumerate())

    def take(self, renew: Renew) -> Stray | None:
        """Waits for new threads and children to end, and returns the first stray since this was last asked."""
        new_threads = [thread for thread in threading.enumerate() if thread not in self._known_threads]
        self._known_threads.update(new_threads)
        # A pool's threads never end.
        started = [thread for thread in new_threads if not thread.name.startswith("ThreadPoolExecutor")]
        new: list[threading.Thread | BaseProcess] = [*started, *self._new_children]
        self._new_children.clear()
        self._awaited += new
        if awaited := [one for one in new if not one.daemon]:
            renew(_GRACE_SECONDS)
            _join(awaited, _GRACE_SECONDS)
        return self._take()

    def take_last(self) -> Stray | None:
        """Returns what `take` does, once all that outlived its vector has ended. A daemon gets only a short time."""
        _join([one for one in self._awaited if one.daemon], _GRACE_SECONDS)
        _join([one for one in self._awaited if not one.daemon], _LAST_WAIT_SECONDS)
        self._forget_those_that_ended()
        if any(not one.daemon for one in self._awaited):
            self._caught.append(Stray("in the background", RuntimeError("a thread or a child of a vector never ended")))
        return self._take()

    def _take(self) -> Stray | None:
        self._forget_those_that_ended()
        caught = [*self._caught, *(Stray("in a future that was never read", error) for error in self._unread.values())]
        self._caught = []
        self._unread.clear()
        return caught[0] if caught else None

    def _forget_those_that_ended(self) -> None:
        ended = [one for one in self._awaited if not _is_alive(one)]
        self._awaited = [one for one in self._awaited if one not in ended]
        for one in ended:
            with suppress(ValueError):  # it has been closed
                if isinstance(one, BaseProcess) and one.exitcode == 1:
                    self._caught.append(Stray("in a child process", RuntimeError("a child exited with status 1")))


def _is_alive(one: threading.Thread | BaseProcess) -> bool:
    with suppress(ValueError):  # it has been closed
        return one.is_alive()
    return False


def _join(started: list[threading.Thread | BaseProcess], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for one in filter(_is_alive, started):
        # A thread that a C library made cannot be joined.
        with suppress(AssertionError, RuntimeError):
            one.join(max(0, deadline - time.monotonic()))


@contextmanager
def _noting(
    owner: type, name: str, before: Callable[..., object] | None = None, after: Callable[..., object] | None = None
) -> Iterator[None]:
    """Within a block, has a method tell of each call: `before` with its arguments, `after` with its object."""
    method = getattr(owner, name)

    def noted(self: object, *arguments: object, **keywords: object) -> object:
        if before:
            before(self, *arguments, *keywords.values())
        try:
            return method(self, *arguments, **keywords)
        finally:
            if after:
                after(self)

    setattr(owner, name, noted)
    try:
        yield
    finally:
        setattr(owner, name, method)


@contextmanager
def _logged_errors(logger_name: str, tell: Callable[[BaseException], None]) -> Iterator[None]:
    """Tells of each exception that a logger records as an error, for the length of a block."""

    def note(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR and record.exc_info and record.exc_info[1]:
            tell(record.exc_info[1])
        return True

    logger = logging.getLogger(logger_name)
    logger.addFilter(note)
    try:
        yield
    finally:
        logger.removeFilter(note)
