"""The ledger, from which every exit code and every report takes its verdict.

It sets what a night declared, selected and planned against where each vector ended. Whatever is not accounted for is a
gap, such as a run that was killed or a shard that is missing. A night is green only if it has no gap and no failure.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cclsweep import statuses
from cclsweep.cases.built import short_name
from cclsweep.errors import Exit
from cclsweep.statuses import Status, Stop
from cclsweep.store.counting import CountedResults, supersedes
from cclsweep.store.nights import Night
from cclsweep.store.records import Counts, Run, RunKind, asks_the_same, tested_in, total
from cclsweep.store.results import ResultStore
from cclsweep.text import count, one_line

_MOST_GAPS_NAMED = 5


@dataclass(frozen=True)
class Verdict:
    """The one answer to whether a night, or a run, is good.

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
    """All that a verdict depends on."""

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
        """The verdict. A gap wins over a failure, since the failures that are known may not be all."""
        failures = total(self.counts, statuses.FAILING)
        good = total(self.counts, statuses.GOOD)
        failed = f"{failures:,} of {count(failures + good, 'vector')} failed"
        if self.gaps:
            return Verdict("Incomplete", "; ".join([*self._first_gaps(), failed]), Exit.INCOMPLETE)
        rest = ""
        if unreached := self.counts.get(Status.NOT_RUN):
            rest = f"; {unreached:,} of {sum(self.counts.values()):,} were not reached"
        if failures:
            return Verdict("Failed", failed + rest, Exit.FAILED)
        if not good:
            return Verdict("Nothing ran", self.why_empty + rest, Exit.NOTHING_RAN)
        if self.slower:
            slower = count(self.slower, "vector")
            return Verdict("Slower", f"nothing failed, but {slower} got slower{rest}", Exit.FAILED)
        is_proven = Status.ACCEPTED not in self.counts and (self.checks_data or Status.PASS in self.counts)
        return Verdict("Passed" if is_proven else "Accepted", f"none of {count(good, 'vector')} failed{rest}", Exit.OK)

    def _first_gaps(self) -> list[str]:
        named = list(self.gaps[:_MOST_GAPS_NAMED])
        if len(self.gaps) > len(named):
            named.append(f"and {len(self.gaps) - len(named)} more")
        return named


def gap_in(run: Run, counts: Counts) -> str:
    """Returns why a run does not account for its own plan, or nothing. What a budget leaves out is accounted for."""
    if run.stopped and run.stopped != Stop.BUDGET:
        return one_line(run.stopped, 600).rstrip(".")
    if run.finished is None:
        return "it is still running, or was killed"
    if counts.get(Status.NOT_RUN) and not run.stopped:
        return "some vectors did not run"
    return ""


def ledger_of_run(store: ResultStore, run: Run) -> Ledger:
    """Returns the ledger of one command, which answers for its own shard alone."""
    counts = store.counts(run)
    gap = gap_in(run, counts) or _changed_files(store, [run])
    gaps = [gap] if gap else list(_untested_changes(store, [run]))
    return Ledger(counts, gaps, why_empty=_why_empty([run]))


def ledger_of(store: ResultStore, night: Night) -> Ledger:
    """Returns the ledger of a night. A vector counts once, and has failed if it failed in any of the runs."""
    counts = {run.id: store.counts(run) for run in night.runs}
    has_company = len(night.runs) > 1
    own_gaps = {
        run.id: _gap_in_night(run, counts[run.id], has_company) or _changed_files(store, [run]) for run in night.runs
    }
    whole = [run for run in night.runs if not own_gaps[run.id]]
    standing = []
    for run in night.runs:
        if not any(_makes_up_for(store, other, run, own_gaps[run.id]) for other in whole):
            standing.append(run)
    gaps = list(_missing_shards(standing))
    gaps += [own_gaps[run.id] for run in standing if own_gaps[run.id]]
    gaps += _mixed_versions(store, [run for run in standing if not own_gaps[run.id]])
    for plan in dict.fromkeys(run.plan_key for run in standing if not own_gaps[run.id]):
        gaps += _untested_changes(store, [run for run in standing if run.plan_key == plan])
    if night.tag and night.runs:
        gaps += _gaps_of_tag(store, night)
    why_empty = _why_empty(night.runs) if night.runs else f"no run has the tag {night.tag}"
    return Ledger(CountedResults(store, night.runs).counts(), gaps, why_empty=why_empty)


def plan_difference(one: Run, other: Run) -> str:
    """Returns, in words, how the plans of two shards differ."""
    differences = []
    for name in ("target", "machine", "ttnn", "toolchain", "environment_hash", "shard_count", "tag"):
        if getattr(one, name) != getattr(other, name):
            differences.append(f"{name.replace('_', ' ')} {getattr(one, name)} and {getattr(other, name)}")
    if not differences and one.fingerprint != other.fingerprint:
        return "their suites, the files that those read, their marks or their edits of ttnn differ"
    return ", ".join(differences) or "other vectors or samples"


def _mixed_versions(store: ResultStore, runs: Sequence[Run]) -> Iterator[str]:
    """Yields a gap for each thing of which a night's runs tested two versions. Their passes do not add up."""
    if len(runs) < 2:
        return
    first_with: dict[tuple[str, ...], tuple[Run, object]] = {}
    told = set()
    # A run of an older format has no fingerprint.
    for run in (run for run in runs if run.fingerprint):
        tested: dict[str, object] = {"ttnn or its tools": tested_in(run.versions)}
        tested |= {f"{suite['module']}.{suite['suite']}": suite["source"] for suite in run.suites}
        # Each host builds for itself, so only its own builds can be told apart.
        tested[f"ttnn as it was built on {run.host}"] = run.versions.get("ttnn_built")
        for what, version in tested.items():
            first, first_version = first_with.setdefault((run.target, run.machine, what), (run, version))
            if version != first_version and (first.id, run.id) not in told:
                told.add((first.id, run.id))
                yield f"runs {first.id} and {run.id} tested different versions of {what}"
    if changed := _changed_files(store, runs):
        yield changed


