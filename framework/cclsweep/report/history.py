"""The dashboard's views across runs: the trend, timing history and coverage."""

from collections.abc import Iterator, Sequence

from cclsweep import statuses
from cclsweep.report.charts import Chart, Point, Series, Tick, chart
from cclsweep.report.comparison import why_not_timed
from cclsweep.report.summary import Summary
from cclsweep.space.values import show_all
from cclsweep.store.records import Json, Result, Run
from cclsweep.text import duration, one_line, when

MOST_RUNS, MOST_TIMINGS = 30, 6


def recent_runs(summary: Summary) -> tuple[list[Run], int]:
    """Up to this one, on its target and machine; and how many older ones were left out."""
    run = summary.run
    alike = (other for other in summary.store.nights() if (other.target, other.machine) == (run.target, run.machine))
    runs = [*(other for other in alike if (other.started, other.id) < (run.started, run.id)), run]
    return runs[-MOST_RUNS:], max(0, len(runs) - MOST_RUNS)


def _run_ticks(runs: Sequence[Run]) -> list[Tick]:
    return [Tick(position, f"#{run.id}") for position, run in enumerate(runs)]


def trend(summary: Summary, runs: Sequence[Run]) -> Iterator[Chart]:
    counts = [summary.store.counts(run) for run in runs]
    for title, wanted in (("Failing vectors", statuses.FAILING), ("Vectors judged", statuses.JUDGED)):
        points = []
        for position, (run, found) in enumerate(zip(runs, counts, strict=True)):
            number = sum(found.get(status, 0) for status in wanted)
            note = ", incomplete" if run.why_incomplete(found) else ""
            points.append(Point(position, number, f"run {run.id}, {when(run.started)}: {number:,}{note}"))
        note = f"in each run on {summary.run.target}"
        yield chart(title, note, [Series("", points)], _run_ticks(runs), "{:,.0f}".format, whole=True)


def timing_history(summary: Summary, runs: Sequence[Run]) -> Iterator[Chart]:
    comparable = [run for run in runs if not why_not_timed(run, summary.run)]
    for result in _worth_following(summary):
        timed_by = (result.perf or {})["timed_by"]
        past = {
            each.run: each.perf["median_ns"]
            for each in summary.store.history(result.vector_id)
            if each.module == result.module and each.perf and each.perf["timed_by"] == timed_by
        }
        present = [run for run in comparable if run.id in past]
        points = [Point(at, past[run.id], f"run {run.id}: {duration(past[run.id])}") for at, run in enumerate(present)]
        note = f"median on {summary.run.target}: {one_line(show_all(result.params), 220)}"
        yield chart(result.vector_id, note, [Series("", points)], _run_ticks(present), duration, from_zero=False)


def _worth_following(summary: Summary) -> list[Result]:
    """Those that changed most, then those that take longest."""
    changes = summary.comparison.changes if summary.comparison else {}
    ids = [each["vector_id"] for kind in ("slower", "faster") for each in changes.get(kind, [])[:MOST_TIMINGS]]
    longest = """SELECT vector_id FROM results WHERE run = ? AND perf IS NOT NULL
                 ORDER BY json_extract(perf, '$.median_ns') DESC LIMIT ?"""
    ids += [vector_id for (vector_id,) in summary.store.db.execute(longest, [summary.run.id, MOST_TIMINGS])]
    timed = "vector_id = ? AND perf IS NOT NULL"
    return [
        next(summary.store.results(summary.run.id, (), timed, each)) for each in list(dict.fromkeys(ids))[:MOST_TIMINGS]
    ]


def coverage(summary: Summary, runs: Sequence[Run]) -> list[Json]:
    """Earlier runs count only where the suite had the size that it has now: else they may have run other vectors."""
    now = {(suite["module"], suite["suite"]): suite for suite in summary.run.suites}
    seen: dict[tuple[str, str], set[str]] = {key: set() for key in now}
    in_this_run = dict.fromkeys(now, 0)
    judged = statuses.JUDGED
    query = f"SELECT module, suite, vector_id FROM results WHERE run = ? AND status IN ({', '.join('?' * len(judged))})"
    for run in reversed(runs):
        unchanged = {
            key for suite in run.suites if _same_size(suite, now.get(key := (suite["module"], suite["suite"])))
        }
        open_questions = {key for key in unchanged if len(seen[key]) < now[key]["runnable"]}
        for module, suite, vector_id in summary.store.db.execute(query, [run.id, *judged]) if open_questions else ():
            if (module, suite) in open_questions:
                seen[module, suite].add(vector_id)
        if run is summary.run:
            in_this_run = {key: len(ids) for key, ids in seen.items()}
    return [_shares(suite, in_this_run[key], min(len(seen[key]), suite["runnable"])) for key, suite in now.items()]


def _same_size(suite: Json, other: Json | None) -> bool:
    return other is not None and all(suite[name] == other[name] for name in ("total", "runnable"))


def _shares(suite: Json, now: int, ever: int) -> Json:
    invalid = sum(suite["reasons"].values())
    parts = {"now": now, "earlier": max(0, ever - now), "never": suite["total"] - invalid - ever, "invalid": invalid}
    return {"name": f"{suite['module']}.{suite['suite']}", "total": suite["total"], "parts": parts}
