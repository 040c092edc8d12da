"""Reading vectors.db, and keeping what was read from changing under a live run.

Each version of a suite has a number, which is never used again, and a table `vectors_N`. A row there is one vector: its
id, the code of its mark, and a code for its value on each axis. The tables `marks` and `axis_values` say what the codes
stand for.

A stored version is never edited. A suite that is replaced or removed is only retired: its name no longer leads to it,
but a `StoredSuite` still reads it by its number. Retired suites are cleared away once no process is `holding` the
store. A suite that is drawn from does grow, but only at its end, and a `StoredSuite` does not see the new rows.
"""

from __future__ import annotations

import fcntl
import json
import os
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, fields
from functools import cached_property
from itertools import chain
from pathlib import Path
from threading import get_ident
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cclsweep.background import Background
from cclsweep.errors import SweepError
from cclsweep.space.block import Block, Codes, Column
from cclsweep.space.formula import Namespace
from cclsweep.space.rules import Mark
from cclsweep.space.values import Values, decode, fingerprint, id_to_number, id_to_text
from cclsweep.store.database import explained, has_latest_format, open_database, transaction, vouch_for
from cclsweep.store.vector_schema import VECTORS

if TYPE_CHECKING:
    from sqlite_utils import Database

# The kinds of suite: what runs its vectors.
COLLECTIVE = "collective"
FUNCTION = "function"
TT_METAL = "tt-metal"

# Codes cross to and from SQLite packed into integers of at most this many bits, which is much faster than one by one.
WORD_BITS = 62
_CHUNK_ROWS = 16_384
# Clearing away can be left to a later command, so it does not wait long for a busy file.
_CLEARING_WAITS_SECONDS = 2


class Vector(NamedTuple):
    """One combination of a suite's axes, with its id and its mark."""

    id: str
    # Each value in its stable form, without the helper axes.
    texts: dict[str, str]
    mark: Mark

    @property
    def values(self) -> Values:
        return {name: decode(text) for name, text in self.texts.items()}


class Chunk(NamedTuple):
    """Many vectors of one suite, column by column."""

    ids: Codes
    marks: Codes
    # A column for each axis.
    codes: list[Codes]

    @classmethod
    def joined(cls, chunks: Sequence[Chunk]) -> Chunk:
        """Returns one or more chunks as one."""
        ids = np.concatenate([chunk.ids for chunk in chunks])
        marks = np.concatenate([chunk.marks for chunk in chunks])
        pieces_by_axis = zip(*(chunk.codes for chunk in chunks), strict=True)
        return cls(ids, marks, [np.concatenate(pieces) for pieces in pieces_by_axis])

    @property
    def size(self) -> int:
        return len(self.ids)

    def take(self, rows: Codes) -> Chunk:
        return Chunk(self.ids[rows], self.marks[rows], [column[rows] for column in self.codes])


class Usage(NamedTuple):
    """How often a traced model made a vector's call. It is no part of the vector, or of its id."""

    calls: int
    # The time of one call, if the trace had it.
    recorded_ns: float | None


class DataFiles(NamedTuple):
    """The files that a suite's rules and dependent axes opened as it was expanded, and a digest of what they held."""

    paths: tuple[str, ...] = ()
    digest: str = ""


@dataclass(frozen=True)
class SuiteFacts:
    """Which suite is meant, where it was declared and in what state. Declared and stored suites have these."""

    module: str
    name: str
    machine: str
    kind: str
    # The module's file. Saved cases have none.
    path: str
    fingerprint: str
    timeout: float | None

    @property
    def key(self) -> tuple[str, str, str]:
        """A store has one current suite for each key."""
        return self.module, self.name, self.machine

    @property
    def label(self) -> str:
        return f"{self.module}.{self.name}"

    @property
    def facts(self) -> SuiteFacts:
        """Just these fields. Those of a subclass may hold the user's code or a connection, and cannot be pickled."""
        return SuiteFacts(*(getattr(self, fact.name) for fact in fields(SuiteFacts)))


