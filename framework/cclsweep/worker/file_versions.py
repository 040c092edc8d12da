"""Which version of each of the user's files a module's own function depended on.

A worker tells each version once, with the next result. The ledger calls a night incomplete if it has two versions of
one file. The versions that the run was planned from are told too, so a module that was edited before a worker loaded
it is caught by the same rule.
"""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from cclsweep.loading.files_read import FileUse, modified_ns, watching_files
from cclsweep.loading.staleness import digest_of
from cclsweep.text import from_home

# The kernel stamps a file by a clock that can be this much behind.
_FILE_CLOCK_TICK_NS = 10_000_000


class FileVersions:
    """One worker's account. Make it as soon as the module has loaded, with the `sources` that were run for that."""

    def __init__(self, root: Path | None, planned: Mapping[str, str], sources: Iterable[Path]) -> None:
        self._root = root and root.resolve()
        self._untold = {(Path(path), digest) for path, digest in planned.items()}
        # When each file whose version has been noted was last modified.
        self._noted: dict[Path, int] = {}
        # A file that the vectors write is their own record, and no part of what is tested.
        self._own_files: set[Path] = set()
        for file in {*sources, *map(Path, planned)}:
            self._note(file)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Notes the files that a block reads."""
        started_ns = time.time_ns()
        with watching_files() as use:
            yield
        self._own_files |= use.written
        for file in use.read - self._own_files:
            self._note_read(file, use, started_ns)

    def take(self) -> list[list[str]]:
        """Returns the versions that have not been told yet, each as a file's name and a hash."""
        untold = [[self._name_of(file), digest] for file, digest in self._untold if file not in self._own_files]
        self._untold = set()
        return sorted(untold)

    def _note_read(self, file: Path, use: FileUse, started_ns: int) -> None:
        now_ns = modified_ns(file)
        if use.modified_ns.get(file, now_ns) != now_ns:
            self._untold.add((file, "as it was before an edit"))
        elif file not in self._noted and now_ns >= started_ns - _FILE_CLOCK_TICK_NS:
            self._own_files.add(file)  # another program has made it for this vector
            return
        if self._noted.get(file) != now_ns:
            self._note(file)

    def _note(self, file: Path) -> None:
        self._noted[file] = modified_ns(file)
        self._untold.add((file, digest_of([file])))

    def _name_of(self, file: Path) -> str:
        """Returns a file's name as it is stored, which within the project is the same on every host."""
        if self._root and file.is_relative_to(self._root):
            return str(file.relative_to(self._root))
        return from_home(str(file))
