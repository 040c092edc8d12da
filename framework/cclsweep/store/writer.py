"""Writes a suite to vectors.db in one transaction, so that a kill or a full disk leaves the old one whole."""

from __future__ import annotations

import json
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cclsweep.errors import SweepError
from cclsweep.space.expansion import Batch, Expansion
from cclsweep.space.space import Space
from cclsweep.space.values import Values, decode, show
from cclsweep.store.database import explained, open_database, quoted, transaction
from cclsweep.store.schema import VECTORS
from cclsweep.store.vectors import Usage
from cclsweep.text import clip, printable

if TYPE_CHECKING:
    from sqlite_utils import Database

_PLAIN_MACHINE = "t3000"


@dataclass(frozen=True)
class Declared:
    """A suite that is ready to be stored."""

    module: str
    name: str
    machine: str
    kind: str
    path: str
    fingerprint: str
    space: Space
    timeout: float | None = None
    saved_cases: Sequence[Values] | None = None
    # By vector id. With None, the suite keeps what it has.
    usage: Mapping[str, Usage] | None = None


class VectorWriter:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._opened: Database | None = None

    @property
    def _db(self) -> Database:
        # Opened late: opening to write checks the whole file, which an unchanged suite should not wait for.
        self._opened = self._opened or open_database(self._path, VECTORS, write=True)
        return self._opened

    def write(self, suite: Declared, expansion: Expansion, progress: Callable[[int], object]) -> tuple[int, int]:
        """Returns how many vectors came and how many went."""
        db = self._db
        with explained(self._path), transaction(db):
            old = self._number(suite.module, suite.name, suite.machine)
            number = self._insert_header(suite)
            tally = _Tally(expansion)
            self._insert_vectors(number, expansion, tally, progress)
            self._insert_legend(number, expansion, tally)
            total = sum(tally.marks.values())
            kept, before = self._overlap(number, old) if old else (0, 0)
            if old:
                self._drop(old)
            self._create_view(number, suite)
            if suite.saved_cases is not None:
                row = [suite.module, suite.name, json.dumps(suite.saved_cases)]
                db.execute("INSERT OR REPLACE INTO saved_cases VALUES (?, ?, ?)", row)
            if suite.usage is not None:
                db.execute("DELETE FROM usage WHERE module = ? AND suite = ?", [suite.module, suite.name])
                rows = ((suite.module, suite.name, vector_id, *each) for vector_id, each in suite.usage.items())
                db.conn.executemany("INSERT INTO usage VALUES (?, ?, ?, ?, ?)", rows)
        return total - kept, before - kept

    def remove(self, module: str, name: str, machine: str) -> None:
        with explained(self._path), transaction(self._db):
            if number := self._number(module, name, machine):
                self._drop(number)
                self._db.execute(f"DROP VIEW IF EXISTS {_view_name(module, name, machine)}")

    def _number(self, *key: str) -> int | None:
        row = self._db.execute(
            "SELECT number FROM suites WHERE module = ? AND name = ? AND machine = ?", key
        ).fetchone()
        return row[0] if row else None

    def _insert_header(self, suite: Declared) -> int:
        space = suite.space
        dependent = [name for axis in space.axes if axis.formula for name in axis.names]
        header = [suite.module, suite.name, suite.machine, suite.kind, suite.path, suite.fingerprint, suite.timeout]
        lists = map(json.dumps, (space.names, dependent, list(space.helpers), []))
        cursor = self._db.execute(f"INSERT INTO suites VALUES (NULL{', ?' * 11})", [*header, *lists])
        return cursor.lastrowid or 0

    def _insert_vectors(
        self, number: int, expansion: Expansion, tally: _Tally, progress: Callable[[int], object]
    ) -> None:
        columns = ["id", "mark", *(f"a{axis}" for axis in range(len(expansion.space.names)))]
        self._db.table(f"vectors_{number}").create(dict.fromkeys(columns, int))
        insert = f"INSERT INTO vectors_{number} VALUES ({', '.join('?' * len(columns))})"
        for batch in expansion:
            rows = zip(*(column.tolist() for column in (batch.ids, batch.marks, *batch.codes)), strict=True)
            self._db.conn.executemany(insert, rows)
            tally.add(batch)
            progress(len(batch.ids))
        try:
            # Last, since sorting once is much faster than growing an index in random order.
            self._db.execute(f"CREATE UNIQUE INDEX vectors_{number}_id ON vectors_{number} (id)")
        except sqlite3.IntegrityError:
            raise SweepError(
                "two combinations make the same vector. A dependent axis may give one value for two values of a "
                f"helper axis ({', '.join(expansion.space.helpers) or 'none here'}). Make each combination differ"
            ) from None

    def _insert_legend(self, number: int, expansion: Expansion, tally: _Tally) -> None:
        values = (
            (number, axis, code, text, _readable(text))
            for axis, dictionary in enumerate(expansion.dictionaries.values())
            for text, code in dictionary.codes.items()
        )
        self._db.conn.executemany("INSERT INTO axis_values VALUES (?, ?, ?, ?, ?)", values)
        marks = (
            (number, code, mark.kind, printable(mark.reason), json.dumps(mark.notes), tally.marks[code])
            for code, mark in enumerate(expansion.marker.marks)
        )
        self._db.conn.executemany("INSERT INTO marks VALUES (?, ?, ?, ?, ?, ?)", marks)
        self._db.execute("UPDATE suites SET warnings = ? WHERE number = ?", [json.dumps(tally.warnings()), number])

    def _overlap(self, new: int, old: int) -> tuple[int, int]:
        shared = f"SELECT count(*) FROM vectors_{old} WHERE id IN (SELECT id FROM vectors_{new})"
        kept, before = self._db.execute(f"SELECT ({shared}), (SELECT count(*) FROM vectors_{old})").fetchone()
        return kept, before

    def _drop(self, number: int) -> None:
        self._db.execute(f"DROP TABLE vectors_{number}")
        for table, key in (("suites", "number"), ("axis_values", "suite"), ("marks", "suite")):
            self._db.execute(f"DELETE FROM {table} WHERE {key} = ?", [number])

    def _create_view(self, number: int, suite: Declared) -> None:
        axes = (
            f"(SELECT readable FROM axis_values WHERE suite = {number} AND axis = {axis} AND code = a{axis}) "
            f"AS {quoted(name)}"
            for axis, name in enumerate(suite.space.names)
        )
        view = _view_name(suite.module, suite.name, suite.machine)
        self._db.execute(f"DROP VIEW IF EXISTS {view}")
        self._db.execute(
            f"CREATE VIEW {view} AS SELECT printf('%016x', id) AS vector_id, m.kind AS mark, m.reason, "
            f"{', '.join(axes)} FROM vectors_{number} v JOIN marks m ON m.suite = {number} AND m.code = v.mark"
        )


