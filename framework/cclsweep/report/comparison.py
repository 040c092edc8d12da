"""What changed between a baseline and a run."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from statistics import median

from cclsweep import statuses
from cclsweep.errors import NothingToRun
from cclsweep.report.significance import DEFAULT_THRESHOLD, FEWEST_SAMPLES, change
from cclsweep.statuses import Status
from cclsweep.store.records import PASSED_ON_RERUN, Json, Run
from cclsweep.store.results import ResultStore
from cclsweep.text import duration

KINDS = ("new_failures", "fixed", "flaky", "slower", "faster")
_COLUMNS = ("vector_id", "module", "suite", "status", "signature", "perf", "flag", "message", "params")


@dataclass
class Comparison:
    base: Run
    changes: dict[str, list[Json]] = field(default_factory=lambda: {kind: [] for kind in KINDS})
    timings_compared: int = 0
    # Good in the baseline, and now `unsupported`: no failure, but no longer tested either.
    no_longer_judged: int = 0
    # Empty if timing was compared.
    why_no_timing: str = ""

    @property
    def is_worse(self) -> bool:
        """A vector that has turned flaky is a new failure too."""
        newly_flaky = any(each["before"] not in statuses.FAILING for each in self.changes["flaky"])
        return bool(self.changes["new_failures"] or self.changes["slower"] or newly_flaky)

    @property
    def headline(self) -> str:
        counts = [f"{len(self.changes[kind]):,} {kind.removesuffix('_failures')}" for kind in KINDS]
        return ", ".join(counts + [f"{self.no_longer_judged:,} now unsupported"] * bool(self.no_longer_judged))


def what_changed(change: Json) -> str:
    if "change" in change:
        return f"{change['change']:+.1%} ({duration(change['before_ns'])} to {duration(change['after_ns'])})"
    return f"{change['before'] or 'not in the baseline'} to {change['status']}"


def baseline_for(store: ResultStore, run: Run, name: str | None = None) -> Run | None:
    """A named run; else the latest comparable one that is pinned; else the previous comparable one."""
    if name not in (None, "previous"):
        return store.run(name)
    suites = _suites_of(run)
    earlier = [
        other
        for other in store.nights()
        if (other.started, other.id) < (run.started, run.id)
        and (other.target, other.machine, other.shard) == (run.target, run.machine, run.shard)
        and suites & _suites_of(other)
    ]

    def merit(other: Run) -> tuple[bool, ...]:
        whole = not other.why_incomplete({})
        can_time = not why_not_timed(other, run) and bool(
            other.request.get("samples") or not run.request.get("samples")
        )
        # A pin that cannot be timed against the run, or that lacks most of it, would switch the gate off.
        shared = suites & _suites_of(other)
        is_pin = bool(other.pin) and name is None and can_time and 2 * len(shared) >= len(suites)
        return is_pin, whole, other.scope == run.scope, can_time

    found = max(reversed(earlier), key=merit, default=None)
    if found is None and name:
        raise NothingToRun(f"no earlier run on {run.target} shares a suite with run {run.id}. Name a baseline.")
    return found


def _suites_of(run: Run) -> set[tuple[str, str]]:
    return {(suite["module"], suite["suite"]) for suite in run.suites}


def why_not_timed(base: Run, run: Run) -> str:
    if base.target != run.target:
        return f"the targets differ: {base.target} and {run.target}"
    if base.machine != run.machine:
        return f"the machines differ: {base.machine} and {run.machine}"
    if base.environment_hash != run.environment_hash:
        names = {name for name, _ in base.environment.items() ^ run.environment.items()}
        return f"the environments differ in {', '.join(sorted(names))}"
    return ""


def compare(store: ResultStore, base: Run, run: Run, threshold: float = DEFAULT_THRESHOLD) -> Comparison:
    comparison = Comparison(base, why_no_timing=why_not_timed(base, run))
    # A result on the mock or on another machine says nothing about a failure here.
    same_place = (base.target, base.machine) == (run.target, run.machine)
    for now, before in _pairs(store, base, run):
        kind, timing = _status_change(now, before, same_place), {}
        if not kind and not comparison.why_no_timing and (series := _series(before["perf"], now["perf"])):
            comparison.timings_compared += 1
            if relative := change(*series, threshold):
                kind = "slower" if relative > 0 else "faster"
                timing = {"change": relative, "before_ns": median(series[0]), "after_ns": median(series[1])}
        if kind:
            told = {name: now[name] for name in ("vector_id", "module", "suite", "status", "message")}
            comparison.changes[kind].append(
                told | {"params": json.loads(now["params"]), "before": before["status"]} | timing
            )
    lost = """SELECT count(*) FROM results a JOIN results b USING (vector_id, module, suite)
              WHERE a.run = ? AND a.status = 'unsupported' AND b.run = ? AND b.status IN (?, ?)"""
    comparison.no_longer_judged = store.db.execute(lost, [run.id, base.id, *statuses.CLEAN]).fetchone()[0]
    for kind in ("slower", "faster"):
        comparison.changes[kind].sort(key=lambda each: -abs(each["change"]))
    if not comparison.timings_compared and not comparison.why_no_timing:
        comparison.why_no_timing = f"no vector has {FEWEST_SAMPLES} samples, timed alike, in both runs; use --perf"
    return comparison


def _pairs(store: ResultStore, base: Run, run: Run) -> Iterator[tuple[Json, Json]]:
    """Each result that may have changed, with the baseline's: from the same suite, or else from a renamed one."""
    failing = ", ".join(f"'{status}'" for status in statuses.FAILING)
    columns = [*(f"a.{name}" for name in _COLUMNS), *(f"b.{name}" for name in _COLUMNS[:6])]
    query = f"""
        SELECT a.rowid, {", ".join(columns)} FROM results a
        LEFT JOIN results b ON b.run = ? AND b.vector_id = a.vector_id AND b.module = a.module
        WHERE a.run = ? AND (a.status IN ({failing}) OR b.status IN ({failing})
                             OR json_array_length(a.perf, '$.samples_ns') >= {FEWEST_SAMPLES})"""
    for _, rows in groupby(store.db.execute(query, [base.id, run.id]), key=lambda row: row[0]):
        pairs = [
            (dict(zip(_COLUMNS, row[1:], strict=False)), dict(zip(_COLUMNS, row[10:], strict=False))) for row in rows
        ]
        yield max(pairs, key=lambda pair: pair[0]["suite"] == pair[1]["suite"])


def _status_change(now: Json, before: Json, same_place: bool) -> str | None:
    failed_before = same_place and before["status"] in statuses.FAILING
    if now["status"] not in statuses.FAILING:
        return "fixed" if failed_before and now["status"] in (*statuses.CLEAN, Status.REJECTED) else None
    if now["flag"] in PASSED_ON_RERUN:
        return "flaky"
    return None if failed_before and before["signature"] == now["signature"] else "new_failures"


def _series(*perfs: str | None) -> tuple[list[float], list[float]] | None:
    """The device's own times if both runs have them, since those leave out the host's noise."""
    before, after = (json.loads(perf or "{}") for perf in perfs)
    if not before or not after or before["timed_by"] != after["timed_by"]:
        return None
    key = "device_samples_ns" if before.get("device_median_ns") and after.get("device_median_ns") else "samples_ns"
    return (before[key], after[key]) if min(len(before[key]), len(after[key])) >= FEWEST_SAMPLES else None
