"""This module has conditions on vectors, such as --where, as far as they depend on what is known about fields."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

from cclsweep.ccl.derived import as_stored, field_names
from cclsweep.ccl.registry import current
from cclsweep.errors import SweepError
from cclsweep.space import where
from cclsweep.space.block import Block
from cclsweep.space.formula import Formula

# A cover avoids these vectors where it can, since one that is not judged covers nothing.
OFTEN_UNSUPPORTED = Formula.of(
    lambda memory_layout, out_memory_layout, _is_dispatched: (
        _is_dispatched or "single_bank" in (memory_layout, out_memory_layout)
    ),
    "",
)


def check_condition(condition: where.Expression, blocks: Iterable[Block]) -> None:
    """Refuses a comparison that can never hold. `num_links > 1` can, even where every vector has `auto`."""
    doubtful = (
        each for each in where.comparisons(condition) if each.index is not None or not _takes_numbers(each.name)
    )
    where.check(where.Junction("and", tuple(doubtful)), blocks)


def names_of(axes: Sequence[str], helpers: Collection[str], *, collective: bool) -> list[str]:
    """Returns the names that --where may read in a suite."""
    return [*field_names(), *helpers] if collective else list(axes)


def condition_for(
    text: str, axes: Sequence[str], helpers: Collection[str], *, collective: bool
) -> where.Expression | None:
    """Returns --where with its values spelled as a suite stores them, or None if the suite lacks one of its names."""
    condition, as_typed = where.parse(text), helpers if collective else axes
    if not {each.name for each in where.comparisons(condition)} <= set(names_of(axes, helpers, collective=collective)):
        return None
    return where.respelled(condition, lambda name, operand: operand if name in as_typed else as_stored(name, operand))


def _takes_numbers(name: str) -> bool:
    with suppress(SweepError):
        return name in current().fields and type(current().parse(name, 1)) is int
    return False
