"""A suite's fingerprint: one hash of all that decides its vectors and marks. A stored suite with another is stale.

It is made from:

- the module's source, its helpers', and the data files that were read as it loaded (`helper_files`, files_read.py);
- the values that its axes list;
- its dependent axes and rules, with every value that they can reach (reachable.py);
- cclsweep's own rules;
- and its ops, marks.toml and the machine, which declarations.py adds.

Hosts compare fingerprints to tell whether they tested the same thing. So nothing goes in that is peculiar to a host or
a process: no address, no order of a set, and no folder of the project (`Locations`).
"""

import ast
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from hashlib import blake2b
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

from cclsweep.cases.registry import current
from cclsweep.loading.modules import FILES_IMPORTED, is_framework, is_suite_code, shipped_folder, tt_metal_checkouts
from cclsweep.loading.reachable import Description, describe
from cclsweep.space.axis import Axis
from cclsweep.space.expansion import Space
from cclsweep.space.formula import PACKAGE, syntax_of
from cclsweep.space.rules import Rule
from cclsweep.space.values import encode, fingerprint

_FOLDERS_THAT_MARK = ("space", "machines", "cases", "ops", "marks")
_BYTES_READ_AT_ONCE = 1024 * 1024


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
        self._known: dict[str, str] = {}
        self._pattern = re.compile(rf"(?<![\w.-])(?:{choices})(?![\w-])")

    def removed_from(self, text: str) -> str:
        """Returns text with each folder's name in place of its path: "<root>/skip.txt"."""
        if os.sep not in text and "_" not in text:  # Most text has no path and no module's name.
            return text
        if text not in self._known:  # Every suite of a module asks about the same built-in rules.
            self._known[text] = self._pattern.sub(lambda match: self._names[match[0]], text)
        return self._known[text]


def _spellings(path: str) -> list[str]:
    """Returns a path as it is, and as it is escaped in a stable form, where a dataclass has JSON within JSON."""
    escaped = json.dumps(path)[1:-1]
    return [path, escaped, json.dumps(escaped)[1:-1]]


def suite_fingerprint(space: Space, own_rules: Sequence[Rule], locations: Locations) -> Description:
    """Returns a hash of a suite's values, of its own functions and all that they can reach, and of cclsweep's rules."""
    axes = sorted(fingerprint([axis.names, _listed_values(axis, locations)]) for axis in space.axes)
    formulas = [axis.formula for axis in space.axes if axis.formula]
    conditions = [condition for rule in own_rules for condition in rule.conditions]
    declared = [formula.declared for formula in formulas + conditions]
    behaviour = describe([formulas, own_rules], declared, locations.removed_from)
    return behaviour._replace(hash=fingerprint([_own_code_hash(), axes, behaviour.hash]))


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

    A file that is missing, or cannot be read, counts as different from any that can, even an empty one. A folder
    counts by the names in it.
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
        if file.is_dir():
            return fingerprint(sorted(name for name in os.listdir(file) if name != "__pycache__"))  # noqa: PTH208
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
