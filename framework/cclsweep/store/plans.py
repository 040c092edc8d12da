"""A run's plan while it is carried out: which of its vectors have no verdict yet, in the order of work.

A plan does not outlive its process. A resumed run plans again, gets the same plan, and passes over what has a verdict.
"""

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
_PAGE_ROWS = 1000
_NEXT_PAGE = f"""
    SELECT {_ORDER}, module, suite, printf('%016x', vector) FROM temp.plan p
    WHERE ({_ORDER}) > (?, ?, ?) AND NOT EXISTS (
        SELECT 1 FROM results r WHERE r.run = ? AND vector_id = printf('%016x', vector)
        AND r.module = p.module AND r.suite = p.suite AND status != '{Status.NOT_RUN}')
    ORDER BY {_ORDER} LIMIT {_PAGE_ROWS}"""


class Plan(Protocol):
    """The vectors that a run owes a result for."""

    def pending(self, run: Run) -> Iterator[Key]:
        """Yields each planned vector that has no verdict, in the order of work."""


class Entry(NamedTuple):
    """One vector of a listed plan. The first three fields are the order of work."""

    is_last: bool
    worker_group: int
    position: int
    module: str
    suite: str
    # Its id, as a number.
    vector: int


class ListedPlan:
    """A plan whose order is known at the start. As a temporary table, it takes no memory and locks nobody out."""

    def __init__(self, store: ResultStore, entries: Iterable[Entry]) -> None:
        self._store = store
        store.db.execute("DROP TABLE IF EXISTS temp.plan")
        store.db.execute(f"CREATE TEMP TABLE plan ({', '.join(Entry._fields)}, PRIMARY KEY ({_ORDER})) WITHOUT ROWID")
        with store.db.conn:
            store.db.conn.executemany("INSERT INTO temp.plan VALUES (?, ?, ?, ?, ?, ?)", entries)

    def pending(self, run: Run) -> Iterator[Key]:
        # It reads a page at a time, so that no query stays open while vectors run.
        last_place = (-1, 0, 0)
        while page := self._store.db.execute(_NEXT_PAGE, [*last_place, run.id]).fetchall():
            for *_, module, suite, vector_id in page:
                yield module, suite, vector_id
            last_place = page[-1][:3]


def ids_with_verdicts(store: ResultStore, run: Run) -> dict[tuple[str, str], Codes]:
    """Returns, by module and suite, the ids of the vectors that have a verdict in a run."""
    found: dict[tuple[str, str], list[int]] = defaultdict(list)
    query = "SELECT module, suite, vector_id FROM results WHERE run = ? AND status != ?"
    for module, suite, vector_id in store.db.execute(query, [run.id, Status.NOT_RUN]):
        found[module, suite].append(id_to_number(vector_id))
    return {owner: np.array(ids, np.int64) for owner, ids in found.items()}
