"""A project's own ops and machines, and how they get into its registry.

A registry is built in three layers: what is shipped, then the entry points of installed packages, and then the root's
sweepconf.py. The last two add to it by calling `register`. Every process builds its own, in `extended`, so nothing but
a name has to be sent to a worker.

Each op that is added gets a hash of the code behind it. It is part of the fingerprint of the suites that use the op,
and hosts compare it to see that they have the same op.
"""

import inspect
import socket
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from cclsweep.cases.additions import Addition
from cclsweep.cases.op import Op
from cclsweep.cases.registry import Registry, built_in, current, using
from cclsweep.errors import InternalError, SweepError
from cclsweep.loading.files_read import files_read
from cclsweep.loading.modules import loading
from cclsweep.loading.staleness import Locations, digest_of, source_files
from cclsweep.machines.machine import Machine
from cclsweep.space.formula import is_ours, is_users, located
from cclsweep.space.values import encode, fingerprint

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

CONFIGURATION = "sweepconf.py"
ENTRY_POINT_GROUP = "cclsweep"

Extension = TypeVar("Extension", Op, Addition, Machine)


@dataclass
class _Registration:
    """The reading of one sweepconf.py or entry point, which is the only time that `register` works."""

    registry: Registry
    ops: list[Op] = field(default_factory=list)
    additions: list[Addition] = field(default_factory=list)
    # The lines that called `register` as an installed module was imported.
    installed_callers: list[str] = field(default_factory=list)


class _ConfigurationFiles(NamedTuple):
    """A sweepconf.py with its helpers, and the files that they read as they loaded."""

    sources: set[Path]
    data: set[Path]


_registration: ContextVar[_Registration | None] = ContextVar("cclsweep_registration", default=None)
_configuration_files: WeakKeyDictionary[Registry, _ConfigurationFiles] = WeakKeyDictionary()


def register(extension: Extension) -> Extension:
    """Adds an `Op`, an `Addition` or a `Machine` to the project, and returns it.

        # sweepconf.py
        from cclsweep import Machine, register

        register(Machine("lab", board="p150", grid=[[0, 1], [2, 3]], links_per_cable=4))

    Call it from sweepconf.py, or from an entry point. Anywhere else it raises SweepError, since the processes
    that run vectors read only those two.
    """
    caller = _running_top_level()
    file = caller.f_code.co_filename
    place = f"{file}:{caller.f_lineno}"
    # An op may have several additions, so one is known by its line.
    name = place if isinstance(extension, Addition) else str(getattr(extension, "name", ""))
    key = (type(extension).__name__, name)
    registration = _registration.get()
    if registration is None:
        # A suite may import sweepconf.py or one of its helpers, which runs the same line again.
        if current().places.get(key) == place:
            return extension
        raise SweepError(
            f"register() was called outside {CONFIGURATION}, where the workers that run vectors would never see it. "
            f"Move it to {CONFIGURATION} in the project's root, or to an entry point in the group '{ENTRY_POINT_GROUP}'"
        )
    registration.registry.add(extension)
    registration.registry.places[key] = place
    if isinstance(extension, Op):
        registration.ops.append(extension)
    elif isinstance(extension, Addition):
        registration.additions.append(extension)
        registration.ops += registration.registry.ops_changed_by(extension)
    if not is_users(file):
        registration.installed_callers.append(place)
    return extension


@contextmanager
def extended(root: Path | None) -> Iterator[Registry]:
    """Makes the root's ops and machines known for a block. Every process enters one before its work.

    sweepconf.py is read afresh each time, but for a block inside another of the same root.
    """
    folder = None if root is None else Path(root).resolve()
    if folder and current().root == folder:
        yield current()
        return
    registry = _installed().copy()
    with ExitStack() as stack:
        if folder:
            _configure(registry, folder, stack)
        with using(registry):
            yield registry


def data_behind_shared_helpers(sources: set[Path]) -> set[Path]:
    """Returns the files that were read as sweepconf.py loaded, if it shares a helper with a module's `sources`.

    That helper has run already when the module imports it, so the module's own loading shows nothing of what it read.
    """
    files = _configuration_files.get(current())
    if files is None or files.sources.isdisjoint(sources):
        return set()
    return files.data


def _running_top_level() -> FrameType:
    """Returns the frame of the innermost file whose top level is running, or else the outermost frame."""
    frame = inspect.currentframe()
    assert frame is not None
    while frame.f_code.co_name != "<module>" and frame.f_back:
        frame = frame.f_back
    return frame


@contextmanager
def _registering(registry: Registry) -> Iterator[_Registration]:
    registration = _Registration(registry)
    token = _registration.set(registration)
    try:
        with using(registry):
            yield registration
    finally:
        _registration.reset(token)


