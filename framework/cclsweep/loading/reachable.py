"""A hash of some functions, by their code and by every value that they can reach.

A module's source is not enough to tell whether its rules have changed. A rule may hold what was read from the
environment, or come from an installed package. So `describe` walks from each function to its closure, its defaults, the
globals and environment variables that it names, and on through containers and objects. A value's description is the
hash of its type's name and its parts' descriptions.

The walk follows the user's code, and the installed packages that the functions themselves come from. Any other
library's function or class is known by its name alone.

The hash must be the same in every process and on every host. So it never takes an object's `repr`, which may hold an
address; it goes through sets and dicts in an order of its own; and it knows code by its source, since bytecode differs
from one Python to the next.
"""

import dataclasses
import enum
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from hashlib import blake2b
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import NamedTuple

from cclsweep.loading.modules import compiled, is_framework, is_suite_code
from cclsweep.space.formula import is_ours
from cclsweep.space.values import fingerprint

_NUMBERS = (type(None), bool, int, float, complex, range)
_TEXTS = (str, bytes, PurePath)
# Each level takes a few Python frames, and no rule's data is nested nearly so deep.
_MAX_DEPTH = 40
_QUESTIONS_ABOUT_FILES = {"exists", "lexists", "is_file", "isfile", "is_dir", "isdir", "stat", "getsize", "getmtime"}


class Description(NamedTuple):
    """What a walk has found."""

    hash: str
    # Some function that it followed asks whether a file exists, or the like. Nothing can tell when the answer changes.
    asks_about_files: bool


def describe(value: object, functions: Iterable[object], without_paths: Callable[[str], str]) -> Description:
    """Returns a hash of a value and all that it can reach.

    The packages that `functions` come from are followed. `without_paths` is applied to all text and every path.
    """
    packages = {_package_of(function) for function in functions}
    walk = _Walk(packages - sys.stdlib_module_names, without_paths)
    described = walk.describe(value, 0)
    return Description(described, asks_about_files=not walk.names.isdisjoint(_QUESTIONS_ABOUT_FILES))


class _Walk:
    def __init__(self, packages: set[str], without_paths: Callable[[str], str]) -> None:
        self._packages = packages
        self._without_paths = without_paths
        # By id. Each object is kept, so that its id is not given to another.
        self._descriptions: dict[int, str] = {}
        self._kept: list[object] = []
        # The globals and the attributes that the followed functions name.
        self.names: set[str] = set()

    def describe(self, value: object, depth: int) -> str:
        literal = self._literal(value)
        if literal is not None:
            return literal
        if id(value) in self._descriptions:
            return self._descriptions[id(value)]
        if depth >= _MAX_DEPTH:
            return "deep"

        self._kept.append(value)
        self._descriptions[id(value)] = "itself"  # A part that leads back here finds this.
        parts = [self.describe(part, depth + 1) for part in self._parts(value)]
        if isinstance(value, (set, frozenset, dict)):
            parts.sort()
        # The type of an enum's class has another name in Python 3.10.
        kind = "class" if isinstance(value, type) else type(value).__name__
        self._descriptions[id(value)] = fingerprint([kind, parts])
        return self._descriptions[id(value)]

    def _literal(self, value: object) -> str | None:
        """Returns the description of a value that has no parts, or None."""
        if isinstance(value, enum.Enum):  # It may be a number too.
            return None
        if isinstance(value, _NUMBERS):
            return repr(value)
        if isinstance(value, _TEXTS):
            text = os.fsdecode(value)
            return f"{type(value).__name__} {self._without_paths(text)}"
        return None

    def _parts(self, value: object) -> Iterable[object]:
        if isinstance(value, (list, tuple)):
            return value
        # Where members lead to each other, the one that is visited first decides what "itself" stands for.
        if isinstance(value, (set, frozenset)):
            return sorted(value, key=self._label)
        if isinstance(value, dict):
            return sorted(value.items(), key=lambda item: self._label(item[0]))
        if isinstance(value, FunctionType):
            return self._function_parts(value)
        if isinstance(value, CodeType):
            return _code_parts(value)
        if isinstance(value, partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, re.Pattern):
            return [value.pattern, value.flags]
        return self._object_parts(value)

    def _object_parts(self, value: object) -> Iterable[object]:
        if isinstance(value, enum.Enum):
            return [value.name, value.value]
        if isinstance(value, ModuleType):
            return [value.__name__]
        if isinstance(value, type):
            return [value.__qualname__, _own_members(value) if self._follows(value) else {}]
        if dataclasses.is_dataclass(value):
            return [type(value), [getattr(value, field.name, None) for field in dataclasses.fields(value)]]
        if _package_of(type(value)) == "numpy" and hasattr(value, "tolist"):
            return [value.tolist()]
        attributes = getattr(value, "__dict__", {})
        if self._follows(type(value)):
            return [type(value), attributes]
        return [type(value), attributes.get("__wrapped__")]  # Such as a function under `functools.cache`.

    def _function_parts(self, function: FunctionType) -> list[object]:
        code = function.__code__
        if is_suite_code(code.co_filename) or self._follows(function):
            return [
                code,
                _closure_of(function),
                function.__defaults__,
                function.__kwdefaults__,
                self._globals_named_by(function),
                _environment_named_by(code),
            ]
        if is_ours(code.co_filename):  # Ours wrap the user's.
            return [function.__name__, _closure_of(function)]
        return [function.__qualname__]

    def _globals_named_by(self, function: FunctionType) -> dict[str, object]:
        """Returns the globals that a function names, and what it may read from those that are followed modules."""
        names = _names_in(function.__code__)
        self.names |= names
        found: dict[str, object] = {}
        for name in names & function.__globals__.keys():
            value = function.__globals__[name]
            found[name] = value
            if isinstance(value, ModuleType) and self._follows_module(value):
                for attribute in names & vars(value).keys():
                    found[f"{name}.{attribute}"] = vars(value)[attribute]
        return found

    def _label(self, value: object) -> str:
        """Returns a key to sort by, from what can be seen of a value without walking on from it."""
        literal = self._literal(value)
        if literal is not None:
            return literal
        if isinstance(value, tuple):
            return str([self._label(item) for item in value])
        if isinstance(value, FunctionType):
            return f"{value.__name__} {value.__code__.co_firstlineno}"
        if isinstance(value, type):
            return value.__qualname__
        attributes = getattr(value, "__dict__", {})
        literals = sorted(f"{name}={self._literal(item)}" for name, item in attributes.items())
        return f"{type(value).__name__} {literals}"

    def _follows(self, function_or_class: object) -> bool:
        module = sys.modules.get(str(getattr(function_or_class, "__module__", "")))
        return module is not None and self._follows_module(module)

    def _follows_module(self, module: ModuleType) -> bool:
        if is_framework(module.__name__):
            return False
        if module.__name__.partition(".")[0] in self._packages:
            return True
        file = vars(module).get("__file__")
        return isinstance(file, str) and is_suite_code(file)


