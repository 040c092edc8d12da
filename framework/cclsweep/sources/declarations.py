"""Turns a module into suites that are ready to store, each with a fingerprint that says when it is stale."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from hashlib import blake2b
from pathlib import Path
from types import ModuleType

from cclsweep.ccl.machines import Machine
from cclsweep.errors import SweepError
from cclsweep.sources import tt_metal
from cclsweep.sources.catalog import Module
from cclsweep.sources.loader import load
from cclsweep.space.space import Space
from cclsweep.space.values import Values, encode, fingerprint
from cclsweep.store.vectors import COLLECTIVE, FUNCTION, TT_METAL
from cclsweep.store.writer import Declared
from cclsweep.suite import Suite

_PACKAGE = Path(__file__).resolve().parent.parent
_LIBRARIES = (sys.prefix, sys.base_prefix, str(_PACKAGE))


def native_suites(module: ModuleType) -> dict[str, Suite]:
    """The suites among a module's globals, alone or in lists."""
    found: dict[str, Suite] = {}
    for value in vars(module).values():
        for suite in value if isinstance(value, (list, tuple)) else [value]:
            if isinstance(suite, Suite) and found.setdefault(suite.name, suite) is not suite:
                raise SweepError(f"two suites are named '{suite.name}'. Rename one")
    return found


def declared_in(module: Module, machine: Machine, warn: Callable[[str], object]) -> list[Declared]:
    if module.path is None:
        return []
    loaded = load(module.path)
    try:
        is_native = module.is_native or not hasattr(loaded, "parameters")
        if is_native:
            suites = native_suites(loaded).items()
            spaces = {name: (FUNCTION if each._run else COLLECTIVE, each._space(machine)) for name, each in suites}
        else:
            spaces = {name: (TT_METAL, space) for name, space in tt_metal.spaces(loaded, warn).items()}
        timeout = tt_metal.timeout(loaded) if not is_native or hasattr(loaded, "TIMEOUT") else None
    except SweepError as error:
        raise SweepError(f"{module.path}: {error}") from None
    code = [str(module.path), _code_hash(loaded)]
    return [
        Declared(module.name, name, machine.name, kind, str(module.path), _fingerprint(space, code), space, timeout)
        for name, (kind, space) in spaces.items()
    ]


def declared_from_cases(module: str, name: str, cases: Sequence[Values], machine: Machine) -> Declared:
    space = Suite(name, cases=cases)._space(machine)
    return Declared(module, name, machine.name, COLLECTIVE, "", _fingerprint(space, []), space, saved_cases=cases)


def _fingerprint(space: Space, code: Sequence[str]) -> str:
    listed = [repr(axis.listed) if isinstance(axis.listed, range) else encode(axis.listed) for axis in space.axes]
    return fingerprint([code, _own_code_hash(), space.names, listed, [rule.reason for rule in space.rules]])


@cache
def _own_code_hash() -> str:
    """The built-in rules and helpers decide marks too."""
    files = [*_PACKAGE.glob("ccl/**/*.py"), *_PACKAGE.glob("space/*.py"), _PACKAGE / "axes.py"]
    return blake2b(b"".join(file.read_bytes() for file in sorted(files))).hexdigest()


def _code_hash(module: ModuleType) -> str:
    """The source of the module and of its own helpers, and their constants, which may come from outside them."""
    digest = blake2b()
    for each in _with_helpers(module, set()):
        digest.update(Path(each.__file__ or "").read_bytes())
        digest.update("".join(_constants(vars(each))).encode())
    return digest.hexdigest()


def _with_helpers(module: ModuleType, seen: set[str]) -> Iterator[ModuleType]:
    seen.add(module.__name__)
    yield module
    for value in list(vars(module).values()):
        home = value if isinstance(value, ModuleType) else sys.modules.get(str(getattr(value, "__module__", "")))
        file = getattr(home, "__file__", None)
        if home and isinstance(file, str) and home.__name__ not in seen and _is_users(file):
            yield from _with_helpers(home, seen)


def _is_users(file: str) -> bool:
    installed = file.startswith(_LIBRARIES) or "site-packages" in file
    return file.endswith(".py") and not installed and Path(file).is_file()


def _constants(names: Mapping[str, object]) -> Iterator[str]:
    for name, value in names.items():
        if not name.startswith("__") and isinstance(value, (int, float, str, tuple, list, set, frozenset, dict)):
            try:
                yield name + encode(value)
            except SweepError:
                continue  # it holds functions or generators, which the source stands for