def _configure(registry: Registry, root: Path, stack: ExitStack) -> None:
    """Adds what the root's sweepconf.py registers. Its helpers can be imported until the stack is closed."""
    registry.root = root
    path = root / CONFIGURATION
    host = socket.gethostname()
    if not (path.exists() or path.is_symlink()):  # A broken link is reported when it is loaded.
        registry.missing_op_hint = (
            f"If it is one of your own, {path} is missing on {host}: "
            "put it, or the package with the op's entry point, on every machine."
        )
        return
    registry.missing_op_hint = f"If it is one of your own, {path} on {host} does not register it."

    with _registering(registry) as registration:
        with files_read() as data_files:
            module = stack.enter_context(loading(path))
        for place in registration.installed_callers:
            if not place.startswith(str(path)):
                raise SweepError(
                    f"{place}: an installed module calls register() as it is imported, which happens only once in a "
                    f"process. Make it an entry point in the group '{ENTRY_POINT_GROUP}', "
                    f"or call register() from {CONFIGURATION}"
                )
        sources = source_files(module)
        _configuration_files[registry] = _ConfigurationFiles(sources, data_files)
        _hash_ops(registration, sources | data_files, module)


@cache
def _installed() -> Registry:
    """Returns the built-ins and what installed packages add. A package is imported once, so this is read once."""
    from importlib.metadata import entry_points  # It is slow to import, and `sweep --help` has no use for it.

    registry = built_in().copy()
    for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: (entry.name, entry.value)):
        imported_before = set(sys.modules)
        with _registering(registry) as registration:
            try:
                _register_entry(entry, registration)
            except (KeyboardInterrupt, InternalError):
                raise
            except BaseException as error:
                package = f" of the package {entry.dist.name}" if entry.dist else ""
                raise SweepError(
                    f"cannot load the entry point '{entry.name} = {entry.value}'{package}: {_raised_at(error)}. "
                    "Mend it, or uninstall that package"
                ) from error
            _hash_ops(registration, _files_behind(entry, imported_before), None)
    return registry


def _register_entry(entry: "EntryPoint", registration: _Registration) -> None:
    """An entry point names a module or a function that calls `register`, or what that takes, or a list of such."""
    registry = current()
    registered_before = len(registry.places)
    found = entry.load()
    if callable(found):
        found = found()

    if found is None or inspect.ismodule(found):
        extensions = []
    elif isinstance(found, (list, tuple)):
        extensions = list(found)
    else:
        extensions = [found]
    for extension in extensions:
        registered = [*registry.ops.values(), *registration.additions, *registry.machines.values()]
        if not any(extension is other for other in registered):
            register(extension)
    if len(registry.places) == registered_before:
        raise SweepError("it registers nothing")


def _raised_at(error: BaseException) -> str:
    """Returns an error with its file and line, even in an installed package, which `located` takes for a library."""
    place = ""
    for frame in traceback.extract_tb(error.__traceback__):
        if not is_ours(frame.filename) and "importlib" not in frame.filename:
            place = f"{frame.filename}:{frame.lineno}"
    return located(error, place)


def _files_behind(entry: "EntryPoint", imported_before: set[str]) -> list[Path]:
    """Returns the files of the entry point's package, and of the helpers that it imported from the same folder."""
    top_name = entry.module.partition(".")[0]
    top = sys.modules[top_name]
    package_folders = [Path(folder) for folder in getattr(top, "__path__", ())]
    files = [file for folder in package_folders for file in folder.rglob("*.py")]

    home = package_folders[0].parent if package_folders else Path(top.__file__ or "").parent
    for name in {top_name} | (set(sys.modules) - imported_before):
        file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
        if isinstance(file, str) and Path(file).parent == home:
            files.append(Path(file))
    return files


def _hash_ops(registration: _Registration, files: Iterable[Path], configuration: ModuleType | None) -> None:
    """Hashes what each new op was made from. No path goes in, so that two hosts with the same files agree."""
    if not registration.ops:
        return
    registry = registration.registry
    locations = Locations(configuration)
    constants = _constants_of(configuration) if configuration else []
    for op in registration.ops:
        functions = [callback.function for callback in op._callbacks()]
        homes = [Path(function.__code__.co_filename) for function in functions if inspect.isfunction(function)]
        paths = {file.resolve() for file in [*files, *homes]}
        contents = digest_of(path for path in paths if not is_ours(str(path)))
        defaults = [encode(registry.defaults[name]) for name in op.own_fields]
        values = [locations.removed_from(text) for text in constants + defaults]
        # An op that is added to keeps the hash of what it had.
        earlier = [registry.code_hashes[op.name]] if op.name in registry.code_hashes else []
        registry.code_hashes[op.name] = fingerprint([contents, values, *earlier])


def _constants_of(module: ModuleType) -> list[str]:
    """Returns a module's plain values. One may come from outside its files, as from the environment."""
    constants = []
    for name, value in sorted(vars(module).items()):
        if not name.startswith("_") and isinstance(value, (int, float, str, tuple, list, dict)):
            with suppress(SweepError):  # It has no stable form.
                constants.append(f"{name}={encode(value)}")
    return constants