def _view_name(module: str, name: str, machine: str) -> str:
    return quoted(f"{module}.{name}" + ("" if machine == _PLAIN_MACHINE else f"@{machine}"))


def _readable(text: str) -> str | float:
    value = decode(text)
    return value if type(value) in (int, float) and abs(value) < 2**63 else printable(show(value))


class _Tally:
    """Counts marks, and notes which axis values some runnable vector has."""

    def __init__(self, expansion: Expansion) -> None:
        self.marks: Counter[int] = Counter()
        self._expansion = expansion
        listed = {name for axis in expansion.space.axes if not axis.formula for name in axis.names}
        self._alive: dict[str, set[int]] = {name: set() for name in expansion.space.names if name in listed}

    def add(self, batch: Batch) -> None:
        self.marks.update(dict(enumerate(np.bincount(batch.marks).tolist())))
        runnable = np.array([mark.kind != "invalid" for mark in self._expansion.marker.marks])[batch.marks]
        for (name, dictionary), codes in zip(self._expansion.dictionaries.items(), batch.codes, strict=True):
            if name in self._alive and len(self._alive[name]) < len(dictionary.values):
                self._alive[name].update(np.flatnonzero(np.bincount(codes[runnable])).tolist())

    def warnings(self) -> list[str]:
        if not any(self._alive.values()):
            return ["the rules leave no runnable vector at all"]
        dead = {name: self._dead(name, alive) for name, alive in self._alive.items()}
        used = {note.reason for mark in self._expansion.marker.marks for note in mark.notes}
        return [
            *self._expansion.space.warnings,
            *(f"no runnable vector has {name}={clip(values, 200)}" for name, values in dead.items() if values),
            *(f"the rule {why!r} marks nothing" for why in self._expansion.space.own_reasons if why not in used),
        ]

    def _dead(self, name: str, alive: Iterable[int]) -> str:
        texts = self._expansion.dictionaries[name].codes
        return " or ".join(show(decode(text)) for text, code in texts.items() if code not in alive)
