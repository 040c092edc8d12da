"""These are the reports for a terminal.

This module shows timings as a table in the manner of nccl-tests.
"""

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from tabulate import tabulate

from cclsweep.analysis.comparison import KINDS, Comparison, what_changed
from cclsweep.analysis.summary import Summary, issue_link, unsettled
from cclsweep.cases.tensors import ELEMENT_BYTES
from cclsweep.space.values import show, show_all
from cclsweep.statuses import Status
from cclsweep.store import queries
from cclsweep.store.ledger import Verdict, gap_in
from cclsweep.store.nights import Night
from cclsweep.store.records import Counts, Json, Result, Run, RunKind, Timing
from cclsweep.targets.catalog import TARGETS
from cclsweep.text import about, capitalised, clip, count, duration, one_line, when

_MOST_ROWS = 200
_SERIES = ("op", "mesh", "topology", "num_links", "api")
_HEADERS = ("#   size\n#    (B)", "count\n(elements)", "type", "time\n(us)", "spread\n(%)", "p95\n(us)", "cold\n(us)")


def tables(summary: Summary) -> Iterator[str]:
    """Yields tables for a run with --perf, and any `bandwidth` suite. Only right answers are listed: #wrong is 0."""
    timed = queries.timed(summary.store, summary.night.runs, or_suite="bandwidth")
    results = list(islice(timed, _MOST_ROWS + 1))
    series: dict[str, list[Result]] = defaultdict(list)
    for result in results[:_MOST_ROWS]:
        is_collective = "bytes" in (result.perf or {})
        title = show_all({name: result.params_as_run[name] for name in _SERIES}) if is_collective else result.module
        series[f"{title} on {result.target}"].append(result)
    for title, members in series.items():
        perf = members[0].perf
        assert perf is not None
        table = _collective_table(members) if "bytes" in perf else _plain_table(members)
        yield f"# {title}, timed by the {perf['timed_by']}\n{table}"
    if len(results) > _MOST_ROWS:
        yield f"# Only the first {_MOST_ROWS} timings are shown. `sweep results --format csv` has them all."


def _collective_table(results: Iterable[Result]) -> str:
    pairs = sorted(((result, result.perf) for result in results if result.perf), key=lambda pair: pair[1]["bytes"])
    has_bandwidth, has_device = ("busbw_gb_s" in pairs[0][1]), ("device_median_ns" in pairs[0][1])
    rows = []
    for result, perf in pairs:
        elements = round(perf["bytes"] / ELEMENT_BYTES[result.params["dtype"]])
        row = [perf["bytes"], elements, result.params["dtype"], *_times(perf)]
        row += [_microseconds(perf.get("device_median_ns"), "missing")] if has_device else []
        row += (
            [*(f"{rate:.4g}" for rate in (perf["algbw_gb_s"], perf["busbw_gb_s"])), f"{perf['link_share']:.1%}", 0]
            if has_bandwidth
            else []
        )
        rows.append([*row, result.vector_id])
    headers = [*_HEADERS, *(["device\n(us)"] if has_device else [])]
    headers += ["algbw\n(GB/s)", "busbw\n(GB/s)", "of link\npeak", "#wrong"] if has_bandwidth else []
    table = tabulate(rows, [*headers, "vector"], tablefmt="plain", disable_numparse=True, stralign="right")
    if not has_bandwidth:
        return table
    return f"{table}\n# Avg bus bandwidth : {sum(perf['busbw_gb_s'] for _, perf in pairs) / len(pairs):.4g}"


def _plain_table(results: Iterable[Result]) -> str:
    rows = [[r.vector_id, *_times(r.perf), one_line(show_all(r.params), 80)] for r in results if r.perf]
    return tabulate(rows, ["vector", *_HEADERS[3:], "params"], tablefmt="plain", disable_numparse=True)


def _times(perf: Timing) -> list[str]:
    spread = "-" if perf["spread"] is None else f"{100 * perf['spread']:.1f}"
    return [_microseconds(perf["median_ns"]), spread, _microseconds(perf["p95_ns"]), _microseconds(perf["cold_ns"])]


def _microseconds(nanoseconds: float | None, absent: str = "-") -> str:
    return absent if nanoseconds is None else f"{nanoseconds / 1000:.2f}"


