"""Lost coverage: the vectors that their baseline judged, and that a night can no longer judge.

A new rule or mark can turn a night green by no longer testing what failed. A vector is lost in one of two ways:

- It has a result that proves nothing, such as `unsupported`. An xfail counts, since it hides whether the vector is
  right, unless it was an xfail before.
- It has no result, and could not have had one: it is invalid, quarantined or gone. The night's inventories tell that
  from a vector that a sample, a cover, a budget or --where merely did not pick.

A loss is listed on the first night that has it. One since a pinned or named night is listed every time.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cclsweep import statuses
from cclsweep.analysis.baselines import Baselines, Place, runs_at, suites_of
from cclsweep.space.rules import Setup
from cclsweep.statuses import Status
from cclsweep.store import inventories, queries
from cclsweep.store.nights import Night
from cclsweep.store.queries import Brief, SuiteKey, VectorKey
from cclsweep.store.records import Result, Run, RunKind, SuiteCounts
from cclsweep.store.results import ResultStore

GONE = "gone"
_REACHED = frozenset(statuses.ALL) - {Status.NOT_RUN}


class Loss(NamedTuple):
    """One vector that was judged before."""

    before: Result
    # "xfail", "invalid", "quarantined", "unsupported" or "gone".
    now: str
    reason: str


class _Fate(NamedTuple):
    """Why a vector could not have had a result."""

    state: str
    reason: str


def losses(store: ResultStore, base: Night, night: Night, *, by_history: bool = True) -> Iterator[Loss]:
    """Yields a night's losses. Without `by_history`, they are since `base` alone."""
    baselines = Baselines.of(store, base, night, by_history=by_history)
    for place in sorted(night.places):
        runs = runs_at(night, place)
        yield from _unproven(baselines, runs, place)
        for brief, fate in _absent(baselines, runs, place).items():
            yield Loss(queries.result_of(store, brief), *fate)


def _unproven(baselines: Baselines, runs: Sequence[Run], place: Place) -> Iterator[Loss]:
    """Yields the losses among the vectors that have a result."""
    store = baselines.store
    tonight: dict[VectorKey, list[Brief]] = defaultdict(list)
    for brief in queries.unproven(store, runs):
        tonight[brief.vector].append(brief)
    for vector, earlier in baselines.results_of(tonight, place, until=_REACHED).items():
        is_xfail = any(brief.status == Status.XFAIL for brief in tonight[vector])
        judged = [brief for brief in earlier if brief.status in statuses.JUDGED]
        lost = {brief.suite: brief for brief in judged if not (is_xfail and brief.status == Status.XFAIL)}
        for before in lost.values():
            now = queries.result_of(store, tonight[vector][0])
            reason = now.known["reason"] if now.known else now.message
            yield Loss(queries.result_of(store, before), now.status, reason)


def _absent(baselines: Baselines, runs: Sequence[Run], place: Place) -> dict[Brief, _Fate]:
    """Returns the losses among the vectors that have no result, each by its result in its baseline."""
    store = baselines.store
    found = {}
    if baselines.chosen:
        chosen = runs_at(baselines.chosen, place)
        found = _fates(store, runs, queries.judged_only_earlier(store, runs, chosen), chosen)
    since_chosen = {brief.vector for brief in found}

    # The runs of the nights that the search has passed, the latest first.
    later: list[list[Run]] = []
    # An older vector of these suites, if it is lost, was lost on one of those nights already.
    settled: set[SuiteKey] = set()
    for night in baselines.recent:
        earlier = runs_at(night, place)
        unsettled = suites_of(night) - settled
        settled.update(suite for suite in unsettled if _bar_the_same(runs, earlier, suite))
        suites = {suite for suite in unsettled - settled if _may_be_lost(runs, later, earlier, suite)}
        if suites:
            judged = queries.judged_only_earlier(store, runs, earlier)
            lost = _fates(store, runs, (brief for brief in judged if (brief.module, brief.suite) in suites), earlier)
            for brief in _still_news(store, set(lost), later, earlier):
                if brief.vector not in since_chosen:
                    found[brief] = lost[brief]
        later.append(earlier)
    return found


def _bar_the_same(runs: Sequence[Run], earlier: Sequence[Run], suite: SuiteKey) -> bool:
    """Returns whether two nights are known to have had the same vectors in a suite, and could run the same of them.

    It only saves work: a suite seldom changes, so the search of its history mostly ends at the first night.
    """
    now = _declarations(runs, suite)
    then = _declarations(earlier, suite)
    if not now or not then or not all(counts["inventory"] for _, counts in now):
        return False
    first_run, first = now[0]
    for run, counts in now + then:
        includes_the_same = run.selection.include_quarantined == first_run.selection.include_quarantined
        same_rules = includes_the_same and _setup_of(run) == _setup_of(first_run)
        # A mark may depend on the version of ttnn. If whole suites were counted, the counts show whether one did.
        counted_all = not (run.selection.where or first_run.selection.where)
        same_counts = counts["reasons"] == first["reasons"] and counts["quarantines"] == first["quarantines"]
        if counts["inventory"] != first["inventory"] or not (same_rules or (counted_all and same_counts)):
            return False
    return True


