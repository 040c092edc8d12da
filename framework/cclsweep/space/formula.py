"""A formula is a function that names the values it reads by its parameters, as a pytest test names fixtures.

`lambda shape, dim: shape[dim] % 32` reads `shape` and `dim`. Dependent axes, the conditions of rules and derived names
are all formulas. Since its inputs are known, a formula is called once for each distinct input, and not for each vector.
A `Namespace` holds what formulas may read besides a suite's axes.

Most formulas are the user's code, and what they raise is bad input, to be reported with the user's own file and line.
The functions at the end tell the user's code from a library's and from cclsweep's, and find that line.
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
from typing import Any, TypeAlias

from cclsweep.errors import InternalError, SweepError

# The value of an axis, a field or a derived name. Its type follows from its name, which is known only at run time.
Value: TypeAlias = Any
# A function whose parameters name such values.
Function = Callable[..., Value]

PACKAGE = f"{Path(__file__).parent.parent}{os.sep}"
_LIBRARIES = tuple(f"{sysconfig.get_path(name)}{os.sep}" for name in ("stdlib", "platstdlib", "purelib", "platlib"))


@dataclass(frozen=True)
class Formula:
    """A function, to be called with the values that `reads` names, in that order."""

    function: Function
    reads: tuple[str, ...]
    # What messages call it.
    label: str
    # The function as the user wrote it, which `function` may wrap.
    declared: Function | None = None
    # Given the values that its first read has in a block, this returns an equal formula which reads fewer names.
    narrowed: "Callable[[Sequence[Value]], Formula] | None" = None
    # As a derived name, it is worked out only for the rows that a rule asks about.
    is_costly: bool = False

    @classmethod
    def of(cls, function: Function, label: str) -> "Formula":
        """Returns the formula that reads a function's required parameters. `reading` adds those with defaults."""
        if not callable(function):
            raise SweepError(f"{label} needs a function, such as `lambda dim: dim == 3`, not {function!r}")
        parameters = inspect.signature(function).parameters.values()
        kinds = {parameter.kind for parameter in parameters}
        if kinds & {inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD}:
            raise SweepError(f"{label} takes *args or **kwargs. Name each axis that it reads as a parameter")
        reads = tuple(parameter.name for parameter in parameters if parameter.default is parameter.empty)
        if inspect.Parameter.KEYWORD_ONLY in kinds:
            return cls(_by_position(function, reads), reads, label, declared=function)
        return cls(function, reads, label, declared=function)

    def reading(self, axes: Collection[str], *, keep_captured: bool = True) -> "Formula":
        """Returns this formula, also reading each of `axes` that it has a default for.

        The default would otherwise stand in for every value of the axis. A parameter that was written `n=n`, or
        bound by `partial`, holds a loop's value on purpose, and keeps it.
        """
        if self.declared is None:
            return self
        parameters = inspect.signature(self.declared).parameters
        defaulted = [name for name in parameters if name in axes and name not in self.reads]
        if defaulted and keep_captured:
            captured = _captured_parameters(self.declared)
            defaulted = [name for name in defaulted if name not in captured]
        if not defaulted:
            return self
        reads = (*self.reads, *defaulted)
        return replace(self, function=_by_position(self.declared, reads), reads=reads)

    def as_condition(self) -> "Formula":
        """Returns this formula, refusing an answer that is true whatever the vector, such as a generator."""
        function = self.function

        def checked(*values: Value) -> Value:
            answer = function(*values)
            if type(answer) is bool:
                return answer
            if isinstance(answer, Iterator) or inspect.iscoroutine(answer) or inspect.isroutine(answer):
                raise SweepError(f"it gave a {type(answer).__name__}, which is always true. Return True or False")
            # Its truth is taken here, so that an answer which has none, such as an array, is blamed on the rule.
            return answer if answer else False

        return replace(self, function=checked)

    def __call__(self, *values: Value) -> Value:
        try:
            return self.function(*values)
        except (KeyboardInterrupt, InternalError):
            raise
        except BaseException as error:  # sys.exit(0) too, which would end the command as a pass
            raise self._as_bad_input(error, values) from error

    def for_rows(self, columns: Sequence[Sequence[Value]]) -> list[Value]:
        """Returns its value for each row of some columns. This is much quicker than a call for each."""
        answers: list[Value] = []

        def failed_row() -> list[Value]:
            return [column[len(answers)] for column in columns]

        try:
            answers.extend(map(self.function, *columns))
            if len(answers) < len(columns[0]):
                # The function raised StopIteration, which `map` took for the end. Called again, it shows where.
                self.function(*failed_row())
                raise StopIteration
        except (KeyboardInterrupt, InternalError):
            raise
        except BaseException as error:
            raise self._as_bad_input(error, failed_row()) from error
        return answers

    def _as_bad_input(self, error: BaseException, values: Sequence[Value]) -> SweepError:
        inputs = ", ".join(f"{name}={value!r}" for name, value in zip(self.reads, values, strict=True))
        return SweepError(f"{self.label} failed for {inputs[:400]}: {located(error, defined_at(self.declared))}")


