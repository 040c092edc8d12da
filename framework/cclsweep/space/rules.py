"""The four marks, and the rules that put them on vectors."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, NamedTuple

from cclsweep.errors import SweepError, unknown
from cclsweep.space.formula import Formula

Condition = Callable[..., Any] | Sequence[Callable[..., Any]] | None
TARGET_NAMES = ("hardware", "ttsim", "mock", "emulator")
TTNN_TARGETS = TARGET_NAMES[:3]
# One of ttnn's own checks, whose message names no Python exception, or an exception that its C++ turns into.
_ANY_REFUSAL = r"^error: (?:(?!\w+Error:)|(?:Runtime|Value|Index)Error:)"


class Stage(IntEnum):
    """Rules apply in this order, whatever order they were declared in."""

    INVALID = 0
    MUST_REJECT = 1
    # Invalid, unless a must_reject rule wants to see it refused.
    MALFORMED = 2
    QUARANTINE = 3
    KNOWN_FAILURE = 4

    @property
    def kind(self) -> str:
        return "invalid" if self is Stage.MALFORMED else self.name.lower()


class Note(NamedTuple):
    """What one rule says about one vector."""

    kind: str
    reason: str
    matching: str = ""
    targets: tuple[str, ...] = TARGET_NAMES
    strict: bool = True


class Mark(NamedTuple):
    """All that the rules say about a vector. The weightiest note gives the mark its kind and reason."""

    notes: tuple[Note, ...] = ()

    @property
    def _weightiest(self) -> Note:
        order = ("invalid", "quarantine", "must_reject", "known_failure")
        return min(self.notes, key=lambda note: order.index(note.kind), default=Note("none", ""))

    @property
    def kind(self) -> str:
        return self._weightiest.kind

    @property
    def reason(self) -> str:
        return self._weightiest.reason

    def on(self, target: str, kind: str) -> list[Note]:
        return [note for note in self.notes if note.kind == kind and target in note.targets]

    def known_failures(self, target: str) -> list[Note]:
        """A vector that must be rejected is meant to raise, so there only a failure to do so cleanly can be known."""
        notes = self.on(target, "known_failure")
        if self.on(target, "must_reject"):
            return [note for note in notes if re.search("not_rejected|crash|hang|watcher", note.matching)]
        return notes

    @classmethod
    def from_json(cls, notes: Sequence[Sequence[Any]]) -> "Mark":
        return cls(tuple(Note(kind, reason, text, tuple(on), strict) for kind, reason, text, on, strict in notes))


@dataclass(frozen=True)
class Rule:
    stage: Stage
    # None: the last condition returns the reason itself.
    reason: str | None
    conditions: tuple[Formula, ...]
    matching: str = ""
    targets: tuple[str, ...] = TARGET_NAMES
    strict: bool = True

    def note(self, verdict: Any) -> Note:
        return Note(self.stage.kind, self.reason or str(verdict), self.matching, self.targets, self.strict)


def invalid(reason: str, *, when: Condition) -> Rule:
    """Mark vectors that can never work. They are stored and counted, and do not run."""
    return _rule(Stage.INVALID, reason, when)


def must_reject(reason: str, *, when: Condition = None, matching: str = "") -> Rule:
    """Mark vectors that must raise an error, which the regular expression `matching` may describe."""
    return _rule(Stage.MUST_REJECT, reason, when, matching or _ANY_REFUSAL)


def known_failure(
    reason: str, *, matching: str, when: Condition = None, targets: Sequence[str] = (), strict: bool = True
) -> Rule:
    """Mark vectors that fail today, on `targets` or everywhere. `matching` is searched for in "status: message".

    Any other failure is reported. So is a pass, unless `strict` is off because `when` can only bound the failure.
    """
    if not matching:
        raise SweepError(f"known_failure({reason!r}) needs matching='text of the failure', or it would hide any other")
    names = (targets,) if isinstance(targets, str) else targets
    return replace(_rule(Stage.KNOWN_FAILURE, reason, when, matching, names), strict=strict)


def quarantine(reason: str, *, when: Condition) -> Rule:
    """Mark vectors that take the machine down. They run only with --include-quarantined."""
    return _rule(Stage.QUARANTINE, reason, when)


def check(stage: Stage, function: Callable[..., str | None]) -> Rule:
    """A rule whose function returns the reason, or None."""
    return Rule(stage, None, (Formula.of(function, f"the check {function.__name__}"),))


def _rule(stage: Stage, reason: str, when: Condition, matching: str = "", targets: Sequence[str] = ()) -> Rule:
    if not isinstance(reason, str) or not reason.strip():
        raise SweepError(f"{stage.kind}() takes a reason first, as text, not {reason!r}")
    label = f"the rule {reason!r}"
    try:
        re.compile(matching)
    except re.error as error:
        raise SweepError(f"{label}: matching={matching!r} is not a regular expression ({error})") from error
    for target in targets:
        if target not in TARGET_NAMES:
            raise SweepError(f"{label}: {unknown('target', target, TARGET_NAMES)}")
    functions = when if isinstance(when, (list, tuple)) else [(lambda: True) if when is None else when]
    conditions = tuple(Formula.of(function, label) for function in functions)  # type: ignore[arg-type]
    return Rule(stage, reason, conditions, matching, tuple(targets) or TARGET_NAMES)
