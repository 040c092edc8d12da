"""Writing a suite to vectors.db. Each write is one transaction, so a kill or a full disk leaves the old suite whole.

A suite arrives as a stream: its batches of coded vectors, and last its `Metadata`, which is complete only once every
vector has been made. It is stored under a new number, and the version that had its name is retired. Write while
`holding` the store, since leaving that block is what clears retired suites away.
"""

from __future__ import annotations

import json
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from cclsweep.errors import SweepError
from cclsweep.space.block import Codes
from cclsweep.space.expansion import Batch, Expansion, Space
from cclsweep.space.rules import Mark
from cclsweep.space.values import Values, decode, show, show_all
from cclsweep.store.database import explained, open_database, quoted, transaction, vouch_for
from cclsweep.store.vector_schema import VECTORS
from cclsweep.store.vectors import WORD_BITS, Chunk, DataFiles, StoredSuite, SuiteFacts, Usage, suite_numbered
from cclsweep.text import clip, printable

if TYPE_CHECKING:
    from sqlite_utils import Database

Item = TypeVar("Item", str, Mark)

# The views of this machine's suites do not name it.
_DEFAULT_MACHINE = "t3000"
# An old SQLite binds no more than this many values to a statement.
_MOST_BOUND_VALUES = 999
# With this many draws stored, a suite starts afresh. Those that have run can be found again from their results.
_MOST_DRAWS_KEPT = 300_000


@dataclass(frozen=True)
class Declared(SuiteFacts):
    """A suite as its module declares it, ready to be expanded."""

    space: Space
    saved_cases: Sequence[Values] | None = None
    # By vector id. With None, the suite keeps what it has.
    usage: Mapping[str, Usage] | None = None
    # With a usage, the machine that the trace is from, if there was one.
    traced_on: str | None = None
    # It depends on something that no fingerprint can cover.
    is_always_stale: bool = False
    # A digest of each file that its module was loaded from, by path.
    loaded_from: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Metadata:
    """What is stored of a suite beside its rows. It holds none of the user's code, so it can go to another process."""

    axes: list[str]
    dependent: list[str]
    helpers: list[str]
    # What the codes stand for: the stable forms of each axis's values, and the marks.
    texts: list[list[str]]
    marks: list[Mark]
    # For the suite's author.
    warnings: list[str]
    saved_cases: Sequence[Values] | None
    usage: Mapping[str, Usage] | None
    traced_on: str | None
    data_files: DataFiles

    @classmethod
    def of(cls, suite: Declared, expansion: Expansion, warnings: Iterable[str]) -> Metadata:
        """Returns the metadata of all that an expansion has made so far. It lists no data files."""
        dependent: list[str] = []
        for axis in suite.space.axes:
            if axis.formula:
                dependent += axis.names
        return cls(
            axes=suite.space.names,
            dependent=dependent,
            helpers=list(suite.space.helpers),
            texts=[list(dictionary.codes) for dictionary in expansion.dictionaries.values()],
            marks=expansion.marker.marks,
            warnings=list(warnings),
            saved_cases=suite.saved_cases,
            usage=suite.usage,
            traced_on=suite.traced_on,
            data_files=DataFiles(),
        )


class Change(NamedTuple):
    """How many vectors came into a suite when it was written, and how many went."""

    came: int
    went: int


def contents(suite: Declared, expansion: Expansion) -> Iterator[Batch | Metadata]:
    """Yields a whole suite as it is written: its batches, and then its metadata."""
    review = _Review(expansion)
    for batch in expansion:
        review.add(batch)
        yield batch
    yield Metadata.of(suite, expansion, review.warnings())


