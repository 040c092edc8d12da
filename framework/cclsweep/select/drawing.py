"""When a suite's candidates are listed, and when they are drawn.

Listing reads every vector. Drawing (space/drawing.py) reads a few, and takes the same time for any suite. For a
sample or a cover, the choice between them depends on the suite and the selection, and not on whether the suite is
stored. So lowering --max-vectors changes neither.

- A sample is drawn, even from a stored suite. It is listed only if the suite is small, or if drawing finds too few
  vectors and the suite can be listed.
- A cover is listed if the suite can be, since only that is sure to find every tuple. Otherwise its candidates are
  searched for (space/drawn_cover.py).
- A budget takes all of a stored suite. From any other it takes a pool, which is drawn afresh each night.
- To learn which kernels a suite builds, a sample stands for one that is not stored.

A suite can be listed if it would be stored under the default limit. If it is not stored, it is expanded into a private
store for the purpose. A larger suite can be listed only once a raised limit has had it stored.

Of a suite that is not stored, a run also needs the vectors of earlier runs. Those are found again from their values.
"""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cclsweep.errors import SweepError
from cclsweep.loading.draws import Draws
from cclsweep.options import Selection
from cclsweep.select.candidates import Candidates, criteria_for, select
from cclsweep.space.criteria import Criteria
from cclsweep.space.drawing import PATIENCE, Drawer, Point, Sampler
from cclsweep.space.drawn_cover import DrawnCover
from cclsweep.space.expansion import DEFAULT_LIMIT, Expansion, TooLarge
from cclsweep.space.rules import Mark
from cclsweep.space.values import encode, fingerprint, id_to_text, plain
from cclsweep.store import queries
from cclsweep.store.inventories import GONE, NOT_FOUND
from cclsweep.store.records import Json, Result, Run
from cclsweep.store.results import ResultStore
from cclsweep.store.vectors import StoredSuite, suite_numbered
from cclsweep.store.writer import Declared, VectorWriter, contents
from cclsweep.targets.testbed import Testbed
from cclsweep.text import count

# A suite is small up to this size, or up to this many times its sample. Draws would soon repeat themselves.
_SMALL_SUITE = 30_000
_SMALL_BESIDE_SAMPLE = 10
# Draws stay in memory, and are all stored.
MOST_SAMPLED = 200_000
# A budget chooses among this many draws. A quick target may run them all before its time is up.
_POOL_FOR_EACH_SECOND = 20
_SMALLEST_POOL = 2000
_LARGEST_POOL = 50_000
# A pool may come out smaller, rather than take more than this many walks for each vector.
_WALKS_PER_POOLED = 4
# A night looks up the vectors that this many earlier ones judged, up to so many for each suite.
_NIGHTS_RECALLED = 3
_MOST_RECALLED = 20_000
_UNSETTLED_LISTED = 1000
_SURVEYED = 100


