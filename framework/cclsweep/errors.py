"""Exit codes, and the errors that lead to them.

A `SweepError` reaches the user of the command as a message and an exit code, with no traceback. Its message names the
cause and the remedy. Any other exception that gets that far is a fault in cclsweep.
"""

import difflib
from collections.abc import Iterable
from enum import IntEnum

# A mistyped name may be a whole line of a file, and there may be thousands of choices.
_LONGEST_WORD = 80
_MOST_CHOICES_LISTED = 40


class Exit(IntEnum):
    """The exit codes of `sweep`. FAILED always means that a vector failed or slowed down."""

    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    INCOMPLETE = 3
    INTERNAL_ERROR = 4
    NOTHING_RAN = 5
    # Only from `try --bisect`. It tells git to skip the commit.
    CANNOT_TELL = 125
    INTERRUPTED = 130


class SweepError(Exception):
    """The usage or the input is bad. Every error that cclsweep raises for its caller is one of these.

    >>> from cclsweep import Suite
    >>> try:
    ...     Suite("empty", {"size": []}, run=lambda size: None)
    ... except SweepError as error:
    ...     print(int(error.exit_code), error)
    2 suite 'empty': axis 'size' is empty, so it would make no vectors. Give it a value
    """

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
    """This target, or this ttnn, lacks something that the vector needs. It ends the vector, and not the command."""


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Returns the choice that is most like a word, in any case. `cutoff` is the least likeness, from 0 to 1."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word[:_LONGEST_WORD].lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def unknown(what: str, word: str, choices: Iterable[str]) -> str:
    """Returns the message for a mistyped name.

    >>> unknown("layout", "tiel", ["tile", "row_major"])
    "unknown layout 'tiel'. Did you mean 'tile'? Choose from: tile, row_major."
    """
    names = list(dict.fromkeys(choices))
    match = nearest(word, names)
    hint = f" Did you mean '{match}'?" if match else ""
    listing = ", ".join(names[:_MOST_CHOICES_LISTED]) or "(there are none)"
    if len(names) > _MOST_CHOICES_LISTED:
        listing += ", ..."
    return f"unknown {what} {word[:_LONGEST_WORD]!r}.{hint} Choose from: {listing}."
