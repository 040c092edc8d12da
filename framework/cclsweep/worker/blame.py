"""This module says who raised an exception: the test, the code under test, or cclsweep."""

import ast
import builtins
import dis
import traceback
from collections.abc import Collection, Iterator
from itertools import islice
from types import FrameType, TracebackType

from cclsweep.space.formula import PACKAGE, is_ours, is_users, syntax_of

# Calls to ttnn, and to the emulator that stands in for it, pass through here.
_TARGETS = f"{PACKAGE}targets"
# What ttnn's C++ turns into. It leaves no frame of its own, so it seems to come from our call.
_FROM_CPP = (RuntimeError, ValueError, IndexError, TypeError, AttributeError, OverflowError)
_BUILT_IN_VALUES = (str, bytes, int, float, list, tuple, dict, set)


def is_internal(error: BaseException) -> bool:
    """Returns whether an exception is a mistake of cclsweep's own, and not ttnn's, the user's or the host's."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    files = [frame.f_code.co_filename for frame in frames]
    if not any(map(is_ours, files)) or isinstance(error, (MemoryError, OSError, ImportError)):
        return False
    if any(map(is_users, files)) or any(map(_is_ttnns, frames)):
        return False
    if isinstance(error, AttributeError) and _is_our_object(getattr(error, "obj", None)):
        return True
    return not (isinstance(error, _FROM_CPP) and any(file.startswith(_TARGETS) for file in files))


def _is_ttnns(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] == "ttnn"


def _is_our_object(value: object) -> bool:
    return type(value).__module__.startswith("cclsweep.")


def last_step(error: BaseException) -> TracebackType | None:
    """Returns the innermost entry of an exception's traceback."""
    step = error.__traceback__
    while step and step.tb_next:
        step = step.tb_next
    return step


def original(error: BaseException) -> BaseException:
    """Returns the exception that one only passes on, as `raise RuntimeError(f"failed: {e}")` does, or else itself."""
    for _ in range(20):  # a chain can be made to loop
        inner, step = error.__cause__ or error.__context__, last_step(error)
        if inner is None or step is None or _is_ttnns(step.tb_frame) or not is_raise(step):
            break
        # The second is contextlib's, for a context manager that catches an error and yields again.
        if not (error.__cause__ or str(inner) in str(error) or str(error).startswith("generator didn't stop")):
            break
        error = inner
    return error


def is_tests_own(error: BaseException, test_files: Collection[str]) -> bool:
    """Returns whether the test itself raised an exception: by a statement of its own, or through a built-in."""
    step = last_step(original(error))
    if step is None or step.tb_frame.f_code.co_filename not in test_files:
        return False
    if not _operation(step).startswith(("CALL", "PRECALL")):
        # An operator may be a compiled library's too, as in tensor[9].
        return not isinstance(error, RuntimeError) or is_raise(step)
    # A compiled function leaves no frame, so only the call's text tells int("x") from ttnn.Shape("x").
    calls = list(_calls_at(step))
    return bool(calls) and all(_is_built_in(call.func, step.tb_frame) for call in calls)


def is_raise(step: TracebackType) -> bool:
    """Returns whether an exception left a frame by `raise` or `assert`, and not from within a call or an operator."""
    return _operation(step) == "RAISE_VARARGS"


def _operation(step: TracebackType) -> str:
    done = [each for each in dis.get_instructions(step.tb_frame.f_code) if each.offset <= step.tb_lasti]
    return done[-1].opname if done else ""


def _calls_at(step: TracebackType) -> Iterator[ast.Call]:
    """Yields the call that was being made; on Python 3.10, which records no columns, every call on its line."""
    code = step.tb_frame.f_code
    positions = getattr(code, "co_positions", None)
    _, end_line, _, end = next(islice(positions(), step.tb_lasti // 2, None)) if positions else (None,) * 4
    for node in ast.walk(syntax_of(code.co_filename)):
        if not isinstance(node, ast.Call) or not node.lineno <= step.tb_lineno <= (node.end_lineno or 0):
            continue
        if end is None or (node.end_lineno, node.end_col_offset) == (end_line, end):
            yield node


def _is_built_in(callee: ast.expr, frame: FrameType) -> bool:
    names = {**frame.f_globals, **frame.f_locals}
    if isinstance(callee, ast.Name):
        return callee.id not in names and hasattr(builtins, callee.id)
    owner = callee.value if isinstance(callee, ast.Attribute) else None
    if isinstance(owner, ast.Name):
        return type(names.get(owner.id)) in _BUILT_IN_VALUES
    return isinstance(owner, (ast.Constant, ast.List, ast.Tuple, ast.Dict))
