"""How a store keeps what was built. Both results.db and the kernel map do it this way.

Thousands of vectors build one set of kernels, so each set is kept once, in `kernel_sets`, under a hash of itself. A
vector's cell has that key and its own programs: `{"set": "3f9c2a71d0b4e688", "programs": ["5d1e0c44", ...]}`.
Under --changed it may have `compiled` too.
"""

from __future__ import annotations

import json
from dataclasses import replace
from typing import TYPE_CHECKING

from cclsweep.cases.built import Built
from cclsweep.space.values import fingerprint

if TYPE_CHECKING:
    from sqlite_utils import Database

# The key of a row's set, in SQL.
SET_KEY = "json_extract(built, '$.set')"


class KernelSets:
    """The table `kernel_sets` of one open store."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._by_key: dict[str, Built] = {}
        self._keys: dict[tuple[tuple[str, ...], ...], str] = {}

    def keep(self, built: Built) -> str:
        """Stores a set, and returns its key. The caller commits."""
        lists = (built.kernels, built.factories, built.functions)
        if lists not in self._keys:
            self._keys[lists] = fingerprint(lists)
        key = self._keys[lists]
        # Each time, since the transaction that first stored it may have been rolled back.
        if not self._db.conn.execute("SELECT 1 FROM kernel_sets WHERE key = ?", [key]).fetchone():
            self._db.conn.execute(
                "INSERT OR IGNORE INTO kernel_sets VALUES (?, ?, ?, ?)", [key, *map(json.dumps, lists)]
            )
        return key

    def get(self, key: str) -> Built:
        """Returns the set that has a key, with no programs. It is empty if the store lacks it."""
        if key not in self._by_key:
            query = "SELECT kernels, factories, functions FROM kernel_sets WHERE key = ?"
            row = self._db.execute(query, [key]).fetchone() or ["[]"] * 3
            kernels, factories, functions = (tuple(json.loads(cell)) for cell in row)
            self._by_key[key] = Built(kernels, ("",) * len(kernels), factories, functions)
        return self._by_key[key]

    def to_cell(self, built: Built) -> str:
        """Returns a vector's cell, and stores its set."""
        cell = {"set": self.keep(built), "programs": built.programs}
        if built.compiled:
            cell["compiled"] = built.compiled
        return json.dumps(cell, separators=(",", ":"))

    def from_cell(self, cell: str) -> Built:
        stored = json.loads(cell)
        built = self.get(stored["set"])
        if not built.kernels:
            return built
        return replace(built, programs=tuple(stored["programs"]), compiled=tuple(stored.get("compiled", ())))

    def copy_from(self, other: KernelSets) -> None:
        """Adds all the sets of another store. The caller commits."""
        rows = other._db.execute("SELECT * FROM kernel_sets").fetchall()
        self._db.conn.executemany("INSERT OR IGNORE INTO kernel_sets VALUES (?, ?, ?, ?)", rows)
