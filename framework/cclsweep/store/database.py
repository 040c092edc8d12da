"""This module opens a store. It refuses a file that is not ours, untouched, and migrates one that is."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from cclsweep.errors import MachineError, SweepError

if TYPE_CHECKING:
    from sqlite_utils import Database, Migrations

_MAGIC = b"SQLite format 3\0"
_BUSY_SECONDS = 600
_ALWAYS_CHECKED_BYTES = 8 << 20
_ASIDE = "It was left untouched. Move it aside, or use another --root."


@dataclass(frozen=True)
class Format:
    """A format is one kind of store. The version is the number of steps, and is kept in `user_version`."""

    what: str
    application_id: int
    # sqlite-utils records the steps that a file has had by this name and theirs, so neither can change.
    name: str
    steps: Sequence[Callable[[Database], None]]
    # An older file, down to this version, can be read as it is.
    readable_since: int = 2**31

    @property
    def version(self) -> int:
        return len(self.steps)

    @property
    def migrations(self) -> Migrations:
        migrations: Migrations = _sqlite_utils().Migrations(self.name)
        for step in self.steps:
            migrations()(step)
        return migrations


def _sqlite_utils() -> ModuleType:
    """Returns sqlite-utils. It is imported late, since it is slow to import and a worker opens no store."""
    return import_module("sqlite_utils")


def _database(connection: sqlite3.Connection) -> Database:
    db: Database = _sqlite_utils().Database(connection, execute_plugins=False)
    return db


@dataclass(frozen=True)
class Root:
    """A root is a project's folder."""

    path: Path

    @property
    def vectors(self) -> Path:
        return self.path / "vectors" / "vectors.db"

    @property
    def results(self) -> Path:
        return self.path / "results" / "results.db"

    @property
    def sweeps(self) -> Path:
        return self.path / "sweeps"

    @property
    def marks(self) -> Path:
        return self.path / "marks.toml"


def open_database(path: Path | None, form: Format, *, write: bool) -> Database:
    """Returns the store at a path. With no path, or no file to read, it is empty and leaves nothing behind."""
    with explained(path):
        exists = path is not None and path.exists() and path.stat().st_size > 0
        if path and exists:
            _check_header(path, form)
        elif path and write:
            path.parent.mkdir(parents=True, exist_ok=True)
        file = path if path and (exists or write) else ""
        # Rows may be fetched ahead in another thread.
        db = _database(sqlite3.connect(file, timeout=_BUSY_SECONDS, check_same_thread=False))
        _check_contents(db, path, form)
        if write:
            if not (path and _is_as_we_left_it(path)):
                check_integrity(db, path)
        elif path and exists and form.migrations.pending(db):
            # Reading changes nothing: the file may be read-only, or in use by the release that wrote it.
            if len(form.migrations.applied(db)) >= form.readable_since:
                return db
            db.close()
            return open_copy(path, form)
        _migrate(db, form)
        return db


def open_copy(path: Path, form: Format) -> Database:
    """Returns a private, migrated copy of a store, so that the file stays as its own cclsweep left it."""
    with explained(path):
        _check_header(path, form)
        db = _database(sqlite3.connect("", check_same_thread=False))
        with closing(sqlite3.connect(path, timeout=_BUSY_SECONDS)) as original:
            original.backup(db.conn)
        _check_contents(db, path, form)
        check_integrity(db, path)
        _migrate(db, form)
        return db


def _check_header(path: Path, form: Format) -> None:
    """Checks whose the file is before SQLite sees it, since opening one can write beside it."""
    with path.open("rb") as file:
        header = file.read(100)
    # A first transaction that was killed leaves a journal that SQLite rolls back to an empty file.
    if not header.startswith(_MAGIC) and not Path(f"{path}-journal").exists():
        raise SweepError(f"{path} is corrupt, or is not a SQLite database. {_ASIDE}")
    # One that has never had a table is nobody's: a kill can leave ours so, between its first page and its schema.
    is_blank = not any(header[40:44] + header[60:64] + header[68:72])
    if header.startswith(_MAGIC) and not is_blank and int.from_bytes(header[68:72], "big") != form.application_id:
        raise SweepError(f"{path} is not a cclsweep {form.what}. {_ASIDE}")


def _check_contents(db: Database, path: Path | None, form: Format) -> None:
    version = max(db.execute("PRAGMA user_version").fetchone()[0], len(form.migrations.applied(db)))
    if not version and db.table_names():  # its schema was still in its log, where the header does not show it
        raise SweepError(f"{path} is not a cclsweep {form.what}. {_ASIDE}")
    if version > form.version:
        raise SweepError(
            f"{path} was written by a newer cclsweep (format {version}; this one reads up to {form.version}). "
            "It was left untouched. Upgrade cclsweep, or use another --root."
        )


def check_integrity(db: Database, path: Path | None) -> None:
    verdict = db.execute("PRAGMA quick_check(1)").fetchone()[0]
    if verdict != "ok":
        raise SweepError(f"{path} is corrupt ({verdict.splitlines()[-1]}). {_ASIDE}")


def vouch_for(path: Path) -> None:
    """Notes the state of a large store that we have just closed, so that the next command need not check it whole."""
    with suppress(OSError):
        if path.stat().st_size > _ALWAYS_CHECKED_BYTES:
            _note_of(path).write_text(_state_of(path))


def _is_as_we_left_it(path: Path) -> bool:
    """Returns False after a copy, a restore, a kill, or a change by any other program."""
    with suppress(OSError):
        return _note_of(path).read_bytes() == _state_of(path).encode()
    return False


def _note_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-checked")


def _state_of(path: Path) -> str:
    state = path.stat()
    return f"{state.st_ino} {state.st_size} {state.st_mtime_ns} {state.st_ctime_ns}"


def _migrate(db: Database, form: Format) -> None:
    if not form.migrations.pending(db):
        return
    # Takes effect only in a new file. Without it, a regenerated suite would leave its old pages behind.
    db.execute("PRAGMA auto_vacuum = FULL")
    with transaction(db):
        form.migrations.apply(db)
        db.execute(f"PRAGMA application_id = {form.application_id}")
        db.execute(f"PRAGMA user_version = {form.version}")


@contextmanager
def transaction(db: Database) -> Iterator[None]:
    """Takes the write lock at once: a reader that upgrades later can fail without waiting its turn."""
    db.conn.execute("BEGIN IMMEDIATE")
    try:
        yield
        db.conn.commit()
    except BaseException:
        db.conn.rollback()
        raise


@contextmanager
def explained(path: object) -> Iterator[None]:
    """Turns a storage failure into a message."""
    try:
        yield
    except sqlite3.OperationalError as error:
        if "locked" in str(error):
            raise MachineError(f"{path} is locked by another process. Wait for it, then try again.") from error
        if "full" in str(error) or "I/O" in str(error):
            raise MachineError(
                f"cannot write {path}: {error}. What was stored before is whole. "
                "Free some disk space, then repeat the command (`run` with --resume)."
            ) from error
        raise SweepError(f"cannot use {path}: {error}. Check its permissions, or use another --root.") from error
    except sqlite3.DatabaseError as error:
        if type(error) is not sqlite3.DatabaseError:
            raise
        raise SweepError(f"{path} is corrupt ({error}). {_ASIDE}") from error
    except OSError as error:
        raise SweepError(f"cannot use {error.filename or path}: {error.strerror}. Check the path.") from error


def quoted(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'
