"""One background thread, which overlaps a slow read or write with its caller's own work."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


class Background(ThreadPoolExecutor):
    """An executor that does its jobs in order, in one other thread.

    Python refuses a pool any work once the main thread has returned, though a program's own threads go on. From then
    on, each job is done in the caller's thread.
    """

    def __init__(self) -> None:
        super().__init__(max_workers=1)

    def submit(
        self, job: Callable[Arguments, Returned], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Future[Returned]:
        with suppress(RuntimeError):
            return super().submit(job, *args, **kwargs)

        self.shutdown()  # Wait for the earlier jobs, to keep the order.
        future: Future[Returned] = Future()
        try:
            future.set_result(job(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future
