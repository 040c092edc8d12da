"""These are the verbs about vectors and their marks."""

from collections.abc import Sequence

from cclsweep.loading.draws import Draws
from cclsweep.loading.modules import find_modules
from cclsweep.project.answers import SuiteInfo, VectorInfo
from cclsweep.project.marks import check_marks
from cclsweep.project.options import How
from cclsweep.project.workspace import Workspace
from cclsweep.render import terminal
from cclsweep.store.lookup import details_of
from cclsweep.store.vectors import StoredSuite, VectorStore
from cclsweep.store.writer import Change
from cclsweep.targets.catalog import choose_target
from cclsweep.text import about, count, one_line


def suite_info(suite: StoredSuite, how: Change | Draws | None = None) -> SuiteInfo:
    """Returns a stored suite's counts, with what has just changed."""
    change = how if isinstance(how, Change) else None
    news = f"{change.came:,} added, {change.went:,} removed" if change else "unchanged"
    news = f"drawn from {about(suite.drawn_from)}" if suite.drawn_from else news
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
        drawn_from=suite.drawn_from,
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
        target = choose_target(how.target, space.machine(how.machine))
        expander = space.expander(space.settings(how, target), limit, force=force)
        found = [suite_info(*each) for each in expander.generate(modules, suites, skip)]
    for warning in expander.warnings:
        space.warn(warning)
    return found


def stored(space: Workspace, modules: Sequence[str], machine_name: str | None) -> list[SuiteInfo]:
    """Returns the suites that are in the store, and notes the modules that have none there."""
    with space.working():
        store, machine = VectorStore(space.root.vectors), space.machine(machine_name)
        names = [module.name for module in find_modules(space.root, store, modules)]
        found = [
            suite_info(suite) for suite in store.suites(machine.name if machine else None) if suite.module in names
        ]
    if absent := [name for name in names if all(suite.module != name for suite in found)]:
        space.note(f"Not generated yet: {', '.join(absent)}. Use `sweep generate {absent[0]}`.")
    return found


def show(space: Workspace, vector_id: str) -> VectorInfo:
    """Returns one vector, with its marks and its history."""
    with space.working():
        details = details_of(space.root, vector_id)
    return VectorInfo(**details, text=terminal.details(details))
