"""The questions that reports and planning ask of results.db, each as one query.

A whole `Result` is costly to read, for its samples and its logs. So a query that may meet every vector of a night
returns a small record with just the columns that its caller needs. Ids are hashes, so wherever a query takes the first
results by id, it takes a fair sample. A query that is given `CountedResults` sees each vector once.
"""

import json
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from sys import intern
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cclsweep import statuses
from cclsweep.cases.built import Built
from cclsweep.space.block import Codes
from cclsweep.space.values import Values, id_to_number
from cclsweep.statuses import Flag, Status
from cclsweep.store.builds import SET_KEY
from cclsweep.store.counting import CountedResults
from cclsweep.store.records import Key, KnownFailure, Result, Run, RunKind, night_of_tag
from cclsweep.store.results import ResultStore, among, one_of
from cclsweep.store.schema import NOT_PLAINLY_GOOD

# A module and an id. It names a vector from night to night, even if its suite is renamed.
VectorKey = tuple[str, str]
# A module and a suite.
SuiteKey = tuple[str, str]

_CLEAN = one_of(statuses.CLEAN)
_FAILING = one_of(statuses.FAILING)
_JUDGED = one_of(statuses.JUDGED)
# Stands for a list that is given as one JSON parameter, since SQLite limits the number of parameters.
_LISTED = "(SELECT value FROM json_each(?))"
# With a plus sign, SQLite does not use the index by status, and so looks each listed id up.
_STATUS_UNINDEXED = "+status"


# One night's results, counted.


class Reason(NamedTuple):
    """Why some vectors have their status."""

    text: str
    vectors: int


def reasons(counted: CountedResults, status: Status, most: int) -> list[Reason]:
    """Returns the commonest messages of the results that have a status. Those that begin alike are one."""
    query = f"""SELECT message, count(*) FROM results WHERE {counted.condition} AND status = ?
                GROUP BY substr(message, 1, 48) ORDER BY 2 DESC LIMIT ?"""
    return [Reason(*row) for row in counted.store.db.execute(query, [status, most])]


def fixed_findings(counted: CountedResults) -> list[tuple[KnownFailure, int]]:
    """Returns the findings that did not show on this ttnn, each with its number of vectors."""
    query = f"SELECT known, count(*) FROM results WHERE {counted.condition} AND flag = ? GROUP BY 1 ORDER BY 2 DESC"
    return [(json.loads(known), number) for known, number in counted.store.db.execute(query, [Flag.FIXED])]


def count_flagged(store: ResultStore, runs: Sequence[Run], flag: Flag) -> int:
    """Returns how many results have a flag."""
    query = f"SELECT count(*) FROM results WHERE run IN {among(runs)} AND flag = ?"
    return int(store.db.execute(query, [flag]).fetchone()[0])


def rings_run_as_lines(counted: CountedResults) -> int:
    """Returns how many vectors asked for a ring of more than two chips, and were run as a line."""
    query = f"""SELECT count(*) FROM results WHERE {counted.condition} AND json_extract(ran_as, '$.topology') = 'line'
                AND json_extract(params, '$.topology') = 'ring' AND json_extract(params, '$.num_devices') > 2"""
    return int(counted.store.db.execute(query).fetchone()[0])


def failure_sizes(counted: CountedResults) -> dict[str, int]:
    """Returns the number of failures with each signature, the commonest first."""
    query = f"""SELECT signature, count(*) FROM results WHERE {counted.condition} AND status IN {_FAILING}
                GROUP BY 1 ORDER BY 2 DESC, 1"""
    return dict(counted.store.db.execute(query).fetchall())


def endings(store: ResultStore, runs: Sequence[Run]) -> defaultdict[SuiteKey, Counter[tuple[Status, str]]]:
    """Counts each suite's results by status, and by message too where they were not judged."""
    query = f"""SELECT module, suite, status, CASE WHEN status IN {_JUDGED} THEN '' ELSE substr(message, 1, 200) END,
                count(*) FROM results WHERE run IN {among(runs)} GROUP BY 1, 2, 3, 4"""
    found: defaultdict[SuiteKey, Counter[tuple[Status, str]]] = defaultdict(Counter)
    for module, suite, status, message, number in store.db.execute(query):
        found[module, suite][Status(status), message] = number
    return found


def kernel_sets(counted: CountedResults) -> list[tuple[Built, Status, int]]:
    """Returns each set of kernels that judged vectors built, with a status and the number of vectors that have both."""
    query = f"""SELECT {SET_KEY}, status, count(*) FROM results
                WHERE {counted.condition} AND status IN {_JUDGED} AND built IS NOT NULL GROUP BY 1, 2"""
    rows = counted.store.db.execute(query).fetchall()
    return [(counted.store.kernel_sets.get(key), Status(status), number) for key, status, number in rows]


