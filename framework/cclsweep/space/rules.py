"""Rules put marks on vectors, to say that they cannot work, must be refused, are known to fail or are unsafe to run.

A `Note` is the one record of such a statement, whether a suite, an op, a shipped finding or marks.toml makes it.
A `Rule` is some conditions, and the note that it puts on each vector that meets them. A vector's `Mark` is all of its
notes.

Rules apply when a suite is generated (see marking.py), and the marks are stored. The target and the version of ttnn
are not known until a run. So each note says which it holds for, and a run keeps those that hold for its `Setup`.
"""

import operator
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, lru_cache
from typing import NamedTuple

import msgspec
from packaging.specifiers import InvalidSpecifier, Specifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from cclsweep import statuses
from cclsweep.errors import SweepError, unknown
from cclsweep.space.formula import Formula, Function, Value
from cclsweep.statuses import TARGET_NAMES, Status
from cclsweep.text import one_line

# What `when=` takes: a function, several that must all hold, or None for every vector.
Condition = Function | Sequence[Function] | None

TTNN_TARGETS = ("hardware", "ttsim", "mock")
KERNEL_TARGETS = ("hardware", "ttsim")
# Among a note's targets, this stands for the simulator only while it runs under fast dispatch.
FAST_SIMULATOR = "ttsim under fast dispatch"
# One of ttnn's own checks, whose message names no Python exception, or an exception that its C++ turns into.
ANY_REFUSAL = r"^error: (?:(?!\w+Error:)|(?:Runtime|Value|Index)Error:)"

# A mark takes its kind and its reason from the note whose kind comes first here.
_KINDS_BY_PRECEDENCE = ("invalid", "quarantine", "must_reject", "known_failure")
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_MATCH_SECONDS = 1
# One token of a regular expression: an escape, a class, or a character.
_PATTERN_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|.", re.DOTALL)


class Setup(NamedTuple):
    """The target and the build of ttnn that a vector runs on."""

    target: str
    ttnn: str
    # Only a source tree has one.
    commit: str | None = None
    has_fast_dispatch: bool = False

    def is_among(self, targets: Sequence[str]) -> bool:
        if self.target in targets:
            return True
        return FAST_SIMULATOR in targets and self.target == "ttsim" and self.has_fast_dispatch


class Note(msgspec.Struct, frozen=True):
    """What one rule says about a vector. It is stored by its fields' names, so a new field needs a default."""

    # "invalid", "must_reject", "known_failure" or "quarantine".
    kind: str
    reason: str
    # A regular expression for the expected failure. See `describes`.
    matching: str = ""
    targets: tuple[str, ...] = TARGET_NAMES
    # Whether a known failure that passes fails the run.
    strict: bool = True
    id: str = ""
    issue: str = ""
    # The versions of ttnn that it holds for, as a range. Empty means all.
    ttnn: str = ""
    # The releases of ttnn in which a shipped finding was seen.
    seen_in: tuple[str, ...] = ()
    # Whether the fault comes and goes, so that a vector which has passed may fail again.
    intermittent: bool = False
    # A regular expression for failures that a finding may have caused, but cannot show to be its own. It is only named
    # as their suspect, until marks.toml accepts it.
    suspected: str = ""

    @property
    def mark_id(self) -> str:
        """What marks.toml calls a known failure or a quarantine: its id, or else one made from its reason."""
        if self.kind not in ("known_failure", "quarantine"):
            return ""
        return self.id or re.sub(r"[\W_]+", "-", self.reason.lower()).strip("-")

    def holds_for(self, setup: Setup) -> bool:
        """Returns whether the note is in force on a setup."""
        if not setup.is_among(self.targets):
            return False
        if not self.ttnn:
            return True
        is_within = _is_within(setup.ttnn, self.ttnn)
        if is_within is None:
            # With no version to go by, the careful choice is to excuse no failure, and to risk no machine.
            return self.kind == "quarantine"
        return is_within

    def accepted(self) -> "Note":
        """Returns the note with the failures that it is suspected of among those that it excuses."""
        return msgspec.structs.replace(self, matching=f"{self.matching}|{self.suspected}", suspected="")

    def may_be_fixed_in(self, setup: Setup) -> bool:
        """Returns whether this is a finding that was seen only on other builds of ttnn."""
        if not self.seen_in:
            return False
        return setup.ttnn not in self.seen_in or setup.commit is not None


