"""This module sees what a module's own `run` does with ttnn, on a target where no kernel runs.

ttnn's own operation hooks fire only in its slow, logging mode, so the few entry points that matter are wrapped.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import wraps
from types import FrameType
from typing import Any

from cclsweep.loading.guards import around_ttnn_import
from cclsweep.space.formula import is_users

# These methods of a tensor hand its values to the host.
READERS = ("to_torch", "to_torch_with_padded_shape", "to_numpy", "to_list", "item")
_OPENERS = ("open_device", "open_mesh_device", "CreateDevice", "CreateDevices")
# These are registered as operations, but only make, move or free a tensor.
_TRANSFERS = (
    *("from_torch", "to_torch", "as_tensor", "from_buffer", "to_device", "from_device", "load_tensor", "dump_tensor"),
    *("deallocate", "empty", "empty_like", "zeros", "ones", "full", "allocate_tensor_on_device"),
    *("allocate_tensor_on_host", "copy_host_to_device_tensor", "copy_device_to_host_tensor"),
)


@dataclass
class Reader:
    """A reader is a call of the user's that was under way when an op's data was read."""

    frame: FrameType
    # These are the lines that it has run since, the latest last. A frame's own line may be that of a `with`.
    lines: dict[int, None] = field(default_factory=dict)
    # This is the last exception that came through it.
    error: BaseException | None = None


@dataclass
class Activity:
    """An activity is what one vector did with ttnn."""

    used_ttnn: bool = False
    op_ran: bool = False
    # A module may catch an op's error and go on to compare a buffer that the op never wrote.
    op_raised: bool = False
    shape_last_read: tuple[int, ...] = ()
    readers: dict[FrameType, Reader] = field(default_factory=dict)
    # This is the outermost of them: the call of `run` itself.
    run: Reader | None = None


class TtnnWatch:
    """A watch records each vector's activity, whenever and by whomever ttnn is imported."""

    def __init__(self, caller: str) -> None:
        """`caller` is the file that calls the user's `run`."""
        self._caller = caller
        self._activity, self._depth = Activity(), 0
        self._undo = ExitStack()

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Wraps ttnn for the length of a block. Enter it before the module binds any of ttnn's names."""

        def import_and_wrap(do_import: Callable[[], None]) -> None:
            do_import()
            self._wrap(sys.modules["ttnn"])

        if "ttnn" in sys.modules:
            self._wrap(sys.modules["ttnn"])
        with self._undo, around_ttnn_import(import_and_wrap):
            yield

    @contextmanager
    def vector(self) -> Iterator[Activity]:
        """Yields the record of what happens within the block."""
        self._activity = Activity()
        try:
            yield self._activity
        finally:
            if sys.gettrace() is _trace_no_call:
                sys.settrace(None)
            self._activity = Activity()

    def _wrap(self, ttnn: Any) -> None:
        decorators = getattr(ttnn, "decorators", None)
        for name in ("FastOperation", "Operation"):
            self._replace(getattr(decorators, name, None), "__call__", self._operate)
        for name in READERS:
            self._replace(getattr(ttnn, "Tensor", None), name, self._read)
        for name in _OPENERS:
            self._replace(ttnn, name, self._open)

    def _replace(self, owner: object, name: str, through: Callable[[Callable[[], Any], tuple[Any, ...]], Any]) -> None:
        if not callable(real := inspect.getattr_static(owner, name, None)) or owner is None:
            return

        @wraps(real)
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            return through(lambda: real(*arguments, **keywords), arguments)

        setattr(owner, name, wrapper)
        self._undo.callback(setattr, owner, name, real)

    def _open(self, call: Callable[[], Any], _: tuple[Any, ...]) -> Any:
        self._activity.used_ttnn = True
        return call()

    def _operate(self, call: Callable[[], Any], arguments: tuple[Any, ...]) -> Any:
        self._activity.used_ttnn = True
        self._depth += 1
        try:
            result = call()
        except Exception:
            self._activity.op_raised |= self._depth == 1
            raise
        finally:
            self._depth -= 1
        name = str(arguments[0].python_fully_qualified_name).rpartition(".")[2]
        if not self._depth and name not in _TRANSFERS and _is_on_device([result, *arguments]):
            self._activity.op_ran = True
        return result

    def _read(self, call: Callable[[], Any], _: tuple[Any, ...]) -> Any:
        values = call()
        if self._activity.op_ran:
            self._activity.shape_last_read = tuple(getattr(values, "shape", ()))
            self._follow(inspect.currentframe())
        return values

    def _follow(self, frame: FrameType | None) -> None:
        """Follows the user's calls that are under way, to learn which `return` each of them takes."""
        is_free = sys.gettrace() in (None, _trace_no_call)  # of a debugger
        readers, outermost = self._activity.readers, None
        # Beyond the executor's frame lies the host program, if the worker is in its process.
        while frame and (frame.f_code.co_filename != self._caller):
            if is_users(frame.f_code.co_filename):
                if frame not in readers:
                    readers[frame] = Reader(frame, {frame.f_lineno: None})
                    if is_free:
                        frame.f_trace = _recording(readers[frame])
                        sys.settrace(_trace_no_call)
                outermost = readers[frame]
            frame = frame.f_back
        if frame:  # else this is another thread
            self._activity.run = outermost


def _trace_no_call(frame: FrameType, event: str, argument: Any) -> None:
    """Traces no new call. Python needs some global trace function before it heeds a frame's own."""


def _recording(reader: Reader) -> Callable[[FrameType, str, Any], Any]:
    def record(frame: FrameType, event: str, argument: Any) -> Any:
        if event == "line":
            reader.lines.pop(frame.f_lineno, None)
            reader.lines[frame.f_lineno] = None
        elif event == "exception":
            reader.error = argument[1]
        return record

    return record


def _is_on_device(value: object) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(_is_on_device, value))
    ttnn: Any = sys.modules["ttnn"]
    return isinstance(value, ttnn.Tensor) and bool(ttnn.is_tensor_storage_on_device(value))
