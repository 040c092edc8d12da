"""These are the dashboard's views across nights: the trend, timing history and coverage."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cclsweep import statuses
from cclsweep.report.baselines import earlier_nights, why_runs_not_timed
from cclsweep.report.charts import Chart, Point, Series, Tick, chart
from cclsweep.report.comparison import method_of
from cclsweep.report.summary import Summary
from cclsweep.space.values import show_all
from cclsweep.store import queries
from cclsweep.store.ledger import ledger_of
from cclsweep.store.nights import History, Night
from cclsweep.store.records import SuiteCounts, total
from cclsweep.text import duration, one_line, when

MOST_NIGHTS, MOST_TIMINGS = 30, 6


class Coverage(NamedTuple):
    """This is how much of one suite has been run: now, earlier or never, and how much is invalid."""

    name: str
    parts: dict[str, int]


def recent_nights(summary: Summary) -> tuple[list[Night], int]:
    """Returns the nights up to this one, on its target and machine, and how many older ones were left out."""
    nights = [*earlier_nights(History(summary.store), summary.night), summary.night]
    return nights[-MOST_NIGHTS:], max(0, len(nights) - MOST_NIGHTS)


def _ticks(nights: Sequence[Night]) -> list[Tick]:
    return [Tick(position, f"#{night.number or '-'}") for position, night in enumerate(nights)]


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
    ids = [each["vector_id"] for kind in ("slower", "faster") for each in changes.get(kind, [])[:MOST_TIMINGS]]
    ids += queries.longest(summary.store, summary.night.runs, MOST_TIMINGS)
    for vector_id in list(dict.fromkeys(ids))[:MOST_TIMINGS]:
        yield _times_of(summary, nights, vector_id)


def _times_of(summary: Summary, nights: Sequence[Night], vector_id: str) -> Chart:
    timed = [(result, result.perf) for result in summary.store.history(vector_id) if result.perf]
    run, now, perf = next((run, *pair) for run in summary.night.runs for pair in timed if pair[0].run == run.id)
    alike = (
        (result, each)
        for result, each in timed
        if (result.module, result.host, method_of(each)) == (now.module, now.host, method_of(perf))
    )
    medians = {result.run: each["median_ns"] for result, each in alike}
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


def coverage(summary: Summary, nights: Sequence[Night]) -> list[Coverage]:
    """Returns each suite's coverage.

    Earlier nights count only where the suite had the size that it has now: else they may have run other vectors.
    """
    now = {(suite["module"], suite["suite"]): suite for suite in summary.night.suites}
    seen: dict[tuple[str, str], set[str]] = {key: set() for key in now}
    tonight = dict.fromkeys(now, 0)
    for night in reversed(nights):
        unchanged = {
            key for suite in night.suites if _same_size(suite, now.get(key := (suite["module"], suite["suite"])))
        }
        open_questions = {key for key in unchanged if len(seen[key]) < now[key]["runnable"]}
        for module, suite, vector_id in queries.judged_keys(summary.store, night.runs) if open_questions else ():
            if (module, suite) in open_questions:
                seen[module, suite].add(vector_id)
        if night is summary.night:
            tonight = {key: len(ids) for key, ids in seen.items()}
    return [_shares(suite, tonight[key], min(len(seen[key]), suite["runnable"])) for key, suite in now.items()]


def _same_size(suite: SuiteCounts, other: SuiteCounts | None) -> bool:
    return other is not None and (suite["total"], suite["runnable"]) == (other["total"], other["runnable"])


def _shares(suite: SuiteCounts, now: int, ever: int) -> Coverage:
    invalid = sum(suite["reasons"].values())
    parts = {"now": now, "earlier": max(0, ever - now), "never": suite["total"] - invalid - ever, "invalid": invalid}
    return Coverage(f"{suite['module']}.{suite['suite']}", parts)
