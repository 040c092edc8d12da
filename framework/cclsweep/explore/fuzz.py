"""This module runs drawn cases, shrinks each new kind of failure, and stores it as an ordinary vector.

This module draws collective cases, each field from its own strategy.
"""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import count
from random import Random
from typing import Any

from hypothesis import Phase, given, seed
from hypothesis import strategies as st

from cclsweep.cases.common_fields import COMMON, bounded
from cclsweep.cases.derived import Resolved, namespace, values_of
from cclsweep.cases.field import Callback, Field
from cclsweep.cases.op import Op, scaled
from cclsweep.cases.registry import current
from cclsweep.errors import NothingToRun, SweepError
from cclsweep.explore.hypothesis_setup import quietly
from cclsweep.explore.shrink import Shrinker, neighbour, refitted
from cclsweep.loading.generation import Expander
from cclsweep.loading.modules import Module
from cclsweep.machines.machine import Machine
from cclsweep.marks.collective import mark_of
from cclsweep.run.runner import Runner
from cclsweep.space.formula import located
from cclsweep.space.rules import Stage
from cclsweep.space.values import Values, vector_id
from cclsweep.store.records import Result
from cclsweep.store.vectors import COLLECTIVE, VectorStore
from cclsweep.store.writer import Declared
from cclsweep.worker.task import Task

# A strategy that reads one of these derived names needs these fields to have been drawn.
_DRAWN_FROM = {"rank": ("shape",), "num_devices": ("mesh", "cluster_axis")}


@st.composite
def cases(draw: st.DrawFn, ops: Sequence[str], machine: Machine) -> Values:
    op, fields = current().op(draw(st.sampled_from(ops))), current().fields
    values: Values = {"op": op.name}
    waiting = [name for name in fields if name in (*COMMON[1:], *op.own_fields)]

    def settle(name: str) -> None:
        """Draws a field, after those that its strategy reads."""
        if name in waiting:
            waiting.remove(name)
            strategy = op._strategies.get(name, fields[name]._strategy)
            for read in strategy.reads if strategy else ():
                for needed in _DRAWN_FROM.get(read, (read,)):
                    settle(needed)
            values[name] = _drawn(draw, op, fields[name], Resolved(values, machine))

    while waiting:
        settle(waiting[0])
    return refitted(_divisible(values, op, machine), shard_too=True)


def _drawn(draw: st.DrawFn, op: Op, field: Field, names: Mapping[str, Any]) -> Any:
    strategy = op._strategies.get(field.name, field._strategy)
    if strategy is None:
        return draw(st.sampled_from(field.choices)) if field.choices else field.default
    return field.parse(draw(_built(strategy, *strategy.arguments(names).values())))


# Building a strategy costs far more than drawing from it.
@lru_cache(maxsize=1024, typed=True)
def _built(strategy: Callback, *values: Any) -> st.SearchStrategy[Any]:
    try:
        found: st.SearchStrategy[Any] = strategy(dict(zip(strategy.reads, values, strict=True)), st)
        found.validate()
    except Exception as error:
        raise SweepError(f"{strategy.label} must return one of Hypothesis's strategies: {located(error)}") from None
    return found


def _divisible(values: Values, op: Op, machine: Machine) -> Values:
    """Returns the case with one dim multiplied by the size of the group, if the op's rules then stop refusing it."""
    devices, shape = Resolved(values, machine)["num_devices"], values["shape"]
    shapes = [shape, *(bounded(scaled(shape, dim, times=devices)) for dim in reversed(range(len(shape))))]
    refusals = [rule for rule in op.rules if rule.stage.kind == "invalid"]

    def is_refused(case: Values) -> bool:
        names = Resolved(case, machine)
        try:
            return any(all(each(*map(names.__getitem__, each.reads)) for each in rule.conditions) for rule in refusals)
        except SweepError:
            return True  # an op's rule may count on the built-in ones, which have not been applied yet

    return next((case for case in (values | {"shape": each} for each in shapes) if not is_refused(case)), values)


SUITE = "fuzz"
# Batches grow, so that a short budget is not spent on drawing.
_FIRST_DRAWS, _MOST_DRAWS = 50, 400
_SHARE_FOR_ONE_SHRINK = 0.2


