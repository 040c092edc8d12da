"""This module gives a project its registry: the built-ins, then installed packages, then the root's sweepconf.py."""

import inspect
import socket
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from hashlib import blake2b
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from cclsweep.cases.op import Op
from cclsweep.cases.registry import Registry, built_in, current, using
from cclsweep.errors import InternalError, SweepError
from cclsweep.loading.modules import FILES_IMPORTED, loading
from cclsweep.loading.staleness import helper_files
from cclsweep.machines.machine import Machine
from cclsweep.space.formula import is_ours, is_users, located
from cclsweep.space.values import encode

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

CONFIGURATION, GROUP = "sweepconf.py", "cclsweep"
Extension = TypeVar("Extension", Op, Machine)


@dataclass
class _Load:
    """A load is the reading of one sweepconf.py or entry point, which is the only time that `register` works."""

    registry: Registry
    ops: list[Op] = field(default_factory=list)
    # These are the lines that called `register` as an installed module was imported.
    installed_callers: list[str] = field(default_factory=list)


_load: ContextVar[_Load | None] = ContextVar("cclsweep_load", default=None)


def register(extension: Extension) -> Extension:
    """Adds an `Op` or a `Machine` to the project, and returns it. Call it from sweepconf.py, or from an entry point.

        # sweepconf.py
        from cclsweep import Machine, register

        register(Machine("lab", board="p150", grid=[[0, 1], [2, 3]], links_per_cable=4))

    Anywhere else it raises SweepError, since the processes that run vectors read only those two.
    """
    frame = sys._getframe(1)
    while frame.f_code.co_name != "<module>" and frame.f_back:
        frame = frame.f_back
    place, load = f"{frame.f_code.co_filename}:{frame.f_lineno}", _load.get()
    key = (type(extension).__name__, str(getattr(extension, "name", "")))
    if load is None:
        # A suite may import sweepconf.py or one of its helpers, which runs the same line again.
        if current().places.get(key) == place:
            return extension
        raise SweepError(
            f"register() was called outside {CONFIGURATION}, where the workers that run vectors would never see it. "
            f"Move it to {CONFIGURATION} in the project's root, or to an entry point in the group '{GROUP}'"
        )
    load.registry.add(extension)
    load.registry.places[key] = place
    load.ops += [extension] if isinstance(extension, Op) else []
    load.installed_callers += [] if is_users(frame.f_code.co_filename) else [place]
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
            _configure(registry, folder / CONFIGURATION, stack)
        yield stack.enter_context(using(registry))


def _configure(registry: Registry, path: Path, stack: ExitStack) -> None:
    """Adds what sweepconf.py registers. Its helpers can be imported until the stack is closed."""
    registry.root, host = path.parent, socket.gethostname()
    if not (path.exists() or path.is_symlink()):
        registry.missing_op_hint = (
            f"If it is one of your own, {path} is missing on {host}: "
            "put it, or the package with the op's entry point, on every machine."
        )
        return
    registry.missing_op_hint = f"If it is one of your own, {path} on {host} does not register it."
    with _accepting(registry) as load:
        module = stack.enter_context(loading(path))
    for place in load.installed_callers:
        if not place.startswith(str(path)):
            raise SweepError(
                f"{place}: an installed module calls register() as it is imported, which happens only once in a "
                f"process. Make it an entry point in the group '{GROUP}', or call register() from {CONFIGURATION}"
            )
    _record_code(load, [*helper_files(str(path)), *getattr(module, FILES_IMPORTED)], vars(module))


@cache
def _installed() -> Registry:
    """Returns the built-ins and what installed packages add. A package is imported once, so this is read once."""
    from importlib.metadata import entry_points  # it is slow to import, and `sweep --help` has no use for it

    registry = built_in().copy()
    for entry in sorted(entry_points(group=GROUP), key=lambda entry: (entry.name, entry.value)):
        before = set(sys.modules)
        with _accepting(registry) as load:
            try:
                _register_entry(entry)
            except (KeyboardInterrupt, InternalError):
                raise
            except BaseException as error:
                package = f" of the package {entry.dist.name}" if entry.dist else ""
                raise SweepError(
                    f"cannot load the entry point '{entry.name} = {entry.value}'{package}: {_raised_at(error)}. "
                    "Mend it, or uninstall that package"
                ) from error
        _record_code(load, _files_behind(entry, before), {})
    return registry


def _register_entry(entry: "EntryPoint") -> None:
    """An entry point names a module or a function that calls `register`, or an Op or a Machine, or a list of them."""
    known = set(current().places)
    found = entry.load()
    if callable(found):
        found = found()
    for each in (
        [] if found is None or inspect.ismodule(found) else found if isinstance(found, (list, tuple)) else [found]
    ):
        if not any(each is other for other in (*current().ops.values(), *current().machines.values())):
            register(each)
    if set(current().places) == known:
        raise SweepError("it registers nothing")


def _raised_at(error: BaseException) -> str:
    """Returns an error with its file and line, even in an installed package, which `located` takes for a library."""
    frames = traceback.extract_tb(error.__traceback__)
    places = [
        f"{each.filename}:{each.lineno}"
        for each in frames
        if not is_ours(each.filename) and "importlib" not in each.filename
    ]
    return located(error, places[-1] if places else "")


def _files_behind(entry: "EntryPoint", imported_before: set[str]) -> list[str]:
    """Returns the files of the entry point's package, and of the helpers that it imported from the same folder."""
    top = sys.modules[entry.module.partition(".")[0]]
    folders = [Path(each) for each in getattr(top, "__path__", ())]
    files = [str(file) for folder in folders for file in sorted(folder.rglob("*.py"))]
    home = folders[0].parent if folders else Path(top.__file__ or "").parent
    fresh = (
        getattr(sys.modules[name], "__dict__", {}).get("__file__")
        for name in sorted(set(sys.modules) - imported_before)
    )
    return [*files, *(file for file in (top.__file__, *fresh) if isinstance(file, str) and Path(file).parent == home)]


@contextmanager
def _accepting(registry: Registry) -> Iterator[_Load]:
    token = _load.set(load := _Load(registry))
    try:
        with using(registry):
            yield load
    finally:
        _load.reset(token)


def _record_code(load: _Load, files: list[str], constants: dict[str, object]) -> None:
    """Hashes what each new op was made from. No path goes in, so that two hosts with the same files agree."""
    values = []
    for name, value in constants.items():
        # A constant may come from outside the files, as from the environment.
        if not name.startswith("_") and isinstance(value, (int, float, str, tuple, list, dict)):
            with suppress(SweepError):
                values.append(name + encode(value).replace(str(load.registry.root), ""))
    for op in load.ops:
        functions: Iterable[Callable[..., object]] = (each.function for each in op._callbacks())
        homes = (each.__code__.co_filename for each in functions if inspect.isfunction(each))
        paths = {Path(file).resolve() for file in (*files, *homes)}
        contents = sorted(
            blake2b(path.read_bytes()).hexdigest() for path in paths if path.is_file() and not is_ours(str(path))
        )
        defaults = [repr(load.registry.defaults[name]) for name in op.own_fields]
        load.registry.code_hashes[op.name] = blake2b(repr((contents, values, defaults)).encode()).hexdigest()
