"""Turning a file's bytes into text: whole for a table, and a part at a time for a trace, which may be gigabytes."""

import io
from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO, TextIO

from cclsweep.errors import SweepError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

# No record of a call comes near this. A constant in MLIR may pass it.
MAX_RECORD_CHARACTERS = 2**23

# What editors, shells and spreadsheets write. Given every encoding, a lone multiplication sign passes for Japanese.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


def encoding_of(data: bytes) -> str:
    # Imported here, since `try` and `tune` load this package and read no file.
    import charset_normalizer

    # An encoding must decode all of the data. But it is scored on how like prose the text is, which rows of numbers
    # and symbols are not, so only the first words are scored, and leniently.
    match = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, steps=1, chunk_size=32, threshold=1).best()
    if match is None:
        raise SweepError("it is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8")
    return match.encoding


def open_text(file: BinaryIO, encoding: str) -> TextIO:
    """Returns a file as text, with every line ending as \\n."""
    # All that is read from a trace is ASCII, so a stray byte far into one is no reason to refuse it.
    return io.TextIOWrapper(file, encoding, errors="replace")


def decode(data: bytes, encoding: str) -> str:
    """Returns some bytes as text, without byte order marks or DOS's mark for the end of a file."""
    return open_text(io.BytesIO(data), encoding).read().replace("\ufeff", "").rstrip("\x1a")


def whole_characters(start: bytes) -> bytes:
    """Returns the start of a file, shortened so as not to end within a character."""
    # Four bytes are whole units of any encoding, and in UTF-8 a byte below 128 always ends a character.
    end = len(start) - len(start) % 4
    while end and start[end - 1] >= 128:
        end -= 4
    return start[:end]


def lines_of(file: TextIO) -> Iterator[str]:
    """Yields each line, cut to the longest that a record may be."""
    while line := file.readline(MAX_RECORD_CHARACTERS):
        # Files that were joined end to end may each begin with a byte order mark.
        yield line.lstrip("\ufeff")
        while len(line) == MAX_RECORD_CHARACTERS and not line.endswith("\n"):
            line = file.readline(MAX_RECORD_CHARACTERS)


def rewind(start: bytes, rest: BinaryIO) -> BinaryIO:
    """Returns the whole of a file whose start has been read already. It may be a pipe, which cannot seek."""
    return io.BufferedReader(_Rejoined(start, rest), buffer_size=2**16)


class _Rejoined(io.RawIOBase):
    def __init__(self, start: bytes, rest: BinaryIO) -> None:
        self._start = io.BytesIO(start)
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        data = self._start.read(len(view)) or self._rest.read(len(view))
        view[: len(data)] = data
        return len(data)
