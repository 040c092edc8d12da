"""This module tells whether a module's failure is only its comparison of data, which cannot pass on the mock.

It starts from the `assert`, `raise` or `return` that failed, and follows the names in it back through the function.
The failure is the data's if they lead to values that were read from a device, and to nothing else that is seen to be
wrong. Whatever it cannot follow stays a failure.
"""

import ast
import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import dropwhile
from types import FrameType, FunctionType, ModuleType
from typing import Any, cast

from cclsweep.space.formula import definition_of, is_users
from cclsweep.worker.blame import is_raise, last_step, original
from cclsweep.worker.ttnn_watch import READERS, Activity, Reader

# The mock gets all of these right.
_METADATA = {
    *("shape", "padded_shape", "dtype", "ndim", "dim", "size", "numel", "volume", "layout", "memory_config"),
    *("len", "type", "isinstance", "stride", "nbytes", "itemsize", "element_size"),
}
_ABOUT_METADATA = re.compile(
    r"\(shapes .* mismatch\)|attribute '(shape|dtype)'|\.shape\)?=|^\W*(\w+Error: )?shape", re.I | re.M
)
_COMPARER = re.compile("equal|close|pcc|compare")
_HARMLESS_CALLS = ("len", "tuple", "list", "type", "isinstance", "int")


class _OtherFailure(Exception):
    """Something besides the data is wrong."""


def is_only_data(activity: Activity, error: BaseException | None, message: str) -> bool:
    """Returns whether a vector's op ran, and only its data was found wrong. With no error, `run` returned False."""
    if not activity.op_ran or activity.op_raised or _ABOUT_METADATA.search(message):
        return False
    # A message never excuses a failure: modules return their comparison's words with any verdict.
    try:
        if error is not None:
            return bool(activity.readers) and _raised_over_data(error, activity)
        return bool(activity.run and _Call(activity.run.frame, activity).returned_over_data(activity.run))
    except _OtherFailure:
        return False


def _raised_over_data(error: BaseException, activity: Activity) -> bool:
    error, call = original(error), None
    for frame, line in traceback.walk_tb(error.__traceback__):
        if is_users(frame.f_code.co_filename):
            call = _Call(frame, activity, call, line)
    statement = call.statement if call else None
    if call is None or statement is None or _ABOUT_METADATA.search(str(error)):
        return False
    if isinstance(statement, ast.Assert):
        return isinstance(error, AssertionError) and call.decided_by_data(statement, statement.test)
    step = last_step(error)
    if isinstance(statement, ast.Raise) and step and step.tb_frame is call.frame and is_raise(step):
        return call.decided_by_data(statement, ast.Constant(False))
    if isinstance(error, AssertionError):  # a library's, such as numpy.testing
        return call.reads_data(statement)
    return type(error).__name__ == "Failed" and call.decided_by_data(statement, ast.Constant(False))  # pytest.fail


