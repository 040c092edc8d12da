"""Tuning: it lists the ways to make one call, and races them on one machine.

The *default* is the call as it was given. The other *candidates* are that call with other values of some fields: those
of --over, or else the usual ones. Each is an ordinary vector, so it is marked, checked, supervised and stored as any
other is, and a stopped run can go on from its results. analysis/race.py decides which of them get more samples.

Under a budget, every call's default is measured first. What is left is shared among the calls, by the time that the
model spends in each. A call's share then goes to a first look at each candidate, to the race's rounds, and to the duel.
"""

import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product
from math import inf, prod
from random import Random
from statistics import median
from typing import NamedTuple, TypeVar

from cclsweep import statuses
from cclsweep.analysis.race import Duel, Race
from cclsweep.cases.derived import Resolved
from cclsweep.cases.op import TUNING_NUMBERS
from cclsweep.cases.registry import current
from cclsweep.errors import SweepError
from cclsweep.importers.spellings import field_named, unknown_field
from cclsweep.machines.machine import Machine
from cclsweep.machines.placement import Placement
from cclsweep.run.families import Families
from cclsweep.run.runner import Runner
from cclsweep.run.stopping import Stopped
from cclsweep.space.values import Values, fingerprint, plain
from cclsweep.statuses import Status, Stop
from cclsweep.store.records import Key, Result
from cclsweep.targets.testbed import Testbed
from cclsweep.worker import timing
from cclsweep.worker.task import Task

Item = TypeVar("Item")
# The fields to vary, each with its values. One that has none takes its usual values.
Over = Mapping[str, Sequence[object]]

SUITE = "tune"
MOST_CANDIDATES = 20_000
_USUAL_VALUES: Over = {
    "topology": ("ring", "line"),
    "num_links": (),  # these follow from the machine
    "api": (),  # and these from the op
    "chunks_per_sync": ("auto", 1, 2, 4, 10, 40, 160),
    "num_workers_per_link": ("auto", 1, 2, 4, 8),
    "num_buffers_per_channel": ("auto", 1, 2, 4),
}
# This many run on one mesh before another is opened, so that a short budget still reaches each mesh.
_CANDIDATES_PER_VISIT = 40

# These shares of a call's time may have gone when the first look at its candidates ends, and when the rounds do.
_END_OF_FIRST_LOOK = 0.6
_END_OF_ROUNDS = 0.85
# Each call is weighed as if it cost this share of the mean more than it does. So one that is cheap, or whose default
# fails, still gets enough time for a look.
_EXTRA_WEIGHT = 0.25


class Candidates(NamedTuple):
    """The ways to make one call."""

    default: Task
    # Those that can run, in the order in which to try them. The default is first, if it can.
    runnable: list[Task]
    # The reasons for which the others cannot, each with its number of candidates.
    left_out: Counter[str]


def read_over(given: Mapping[str, Iterable[object] | str]) -> Over:
    """Returns the fields to vary, each with its values, checked."""
    over: dict[str, Sequence[object]] = {}
    for heading, listed in given.items():
        name = field_named(heading)
        if name is None or name not in current().fields:
            raise SweepError(f"--over: {unknown_field(heading, 'field')}")
        try:
            values = [current().parse(name, item) for item in _items_of(listed)]
        except SweepError as error:
            hint = " Put ; between values that have commas." if "shape" in name or "grid" in name else ""
            raise SweepError(f"--over {name}: {error}.{hint}") from None
        if name in over or not (values or name in _USUAL_VALUES):
            raise SweepError(f"--over must name {name} once, with its values: --over {name}=A,B.")
        over[name] = values
    return over


def _items_of(listed: object) -> Iterable[object]:
    """Returns one value or several as a list. Text is split at semicolons, or else at commas."""
    if isinstance(listed, str):
        separator = ";" if ";" in listed else ","
        return [item for item in listed.split(separator) if item.strip()]
    return listed if isinstance(listed, Iterable) else [listed]


def candidates_for(call: Values, over: Over, testbed: Testbed) -> Candidates:
    """Returns the call itself, and every combination of the values of `over`, or of the usual fields."""
    machine = testbed.machine
    distinct = {_identity(call, machine): call}
    for variation in _variations(call, over, machine):
        distinct.setdefault(_identity(variation, machine), variation)

    runnable = []
    left_out: Counter[str] = Counter()
    for values in distinct.values():
        task = Task.single(values, machine, SUITE)
        mark = task.mark_under(testbed)
        if mark.may_run():
            runnable.append(task)
        else:
            left_out[mark.reason] += 1
    default = Task.single(call, machine, SUITE)
    return Candidates(default, _in_order(runnable, default, machine), left_out)


