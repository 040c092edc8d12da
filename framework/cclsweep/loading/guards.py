"""These guards keep the user's code from importing ttnn into the runner, and from ending the process unseen."""

import copy
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from cclsweep.errors import SweepError
from cclsweep.space.formula import located

_is_child = False


class ImportsTtnn(SweepError):
    """The user's code tried to import ttnn into the runner. A module is then loaded again, in a child."""


class _Stopped(BaseException):
    """This stops the user's code. It is no Exception, so that `except Exception` around an import lets it by."""


def allow_ttnn() -> None:
    """Declares that this process is a child of the runner, where the user's code may import ttnn."""
    global _is_child
    _is_child = True


class _TtnnHook(MetaPathFinder, Loader):
    """This finds ttnn where Python would, and hands the running of it to a function."""

    def __init__(self, execute: Callable[[Callable[[], None]], None]) -> None:
        self._execute = execute

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "ttnn":
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        real = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if real is None or real.loader is None:
            return real
        spec = copy.copy(real)
        spec.loader, spec.loader_state = self, real
        return spec

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        real = module.__spec__.loader_state
        module.__spec__, module.__loader__ = real, real.loader
        self._execute(lambda: real.loader.exec_module(module))


@contextmanager
def around_ttnn_import(execute: Callable[[Callable[[], None]], None]) -> Iterator[None]:
    """Within the block, importing ttnn calls `execute`, whose argument does the import."""
    hook = _TtnnHook(execute)
    sys.meta_path.insert(0, hook)
    try:
        yield
    finally:
        with suppress(ValueError):
            sys.meta_path.remove(hook)


@contextmanager
def guarded() -> Iterator[None]:
    """Raises ImportsTtnn if the block imports ttnn into the runner, and SweepError if it ends the process.

    Each is raised when the block is left, so the user's code cannot catch it and carry on with half its suites.
    """
    stops: list[tuple[type[SweepError], _Stopped]] = []
    own_pid, endings = os.getpid(), {name: getattr(os, name) for name in ("_exit", "abort")}
    is_active, folder = True, Path.cwd()

    def stop(kind: type[SweepError], why: str) -> NoReturn:
        stops.append((kind, _Stopped(why)))
        raise stops[-1][1]

    def ending(name: str) -> Callable[..., object]:
        def end(*status: int) -> object:
            if is_active and os.getpid() == own_pid:
                stop(SweepError, f"os.{name}() would end the process. Raise an error, or mark the vectors")
            return endings[name](*status)  # in a fork, or kept by `from os import _exit` and called later

        return end

    def refuse_ttnn(do_import: Callable[[], None]) -> None:
        if not _is_child:
            stop(ImportsTtnn, "it imports ttnn, which only a worker may do. Import it in the function that uses it")
        do_import()

    # The host program may have ttnn already, set up for other devices than the target's.
    hidden = {} if _is_child else {name: sys.modules.pop(name) for name in list(sys.modules) if _is_ttnn(name)}
    vars(os).update({name: ending(name) for name in endings})
    try:
        with around_ttnn_import(refuse_ttnn):
            yield
    except (Exception, _Stopped):
        if not stops:
            raise
    finally:
        is_active = False
        vars(os).update(endings)
        sys.modules.update(hidden)
        os.chdir(folder)  # the root may be a relative path
    for kind, error in stops:
        raise kind(located(error).replace(f"{_Stopped.__name__}: ", ""))


def _is_ttnn(name: str) -> bool:
    return name.partition(".")[0] == "ttnn"