def _may_be_lost(runs: Sequence[Run], later: Sequence[Sequence[Run]], earlier: Sequence[Run], suite: SuiteKey) -> bool:
    """Returns False for a suite that tonight did not ask for, or that a night in between found gone."""
    if _declarations(runs, suite):
        return True

    def is_gone_from(others: Sequence[Run]) -> bool:
        if _declarations(others, suite):
            return False
        return any(_fate_if_unlisted(others, suite, run) for run, _ in _declarations(earlier, suite))

    return is_gone_from(runs) and not any(map(is_gone_from, later))


def _still_news(
    store: ResultStore, lost: set[Brief], later: Sequence[Sequence[Run]], earlier: Sequence[Run]
) -> list[Brief]:
    """Returns those of some lost vectors that no night in between reached, or had lost already."""
    for runs in later:
        if not lost:
            break
        results = queries.briefs_of(store, runs, {brief.vector for brief in lost})
        reached = {brief.vector for brief in results if brief.status in _REACHED}
        lost = {brief for brief in lost if brief.vector not in reached}
        lost -= _fates(store, runs, lost, earlier).keys()
    return sorted(lost)


def _fates(
    store: ResultStore, runs: Sequence[Run], absent: Iterable[Brief], earlier: Sequence[Run]
) -> dict[Brief, _Fate]:
    """Returns those of some results of the earlier runs whose vectors `runs` could not have run."""
    by_suite: dict[SuiteKey, dict[str, Brief]] = defaultdict(dict)
    for brief in absent:
        by_suite[brief.module, brief.suite][brief.vector_id] = brief
    run_by_number = {run.id: run for run in earlier}
    found = {}
    for suite, briefs in by_suite.items():
        runnable, barred = _marked(store, runs, suite, briefs)
        is_declared = bool(_declarations(runs, suite))
        numbers = {brief.run for brief in briefs.values()}
        if_unlisted = {number: _fate_if_unlisted(runs, suite, run_by_number[number]) for number in numbers}
        for vector_id, brief in briefs.items():
            fate = barred[vector_id] if is_declared and vector_id in barred else if_unlisted[brief.run]
            if fate and vector_id not in runnable:
                found[brief] = fate
    return found


def _marked(
    store: ResultStore, runs: Sequence[Run], suite: SuiteKey, vectors: Mapping[str, Brief]
) -> tuple[set[str], dict[str, _Fate]]:
    """Returns the ids that may run in any suite of the module, and those that a mark bars, by the runs' inventories."""
    module, own_name = suite
    versions = {}
    for run in runs:
        for counts in run.suites:
            if counts["module"] == module:
                versions[counts["inventory"], counts["suite"]] = run
    runnable = set()
    barred: dict[str, _Fate] = {}
    for (inventory, name), run in versions.items():
        setup = _setup_of(run)
        for vector_id, mark in inventories.marks_of(store, inventory, vectors):
            in_force = mark.on(setup)
            if in_force.may_run(run.selection.include_quarantined):
                runnable.add(vector_id)
            elif name == own_name or vector_id not in barred:
                has_left = mark in (inventories.GONE, inventories.NOT_FOUND)
                state = GONE if has_left else statuses.of_barred(in_force.kind or "")
                barred[vector_id] = _Fate(state, in_force.reason)
    return runnable, barred


def _fate_if_unlisted(runs: Sequence[Run], suite: SuiteKey, earlier: Run) -> _Fate | None:
    """Returns what it means that no inventory has a vector of an earlier run, or None if that proves nothing."""
    declarations = _declarations(runs, suite)
    if not declarations:
        is_gone = any(_would_have_taken(run, earlier, suite) for run in runs)
        return _Fate(GONE, "its suite is no longer declared") if is_gone else None
    if all(counts["inventory"] and not counts["estimated"] for _, counts in declarations):
        return _Fate(GONE, inventories.GONE.reason)
    if any(_ran_all_of(run, counts, shards_present=len(runs)) for run, counts in declarations):
        return _Fate(GONE, "it is no longer a runnable vector of its suite")
    return None


def _declarations(runs: Sequence[Run], suite: SuiteKey) -> list[tuple[Run, SuiteCounts]]:
    """Returns each run that has a suite, with its counts of it."""
    return [(run, counts) for run in runs for counts in run.suites if (counts["module"], counts["suite"]) == suite]


def _setup_of(run: Run) -> Setup:
    return Setup(run.target, run.versions.get("ttnn", ""), run.versions.get("ttnn_commit"))


def _ran_all_of(run: Run, counts: SuiteCounts, shards_present: int) -> bool:
    """Returns whether every runnable vector of a suite has a result, so that any other is lost."""
    is_finished = run.kind is RunKind.SWEEP and bool(run.finished) and not run.stopped
    took_all = not run.selection.where and counts["selected"] == counts["runnable"]
    return is_finished and took_all and shards_present >= run.shard_count


def _would_have_taken(run: Run, earlier: Run, suite: SuiteKey) -> bool:
    """Returns whether a run's selection takes in a suite that an earlier run had."""
    selection = run.selection
    if run.kind is not RunKind.SWEEP or not run.plan_key or selection.where not in (None, earlier.selection.where):
        return False
    if selection.is_by_kernel:
        return False  # It lists only the suites that it took vectors from.
    if run.scope == earlier.scope:
        return True
    module, name = suite
    if module in _module_names(selection.skip_modules):
        return False
    takes_module = not selection.modules or module in _module_names(selection.modules)
    takes_suite = not selection.suites or name in selection.suites
    return takes_module and takes_suite


def _module_names(names_or_paths: Iterable[str]) -> set[str]:
    return {Path(name).stem if name.endswith(".py") else name for name in names_or_paths}
