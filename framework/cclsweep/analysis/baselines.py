"""Baselines: what a night's vectors are compared with, and which times can be compared at all.

Each vector has its own baseline, since budgets, samples and shards give each night other vectors. For its status, that
is the last night that judged it. For its time, it is the last night that timed it alike. A pinned night comes before
all others, for the vectors that it has. A night that the user names is the only baseline.

A tagged night is a gate, and what a developer's untagged run met first must still be news to it. So for a tagged night,
the untagged runs between are no baseline and no history: see `nights_that_count`.

Results are compared only within one place, which is a target and a machine. A result on the mock, or on another
machine, says nothing about a failure here.

Two times are *timed alike* if `why_not_alike` has nothing to say against them. That is the one rule for every
comparison, history and chart.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from cclsweep.errors import NothingToRun
from cclsweep.statuses import Status
from cclsweep.store import queries
from cclsweep.store.ledger import gap_in
from cclsweep.store.nights import History, Night
from cclsweep.store.queries import Brief, Method, SuiteKey, VectorKey
from cclsweep.store.records import Run
from cclsweep.store.results import ResultStore
from cclsweep.targets.catalog import TARGETS

# A target and a machine.
Place = tuple[str, str]


def baseline_for(history: History, night: Night, name: str | None = None) -> Night | None:
    """Returns the night that a comparison is headed with, or None if no vector can have a baseline.

    That is the named one; else the latest comparable night that is pinned; else the previous comparable one.
    """
    if name not in (None, "previous"):
        return history.to_judge(name)
    suites = suites_of(night)
    scopes = {run.scope for run in night.runs}

    def merit(other: Night) -> tuple[bool, ...]:
        is_whole = is_finished(other) and _share_of_shards(other) >= _share_of_shards(night)
        asked_the_same = {run.scope for run in other.runs} >= scopes
        can_time = not why_not_timed(other, night) and (is_timed(other) or not is_timed(night))
        has_half_the_suites = 2 * len(suites & suites_of(other)) >= len(suites)
        # A pin that cannot be timed against the night, or that lacks most of it, would switch the gate off.
        is_usable_pin = name is None and bool(other.pin) and can_time and has_half_the_suites
        return is_usable_pin, is_whole, asked_the_same, can_time

    nights = _comparable_nights(history.nights, night) or _comparable_nights(history.pruned_nights, night)
    found = max(reversed(nights), key=merit, default=None)
    if found is None and name:
        raise NothingToRun(f"no earlier run on {night.target} shares a suite with {night.label}. Name a baseline.")
    return found


def earlier_nights(history: History, night: Night) -> list[Night]:
    """Returns the nights before one, oldest first, that ran on its target and machine."""
    return _before(history.nights, night)


def _before(nights: Sequence[Night], night: Night) -> list[Night]:
    own = {run.night for run in night.runs}
    before = [other for other in nights if night.is_after(other) and other.runs[0].night not in own]
    return [other for other in before if other.places & night.places]


def nights_that_count(earlier: Sequence[Night], night: Night) -> list[Night]:
    """Returns those of some earlier nights, oldest first, that a night may be judged by.

    For a tagged night, an untagged one counts only if it is pinned, or ran before any of its suites had a tagged night.
    """
    if not is_tagged(night):
        return list(earlier)
    found = []
    with_a_tagged_night: set[SuiteKey] = set()
    for other in earlier:
        if is_tagged(other):
            with_a_tagged_night |= suites_of(other)
        if is_tagged(other) or other.pin or with_a_tagged_night.isdisjoint(suites_of(other)):
            found.append(other)
    return found


def is_finished(night: Night) -> bool:
    """Returns whether every command of a night came to its end. If not, its verdict said nothing of any slowdown."""
    return not any(gap_in(run, {}) for run in night.runs)


def is_tagged(night: Night) -> bool:
    """Returns whether a night has a tag, or is a part of one that has."""
    return any(run.tag for run in night.runs)


def _comparable_nights(nights: Sequence[Night], night: Night) -> list[Night]:
    """Returns the earlier nights that have a suite or a request in common with one."""
    suites = suites_of(night)
    scopes = {run.scope for run in night.runs}
    found = []
    for other in nights_that_count(_before(nights, night), night):
        if suites & suites_of(other) or any(run.suites and run.scope in scopes for run in other.runs):
            found.append(other)
    return found


def suites_of(night: Night) -> set[SuiteKey]:
    return {(suite["module"], suite["suite"]) for suite in night.suites}


def runs_at(night: Night, place: Place) -> list[Run]:
    return [run for run in night.runs if run.place == place]


def _share_of_shards(night: Night) -> float:
    """Returns the share of its selection that the night's shards make up."""
    shards = {(run.plan_key, run.shard_index, run.shard_count) for run in night.runs}
    plans = {plan_key for plan_key, _, _ in shards}
    return round(sum(1 / count for _, _, count in shards) / max(1, len(plans)), 6)


