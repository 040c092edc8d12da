"""Output streams that outlive their readers."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO


class Forgiving:
    """A stream that can fail, as with `| head` or a full disk, without that ending the work."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        # Why output was lost, unless it was only that the reader went away.
        self.error: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._unless_gone():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._unless_gone():
            self._stream.flush()

    @contextmanager
    def _unless_gone(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):
                self.error = error
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
