"""The text of each command that is no report on a night: its lists, its tables, and the line with which it ends."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from tabulate import tabulate

from cclsweep.analysis.comparison import Comparison
from cclsweep.analysis.summary import try_command
from cclsweep.answers import ImportResult, MarkInfo, RunInfo, ShrinkResult, SuiteInfo
from cclsweep.machines.machine import Machine
from cclsweep.render import terminal
from cclsweep.space.values import Values, show_all
from cclsweep.store.ledger import Verdict
from cclsweep.store.nights import Night
from cclsweep.store.records import Json, Result, Run
from cclsweep.targets.catalog import Target
from cclsweep.text import about, capitalised, count, duration, one_line, when

_MOST_REASONS = 10
_MOST_IMPORTED = 20
_SUITE_COLUMNS = (
    "module",
    "suite",
    "total",
    "runnable",
    "invalid",
    "must_reject",
    "known_failure",
    "quarantine",
    "machine",
)


def suite(info: SuiteInfo, *, is_new: bool) -> str:
    """Returns what `generate` says of one suite. `is_new` says that it has just been expanded."""
    if info.drawn_from:
        news = f"drawn from {about(info.drawn_from)}"
    elif is_new:
        news = f"{info.added:,} added, {info.removed:,} removed"
    else:
        news = "unchanged"
    sizes = f"{count(info.total, 'vector')}, {info.runnable:,} runnable, {info.invalid:,} invalid"
    lines = [f"{info.module}.{info.suite}: {sizes} ({news})"]
    for reason, number in list(info.reasons.items())[:_MOST_REASONS]:
        lines.append(f"  {number:>9,}  {one_line(reason)}")
    return "\n".join(lines)


def suites_table(suites: Sequence[SuiteInfo]) -> str:
    rows = [[getattr(info, column) for column in _SUITE_COLUMNS] for info in suites]
    lines = [tabulate(rows, _SUITE_COLUMNS, intfmt=",", disable_numparse=[0, 1])]
    for info in suites:
        if info.drawn_from:
            lines.append(
                f"{info.module}.{info.suite} has {about(info.drawn_from)} vectors. Only its draws are counted."
            )
    return "\n".join(lines)


def imported_calls(answer: ImportResult, defaults: Values, advice: str) -> str:
    """Returns what `import` says of a model's trace: its calls, the costliest first, and what it could not take."""
    heading = count(answer.calls or 0, "call")
    if answer.recorded_ns:
        heading += f", recorded at {duration(answer.recorded_ns)} in all"
    lines = [answer.text, f"{heading}:"]
    if answer.better_machine:
        lines.insert(0, f"On {answer.machine}, it would be:")
    lines += _first_few([_imported_call(vector, defaults) for vector in answer.vectors])
    if answer.skipped:
        lines += [f"Skipped {count(sum(answer.skipped.values()), 'call')}:", *_counted(answer.skipped)]
    if answer.assumed:
        lines += ["Assumed, for so many calls:", *_counted(answer.assumed)]
    if advice:
        lines.append(advice)
    return "\n".join(lines)


def machine_advice(answer: ImportResult, best: Machine, runnable: int, arch: str | None) -> str:
    """Returns which machine suits a trace. `runnable` is how many of its vectors the best one can run."""
    if not answer.better_machine:
        no_better = " No known machine can run more of the vectors." if answer.invalid else ""
        return f"The suite runs as with --machine {best.name}, unless you give another.{no_better}"
    if runnable <= answer.runnable:
        why = f"The file is from {arch} chips, like"
    elif runnable == answer.total:
        why = "All of the vectors fit"
    else:
        why = f"{runnable:,} of the vectors fit"
    return f"{why} the {best.title}, so the suite runs as with --machine {best.name}, unless you give another."


def _imported_call(vector: Json, defaults: Values) -> str:
    stated = {name: value for name, value in vector["params"].items() if value != defaults[name]}
    op = stated.pop("op")
    time = f" x {duration(vector['recorded_ns']):<8}" if vector["recorded_ns"] else ""
    return f"  {vector['calls']:>9,}{time}  {vector['vector_id'][:8]}  {op} {show_all(stated)}"


def _counted(calls: Mapping[str, int]) -> list[str]:
    return _first_few([f"  {number:>9,}  {reason}" for reason, number in calls.items()])


def _first_few(lines: list[str]) -> list[str]:
    if len(lines) <= _MOST_IMPORTED:
        return lines
    return [*lines[:_MOST_IMPORTED], f"  and {len(lines) - _MOST_IMPORTED:,} more, which --json lists"]


def mark_line(mark: MarkInfo) -> str:
    return f"{mark.id} ({mark.kind}, {mark.source}): {mark.reason}"