class _Review:
    """Finds what a suite's author may not have meant: a value that never runs, or a rule that marks nothing."""

    def __init__(self, expansion: Expansion) -> None:
        self._expansion = expansion
        # For each listed name, the codes that some runnable vector has.
        self._runnable_codes: dict[str, set[int]] = {}
        for axis in expansion.space.axes:
            if not axis.formula:
                self._runnable_codes.update({name: set() for name in axis.names})

    def add(self, batch: Batch) -> None:
        is_valid_mark = np.array([mark.kind != "invalid" for mark in self._expansion.marker.marks])
        is_runnable = is_valid_mark[batch.marks]
        for (name, dictionary), codes in zip(self._expansion.dictionaries.items(), batch.codes, strict=True):
            seen = self._runnable_codes.get(name)
            if seen is not None and len(seen) < len(dictionary.values):
                seen.update(np.flatnonzero(np.bincount(codes[is_runnable])).tolist())

    def warnings(self) -> list[str]:
        if not any(self._runnable_codes.values()):
            return ["the rules leave no runnable vector at all"]
        space = self._expansion.space
        warnings = list(space.warnings)
        for name, seen in self._runnable_codes.items():
            codes = self._expansion.dictionaries[name].codes
            never_run = " or ".join(show(decode(text)) for text, code in codes.items() if code not in seen)
            if never_run:
                warnings.append(f"no runnable vector has {name}={clip(never_run, 200)}")
        given: set[str] = set()
        for mark in self._expansion.marker.marks:
            given.update(note.reason for note in mark.notes)
        warnings += [f"the rule {reason!r} marks nothing" for reason in space.own_reasons if reason not in given]
        return warnings


