"""The comparison: which of a night's vectors are newly failing, fixed, flaky, slower, faster or lost.

baselines.py says what each vector is compared with, slowdowns.py has the tests of time, and lost.py finds the losses.

A vector that ran twice in the night has one change. Each of its results is compared, and the worst news counts.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from statistics import median
from typing import NamedTuple, TypeVar

from cclsweep import statuses
from cclsweep.analysis.baselines import Baselines, Place, is_finished, is_timed, runs_at, why_not_alike, why_not_timed
from cclsweep.analysis.kernels import lost_kernels
from cclsweep.analysis.lost import losses
from cclsweep.analysis.slowdowns import DEFAULT_THRESHOLD, FEWEST_SAMPLES, Judgement, TimeStep, change, judge
from cclsweep.analysis.steps import FEWEST_NIGHTS
from cclsweep.statuses import Status
from cclsweep.store import queries
from cclsweep.store.changes import Change, change_of, key_of, once_each
from cclsweep.store.counting import CountedResults
from cclsweep.store.nights import Night
from cclsweep.store.queries import Brief, Sampled, VectorKey
from cclsweep.store.records import Key, Result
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
    # Each vector had its own baseline. If not, `base` was the only one.
    by_history: bool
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
    # The collective kernels that `base` built, and the night should have and did not.
    lost_kernels: list[str] = field(default_factory=list)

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
    def baseline_in_words(self) -> str:
        """What the vectors were set against. It ends by naming `base`."""
        base = self.base.label
        if self.base.pin:
            base += f" (pinned as {self.base.pin})"
        if not self.by_history:
            return base
        if self.base.pin:
            return f"each vector's last night, and {base}"
        return f"each vector's last night, such as {base}"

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
        if self.incomparable:
            vectors = count(self.incomparable, "vector")
            remarks.append(f"The night is incomplete, since no earlier time of {vectors} was taken alike.")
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
        if change["is_new"]:
            return words
        began = f"run {change['since']}"
        if change["since_tag"]:
            began = f"tag {change['since_tag']} ({began})"
        return f"{words}, standing since {began}"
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
    comparison = Comparison(base, by_history)
    history = judge(store, night, threshold) if by_history else Judgement()
    for place in sorted(night.places):
        counted = CountedResults(store, runs_at(night, place))
        _compare_statuses(comparison, baselines, counted, place)
        moved = _compare_times(comparison, baselines, counted, history, threshold)
        steps = [step for step in history.steps if step.run.place == place]
        _add_moved(comparison, moved, steps)
    if by_history:
        comparison.without_history = comparison.timings_compared
    comparison.timings_compared += history.compared
    if not comparison.timings_compared:
        comparison.why_no_timing = _why_no_timing(comparison, night)

    comparison.steps = history.steps
    for kind in ("slower", "faster"):
        comparison.changes[kind].sort(key=lambda moved: (not moved["is_new"], -abs(moved["change"])))

    for loss in losses(store, base, night, by_history=by_history):
        lost = change_of(loss.before, loss.before.status, loss.before.run)
        lost["status"] = loss.now
        lost["message"] = lost["reason"] = loss.reason
        comparison.changes["lost"].append(lost)
    comparison.lost_kernels = lost_kernels(store, base, night, set(map(key_of, comparison.changes["lost"])))
    return comparison


def _batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    rest = iter(items)
    while batch := list(islice(rest, _BATCH)):
        yield batch


def _compare_statuses(comparison: Comparison, baselines: Baselines, counted: CountedResults, place: Place) -> None:
    """Adds the vectors that are newly failing, fixed or flaky."""
    found: dict[str, list[Change]] = defaultdict(list)
    earlier_runs = [run for earlier in baselines.nights for run in runs_at(earlier, place)]
    for batch in _batches(queries.failing_now_or_earlier(baselines.store, counted.runs, earlier_runs)):
        vectors = [(now.module, now.vector_id) for now in batch]
        earlier = baselines.results_of(vectors, place, until=statuses.JUDGED)
        # A repeat that failed is compared too. It may be new where the failure that counts is standing.
        for now in (result for result in batch if result.failed or result in counted):
            before = _counterpart(now, earlier.get((now.module, now.vector_id), []))
            kind = _kind_of_change(now, before)
            if kind and before:
                found[kind].append(change_of(now, Status(before.status), before.run))
            elif kind:
                found[kind].append(change_of(now, before=None, base_run=None))

    newly_failing = set(map(key_of, found["new_failures"]))
    found["flaky"] = [flaky for flaky in found["flaky"] if key_of(flaky) not in newly_failing]
    for kind, changes in found.items():
        comparison.changes[kind] += once_each(changes)


def _counterpart(now: Result, earlier: Sequence[Brief]) -> Brief | None:
    """Returns the same suite's result, or else a renamed one's; and of several, one that failed, and failed alike."""

    def likeness(brief: Brief) -> tuple[bool, ...]:
        return brief.suite == now.suite, brief.status in statuses.FAILING, brief.signature == now.signature

    return max(earlier, key=likeness, default=None)


def _kind_of_change(now: Result, before: Brief | None) -> str | None:
    old_failure = before if before and before.status in statuses.FAILING else None
    if not now.failed:
        is_fixed = old_failure and now.status in (*statuses.CLEAN, Status.REJECTED)
        return "fixed" if is_fixed else None
    if now.flag in statuses.PASSED_ON_RERUN:
        return "flaky"
    is_standing = old_failure and old_failure.signature == now.signature
    return None if is_standing else "new_failures"


class _TimeOutcome(NamedTuple):
    """What came of setting one time against its baseline."""

    key: Key
    # Why it could not be compared, if it could not. Under --perf, that leaves the night incomplete.
    obstacle: str = ""
    is_gap: bool = False
    # None unless it is slower or faster.
    moved: Change | None = None

    @property
    def badness(self) -> tuple[bool, bool, bool, float]:
        relative = self.moved["change"] if self.moved else 0
        return relative > 0, self.is_gap, not self.obstacle, relative


def _compare_times(
    comparison: Comparison, baselines: Baselines, counted: CountedResults, history: Judgement, threshold: float
) -> list[Change]:
    """Counts the times that history did not judge, and returns those that moved since their baselines."""
    # Under --perf, even a vector with too few samples is taken, so that the gate can say so.
    timed = chain(
        queries.sampled(counted.store, [run for run in counted.runs if run.settings.samples], 1),
        queries.sampled(counted.store, [run for run in counted.runs if not run.settings.samples], FEWEST_SAMPLES),
    )
    batches = _batches(now for now in timed if not history.covers(now))
    night = Night(counted.runs)
    outcomes = chain.from_iterable(_compare_samples(baselines, night, batch, threshold) for batch in batches)
    moved = []
    for outcome in _worst_of_each(outcomes, repeated={key for _, key in counted.repeats}):
        if outcome.obstacle:
            comparison.why_partly_timed = outcome.obstacle
            comparison.incomparable += outcome.is_gap
        else:
            comparison.timings_compared += 1
        if outcome.moved:
            moved.append(outcome.moved)
    return moved


def _worst_of_each(outcomes: Iterable[_TimeOutcome], repeated: set[Key]) -> Iterator[_TimeOutcome]:
    """Yields one outcome for each vector. Only those of the `repeated` vectors are held in memory."""
    worst: dict[Key, _TimeOutcome] = {}
    for outcome in outcomes:
        if outcome.key not in repeated:
            yield outcome
        elif outcome.key not in worst or outcome.badness > worst[outcome.key].badness:
            worst[outcome.key] = outcome
    yield from worst.values()


def _add_moved(comparison: Comparison, moved: Sequence[Change], steps: Sequence[TimeStep]) -> None:
    """Adds one place's slower and faster vectors. One that is news twice, as on two hosts, is added at its slowest."""
    slower = [vector for vector in moved if vector["change"] > 0]
    faster = [vector for vector in moved if vector["change"] < 0]
    for step in steps:
        if not step.is_new:
            comparison.changes["slower"] += step.vectors
        elif step.size > 0:
            slower += step.vectors
        else:
            faster += step.vectors
    slower.sort(key=lambda vector: -vector["change"])
    newly_slower = set(map(key_of, slower))
    comparison.changes["slower"] += once_each(slower)
    comparison.changes["faster"] += once_each(vector for vector in faster if key_of(vector) not in newly_slower)