# One night's results, listed.


def built_by_failures(counted: CountedResults) -> dict[tuple[int, Key], Built]:
    """Returns the set of kernels of each failure that built any, by its run and its key."""
    query = f"""SELECT run, module, suite, vector_id, {SET_KEY} FROM results
                WHERE {counted.condition} AND status IN {_FAILING} AND built IS NOT NULL"""
    found = {}
    for run, module, suite, vector_id, key in counted.store.db.execute(query).fetchall():
        found[run, (intern(module), intern(suite), vector_id)] = counted.store.kernel_sets.get(key)
    return found


class Brief(NamedTuple):
    """The part of a result that names it, and says how it ended."""

    run: int
    module: str
    suite: str
    vector_id: str
    status: str
    signature: str

    @property
    def key(self) -> Key:
        return self.module, self.suite, self.vector_id

    @property
    def vector(self) -> VectorKey:
        return self.module, self.vector_id


_BRIEF = ", ".join(Brief._fields)


def briefs(
    counted: CountedResults, only: Sequence[Status], modules: Collection[str] = (), most: int = -1
) -> Iterator[tuple[Brief, Values]]:
    """Yields results in brief, each with its params. If there are more than `most`, it is a fair sample of them."""
    condition = f"{counted.condition} AND status IN {one_of(only)}"
    values = []
    if modules:
        condition += f" AND module IN {_LISTED}"
        values.append(json.dumps(list(modules)))
    query = f"""SELECT {_BRIEF}, params FROM results
                WHERE rowid IN (SELECT rowid FROM results WHERE {condition} ORDER BY vector_id LIMIT {most})"""
    for run, module, suite, vector_id, status, signature, params in counted.store.db.execute(query, values):
        # A caller may keep a whole night of these, so the texts that they have in common are shared.
        brief = Brief(run, intern(module), intern(suite), vector_id, intern(status), intern(signature))
        yield brief, json.loads(params)


def briefs_of(store: ResultStore, runs: Sequence[Run], vectors: Collection[VectorKey]) -> Iterator[Brief]:
    """Yields, in brief, the results that some runs have for certain vectors."""
    query = f"SELECT {_BRIEF} FROM results WHERE run IN {among(runs)} AND vector_id IN {_LISTED}"
    for row in store.db.execute(query, [_ids_of(vectors)]):
        brief = Brief(*row)
        if brief.vector in vectors:
            yield brief


def _ids_of(vectors: Collection[VectorKey]) -> str:
    return json.dumps([vector_id for _, vector_id in vectors])


def result_of(store: ResultStore, brief: Brief) -> Result:
    """Returns the whole of a result."""
    return next(store.select("run = ? AND module = ? AND suite = ? AND vector_id = ?", brief.run, *brief.key))


def in_any_suite(store: ResultStore, runs: Sequence[Run], module: str, vector_id: str) -> list[Result]:
    """Returns the results that some runs have for one vector of a module."""
    return list(store.select(f"run IN {among(runs)} AND vector_id = ? AND module = ?", vector_id, module))


def any_passed(store: ResultStore, runs: Sequence[Run], vector_ids: Sequence[str]) -> bool:
    """Returns whether any of some vectors passed or was accepted."""
    query = f"""SELECT 1 FROM results WHERE run IN {among(runs)} AND vector_id IN {_LISTED}
                AND {_STATUS_UNINDEXED} IN {_CLEAN} LIMIT 1"""
    return bool(store.db.execute(query, [json.dumps(vector_ids)]).fetchall())


def judged_keys(store: ResultStore, runs: Sequence[Run]) -> Iterator[Key]:
    """Yields the module, suite and id of every judged vector."""
    query = f"SELECT module, suite, vector_id FROM results WHERE run IN {among(runs)} AND status IN {_JUDGED}"
    return store.db.execute(query)


def timed(store: ResultStore, runs: Sequence[Run], or_suite: str) -> Iterator[Result]:
    """Yields the right answers that were timed with --perf, and those of one suite however they were timed."""
    with_perf = among(run for run in runs if run.settings.samples)
    is_timed = f"run IN {among(runs)} AND status IN {_CLEAN} AND perf IS NOT NULL"
    return store.select(f"{is_timed} AND (run IN {with_perf} OR suite = ?)", or_suite)


