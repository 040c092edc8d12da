"""These read a file a part at a time, in memory that does not grow with the file."""

import io
import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO, TextIO

from cclsweep.errors import SweepError

# No record of a call comes near this many characters. A constant in MLIR may pass it.
MAX_RECORD_CHARACTERS = 2**23
_CHUNK = 2**16
_NOT_SPACE = re.compile(r"[^\s\ufeff\x1a]")


class Rewound(io.RawIOBase):
    """This is a file whose start has been read already, from its start again. A pipe cannot seek."""

    def __init__(self, start: bytes, rest: BinaryIO) -> None:
        self._start, self._rest = io.BytesIO(start), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._start.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def lines_of(file: TextIO) -> Iterator[str]:
    """Yields each line, cut to the longest that a record may be."""
    while line := file.readline(MAX_RECORD_CHARACTERS):
        yield line.lstrip("\ufeff")
        while len(line) == MAX_RECORD_CHARACTERS and not line.endswith("\n"):
            line = file.readline(MAX_RECORD_CHARACTERS)


class JsonCursor:
    """A cursor walks the outer levels of a JSON text, and has the json module parse each value that is asked for.

    Streaming parsers refuse the NaN and Infinity that Python writes for an argument such as a mask's fill.
    """

    def __init__(self, file: TextIO) -> None:
        self._file, self._decoder = file, json.JSONDecoder()
        self._text, self._at = "", 0
        self._line, self._counted_to = 1, 0

    @property
    def line(self) -> int:
        self._line += self._text.count("\n", self._counted_to, self._at)
        self._counted_to = self._at
        return self._line

    def peek(self) -> str:
        """Returns the next character that is not a space, or nothing at the end."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def value(self) -> Any:
        """Returns the whole of the next value."""
        self.peek()
        if len(self._text) - self._at < _CHUNK // 2:  # so that no number is cut in two
            self._read_more()
        while True:
            try:
                value, self._at = self._decoder.raw_decode(self._text, self._at)
                return value
            except json.JSONDecodeError as error:
                offset = error.pos - self._at
                if len(self._text) - self._at > MAX_RECORD_CHARACTERS or not self._read_more():
                    self._at += offset
                    raise self._bad(error.msg) from None
            except (RecursionError, ValueError):
                raise self._bad("a value is too deep or too long") from None

    def keys(self) -> Iterator[str]:
        """Yields each key of the next object. The caller must read its value."""
        for _ in self._members("{", "}"):
            if self.peek() != '"':
                raise self._bad("Expecting a name in double quotes")
            key = self.value()
            self._take(":")
            yield key

    def items(self) -> Iterator[tuple[int, Any]]:
        """Yields each item of the next list, after the line that it starts on."""
        for _ in self._members("[", "]"):
            self.peek()
            yield self.line, self.value()

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        if self.peek() != closing:
            yield
            while self.peek() == ",":
                self._take(",")
                yield
        self._take(closing)

    def _take(self, character: str) -> None:
        if self.peek() != character:
            raise self._bad(f"Expecting '{character}'")
        self._at += 1

    def _read_more(self) -> bool:
        more = self._file.read(max(_CHUNK, len(self._text) - self._at))
        self._line = self.line
        self._text, self._at, self._counted_to = self._text[self._at :] + more, 0, 0
        return bool(more)

    def _bad(self, problem: str) -> SweepError:
        return SweepError(f"line {self.line}: bad JSON: {problem}. If the file was cut short, copy or record it again")