class Mark(msgspec.Struct, frozen=True):
    """All that the rules say about a vector. `Mark()` is that of a vector which no rule applies to."""

    notes: tuple[Note, ...] = ()

    @classmethod
    def from_json(cls, notes: Sequence[Mapping[str, object]]) -> "Mark":
        """Returns a stored mark."""
        return cls(msgspec.convert(notes, tuple[Note, ...]))

    def to_json(self) -> list[dict[str, object]]:
        """Returns its notes, each as an object."""
        return [msgspec.to_builtins(note) for note in self.notes]

    @property
    def kind(self) -> str:
        """The kind of the note that decides what happens to the vector, or "none"."""
        return self._deciding_note().kind if self.notes else "none"

    @property
    def reason(self) -> str:
        return self._deciding_note().reason if self.notes else ""

    @property
    def targets(self) -> list[str]:
        """The targets on which a note of its deciding kind holds."""
        return list(dict.fromkeys(target for note in self.of_kind(self.kind) for target in note.targets))

    @property
    def known_failures(self) -> list[Note]:
        """The known failures that can excuse the vector."""
        notes = self.of_kind("known_failure")
        if self.of_kind("must_reject"):
            # Such a vector is meant to raise, so only a failure to do so cleanly can be known.
            return [note for note in notes if re.search("not_rejected|crash|hang|watcher", note.matching)]
        return notes

    def of_kind(self, kind: str) -> list[Note]:
        return [note for note in self.notes if note.kind == kind]

    def on(self, setup: Setup) -> "Mark":
        """Returns the part of the mark that is in force on a setup."""
        return Mark(tuple(note for note in self.notes if note.holds_for(setup)))

    def may_run(self, include_quarantined: bool = False) -> bool:
        """Returns whether a run takes a vector that has this mark."""
        if self.kind == "quarantine":
            return include_quarantined
        return self.kind != "invalid"

    def _deciding_note(self) -> Note:
        return min(self.notes, key=lambda note: _KINDS_BY_PRECEDENCE.index(note.kind))


class Stage(IntEnum):
    """When a rule applies. Rules apply in this order, whatever order they were declared in."""

    INVALID = 0
    MUST_REJECT = 1
    # Invalid, unless a must_reject rule wants to see it refused.
    MALFORMED = 2
    QUARANTINE = 3
    KNOWN_FAILURE = 4

    @property
    def kind(self) -> str:
        """The kind of the notes that rules of this stage give."""
        return "invalid" if self is Stage.MALFORMED else self.name.lower()


class Account(NamedTuple):
    """What people are told of a finding, besides its reason."""

    # Its smallest case, as `sweep try` takes it.
    example: str
    # "mock", "ttsim" or "both".
    seen_on: str
    details: str


# It must stay a dataclass: to tell that a suite is stale, loading/ follows a dataclass's fields to the user's code.
@dataclass(frozen=True)
class Rule:
    """Some conditions, and the note for each vector that meets them all."""

    stage: Stage
    # None in a check, whose last condition returns a reason for each vector.
    fixed_note: Note | None
    # They are tried in order, each only on the vectors that met those before it.
    conditions: tuple[Formula, ...]
    # For a finding, the function that gives its wrong answer. See cases/prediction.py.
    predictor: Function | None = None
    account: Account | None = None
    # A rule that checks only this one name is not asked of a space that has no axis of that name.
    checks: str | None = None

    @classmethod
    def of(cls, note: Note, when: Condition) -> "Rule":
        if when is None:
            when = [lambda: True]
        elif not isinstance(when, (list, tuple)):
            when = [when]  # type: ignore[list-item]  # Formula.of refuses what is no function
        conditions = tuple(Formula.of(function, f"the rule {note.reason!r}") for function in when)
        return cls(Stage[note.kind.upper()], note, conditions)

    def bears_on(self, declared: Collection[str]) -> bool:
        """Returns whether it could apply to vectors that have only these names."""
        return self.checks is None or self.checks in declared

    def applies_to(self, names: Mapping[str, Value]) -> bool:
        """Returns whether one vector meets the conditions, given every name that they read."""

        def holds(condition: Formula) -> object:
            return condition.function(*(names[name] for name in condition.reads))

        return all(map(holds, self.conditions))

    def note(self, verdict: object = "") -> Note:
        """Returns the note for a vector, given what the last condition returned for it."""
        return self.fixed_note or Note(self.stage.kind, str(verdict))

    @cached_property
    def description(self) -> str:
        """Its note and the labels of its conditions, for a fingerprint. A label from marks.toml shows its `where`."""
        return repr([self.note(True), [condition.label for condition in self.conditions]])

    @property
    def reason(self) -> str | None:
        return self.fixed_note.reason if self.fixed_note else None

    @property
    def mark_id(self) -> str:
        return self.note().mark_id

    @property
    def id(self) -> str:
        return self.note().id

    @property
    def matching(self) -> str:
        return self.note().matching

    @property
    def targets(self) -> tuple[str, ...]:
        return self.note().targets


