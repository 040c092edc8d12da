"""This module draws what a run asks for from a suite that is too large to store, and stores the draws."""

from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from cclsweep.ccl.conditions import OFTEN_UNSUPPORTED, condition_for
from cclsweep.errors import SweepError
from cclsweep.sources.recall import Recall, Recalled
from cclsweep.space.drawing import Drawer
from cclsweep.space.drawn_cover import DrawnCover
from cclsweep.space.rules import Mark, Setup
from cclsweep.space.sampling import PATIENCE, Sampler, estimated_size
from cclsweep.space.values import id_to_text, plain
from cclsweep.store.legend import Legend
from cclsweep.store.records import Json
from cclsweep.store.vectors import COLLECTIVE, Chunk, StoredSuite
from cclsweep.store.writer import Declared, VectorWriter, duplicates_error
from cclsweep.text import count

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
