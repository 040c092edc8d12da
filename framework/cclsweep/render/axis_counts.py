"""A night's judged vectors, counted by the values of their axes: the heat map, the shard grids and bandwidth charts.

All three come from one pass over the results. Each axis is kept as a column of small integers, so that a large night
takes little memory, and numpy can count the cells.
"""

from array import array
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import combinations, zip_longest
from math import log2
from statistics import median
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from cclsweep import statuses
from cclsweep.cases.cores import CoreSet
from cclsweep.errors import SweepError
from cclsweep.render.charts import Chart, Point, Series, Tick, chart
from cclsweep.space.values import Value, Values, show
from cclsweep.space.where import quoted
from cclsweep.store.counting import CountedResults
from cclsweep.store.records import Json
from cclsweep.text import clip, printable, size

Item = TypeVar("Item")

_MOST_AXES = 16
_MOST_VALUES = 24
_MOST_AXES_NAMED = 50
_MOST_CHARTS = 36
_MOST_POINTS = 24
_NO_VALUE = -1
# Cells go by how a vector really ran, which the page's filter knows by these names.
_AS_RUN = {"topology": "ran_topology", "num_links": "ran_num_links"}


class ShardGrid(NamedTuple):
    """One shard grid, with how its vectors fared."""

    cores: CoreSet
    failed: int
    judged: int


class _Column(NamedTuple):
    """An axis as the heat map shows it: its values in order, and for each vector an index among them or _NO_VALUE."""

    labels: list[str]
    indexes: NDArray[np.int32]


class _Axis:
    """The values of one axis. Vectors are numbered from 0, and `vectors[i]` has the value whose code is `codes[i]`."""

    def __init__(self) -> None:
        self.code_of: dict[Hashable, int] = {}
        self.vectors = array("i")
        self.codes = array("i")

    def add(self, vector: int, value: Value) -> None:
        if isinstance(value, (list, dict)):
            value = show(value)
        self.vectors.append(vector)
        self.codes.append(self.code_of.setdefault(value, len(self.code_of)))

    def column(self, vector_count: int) -> _Column:
        values = sorted(self.code_of, key=_numbers_first)
        index_of_code = np.argsort([self.code_of[value] for value in values])
        indexes = np.full(vector_count, _NO_VALUE, np.int32)
        indexes[np.asarray(self.vectors)] = index_of_code[np.asarray(self.codes)]
        return _Column([clip(printable(show(value)), 1000) for value in values], indexes)


def _numbers_first(value: Value) -> tuple[int, float, str]:
    if type(value) in (int, float):
        return 0, value, ""
    return 1, 0, show(value)


class _Bandwidths:
    """The bus bandwidths of one chart, by topology and then by the power of two that is nearest to the message's size.

    Going by powers of two bounds the points, however many sizes there are.
    """

    def __init__(self, op: str, title: str, is_bandwidth_suite: bool) -> None:
        self.op = op
        self.title = title
        self.is_bandwidth_suite = is_bandwidth_suite
        self._rates: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))

    def add(self, topology: str, message_bytes: int, busbw_gb_s: float) -> None:
        self._rates[topology][round(log2(message_bytes))].append(busbw_gb_s)

    @property
    def fullness(self) -> tuple[int, int]:
        """The number of its lines, and of their points."""
        return len(self._rates), sum(map(len, self._rates.values()))

    def chart(self, target: str) -> Chart:
        # In reverse, so that the ring comes before the line.
        series = [self._series(topology) for topology in sorted(self._rates, reverse=True)]
        powers = {point.x for line in series for point in line.points}
        ticks = [Tick(power, size(2**power)) for power in sorted(powers)]
        note = f"bus bandwidth in GB/s against message size, on {target}"
        return chart(self.title, note, series, ticks, "{:g}".format)

    def _series(self, topology: str) -> Series:
        points = []
        for power, rates in sorted(self._rates[topology].items())[-_MOST_POINTS:]:
            rate = median(rates)
            points.append(Point(power, rate, f"{topology}, about {size(2**power)}: {rate:.4g} GB/s"))
        return Series(topology, points)


