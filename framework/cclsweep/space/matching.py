"""This module decides whether a mark's `matching` describes a failure."""

import re
from functools import lru_cache

from cclsweep import statuses
from cclsweep.space.rules import Note
from cclsweep.statuses import Status
from cclsweep.text import one_line

_MATCH_SECONDS = 1
# A pattern's pieces: an escape, a class, or one character.
_PIECE = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|.", re.DOTALL)


class SlowPattern(Exception):
    """A pattern backtracks too much to tell whether it matches."""


def describes(note: Note, status: Status, message: str) -> bool:
    """Returns whether a note's pattern is found in "status: message". It raises SlowPattern if it cannot tell."""
    found = _search(note.matching, f"{status}: {message}")
    if found is None:
        raise SlowPattern(
            f"the mark {note.reason!r} was not applied: matching={one_line(note.matching, 80)!r} took more than "
            f"{_MATCH_SECONDS} s on this message. Remove its nested repeats"
        )
    return found


@lru_cache(maxsize=256)
def _search(pattern: str, text: str) -> bool | None:
    """Returns whether the pattern is in the text, or None if that takes too long. `re` cannot be given a deadline."""
    import regex  # Most runs match no pattern, and it is slow to import.

    try:
        return bool(regex.search(_with_statuses_anchored(pattern), text, timeout=_MATCH_SECONDS))
    except TimeoutError:
        return None


def _with_statuses_anchored(pattern: str) -> str:
    """Returns the pattern with each choice that is just a status's name made to match that status alone.

    Otherwise "hang" would take the error "output changed".
    """
    flags = found[0] if (found := re.match(r"\(\?[a-z]+\)", pattern)) else ""
    body = pattern.removeprefix(flags)
    if group := re.fullmatch(r"\((?:\?:)?([^()?]*)\)", body):
        body = group[1]
    choices, depth = [""], 0
    for piece in _PIECE.findall(body):
        depth += (piece == "(") - (piece == ")")
        if piece == "|" and not depth:
            choices.append("")
        else:
            choices[-1] += piece
    return flags + "|".join(
        f"^{each.rstrip(':')}:" if each.rstrip(":") in statuses.FAILING else each for each in choices
    )
