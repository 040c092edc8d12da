"""This module reads vectors.db."""

from __future__ import annotations

import json
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cclsweep.background import Background
from cclsweep.space.block import Block, Codes, Column
from cclsweep.space.formula import Namespace
from cclsweep.space.rules import Mark
from cclsweep.space.values import Values, decode, fingerprint, id_to_number, id_to_text
from cclsweep.store.database import open_database
from cclsweep.store.schema import VECTORS

if TYPE_CHECKING:
    from sqlite_utils import Database

_CHUNK_ROWS = 16_384
COLLECTIVE, FUNCTION, TT_METAL = "collective", "function", "tt-metal"


class Vector(NamedTuple):
    """A vector is one combination of a suite's axes, with its id and its mark."""

    id: str
    # Each value in its stable form, without the helper axes.
    texts: dict[str, str]
    mark: Mark

    @property
    def values(self) -> Values:
        return {name: decode(text) for name, text in self.texts.items()}


class Usage(NamedTuple):
    """This is how often a traced model made a vector's call. It is no part of the vector, or of its id."""

    calls: int
    # The time of one call, if the trace had it.
    recorded_ns: float | None


class Chunk(NamedTuple):
    """A chunk is many vectors of one suite, as columns of codes."""

    ids: Codes
    marks: Codes
    codes: list[Codes]

    def take(self, rows: Codes) -> Chunk:
        return Chunk(self.ids[rows], self.marks[rows], [column[rows] for column in self.codes])


@dataclass(frozen=True)
class SuiteFacts:
    """These facts say which suite is meant, where it was declared and in what state."""

    module: str
    name: str
    machine: str
    kind: str
    path: str
    fingerprint: str
    timeout: float | None

    @property
    def key(self) -> tuple[str, str, str]:
        """A store has one suite for each key."""
        return self.module, self.name, self.machine

    @property
    def label(self) -> str:
        return f"{self.module}.{self.name}"

    @property
    def facts(self) -> tuple[str, str, str, str, str, str, float | None]:
        """These are in the order of the store's columns."""
        return *self.key, self.kind, self.path, self.fingerprint, self.timeout