@dataclass(frozen=True)
class Baselines:
    """The nights in which a vector's baseline is looked for."""

    store: ResultStore
    # The night that was named or pinned, if one was.
    chosen: Night | None
    # The comparable nights, the latest first. There are none if a night was named.
    recent: Sequence[Night]
    # The same nights and the pruned ones, in the order in which they are asked for a time.
    recent_for_times: Sequence[Night]

    @classmethod
    def of(cls, store: ResultStore, base: Night, night: Night, *, by_history: bool) -> "Baselines":
        """Returns the baselines of a night. `base` is from `baseline_for`, and without `by_history` it was named."""
        if not by_history:
            return cls(store, base, [], [])
        history = History(store)
        recent = _comparable_nights(history.nights, night)[::-1]
        with_pruned = sorted([*history.pruned_nights, *history.nights], key=lambda other: other.sequence)
        timed = _comparable_nights(with_pruned, night)[::-1]
        for_times = timed
        if is_tagged(night):
            # No gate has seen what changed from one untagged night to the next, so of those the first is asked first.
            for_times = [other for other in timed if is_tagged(other) or other.pin]
            for_times += [other for other in reversed(timed) if not (is_tagged(other) or other.pin)]
        return cls(store, base if base.pin else None, recent, for_times)

    @property
    def nights(self) -> list[Night]:
        """The nights, in the order in which they are asked."""
        return [self.chosen, *self.recent] if self.chosen else list(self.recent)

    def results_of(
        self, vectors: Iterable[VectorKey], place: Place, until: Collection[Status]
    ) -> dict[VectorKey, list[Brief]]:
        """Returns each vector's results in the first night that gave it one of the statuses in `until`.

        With no such night, they are those of the first that has it at all. A night may have it in several suites.
        """
        found: dict[VectorKey, list[Brief]] = {}
        sought = set(vectors)
        for night in self.nights:
            if not sought:
                break
            by_vector = defaultdict(list)
            for brief in queries.briefs_of(self.store, runs_at(night, place), sought):
                by_vector[brief.vector].append(brief)
            for vector, briefs in by_vector.items():
                decisive = [brief for brief in briefs if brief.status in until]
                if decisive:
                    found[vector] = decisive
                    sought.remove(vector)
                else:
                    found.setdefault(vector, briefs)
        return found


def why_not_alike(base: Run, base_method: Method, run: Run, method: Method) -> str:
    """Returns why two times cannot be compared, or nothing if they can. The version of ttnn may differ."""
    if why := why_runs_not_timed(base, run):
        return why
    if base_method.host != method.host:
        return f"the hosts differ: {base_method.host} and {method.host}"
    if base_method != method:
        return f"the methods differ: {_in_words(base_method)}, and {_in_words(method)}"
    return ""


def why_runs_not_timed(base: Run, run: Run) -> str:
    """Returns the part of `why_not_alike` that holds for all the times of two runs. The rest is an equal `Method`."""
    if base.target != run.target:
        return f"the targets differ: {base.target} and {run.target}"
    if base.machine != run.machine:
        return f"the machines differ: {base.machine} and {run.machine}"
    if base.uid != run.uid and (_shared_its_host(base) or _shared_its_host(run)):
        return "one of them ran several jobs, which share the host that their times depend on"
    if base.environment_hash != run.environment_hash:
        names = {name for name, _ in base.environment.items() ^ run.environment.items()}
        return f"the environments differ in {', '.join(sorted(names))}"
    return ""


def why_not_timed(base: Night, night: Night) -> str:
    """Returns why no run of one night can be timed against a run of the other, or nothing if some can."""
    reasons = [why_runs_not_timed(earlier, run) for earlier in base.runs for run in night.runs if run.target]
    return reasons[0] if reasons and all(reasons) else ""


def is_timed(night: Night) -> bool:
    """Returns whether any run of a night was asked for samples."""
    return any(run.settings.samples for run in night.runs)


def _shared_its_host(run: Run) -> bool:
    # The emulator's clock is made up, so jobs do not slow each other there.
    return run.settings.jobs > 1 and TARGETS[run.target].uses_ttnn


def _in_words(method: Method) -> str:
    words = f"timed by the {method.timed_by}"
    if method.sync_is_spread:
        words += " with many calls to a sync"
    if method.on_device:
        words += " with device times"
    return words