@dataclass(frozen=True)
class SelectionChooser:
    """Draws what a selection needs from each suite, while its module is loaded."""

    selection: Selection
    testbed: Testbed
    # With these two, it also finds the vectors of earlier runs again. A pytest session has neither.
    run: Run | None = None
    results: Path | None = None
    # The ids, or the starts of ids, that a rerun names.
    named: Sequence[str] = ()

    @property
    def can_draw(self) -> bool:
        """Whether the selection takes only part of a suite, and so has a use for one that is too large to store."""
        selection = self.selection
        takes_a_part = selection.sample or selection.cover or selection.budget_s or selection.is_by_kernel
        return bool(selection.is_rerun or takes_a_part)

    def from_stored(self, suite: Declared, stored: StoredSuite) -> Draws | None:
        size = self.selection.sample
        if self.selection.is_rerun or self.selection.is_by_kernel:
            return None
        if not size or size > MOST_SAMPLED or stored.total <= _small_for(size):
            return None
        criteria = self._criteria(suite)
        if criteria is None:
            return None
        drawer = Drawer(suite.space, criteria)
        draws = Draws(Sampler(drawer, drawer.axes, self.selection.seed).take(size))
        # They are counted in the store, which would lack some if the suite's functions answer at random.
        candidates = Candidates(stored, criteria, self.testbed, self.selection.seed, draws)
        found = sum(chunk.size for chunk in candidates.chunks())
        return draws if found == size else None

    def from_unstored(self, suite: Declared, before: StoredSuite | None) -> tuple[Draws, Drawer]:
        selection = self.selection
        criteria = self._criteria(suite)
        drawer = Drawer(suite.space, criteria or Criteria(self.testbed.setup))
        if criteria is None or selection.is_rerun:
            draws = self._nothing(drawer)
        elif selection.is_by_kernel:
            as_a_sample = replace(self, selection=replace(selection, sample=_SURVEYED))
            draws = as_a_sample._sample(suite, drawer, _SURVEYED)
        elif selection.sample:
            draws = self._sample(suite, drawer, selection.sample)
        elif selection.strength:
            draws = self._cover(suite, drawer, selection.strength)
        else:
            draws = self._pool(drawer)

        earlier = self._earlier_results(suite)
        failed = sorted({result.vector_id for result in earlier if result.failed})
        return replace(draws, recalled=_recall(earlier, drawer, before), failed_before=failed), drawer

    def _criteria(self, suite: Declared) -> Criteria | None:
        space = suite.space
        return criteria_for(self.selection, self.testbed, suite.kind, space.names, list(space.helpers))

    def _nothing(self, drawer: Drawer) -> Draws:
        """Returns no vectors. One batch is drawn all the same, so that the store shows what the suite is like."""
        sampler = Sampler(drawer, drawer.axes, self.selection.seed)
        return Draws(sampler.take(0), sampler.estimate())

    def _sample(self, suite: Declared, drawer: Drawer, size: int) -> Draws:
        if size > MOST_SAMPLED:
            if _has_at_most(DEFAULT_LIMIT, suite):
                return self._by_listing(suite, drawer)
            raise SweepError(
                f"it is too large to store, so --sample can draw at most {MOST_SAMPLED:,}. Or use --budget"
            )
        if _has_at_most(_small_for(size), suite):
            return self._by_listing(suite, drawer)
        sampler = Sampler(drawer, drawer.axes, self.selection.seed)
        ids = sampler.take(size)
        if len(ids) < size and _has_at_most(DEFAULT_LIMIT, suite):
            return self._by_listing(suite, drawer)
        sampler.refuse_if_rules_bar_all()
        return Draws(ids, sampler.estimate(), warning=_shortfall(drawer, sampler, len(ids), expected=size))

    def _cover(self, suite: Declared, drawer: Drawer, strength: int) -> Draws:
        if _has_at_most(DEFAULT_LIMIT, suite):
            return self._by_listing(suite, drawer)
        cover = DrawnCover(drawer, strength, self.selection.seed)
        unsettled = list(cover.unsettled())
        listed: list[Json] = []
        for values, reason in unsettled[:_UNSETTLED_LISTED]:
            listed.append({"values": plain(values), "reason": reason})
        return Draws(
            cover.ids,
            cover.sampler.estimate(),
            unsettled=len(unsettled),
            unsettled_tuples=listed,
            warning=_shortfall(drawer, cover.sampler, len(cover.ids), expected=1),
        )

    def _pool(self, drawer: Drawer) -> Draws:
        """Returns the vectors among which a budget chooses."""
        selection = self.selection
        size = int((selection.budget_s or 0) * _POOL_FOR_EACH_SECOND)
        size = min(max(size, _SMALLEST_POOL), _LARGEST_POOL)
        # Each night draws afresh. Shards must draw alike, and all that they share of a night is its tag.
        night = selection.tag or ""
        if not night and not selection.shard and self.run:
            night = self.run.uid
        sampler = Sampler(drawer, drawer.axes, int(fingerprint([selection.seed, night]), 16))
        ids = sampler.take(size, most_walks=max(2 * PATIENCE, _WALKS_PER_POOLED * size))
        sampler.refuse_if_rules_bar_all()
        return Draws(ids, sampler.estimate(), warning=_shortfall(drawer, sampler, len(ids), expected=1))

    def _by_listing(self, suite: Declared, drawer: Drawer) -> Draws:
        """Returns the sample or the cover that the suite would have if it were stored. The drawer gets its vectors."""
        selection = self.selection
        with closing(VectorWriter(None)) as private:
            number, _ = private.write(suite, contents(suite, Expansion(suite.space)))
            listed = suite_numbered(private.db, number)
            candidates = Candidates(listed, drawer.criteria, self.testbed, selection.seed)
            ids: list[int] = []
            for _, chunk in select([candidates], selection, all_by_default=False):
                ids += chunk.ids.tolist()
            points = [listed.point_of(id_to_text(number)) or {} for number in ids]
            matching = candidates.matching()
        self._nothing(drawer)
        drawer.find(points)
        return Draws(np.array(ids, np.int64), matching)

    def _earlier_results(self, suite: Declared) -> list[Result]:
        """Returns the results that a rerun names. A night gets what recent nights judged, to tell what it has lost."""
        if self.run is None:
            return []
        owner = (suite.module, suite.name)
        with ResultStore(self.results) as store:
            if not self.selection.is_rerun:
                return queries.recently_judged(store, self.run, owner, _NIGHTS_RECALLED, _MOST_RECALLED)
            results: list[Result] = []
            for prefix in self.named:
                results += store.history(prefix)
        return [result for result in results if (result.module, result.suite) == owner and result.params]