class VectorWriter:
    """One vectors.db, open for writing. With no path it is a private store, which goes when it is closed."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._opened: Database | None = None

    @property
    def db(self) -> Database:
        """It is opened at first use. That may check the whole file, which an unchanged suite should not wait for."""
        if self._opened is None:
            self._opened = open_database(self._path, VECTORS, write=True)
        return self._opened

    def close(self) -> None:
        if self._opened is None:
            return
        self._opened.close()
        self._opened = None
        if self._path:
            vouch_for(self._path)

    def write(self, suite: SuiteFacts, parts: Iterable[Batch | Metadata]) -> tuple[int, Change]:
        """Stores a whole suite in place of any of its name. It returns the suite's number, and what changed."""
        with explained(self._path or "a temporary file"), transaction(self.db):
            old = self._current_number(suite.key)
            number = self._new_number(suite)
            counts: Counter[int] = Counter()
            for part in parts:
                if isinstance(part, Batch):
                    if not counts:
                        self._create_table(number, len(part.codes))
                    self._insert(number, Chunk(part.ids, part.marks, part.codes))
                    counts.update(dict(enumerate(np.bincount(part.marks).tolist())))
                else:
                    # Last, since sorting once is much faster than growing an index in random order.
                    self._index(number, part)
                    self._put_values(number, part.texts, already=[0] * len(part.axes))
                    self._put_marks(number, part.marks, counts)
                    self._make_current(number, suite, part)
            change = self._change_since(old, number, counts.total())
        return number, change

    def add_draws(self, suite: SuiteFacts, draws: Chunk, metadata: Metadata, drawn_from: int) -> int:
        """Stores some vectors of a suite that is too large to store whole, and returns the suite's number.

        Earlier draws stay while the suite is unchanged. The new ones then take the codes that are already stored.
        """
        with explained(self._path), transaction(self.db):
            stored = self._taking_more_draws(suite, metadata) or self._start_draws(suite, metadata, drawn_from)
            marks = [mark for mark, _ in stored.marks]
            mark_codes = _recoded(draws.marks, metadata.marks, marks)
            texts = [list(known) for known in stored.texts]
            columns = list(map(_recoded, draws.codes, metadata.texts, texts))

            self._insert(stored.number, Chunk(draws.ids, mark_codes, columns))
            self._put_values(stored.number, texts, already=[len(known) for known in stored.texts])
            counts = self.db.execute(f"SELECT mark, count(*) FROM {stored.table} GROUP BY mark").fetchall()
            self._put_marks(stored.number, marks, Counter(dict(counts)))
        return stored.number

    def remove(self, suite: SuiteFacts) -> None:
        """Retires whichever suite has this one's name."""
        with explained(self._path), transaction(self.db):
            self._retire(suite)

    def _taking_more_draws(self, suite: SuiteFacts, metadata: Metadata) -> StoredSuite | None:
        """Returns the current suite of this name, if new draws can join those that it has."""
        number = self._current_number(suite.key)
        if number is None:
            return None
        stored = suite_numbered(self.db, number)
        is_same = stored.facts == suite.facts and stored.axes == metadata.axes
        is_unchanged = is_same and stored.data_files == metadata.data_files
        has_room = stored.drawn_from and stored.total < _MOST_DRAWS_KEPT
        return stored if is_unchanged and has_room else None

    def _start_draws(self, suite: SuiteFacts, metadata: Metadata, drawn_from: int) -> StoredSuite:
        """Returns a new suite with no rows, in place of any of its name."""
        number = self._new_number(suite)
        self._create_table(number, len(metadata.axes))
        self._index(number, metadata)
        self._make_current(number, suite, metadata, drawn_from)
        return suite_numbered(self.db, number)

    def _current_number(self, key: tuple[str, str, str]) -> int | None:
        query = "SELECT number FROM suites WHERE module = ? AND name = ? AND machine = ? AND NOT is_retired"
        rows = self.db.execute(query, key).fetchall()
        return rows[0][0] if rows else None

    def _new_number(self, suite: SuiteFacts) -> int:
        facts = asdict(suite.facts)
        insert = f"INSERT INTO suites ({', '.join(facts)}) VALUES ({', '.join('?' * len(facts))})"
        number = self.db.execute(insert, list(facts.values())).lastrowid
        assert number is not None
        return number

    def _create_table(self, number: int, axes: int) -> None:
        columns = ", ".join(f"a{axis} INTEGER" for axis in range(axes))
        self.db.execute(f"CREATE TABLE vectors_{number} (id INTEGER, mark INTEGER, {columns})")

    def _insert(self, number: int, chunk: Chunk) -> None:
        """Inserts the rows that an index does not refuse, as many in each statement as can be bound."""
        table, expressions = _packed(chunk)
        words = table.shape[1]
        rows_at_once = _MOST_BOUND_VALUES // words
        in_full_statements = len(table) // rows_at_once * rows_at_once
        for rows in (table[:in_full_statements], table[in_full_statements:]):
            if len(rows) == 0:
                continue
            length = min(len(rows), rows_at_once)
            one_row = f"({','.join('?' * words)})"
            values = ",".join([one_row] * length)
            insert = f"INSERT OR IGNORE INTO vectors_{number} SELECT {', '.join(expressions)} FROM (VALUES {values})"
            self.db.conn.executemany(insert, rows.reshape(-1, length * words).tolist())

    def _index(self, number: int, metadata: Metadata) -> None:
        table = f"vectors_{number}"
        try:
            self.db.execute(f"CREATE UNIQUE INDEX {table}_id ON {table} (id)")
        except sqlite3.IntegrityError:
            repeated_id = f"SELECT id FROM {table} GROUP BY id HAVING count(*) > 1 LIMIT 1"
            one, other = self.db.execute(f"SELECT * FROM {table} WHERE id = ({repeated_id}) LIMIT 2").fetchall()
            raise duplicates_error(metadata, one[2:], other[2:]) from None

    def _put_values(self, number: int, texts: Sequence[Sequence[str]], already: Sequence[int]) -> None:
        """Stores each axis's values, after the number of them that it has already."""
        for axis, known in enumerate(texts):
            new_codes = range(already[axis], len(known))
            rows = ((number, axis, code, known[code], _as_shown(known[code])) for code in new_codes)
            self.db.conn.executemany("INSERT INTO axis_values VALUES (?, ?, ?, ?, ?)", rows)

    def _put_marks(self, number: int, marks: Sequence[Mark], counts: Counter[int]) -> None:
        for code, mark in enumerate(marks):
            row = [number, code, mark.kind, printable(mark.reason), json.dumps(mark.to_json()), counts[code]]
            self.db.conn.execute("INSERT OR REPLACE INTO marks VALUES (?, ?, ?, ?, ?, ?)", row)

    def _make_current(self, number: int, suite: SuiteFacts, metadata: Metadata, drawn_from: int | None = None) -> None:
        """Completes a new suite's entry, and makes it the one that has its name."""
        self._retire(suite)
        as_json = [metadata.axes, metadata.dependent, metadata.helpers, metadata.warnings, drawn_from]
        files = metadata.data_files
        self.db.execute(
            """UPDATE suites SET axes = ?, dependent = ?, helpers = ?, warnings = ?, drawn_from = ?, data_files = ?,
               data_digest = ?, is_retired = 0 WHERE number = ?""",
            [*map(json.dumps, as_json), json.dumps(files.paths), files.digest, number],
        )
        self._create_view(number, suite, metadata.axes)
        owner = (suite.module, suite.name)
        if metadata.saved_cases is not None:
            cases = json.dumps(metadata.saved_cases)
            self.db.execute(
                "INSERT INTO saved_cases (module, suite, cases) VALUES (?, ?, ?) "
                "ON CONFLICT (module, suite) DO UPDATE SET cases = excluded.cases",
                [*owner, cases],
            )
        if metadata.usage is not None:
            self.db.execute(
                "UPDATE saved_cases SET traced_on = ? WHERE module = ? AND suite = ?", [metadata.traced_on, *owner]
            )
            self.db.execute("DELETE FROM usage WHERE module = ? AND suite = ?", owner)
            rows = ((*owner, vector_id, *usage) for vector_id, usage in metadata.usage.items())
            self.db.conn.executemany("INSERT INTO usage VALUES (?, ?, ?, ?, ?)", rows)

    def _retire(self, suite: SuiteFacts) -> None:
        self.db.execute("UPDATE suites SET is_retired = 1 WHERE module = ? AND name = ? AND machine = ?", suite.key)
        self.db.execute(f"DROP VIEW IF EXISTS {_view_name(suite)}")

    def _create_view(self, number: int, suite: SuiteFacts, axes: Sequence[str]) -> None:
        """Makes the view through which people read a suite, with values in place of codes."""
        columns = ["printf('%016x', id) AS vector_id", "m.kind AS mark", "m.reason"]
        for axis, name in enumerate(axes):
            value = f"SELECT readable FROM axis_values WHERE suite = {number} AND axis = {axis} AND code = a{axis}"
            columns.append(f"({value}) AS {quoted(name)}")
        self.db.execute(
            f"CREATE VIEW {_view_name(suite)} AS SELECT {', '.join(columns)} "
            f"FROM vectors_{number} v JOIN marks m ON m.suite = {number} AND m.code = v.mark"
        )

    def _change_since(self, old: int | None, new: int, total: int) -> Change:
        if old is None:
            return Change(came=total, went=0)
        in_both = f"SELECT count(*) FROM vectors_{old} WHERE id IN (SELECT id FROM vectors_{new})"
        ((kept, before),) = self.db.execute(f"SELECT ({in_both}), (SELECT count(*) FROM vectors_{old})").fetchall()
        return Change(came=total - kept, went=before - kept)


