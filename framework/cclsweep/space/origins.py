"""This module tells whose code a file or an exception is: the user's, a library's or cclsweep's own."""

import ast
import linecache
import os
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType

from cclsweep.errors import InternalError, SweepError

PACKAGE = f"{Path(__file__).parent.parent}{os.sep}"
_INSTALLED = tuple({f"{sysconfig.get_path(name)}{os.sep}" for name in ("stdlib", "platstdlib", "purelib", "platlib")})


def is_ours(file: str) -> bool:
    """Returns whether a file is part of cclsweep."""
    return file.startswith(PACKAGE)


def is_users(file: str) -> bool:
    """Returns whether a file is one that the user edits, and not cclsweep's or an installed library's."""
    return (
        not file.startswith((PACKAGE, "<", *_INSTALLED)) and "site-packages" not in file and "dist-packages" not in file
    )


def located(error: BaseException, otherwise: str = "") -> str:
    """Returns an exception as text, after the last place in the user's code that it came through, or `otherwise`."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}"
    text = str(error) if isinstance(error, SweepError) else f"{type(error).__name__}: {error}"
    places = [
        f"{frame.f_code.co_filename}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if is_users(frame.f_code.co_filename)
    ]
    place = places[-1] if places else otherwise
    return f"{place}: {text}" if place and place not in text else text


def defined_at(function: object) -> str:
    """Returns the file and line of a user's function, or "" for any other."""
    code = getattr(function, "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code and is_users(code.co_filename) else ""


@contextmanager
def blaming_the_user(what: str) -> Iterator[None]:
    """Turns whatever a block of the user's code raises into bad input. Left alone, `sys.exit(0)` would be a pass."""
    try:
        yield
    except (KeyboardInterrupt, InternalError):
        raise
    except BaseException as error:
        raise SweepError(f"{what}: {located(error)}") from error


def definition_of(code: CodeType) -> ast.FunctionDef | ast.Lambda | None:
    """Returns a function's syntax tree, or None. Lambdas on one line are told apart by their parameters."""
    names = list(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    for node in ast.walk(syntax_of(code.co_filename)):
        if isinstance(node, (ast.FunctionDef, ast.Lambda)):
            first_line = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            parameters = [each.arg for each in (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs)]
            if (first_line, parameters) == (code.co_firstlineno, names):
                return node
    return None


def syntax_of(file: str) -> ast.Module:
    """Returns a source file's syntax tree, which is empty if the file cannot be read."""
    linecache.checkcache(file)
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return ast.Module([], [])
