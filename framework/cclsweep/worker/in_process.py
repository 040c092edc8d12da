"""The worker of --in-process, which is the runner's own process, so that a debugger can reach the op."""

import atexit
import os
import shutil
import tempfile
import uuid
from pathlib import Path
from typing import ClassVar

from cclsweep.errors import SweepError
from cclsweep.store.vectors import COLLECTIVE
from cclsweep.targets.environment import worker_environment
from cclsweep.targets.kernel_log import BuildWatch
from cclsweep.targets.testbed import Testbed
from cclsweep.worker.executors import close_executor, open_executor, run_task, teardown_failure
from cclsweep.worker.function import FunctionExecutor
from cclsweep.worker.task import Executor, Outcome, Task


class InProcessWorker:
    """A `Worker` that has no deadline and survives no crash. Unlike any other, it changes its host's environment."""

    # ttnn reads its environment once, and keeps its fabric's routers for the life of the process.
    _has_set_environment: ClassVar[bool] = False
    # "1d" or "2d", once a collective has run kernels.
    _fabric_kind: ClassVar[str | None] = None

    def __init__(self, testbed: Testbed) -> None:
        self.name = uuid.uuid4().hex[:12]
        self.killed: set[int] = set()
        self.has_shut_down = True  # ttnn's exit handler runs when the command ends
        self._testbed = testbed
        self._executor: Executor | None = None
        self._module = ""
        if not InProcessWorker._has_set_environment:
            _set_environment(testbed)
            InProcessWorker._has_set_environment = True
        self._builds = BuildWatch(os.environ)

    def open(self, task: Task) -> Outcome | None:
        if task.kind == COLLECTIVE and self._testbed.target.runs_kernels:
            fabric_kind = task.placement(self._testbed.machine).fabric[:2]
            if InProcessWorker._fabric_kind not in (None, fabric_kind):
                raise SweepError("one process cannot use both 1D and 2D fabric. Narrow the run with --where fabric=2d.")
            InProcessWorker._fabric_kind = fabric_kind
        opened = open_executor(self._testbed, task)
        if isinstance(opened, Outcome):
            return opened
        self._executor = opened
        self._module = task.module
        self._builds.note_opening()
        return None

    def run(self, task: Task, timeout: float) -> Outcome:
        assert self._executor is not None
        outcome = run_task(self._executor, task, renew=lambda _: None)
        if self._testbed.target.uses_ttnn:
            outcome.built = self._builds.since_last(outcome.built, task.changed)
        return outcome

    def is_worn(self) -> bool:
        return False

    def end(self, *, gracefully: bool) -> Outcome | None:
        executor = self._executor
        self._executor = None
        if executor and gracefully:
            return teardown_failure(close_executor(executor), self._module)
        if isinstance(executor, FunctionExecutor):
            executor.abandon()
        return None


def _set_environment(testbed: Testbed) -> None:
    """Gives this process the environment that a child worker would have."""
    scratch = Path(tempfile.mkdtemp(prefix="cclsweep-"))
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    environment = worker_environment(testbed, scratch)
    os.environ.clear()
    os.environ.update(environment)
