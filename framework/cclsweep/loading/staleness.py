"""A suite's fingerprint: one hash of all that decides its vectors and marks. A stored suite with another is stale.

It is made from:

- the module's source, its helpers', and the data files that were read as it loaded (`helper_files`, `files_read`);
- the values that its axes list;
- its dependent axes and rules, with every value that they can reach (reachable.py);
- cclsweep's own rules;
- and its ops, marks.toml and the machine, which declarations.py adds.

Hosts compare fingerprints to tell whether they tested the same thing. So nothing goes in that is peculiar to a host or
a process: no address, no order of a set, and no folder of the project (`Locations`).
"""

import ast
import inspect
import json
import os
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from hashlib import blake2b
from importlib.machinery import PathFinder
from pathlib import Path
from types import FrameType, ModuleType

from cclsweep.cases.registry import current
from cclsweep.loading.modules import FILES_IMPORTED, is_framework, is_suite_code, shipped_folder, tt_metal_checkouts
from cclsweep.loading.reachable import describe
from cclsweep.space.axis import Axis
from cclsweep.space.expansion import Space
from cclsweep.space.formula import PACKAGE, is_users, syntax_of
from cclsweep.space.rules import Rule
from cclsweep.space.values import encode, fingerprint
from cclsweep.store.database import Root

_FOLDERS_THAT_MARK = ("space", "machines", "cases", "ops", "marks")
_BYTES_READ_AT_ONCE = 1024 * 1024
# These modules open source files to import them, and to show lines of them.
_READERS_OF_SOURCE = ("importlib._bootstrap_external", "tokenize")


class Locations:
    """The folders that a module may know by their absolute paths, each with a name that is the same on every host."""

    def __init__(self, module: ModuleType | None = None) -> None:
        # Where two of these are one folder, the later name is used.
        folders = {shipped_folder(): "<shipped>"}
        if root := current().root:
            folders[root] = "<root>"
        self._names: dict[str, str] = {}
        if module is not None:
            file = Path(str(module.__file__))
            folders.update(dict.fromkeys(tt_metal_checkouts(file), "<tt-metal>"))
            # A module that is given by its path may lie in the sweeps/ of another root.
            folders.update({folder.parent: "<project>" for folder in file.parents if folder.name == "sweeps"})
            folders[file.parent] = "<folder>"
            self._names[module.__name__] = "<module>"  # That name is made from its path.

        for folder, name in folders.items():
            if folder != folder.parent:  # Every path starts with "/".
                self._names.update(dict.fromkeys(_spellings(str(folder)), name))
        longest_first = sorted(self._names, key=len, reverse=True)
        choices = "|".join(map(re.escape, longest_first))
        self._pattern = re.compile(rf"(?<![\w.-])(?:{choices})(?![\w-])")

    def removed_from(self, text: str) -> str:
        """Returns text with each folder's name in place of its path: "<root>/skip.txt"."""
        if os.sep not in text and "_" not in text:  # Most text has no path and no module's name.
            return text
        return self._pattern.sub(lambda match: self._names[match[0]], text)


def _spellings(path: str) -> list[str]:
    """Returns a path as it is, and as it is escaped in a stable form, where a dataclass has JSON within JSON."""
    escaped = json.dumps(path)[1:-1]
    return [path, escaped, json.dumps(escaped)[1:-1]]


def suite_fingerprint(space: Space, own_rules: Sequence[Rule], locations: Locations) -> str:
    """Returns a hash of a suite's values, of its own functions and all that they can reach, and of cclsweep's rules."""
    axes = sorted(fingerprint([axis.names, _listed_values(axis, locations)]) for axis in space.axes)
    formulas = [axis.formula for axis in space.axes if axis.formula]
    conditions = [condition for rule in own_rules for condition in rule.conditions]
    declared = [formula.declared for formula in formulas + conditions]
    behaviour = describe([formulas, own_rules], declared, locations.removed_from)
    return fingerprint([_own_code_hash(), axes, behaviour])


def _listed_values(axis: Axis, locations: Locations) -> list[str]:
    if isinstance(axis.listed, range):
        return [repr(axis.listed)]
    # Their order changes no vector, and that of `list(a_set)` differs from one process to the next.
    return sorted(locations.removed_from(encode(list(row))) for row in axis.listed)


@cache
def _own_code_hash() -> str:
    """Returns a hash of the built-in rules and helpers, which decide marks too."""
    package = Path(PACKAGE)
    files = [package / "suite.py"]
    for folder in _FOLDERS_THAT_MARK:
        files += (package / folder).glob("*.py")
    return blake2b(b"".join(file.read_bytes() for file in sorted(files))).hexdigest()


def digest_of(paths: Iterable[str | Path]) -> str:
    """Returns a hash of some files' names and contents, which does not depend on where the project lies.

    A file that is missing, or cannot be read, counts as different from any that can, even an empty one.
    """
    root = current().root

    def order(file: Path) -> tuple[str, bool, Path]:
        # Folders only decide the order among files of one name, which is the same in every copy of a project.
        return file.name, root is not None and file.is_relative_to(root), file

    files = sorted({Path(path).absolute() for path in paths}, key=order)
    return fingerprint([(file.name, _content_hash(file)) for file in files])


def _content_hash(file: Path) -> str | None:
    digest = blake2b()
    try:
        if not file.is_file():  # Reading a pipe could wait for ever.
            return None
        with file.open("rb") as stream:
            while chunk := stream.read(_BYTES_READ_AT_ONCE):
                digest.update(chunk)
    except OSError:
        return None
    return digest.hexdigest()


