"""This is the geometry of the dashboard's charts. The template draws it, and so does all the escaping.

These are the dashboard's views across nights: the trend, and timing history.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from math import ceil, floor, log10
from typing import NamedTuple

from cclsweep import statuses
from cclsweep.analysis.baselines import earlier_nights, why_runs_not_timed
from cclsweep.analysis.comparison import method_of
from cclsweep.analysis.summary import Summary
from cclsweep.space.values import show_all
from cclsweep.store import queries
from cclsweep.store.ledger import ledger_of
from cclsweep.store.nights import History, Night
from cclsweep.store.records import Json, total
from cclsweep.text import duration, one_line, when

WIDTH, HEIGHT = 400, 200
LEFT, RIGHT, TOP, BOTTOM = 52, 384, 14, 172


class Point(NamedTuple):
    x: float
    y: float
    tip: str


class Series(NamedTuple):
    name: str
    points: Sequence[Point]


class Tick(NamedTuple):
    at: float
    label: str


class Chart(NamedTuple):
    """A chart is ready to draw: its points and ticks are in the picture's own units."""

    title: str
    note: str
    series: list[Series]
    x_ticks: list[Tick]
    y_ticks: list[Tick]


def round_ticks(low: float, high: float, *, whole: bool = False) -> list[float]:
    """Returns a few round numbers that span the range."""
    span = high - low or abs(high) or 1
    unit = 10 ** floor(log10(span / 4))
    step = max(next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= 4), whole)
    first = floor(low / step)
    return [index * step for index in range(first, max(first + 1, ceil(high / step)) + 1)]


def chart(
    title: str,
    note: str,
    series: Sequence[Series],
    x_labels: Sequence[Tick],
    y_label: Callable[[float], str],
    *,
    from_zero: bool = True,
    whole: bool = False,
) -> Chart:
    xs, ys = zip(*((point.x, point.y) for each in series for point in each.points), strict=True)
    # Even off zero, at least 10% is in view, so that noise does not look like a cliff.
    marks = round_ticks(0, max(ys), whole=whole) if from_zero else round_ticks(min(ys) * 0.95, max(ys) * 1.05)
    across, up = _scale(min(xs), max(xs), LEFT + 12, RIGHT - 12), _scale(marks[0], marks[-1], BOTTOM, TOP)
    placed = [Series(each.name, [Point(across(x), up(y), tip) for x, y, tip in each.points]) for each in series]
    x_ticks = [Tick(across(at), label) for at, label in x_labels[:: ceil(len(x_labels) / 6)]]
    return Chart(title, note, placed, x_ticks, [Tick(up(mark), y_label(mark)) for mark in marks])


def _scale(low: float, high: float, start: float, end: float) -> Callable[[float], float]:
    return lambda value: round(start + (end - start) * ((value - low) / (high - low) if high > low else 0.5), 1)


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
