"""An in-process worker is this very process, so that a debugger can reach it."""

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
from cclsweep.targets.testbed import Testbed
from cclsweep.worker.executors import close_executor, in_teardown, open_executor, run_task
from cclsweep.worker.function import FunctionExecutor
from cclsweep.worker.task import Executor, Outcome, Task


class InProcessWorker:
    """This worker has no deadline and survives no crash. Unlike any other, it changes its host's environment."""

    # ttnn reads its environment once, and keeps its fabric's routers for the life of the process.
    _prepared: ClassVar[bool] = False
    _fabric_kind: ClassVar[str | None] = None

    def __init__(self, settings: Testbed) -> None:
        self.name, self.tasks_run = uuid.uuid4().hex[:12], 0
        self._settings = settings
        self._executor: Executor | None = None
        self._module = ""
        if not InProcessWorker._prepared:
            scratch = Path(tempfile.mkdtemp(prefix="cclsweep-"))
            atexit.register(shutil.rmtree, scratch, ignore_errors=True)
            environment = worker_environment(settings, scratch)
            os.environ.clear()
            os.environ.update(environment)
            InProcessWorker._prepared = True

    def open(self, task: Task) -> Outcome | None:
        if task.kind == COLLECTIVE and self._settings.target.runs_kernels:
            kind = task.placement(self._settings.machine).fabric[:2]
            if InProcessWorker._fabric_kind not in (None, kind):
                raise SweepError("one process cannot use both 1D and 2D fabric. Narrow the run with --where fabric=2d.")
            InProcessWorker._fabric_kind = kind
        opened = open_executor(self._settings, task)
        if isinstance(opened, Outcome):
            return opened
        self._executor, self._module = opened, task.module
        return None

    def run(self, task: Task, timeout: float) -> Outcome:
        assert self._executor is not None
        self.tasks_run += 1
        return run_task(self._executor, task, lambda _: None)

    def is_worn(self) -> bool:
        return False

    def end(self, *, gracefully: bool) -> Outcome | None:
        executor, self._executor = self._executor, None
        if executor and gracefully:
            return in_teardown(close_executor(executor), self._module)
        if isinstance(executor, FunctionExecutor):
            executor.abandon()
        return None
