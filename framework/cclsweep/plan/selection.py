"""This module chooses stored vectors. A choice depends on the vectors and the seed alone, so all hosts agree."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from cclsweep.ccl.conditions import check_condition, condition_for, names_of
from cclsweep.errors import SweepError, unknown
from cclsweep.plan.candidates import Candidates, DrawnCandidates
from cclsweep.plan.request import Request
from cclsweep.sources.draws import Draws
from cclsweep.sources.generation import Generated
from cclsweep.space import where
from cclsweep.store.vectors import COLLECTIVE, Chunk
from cclsweep.targets.settings import Settings


def candidates_of(generated: Generated, request: Request, settings: Settings) -> Candidates:
    """Returns one suite's candidates."""
    suite, draws = generated
    if isinstance(draws, Draws):
        return DrawnCandidates(suite, request, settings, ids=draws.ids, draws=draws)
    return Candidates(suite, request, settings)


def checked(found: Sequence[Candidates], request: Request, ids: Mapping[str, list[str]] | None) -> list[Candidates]:
    """Returns the candidates that a request leaves, or refuses its --where.

    `ids` narrows each suite, by label, to some vectors. --where skips the suites that lack one of its names.
    """
    known = [
        name
        for each in found
        for name in names_of(each.suite.axes, each.suite.helpers, collective=_is_collective(each))
    ]
    if ids is not None:
        found = [replace(each, ids=ids[each.suite.label]) for each in found if ids.get(each.suite.label)]
    if request.where is None:
        return list(found)
    condition = where.parse(request.where)
    for name in sorted({comparison.name for comparison in where.comparisons(condition)} - set(known)):
        raise SweepError(f"--where: {unknown('field', name, known)}")
    found = narrowed(found, request)
    check_condition(condition, (each.block(chunk) for each in found for chunk in each.suite.chunks()))
    return found


def _is_collective(each: Candidates) -> bool:
    return each.suite.kind == COLLECTIVE


def narrowed(found: Sequence[Candidates], request: Request) -> list[Candidates]:
    """Returns the candidates of the suites that have all the names in --where, each with that as its condition."""
    if request.where is None:
        return list(found)
    conditions = (
        condition_for(request.where, each.suite.axes, each.suite.helpers, collective=_is_collective(each))
        for each in found
    )
    return [replace(each, condition=own) for each, own in zip(found, conditions, strict=True) if own]


def select(
    found: Sequence[Candidates], request: Request, *, all_by_default: bool
) -> Iterator[tuple[Candidates, Chunk]]:
    """Yields the vectors that a request takes from the candidates."""
    if request.sample:
        yield from _sampled(found, request.sample)
        return
    for each in found:
        takes_all = not request.cover and (request.everything or all_by_default or each.ids)
        yield from ((each, chunk) for chunk in (each.chunks() if takes_all else each.covered(request.cover)))


def _sampled(found: Sequence[Candidates], size: int) -> Iterator[tuple[Candidates, Chunk]]:
    """Yields `size` vectors, dealt to the suites in turn, so that a large suite does not crowd out a small one."""
    hands = [(each, rows) for each in found if (rows := each.sampled(size))]
    deals = sorted((turn, hand) for hand, (_, rows) in enumerate(hands) for turn in range(len(rows.ids)))
    for hand, taken in sorted(Counter(hand for _, hand in deals[:size]).items()):
        yield hands[hand][0], hands[hand][1].take(np.arange(taken))
