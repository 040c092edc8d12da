"""This module loads a user's file by its path, and leaves no trace of it or of its helpers in the host program.

This module finds suite modules: the user's, the shipped ones, and those that the store remembers.
"""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from importlib.abc import MetaPathFinder
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import NamedTuple

from cclsweep.errors import InternalError, SweepError, unknown
from cclsweep.loading.guards import guarded
from cclsweep.space.formula import is_users, located
from cclsweep.space.values import fingerprint
from cclsweep.store.database import Root
from cclsweep.store.vectors import VectorStore
from cclsweep.suite import SUITES_MADE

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


_TT_METAL_PACKAGES = ("tests", "models", "framework", "sweep_utils", "tt_lib", "tracy")
# In a loaded module, this name lists the user's files that were imported for it.
FILES_IMPORTED = "__cclsweep_files__"


def load(path: Path) -> ModuleType:
    """Returns a file's module, with sys.path and sys.modules as they were.

    Its functions can then import none of its helpers. Use `loading` where they will be called.
    """
    with loading(path) as module:
        return module


@contextmanager
def loading(path: Path, *, in_worker: bool = False) -> Iterator[ModuleType]:
    """Yields a file's module, whose helpers can be imported until the block ends, and are then forgotten.

    So two roots may have helpers of one name, and an edited helper is read again. Whatever the file raises is a
    SweepError with its line; outside a worker, importing ttnn is an ImportsTtnn.
    """
    module = ModuleType(f"cclsweep_module_{fingerprint(str(path))}")
    finder = _SourceFinder()
    vars(module).update({"__file__": str(path), SUITES_MADE: [], FILES_IMPORTED: finder.files})
    with ExitStack() as stack:
        stack.enter_context(helpers_importable(path))
        stack.callback(_forget_users_modules, set(sys.modules))
        sys.meta_path.insert(_place_of_path_finder(), finder)
        stack.callback(sys.meta_path.remove, finder)
        sys.modules[module.__name__] = module
        with nullcontext() if in_worker else guarded():
            _execute(path, module)
        yield module


def _execute(path: Path, module: ModuleType) -> None:
    try:
        exec(_compiled(str(path)), vars(module))
    except (KeyboardInterrupt, InternalError):
        raise
    except BaseException as error:  # pytest.importorskip and sys.exit raise no Exception
        raise SweepError(f"cannot load {path.name}: {located(error, str(path))}{import_remedy(error)}") from error


def _compiled(file: str) -> CodeType:
    """Returns a file's code, with its asserts even under `python -O`."""
    return compile(Path(file).read_bytes(), file, "exec", dont_inherit=True, optimize=0)


class _SourceLoader(SourceFileLoader):
    """This always reads the source: a .pyc can miss an edit made within the same second, and would litter."""

    def get_code(self, fullname: str) -> CodeType:
        return _compiled(self.path)


class _SourceFinder(MetaPathFinder):
    """This finds what Python would, has the user's files loaded from their source, and lists them."""

    def __init__(self) -> None:
        self.files: list[str] = []

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec and spec.origin and type(spec.loader) is SourceFileLoader and not is_framework(name):
            if is_users(spec.origin):
                self.files.append(spec.origin)
            if is_users(spec.origin) or sys.flags.optimize:
                spec.loader = _SourceLoader(name, spec.origin)
        return spec


def is_framework(name: str) -> bool:
    """Returns whether a module is part of cclsweep or ttnn, which are no helpers even when run from a checkout."""
    return name.partition(".")[0] in ("cclsweep", "ttnn")


def _place_of_path_finder() -> int:
    """Returns the place after the built-in modules' finders, and before that of any enclosing `loading`."""
    places = (i for i, each in enumerate(sys.meta_path) if each is PathFinder or isinstance(each, _SourceFinder))  # type: ignore[comparison-overlap,unused-ignore]
    return next(places, len(sys.meta_path))


def _forget_users_modules(before: set[str]) -> None:
    fresh = {name: _place_of(module) for name, module in list(sys.modules.items()) if name not in before}
    # A package with compiled parts cannot be imported twice.
    compiled = {name.partition(".")[0] for name, place in fresh.items() if place.endswith(tuple(EXTENSION_SUFFIXES))}
    for name, place in fresh.items():
        if place and is_users(place) and not is_framework(name) and name.partition(".")[0] not in compiled:
            module = sys.modules.pop(name, None)
            package, _, last = name.rpartition(".")
            if package in before and getattr(sys.modules.get(package), last, None) is module:
                with suppress(AttributeError):
                    delattr(sys.modules[package], last)  # or `from package import last` would find the old one


def _place_of(module: object) -> str:
    """Returns a module's file, or a namespace package's folder. It reads no attribute, which a lazy module acts on."""
    names = vars(module) if isinstance(module, ModuleType) else {}
    if isinstance(file := names.get("__file__"), str):
        return file if os.path.isabs(file) else ""  # noqa: PTH117 - torch.ops claims a bare "_ops.py"
    with suppress(KeyError, TypeError):
        return str(next(iter(names["__path__"]), ""))
    return ""


@contextmanager
def helpers_importable(path: Path) -> Iterator[None]:
    """Puts the folders of a file's helpers on sys.path for a block. Changes made to it within are undone too."""
    before, cached = list(sys.path), set(sys.path_importer_cache)
    for checkout in _checkouts(path):
        sys.path[:0] = [
            str(each) for each in (checkout, checkout / "tests/sweep_framework") if str(each) not in sys.path
        ]
    # Last, so that a suite named like a library hides nothing. A copy of a shipped module finds its helpers too.
    # An enclosing block may have added the shipped folder, which must not hide this file's own helpers.
    folders = [str(folder) for folder in dict.fromkeys((path.parent, shipped_folder()))]
    sys.path[:] = [*(each for each in sys.path if each != str(shipped_folder())), *folders]
    try:
        yield
    finally:
        sys.path[:] = before
        for folder in set(sys.path_importer_cache) - cached:
            sys.path_importer_cache.pop(folder, None)  # it remembers which files there were


def _checkouts(path: Path) -> Iterator[Path]:
    """Yields the tt-metal checkouts that a file may import from, the least preferred first."""
    if home := os.environ.get("TT_METAL_HOME"):
        yield Path(home).resolve()
    yield from (folder for folder in reversed(path.parents) if (folder / "tests/sweep_framework").is_dir())


def import_remedy(error: BaseException) -> str:
    """Returns what to do about a missing module, as a sentence to append, or "" for any other error."""
    if not isinstance(error, ModuleNotFoundError) or not error.name:
        return ""
    package = error.name.partition(".")[0]
    if package in _TT_METAL_PACKAGES:
        return f". '{package}' is part of a tt-metal checkout: set TT_METAL_HOME to one, or keep the module inside it"
    if package == "ttnn":
        return ". Install ttnn, which has wheels for Python 3.10 and 3.12"
    return f". Install '{package}' where cclsweep is installed, or put it beside the module"
