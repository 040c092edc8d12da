"""This module works out what changed between a baseline and a night."""

from collections import Counter
from dataclasses import dataclass, field
from statistics import median

from cclsweep import statuses
from cclsweep.analysis.baselines import why_not_timed, why_runs_not_timed
from cclsweep.analysis.lost import losses
from cclsweep.analysis.slowdowns import DEFAULT_THRESHOLD, FEWEST_SAMPLES, Change, Judgement, change, judge
from cclsweep.analysis.steps import FEWEST_NIGHTS
from cclsweep.statuses import Status
from cclsweep.store import queries
from cclsweep.store.nights import Night
from cclsweep.store.queries import Earlier
from cclsweep.store.records import Json, Result, Timing
from cclsweep.store.results import ResultStore
from cclsweep.text import count, duration, one_line

KINDS = ("new_failures", "fixed", "flaky", "slower", "faster", "lost")


@dataclass
class Comparison:
    """A comparison lists the vectors that changed, by kind, each as `compare --json` gives it."""

    base: Night
    changes: dict[str, list[Json]] = field(default_factory=lambda: {kind: [] for kind in KINDS})
    timings_compared: int = 0
    # Empty if timing was compared.
    why_no_timing: str = ""
    # Why some times were not compared, though others were.
    why_partly_timed: str = ""
    # These are the steps that history shows, and the number of vectors that had too little of it.
    steps: list[Change] = field(default_factory=list)
    without_history: int = 0

    @property
    def newly_slower(self) -> list[Json]:
        """These are the slowdowns that fail the gate. The others were found on an earlier night."""
        return [each for each in self.changes["slower"] if each["is_new"]]

    @property
    def timing_remark(self) -> str:
        """This sentence says which times were not judged by their history, if any."""
        remarks = []
        if self.why_no_timing or self.why_partly_timed:
            start = "Timing was" if self.why_no_timing else "Some times were"
            remarks.append(f"{start} not compared: {self.why_no_timing or self.why_partly_timed}.")
        if self.without_history:
            vectors = count(self.without_history, "vector")
            remarks.append(
                f"Too little history for {vectors}: with under {FEWEST_NIGHTS} earlier nights, a time is compared with "
                "the baseline's alone, and drift can look like a change."
            )
        return " ".join(remarks)

    @property
    def is_worse(self) -> bool:
        """Whether anything newly fails or is slower. A vector that has turned flaky is a new failure too."""
        newly_flaky = any(each["before"] not in statuses.FAILING for each in self.changes["flaky"])
        return bool(self.changes["new_failures"] or self.newly_slower or newly_flaky)

    @property
    def headline(self) -> str:
        """This is the number of changes of each kind."""
        return ", ".join(f"{len(self.changes[kind]):,} {kind.removesuffix('_failures')}" for kind in KINDS)

    @property
    def lost_by_reason(self) -> list[tuple[str, int]]:
        """These are the reasons for lost coverage, each with its number of vectors, the commonest first."""
        return Counter(f"{each['status']}: {one_line(each['reason'])}" for each in self.changes["lost"]).most_common()


def what_changed(change: Json) -> str:
    """Returns one change in a few words."""
    if "change" in change:
        standing = "" if change["is_new"] else f", standing since run {change['since']}"
        return f"{change['change']:+.1%} ({duration(change['before_ns'])} to {duration(change['after_ns'])}){standing}"
    reason = f" ({one_line(change['reason'], 120)})" if "reason" in change else ""
    return f"{change['before'] or 'not in the baseline'} to {change['status']}{reason}"


def compare(
    store: ResultStore, base: Night, night: Night, threshold: float = DEFAULT_THRESHOLD, *, by_history: bool = False
) -> Comparison:
    """Returns what changed. `threshold` is the least relative change in time that counts.

    With `by_history`, a time is compared with the baseline's only if its vector has too few earlier nights.
    """
    history = judge(store, night, threshold) if by_history else Judgement()
    comparison = Comparison(base, steps=history.changes, timings_compared=len(history.judged))
    comparison.why_no_timing = "" if history.judged else why_not_timed(base, night)
    for step in history.changes:
        comparison.changes["slower" if step.size > 0 else "faster"] += step.vectors
    for now, earlier in queries.maybe_changed(store, base.runs, night.runs, FEWEST_SAMPLES):
        run = night.run(now.run)
        # A result on the mock or on another machine says nothing about a failure here.
        here = [
            each
            for each in earlier
            if (base.run(each.run).target, base.run(each.run).machine) == (run.target, run.machine)
        ]
        # The same suite's, or else a renamed one's; and of several, one that failed.
        before = max(here, key=lambda each: (each.suite == now.suite, each.status in statuses.FAILING), default=None)
        kind, timing = _status_change(now, before), {}
        is_judged = (now.run, now.module, now.vector_id) in history.judged
        if not (kind or is_judged) and before and (series := _series(before.perf, now.perf)):
            if obstacle := why_runs_not_timed(base.run(before.run), run) or _why_hosts_differ(before, now):
                comparison.why_partly_timed = obstacle
                continue
            comparison.timings_compared += 1
            comparison.without_history += by_history
            if relative := change(*series, threshold):
                kind = "slower" if relative > 0 else "faster"
                timing = {"change": relative, "before_ns": median(series[0]), "after_ns": median(series[1])}
                timing |= {"since": now.run, "is_new": True}
        if kind:
            comparison.changes[kind].append(now.described | {"before": before and before.status} | timing)
    for loss in losses(store, base, night):
        news = {"before": loss.before.status, "status": loss.now, "message": loss.reason, "reason": loss.reason}
        comparison.changes["lost"].append(loss.before.described | news)
    for kind in ("slower", "faster"):
        comparison.changes[kind].sort(key=lambda each: (not each["is_new"], -abs(each["change"])))
    if not comparison.timings_compared and not comparison.why_no_timing:
        too_few = f"no vector has {FEWEST_SAMPLES} samples, timed alike, in both runs; use --perf"
        comparison.why_no_timing = comparison.why_partly_timed or too_few
    return comparison


def _why_hosts_differ(before: Earlier, now: Result) -> str:
    return f"the hosts differ: {before.host} and {now.host}" if before.host != now.host else ""


def method_of(perf: Timing) -> tuple[object, ...]:
    """Returns how a time was taken. Times are compared only if this is equal."""
    return perf["timed_by"], perf.get("sync_is_spread", False), "device_samples_ns" in perf


def _status_change(now: Result, before: Earlier | None) -> str | None:
    failure = before if before and before.status in statuses.FAILING else None
    if not now.failed:
        return "fixed" if failure and now.status in (*statuses.CLEAN, Status.REJECTED) else None
    if now.flag in statuses.PASSED_ON_RERUN:
        return "flaky"
    return None if failure and failure.signature == now.signature else "new_failures"


def _series(before: Timing | None, after: Timing | None) -> tuple[list[float], list[float]] | None:
    """Returns both sets of samples: the device's own if both have them, since those leave out the host's noise."""
    if not before or not after or method_of(before) != method_of(after):
        return None
    key = "device_samples_ns" if before.get("device_median_ns") and after.get("device_median_ns") else "samples_ns"
    return (before[key], after[key]) if min(len(before[key]), len(after[key])) >= FEWEST_SAMPLES else None
