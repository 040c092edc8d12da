"""These errors reach the user as a message and an exit code, with no traceback."""

import difflib
from collections.abc import Iterable
from enum import IntEnum


class Exit(IntEnum):
    """These are the exit codes. FAILED always means that a vector failed or slowed down."""

    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    INCOMPLETE = 3
    INTERNAL_ERROR = 4
    NOTHING_RAN = 5
    # Only with `try --bisect`, for git.
    CANNOT_TELL = 125
    INTERRUPTED = 130


class SweepError(Exception):
    """The usage or the input is bad. The message names the cause and the remedy."""

    exit_code = Exit.BAD_INPUT


class MachineError(SweepError):
    """The machine is missing, busy, broken or out of disk, so no op is to blame."""

    exit_code = Exit.INCOMPLETE


class WrongMachine(SweepError):
    """The devices that opened are another machine than the one asked for. The message gives the right name."""


class InternalError(SweepError):
    """cclsweep itself went wrong, in this process or in a child. The message holds the traceback."""

    exit_code = Exit.INTERNAL_ERROR


class NothingToRun(SweepError):
    """Nothing was selected, or nothing that was selected can run."""

    exit_code = Exit.NOTHING_RAN


class Unsupported(Exception):
    """This target, or this ttnn, lacks something that the vector needs."""


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word[:80].lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def unknown(what: str, word: str, choices: Iterable[str]) -> str:
    """Returns the message for a mistyped name: the nearest one, then the others."""
    names = list(dict.fromkeys(choices))
    match = nearest(word, names)
    hint = f" Did you mean '{match}'?" if match else ""
    listing = ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")
    return f"unknown {what} {word[:80]!r}.{hint} Choose from: {listing or '(there are none)'}."
