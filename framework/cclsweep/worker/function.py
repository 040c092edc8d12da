"""This module runs a module's own `run`: a tt-metal module's, or that of a Suite(run=...).

This module reads what a module's `run` returned.

This module catches the exceptions that Python only prints: those of other threads, and of destructors.
"""

import importlib
import inspect
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from math import inf
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from cclsweep.errors import SweepError, Unsupported
from cclsweep.loading import declarations
from cclsweep.loading.declarations import native_suites
from cclsweep.loading.modules import loading
from cclsweep.space.formula import is_users
from cclsweep.space.rules import SlowPattern, describes
from cclsweep.space.values import Values, encode, holds_object
from cclsweep.statuses import Status
from cclsweep.store.vectors import TT_METAL
from cclsweep.targets.testbed import Testbed
from cclsweep.text import one_line
from cclsweep.worker import blame, classify, timing
from cclsweep.worker.comparisons import is_only_data
from cclsweep.worker.task import Outcome, Renew, Task
from cclsweep.worker.ttnn_watch import Activity, TtnnWatch

_PROTOCOL = "Return (ok, message), or [(ok, message), nanoseconds]"


class Answer(NamedTuple):
    """An answer is one call's verdict, and the time that it reported."""

    ok: bool
    message: str
    nanoseconds: float | None


def read_answer(returned: Any) -> Answer:
    """Returns the answer, or refuses one that could hide a failure.

    It is strict, since any list or tuple is true: a loose reading would turn [(False, ...), 12] into a pass.
    """
    verdict, nanoseconds = returned, None
    if isinstance(returned, (list, tuple)) and len(returned) == 2 and isinstance(returned[0], (list, tuple)):
        verdict, nanoseconds = returned
    ok, message, *rest = verdict if isinstance(verdict, (list, tuple)) and len(verdict) >= 2 else (verdict, "")
    if getattr(ok, "shape", None) == ():  # a numpy or torch scalar
        ok = ok.item()
    is_number = isinstance(nanoseconds, Real) and not isinstance(nanoseconds, bool)
    # Anything more could be another device's verdict, and that one could be False.
    has_more = isinstance(message, (bool, np.bool_, tuple)) or _may_be_failure(message)
    has_more = has_more or any(each is not None for each in rest)
    if not isinstance(ok, int) or ok not in (0, 1) or (ok and (has_more or not (is_number or nanoseconds is None))):
        raise SweepError(f"run returned {one_line(repr(returned), 100)}. {_PROTOCOL}")
    time_taken = float(nanoseconds or 0) if is_number else 0
    return Answer(bool(ok), "" if message is None else str(message), time_taken if 0 < time_taken < inf else None)


def _may_be_failure(message: object, depth: int = 0, *, is_named: bool = False) -> bool:
    """Returns whether a message holds a False, a 0 or an exception. A named 0, as in {"errors": 0}, is a count."""
    if hasattr(message, "tolist"):
        message = message.tolist()
    if isinstance(message, int):
        return message is False or (message == 0 and not is_named)
    if isinstance(message, Collection) and not isinstance(message, (str, bytes)):
        is_named = is_named or isinstance(message, Mapping)
        parts = message.values() if isinstance(message, Mapping) else message
        return depth > 16 or any(_may_be_failure(part, depth + 1, is_named=is_named) for part in parts)
    return isinstance(message, (BaseException, Iterator))


# A thread may be meant to live on, so the wait for it has a limit. A later failure is still reported.
_GRACE_SECONDS = 2.0


class Strays:
    """This holds the stray exceptions that nobody has been told of yet."""

    def __init__(self) -> None:
        self._caught: list[tuple[str, BaseException]] = []
        self._known = set(threading.enumerate())
        self._lingering: list[threading.Thread] = []

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Catches stray exceptions for the length of a block. They are still printed."""
        of_threads, of_destructors = threading.excepthook, sys.unraisablehook

        def in_thread(event: threading.ExceptHookArgs) -> None:
            error = event.exc_value
            if error and not (isinstance(error, SystemExit) and not error.code):
                self._caught.append(("in a thread", error))
            of_threads(event)

        def in_destructor(event: Any) -> None:
            if isinstance(event.exc_value, AssertionError):  # libraries' destructors often raise others, harmlessly
                self._caught.append(("in a destructor", event.exc_value))
            of_destructors(event)

        threading.excepthook, sys.unraisablehook = in_thread, in_destructor
        try:
            yield
        finally:
            threading.excepthook, sys.unraisablehook = of_threads, of_destructors

    def ignore_running_threads(self) -> None:
        """Stops waiting for the threads that exist now, such as a fixture's. Their failures still count."""
        self._known = set(threading.enumerate())

    def take(self, renew: Callable[[float], None]) -> tuple[str, BaseException] | None:
        """Waits for new threads to end, and returns where the first stray exception was raised, and what it was."""
        fresh = [thread for thread in threading.enumerate() if thread not in self._known]
        self._known.update(fresh)
        # A pool's threads never end, and it hands their exceptions to whoever asks for the results.
        if awaited := [each for each in fresh if not each.daemon and not each.name.startswith("ThreadPoolExecutor")]:
            renew(_GRACE_SECONDS)
            self._lingering += awaited
        return self._after(awaited)

    def take_last(self) -> tuple[str, BaseException] | None:
        """Returns what `take` does, after one more wait for the threads that outlived their vectors."""
        return self._after(self._lingering)

    def _after(self, threads: list[threading.Thread]) -> tuple[str, BaseException] | None:
        deadline = time.monotonic() + _GRACE_SECONDS
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
        caught, self._caught = self._caught, []
        return caught[0] if caught else None


