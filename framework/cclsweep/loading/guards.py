"""Two things that the user's code may not do in the runner: import ttnn, and end the process with a code of its choice.

Importing ttnn may open devices, which only a child may hold. `os._exit(0)` would end a command as a pass. Inside
`guarded()`, either one stops the user's code, and becomes an error that has its file and line.
"""

import copy
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from cclsweep.errors import SweepError
from cclsweep.space.formula import located

# It is called in place of an import, with a function that does the import.
ImportWrapper = Callable[[Callable[[], None]], None]


class ImportsTtnn(SweepError):
    """The user's code tried to import ttnn into the runner. A module is then loaded again, in a child."""


class _Stopped(BaseException):
    """Stops the user's code. It is no Exception, so that `except Exception` around an import lets it by."""

    def __init__(self, kind: type[SweepError], why: str) -> None:
        super().__init__(why)
        self._kind = kind

    def as_error(self) -> SweepError:
        return self._kind(located(self).replace(f"{_Stopped.__name__}: ", ""))


@dataclass(eq=False)
class _Guard:
    """One `guarded` block, and the first thing that it stopped."""

    pid: int
    stopped: _Stopped | None = None


_guards: list[_Guard] = []
_may_import_ttnn = False
_real_exit = os._exit


def allow_ttnn() -> None:
    """Declares that this process is a child of the runner, where the user's code may import ttnn."""
    global _may_import_ttnn
    _may_import_ttnn = True


@contextmanager
def guarded() -> Iterator[None]:
    """Raises ImportsTtnn if the block imports ttnn into the runner, and SweepError if it calls `os._exit`.

    Each is raised when the block is left, so the user's code cannot catch it and carry on with half its suites.
    """
    guard = _Guard(os.getpid())
    folder = Path.cwd()
    try:
        with _refusing_exit(guard), _refusing_ttnn(guard):
            yield
    except (Exception, _Stopped):
        if guard.stopped is None:
            raise
    finally:
        os.chdir(folder)  # The user's code may have moved, and the root may be a relative path.
    if guard.stopped is not None:
        raise guard.stopped.as_error()


def _stop(guards: Sequence[_Guard], kind: type[SweepError], why: str) -> NoReturn:
    stopped = _Stopped(kind, why)
    for guard in guards:
        guard.stopped = guard.stopped or stopped
    raise stopped


@contextmanager
def _refusing_exit(guard: _Guard) -> Iterator[None]:
    # Replacing `os._exit` is the only way to see it: it raises no exception and no audit event, and runs no exit
    # handler. Loading in a child would cost each command a second interpreter, and would not be enough, since the
    # runner itself calls the ops of sweepconf.py and the rules of a fuzzed suite. `os.abort` and crashes need no guard:
    # a process that dies of a signal is never taken for a pass.
    _guards.append(guard)
    os._exit = _exit_unless_guarded
    try:
        yield
    finally:
        _guards.remove(guard)
        if not _guards:
            os._exit = _real_exit


def _exit_unless_guarded(status: int) -> NoReturn:
    """Stands in for `os._exit`. A fork may still exit, and so may code that kept this function past every guard."""
    guards = [guard for guard in _guards if guard.pid == os.getpid()]
    if guards:
        _stop(guards, SweepError, "os._exit() would end the process. Raise an error, or mark the vectors")
    _real_exit(status)


@contextmanager
def _refusing_ttnn(guard: _Guard) -> Iterator[None]:
    if _may_import_ttnn:
        yield
        return

    def refuse(_do_import: Callable[[], None]) -> None:
        why = "it imports ttnn, which only a worker may do. Import it in the function that uses it"
        _stop([guard], ImportsTtnn, why)

    # The host program may have ttnn already, set up for other devices than the target's.
    names = [name for name in list(sys.modules) if name.partition(".")[0] == "ttnn"]
    hidden = {name: sys.modules.pop(name) for name in names}
    try:
        with around_ttnn_import(refuse):
            yield
    finally:
        sys.modules.update(hidden)


@contextmanager
def around_ttnn_import(wrapper: ImportWrapper) -> Iterator[None]:
    """Within the block, importing ttnn calls `wrapper`, whose argument does the import."""
    hook = _TtnnHook(wrapper)
    sys.meta_path.insert(0, hook)
    try:
        yield
    finally:
        with suppress(ValueError):  # The user's code may have replaced the list.
            sys.meta_path.remove(hook)


class _TtnnHook(MetaPathFinder, Loader):
    """Finds ttnn where Python would, and steps in only when it is run. So code may still ask if it is installed."""

    def __init__(self, wrapper: ImportWrapper) -> None:
        self._wrapper = wrapper

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "ttnn":
            return None
        later_finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        for finder in later_finders:
            real_spec = finder.find_spec(name, path, target)
            if real_spec is not None:
                return self._with_this_loader(real_spec)
        return None

    def _with_this_loader(self, real_spec: ModuleSpec) -> ModuleSpec:
        if real_spec.loader is None:  # A bare folder named ttnn has no code to run.
            return real_spec
        spec = copy.copy(real_spec)
        spec.loader = self
        spec.loader_state = real_spec
        return spec

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        real_spec = module.__spec__.loader_state
        module.__spec__ = real_spec
        module.__loader__ = real_spec.loader
        self._wrapper(lambda: real_spec.loader.exec_module(module))
