"""The ledger sets what a night declared, selected and planned against where each vector ended, and gives the verdict.

Every exit code and every report takes its verdict from here. A night is green only if the books balance.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cclsweep import statuses
from cclsweep.errors import Exit
from cclsweep.statuses import Status, Stop
from cclsweep.store.nights import Night
from cclsweep.store.records import Counts, Run, RunKind, total
from cclsweep.store.results import ResultStore
from cclsweep.text import count, one_line


@dataclass(frozen=True)
class Verdict:
    """A verdict is the one answer to whether a night, or a run, is good.

    `word` is Passed, Accepted, Failed, Slower, Incomplete or Nothing ran. Only the first two have exit code 0.
    """

    word: str
    reason: str
    exit_code: Exit

    def __str__(self) -> str:
        return f"{self.word}: {self.reason}"

    def to_json(self) -> dict[str, str | int]:
        """Returns the verdict as the `verdict` key of a command's JSON has it."""
        return {"word": self.word, "reason": self.reason, "exit_code": int(self.exit_code)}


@dataclass(frozen=True)
class Ledger:
    """A ledger is all that a verdict depends on."""

    counts: Counts
    # What is not accounted for. Each is a sentence.
    gaps: Sequence[str] = ()
    # False on a target that runs ops and moves no data.
    checks_data: bool = True
    # The number of vectors that are slower than in the baseline.
    slower: int = 0
    # Why no vector was judged, where the counts do not show it.
    why_empty: str = "no vector could be judged"

    @property
    def verdict(self) -> Verdict:
        """This is the verdict. A gap wins over a failure, since the failures that are known may not be all."""
        failures, good = total(self.counts, statuses.FAILING), total(self.counts, statuses.GOOD)
        failed = f"{failures:,} of {count(failures + good, 'vector')} failed"
        if self.gaps:
            more = [f"and {len(self.gaps) - 5} more"] if self.gaps[5:] else []
            return Verdict("Incomplete", "; ".join([*self.gaps[:5], *more, failed]), Exit.INCOMPLETE)
        unreached = self.counts.get(Status.NOT_RUN, 0)
        rest = f"; {unreached:,} of {sum(self.counts.values()):,} were not reached" if unreached else ""
        if failures:
            return Verdict("Failed", failed + rest, Exit.FAILED)
        if not good:
            return Verdict("Nothing ran", self.why_empty + rest, Exit.NOTHING_RAN)
        if self.slower:
            return Verdict(
                "Slower", f"nothing failed, but {count(self.slower, 'vector')} got slower{rest}", Exit.FAILED
            )
        unproven = Status.ACCEPTED in self.counts or not (self.checks_data or Status.PASS in self.counts)
        return Verdict("Accepted" if unproven else "Passed", f"none of {count(good, 'vector')} failed{rest}", Exit.OK)


def gap_in(run: Run, counts: Counts) -> str:
    """Returns why a run does not account for its own plan, or nothing. What a budget leaves out is accounted for."""
    if run.stopped and run.stopped != Stop.BUDGET:
        return one_line(run.stopped, 600).rstrip(".")
    if run.finished is None:
        return "it is still running, or was killed"
    return "some vectors did not run" if counts.get(Status.NOT_RUN) and not run.stopped else ""


def ledger_of_run(store: ResultStore, run: Run) -> Ledger:
    """Returns the ledger of one command, which answers for its own shard alone."""
    counts = store.counts(run)
    return Ledger(counts, [gap] if (gap := gap_in(run, counts)) else [], why_empty=_why_empty([run]))


def _why_empty(runs: Sequence[Run]) -> str:
    if all(run.stopped == Stop.BUDGET for run in runs):
        return "the budget, which planning and opening devices also spend, ended before any vector was judged"
    return Ledger.why_empty


