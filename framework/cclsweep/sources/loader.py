"""Loads a module by its path, so that no package named `sweeps` is needed."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from cclsweep.errors import SweepError
from cclsweep.sources.catalog import shipped_folder
from cclsweep.space.formula import located
from cclsweep.space.values import fingerprint

_TT_METAL_PACKAGES = ("tests", "models", "framework", "sweep_utils", "tt_lib", "tracy")


def load(path: Path) -> ModuleType:
    """Always from the source: a cached .pyc can miss an edit made within the same second, and would litter."""
    module = ModuleType(f"cclsweep_module_{fingerprint(str(path))}")
    module.__file__ = str(path)
    _extend_import_path(path)
    sys.modules[module.__name__] = module
    writing, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise SweepError(f"cannot load {path.name}: {located(error)}{import_remedy(error)}") from error
    finally:
        sys.dont_write_bytecode = writing
    return module


def _extend_import_path(path: Path) -> None:
    for checkout in _checkouts(path):
        sys.path[:0] = [
            str(each) for each in (checkout, checkout / "tests/sweep_framework") if str(each) not in sys.path
        ]
    # Last, so that a suite named like a library hides nothing. A copy of a shipped module finds its helpers too.
    sys.path += [
        str(folder) for folder in dict.fromkeys((path.parent, shipped_folder())) if str(folder) not in sys.path
    ]


def _checkouts(path: Path) -> Iterator[Path]:
    """The least preferred first."""
    if home := os.environ.get("TT_METAL_HOME"):
        yield Path(home).resolve()
    yield from (folder for folder in reversed(path.parents) if (folder / "tests/sweep_framework").is_dir())


def import_remedy(error: BaseException) -> str:
    if not isinstance(error, ModuleNotFoundError) or not error.name:
        return ""
    package = error.name.partition(".")[0]
    if package in _TT_METAL_PACKAGES:
        return f". '{package}' is part of a tt-metal checkout: set TT_METAL_HOME to one, or keep the module inside it"
    if package == "ttnn":
        return ". Install ttnn, which has wheels for Python 3.10 and 3.12"
    return f". Install '{package}' where cclsweep is installed, or put it beside the module"
