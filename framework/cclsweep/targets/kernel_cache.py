"""A bounded cache of real kernels. ttnn never evicts any, and a sweep compiles new ones all night.

Workers may share it. ttnn writes each file under a name of its own and then renames it, and the cache is emptied only
while no worker holds it.
"""

import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cclsweep.errors import MachineError, SweepError
from cclsweep.targets.cache import cache_folder
from cclsweep.targets.catalog import Target

LIMIT_VARIABLE = "SWEEP_KERNEL_CACHE_GIB"
_DEFAULT_GIB = 20
# Adding up a full cache takes seconds, and workers can start more often than that.
_WEIGH_EVERY_SECONDS = 600


def folder_for(target: Target) -> Path | None:
    """Returns our cache for a target, or None if it compiles no kernels or the user has named a cache of their own."""
    if not target.runs_kernels or os.environ.get("TT_METAL_CACHE"):
        return None
    return cache_folder() / target.name


@contextmanager
def in_use(target: Target) -> Iterator[None]:
    """Holds the cache for a worker's life. It is first emptied if it is over its limit, and no other worker has it."""
    if (folder := folder_for(target)) is None:
        yield
        return
    limit, stamp = _limit_bytes(), folder.with_suffix(".weighed")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock = folder.with_suffix(".lock").open("a")
    except OSError as error:
        raise MachineError(f"cannot use the kernel cache {folder}: {error.strerror}. Set TT_METAL_CACHE.") from None
    with lock:
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not stamp.exists() or abs(time.time() - stamp.stat().st_mtime) > _WEIGH_EVERY_SECONDS:
                stamp.touch()
                if _is_larger(folder, limit):
                    # All of it, since a part of a kernel's files could be taken for the whole.
                    shutil.rmtree(folder, ignore_errors=True)
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield


def _limit_bytes() -> float:
    text = os.environ.get(LIMIT_VARIABLE) or str(_DEFAULT_GIB)
    with suppress(ValueError):
        if float(text) > 0:
            return float(text) * 2**30
    raise SweepError(f"{LIMIT_VARIABLE}={text!r} is not a positive number. Give a size in GiB, such as 20.")


def _is_larger(folder: Path, limit: float) -> bool:
    used = 0
    for parent, _, names in os.walk(folder):
        with suppress(OSError):
            used += sum(Path(parent, name).lstat().st_size for name in names)
        if used > limit:
            return True
    return False
