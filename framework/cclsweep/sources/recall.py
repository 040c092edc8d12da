"""This module finds earlier vectors again in a suite that is too large to store."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from cclsweep.space.drawing import Drawer
from cclsweep.space.rules import Mark
from cclsweep.space.values import encode, id_to_text
from cclsweep.store import queries
from cclsweep.store.inventories import GONE, NOT_FOUND
from cclsweep.store.records import Result, Run
from cclsweep.store.results import ResultStore
from cclsweep.store.vectors import StoredSuite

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
