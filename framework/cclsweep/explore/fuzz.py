"""Fuzzing: it runs random cases, shrinks each new kind of failure, and saves that as an ordinary vector.

Each field of a case is drawn from the Hypothesis strategy that its op, or else the field, declares. A strategy may read
other fields, which are drawn first, so that most cases are valid as drawn. The others are dropped.

Hypothesis only turns bytes into cases, through `fuzz_one_input`, its entry point for outside fuzzers. The bytes come
from the seed, and so nothing else decides the cases. Hypothesis's own generator would not do: it also draws on the
numbers in every loaded source file. Reading those takes seconds, and a seed would give other cases after any edit.
"""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from random import Random
from types import SimpleNamespace

from hypothesis import Verbosity, given, settings
from hypothesis import strategies as st

from cclsweep.cases.common_fields import COMMON, bounded
from cclsweep.cases.derived import Resolved, namespace, values_of
from cclsweep.cases.field import Callback
from cclsweep.cases.op import Op, scaled
from cclsweep.cases.registry import current
from cclsweep.errors import NothingToRun, SweepError
from cclsweep.explore.shrink import Shrinker, grace_after_budget
from cclsweep.explore.simpler import neighbour, refitted
from cclsweep.loading.generation import Expander
from cclsweep.loading.modules import Module
from cclsweep.machines.machine import Machine
from cclsweep.marks.collective import mark_of
from cclsweep.run.runner import Runner
from cclsweep.space.expansion import Space
from cclsweep.space.formula import Value, located
from cclsweep.space.rules import Rule, Stage, may_hang
from cclsweep.space.values import Values, vector_id
from cclsweep.statuses import Status
from cclsweep.store.records import Result
from cclsweep.store.vectors import COLLECTIVE, VectorStore
from cclsweep.store.writer import Declared
from cclsweep.worker.task import Task

SUITE = "fuzz"
# Cases are drawn in batches, which double, so that a short budget is not spent on drawing.
_FIRST_BATCH = 50
_LARGEST_BATCH = 400
_BUDGET_SHARE_OF_ONE_SHRINK = 0.2
# Far more than a case of a shipped op takes. A case that needs more than there are is dropped.
_BYTES_PER_CASE = 4096
# A strategy that reads one of these derived names needs these fields to have been drawn.
_DERIVED_FROM = {"rank": ("shape",), "num_devices": ("mesh", "cluster_axis")}


