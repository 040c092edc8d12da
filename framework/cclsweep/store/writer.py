"""This module writes a suite to vectors.db in one transaction, so a kill or a full disk leaves the old one whole.

A legend says what the codes of a suite's vectors stand for.
"""

from __future__ import annotations

import json
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from cclsweep.errors import SweepError
from cclsweep.space.block import Codes
from cclsweep.space.expansion import Batch, Expansion, Space
from cclsweep.space.rules import Mark
from cclsweep.space.values import Values, decode, show, show_all
from cclsweep.store.database import explained, open_database, quoted, transaction, vouch_for
from cclsweep.store.schema import VECTORS
from cclsweep.store.vectors import Chunk, StoredSuite, SuiteFacts, Usage, suite_numbered
from cclsweep.text import clip, printable


class Legend(NamedTuple):
    """A legend has the stable forms of each axis's values and the marks, by code, and what to warn the author of."""

    texts: list[list[str]]
    marks: list[Mark]
    warnings: list[str]

    @classmethod
    def of(cls, expansion: Expansion, warnings: Iterable[str]) -> Legend:
        texts = [list(dictionary.codes) for dictionary in expansion.dictionaries.values()]
        return cls(texts, expansion.marker.marks, list(warnings))


def contents(expansion: Expansion, progress: Callable[[int], object]) -> Iterator[Batch | Legend]:
    """Yields all of a suite that is stored: its batches, and then their legend."""
    tally = _Tally(expansion)
    for batch in expansion:
        tally.add(batch)
        yield batch
        progress(len(batch.marks))
    yield Legend.of(expansion, tally.warnings())


class _Tally:
    """A tally notes which axis values some runnable vector has."""

    def __init__(self, expansion: Expansion) -> None:
        self._expansion = expansion
        listed = {name for axis in expansion.space.axes if not axis.formula for name in axis.names}
        self._alive: dict[str, set[int]] = {name: set() for name in expansion.space.names if name in listed}

    def add(self, batch: Batch) -> None:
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


if TYPE_CHECKING:
    from sqlite_utils import Database

Item = TypeVar("Item", str, Mark)

_PLAIN_MACHINE = "t3000"
# An old SQLite binds no more than this many values to a statement.
_MOST_BOUND = 999
# With this many draws stored, a suite starts afresh. Those that have run can be found again from their results.
_MOST_DRAWS_KEPT = 300_000


class Change(NamedTuple):
    """A change counts the vectors that came into a suite and those that went."""

    came: int
    went: int


@dataclass(frozen=True)
class Header(SuiteFacts):
    """A header is what is stored of a suite besides its vectors. It holds none of the user's code."""

    names: list[str]
    dependent: list[str]
    helpers: list[str]
    saved_cases: Sequence[Values] | None
    usage: Mapping[str, Usage] | None


@dataclass(frozen=True)
class Declared(SuiteFacts):
    """This is a suite that is ready to be stored."""

    space: Space
    saved_cases: Sequence[Values] | None = None
    # By vector id. With None, the suite keeps what it has.
    usage: Mapping[str, Usage] | None = None

    @property
    def header(self) -> Header:
        space = self.space
        dependent = [name for axis in space.axes if axis.formula for name in axis.names]
        return Header(*self.facts, space.names, dependent, list(space.helpers), self.saved_cases, self.usage)


