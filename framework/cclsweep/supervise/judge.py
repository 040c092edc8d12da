"""This module applies a vector's mark to what happened, and names the cause of a failure."""

import re
from typing import NamedTuple

from cclsweep import statuses
from cclsweep.execute.outcome import Outcome
from cclsweep.space.matching import SlowPattern, describes
from cclsweep.space.rules import ANY_REFUSAL, Mark, Note, Setup
from cclsweep.statuses import Status
from cclsweep.text import one_line, printable

_INCIDENTAL = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (
            r"(?<![\w)])(?:\.{0,2}/[\w.+@~-]+){2,}(?::\d+)*|(?:[\w.+-]+/)*[\w.+-]+\.(?:[ch]pp|cc|h|py)\b(?::\d+)*",
            "<path>",
        ),
        (r"\b0x[0-9a-fA-F]+\b|\b(?=[a-f]*\d)[0-9a-f]{8,}\b", "N"),
        (r"\b([MD])\d+\b", r"\1N"),  # fabric node ids
        (r"(?<![\w])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?(?:x\d+)*", "N"),
        (r"N(?:[,-] ?N)+", "N"),  # a shape, of whatever rank
        (r" \(N on N, \w+ order\)", ""),  # a shard spec
    )
]


class Judgement(NamedTuple):
    """A judgement is an outcome with the vector's mark applied."""

    status: Status
    message: str
    # The known failure that it matched, or that it was expected to match and did not.
    known: Note | None = None


def judge(outcome: Outcome, mark: Mark, setup: Setup) -> Judgement:
    """Returns what an outcome means for a vector with this mark."""
    status, message = outcome.status, printable(outcome.message)
    if outcome.defect or status in statuses.NOT_JUDGED or not mark.notes:
        return Judgement(status, message)
    try:
        return _judged(outcome, message, mark.on(setup), setup)
    except SlowPattern as slow:
        return Judgement(status, f"{message}\n{slow}")


def _judged(outcome: Outcome, message: str, mark: Mark, setup: Setup) -> Judgement:
    status = outcome.status
    for note in mark.of_kind("must_reject"):
        if outcome.op_ran or status in (*statuses.CLEAN, Status.MISMATCH):
            status, message = Status.NOT_REJECTED, f"it ran, and must be rejected: {note.reason}"
        elif outcome.raised_by_test and note.matching == ANY_REFUSAL:
            message += "\nthe test raised this, and not the code under test, so it is no rejection"
        elif status not in statuses.FATAL and describes(note, status, message):
            status = Status.REJECTED
    if status in statuses.FAILING:
        match = next((note for note in mark.known_failures if describes(note, status, message)), None)
        if match is None:
            return Judgement(status, message)
        return Judgement(Status.XFAIL, f"{message}\nknown failure: {match.reason}", match)
    expected = [note for note in mark.known_failures if note.strict]
    for note in expected:
        if not note.may_be_fixed_in(setup):
            return Judgement(Status.XPASS, f"a known failure did not fail: {note.reason}", note)
    if expected:
        return Judgement(status, f"{message}\nfixed in this ttnn: {expected[0].reason}".strip(), expected[0])
    return Judgement(status, message)


def signature(status: str, message: str) -> str:
    """Returns text that is equal for failures with one cause: the first line, less its paths, addresses and figures."""
    first, *rest = (line.strip() for line in message.strip().split("\n", 2))
    text = " ".join([first, *rest[:1]] if first.endswith(":") else [first])[:1000]  # "failed:" alone names no cause
    for pattern, replacement in _INCIDENTAL:
        text = pattern.sub(replacement, text)
    return one_line(f"{status}: {text}", 400)
