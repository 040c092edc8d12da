"""These are the questions that reports and planning ask of results.db.

A turn is the last time that a vector ran on a target and machine. results.db keeps them as results come.

This module reads how vectors fared over many nights, without the cost of their samples and logs.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cclsweep import statuses
from cclsweep.space.block import Codes
from cclsweep.space.values import Values, id_to_number
from cclsweep.statuses import Flag, Status
from cclsweep.store.records import KnownFailure, Result, Run, RunKind, Timing, as_run
from cclsweep.store.results import ResultStore, among, one_of
from cclsweep.store.schema import NOT_PLAINLY_GOOD

_FAILING, _JUDGED, _CLEAN = one_of(statuses.FAILING), one_of(statuses.JUDGED), one_of(statuses.CLEAN)


class Reason(NamedTuple):
    """A reason is why some vectors have their status, with the issue that tracks it, if one does."""

    text: str
    vectors: int
    issue: str = ""


class Brief(NamedTuple):
    """A brief is the part of a result that names it, and says how it ended."""

    run: int
    module: str
    suite: str
    vector_id: str
    status: str
    signature: str


class Judged(NamedTuple):
    """This is the part of a judged result that the dashboard's charts need. Its params are as it really ran."""

    suite: str
    failed: bool
    params: Values
    message_bytes: int | None
    busbw_gb_s: float | None


class Earlier(NamedTuple):
    """This is the part of a baseline's result that a comparison needs."""

    run: int
    suite: str
    status: Status
    signature: str
    perf: Timing | None
    host: str


def reasons(store: ResultStore, runs: Sequence[Run], status: Status, most: int) -> list[Reason]:
    """Returns the commonest reasons for a status. For an xfail, the reason is the known failure's."""
    query = f"""SELECT coalesce(json_extract(known, '$.reason'), substr(message, instr(message, 'known failure: '))),
                    count(*), coalesce(json_extract(known, '$.issue'), '')
                FROM results WHERE run IN {among(runs)} AND status = ?
                GROUP BY coalesce(known, substr(message, max(1, instr(message, 'known failure: ')), 48))
                ORDER BY 2 DESC LIMIT ?"""
    return [Reason(*row) for row in store.db.execute(query, [status, most])]


def fixed_findings(store: ResultStore, runs: Sequence[Run]) -> list[tuple[KnownFailure, int]]:
    """Returns the findings that did not show on this ttnn, each with its number of vectors."""
    query = f"SELECT known, count(*) FROM results WHERE run IN {among(runs)} AND flag = ? GROUP BY 1 ORDER BY 2 DESC"
    return [(json.loads(known), number) for known, number in store.db.execute(query, [Flag.FIXED])]


def count_flagged(store: ResultStore, runs: Sequence[Run], flag: Flag) -> int:
    """Returns how many results have a flag."""
    query = f"SELECT count(*) FROM results WHERE run IN {among(runs)} AND flag = ?"
    return int(store.db.execute(query, [flag]).fetchone()[0])


def rings_run_as_lines(store: ResultStore, runs: Sequence[Run]) -> int:
    """Returns how many vectors asked for a ring of more than two chips, and were run as a line."""
    query = f"""SELECT count(*) FROM results WHERE run IN {among(runs)} AND json_extract(ran_as, '$.topology') = 'line'
                AND json_extract(params, '$.topology') = 'ring' AND json_extract(params, '$.num_devices') > 2"""
    return int(store.db.execute(query).fetchone()[0])


def failure_sizes(store: ResultStore, runs: Sequence[Run]) -> dict[str, int]:
    """Returns the number of failures with each signature, the commonest first."""
    query = f"""SELECT signature, count(*) FROM results WHERE run IN {among(runs)} AND status IN {_FAILING}
                GROUP BY 1 ORDER BY 2 DESC, 1"""
    return dict(store.db.execute(query).fetchall())


def briefs(
    store: ResultStore, runs: Sequence[Run], only: Sequence[Status], modules: Collection[str] = (), most: int = -1
) -> Iterator[tuple[Brief, Values]]:
    """Yields results in brief, each with its params. If there are more than `most`, it is a fair sample of them."""
    among_modules = f"AND module IN ({', '.join('?' * len(modules))})" if modules else ""
    # Ids are hashes, so the first by id are a fair sample.
    query = f"""SELECT run, module, suite, vector_id, status, signature, params FROM results WHERE rowid IN (
                    SELECT rowid FROM results WHERE run IN {among(runs)} AND status IN {one_of(only)} {among_modules}
                    ORDER BY vector_id LIMIT {most})"""
    return ((Brief(*brief), json.loads(params)) for *brief, params in store.db.execute(query, list(modules)))