class VectorWriter:
    """A vector writer is one vectors.db, which it opens when there is first something to write."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._opened: Database | None = None

    @property
    def _db(self) -> Database:
        # Opening to write may check the whole file, which an unchanged suite should not wait for.
        self._opened = self._opened or open_database(self._path, VECTORS, write=True)
        return self._opened

    def close(self) -> None:
        """Closes the file, if it was opened."""
        if self._opened:
            self._opened.close()
            self._opened = None
            vouch_for(self._path)

    def write(self, header: Header, contents: Iterable[Batch | Legend]) -> Change:
        """Stores a whole suite, in place of any of its name."""
        with explained(self._path), transaction(self._db):
            old, number = self._number(*header.key), self._create(header)
            counts: Counter[int] = Counter()
            for part in contents:
                if isinstance(part, Batch):
                    self._insert(number, Chunk(part.ids, part.marks, part.codes))
                    counts.update(dict(enumerate(np.bincount(part.marks).tolist())))
                else:
                    # Last, since sorting once is much faster than growing an index in random order.
                    self._index(number, header, part)
                    self._describe(number, part, counts)
            kept, before = self._overlap(number, old) if old else (0, 0)
            self._replace(old, number, header)
        return Change(counts.total() - kept, before - kept)

    def add_draws(self, header: Header, draws: Chunk, legend: Legend, drawn_from: int) -> None:
        """Stores some vectors of a suite that is too large to store whole. Earlier draws stay while it is unchanged."""
        with explained(self._path), transaction(self._db):
            old = self._number(*header.key)
            suite = suite_numbered(self._db, old) if old else None
            if not suite or not _takes_more_draws(suite, header):
                number = self._create(header, drawn_from)
                self._index(number, header, legend)
                self._replace(old, number, header)
                suite = suite_numbered(self._db, number)
            stored_marks = [mark for mark, _ in suite.marks]
            merged = Legend([list(texts) for texts in suite.texts], stored_marks, legend.warnings)
            codes = [_recoded(*each) for each in zip(draws.codes, legend.texts, merged.texts, strict=True)]
            self._insert(suite.number, Chunk(draws.ids, _recoded(draws.marks, legend.marks, merged.marks), codes))
            counts = self._db.execute(f"SELECT mark, count(*) FROM {suite.table} GROUP BY 1").fetchall()
            self._describe(suite.number, merged, Counter(dict(counts)), list(map(len, suite.texts)))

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

    def _create(self, header: Header, drawn_from: int | None = None) -> int:
        lists = map(json.dumps, (header.names, header.dependent, header.helpers, [], drawn_from))
        number = self._db.execute(f"INSERT INTO suites VALUES (NULL{', ?' * 12})", [*header.facts, *lists]).lastrowid
        columns = ["id", "mark", *(f"a{axis}" for axis in range(len(header.names)))]
        self._db.execute(f"CREATE TABLE vectors_{number} ({', '.join(f'{name} INTEGER' for name in columns)})")
        return number or 0

    def _insert(self, number: int, rows: Chunk) -> None:
        """Inserts the rows that an index does not refuse. SQLite unpacks their codes faster than Python binds them."""
        words: list[NDArray[Any]] = [rows.ids]
        fields, used = ["column1"], 62
        for codes in (rows.marks, *rows.codes):
            if used + (bits := int(codes.max(initial=0)).bit_length()) > 62:
                words.append(np.zeros(len(codes), np.int64))
                used = 0
            if bits:
                words[-1] |= codes.astype(np.int64) << used
            fields.append(f"column{len(words)} >> {used} & {2**bits - 1}" if bits else "0")
            used += bits
        table, step = np.stack(words, axis=1), _MOST_BOUND // len(words)
        whole = len(table) // step * step
        for part, length in ((table[:whole], step), (table[whole:], len(table) - whole)):
            if len(part):
                values = ",".join([f"(?{',?' * (len(words) - 1)})"] * length)
                insert = f"INSERT OR IGNORE INTO vectors_{number} SELECT {', '.join(fields)} FROM (VALUES {values})"
                self._db.conn.executemany(insert, part.reshape(-1, length * len(words)).tolist())

    def _index(self, number: int, header: Header, legend: Legend) -> None:
        try:
            self._db.execute(f"CREATE UNIQUE INDEX vectors_{number}_id ON vectors_{number} (id)")
        except sqlite3.IntegrityError:
            twin = f"SELECT id FROM vectors_{number} GROUP BY id HAVING count(*) > 1 LIMIT 1"
            one, other = self._db.execute(f"SELECT * FROM vectors_{number} WHERE id = ({twin}) LIMIT 2").fetchall()
            raise duplicates_error(header, legend, one[2:], other[2:]) from None

    def _describe(self, number: int, legend: Legend, counts: Counter[int], stored: Sequence[int] = ()) -> None:
        """Stores a legend. `stored` is how many values of each axis are there already."""
        values = (
            (number, axis, code, texts[code], _readable(texts[code]))
            for axis, texts in enumerate(legend.texts)
            for code in range(stored[axis] if stored else 0, len(texts))
        )
        self._db.conn.executemany("INSERT INTO axis_values VALUES (?, ?, ?, ?, ?)", values)
        marks = (
            (number, code, mark.kind, printable(mark.reason), json.dumps(mark.to_json()), counts[code])
            for code, mark in enumerate(legend.marks)
        )
        self._db.conn.executemany("INSERT OR REPLACE INTO marks VALUES (?, ?, ?, ?, ?, ?)", marks)
        self._db.execute("UPDATE suites SET warnings = ? WHERE number = ?", [json.dumps(legend.warnings), number])

    def _replace(self, old: int | None, number: int, header: Header) -> None:
        """Makes a new suite the one that has its name."""
        if old:
            self._drop(old)
        self._create_view(number, header)
        owner = header.module, header.name
        if header.saved_cases is not None:
            row = [*owner, json.dumps(header.saved_cases)]
            self._db.execute("INSERT OR REPLACE INTO saved_cases VALUES (?, ?, ?)", row)
        if header.usage is not None:
            self._db.execute("DELETE FROM usage WHERE module = ? AND suite = ?", owner)
            rows = ((*owner, vector_id, *each) for vector_id, each in header.usage.items())
            self._db.conn.executemany("INSERT INTO usage VALUES (?, ?, ?, ?, ?)", rows)

    def _overlap(self, new: int, old: int) -> tuple[int, int]:
        shared = f"SELECT count(*) FROM vectors_{old} WHERE id IN (SELECT id FROM vectors_{new})"
        kept, before = self._db.execute(f"SELECT ({shared}), (SELECT count(*) FROM vectors_{old})").fetchone()
        return kept, before

    def _drop(self, number: int) -> None:
        self._db.execute(f"DROP TABLE vectors_{number}")
        for table, key in (("suites", "number"), ("axis_values", "suite"), ("marks", "suite")):
            self._db.execute(f"DELETE FROM {table} WHERE {key} = ?", [number])

    def _create_view(self, number: int, header: Header) -> None:
        axes = (
            f"(SELECT readable FROM axis_values WHERE suite = {number} AND axis = {axis} AND code = a{axis}) "
            f"AS {quoted(name)}"
            for axis, name in enumerate(header.names)
        )
        view = _view_name(*header.key)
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


def duplicates_error(header: Header, legend: Legend, one: Sequence[int], other: Sequence[int]) -> SweepError:
    """Returns the error for a suite in which two points, given by their codes, have one id."""
    shared, first, second = {}, {}, {}
    for name, texts, code, other_code in zip(header.names, legend.texts, one, other, strict=True):
        if code == other_code:
            shared[name] = decode(texts[code])
        else:
            first[name], second[name] = decode(texts[code]), decode(texts[other_code])
    which = f". One has {show_all(first)}, and the other {show_all(second)}" if first else ""
    return SweepError(
        f"two combinations make the same vector: {clip(show_all(shared), 400)}{clip(which, 400)}. A helper axis is no "
        "part of a vector, so each of its values must give a dependent axis another value. Make each combination differ"
    )


def _takes_more_draws(suite: StoredSuite, header: Header) -> bool:
    return bool(suite.drawn_from) and suite.fingerprint == header.fingerprint and suite.total < _MOST_DRAWS_KEPT


def _recoded(codes: Codes, own: Sequence[Item], stored: list[Item]) -> Codes:
    """Returns codes as places in `stored`, to which it adds the items that it lacks."""
    places = {item: place for place, item in enumerate(stored)}
    recoded = np.array([places.setdefault(item, len(places)) for item in own])
    stored[:] = places
    return np.asarray(recoded[codes])
