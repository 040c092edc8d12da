"""What the outcome of a module's own `run` is worth on a target that runs no kernels: the mock, or the emulator.

A vector that uses no ttnn device is judged as it is anywhere. For one that does:

- On the emulator, which has no such device, it is `unsupported`.
- On the mock, a pass is `accepted`.
- On the mock, it is `unsupported` if ttnn refuses it for running under slow dispatch.
- On the mock, it is `unsupported` if it fails after reading data that an op should have written, unless ttnn raised an
  error or the test itself is broken. No data moved, so a comparison had to fail. But it may have been another check
  that failed, so this is no pass.

Any other failure stands. The rules need to know what a vector did with ttnn, which a `TtnnWatch` records. ttnn's own
operation hooks fire only in its slow, logging mode, so the few entry points that matter are wrapped.
"""

import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial, wraps
from pathlib import Path
from types import ModuleType
from typing import Any

from cclsweep.loading.guards import around_ttnn_import
from cclsweep.statuses import Status
from cclsweep.targets.testbed import Testbed
from cclsweep.text import one_line
from cclsweep.worker import blame
from cclsweep.worker.task import Outcome, Task

# The mock runs under slow dispatch, and ttnn refuses these there alone.
_SLOW_DISPATCH_LIMIT = re.compile(r"(not |un)supported (for|with) slow dispatch|fast dispatch must be enabled", re.I)

_OPERATION_CLASSES = ("FastOperation", "Operation")
_OPENERS = ("open_device", "open_mesh_device", "CreateDevice", "CreateDevices")
# These methods of a tensor hand its values to the host.
_READERS = ("to_torch", "to_torch_with_padded_shape", "to_numpy", "to_list", "item")
# These are registered as operations, but only make, move or free a tensor.
_TRANSFERS = (
    "allocate_tensor_on_device",
    "allocate_tensor_on_host",
    "as_tensor",
    "copy_device_to_host_tensor",
    "copy_host_to_device_tensor",
    "deallocate",
    "dump_tensor",
    "empty",
    "empty_like",
    "from_buffer",
    "from_device",
    "from_torch",
    "full",
    "load_tensor",
    "ones",
    "to_device",
    "to_torch",
    "zeros",
)


@dataclass
class Activity:
    """What one vector did with ttnn."""

    # It opened a device, or called an operation.
    used_ttnn: bool = False
    op_ran: bool = False
    # It read a tensor's values after an op had run.
    read_data: bool = False
    # An op raised, or the vector's failure quotes a check of ttnn's. A module may catch an op's error, and go on to
    # compare a buffer that the op never wrote.
    met_error: bool = False

    def note_failure(self, text: str) -> None:
        """Takes note of the words in which the vector failed. ttnn also raises in functions that are no ops."""
        if blame.failed_ttnn_check(text):
            self.met_error = True


def judged_without_kernels(
    outcome: Outcome, task: Task, testbed: Testbed, activity: Activity, device: object
) -> Outcome:
    """Returns an outcome under the rules above. `device` is what the module's fixture gave."""
    was_given_device = type(device).__module__.startswith("ttnn")
    # A pass may rest on a device that an earlier vector opened. Only this vector's own use excuses a failure.
    passed_with_device = outcome.status == Status.PASS and (was_given_device or _has_opened_a_device())
    if not (was_given_device or activity.used_ttnn or passed_with_device):
        return outcome
    if not testbed.target.uses_ttnn:
        reason = "the module opens a ttnn device, and the emulator has none. Use another target"
        return Outcome(Status.UNSUPPORTED, reason)
    if passed_with_device:
        return replace(outcome, status=Status.ACCEPTED)
    if outcome.defect or outcome.status not in (Status.MISMATCH, Status.ERROR):
        return outcome

    said = one_line(outcome.message)
    if outcome.status == Status.ERROR and _SLOW_DISPATCH_LIMIT.search(outcome.message[:500]):
        return Outcome(Status.UNSUPPORTED, f"the mock runs under slow dispatch: {said}")
    if not activity.read_data or activity.met_error:
        return outcome
    if task.mark_under(testbed).of_kind("must_reject"):
        return replace(outcome, op_ran=True)  # it takes no data to see that ttnn did not reject it
    return Outcome(Status.UNSUPPORTED, f"it failed after reading an op's data, and the mock moves none: {said}")


def _has_opened_a_device() -> bool:
    """Returns whether this worker has opened a mock device, which makes its private kernel cache."""
    cache_folder = os.environ.get("TT_METAL_CACHE")
    if "ttnn" not in sys.modules or not cache_folder:
        return False
    return Path(cache_folder).exists()


# Stands between a caller and a function of ttnn's. It is given the call to make, and its positional arguments.
_Observer = Callable[[Callable[[], Any], tuple[Any, ...]], Any]


class TtnnWatch:
    """Records each vector's activity, whenever and by whomever ttnn is imported."""

    def __init__(self) -> None:
        self._activity = Activity()
        # The number of operations under way. One that another calls is part of that one.
        self._depth = 0
        self._unwrap = ExitStack()

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Wraps ttnn for the length of a block. Enter it before the module binds any of ttnn's names."""

        def import_and_wrap(do_import: Callable[[], None]) -> None:
            do_import()
            self._wrap_entry_points(sys.modules["ttnn"])

        if "ttnn" in sys.modules:
            self._wrap_entry_points(sys.modules["ttnn"])
        with self._unwrap, around_ttnn_import(import_and_wrap):
            yield

    def start_vector(self) -> Activity:
        """Returns the record of all that happens until this is next called."""
        self._activity = Activity()
        return self._activity

    def _wrap_entry_points(self, ttnn: ModuleType) -> None:
        decorators = getattr(ttnn, "decorators", None)
        for name in _OPERATION_CLASSES:
            self._wrap(getattr(decorators, name, None), "__call__", self._observe_operation)
        for name in _READERS:
            self._wrap(getattr(ttnn, "Tensor", None), name, self._observe_read)
        for name in _OPENERS:
            self._wrap(ttnn, name, self._observe_open)

    def _wrap(self, owner: object, name: str, observer: _Observer) -> None:
        real = inspect.getattr_static(owner, name, None)
        if owner is None or not callable(real):
            return  # this release of ttnn lacks it

        @wraps(real)
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            return observer(partial(real, *arguments, **keywords), arguments)

        setattr(owner, name, wrapper)
        self._unwrap.callback(setattr, owner, name, real)

    def _observe_open(self, call: Callable[[], Any], _arguments: tuple[Any, ...]) -> Any:
        self._activity.used_ttnn = True
        return call()

    def _observe_operation(self, call: Callable[[], Any], arguments: tuple[Any, ...]) -> Any:
        self._activity.used_ttnn = True
        is_outermost = self._depth == 0
        self._depth += 1
        try:
            result = call()
        except Exception:
            if is_outermost:
                self._activity.met_error = True
            raise
        finally:
            self._depth -= 1
        operation = arguments[0]
        _, _, name = str(operation.python_fully_qualified_name).rpartition(".")
        if is_outermost and name not in _TRANSFERS and _holds_device_tensor([result, *arguments]):
            self._activity.op_ran = True
        return result

    def _observe_read(self, call: Callable[[], Any], _arguments: tuple[Any, ...]) -> Any:
        values = call()
        if self._activity.op_ran:
            self._activity.read_data = True
        return values


def _holds_device_tensor(value: object) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(_holds_device_tensor, value))
    ttnn = sys.modules["ttnn"]
    return isinstance(value, ttnn.Tensor) and bool(ttnn.is_tensor_storage_on_device(value))