class Fuzzer:
    """A fuzzer draws cases of the ops that one module sweeps."""

    def __init__(self, module: Module, declared: Sequence[Declared], expander: Expander, runner: Runner) -> None:
        self._module, self._expander, self._runner = module, expander, runner
        # The cases that have been drawn, by id.
        self._drawn: dict[str, Values] = {}
        # The simplest case of each kind of failure.
        self.found: list[Result] = []
        self._machine = machine = runner.testbed.machine
        spaces = [suite.space for suite in declared if suite.kind == COLLECTIVE]
        axes = [axis for space in spaces for axis in space.axes if "op" in axis.names]
        self._ops = sorted({row[axis.names.index("op")] for axis in axes for row in axis.rows()})
        if not self._ops:
            raise SweepError(f"{module.name} lists no collective op, so there is nothing to draw. Try all_gather.")
        # The module's other rules speak of their own suites. A quarantine speaks of the machine.
        readable = set(namespace(machine).names())
        self._rules = [
            rule
            for rule in dict.fromkeys(rule for space in spaces for rule in space.rules)
            if rule.stage is Stage.QUARANTINE and all(readable >= set(each.reads) for each in rule.conditions)
        ]

    def run(self, first_seed: int, budget_s: float) -> None:
        """Runs drawn cases. It ends by raising Stopped."""
        signatures: set[str] = set()
        stopper = self._runner.stopper
        for task in self._tasks(first_seed):
            stopper.between_vectors()
            # Only a rerun can show that a failure needs the cases before it. Shrinking reruns it anyway.
            result = self._runner.run_one(task, rerun=self._runner.testbed.keep_cache)
            if result.failed and result.signature not in signatures:
                signatures.add(result.signature)
                left = (stopper.budget_ends or 0) - time.monotonic()
                self.found.append(self._keep(task, result, min(left, _SHARE_FOR_ONE_SHRINK * budget_s)))
                self._runner.record(self.found[-1])

    def _tasks(self, first_seed: int) -> Iterator[Task]:
        for batch in count():
            tasks = []
            drawn, dice = self._draw(f"{first_seed}/{batch}", min(_FIRST_DRAWS << batch, _MOST_DRAWS)), Random(batch)
            if self._runner.testbed.keep_cache:
                # Cases that are drawn apart share no program, however wrong the cache's key is.
                drawn = [each for values in drawn for each in (values, neighbour(values, dice))]
            for values in drawn:
                task = Task.single(values, self._machine, SUITE, mark_of(values, self._machine, self._rules))
                if task.mark_under(self._runner.testbed).may_run() and task.vector.id not in self._drawn:
                    self._drawn[task.vector.id] = task.values
                    tasks.append(replace(task, module=self._module.name))
            if not tasks:
                raise NothingToRun(f"no drawn case of {self._module.name} can run on a {self._machine.title}.")
            # By mesh, and the fullest first, since opening one costs more than many cases.
            groups = Counter(map(self._runner.group_of, reversed(tasks)))
            order = [group for group, _ in groups.most_common()]
            yield from sorted(tasks, key=lambda task: order.index(self._runner.group_of(task)))

    def _draw(self, batch_seed: str, size: int) -> list[Values]:
        drawn: list[Values] = []
        with quietly(size, Phase.generate) as settings:

            @seed(batch_seed)
            @settings
            @given(cases(self._ops, self._machine))
            def collect(values: Values) -> None:
                drawn.append(values)

            collect()
        return drawn

    def _keep(self, task: Task, result: Result, budget_s: float) -> Result:
        """Shrinks a failure and saves it. One that cannot be shrunk, as when it does not repeat, is kept as it is."""
        values = task.values
        if not result.after:
            with suppress(NothingToRun):
                shrunk = Shrinker(self._runner, budget_s).shrink(values)
                values, result = shrunk.values, replace(shrunk.result, module=task.module, suite=SUITE)
        saved = VectorStore(self._expander.root.vectors).saved_cases(task.module).get(SUITE, [])
        needed = [self._drawn[before["vector_id"]] for before in result.after or ()]
        by_id = {vector_id(case, current().defaults): case for case in map(values_of, [*saved, *needed, values])}
        ordered = [{name: case[name] for name in current().fields if name in case} for case in by_id.values()]
        self._expander.save_cases(task.module, SUITE, ordered)
        return result
