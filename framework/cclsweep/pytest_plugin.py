"""The pytest plugin, which collects suites as tests. Switch it on with `pytest_plugins = ["cclsweep.pytest_plugin"]`.

Each selected vector of a sweep module is one item. Items run through the same Runner as `sweep run`, and their results
are stored nowhere. The session's verdict comes from the ledger, by way of each item's `status` property, since that
is what xdist passes on from its workers.
"""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import pytest

from cclsweep import options, statuses
from cclsweep.defaults import with_defaults
from cclsweep.errors import Exit, SweepError
from cclsweep.project.testing import OnDemand
from cclsweep.project.workspace import Workspace
from cclsweep.space.values import Values, show, show_all
from cclsweep.statuses import Status
from cclsweep.store.database import Root
from cclsweep.store.ledger import Ledger, Verdict
from cclsweep.store.records import Result
from cclsweep.worker.task import Task

_DEFAULT_SAMPLE = 32
_LONGEST_NAME = 200


class KnownFailure(Exception):
    """The one exception that an xfail mark here accepts, so that any other failure is reported."""


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("cclsweep")
    for declared in options.options_for("pytest"):
        dest = f"sweep_{declared.keyword}"
        if declared.metavar is None:
            group.addoption(declared.flag, dest=dest, help=declared.help, action="store_true")
        else:
            group.addoption(
                declared.flag,
                dest=dest,
                help=declared.help,
                metavar=declared.metavar,
                action="append" if declared.is_repeatable else "store",
                type=int if declared.metavar == "N" else str,
            )


def pytest_configure(config: pytest.Config) -> None:
    config.stash[_SWEEP] = _Sweep(config)
    config.pluginmanager.register(config.stash[_SWEEP], "cclsweep-session")


