"""Finds suite modules: the user's, the shipped ones, and those that the store remembers."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cclsweep.errors import SweepError, unknown
from cclsweep.store.database import Root
from cclsweep.store.vectors import VectorStore

IMPORTED = "imported"


class Module(NamedTuple):
    name: str
    # None for one that has only saved cases.
    path: Path | None

    @property
    def is_native(self) -> bool:
        """Told from its text, because a tt-metal module may import ttnn and so must be loaded in a child."""
        if self.path is None:
            return True
        source = self.path.read_bytes()
        return not re.search(rb"\bparameters\b", source) or bool(re.search(rb"(?m)^(from|import) cclsweep\b", source))


def shipped_folder() -> Path:
    """In a checkout, even with an editable install, the files that are being edited."""
    package = Path(__file__).resolve().parent.parent
    checkout = package.parent.parent / "sweeps"
    if package.parent.name == "framework" and checkout.is_dir():
        return checkout
    homes = (Path(folder) / "cclsweep_suites" for folder in (str(package.parent), *sys.path))
    return next((home for home in homes if home.is_dir()), checkout)


def _modules_in(folder: Path) -> dict[str, Path | None]:
    files = (path.relative_to(folder) for path in sorted(folder.rglob("*.py")))
    visible = (file for file in files if not any(part.startswith(("_", ".", "conftest")) for part in file.parts))
    return {".".join(file.with_suffix("").parts): (folder / file).resolve() for file in visible}


def known_modules(root: Root, store: VectorStore) -> dict[str, Path | None]:
    """A file in the root's sweeps/ hides a shipped one of the same name."""
    remembered = {suite.module: Path(suite.path) for suite in store.suites() if Path(suite.path).is_file()}
    saved = dict.fromkeys(store.modules_with_saved_cases())
    return dict(sorted((saved | remembered | _declared_modules(root)).items()))


def _declared_modules(root: Root) -> dict[str, Path | None]:
    return _modules_in(shipped_folder()) | _modules_in(root.sweeps)


def find_modules(root: Root, store: VectorStore, names: Sequence[str]) -> list[Module]:
    """Each name is a module's, or the path of a .py file. With no names, all of them."""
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
    return list(dict.fromkeys(modules))


def module_at(root: Root, given: Path) -> Module:
    if not given.is_file():
        raise SweepError(f"there is no file {given}. Check the path, or give a module's name from `sweep list`.")
    path = given.resolve()
    declared = _declared_modules(root)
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
