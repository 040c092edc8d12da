"""Collects suite modules as pytest items. Switch it on with `pytest_plugins = ["cclsweep.pytest_plugin"]`."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from cclsweep import statuses
from cclsweep.ccl.machines import machine_named
from cclsweep.errors import Exit, MachineError, SweepError
from cclsweep.execute.task import Task
from cclsweep.explore.single import try_case
from cclsweep.plan.request import Request
from cclsweep.plan.selection import candidates_for, select
from cclsweep.sources.generation import Expander
from cclsweep.sources.spellings import read_case
from cclsweep.space.values import id_prefix, id_to_text, show, show_all
from cclsweep.statuses import Status
from cclsweep.store.database import Root
from cclsweep.store.records import Result
from cclsweep.store.vectors import StoredSuite
from cclsweep.supervise.devices import DeviceSession
from cclsweep.supervise.lock import holding_cards
from cclsweep.supervise.supervisor import result_of
from cclsweep.targets.catalog import choose_target
from cclsweep.targets.settings import Settings

_DEFAULT_SAMPLE = 32


class KnownFailure(Exception):
    """The one exception that an xfail mark here accepts, so that any other failure is reported."""


class _Bench:
    """One devices for the whole session, opened when it is first needed."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.stack = ExitStack()

    def option(self, name: str) -> Any:
        return self._config.getoption(f"sweep_{name}")

    @cached_property
    def settings(self) -> Settings:
        target, machine = choose_target(self.option("target")), machine_named(self.option("machine"))
        return Settings(target, machine, in_process=self.option("in_process"))

    @cached_property
    def devices(self) -> DeviceSession:
        self.stack.enter_context(holding_cards(self.settings))
        return self.stack.enter_context(DeviceSession(self.settings))

    def tasks(self, path: Path) -> list[Task]:
        root = Root(Path(os.environ.get("SWEEP_ROOT") or self._config.rootpath))
        generated = Expander(root, self.settings).generate([str(path)], self.option("suite"))
        tasks = [task for suite, _ in generated for task in self._tasks_of(suite)]
        groups = {task.key: task.worker_group(self.settings.machine) for task in tasks}
        order = list(dict.fromkeys(groups.values()))
        return sorted(tasks, key=lambda task: order.index(groups[task.key]))

    def _tasks_of(self, suite: StoredSuite) -> list[Task]:
        if named := self.option("vector"):
            return [Task.stored(suite, vector) for text in named for vector in suite.find(id_prefix(text))]
        everything, cover = self.option("all"), self.option("cover")
        sample = None if everything or cover else self.option("sample")
        request = Request(where=self.option("where"), everything=everything, cover=cover, sample=sample)
        chosen = select(candidates_for([suite], request, None), request, all_by_default=False)
        vectors = [suite.find(id_to_text(number))[0] for _, rows in chosen for number in rows.ids.tolist()]
        # There can be millions that may not run, so one stands for each reason.
        skipped = [] if request.where else suite.examples("invalid") + suite.examples("quarantine")
        return [Task.stored(suite, vector) for vector in (*vectors, *skipped)]


_BENCH = pytest.StashKey[_Bench]()


def pytest_addoption(parser: pytest.Parser) -> None:
    def add(name: str, text: str, **how: Any) -> None:
        parser.getgroup("cclsweep").addoption(f"--{name}", dest=f"sweep_{name.replace('-', '_')}", help=text, **how)

    add("suite", "only this suite; repeatable", action="append", default=[], metavar="NAME")
    add("target", "auto (default), hardware, ttsim, mock or emulator", default="auto", metavar="NAME")
    add("machine", "t3000 (default), n300 or galaxy", default="t3000", metavar="NAME")
    add("where", "only vectors that match, as in `sweep run`", metavar="EXPR")
    add("vector", "only this vector; repeatable", action="append", default=[], metavar="ID")
    add("sample", f"vectors from each suite; default {_DEFAULT_SAMPLE}", type=int, default=_DEFAULT_SAMPLE, metavar="N")
    add("cover", "a T-wise cover of each suite", type=int, choices=range(1, 5), metavar="T")
    add("all", "every runnable vector", action="store_true")
    add("in-process", "use no worker, so that a debugger can get in", action="store_true")


