"""This module overlaps a slow read or write with its caller's own work."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")


class Background(ThreadPoolExecutor):
    """A background does its jobs in order, in one other thread.

    Python refuses a pool any work once the main thread has returned, though a program's own threads go on. From then
    on, each job is done in the caller's thread.
    """

    def __init__(self) -> None:
        super().__init__(max_workers=1)

    def submit(
        self, job: Callable[Arguments, Answer], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Future[Answer]:
        with suppress(RuntimeError):
            return super().submit(job, *args, **kwargs)
        self.shutdown()  # the earlier jobs end first
        done: Future[Answer] = Future()
        try:
            done.set_result(job(*args, **kwargs))
        except Exception as error:
            done.set_exception(error)
        return done
