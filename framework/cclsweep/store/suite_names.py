"""The names of the stored suites, for shell completion, which has no time to import the rest of the store."""

import sqlite3
from contextlib import closing
from pathlib import Path


def stored_suite_names(root: Path) -> list[tuple[str, str]]:
    """Returns each module with a suite of it. A store that is missing, busy or damaged has none."""
    address = f"{(root / 'vectors' / 'vectors.db').as_uri()}?mode=ro"
    try:
        with closing(sqlite3.connect(address, uri=True, timeout=0.1)) as db:
            return db.execute("SELECT module, name FROM suites").fetchall()
    except sqlite3.Error:
        return []
