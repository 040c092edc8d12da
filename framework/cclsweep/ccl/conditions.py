"""This module checks a --where condition with what is known about fields."""

from collections.abc import Iterable
from contextlib import suppress

from cclsweep.ccl.registry import current
from cclsweep.errors import SweepError
from cclsweep.space import where
from cclsweep.space.block import Block


def check_condition(condition: where.Expression, blocks: Iterable[Block]) -> None:
    """Refuses a comparison that can never hold. `num_links > 1` can, even where every vector has `auto`."""
    doubtful = (
        each for each in where.comparisons(condition) if each.index is not None or not _takes_numbers(each.name)
    )
    where.check(where.Junction("and", tuple(doubtful)), blocks)


def _takes_numbers(name: str) -> bool:
    with suppress(SweepError):
        return name in current().fields and type(current().parse(name, 1)) is int
    return False
