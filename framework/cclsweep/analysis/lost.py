"""This module finds lost coverage: what the baseline judged, and a night can no longer judge."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cclsweep.space.rules import Setup
from cclsweep.statuses import Status
from cclsweep.store import inventories, queries
from cclsweep.store.nights import Night
from cclsweep.store.records import Result, Run, RunKind
from cclsweep.store.results import ResultStore

GONE = "gone"


class Loss(NamedTuple):
    """A loss is one vector that is xfail, invalid, quarantined, unsupported or gone, and was judged before."""

    before: Result
    now: str
    reason: str


def losses(store: ResultStore, base: Night, night: Night) -> Iterator[Loss]:
    """Yields the losses on each target and machine that both nights ran on. What merely was not picked is none."""
    for place in sorted(base.places & night.places):
        then, now = ([run for run in each.runs if (run.target, run.machine) == place] for each in (base, night))
        absent: dict[tuple[str, str], dict[str, Run]] = defaultdict(dict)
        seen: set[tuple[str, str, str]] = set()
        for before in queries.no_longer_proven(store, then, now):
            results = queries.in_any_suite(store, now, before.module, before.vector_id)
            if not results:
                absent[before.module, before.suite][before.vector_id] = base.run(before.run)
            elif before.key not in seen:
                seen.add(before.key)
                known = results[0].known
                yield Loss(before, results[0].status, known["reason"] if known else results[0].message)
        for (module, suite), vectors in absent.items():
            for vector_id, state, reason in _fates(store, now, module, suite, vectors):
                if found := store.result(vectors[vector_id], module, suite, vector_id):
                    yield Loss(found, state, reason)


def _fates(
    store: ResultStore, runs: list[Run], module: str, suite: str, vectors: dict[str, Run]
) -> Iterator[tuple[str, str, str]]:
    """Yields the id, state and reason of each vector with no result that could not have had one."""
    runnable: set[str] = set()
    barred: dict[str, tuple[str, str]] = {}
    declared = {
        (each["inventory"], each["suite"]): run for run in runs for each in run.suites if each["module"] == module
    }
    for (key, name), run in declared.items():
        setup = Setup(run.target, run.versions.get("ttnn", ""), run.versions.get("ttnn_commit"))
        for vector_id, mark in inventories.marks_of(store, key, vectors):
            in_force = mark.on(setup)
            if in_force.may_run(run.selection.include_quarantined):
                runnable.add(vector_id)
            elif name == suite or vector_id not in barred:
                state = Status.INVALID if in_force.kind == "invalid" else Status.QUARANTINED
                barred[vector_id] = (
                    GONE if mark in (inventories.GONE, inventories.NOT_FOUND) else state,
                    in_force.reason,
                )
    # For each version of the suite, this is whether its inventory holds all of it.
    own = [
        bool(each["inventory"]) and not each.get("estimated")
        for run in runs
        for each in run.suites
        if (each["module"], each["suite"]) == (module, suite)
    ]
    for vector_id, earlier in vectors.items():
        if vector_id in runnable:
            continue
        if own and vector_id in barred:
            yield vector_id, *barred[vector_id]
        elif own and all(own):
            yield vector_id, GONE, inventories.GONE.reason
        elif own and any(_ran_all_of(run, module, suite, len(runs)) for run in runs):
            yield vector_id, GONE, "it is no longer a runnable vector of its suite"
        elif not own and any(_would_have_taken(run, earlier, module, suite) for run in runs):
            yield vector_id, GONE, "its suite is no longer declared"


def _ran_all_of(run: Run, module: str, suite: str, shards_present: int) -> bool:
    """Returns whether every runnable vector of a suite with no inventory has a result, so that any other is lost."""
    counts = next((each for each in run.suites if (each["module"], each["suite"]) == (module, suite)), None)
    is_whole = run.kind is RunKind.SWEEP and run.finished and not run.stopped and not run.selection.where
    has_all_shards = shards_present >= run.shard_count
    return bool(counts and is_whole and has_all_shards and counts["selected"] == counts["runnable"])


def _would_have_taken(run: Run, earlier: Run, module: str, suite: str) -> bool:
    """Returns whether a run's request takes in a suite that an earlier run had."""
    request = run.selection
    if run.kind is not RunKind.SWEEP or not run.plan_key or request.where not in (None, earlier.selection.where):
        return False
    if run.scope == earlier.scope:
        return True
    modules, skipped = (
        {Path(name).stem if name.endswith(".py") else name for name in names}
        for names in (request.modules, request.skip_modules)
    )
    return module not in skipped and (not modules or module in modules) and suite in (request.suites or [suite])
