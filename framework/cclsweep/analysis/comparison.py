"""The comparison: which of a night's vectors are newly failing, fixed, flaky, slower, faster or lost.

baselines.py says what each vector is compared with, slowdowns.py has the tests of time, and lost.py finds the losses.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from statistics import median
from typing import TypeVar

from cclsweep import statuses
from cclsweep.analysis.baselines import Baselines, Place, is_timed, runs_at, why_not_alike, why_not_timed
from cclsweep.analysis.lost import losses
from cclsweep.analysis.slowdowns import DEFAULT_THRESHOLD, FEWEST_SAMPLES, Judgement, TimeStep, change, judge
from cclsweep.analysis.steps import FEWEST_NIGHTS
from cclsweep.statuses import Status
from cclsweep.store import queries
from cclsweep.store.changes import Change, change_of
from cclsweep.store.nights import Night
from cclsweep.store.queries import Brief, Method, Sampled, VectorKey
from cclsweep.store.records import Result, Timing
from cclsweep.store.results import ResultStore
from cclsweep.text import count, duration, one_line

KINDS = ("new_failures", "fixed", "flaky", "slower", "faster", "lost")
# The baselines of this many results are looked up at a time, so that memory stays flat.
_BATCH = 5000

Item = TypeVar("Item")


@dataclass
class Comparison:
    """The vectors that changed, and what could be said of times."""

    # The pinned or named night, or else the previous one. A vector's own baseline is its change's `base_run`.
    base: Night
    # For each of KINDS.
    changes: dict[str, list[Change]] = field(default_factory=lambda: {kind: [] for kind in KINDS})
    # The slower and faster vectors that history shows to have moved together.
    steps: list[TimeStep] = field(default_factory=list)
    timings_compared: int = 0
    # So many of those had too little history, and were set against their baseline alone.
    without_history: int = 0
    # Empty if any time was compared.
    why_no_timing: str = ""
    # Why some vector's time could not be set against its earlier one. Empty if every one could.
    why_partly_timed: str = ""
    # The vectors that --perf timed, and that have an earlier time, but none that theirs can be set against.
    incomparable: int = 0

    @property
    def newly_slower(self) -> list[Change]:
        """The slowdowns that fail the gate. The others have failed it on an earlier night."""
        return [slower for slower in self.changes["slower"] if slower["is_new"]]

    @property
    def is_worse(self) -> bool:
        """Whether anything newly fails or is slower. A vector that has turned flaky is a new failure too."""
        newly_flaky = any(flaky["before"] not in statuses.FAILING for flaky in self.changes["flaky"])
        return bool(self.changes["new_failures"] or self.newly_slower or newly_flaky)

    @property
    def headline(self) -> str:
        """The number of changes of each kind: "2 new, 0 fixed, ..."."""
        return ", ".join(f"{len(self.changes[kind]):,} {kind.removesuffix('_failures')}" for kind in KINDS)

    @property
    def timing_remark(self) -> str:
        """The sentences that say which times were not judged by their history, if any."""
        remarks = []
        if self.why_no_timing:
            remarks.append(f"Timing was not compared: {self.why_no_timing}.")
        elif self.why_partly_timed:
            remarks.append(f"Some times were not compared: {self.why_partly_timed}.")
        if self.without_history:
            vectors = count(self.without_history, "vector")
            remarks.append(
                f"Too little history for {vectors}: with under {FEWEST_NIGHTS} earlier nights, a time is compared with "
                "the baseline's alone, and drift can look like a change."
            )
        return " ".join(remarks)

    @property
    def lost_by_reason(self) -> list[tuple[str, int]]:
        """The reasons for lost coverage, each with its number of vectors, the commonest first."""
        return Counter(f"{lost['status']}: {one_line(lost['reason'])}" for lost in self.changes["lost"]).most_common()


def what_changed(change: Change) -> str:
    """Returns one change in a few words: "pass to error", or "+10.0% (10 us to 11 us)"."""
    if "change" in change:
        words = f"{change['change']:+.1%} ({duration(change['before_ns'])} to {duration(change['after_ns'])})"
        return words if change["is_new"] else f"{words}, standing since run {change['since']}"
    words = f"{change['before'] or 'not in the baseline'} to {change['status']}"
    return f"{words} ({one_line(change['reason'], 120)})" if "reason" in change else words


def compare(
    store: ResultStore, base: Night, night: Night, threshold: float = DEFAULT_THRESHOLD, *, by_history: bool = False
) -> Comparison:
    """Returns what changed. `threshold` is the least relative change in time that counts.

    With `by_history`, each vector has its own baseline, and its time is set against that only if it has too few earlier
    nights. Without it, everything is set against `base` alone.
    """
    baselines = Baselines.of(store, base, night, by_history=by_history)
    comparison = Comparison(base)
    history = judge(store, night, threshold) if by_history else Judgement()
    for place in sorted(night.places):
        _compare_statuses(comparison, baselines, night, place)
        runs = runs_at(night, place)
        # Under --perf, even a vector with too few samples is taken, so that the gate can say so.
        timed = chain(
            queries.sampled(store, [run for run in runs if run.settings.samples], 1),
            queries.sampled(store, [run for run in runs if not run.settings.samples], FEWEST_SAMPLES),
        )
        for batch in _batches(now for now in timed if (now.brief.run, *now.brief.vector) not in history.judged):
            _compare_samples(comparison, baselines, night, batch, threshold)
    if by_history:
        comparison.without_history = comparison.timings_compared
    comparison.timings_compared += len(history.judged)
    if not comparison.timings_compared:
        comparison.why_no_timing = _why_no_timing(comparison, night)

    comparison.steps = history.steps
    for step in history.steps:
        comparison.changes["slower" if step.size > 0 else "faster"] += step.vectors
    for kind in ("slower", "faster"):
        comparison.changes[kind].sort(key=lambda moved: (not moved["is_new"], -abs(moved["change"])))

    for loss in losses(store, base, night, by_history=by_history):
        lost = change_of(loss.before, loss.before.status, loss.before.run)
        lost["status"] = loss.now
        lost["message"] = lost["reason"] = loss.reason
        comparison.changes["lost"].append(lost)
    return comparison


def _batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    rest = iter(items)
    while batch := list(islice(rest, _BATCH)):
        yield batch


def _compare_statuses(comparison: Comparison, baselines: Baselines, night: Night, place: Place) -> None:
    """Adds the vectors that are newly failing, fixed or flaky."""
    earlier_runs = [run for earlier in baselines.nights for run in runs_at(earlier, place)]
    for batch in _batches(queries.failing_now_or_earlier(baselines.store, runs_at(night, place), earlier_runs)):
        vectors = [(now.module, now.vector_id) for now in batch]
        earlier = baselines.results_of(vectors, place, until=statuses.JUDGED)
        for now in batch:
            before = _counterpart(now, earlier.get((now.module, now.vector_id), []))
            kind = _kind_of_change(now, before)
            if kind and before:
                comparison.changes[kind].append(change_of(now, Status(before.status), before.run))
            elif kind:
                comparison.changes[kind].append(change_of(now, before=None, base_run=None))


def _counterpart(now: Result, earlier: Sequence[Brief]) -> Brief | None:
    """Returns the same suite's result, or else a renamed one's; and of several, one that failed."""
    return max(earlier, key=lambda brief: (brief.suite == now.suite, brief.status in statuses.FAILING), default=None)


def _kind_of_change(now: Result, before: Brief | None) -> str | None:
    old_failure = before if before and before.status in statuses.FAILING else None
    if not now.failed:
        is_fixed = old_failure and now.status in (*statuses.CLEAN, Status.REJECTED)
        return "fixed" if is_fixed else None
    if now.flag in statuses.PASSED_ON_RERUN:
        return "flaky"
    is_standing = old_failure and old_failure.signature == now.signature
    return None if is_standing else "new_failures"


def _compare_samples(
    comparison: Comparison, baselines: Baselines, night: Night, batch: list[Sampled], threshold: float
) -> None:
    """Adds those of some results that are slower or faster than their baselines."""
    store = baselines.store
    in_chosen, chosen_obstacles = _last_timed_alike(store, [baselines.chosen] if baselines.chosen else [], night, batch)
    in_recent, recent_obstacles = _last_timed_alike(store, baselines.recent_for_times, night, batch)
    obstacles = chosen_obstacles | recent_obstacles
    for now in batch:
        earlier = [found[now.brief] for found in (in_chosen, in_recent) if now.brief in found]
        if not earlier:
            if now.brief in obstacles:
                comparison.why_partly_timed = obstacles[now.brief]
                if night.run(now.brief.run).settings.samples:
                    comparison.incomparable += 1
            continue
        comparison.timings_compared += 1
        # A pin comes first. But a vector that has become faster since the pin must not lose that in silence.
        slower_than = [before for before in earlier if change(before.samples_ns, now.samples_ns, threshold) > 0]
        before = (slower_than or earlier)[0]
        if relative := change(before.samples_ns, now.samples_ns, threshold):
            moved = _change_in_time(store, before, now, relative)
            comparison.changes["slower" if relative > 0 else "faster"].append(moved)


def _last_timed_alike(
    store: ResultStore, nights: Sequence[Night], night: Night, batch: list[Sampled]
) -> tuple[dict[Brief, Sampled], dict[Brief, str]]:
    """Returns, for some results of a night, their samples in the first of `nights` that timed them alike.

    It returns too what stood in the way, for those that were timed in another way.
    """
    alike: dict[Brief, Sampled] = {}
    obstacles: dict[Brief, str] = {}
    run = night.run(batch[0].brief.run)
    for earlier in nights:
        sought = [now for now in batch if now.brief not in alike]
        if not sought:
            break
        by_vector: dict[VectorKey, list[Sampled]] = defaultdict(list)
        runs = runs_at(earlier, (run.target, run.machine))
        for before in queries.sampled(store, runs, FEWEST_SAMPLES, {now.brief.vector for now in sought}):
            by_vector[before.brief.vector].append(before)
        for now in sought:
            for before in by_vector[now.brief.vector]:
                why = why_not_alike(earlier.run(before.brief.run), before.method, night.run(now.brief.run), now.method)
                if len(now.samples_ns) < FEWEST_SAMPLES:
                    why = f"it takes {FEWEST_SAMPLES} samples, and this night has {len(now.samples_ns)}"
                if why:
                    obstacles.setdefault(now.brief, why)
                elif now.brief not in alike or before.brief.suite == now.brief.suite:
                    alike[now.brief] = before
    return alike, obstacles


def _change_in_time(store: ResultStore, before: Sampled, now: Sampled, relative: float) -> Change:
    moved = change_of(queries.result_of(store, now.brief), Status(before.brief.status), before.brief.run)
    moved["change"] = relative
    moved["before_ns"] = median(before.samples_ns)
    moved["after_ns"] = median(now.samples_ns)
    moved["since"] = now.brief.run
    moved["is_new"] = True
    return moved


def _why_no_timing(comparison: Comparison, night: Night) -> str:
    if why := comparison.why_partly_timed or why_not_timed(comparison.base, night):
        return why
    why = f"no vector has {FEWEST_SAMPLES} samples both now and in its baseline"
    return why if is_timed(night) else f"{why}; use --perf"


def method_of(perf: Timing) -> Method:
    """Returns how a time was taken, on whichever host."""
    return Method("", perf["timed_by"], perf.get("sync_is_spread", False), bool(perf.get("device_median_ns")))
