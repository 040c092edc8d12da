"""An inventory is the id and the mark of every vector that a suite declared when a run was planned.

It is kept in results.db, once for each version of the suite. From it a report can tell, on any host and at any later
time, a vector that a sample did not pick from one that had become invalid or had gone.

The inventory of a suite that is only drawn from holds just the vectors that recent nights judged.
"""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np

from cclsweep.space.block import Codes, Column
from cclsweep.space.rules import Mark, Note
from cclsweep.space.values import fingerprint, id_to_number, id_to_text
from cclsweep.store.results import ResultStore
from cclsweep.store.vectors import StoredSuite

# At 12 bytes a vector, a larger suite would add too much to a file that CI passes from job to job.
MOST_VECTORS = 5_000_000
# An inventory of some vectors gives these marks to one that has left its suite, and to one that may have.
GONE = Mark((Note("invalid", "its suite no longer declares it", id="gone"),))
NOT_FOUND = Mark((Note("invalid", "its suite is too large to search, and has other axes than it had", id="gone"),))


def key_of(suite: StoredSuite) -> str:
    """Returns the key of a suite's inventory, or nothing if the suite is too large to have one."""
    marks = [(mark.to_json(), vectors) for mark, vectors in suite.marks]
    return fingerprint([suite.fingerprint, suite.machine, marks]) if suite.total <= MOST_VECTORS else ""


def keep(store: ResultStore, suite: StoredSuite) -> None:
    """Stores a suite's inventory, unless it is there already."""
    key = key_of(suite)
    if key and not exists(store, key):
        _put(store, key, [mark for mark, _ in suite.marks], suite.ids_and_marks())


def key_of_some(marks: Mapping[str, Mark]) -> str:
    """Returns the key of an inventory of some vectors, by id, or nothing if there are none."""
    codes = {mark: code for code, mark in enumerate(dict.fromkeys(marks.values()))}
    legend = [mark.to_json() for mark in codes]
    return fingerprint([legend, {vector_id: codes[mark] for vector_id, mark in marks.items()}]) if marks else ""


def keep_some(store: ResultStore, marks: Mapping[str, Mark]) -> None:
    """Stores an inventory of some vectors."""
    if marks:
        codes, different = Column(np.arange(len(marks)), list(marks.values())).interned()
        _put(store, key_of_some(marks), different, [(np.fromiter(map(id_to_number, marks), np.int64), codes)])


def _put(store: ResultStore, key: str, marks: Sequence[Mark], vectors: Iterable[tuple[Codes, Codes]]) -> None:
    legend = json.dumps([mark.to_json() for mark in marks])
    rows = (
        (key, part, None if part else legend, ids.astype("<i8").tobytes(), codes.astype("<i4").tobytes())
        for part, (ids, codes) in enumerate(vectors)
    )
    with store.db.atomic():
        store.db.conn.executemany("INSERT OR IGNORE INTO inventories VALUES (?, ?, ?, ?, ?)", rows)


def exists(store: ResultStore, key: str) -> bool:
    """Returns whether an inventory is stored."""
    return bool(store.db.execute("SELECT 1 FROM inventories WHERE key = ? LIMIT 1", [key]).fetchall())


def copy(source: ResultStore, store: ResultStore, key: str) -> None:
    """Copies an inventory from another file, unless it is here already."""
    if not exists(store, key):
        rows = source.db.execute("SELECT * FROM inventories WHERE key = ?", [key])
        store.db.conn.executemany("INSERT INTO inventories VALUES (?, ?, ?, ?, ?)", rows)


def marks_of(store: ResultStore, key: str, vector_ids: Collection[str]) -> Iterator[tuple[str, Mark]]:
    """Yields those of some vectors that an inventory holds, each with its mark."""
    wanted = np.fromiter(map(id_to_number, vector_ids), np.int64)
    stored = store.db.execute("SELECT marks FROM inventories WHERE key = ? AND part = 0", [key]).fetchall()
    marks = [Mark.from_json(notes) for (text,) in stored for notes in json.loads(text)]
    for ids, codes in parts(store, key):
        for row in np.flatnonzero(np.isin(ids, wanted)):
            yield id_to_text(int(ids[row])), marks[codes[row]]


def parts(store: ResultStore, key: str) -> Iterator[tuple[Codes, Codes]]:
    """Yields an inventory's ids and the codes of their marks, a part at a time."""
    for ids, codes in store.db.execute("SELECT ids, codes FROM inventories WHERE key = ? ORDER BY part", [key]):
        yield np.frombuffer(ids, "<i8"), np.frombuffer(codes, "<i4")
