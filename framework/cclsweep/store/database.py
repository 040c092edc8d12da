"""Opening a store. A file that is not ours is refused untouched, and one of an older format is migrated.

Only writing migrates the file itself. Reading an older one goes through a private, migrated copy, since the file may be
read-only, or in use by the release that wrote it. So all other code knows just the latest format.

Before a file is written, SQLite checks it whole. That is slow for a large file, so a note beside it records the state
in which we last left it, and the check is skipped while the file is still in that state.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from cclsweep.errors import MachineError, SweepError

# Functions import sqlite-utils when they need it. It is slow to import, and a worker opens no store.
if TYPE_CHECKING:
    from sqlite_utils import Database, Migrations

_BUSY_SECONDS = 600
_ALWAYS_CHECKED_BYTES = 8 * 2**20
_ASIDE = "It was left untouched. Move it aside, or use another --root."
# SQLite's name for a private database, which is deleted when it is closed.
_TEMPORARY = ""


@dataclass(frozen=True)
class Root:
    """A project's folder, and where its files lie."""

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


@dataclass(frozen=True)
class Format:
    """One kind of store. Its version is the number of its steps, and is kept in the file's `user_version`."""

    # What messages call it.
    what: str
    application_id: int
    # sqlite-utils records the steps that a file has had by this name and theirs, so neither can change.
    name: str
    steps: Sequence[Callable[[Database], None]]

    @property
    def version(self) -> int:
        return len(self.steps)

    @property
    def migrations(self) -> Migrations:
        from sqlite_utils import Migrations

        migrations = Migrations(self.name)
        register = migrations()
        for step in self.steps:
            register(step)
        return migrations


def open_database(path: Path | None, form: Format, *, write: bool) -> Database:
    """Returns the store at a path. With no path, or no file to read, it is empty and leaves nothing behind."""
    with explained(path):
        if path is not None and write:
            return _open_to_write(path, form)
        if path is not None and _has_content(path):
            return _open_to_read(path, form)
        db = _connect(_TEMPORARY)
        _migrate(db, form)
        return db


def open_copy(path: Path, form: Format) -> Database:
    """Returns a private, migrated copy of a store, so that the file stays as its own cclsweep left it."""
    with explained(path):
        _check_header(path, form)
        db = _connect(_TEMPORARY)
        with closing(sqlite3.connect(path, timeout=_BUSY_SECONDS)) as original:
            original.backup(db.conn)
        _check_version(db, path, form)
        _check_integrity(db, path)
        _migrate(db, form)
        return db


def has_latest_format(path: Path, form: Format) -> bool:
    """Returns whether a file's header says that it is a store of the latest format."""
    if not _has_content(path):
        return False
    header = _Header.of(path)
    return header.application_id == form.application_id and header.user_version == form.version


def vouch_for(path: Path) -> None:
    """Notes the state of a large store that we have just closed, so that the next command need not check it whole."""
    with suppress(OSError):
        if path.stat().st_size > _ALWAYS_CHECKED_BYTES:
            _note_of(path).write_text(_state_of(path))


@contextmanager
def transaction(db: Database) -> Iterator[None]:
    """Makes a block atomic. It takes the write lock at once: a reader that upgrades later can fail without waiting."""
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
        if type(error) is not sqlite3.DatabaseError:  # Its subclasses are about the statement, not the file.
            raise
        raise SweepError(f"{path} is corrupt ({error}). {_ASIDE}") from error
    except OSError as error:
        raise SweepError(f"cannot use {error.filename or path}: {error.strerror}. Check the path.") from error


def quoted(identifier: str) -> str:
    """Returns any text as the name of a column or a view."""
    return '"' + identifier.replace('"', '""') + '"'


def _open_to_write(path: Path, form: Format) -> Database:
    if _has_content(path):
        _check_header(path, form)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
    db = _connect(path)
    _check_version(db, path, form)
    if not _is_as_we_left_it(path):
        _check_integrity(db, path)
    _migrate(db, form)
    return db


def _open_to_read(path: Path, form: Format) -> Database:
    _check_header(path, form)
    db = _connect(path)
    _check_version(db, path, form)
    if form.migrations.pending(db):
        db.close()
        return open_copy(path, form)
    return db


def _connect(file: Path | str) -> Database:
    from sqlite_utils import Database

    # Rows may be fetched ahead in another thread.
    connection = sqlite3.connect(file, timeout=_BUSY_SECONDS, check_same_thread=False)
    return Database(connection, execute_plugins=False)


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


class _Header(NamedTuple):
    """Some of the first 100 bytes of a file, read as SQLite's file format lays them out."""

    is_sqlite: bool
    # It grows with each change of the schema.
    schema_cookie: int
    user_version: int
    application_id: int

    @classmethod
    def of(cls, path: Path) -> _Header:
        with path.open("rb") as file:
            data = file.read(100)
        return cls(
            is_sqlite=data.startswith(b"SQLite format 3\0"),
            schema_cookie=int.from_bytes(data[40:44], "big"),
            user_version=int.from_bytes(data[60:64], "big"),
            application_id=int.from_bytes(data[68:72], "big"),
        )


def _check_header(path: Path, form: Format) -> None:
    """Checks whose the file is before SQLite sees it, since opening one can write beside it."""
    header = _Header.of(path)
    if not header.is_sqlite:
        # A first transaction that was killed leaves a journal that SQLite rolls back to an empty file.
        if Path(f"{path}-journal").exists():
            return
        raise SweepError(f"{path} is corrupt, or is not a SQLite database. {_ASIDE}")
    # One that has never had a table is nobody's: a kill can leave ours so, between its first page and its schema.
    is_blank = not (header.schema_cookie or header.user_version or header.application_id)
    if not is_blank and header.application_id != form.application_id:
        raise SweepError(f"{path} is not a cclsweep {form.what}. {_ASIDE}")


def _check_version(db: Database, path: Path, form: Format) -> None:
    (user_version,) = db.execute("PRAGMA user_version").fetchone()
    version = max(user_version, len(form.migrations.applied(db)))
    if not version and db.table_names():  # Its schema was still in its log, where the header does not show it.
        raise SweepError(f"{path} is not a cclsweep {form.what}. {_ASIDE}")
    if version > form.version:
        raise SweepError(
            f"{path} was written by a newer cclsweep (format {version}; this one reads up to {form.version}). "
            "It was left untouched. Upgrade cclsweep, or use another --root."
        )


def _check_integrity(db: Database, path: Path) -> None:
    (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        raise SweepError(f"{path} is corrupt ({verdict.splitlines()[-1]}). {_ASIDE}")


def _is_as_we_left_it(path: Path) -> bool:
    """Returns False after a copy, a restore, a kill, or a change by any other program."""
    try:
        return _note_of(path).read_bytes() == _state_of(path).encode()
    except OSError:
        return False


def _note_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-checked")


def _state_of(path: Path) -> str:
    state = path.stat()
    return f"{state.st_ino} {state.st_size} {state.st_mtime_ns} {state.st_ctime_ns}"


def _migrate(db: Database, form: Format) -> None:
    if not form.migrations.pending(db):
        return
    # It takes effect only in a new file. Without it, a regenerated suite would leave its old pages behind.
    db.execute("PRAGMA auto_vacuum = FULL")
    with transaction(db):
        form.migrations.apply(db)
        db.execute(f"PRAGMA application_id = {form.application_id}")
        db.execute(f"PRAGMA user_version = {form.version}")
