"""Inventories: the id and the mark of every vector that a suite declared when a run was planned.

One is kept in results.db for each version of a suite, and a run names it by its key. From it a report can tell, on any
host and at any later time, a vector that a sample did not pick from one that had become invalid or had gone.

An inventory is stored in parts, each with an array of ids and an array of codes. Part 0 also has the marks that the
codes stand for. A suite that is only drawn from has a partial inventory, of just the vectors that recent nights judged.
"""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np
from msgspec import structs

from cclsweep.space.block import Codes
from cclsweep.space.rules import Mark, Note
from cclsweep.space.values import fingerprint, id_to_number, id_to_text
from cclsweep.store.results import ResultStore
from cclsweep.store.vectors import StoredSuite

# At 12 bytes a vector, a larger suite would add too much to a file that CI passes from job to job.
MOST_VECTORS = 5_000_000
# A partial inventory gives these marks to a vector that has left its suite, and to one that may have.
GONE = Mark((Note("invalid", "its suite no longer declares it", id="gone"),))
NOT_FOUND = Mark((Note("invalid", "its suite is too large to search, and has other axes than it had", id="gone"),))

# The byte order is fixed, since the file goes from host to host.
_ID_TYPE = "<i8"
_CODE_TYPE = "<i4"


def key_of(suite: StoredSuite) -> str:
    """Returns the key of a suite's inventory, or nothing if the suite is too large to have one."""
    if suite.total > MOST_VECTORS:
        return ""
    marks = [(mark.to_json(), vectors) for mark, vectors in suite.marks]
    return fingerprint([suite.source, suite.machine, marks])


def keep(store: ResultStore, suite: StoredSuite) -> None:
    """Stores a suite's inventory, unless it is there already."""
    key = key_of(suite)
    if key and not exists(store, key):
        _put(store, key, [mark for mark, _ in suite.marks], suite.ids_and_marks())


def key_of_partial(marks: Mapping[str, Mark]) -> str:
    """Returns the key of the inventory of some vectors, given their marks by id. With no vectors, it has none."""
    if not marks:
        return ""
    distinct, codes = _coded(marks.values())
    return fingerprint([[mark.to_json() for mark in distinct], dict(zip(marks, codes, strict=True))])


def keep_partial(store: ResultStore, marks: Mapping[str, Mark]) -> None:
    """Stores the inventory of some vectors, given their marks by id."""
    if not marks:
        return
    distinct, codes = _coded(marks.values())
    ids = np.fromiter(map(id_to_number, marks), np.int64)
    _put(store, key_of_partial(marks), distinct, [(ids, np.array(codes))])


def exists(store: ResultStore, key: str) -> bool:
    return bool(store.db.execute("SELECT 1 FROM inventories WHERE key = ? LIMIT 1", [key]).fetchall())


def copy(source: ResultStore, store: ResultStore, key: str) -> None:
    """Copies an inventory from another file, unless it is here already."""
    if not exists(store, key):
        rows = source.db.execute("SELECT * FROM inventories WHERE key = ?", [key])
        store.db.conn.executemany("INSERT INTO inventories VALUES (?, ?, ?, ?, ?)", rows)


def marks_of(store: ResultStore, key: str, vector_ids: Collection[str]) -> Iterator[tuple[str, Mark]]:
    """Yields those of some vectors that an inventory holds, each with its mark."""
    first_part = store.db.execute("SELECT marks FROM inventories WHERE key = ? AND part = 0", [key]).fetchall()
    if not first_part:
        return
    ((marks_as_json,),) = first_part
    marks = [Mark.from_json(notes) for notes in json.loads(marks_as_json)]
    asked = np.fromiter(map(id_to_number, vector_ids), np.int64)
    for ids, codes in parts(store, key):
        for row in np.flatnonzero(np.isin(ids, asked)):
            yield id_to_text(int(ids[row])), marks[codes[row]]


def parts(store: ResultStore, key: str) -> Iterator[tuple[Codes, Codes]]:
    """Yields an inventory's ids and the codes of their marks, a part at a time."""
    for ids, codes in store.db.execute("SELECT ids, codes FROM inventories WHERE key = ? ORDER BY part", [key]):
        yield np.frombuffer(ids, _ID_TYPE), np.frombuffer(codes, _CODE_TYPE)


def _coded(marks: Iterable[Mark]) -> tuple[list[Mark], list[int]]:
    """Returns the distinct marks, and each given mark's place among them."""
    code_of: dict[Mark, int] = {}
    codes = [code_of.setdefault(mark, len(code_of)) for mark in marks]
    return list(code_of), codes


def _put(store: ResultStore, key: str, marks: Sequence[Mark], vectors: Iterable[tuple[Codes, Codes]]) -> None:
    notes = [[structs.replace(note, reason=store.mask(note.reason)) for note in mark.notes] for mark in marks]
    masked = [Mark(tuple(of_mark)).to_json() for of_mark in notes]
    with store.db.atomic():
        for part, (ids, codes) in enumerate(vectors):
            marks_as_json = json.dumps(masked) if part == 0 else None
            row = [key, part, marks_as_json, ids.astype(_ID_TYPE).tobytes(), codes.astype(_CODE_TYPE).tobytes()]
            store.db.conn.execute("INSERT OR IGNORE INTO inventories VALUES (?, ?, ?, ?, ?)", row)
