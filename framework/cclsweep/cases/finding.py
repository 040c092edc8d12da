"""A finding is an open fault in ttnn: a rule that marks the vectors which meet it, and an account of it for people.

There are three kinds, by what can be told of the failure.

- `finding`: it has a message, by which it is told from any other failure.
- `wrong_data`: it has none. So it excuses only the answer that it predicts (see prediction.py). For a call that it
  cannot predict it is only a suspect, unless marks.toml accepts it.
- `unsafe_call`: it takes the machine down, so the call is quarantined.

Those that only one op meets are in that op's file, as its `findings`. The others are in marks/, and name their `ops`.
Teams name an id in marks.toml, so one is never changed or used again. docs/findings.md is made from the accounts.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from cclsweep.space.formula import Formula, Function
from cclsweep.space.rules import KERNEL_TARGETS, TTNN_TARGETS, Account, Note, Rule

# The message of a write outside the call's own tensors starts so. No finding predicts one.
STRAY_WRITE = "stray write"
_CONTRADICTED = "it is not the answer that"
_SEEN_IN = ("0.81.1",)


def finding(
    id: str,
    *,
    reason: str,
    example: str,
    seen_on: str,
    matching: str,
    when: Sequence[Function],
    details: str = "",
    ops: Sequence[str] = (),
    strict: bool = True,
    targets: Sequence[str] = TTNN_TARGETS,
    seen_in: tuple[str, ...] = _SEEN_IN,
) -> Rule:
    """Returns a known failure that is told by its message.

    `example` is its smallest case, as `sweep try` takes it. `seen_on` is "mock", "ttsim" or "both", and `details` gives
    the cause. The conditions run in order, each on what the last let through, so the cheap and narrow ones come first.
    It is not `strict` where they only bound the fault. Then a pass is a pass, and another failure still shows.

    >>> finding("no-rank-1", reason="it takes no rank 1", example="mine shape=64", seen_on="mock", matching="rank",
    ...         when=[lambda rank: rank == 1]).id
    'no-rank-1'
    """
    note = Note("known_failure", reason, matching, targets=tuple(targets), strict=strict, id=id, seen_in=seen_in)
    return _rule(note, ops, when, Account(example, seen_on, details))


def wrong_data(
    id: str,
    *,
    reason: str,
    example: str,
    details: str,
    when: Sequence[Function],
    predictor: Function | None = None,
    ops: Sequence[str] = (),
    symptom: str = "",
    strays: str = "",
    targets: Sequence[str] = KERNEL_TARGETS,
    intermittent: bool = False,
) -> Rule:
    """Returns a finding in which ttnn gives wrong data, with no error.

    `symptom` is a regular expression for what a mismatch says after the device's number. `strays` is one for the place
    of a stray write. Without it, a finding is suspected of none, and can excuse none.
    None is strict: the data or the memory's old contents can make a wrong address give the right answer.

    >>> wrong_data("odd-rows", reason="odd rows are lost", example="mine shape=3,32", details="It halves the height.",
    ...            when=[lambda shape: shape[-2] % 2]).id
    'odd-rows'
    """
    suspected = unexplained_pattern(symptom)
    if strays:
        suspected += rf"|\Amismatch: {STRAY_WRITE} on device \d+: {strays}"
    note = Note(
        "known_failure",
        reason,
        matching=confirmed_pattern(id),
        suspected=suspected,
        targets=tuple(targets),
        strict=False,
        intermittent=intermittent,
        id=id,
        seen_in=_SEEN_IN,
    )
    return replace(_rule(note, ops, when, Account(example, "ttsim", details)), predictor=predictor)


def unsafe_call(id: str, *, reason: str, details: str, when: Sequence[Function], ops: Sequence[str] = ()) -> Rule:
    """Returns a quarantine. `details` says which calls it covers, and what the evidence is.

    >>> unsafe_call("long-rings", reason="they hang", details="Seen on ttsim.", when=[lambda mesh: mesh == "1x8"]).id
    'long-rings'
    """
    # The mock runs no kernel, so there the call can still be run.
    note = Note("quarantine", reason, targets=KERNEL_TARGETS, id=id)
    return _rule(note, ops, when, Account("", "", details))


def _rule(note: Note, ops: Sequence[str], when: Sequence[Function], account: Account) -> Rule:
    rule = replace(Rule.of(note, when), account=account)
    return only_for(ops, rule) if ops else rule


def only_for(ops: Sequence[str], rule: Rule) -> Rule:
    """Returns a rule for the vectors of some ops alone."""
    return replace(rule, conditions=(_is_among(tuple(ops)), *rule.conditions))


# Rules of the same ops share one condition, which marking then asks only once.
@cache
def _is_among(ops: tuple[str, ...]) -> Formula:
    return Formula(ops.__contains__, ("op",), "the op")


# What the checker says of wrong data, and how that is matched. prediction.py has the three forms.


def confirmation(finding: str) -> str:
    """Returns the first line of a mismatch that is just what a finding predicts."""
    return f"wrong data, as {finding} predicts"


def contradiction(finding: str, difference: str) -> str:
    """Returns the last line of a mismatch that a finding predicts otherwise."""
    return f"{_CONTRADICTED} {finding} predicts: {difference}"


def confirmed_pattern(finding: str) -> str:
    """Returns the `matching` of a finding's own wrong answer."""
    return rf"\Amismatch: {re.escape(confirmation(finding))}\n"


def unexplained_pattern(symptom: str = "") -> str:
    """Returns the `matching` of wrong data about which no finding has anything to say."""
    return rf"\Amismatch: wrong data on device \d+: {symptom}(?![\s\S]*\n{_CONTRADICTED} )"
