"""Runs a module's own `run`: a tt-metal module's, or that of a Suite(run=...)."""

import importlib
import inspect
import os
import sys
import time
from collections.abc import Iterator
from functools import cache
from math import inf
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cclsweep.errors import SweepError, Unsupported
from cclsweep.execute import classify, timing
from cclsweep.execute.outcome import Outcome
from cclsweep.execute.task import Renew, Task
from cclsweep.sources import tt_metal
from cclsweep.sources.declarations import native_suites
from cclsweep.sources.loader import load
from cclsweep.space.values import Values, encode, holds_object
from cclsweep.statuses import Status
from cclsweep.store.vectors import TT_METAL
from cclsweep.targets.settings import Settings
from cclsweep.text import one_line

_PROTOCOL = "Return (ok, message), or [(ok, message), nanoseconds]"


class Answer(NamedTuple):
    ok: bool
    message: str
    nanoseconds: float | None


class FunctionExecutor:
    def __init__(self, settings: Settings, task: Task) -> None:
        self._settings = settings
        self._module = load(Path(task.path))
        self._is_tt_metal = task.kind == TT_METAL
        self._suites = native_suites(self._module)
        self._live = cache(self._live_values)
        self._fixture = self._open_fixture() if self._is_tt_metal else iter([(None, "")])
        opened = next(self._fixture, None)
        if not isinstance(opened, tuple) or len(opened) != 2:
            raise SweepError("mesh_device_fixture must yield (device, label)")
        self._device = opened[0]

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
        next(self._fixture, None)

    def run(self, task: Task, renew: Renew) -> Outcome:
        try:
            outcome = self._sampled(task, renew)
        except (Exception, SystemExit) as error:
            outcome = classify.from_exception(error)
        outcome.call = f"{task.module}.run"
        return self._without_kernels(outcome) if self._uses_mock_device() else outcome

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
                outcome.perf |= timing.device_summary([])
        return outcome

    def _call(self, task: Task) -> Answer:
        arguments = self._arguments(task)
        if not self._is_tt_metal:
            run = self._suites[task.suite]._run
            assert run is not None
            start = time.perf_counter_ns()
            returned = run.function(*(arguments[name] for name in run.reads))
            answer = Answer(True, "", None) if returned is None else read_answer(returned)
            return answer._replace(nanoseconds=time.perf_counter_ns() - start)
        try:
            return read_answer(self._module.run(**arguments, device=self._device))
        except TypeError:
            self._check_signature(arguments)
            raise

    def _check_signature(self, arguments: Values) -> None:
        try:
            inspect.signature(self._module.run).bind(**arguments, device=None)
        except TypeError as error:
            raise SweepError(f"run does not take the suite's axes and `device`: {error}") from None

    def _arguments(self, task: Task) -> Values:
        """The module's own objects, found by their stable form."""
        live, arguments = self._live(task.suite), {}
        for name, text in task.vector.texts.items():
            if (name, text) not in live and holds_object(text):
                raise SweepError(
                    f"axis '{name}' no longer lists {one_line(text)}. List the same values in every process"
                )
            arguments[name] = tt_metal.fresh(live[name, text] if (name, text) in live else task.values[name])
        return arguments

    def _live_values(self, suite: str) -> dict[tuple[str, str], Any]:
        if self._is_tt_metal:
            space = tt_metal.spaces(self._module, lambda _: None).get(suite)
        else:
            space = self._suites[suite]._space(self._settings.machine) if suite in self._suites else None
        if space is None:
            raise SweepError(f"the module no longer declares suite '{suite}'. Start a new run")
        # Numbers and text need no look-up, and a long range of them would cost every new worker seconds.
        pairs = (pair for axis in space.axes for row in axis.rows() for pair in zip(axis.names, row, strict=True))
        return {(name, encode(value)): value for name, value in pairs if type(value) not in (int, float, str)}

    def _uses_mock_device(self) -> bool:
        """Modules often open the mesh inside `run`. Opening one makes the worker's private kernel cache."""
        if self._settings.target.runs_kernels or "ttnn" not in sys.modules:
            return False
        cache_folder = os.environ.get("TT_METAL_CACHE")
        return type(self._device).__module__.startswith("ttnn") or bool(cache_folder and Path(cache_folder).exists())

    def _without_kernels(self, outcome: Outcome) -> Outcome:
        if not self._settings.target.uses_ttnn:
            return Outcome(
                Status.UNSUPPORTED, "the module opens a ttnn device, and the emulator has none. Use another target"
            )
        if outcome.status == Status.MISMATCH:
            said = one_line(outcome.message)
            return Outcome(
                Status.UNSUPPORTED, f"the mock moves no data, so a module that compares data cannot pass: {said}"
            )
        if outcome.status == Status.PASS:
            outcome.status = Status.ACCEPTED
        return outcome


def read_answer(returned: Any) -> Answer:
    """Strict, since any list or tuple is true: a loose reading would turn [(False, ...), 12] into a pass."""
    verdict, nanoseconds = returned, None
    if isinstance(returned, (list, tuple)) and len(returned) == 2 and isinstance(returned[0], (list, tuple)):
        verdict, nanoseconds = returned
    ok, message, *rest = verdict if isinstance(verdict, (list, tuple)) and len(verdict) >= 2 else (verdict, "")
    if getattr(ok, "shape", None) == ():  # a numpy or torch scalar
        ok = ok.item()
    is_number = isinstance(nanoseconds, Real) and not isinstance(nanoseconds, bool)
    # Anything more could be another device's verdict, and that one could be False.
    has_more = isinstance(message, (bool, np.bool_, tuple)) or any(each is not None for each in rest)
    if not isinstance(ok, int) or ok not in (0, 1) or (ok and (has_more or not (is_number or nanoseconds is None))):
        raise SweepError(f"run returned {one_line(repr(returned), 100)}. {_PROTOCOL}")
    time_taken = float(nanoseconds or 0) if is_number else 0
    return Answer(bool(ok), "" if message is None else str(message), time_taken if 0 < time_taken < inf else None)
