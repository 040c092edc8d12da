"""This is what a test runner needs of a project: the tasks of a module, and each one's result when it asks."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from cclsweep.analysis.summary import unsettled
from cclsweep.errors import SweepError
from cclsweep.explore.single import try_case
from cclsweep.importers.spellings import read_case
from cclsweep.project.marks import check_marks
from cclsweep.project.options import How
from cclsweep.project.workspace import Workspace
from cclsweep.run.devices import DeviceSession, holding_cards
from cclsweep.run.supervisor import Supervisor
from cclsweep.select.candidates import Candidates, candidates_of, checked, narrowed, select
from cclsweep.select.planner import the_vector, wanted_by
from cclsweep.select.selection import Request
from cclsweep.space.values import Values, id_to_text
from cclsweep.store.records import Result, wrong_compiler
from cclsweep.targets.environment import toolchain
from cclsweep.targets.settings import Settings
from cclsweep.worker.task import Task


class OnDemand:
    """This runs vectors one at a time, under the same supervisor as `run`. It opens the devices when first asked."""

    def __init__(self, space: Workspace, request: Request, how: How) -> None:
        self._space, self._request, self._how = space, request, how
        self._stack = ExitStack()
        self._seen: list[Candidates] = []

    @cached_property
    def settings(self) -> Settings:
        with self._space.working():
            return self._space.settings(self._how)

    @cached_property
    def _devices(self) -> DeviceSession:
        self._stack.enter_context(holding_cards(self.settings))
        return self._stack.enter_context(DeviceSession(self.settings))

    @cached_property
    def _supervisor(self) -> Supervisor:
        return Supervisor(self._devices)

    def tasks(self, path: Path) -> list[tuple[Task, Values]]:
        """Returns the selected vectors of a module with their params, in the order that opens the fewest meshes."""
        with self._space.working():
            check_marks(self._space, [str(path)])
            expander, machine = self._space.expander(self.settings), self.settings.machine
            expander.wanted = wanted_by(self._request, self.settings)
            generated = expander.generate([str(path)], self._request.suites, among_others=True)
            found = [candidates_of(each, self._request, self.settings) for each in generated]
            self._seen += found
            tasks = [task for each in found for task in self._tasks_of(each)]
            groups = {task.key: task.worker_group(machine) for task in tasks}
            order = list(dict.fromkeys(groups.values()))
            return [
                (task, task.params(machine)) for task in sorted(tasks, key=lambda task: order.index(groups[task.key]))
            ]

    @property
    def remarks(self) -> list[str]:
        """These sentences say if the compiler is not ttnn's, and what the suites' covers could not settle."""
        covers = unsettled(each.counts(0, 0) for each in self._seen if each.suite.drawn_from)
        return list(filter(None, [wrong_compiler(toolchain(self.settings)), *covers]))

    def _tasks_of(self, each: Candidates) -> list[Task]:
        request, suite = self._request, each.suite
        if request.vectors:
            return [Task.stored(suite, vector) for prefix in request.vectors for vector in suite.find(prefix)]
        chosen = select(narrowed([each], request), request, all_by_default=False)
        vectors = {text: suite.find(text)[0] for _, rows in chosen for text in map(id_to_text, rows.ids.tolist())}
        # There can be millions that may not run, so one stands for each reason.
        skipped = [] if request.where else suite.examples("invalid") + suite.examples("quarantine")
        return [
            Task.stored(suite, vector) for vector in (vectors | {example.id: example for example in skipped}).values()
        ]

    def check_selection(self) -> None:
        """Refuses a suite, a vector or a --where name that none of the modules has. Call it once all are collected."""
        request = self._request
        names = {each.suite.name for each in self._seen}
        for name in (name for name in request.suites if name not in names):
            raise SweepError(f"no collected module has a suite {name!r}. `sweep list` shows the suites.")
        with self._space.working():
            for prefix in request.vectors:
                the_vector([each.suite for each in self._seen], prefix)
            checked(self._seen, request, None)

    def run(self, task: Task) -> Result:
        """Returns a task's result, after any second look, and after the machine has been cleared of blame."""
        with self._space.working():
            return self._supervisor.settle(task)

    def try_case(self, cells: Mapping[str, object]) -> Result:
        """Returns the result of a case that no suite declares."""
        with self._space.working():
            check_marks(self._space)
            return try_case(read_case(cells), self._devices)[0]

    def finish(self) -> list[Result]:
        """Closes the devices, fit for the next run. It returns the failures that closing them brought to light."""
        try:
            with self._space.working():
                return list(self._supervisor.finish()) if "_devices" in vars(self) else []
        finally:
            self.close()

    def close(self) -> None:
        """Lets go of the devices. They are opened again if another vector is asked for."""
        self._stack.close()
        for name in ("_devices", "_supervisor"):
            vars(self).pop(name, None)
