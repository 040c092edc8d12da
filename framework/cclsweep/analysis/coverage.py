"""This module accounts for every vector that a night's suites declared."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cclsweep.analysis.summary import Summary
from cclsweep.statuses import Status
from cclsweep.store import queries
from cclsweep.store.nights import Night
from cclsweep.store.records import Run, RunKind, SuiteCounts
from cclsweep.text import about

PARTS = ("run", "unsupported", "not reached", "not selected", "quarantined", "invalid")


class Coverage(NamedTuple):
    """This is what became of one suite under one command. Its parts add up to all that the suite declared."""

    module: str
    suite: str
    selection: str
    # For each of PARTS, these are its vectors by reason.
    reasons: dict[str, Counter[str]]
    # This many were not judged tonight, and were on an earlier night.
    earlier: int
    # The suite was only drawn from, so the numbers that were not selected, quarantined or invalid are estimates.
    is_estimated: bool = False

    def shown(self, part: str, number: int) -> str:
        """Returns a number of one part's vectors, for people to read."""
        return about(number, self.is_estimated and part in PARTS[3:])

    @property
    def parts(self) -> dict[str, int]:
        return {part: number for part in PARTS if (number := self.reasons[part].total())}

    @property
    def is_partial(self) -> bool:
        return bool(self.parts.keys() & {"not reached", "not selected"})


def selection_of(run: Run) -> str:
    """Returns, in words, how a run chose among the vectors of its suites."""
    request, ways = run.selection, []
    if run.kind is not RunKind.SWEEP:
        return f"the vectors of a {run.kind}"
    if request.where:
        ways.append(f"--where {request.where}")
    if request.sample:
        ways.append(f"a sample of {request.sample:,} with seed {request.seed}")
    elif request.cover:
        ways.append(f"a {request.cover}-wise cover")
    elif any(suite["selected"] < suite["runnable"] for suite in run.suites):
        ways.append("a pairwise cover of each large suite")
    if request.budget_s:
        ways.append(f"a budget of {request.budget_s:g} s")
    return ", ".join(ways) or "every runnable vector"


def coverage(summary: Summary, nights: Sequence[Night]) -> Iterator[Coverage]:
    """Yields each suite's coverage. The shards of one plan count as one command."""
    plans: defaultdict[str, list[Run]] = defaultdict(list)
    for run in summary.night.runs:
        plans[run.plan_key or run.uid].append(run)
    earlier = _judged_only_earlier(summary, nights)
    for runs in plans.values():
        ends = queries.endings(summary.store, runs)
        for suite in runs[-1].suites:
            key = (suite["module"], suite["suite"])
            reasons = _reasons(suite, runs[-1], ends[key])
            yield Coverage(*key, selection_of(runs[-1]), reasons, earlier[key], suite["estimated"])


def _reasons(suite: SuiteCounts, run: Run, ends: Counter[tuple[str, str]]) -> dict[str, Counter[str]]:
    reasons = {part: Counter[str]() for part in PARTS}
    for (status, message), number in ends.items():
        part = {Status.UNSUPPORTED: "unsupported", Status.NOT_RUN: "not reached"}.get(Status(status), "run")
        reasons[part][status if part == "run" else message] += number
    lacking = run.stopped or "their shard is missing, or their run did not finish"
    reasons["not reached"][lacking] += max(0, suite["selected"] - ends.total())
    reasons["not selected"]["they were not picked"] = suite["runnable"] - suite["selected"]
    reasons["not selected"]["they do not match the request"] = suite["declared"] - suite["total"]
    reasons["quarantined"].update(suite["quarantines"])
    reasons["invalid"].update(suite["reasons"])
    return {part: +numbers for part, numbers in reasons.items()}


def _judged_only_earlier(summary: Summary, nights: Sequence[Night]) -> Counter[tuple[str, str]]:
    """Counts by suite. An earlier night counts only if the suite had its present size: else it had other vectors."""
    now = {(suite["module"], suite["suite"]): suite for suite in summary.night.suites}
    seen: dict[tuple[str, str], set[str]] = {key: set() for key in now}
    tonight = Counter[tuple[str, str]]()
    for night in reversed(nights):
        unchanged = {
            key for suite in night.suites if _same_size(suite, now.get(key := (suite["module"], suite["suite"])))
        }
        open_questions = {key for key in unchanged if len(seen[key]) < now[key]["runnable"]}
        for module, suite, vector_id in queries.judged_keys(summary.store, night.runs) if open_questions else ():
            if (module, suite) in open_questions:
                seen[module, suite].add(vector_id)
        if night is summary.night:
            tonight.update({key: len(ids) for key, ids in seen.items()})
    return Counter({key: min(len(ids), now[key]["runnable"]) for key, ids in seen.items()}) - tonight


def _same_size(suite: SuiteCounts, other: SuiteCounts | None) -> bool:
    return other is not None and (suite["total"], suite["runnable"]) == (other["total"], other["runnable"])
