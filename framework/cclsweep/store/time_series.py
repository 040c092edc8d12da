"""This module reads how vectors fared over many nights, without the cost of their samples and logs."""

import json
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cclsweep import statuses
from cclsweep.space.values import Values
from cclsweep.statuses import Status
from cclsweep.store.records import Result, Run
from cclsweep.store.results import ResultStore, among, one_of

# Device times leave out the host's noise, so they are used wherever there are any.
_FIGURES = "json_extract(perf, '$.device_median_ns', '$.median_ns', '$.timed_by', '$.sync_is_spread')"


class Series(NamedTuple):
    """This has a row for each vector and way of timing it, and a column for each night."""

    # A row's key is its module, its vector id and its method.
    keys: list[tuple[str, str, object]]
    # These are NaN and 0 where a vector was not timed.
    times: NDArray[np.float64]
    runs: NDArray[np.int32]

    def params(self, store: ResultStore) -> Iterator[Values]:
        """Yields each row's params, with its module and suite."""
        query = "SELECT suite, params FROM results WHERE run = ? AND vector_id = ? AND module = ?"
        for (module, vector_id, _), run in zip(self.keys, self.runs.max(axis=1).tolist(), strict=True):
            suite, params = store.db.conn.execute(query, [run, vector_id, module]).fetchone()
            yield json.loads(params) | {"module": module, "suite": suite}

    def result(self, store: ResultStore, row: int, run: int) -> Result:
        """Returns a row's result in one run."""
        return next(iter(store.select("run = ? AND module = ? AND vector_id = ?", run, *self.keys[row][:2])))


def _time_and_method(figures: str) -> tuple[float, object]:
    on_device, on_host, timed_by, is_spread = json.loads(figures)
    return on_device or on_host, (timed_by, bool(is_spread), bool(on_device))


def read(
    store: ResultStore, nights: Sequence[Sequence[Run]], suites: Collection[tuple[str, str]], fewest_samples: int
) -> Series:
    """Returns the medians of the right answers in some suites. Of two in one night, the later counts."""
    rows: dict[tuple[str, str, object], int] = {}
    columns = []
    for runs in nights:
        query = f"""SELECT run, module, suite, vector_id, {_FIGURES} FROM results
                    WHERE run IN {among(runs)} AND status IN {one_of(statuses.CLEAN)}
                    AND json_array_length(perf, '$.samples_ns') >= {fewest_samples} ORDER BY run"""
        found = {}
        for run, module, suite, vector_id, figures in store.db.execute(query):
            time, method = _time_and_method(figures)
            if (module, suite) in suites and time > 0:
                found[rows.setdefault((module, vector_id, method), len(rows))] = (time, run)
        columns.append((np.array(list(found), int), np.array(list(found.values())).reshape(-1, 2)))
    series = Series(list(rows), np.full((len(rows), len(nights)), np.nan), np.zeros((len(rows), len(nights)), np.int32))
    for night, (at, values) in enumerate(columns):
        series.times[at, night], series.runs[at, night] = values.T
    return series


class Turn(NamedTuple):
    """A turn is what became of a vector in one run. Its time is 0 if it has none."""

    run: int
    status: Status
    time_ns: float
    # Times can be compared only if this is equal.
    method: object


def turns(store: ResultStore, runs: Sequence[Run], module: str, vector_id: str) -> Iterator[Turn]:
    """Yields the turns of one vector in some runs."""
    query = f"""SELECT run, status, host, {_FIGURES} FROM results
                WHERE run IN {among(runs)} AND vector_id = ? AND module = ?"""
    for run, status, host, figures in store.db.conn.execute(query, [vector_id, module]):
        time, method = _time_and_method(figures) if figures else (0, None)
        yield Turn(run, Status(status), time or 0, (host, method))