def _changed_files(store: ResultStore, runs: Sequence[Run]) -> str:
    """Returns a gap if some runs' vectors did not all use the same version of a file. Else it returns nothing."""
    changed = sorted(path for path, versions in store.files_used(runs).items() if len(versions) > 1)
    if not changed:
        return ""
    return f"{one_line(Path(changed[0]).name)} was not the same for all the vectors of {Night(runs).label}"


def _untested_changes(store: ResultStore, runs: Sequence[Run]) -> Iterator[str]:
    """Yields a gap for each file of --changed that the runs of one plan did not test.

    It goes by what their vectors really built. A known failure or a refusal would have been good whatever the file
    held, so neither counts. Where kernels are compiled, a pass counts only if the compiler read the file. Some
    of a plan's shards need only have tested one of its files.
    """
    changed = runs[0].kernels.get("changed")
    if not changed:
        return
    failed = store.parts_built(runs, statuses.FAILING)
    tested = failed | store.parts_built(runs, statuses.CLEAN)
    compiled = store.files_compiled(runs, statuses.CLEAN)
    # The simulator refuses much of what a broken kernel does, such as a write of no bytes, as beyond its own limits.
    refused = store.files_compiled(runs, [Status.UNSUPPORTED]) if not failed else set()
    obstacles = {file["file"]: file["obstacle"] for run in runs for file in run.kernels["changed"] if file["obstacle"]}
    has_all_shards = len({run.shard_index for run in runs}) == runs[0].shard_count
    has_done_its_part = not any(run.planned for run in runs) or any(tested & set(file["parts"]) for file in changed)
    for file in changed:
        name = short_name(file["file"])
        was_left_out = file["is_compiled"] and file["file"] not in compiled and failed.isdisjoint(file["parts"])
        if file["file"] in obstacles:
            yield f"{name} was not tested: {obstacles[file['file']]}"
        elif tested.isdisjoint(file["parts"]) and (has_all_shards or not has_done_its_part):
            yield f"{name} was not tested: no vector that passed or failed built it"
        elif was_left_out and has_all_shards:
            yield f"{name} was not tested: the compiler read it for no vector that passed"
        elif file["file"] in refused:
            yield f"a vector that built {name} was unsupported, which the change may have caused"


def _why_empty(runs: Sequence[Run]) -> str:
    if all(run.stopped == Stop.BUDGET for run in runs):
        return "the budget, which planning and opening devices also spend, ended before any vector was judged"
    return Ledger.why_empty


def _gap_in_night(run: Run, counts: Counts, has_company: bool) -> str:
    gap = gap_in(run, counts)
    # Alone it would be "Nothing ran", which the passes of another run must not cover up.
    if not gap and has_company and run.planned and not total(counts, statuses.JUDGED):
        gap = "it judged none of its vectors"
    if gap and run.shard:
        return f"run {run.id}, shard {run.shard_index}/{run.shard_count}: {gap}"
    if gap and has_company:
        return f"run {run.id}: {gap}"
    return gap


def _gaps_of_tag(store: ResultStore, night: Night) -> Iterator[str]:
    if all(run.kind is not RunKind.SWEEP for run in night.runs):
        yield "the tag has only reruns"
    query = "SELECT count(*) FROM pruned_runs WHERE night = ? AND uid NOT IN (SELECT uid FROM runs WHERE NOT is_pruned)"
    (pruned,) = store.db.execute(query, [night.runs[0].night]).fetchone()
    if pruned:
        yield f"{count(pruned, 'run')} of this tag went with `prune`"


def _makes_up_for(store: ResultStore, whole: Run, run: Run, gap: str) -> bool:
    """Returns whether a whole run did what another set out to do. The other's failures still count."""
    if whole is run or (whole.night, whole.shard) != (run.night, run.shard):
        return False
    if supersedes(store, whole, run):
        return True
    if whole.plan_key == run.plan_key:
        # Under a budget a run may have reached little, and so makes up only for one that had a budget too.
        did_as_much = whole.stopped != Stop.BUDGET or bool(run.selection.budget_s)
        if whole.origin == run.origin:
            # A plan does not cover the files that vectors read, which may be why the command was repeated.
            return bool(gap) and did_as_much and whole.id > run.id
        return bool(gap) and did_as_much and not _changed_files(store, [whole, run])
    # The same command again, after an edit or an error that changed the plan.
    is_repeat = whole.id > run.id and asks_the_same(whole, run)
    return is_repeat and (not run.plan_key or whole.place == run.place)


def _missing_shards(runs: Sequence[Run]) -> Iterator[str]:
    plans: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in runs:
        if run.plan_key:
            plans[run.night, run.plan_key].append(run)
    for shards in plans.values():
        first = shards[0]
        absent = set(range(1, first.shard_count + 1)) - {run.shard_index for run in shards}
        if not absent:
            continue
        gap = "missing shard " + one_line(", ".join(f"{index}/{first.shard_count}" for index in sorted(absent)))
        if len(plans) > 1:
            gap += f" of run {first.id}"
        rivals = [run for run in runs if run.scope == first.scope and run.plan_key not in ("", first.plan_key)]
        if rivals:
            gap += f" (run {rivals[0].id} has another plan: {plan_difference(first, rivals[0])})"
        yield gap