def _variations(call: Values, over: Over, machine: Machine) -> Iterator[Values]:
    usual = {
        **_USUAL_VALUES,
        "num_links": (*range(1, machine.links_per_cable + 1), "auto"),
        "api": tuple(current().op(call["op"]).calls),
    }
    axes = {name: values or usual[name] for name, values in over.items()} or usual
    if prod(map(len, axes.values())) > MOST_CANDIDATES:
        raise SweepError(f"--over gives more than {MOST_CANDIDATES:,} candidates. Name fewer values.")
    has_every_link_count = "num_links" in axes and not over.get("num_links")
    for combination in product(*axes.values()):
        variation = _changed(call, dict(zip(axes, combination, strict=True)))
        if has_every_link_count and _lets_ttnn_choose_links(variation, machine):
            continue  # another candidate names the count that ttnn would choose
        yield variation


def _changed(call: Values, changes: Values) -> Values:
    """Returns the call with some fields changed. An op that is always one topology gives way to its twin."""
    registry = current()
    values = call | changes
    op = registry.op(values["op"])
    if op.topology and "topology" in changes:
        twin = registry.twin_of(op, values["topology"])
        if twin:
            values |= {"op": twin.name, "topology": None}
    return {name: values[name] for name in registry.fields if values.get(name) not in (None, registry.defaults[name])}


def _lets_ttnn_choose_links(values: Values, machine: Machine) -> bool:
    """Returns whether a call could be given a link count, and is given none."""
    names = Resolved(values, machine)
    return names["num_links"] == "auto" and names["api"] in names["collective"].honours_links


def _identity(values: Values, machine: Machine) -> str:
    """Returns what is equal for all the spellings of one call."""
    names = Resolved(values, machine)
    return fingerprint([plain(names[name]) for name in current().fields])


def _in_order(tasks: list[Task], default: Task, machine: Machine) -> list[Task]:
    """Returns the default, and then the others at random, in visits to one mesh after another.

    A mesh's first visit starts with all its candidates that set no tuning number.
    """
    Random(0).shuffle(tasks)
    mesh_numbers: dict[Placement, int] = {default.placement(machine): 0}
    tuned_so_far: Counter[int] = Counter()
    sort_keys = {}
    for task in tasks:
        mesh = mesh_numbers.setdefault(task.placement(machine), len(mesh_numbers))
        is_tuned = any(name in task.values for name in TUNING_NUMBERS)
        visit = 0
        if is_tuned:
            tuned_so_far[mesh] += 1
            visit = tuned_so_far[mesh] // _CANDIDATES_PER_VISIT
        sort_keys[task.key] = (task.key != default.key, visit, mesh, is_tuned)
    return sorted(tasks, key=lambda task: sort_keys[task.key])


@dataclass
class Tuning:
    """What is known of one call so far. Candidates go by their vector ids."""

    candidates: Candidates
    # How often the model makes the call.
    calls: int
    race: Race[str]
    # Whether the close contenders have had all their samples.
    is_narrowed: bool = False
    # By the candidate that met the default.
    duels: dict[str, Duel] = field(default_factory=dict)

    @property
    def default(self) -> str:
        return self.candidates.default.vector.id

    @property
    def leader(self) -> str | None:
        ranking = self.race.ranking()
        return ranking[0] if ranking else None

    @property
    def duel(self) -> Duel | None:
        """The duel of the present leader, if the default still counts."""
        leader = self.leader
        if leader is None or self.default not in self.race.samples:
            return None
        return self.duels.get(leader)

    @property
    def untried(self) -> int:
        """The number of runnable candidates that have not been measured."""
        tried = self.race.samples.keys() | self.race.out
        return sum(task.vector.id not in tried for task in self.candidates.runnable)

    def median_ns(self, candidate: str) -> float | None:
        return median(self.race.samples[candidate]) if candidate in self.race.samples else None


class _OutOfTime(Exception):
    """One stage of one call has used its share of the budget."""


