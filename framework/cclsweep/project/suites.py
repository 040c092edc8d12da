"""The commands about vectors: generate, list, show and import."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from cclsweep.answers import ImportResult, SuiteInfo, VectorInfo
from cclsweep.cases.registry import current, parse_field
from cclsweep.errors import SweepError
from cclsweep.loading.draws import Draws
from cclsweep.loading.modules import IMPORTED, find_modules
from cclsweep.machines.machine import Machine
from cclsweep.marks.rings import why_a_line
from cclsweep.options import Selection, Settings
from cclsweep.project.marks import check_marks
from cclsweep.project.workspace import Workspace
from cclsweep.render import commands, terminal
from cclsweep.space.values import plain
from cclsweep.store.lookup import details_of
from cclsweep.store.vectors import StoredSuite, VectorStore
from cclsweep.store.writer import Change
from cclsweep.targets.catalog import EMULATOR, choose_target
from cclsweep.text import count

if TYPE_CHECKING:
    from cclsweep.importers.folding import Model


def generate(workspace: Workspace, selection: Selection, settings: Settings, *, force: bool) -> list[SuiteInfo]:
    """Brings the selected suites up to date in the vector store."""
    with workspace.working():
        check_marks(workspace.root, selection.modules)
        settings = workspace.where_meant(selection, settings)
        target = choose_target(settings.target_name, workspace.machine(settings.machine_name))
        expander = workspace.expander(workspace.testbed(settings, target), selection.max_vectors, force=force)
        generated = expander.generate(selection.modules, selection.suites, selection.skip_modules)
        found = [_suite_info(suite, change) for suite, change in generated]
    for warning in expander.warnings:
        workspace.warn(warning)
    return found


def stored(workspace: Workspace, modules: Sequence[str], machine_name: str | None) -> list[SuiteInfo]:
    """Returns the suites that are in the store, and notes the modules that have none there."""
    with workspace.working():
        store = VectorStore(workspace.root.vectors)
        machine = workspace.machine(machine_name)
        names = [module.name for module in find_modules(workspace.root, store, modules)]
        suites = store.suites(machine.name if machine else None)
        found = [_suite_info(suite) for suite in suites if suite.module in names]
    generated = {suite.module for suite in found}
    if absent := [name for name in names if name not in generated]:
        workspace.note(f"Not generated yet: {', '.join(absent)}. Use `sweep generate {absent[0]}`.")
    return found


def show(workspace: Workspace, vector_id: str) -> VectorInfo:
    """Returns one vector, with its marks and its history."""
    with workspace.working():
        details = details_of(workspace.root, vector_id)
        for result in details["history"]:
            result["why_a_line"] = why_a_line(result["params"], result["ran_as"], result["machine"])
    return VectorInfo(**details, text=terminal.details(details))


def import_cases(
    workspace: Workspace,
    file: Path,
    suite: str,
    op: str | None,
    mesh: object,
    ignored: Sequence[str],
    signpost: str | None,
    settings: Settings,
) -> ImportResult:
    """Makes a suite of the module `imported` from a file."""
    # The readers are slow to import, and no other command needs them.
    from cclsweep.importers.files import best_machine, read_cases

    with workspace.working():
        check_marks(workspace.root)
        testbed = workspace.testbed(settings, EMULATOR)
        default_op = op and current().op_names.parse(op)
        default_mesh = _parsed_mesh(mesh)
        try:
            cases = read_cases(file, ignored, default_op, default_mesh, testbed.machine, signpost)
        except SweepError as error:
            raise SweepError(f"{file}: {error}.\nNothing was imported.") from None
        expander = workspace.expander(testbed)
        if cases.model:
            best, runnable = best_machine(cases.model, testbed.machine)
            info = _suite_info(*expander.save_cases(IMPORTED, suite, cases.distinct, cases.model.usage, best.name))
            return _with_calls(ImportResult(**vars(info), format=cases.format), cases.model, best, runnable)
        info = _suite_info(*expander.save_cases(IMPORTED, suite, cases.distinct, usage={}))
    if cases.remarks:
        names = ", ".join(repr(heading[:80]) for heading in cases.remarks)
        workspace.warn(f"skipped {count(len(cases.remarks), 'column')} of remarks or row numbers: {names}")
    if cases.repeats:
        workspace.warn(f"{count(cases.repeats, 'row')} repeated an earlier one")
    return ImportResult(**vars(info), format=cases.format)


def _parsed_mesh(mesh: object) -> str | None:
    try:
        parsed = parse_field("mesh", mesh)
    except SweepError as error:
        raise SweepError(f"--mesh: {error}.") from None
    return None if parsed is None else str(parsed)


def _with_calls(answer: ImportResult, model: "Model", best: Machine, runnable: int) -> ImportResult:
    """Returns the answer for a model's trace. `best` is the machine that suits it, and can run so many vectors."""
    usages = model.usage.values()
    answer = replace(
        answer,
        calls=sum(usage.calls for usage in usages),
        recorded_ns=sum(usage.calls * (usage.recorded_ns or 0) for usage in usages) or None,
        vectors=[
            {"vector_id": vector_id, "params": plain(model.cases[vector_id]), **usage._asdict()}
            for vector_id, usage in model.usage.items()
        ],
        skipped=model.skipped,
        assumed=model.assumed,
        better_machine=None if best.name == answer.machine else best.name,
        traced_on=best.name,
    )
    advice = commands.machine_advice(answer, best, runnable, model.arch)
    return replace(answer, text=commands.imported_calls(answer, plain(current().defaults), advice))


def _suite_info(suite: StoredSuite, change: Change | Draws | None = None) -> SuiteInfo:
    info = SuiteInfo(
        module=suite.module,
        suite=suite.name,
        total=suite.total,
        runnable=suite.runnable,
        invalid=suite.count("invalid"),
        reasons=suite.reasons(),
        must_reject=suite.count("must_reject"),
        known_failure=suite.count("known_failure"),
        quarantine=suite.count("quarantine"),
        machine=suite.machine,
        drawn_from=suite.drawn_from,
    )
    is_new = isinstance(change, Change)
    if isinstance(change, Change):
        info = replace(info, added=change.came, removed=change.went)
    return replace(info, text=commands.suite(info, is_new=is_new))
