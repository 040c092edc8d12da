"""Copies functions into a script, with the helpers and constants that they use.

A function's source is parsed, and loses its annotations and its docstring. Each global or closed-over name that it
reads is then defined in the script too, by the kind of its value:

- A plain constant is assigned its repr.
- A module of numpy or of the standard library, or something that one of them defines, is imported.
- Any other function is copied in the same way.
- Anything else cannot be had in a script, and raises SweepError with the chain of functions that led to it.
"""

import ast
import builtins
import dis
import math
import sys
from collections import namedtuple
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import NamedTuple

import numpy as np

from cclsweep.cases.reference import Piece
from cclsweep.errors import SweepError

_LIBRARIES = {"numpy", *sys.stdlib_module_names}


class Definitions:
    """The statements that a script needs at its top, each after those that it depends on.

    A name that is taken gets a number, so that two functions called `reference` can share a script. `reserved` are the
    names that the rest of the script uses. It must itself define `np` and `Piece`.
    """

    def __init__(self, reserved: Iterable[str]) -> None:
        self.statements: list[str] = []
        self._taken = set(reserved)
        # Each value that the script has, with its name there. Not every value can be hashed.
        self._defined: list[tuple[object, str]] = [(Piece, "Piece"), (np, "np")]

    def name_of(self, value: object, preferred: str) -> str:
        """Returns the script's name for a function, module or constant. Raises SweepError if it can have none."""
        for defined, name in self._defined:
            # Two constants that happen to be one object, such as two 3s, each keep their own name.
            if defined is value and (name == preferred or not is_literal(value)):
                return name
        name = self._take_name(preferred)
        # It is noted first, so that a function may call itself. Its statement comes after those of what it uses.
        self._defined.append((value, name))
        statement = self._statement(value, name)
        self.statements.append(statement)
        return name

    def add_record(self, record: type[NamedTuple]) -> None:
        """Defines a NamedTuple that has no methods, under its own name."""
        name = self._take_name(record.__name__)
        self._defined.append((record, name))
        maker = self.name_of(namedtuple, "namedtuple")
        defaults = list(record._field_defaults.values())
        self.statements.append(f"{name} = {maker}({name!r}, {' '.join(record._fields)!r}, defaults={defaults})")

    def _take_name(self, preferred: str) -> str:
        name = preferred
        number = 1
        while name in self._taken:
            number += 1
            name = f"{preferred}_{number}"
        self._taken.add(name)
        return name

    def _statement(self, value: object, name: str) -> str:
        if is_literal(value):
            return f"{name} = {value!r}"
        if not isinstance(value, FunctionType) or _is_library_function(value):
            return _import_statement(value, name)
        try:
            return self._copy(value, name)
        except SweepError as error:
            raise SweepError(f"in {name}, {error}") from None

    def _copy(self, function: FunctionType, name: str) -> str:
        """Returns a function's source, having defined all that it reads."""
        tree = _as_def(function, name)
        defaults = _freeze_defaults(tree, function)
        scope = function.__globals__ | _closed_over(function) | defaults

        # Compiled alone, the function reads as globals the names that it closed over too.
        names_read = dict.fromkeys(_globals_read(compile(ast.unparse(tree), name, "exec")))
        for read in names_read:
            if read not in scope and not hasattr(builtins, read):
                raise SweepError(f"'{read}' is not defined")
        renamed = {read: self.name_of(scope[read], read) for read in names_read if read in scope}

        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                node.id = renamed.get(node.id, node.id)
            for module in _modules_imported_by(node):
                if not _is_library(module):
                    raise SweepError(f"{module} is imported")
        return ast.unparse(tree)


def is_literal(value: object) -> bool:
    """Returns whether a value's repr makes the same value again, with no name defined."""
    # The types are compared exactly, since a subclass has a repr of its own.
    if type(value) is dict:
        return all(is_literal(key) and is_literal(item) for key, item in value.items())
    if type(value) is tuple or type(value) is list or type(value) is set:
        return all(is_literal(item) for item in value)
    if type(value) is float:
        return math.isfinite(value)
    return value is None or type(value) in (bool, int, str, range)


def _is_library(module: str) -> bool:
    package, _, _ = module.partition(".")
    return package in _LIBRARIES


def _is_library_function(function: FunctionType) -> bool:
    package, _, _ = function.__module__.partition(".")
    return package in sys.stdlib_module_names or "site-packages/numpy" in function.__code__.co_filename