def _small_for(sample: int) -> int:
    return max(_SMALL_SUITE, _SMALL_BESIDE_SAMPLE * sample)


def _has_at_most(vectors: int, suite: Declared) -> bool:
    try:
        Expansion(suite.space).size(vectors)
    except TooLarge:
        return False
    return True


def _shortfall(drawer: Drawer, sampler: Sampler, found: int, expected: int) -> str:
    """Returns a warning if too few draws matched --where, although more vectors might."""
    if found >= expected or drawer.criteria.condition is None or sampler.has_drawn_all:
        return ""
    draws = sum(len(drawn.ids) for drawn in drawer.drawn)
    return f"{draws:,} draws gave {count(found, 'runnable vector')} for --where, although the suite may have more"


def _recall(results: Sequence[Result], drawer: Drawer, before: StoredSuite | None) -> dict[str, Mark]:
    """Returns, by id, the mark that each vector of some results has now. The drawer gets those that it still has."""
    # Of one vector's results, the latest that has a point is taken.
    latest = {
        result.vector_id: result for result in sorted(results, key=lambda result: (bool(result.point), result.run))
    }
    marks = {}
    points: list[Point] = []
    for vector_id, result in latest.items():
        # One that ran while its suite was stored whole has no point of its own.
        point = result.point
        if not point and before:
            point = before.point_of(vector_id)
        points.append(point or _guessed_point(result))
        # Unless it is found below. Only a point with today's axes can show that it has gone.
        marks[vector_id] = GONE if point and set(point) == set(drawer.space.names) else NOT_FOUND

    found = drawer.find(points)
    if found is not None:
        by_code = drawer.expansion.marker.marks
        for number, code in zip(found.ids.tolist(), found.marks.tolist(), strict=True):
            if id_to_text(number) in marks:
                marks[id_to_text(number)] = by_code[code]
    return marks


def _guessed_point(result: Result) -> Point:
    """Returns a result's params as a point. They lack any helper axes, and JSON has made lists of their tuples."""
    point = {}
    for name, value in result.params.items():
        point[name] = encode(tuple(value) if isinstance(value, list) else value)
    return point