class _Sweep:
    """The plugin's state for one session."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.has_modules = False
        self._statuses: dict[str, Status] = {}
        self._verdict: Verdict | None = None

    @cached_property
    def vectors(self) -> OnDemand:
        keywords = [declared.keyword for declared in options.options_for("pytest")]
        given = {keyword: self._config.getoption(f"sweep_{keyword}") for keyword in keywords}
        # An option from the command line must be able to override one in `addopts`.
        if given["cover"]:
            given |= {"all": False, "sample": None}
        elif given["all"]:
            given["sample"] = None
        elif given["sample"] is None:
            given["sample"] = _DEFAULT_SAMPLE
        root = _root_of(self._config)
        workspace = Workspace(Root(root), names_root=root != self._config.invocation_params.dir)
        return OnDemand(workspace, *options.parse("pytest", with_defaults(root, given, keywords)))

    @property
    def _is_used(self) -> bool:
        return "vectors" in vars(self)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if self.has_modules and not session.testsfailed:
            with _ending_the_session_on_error():
                self.vectors.check_selection()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if status := dict(report.user_properties).get("status"):
            self._statuses[report.nodeid] = Status(str(status))

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        """Closes the devices with the last test, so that a failure there is in a report that xdist and JUnit see."""
        if nextitem is not None or not self._is_used:
            return
        with _ending_the_session_on_error():
            failures = self.vectors.finish()
        if failures:
            item.user_properties.append(("status", failures[0].status.value))
            lines = [f"{result.vector_id}: {result.status}: {result.message}" for result in failures]
            pytest.fail("\n".join(lines), pytrace=False)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._is_used:
            self.vectors.close()
        if not self._statuses or session.exitstatus not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            return
        counts = Counter(self._statuses.values())
        gaps = ["some vectors did not run"] if Status.NOT_RUN in counts else []
        self._verdict = Ledger(counts, gaps).verdict
        # An ordinary test that failed is still a failure, where no vector was judged.
        if session.exitstatus == pytest.ExitCode.OK or self._verdict.exit_code is Exit.INCOMPLETE:
            session.exitstatus = int(self._verdict.exit_code)

    # The type is quoted, since pytest exports it only from 8.4 on.
    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        for remark in self.vectors.remarks() if self._is_used else []:
            terminalreporter.write_line(remark)
        if self._verdict:
            terminalreporter.write_line(f"cclsweep verdict: {self._verdict}.")


_SWEEP = pytest.StashKey[_Sweep]()


@contextmanager
def _ending_the_session_on_error() -> Iterator[None]:
    try:
        yield
    except SweepError as error:
        pytest.exit(str(error), error.exit_code)


def _root_of(config: pytest.Config) -> Path:
    return Path(os.environ.get("SWEEP_ROOT") or config.rootpath).absolute()


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    # pytest's own collector takes a file that is named on the command line or like a test, and calls the next hook.
    goes_to_pytest = parent.session.isinitpath(file_path) or _is_named_as_test(file_path, parent.config)
    if _is_sweep(file_path, parent.session) and (not goes_to_pytest or _has_tests(file_path)):
        return SweepModule.from_parent(parent, path=file_path)
    return None


def pytest_pycollect_makemodule(module_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    # One with ordinary tests is left to pytest too. Any other must not be imported here, as it may import ttnn.
    if _is_sweep(module_path, parent.session) and not _has_tests(module_path):
        return SweepModule.from_parent(parent, path=module_path)
    return None


def _is_sweep(path: Path, session: pytest.Session) -> bool:
    """Returns whether `sweep run` would take a file for a module. What it declares is known only once it is loaded."""
    if path.suffix != ".py" or path.name.startswith(("_", "conftest")):
        return False
    root = _root_of(session.config)
    folders = (path.relative_to(root) if path.is_relative_to(root) else path).parts[:-1]
    if "sweeps" in folders:
        is_in_reach = not any(name.startswith(("_", ".")) for name in folders[folders.index("sweeps") :])
    else:
        is_in_reach = session.isinitpath(path) and not _is_named_as_test(path, session.config)
    if not is_in_reach:
        return False
    return not _has_tests(path) or any(word in path.read_bytes() for word in (b"Suite(", b"parameters"))


def _has_tests(path: Path) -> bool:
    return bool(re.search(rb"(?m)^(async def test|def test|class Test)", path.read_bytes()))


def _is_named_as_test(path: Path, config: pytest.Config) -> bool:
    return any(map(path.match, config.getini("python_files")))


class SweepModule(pytest.File):
    """A module of suites, which gives one item for each selected vector."""

    def collect(self) -> Iterator[pytest.Item]:
        sweep = self.config.stash[_SWEEP]
        sweep.has_modules = True
        try:
            tasks = sweep.vectors.tasks(self.path)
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
    words = []
    for name, value in params.items():
        words.append(show(value) if isinstance(value, (str, list)) else f"{name}_{show(value)}")
    text = re.sub(r"[^\w.-]", "_", "-".join(words).replace(",", "x"))
    return f"{task.suite}[{text[:_LONGEST_NAME]}-{task.vector.id}]"


class VectorItem(pytest.Item):
    """One vector as a test. Its user properties hold its target, id and status."""

    def __init__(self, *, task: Task, name: str, parent: pytest.Collector, nodeid: str) -> None:
        super().__init__(name=name, parent=parent, nodeid=nodeid)
        self._task = task
        self._vectors = self.config.stash[_SWEEP].vectors
        testbed = self._vectors.testbed
        mark = task.mark_under(testbed)
        self.user_properties += [("target", testbed.target.name), ("vector_id", task.vector.id)]
        if not mark.may_run():
            self.add_marker(pytest.mark.skip(reason=f"{mark.kind}: {mark.reason}"))
            self.user_properties.append(("status", statuses.of_barred(mark.kind).value))
        elif known := mark.known_failures:
            # Not strict, since the supervisor decides whether a pass is a failure.
            self.add_marker(pytest.mark.xfail(reason=known[0].reason, raises=KnownFailure, strict=False))

    def runtest(self) -> None:
        with _ending_the_session_on_error():
            result = self._vectors.run(self._task)
        self.user_properties.append(("status", result.status.value))
        if result.status is Status.XFAIL:
            raise KnownFailure(result.message)
        _conclude(result, self._vectors, module=os.path.relpath(self.path, self.config.invocation_params.dir))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def _conclude(result: Result, vectors: OnDemand, module: str | None = None) -> None:
    """Skips or fails the running test, unless a result is good."""
    if result.status in (Status.UNSUPPORTED, Status.QUARANTINED):
        pytest.skip(f"{result.status}: {result.message}")
    if result.status in statuses.GOOD:
        return
    heading = "[XPASS(strict)]" if result.status is Status.XPASS else f"{result.status} on {result.target}:"
    facts = {"case": show_all(result.params), "call": result.call, "rerun": vectors.command_for(result, module)}
    lines = [f"{heading} {result.message}", *(f"{name + ':':7}{fact}" for name, fact in facts.items() if fact)]
    if result.attempts:
        # A collective is called and checked by our own code, whose stack tells nothing. A module's `run` has no call.
        stack = "" if result.call else result.attempts[0]["traceback"]
        log = "" if result.call and result.status is Status.MISMATCH else result.attempts[0]["log"]
        lines += [stack, log]
    pytest.fail("\n".join(filter(None, lines)), pytrace=False)


@pytest.fixture
def run_case(request: pytest.FixtureRequest) -> Callable[..., Result]:
    """`run_case("all_gather", shape=(1, 1, 32, 64))` runs one case. A known failure xfails, and any other fails."""

    def run(op: str, **fields: object) -> Result:
        vectors = request.config.stash[_SWEEP].vectors
        try:
            result = vectors.try_case({"op": op, **fields})
        except SweepError as error:
            raise pytest.fail.Exception(f"run_case: {error}", pytrace=False) from None
        if result.status is Status.XFAIL:
            pytest.xfail(result.message)
        _conclude(result, vectors)
        return result

    return run
