"""This module chooses the night that another is compared with, and says whether their times can be compared."""

from cclsweep.errors import NothingToRun
from cclsweep.store.ledger import gap_in
from cclsweep.store.nights import History, Night
from cclsweep.store.records import Run
from cclsweep.targets.catalog import TARGETS


def baseline_for(history: History, night: Night, name: str | None = None) -> Night | None:
    """Returns the named baseline; else the latest comparable night that is pinned; else the previous comparable one."""
    if name not in (None, "previous"):
        return history.to_judge(name)
    suites, scopes = _suites_of(night), {run.scope for run in night.runs}
    earlier = [
        other
        for other in earlier_nights(history, night)
        if suites & _suites_of(other) or scopes & {run.scope for run in other.runs if run.suites}
    ]

    def merit(other: Night) -> tuple[bool, ...]:
        whole = not any(gap_in(run, {}) for run in other.runs) and _shards_of(other) >= _shards_of(night)
        can_time = not why_not_timed(other, night) and (is_timed(other) or not is_timed(night))
        # A pin that cannot be timed against the night, or that lacks most of it, would switch the gate off.
        is_pin = bool(other.pin) and name is None and can_time and 2 * len(suites & _suites_of(other)) >= len(suites)
        return is_pin, whole, {run.scope for run in other.runs} >= scopes, can_time

    found = max(reversed(earlier), key=merit, default=None)
    if found is None and name:
        raise NothingToRun(f"no earlier run on {night.target} shares a suite with {night.label}. Name a baseline.")
    return found


def earlier_nights(history: History, night: Night) -> list[Night]:
    """Returns the nights before one, oldest first, that ran on its target and machine."""
    own = {run.night for run in night.runs}
    return [
        other
        for other in history.nights
        if other.sequence < night.sequence and other.runs[0].night not in own and other.places & night.places
    ]


def is_timed(night: Night) -> bool:
    """Returns whether any run of a night was asked for samples."""
    return any(run.settings.samples for run in night.runs)


def why_not_timed(base: Night, night: Night) -> str:
    """Returns why no time of one night can be set against a time of the other, or nothing if some can."""
    reasons = [why_runs_not_timed(earlier, run) for earlier in base.runs for run in night.runs if run.target]
    return reasons[0] if reasons and all(reasons) else ""


def why_runs_not_timed(base: Run, run: Run) -> str:
    """Returns why the times of two runs cannot be compared, or nothing if they can."""
    if base.target != run.target:
        return f"the targets differ: {base.target} and {run.target}"
    if base.machine != run.machine:
        return f"the machines differ: {base.machine} and {run.machine}"
    shared_a_host = any(each.settings.jobs > 1 and TARGETS[each.target].uses_ttnn for each in (base, run))
    if shared_a_host and base.uid != run.uid:
        return "one of them ran several jobs, which share the host that their times depend on"
    if base.environment_hash != run.environment_hash:
        names = {name for name, _ in base.environment.items() ^ run.environment.items()}
        return f"the environments differ in {', '.join(sorted(names))}"
    return ""


def _suites_of(night: Night) -> set[tuple[str, str]]:
    return {(suite["module"], suite["suite"]) for suite in night.suites}


def _shards_of(night: Night) -> float:
    """Returns the share of its selection that the night's shards make up."""
    shards = {(run.plan_key, run.shard_index, run.shard_count) for run in night.runs}
    return round(sum(1 / of for _, _, of in shards) / max(1, len({key for key, _, _ in shards})), 6)