class Fuzzer:
    """Runs random cases of the ops that one module sweeps."""

    def __init__(self, module: Module, declared: Sequence[Declared], expander: Expander, runner: Runner) -> None:
        self._module = module
        self._expander = expander
        self._runner = runner
        self._machine = runner.testbed.machine

        spaces = [suite.space for suite in declared if suite.kind == COLLECTIVE]
        self._ops = _ops_in(spaces)
        if not self._ops:
            raise SweepError(f"{module.name} lists no collective op, so there is nothing to draw. Try all_gather.")
        self._quarantines = _quarantines_in(spaces, self._machine)

        # The runnable cases that have been drawn, by id.
        self._drawn: dict[str, Values] = {}
        # The simplest case of each kind of failure.
        self.found: list[Result] = []

    def run(self, seed: int, budget_s: float) -> None:
        """Runs drawn cases. It ends by raising Stopped.

        A case that goes on well after the budget is given up. It may have been a hang, so the run is then incomplete.
        """
        runner = self._runner
        ends = runner.stopper.budget_ends or 0
        longest_seconds = 0.0
        signatures: set[str] = set()
        for task in self._tasks(Random(f"seed {seed}")):  # as text, since Random takes -1 for 1
            runner.stopper.between_vectors()
            # Only a rerun can show that a failure needs the cases before it. Shrinking reruns it anyway.
            timely = replace(task, give_up_at=ends + grace_after_budget(longest_seconds))
            result = runner.run_one(timely, rerun=runner.testbed.keep_cache)
            if result.status is not Status.HANG:
                longest_seconds = max(longest_seconds, result.duration_s)
            if not result.failed or result.signature in signatures:
                continue
            signatures.add(result.signature)
            seconds_left = ends - time.monotonic()
            simplest = self._shrink_and_save(task, result, min(seconds_left, _BUDGET_SHARE_OF_ONE_SHRINK * budget_s))
            self.found.append(simplest)
            runner.record(simplest)

    def _tasks(self, random: Random) -> Iterator[Task]:
        """Yields tasks without end."""
        size = _FIRST_BATCH
        while True:
            tasks = self._new_tasks(self._batch(size, random))
            if not tasks:
                raise NothingToRun(f"no drawn case of {self._module.name} can run on a {self._machine.title}.")
            yield from self._by_mesh(tasks)
            size = min(2 * size, _LARGEST_BATCH)

    def _batch(self, size: int, random: Random) -> Iterator[Values]:
        for case in draw_cases(self._ops, self._machine, size, random):
            yield case
            if self._runner.testbed.keep_cache:
                # Cases that are drawn apart share no program, however wrong the cache's key is.
                yield neighbour(case, random)

    def _new_tasks(self, batch: Iterator[Values]) -> list[Task]:
        """Returns the tasks of those cases that may run, and have not been drawn before."""
        tasks = []
        for case in batch:
            task = Task.single(case, self._machine, SUITE, mark_of(case, self._machine, self._quarantines))
            if self._is_worth_running(task) and task.vector.id not in self._drawn:
                self._drawn[task.vector.id] = task.values
                tasks.append(replace(task, module=self._module.name))
        return tasks

    def _is_worth_running(self, task: Task) -> bool:
        """Returns whether a case may run, and could show something new. A known hang would only use up a deadline."""
        testbed = self._runner.testbed
        mark = task.mark_under(testbed)
        lacks_trace = task.values.get("trace") and not task.served_by(testbed).has_trace
        return mark.may_run() and not may_hang(mark) and not lacks_trace

    def _by_mesh(self, tasks: list[Task]) -> Iterator[Task]:
        """Yields tasks mesh by mesh, and the fullest first, since opening one costs more than many cases."""
        groups = [self._runner.group_of(task) for task in tasks]
        for fullest, _ in Counter(groups).most_common():
            yield from (task for task, group in zip(tasks, groups, strict=True) if group == fullest)

    def _shrink_and_save(self, task: Task, result: Result, budget_s: float) -> Result:
        """Returns the result of the simplest case. One that cannot be shrunk, as when it does not repeat, is kept."""
        case = task.values
        # Shrinking starts by running the case again.
        if not result.after and result.duration_s < budget_s:
            with suppress(NothingToRun):
                shrunk = Shrinker(self._runner, budget_s).shrink(case)
                case = shrunk.values
                result = replace(shrunk.result, module=task.module, suite=SUITE)
        predecessors = [self._drawn[before["vector_id"]] for before in result.after or ()]
        self._save([*predecessors, case])
        return result

    def _save(self, new_cases: list[Values]) -> None:
        """Adds cases to the module's suite `fuzz`, each once, and with its fields in their usual order."""
        registry = current()
        saved = VectorStore(self._expander.root.vectors).saved_cases(self._module.name).get(SUITE, [])
        by_id = {}
        for case in map(values_of, [*saved, *new_cases]):
            by_id[vector_id(case, registry.defaults)] = {name: case[name] for name in registry.fields if name in case}
        self._expander.save_cases(self._module.name, SUITE, list(by_id.values()))


def _ops_in(spaces: Sequence[Space]) -> list[str]:
    ops: set[str] = set()
    for space in spaces:
        for axis in space.axes:
            if "op" in axis.names:
                column = axis.names.index("op")
                ops.update(row[column] for row in axis.rows())
    return sorted(ops)


def _quarantines_in(spaces: Sequence[Space], machine: Machine) -> list[Rule]:
    """Returns the quarantines that can be asked about any case.

    A module's other rules speak of their own suites. A quarantine speaks of the machine.
    """
    known_names = set(namespace(machine).names())
    quarantines = []
    for space in spaces:
        for rule in space.rules:
            can_be_asked = all(known_names.issuperset(condition.reads) for condition in rule.conditions)
            if rule.stage is Stage.QUARANTINE and can_be_asked:
                quarantines.append(rule)
    return list(dict.fromkeys(quarantines))


