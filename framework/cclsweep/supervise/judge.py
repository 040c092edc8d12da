"""Applies a vector's mark to what happened, and names the cause."""

import re

from cclsweep import statuses
from cclsweep.execute.outcome import Outcome
from cclsweep.space.rules import Mark, Note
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


def judge(outcome: Outcome, mark: Mark, target: str) -> tuple[Status, str]:
    """The status and the message."""
    status, message = outcome.status, printable(outcome.message)
    if outcome.defect or status in statuses.NOT_JUDGED or not mark.notes:
        return status, message
    for note in mark.on(target, "must_reject"):
        if outcome.op_ran or status in (*statuses.CLEAN, Status.MISMATCH):
            status, message = Status.NOT_REJECTED, f"it ran, and must be rejected: {note.reason}"
        elif status not in statuses.FATAL and _describes(note, status, message):
            status = Status.REJECTED
    known = mark.known_failures(target)
    if status in statuses.FAILING:
        match = next((note for note in known if _describes(note, status, message)), None)
        return (Status.XFAIL, f"{message}\nknown failure: {match.reason}") if match else (status, message)
    fixed = next((note for note in known if note.strict), None)
    return (Status.XPASS, f"a known failure did not fail: {fixed.reason}") if fixed else (status, message)


def _describes(note: Note, status: str, message: str) -> bool:
    return bool(re.search(note.matching, f"{status}: {message}"))


def signature(status: str, message: str) -> str:
    """Equal for failures with one cause: the first line, less its paths, addresses and figures."""
    first, *rest = (line.strip() for line in message.strip().split("\n", 2))
    text = " ".join([first, *rest[:1]] if first.endswith(":") else [first])[:1000]  # "failed:" alone names no cause
    for pattern, replacement in _INCIDENTAL:
        text = pattern.sub(replacement, text)
    return one_line(f"{status}: {text}", 400)