def sentence(perf: Timing) -> str:
    """Returns one vector's timing in words."""
    samples = len(perf["samples_ns"])
    parts = [duration(perf["median_ns"]) + f", timed by the {perf['timed_by']}"]
    if samples > 1:
        parts.append(f"median of {samples}, spread {perf['spread']:.1%}, p95 {duration(perf['p95_ns'])}")
    if perf.get("calls_per_sample", 1) > 1:
        parts.append(f"each sample is the mean of {perf['calls_per_sample']} calls")
    if perf["cold_ns"]:
        parts.append(f"first call {duration(perf['cold_ns'])}")
    if "device_median_ns" in perf:
        parts.append(f"device time {duration(perf['device_median_ns']) if perf['device_median_ns'] else 'missing'}")
    if "busbw_gb_s" in perf:
        parts.append(
            "algbw {algbw_gb_s:.4g} GB/s, busbw {busbw_gb_s:.4g} GB/s, {link_share:.1%} of link peak".format_map(perf)
        )
    return "; ".join(parts)


_MOST_LISTED = 10


def _place(ran: Run | Night) -> str:
    return f"{ran.target} ({ran.machine})" if ran.machine else "no target"


def _case(params: Json) -> str:
    return one_line(show_all(params), 500)


def tally(counts: Counts) -> str:
    return ", ".join(f"{number:,} {status}" for status, number in counts.items()) or "no results"


def opening(run: Run) -> str:
    """Returns the first line of a run, which says how its vectors were chosen."""
    request, runnable = run.selection, sum(suite["runnable"] for suite in run.suites)
    how = ""
    if request.sample:
        how = f": a sample with seed {request.seed}"
    elif request.cover:
        how = f": a {request.cover}-wise cover"
    elif request.budget_s:
        how = f", the most useful first, for {request.budget_s:g} s"
    elif any(suite["selected"] < suite["runnable"] for suite in run.suites):
        how = ": a pairwise cover of each large suite (--all runs everything)"
    shard = ", shard {}/{}".format(*run.shard) if run.shard else ""
    is_estimate = run.kind is RunKind.SWEEP and Night([run]).is_estimated  # a rerun names its vectors
    of = f"{about(runnable)} runnable vectors" if is_estimate else count(runnable, "runnable vector")
    return f"Target {_place(run)}{shard}: {run.planned:,} of {of}{how}."


def resuming(run: Run, counts: Counts) -> str:
    left = counts.get(Status.NOT_RUN, 0)
    return f"Target {_place(run)}: resuming run {run.id}, with {left:,} of {run.planned:,} to go."


def plan(run: Run, first: Sequence[Json]) -> str:
    rows = [
        [each["module"], each["suite"], f"{each['planned']:,}"]
        + [about(number, each.get("estimated")) for number in (each["runnable"], each["total"])]
        for each in run.suites
    ]
    headers = ("module", "suite", "planned", "runnable", "total")
    sizes = tabulate(rows, headers, disable_numparse=True, colalign=("left", "left", "right", "right", "right"))
    vectors = [f"{v['vector_id']}  {v['module']}.{v['suite']}  {_case(v['params'])}" for v in first]
    more = [f"... and more, to {run.planned:,} in all"] if len(first) < run.planned else []
    return "\n".join([sizes, "", *vectors, *more, *unsettled(run.suites), "", "Nothing was run."])


def overview(summary: Summary) -> str:
    """Returns the whole report. The verdict is last, where a log's reader looks."""
    night = summary.night
    ending = [
        f"{capitalised(night.label)} on {_place(night)}, {night.software}: {tally(summary.counts)}.",
        f"On {night.target}: {summary.meaning}.",
        f"{summary.verdict}.",
    ]
    if summary.own_shard_only and night.runs[0].shard_count > 1:
        ending.insert(
            2, "This is shard {}/{} alone. `report` judges all the shards.".format(*night.runs[0].shard or ())
        )
    unfinished = [run for run in night.runs if gap_in(run, {}) and summary.verdict.exit_code]
    if any(run.stopped and not run.plan_key and run.kind is RunKind.SWEEP for run in unfinished):
        ending.append("Mend the cause, and repeat the command. If the command was mistyped, use a new tag.")
    elif any(run.kind in (RunKind.SWEEP, RunKind.RERUN) for run in unfinished):
        ending.append("To finish it, repeat the command with --resume.")
    sections = [
        *tables(summary),
        "\n".join(_not_run(summary)),
        *_failures(summary),
        comparison(summary.comparison) if summary.comparison else "",
        "\n".join(ending),
    ]
    return "\n\n".join(filter(None, sections))


