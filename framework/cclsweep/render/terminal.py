"""Runs and their results, as a terminal shows them: the report on a night, how a run begins, and single vectors.

A report ends with its verdict, since that is where the reader of a log looks. Each list in it is short.
"""

import textwrap
from collections.abc import Iterator, Sequence

from tabulate import tabulate

from cclsweep.analysis.comparison import KINDS, Comparison, what_changed
from cclsweep.analysis.summary import Summary, issue_link, unsettled
from cclsweep.analysis.triage import Group
from cclsweep.cases.built import short_name
from cclsweep.marks.rings import why_a_line
from cclsweep.render import kernels, outputs, timing
from cclsweep.render.caveats import KnownFailures, after_machine_faults
from cclsweep.render.evidence import evidence_parts
from cclsweep.space.values import Values, show_all
from cclsweep.statuses import Status
from cclsweep.store.changes import Change
from cclsweep.store.ledger import Verdict, gap_in
from cclsweep.store.nights import Night
from cclsweep.store.records import Counts, Json, NamedVector, Result, Run, RunKind
from cclsweep.targets.catalog import TARGETS
from cclsweep.text import about, capitalised, clip, count, one_line, when

_MOST_LISTED = 10
_MOST_PAST_RESULTS = 30
# It starts a further line of one of the facts about a case.
_UNDER_A_FACT = "\n" + " " * 10


def overview(summary: Summary) -> str:
    """Returns the whole report on a night."""
    known = KnownFailures(summary.counted)
    remarks = [*_not_planned(summary.night), *_remarks(summary), *_known_failures(known), *_reasons(summary)]
    sections = [*timing.tables(summary), "\n".join(remarks), *_failures(summary)]
    if summary.comparison:
        sections.append(comparison(summary.comparison))
    sections.append("\n".join(_ending(summary)))
    return "\n\n".join(section for section in sections if section)


def _not_planned(night: Night) -> Iterator[str]:
    invalid = night.invalid_reasons
    if invalid:
        yield f"Invalid, so not planned: {about(sum(invalid.values()), night.is_estimated)}"
        for reason, number in list(invalid.items())[:_MOST_LISTED]:
            yield f"  {about(number, night.is_estimated):>9}  {one_line(reason)}"
    if night.quarantined:
        quarantined = about(night.quarantined, night.is_estimated)
        yield f"Quarantined, so not planned: {quarantined} (--include-quarantined runs them)"


def _remarks(summary: Summary) -> Iterator[str]:
    for sentence in summary.remarks[:_MOST_LISTED]:
        yield one_line(sentence, 400)
    replacements = after_machine_faults(summary)
    if replacements:
        yield f"Run again after a machine fault: {len(replacements):,} (flagged in `sweep results`)"
    for result in replacements[:_MOST_LISTED]:
        yield f"  {result.vector_id} in {result.module}.{result.suite}: {result.status}: {one_line(result.message)}"


def _known_failures(known: KnownFailures) -> Iterator[str]:
    if known.marks:
        yield f"xfail: {known.vectors:,}"
    for mark in known.marks[:_MOST_LISTED]:
        line = one_line(mark.reason)
        if mark.wrong_data:
            label = f"{mark.id}: " if mark.id else ""
            line += f" ({label}wrong data in {mark.wrong_data:,})"
        yield f"  {mark.vectors:>9,}  {line}  {_issue(mark.issue)}".rstrip()
    if rest := known.beyond(_MOST_LISTED):
        yield f"  {rest}."
    if known.warning:
        yield f"{known.warning}. `sweep results --status xfail` has them."


def _reasons(summary: Summary) -> Iterator[str]:
    for status in (Status.UNSUPPORTED, Status.NOT_RUN):
        if status in summary.counts:
            yield f"{status}: {summary.counts[status]:,}"
            for reason in summary.reasons(status, _MOST_LISTED):
                yield f"  {reason.vectors:>9,}  {one_line(reason.text)}".rstrip()
    if summary.fixed_findings:
        yield "Findings that are fixed in this ttnn (`disable` in marks.toml switches one off):"
        for finding, number in summary.fixed_findings:
            yield f"  {number:>9,}  {finding['id']}: {finding['reason']}"


def _failures(summary: Summary) -> Iterator[str]:
    groups, total = summary.triage
    for group in groups[:_MOST_LISTED]:
        yield _group(group, summary)
    if total > _MOST_LISTED:
        yield f"... and {count(total - _MOST_LISTED, 'more group')}: see `{summary.program} report --html FILE`."


def _group(group: Group, summary: Summary) -> str:
    example = group.example
    lines = [group.explanation]
    # The first signature is the heading.
    for signature, number in list(group.signatures.items())[1:_MOST_LISTED]:
        lines.append(f"{number:,} of them say: {one_line(signature)}")
    lines.append(f"first: {example.vector_id} in {example.module}.{example.suite}: {_case(example.params)}")
    lines.append(textwrap.indent(clip(example.message, 600), "  "))
    lines.append(f"rerun: {summary.rerun_command(example)}")
    return f"{group.size:,} x {one_line(group.signature)}\n" + textwrap.indent("\n".join(lines), "    ")


