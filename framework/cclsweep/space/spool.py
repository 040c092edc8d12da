"""Long arrays in temporary files, so that planning takes the same memory for a suite of any size."""

import os
import weakref
from collections.abc import Iterable, Iterator
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np
from numpy.typing import NDArray

# An array of any one dtype, which may be a record's.
Array = NDArray[Any]

CHUNK_ROWS = 32_768
# A spool that is smaller than this never touches the disk.
_BYTES_IN_MEMORY = 128 * 1024


class Spool:
    """An array that is written at its end, and read a chunk at a time. All its rows must have one dtype.

    >>> spool = Spool([np.arange(3), np.arange(2)])
    >>> len(spool), spool.read(2, 4).tolist()
    (5, [2, 0])
    """

    def __init__(self, parts: Iterable[Array] = ()) -> None:
        self._file = SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115 - it is closed when the spool is dropped
        weakref.finalize(self, self._file.close)
        self._dtype: np.dtype[np.generic] = np.dtype(np.int64)
        self._length = 0
        for rows in parts:
            self.append(rows)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Array]:
        """Returns the rows that it has now, in chunks of CHUNK_ROWS."""
        starts = range(0, self._length, CHUNK_ROWS)
        return (self.read(start, start + CHUNK_ROWS) for start in starts)

    def append(self, rows: Array) -> None:
        self._dtype = rows.dtype
        self._file.seek(0, os.SEEK_END)
        self._file.write(rows.tobytes())
        self._length += len(rows)

    def read(self, start: int = 0, stop: int | None = None) -> Array:
        """Returns the rows from `start` to `stop`, or to the end."""
        row_bytes = self._dtype.itemsize
        self._file.seek(start * row_bytes)
        data = self._file.read() if stop is None else self._file.read((stop - start) * row_bytes)
        return np.frombuffer(data, self._dtype)