def invalid(reason: str, *, when: Condition) -> Rule:
    """Returns a rule that marks vectors which can never work. They are stored and counted, and do not run.

    `when` is a function whose parameters name the axes or fields that it reads, or a list of such that must all hold.

    >>> invalid("our kernel needs whole tiles", when=lambda shape: shape[-1] % 32).reason
    'our kernel needs whole tiles'
    """
    return _declared(Note("invalid", reason), when)


def must_reject(reason: str, *, when: Condition = None, matching: str = "") -> Rule:
    """Returns a rule that marks vectors which must raise an error.

    `matching` is a regular expression for the error. Without it, any refusal by the code under test will do.

    >>> must_reject("there is no such dim", when=lambda dim, rank: dim >= rank, matching="out of range").reason
    'there is no such dim'
    """
    return _declared(Note("must_reject", reason, matching or ANY_REFUSAL), when)


def known_failure(
    reason: str,
    *,
    matching: str,
    when: Condition = None,
    targets: Sequence[str] = (),
    strict: bool = True,
    issue: str = "",
    ttnn: str = "",
    intermittent: bool = False,
) -> Rule:
    """Returns a rule that marks vectors which fail today, on `targets` or everywhere.

    `matching` is a regular expression, searched for in "status: message".
    Any other failure is reported. So is a pass, unless `strict` is off because `when` can only bound the failure.
    `intermittent` says that the fault comes and goes, as a race does. Such a mark is never strict.
    `issue` is a URL or `owner/repository#123`, which reports link to. `ttnn` is the versions that have the failure,
    such as `"<0.83"`; on any other the mark does not hold.

    >>> known_failure("low bits are lost", matching="wrong data", when=lambda dtype: dtype == "float32").reason
    'low bits are lost'
    """
    if not matching:
        raise SweepError(f"known_failure({reason!r}) needs matching='text of the failure', or it would hide any other")
    try:
        note = Note(
            "known_failure",
            reason,
            matching,
            targets=checked_targets(targets),
            strict=bool(strict) and not intermittent,
            intermittent=bool(intermittent),
            issue=_checked_issue(issue),
            ttnn=checked_versions(ttnn),
        )
    except SweepError as error:
        raise SweepError(f"the rule {reason!r}: {error}") from None
    return _declared(note, when)


def quarantine(reason: str, *, when: Condition) -> Rule:
    """Returns a rule that marks vectors which take the machine down. They run only with --include-quarantined.

    >>> quarantine("rings of eight hang our machine", when=lambda mesh: mesh == "1x8").mark_id
    'rings-of-eight-hang-our-machine'
    """
    return _declared(Note("quarantine", reason), when)


def check(stage: Stage, function: Function) -> Rule:
    """Returns a rule whose function returns the reason for a vector, or None to leave it unmarked."""
    return Rule(stage, None, (Formula.of(function, f"the check {function.__name__}"),))


