"""ttnn's log of the kernels that it builds. Each line has a number and a source file: `41: ttnn/.../reader.cpp`.

ttnn writes it with no flag set. A call whose programs are in the cache builds nothing, and adds no line.
"""

from contextlib import suppress
from pathlib import Path

_NAMES = "watcher/kernel_names.txt"


class KernelLog:
    """The log in one folder of ttnn's, read a piece at a time."""

    def __init__(self, generated: Path) -> None:
        self._path = generated / _NAMES
        self._read_bytes = 0

    def skip_to_end(self) -> None:
        with suppress(OSError):
            self._read_bytes = self._path.stat().st_size

    def new_files(self) -> list[str]:
        """Returns the source files that have been logged since it was last read, each once, in their order."""
        try:
            with self._path.open("rb") as log:
                log.seek(self._read_bytes)
                added = log.read()
        except OSError:
            return []
        self._read_bytes += len(added)
        files = [line.partition(": ")[2] for line in added.decode(errors="replace").splitlines()]
        return [file for file in dict.fromkeys(files) if file.endswith(".cpp")]
