"""This module sums up all that decides a suite's vectors and marks, so that any change makes the suite stale."""

import ast
import dataclasses
import enum
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from hashlib import blake2b
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType

from cclsweep.loading.modules import FILES_IMPORTED, is_framework
from cclsweep.space.expansion import Space
from cclsweep.space.formula import PACKAGE, is_ours, is_users, syntax_of
from cclsweep.space.rules import Rule
from cclsweep.space.values import encode, fingerprint

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, enum.Enum, Path)
_MAX_DEPTH = 40
_FOLDERS_THAT_MARK = ("space", "machines", "cases", "ops", "marks")


def suite_fingerprint(space: Space, own_rules: Sequence[Rule], context: object) -> str:
    """Returns a hash of a suite's values, of what its functions read, of cclsweep's rules and of `context`."""
    listed = [repr(axis.listed) if isinstance(axis.listed, range) else encode(axis.listed) for axis in space.axes]
    formulas = [axis.formula for axis in space.axes if axis.formula]
    conditions = [condition for rule in own_rules for condition in rule.conditions]
    packages = {_package_of(each.declared) for each in (*formulas, *conditions)}
    reading = _Reading(packages - sys.stdlib_module_names - {"cclsweep"})
    behaviour = reading.describe([formulas, own_rules])
    notes = [repr(rule.note(True)) for rule in space.rules]
    return fingerprint([context, _own_code_hash(), space.names, listed, notes, behaviour])


def source_hash(module: ModuleType) -> str:
    """Returns a hash of a loaded module's source and its helpers'. Call it while they can be imported."""
    files = sorted({*helper_files(str(module.__file__)), *getattr(module, FILES_IMPORTED)})
    return blake2b(b"\0".join(Path(file).read_bytes() for file in files)).hexdigest()


def helper_files(file: str) -> set[str]:
    """Returns a file and the user's files that it imports, directly or not, even inside a function. None is run."""
    found, waiting = {file}, [file]
    while waiting:
        fresh = set(_imported_by(waiting.pop())) - found
        found |= fresh
        waiting += fresh
    return found


def _imported_by(file: str) -> Iterator[str]:
    for node in _statements(syntax_of(file)):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _files_along(alias.name, sys.path)
        elif isinstance(node, ast.ImportFrom):
            folders = [str(each) for each in Path(file).parents[node.level - 1 : node.level]]
            for alias in node.names:
                dotted = f"{node.module or ''}.{alias.name}".strip(".")
                yield from _files_along(dotted, folders if node.level else sys.path)


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """Yields a node and every statement under it. An import is one, and most of a suite's syntax is expressions."""
    waiting = [node]  # no recursion, since each `elif` nests one deeper
    while waiting:
        yield (node := waiting.pop())
        for part in ("body", "orelse", "finalbody", "handlers", "cases"):
            waiting += getattr(node, part, ())


def _files_along(dotted: str, folders: Sequence[str]) -> Iterator[str]:
    """Yields the user's files that importing a dotted name would run."""
    for part in () if is_framework(dotted) else dotted.split("."):
        spec = PathFinder.find_spec(part, list(folders))
        if spec is None or (spec.origin and not is_users(spec.origin)):
            return
        if spec.origin and spec.origin.endswith(".py"):
            yield spec.origin
        folders = [inner for folder in folders if Path(inner := f"{folder or '.'}{os.sep}{part}").is_dir()]


@cache
def _own_code_hash() -> str:
    """Returns a hash of the built-in rules and helpers, which decide marks too."""
    package = Path(PACKAGE)
    files = [file for folder in _FOLDERS_THAT_MARK for file in (package / folder).glob("*.py")]
    return blake2b(b"".join(file.read_bytes() for file in sorted([*files, package / "suite.py"]))).hexdigest()


def _package_of(value: object) -> str:
    return str(getattr(value, "__module__", None)).partition(".")[0]


class _Reading:
    """This describes functions by their code and the values that they can reach.

    The source is not enough: a rule may hold what was read from a data file or the environment, or come from an
    installed package. It follows the user's files and `packages`, and takes any other library by its name.
    """

    def __init__(self, packages: set[str]) -> None:
        self._packages = packages
        # Each object is kept, so that its id is not given to another.
        self._seen: dict[int, tuple[object, str]] = {}

    def describe(self, value: object, depth: int = 0) -> str:
        if isinstance(value, _PLAIN):
            return repr(value)
        if id(value) not in self._seen and depth < _MAX_DEPTH:
            self._seen[id(value)] = (value, "itself")
            parts = [self.describe(part, depth + 1) for part in self._parts(value)]
            ordered = sorted(parts) if isinstance(value, (set, frozenset, dict)) else parts
            self._seen[id(value)] = (value, fingerprint([type(value).__name__, ordered]))
        return self._seen.get(id(value), (value, "deep"))[1]

    def _parts(self, value: object) -> Iterable[object]:
        if isinstance(value, (list, tuple, set, frozenset)):
            return value
        if isinstance(value, dict):
            return list(value.items())
        if isinstance(value, FunctionType):
            return self._function_parts(value)
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names, value.co_varnames
        if isinstance(value, partial):
            return value.func, value.args, value.keywords
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, re.Pattern):
            return value.pattern, value.flags
        return self._object_parts(value)

    def _object_parts(self, value: object) -> Iterable[object]:
        if isinstance(value, ModuleType):
            return [value.__name__]
        if isinstance(value, type):
            own = vars(value).items() if self._follows(value) else ()
            return value.__qualname__, {name: part for name, part in own if name == "__call__" or name[:2] != "__"}
        if dataclasses.is_dataclass(value):
            return type(value), [getattr(value, field.name, None) for field in dataclasses.fields(value)]
        if _package_of(type(value)) == "numpy" and hasattr(value, "tolist"):
            return [value.tolist()]
        names: Mapping[str, object] = getattr(value, "__dict__", {})
        return type(value), names if self._follows(type(value)) else names.get("__wrapped__")

    def _function_parts(self, function: FunctionType) -> Iterator[object]:
        code = function.__code__
        yield function.__qualname__
        is_followed = is_users(code.co_filename) or self._follows(function)
        if is_followed or is_ours(code.co_filename):  # ours wrap the user's
            for cell in function.__closure__ or ():
                with suppress(ValueError):  # it is empty
                    yield cell.cell_contents
        if not is_followed:
            return
        yield from (code, function.__defaults__, function.__kwdefaults__)
        names = [name for each in _nested(code) for name in each.co_names]
        for value in [function.__globals__[name] for name in names if name in function.__globals__]:
            yield value
            if isinstance(value, ModuleType) and self._follows_module(value):
                yield [vars(value)[name] for name in names if name in vars(value)]
        if {"environ", "getenv"} & set(names):
            texts = [each for inner in _nested(code) for each in inner.co_consts if isinstance(each, str)]
            yield [value for name, value in sorted(os.environ.items()) if name in texts]

    def _follows(self, value: object) -> bool:
        return self._follows_module(sys.modules.get(str(getattr(value, "__module__", ""))))

    def _follows_module(self, module: ModuleType | None) -> bool:
        if module is None or is_framework(module.__name__):
            return False
        return module.__name__.partition(".")[0] in self._packages or is_users(vars(module).get("__file__") or "<")


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
