"""The executor of a module's own `run`: that of a tt-metal module, or of a `Suite(run=...)`.

The module is loaded once for each worker, and a tt-metal module's fixture stays open as long. For each vector, `run` is
called with the module's own objects. With --perf it is called again for each sample, and every call must pass.

returned.py reads what it returns, and strays.py catches what it raises in other threads. no_kernels.py says what its
outcome is worth on the mock and the emulator, and file_versions.py which files it depended on.
"""

import importlib
import inspect
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from cclsweep.errors import SweepError, Unsupported
from cclsweep.loading import declarations
from cclsweep.loading.modules import loading
from cclsweep.loading.staleness import source_files
from cclsweep.space.expansion import Space
from cclsweep.space.formula import is_users
from cclsweep.space.values import Values, encode, holds_object
from cclsweep.statuses import Status
from cclsweep.store.records import Timing
from cclsweep.store.vectors import TT_METAL
from cclsweep.targets.testbed import Testbed
from cclsweep.text import one_line
from cclsweep.worker import blame, classify, timing
from cclsweep.worker.file_versions import FileVersions
from cclsweep.worker.no_kernels import Activity, TtnnWatch, judged_without_kernels
from cclsweep.worker.returned import Returned, read_returned
from cclsweep.worker.strays import Strays
from cclsweep.worker.task import Outcome, Renew, Task

Item = TypeVar("Item")
# A suite's values as its module made them, each by its axis and its stable form.
LiveValues = dict[tuple[str, str], object]

_LONGEST_PASS_MESSAGE = 1000


class UsersError(Exception):
    """Carries what the user's code raised, so that it is never taken for a mistake of ours."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(error)
        self.error = error


def _call_users(function: Callable[[], Item]) -> Item:
    """Calls the user's code, and raises UsersError if that raises."""
    try:
        return function()
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # pytest.fail and sys.exit raise no Exception
        raise UsersError(error) from None