def pytest_configure(config: pytest.Config) -> None:
    config.stash[_BENCH] = _Bench(config)
    config.add_cleanup(config.stash[_BENCH].stack.close)


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    bench = config.stash[_BENCH]
    if "settings" in vars(bench):
        terminalreporter.write_line(f"cclsweep target {bench.settings.target.name}: {bench.settings.target.meaning}")


def _is_sweep(path: Path, session: pytest.Session) -> bool:
    if path.suffix != ".py" or path.name.startswith(("_", "test_", "conftest")) or path.stem.endswith("_test"):
        return False
    in_reach = session.isinitpath(path) or "sweeps" in path.parts
    return in_reach and any(word in path.read_bytes() for word in (b"Suite(", b"parameters"))


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    # A file named on the command line goes to pytest's own collector, which then calls the next hook.
    if _is_sweep(file_path, parent.session) and not parent.session.isinitpath(file_path):
        return SweepModule.from_parent(parent, path=file_path)
    return None


def pytest_pycollect_makemodule(module_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    return SweepModule.from_parent(parent, path=module_path) if _is_sweep(module_path, parent.session) else None


class SweepModule(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        bench = self.config.stash[_BENCH]
        try:
            tasks = bench.tasks(self.path)
        except SweepError as error:
            raise self.CollectError(str(error)) from None
        for task in tasks:
            # Given as text, which is how --lf reads an id back: else the bracket is not seen as parameters.
            name = _readable_id(task, bench.settings)
            yield VectorItem.from_parent(self, name=name, nodeid=f"{self.nodeid}::{name}", task=task)


def _readable_id(task: Task, settings: Settings) -> str:
    """Made of what -k can match: no equals signs, commas or spaces."""
    params = task.params(settings.machine)
    words = (
        show(value) if isinstance(value, (str, list)) else f"{name}_{show(value)}" for name, value in params.items()
    )
    text = "".join(each if each.isalnum() or each in "_-." else "x" if each == "," else "_" for each in "-".join(words))
    return f"{task.suite}[{text[:200]}-{task.vector.id}]"


class VectorItem(pytest.Item):
    def __init__(self, *, task: Task, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._task, self._bench = task, self.config.stash[_BENCH]
        mark, target = task.vector.mark, self._bench.settings.target.name
        self.user_properties += [("target", target), ("vector_id", task.vector.id)]
        if mark.kind in ("invalid", "quarantine"):
            self.add_marker(pytest.mark.skip(reason=f"{mark.kind}: {mark.reason}"))
        elif known := mark.known_failures(target):
            strict = any(note.strict for note in known)
            self.add_marker(pytest.mark.xfail(reason=known[0].reason, raises=KnownFailure, strict=strict))

    def runtest(self) -> None:
        try:
            devices = self._bench.devices
            result = result_of(self._task, devices.attempt(self._task), devices)
        except MachineError as error:
            pytest.exit(str(error), Exit.INCOMPLETE)
        if result.status == Status.XFAIL:
            raise KnownFailure(result.message)
        if result.status != Status.XPASS:  # which the strict mark reports
            _conclude(result)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def _conclude(result: Result) -> None:
    if result.status == Status.UNSUPPORTED:
        pytest.skip(f"unsupported: {result.message}")
    if result.status not in statuses.GOOD:
        details = [attempt[part] for attempt in result.attempts or [] for part in ("traceback", "log")]
        lines = [
            f"{result.status} on {result.target}: {result.message}",
            show_all(result.params),
            result.call,
            *details,
        ]
        pytest.fail("\n".join(filter(None, lines)), pytrace=False)


@pytest.fixture
def run_case(request: pytest.FixtureRequest) -> Callable[..., Result]:
    """`run_case("all_gather", shape=(1, 1, 32, 64))` runs one case, and fails the test unless it is good."""

    def run(op: str, **fields: Any) -> Result:
        result, _ = try_case(read_case({"op": op, **fields}), request.config.stash[_BENCH].devices)
        _conclude(result)
        return result

    return run