def _compare_samples(
    baselines: Baselines, night: Night, batch: list[Sampled], threshold: float
) -> Iterator[_TimeOutcome]:
    """Yields an outcome for each of some results that has an earlier time."""
    store = baselines.store
    in_chosen, chosen_obstacles = _last_timed_alike(store, [baselines.chosen] if baselines.chosen else [], night, batch)
    in_recent, recent_obstacles = _last_timed_alike(store, baselines.recent_for_times, night, batch)
    obstacles = chosen_obstacles | recent_obstacles
    # What an unfinished night met first is still news.
    finished = list(filter(is_finished, baselines.recent_for_times))
    in_finished = in_recent
    if len(finished) < len(baselines.recent_for_times):
        in_finished, _ = _last_timed_alike(store, finished, night, batch)
    for now in batch:
        run = night.run(now.brief.run)
        earlier = [found[now.brief] for found in (in_chosen, in_recent, in_finished) if now.brief in found]
        if not earlier:
            if now.brief in obstacles:
                yield _TimeOutcome(now.brief.key, obstacles[now.brief], is_gap=bool(run.settings.samples))
            continue
        # A pin comes first. But a vector that has become faster since the pin must not lose that in silence.
        slower_than = [before for before in earlier if change(before.samples_ns, now.samples_ns, threshold) > 0]
        before = (slower_than or earlier)[0]
        relative = change(before.samples_ns, now.samples_ns, threshold)
        moved = _change_in_time(store, before, now, relative, run.tag) if relative else None
        yield _TimeOutcome(now.brief.key, moved=moved)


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
        runs = runs_at(earlier, run.place)
        # A time with too few samples must still learn that it had a baseline.
        fewest = min(FEWEST_SAMPLES, max(len(now.samples_ns) for now in sought))
        for before in queries.sampled(store, runs, fewest, {now.brief.vector for now in sought}):
            by_vector[before.brief.vector].append(before)
        for now in sought:
            for before in by_vector[now.brief.vector]:
                why = why_not_alike(earlier.run(before.brief.run), before.method, night.run(now.brief.run), now.method)
                if len(now.samples_ns) < FEWEST_SAMPLES:
                    why = f"it takes {FEWEST_SAMPLES} samples, and this night has {len(now.samples_ns)}"
                if why and earlier.runs[0].is_pruned:
                    continue  # or a host that is long gone would leave every night incomplete
                if why:
                    obstacles.setdefault(now.brief, why)
                elif now.brief not in alike or before.brief.suite == now.brief.suite:
                    alike[now.brief] = before
    return alike, obstacles


def _change_in_time(store: ResultStore, before: Sampled, now: Sampled, relative: float, tag: str | None) -> Change:
    moved = change_of(queries.result_of(store, now.brief), Status(before.brief.status), before.brief.run)
    moved["change"] = relative
    moved["before_ns"] = median(before.samples_ns)
    moved["after_ns"] = median(now.samples_ns)
    moved["since"] = now.brief.run
    moved["since_tag"] = tag
    moved["is_new"] = True
    return moved


def _why_no_timing(comparison: Comparison, night: Night) -> str:
    if why := comparison.why_partly_timed or why_not_timed(comparison.base, night):
        return why
    why = f"no vector has {FEWEST_SAMPLES} samples both now and in its baseline"
    return why if is_timed(night) else f"{why}; use --perf"