def _package_of(value: object) -> str:
    return str(getattr(value, "__module__", None)).partition(".")[0]


def _own_members(kind: type) -> dict[str, object]:
    """Returns what a class defines. Python adds many names with two underscores, so only `__call__` is taken."""
    members = {name: member for name, member in vars(kind).items() if name == "__call__" or not name.startswith("__")}
    if issubclass(kind, enum.Enum):
        # Each Python keeps an enum's workings under other names, all like `_member_map_`.
        members = {name: member for name, member in members.items() if not re.fullmatch(r"_[^_]\w*_", name)}
        members.update(kind.__members__)
    return members


def _closure_of(function: FunctionType) -> list[object]:
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It is empty.
            values.append(cell.cell_contents)
    return values


def _environment_named_by(code: CodeType) -> dict[str, str]:
    """Returns the environment variables whose names are in some code, if it reads the environment at all."""
    if not _names_in(code) & {"environ", "getenv"}:
        return {}
    texts: set[str] = set()
    for inner in _with_nested(code):
        texts.update(constant for constant in inner.co_consts if isinstance(constant, str))
    return {name: value for name, value in os.environ.items() if name in texts}


def _names_in(code: CodeType) -> set[str]:
    """Returns the names of the globals and the attributes that some code uses."""
    return {name for inner in _with_nested(code) for name in inner.co_names}


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _code_parts(code: CodeType) -> list[object]:
    """Returns the source file that some code is from, and its place there. Failing that, it returns the bytecode."""
    with suppress(OSError, SyntaxError, ValueError, RecursionError):
        source = Path(code.co_filename).read_bytes()
        # A line may have several lambdas. `index` raises ValueError if the code is not what this source gives.
        on_its_line = _code_by_line(source).get((code.co_name, code.co_firstlineno), [])
        return [blake2b(source).hexdigest(), code.co_name, code.co_firstlineno, on_its_line.index(code)]
    return [code.co_code, code.co_consts, code.co_names, code.co_varnames]


@lru_cache(maxsize=16)
def _code_by_line(source: bytes) -> dict[tuple[str, int], list[CodeType]]:
    """Returns the code of each function in some source, by its name and its first line."""
    found: dict[tuple[str, int], list[CodeType]] = {}
    for code in _with_nested(compiled(source, "<source>")):
        found.setdefault((code.co_name, code.co_firstlineno), []).append(code)
    return found
