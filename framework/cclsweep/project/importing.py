"""This is the verb that makes a suite from a file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from cclsweep.cases.registry import current, parse_field
from cclsweep.errors import SweepError
from cclsweep.importers.files import best_machine, read_cases
from cclsweep.importers.folding import Model
from cclsweep.loading.modules import IMPORTED
from cclsweep.machines.machine import Machine
from cclsweep.project.answers import ImportResult, SuiteInfo
from cclsweep.project.marks import check_marks
from cclsweep.project.options import How
from cclsweep.project.suites import suite_info
from cclsweep.project.workspace import Workspace
from cclsweep.space.values import plain, show_all
from cclsweep.targets.catalog import EMULATOR
from cclsweep.text import count, duration

_MOST_SHOWN = 20


def import_cases(
    space: Workspace, file: Path, suite: str, op: str | None, mesh: object, ignored: Sequence[str], how: How
) -> ImportResult:
    """Makes a suite of the module `imported` from a file."""
    with space.working():
        check_marks(space)
        settings = space.settings(how, EMULATOR)
        default_op, default_mesh = op and parse_field("op", op), _parsed_mesh(mesh)
        try:
            cases = read_cases(file, ignored, default_op, default_mesh, settings.machine)
        except SweepError as error:
            raise SweepError(f"{file}: {error}.\nNothing was imported.") from None
        usage = cases.model.usage if cases.model else {}
        info = suite_info(*space.expander(settings).save_cases(IMPORTED, suite, cases.distinct, usage))
        if cases.model:
            return _of_model(info, cases.format, cases.model, settings.machine)
    if cases.remarks:
        names = ", ".join(repr(heading[:80]) for heading in cases.remarks)
        space.warn(f"skipped {count(len(cases.remarks), 'column')} of remarks, like no field: {names}")
    if cases.repeats:
        space.warn(f"{count(cases.repeats, 'row')} repeated an earlier one")
    return ImportResult(**vars(info), format=cases.format)


def _parsed_mesh(mesh: object) -> str | None:
    try:
        parsed: str | None = parse_field("mesh", mesh)
    except SweepError as error:
        raise SweepError(f"--mesh: {error}.") from None
    return parsed


def _of_model(info: SuiteInfo, form: str, model: Model, machine: Machine) -> ImportResult:
    best, runnable = best_machine(model, machine)
    calls = sum(each.calls for each in model.usage.values())
    total_ns = sum(each.calls * (each.recorded_ns or 0) for each in model.usage.values()) or None
    lines = [
        info.text,
        f"{count(calls, 'call')}" + (f", recorded at {duration(total_ns)} in all:" if total_ns else ":"),
        *_vector_lines(model),
        *_counted(f"Skipped {count(sum(model.skipped.values()), 'call')}:", model.skipped),
        *_counted("Assumed, for so many calls:", model.assumed),
    ]
    if best != machine:
        share = "All" if runnable == info.total else f"{runnable:,}"
        why = (
            f"{share} of the vectors fit" if runnable > info.runnable else f"The file is from {model.arch} chips, like"
        )
        lines.append(f"{why} the {best.title}: pass --machine {best.name} when you run or tune them.")
    elif info.invalid:
        lines.append("No known machine can run more of the vectors.")
    return ImportResult(
        **vars(replace(info, text="\n".join(lines))),
        format=form,
        calls=calls,
        recorded_ns=total_ns,
        vectors=[
            {"vector_id": name, "params": plain(model.cases[name]), **each._asdict()}
            for name, each in model.usage.items()
        ],
        skipped=model.skipped,
        assumed=model.assumed,
        better_machine=None if best == machine else best.name,
    )


def _vector_lines(model: Model) -> list[str]:
    defaults, lines = current().defaults, []
    for name, (calls, recorded_ns) in model.usage.items():
        stated = {field: value for field, value in model.cases[name].items() if value != defaults[field]}
        time = f" x {duration(recorded_ns):<8}" if recorded_ns else ""
        lines.append(f"  {calls:>9,}{time}  {name[:8]}  {stated.pop('op')} {show_all(stated)}")
    return _first(lines)


def _counted(title: str, calls: Mapping[str, int]) -> list[str]:
    return [title, *_first([f"  {number:>9,}  {reason}" for reason, number in calls.items()])] if calls else []


def _first(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_SHOWN
    return lines[:_MOST_SHOWN] + [f"  and {more:,} more, which --json lists"] * (more > 0)