def ledger_of(store: ResultStore, night: Night) -> Ledger:
    """Returns the ledger of a night. Every failure in it counts, even if the vector passed in another of its runs."""
    counts = {run.id: store.counts(run) for run in night.runs}
    own_gaps = {run.id: _gap_in_night(run, counts[run.id], len(night.runs) > 1) for run in night.runs}
    whole = [run for run in night.runs if not own_gaps[run.id]]
    standing = [run for run in night.runs if not any(_makes_up_for(other, run, own_gaps[run.id]) for other in whole)]
    gaps = [*_missing_shards(standing), *(own_gaps[run.id] for run in standing if own_gaps[run.id])]
    if night.tag and night.runs and all(run.kind is not RunKind.SWEEP for run in night.runs):
        gaps.append("the tag has only reruns")
    if night.tag and (pruned := _pruned_runs(store, night)):
        gaps.append(f"{count(pruned, 'run')} of this tag went with `prune`")
    summed = sum(map(Counter, counts.values()), Counter[Status]())
    why_empty = _why_empty(night.runs) if night.runs else f"no run has the tag {night.tag}"
    return Ledger({status: summed[status] for status in statuses.ALL if summed[status]}, gaps, why_empty=why_empty)


def _gap_in_night(run: Run, counts: Counts, has_company: bool) -> str:
    gap = gap_in(run, counts)
    # Alone it would be "Nothing ran", which the passes of another run must not cover up.
    if not gap and has_company and run.planned and not total(counts, statuses.JUDGED):
        gap = "it judged none of its vectors"
    shard = ", shard {}/{}".format(*run.shard) if run.shard else ""
    return f"run {run.id}{shard}: {gap}" if gap and (has_company or shard) else gap


def _makes_up_for(whole: Run, run: Run, gap: str) -> bool:
    """Returns whether a whole run did what another set out to do. The other's failures still count."""
    if whole is run or (whole.shard_indices, whole.shard_count) != (run.shard_indices, run.shard_count):
        return False
    if whole.plan_key == run.plan_key:
        # Under a budget a run may have reached little, and so makes up only for one that had a budget too.
        return bool(gap) and (whole.stopped != Stop.BUDGET or bool(run.request.get("budget_s")))
    # The same command again in the same root, after an edit or an error that changed the plan.
    is_repeat = whole.id > run.id and whole.origin == run.origin and whole.request == run.request
    return is_repeat and (not run.plan_key or (whole.target, whole.machine) == (run.target, run.machine))


def _missing_shards(runs: Sequence[Run]) -> Iterator[str]:
    plans: dict[str, list[Run]] = defaultdict(list)
    for run in (run for run in runs if run.plan_key):
        plans[run.plan_key].append(run)
    for shards in plans.values():
        first, present = shards[0], {index for run in shards for index in run.shard_indices}
        absent = [f"{index}/{first.shard_count}" for index in range(1, first.shard_count + 1) if index not in present]
        if not absent:
            continue
        which = f" of run {first.id}" if len(plans) > 1 else ""
        rivals = [others[0] for others in plans.values() if others[0].scope == first.scope and others is not shards]
        why = f" (run {rivals[0].id} has another plan: {plan_difference(first, rivals[0])})" if rivals else ""
        yield f"missing shard {one_line(', '.join(absent))}{which}{why}"


def plan_difference(one: Run, other: Run) -> str:
    """Returns, in words, how the plans of two shards differ."""
    names = ("target", "machine", "ttnn", "toolchain", "environment_hash", "shard_count", "tag")
    pairs = {name.replace("_", " "): (getattr(one, name), getattr(other, name)) for name in names}
    return ", ".join(f"{name} {a} and {b}" for name, (a, b) in pairs.items() if a != b) or "other vectors or samples"


def _pruned_runs(store: ResultStore, night: Night) -> int:
    query = "SELECT count(*) FROM pruned_runs WHERE night = ? AND uid NOT IN (SELECT uid FROM runs)"
    return int(store.db.execute(query, [night.runs[0].night]).fetchone()[0]) if night.runs else 0