def _import_statement(value: object, name: str) -> str:
    """Returns the import that gives a value under a name. Raises SweepError unless a library has it."""
    own_name = str(getattr(value, "__name__", ""))
    alias = "" if name == own_name else f" as {name}"
    if isinstance(value, ModuleType):
        if not _is_library(own_name):
            raise SweepError(f"'{name}' is the module {own_name}")
        return f"import {own_name}{alias}"
    home = str(getattr(value, "__module__", ""))
    if not _is_library(home) or getattr(sys.modules.get(home), own_name, None) is not value:
        raise SweepError(f"'{name}' is a {type(value).__name__}")
    return f"from {home} import {own_name}{alias}"


def _modules_imported_by(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        return ["." * node.level + (node.module or "")]
    return []


def _closed_over(function: FunctionType) -> dict[str, object]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells}


def _globals_read(code: CodeType) -> Iterator[str]:
    """Yields the global names that some code reads, with those of the functions inside it."""
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals_read(constant)


def _as_def(function: FunctionType, name: str) -> ast.FunctionDef:
    """Returns a function or a lambda as a `def` of that name, without decorators, annotations or a docstring.

    The decorators can go because this is the function as it was before them. A decorator's wrapper is a function too,
    and is copied with this one in its closure.
    """
    original = _syntax_of(function.__code__)
    tree = ast.parse(f"def {name}(): pass").body[0]
    assert isinstance(tree, ast.FunctionDef)
    tree.args = original.args
    if isinstance(original, ast.Lambda):
        tree.body = [ast.Return(original.body)]
    elif ast.get_docstring(original) is not None and len(original.body) > 1:
        tree.body = original.body[1:]
    else:
        tree.body = original.body
    _DropAnnotations().visit(tree)
    return tree


def _syntax_of(code: CodeType) -> ast.FunctionDef | ast.Lambda:
    """Finds a function in its file. Lambdas on one line are told apart by their parameters."""
    try:
        module = ast.parse(Path(code.co_filename).read_bytes())
    except (OSError, SyntaxError):
        raise SweepError("the source cannot be read") from None
    functions = [node for node in ast.walk(module) if isinstance(node, (ast.FunctionDef, ast.Lambda))]
    matches = [node for node in functions if _is_source_of(node, code)]
    if len(matches) != 1:
        raise SweepError("the source cannot be told from another lambda on its line")
    return matches[0]


def _is_source_of(node: ast.FunctionDef | ast.Lambda, code: CodeType) -> bool:
    name = "<lambda>"
    first_line = node.lineno
    if isinstance(node, ast.FunctionDef):
        name = node.name
        if node.decorator_list:
            first_line = node.decorator_list[0].lineno
    if name != code.co_name or first_line != code.co_firstlineno:
        return False
    parameters = (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs)
    count = code.co_argcount + code.co_kwonlyargcount
    return tuple(parameter.arg for parameter in parameters) == code.co_varnames[:count]


class _DropAnnotations(ast.NodeTransformer):
    """Drops annotations, which name types that the script lacks."""

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        plain = ast.Assign([node.target], node.value) if node.value else ast.Pass()
        return ast.copy_location(plain, node)


def _freeze_defaults(tree: ast.FunctionDef, function: FunctionType) -> dict[str, object]:
    """Replaces each default's expression by the value that it had, since `n=n` in a loop no longer means what it did.

    A value that is no literal gets a name. Those names are returned, with their values.
    """
    named: dict[str, object] = {}

    def expression_for(parameter: ast.arg, value: object) -> ast.expr:
        if is_literal(value):
            return ast.parse(repr(value), mode="eval").body
        name = f"default_{parameter.arg}"
        named[name] = value
        return ast.Name(name, ast.Load())

    # Positional defaults belong to the last parameters.
    positional = [*tree.args.posonlyargs, *tree.args.args]
    values = function.__defaults__ or ()
    with_defaults = positional[len(positional) - len(values) :]
    tree.args.defaults = list(map(expression_for, with_defaults, values))

    keyword_values = function.__kwdefaults__ or {}
    for index, parameter in enumerate(tree.args.kwonlyargs):
        if parameter.arg in keyword_values:
            tree.args.kw_defaults[index] = expression_for(parameter, keyword_values[parameter.arg])
    return named
