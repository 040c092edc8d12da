"""A tuner races the candidates of each call on one machine, and stores each candidate as an ordinary result.

This module lists the ways to make one call, which `tune` then ranks.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod
from random import Random
from statistics import median
from typing import NamedTuple, TypeVar

from cclsweep import statuses
from cclsweep.analysis.race import Duel, Race
from cclsweep.cases.derived import Resolved
from cclsweep.cases.op import APIS, TUNING_NUMBERS
from cclsweep.cases.registry import current
from cclsweep.errors import SweepError
from cclsweep.importers.spellings import field_named, unknown_field
from cclsweep.machines.machine import Machine
from cclsweep.run.families import Families
from cclsweep.run.runner import Runner
from cclsweep.run.stopping import Stopped
from cclsweep.space.values import Values, fingerprint, plain
from cclsweep.statuses import Status, Stop
from cclsweep.store.records import Result
from cclsweep.targets.testbed import Testbed
from cclsweep.worker import timing
from cclsweep.worker.task import Task

SUITE = "tune"
MOST_CANDIDATES = 20_000
# The values of each field that is tuned by default. The link counts follow from the machine.
_USUAL: dict[str, Sequence[object]] = {
    "topology": ("ring", "line"),
    "num_links": (),
    "api": APIS,
    **dict(zip(TUNING_NUMBERS, (("auto", 1, 2, 4, 10, 40, 160), ("auto", 1, 2, 4, 8), ("auto", 1, 2, 4)), strict=True)),
}
# This many run on one mesh before another is opened, so that a short budget still reaches each mesh.
_STAY = 40

Over = Mapping[str, Sequence[object]]


class Candidates(NamedTuple):
    """These are the ways to make one call."""

    default: Task
    # These can run, in the order in which to try them. The default is first, if it can.
    runnable: list[Task]
    # These are the reasons for which the others cannot, each with its number of candidates.
    left_out: Counter[str]


def read_over(given: Mapping[str, Iterable[object] | str]) -> Over:
    """Returns the fields to vary, each with its values. Text is split at semicolons, or else at commas."""
    over: dict[str, Sequence[object]] = {}
    for heading, listed in given.items():
        name = field_named(heading)
        if name is None or name not in current().fields:
            raise SweepError(f"--over: {unknown_field(heading, 'field')}")
        if isinstance(listed, str):
            listed = [each for each in listed.split(";" if ";" in listed else ",") if each.strip()]
        try:
            values = [current().parse(name, each) for each in (listed if isinstance(listed, Iterable) else [listed])]
        except SweepError as error:
            hint = " Put ; between values that have commas." if "shape" in name or "grid" in name else ""
            raise SweepError(f"--over {name}: {error}.{hint}") from None
        if name in over or not (values or name in _USUAL):
            raise SweepError(f"--over must name {name} once, with its values: --over {name}=A,B.")
        over[name] = values
    return over


def candidates_for(call: Values, over: Over, settings: Testbed) -> Candidates:
    """Returns the call itself, and every combination of the values of `over`, or of the usual fields."""
    machine = settings.machine
    usual = _USUAL | {"num_links": (*range(1, machine.links_per_cable + 1), "auto")}
    axes = {name: values or usual[name] for name, values in over.items()} or usual
    if prod(map(len, axes.values())) > MOST_CANDIDATES:
        raise SweepError(f"--over gives more than {MOST_CANDIDATES:,} candidates. Name fewer values.")
    default = Task.single(call, machine, SUITE)
    distinct: dict[str, Values] = {}
    has_every_count = "num_links" in axes and not over.get("num_links")
    for values in (call, *(_varied(call, dict(zip(axes, each, strict=True))) for each in product(*axes.values()))):
        if values is call or not (has_every_count and _repeats_a_count(values, machine)):
            distinct.setdefault(_essence(values, machine), values)
    runnable, left_out = [], Counter[str]()
    for task in (Task.single(values, machine, SUITE) for values in distinct.values()):
        if not (mark := task.mark_under(settings)).may_run():
            left_out[mark.reason] += 1
        else:
            runnable.append(task)
    return Candidates(default, _in_order(runnable, default, machine), left_out)


def _varied(call: Values, changes: Values) -> Values:
    """Returns the call with some fields changed. An op that is always one topology gives way to its twin."""
    registry, values = current(), call | changes
    op = registry.op(values["op"])
    if op.topology and "topology" in changes:
        twins = (each for each in registry.ops.values() if (each.calls, each.reference) == (op.calls, op.reference))
        if twin := next((each for each in twins if each.topology == values["topology"]), None):
            values |= {"op": twin.name, "topology": None}
    return {name: values[name] for name in registry.fields if values.get(name) not in (None, registry.defaults[name])}


def _repeats_a_count(values: Values, machine: Machine) -> bool:
    """Returns whether a candidate leaves ttnn to choose a link count, which another candidate names."""
    known = Resolved(values, machine)
    return known["num_links"] == "auto" and known["api"] in known["collective"].honours_links


def _essence(values: Values, machine: Machine) -> str:
    known = Resolved(values, machine)
    return fingerprint([plain(known[name]) for name in current().fields])


def _in_order(tasks: list[Task], default: Task, machine: Machine) -> list[Task]:
    """Returns the default, then those with no tuning number, and then the rest at random, a mesh at a time."""
    Random(0).shuffle(tasks)
    meshes = {
        each: number for number, each in enumerate(dict.fromkeys(t.placement(machine) for t in [default, *tasks]))
    }
    seen, keys = Counter[int](), {}
    for task in tasks:
        mesh, is_tuned = meshes[task.placement(machine)], any(name in task.values for name in TUNING_NUMBERS)
        seen[mesh] += is_tuned
        keys[task.key] = (task.key != default.key, is_tuned and seen[mesh] // _STAY, mesh, is_tuned)
    return sorted(tasks, key=lambda task: keys[task.key])


Item = TypeVar("Item")

# These shares of a call's time may have gone when the first look at its candidates ends, and when the rounds do.
_FIRST_LOOK, _ROUNDS = 0.6, 0.85


@dataclass
class Tuning:
    """A tuning is what is known of one call so far. Candidates go by their vector ids."""

    candidates: Candidates
    # This is how often the model makes the call.
    calls: int
    race: Race[str]
    # Whether the close contenders have had all their samples.
    is_narrowed: bool = False
    # These are by the candidate that was set against the default.
    duels: dict[str, Duel] = field(default_factory=dict)

    @property
    def leader(self) -> str | None:
        return next(iter(self.race.ranking()), None)

    @property
    def duel(self) -> Duel | None:
        """This is the duel of the present leader, if the default still counts."""
        return self.duels.get(self.leader or "") if self.default in self.race.samples else None

    @property
    def default(self) -> str:
        return self.candidates.default.vector.id

    def median_ns(self, candidate: str) -> float | None:
        return median(self.race.samples[candidate]) if candidate in self.race.samples else None

    @property
    def untried(self) -> int:
        tried = self.race.samples.keys() | self.race.out
        return sum(task.vector.id not in tried for task in self.candidates.runnable)


class Tuner:
    """A tuner measures candidates under the supervisor, so they may hang and crash. It raises Stopped to end early."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self._stopper = runner, runner.stopper
        self.results = {result.vector_id: result for result in runner.store.results([runner.run])}
        self._families = Families(self.results.values())
        self._tasks: dict[str, Task] = {}
        self._tunings: list[Tuning] = []
        self._ends: float | None = None

    def add(self, candidates: Candidates, calls: int) -> Tuning:
        """Returns the tuning of a call, with whatever an earlier run has measured of it."""
        tuning = Tuning(candidates, calls, Race(lambda candidate, count: self._measure(tuning, candidate, count)))
        for task in candidates.runnable:
            self._tasks[task.vector.id] = task
            if result := self.results.get(task.vector.id):
                if result.perf and self._counts(tuning, result):
                    tuning.race.samples[task.vector.id] = list(result.perf["samples_ns"])
                else:
                    tuning.race.out.add(task.vector.id)
        self._tunings.append(tuning)
        return tuning

    def tune(self, tunings: Sequence[Tuning]) -> None:
        """Tunes every call. The budget is shared by the time that the model spends in each, the costliest first."""
        for tuning in self._by_mesh(tunings, lambda each: each.candidates.default):
            if tuning.default in self._tasks:
                tuning.race.enter(tuning.default)
        costs = [each.calls * (each.median_ns(each.default) or 0) for each in tunings]
        # A call that is cheap, or whose default fails, still gets enough for a look.
        weights = [cost + (sum(costs) or 1) / len(costs) / 4 for cost in costs]
        order = sorted(range(len(tunings)), key=lambda number: -weights[number])
        for place, number in enumerate(order):
            self._tune_one(tunings[number], weights[number] / sum(weights[each] for each in order[place:]))
        for tuning in tunings:
            self._duel(tuning)  # its leader may have failed since, as a candidate of another call

    def finish(self) -> None:
        """Closes the devices. A failure that this brings to light puts its candidate out."""
        for result in self._runner.wind_down():
            self._keep(result)

    def _tune_one(self, tuning: Tuning, share: float) -> None:
        start, race, machine = time.monotonic(), tuning.race, self._runner.testbed.machine
        seconds = None if self._stopper.budget_ends is None else share * (self._stopper.budget_ends - start)
        tasks = self._families.ordered(
            tuning.candidates.runnable, lambda task: task.params(machine), lambda key: [self._tasks[key[2]]]
        )
        self._ends = seconds and start + _FIRST_LOOK * seconds
        with suppress(_OutOfTime):
            for task in tasks:
                race.enter(task.vector.id)
        self._families.forget_waiting()
        if self._runner.testbed.target.ranks_times:
            self._ends = seconds and start + _ROUNDS * seconds
            with suppress(_OutOfTime):
                race.narrow(lambda some: self._by_mesh(some, self._tasks.__getitem__))
                tuning.is_narrowed = True
        self._ends = None
        self._duel(tuning)

    def _duel(self, tuning: Tuning) -> None:
        while self._runner.testbed.target.ranks_times and tuning.default in tuning.race.samples and not tuning.duel:
            if (leader := tuning.race.ranking()[0]) == tuning.default:
                break
            if duel := tuning.race.duel(tuning.default, leader):
                tuning.duels[leader] = duel

    def _by_mesh(self, items: Sequence[Item], task_of: Callable[[Item], Task]) -> list[Item]:
        groups = [self._runner.group_of(task_of(item)) for item in items]
        return [items[at] for at in sorted(range(len(items)), key=lambda at: groups.index(groups[at]))]

    def _measure(self, tuning: Tuning, candidate: str, count: int) -> list[float] | None:
        """Returns fresh samples. Every visit checks the data, and one failure puts a candidate out for good."""
        self._stopper.between_vectors()
        if self._ends is not None and time.monotonic() > self._ends:
            raise _OutOfTime
        before = self.results.get(candidate)
        if before and not before.perf:
            return None  # another call of the suite has it too, and saw it fail
        result = self._runner.trial(replace(self._tasks[candidate], samples=count), rerun=True)
        if result.status is Status.NOT_RUN:
            raise Stopped(result.message or Stop.BROKEN_MACHINE)
        fresh: list[float] | None = result.perf["samples_ns"] if result.perf else None
        if result.perf and fresh and before and before.perf:
            pooled = [*before.perf["samples_ns"], *fresh]
            result.perf |= timing.summary(result.perf["timed_by"], before.perf["cold_ns"], pooled)
        self._keep(result)
        return fresh if fresh and self._counts(tuning, result) else None

    def _counts(self, tuning: Tuning, result: Result) -> bool:
        """Returns whether a candidate is right, and was timed as the others were."""
        if result.status not in statuses.CLEAN or not result.perf:
            return False
        others = (self.results[other].perf for other in tuning.race.samples)
        return (next(others, None) or result.perf)["timed_by"] == result.perf["timed_by"]

    def _keep(self, result: Result) -> None:
        self.results[result.vector_id] = result
        self._families.learn(result)
        for tuning in self._tunings if result.status not in statuses.CLEAN else ():
            if result.vector_id in tuning.race.samples:
                tuning.race.drop(result.vector_id)
        self._runner.record(result)


class _OutOfTime(Exception):
    """One stage of one call has used its share of the budget."""
