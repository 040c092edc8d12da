"""The kernel map: which vectors are known to build what, on each machine, with one build of ttnn.

It has two sources. A *survey* runs a fixed part of a suite on the mock, and so finds the same on every host. Every
run adds what its own vectors built, which differs from host to host. Only so many of those are kept for each set of
kernels, so that the map is as quick to read after a year of nights.

The file is a cache, which all projects share. Nothing is judged by it: a verdict goes by what its own run built.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from cclsweep.cases.built import Built
from cclsweep.errors import MachineError, SweepError
from cclsweep.space.values import id_to_number
from cclsweep.store.builds import SET_KEY, KernelSets
from cclsweep.store.database import Format, open_database, transaction, vouch_for
from cclsweep.store.records import Key
from cclsweep.store.vector_schema import run_statements
from cclsweep.store.vectors import SuiteFacts

if TYPE_CHECKING:
    from sqlite_utils import Database

_MOST_ALIKE = 200
# Ids are hashes, so those that stay are a fair sample.
_FORGET_SURPLUS = f"""
    DELETE FROM vectors WHERE NOT is_surveyed AND (machine, module, suite, id) IN (
        SELECT machine, module, suite, id FROM (
            SELECT *, row_number() OVER (PARTITION BY machine, module, suite, {SET_KEY} ORDER BY id) AS place
            FROM vectors WHERE NOT is_surveyed
        ) WHERE place > {_MOST_ALIKE})"""


def create_kernel_map(db: Database) -> None:
    run_statements(
        db,
        """
        CREATE TABLE kernel_sets (key TEXT PRIMARY KEY, kernels TEXT, factories TEXT, functions TEXT);
        CREATE TABLE vectors (
            machine TEXT, module TEXT, suite TEXT, is_surveyed INTEGER, id INTEGER, built TEXT,
            PRIMARY KEY (machine, module, suite, is_surveyed, id)
        ) WITHOUT ROWID;
        CREATE TABLE surveys (key TEXT PRIMARY KEY, ids TEXT)
        """,
    )


KERNEL_MAP = Format("kernel map", int.from_bytes(b"CCLk", "big"), "cclsweep.kernels", (create_kernel_map,))


class KernelMap:
    """One map, open for reading and writing. Vectors are given by their ids as numbers."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._db = open_database(path, KERNEL_MAP, write=True)
        except MachineError:
            raise
        except SweepError as error:
            cause = str(error).partition(". ")[0]
            raise MachineError(f"{cause}. It is only a cache: delete it, or set XDG_CACHE_HOME.") from None
        self._sets = KernelSets(self._db)

    def close(self) -> None:
        self._db.close()
        vouch_for(self.path)

    def survey(self, key: str) -> list[int] | None:
        """Returns the vectors that were picked for a survey, if that has been done."""
        row = self._db.execute("SELECT ids FROM surveys WHERE key = ?", [key]).fetchone()
        return json.loads(row[0]) if row else None

    def keep_survey(self, key: str, ids: Sequence[int]) -> None:
        with transaction(self._db):
            self._db.execute("INSERT OR REPLACE INTO surveys VALUES (?, ?)", [key, json.dumps(ids)])

    def learn(self, machine: str, found: Iterable[tuple[Key, Built]], *, is_surveyed: bool = False) -> None:
        """Stores what some vectors built, in place of what the same source had of them."""
        with transaction(self._db):
            for (module, suite, vector_id), built in found:
                row = [machine, module, suite, is_surveyed, id_to_number(vector_id), self._sets.to_cell(built)]
                self._db.execute("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?, ?, ?, ?)", row)
            self._db.execute(_FORGET_SURPLUS)

    def forget_runs(self, suite: SuiteFacts) -> None:
        """Removes what runs have added of a suite."""
        query = "DELETE FROM vectors WHERE machine = ? AND module = ? AND suite = ? AND NOT is_surveyed"
        with transaction(self._db):
            self._db.execute(query, [suite.machine, suite.module, suite.name])

    def surveyed(self, suite: SuiteFacts, ids: Collection[int]) -> dict[int, Built]:
        """Returns what surveys found for those of some vectors that they have run."""
        wanted = set(ids)
        return {number: built for number, built in self._read(suite, is_surveyed=True) if number in wanted}

    def known(self, suite: SuiteFacts) -> dict[int, Built]:
        """Returns all that is known of a suite, which may no longer have some of the vectors.

        A run on a kept cache, or one that crashed, may have seen less than a survey did. So the fuller record counts.
        """
        found = dict(self._read(suite, is_surveyed=True))
        for number, built in self._read(suite, is_surveyed=False):
            if number not in found or len(built.kernels) >= len(found[number].kernels):
                found[number] = built
        return found

    def _read(self, suite: SuiteFacts, *, is_surveyed: bool) -> list[tuple[int, Built]]:
        query = "SELECT id, built FROM vectors WHERE machine = ? AND module = ? AND suite = ? AND is_surveyed = ?"
        rows = self._db.execute(query, [suite.machine, suite.module, suite.name, is_surveyed]).fetchall()
        return [(number, self._sets.from_cell(cell)) for number, cell in rows]