def draw_cases(ops: Sequence[str], machine: Machine, count: int, random: Random) -> list[Values]:
    """Returns up to `count` cases, which depend on `random` and on the strategies alone."""
    drawn: list[Values] = []

    @settings(database=None, verbosity=Verbosity.quiet)
    @given(cases(ops, machine))
    def collect(case: Values) -> None:
        drawn.append(case)

    for _ in range(count):
        collect.hypothesis.fuzz_one_input(random.randbytes(_BYTES_PER_CASE))  # type: ignore[attr-defined]
    return drawn


@st.composite
def cases(draw: st.DrawFn, ops: Sequence[str], machine: Machine) -> Values:
    """The strategy of whole cases of some ops."""
    registry = current()
    op = registry.op(draw(st.sampled_from(ops)))
    values: Values = {"op": op.name}
    fields_of_op = {*COMMON, *op.own_fields} - {"op"}
    undrawn = [name for name in registry.fields if name in fields_of_op]

    def draw_field(name: str) -> None:
        """Draws a field, after those that its strategy reads."""
        undrawn.remove(name)
        field = registry.fields[name]
        for declared in filter(None, (op._strategies.get(name), field._strategy)):
            for needed in _fields_read_by(declared):
                if needed in undrawn:
                    draw_field(needed)
            arguments = declared.arguments(Resolved(values, machine)).values()
            strategy = _build_strategy(declared, declared is not field._strategy, *arguments)
            if strategy is not None:
                values[name] = field.parse(draw(strategy))
                return
        values[name] = draw(st.sampled_from(field.choices)) if field.choices else field.default

    while undrawn:
        draw_field(undrawn[0])
    return refitted(_made_divisible(values, op, machine), shard_too=True)


def _fields_read_by(strategy: Callback) -> Iterator[str]:
    for name in strategy.reads:
        yield from _DERIVED_FROM.get(name, [name])


def _integers(min_value: int | None = None, max_value: int | None = None) -> st.SearchStrategy[int]:
    """Returns what `st.integers` does, but draws a bounded number as its distance from the lower bound.

    From bytes, Hypothesis 6.168 reaches all of a range only if that starts at 0: it would draw no negative dim. Later
    releases mend that, but need Python 3.11.
    """
    if min_value is None or max_value is None:
        return st.integers(min_value, max_value)
    return st.integers(0, max_value - min_value).map(lambda distance: min_value + distance)


# The `st` that a declared strategy is given.
_STRATEGIES = SimpleNamespace(**vars(st))
_STRATEGIES.integers = _integers


# Building a strategy costs far more than drawing from it.
@lru_cache(maxsize=1024, typed=True)
def _build_strategy(declared: Callback, may_be_none: bool, *arguments: Value) -> st.SearchStrategy[Value] | None:
    names = dict(zip(declared.reads, arguments, strict=True))
    try:
        strategy: st.SearchStrategy[Value] = declared(names, _STRATEGIES)
        if strategy is None and may_be_none:
            return None
        strategy.validate()
    except Exception as error:
        raise SweepError(f"{declared.label} must return one of Hypothesis's strategies: {located(error)}") from None
    return strategy


def _made_divisible(case: Values, op: Op, machine: Machine) -> Values:
    """Returns the case with one dim multiplied by the size of the group, if the op's rules then stop refusing it."""
    if not _is_refused(case, op, machine):
        return case
    devices = Resolved(case, machine)["num_devices"]
    shape = case["shape"]
    for dim in reversed(range(len(shape))):
        larger = case | {"shape": bounded(scaled(shape, dim, times=devices))}
        if not _is_refused(larger, op, machine):
            return larger
    return case


def _is_refused(case: Values, op: Op, machine: Machine) -> bool:
    names = Resolved(case, machine)
    try:
        return any(_applies(rule, names) for rule in op.rules if rule.stage.kind == "invalid")
    except SweepError:
        return True  # an op's rule may count on the built-in ones, which have not been applied yet


def _applies(rule: Rule, names: Mapping[str, Value]) -> bool:
    for condition in rule.conditions:
        arguments = [names[name] for name in condition.reads]
        if not condition(*arguments):
            return False
    return True