@dataclass(frozen=True)
class StoredSuite(SuiteFacts):
    """A stored suite is one suite as it was expanded for one machine."""

    db: Database
    number: int
    axes: list[str]
    dependent: list[str]
    helpers: list[str]
    warnings: list[str]
    # If it is too large to store, this is about how many vectors it has, and its table holds only what was drawn.
    drawn_from: int | None = None

    @property
    def table(self) -> str:
        return f"vectors_{self.number}"

    @property
    def source(self) -> str:
        """This is a hash of its module's file, which is the same wherever that file lies."""
        file = Path(self.path)
        return fingerprint(file.read_bytes().hex()) if file.is_file() else ""

    @cached_property
    def marks(self) -> list[tuple[Mark, int]]:
        """These are its marks by code, each with its number of vectors."""
        rows = self.db.execute("SELECT notes, vectors FROM marks WHERE suite = ? ORDER BY code", [self.number])
        return [(Mark.from_json(json.loads(notes)), vectors) for notes, vectors in rows]

    @cached_property
    def texts(self) -> list[list[str]]:
        """These are its values in their stable form, by axis and code."""
        texts: list[list[str]] = [[] for _ in self.axes]
        query = "SELECT axis, value FROM axis_values WHERE suite = ? ORDER BY axis, code"
        for axis, text in self.db.execute(query, [self.number]):
            texts[axis].append(text)
        return texts

    @cached_property
    def _values(self) -> list[list[object]]:
        """These are its values by axis and code. Each is None until a block needs it, as an axis may have a million."""
        return [[None] * len(texts) for texts in self.texts]

    @property
    def total(self) -> int:
        return sum(vectors for _, vectors in self.marks)

    @property
    def runnable(self) -> int:
        """This counts all that are not invalid. The quarantined among them run only when asked."""
        return self.total - self.count("invalid")

    def renewed(self) -> StoredSuite | None:
        """Returns the suite as it is stored now, since another command may have generated it again or removed it."""
        query = "SELECT * FROM suites WHERE module = ? AND name = ? AND machine = ?"
        rows = self.db.execute(query, self.key).fetchall()
        return next((self if row[0] == self.number else _suite_of(self.db, row) for row in rows), None)

    def is_damaged(self) -> bool:
        """Returns whether another program has deleted or added rows. A run of what is left could wrongly pass."""
        query = f"SELECT (SELECT count(*) FROM {self.table}) != (SELECT total(vectors) FROM marks WHERE suite = ?)"
        try:
            return bool(self.db.execute(query, [self.number]).fetchall()[0][0])
        except sqlite3.OperationalError:
            if self.renewed() is self:
                raise
            return False  # another command has just replaced it

    def count(self, kind: str) -> int:
        return sum(self.reasons(kind).values())

    def reasons(self, kind: str = "invalid") -> dict[str, int]:
        counts: Counter[str] = Counter()
        for mark, vectors in self.marks:
            if mark.kind == kind and vectors:
                counts[mark.reason] += vectors
        return dict(counts.most_common())

    def find(self, prefix: str) -> list[Vector]:
        bounds = [id_to_number(prefix.ljust(16, digit)) for digit in "0f"]
        rows = self.db.conn.execute(f"SELECT * FROM {self.table} WHERE id BETWEEN ? AND ?", bounds).fetchall()
        return [self._vector(number, mark, codes) for number, mark, *codes in rows]

    def point_of(self, vector_id: str) -> dict[str, str] | None:
        """Returns a vector's value on every axis, helpers too."""
        query = f"SELECT * FROM {self.table} WHERE id = ?"
        for _, _, *codes in self.db.execute(query, [id_to_number(vector_id)]).fetchall():
            return {name: texts[code] for name, texts, code in zip(self.axes, self.texts, codes, strict=True)}
        return None

    def ids_from(self, start: int, marks: Sequence[int], most: int) -> list[str]:
        """Returns the ids that come next after a number, among the vectors with some marks. It wraps round."""
        query = f"""SELECT printf('%016x', id) FROM {self.table} INDEXED BY {self.table}_id
                    WHERE id {{}} ? AND mark IN ({", ".join(map(str, marks))}) ORDER BY id LIMIT ?"""
        found: list[str] = []
        for side in (">=", "<"):
            found += [text for (text,) in self.db.execute(query.format(side), [start, most - len(found)])]
        return found

    def examples(self, kind: str) -> list[Vector]:
        """Returns one vector for each reason that a kind of mark has here."""
        codes = {mark.reason: code for code, (mark, vectors) in enumerate(self.marks) if mark.kind == kind and vectors}
        rows = (
            self.db.execute(f"SELECT * FROM {self.table} WHERE mark = ? LIMIT 1", [code]) for code in codes.values()
        )
        return [self._vector(number, mark, axes) for found in rows for number, mark, *axes in found.fetchall()]

    def _vector(self, number: int, mark: int, codes: Sequence[int]) -> Vector:
        named = zip(self.axes, self.texts, codes, strict=True)
        texts = {name: options[code] for name, options, code in named if name not in self.helpers}
        return Vector(id_to_text(number), texts, self.marks[mark][0])

    def ids_and_marks(self) -> Iterator[tuple[Codes, Codes]]:
        """Yields the id and the mark's code of every vector, a chunk at a time."""
        # As text, since making a Python tuple of each row takes several times as long.
        query = f"SELECT group_concat(id), group_concat(mark) FROM {self.table} WHERE rowid > ? AND rowid <= ?"

        def read(start: int) -> Any:
            return self.db.execute(query, [start, start + _CHUNK_ROWS]).fetchone()

        # SQLite reads the next chunk while this one is parsed and used.
        with Background() as reader:
            asked = (reader.submit(read, start) for start in range(0, self.total, _CHUNK_ROWS))
            for chunk, _ in pairwise(chain(asked, [Future()])):
                ids, marks = (np.fromstring(text or "", np.int64, sep=",") for text in chunk.result())
                yield ids, marks

    def block(self, chunk: Chunk, namespace: Namespace) -> Block:
        """Returns some vectors in the form that formulas read."""
        for codes, values, texts in zip(chunk.codes, self._values, self.texts, strict=True):
            for code in np.flatnonzero(np.bincount(codes)).tolist():
                if values[code] is None:
                    values[code] = decode(texts[code])
        columns = dict(zip(self.axes, map(Column, chunk.codes, self._values), strict=True))
        return Block(len(chunk.ids), columns, namespace)

    def chunks(self, ids: Sequence[str] | None = None) -> Iterator[Chunk]:
        """Yields every vector, or those with these ids. Codes cross from SQLite packed, which is much faster."""
        radices = {"mark": len(self.marks)} | {f"a{axis}": len(texts) for axis, texts in enumerate(self.texts)}
        words = _pack(radices)
        sums = [" + ".join(f"{name} * {weight}" for name, weight in word.items()) for word in words]
        query = f"SELECT id, {', '.join(sums)} FROM {self.table}"
        if ids is None:
            cursor = self.db.execute(query)
        else:
            numbers = json.dumps(list(map(id_to_number, ids)))
            cursor = self.db.execute(f"{query} WHERE id IN (SELECT value FROM json_each(?)) ORDER BY rowid", [numbers])
        while rows := cursor.fetchmany(_CHUNK_ROWS):
            table = np.fromiter(chain.from_iterable(rows), np.int64).reshape(len(rows), -1)
            marks, *codes = (
                (table[:, index + 1] // weight % radices[name]).astype(np.min_scalar_type(-radices[name] - 1))
                for index, word in enumerate(words)
                for name, weight in word.items()
            )
            yield Chunk(table[:, 0].copy(), marks, codes)


def _suite_of(db: Database, row: Sequence[Any]) -> StoredSuite:
    number, module, name, machine, kind, path, stamp, timeout, *lists = row
    return StoredSuite(module, name, machine, kind, path, stamp, timeout, db, number, *map(json.loads, lists))


def suite_numbered(db: Database, number: int) -> StoredSuite:
    """Returns the stored suite that has a number."""
    return _suite_of(db, db.execute("SELECT * FROM suites WHERE number = ?", [number]).fetchone())


def _pack(radices: dict[str, int]) -> list[dict[str, int]]:
    """Returns the columns grouped into 62-bit words, each with its weight in its word."""
    words: list[dict[str, int]] = [{}]
    weight = 1
    for name, radix in radices.items():
        if weight * radix >= 2**62:
            words.append({})
            weight = 1
        words[-1][name] = weight
        weight *= radix
    return words


class VectorStore:
    """A vector store is one vectors.db, open for reading."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.db = open_database(path, VECTORS, write=False)
        self._in_use: dict[tuple[str, str, str], StoredSuite | None] = {}

    def suites(self, machine: str | None = None, module: str | None = None) -> list[StoredSuite]:
        query = """SELECT * FROM suites WHERE machine = coalesce(?, machine) AND module = coalesce(?, module)
                   ORDER BY module, name, machine"""
        rows = self.db.execute(query, [machine, module]).fetchall()
        return [_suite_of(self.db, row) for row in rows]

    def suite(self, machine: str, module: str, name: str) -> StoredSuite | None:
        return next((suite for suite in self.suites(machine, module) if suite.name == name), None)

    def fetch(self, machine: str, module: str, name: str, vector_id: str) -> tuple[StoredSuite, Vector] | None:
        """Returns one vector of a plan, even if its suite has been regenerated since the run began."""
        key = (machine, module, name)
        if key in self._in_use:
            try:
                return self._fetch_from(self._in_use[key], vector_id)
            except sqlite3.OperationalError as error:
                if "no such table" not in str(error):
                    raise
        self._in_use[key] = self.suite(*key)
        return self._fetch_from(self._in_use[key], vector_id)

    def point_of(self, machine: str, module: str, name: str, vector_id: str) -> dict[str, str] | None:
        """Returns the point of a vector that has been fetched, if its suite is one that is drawn from."""
        suite = self._in_use.get((machine, module, name))
        found = self.fetch(machine, module, name, vector_id) if suite and suite.drawn_from else None
        return found[0].point_of(vector_id) if found else None

    @staticmethod
    def _fetch_from(suite: StoredSuite | None, vector_id: str) -> tuple[StoredSuite, Vector] | None:
        found = suite.find(vector_id) if suite else []
        return (suite, found[0]) if suite and found else None

    def saved_cases(self, module: str) -> dict[str, list[Values]]:
        """Returns imported and fuzzed cases by suite. No file declares them, so this is their only home."""
        rows = self.db.execute("SELECT suite, cases FROM saved_cases WHERE module = ?", [module])
        return {suite: json.loads(cases) for suite, cases in rows}

    def usage(self, module: str, suite: str) -> dict[str, Usage]:
        """Returns a suite's usage by vector id. It is empty unless the suite was imported from a trace."""
        if "usage" not in self.db.table_names():  # a store of format 1 is read as it is
            return {}
        query = "SELECT vector_id, calls, recorded_ns FROM usage WHERE module = ? AND suite = ?"
        return {vector_id: Usage(*row) for vector_id, *row in self.db.execute(query, [module, suite])}

    def modules_with_saved_cases(self) -> list[str]:
        return [module for (module,) in self.db.execute("SELECT DISTINCT module FROM saved_cases")]
