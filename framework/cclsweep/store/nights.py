"""A night is the runs that are judged together. This module finds them, by name and in order, with no clock."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from cclsweep.errors import NothingToRun, SweepError, unknown
from cclsweep.store.records import Run, RunKind, SuiteCounts, invalid_reasons, night_of_tag
from cclsweep.store.results import ResultStore

# With no tag, nothing else tells another host's run of last night from its run of tonight.
_UNTAGGED_WITHIN_SECONDS = 20 * 3600


@dataclass(frozen=True)
class Night:
    """A night is everything under one tag. Without a tag it is one run, with its other shards and what was merged in.

    A report can also be asked for a single run, which is then treated as a night of its own.
    """

    runs: Sequence[Run]
    tag: str | None = None

    @property
    def number(self) -> int | None:
        """This is the number of its last run, or None if it has no run."""
        return self.runs[-1].id if self.runs else None

    @property
    def label(self) -> str:
        """This is its name in a sentence, such as "run 4" or "tag monday (runs 4, 5)"."""
        numbers = [str(run.id) for run in self.runs]
        listed = ", ".join(numbers if len(numbers) <= 8 else [*numbers[:6], "...", numbers[-1]])
        runs = f"run{'s' * (len(numbers) > 1)} {listed}" if numbers else "no runs"
        return f"tag {self.tag} ({runs})" if self.tag else runs

    @property
    def target(self) -> str:
        return _listed(run.target for run in self.runs) or "no target"

    @property
    def machine(self) -> str:
        return _listed(run.machine for run in self.runs)

    @property
    def host(self) -> str:
        return _listed(run.host for run in self.runs)

    @property
    def ttnn(self) -> str:
        return _listed(run.ttnn for run in self.runs) or "unknown"

    @property
    def toolchain(self) -> str:
        return _listed(run.toolchain for run in self.runs)

    @property
    def software(self) -> str:
        """What it tested, and with what: `ttnn 0.81.1, SFPI 7.89.0`."""
        return ", ".join(filter(None, [f"ttnn {self.ttnn}", self.toolchain]))

    @property
    def pin(self) -> str:
        return _listed(run.pin or "" for run in self.runs)

    @property
    def started(self) -> float:
        """This is for people to read. Nothing is decided by it."""
        return min((run.started for run in self.runs), default=0)

    @property
    def sequence(self) -> int:
        """This is its place among the nights. A rerun does not move it."""
        sweeps = [run for run in self.runs if run.kind is RunKind.SWEEP]
        return max((run.sequence for run in sweeps or self.runs), default=0)

    @property
    def places(self) -> set[tuple[str, str]]:
        """These are the targets and machines that it ran on, in pairs."""
        return {(run.target, run.machine) for run in self.runs if run.target}

    @cached_property
    def suites(self) -> list[SuiteCounts]:
        """These are the counts of each suite. The shards of one plan declare the same, so that counts once."""
        found: dict[tuple[str, str, str], SuiteCounts] = {}
        for run in self.runs:
            for suite in run.suites:
                key = (run.plan_key, suite["module"], suite["suite"])
                found[key] = {**suite, "planned": suite["planned"] + (found[key]["planned"] if key in found else 0)}
        return list(found.values())

    @property
    def invalid_reasons(self) -> dict[str, int]:
        return invalid_reasons(self.suites)

    @property
    def quarantined(self) -> int:
        return sum(suite["quarantined"] for suite in self.suites)

    @property
    def is_estimated(self) -> bool:
        """This is whether a suite was only drawn from, so that the counts of what did not run are estimates."""
        return any(suite.get("estimated") for suite in self.suites)

    def run(self, number: int) -> Run:
        """Returns the run of this night that has a number."""
        return next(run for run in self.runs if run.id == number)


def _listed(words: Iterable[str]) -> str:
    return ", ".join(sorted(set(words) - {""}))


def _night(runs: Sequence[Run]) -> Night:
    """Returns some runs as a night, less any shard that format 1 copied, as it stands, into another of them."""
    copied = {(part["uid"], part["finished"]) for run in runs for part in run.parts.values()}
    tags = {run.tag for run in runs}
    own = [run for run in runs if run.pin or (run.uid, run.finished) not in copied]
    return Night(own, tags.pop() if len(tags) == 1 else None)


def can_join(arriving: Sequence[Run], present: Sequence[Run]) -> bool:
    """Returns whether some untagged runs can be one night with others: none repeats one, or is another night's."""
    for run in arriving:
        for other in (other for other in present if other.scope == run.scope and other.uid != run.uid):
            is_sibling = other.plan_key == run.plan_key and not other.shard_indices & run.shard_indices
            is_elsewhere = other.origin != run.origin and not (other.shard or run.shard)
            if not (is_sibling or is_elsewhere) or abs(other.started - run.started) >= _UNTAGGED_WITHIN_SECONDS:
                return False
    return True


