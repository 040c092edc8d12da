"""This module keeps two runs off one machine's cards."""

import os
import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from cclsweep.errors import MachineError
from cclsweep.targets.settings import Settings

LOCK_VARIABLE = "SWEEP_LOCK"
# Not under TMPDIR: every user and every CI job on the machine must agree on it.
_CARDS_LOCK = "/tmp/cclsweep-cards.lock"


@contextmanager
def holding_cards(settings: Settings) -> Iterator[None]:
    """Holds the cards' lock: on hardware, and on any target once SWEEP_LOCK names a lock file."""
    path = os.environ.get(LOCK_VARIABLE) or (_CARDS_LOCK if settings.target.uses_cards else None)
    if path is None:
        yield
        return
    lock = FileLock(path, mode=0o666)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise MachineError(f"the cards are held by {_holder(Path(path))}. Wait for it, or end it.") from None
    except OSError as error:
        raise MachineError(
            f"cannot take the lock {path}: {error.strerror}. Set {LOCK_VARIABLE} to another file."
        ) from None
    # One note for each user, since /tmp lets nobody replace another's file.
    note = Path(f"{path}.holder-{os.getuid()}")
    try:
        who = f"process {os.getpid()} of user {psutil.Process().username()}"
        note.write_text(f"{who}, since {time.strftime('%F %T')}: {shlex.join(sys.argv)}")
        yield
    finally:
        note.unlink(missing_ok=True)
        lock.release()


def _holder(lock: Path) -> str:
    with suppress(OSError, ValueError):
        return max(lock.parent.glob(f"{lock.name}.holder-*"), key=lambda note: note.stat().st_mtime).read_text()
    return f"another run, through {lock}"