def result_of(store: ResultStore, brief: Brief) -> Result:
    """Returns the whole of a result."""
    return next(iter(store.select("run = ? AND module = ? AND suite = ? AND vector_id = ?", *brief[:4])))


def any_passed(store: ResultStore, runs: Sequence[Run], vector_ids: Sequence[str]) -> bool:
    """Returns whether any of some vectors passed or was accepted."""
    query = f"""SELECT 1 FROM results WHERE run IN {among(runs)} AND vector_id IN (SELECT value FROM json_each(?))
                AND +status IN {_CLEAN} LIMIT 1"""
    return bool(store.db.execute(query, [json.dumps(vector_ids)]).fetchall())


def judged(store: ResultStore, runs: Sequence[Run]) -> Iterator[Judged]:
    """Yields every judged vector, without the cost of reading its samples and logs."""
    query = f"""SELECT suite, status IN {_FAILING}, params, ran_as, json_extract(perf, '$.bytes'),
                    json_extract(perf, '$.busbw_gb_s')
                FROM results WHERE run IN {among(runs)} AND status IN {_JUDGED}"""
    for suite, failed, params, ran_as, message_bytes, busbw in store.db.execute(query):
        yield Judged(
            suite, bool(failed), as_run(json.loads(params), ran_as and json.loads(ran_as)), message_bytes, busbw
        )


def endings(store: ResultStore, runs: Sequence[Run]) -> defaultdict[tuple[str, str], Counter[tuple[str, str]]]:
    """Counts each suite's results by status, and by message too where they were not judged."""
    query = f"""SELECT module, suite, status, CASE WHEN status IN {_JUDGED} THEN '' ELSE substr(message, 1, 200) END,
                count(*) FROM results WHERE run IN {among(runs)} GROUP BY 1, 2, 3, 4"""
    found: defaultdict[tuple[str, str], Counter[tuple[str, str]]] = defaultdict(Counter)
    for module, suite, status, message, number in store.db.execute(query):
        found[module, suite][status, message] = number
    return found


def judged_keys(store: ResultStore, runs: Sequence[Run]) -> Iterator[tuple[str, str, str]]:
    """Yields the module, suite and id of every judged vector."""
    return store.db.execute(
        f"SELECT module, suite, vector_id FROM results WHERE run IN {among(runs)} AND status IN {_JUDGED}"
    )


def timed(store: ResultStore, runs: Sequence[Run], or_suite: str) -> Iterator[Result]:
    """Yields the right answers that were timed with --perf, and those of one suite however they were timed."""
    with_perf = among(run for run in runs if run.settings.samples)
    return store.select(
        f"run IN {among(runs)} AND status IN {_CLEAN} AND perf IS NOT NULL AND (run IN {with_perf} OR suite = ?)",
        or_suite,
    )


def longest(store: ResultStore, runs: Sequence[Run], most: int) -> list[str]:
    """Returns the ids of the vectors whose median time is longest."""
    query = f"""SELECT vector_id FROM results WHERE run IN {among(runs)} AND perf IS NOT NULL
                ORDER BY json_extract(perf, '$.median_ns') DESC LIMIT ?"""
    return [vector_id for (vector_id,) in store.db.execute(query, [most])]


def run_before_in_worker(store: ResultStore, failure: Result) -> list[Result]:
    """Returns the vectors that a failure is known to need, or else all that its first worker had run before it."""
    if failure.after:
        return [Result(failure.run, status=Status.NOT_RUN, **each) for each in failure.after]
    worker = failure.attempts[0]["worker"] if failure.attempts else failure.worker
    return list(
        store.select("run = ? AND worker = ? AND started < ?", failure.run, worker, failure.started, order="started")
    )


def around_hangs(store: ResultStore, runs: Sequence[Run], most: int) -> Iterator[Result]:
    """Yields some passes, and then, in order, every result of the vectors that hung or crashed."""
    signatures = " OR ".join(f"signature LIKE '{status}:%'" for status in statuses.FATAL)
    fatal = f"run IN {among(runs)} AND status IN {one_of((*statuses.FATAL, Status.XFAIL))} AND ({signatures})"
    if store.db.execute(f"SELECT 1 FROM results WHERE {fatal} LIMIT 1").fetchall():
        # Ids are hashes, so the first by id are a fair sample.
        yield from store.select(f"run IN {among(runs)} AND status IN {_CLEAN}", order=f"vector_id LIMIT {most}")
        yield from store.select(f"run IN {among(runs)} AND vector_id IN (SELECT vector_id FROM results WHERE {fatal})")


