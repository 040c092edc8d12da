"""This module makes one pass over a night's results, for the dashboard's heat map, shard grids and bandwidth charts."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations, zip_longest
from math import log2
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from cclsweep.analysis.summary import Summary
from cclsweep.cases.cores import CoreSet
from cclsweep.errors import SweepError
from cclsweep.render.charts import Chart, Point, Series, Tick, chart
from cclsweep.space.values import show
from cclsweep.space.where import quoted
from cclsweep.store import queries
from cclsweep.store.records import Json
from cclsweep.text import clip, printable, size

MOST_AXES, MOST_VALUES, MOST_CHARTS = 16, 24, 36
_MOST_POINTS = 24
# Cells go by how a vector really ran, which the page's filter knows by these names.
_AS_RUN = {"topology": "ran_topology", "num_links": "ran_num_links"}


class GridTally(NamedTuple):
    """This is one shard grid, with how its vectors fared."""

    cores: CoreSet
    failed: int
    judged: int


class _Axis:
    def __init__(self) -> None:
        self.codes: dict[Any, int] = {}
        self.rows, self.values = array("i"), array("i")

    def add(self, row: int, value: Any) -> None:
        self.rows.append(row)
        self.values.append(
            self.codes.setdefault(show(value) if isinstance(value, (list, dict)) else value, len(self.codes))
        )

    def ordered(self, rows: int) -> tuple[list[str], Any]:
        """Returns the labels, numbers in their order, and each row's index among them; -1 where it has no value."""
        values = sorted(self.codes, key=lambda v: (0, v, "") if type(v) in (int, float) else (1, 0, show(v)))
        rank = np.argsort([self.codes[value] for value in values])
        column = np.full(rows, -1)
        column[np.asarray(self.rows)] = rank[np.asarray(self.values)]
        return [clip(printable(show(value)), 1000) for value in values], column


class AxisCounts:
    """These are the judged vectors of a night, counted by the values of their axes."""

    def __init__(self, summary: Summary) -> None:
        self._target = summary.night.target
        self._axes: dict[str, _Axis] = defaultdict(_Axis)
        self._rates: dict[tuple[bool, str], dict[str, dict[int, list[float]]]] = {}
        failed = []
        for row, each in enumerate(queries.judged(summary.store, summary.night.runs)):
            failed.append(each.failed)
            for name, value in ({"suite": each.suite} | each.params).items():
                self._axes[name].add(row, value)
            if each.busbw_gb_s and each.message_bytes:
                # An op that is the line form of another is drawn on that one's chart.
                title = "{op}, {mesh}, links: {num_links}".format_map(each.params).removeprefix("line_")
                lines = self._rates.setdefault((each.suite == "bandwidth", title), {})
                lines.setdefault(each.params["topology"], {}).setdefault(each.message_bytes, []).append(each.busbw_gb_s)
        self._failed = np.array(failed, bool)

    def heat_map(self, preferred: list[str]) -> Json:
        """Returns, for each pair of axes, how many vectors were judged and how many failed, in each cell."""
        varied = [name for name, axis in self._axes.items() if len(axis.codes) > 1]
        usable = [name for name in varied if len(self._axes[name].codes) <= MOST_VALUES]
        names = list(dict.fromkeys([*(name for name in preferred if name in usable), *usable]))[:MOST_AXES]
        axes = [self._axes[name].ordered(len(self._failed)) for name in names]
        cells = {}
        for (i, (labels_a, a)), (j, (labels_b, b)) in combinations(enumerate(axes), 2):
            both, keys, cell_count = (a >= 0) & (b >= 0), a * len(labels_b) + b, len(labels_a) * len(labels_b)
            cells[f"{i},{j}"] = [
                np.bincount(keys[rows], minlength=cell_count).tolist() for rows in (both, both & self._failed)
            ]
        return {
            "axes": [
                {
                    "name": clip(printable(name), 40),
                    "labels": [clip(label, 32) for label in labels],
                    "conditions": [f"{_AS_RUN.get(name, printable(name))}={quoted(label)}" for label in labels],
                }
                for name, (labels, _) in zip(names, axes, strict=True)
            ],
            "cells": cells,
            "left_out": [clip(name, 40) for name in varied if name not in names][:50],
        }

    def grids(self) -> list[GridTally]:
        """Returns the shard grids, the worst first."""
        axis = self._axes.get("shard_grid")
        if axis is None:
            return []
        codes = np.asarray(axis.values)
        judged, failed = np.bincount(codes), np.bincount(codes, self._failed[np.asarray(axis.rows)])
        tallies = [
            GridTally(CoreSet.parse(text), int(failed[code]), int(judged[code]))
            for text, code in axis.codes.items()
            if _is_grid(text)
        ]
        return sorted(tallies, key=lambda tally: (-tally.failed / tally.judged, tally.cores.bounds))

    def bandwidth_charts(self) -> tuple[list[Chart], int]:
        """Returns the charts, and how many were left out. Each op has one, from its `bandwidth` suite if that ran."""
        by_op: defaultdict[str, list[tuple[bool, str]]] = defaultdict(list)
        for key in sorted(
            self._rates, key=lambda key: (-len(self._rates[key]), -sum(map(len, self._rates[key].values())))
        ):
            by_op[key[1].partition(",")[0]].append(key)
        own = ([key for key in keys if key[0] == max(keys)[0]] for keys in by_op.values())
        keys = [key for turn in zip_longest(*own) for key in turn if key]
        shown = sorted(keys[: max(MOST_CHARTS, len(by_op))], key=lambda key: key[1])
        return [self._bandwidth_chart(key[1], self._rates[key]) for key in shown], len(keys) - len(shown)

    def _bandwidth_chart(self, title: str, lines: dict[str, dict[int, list[float]]]) -> Chart:
        series = [Series(name, list(_points(name, rates))) for name, rates in sorted(lines.items(), reverse=True)]
        powers = sorted({point.x for each in series for point in each.points})
        ticks = [Tick(power, size(2**power)) for power in powers]
        return chart(
            title, f"bus bandwidth in GB/s against message size, on {self._target}", series, ticks, "{:g}".format
        )


def _is_grid(value: object) -> bool:
    """Returns whether a value is a set of cores. A function suite's own `shard_grid` axis may hold anything."""
    try:
        return isinstance(value, str) and bool(CoreSet.parse(value))
    except SweepError:
        return False


def _points(name: str, rates: dict[int, list[float]]) -> Iterator[Point]:
    """Yields the median at each power of two, which bounds the points however many sizes there are."""
    by_power: dict[int, list[float]] = defaultdict(list)
    for message_bytes, values in rates.items():
        by_power[round(log2(message_bytes))] += values
    for power, values in sorted(by_power.items())[-_MOST_POINTS:]:
        yield Point(power, median(values), f"{name}, about {size(2**power)}: {median(values):.4g} GB/s")
