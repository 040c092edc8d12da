"""This module has the four marks, and the rules that put them on vectors.

This module decides whether a mark's `matching` describes a failure.
"""

import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from cclsweep import statuses
from cclsweep.errors import SweepError, unknown
from cclsweep.space.formula import Formula
from cclsweep.statuses import Status
from cclsweep.text import one_line

Condition = Callable[..., Any] | Sequence[Callable[..., Any]] | None
TARGET_NAMES = ("hardware", "ttsim", "mock", "emulator")
TTNN_TARGETS = TARGET_NAMES[:3]
KERNEL_TARGETS = TARGET_NAMES[:2]
FAST_SIMULATOR = "ttsim under fast dispatch"
# One of ttnn's own checks, whose message names no Python exception, or an exception that its C++ turns into.
ANY_REFUSAL = r"^error: (?:(?!\w+Error:)|(?:Runtime|Value|Index)Error:)"
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Setup(NamedTuple):
    """A setup is the target and the ttnn that a vector runs on. A mark may hold for some setups only."""

    target: str
    ttnn: str
    # Only a source tree has one.
    commit: str | None = None
    has_fast_dispatch: bool = False

    def is_among(self, targets: Sequence[str]) -> bool:
        """Returns whether its target is one of some, of which the simulator may count only under fast dispatch."""
        is_fast_simulator = self.target == "ttsim" and self.has_fast_dispatch
        return self.target in targets or (is_fast_simulator and FAST_SIMULATOR in targets)


class Stage(IntEnum):
    """A stage is when a rule applies. Rules apply in this order, whatever order they were declared in."""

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
    """A note is what one rule says about one vector. It is stored as a list, so new fields go last."""

    kind: str
    reason: str
    matching: str = ""
    targets: tuple[str, ...] = TARGET_NAMES
    strict: bool = True
    id: str = ""
    issue: str = ""
    # The versions of ttnn that it holds for, as a range.
    ttnn: str = ""
    # The releases of ttnn in which a shipped finding was seen.
    seen_in: tuple[str, ...] = ()

    @property
    def mark_id(self) -> str:
        """This is what marks.toml calls a known failure or a quarantine. Without an id, it is made from the reason."""
        is_listed = self.kind in ("known_failure", "quarantine")
        return self.id or re.sub(r"[\W_]+", "-", self.reason.lower()).strip("-") if is_listed else ""

    def holds_for(self, setup: Setup) -> bool:
        """Returns whether the note is in force on a setup."""
        if not setup.is_among(self.targets):
            return False
        verdict = _is_within(setup.ttnn, self.ttnn) if self.ttnn else True
        # With no version to go by, the careful choice is to excuse no failure, and to risk no machine.
        return self.kind == "quarantine" if verdict is None else verdict

    def may_be_fixed_in(self, setup: Setup) -> bool:
        """Returns whether this is a finding that was seen only on other builds of ttnn."""
        return bool(self.seen_in) and (setup.ttnn not in self.seen_in or setup.commit is not None)


@lru_cache(maxsize=256)
def _is_within(version: str, versions: str) -> bool | None:
    """Returns whether a version is in a range, or None if it says nothing. A build that saw no tags is 0.0 or 0.1."""
    try:
        found = Version(version)
    except InvalidVersion:
        return None
    if found.release[:2] < (0, 2):
        return None
    # pip would leave 0.83.0.dev5 out of both "<0.83" and ">=0.83". A daily build must be on one side or the other.
    return all(
        _ORDERINGS[each.operator](found, Version(each.version))
        if each.operator in _ORDERINGS
        else each.contains(found, prereleases=True)
        for each in SpecifierSet(versions)
    )


class Mark(NamedTuple):
    """A mark is all that the rules say about a vector. The weightiest note gives the mark its kind and reason."""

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

    def on(self, setup: Setup) -> "Mark":
        """Returns the part of the mark that is in force on a setup."""
        return Mark(tuple(note for note in self.notes if note.holds_for(setup)))

    def may_run(self, include_quarantined: bool = False) -> bool:
        """Returns whether a run takes a vector that has this mark."""
        return self.kind != "invalid" and (self.kind != "quarantine" or include_quarantined)

    def of_kind(self, kind: str) -> list[Note]:
        return [note for note in self.notes if note.kind == kind]

    @property
    def known_failures(self) -> list[Note]:
        """A vector that must be rejected is meant to raise, so there only a failure to do so cleanly can be known."""
        notes = self.of_kind("known_failure")
        if self.of_kind("must_reject"):
            return [note for note in notes if re.search("not_rejected|crash|hang|watcher", note.matching)]
        return notes

    @classmethod
    def from_json(cls, notes: Sequence[Sequence[Any]]) -> "Mark":
        return cls(tuple(Note._make(_with_defaults(note)) for note in notes))