def source_files(module: ModuleType) -> set[Path]:
    """Returns a loaded module's file and its helpers'. Call it while they can be imported."""
    files = helper_files(str(module.__file__))
    files.update(getattr(module, FILES_IMPORTED))  # Some were imported by a name that was worked out.
    return set(map(Path, files))


def helper_files(file: str) -> set[str]:
    """Returns a file and the helpers that it imports, directly or not, even inside a function. None is run."""
    found = {file}
    waiting = [file]
    while waiting:
        new = set(_imported_by(waiting.pop())) - found
        found |= new
        waiting += new
    return found


def _imported_by(file: str) -> Iterator[str]:
    for statement in _statements(syntax_of(file)):
        if isinstance(statement, ast.Import):
            for alias in statement.names:
                yield from _files_along(alias.name, sys.path)
        elif isinstance(statement, ast.ImportFrom):
            folders = sys.path
            if dots := statement.level:
                folders = [str(folder) for folder in Path(file).parents[dots - 1 : dots]]
            for alias in statement.names:  # Each may be a module.
                dotted = f"{statement.module}.{alias.name}" if statement.module else alias.name
                yield from _files_along(dotted, folders)


def _statements(tree: ast.AST) -> Iterator[ast.AST]:
    """Yields every statement in a tree. An import is one, and most of a suite's syntax is expressions."""
    waiting = [tree]  # No recursion, since each `elif` nests one deeper.
    while waiting:
        node = waiting.pop()
        yield node
        for part in ("body", "orelse", "finalbody", "handlers", "cases"):
            waiting += getattr(node, part, ())


def _files_along(dotted: str, folders: Sequence[str]) -> Iterator[str]:
    """Yields the helpers that importing a dotted name from some folders would run."""
    if is_framework(dotted):
        return
    for part in dotted.split("."):
        spec = PathFinder.find_spec(part, list(folders))
        if spec is None:
            return
        if spec.origin:  # A namespace package has none.
            if not is_suite_code(spec.origin):
                return
            if spec.origin.endswith(".py"):
                yield spec.origin
        subfolders = [Path(folder, part).absolute() for folder in folders]
        folders = [str(folder) for folder in subfolders if folder.is_dir()]


@contextmanager
def files_read(written: set[Path] | None = None) -> Iterator[set[Path]]:
    """Yields a set that fills with the absolute paths of the user's files that are opened for reading in the block.

        with files_read() as files:
            vectors = list(expansion)
        digest = digest_of(files)

    A file counts even if it turns out to be missing, since making it may change what the code does. A helper counts if
    `loading` imports it in the block. Blocks may be nested. `written` gets the files that are opened for writing.

    These are left out:

    - the files of Python, of installed packages and of cclsweep, its stores, and /proc, /sys and /dev;
    - a file that the block itself wrote first;
    - what a library reads as it is imported, which happens once in a process, whichever suite comes first;
    - what is read by other threads that were already running.

    It sees what Python opens. It cannot see what a C library or another program reads, a folder being listed, or a
    test of whether a file exists.
    """
    _install_audit_hook()
    recorder = _Recorder(set() if written is None else written)
    _recorders.append(recorder)
    try:
        yield recorder.read
    finally:
        _recorders.remove(recorder)


class _Recorder:
    """The state of one `files_read` block."""

    def __init__(self, written: set[Path]) -> None:
        self.read: set[Path] = set()
        self._written = written
        self._made: set[Path] = set()
        self._other_threads = set(threading.enumerate()) - {threading.current_thread()}
        # The host program may itself be a library's top level, as under `python -m pytest`.
        self._host = _library_being_imported()

    def note(self, file: Path, flags: int) -> None:
        if threading.current_thread() in self._other_threads:
            return
        library = _library_being_imported()
        if library is not None and library is not self._host:
            return
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._written.add(file)
        if flags & (os.O_TRUNC | os.O_EXCL):
            self._made.add(file)
        elif not flags & os.O_WRONLY and file not in self._made:
            self.read.add(file)


_recorders: list[_Recorder] = []


@cache
def _install_audit_hook() -> None:
    """Installs the hook, once. Python has no way to remove one, so it stays, and is idle outside `files_read`."""
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[object, ...]) -> None:
    if event != "open" or not _recorders:
        return
    path, _mode, flags = arguments
    if not isinstance(path, (str, bytes, os.PathLike)) or not isinstance(flags, int):  # It is a file descriptor.
        return
    # What a hook raises, `open` raises. A bad path must fail there in its own way.
    with suppress(OSError, ValueError):
        file = Path(os.fsdecode(path)).absolute()
        if ".." in file.parts:
            file = Path(os.path.realpath(file))
        if file.suffix in (".py", ".pyc") and _opener() in _READERS_OF_SOURCE:
            return
        if _is_users_data(Path(os.path.realpath(file))):
            for recorder in list(_recorders):
                recorder.note(file, flags)


def _is_users_data(file: Path) -> bool:
    # /dev/shm is an ordinary folder, in which a project may lie.
    if file.parts[1:2] in [("proc",), ("sys",), ("dev",)] and not file.is_relative_to("/dev/shm"):
        return False
    # Beside a store lie files whose names start with its own, such as its write-ahead log.
    root = Root(file.parent.parent)
    if str(file).startswith((str(root.vectors), str(root.results))):
        return False
    return is_suite_code(str(file)) and not file.is_dir()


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
