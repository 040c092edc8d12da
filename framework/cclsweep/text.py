"""Text, counts, sizes and times, as people read them in messages and reports."""

import re
import time
from pathlib import Path

# A control sequence, such as a colour, or a command to the terminal, such as a title or a link.
_ANSI_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))")
# What XML forbids, what terminals obey, and what UTF-8 cannot encode.
_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_ELLIPSIS = "..."
_DIGITS_OF_AN_ESTIMATE = 2


def printable(text: str) -> str:
    """Returns text with its colour codes dropped, and other control characters spelled out."""
    text = _ANSI_ESCAPE.sub("", text)
    text = text.replace("\r\n", "\n")
    return _CONTROL_CHARACTER.sub(_spelled_out, text)


def _spelled_out(character: re.Match[str]) -> str:
    return character[0].encode("unicode_escape").decode()


def clip(text: str, limit: int) -> str:
    """Returns at most `limit` characters of a text, ending in "..." if some were cut."""
    if len(text) <= limit:
        return text
    return text[: limit - len(_ELLIPSIS)] + _ELLIPSIS


def one_line(text: str, limit: int = 200) -> str:
    """Returns text clipped, and with each run of white space as one space."""
    return clip(" ".join(text.split()), limit)


def capitalised(text: str) -> str:
    """Returns text with a capital first letter, and the rest as it was."""
    return text[:1].upper() + text[1:]


def count(number: int, noun: str) -> str:
    """Returns a number with its noun: "1 vector", or "1,024 vectors"."""
    ending = "" if number == 1 else "s"
    return f"{number:,} {noun}{ending}"


def about(number: int, is_estimate: bool | None = True) -> str:
    """Returns a count, which is rounded and says so if it is an estimate: "about 12,000"."""
    if not is_estimate or number == 0:
        return f"{number:,}"
    rounded = round(number, _DIGITS_OF_AN_ESTIMATE - len(str(number)))
    return f"about {rounded:,}"


def size(number: float) -> str:
    """Returns a number of bytes in the unit that suits it: "1.5 MiB"."""
    for unit in ("B", "KiB", "MiB"):
        if number < 1024:
            return f"{number:.4g} {unit}"
        number /= 1024
    return f"{number:.4g} GiB"


def duration(nanoseconds: float) -> str:
    """Returns a length of time in the unit that suits it: "12.5 us"."""
    for unit, scale in (("s", 1e9), ("ms", 1e6), ("us", 1e3)):
        if nanoseconds >= scale:
            return f"{nanoseconds / scale:.4g} {unit}"
    return f"{nanoseconds:.4g} ns"


def when(timestamp: float) -> str:
    """Returns a Unix time to the minute: "2025-01-31 23:59 UTC"."""
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(timestamp))


def from_home(path: str) -> str:
    """Returns a path with `~` for the user's home, whose name is not for publishing. `expanduser` undoes it."""
    home = str(Path.home())
    return f"~{path.removeprefix(home)}" if path.startswith(f"{home}/") else path