def longest(store: ResultStore, runs: Sequence[Run], most: int) -> list[VectorKey]:
    """Returns the vectors whose median time is longest."""
    query = f"""SELECT module, vector_id FROM results WHERE run IN {among(runs)} AND perf IS NOT NULL
                ORDER BY json_extract(perf, '$.median_ns') DESC LIMIT ?"""
    return store.db.execute(query, [most]).fetchall()


# One night against earlier ones.


def failing_now_or_earlier(store: ResultStore, runs: Sequence[Run], earlier: Sequence[Run]) -> Iterator[Result]:
    """Yields the results of `runs` that fail, and those whose vector failed in any of the earlier runs."""
    failed_earlier = f"SELECT vector_id, module FROM results WHERE run IN {among(earlier)} AND status IN {_FAILING}"
    return store.select(f"run IN {among(runs)} AND (status IN {_FAILING} OR (vector_id, module) IN ({failed_earlier}))")


def failures_not_run_since(store: ResultStore, run: Run, later: Sequence[Run]) -> Iterator[Key]:
    """Yields the failures of a run that none of some later runs has reached."""
    query = f"""SELECT module, suite, vector_id FROM results WHERE run = ? AND status IN {_FAILING} AND NOT EXISTS (
                    SELECT 1 FROM results since WHERE since.run IN {among(later)}
                    AND since.vector_id = results.vector_id
                    AND since.module = results.module AND since.suite = results.suite
                    AND +since.status != '{Status.NOT_RUN}')"""
    return store.db.execute(query, [run.id])


def any_good_has_failed(store: ResultStore, run: Run, later: Sequence[Run]) -> bool:
    """Returns whether any vector that was good in a run has failed in one of some later runs."""
    query = f"""SELECT 1 FROM results since WHERE run IN {among(later)} AND status IN {_FAILING} AND EXISTS (
                    SELECT 1 FROM results WHERE run = ? AND vector_id = since.vector_id AND module = since.module
                    AND {_STATUS_UNINDEXED} IN {one_of(statuses.GOOD)}) LIMIT 1"""
    return bool(store.db.execute(query, [run.id]).fetchall())


def unproven(store: ResultStore, runs: Sequence[Run]) -> Iterator[Brief]:
    """Yields the results of the vectors that were reached, and of which nothing shows whether they are right."""
    no_proof = one_of([Status.XFAIL, Status.INVALID, Status.QUARANTINED, Status.UNSUPPORTED])
    query = f"""SELECT {_BRIEF} FROM results WHERE run IN {among(runs)} AND status IN {no_proof} AND NOT EXISTS (
                    SELECT 1 FROM results other WHERE other.run IN {among(runs)} AND other.vector_id = results.vector_id
                    AND other.module = results.module AND other.status NOT IN {no_proof})"""
    return (Brief(*row) for row in store.db.execute(query))


def judged_only_earlier(store: ResultStore, runs: Sequence[Run], earlier: Sequence[Run]) -> Iterator[Brief]:
    """Yields the judged results of the earlier runs whose vectors have no result at all in `runs`."""
    query = f"""SELECT {_BRIEF} FROM results WHERE run IN {among(earlier)} AND status IN {_JUDGED} AND NOT EXISTS (
                    SELECT 1 FROM results now WHERE now.run IN {among(runs)} AND now.vector_id = results.vector_id
                    AND now.module = results.module)"""
    return (Brief(*row) for row in store.db.execute(query))


# Times.


class Method(NamedTuple):
    """How one result was timed. analysis/baselines.py has the rule for which times can be compared."""

    host: str
    # "host", "trace" or "module".
    timed_by: str
    sync_is_spread: bool
    # Device times leave out the host's noise, so they are used wherever there are any.
    on_device: bool


# A night has only a few methods, and its vectors share them.
_shared_method = cache(Method)
# A module, a suite, a vector id and a method. It names the times of a vector that can be set against each other.
SeriesKey = tuple[str, str, str, Method]
# What `_time_and_method` reads.
_FIGURES = "host, json_extract(perf, '$.device_median_ns', '$.median_ns', '$.timed_by', '$.sync_is_spread')"


def _time_and_method(host: str, figures: str) -> tuple[float, Method]:
    on_device, on_host, timed_by, sync_is_spread = json.loads(figures)
    return on_device or on_host, _shared_method(host, timed_by, bool(sync_is_spread), bool(on_device))


def _has_samples(fewest: int) -> str:
    return f"{_STATUS_UNINDEXED} IN {_CLEAN} AND json_array_length(perf, '$.samples_ns') >= {fewest}"


class Sampled(NamedTuple):
    """A right answer, with its samples of time."""

    brief: Brief
    method: Method
    samples_ns: list[float]


