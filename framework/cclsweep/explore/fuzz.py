"""This module runs drawn cases, shrinks each new kind of failure, and stores it as an ordinary vector."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from random import Random

from hypothesis import Phase, given, seed

from cclsweep.ccl.derived import namespace, values_of
from cclsweep.ccl.marks import mark_of
from cclsweep.ccl.registry import current
from cclsweep.errors import NothingToRun, SweepError
from cclsweep.execute.task import Task
from cclsweep.explore.hypothesis_setup import quietly
from cclsweep.explore.shrink import Shrinker
from cclsweep.explore.simplify import neighbour
from cclsweep.explore.strategies import cases
from cclsweep.sources.catalog import Module
from cclsweep.sources.generation import Expander
from cclsweep.space.rules import Stage
from cclsweep.space.values import Values, vector_id
from cclsweep.store.records import Result
from cclsweep.store.vectors import COLLECTIVE, VectorStore
from cclsweep.store.writer import Declared
from cclsweep.supervise.devices import DeviceSession
from cclsweep.supervise.stopping import Stopped, Stopper
from cclsweep.supervise.supervisor import needing_earlier, result_of

SUITE = "fuzz"
# Batches grow, so that a short budget is not spent on drawing.
_FIRST_DRAWS, _MOST_DRAWS = 50, 400
_SHARE_FOR_ONE_SHRINK = 0.2


class Fuzzer:
    """A fuzzer draws cases of the ops that one module sweeps."""

    def __init__(
        self, module: Module, declared: Sequence[Declared], expander: Expander, devices: DeviceSession
    ) -> None:
        self._module, self._expander, self._devices = module, expander, devices
        # The simplest case of each kind of failure.
        self.found: list[Result] = []
        self._machine = machine = devices.settings.machine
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

    def run(self, first_seed: int, budget_s: float, stopper: Stopper) -> Iterator[Result]:
        """Yields each result. It ends by raising Stopped."""
        signatures: set[str] = set()
        for task in self._tasks(first_seed):
            stopper.between_vectors()
            result = result_of(task, self._devices.attempt(task), self._devices)
            earlier = self._devices.earlier
            yield result
            if result.failed and result.signature not in signatures:
                signatures.add(result.signature)
                left = (stopper.budget_ends or 0) - time.monotonic()
                seconds = min(left, _SHARE_FOR_ONE_SHRINK * budget_s)
                self.found.append(self._keep(task, result, earlier, seconds, stopper))
                yield self.found[-1]

    def _tasks(self, first_seed: int) -> Iterator[Task]:
        seen: set[str] = set()
        for batch in count():
            tasks = []
            drawn, dice = self._draw(f"{first_seed}/{batch}", min(_FIRST_DRAWS << batch, _MOST_DRAWS)), Random(batch)
            if self._devices.settings.keep_cache:
                # Cases that are drawn apart share no program, however wrong the cache's key is.
                drawn = [each for values in drawn for each in (values, neighbour(values, dice))]
            for values in drawn:
                task = Task.single(values, self._machine, SUITE, mark_of(values, self._machine, self._rules))
                if task.mark_under(self._devices.settings).may_run() and task.vector.id not in seen:
                    seen.add(task.vector.id)
                    tasks.append(replace(task, module=self._module.name))
            if not tasks:
                raise NothingToRun(f"no drawn case of {self._module.name} can run on a {self._machine.title}.")
            # By mesh, and the fullest first, since opening one costs more than many cases.
            groups = Counter(map(self._devices.group_of, reversed(tasks)))
            order = [group for group, _ in groups.most_common()]
            yield from sorted(tasks, key=lambda task: order.index(self._devices.group_of(task)))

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

    def _keep(self, task: Task, result: Result, earlier: Sequence[Task], budget_s: float, stopper: Stopper) -> Result:
        """Shrinks a failure and saves it. One that cannot be shrunk, as when it does not repeat, is kept as it is."""
        values = task.values
        try:
            shrunk = Shrinker(self._devices, budget_s).shrink(values)
            values, result = shrunk.values, replace(shrunk.result, module=task.module, suite=SUITE)
        except NothingToRun:
            if earlier:
                with suppress(Stopped):
                    result = needing_earlier(result, task, earlier, self._devices, stopper.between_vectors)
        saved = VectorStore(self._expander.root.vectors).saved_cases(task.module).get(SUITE, [])
        needed = [each.values for each in earlier if any(e["vector_id"] == each.vector.id for e in result.after or ())]
        by_id = {vector_id(case, current().defaults): case for case in map(values_of, [*saved, *needed, values])}
        ordered = [{name: case[name] for name in current().fields if name in case} for case in by_id.values()]
        self._expander.save_cases(task.module, SUITE, ordered)
        return result