class AxisCounts:
    """The judged vectors of a night, by the values with which they really ran."""

    def __init__(self, counted: CountedResults, target: str) -> None:
        self._target = target
        self._axes: dict[str, _Axis] = defaultdict(_Axis)
        self._bandwidths: dict[tuple[str, bool], _Bandwidths] = {}
        failed = []
        for number, result in enumerate(counted.results(statuses.JUDGED)):
            failed.append(result.failed)
            params = result.params_as_run
            for name, value in ({"suite": result.suite} | params).items():
                self._axes[name].add(number, value)
            perf = result.perf
            if perf and perf.get("busbw_gb_s") and perf.get("bytes"):
                self._bandwidths_of(result.suite, params).add(params["topology"], perf["bytes"], perf["busbw_gb_s"])
        self._failed = np.array(failed, bool)

    def _bandwidths_of(self, suite: str, params: Values) -> _Bandwidths:
        # An op that is the line form of another is drawn on that one's chart.
        op = params["op"].removeprefix("line_")
        key = (f"{op}, {params['mesh']}, links: {params['num_links']}", suite == "bandwidth")
        if key not in self._bandwidths:
            self._bandwidths[key] = _Bandwidths(op, *key)
        return self._bandwidths[key]

    def heat_map(self, preferred: Sequence[str]) -> Json:
        """Returns what templates/dashboard.js draws. The `preferred` axes come first, so the page opens on them.

        `cells["i,j"]` is for the axes i and j, where i < j. It has the numbers of vectors judged and failed, each as
        a flat list with i's values down and j's across.
        """
        varied = [name for name, axis in self._axes.items() if len(axis.code_of) > 1]
        usable = [name for name in varied if len(self._axes[name].code_of) <= _MOST_VALUES]
        first = [name for name in preferred if name in usable]
        names = list(dict.fromkeys(first + usable))[:_MOST_AXES]
        columns = [self._axes[name].column(len(self._failed)) for name in names]
        cells = {f"{i},{j}": self._cells(columns[i], columns[j]) for i, j in combinations(range(len(names)), 2)}
        left_out = [clip(name, 40) for name in varied if name not in names]
        return {
            "axes": [_described(name, column.labels) for name, column in zip(names, columns, strict=True)],
            "cells": cells,
            "left_out": left_out[:_MOST_AXES_NAMED],
        }

    def _cells(self, down: _Column, across: _Column) -> Json:
        has_both = (down.indexes != _NO_VALUE) & (across.indexes != _NO_VALUE)
        cell_of = down.indexes * len(across.labels) + across.indexes
        cell_count = len(down.labels) * len(across.labels)
        return {
            "judged": np.bincount(cell_of[has_both], minlength=cell_count).tolist(),
            "failed": np.bincount(cell_of[has_both & self._failed], minlength=cell_count).tolist(),
        }

    def shard_grids(self) -> list[ShardGrid]:
        """Returns the shard grids, the worst first."""
        axis = self._axes.get("shard_grid")
        if axis is None:
            return []
        codes = np.asarray(axis.codes)
        judged = np.bincount(codes)
        failed = np.bincount(codes, weights=self._failed[np.asarray(axis.vectors)])
        grids = []
        for value, code in axis.code_of.items():
            if cores := _as_cores(value):
                grids.append(ShardGrid(cores, int(failed[code]), int(judged[code])))
        return sorted(grids, key=lambda grid: (-grid.failed / grid.judged, grid.cores.bounds))

    def bandwidth_charts(self) -> tuple[list[Chart], int]:
        """Returns the charts, and how many were left out.

        Each op has at least one, and the fullest are kept. If an op's `bandwidth` suite ran, only that is drawn.
        """
        has_own_suite = {found.op for found in self._bandwidths.values() if found.is_bandwidth_suite}
        by_op = defaultdict(list)
        for found in sorted(self._bandwidths.values(), key=lambda found: found.fullness, reverse=True):
            if found.is_bandwidth_suite or found.op not in has_own_suite:
                by_op[found.op].append(found)
        candidates = list(interleave(*by_op.values()))
        shown = candidates[: max(_MOST_CHARTS, len(by_op))]
        shown.sort(key=lambda found: found.title)
        return [found.chart(self._target) for found in shown], len(candidates) - len(shown)


def interleave(*sources: Iterable[Item]) -> Iterator[Item]:
    """Yields one item from each source in turn, so that a long source cannot push the others off the page."""
    for items in zip_longest(*sources):
        yield from (item for item in items if item is not None)


def _described(name: str, labels: Sequence[str]) -> Json:
    return {
        "name": clip(printable(name), 40),
        "labels": [clip(label, 32) for label in labels],
        # With these, a cell leads to its vectors.
        "subject": _AS_RUN.get(name, printable(name)),
        "operands": [quoted(label) for label in labels],
    }


def _as_cores(value: object) -> CoreSet | None:
    """Returns the cores that a value names, if it does. A function suite's own `shard_grid` axis may hold anything."""
    if not isinstance(value, str):
        return None
    try:
        return CoreSet.parse(value)
    except SweepError:
        return None