def sampled(
    store: ResultStore, runs: Sequence[Run], fewest_samples: int, vectors: Collection[VectorKey] | None = None
) -> Iterator[Sampled]:
    """Yields the right answers that have enough samples: all of them, or those of certain vectors."""
    query = f"""SELECT {_BRIEF}, {_FIGURES}, json_extract(perf, '$.device_samples_ns', '$.samples_ns') FROM results
                WHERE run IN {among(runs)} AND {_has_samples(fewest_samples)}"""
    values = []
    if vectors is not None:
        query += f" AND vector_id IN {_LISTED}"
        values.append(_ids_of(vectors))
    for *cells, host, figures, samples in store.db.execute(query, values):
        brief = Brief(*cells)
        time, method = _time_and_method(host, figures)
        if time > 0 and (vectors is None or brief.vector in vectors):
            on_device, on_host = json.loads(samples)
            yield Sampled(brief, method, on_device if method.on_device else on_host)


class Series(NamedTuple):
    """Median times, with a row for each vector and method, and a column for each night."""

    keys: list[SeriesKey]
    # These are NaN and 0 where a vector was not timed.
    times: NDArray[np.float64]
    runs: NDArray[np.int32]

    def part(self, rows: Codes, nights: Codes) -> "Series":
        """Returns some of the rows, on some of the nights. Both are in order."""
        if (len(rows), len(nights)) == self.times.shape:
            return self
        cells = np.ix_(rows, nights)
        return Series([self.keys[row] for row in rows], self.times[cells], self.runs[cells])

    def vectors(self, store: ResultStore) -> Iterator[tuple[str, str, Values]]:
        """Yields each row's module, suite and params."""
        query = "SELECT params FROM results WHERE run = ? AND vector_id = ? AND module = ? AND suite = ?"
        for (module, suite, vector_id, _), run in zip(self.keys, self.runs.max(axis=1).tolist(), strict=True):
            (params,) = store.db.conn.execute(query, [run, vector_id, module, suite]).fetchone()
            yield module, suite, json.loads(params)

    def result(self, store: ResultStore, row: int, night: int) -> Result:
        """Returns the result that a cell was read from."""
        module, suite, vector_id, _ = self.keys[row]
        run = int(self.runs[row, night])
        return next(
            store.select("run = ? AND module = ? AND suite = ? AND vector_id = ?", run, module, suite, vector_id)
        )


def series(
    store: ResultStore, nights: Sequence[Sequence[Run]], suites: Collection[SuiteKey], fewest_samples: int
) -> Series:
    """Returns the medians of the right answers in some suites. Of two in one night, the slower counts."""
    row_of: dict[SeriesKey, int] = {}
    # For each night: the time and the run of each row that was known by then.
    columns = []
    for runs in nights:
        query = f"""SELECT run, module, suite, vector_id, {_FIGURES} FROM results
                    WHERE run IN {among(runs)} AND {_has_samples(fewest_samples)}"""
        times = array("d", [0]) * len(row_of)
        run_ids = array("i", [0]) * len(row_of)
        for run, module, suite, vector_id, host, figures in store.db.execute(query):
            time, method = _time_and_method(host, figures)
            if (module, suite) not in suites or time <= 0:
                continue
            row = row_of.setdefault((intern(module), intern(suite), vector_id, method), len(row_of))
            if row == len(times):
                times.append(time)
                run_ids.append(run)
            elif (time, run) > (times[row], run_ids[row]):
                times[row] = time
                run_ids[row] = run
        columns.append((times, run_ids))

    shape = (len(row_of), len(nights))
    found = Series(list(row_of), np.zeros(shape), np.zeros(shape, np.int32))
    for night, (times, run_ids) in enumerate(columns):
        found.times[: len(times), night] = times
        found.runs[: len(times), night] = run_ids
    found.times[found.times == 0] = np.nan
    return found


class PastResult(NamedTuple):
    """What became of a vector in one run."""

    run: int
    status: Status
    # These are 0 and None if it has no time.
    time_ns: float
    method: Method | None


def past_results(store: ResultStore, runs: Sequence[Run], module: str, vector_id: str) -> Iterator[PastResult]:
    """Yields what became of one vector in each of some runs."""
    query = f"SELECT run, status, {_FIGURES} FROM results WHERE run IN {among(runs)} AND vector_id = ? AND module = ?"
    for run, status, host, figures in store.db.conn.execute(query, [vector_id, module]):
        if figures:
            yield PastResult(run, Status(status), *_time_and_method(host, figures))
        else:
            yield PastResult(run, Status(status), 0, None)


# What planning asks.


