"""A spool holds a long array in a temporary file, so that planning takes the same memory for any suite."""

import weakref
from collections.abc import Iterable, Iterator
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np
from numpy.typing import NDArray

CHUNK_ROWS = 32_768
_BYTES_IN_MEMORY = 1 << 17


class Spool:
    """A spool is an array that is written at its end, and read a part at a time. All its rows have one dtype."""

    def __init__(self, parts: Iterable[NDArray[Any]] = ()) -> None:
        self._file = SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._dtype: np.dtype[Any] = np.dtype(np.int64)
        self._length = 0
        for rows in parts:
            self.append(rows)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return (self.read(start, start + CHUNK_ROWS) for start in range(0, self._length, CHUNK_ROWS))

    def append(self, rows: NDArray[Any]) -> None:
        """Adds some rows."""
        self._dtype = rows.dtype
        self._file.seek(0, 2)
        self._file.write(rows.tobytes())
        self._length += len(rows)

    def read(self, start: int = 0, stop: int | None = None) -> NDArray[Any]:
        """Returns the rows from `start` to `stop`, or to the end."""
        self._file.seek(start * self._dtype.itemsize)
        data = self._file.read(-1 if stop is None else (stop - start) * self._dtype.itemsize)
        return np.frombuffer(data, self._dtype)