def comparison(compared: Comparison) -> str:
    """Returns what changed since the baseline."""
    base = compared.base
    lines = [f"Against {compared.baseline_in_words} on {_place(base)}, ttnn {base.ttnn}: {compared.headline}."]
    if compared.timing_remark:
        lines.append(compared.timing_remark)
    for step in compared.steps[:_MOST_LISTED]:
        age = "New" if step.is_new else "Standing"
        lines.append(f"{age} step: {timing.step_in_words(step)}.")
    for kind in KINDS:
        lines += _changes(kind, compared.changes[kind])
    if compared.lost_by_reason:
        lines.append("Lost coverage, by reason:")
        lines += [f"  {number:>9,}  {reason}" for reason, number in compared.lost_by_reason[:_MOST_LISTED]]
    if compared.lost_kernels:
        lines.append("Lost kernels, which no vector built this time:")
        lines += [f"  {short_name(kernel)}" for kernel in compared.lost_kernels]
    return "\n".join(lines)


def _changes(kind: str, changes: Sequence[Change]) -> Iterator[str]:
    label = kind.removesuffix("_failures")
    for change in changes[:_MOST_LISTED]:
        yield f"  {label:7}{change['vector_id']}  {what_changed(change)}  {_case(change['params'])}"
    if len(changes) > _MOST_LISTED:
        yield f"  ... and {len(changes) - _MOST_LISTED:,} more: `sweep compare --json` lists all"


def _ending(summary: Summary) -> Iterator[str]:
    night = summary.night
    yield f"{capitalised(night.label)} on {_place(night)}, {night.software}: {tally(summary.counts)}."
    yield f"On {night.target}: {summary.meaning}."
    if summary.spent and not summary.own_shard_only:
        yield f"Time: {timing.shares_of_time(summary.spent)}."
    if summary.own_shard_only and night.runs[0].shard_count > 1:
        yield f"This is {_shard(night.runs[0])} alone. `report` judges all the shards."
    yield f"{summary.verdict}."
    if not summary.verdict.exit_code:
        return
    unfinished = [run for run in night.runs if gap_in(run, {})]
    if any(run.stopped and not run.plan_key and run.kind is RunKind.SWEEP for run in unfinished):
        yield "Mend the cause, and repeat the command. If the command was mistyped, use a new tag."
    elif any(run.kind in (RunKind.SWEEP, RunKind.RERUN) for run in unfinished):
        yield "To finish it, repeat the command with --resume."


def opening(run: Run) -> str:
    """Returns the first lines of a run, which say how its vectors were chosen."""
    runnable = sum(suite["runnable"] for suite in run.suites)
    # A rerun names its vectors, so its count is exact even in a suite that is drawn from.
    if run.kind is RunKind.SWEEP and Night([run]).is_estimated:
        available = f"{about(runnable)} runnable vectors"
    else:
        available = count(runnable, "runnable vector")
    shard = f", {_shard(run)}" if run.shard else ""
    line = f"Target {_place(run)}{shard}: {run.planned:,} of {available}{_how_chosen(run)}."
    return "\n".join([line, *kernels.changed_files(run)])


def _how_chosen(run: Run) -> str:
    selection = run.selection
    if selection.is_by_kernel:
        return f": {kernels.how_chosen(run)}"
    if selection.sample:
        return f": a sample with seed {selection.seed}"
    if selection.cover:
        return f": a {selection.cover}-wise cover"
    if selection.budget_s:
        return f", the most useful first, for {selection.budget_s:g} s"
    if any(suite["selected"] < suite["runnable"] for suite in run.suites):
        if TARGETS[run.target].uses_cards:
            return ": in each large suite, only a few of each known failure (--all runs everything)"
        return ": a pairwise cover of each large suite (--all runs everything)"
    return ""


def resuming(run: Run, counts: Counts) -> str:
    """Returns the first line of a run that is resumed."""
    left = counts.get(Status.NOT_RUN, 0)
    return f"Target {_place(run)}: resuming run {run.id}, with {left:,} of {run.planned:,} to go."


def plan(run: Run, first: Sequence[NamedVector]) -> str:
    """Returns what --dry-run prints: the size of each suite, and the first vectors."""
    rows = []
    for suite in run.suites:
        runnable = about(suite["runnable"], suite["estimated"])
        total = about(suite["total"], suite["estimated"])
        rows.append([suite["module"], suite["suite"], f"{suite['planned']:,}", runnable, total])
    headers = ("module", "suite", "planned", "runnable", "total")
    lines = [tabulate(rows, headers, disable_numparse=True, colalign=("left", "left", "right", "right", "right")), ""]
    for vector in first:
        lines.append(f"{vector['vector_id']}  {vector['module']}.{vector['suite']}  {_case(vector['params'])}")
    if len(first) < run.planned:
        lines.append(f"... and more, to {run.planned:,} in all")
    lines += unsettled(run.suites)
    lines += ["", "Nothing was run."]
    return "\n".join(lines)