def run_before_in_worker(store: ResultStore, failure: Result) -> list[Result]:
    """Returns the vectors that a failure is known to need, or else all that its first worker had run before it."""
    if failure.after:
        return [Result(failure.run, status=Status.NOT_RUN, **needed) for needed in failure.after]
    worker = failure.attempts[0]["worker"] if failure.attempts else failure.worker
    condition = "run = ? AND worker = ? AND started < ?"
    return list(store.select(condition, failure.run, worker, failure.started, order="started"))


def around_hangs(store: ResultStore, runs: Sequence[Run], most: int) -> Iterator[Result]:
    """Yields a sample of the passes, and then, in order, every result of the vectors that hung or crashed."""
    # A hang that was expected is an xfail, and keeps its signature.
    signatures = " OR ".join(f"signature LIKE '{status}:%'" for status in statuses.FATAL)
    fatal = f"run IN {among(runs)} AND status IN {one_of((*statuses.FATAL, Status.XFAIL))} AND ({signatures})"
    if not store.db.execute(f"SELECT 1 FROM results WHERE {fatal} LIMIT 1").fetchall():
        return
    yield from store.select(f"run IN {among(runs)} AND status IN {_CLEAN}", order=f"vector_id LIMIT {most}")
    yield from store.select(f"run IN {among(runs)} AND vector_id IN (SELECT vector_id FROM results WHERE {fatal})")


def recently_judged(store: ResultStore, run: Run, suite: SuiteKey, nights: int, most: int) -> list[Result]:
    """Returns a suite's judged results, failures first: of pins, and of the last nights before a run that had it.

    The last tagged nights are taken too, however many untagged runs came after them.
    """
    query = """SELECT night, max(pin) FROM runs WHERE target = ? AND machine = ? AND night != ? AND kind = ?
               AND NOT is_pruned AND instr(suites, ?) GROUP BY night ORDER BY max(sequence) DESC"""
    module, name = suite
    # How the suite's counts begin, within the JSON of `runs.suites`.
    as_stored = json.dumps({"module": module, "suite": name}).strip("{}")
    had_it = store.db.execute(query, [run.target, run.machine, run.night, RunKind.SWEEP, as_stored]).fetchall()
    chosen = [night for night, _ in had_it[:nights]]
    chosen += [night for night, _ in had_it if night.startswith(night_of_tag(""))][:nights]
    chosen += [night for night, pin in had_it if pin]
    of_chosen = f"run IN (SELECT id FROM runs WHERE night IN {_LISTED})"
    condition = f"{of_chosen} AND module = ? AND suite = ? AND status IN {_JUDGED}"
    order = f"status NOT IN {_FAILING}, run DESC LIMIT {most}"
    return list(store.select(condition, json.dumps(chosen), module, name, order=order))


# An array with named columns, which numpy has no type for.
Records = NDArray[Any]
# A vector that failed when it last ran: its id, when that run began, and how long the vector took.
FAILURE = np.dtype([("id", np.int64), ("started", float), ("seconds", float)])


class LastRuns:
    """When and how each vector of a module last ran, on a run's target and machine.

    A trigger keeps that in the table `turns` as results come, so it outlasts pruning and takes no search of history.
    """

    _HERE = "target = ? AND machine = ? AND module = ?"

    def __init__(self, store: ResultStore, run: Run, module: str) -> None:
        self._db = store.db
        self._here = [run.target, run.machine, module]

    def started(self, ids: Codes) -> NDArray[np.float64]:
        """Returns when the last run of each vector began, or 0 for one that has never run."""
        query = f"""SELECT key, started FROM json_each(?) CROSS JOIN turns
                    WHERE {self._HERE} AND vector_id = printf('%016x', value)"""
        rows = self._db.execute(query, [json.dumps(ids.tolist()), *self._here]).fetchall()
        started = np.zeros(len(ids))
        started[[place for place, _ in rows]] = [time for _, time in rows]
        return started

    def failures(self) -> Records:
        """Returns the vectors that failed when they last ran, as an array of `FAILURE`."""
        query = f"""SELECT vector_id, started, duration_s FROM turns INDEXED BY turns_that_may_have_failed
                    WHERE {self._HERE} AND {NOT_PLAINLY_GOOD} AND status IN {_FAILING}"""
        rows = self._db.execute(query, self._here)
        return np.fromiter(((id_to_number(text), started, seconds) for text, started, seconds in rows), FAILURE)

    def runs_so_far(self) -> int:
        """Returns a number that grows with each run that ends, and that pruning does not lower."""
        query = "SELECT coalesce(max(id), 0) FROM runs WHERE finished IS NOT NULL"
        return int(self._db.execute(query).fetchone()[0])
