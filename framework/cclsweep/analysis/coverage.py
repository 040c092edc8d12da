"""Coverage: what became of every vector that a night's suites declared.

A run records each suite's counts as it plans, and a result for each vector that it reaches. Together they share a suite
out among `PARTS`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cclsweep.analysis.summary import Summary
from cclsweep.cases.built import short_name
from cclsweep.statuses import Status
from cclsweep.store import queries
from cclsweep.store.nights import Night
from cclsweep.store.queries import SuiteKey
from cclsweep.store.records import Run, RunKind, SuiteCounts
from cclsweep.text import about

_UNPLANNED_PARTS = ("not selected", "quarantined", "invalid")
PARTS = ("run", "unsupported", "not reached", *_UNPLANNED_PARTS)


class Coverage(NamedTuple):
    """What became of one suite under one command. Its parts add up to all that the suite declared."""

    module: str
    suite: str
    selection: str
    # For each of PARTS, its vectors by reason.
    reasons: dict[str, Counter[str]]
    # This many were not judged tonight, and were on an earlier night.
    earlier: int
    # The suite was only drawn from, so the numbers that were not planned are estimates.
    is_estimated: bool = False

    def shown(self, part: str, number: int) -> str:
        """Returns a number of one part's vectors, for people to read."""
        return about(number, self.is_estimated and part in _UNPLANNED_PARTS)

    @property
    def parts(self) -> dict[str, int]:
        """The number of vectors in each part that has any."""
        return {part: self.reasons[part].total() for part in PARTS if self.reasons[part]}

    @property
    def is_partial(self) -> bool:
        """Whether some runnable vector was left out."""
        return bool(self.reasons["not reached"] or self.reasons["not selected"])


def coverage(summary: Summary, nights: Sequence[Night]) -> Iterator[Coverage]:
    """Yields each suite's coverage. `nights` end with the summary's own. The shards of a plan are one command."""
    commands: dict[str, list[Run]] = defaultdict(list)
    for run in summary.night.runs:
        commands[run.plan_key or run.uid].append(run)
    earlier = _judged_only_earlier(summary, nights)
    for shards in commands.values():
        endings = queries.endings(summary.store, shards)
        run = shards[-1]
        for suite in run.suites:
            key = _key_of(suite)
            reasons = _reasons(suite, run, endings[key])
            yield Coverage(*key, _selection_of(run), reasons, earlier[key], suite["estimated"])


def _selection_of(run: Run) -> str:
    """Returns, in words, how a run chose among the vectors of its suites."""
    if run.kind is not RunKind.SWEEP:
        return f"the vectors of a {run.kind}"
    selection = run.selection
    ways = []
    if selection.where:
        ways.append(f"--where {selection.where}")
    if selection.is_of_a_change:
        files = [short_name(file["file"]) for file in run.kernels.get("changed", [])]
        ways.append(f"vectors that are known to reach {', '.join(files) or 'a change'}")
    elif selection.covers_kernels:
        ways.append("a cover of the kernels")
    elif selection.sample:
        ways.append(f"a sample of {selection.sample:,} with seed {selection.seed}")
    elif selection.cover:
        ways.append(f"a {selection.cover}-wise cover")
    elif any(suite["selected"] < suite["runnable"] for suite in run.suites):
        ways.append("a pairwise cover of each large suite")
    if selection.budget_s:
        ways.append(f"a budget of {selection.budget_s:g} s")
    return ", ".join(ways) or "every runnable vector"


def _reasons(suite: SuiteCounts, run: Run, endings: Counter[tuple[Status, str]]) -> dict[str, Counter[str]]:
    reasons = {part: Counter[str]() for part in PARTS}
    for (status, message), number in endings.items():
        if status is Status.UNSUPPORTED:
            reasons["unsupported"][message] += number
        elif status is Status.NOT_RUN:
            reasons["not reached"][message] += number
        else:
            reasons["run"][status] += number
    why_no_result = run.stopped or "their shard is missing, or their run did not finish"
    reasons["not reached"][why_no_result] += max(0, suite["selected"] - endings.total())
    reasons["not selected"]["they were not picked"] = suite["runnable"] - suite["selected"]
    reasons["not selected"]["they do not match the request"] = suite["declared"] - suite["total"]
    reasons["quarantined"].update(suite["quarantines"])
    reasons["invalid"].update(suite["reasons"])
    # A plus sign drops the reasons that have no vectors.
    return {part: +numbers for part, numbers in reasons.items()}


def _judged_only_earlier(summary: Summary, nights: Sequence[Night]) -> Counter[SuiteKey]:
    """Counts by suite. An earlier night counts only if the suite had its present size: else it had other vectors."""
    present = {_key_of(suite): suite for suite in summary.night.suites}
    seen: dict[SuiteKey, set[str]] = {key: set() for key in present}
    tonight = Counter[SuiteKey]()
    for night in reversed(nights):
        unchanged = {_key_of(suite) for suite in night.suites if _same_size(suite, present.get(_key_of(suite)))}
        with_unseen_vectors = {key for key in unchanged if len(seen[key]) < present[key]["runnable"]}
        if with_unseen_vectors:
            for module, suite, vector_id in queries.judged_keys(summary.store, night.runs):
                if (module, suite) in with_unseen_vectors:
                    seen[module, suite].add(vector_id)
        if night is summary.night:
            tonight.update({key: len(ids) for key, ids in seen.items()})
    ever = Counter({key: min(len(ids), present[key]["runnable"]) for key, ids in seen.items()})
    return ever - tonight


def _key_of(suite: SuiteCounts) -> SuiteKey:
    return suite["module"], suite["suite"]


def _same_size(suite: SuiteCounts, other: SuiteCounts | None) -> bool:
    return other is not None and (suite["total"], suite["runnable"]) == (other["total"], other["runnable"])
