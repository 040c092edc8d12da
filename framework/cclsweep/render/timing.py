"""Times as text: a night's as tables in the manner of nccl-tests, and one vector's or one step's as a sentence."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from itertools import islice
from math import ceil
from statistics import fmean

from tabulate import tabulate

from cclsweep.analysis.slowdowns import TimeStep
from cclsweep.analysis.summary import Summary
from cclsweep.cases.tensors import ELEMENT_BYTES
from cclsweep.space.values import show_all
from cclsweep.store import queries
from cclsweep.store.records import Result, Timing
from cclsweep.text import duration, one_line

_MOST_ROWS = 200
# Collectives that agree in these fields share a table.
_FIELDS_OF_A_TABLE = ("op", "mesh", "topology", "num_links", "api")
_SIZE_HEADERS = ("#   size\n#    (B)", "count\n(elements)", "type")
_TIME_HEADERS = ("time\n(us)", "spread\n(%)", "p95\n(us)", "cold\n(us)")
_BANDWIDTH_HEADERS = ("algbw\n(GB/s)", "busbw\n(GB/s)", "of link\npeak", "#wrong")

Timed = tuple[Result, Timing]


def tables(summary: Summary) -> Iterator[str]:
    """Yields the tables of a run with --perf, and of any `bandwidth` suite."""
    timed = queries.timed(summary.store, summary.night.runs, or_suite="bandwidth")
    results = list(islice((result for result in timed if result in summary.counted), _MOST_ROWS + 1))
    by_title: dict[str, list[Timed]] = defaultdict(list)
    for result in results[:_MOST_ROWS]:
        assert result.perf is not None
        by_title[_title(result, result.perf)].append((result, result.perf))
    for title, members in by_title.items():
        _, perf = members[0]
        table = _collective_table(members) if _is_collective(perf) else _plain_table(members)
        yield f"# {title}, timed by the {perf['timed_by']}\n{table}"
    if len(results) > _MOST_ROWS:
        yield f"# Only the first {_MOST_ROWS} timings are shown. `sweep results --format csv` has them all."


def _is_collective(perf: Timing) -> bool:
    return "bytes" in perf


def _title(result: Result, perf: Timing) -> str:
    subject = result.module
    if _is_collective(perf):
        subject = show_all({name: result.params_as_run[name] for name in _FIELDS_OF_A_TABLE})
    return f"{subject} on {result.target}"


def _collective_table(members: Sequence[Timed]) -> str:
    by_size = sorted(members, key=lambda timed: timed[1]["bytes"])
    _, smallest = by_size[0]
    has_device_time = "device_median_ns" in smallest
    has_bandwidth = "busbw_gb_s" in smallest

    headers = [*_SIZE_HEADERS, *_TIME_HEADERS]
    if has_device_time:
        headers.append("device\n(us)")
    if has_bandwidth:
        headers += _BANDWIDTH_HEADERS
    headers.append("vector")

    rows = []
    for result, perf in by_size:
        dtype = result.params["dtype"]
        elements = round(perf["bytes"] / ELEMENT_BYTES[dtype])
        row = [perf["bytes"], elements, dtype, *_time_cells(perf)]
        if has_device_time:
            row.append(_microseconds(perf.get("device_median_ns"), absent="missing"))
        if has_bandwidth:
            row += _bandwidth_cells(perf)
        rows.append([*row, result.vector_id])

    table = tabulate(rows, headers, tablefmt="plain", disable_numparse=True, stralign="right")
    if not has_bandwidth:
        return table
    average = fmean(perf["busbw_gb_s"] for _, perf in by_size)
    return f"{table}\n# Avg bus bandwidth : {average:.4g}"


def _plain_table(members: Sequence[Timed]) -> str:
    rows = [[result.vector_id, *_time_cells(perf), one_line(show_all(result.params), 80)] for result, perf in members]
    return tabulate(rows, ["vector", *_TIME_HEADERS, "params"], tablefmt="plain", disable_numparse=True)


def _time_cells(perf: Timing) -> list[str]:
    spread = "-" if perf["spread"] is None else f"{100 * perf['spread']:.1f}"
    return [_microseconds(perf["median_ns"]), spread, _microseconds(perf["p95_ns"]), _microseconds(perf["cold_ns"])]


def _bandwidth_cells(perf: Timing) -> list[str]:
    # Only right answers are timed, so #wrong is always 0.
    return [f"{perf['algbw_gb_s']:.4g}", f"{perf['busbw_gb_s']:.4g}", f"{perf['link_share']:.1%}", "0"]


def _microseconds(nanoseconds: float | None, absent: str = "-") -> str:
    return absent if nanoseconds is None else f"{nanoseconds / 1000:.2f}"


def sentence(perf: Timing) -> str:
    """Returns one vector's timing in words."""
    parts = [f"{duration(perf['median_ns'])}, timed by the {perf['timed_by']}"]
    samples = len(perf["samples_ns"])
    if samples > 1:
        parts.append(f"median of {samples}, spread {perf['spread']:.1%}, p95 {duration(perf['p95_ns'])}")
    if perf.get("calls_per_sample", 1) > 1:
        parts.append(f"each sample is the mean of {perf['calls_per_sample']} calls")
    if perf["cold_ns"]:
        parts.append(f"first call {duration(perf['cold_ns'])}")
    if "device_median_ns" in perf:
        on_device = perf["device_median_ns"]
        parts.append(f"device time {duration(on_device)}" if on_device else "device time missing")
    if "busbw_gb_s" in perf:
        rates = f"algbw {perf['algbw_gb_s']:.4g} GB/s, busbw {perf['busbw_gb_s']:.4g} GB/s"
        parts.append(f"{rates}, {perf['link_share']:.1%} of link peak")
    return "; ".join(parts)


def step_in_words(step: TimeStep) -> str:
    """Returns a step with the tag of the night on which it began, and with its case if it has only one.

    Its conditions are there to be pasted into --where, so no report may clip it.
    """
    words = str(step)
    if step.night.tag:
        words += f", under the tag {step.night.tag}"
    if len(step.vectors) == 1:
        (vector,) = step.vectors
        words += f"; it is in {vector['module']}.{vector['suite']}: {one_line(show_all(vector['params']), 300)}"
    return words


def shares_of_time(spent: Mapping[str, float]) -> str:
    """Returns where some time went: "2:05:00 of work: opening 4%, compiling 81%, ...". Nothing if none was recorded."""
    total = sum(spent.values())
    if not total:
        return ""
    shares = ", ".join(f"{phase} {seconds / total:.0%}" for phase, seconds in spent.items())
    return f"{timedelta(seconds=ceil(total))} of work: {shares}"