def maybe_changed(
    store: ResultStore, base: Sequence[Run], runs: Sequence[Run], fewest_samples: int
) -> Iterator[tuple[Result, list[Earlier]]]:
    """Yields each result that failed, had failed or has samples, with the baseline's for the vector in any suite."""
    width = len(Result.__dataclass_fields__)
    query = f"""SELECT a.*, b.run, b.suite, b.status, b.signature, b.perf, b.host FROM results a
                LEFT JOIN results b ON b.run IN {among(base)} AND b.vector_id = a.vector_id AND b.module = a.module
                WHERE a.run IN {among(runs)} AND (a.status IN {_FAILING} OR b.status IN {_FAILING}
                    OR json_array_length(a.perf, '$.samples_ns') >= {fewest_samples})"""
    for now, rows in groupby(store.db.execute(query), key=lambda row: row[:width]):
        found = (row[width:] for row in rows if row[width] is not None)
        earlier = [
            Earlier(run, suite, Status(status), signature, perf and json.loads(perf), host)
            for run, suite, status, signature, perf, host in found
        ]
        yield store.as_result(now), earlier


def no_longer_proven(store: ResultStore, base: Sequence[Run], runs: Sequence[Run]) -> Iterator[Result]:
    """Yields the baseline's judged results for which the runs have no verdict as good, nor one pending.

    An xfail is as good only as an xfail, since it hides whether the vector is right.
    """
    return store.select(
        f"""run IN {among(base)} AND status IN {_JUDGED} AND NOT EXISTS (
                SELECT 1 FROM results now WHERE now.run IN {among(runs)} AND now.vector_id = results.vector_id
                AND now.module = results.module AND (
                    now.status = '{Status.NOT_RUN}'
                    OR now.status IN {_JUDGED} AND (now.status != '{Status.XFAIL}' OR results.status = now.status)))"""
    )


def in_any_suite(store: ResultStore, runs: Sequence[Run], module: str, vector_id: str) -> list[Result]:
    """Returns the results that some runs have for one vector of a module."""
    return list(store.select(f"run IN {among(runs)} AND vector_id = ? AND module = ?", vector_id, module))


def recently_judged(store: ResultStore, run: Run, suite: tuple[str, str], nights: int, most: int) -> list[Result]:
    """Returns a suite's judged results, failures first: of the last nights before a run that had it, and of pins."""
    query = """SELECT night, max(pin) FROM runs WHERE target = ? AND machine = ? AND night != ? AND kind = ?
               AND instr(suites, ?) GROUP BY night ORDER BY max(sequence) DESC"""
    as_stored = json.dumps({"module": suite[0], "suite": suite[1]})[1:-1]
    had_it = store.db.execute(query, [run.target, run.machine, run.night, RunKind.SWEEP, as_stored]).fetchall()
    names = [night for place, (night, pin) in enumerate(had_it) if place < nights or pin]
    of_those = "run IN (SELECT id FROM runs WHERE night IN (SELECT value FROM json_each(?)))"
    condition = f"{of_those} AND module = ? AND suite = ? AND status IN {_JUDGED}"
    return list(
        store.select(condition, json.dumps(names), *suite, order=f"status NOT IN {_FAILING}, run DESC LIMIT {most}")
    )


FAILURE = np.dtype([("id", np.int64), ("started", float), ("seconds", float)])
_OWN = "target = ? AND machine = ? AND module = ?"


class Turns:
    """These are the turns of one module's vectors, where a run runs."""

    def __init__(self, store: ResultStore, run: Run, module: str) -> None:
        self._db, self._place = store.db, [run.target, run.machine, module]

    def started(self, ids: Codes) -> NDArray[np.float64]:
        """Returns when the last run of each vector began, or 0 for one that has never run."""
        query = f"""SELECT key, started FROM json_each(?) CROSS JOIN turns
                    WHERE {_OWN} AND vector_id = printf('%016x', value)"""
        started = np.zeros(len(ids))
        if rows := self._db.execute(query, [json.dumps(ids.tolist()), *self._place]).fetchall():
            places, times = zip(*rows, strict=True)
            started[list(places)] = times
        return started

    def failures(self) -> NDArray[Any]:
        """Returns the turns that ended in a failure."""
        query = f"""SELECT vector_id, started, duration_s FROM turns INDEXED BY turns_that_may_have_failed
                    WHERE {_OWN} AND {NOT_PLAINLY_GOOD} AND status IN {one_of(statuses.FAILING)}"""
        return np.fromiter(
            ((id_to_number(text), *rest) for text, *rest in self._db.execute(query, self._place)), FAILURE
        )

    def runs_so_far(self) -> int:
        """Returns a number that grows with each run that ends, and that pruning does not lower."""
        return int(self._db.execute("SELECT coalesce(max(id), 0) FROM runs WHERE finished IS NOT NULL").fetchone()[0])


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