Returned = TypeVar("Returned")

# The mock runs under slow dispatch, and ttnn refuses these there alone.
_MOCK_LIMIT = re.compile(r"(not |un)supported (for|with) slow dispatch|fast dispatch must be enabled", re.IGNORECASE)


class UsersError(Exception):
    """This carries what the user's code raised, so that it is never taken for a mistake of ours."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(error)
        self.error = error


def _users(call: Callable[[], Returned]) -> Returned:
    try:
        return call()
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # pytest.fail and sys.exit raise no Exception
        raise UsersError(error) from None


class FunctionExecutor:
    """This holds one module, loaded, and its fixture, open."""

    def __init__(self, settings: Testbed, task: Task) -> None:
        self._settings, self._strays, self._watch = settings, Strays(), TtnnWatch(__file__)
        with ExitStack() as stack:
            stack.enter_context(self._strays.catching())
            if not settings.target.runs_kernels:
                stack.enter_context(self._watch.installed())
            self._module = stack.enter_context(loading(Path(task.path), in_worker=True))
            self._is_tt_metal = task.kind == TT_METAL
            self._suites = native_suites(self._module)
            self._theirs = cache(lambda: declarations.spaces(self._module, lambda _: None))
            self._live = cache(self._live_values)
            self._fixture = self._open_fixture() if self._is_tt_metal else iter([(None, "")])
            opened = _users(partial(next, self._fixture, None))
            if not isinstance(opened, tuple) or len(opened) != 2:
                raise SweepError("mesh_device_fixture must yield (device, label)")
            self._device = opened[0]
            self._strays.ignore_running_threads()
            self._scope = stack.pop_all()

    def _open_fixture(self) -> Iterator[Any]:
        if fixture := getattr(self._module, "mesh_device_fixture", None):
            yield from fixture()
            return
        if not self._settings.target.uses_ttnn:
            raise Unsupported("a module with no mesh_device_fixture gets ttnn's device 0, and the emulator has none")
        ttnn = importlib.import_module("ttnn")
        device = ttnn.open_device(device_id=0)
        yield device, "device 0"
        ttnn.close_device(device)

    def close(self) -> None:
        """Tears the fixture down. It raises UsersError if that fails, or if a thread has since the last vector."""
        with self._scope:
            _users(partial(next, self._fixture, None))
            if stray := self._strays.take_last():
                raise UsersError(stray[1])

    def abandon(self) -> None:
        """Forgets the module without tearing its fixture down."""
        self._scope.close()

    def run(self, task: Task, renew: Renew) -> Outcome:
        error = None
        with self._watch.vector() as activity:
            try:
                outcome = self._sampled(task, renew)
            except (UsersError, SweepError) as caught:
                error = caught.error if isinstance(caught, UsersError) else caught
                outcome = self._failure(task, error)
        if not self._settings.target.runs_kernels:
            outcome = self._without_kernels(task, outcome, error, activity)
        if not outcome.fatal and (stray := self._strays.take(renew)):
            # It outweighs the vector's own failure, which a mark may excuse.
            outcome = self._failure(task, stray[1])
            outcome.message = f"{outcome.message} ({stray[0]})"
            if not self._settings.target.runs_kernels:
                outcome = self._without_kernels(task, outcome, stray[1], activity)
        outcome.call = f"{task.module}.run"
        activity.readers, activity.run = {}, None  # their frames hold tensors, which must not crowd the next vector
        return outcome

    def _failure(self, task: Task, error: BaseException) -> Outcome:
        outcome = classify.from_users_exception(error)
        suite = self._suites.get(task.suite)
        run = suite._run.declared if suite and suite._run else getattr(self._module, "run", None)
        file = getattr(getattr(run, "__code__", None), "co_filename", "")
        outcome.raised_by_test = blame.is_tests_own(error, (task.path, file if is_users(file) else task.path))
        return outcome

    def _sampled(self, task: Task, renew: Renew) -> Outcome:
        wanted = self._settings.samples
        if self._settings.target.runs_kernels and not self._settings.timeout and "ttnn" in sys.modules:
            renew(self._settings.target.compile_seconds)
        answers = [self._call(task)]
        while wanted and answers[-1].ok and answers[-1].nanoseconds and len(answers) <= wanted + timing.WARM_UP_CALLS:
            renew(0)
            answers.append(self._call(task))
        last = answers[-1]
        if not last.ok:
            return classify.from_text(last.message, Status.MISMATCH)
        outcome = Outcome(Status.PASS, last.message[:1000])
        if last.nanoseconds:
            samples = [answer.nanoseconds or 0 for answer in answers[-(wanted or 1) :]]
            timed_by = "module" if self._is_tt_metal else "host"
            outcome.perf = timing.summary(timed_by, answers[0].nanoseconds if wanted else None, samples)
            if self._settings.device_perf:
                # What the module does on its device, and when, is its own affair, so no program can be picked out.
                timing.add_device_times(outcome.perf, [])
        return outcome

    def _call(self, task: Task) -> Answer:
        arguments = self._arguments(task)
        if not self._is_tt_metal:
            run = self._suites[task.suite]._run
            if run is None or not set(run.reads) <= set(arguments):
                raise SweepError(f"suite '{task.suite}' has changed since it was expanded. Start a new run")
            call = partial(run.function, *(arguments[name] for name in run.reads))
            start = time.perf_counter_ns()
            returned = _users(call)
            elapsed = time.perf_counter_ns() - start
            answer = Answer(True, "", None) if returned is None else _users(partial(read_answer, returned))
            return answer._replace(nanoseconds=elapsed)
        try:
            return _users(lambda: read_answer(self._module.run(**arguments, device=self._device)))
        except UsersError as caught:
            if isinstance(caught.error, TypeError):
                self._check_signature(arguments)
            raise

    def _check_signature(self, arguments: Values) -> None:
        try:
            inspect.signature(self._module.run).bind(**arguments, device=None)
        except TypeError as error:
            raise SweepError(f"run does not take the suite's axes and `device`: {error}") from None

    def _arguments(self, task: Task) -> Values:
        """Returns the vector's values as the module's own objects, which are found by their stable form."""
        live, arguments = self._live(task.suite), {}
        for name, text in task.vector.texts.items():
            if (name, text) not in live and holds_object(text):
                raise SweepError(
                    f"axis '{name}' no longer lists {one_line(text)}. List the same values in every process"
                )
            arguments[name] = declarations.fresh(live[name, text] if (name, text) in live else task.values[name])
        return arguments

    def _live_values(self, suite: str) -> dict[tuple[str, str], Any]:
        if self._is_tt_metal:
            space = self._theirs().get(suite)
        else:
            space = self._suites[suite]._space(self._settings.machine) if suite in self._suites else None
        if space is None:
            raise SweepError(f"the module no longer declares suite '{suite}'. Start a new run")
        # Numbers and text need no look-up, and a long range of them would cost every new worker seconds.
        axes = [axis for axis in space.axes if not isinstance(axis.listed, range)]
        pairs = (pair for axis in axes for row in axis.rows() for pair in zip(axis.names, row, strict=True))
        return {(name, encode(value)): value for name, value in pairs if type(value) not in (int, float, str)}

    def _without_kernels(self, task: Task, outcome: Outcome, error: BaseException | None, did: Activity) -> Outcome:
        """Returns what an outcome is worth where ttnn's devices are only the mock."""
        has_device = type(self._device).__module__.startswith("ttnn")
        # A pass may rest on a device that an earlier vector opened. Only this vector's own use excuses a failure.
        if not (has_device or did.used_ttnn or (outcome.status == Status.PASS and _has_opened_a_device())):
            return outcome
        if not self._settings.target.uses_ttnn:
            reason = "the module opens a ttnn device, and the emulator has none. Use another target"
            return Outcome(Status.UNSUPPORTED, reason)
        if outcome.status == Status.PASS:
            outcome.status = Status.ACCEPTED if has_device or _has_opened_a_device() else Status.PASS
        elif outcome.status == Status.ERROR and not outcome.defect and _MOCK_LIMIT.search(outcome.message[:500]):
            return Outcome(Status.UNSUPPORTED, f"the mock runs under slow dispatch: {one_line(outcome.message)}")
        elif outcome.status in (Status.MISMATCH, Status.ERROR) and is_only_data(did, error, outcome.message):
            return self._unchecked(task, outcome)
        return outcome

    def _unchecked(self, task: Task, failure: Outcome) -> Outcome:
        said = one_line(failure.message)
        known = task.vector.mark.on(self._settings.setup).known_failures
        try:
            is_expected = any(describes(note, failure.status, failure.message) for note in known)
        except SlowPattern:
            return failure
        if is_expected:
            # Accepted, it would be reported as a known failure that has been fixed.
            return Outcome(Status.UNSUPPORTED, f"it is expected to give wrong data, and the mock moves none: {said}")
        message = (
            f"the op ran, and no data was checked, since the mock moves none. The module's comparison said: {said}"
        )
        return Outcome(Status.ACCEPTED, message, op_ran=True)


def _has_opened_a_device() -> bool:
    """Returns whether this worker has opened a mock device, which makes its private kernel cache."""
    cache_folder = os.environ.get("TT_METAL_CACHE")
    return "ttnn" in sys.modules and bool(cache_folder and Path(cache_folder).exists())
