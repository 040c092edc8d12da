"""A formula is a function that names the values it reads by its parameters, as a pytest test names fixtures.

This module tells whose code a file or an exception is: the user's, a library's or cclsweep's own.
"""

import ast
import inspect
import linecache
import os
import sysconfig
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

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


__all__ = ["Formula", "Namespace", "located"]


@dataclass(frozen=True)
class Formula:
    """A formula calls its function with the values named in `reads`. What that raises is bad input."""

    function: Callable[..., Any]
    reads: tuple[str, ...]
    label: str
    # The function as the user wrote it, which `function` may wrap.
    declared: Callable[..., Any] | None = None
    # Given the values that its first read has in a block, this returns an equal formula which reads fewer names.
    narrowed: "Callable[[Sequence[Any]], Formula] | None" = None
    # As a derived name, it is worked out only for the rows that a rule asks about.
    is_costly: bool = False

    @classmethod
    def of(cls, function: Callable[..., Any], label: str) -> "Formula":
        """Returns the formula that reads a function's required parameters. `reading` adds those with defaults."""
        if not callable(function):
            raise SweepError(f"{label} needs a function, such as `lambda dim: dim == 3`, not {function!r}")
        parameters = list(inspect.signature(function).parameters.values())
        if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters):
            raise SweepError(f"{label} takes *args or **kwargs. Name each axis that it reads as a parameter")
        reads = tuple(p.name for p in parameters if p.default is p.empty)
        by_name = any(p.kind is p.KEYWORD_ONLY for p in parameters)
        return cls(_taking(function, reads) if by_name else function, reads, label, function)

    def reading(self, axes: Collection[str], *, keep_captured: bool = True) -> "Formula":
        """Returns this formula, also reading each of `axes` that it has a default for.

        The default would otherwise stand in for every value of the axis. A parameter that was written `n=n`, or
        bound by `partial`, holds a loop's value on purpose, and keeps it.
        """
        if self.declared is None:
            return self
        parameters = inspect.signature(self.declared).parameters
        more = [name for name in parameters if name in axes and name not in self.reads]
        if more and keep_captured:
            captured = set(_captured(self.declared))
            more = [name for name in more if name not in captured]
        reads = (*self.reads, *more)
        return replace(self, function=_taking(self.declared, reads), reads=reads) if more else self

    def as_condition(self) -> "Formula":
        """Returns this formula, refusing an answer that is neither true nor false."""
        function = self.function

        def checked(*values: Any) -> Any:
            answer = function(*values)
            if type(answer) is bool:
                return answer
            if isinstance(answer, Iterator) or inspect.iscoroutine(answer) or inspect.isroutine(answer):
                raise SweepError(f"it gave a {type(answer).__name__}, which is always true. Return True or False")
            return answer if answer else False

        return replace(self, function=checked)

    def __call__(self, *values: Any) -> Any:
        try:
            return self.function(*values)
        except (KeyboardInterrupt, InternalError):
            raise
        except BaseException as error:  # sys.exit(0) too, which would end the command as a pass
            raise self._explained(error, values) from error

    def each(self, columns: Sequence[Sequence[Any]]) -> list[Any]:
        """Returns its value for each row of some columns. This is much quicker than a call for each."""
        answers: list[Any] = []
        try:
            answers.extend(map(self.function, *columns))
            if len(answers) < len(columns[0]):  # `map` takes a StopIteration for the end
                self.function(*(column[len(answers)] for column in columns))
                raise StopIteration
        except (KeyboardInterrupt, InternalError):
            raise
        except BaseException as error:
            raise self._explained(error, [column[len(answers)] for column in columns]) from error
        return answers

    def _explained(self, error: BaseException, values: Sequence[Any]) -> SweepError:
        inputs = ", ".join(f"{name}={value!r}" for name, value in zip(self.reads, values, strict=True))
        return SweepError(f"{self.label} failed for {inputs[:400]}: {located(error, defined_at(self.declared))}")


def _taking(function: Callable[..., Any], names: tuple[str, ...]) -> Callable[..., Any]:
    """Returns a function that takes the named parameters, in that order."""
    unnamed = [p for p in inspect.signature(function).parameters.values() if p.kind is p.POSITIONAL_ONLY]

    def call(*values: Any) -> Any:
        given = dict(zip(names, values, strict=True))
        first = [given.pop(p.name, p.default) for p in unnamed]
        return function(*first, **given)

    return call


def _captured(function: Callable[..., Any]) -> Iterator[str]:
    """Yields the parameters that were bound by `partial`, or written as `n=n`."""
    if isinstance(function, partial):
        yield from (*function.keywords, *_captured(function.func))
    elif (code := getattr(inspect.unwrap(function), "__code__", None)) and (node := definition_of(code)):
        given = node.args
        pairs = [
            *zip(reversed(given.posonlyargs + given.args), reversed(given.defaults), strict=False),
            *zip(given.kwonlyargs, given.kw_defaults, strict=True),
        ]
        yield from (name.arg for name, value in pairs if isinstance(value, ast.Name) and value.id == name.arg)


@dataclass(frozen=True)
class Namespace:
    """A namespace holds the names that formulas may read besides the axes.

    A derived name hides an axis of the same name, and reads that axis by naming itself as a parameter.
    """

    constants: Mapping[str, Any] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)
    derived: Mapping[str, Formula] = field(default_factory=dict)
    # These helper axes have a field's name. Rules and --where read the axis, and derived names the field's default.
    shadowed: frozenset[str] = frozenset()

    def beside(self, helpers: Iterable[str]) -> "Namespace":
        """Returns the namespace of a suite that has these helper axes."""
        return replace(self, shadowed=frozenset(helpers).intersection(self.defaults))

    def names(self) -> list[str]:
        return [*self.defaults, *self.derived, *self.constants]

    def behind(self, names: Iterable[str]) -> set[str]:
        """Returns some names, and all that they are worked out from."""
        found: set[str] = set()
        waiting = set(names)
        while waiting:
            found |= waiting
            waiting = {read for name in waiting & self.derived.keys() for read in self.derived[name].reads} - found
        return found

    def fallback(self, name: str) -> Any:
        return self.constants[name] if name in self.constants else self.defaults.get(name)
