"""This module shows timings as a table in the manner of nccl-tests."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

from tabulate import tabulate

from cclsweep.ccl.tensors import ELEMENT_BYTES
from cclsweep.report.summary import Summary
from cclsweep.space.values import show_all
from cclsweep.store import queries
from cclsweep.store.records import Json, Result
from cclsweep.text import duration, one_line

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
        perf = members[0].perf or {}
        table = _collective_table(members) if "bytes" in perf else _plain_table(members)
        yield f"# {title}, timed by the {perf['timed_by']}\n{table}"
    if len(results) > _MOST_ROWS:
        yield f"# Only the first {_MOST_ROWS} timings are shown. `sweep results --format csv` has them all."


def _collective_table(results: Iterable[Result]) -> str:
    pairs = sorted(((result, result.perf or {}) for result in results), key=lambda pair: pair[1]["bytes"])
    has_bandwidth, has_device = ("busbw_gb_s" in pairs[0][1]), ("device_median_ns" in pairs[0][1])
    rows = []
    for result, perf in pairs:
        elements = round(perf["bytes"] / ELEMENT_BYTES[result.params["dtype"]])
        row = [perf["bytes"], elements, result.params["dtype"], *_times(perf)]
        row += [_microseconds(perf.get("device_median_ns"), "missing")] if has_device else []
        row += (
            [*(f"{perf[name]:.4g}" for name in ("algbw_gb_s", "busbw_gb_s")), f"{perf['link_share']:.1%}", 0]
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
    rows = [[r.vector_id, *_times(r.perf or {}), one_line(show_all(r.params), 80)] for r in results]
    return tabulate(rows, ["vector", *_HEADERS[3:], "params"], tablefmt="plain", disable_numparse=True)


def _times(perf: Json) -> list[str]:
    spread = "-" if perf["spread"] is None else f"{100 * perf['spread']:.1f}"
    return [_microseconds(perf["median_ns"]), spread, _microseconds(perf["p95_ns"]), _microseconds(perf["cold_ns"])]


def _microseconds(nanoseconds: float | None, absent: str = "-") -> str:
    return absent if nanoseconds is None else f"{nanoseconds / 1000:.2f}"


def sentence(perf: Json) -> str:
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