def single(result: Result, run: Run) -> str:
    """Returns the result of one case."""
    ran_as = {name: value for name, value in (result.ran_as or {}).items() if value is not None}
    why = why_a_line(result.params, result.ran_as, run.machine)
    facts = {
        "vector": result.vector_id,
        "case": show_all(result.params),
        "call": result.call,
        "ran as": show_all(ran_as) + (f" (a line, since {why})" if why else ""),
        "output": _UNDER_A_FACT.join(outputs.lines(result.outputs or [])),
        "time": timing.sentence(result.perf) if result.perf else "",
        "target": f"{result.target}: {TARGETS[result.target].meaning}",
        "ttnn": run.ttnn,
        "tools": run.toolchain,
        "issue": _issue(result.known["issue"]) if result.known else "",
    }
    lines = [f"{result.status}: {result.message}" if result.message else result.status]
    lines += [f"  {name:8}{fact}" for name, fact in facts.items() if fact]
    if result.status in (Status.INVALID, Status.QUARANTINED):
        lines.append("  --force runs it anyway.")
    return "\n".join(lines)


def where_valid_cases_are(program: str, op: str) -> str:
    listing = f"{program} run {op} --suite smoke --dry-run"
    return f"`{program} fields {op}` gives its limits, and `{listing}` lists some valid cases."


def fuzzed(run: Run, counts: Counts, found: Sequence[Result], verdict: Verdict) -> str:
    """Returns the failing cases that `fuzz` found, and how it ended."""
    cases = [single(result, run) for result in found]
    ending = [f"Run {run.id} on {_place(run)}, seed {run.selection.seed}: {tally(counts)}."]
    if found:
        ending.append(f"Kept {count(len(found), 'case')}: `sweep run {found[0].module} --suite fuzz` runs them.")
    ending.append(f"{verdict}.")
    return "\n\n".join([*cases, "\n".join(ending)])


def details(vector: Json) -> str:
    """Returns what `show` prints. `vector` has the fields of a `VectorInfo`."""
    lines = [f"Vector {vector['vector_id']}", f"  {show_all(vector['params'])}", ""]
    for suite in vector["suites"]:
        lines.append(f"In {suite['module']}.{suite['suite']} on {suite['machine']}: {_mark(suite)}")
    history = vector["history"]
    if history:
        lines += ["", _history_table(history), *_last_attempts(history[-1])]
    else:
        lines += ["", "It has not run."]
    return "\n".join(lines).rstrip()


def _mark(suite: Json) -> str:
    """Returns a vector's mark in one suite. It says on which targets that holds, unless it is invalid on all."""
    if suite["mark"] == "none":
        return "no mark"
    mark = f"{suite['mark']}: {suite['reason']}"
    if suite["mark"] in ("invalid", "must_reject"):
        return mark
    if set(TARGETS) <= set(suite["targets"]):
        return f"{mark} (on every target)"
    return f"{mark} (only on {', '.join(suite['targets'])})"


def _history_table(history: Sequence[Json]) -> str:
    rows = []
    for result in history[-_MOST_PAST_RESULTS:]:
        started = when(result["started"])
        message = one_line(result["message"], 100)
        rows.append([result["run"], started, result["target"], result["host"], result["status"], message])
    return tabulate(rows, ("run", "when", "target", "host", "status", "message"), disable_numparse=True)


def _last_attempts(result: Json) -> list[str]:
    lines = []
    if result["call"]:
        lines += ["", f"Last call: {result['call']}"]
    if result["why_a_line"]:
        lines.append(f"It ran as a line, since {result['why_a_line']}.")
    if result["outputs"]:
        lines += ["It returned:", *(f"  {line}" for line in outputs.lines(result["outputs"]))]
    for number, attempt in enumerate(result["attempts"] or [], 1):
        heading = f"Attempt {number}: {attempt['status']}: {attempt['message']}"
        lines += ["", heading, attempt["traceback"], attempt["log"]]
        for title, text in evidence_parts(attempt.get("evidence", {})):
            lines += [f"{title}:", textwrap.indent(text, "  "), ""]
    return lines


def tally(counts: Counts) -> str:
    """Returns counts in words: "8 pass, 1 hang"."""
    return ", ".join(f"{number:,} {status}" for status, number in counts.items()) or "no results"


def _place(ran: Run | Night) -> str:
    return f"{ran.target} ({ran.machine})" if ran.machine else "no target"


def _shard(run: Run) -> str:
    return f"shard {run.shard_index}/{run.shard_count}"


def _case(params: Values) -> str:
    return one_line(show_all(params), 500)


def _issue(issue: str) -> str:
    return issue_link(issue) or issue
