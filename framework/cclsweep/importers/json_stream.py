"""Reading JSON a value at a time, in memory that does not grow with the file.

ijson parses. It is fed a line at a time, because it counts no lines itself and a message must name one. The caller
steps through the outer objects and lists, and has only the inner values built:

    stream = JsonStream(file, max_depth=16)
    for _ in stream.items():
        print(stream.line, stream.value())
"""

import math
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import TextIO

import ijson

from cclsweep.errors import SweepError

# ijson's name for a token, such as "start_map" or "string", and its value.
Event = tuple[str, object]

_END: Event = ("end_of_file", None)
# A longer line is fed in pieces, since a whole file may be one line.
_PIECE_CHARACTERS = 2**16

# Python writes these for an argument such as a mask's fill. They are not JSON, and ijson refuses them, so it is given
# numbers in their place.
_STAND_INS = {"NaN": "0E+999", "Infinity": "1E+999"}
_NOT_FINITE = re.compile(r'(?<![\w"])(NaN|Infinity)(?=\s*([,\]}]|$))')
# Python will not convert more than 4,300 digits, and ijson's C code does not survive the refusal. Half of that many
# are refused, as a number may lie across two pieces.
_MAX_DIGITS = 2000
# The lookbehind starts a match only at a first digit, which keeps the search linear.
_TOO_MANY_DIGITS = re.compile(rf"[0-9](?<![0-9]{{2}})[0-9]{{{_MAX_DIGITS}}}")


class JsonStream:
    """A place in a file of one or more JSON values. Bad JSON raises SweepError, which names the line.

    `max_depth` limits the nesting of each value that is built, and `max_characters` its length.
    """

    def __init__(self, file: TextIO, max_depth: int, max_characters: float = math.inf) -> None:
        # The line of the next token, once `peek` has seen it.
        self.line = 1
        self._max_depth = max_depth
        self._max_characters = max_characters
        self._characters_in_value = 0
        self._events = self._parse(file)
        self._peeked: Event | None = None

    def peek(self) -> str:
        """Returns ijson's name for the next token, and leaves the token unread."""
        if self._peeked is None:
            self._peeked = next(self._events, _END)
        return self._peeked[0]

    def at_end(self) -> bool:
        return self.peek() == _END[0]

    def value(self) -> object:
        """Returns the whole of the next value."""
        return self._build(self._take(), depth=0)

    def items(self) -> Iterator[None]:
        """Stops before each item of the next list. The caller must read the item."""
        self._expect("start_array", "a list")
        while self.peek() != "end_array":
            yield
        self._take()

    def members(self) -> Iterator[str]:
        """Yields each key of the next object. The caller must read its value."""
        self._expect("start_map", "an object")
        while self.peek() != "end_map":
            _, key = self._take()
            yield str(key)
        self._take()

    def members_named(self, name: str) -> Iterator[None]:
        """Stops before the value of one key of the next object, and passes over the others."""
        for key in self.members():
            if key == name:
                yield
            else:
                self.value()

    def _take(self) -> Event:
        event = self._peeked or next(self._events, _END)
        self._peeked = None
        self._characters_in_value = 0
        return event

    def _expect(self, token: str, what: str) -> None:
        found, _ = self._take()
        if found != token:
            raise self._bad_json(f"{what} should start here")

    def _build(self, first: Event, depth: int) -> object:
        """Returns the value that begins with an event. ijson's own builder would let a repeated key hide another."""
        token, value = first
        if token not in ("start_map", "start_array"):
            return _float(value) if isinstance(value, Decimal) else value
        if depth == self._max_depth:
            raise SweepError(f"line {self.line} is nested more than {self._max_depth} deep. Flatten it")

        if token == "start_array":
            items = []
            while (event := next(self._events))[0] != "end_array":
                items.append(self._build(event, depth + 1))
            return items
        members = {}
        for token, key in self._events:
            if token == "end_map":
                break
            if key in members:
                raise SweepError(f"line {self.line}: the key {key!r:.80} is given twice. Keep one")
            members[key] = self._build(next(self._events), depth + 1)
        return members

    def _parse(self, file: TextIO) -> Iterator[Event]:
        events = ijson.sendable_list()
        # With use_float, ijson would refuse a whole number of more than 63 bits, such as a hash.
        parser = ijson.basic_parse_coro(events, multiple_values=True)
        starts_line = False
        try:
            while piece := file.readline(_PIECE_CHARACTERS):
                if starts_line:
                    self.line += 1
                if piece[-1] != "\n":
                    piece += _rest_of_word(file)
                starts_line = piece[-1] == "\n"
                self._check_size(piece)
                if text := _as_strict_json(piece):
                    parser.send(text.encode())
                yield from events
                events.clear()
            parser.close()
        except ijson.JSONError as error:
            raise self._bad_json(_problem_in(error)) from None
        except (UnicodeError, ArithmeticError):
            raise self._bad_json("an escape or an exponent is out of range") from None
        yield from events

    def _check_size(self, piece: str) -> None:
        self._characters_in_value += len(piece)
        if self._characters_in_value > self._max_characters:
            raise self._bad_json(f"a value is longer than {self._max_characters:,} characters")
        if len(piece) > _MAX_DIGITS and _TOO_MANY_DIGITS.search(piece):
            raise self._bad_json(f"a number has more than {_MAX_DIGITS:,} digits")

    def _bad_json(self, problem: str) -> SweepError:
        remedy = "Correct it or, if the file was cut short, copy or record it again"
        return SweepError(f"line {self.line}: bad JSON: {problem}. {remedy}")


def _rest_of_word(file: TextIO) -> str:
    """Reads far enough that a piece does not end within NaN or Infinity."""
    rest = file.read(1)
    while rest.isalpha() and len(rest) < len("Infinity") and (character := file.read(1)):
        rest += character
    return rest


def _as_strict_json(piece: str) -> str:
    # A file may begin with a byte order mark, and end with DOS's mark.
    piece = piece.strip("\ufeff\x1a")
    if "NaN" in piece or "Infinity" in piece:
        return _NOT_FINITE.sub(lambda word: _STAND_INS[word[1]], piece)
    return piece


def _float(number: Decimal) -> float:
    return math.nan if str(number) == _STAND_INS["NaN"] else float(number)


def _problem_in(error: Exception) -> str:
    """Returns ijson's message on one line. Its first line is the problem, and its second is the text around that."""
    message = error.args[0]
    if isinstance(message, bytes):
        message = message.decode(errors="replace")
    problem, _, rest = str(message).partition("\n")
    problem = re.sub(r"^\w+ error: ", "", problem).rstrip(".")
    nearby = rest.partition("\n")[0].strip()
    return f"{problem}, near {nearby!r}" if nearby else problem
