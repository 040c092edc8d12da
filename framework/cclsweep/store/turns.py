"""A turn is the last time that a vector ran on a target and machine. results.db keeps them as results come."""

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cclsweep import statuses
from cclsweep.space.grouping import Codes
from cclsweep.space.values import id_to_number
from cclsweep.store.records import Run
from cclsweep.store.results import ResultStore, one_of
from cclsweep.store.schema import NOT_PLAINLY_GOOD

FAILURE = np.dtype([("id", np.int64), ("started", float), ("seconds", float)])
_OWN = "target = ? AND machine = ? AND module = ?"


class Turns:
    """These are the turns of one module's vectors, where a run runs."""

    def __init__(self, store: ResultStore, run: Run, module: str) -> None:
        self._db, self._place = store.db, [run.target, run.machine, module]

    def started(self, ids: Codes) -> NDArray[np.float64]:
        """Returns when the last run of each vector began, or 0 for one that has never run."""
        query = f"""SELECT key, started FROM json_each(?) CROSS JOIN turns
                    WHERE {_OWN} AND vector_id = printf('%016x', value)"""
        started = np.zeros(len(ids))
        if rows := self._db.execute(query, [json.dumps(ids.tolist()), *self._place]).fetchall():
            places, times = zip(*rows, strict=True)
            started[list(places)] = times
        return started

    def failures(self) -> NDArray[Any]:
        """Returns the turns that ended in a failure."""
        query = f"""SELECT vector_id, started, duration_s FROM turns INDEXED BY turns_that_may_have_failed
                    WHERE {_OWN} AND {NOT_PLAINLY_GOOD} AND status IN {one_of(statuses.FAILING)}"""
        return np.fromiter(
            ((id_to_number(text), *rest) for text, *rest in self._db.execute(query, self._place)), FAILURE
        )

    def runs_so_far(self) -> int:
        """Returns a number that grows with each run that ends, and that pruning does not lower."""
        return int(self._db.execute("SELECT coalesce(max(id), 0) FROM runs WHERE finished IS NOT NULL").fetchone()[0])