class _Call:
    """A call is one of the user's functions, with its text and the values that its names were left with."""

    def __init__(self, frame: FrameType, activity: Activity, caller: "_Call | None" = None, line: int = 0) -> None:
        self.frame, self._activity, self._caller = frame, activity, caller
        self._names: Mapping[str, Any] = {**frame.f_globals, **frame.f_locals}
        # None stands for a name that is still being followed.
        self._followed: dict[tuple[str, bool | None], bool | None] = {}
        function = definition_of(frame.f_code) or ast.Pass()
        self._parents = {child: node for node in ast.walk(function) for child in ast.iter_child_nodes(node)}
        self.statement = self._statement_at(line)

    def _statement_at(self, line: int) -> ast.stmt | None:
        spanning = [n for n in self._parents if isinstance(n, ast.stmt) and n.lineno <= line <= (n.end_lineno or 0)]
        return spanning[-1] if spanning else None

    def returned_over_data(self, reader: Reader, item: int = 0) -> bool:
        """Returns whether data decided what this call returned, or one item of it."""
        statements = map(self._statement_at, reversed(reader.lines))
        statement = next((each for each in statements if isinstance(each, ast.Return)), None)
        if statement is None or (verdict := statement.value) is None:
            return False
        if reader.error and any(isinstance(node, ast.ExceptHandler) for node in self._around(statement)):
            return _raised_over_data(reader.error, self._activity)
        return self.decided_by_data(statement, _item_of(verdict, item))

    def decided_by_data(self, statement: ast.AST, verdict: ast.expr, fails_when: bool | None = False) -> bool:
        """Returns whether data decided a verdict. A constant one was decided by the `if` that it stands under."""
        if not isinstance(verdict, ast.Constant):
            return self.reads_data(verdict, fails_when)
        guard = self._guard(statement)
        if guard is None:
            return False
        is_in_body = any(node in guard.body for node in (statement, *self._around(statement)))
        return self._tests_data(guard.test, is_in_body if bool(verdict.value) is fails_when else None)

    def _tests_data(self, test: ast.expr, fails_when: bool | None) -> bool:
        """Returns whether a test reads data. One that does not, and has the failing value, is another failure."""
        is_data = self.reads_data(test, fails_when)
        # In `ok = ok and ...`, the value that `ok` was left with says nothing of what it was then.
        is_circular = isinstance(test, ast.Name) and self._followed.get((test.id, fails_when), False) is None
        if not is_data and not is_circular and fails_when is not None and self._value(test) is fails_when:
            raise _OtherFailure
        return is_data

    def reads_data(self, node: ast.AST, fails_when: bool | None = None) -> bool:
        """Returns whether an expression depends on a tensor's values. `fails_when` is its value that means failure."""
        if isinstance(node, ast.Name):
            return self._name_reads_data(node.id, fails_when)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return self.reads_data(node.operand, None if fails_when is None else not fails_when)
        if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.Or) is fails_when:
            # Any one of its parts is enough to fail, so every part is looked at.
            return sum(self._tests_data(part, fails_when) for part in node.values) > 0
        called = _last_name(node.func) if isinstance(node, ast.Call) else ""
        if called in _METADATA or (isinstance(node, ast.Attribute) and node.attr in _METADATA):
            return False
        if isinstance(node, ast.Call) and _looks_only_at_metadata(self._looked_up(node.func)):
            return False
        if isinstance(node, ast.Call) and any(map(_COMPARER.search, _callees(node.func))):
            self._check_shapes(node)
        if (answer := self._helper_reads_data(node)) is not None:
            return answer
        return _last_name(node) in READERS or sum(map(self.reads_data, ast.iter_child_nodes(node))) > 0

    def _helper_reads_data(self, node: ast.AST) -> bool | None:
        """Returns whether a call's result is data, if it is to a function that read some; else None."""
        call, item = node, 0
        if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant) and type(node.slice.value) is int:
            call, item = node.value, node.slice.value
        called = _last_name(call.func) if isinstance(call, ast.Call) else None
        for reader in reversed(self._activity.readers.values()):
            if reader.frame.f_code.co_name == called and reader.frame not in self._stack():
                return _Call(reader.frame, self._activity, self).returned_over_data(reader, item)
        return None

    def _stack(self) -> list[FrameType]:
        return [self.frame, *(self._caller._stack() if self._caller else ())]

    def _name_reads_data(self, name: str, fails_when: bool | None) -> bool:
        value = self._names.get(name)
        if name in READERS or type(value).__module__.startswith("ttnn"):
            return name in READERS
        if (name, fails_when) in self._followed:
            return bool(self._followed[name, fails_when])
        self._followed[name, fails_when] = None
        answers = [self.decided_by_data(statement, source, fails_when) for statement, source in self._sources(name)]
        if self._caller and (argument := self._argument_for(name)):
            answers.append(self._caller.reads_data(argument, fails_when))
        # An array that came from nowhere in sight, such as an enclosing function, is taken for the op's.
        self._followed[name, fails_when] = answer = any(answers) if answers else _holds_array(value)
        return answer

    def _argument_for(self, name: str) -> ast.expr | None:
        """Returns what the caller gave for a parameter, if that can be seen."""
        code, statement = self.frame.f_code, self._caller.statement if self._caller else None
        calls = [node for node in ast.walk(statement or ast.Pass()) if isinstance(node, ast.Call)]
        for call in (each for each in calls if _last_name(each.func) == code.co_name):
            names = [each for each in code.co_varnames[: code.co_argcount] if each != "self"]
            given = dict(zip(names, call.args, strict=False)) | {each.arg or "": each.value for each in call.keywords}
            return given.get(name)
        return None

    def _sources(self, name: str) -> Iterator[tuple[ast.AST, ast.expr]]:
        """Yields each statement that gives a name a value, or adds to its list, with what decides that value."""
        for node in self._parents:
            is_stored = isinstance(getattr(node, "ctx", None), ast.Store)
            if is_stored and _last_name(node.value if isinstance(node, ast.Subscript) else node) == name:
                yield from self._assigned_to(node)
            elif isinstance(node, ast.Call) and ast.unparse(node.func) in (f"{name}.append", f"{name}.extend"):
                yield node, ast.Constant(True)
                yield from ((node, each) for each in node.args if _holds_array(self._names.get(name)))

    def _assigned_to(self, target: ast.AST) -> Iterator[tuple[ast.AST, ast.expr]]:
        group = self._parents[target]
        item = group.elts.index(target) if isinstance(group, ast.Tuple) and isinstance(target, ast.expr) else None
        above = next((node for node in self._around(target) if not isinstance(node, (ast.Tuple, ast.List))), None)
        if isinstance(above, (ast.For, ast.comprehension)):
            yield above, above.iter
        elif isinstance(above, (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.NamedExpr)) and (value := above.value):
            if item is not None and isinstance(value, ast.Tuple):
                value = _item_of(value, item)
            elif item:
                value = ast.Subscript(value, ast.Constant(item), ast.Load())
            yield above, value

    def _around(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self._parents:
            node = self._parents[node]
            yield node

    def _guard(self, statement: ast.AST) -> ast.If | None:
        return next((node for node in self._around(statement) if isinstance(node, ast.If)), None)

    def _check_shapes(self, call: ast.Call) -> None:
        """Refuses to blame the data where two arrays of different shapes were compared."""
        # Only leading ones are let go: 2,1,32,32 and 1,2,32,32 are gathers along different dims.
        shapes = {tuple(dropwhile(lambda size: size == 1, self._shape_of(each))) for each in call.args[:2]}
        if len(shapes - {()}) > 1:
            raise _OtherFailure

    def _shape_of(self, node: ast.expr) -> tuple[int, ...]:
        """Returns the shape of the array that an expression gives, or () if that is not known."""
        if isinstance(node, ast.Call) and _last_name(node.func) in READERS:
            return self._activity.shape_last_read
        value = self._looked_up(node)
        return tuple(value.shape) if _is_array(value) else ()

    def _looked_up(self, node: ast.expr) -> Any:
        """Returns what a name, a module's attribute or an item of an array or a list is now; else None."""
        if isinstance(node, ast.Name):
            return self._names.get(node.id)
        owner = self._looked_up(node.value) if isinstance(node, (ast.Attribute, ast.Subscript)) else None
        if isinstance(node, ast.Attribute) and isinstance(owner, ModuleType):
            return vars(owner).get(node.attr)
        if isinstance(node, ast.Subscript) and _holds_array(owner):
            return self._evaluated(node)
        return None

    def _value(self, node: ast.AST) -> bool | None:
        """Returns whether an expression is true now, or None if working that out could have an effect."""
        return cast("bool | None", self._evaluated(node, bool))

    def _evaluated(self, node: ast.AST, convert: Callable[[Any], Any] = lambda value: value) -> Any:
        calls = [_last_name(each.func) for each in ast.walk(node) if isinstance(each, ast.Call)]
        if isinstance(node, ast.expr) and all(name in (*_HARMLESS_CALLS, *_METADATA) for name in calls):
            with suppress(Exception):
                return convert(eval(compile(ast.Expression(node), "<check>", "eval"), dict(self._names)))
        return None


def _item_of(value: ast.expr, item: int) -> ast.expr:
    """Returns one item of a tuple that is written out, and of [(ok, message), time] the `ok`."""
    while isinstance(value, (ast.Tuple, ast.List)) and len(value.elts) > item:
        value, item = value.elts[item], 0
    return value


def _callees(node: ast.expr) -> list[str]:
    """Returns the names that a call may go to, which for `(exact if ... else rough)(a, b)` are two."""
    return [*_callees(node.body), *_callees(node.orelse)] if isinstance(node, ast.IfExp) else [_last_name(node)]


def _looks_only_at_metadata(function: object) -> bool:
    """Returns whether a function of the user's takes arguments, and asks them for nothing but shapes and the like."""
    if not isinstance(function, FunctionType) or not is_users(function.__code__.co_filename):
        return False
    nodes = list(ast.walk(definition_of(function.__code__) or ast.Pass()))
    parameters = {node.arg for node in nodes if isinstance(node, ast.arg)}
    asked = [node.value for node in nodes if isinstance(node, ast.Attribute) and node.attr in _METADATA]
    asked += [node.args[0] for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) == "len"]
    uses = [n for n in nodes if isinstance(n, ast.Name) and n.id in parameters and isinstance(n.ctx, ast.Load)]
    return bool(uses) and all(use in asked for use in uses)


def _last_name(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def _is_array(value: object) -> bool:
    return any(
        f"{each.__module__}.{each.__name__}" in ("numpy.ndarray", "torch.Tensor") for each in type(value).__mro__
    )


def _holds_array(value: object) -> bool:
    return _is_array(value) or (isinstance(value, (list, tuple)) and any(map(_is_array, value[:8])))
