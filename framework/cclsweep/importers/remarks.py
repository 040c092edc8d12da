"""This module tells a column of remarks from one that was meant as a field. To skip the second would change a case."""

import re
from collections.abc import Collection, Sequence

from cclsweep.cases.common_fields import COMPOUND_HEADINGS
from cclsweep.cases.registry import current, per_registry
from cclsweep.errors import SweepError, nearest
from cclsweep.importers.spellings import letters_of

# At difflib's usual 0.6, `notes` is like `num_iters`.
_LIKENESS = 0.75
# These are in fields' names, and say nothing by themselves.
_PLAIN_WORDS = {"all", "enable", "input", "mode", "num", "out", "output", "per", "small", "sub", "top", "type"}
# These are in no field's name, and people use them for one.
_OTHER_WORDS = {
    *("ax", "chip", "collective", "core", "dev", "dimension", "height", "ndev", "persistent", "precision", "rank"),
    *("rep", "repeat", "ring", "width"),
}


@per_registry
def _names() -> dict[str, str]:
    """Returns each field's name, by each of its spellings."""
    aliases = {name: field.aliases for name, field in current().fields.items()} | COMPOUND_HEADINGS
    return {each: name for name, others in aliases.items() for each in (name, *others)}


def _words(heading: str) -> set[str]:
    return {word.lower().removesuffix("s") for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", heading[:100])}


def is_remarks(heading: str, cells: Sequence[object], present: Collection[str | None]) -> bool:
    """Returns whether neither a column's heading nor its cells suggest a field that is not `present`."""
    letters, spellings = letters_of(heading), [letters_of(name) for name in _names()]
    telling = {word for name in _names() for word in _words(name)} - _PLAIN_WORDS | _OTHER_WORDS
    return not (
        # A cell under no heading may have been pushed there by a comma within another.
        re.fullmatch(r"column \d+", heading)
        or nearest(letters, spellings, _LIKENESS)
        or sorted(letters) in map(sorted, spellings)
        or _words(heading) & telling
        or any(_holds_only(name, cells) for name in current().fields if name not in present)
    )


def _holds_only(name: str, cells: Sequence[object]) -> bool:
    """Returns whether every cell is a word that a field takes, such as bfloat8_b, or a size, such as 2x4."""
    try:
        values = [current().parse(name, cell) for cell in cells]
    except SweepError:
        return False
    return any(isinstance(value, str) and value not in ("auto", "none") for value in values)
