"""This module copies an op's functions into a script, with the helpers and constants that they use."""

import ast
import builtins
import dis
import inspect
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from cclsweep.cases.reference import Piece
from cclsweep.errors import SweepError

_LIBRARIES = {"numpy", *sys.stdlib_module_names}


class Definitions:
    """Definitions are the statements that a script needs at its top, each after those that it depends on.

    A name that is taken gets a number, so that two functions called `reference` can share a script.
    """

    def __init__(self, reserved: Iterable[str]) -> None:
        self.statements: list[str] = []
        self._taken = set(reserved)
        self._names: list[tuple[Any, str]] = [(Piece, "Piece"), (sys.modules["numpy"], "np")]

    def name_of(self, value: Any, wanted: str) -> str:
        """Returns the script's name for a function, module or constant. Raises SweepError if it can have none."""
        for known, name in self._names:
            if known is value and (name == wanted or not is_literal(value)):
                return name
        name = next(each for n in range(1, 999) if (each := wanted if n == 1 else f"{wanted}_{n}") not in self._taken)
        self._taken.add(name)
        self._names.append((value, name))
        statement = self._define(value, name)
        self.statements.append(statement)
        return name

    def _define(self, value: Any, name: str) -> str:
        if is_literal(value):
            return f"{name} = {value!r}"
        if isinstance(value, ModuleType) and _is_library(value.__name__):
            return f"import {value.__name__}" + ("" if name == value.__name__ else f" as {name}")
        home, own_name = str(getattr(value, "__module__", "")), str(getattr(value, "__name__", ""))
        if (
            not isinstance(value, FunctionType)
            or "site-packages/numpy" in value.__code__.co_filename
            or _in_stdlib(value)
        ):
            if _is_library(home) and getattr(sys.modules.get(home), own_name, None) is value:
                return f"from {home} import {own_name}" + ("" if name == own_name else f" as {name}")
            kind = f"the module {own_name}" if isinstance(value, ModuleType) else f"a {type(value).__name__}"
            raise SweepError(f"'{name}' is {kind}")
        try:
            return self._function(value, name)
        except SweepError as error:
            raise SweepError(f"in {name}, {error}") from None

    def _function(self, function: FunctionType, name: str) -> str:
        tree = _tree_of(function, name)
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        scope = function.__globals__ | {free: cell.cell_contents for free, cell in cells}
        scope |= _defaults_by_name(tree, function)
        used = dict.fromkeys(_globals_read(compile(ast.unparse(tree), name, "exec")))
        for each in used:
            if each not in scope and not hasattr(builtins, each):
                raise SweepError(f"'{each}' is not defined")
        renamed = {each: self.name_of(scope[each], each) for each in used if each in scope}
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                node.id = renamed.get(node.id, node.id)
            for module in _imported_by(node):
                if not _is_library(module):
                    raise SweepError(f"{module} is imported")
        return ast.unparse(tree)


def is_literal(value: Any) -> bool:
    """Returns whether a value's repr makes the same value again, with no name defined."""
    if type(value) in (tuple, list, set, dict):
        return all(map(is_literal, [*value, *(value.values() if isinstance(value, Mapping) else ())]))
    return value is None or type(value) in (bool, int, str, range) or (type(value) is float and value - value == 0)


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES


def _in_stdlib(function: FunctionType) -> bool:
    return function.__module__.partition(".")[0] in sys.stdlib_module_names


def _imported_by(node: ast.AST) -> list[str]:
    if isinstance(node, ast.ImportFrom):
        return ["." * node.level + (node.module or "")]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def _tree_of(function: FunctionType, name: str) -> ast.FunctionDef:
    """Returns a function or a lambda as a `def` of that name, without annotations or a docstring."""
    code = function.__code__
    try:
        nodes = list(ast.walk(ast.parse(Path(code.co_filename).read_bytes())))
    except (OSError, SyntaxError):
        raise SweepError("the source cannot be read") from None
    parameters = list(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    found = [
        node
        for node in nodes
        if isinstance(node, (ast.FunctionDef, ast.Lambda))
        and min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))) == code.co_firstlineno
        and getattr(node, "name", "<lambda>") == code.co_name
        and [each.arg for each in (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs)] == parameters
    ]
    if len(found) != 1:
        raise SweepError("the source cannot be told from another lambda on its line")
    tree = ast.parse(f"def {name}(): pass").body[0]
    assert isinstance(tree, ast.FunctionDef)
    # This is the function as it was before any decorator, and a decorator's wrapper is copied as a function too.
    tree.args, body = found[0].args, found[0].body
    tree.body = (
        body[bool(inspect.getdoc(function)) and len(body) > 1 and _is_text(body[0]) :]
        if isinstance(body, list)
        else [ast.Return(body)]
    )
    return _Unannotated().visit(tree)  # type: ignore[no-any-return]


def _is_text(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


class _Unannotated(ast.NodeTransformer):
    """This drops annotations, which name types that the script lacks."""

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        return ast.copy_location(ast.Assign([node.target], node.value) if node.value else ast.Pass(), node)


def _defaults_by_name(tree: ast.FunctionDef, function: FunctionType) -> dict[str, Any]:
    """Gives each default a name, and returns their values. `n=n` in a loop no longer means what it did."""
    values: dict[str, Any] = {}

    def named(parameter: ast.arg, value: Any) -> ast.expr:
        if is_literal(value):
            return ast.parse(repr(value), mode="eval").body
        values[f"default_{parameter.arg}"] = value
        return ast.Name(f"default_{parameter.arg}", ast.Load())

    positional, keywords = function.__defaults__ or (), function.__kwdefaults__ or {}
    parameters = [*tree.args.posonlyargs, *tree.args.args]
    tree.args.defaults = list(map(named, parameters[len(parameters) - len(positional) :], positional))
    tree.args.kw_defaults = [named(p, keywords[p.arg]) if p.arg in keywords else None for p in tree.args.kwonlyargs]
    return values


def _globals_read(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals_read(constant)
