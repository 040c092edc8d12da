"""This module draws what a run asks for from a suite that is too large to store, and stores the draws.

This module finds earlier vectors again in a suite that is too large to store.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cclsweep.cases.derived import OFTEN_UNSUPPORTED, condition_for
from cclsweep.errors import SweepError
from cclsweep.space.drawing import PATIENCE, Drawer, Sampler, estimated_size
from cclsweep.space.drawn_cover import DrawnCover
from cclsweep.space.rules import Mark, Setup
from cclsweep.space.values import encode, id_to_text, plain
from cclsweep.store import queries
from cclsweep.store.inventories import GONE, NOT_FOUND
from cclsweep.store.records import Json, Result, Run
from cclsweep.store.results import ResultStore
from cclsweep.store.vectors import COLLECTIVE, Chunk, StoredSuite
from cclsweep.store.writer import Declared, Legend, VectorWriter, duplicates_error
from cclsweep.text import count

_NIGHTS, _MOST_VECTORS = 3, 20_000


class Recalled(NamedTuple):
    """These are the marks that some earlier vectors have now, by id, and the ids of those that had failed."""

    marks: Mapping[str, Mark]
    failed: Sequence[str]


@dataclass(frozen=True)
class Recall:
    """A recall says which vectors a run must find again.

    A rerun needs those that it names. A night needs what recent nights judged, to tell what it has lost.
    """

    results: Path | None
    run: Run
    # These are ids, or the starts of ids. A night has None.
    named: Sequence[str] | None

    def carry_out(self, module: str, suite: str, drawer: Drawer, before: StoredSuite | None) -> Recalled:
        """Returns what has become of one suite's vectors. `before` is the suite as it was last stored."""
        results = self._results(module, suite)
        # Of one vector's results, the latest that has a point is taken.
        earlier = {
            result.vector_id: result for result in sorted(results, key=lambda each: (bool(each.point), each.run))
        }
        # One that ran while its suite was stored whole has no point. Its params may still lead to it.
        points = {key: result.point or (before and before.point_of(key)) for key, result in earlier.items()}
        drawn = drawer.recall([points[key] or _guessed_point(result) for key, result in earlier.items()])
        marks, names = drawer.expansion.marker.marks, set(drawer.space.names)
        found = dict(zip(map(id_to_text, drawn.ids.tolist()), drawn.marks.tolist(), strict=True)) if drawn else {}
        absent = {key: GONE if point and set(point) == names else NOT_FOUND for key, point in points.items()}
        return Recalled(
            {key: marks[found[key]] if key in found else absent[key] for key in earlier},
            sorted({result.vector_id for result in results if result.failed}),
        )

    def _results(self, module: str, suite: str) -> list[Result]:
        with ResultStore(self.results) as store:
            if self.named is None:
                return queries.recently_judged(store, self.run, (module, suite), _NIGHTS, _MOST_VECTORS)
            found = (result for prefix in self.named for result in store.history(prefix))
            return [result for result in found if (result.module, result.suite) == (module, suite) and result.params]


def _guessed_point(result: Result) -> dict[str, str]:
    return {name: encode(tuple(value) if isinstance(value, list) else value) for name, value in result.params.items()}


MOST_SAMPLED = 200_000
_UNSETTLED_LISTED = 1000


@dataclass(frozen=True)
class Wanted:
    """This is what a run wants of any suite that is too large to store."""

    setup: Setup
    seed: int = 0
    # One of these says how to draw. A pool is a sample that may come out smaller. With none, it only recalls.
    sample: int | None = None
    cover: int | None = None
    pool: int | None = None
    where: str | None = None
    include_quarantined: bool = False
    recall: Recall | None = None

    def bars(self, mark: Mark) -> str:
        """Returns why the run would not take a vector with a mark, or nothing if it would."""
        in_force = mark.on(self.setup)
        return "" if in_force.may_run(self.include_quarantined) else in_force.reason


@dataclass(frozen=True)
class Draws:
    """These are the vectors that were chosen from one suite, and what drawing them showed of the rest."""

    ids: list[str]
    # This is about how many of the vectors that match have each mark.
    estimate: list[tuple[Mark, int]]
    recalled: Recalled
    unsettled: int = 0
    unsettled_tuples: list[Json] = field(default_factory=list)
    warning: str = ""


def draw(suite: Declared, wanted: Wanted, writer: VectorWriter, before: StoredSuite | None) -> Draws:
    """Returns what was drawn from a suite. Every draw is stored, whether or not it may run."""
    if (wanted.sample or 0) > MOST_SAMPLED:
        raise SweepError(f"it is too large to store, so --sample can draw at most {MOST_SAMPLED:,}. Or use --budget")
    space, is_collective = suite.space, suite.kind == COLLECTIVE
    condition = (
        condition_for(wanted.where, space.names, space.helpers, collective=is_collective) if wanted.where else None
    )
    drawer, unsettled = Drawer(space, condition, wanted.bars, OFTEN_UNSUPPORTED if is_collective else None), []
    # The run passes over a suite that lacks a name in --where.
    is_taken = bool(condition or not wanted.where)
    if wanted.cover and is_taken:
        cover = DrawnCover(drawer, wanted.cover, wanted.seed)
        sampler, ids, unsettled = cover.sampler, cover.ids, list(cover.unsettled())
    else:
        sampler = Sampler(drawer, drawer.axes, wanted.seed)
        most_walks = wanted.pool and max(2 * PATIENCE, 4 * wanted.pool)
        ids = sampler.take((wanted.sample or wanted.pool or 0) * is_taken, most_walks)
    fewest = wanted.sample or bool(wanted.cover or wanted.pool)
    is_short = condition and len(ids) < fewest and not sampler.has_drawn_all
    recalled = wanted.recall.carry_out(suite.module, suite.name, drawer, before) if wanted.recall else Recalled({}, ())
    every_id, marks, codes = (np.concatenate(parts) for parts in list(zip(*drawer.drawn, strict=True))[:3])
    _, first, same = np.unique(every_id, return_index=True, return_inverse=True)
    legend = Legend.of(drawer.expansion, space.warnings)
    for row in np.flatnonzero((codes != codes[first[same]]).any(axis=1)):
        raise duplicates_error(suite.header, legend, codes[first[same[row]]].tolist(), codes[row].tolist())
    writer.add_draws(suite.header, Chunk(every_id, marks, list(codes.T)), legend, estimated_size(drawer))
    return Draws(
        list(map(id_to_text, ids.tolist())),
        sampler.estimate(),
        recalled,
        len(unsettled),
        [{"values": plain(values), "reason": reason} for values, reason in islice(unsettled, _UNSETTLED_LISTED)],
        _shortfall(len(ids), len(every_id)) if is_short else "",
    )


def _shortfall(found: int, draws: int) -> str:
    return f"{draws:,} draws gave {count(found, 'runnable vector')} for --where, although the suite may have more"