@dataclass(frozen=True)
class StoredSuite(SuiteFacts):
    """One version of a suite, as it was expanded for one machine. Its vectors can be read while the store is held."""

    db: Database
    number: int
    axes: list[str]
    dependent: list[str]
    helpers: list[str]
    warnings: list[str]
    data_files: DataFiles
    # If it is too large to store, this is about how many vectors it has, and its table holds only what was drawn.
    drawn_from: int | None
    # By code, each mark's notes as JSON and its number of vectors.
    _stored_marks: list[tuple[str, int]] = field(repr=False)
    # Any later row was drawn by another command.
    _last_row: int
    # A digest of each file that this command loaded its module from, by path. It is not stored.
    loaded_from: Mapping[str, str] = field(default_factory=dict)

    @property
    def table(self) -> str:
        return f"vectors_{self.number}"

    @property
    def source(self) -> str:
        """A hash of what decides its vectors, which is the same on every host and in every folder."""
        return fingerprint([self.fingerprint, self.data_files.digest])

    @cached_property
    def marks(self) -> list[tuple[Mark, int]]:
        """Its marks by code, each with its number of vectors."""
        return [(Mark.from_json(json.loads(notes)), vectors) for notes, vectors in self._stored_marks]

    @cached_property
    def texts(self) -> list[list[str]]:
        """Its values in their stable form, by axis and code."""
        texts: list[list[str]] = [[] for _ in self.axes]
        query = "SELECT axis, value FROM axis_values WHERE suite = ? ORDER BY axis, code"
        for axis, text in self.db.execute(query, [self.number]):
            texts[axis].append(text)
        return texts

    @property
    def total(self) -> int:
        return sum(vectors for _, vectors in self._stored_marks)

    @property
    def runnable(self) -> int:
        """The number that are not invalid. The quarantined among them run only when asked."""
        return self.total - self.count("invalid")

    def count(self, kind: str) -> int:
        """Returns how many vectors have a kind of mark."""
        return sum(self.reasons(kind).values())

    def reasons(self, kind: str = "invalid") -> dict[str, int]:
        """Returns how many vectors have a kind of mark for each reason, the commonest first."""
        counts: Counter[str] = Counter()
        for mark, vectors in self.marks:
            if mark.kind == kind and vectors:
                counts[mark.reason] += vectors
        return dict(counts.most_common())

    def is_damaged(self) -> bool:
        """Returns whether another program has deleted or added rows. A run of what is left could wrongly pass."""
        # SQLite has a shortcut for each of these, but only if it stands alone.
        query = f"SELECT (SELECT count(*) FROM {self.table}), (SELECT max(rowid) FROM {self.table})"
        ((rows, last_row),) = self.db.execute(query).fetchall()
        return bool(rows != self.total or last_row != self._last_row)

    def find(self, prefix: str) -> list[Vector]:
        """Returns the vectors whose ids start with some hex digits."""
        lowest = id_to_number(prefix.ljust(16, "0"))
        highest = id_to_number(prefix.ljust(16, "f"))
        return [self._vector(row) for row in self._select("*", "id BETWEEN ? AND ?", [lowest, highest])]

    def point_of(self, vector_id: str) -> dict[str, str] | None:
        """Returns a vector's value on every axis, helpers too, or None if the suite does not have it."""
        rows = self._select("*", "id = ?", [id_to_number(vector_id)])
        return self._point(rows[0]) if rows else None

    def examples(self, kind: str) -> list[Vector]:
        """Returns one vector for each reason that a kind of mark has here."""
        code_by_reason = {}
        for code, (mark, vectors) in enumerate(self.marks):
            if mark.kind == kind and vectors:
                code_by_reason[mark.reason] = code
        examples: list[Vector] = []
        for code in code_by_reason.values():
            examples += map(self._vector, self._select("*", "mark = ? LIMIT 1", [code]))
        return examples

    def chunks(self, ids: Codes | None = None) -> Iterator[Chunk]:
        """Yields every vector, or those that have some ids. Each chunk is in the order that it was stored."""
        radices = {"mark": len(self._stored_marks)}
        for axis, texts in enumerate(self.texts):
            radices[f"a{axis}"] = len(texts)
        packing = _Packing(radices)
        for condition, parameters in self._pages(ids):
            rows = self._select(f"id, {packing.as_sql()}", f"{condition} ORDER BY rowid", parameters)
            if rows:
                table = np.fromiter(chain.from_iterable(rows), np.int64).reshape(len(rows), -1)
                marks, *codes = packing.unpacked(table[:, 1:])
                yield Chunk(table[:, 0].copy(), marks, codes)

    def ids_and_marks(self) -> Iterator[tuple[Codes, Codes]]:
        """Yields the id and the mark's code of every vector, a chunk at a time. It is far quicker than `chunks`."""

        def read(condition: str, parameters: Sequence[object]) -> Sequence[str | None]:
            # As text, since making a Python tuple of each row takes several times as long.
            query = f"SELECT group_concat(id), group_concat(mark) FROM {self.table} WHERE {condition}"
            # sqlite3 keeps one statement for each text. Two readers that shared it would take each other's rows.
            query += f" /* {get_ident()} */"
            texts: Sequence[str | None] = self.db.execute(query, parameters).fetchall()[0]
            return texts

        def parsed(texts: Sequence[str | None]) -> tuple[Codes, Codes]:
            ids, marks = (np.fromstring(text or "", np.int64, sep=",") for text in texts)
            return ids, marks

        # SQLite reads the next chunk while this one is parsed and used.
        with Background() as reader:
            previous = None
            for page in self._pages(None):
                following = reader.submit(read, *page)
                if previous:
                    yield parsed(previous.result())
                previous = following
            if previous:
                yield parsed(previous.result())

    def block(self, chunk: Chunk, namespace: Namespace) -> Block:
        """Returns some vectors in the form that formulas read."""
        columns = {}
        for name, codes, values, texts in zip(self.axes, chunk.codes, self._values, self.texts, strict=True):
            for code in np.flatnonzero(np.bincount(codes)).tolist():
                if values[code] is None:
                    values[code] = decode(texts[code])
            columns[name] = Column(codes, values)
        return Block(chunk.size, columns, namespace)

    @cached_property
    def _values(self) -> list[list[object]]:
        """Its values by axis and code. Each is None until a block needs it, as an axis may have a million."""
        return [[None] * len(texts) for texts in self.texts]

    def _pages(self, ids: Codes | None) -> Iterator[tuple[str, Sequence[object]]]:
        """Yields a condition and its parameters for each chunk. A query that stayed open would lock writers out."""
        if ids is None:
            for start in range(0, self._last_row, _CHUNK_ROWS):
                yield "rowid > ? AND rowid <= ?", [start, min(start + _CHUNK_ROWS, self._last_row)]
            return
        distinct = np.unique(ids)
        for start in range(0, len(distinct), _CHUNK_ROWS):
            page = distinct[start : start + _CHUNK_ROWS]
            yield "id IN (SELECT value FROM json_each(?))", [json.dumps(page.tolist())]

    def _select(self, columns: str, condition: str, parameters: Sequence[object]) -> list[Sequence[int]]:
        # The plus sign keeps SQLite from searching by this bound in place of the condition.
        is_visible = f"+rowid <= {self._last_row} AND " if self.drawn_from else ""
        query = f"SELECT {columns} FROM {self.table} WHERE {is_visible}{condition}"
        rows: list[Sequence[int]] = self.db.conn.execute(query, parameters).fetchall()
        return rows

    def _point(self, row: Sequence[int]) -> dict[str, str]:
        _id, _mark, *codes = row
        return {name: texts[code] for name, texts, code in zip(self.axes, self.texts, codes, strict=True)}

    def _vector(self, row: Sequence[int]) -> Vector:
        number, mark_code, *_ = row
        texts = {name: text for name, text in self._point(row).items() if name not in self.helpers}
        mark, _ = self.marks[mark_code]
        return Vector(id_to_text(number), texts, mark)


