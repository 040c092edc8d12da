"""This module finds suite modules: the user's, the shipped ones, and those that the store remembers."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from cclsweep.errors import SweepError, unknown
from cclsweep.store.database import Root
from cclsweep.store.vectors import VectorStore

IMPORTED = "imported"


class Module(NamedTuple):
    """A module is a named group of suites, which a file declares or the store holds."""

    name: str
    # None for one that has only saved cases.
    path: Path | None

    @property
    def is_native(self) -> bool:
        """This says whether the runner should try to load it. It is a guess from the text, which saves time only."""
        if self.path is None:
            return True
        source = self.path.read_bytes()
        return not re.search(rb"\bparameters\b", source) or bool(re.search(rb"(?m)^(from|import) cclsweep\b", source))


def shipped_folder() -> Path:
    """Returns the folder of the shipped modules. In a checkout, that is the files that are being edited."""
    package = Path(__file__).resolve().parent.parent
    checkout = package.parent.parent / "sweeps"
    if package.parent.name == "framework" and checkout.is_dir():
        return checkout
    homes = (Path(folder) / "cclsweep_suites" for folder in (str(package.parent), *sys.path))
    return next((home for home in homes if home.is_dir()), checkout)


def _modules_in(folder: Path) -> dict[str, Path | None]:
    found: dict[str, Path | None] = {}
    for file in _visible_files(folder, ()):
        name = ".".join(file.relative_to(folder).with_suffix("").parts)
        if found.setdefault(name, file.resolve()) != file.resolve():
            raise SweepError(_one_name(name, found[name], file))
    return found


def _visible_files(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Yields the .py files under a folder. Unlike rglob, it enters linked folders and skips nothing in silence."""
    if not folder.is_dir() or folder.resolve() in above:
        return
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise SweepError(f"cannot look for modules in {folder}: {error.strerror}. Check its permissions.") from None
    for entry in entries:
        if entry.name.startswith(("_", ".", "conftest")):
            continue
        if entry.is_dir():
            yield from _visible_files(entry, (*above, folder.resolve()))
        elif entry.suffix == ".py":
            yield entry


def _one_name(name: str, first: Path | None, second: Path | None) -> str:
    return f"{first} and {second} would both be the module '{name}'. Rename one, or put both under sweeps/."


def known_modules(root: Root, store: VectorStore) -> dict[str, Path | None]:
    """Returns each module's file by its name. A file in the root's sweeps/ hides a shipped one of the same name."""
    remembered = {suite.module: Path(suite.path) for suite in store.suites() if Path(suite.path).is_file()}
    saved = dict.fromkeys(store.modules_with_saved_cases())
    return dict(sorted((saved | remembered | declared_modules(root)).items()))


def declared_modules(root: Root) -> dict[str, Path | None]:
    """Returns the modules that are shipped or lie in the root's sweeps/."""
    return _modules_in(shipped_folder()) | _modules_in(root.sweeps)


def find_modules(root: Root, store: VectorStore, names: Sequence[str]) -> list[Module]:
    """Returns the modules named, or all with no names. Each name is a module's, or the path of a .py file."""
    known = known_modules(root, store)
    if not names:
        return [Module(*item) for item in known.items()]
    modules = []
    for name in names:
        if name.endswith(".py"):
            modules.append(module_at(root, Path(name)))
        elif name in known:
            modules.append(Module(name, known[name]))
        elif (in_checkout := _in_tt_metal_home(name)) is not None:
            modules.append(Module(name, in_checkout))
        else:
            raise SweepError(unknown("module", name, known) + " Or give the path of a .py file.")
    by_name: dict[str, Module] = {}
    for module in modules:
        if (first := by_name.setdefault(module.name, module)) != module:
            raise SweepError(_one_name(module.name, first.path, module.path))
    return list(by_name.values())


def module_at(root: Root, given: Path) -> Module:
    """Returns the module in a file, under the name that it has in sweeps/ or in tt-metal, or else its stem."""
    if not given.is_file():
        raise SweepError(f"there is no file {given}. Check the path, or give a module's name from `sweep list`.")
    path = given.resolve()
    declared = declared_modules(root)
    for name, known in declared.items():
        if known == path:
            return Module(name, path)
    for folder in path.parents:
        if folder.parts[-2:] == ("sweep_framework", "sweeps"):  # named as tt-metal names it
            return Module(".".join(path.relative_to(folder).with_suffix("").parts), path)
    return Module(f"{path.parent.name}.{path.stem}" if path.stem in declared else path.stem, path)


def _in_tt_metal_home(name: str) -> Path | None:
    home = os.environ.get("TT_METAL_HOME")
    path = Path(home or "", "tests/sweep_framework/sweeps", name.replace(".", "/") + ".py")
    return path.resolve() if home and path.is_file() else None