def _with_defaults(stored: Sequence[Any]) -> list[Any]:
    items = [tuple(item) if isinstance(item, list) else item for item in stored]
    return [*items, *Note("", "")[len(items) :]]


@dataclass(frozen=True)
class Rule:
    """A rule puts a note on the vectors that meet all its conditions. The fields after those are the note's."""

    stage: Stage
    # None: the last condition returns the reason itself.
    reason: str | None
    conditions: tuple[Formula, ...]
    matching: str = ""
    targets: tuple[str, ...] = TARGET_NAMES
    strict: bool = True
    id: str = ""
    issue: str = ""
    ttnn: str = ""
    seen_in: tuple[str, ...] = ()

    @property
    def mark_id(self) -> str:
        return self.note("").mark_id

    def note(self, verdict: Any) -> Note:
        details = (self.matching, self.targets, self.strict, self.id, self.issue, self.ttnn, self.seen_in)
        return Note(self.stage.kind, self.reason or str(verdict), *details)


def invalid(reason: str, *, when: Condition) -> Rule:
    """Returns a rule that marks vectors which can never work. They are stored and counted, and do not run.

    `when` is a function whose parameters name the axes or fields that it reads, or a list of such that must all hold.
    """
    return _rule(Stage.INVALID, reason, when)


def must_reject(reason: str, *, when: Condition = None, matching: str = "") -> Rule:
    """Returns a rule that marks vectors which must raise an error.

    `matching` is a regular expression for the error. Without it, any refusal by the code under test will do.
    """
    return _rule(Stage.MUST_REJECT, reason, when, matching or ANY_REFUSAL)


def known_failure(
    reason: str,
    *,
    matching: str,
    when: Condition = None,
    targets: Sequence[str] = (),
    strict: bool = True,
    issue: str = "",
    ttnn: str = "",
) -> Rule:
    """Returns a rule that marks vectors which fail today, on `targets` or everywhere.

    `matching` is a regular expression, searched for in "status: message".
    Any other failure is reported. So is a pass, unless `strict` is off because `when` can only bound the failure.
    `issue` is a URL or `owner/repository#123`, which reports link to. `ttnn` is the versions that have the failure,
    such as `"<0.83"`; on any other the mark does not hold.

    >>> known_failure("low bits are lost", matching="wrong data", when=lambda dtype: dtype == "float32").reason
    'low bits are lost'
    """
    if not matching:
        raise SweepError(f"known_failure({reason!r}) needs matching='text of the failure', or it would hide any other")
    names = (targets,) if isinstance(targets, str) else targets
    rule = _rule(Stage.KNOWN_FAILURE, reason, when, matching, names)
    try:
        return replace(rule, strict=strict, issue=checked_issue(issue), ttnn=checked_versions(ttnn))
    except SweepError as error:
        raise SweepError(f"the rule {reason!r}: {error}") from None


def checked_issue(issue: str) -> str:
    """Returns the name of an issue, if it is text."""
    if not isinstance(issue, str):
        raise SweepError(f"{issue!r} does not name an issue. Write a URL, or text like 'tenstorrent/tt-metal#12345'")
    return issue.strip()


def checked_versions(versions: str) -> str:
    """Returns a range of ttnn versions, if it is one."""
    try:
        SpecifierSet(versions if isinstance(versions, str) else "?")
    except InvalidSpecifier:
        raise SweepError(f"{versions!r} is not a range of versions. Write it like '<0.83' or '>=0.80,<0.83'") from None
    return versions.strip()


def quarantine(reason: str, *, when: Condition) -> Rule:
    """Returns a rule that marks vectors which take the machine down. They run only with --include-quarantined."""
    return _rule(Stage.QUARANTINE, reason, when)


def check(stage: Stage, function: Callable[..., str | None]) -> Rule:
    """Returns a rule whose function returns the reason, or None."""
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
