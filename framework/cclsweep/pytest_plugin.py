"""This plugin collects suites as pytest items. Switch it on with `pytest_plugins = ["cclsweep.pytest_plugin"]`."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from cclsweep import statuses
from cclsweep.errors import Exit, SweepError
from cclsweep.project.options import RunOptions, how_from, request_from
from cclsweep.project.testing import OnDemand
from cclsweep.project.workspace import Workspace
from cclsweep.space.values import Values, show, show_all
from cclsweep.statuses import Status
from cclsweep.store.database import Root
from cclsweep.store.ledger import Ledger, Verdict
from cclsweep.store.records import Result
from cclsweep.worker.task import Task

_DEFAULT_SAMPLE = 32
_OPTIONS = ("suite", "target", "machine", "where", "vector", "sample", "cover", "all", "in_process")


class KnownFailure(Exception):
    """This is the one exception that an xfail mark here accepts, so that any other failure is reported."""


class _Sweep:
    """This is the plugin's state for one session. It keeps the ledger from test reports, which xdist passes on."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.has_modules = False
        self._statuses: dict[str, Status] = {}
        self._verdict: Verdict | None = None

    @cached_property
    def runner(self) -> OnDemand:
        options: RunOptions = {name: self._config.getoption(f"sweep_{name}") for name in _OPTIONS}  # type: ignore[assignment]
        if options["all"] or options["cover"]:
            options["sample"] = None
        root = Root(Path(os.environ.get("SWEEP_ROOT") or self._config.rootpath).absolute())
        request = request_from([], options | {"all": options["all"] and not options["cover"]})
        return OnDemand(Workspace(root), request, how_from(options))

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        try:
            if self.has_modules and not session.testsfailed:
                self.runner.check_selection()
        except SweepError as error:
            pytest.exit(str(error), error.exit_code)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if status := dict(report.user_properties).get("status"):
            self._statuses[report.nodeid] = Status(str(status))

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        """Closes the devices with the last test, so that a failure there is in a report that xdist and JUnit see."""
        try:
            failures = self.runner.finish() if nextitem is None and "runner" in vars(self) else []
        except SweepError as error:
            pytest.exit(str(error), error.exit_code)
        if failures:
            item.user_properties.append(("status", failures[0].status.value))
            pytest.fail(
                "\n".join(f"{each.vector_id}: {each.status}: {each.message}" for each in failures), pytrace=False
            )

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if "runner" in vars(self):
            self.runner.close()
        if not self._statuses or session.exitstatus not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            return
        counts = Counter(self._statuses.values())
        self._verdict = Ledger(counts, ["some vectors did not run"] * (Status.NOT_RUN in counts)).verdict
        # An ordinary test that failed is still a failure, where no vector was judged.
        if session.exitstatus == pytest.ExitCode.OK or self._verdict.exit_code is Exit.INCOMPLETE:
            session.exitstatus = int(self._verdict.exit_code)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if "runner" in vars(self) and "settings" in vars(self.runner):
            target = self.runner.settings.target
            terminalreporter.write_line(f"cclsweep target {target.name}: {target.meaning}")
            for remark in self.runner.remarks:
                terminalreporter.write_line(remark)
        if self._verdict:
            terminalreporter.write_line(f"cclsweep verdict: {self._verdict}.")


_SWEEP = pytest.StashKey[_Sweep]()


def pytest_addoption(parser: pytest.Parser) -> None:
    def add(name: str, text: str, **how: Any) -> None:
        parser.getgroup("cclsweep").addoption(f"--{name}", dest=f"sweep_{name.replace('-', '_')}", help=text, **how)

    add("suite", "only this suite; repeatable", action="append", metavar="NAME")
    add("target", "auto (default), hardware, ttsim, mock or emulator", default="auto", metavar="NAME")
    add("machine", "a machine's name, by default t3000, or a tt-umd cluster descriptor", metavar="NAME|FILE")
    add("where", "only vectors that match, as in `sweep run`", metavar="EXPR")
    add("vector", "only this vector; repeatable", action="append", metavar="ID")
    add("sample", f"vectors from each suite; default {_DEFAULT_SAMPLE}", type=int, default=_DEFAULT_SAMPLE, metavar="N")
    add("cover", "a T-wise cover of each suite", type=int, choices=range(1, 5), metavar="T")
    add("all", "every runnable vector", action="store_true")
    add("in-process", "use no worker, so that a debugger can get in", action="store_true")


def pytest_configure(config: pytest.Config) -> None:
    config.stash[_SWEEP] = _Sweep(config)
    config.pluginmanager.register(config.stash[_SWEEP], "cclsweep-session")