class History:
    """A history is the runs of one store, as they stood when it was made, grouped into nights."""

    def __init__(self, store: ResultStore) -> None:
        self.runs, self._path = store.runs(), store.path
        self.by_night: dict[str, list[Run]] = defaultdict(list)
        for run in self.runs:
            self.by_night[run.night].append(run)

    @cached_property
    def nights(self) -> list[Night]:
        """These are the nights, oldest first. Reruns, tries, shrinking and fuzzing make none."""
        swept = (runs for runs in self.by_night.values() if any(run.kind is RunKind.SWEEP for run in runs))
        return sorted(map(_night, swept), key=lambda night: night.sequence)

    def night_of(self, run: Run) -> Night:
        """Returns the night that a run is part of."""
        return _night(self.by_night[run.night])

    def to_judge(self, name: str | None = None, tag: str | None = None) -> Night:
        """Returns what a report is about: a tag, a pinned night, a run with its other shards, or the latest night."""
        if tag is not None:
            return self._tagged(name, tag)
        if name not in (None, "latest"):
            run = self.run(str(name))
            shards = [other for other in self.night_of(run).runs if other.shard and other.plan_key == run.plan_key]
            return self.night_of(run) if run.pin == name else Night(shards if run in shards else [run])
        if not self.nights:
            return self.to_list()
        # One merge can bring several nights at once, and none of them may hide another.
        latest = [night for night in self.nights if night.sequence == self.nights[-1].sequence]
        return _night(sorted((run for night in latest for run in night.runs), key=lambda run: run.id))

    def to_list(self, name: str | None = None, tag: str | None = None) -> Night:
        """Returns whose results to list: a tag, a pinned night, a run, or what the latest command ran or merged.

        A shard that a merge has joined stands for all its plan. A single case is the latest only if nothing else is.
        """
        if tag is not None:
            return self._tagged(name, tag)
        if name not in (None, "latest"):
            run = self.run(str(name))
            joined = [other for other in self.runs if (other.sequence, other.plan_key) == (run.sequence, run.plan_key)]
            return self.night_of(run) if run.pin == name else Night(joined if run.shard else [run])
        of_one_call = (RunKind.TRY, RunKind.SHRINK, RunKind.TUNE)
        many = [run for run in self._any_runs() if run.kind not in of_one_call] or self.runs
        latest = max(run.sequence for run in many)
        return Night([run for run in many if run.sequence == latest])

    def run(self, name: str) -> Run:
        """Returns the run that has a number or a pin."""
        runs = self._any_runs()
        by_name = {run.pin: run for run in runs if run.pin} | {str(run.id): run for run in reversed(runs)}
        if name not in by_name:
            raise SweepError(unknown("run", name, by_name))
        return by_name[name]

    def night_to_join(self, arriving: Sequence[Run], *, or_the_latest: bool = False) -> str | None:
        """Returns the untagged night that has the other shards of some runs, if it has room for them."""
        untagged = [night for night in self.nights if not night.tag]
        plans = {run.plan_key for run in arriving if run.shard}
        alike = [night for night in untagged if any(run.plan_key in plans for run in night.runs)]
        latest = [night for night in self.nights[-1:] if or_the_latest and not night.tag]
        return next((night.runs[0].night for night in alike[-1:] or latest if can_join(arriving, night.runs)), None)

    def _tagged(self, name: str | None, tag: str) -> Night:
        if name is not None:
            raise SweepError(f"run {name} and --tag cannot be used together. Keep one.")
        return Night(_night(self.by_night.get(night_of_tag(tag), [])).runs, tag)

    def _any_runs(self) -> list[Run]:
        if not self.runs:
            raise NothingToRun(f"there are no runs in {self._path} yet. Start one with `sweep run --suite smoke`.")
        return self.runs