class FunctionExecutor:
    """An `Executor` that holds one module, loaded, and its fixture, open."""

    def __init__(self, testbed: Testbed, task: Task) -> None:
        self._testbed = testbed
        self._is_tt_metal = task.kind == TT_METAL
        self._strays = Strays()
        self._watch = TtnnWatch()
        self._live_values: dict[str, LiveValues] = {}
        with ExitStack() as stack:
            stack.enter_context(self._strays.catching())
            if not testbed.target.runs_kernels:
                stack.enter_context(self._watch.installed())
            self._module = stack.enter_context(loading(Path(task.path), in_worker=True))
            self._versions = FileVersions(testbed.root, task.loaded_from, source_files(self._module))
            self._native_suites = declarations.native_suites(self._module)

            self._fixture = self._run_fixture()
            with self._versions.watching():
                opened = _call_users(self._advance_fixture)
            if not isinstance(opened, tuple) or len(opened) != 2:
                raise SweepError("mesh_device_fixture must yield (device, label)")
            self._device = opened[0]
            self._strays.ignore_running_threads()
            self._loaded = stack.pop_all()

    def _run_fixture(self) -> Iterator[tuple[Any, str]]:
        """Yields the device and its label. When it is resumed, it tears them down."""
        own_fixture = getattr(self._module, "mesh_device_fixture", None)
        if not self._is_tt_metal:
            yield None, ""
        elif own_fixture:
            yield from own_fixture()
        elif self._testbed.target.uses_ttnn:
            ttnn = importlib.import_module("ttnn")
            device = ttnn.open_device(device_id=0)
            yield device, "device 0"
            ttnn.close_device(device)
        else:
            raise Unsupported("a module with no mesh_device_fixture gets ttnn's device 0, and the emulator has none")

    def _advance_fixture(self) -> object:
        return next(self._fixture, None)

    def close(self) -> None:
        """Tears the fixture down. It raises UsersError if that fails, or if a thread has since the last vector."""
        with self._loaded:
            _call_users(self._advance_fixture)
            if stray := self._strays.take_last():
                raise UsersError(stray.error)

    def abandon(self) -> None:
        """Forgets the module without tearing its fixture down."""
        self._loaded.close()

    def run(self, task: Task, renew: Renew) -> Outcome:
        with self._versions.watching():
            outcome = self._run(task, renew)
        outcome.files = self._versions.take() or None
        return outcome

    def _run(self, task: Task, renew: Renew) -> Outcome:
        activity = self._watch.start_vector()
        try:
            outcome = self._outcome_of(self._make_calls(task, renew), activity)
        except UsersError as caught:
            outcome = self._failure(task, caught.error, activity)
        except SweepError as error:
            outcome = self._failure(task, error, activity)

        stray = None if outcome.fatal else self._strays.take(renew)
        if stray:
            # It outweighs the vector's own failure. It may be an earlier vector's, so no mark of this one excuses it.
            outcome = self._failure(task, stray.error, activity)
            outcome.defect = True
            outcome.message = f"{outcome.message} ({stray.place})"
        if not self._testbed.target.runs_kernels:
            outcome = judged_without_kernels(outcome, task, self._testbed, activity, self._device)
        outcome.call = f"{task.module}.run"
        return outcome

    def _make_calls(self, task: Task, renew: Renew) -> list[Returned]:
        """Calls `run` once, and with --perf goes on for as long as it passes and gives a time."""
        testbed = self._testbed
        if testbed.target.runs_kernels and not testbed.timeout and "ttnn" in sys.modules:
            renew(testbed.target.compile_seconds)
        calls = [self._call(task)]
        further_calls = timing.WARM_UP_CALLS + testbed.samples if testbed.samples else 0
        for _ in range(further_calls):
            if not (calls[-1].ok and calls[-1].nanoseconds):
                break
            renew(0)
            calls.append(self._call(task))
        return calls

    def _outcome_of(self, calls: Sequence[Returned], activity: Activity) -> Outcome:
        last = calls[-1]
        if not last.ok:
            activity.note_failure(last.message)
            return classify.from_verdict(last.message, Status.MISMATCH)
        perf = self._timing_of(calls) if last.nanoseconds else None
        return Outcome(Status.PASS, last.message[:_LONGEST_PASS_MESSAGE], perf=perf)

    def _timing_of(self, calls: Sequence[Returned]) -> Timing:
        timed_by = "module" if self._is_tt_metal else "host"
        times_ns = [call.nanoseconds or 0 for call in calls]
        if self._testbed.samples:
            perf = timing.summary(timed_by, times_ns[0], times_ns[-self._testbed.samples :])
        else:
            perf = timing.summary(timed_by, None, times_ns)
        if self._testbed.device_perf:
            # What the module does on its device, and when, is its own affair, so no program can be picked out.
            timing.add_device_times(perf, [])
        return perf

    def _failure(self, task: Task, error: BaseException, activity: Activity) -> Outcome:
        activity.note_failure(blame.text_of(error))
        outcome = classify.from_users_exception(error)
        outcome.raised_by_test = blame.is_tests_own(error, self._test_files(task))
        return outcome

    def _test_files(self, task: Task) -> list[str]:
        """Returns the module's file, and that of its `run` if the user keeps that elsewhere."""
        suite = self._native_suites.get(task.suite)
        run = suite._run.declared if suite and suite._run else getattr(self._module, "run", None)
        code = getattr(run, "__code__", None)
        if code and is_users(code.co_filename):
            return [task.path, code.co_filename]
        return [task.path]

    def _call(self, task: Task) -> Returned:
        arguments = self._arguments(task)
        if self._is_tt_metal:
            return self._call_tt_metal(arguments)
        return self._call_native(task.suite, arguments)

    def _call_tt_metal(self, arguments: Values) -> Returned:
        try:
            return _call_users(lambda: read_returned(self._module.run(**arguments, device=self._device)))
        except UsersError as caught:
            if isinstance(caught.error, TypeError):
                self._check_signature(arguments)
            raise

    def _check_signature(self, arguments: Values) -> None:
        try:
            inspect.signature(self._module.run).bind(**arguments, device=None)
        except TypeError as error:
            raise SweepError(f"run does not take the suite's axes and `device`: {error}") from None

    def _call_native(self, suite: str, arguments: Values) -> Returned:
        """Calls the function of a `Suite(run=...)`, which the host times, and which passes if it returns nothing."""
        run = self._native_suites[suite]._run
        if run is None or not set(run.reads) <= set(arguments):
            raise SweepError(f"suite '{suite}' has changed since it was expanded. Start a new run")
        call = partial(run.function, *(arguments[name] for name in run.reads))
        start = time.perf_counter_ns()
        value = _call_users(call)
        elapsed = time.perf_counter_ns() - start
        if value is None:
            return Returned(ok=True, nanoseconds=elapsed)
        return _call_users(partial(read_returned, value))._replace(nanoseconds=elapsed)

    def _arguments(self, task: Task) -> Values:
        """Returns the vector's values as the module's own objects, which are found by their stable form."""
        if task.suite not in self._live_values:
            self._live_values[task.suite] = _live_values_of(self._space_of(task.suite))
        live = self._live_values[task.suite]
        arguments = {}
        for name, text in task.vector.texts.items():
            if (name, text) in live:
                value = live[name, text]
            elif holds_object(text):
                shown = one_line(text)
                raise SweepError(f"axis '{name}' no longer lists {shown}. List the same values in every process")
            else:
                value = task.values[name]
            arguments[name] = declarations.fresh(value)
        return arguments

    def _space_of(self, suite: str) -> Space:
        if self._is_tt_metal and suite in self._tt_metal_spaces:
            return self._tt_metal_spaces[suite]
        if not self._is_tt_metal and suite in self._native_suites:
            return self._native_suites[suite]._space(self._testbed.machine)
        raise SweepError(f"the module no longer declares suite '{suite}'. Start a new run")

    @cached_property
    def _tt_metal_spaces(self) -> dict[str, Space]:
        return declarations.spaces(self._module, lambda _warning: None)


def _live_values_of(space: Space) -> LiveValues:
    # Numbers and text need no look-up, and a long range of them would cost every new worker seconds.
    axes = [axis for axis in space.axes if not isinstance(axis.listed, range)]
    live: LiveValues = {}
    for axis in axes:
        for row in axis.rows():
            for name, value in zip(axis.names, row, strict=True):
                if type(value) not in (int, float, str):
                    live[name, encode(value)] = value
    return live
