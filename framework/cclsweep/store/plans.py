"""This module holds a run's plan while it is carried out."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from cclsweep.space.block import Codes
from cclsweep.space.values import id_to_number
from cclsweep.statuses import Status
from cclsweep.store.records import Key, Run
from cclsweep.store.results import ResultStore

_ORDER = "is_last, worker_group, position"
_PAGE = 1000
_UNANSWERED = f"""NOT EXISTS (
    SELECT 1 FROM results r WHERE r.run = :run AND vector_id = printf('%016x', vector)
    AND r.module = p.module AND r.suite = p.suite AND status != '{Status.NOT_RUN}')"""


class Entry(NamedTuple):
    """An entry is one planned vector. The first three fields are the order of work."""

    is_last: bool
    worker_group: int
    position: int
    module: str
    suite: str
    vector: int


class Plan(Protocol):
    """A plan does not outlive its process. A resumed run plans again, and gets the same plan."""

    def pending(self, run: Run) -> Iterator[Key]:
        """Yields each planned vector that has no verdict, in the order of work."""


class ListedPlan:
    """A listed plan is a temporary table, so it takes no memory, and making it locks nobody out of results.db."""

    def __init__(self, store: ResultStore, entries: Iterable[Entry]) -> None:
        self._store = store
        store.db.execute("DROP TABLE IF EXISTS temp.plan")
        store.db.execute(f"CREATE TEMP TABLE plan ({', '.join(Entry._fields)}, PRIMARY KEY ({_ORDER})) WITHOUT ROWID")
        with store.db.conn:
            store.db.conn.executemany(f"INSERT INTO temp.plan VALUES (?{', ?' * (len(Entry._fields) - 1)})", entries)

    def pending(self, run: Run) -> Iterator[Key]:
        """Yields the module, suite and id of each vector with no verdict. It reads in pages, so no read stays open."""
        query = f"""SELECT {_ORDER}, module, suite, printf('%016x', vector) FROM temp.plan p
                    WHERE ({_ORDER}) > (:a, :b, :c) AND {_UNANSWERED} ORDER BY {_ORDER} LIMIT {_PAGE}"""
        after = [-1, 0, 0]
        while page := self._store.db.execute(query, dict(zip("abc", after, strict=True), run=run.id)).fetchall():
            after = page[-1][:3]
            yield from ((module, suite, vector_id) for *_, module, suite, vector_id in page)


def answered(store: ResultStore, run: Run) -> defaultdict[tuple[str, str], Codes]:
    """Returns, by module and suite, the ids of the vectors that have a verdict in a run."""
    found: dict[tuple[str, str], list[int]] = defaultdict(list)
    query = "SELECT module, suite, vector_id FROM results WHERE run = ? AND status != ?"
    for module, suite, vector_id in store.db.execute(query, [run.id, Status.NOT_RUN]):
        found[module, suite].append(id_to_number(vector_id))
    return defaultdict(lambda: np.zeros(0, np.int64), {key: np.array(ids, np.int64) for key, ids in found.items()})
