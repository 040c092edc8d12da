"""Finding suite modules by name, and loading a user's file by its path.

A module's name is looked up in these places, of which the first wins:

1. the root's sweeps/, where sweeps/a/b.py is named `a.b`;
2. the shipped modules;
3. the vector store, which remembers the files that were once given by path, and the modules of saved cases;
4. tt-metal's own sweeps, under TT_METAL_HOME.

`loading` runs a file for the length of a block, and then leaves no trace of it or of its helpers in the host program.
A helper is any of the user's files that a module imports.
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

# The module that imported cases are saved in, unless another is named.
IMPORTED = "imported"
# In a loaded module, this name lists the user's files that were imported for it.
FILES_IMPORTED = "__cclsweep_files__"

# The wheel installs the repository's sweeps/ under this name.
_SHIPPED_PACKAGE = "cclsweep_suites"
_SWEEP_FRAMEWORK = "tests/sweep_framework"
_TT_METAL_PACKAGES = ("tests", "models", "framework", "sweep_utils", "tt_lib", "tracy")


class Module(NamedTuple):
    """A named group of suites, which a file declares or the store holds."""

    name: str
    # None for one that has only saved cases.
    path: Path | None

    @property
    def is_native(self) -> bool:
        """Whether the runner should try to load it itself, which it cannot do with most of tt-metal's modules.

        It is a guess from the text, and only saves time: a module that turns out to import ttnn goes to a child too.
        """
        if self.path is None:
            return True
        source = self.path.read_bytes()
        if re.search(rb"(?m)^(from|import) cclsweep\b", source):
            return True
        return not re.search(rb"\bparameters\b", source)


def find_modules(root: Root, store: VectorStore, names: Sequence[str]) -> list[Module]:
    """Returns the modules named, or all with no names. Each name is a module's, or the path of a .py file."""
    known = known_modules(root, store)
    if not names:
        return [Module(name, path) for name, path in known.items()]
    by_name: dict[str, Module] = {}
    for name in names:
        module = _module_at(root, Path(name).expanduser()) if name.endswith(".py") else _module_named(name, known)
        first = by_name.setdefault(module.name, module)
        if first != module:
            raise _name_clash(module.name, first.path, module.path)
    return list(by_name.values())


def known_modules(root: Root, store: VectorStore) -> dict[str, Path | None]:
    """Returns the file of each module that is declared or stored, in the order of their names."""
    known: dict[str, Path | None] = dict.fromkeys(store.modules_with_saved_cases())
    for suite in store.suites():
        if Path(suite.path).is_file():
            known[suite.module] = Path(suite.path)
    known.update(declared_modules(root))
    return dict(sorted(known.items()))


def declared_modules(root: Root) -> dict[str, Path]:
    """Returns the modules that are shipped or lie in the root's sweeps/, which hide shipped ones of the same name."""
    return _modules_in(shipped_folder()) | _modules_in(root.sweeps)


def shipped_folder() -> Path:
    """Returns the folder of the shipped modules. In a checkout, that is the files that are being edited."""
    package_home = Path(__file__).resolve().parents[2]
    in_checkout = package_home.parent / "sweeps"
    if package_home.name == "framework" and in_checkout.is_dir():
        return in_checkout
    for folder in [str(package_home), *sys.path]:
        installed = Path(folder, _SHIPPED_PACKAGE)
        if installed.is_dir():
            return installed
    return in_checkout


def _module_named(name: str, known: dict[str, Path | None]) -> Module:
    if name in known:
        return Module(name, known[name])
    if home := os.environ.get("TT_METAL_HOME"):
        path = Path(home, _SWEEP_FRAMEWORK, "sweeps", name.replace(".", "/") + ".py")
        if path.is_file():
            return Module(name, path.resolve())
    raise SweepError(unknown("module", name, known) + " Or give the path of a .py file.")


