"""The dashboard's charts: their geometry, and the two that look across nights, the trend and a vector's times.

A `Chart` holds only positions and plain text. templates/parts.html draws it as SVG, and so does all the escaping.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from math import ceil, floor, log10
from typing import NamedTuple

from cclsweep import statuses
from cclsweep.analysis.baselines import why_not_alike
from cclsweep.analysis.summary import Summary
from cclsweep.space.values import show_all
from cclsweep.store import queries
from cclsweep.store.ledger import ledger_of
from cclsweep.store.nights import Night
from cclsweep.store.records import Result, total
from cclsweep.text import duration, one_line, when

_MOST_TIMING_CHARTS = 6
_MOST_X_TICKS = 6
_MOST_Y_STEPS = 4


class Frame(NamedTuple):
    """The size of a picture, and the edges of the plot within it. As in SVG, y grows downward."""

    width: int = 400
    height: int = 200
    left: int = 52
    right: int = 384
    top: int = 14
    bottom: int = 172
    # Between the side of the plot and its outermost point.
    inset: int = 12


FRAME = Frame()


class Point(NamedTuple):
    x: float
    y: float
    tooltip: str


class Series(NamedTuple):
    name: str
    points: Sequence[Point]


class Tick(NamedTuple):
    at: float
    label: str


class Chart(NamedTuple):
    """A chart that is ready to draw: its points and ticks are in the units of `FRAME`."""

    title: str
    note: str
    series: list[Series]
    x_ticks: list[Tick]
    y_ticks: list[Tick]


def chart(
    title: str,
    note: str,
    series: Sequence[Series],
    x_ticks: Sequence[Tick],
    y_label: Callable[[float], str],
    *,
    from_zero: bool = True,
    whole_numbers: bool = False,
) -> Chart:
    """Fits series and ticks, which are in the data's units, into the frame."""
    points = [point for line in series for point in line.points]
    xs = [point.x for point in points]
    ys = [point.y for point in points]
    if from_zero:
        levels = _round_numbers(0, max(ys), whole_numbers)
    else:
        # At least 10% is in view, so that noise does not look like a cliff.
        levels = _round_numbers(min(ys) * 0.95, max(ys) * 1.05, whole_numbers)
    to_x = _scale(min(xs), max(xs), FRAME.left + FRAME.inset, FRAME.right - FRAME.inset)
    to_y = _scale(levels[0], levels[-1], FRAME.bottom, FRAME.top)

    placed = []
    for line in series:
        placed.append(Series(line.name, [Point(to_x(x), to_y(y), tooltip) for x, y, tooltip in line.points]))
    stride = ceil(len(x_ticks) / _MOST_X_TICKS)
    return Chart(
        title,
        note,
        placed,
        x_ticks=[Tick(to_x(tick.at), tick.label) for tick in x_ticks[::stride]],
        y_ticks=[Tick(to_y(level), y_label(level)) for level in levels],
    )


def _round_numbers(low: float, high: float, whole_numbers: bool) -> list[float]:
    """Returns a few evenly spaced numbers that span a range. Their step is 1, 2 or 5 times a power of ten."""
    span = high - low or abs(high) or 1
    unit = 10 ** floor(log10(span / _MOST_Y_STEPS))
    step = next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= _MOST_Y_STEPS)
    if whole_numbers:
        step = max(step, 1)
    first = floor(low / step)
    last = max(first + 1, ceil(high / step))
    return [index * step for index in range(first, last + 1)]


def _scale(low: float, high: float, start: float, end: float) -> Callable[[float], float]:
    """Returns the function that maps `low` to `start`, and `high` to `end`. A lone value goes in the middle."""

    def position(value: float) -> float:
        share = (value - low) / (high - low) if high > low else 0.5
        return round(start + (end - start) * share, 1)

    return position


def trend(summary: Summary, nights: Sequence[Night]) -> Iterator[Chart]:
    """Yields a chart of the failures in each night, and one of the vectors judged."""
    ledgers = [ledger_of(summary.store, night) for night in nights]
    note = f"in each night on {summary.night.target}"
    for title, wanted in (("Failing vectors", statuses.FAILING), ("Vectors judged", statuses.JUDGED)):
        points = []
        for position, (night, ledger) in enumerate(zip(nights, ledgers, strict=True)):
            number = total(ledger.counts, wanted)
            tooltip = f"{night.label}, {when(night.started)}: {number:,}"
            if ledger.gaps:
                tooltip += ", incomplete"
            points.append(Point(position, number, tooltip))
        yield chart(title, note, [Series("", points)], _dates(nights), "{:,.0f}".format, whole_numbers=True)


def timing_history(summary: Summary, nights: Sequence[Night]) -> list[Chart]:
    """Returns charts of the vectors that changed most, and then of those that take longest."""
    changes = []
    if summary.comparison:
        changes += [step.vectors[0] for step in summary.comparison.steps]
        changes += summary.comparison.changes["slower"]
        changes += summary.comparison.changes["faster"]
    # More are looked at than there are charts, since some are repeats and some were not timed tonight.
    vectors = [(change["module"], change["vector_id"]) for change in changes[: 4 * _MOST_TIMING_CHARTS]]
    vectors += queries.longest(summary.store, summary.night.runs, _MOST_TIMING_CHARTS)
    found = []
    for vector in dict.fromkeys(vectors):
        results = queries.in_any_suite(summary.store, summary.night.runs, *vector)
        timed = [result for result in results if result.perf]
        if timed:
            found.append(_times_of(timed[0], summary, nights))
        if len(found) == _MOST_TIMING_CHARTS:
            break
    return found


def _times_of(tonight: Result, summary: Summary, nights: Sequence[Night]) -> Chart:
    """Returns a chart of a vector's median on each night that timed it as tonight did. Of two, the slower is drawn."""
    run = summary.night.run(tonight.run)
    in_its_run = queries.past_results(summary.store, [run], tonight.module, tonight.vector_id)
    method = next(past.method for past in in_its_run if past.method)

    points: list[Point] = []
    timed_nights = []
    for night in nights:
        medians = []
        for past in queries.past_results(summary.store, night.runs, tonight.module, tonight.vector_id):
            if past.method and not why_not_alike(night.run(past.run), past.method, run, method):
                medians.append(past.time_ns)
        if medians:
            points.append(Point(len(points), max(medians), f"{night.label}: {duration(max(medians))}"))
            timed_nights.append(night)
    title = f"{tonight.module}.{tonight.suite} {tonight.vector_id}"
    note = f"median on {run.target}: {one_line(show_all(tonight.params), 220)}"
    return chart(title, note, [Series("", points)], _dates(timed_nights), duration, from_zero=False)


def _dates(nights: Sequence[Night]) -> list[Tick]:
    return [Tick(position, time.strftime("%b %d", time.gmtime(night.started))) for position, night in enumerate(nights)]