def _has_tests(path: Path) -> bool:
    return bool(re.search(rb"(?m)^(async def test|def test|class Test)", path.read_bytes()))


def _is_sweep(path: Path, session: pytest.Session) -> bool:
    """Returns whether `sweep run` would take a file for a module. What it declares is known only once it is loaded."""
    if path.suffix != ".py" or path.name.startswith(("_", "conftest")):
        return False
    root = Path(os.environ.get("SWEEP_ROOT") or session.config.rootpath).absolute()
    folders = path.relative_to(root).parts[:-1] if path.is_relative_to(root) else path.parts[:-1]
    if "sweeps" in folders:
        is_in_reach = not any(name.startswith(("_", ".")) for name in folders[folders.index("sweeps") :])
    else:
        is_in_reach = session.isinitpath(path) and not _is_named_as_test(path, session)
    return is_in_reach and (
        not _has_tests(path) or any(word in path.read_bytes() for word in (b"Suite(", b"parameters"))
    )


def _is_named_as_test(path: Path, session: pytest.Session) -> bool:
    return any(map(path.match, session.config.getini("python_files")))


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    # pytest's own collector takes a file that is named on the command line or like a test, and calls the next hook.
    goes_to_pytest = parent.session.isinitpath(file_path) or _is_named_as_test(file_path, parent.session)
    if _is_sweep(file_path, parent.session) and (not goes_to_pytest or _has_tests(file_path)):
        return SweepModule.from_parent(parent, path=file_path)
    return None


def pytest_pycollect_makemodule(module_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    # One with ordinary tests is left to pytest too. Any other must not be imported here, as it may import ttnn.
    is_only_sweep = _is_sweep(module_path, parent.session) and not _has_tests(module_path)
    return SweepModule.from_parent(parent, path=module_path) if is_only_sweep else None


class SweepModule(pytest.File):
    """A sweep module gives one item for each selected vector."""

    def collect(self) -> Iterator[pytest.Item]:
        sweep = self.config.stash[_SWEEP]
        sweep.has_modules = True
        try:
            tasks = sweep.runner.tasks(self.path)
        except SweepError as error:
            if error.exit_code is not Exit.BAD_INPUT:
                pytest.exit(str(error), error.exit_code)
            raise self.CollectError(str(error)) from None
        for task, params in tasks:
            # Given as text, which is how --lf reads an id back: else the bracket is not seen as parameters.
            name = _readable_id(task, params)
            yield VectorItem.from_parent(self, name=name, nodeid=f"{self.nodeid}::{name}", task=task)


def _readable_id(task: Task, params: Values) -> str:
    """Returns a name made of what -k can match: no equals signs, commas or spaces."""
    words = (
        show(value) if isinstance(value, (str, list)) else f"{name}_{show(value)}" for name, value in params.items()
    )
    text = "".join(each if each.isalnum() or each in "_-." else "x" if each == "," else "_" for each in "-".join(words))
    return f"{task.suite}[{text[:200]}-{task.vector.id}]"


class VectorItem(pytest.Item):
    """A vector item is one vector as a test. Its user properties hold its target, id and status."""

    def __init__(self, *, task: Task, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._task, self._runner = task, self.config.stash[_SWEEP].runner
        settings = self._runner.settings
        mark = task.mark_under(settings)
        self.user_properties += [("target", settings.target.name), ("vector_id", task.vector.id)]
        if not mark.may_run():
            self.add_marker(pytest.mark.skip(reason=f"{mark.kind}: {mark.reason}"))
            self.user_properties.append(
                ("status", (Status.INVALID if mark.kind == "invalid" else Status.QUARANTINED).value)
            )
        elif known := mark.known_failures:
            # Not strict, since the supervisor decides whether a pass is a failure.
            self.add_marker(pytest.mark.xfail(reason=known[0].reason, raises=KnownFailure, strict=False))

    def runtest(self) -> None:
        try:
            result = self._runner.run(self._task)
        except SweepError as error:
            pytest.exit(str(error), error.exit_code)
        self.user_properties.append(("status", result.status.value))
        if result.status is Status.XFAIL:
            raise KnownFailure(result.message)
        if result.status is Status.XPASS:
            pytest.fail(f"[XPASS(strict)] {result.message}", pytrace=False)
        _conclude(result)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def _conclude(result: Result) -> None:
    if result.status is Status.UNSUPPORTED:
        pytest.skip(f"unsupported: {result.message}")
    if result.status not in statuses.GOOD:
        details = [text for attempt in (result.attempts or [])[:1] for text in (attempt["traceback"], attempt["log"])]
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

    def run(op: str, **fields: object) -> Result:
        result = request.config.stash[_SWEEP].runner.try_case({"op": op, **fields})
        _conclude(result)
        return result

    return run