class _Packing:
    """A way to read columns of codes as a few integers. Each column is one digit of a word, in a radix of its own."""

    def __init__(self, radices: dict[str, int]) -> None:
        self._radices = radices
        # For each word, the weight of each of its columns.
        self._words: list[dict[str, int]] = [{}]
        weight = 1
        for column, radix in radices.items():
            if weight * radix >= 2**WORD_BITS:
                self._words.append({})
                weight = 1
            self._words[-1][column] = weight
            weight *= radix

    def as_sql(self) -> str:
        """Returns the expressions that give the words."""
        sums = []
        for word in self._words:
            sums.append(" + ".join(f"{column} * {weight}" for column, weight in word.items()))
        return ", ".join(sums)

    def unpacked(self, table: Codes) -> Iterator[Codes]:
        """Yields each column of a table of words, in the smallest type that holds its codes."""
        for word, numbers in zip(self._words, table.T, strict=True):
            for column, weight in word.items():
                radix = self._radices[column]
                yield (numbers // weight % radix).astype(np.min_scalar_type(-radix - 1))


class VectorStore:
    """One vectors.db, open for reading."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.db = open_database(path, VECTORS, write=False)

    def suites(self, machine: str | None = None, module: str | None = None) -> list[StoredSuite]:
        """Returns the current suites: all of them, or those of a machine or a module."""
        condition = "NOT is_retired AND machine = coalesce(?, machine) AND module = coalesce(?, module)"
        return _read_suites(self.db, condition, [machine, module])

    def saved_cases(self, module: str) -> dict[str, list[Values]]:
        """Returns imported and fuzzed cases by suite. No file declares them, so this is their only home."""
        rows = self.db.execute("SELECT suite, cases FROM saved_cases WHERE module = ?", [module])
        return {suite: json.loads(cases) for suite, cases in rows}

    def traced_machines(self, module: str) -> dict[str, str | None]:
        """Returns, for each suite of saved cases, the machine that its trace is from. A table has none."""
        return dict(self.db.execute("SELECT suite, traced_on FROM saved_cases WHERE module = ?", [module]).fetchall())

    def modules_with_saved_cases(self) -> list[str]:
        return [module for (module,) in self.db.execute("SELECT DISTINCT module FROM saved_cases")]

    def usage(self, module: str, suite: str) -> dict[str, Usage]:
        """Returns a suite's usage by vector id. It is empty unless the suite was imported from a trace."""
        query = "SELECT vector_id, calls, recorded_ns FROM usage WHERE module = ? AND suite = ?"
        rows = self.db.execute(query, [module, suite])
        return {vector_id: Usage(calls, recorded_ns) for vector_id, calls, recorded_ns in rows}


def suite_numbered(db: Database, number: int) -> StoredSuite:
    """Returns the version of a suite that has a number, even if it has been retired."""
    found = _read_suites(db, "number = ?", [number])
    if not found:
        raise SweepError("another program replaced vectors.db while this command was using it. Repeat the command.")
    return found[0]


def _read_suites(db: Database, condition: str, parameters: Sequence[object]) -> list[StoredSuite]:
    suites = []
    # In one transaction, so that each suite's marks and rows are those of one moment.
    with db.atomic():
        for row in list(db.query(f"SELECT * FROM suites WHERE {condition} ORDER BY module, name, machine", parameters)):
            number = row["number"]
            marks = db.execute("SELECT notes, vectors FROM marks WHERE suite = ? ORDER BY code", [number]).fetchall()
            drawn_from = json.loads(row["drawn_from"])
            if drawn_from:
                ((last_row,),) = db.execute(f"SELECT coalesce(max(rowid), 0) FROM vectors_{number}").fetchall()
            else:
                last_row = sum(vectors for _, vectors in marks)
            suite = StoredSuite(
                **{fact.name: row[fact.name] for fact in fields(SuiteFacts)},
                db=db,
                number=number,
                axes=json.loads(row["axes"]),
                dependent=json.loads(row["dependent"]),
                helpers=json.loads(row["helpers"]),
                warnings=json.loads(row["warnings"]),
                data_files=DataFiles(tuple(json.loads(row["data_files"])), row["data_digest"]),
                drawn_from=drawn_from,
                _stored_marks=marks,
                _last_row=last_row,
            )
            suites.append(suite)
    return suites


@contextmanager
def holding(path: Path) -> Iterator[None]:
    """Keeps each suite that is read from a store in the block as it was, whatever other commands write meanwhile.

        with holding(root.vectors):
            (suite,) = VectorStore(root.vectors).suites()
            ...  # Another command may generate the suite again.
            suite.find(vector_id)  # It is the vector that it was.

    Any number of processes may hold a store, and blocks may be nested. The last to leave clears the retired suites
    away. If it is killed first, the next to leave does.
    """
    # A hold is a shared lock, which ends with its process. It is on the folder, since that works where nothing can be
    # written, and since closing any descriptor of the file itself would drop the locks that SQLite has on it.
    with explained(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        folder = os.open(path.parent, os.O_RDONLY)
    try:
        with explained(path):
            fcntl.flock(folder, fcntl.LOCK_SH)
        yield
    finally:
        # A file that is busy, read-only or on a full disk is left to a later command.
        with suppress(SweepError), explained(path):
            fcntl.flock(folder, fcntl.LOCK_UN)
            _clear_retired(path, folder)
        os.close(folder)


def _clear_retired(path: Path, folder: int) -> None:
    if not has_latest_format(path, VECTORS):
        return
    # The suites are listed before the lock is tested. Whoever takes a hold after that finds them already retired, and
    # so never reads them.
    with closing(sqlite3.connect(path, timeout=_CLEARING_WAITS_SECONDS)) as connection:
        retired = [number for (number,) in connection.execute("SELECT number FROM suites WHERE is_retired")]
    if not retired or _is_held(folder):
        return
    with closing(open_database(path, VECTORS, write=True)) as db:
        db.execute(f"PRAGMA busy_timeout = {1000 * _CLEARING_WAITS_SECONDS}")
        with transaction(db):
            _drop(db, retired)
    vouch_for(path)


def _is_held(folder: int) -> bool:
    try:
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    fcntl.flock(folder, fcntl.LOCK_UN)
    return False


def _drop(db: Database, numbers: Iterable[int]) -> None:
    for number in numbers:
        db.execute(f"DROP TABLE IF EXISTS vectors_{number}")  # Another command may have just cleared it.
        db.execute("DELETE FROM axis_values WHERE suite = ?", [number])
        db.execute("DELETE FROM marks WHERE suite = ?", [number])
        db.execute("DELETE FROM suites WHERE number = ?", [number])