def _declared(note: Note, when: Condition) -> Rule:
    """Returns a user's rule, having checked its reason and its pattern."""
    if not isinstance(note.reason, str) or not note.reason.strip():
        raise SweepError(f"{note.kind}() takes a reason first, as text, not {note.reason!r}")
    try:
        re.compile(note.matching)
    except re.error as error:
        problem = f"matching={note.matching!r} is not a regular expression ({error})"
        raise SweepError(f"the rule {note.reason!r}: {problem}") from error
    return Rule.of(note, when)


def checked_targets(targets: Sequence[str]) -> tuple[str, ...]:
    """Returns the targets that a note holds for, given one name, several, or none for all."""
    names = (targets,) if isinstance(targets, str) else tuple(targets)
    for name in names:
        if name not in TARGET_NAMES:
            raise SweepError(unknown("target", name, TARGET_NAMES))
    return names or TARGET_NAMES


def checked_versions(versions: str) -> str:
    """Returns a range of ttnn versions, if it is one."""
    problem = f"{versions!r} is not a range of versions. Write it like '<0.83' or '>=0.80,<0.83'"
    if not isinstance(versions, str):
        raise SweepError(problem)
    try:
        SpecifierSet(versions)
    except InvalidSpecifier:
        raise SweepError(problem) from None
    return versions.strip()


def _checked_issue(issue: str) -> str:
    if not isinstance(issue, str):
        raise SweepError(f"{issue!r} does not name an issue. Write a URL, or text like 'tenstorrent/tt-metal#12345'")
    return issue.strip()


@lru_cache(maxsize=256)
def _is_within(version: str, versions: str) -> bool | None:
    """Returns whether a version is in a range, or None if the version says nothing."""
    try:
        parsed = Version(version)
    except InvalidVersion:
        return None
    if parsed.release[:2] < (0, 2):  # a build that saw no tags is 0.0 or 0.1
        return None
    return all(_meets(parsed, bound) for bound in SpecifierSet(versions))


def _meets(version: Version, bound: Specifier) -> bool:
    if bound.operator in _ORDERINGS:
        # pip would leave 0.83.0.dev5 out of both "<0.83" and ">=0.83". A daily build must be on one side or the other.
        return bool(_ORDERINGS[bound.operator](version, Version(bound.version)))
    return bound.contains(version, prereleases=True)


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


def may_hang(mark: Mark) -> bool:
    """Returns whether a mark has a known failure that describes a hang."""
    return any(_search(note.matching, f"{Status.HANG}: no answer") for note in mark.known_failures)


def is_suspect(note: Note, status: Status, message: str) -> bool:
    """Returns whether a finding may have caused a failure that it does not describe."""
    return bool(note.suspected and _search(note.suspected, f"{status}: {message}"))


@lru_cache(maxsize=256)
def _search(pattern: str, text: str) -> bool | None:
    """Returns whether the pattern is in the text, or None if that takes too long. `re` cannot be given a deadline."""
    import regex  # Most runs match no pattern, and it is slow to import.

    try:
        return bool(regex.search(_with_statuses_anchored(pattern), text, timeout=_MATCH_SECONDS))
    except TimeoutError:
        return None


def _with_statuses_anchored(pattern: str) -> str:
    """Returns the pattern with each alternative that is just a status's name made to match that status alone.

    Otherwise "hang" would take the error "output changed".

    >>> _with_statuses_anchored("(?i)(hang|wrong data)")
    '(?i)^hang:|wrong data'
    """
    leading_flags = re.match(r"\(\?[a-z]+\)", pattern)
    flags = leading_flags[0] if leading_flags else ""
    body = pattern.removeprefix(flags)
    if one_group := re.fullmatch(r"\((?:\?:)?([^()?]*)\)", body):
        body = one_group[1]

    anchored = []
    for alternative in _alternatives(body):
        name = alternative.rstrip(":")
        anchored.append(f"^{name}:" if name in statuses.FAILING else alternative)
    return flags + "|".join(anchored)


def _alternatives(pattern: str) -> list[str]:
    """Returns the parts of a pattern between the bars that are outside any group."""
    alternatives = [""]
    depth = 0
    for token in _PATTERN_TOKEN.findall(pattern):
        if token == "(":
            depth += 1
        elif token == ")":
            depth -= 1
        if token == "|" and depth == 0:
            alternatives.append("")
        else:
            alternatives[-1] += token
    return alternatives
