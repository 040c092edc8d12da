"""Reports for a terminal."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence

from tabulate import tabulate

from cclsweep.report import bandwidth
from cclsweep.report.comparison import KINDS, Comparison, what_changed
from cclsweep.report.summary import Summary
from cclsweep.space.values import show, show_all
from cclsweep.statuses import Status
from cclsweep.store.records import Json, Result, Run
from cclsweep.targets.catalog import TARGETS
from cclsweep.text import clip, count, one_line, when

_MOST_LISTED = 10


def _place(run: Run) -> str:
    return f"{run.target} ({run.machine})"


def _case(params: Json) -> str:
    return one_line(show_all(params), 500)


def _tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{number:,} {status}" for status, number in counts.items()) or "no results"


def opening(run: Run) -> str:
    request, runnable = run.request, sum(suite["runnable"] for suite in run.suites)
    how = ""
    if request["sample"]:
        how = f": a sample with seed {request['seed']}"
    elif request["cover"]:
        how = f": a {request['cover']}-wise cover"
    elif request["budget_s"]:
        how = f", the most useful first, for {request['budget_s']:g} s"
    elif any(suite["selected"] < suite["runnable"] for suite in run.suites):
        how = ": a pairwise cover of each large suite (--all runs everything)"
    shard = ", shard {}/{}".format(*run.shard) if run.shard else ""
    return f"Target {_place(run)}{shard}: {run.planned:,} of {count(runnable, 'runnable vector')}{how}."


def resuming(run: Run, counts: Mapping[str, int]) -> str:
    return f"Target {_place(run)}: resuming run {run.id}, with {counts.get('not_run', 0):,} of {run.planned:,} to go."


def plan(run: Run, first: Sequence[Json]) -> str:
    columns = ("module", "suite", "planned", "runnable", "total")
    sizes = tabulate([[suite[name] for name in columns] for suite in run.suites], columns, intfmt=",")
    vectors = [f"{v['vector_id']}  {v['module']}.{v['suite']}  {_case(v['params'])}" for v in first]
    more = [f"... and more, to {run.planned:,} in all"] if len(first) < run.planned else []
    return "\n".join([sizes, "", *vectors, *more, "", "Nothing was run."])


def overview(summary: Summary, program: str = "sweep") -> str:
    word, reason = summary.verdict
    run = summary.run
    sections = [
        *bandwidth.tables(summary),
        "\n".join(_not_run(summary)),
        *_failures(summary, program),
        comparison(summary.comparison) if summary.comparison else "",
        f"Run {run.id} on {_place(run)}: {_tally(summary.counts)}.\n"
        f"On {run.target}: {summary.meaning}.\n{word}: {reason}.",
    ]
    if run.kind == "run" and not run.parts and run.why_incomplete({}):
        sections[-1] += "\nTo finish it, repeat the command with --resume."
    return "\n" + "\n\n".join(filter(None, sections))


def _not_run(summary: Summary) -> Iterator[str]:
    if invalid := summary.run.invalid_reasons:
        yield f"Invalid, so not planned: {sum(invalid.values()):,}"
        yield from (f"  {number:>9,}  {one_line(reason)}" for reason, number in list(invalid.items())[:_MOST_LISTED])
    if summary.run.quarantined:
        yield f"Quarantined, so not planned: {summary.run.quarantined:,} (--include-quarantined runs them)"
    if summary.after_machine_faults:
        yield f"Run again after a machine fault: {summary.after_machine_faults:,} (flagged in `sweep results`)"
    for status in (Status.XFAIL, Status.UNSUPPORTED, Status.NOT_RUN):
        if status in summary.counts:
            yield f"{status}: {summary.counts[status]:,}"
            yield from (
                f"  {number:>9,}  {one_line(reason)}" for reason, number in summary.reasons(status, _MOST_LISTED)
            )


def _failures(summary: Summary, program: str) -> Iterator[str]:
    groups, total = summary.triage
    for group in groups[:_MOST_LISTED]:
        example = group.example
        details = [
            group.explanation,
            f"first: {example.vector_id} in {example.module}.{example.suite}: {_case(example.params)}",
            textwrap.indent(clip(example.message, 600), "  "),
            f"rerun: {summary.rerun_command(example, program)}",
        ]
        yield f"{group.size:,} x {one_line(group.signature)}\n" + textwrap.indent("\n".join(details), "    ")
    if total > _MOST_LISTED:
        yield f"... and {count(total - _MOST_LISTED, 'more group')}: see `{program} report --html FILE`."


def comparison(compared: Comparison) -> str:
    base = compared.base
    lines = [
        f"Against run {base.id}{f' (pinned as {base.pin})' if base.pin else ''} on {_place(base)}: {compared.headline}."
    ]
    if compared.why_no_timing:
        lines.append(f"Timing was not compared: {compared.why_no_timing}.")
    for kind in KINDS:
        changes = compared.changes[kind]
        for each in changes[:_MOST_LISTED]:
            label = kind.removesuffix("_failures")
            lines.append(f"  {label:7}{each['vector_id']}  {what_changed(each)}  {_case(each['params'])}")
        if len(changes) > _MOST_LISTED:
            lines.append(f"  ... and {len(changes) - _MOST_LISTED:,} more: `sweep compare --json` lists all")
    return "\n".join(lines)


def single(result: Result, output_shape: Sequence[int] | None) -> str:
    facts = {
        "vector": result.vector_id,
        "case": show_all(result.params),
        "call": result.call,
        "output": show(output_shape) if output_shape else "",
        "time": bandwidth.sentence(result.perf) if result.perf else "",
        "target": f"{result.target}: {TARGETS[result.target].meaning}",
    }
    heading = f"{result.status}: {result.message}" if result.message else result.status
    forcing = ["  --force runs it anyway."] if result.status in ("invalid", "quarantined") else []
    return "\n".join([heading, *(f"  {name:8}{fact}" for name, fact in facts.items() if fact), *forcing])


def fuzzed(run: Run, counts: Mapping[str, int], found: Sequence[Result]) -> str:
    ending = f"Run {run.id} on {_place(run)}, seed {run.request['seed']}: {_tally(counts)}."
    kept = f"\nKept {count(len(found), 'case')}: `sweep run {found[0].module} --suite fuzz` runs them." if found else ""
    stopped = f"\nIncomplete: {run.stopped}." if run.why_incomplete(counts) else ""
    return "\n\n".join([*(single(result, None) for result in found), ending + kept + stopped])


def details(known: Json) -> str:
    lines = [f"Vector {known['vector_id']}", f"  {show_all(known['params'])}", ""]
    for place in known["suites"]:
        mark = "no mark" if place["mark"] == "none" else f"{place['mark']}: {place['reason']}"
        lines.append(f"In {place['module']}.{place['suite']} on {place['machine']}: {mark}")
    history = known["history"]
    rows = [
        [r["run"], when(r["started"]), r["target"], r["host"], r["status"], one_line(r["message"], 100)]
        for r in history
    ]
    headers = ("run", "when", "target", "host", "status", "message")
    lines += ["", tabulate(rows[-30:], headers, disable_numparse=True) if rows else "It has not run."]
    if history and history[-1]["call"]:
        lines += ["", f"Last call: {history[-1]['call']}"]
    for number, attempt in enumerate((history[-1]["attempts"] or []) if history else [], 1):
        lines += [
            "",
            f"Attempt {number}: {attempt['status']}: {attempt['message']}",
            attempt["traceback"],
            attempt["log"],
        ]
    return "\n".join(lines).rstrip()


def runs(listed: Sequence[tuple[Run, Mapping[str, int]]]) -> str:
    rows = [
        [
            run.id,
            when(run.started),
            run.kind,
            _place(run),
            run.pin or "",
            _tally(counts),
            one_line(run.why_incomplete(counts), 60),
        ]
        for run, counts in listed
    ]
    return tabulate(rows, ("run", "started", "kind", "target", "pin", "results", "incomplete"), disable_numparse=True)
