"""What a test runner needs of a project: the tasks of each module, and a task's result when it asks for it."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from cclsweep.analysis.summary import run_command, try_command, unsettled, with_faults
from cclsweep.importers.spellings import read_case
from cclsweep.options import Selection, Settings
from cclsweep.project.marks import check_marks
from cclsweep.project.workspace import Workspace
from cclsweep.run.runner import Runner
from cclsweep.select.collection import Collection
from cclsweep.space.values import Values
from cclsweep.statuses import Status
from cclsweep.store.old_marks import unless_it_passed
from cclsweep.store.records import Result, Run, RunKind, wrong_compiler
from cclsweep.store.results import ResultStore
from cclsweep.store.vectors import holding
from cclsweep.targets.environment import toolchain
from cclsweep.targets.faults import FAULTS_VARIABLE
from cclsweep.targets.testbed import Testbed
from cclsweep.worker.task import Task


class OnDemand:
    """Runs vectors one at a time, in a private run. The devices are opened when the first is asked for."""

    def __init__(self, workspace: Workspace, selection: Selection, settings: Settings) -> None:
        self._workspace = workspace
        self._selection = selection
        self._settings = settings
        self._held = ExitStack()
        self._runner: Runner | None = None

    @cached_property
    def testbed(self) -> Testbed:
        with self._workspace.working():
            return self._workspace.testbed(self._settings)

    @cached_property
    def _collection(self) -> Collection:
        self._held.enter_context(holding(self._workspace.root.vectors))
        return Collection(self._selection, self.testbed)

    def tasks(self, path: Path) -> list[tuple[Task, Values]]:
        """Returns the selected vectors of a module with their params, in the order that opens the fewest meshes."""
        with self._workspace.working():
            check_marks(self._workspace.root, [str(path)])
            machine = self.testbed.machine
            by_group: dict[object, list[tuple[Task, Values]]] = {}
            for suite, vector in self._collection.add(str(path), self._workspace.expander(self.testbed)):
                task = Task.stored(suite, vector)
                by_group.setdefault(task.worker_group(machine), []).append((task, task.params(machine)))
            return [pair for group in by_group.values() for pair in group]

    def check_selection(self) -> None:
        """Refuses a suite, a vector or a --where name that none of the modules has. Call it once all are collected."""
        with self._workspace.working():
            self._collection.check()

    def remarks(self) -> list[str]:
        """Returns sentences on the target, its compiler, and what the suites' covers could not settle."""
        if "testbed" not in vars(self):
            return []
        target = self.testbed.target
        sentences = [
            f"cclsweep target {target.name} ({self.testbed.machine.name}): {target.meaning}",
            wrong_compiler(toolchain(self.testbed)),
        ]
        sentences += unsettled(self._collection.counts_of_drawn())
        return list(filter(None, sentences))

    def run(self, task: Task) -> Result:
        """Returns a task's result, after any second look, and after the machine has been cleared of blame."""
        with self._workspace.working():
            return self._with_history(self._opened().run_one(task))

    def _with_history(self, result: Result) -> Result:
        """Returns a result as `sweep run` would judge it in this root. Its own run is private, and has no past."""
        if result.status is not Status.XFAIL:
            return result
        run = Run(target=self.testbed.target.name, machine=self.testbed.machine.name)
        with ResultStore(self._workspace.root.results) as store:
            return unless_it_passed(result, run, store, store.runs(with_pruned=True))

    def try_case(self, cells: Mapping[str, object]) -> Result:
        """Returns the result of a case that no suite declares. Its marks apply as they would in one."""
        with self._workspace.working():
            task = Task.single(read_case(cells), self.testbed.machine, "try")
            return self._opened().skip(task) or self.run(task)

    def command_for(self, result: Result, module: str | None) -> str:
        """Returns the `sweep` command that repeats a result. `module` is the file of its suite, if it has one."""
        run = Run(target=self.testbed.target.name, machine=self.testbed.machine.name, settings=self._settings)
        program = with_faults(self._workspace.program, os.environ.get(FAULTS_VARIABLE))
        if module is None:
            return try_command(program, result.params, run)
        return run_command(program, [module, "--suite", result.suite, "--vector", result.vector_id], run)

    def finish(self) -> list[Result]:
        """Closes the devices, fit for the next run. It returns the failures that closing them brought to light."""
        try:
            with self._workspace.working():
                return self._runner.wind_down() if self._runner else []
        finally:
            self.close()

    def close(self) -> None:
        """Lets go of the devices. They are opened again if another vector is asked for."""
        self._runner = None
        self._held.close()

    def _opened(self) -> Runner:
        if self._runner is None:
            self._runner = self._held.enter_context(self._workspace.private_run(RunKind.TRY, self.testbed))
        return self._runner
