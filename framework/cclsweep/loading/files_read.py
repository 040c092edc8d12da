"""Which of the user's files some code depends on. An audit hook sees each file that Python opens, each folder that it
lists, each SQLite database, and each file that it names to another program.

It cannot see what a C library or another program opens by itself, or a test of whether a file exists. staleness.py has
the rule for suites that make such tests.
"""

import inspect
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import FrameType

from cclsweep.loading.modules import is_framework, is_suite_code
from cclsweep.space.formula import is_ours, is_users
from cclsweep.store.database import Root

# These modules open source files and list folders to import, to show lines of source, and to tidy up.
_NOT_FOR_DATA = ("importlib._bootstrap_external", "tokenize", "shutil", "importlib.metadata")
# By audit event, the place of the command among its arguments.
_STARTS_A_PROGRAM = {"subprocess.Popen": 1, "os.system": 0, "os.posix_spawn": 1}
_EVENTS = {"open", "os.listdir", "os.scandir", "sqlite3.connect", *_STARTS_A_PROGRAM}


@contextmanager
def files_read() -> Iterator[set[Path]]:
    """Yields a set that fills with the absolute paths of the user's files and folders that are read in the block.

        with files_read() as files:
            vectors = list(expansion)
        digest = digest_of(files)

    A file counts even if it turns out to be missing, since making it may change what the code does. A helper counts if
    `loading` imports it in the block. Blocks may be nested. These are left out:

    - the files of Python, of installed packages and of cclsweep, its stores, and /proc, /sys and /dev;
    - a file that the block itself wrote first;
    - what a library reads as it is imported, which happens once in a process, whichever suite comes first;
    - what is read by other threads that were already running.
    """
    with watching_files() as use:
        yield use.read


@contextmanager
def watching_files() -> Iterator["FileUse"]:
    """Yields all that `files_read` knows of a block."""
    _install_audit_hook()
    use = FileUse()
    _watchers.append(use)
    try:
        yield use
    finally:
        _watchers.remove(use)


class FileUse:
    """What one block has done with the user's files."""

    def __init__(self) -> None:
        self.read: set[Path] = set()
        # Opened for writing, in any way.
        self.written: set[Path] = set()
        # When each file that Python opened for reading had last been modified, as it was first opened.
        self.modified_ns: dict[Path, int] = {}
        self._made: set[Path] = set()
        self._other_threads = set(threading.enumerate()) - {threading.current_thread()}
        # The host program may itself be a library's top level, as under `python -m pytest`.
        self._host = _library_being_imported()

    def note(self, file: Path, flags: int | None) -> None:
        """Notes that a file is being opened with some flags, or with None that it is listed or named to a program."""
        if threading.current_thread() in self._other_threads:
            return
        library = _library_being_imported()
        if library is not None and library is not self._host:
            return
        if flags and flags & (os.O_WRONLY | os.O_RDWR):
            self.written.add(file)
        if flags and flags & (os.O_TRUNC | os.O_EXCL):
            self._made.add(file)
        elif not (flags and flags & os.O_WRONLY) and file not in self._made:
            self.read.add(file)
            if flags is not None:
                self.modified_ns.setdefault(file, modified_ns(file))


def modified_ns(file: Path) -> int:
    """Returns when a file was last modified, or 0 if there is none."""
    try:
        return file.stat().st_mtime_ns
    except OSError:
        return 0


_watchers: list[FileUse] = []


@cache
def _install_audit_hook() -> None:
    """Installs the hook, once. Python has no way to remove one, so it stays, and is idle outside a block."""
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[object, ...]) -> None:
    if event not in _EVENTS or not _watchers:
        return
    # What a hook raises, the call raises. A bad path must fail there in its own way.
    with suppress(OSError, ValueError):
        for file, flags in _files_in(event, arguments):
            if _is_users_data(Path(os.path.realpath(file))):
                for use in list(_watchers):
                    use.note(file, flags)


def _files_in(event: str, arguments: tuple[object, ...]) -> Iterator[tuple[Path, int | None]]:
    """Yields the files of one event, each with the flags that it is opened with, if it is."""
    if event in _STARTS_A_PROGRAM:
        command = arguments[_STARTS_A_PROGRAM[event]]
        # Popen's third argument is the folder that the program starts in, or None.
        start = arguments[2] if event == "subprocess.Popen" else None
        folder = os.fsdecode(start) if isinstance(start, (str, bytes, os.PathLike)) else ""
        for part in command if isinstance(command, (list, tuple)) else [command]:
            if isinstance(part, (str, bytes, os.PathLike)):
                # A part may be a whole line for a shell.
                paths = {str(Path(folder, word)) for word in (os.fsdecode(part), *os.fsdecode(part).split())}
                yield from ((_absolute(path), None) for path in paths if _is_data_for_a_program(path))
        return
    path = arguments[0]
    if not isinstance(path, (str, bytes, os.PathLike)):  # It is a file descriptor.
        return
    name = os.fsdecode(path)
    if event == "sqlite3.connect":
        name = name.removeprefix("file:").partition("?")[0]
        if name in ("", ":memory:"):
            return
    file = _absolute(name)
    if event != "open":
        if _opener() not in _NOT_FOR_DATA and _is_asked_by_user():
            yield file, None
    elif isinstance(arguments[2], int) and not file.is_dir():
        is_an_import = file.suffix in (".py", ".pyc") and _opener() in _NOT_FOR_DATA[:2]
        if not is_an_import:
            yield file, arguments[2]


def _is_data_for_a_program(word: str) -> bool:
    """Returns whether a word of a command names a file, other than the system's own programs."""
    return os.path.isfile(word) and not word.startswith(("/bin/", "/usr/", "/sbin/", sys.executable))  # noqa: PTH113


def _absolute(path: str) -> Path:
    file = Path(path).absolute()
    return Path(os.path.realpath(file)) if ".." in file.parts else file


def _is_asked_by_user() -> bool:
    """Returns whether the user's code is nearer to the call than cclsweep's."""
    for frame in _callers():
        if is_users(frame.f_code.co_filename):
            return True
        if is_ours(frame.f_code.co_filename):
            return False
    return False


def _is_users_data(file: Path) -> bool:
    # /dev/shm is an ordinary folder, in which a project may lie.
    if file.parts[1:2] in [("proc",), ("sys",), ("dev",)] and not file.is_relative_to("/dev/shm"):
        return False
    # Beside a store lie files whose names start with its own, such as its write-ahead log.
    root = Root(file.parent.parent)
    if str(file).startswith((str(root.vectors), str(root.results))):
        return False
    return is_suite_code(str(file))


def _callers() -> Iterator[FrameType]:
    """Yields the frames that led here, innermost first, but for those of this file."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_globals is not globals():
            yield frame
        frame = frame.f_back


def _opener() -> object:
    """Returns the name of the module that is opening a file."""
    for frame in _callers():
        return frame.f_globals.get("__name__")
    return None


def _library_being_imported() -> FrameType | None:
    """Returns the innermost top level of a file that is running, if it is a library's and not the user's."""
    for frame in _callers():
        file = frame.f_code.co_filename
        if frame.f_code.co_name == "<module>" and not file.startswith("<"):
            spec = frame.f_globals.get("__spec__")
            if spec is None:  # `loading` runs it, or it is a script.
                return None
            is_helper = is_users(file) and not is_framework(spec.name)
            return None if is_helper else frame
    return None
