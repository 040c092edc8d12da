"""These are the verbs about vectors and their marks."""

from collections.abc import Sequence
from pathlib import Path

from cclsweep.ccl.fields import parse_field
from cclsweep.errors import SweepError
from cclsweep.project.answers import SuiteInfo, VectorInfo
from cclsweep.project.marks import check_marks
from cclsweep.project.options import How
from cclsweep.project.workspace import Workspace
from cclsweep.report import terminal
from cclsweep.report.details import details_of
from cclsweep.sources.catalog import IMPORTED, find_modules
from cclsweep.sources.generation import Change
from cclsweep.sources.importing import cases_in
from cclsweep.sources.tables import read_file
from cclsweep.store.vectors import StoredSuite, VectorStore
from cclsweep.targets.catalog import EMULATOR, choose_target
from cclsweep.text import count, one_line


def _info(suite: StoredSuite, change: Change | None = None) -> SuiteInfo:
    news = f"{change.came:,} added, {change.went:,} removed" if change else "unchanged"
    sizes = f"{count(suite.total, 'vector')}, {suite.runnable:,} runnable, {suite.count('invalid'):,} invalid"
    reasons = (f"  {number:>9,}  {one_line(reason)}" for reason, number in list(suite.reasons().items())[:10])
    return SuiteInfo(
        *(suite.module, suite.name, suite.total, suite.runnable, suite.count("invalid"), suite.reasons()),
        must_reject=suite.count("must_reject"),
        known_failure=suite.count("known_failure"),
        quarantine=suite.count("quarantine"),
        machine=suite.machine,
        added=change.came if change else 0,
        removed=change.went if change else 0,
        text="\n".join([f"{suite.label}: {sizes} ({news})", *reasons]),
    )


def generate(
    space: Workspace,
    modules: Sequence[str],
    suites: Sequence[str],
    skip: Sequence[str],
    how: How,
    limit: int | None,
    force: bool,
) -> list[SuiteInfo]:
    """Brings the named suites up to date in the vector store."""
    with space.working():
        check_marks(space, modules)
        expander = space.expander(space.settings(how, choose_target(how.target)), limit, force=force)
        found = [_info(*each) for each in expander.generate(modules, suites, skip)]
    for warning in expander.warnings:
        space.warn(warning)
    return found


def stored(space: Workspace, modules: Sequence[str], machine_name: str | None) -> list[SuiteInfo]:
    """Returns the suites that are in the store, and notes the modules that have none there."""
    with space.working():
        store, machine = VectorStore(space.root.vectors), space.machine(machine_name)
        names = [module.name for module in find_modules(space.root, store, modules)]
        found = [_info(suite) for suite in store.suites(machine.name if machine else None) if suite.module in names]
    if absent := [name for name in names if all(suite.module != name for suite in found)]:
        space.note(f"Not generated yet: {', '.join(absent)}. Use `sweep generate {absent[0]}`.")
    return found


def show(space: Workspace, vector_id: str) -> VectorInfo:
    """Returns one vector, with its marks and its history."""
    with space.working():
        details = details_of(space.root, vector_id)
    return VectorInfo(**details, text=terminal.details(details))


def import_cases(
    space: Workspace, file: Path, suite: str, op: str | None, ignored: Sequence[str], how: How
) -> SuiteInfo:
    """Makes a suite of the module `imported` from a file."""
    with space.working():
        check_marks(space)
        expander, default_op = space.expander(space.settings(how, EMULATOR)), op and parse_field("op", op)
        try:
            cases = cases_in(read_file(file), ignored, default_op)
        except SweepError as error:
            raise SweepError(f"{file}: {error}.\nNothing was imported.") from None
        info = _info(*expander.save_cases(IMPORTED, suite, cases.distinct))
    if cases.repeats:
        space.warn(f"{count(cases.repeats, 'row')} repeated an earlier one")
    return info