@dataclass(frozen=True)
class Namespace:
    """The names that formulas may read besides the axes.

    A derived name hides an axis of the same name, and reads that axis by naming itself as a parameter.
    """

    constants: Mapping[str, Value] = field(default_factory=dict)
    # The value of each name for which a suite may have no axis.
    defaults: Mapping[str, Value] = field(default_factory=dict)
    derived: Mapping[str, Formula] = field(default_factory=dict)

    def names(self) -> list[str]:
        return [*self.defaults, *self.derived, *self.constants]

    def behind(self, names: Iterable[str]) -> set[str]:
        """Returns some names, and all that they are worked out from."""
        found: set[str] = set()
        waiting = list(names)
        while waiting:
            name = waiting.pop()
            if name not in found and name in self.derived:
                waiting += self.derived[name].reads
            found.add(name)
        return found

    def fallback(self, name: str) -> Value:
        """Returns the value of a name for which a suite has no axis."""
        return self.constants[name] if name in self.constants else self.defaults.get(name)


def _by_position(function: Function, names: tuple[str, ...]) -> Function:
    """Returns a function that takes the named parameters of another, by position and in that order."""
    parameters = inspect.signature(function).parameters.values()
    positional_only = [parameter for parameter in parameters if parameter.kind is parameter.POSITIONAL_ONLY]

    def call(*values: Value) -> Value:
        keywords = dict(zip(names, values, strict=True))
        leading = [keywords.pop(parameter.name, parameter.default) for parameter in positional_only]
        return function(*leading, **keywords)

    return call


def _captured_parameters(function: Function) -> set[str]:
    """Returns the parameters that were bound by `partial`, or written as `n=n`."""
    if isinstance(function, partial):
        return {*function.keywords, *_captured_parameters(function.func)}
    code = getattr(inspect.unwrap(function), "__code__", None)
    definition = definition_of(code) if code else None
    if definition is None:
        return set()

    signature = definition.args
    # Defaults belong to the last of the positional parameters.
    positional = zip(reversed(signature.posonlyargs + signature.args), reversed(signature.defaults), strict=False)
    keyword_only = zip(signature.kwonlyargs, signature.kw_defaults, strict=True)
    captured = set()
    for parameter, default in (*positional, *keyword_only):
        if isinstance(default, ast.Name) and default.id == parameter.arg:
            captured.add(parameter.arg)
    return captured


def is_ours(file: str) -> bool:
    """Returns whether a file is part of cclsweep."""
    return file.startswith(PACKAGE)


def is_users(file: str) -> bool:
    """Returns whether a file is one that the user edits, and not cclsweep's or an installed library's."""
    if file.startswith((PACKAGE, "<", *_LIBRARIES)):
        return False
    return "site-packages" not in file and "dist-packages" not in file


def located(error: BaseException, otherwise: str = "") -> str:
    """Returns an exception as text, after the last place in the user's code that it came through, or `otherwise`."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}"
    text = str(error) if isinstance(error, SweepError) else f"{type(error).__name__}: {error}"
    place = otherwise
    for frame, line in traceback.walk_tb(error.__traceback__):
        if is_users(frame.f_code.co_filename):
            place = f"{frame.f_code.co_filename}:{line}"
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
        if not isinstance(node, (ast.FunctionDef, ast.Lambda)):
            continue
        decorators = getattr(node, "decorator_list", [])
        first_line = min(part.lineno for part in (node, *decorators))
        parameters = (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs)
        if first_line == code.co_firstlineno and [parameter.arg for parameter in parameters] == names:
            return node
    return None


def syntax_of(file: str) -> ast.Module:
    """Returns a source file's syntax tree, which is empty if the file cannot be read."""
    linecache.checkcache(file)
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return ast.Module([], [])