def duplicates_error(metadata: Metadata, one: Sequence[int], other: Sequence[int]) -> SweepError:
    """Returns the error for a suite in which two combinations, given by their codes, have one id."""
    shared = {}
    first = {}
    second = {}
    for name, texts, code, other_code in zip(metadata.axes, metadata.texts, one, other, strict=True):
        if code == other_code:
            shared[name] = decode(texts[code])
        else:
            first[name] = decode(texts[code])
            second[name] = decode(texts[other_code])
    which = f". One has {show_all(first)}, and the other {show_all(second)}" if first else ""
    return SweepError(
        f"two combinations make the same vector: {clip(show_all(shared), 400)}{clip(which, 400)}. A helper axis is no "
        "part of a vector, so each of its values must give a dependent axis another value. Make each combination differ"
    )


def _packed(chunk: Chunk) -> tuple[Codes, list[str]]:
    """Returns a chunk as a table of words, and the SQL that unpacks each of its columns from them.

    The first word is the id, and the others hold the codes as bit fields. SQLite unpacks those faster than Python could
    bind them. It calls the columns of a VALUES clause column1, column2 and so on.
    """
    words = [chunk.ids]
    expressions = ["column1"]
    bits_used = WORD_BITS
    for codes in (chunk.marks, *chunk.codes):
        bits = int(codes.max(initial=0)).bit_length()
        if bits == 0:
            expressions.append("0")
            continue
        if bits_used + bits > WORD_BITS:
            words.append(np.zeros(chunk.size, np.int64))
            bits_used = 0
        words[-1] = words[-1] | (codes.astype(np.int64) << bits_used)
        expressions.append(f"column{len(words)} >> {bits_used} & {2**bits - 1}")
        bits_used += bits
    return np.stack(words, axis=1), expressions


def _recoded(codes: Codes, own: Sequence[Item], stored: list[Item]) -> Codes:
    """Returns codes that index `own` as codes that index `stored`, to which it adds the items that it lacks."""
    stored_code = {item: code for code, item in enumerate(stored)}
    for item in own:
        if item not in stored_code:
            stored_code[item] = len(stored)
            stored.append(item)
    return np.array([stored_code[item] for item in own]).take(codes)


def _view_name(suite: SuiteFacts) -> str:
    return quoted(suite.label if suite.machine == _DEFAULT_MACHINE else f"{suite.label}@{suite.machine}")


def _as_shown(text: str) -> str | float:
    """Returns a value as a view shows it. A number stays one, so that SQL can compare it."""
    value = decode(text)
    if type(value) in (int, float) and abs(value) < 2**63:
        number: float = value
        return number
    return printable(show(value))
