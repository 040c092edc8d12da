"""The cache folder, which holds all that cclsweep keeps outside a project. Any of it can be made again.

sfpi/VERSION/            a kernel compiler that `sweep setup` got
simulators/RELEASE/      the simulator's libraries, and a folder of descriptors for each machine
checks/                  what the last check of each simulator found
kernels/                 a kernel map for each build of ttnn
roots/                   runtime roots made of links
hardware/, ttsim/        compiled kernels
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from cclsweep.errors import MachineError

_MOST_KERNEL_MAPS = 8


def cache_folder() -> Path:
    """Returns `$XDG_CACHE_HOME/cclsweep`, which is `~/.cache/cclsweep` by default."""
    return platformdirs.user_cache_path("cclsweep").absolute()


def kernel_map_path(key: str) -> Path:
    """Returns the file of one ttnn's kernel map. A new one displaces the oldest, since each rebuild of ttnn has one."""
    path = cache_folder() / "kernels" / f"{key}.db"
    if not path.exists():
        with suppress(OSError):
            newest_first = sorted(path.parent.glob("*.db"), key=lambda other: -other.stat().st_mtime)
            for old in newest_first[_MOST_KERNEL_MAPS - 1 :]:
                old.unlink()
    return path


@contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """Gives a path at which to make a file or a folder, and then moves it to `destination` in one step.

    So a reader never finds it half made. A file replaces the one that is there. A folder does not: if another
    process has made it in the meantime, that one stays.
    """
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        workshop = Path(tempfile.mkdtemp(prefix=".part-", dir=destination.parent))
        try:
            draft = workshop / destination.name
            yield draft
            _move(draft, destination)
        finally:
            shutil.rmtree(workshop, ignore_errors=True)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise MachineError(
            f"cannot write {destination}: {cause}. Make room there, or set XDG_CACHE_HOME to a folder of your own."
        ) from None


def _move(draft: Path, destination: Path) -> None:
    try:
        draft.replace(destination)
    except OSError:
        if not (draft.is_dir() and destination.is_dir()):
            raise
