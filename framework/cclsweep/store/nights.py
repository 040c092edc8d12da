"""Nights: which runs are judged together, and in what order. No clock plays a part.

A night is a tag: every run that was given it, whatever the command, the shard or the host. A run with no tag is a
night by itself, with the other shards of its plan.

Nights are ordered by `sequence`, which grows with each run, resume and merge in this file.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from cclsweep.errors import NothingToRun, SweepError, unknown
from cclsweep.store.records import Run, RunKind, SuiteCounts, invalid_reasons, night_of_tag
from cclsweep.store.results import ResultStore

_MOST_NUMBERS_IN_LABEL = 8
_OF_ONE_CALL = (RunKind.TRY, RunKind.SHRINK, RunKind.TUNE)


@dataclass(frozen=True)
class Night:
    """The runs that are judged together. A report on a single run treats that as a night of its own."""

    runs: Sequence[Run]
    tag: str | None = None

    @classmethod
    def of(cls, runs: Sequence[Run]) -> "Night":
        """Returns some runs as a night, under their tag if they all have the same."""
        tags = {run.tag for run in runs}
        return cls(runs, tags.pop() if len(tags) == 1 else None)

    @property
    def number(self) -> int | None:
        """The number of its last run, or None if it has no run."""
        return self.runs[-1].id if self.runs else None

    @property
    def label(self) -> str:
        """Its name in a sentence, such as "run 4" or "tag monday (runs 4, 5)"."""
        numbers = [str(run.id) for run in self.runs]
        if len(numbers) > _MOST_NUMBERS_IN_LABEL:
            numbers = [*numbers[: _MOST_NUMBERS_IN_LABEL - 2], "...", numbers[-1]]
        if not numbers:
            runs = "no runs"
        elif len(numbers) == 1:
            runs = f"run {numbers[0]}"
        else:
            runs = f"runs {', '.join(numbers)}"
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
        """For people to read. Nothing is decided by it."""
        return min((run.started for run in self.runs), default=0)

    @property
    def sequence(self) -> int:
        """Its place among the nights. A rerun does not move it."""
        sweeps = [run for run in self.runs if run.kind is RunKind.SWEEP]
        return max((run.sequence for run in sweeps or self.runs), default=0)

    def is_after(self, other: "Night") -> bool:
        """Returns whether it began or ended after another night. A late shard of that one cannot undo the first."""
        began_later = self.sequence > 0 and self.runs[0].id > other.runs[0].id
        return began_later or self.sequence > other.sequence

    @property
    def places(self) -> set[tuple[str, str]]:
        """The targets and machines that it ran on, in pairs."""
        return {run.place for run in self.runs if run.target}

    @cached_property
    def suites(self) -> list[SuiteCounts]:
        """The counts of each suite. The shards of one plan declare the same, so that counts once."""
        found: dict[tuple[str, str, str], SuiteCounts] = {}
        for run in self.runs:
            for suite in run.suites:
                key = (run.plan_key, suite["module"], suite["suite"])
                by_other_shards = found[key]["planned"] if key in found else 0
                found[key] = {**suite, "planned": suite["planned"] + by_other_shards}
        return list(found.values())

    @property
    def invalid_reasons(self) -> dict[str, int]:
        return invalid_reasons(self.suites)

    @property
    def quarantined(self) -> int:
        return sum(suite["quarantined"] for suite in self.suites)

    @property
    def is_estimated(self) -> bool:
        """Whether a suite was only drawn from, so that the counts of what did not run are estimates."""
        return any(suite["estimated"] for suite in self.suites)

    def run(self, number: int) -> Run:
        """Returns the run of this night that has a number."""
        return next(run for run in self.runs if run.id == number)


def _listed(words: Iterable[str]) -> str:
    return ", ".join(sorted(set(words) - {""}))


def are_other_shards(some: Sequence[Run], others: Sequence[Run]) -> bool:
    """Returns whether two groups of runs are shards of one plan, with no shard in both."""
    runs = [*some, *others]
    is_one_plan = len({run.plan_key for run in runs}) == 1
    return is_one_plan and len({run.shard_index for run in runs}) == len(runs)


class History:
    """The runs of one store, as they stood when it was made, grouped into nights."""

    def __init__(self, store: ResultStore) -> None:
        every_run = store.runs(with_pruned=True)
        self.runs = [run for run in every_run if not run.is_pruned]
        self.pruned = [run for run in every_run if run.is_pruned]
        self._path = store.path
        self.by_night: dict[str, list[Run]] = defaultdict(list)
        for run in self.runs:
            self.by_night[run.night].append(run)

    @cached_property
    def nights(self) -> list[Night]:
        """The nights, oldest first. Reruns, tries, shrinking and fuzzing make none."""
        swept = [runs for runs in self.by_night.values() if any(run.kind is RunKind.SWEEP for run in runs)]
        return sorted(map(Night.of, swept), key=lambda night: night.sequence)

    @cached_property
    def pruned_nights(self) -> list[Night]:
        """What is left of the nights that were pruned, oldest first."""
        by_night = defaultdict(list)
        for run in self.pruned:
            by_night[run.night].append(run)
        return sorted(map(Night.of, by_night.values()), key=lambda night: night.sequence)

    def night_of(self, run: Run) -> Night:
        """Returns the night that a run is part of."""
        return Night.of(self.by_night[run.night])

    def to_judge(self, name: str | None = None, tag: str | None = None) -> Night:
        """Returns what a report is about: a tag, a pinned night, a run with its other shards, or the latest night."""
        if tag is not None:
            return self._tagged(name, tag)
        if name is None or name == "latest":
            return self._latest_night()
        run = self.run(name)
        if run.pin == name:
            return self.night_of(run)
        if not run.shard:
            return Night([run])
        return Night([other for other in self.by_night[run.night] if other.shard and other.plan_key == run.plan_key])

    def to_list(self, name: str | None = None, tag: str | None = None) -> Night:
        """Returns whose results to list: a tag, a pinned night, a run, or what the latest command ran or merged.

        A shard that a merge has joined stands for all its plan.
        """
        if tag is not None:
            return self._tagged(name, tag)
        if name is None or name == "latest":
            return self._latest_results()
        run = self.run(name)
        if run.pin == name:
            return self.night_of(run)
        if not run.shard:
            return Night([run])
        return Night([other for other in self.runs if (other.sequence, other.plan_key) == (run.sequence, run.plan_key)])

    def run(self, name: str) -> Run:
        """Returns the run that has a number or a pin."""
        runs = self._any_runs()
        by_name = {run.pin: run for run in runs if run.pin}
        # The newest first, since an error lists the first few names.
        by_name |= {str(run.id): run for run in reversed(runs)}
        if name not in by_name:
            raise SweepError(unknown("run", name, by_name))
        return by_name[name]

    def night_to_join(self, shards: Sequence[Run]) -> str | None:
        """Returns the night for some untagged shards: the latest of their plan, if it has none of their numbers."""
        own = {run.uid for run in shards}
        for night in reversed(self.nights):
            if any(run.plan_key == shards[0].plan_key and run.uid not in own for run in night.runs):
                return night.runs[0].night if are_other_shards(shards, night.runs) else None
        return None

    def _latest_night(self) -> Night:
        if not self.nights:
            return self._latest_results()
        # One merge can bring several nights at once, and none of them may hide another.
        latest = self.nights[-1].sequence
        runs = [run for night in self.nights if night.sequence == latest for run in night.runs]
        return Night.of(sorted(runs, key=lambda run: run.id))

    def _latest_results(self) -> Night:
        """Returns the latest runs that have many results. A single case is the latest only if nothing else is."""
        started = [run for run in self._any_runs() if run.suites or run.kind is not RunKind.SWEEP]
        with_many_results = [run for run in started if run.kind not in _OF_ONE_CALL]
        runs = with_many_results or started or self.runs
        latest = max(run.sequence for run in runs)
        return Night([run for run in runs if run.sequence == latest])

    def _tagged(self, name: str | None, tag: str) -> Night:
        if name is not None:
            raise SweepError(f"run {name} and --tag cannot be used together. Keep one.")
        return Night(self.by_night.get(night_of_tag(tag), []), tag)

    def _any_runs(self) -> list[Run]:
        if not self.runs:
            raise NothingToRun(f"there are no runs in {self._path} yet. Start one with `sweep run --suite smoke`.")
        return self.runs
