"""A claim shows that a process is working on a run. The kernel drops it when that process ends, however it does."""

from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from cclsweep.store.records import Run
from cclsweep.store.results import ResultStore


@contextmanager
def claiming(store: ResultStore, run: Run) -> Iterator[bool]:
    """Holds a run for the length of a block. It gives False, and holds nothing, if another process has the run."""
    assert store.path is not None
    path = store.path.with_name(f".{run.uid}.lock")
    lock = FileLock(path, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        yield False
        return
    try:
        yield True
    finally:
        path.unlink(missing_ok=True)
        lock.release()
