"""This is the geometry of the dashboard's charts. The template draws it, and so does all the escaping."""

from collections.abc import Callable, Sequence
from math import ceil, floor, log10
from typing import NamedTuple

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
