"""These are the dashboard's views across nights: the trend, and timing history."""

import time
from collections.abc import Iterator, Sequence

from cclsweep import statuses
from cclsweep.report.baselines import earlier_nights, why_runs_not_timed
from cclsweep.report.charts import Chart, Point, Series, Tick, chart
from cclsweep.report.comparison import method_of
from cclsweep.report.summary import Summary
from cclsweep.space.values import show_all
from cclsweep.store import queries
from cclsweep.store.ledger import ledger_of
from cclsweep.store.nights import History, Night
from cclsweep.store.records import Json, total
from cclsweep.text import duration, one_line, when

MOST_NIGHTS, MOST_TIMINGS = 30, 6


def recent_nights(summary: Summary) -> tuple[list[Night], int]:
    """Returns the nights up to this one, on its target and machine, and how many older ones were left out."""
    nights = [*earlier_nights(History(summary.store), summary.night), summary.night]
    return nights[-MOST_NIGHTS:], max(0, len(nights) - MOST_NIGHTS)


def _ticks(nights: Sequence[Night]) -> list[Tick]:
    return [Tick(position, time.strftime("%b %d", time.gmtime(night.started))) for position, night in enumerate(nights)]


def trend(summary: Summary, nights: Sequence[Night]) -> Iterator[Chart]:
    """Yields a chart of the failures in each night, and one of the vectors judged."""
    ledgers = [ledger_of(summary.store, night) for night in nights]
    for title, wanted in (("Failing vectors", statuses.FAILING), ("Vectors judged", statuses.JUDGED)):
        points = []
        for position, (night, ledger) in enumerate(zip(nights, ledgers, strict=True)):
            number, note = total(ledger.counts, wanted), ", incomplete" if ledger.gaps else ""
            points.append(Point(position, number, f"{night.label}, {when(night.started)}: {number:,}{note}"))
        note = f"in each night on {summary.night.target}"
        yield chart(title, note, [Series("", points)], _ticks(nights), "{:,.0f}".format, whole=True)


def timing_history(summary: Summary, nights: Sequence[Night]) -> Iterator[Chart]:
    """Yields charts of the vectors that changed most, and then of those that take longest."""
    changes = summary.comparison.changes if summary.comparison else {}
    steps = summary.comparison.steps if summary.comparison else []
    changed = [*(step.vectors[0] for step in steps), *changes.get("slower", []), *changes.get("faster", [])]
    ids = [each["vector_id"] for each in changed[: 4 * MOST_TIMINGS] if _is_timed_in(summary, each)]
    ids += queries.longest(summary.store, summary.night.runs, MOST_TIMINGS)
    for vector_id in list(dict.fromkeys(ids))[:MOST_TIMINGS]:
        yield _times_of(summary, nights, vector_id)


def _is_timed_in(summary: Summary, change: Json) -> bool:
    found = queries.in_any_suite(summary.store, summary.night.runs, change["module"], change["vector_id"])
    return any(each.perf for each in found)


def _times_of(summary: Summary, nights: Sequence[Night], vector_id: str) -> Chart:
    timed = [(result, result.perf) for result in summary.store.history(vector_id) if result.perf]
    run, now, perf = next((run, *pair) for run in summary.night.runs for pair in timed if pair[0].run == run.id)
    alike = (
        (result, each)
        for result, each in timed
        if (result.module, result.host, method_of(each)) == (now.module, now.host, method_of(perf))
    )
    medians = {result.run: each.get("device_median_ns") or each["median_ns"] for result, each in alike}
    past = [
        (night, found[-1])
        for night in nights
        if (
            found := [
                medians[each.id] for each in night.runs if each.id in medians and not why_runs_not_timed(each, run)
            ]
        )
    ]
    points = [Point(at, median, f"{night.label}: {duration(median)}") for at, (night, median) in enumerate(past)]
    note = f"median on {run.target}: {one_line(show_all(now.params), 220)}"
    return chart(vector_id, note, [Series("", points)], _ticks([night for night, _ in past]), duration, from_zero=False)