class Tuner:
    """Measures candidates through the runner, so they may hang and crash. It raises Stopped to end early."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        # Each candidate's latest result, which has all its samples.
        self.results = {result.vector_id: result for result in runner.store.results([runner.run])}
        self._families = Families(self.results.values())
        self._tasks: dict[str, Task] = {}
        self._tunings: list[Tuning] = []
        self._stage_ends = inf

    def add(self, candidates: Candidates, calls: int) -> Tuning:
        """Returns the tuning of a call, with whatever an earlier run has measured of it."""
        race: Race[str] = Race(lambda candidate, count: self._measure(tuning, candidate, count))
        tuning = Tuning(candidates, calls, race)
        for task in candidates.runnable:
            candidate = task.vector.id
            self._tasks[candidate] = task
            result = self.results.get(candidate)
            if result is None:
                continue
            if result.perf and self._can_be_ranked(tuning, result):
                race.samples[candidate] = list(result.perf["samples_ns"])
            else:
                race.drop(candidate)
        self._tunings.append(tuning)
        return tuning

    def tune(self, tunings: Sequence[Tuning]) -> None:
        """Tunes every call, the costliest first. Time that one leaves unused goes to the rest."""
        for tuning in self._by_mesh(tunings, lambda tuning: tuning.candidates.default):
            if tuning.default in self._tasks:
                tuning.race.enter(tuning.default)

        waiting = sorted(zip(_weights_of(tunings), tunings, strict=True), key=lambda pair: -pair[0])
        while waiting:
            total_weight = sum(weight for weight, _ in waiting)
            weight, tuning = waiting.pop(0)
            self._tune_one(tuning, share=weight / total_weight)
        for tuning in tunings:
            self._duel(tuning)  # its leader may have failed since, as a candidate of another call

    def finish(self) -> None:
        """Closes the devices. A failure that this brings to light puts its candidate out."""
        for result in self._runner.wind_down():
            self._record(result)

    def _tune_one(self, tuning: Tuning, share: float) -> None:
        """Tunes one call, in a share of the time that is left."""
        start = time.monotonic()
        budget_ends = self._runner.stopper.budget_ends
        seconds = inf if budget_ends is None else share * (budget_ends - start)

        self._stage_ends = start + _END_OF_FIRST_LOOK * seconds
        with suppress(_OutOfTime):
            for task in self._likely_hangs_last(tuning.candidates.runnable):
                tuning.race.enter(task.vector.id)
        self._families.forget_waiting()

        if self._runner.testbed.target.ranks_times:
            self._stage_ends = start + _END_OF_ROUNDS * seconds
            with suppress(_OutOfTime):
                tuning.race.narrow(lambda leaders: self._by_mesh(leaders, self._tasks.__getitem__))
                tuning.is_narrowed = True

        self._stage_ends = inf
        self._duel(tuning)

    def _duel(self, tuning: Tuning) -> None:
        """Sets the leader against the default. If the leader fails in that, the next one takes its place."""
        if not self._runner.testbed.target.ranks_times:
            return
        while tuning.default in tuning.race.samples and not tuning.duel:
            leader = tuning.race.ranking()[0]
            if leader == tuning.default:
                return
            duel = tuning.race.duel(tuning.default, leader)
            if duel:
                tuning.duels[leader] = duel

    def _likely_hangs_last(self, tasks: Iterable[Task]) -> Iterator[Task]:
        machine = self._runner.testbed.machine

        def fetch(key: Key) -> list[Task]:
            _, _, candidate = key
            return [self._tasks[candidate]]

        return self._families.ordered(tasks, lambda task: task.params(machine), fetch)

    def _by_mesh(self, items: Iterable[Item], task_of: Callable[[Item], Task]) -> Iterator[Item]:
        """Yields items so that those which can share a worker are together."""
        groups: dict[Hashable, list[Item]] = {}
        for item in items:
            groups.setdefault(self._runner.group_of(task_of(item)), []).append(item)
        for group in groups.values():
            yield from group

    def _measure(self, tuning: Tuning, candidate: str, count: int) -> list[float] | None:
        """Returns fresh samples. Every visit checks the data, and one failure puts a candidate out for good."""
        self._runner.stopper.between_vectors()
        if time.monotonic() > self._stage_ends:
            raise _OutOfTime
        earlier = self.results.get(candidate)
        if earlier and not earlier.perf:
            return None  # another call of the suite has it too, and saw it fail

        result = self._runner.trial(replace(self._tasks[candidate], samples=count), rerun=True)
        if result.status is Status.NOT_RUN:
            raise Stopped(result.message or Stop.BROKEN_MACHINE)
        fresh = result.perf["samples_ns"] if result.perf else []
        if result.perf and earlier and earlier.perf:
            pooled = [*earlier.perf["samples_ns"], *fresh]
            result.perf |= timing.summary(result.perf["timed_by"], earlier.perf["cold_ns"], pooled)
        self._record(result)
        return fresh if self._can_be_ranked(tuning, result) else None

    def _can_be_ranked(self, tuning: Tuning, result: Result) -> bool:
        """Returns whether a candidate is right, and was timed as the others were."""
        if result.status not in statuses.CLEAN or not result.perf:
            return False
        first_entered = next(iter(tuning.race.samples), None)
        theirs = self.results[first_entered].perf if first_entered else None
        return not theirs or theirs["timed_by"] == result.perf["timed_by"]

    def _record(self, result: Result) -> None:
        """Stores a result. A failure puts its candidate out of every call's race."""
        self.results[result.vector_id] = result
        self._families.learn(result)
        if result.status not in statuses.CLEAN:
            for tuning in self._tunings:
                if result.vector_id in tuning.race.samples:
                    tuning.race.drop(result.vector_id)
        self._runner.record(result)


def _weights_of(tunings: Sequence[Tuning]) -> list[float]:
    """Returns each call's claim on the budget, which follows the time that the model spends in its default."""
    costs = [tuning.calls * (tuning.median_ns(tuning.default) or 0) for tuning in tunings]
    mean_cost = (sum(costs) or 1) / len(costs)
    return [cost + _EXTRA_WEIGHT * mean_cost for cost in costs]