def _not_run(summary: Summary) -> Iterator[str]:
    night = summary.night
    if invalid := night.invalid_reasons:
        yield f"Invalid, so not planned: {about(sum(invalid.values()), night.is_estimated)}"
        for reason, number in list(invalid.items())[:_MOST_LISTED]:
            yield f"  {about(number, night.is_estimated):>9}  {one_line(reason)}"
    if night.quarantined:
        quarantined = about(night.quarantined, night.is_estimated)
        yield f"Quarantined, so not planned: {quarantined} (--include-quarantined runs them)"
    yield from (one_line(sentence, 400) for sentence in summary.remarks[:_MOST_LISTED])
    if summary.after_machine_faults:
        yield f"Run again after a machine fault: {summary.after_machine_faults:,} (flagged in `sweep results`)"
    for status in (Status.XFAIL, Status.UNSUPPORTED, Status.NOT_RUN):
        if status in summary.counts:
            yield f"{status}: {summary.counts[status]:,}"
            for reason, number, issue in summary.reasons(status, _MOST_LISTED):
                yield f"  {number:>9,}  {one_line(reason)}  {issue_link(issue) or issue}".rstrip()
    if summary.fixed_findings:
        yield "Findings that are fixed in this ttnn (`disable` in marks.toml switches one off):"
        yield from (f"  {number:>9,}  {each['id']}: {each['reason']}" for each, number in summary.fixed_findings)


def _failures(summary: Summary) -> Iterator[str]:
    groups, total = summary.triage
    for group in groups[:_MOST_LISTED]:
        example = group.example
        details = [
            group.explanation,
            *(f"{n:,} of them say: {one_line(other)}" for other, n in list(group.signatures.items())[1:_MOST_LISTED]),
            f"first: {example.vector_id} in {example.module}.{example.suite}: {_case(example.params)}",
            textwrap.indent(clip(example.message, 600), "  "),
            f"rerun: {summary.rerun_command(example)}",
        ]
        yield f"{group.size:,} x {one_line(group.signature)}\n" + textwrap.indent("\n".join(details), "    ")
    if total > _MOST_LISTED:
        yield f"... and {count(total - _MOST_LISTED, 'more group')}: see `{summary.program} report --html FILE`."


def comparison(compared: Comparison) -> str:
    base = compared.base
    pin = f" (pinned as {base.pin})" if base.pin else ""
    lines = [f"Against {base.label}{pin} on {_place(base)}, ttnn {base.ttnn}: {compared.headline}."]
    lines += [compared.timing_remark] if compared.timing_remark else []
    for step in compared.steps[:_MOST_LISTED]:
        lines.append(f"{'New' if step.is_new else 'Standing'} step: {one_line(str(step), 400)}.")
    for kind in KINDS:
        changes = compared.changes[kind]
        for each in changes[:_MOST_LISTED]:
            label = kind.removesuffix("_failures")
            lines.append(f"  {label:7}{each['vector_id']}  {what_changed(each)}  {_case(each['params'])}")
        if len(changes) > _MOST_LISTED:
            lines.append(f"  ... and {len(changes) - _MOST_LISTED:,} more: `sweep compare --json` lists all")
    if lost := compared.lost_by_reason:
        lines += ["Lost coverage, by reason:", *(f"  {number:>9,}  {why}" for why, number in lost[:_MOST_LISTED])]
    return "\n".join(lines)


def single(result: Result, run: Run) -> str:
    """Returns the result of one case."""
    facts = {
        "vector": result.vector_id,
        "case": show_all(result.params),
        "call": result.call,
        "ran as": show_all({name: value for name, value in (result.ran_as or {}).items() if value is not None}),
        "output": show(result.output_shape) if result.output_shape else "",
        "time": sentence(result.perf) if result.perf else "",
        "target": f"{result.target}: {TARGETS[result.target].meaning}",
        "ttnn": run.ttnn,
        "tools": run.toolchain,
    }
    facts["issue"] = (issue_link(result.known["issue"]) or result.known["issue"]) if result.known else ""
    heading = f"{result.status}: {result.message}" if result.message else result.status
    forcing = ["  --force runs it anyway."] if result.status in ("invalid", "quarantined") else []
    return "\n".join([heading, *(f"  {name:8}{fact}" for name, fact in facts.items() if fact), *forcing])


def fuzzed(run: Run, counts: Counts, found: Sequence[Result], verdict: Verdict) -> str:
    ending = f"Run {run.id} on {_place(run)}, seed {run.selection.seed}: {tally(counts)}."
    kept = f"\nKept {count(len(found), 'case')}: `sweep run {found[0].module} --suite fuzz` runs them." if found else ""
    return "\n\n".join([*(single(result, run) for result in found), f"{ending}{kept}\n{verdict}."])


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
