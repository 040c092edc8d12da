"""How a finding is declared, if its failure has a message by which it can be told. wrong_data.py has the others."""

from collections.abc import Sequence

from cclsweep.space.formula import Function
from cclsweep.space.rules import TTNN_TARGETS, Note, Rule


def finding(
    id: str,
    *,
    ops: Sequence[str],
    reason: str,
    matching: str,
    when: Sequence[Function],
    strict: bool = True,
    targets: Sequence[str] = TTNN_TARGETS,
    seen_in: tuple[str, ...] = ("0.81.1",),
) -> Rule:
    """Returns a finding. Teams name its id in marks.toml, so an id is never changed or used again.

    It is not strict where the conditions only bound the fault. Then a pass is a pass, and another failure still shows.
    """
    note = Note("known_failure", reason, matching, targets=tuple(targets), strict=strict, id=id, seen_in=seen_in)
    if ops:
        when = [lambda op: op in ops, *when]
    return Rule.of(note, when)