def _module_at(root: Root, given: Path) -> Module:
    """Returns the module in a file, under the name that it has in sweeps/ or in tt-metal, or else its stem."""
    if not given.is_file():
        raise SweepError(f"there is no file {given}. Check the path, or give a module's name from `sweep list`.")
    path = given.resolve()
    declared = declared_modules(root)
    for name, declared_path in declared.items():
        if declared_path == path:
            return Module(name, path)
    shipped = shipped_folder() / path.name
    if path.parent.name == _SHIPPED_PACKAGE and declared.get(path.stem) == shipped.resolve():
        # An editable install has a copy of the checkout's modules, which `pytest --pyargs` finds.
        return Module(path.stem, shipped.resolve())
    for folder in path.parents:
        if folder.parts[-2:] == ("sweep_framework", "sweeps"):
            return Module(_dotted_name(path, folder), path)
    if path.stem in declared:  # The name is taken.
        return Module(f"{path.parent.name}.{path.stem}", path)
    return Module(path.stem, path)


def _modules_in(folder: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for file in _module_files(folder, ()):
        name = _dotted_name(file, folder)
        first = found.setdefault(name, file.resolve())
        if first != file.resolve():
            raise _name_clash(name, first, file)
    return found


def _module_files(folder: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    """Yields the modules under a folder. Unlike rglob, it enters linked folders, and reports one it cannot read."""
    if not folder.is_dir() or folder.resolve() in ancestors:  # A link may lead back up.
        return
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise SweepError(f"cannot look for modules in {folder}: {error.strerror}. Check its permissions.") from None
    for entry in entries:
        if entry.name.startswith(("_", ".", "conftest")):
            continue
        if entry.is_dir():
            yield from _module_files(entry, (*ancestors, folder.resolve()))
        elif entry.suffix == ".py":
            yield entry


def _dotted_name(file: Path, folder: Path) -> str:
    return ".".join(file.relative_to(folder).with_suffix("").parts)


def _name_clash(name: str, first: Path | None, second: Path | None) -> SweepError:
    return SweepError(f"{first} and {second} would both be the module '{name}'. Rename one, or put both under sweeps/.")


@contextmanager
def loading(path: Path, *, in_worker: bool = False) -> Iterator[ModuleType]:
    """Yields a file's module, whose helpers can be imported until the block ends, and are then forgotten.

    So two roots may have helpers of one name, and an edited helper is read again. Whatever the file raises is a
    SweepError with its line; outside a worker, importing ttnn is an ImportsTtnn.
    """
    finder = _SourceFinder()
    module = ModuleType(f"cclsweep_module_{fingerprint(str(path))}")
    module.__file__ = str(path)
    setattr(module, SUITES_MADE, [])
    setattr(module, FILES_IMPORTED, finder.files)
    with ExitStack() as stack:
        stack.enter_context(helpers_importable(path))
        stack.callback(_forget_users_modules, set(sys.modules))
        sys.meta_path.insert(_place_for_finder(), finder)
        stack.callback(sys.meta_path.remove, finder)
        sys.modules[module.__name__] = module
        with nullcontext() if in_worker else guarded():
            _execute(path, module)
        yield module


@contextmanager
def helpers_importable(path: Path) -> Iterator[None]:
    """Puts the folders of a file's helpers on sys.path for a block. Changes made to it within are undone too."""
    search_path = list(sys.path)
    cached_folders = set(sys.path_importer_cache)
    for checkout in tt_metal_checkouts(path):
        folders = [str(checkout), str(checkout / _SWEEP_FRAMEWORK)]
        sys.path[:0] = [folder for folder in folders if folder not in sys.path]

    # The file's own folder goes at the end, so that a suite named like a library hides nothing. The shipped folder is
    # there so that a copy of a shipped module finds its helpers. It goes last of all, even if an enclosing block has
    # added it already, since it must not hide this file's own helpers.
    shipped = shipped_folder()
    sys.path[:] = [folder for folder in sys.path if folder != str(shipped)]
    if path.parent != shipped:
        sys.path.append(str(path.parent))
    sys.path.append(str(shipped))
    try:
        yield
    finally:
        sys.path[:] = search_path
        for folder in set(sys.path_importer_cache) - cached_folders:
            sys.path_importer_cache.pop(folder, None)  # It remembers which files there were.


def tt_metal_checkouts(path: Path) -> Iterator[Path]:
    """Yields the tt-metal checkouts that a file may import from, the least preferred first."""
    if home := os.environ.get("TT_METAL_HOME"):
        yield Path(home).resolve()
    for folder in reversed(path.parents):
        if (folder / _SWEEP_FRAMEWORK).is_dir():
            yield folder


def is_framework(name: str) -> bool:
    """Returns whether a module is part of cclsweep or ttnn, which are no helpers even when run from a checkout."""
    return _top_package(name) in ("cclsweep", "ttnn")


def is_suite_code(file: str) -> bool:
    """Returns whether a file is the user's, or is among the shipped modules, even as the wheel installs them."""
    return is_users(file) or f"{os.sep}{_SHIPPED_PACKAGE}{os.sep}" in file


def compiled(source: bytes, file: str) -> CodeType:
    """Returns a file's code, with its asserts even under `python -O`."""
    return compile(source, file, "exec", dont_inherit=True, optimize=0)


def import_remedy(error: BaseException) -> str:
    """Returns what to do about a missing module, as a sentence to append, or "" for any other error."""
    if not isinstance(error, ModuleNotFoundError) or not error.name:
        return ""
    package = _top_package(error.name)
    if package in _TT_METAL_PACKAGES:
        return f". '{package}' is part of a tt-metal checkout: set TT_METAL_HOME to one, or keep the module inside it"
    if package == "ttnn":
        return ". Install ttnn, which has wheels for Python 3.10 and 3.12"
    return f". Install '{package}' where cclsweep is installed, or put it beside the module"


def _execute(path: Path, module: ModuleType) -> None:
    try:
        exec(compiled(path.read_bytes(), str(path)), vars(module))
    except (KeyboardInterrupt, InternalError):
        raise
    except BaseException as error:  # pytest.importorskip and sys.exit raise no Exception.
        raise SweepError(f"cannot load {path.name}: {located(error, str(path))}{import_remedy(error)}") from error


class _SourceLoader(SourceFileLoader):
    """Always reads the source. A .pyc can miss an edit made within the same second, and would litter."""

    def get_code(self, fullname: str) -> CodeType:
        return compiled(Path(self.path).read_bytes(), self.path)


class _SourceFinder(MetaPathFinder):
    """Finds what Python would, has the user's files loaded from their source, and lists them."""

    def __init__(self) -> None:
        self.files: list[str] = []

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec is None or spec.origin is None or type(spec.loader) is not SourceFileLoader or is_framework(name):
            return spec
        if is_users(spec.origin):
            self.files.append(spec.origin)
        # Under `python -O`, a library's checks would lose their asserts too.
        if is_users(spec.origin) or sys.flags.optimize:
            spec.loader = _SourceLoader(name, spec.origin)
        return spec


def _place_for_finder() -> int:
    """Returns the place after the built-in modules' finders, and before that of any enclosing `loading`."""
    finders: Sequence[object] = sys.meta_path
    for place, finder in enumerate(finders):
        if finder is PathFinder or isinstance(finder, _SourceFinder):
            return place
    return len(finders)


def _forget_users_modules(imported_before: set[str]) -> None:
    new_files = {name: _file_of(module) for name, module in list(sys.modules.items()) if name not in imported_before}
    # A package with compiled parts cannot be imported twice.
    extensions = tuple(EXTENSION_SUFFIXES)
    must_stay = {_top_package(name) for name, file in new_files.items() if file.endswith(extensions)}
    for name, file in new_files.items():
        if not file or not is_users(file) or is_framework(name) or _top_package(name) in must_stay:
            continue
        module = sys.modules.pop(name, None)
        # A package that stays must lose its attribute too, or `from package import child` would find the old one.
        package, _, child = name.rpartition(".")
        if package in imported_before and getattr(sys.modules.get(package), child, None) is module:
            with suppress(AttributeError):
                delattr(sys.modules[package], child)


def _file_of(module: object) -> str:
    """Returns a module's file, a namespace package's folder, or "". A lazy module would act on an attribute read."""
    if not isinstance(module, ModuleType):
        return ""
    file = vars(module).get("__file__")
    if isinstance(file, str):
        return file if os.path.isabs(file) else ""  # noqa: PTH117 - torch.ops claims a bare "_ops.py"
    with suppress(KeyError, TypeError):
        folders = iter(vars(module)["__path__"])
        return str(next(folders, ""))
    return ""


def _top_package(name: str) -> str:
    return name.partition(".")[0]