def marks_table(marks: Iterable[MarkInfo]) -> str:
    rows = [
        [mark.id, mark.kind, mark.source, ",".join(mark.targets), mark.ttnn, mark.issue, one_line(mark.reason)]
        for mark in marks
    ]
    return tabulate(rows, ("id", "kind", "source", "targets", "ttnn", "issue", "reason"), disable_numparse=True)


def run_line(run: RunInfo) -> str:
    return f"Run {run.number} on {run.target or 'no target'}: {terminal.tally(run.counts)}."


def runs_table(runs: Iterable[RunInfo]) -> str:
    rows = [
        {
            "run": run.number,
            "started": when(run.started),
            "kind": run.kind,
            "target": f"{run.target} ({run.machine})" if run.target else "",
            "ttnn": run.ttnn,
            "tag": one_line(run.tag or "", 40),
            "shard": run.shard,
            "pin": run.pin,
            "results": terminal.tally(run.counts),
            "incomplete": one_line(run.incomplete, 60),
        }
        for run in runs
    ]
    return tabulate(rows, "keys", disable_numparse=True)


def wrote(files: Iterable[Path], verdict: Verdict) -> str:
    lines = [f"Wrote {path}" for path in files]
    return "\n".join([*lines, f"{verdict}."])


def compared(night: Night, comparison: Comparison, verdict: Verdict) -> str:
    heading = f"{capitalised(night.label)} on {night.target}, ttnn {night.ttnn}."
    return f"{heading} {terminal.comparison(comparison)}\n{verdict}."


def merged(added: int, nights: Iterable[Night], verdicts: Mapping[str, Verdict]) -> str:
    lines = [f"Added {count(added, 'run')}."]
    lines += [f"{capitalised(night.label)} on {night.target}. {verdicts[night.label]}." for night in nights]
    return "\n".join(lines)


def pinned(numbers: Sequence[int], name: str | None) -> str:
    runs = f"Run {numbers[0]} is" if len(numbers) == 1 else f"Runs {', '.join(map(str, numbers))} are"
    return f"{runs} pinned as {name}." if name else f"{runs} not pinned."


def pruned(numbers: Sequence[int], *, dry_run: bool) -> str:
    verb = "Would remove" if dry_run else "Removed"
    which = f": {', '.join(map(str, numbers))}" if numbers else ""
    return f"{verb} {count(len(numbers), 'run')}{which}."


def shrunk(answer: ShrinkResult, result: Result, values: Values, run: Run, program: str) -> str:
    """Returns the simplest case, what matters in it, and the commands that repeat it. `values` are its given fields."""
    if answer.out_of_time:
        ending = "the budget ended, so a simpler one may exist"
    else:
        ending = "none of the simpler ones fails so"
    lines = [f"The simplest of {count(answer.cases_run, 'case')} run; {ending}.", "", terminal.single(result, run), ""]
    if answer.changed_call:
        lines += [answer.changed_call, ""]
    if answer.matters:
        lines.append("Fields that matter:")
        lines += [f"  {name:16}{evidence}" for name, evidence in answer.matters.items()]
    else:
        lines.append("No change of one field made the failure go away.")
    if answer.largest_that_fits:
        lines += ["", f"The largest that fits: {show_all(answer.largest_that_fits)}"]
    lines += ["", f"rerun:  {try_command(program, values, run)}", f"script: {program} repro {answer.vector_id}"]
    return "\n".join(lines)


def checks_table(checks: Iterable[Json]) -> str:
    lines = []
    for check in checks:
        verdict = "ok" if check["ok"] else "not ok"
        lines.append(f"{verdict:8}{check['subject']:12}{check['detail']}")
    return "\n".join(lines)


def diagnosis(checks: Iterable[Json], defaults: Sequence[Json], best: Target) -> str:
    """Returns what `doctor` prints. `best` is the target that `auto` means."""
    rows = [[default["name"], default["value"] or "none", default["source"]] for default in defaults]
    table = tabulate(rows, ("default", "value", "from"), disable_numparse=True)
    is_auto = any((default["name"], default["value"]) == ("target", "auto") for default in defaults)
    subject = "The default target here is" if is_auto else "With --target auto, it would be"
    return f"{checks_table(checks)}\n\n{table}\n\n{subject} {best.name}: {best.meaning}."


def set_up(checks: Iterable[Json], program: str, machine: str | None, *, ok: bool) -> str:
    """Returns how `setup` ended. `machine` is what a run must be given to use this simulator, if anything."""
    if not ok:
        ending = "The simulator failed its check, so `auto` will not take it. Mend the cause, and run setup again."
    else:
        ending = f"Runs can now check real data. Try: {program} run --suite smoke --quick --target ttsim"
        if machine:
            ending += f" --machine {machine}"
    return f"{checks_table(checks)}\n\n{ending}"
