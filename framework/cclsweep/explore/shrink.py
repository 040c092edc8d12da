"""Shrinking: the search for the simplest valid case that fails as a given one does.

Two cases fail alike if their failures have one signature. The search is greedy: it keeps every change after which the
case still fails alike. One pass goes through the parts of the case (simpler.py) in three steps:

1. Every part takes its simplest option at once, since a fault that needs nothing special is then found in one trial.
2. Each part in turn takes the first of its options that still fails. They are tried in order, and not bisected, because
   a fault may show at one size and not at the next.
3. Each two parts take their simplest options together, since some cannot change alone, such as a mesh and its axis.

Passes are repeated until one changes nothing. Nothing is random, so a fault that repeats always shrinks to one case. An
invalid case is passed over without running, and no case runs twice.

Last, the simplest case is changed one field at a time, to find the fields that matter.
"""

import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from itertools import combinations
from math import ceil

from cclsweep import statuses
from cclsweep.cases.built import Built
from cclsweep.cases.registry import current
from cclsweep.cases.tensors import TILE, Shape
from cclsweep.errors import NothingToRun
from cclsweep.explore.simpler import assemble, op_has_field, options_by_part, refitted
from cclsweep.run.runner import Runner
from cclsweep.space.formula import Value
from cclsweep.space.rules import may_hang
from cclsweep.space.values import Values, fingerprint, show
from cclsweep.statuses import Status
from cclsweep.store.records import Result
from cclsweep.worker.task import Task

SUITE = "shrink"
_LEAST_GRACE_SECONDS = 10
_MOST_PASSES = 6
# Each of these keeps its value, if its default cures the case as it was found.
_PINNABLE_FIELDS = ("layout", "api", "dtype", "buffer")
# A field with more choices than this is tried only at its simpler values, when asking whether it matters.
_MOST_ALTERNATIVES = 8


@dataclass
class Shrunk:
    """The simplest case that was found, and what was learned on the way."""

    values: Values
    result: Result
    # For each field that matters, a change to it that lost the failure.
    matters: dict[str, str] = field(default_factory=dict)
    largest_that_fits: Values | None = None
    cases_run: int = 0
    out_of_time: bool = False
    changed_call: str | None = None


def grace_after_budget(longest_seconds: float) -> float:
    """Returns how long a case may go on after a budget has ended, given how long the slowest so far took."""
    return max(_LEAST_GRACE_SECONDS, 2 * longest_seconds)


class Shrinker:
    """Runs simpler and simpler cases on one machine, for as long as its budget lasts. It shrinks one failure."""

    def __init__(self, runner: Runner, budget_s: float) -> None:
        self._runner = runner
        self._machine = runner.testbed.machine
        self._deadline = time.monotonic() + budget_s
        self._out_of_time = False
        self._results: dict[str, Result] = {}

        # These describe the original case.
        self._signature = ""
        self._is_known_failure = False
        self._mark_reason = ""
        self._is_hang = False
        self._seconds = 0.0

    def shrink(self, values: Values, seen_before: str = "") -> Shrunk:
        """Returns the simplest case that fails alike. `seen_before` is the signature that it is remembered for.

        Raises NothingToRun if the case does not fail now.
        """
        original = self._run_original(values)
        pinned = self._fields_to_pin(values)
        best = values
        for _ in range(_MOST_PASSES):
            simpler = self._one_pass(best, pinned)
            if simpler == best:
                break
            best = simpler

        shrunk = Shrunk(best, self._result_of(best) or original)
        if original.status in statuses.OUT_OF_MEMORY:
            shrunk.largest_that_fits = self._largest_that_fits(best)
        shrunk.matters = pinned | self._fields_that_matter(best)
        shrunk.changed_call = _changed_call(original, shrunk.result)
        shrunk.cases_run = len(self._results)
        shrunk.out_of_time = self._out_of_time
        if seen_before and seen_before != original.signature:
            shrunk.result.message += f"\nthis is how it fails now; before, it was {seen_before}"
        # Equal cases share a result, so it may carry another spelling's id.
        shrunk.result.vector_id = self._task_of(best).vector.id
        return shrunk

    def _run_original(self, values: Values) -> Result:
        task = self._task_of(values)
        result = self._run(task)
        if not result.failed:
            raise NothingToRun(
                f"it does not fail on {result.target} now: its status is {result.status}. {result.message}"
            )
        self._results[self._key_of(task)] = result
        self._signature = result.signature
        self._is_hang = result.status is Status.HANG
        self._seconds = result.duration_s
        self._is_known_failure = bool(result.known)
        self._mark_reason = task.vector.mark.reason
        return result

    def _fields_to_pin(self, original: Values) -> dict[str, str]:
        """Returns the fields whose default cures the case as it was found, each with that evidence.

        A tiny tensor can reach the same error by another road, such as tile padding in place of row major, and
        the shrunk case would then explain a failure that the user never had.
        """
        pinned = {}
        for name in _PINNABLE_FIELDS:
            if name not in original:
                continue
            result = self._result_of(refitted(original | {name: current().defaults[name]}))
            if result and result.status in statuses.CLEAN:
                pinned[name] = f"the original case does not fail with {name}={result.params[name]}"
        return pinned

    def _one_pass(self, start: Values, pinned: Collection[str]) -> Values:
        """Returns the simplest case that the three steps reach from `start`."""
        options = options_by_part(start)
        chosen = {part: listed[-1] for part, listed in options.items()}
        simplest = {part: listed[0] for part, listed in options.items() if part not in pinned}

        def keep_if_it_fails(change: Values) -> bool:
            fails = self._fails_alike(assemble(start["op"], chosen | change))
            if fails:
                chosen.update(change)
            return fails

        def unfinished_parts() -> list[str]:
            return [part for part in simplest if chosen[part] != simplest[part]]

        keep_if_it_fails(simplest)
        for part in unfinished_parts():
            for option in options[part][:-1]:
                if keep_if_it_fails({part: option}):
                    break
        for pair in combinations(unfinished_parts(), 2):
            keep_if_it_fails({part: simplest[part] for part in pair})
        return assemble(start["op"], chosen)

    def _fields_that_matter(self, best: Values) -> dict[str, str]:
        """Returns each field with a change that loses the failure. Of several, the last one tried is told."""
        params = self._task_of(best).params(self._machine)
        matters = {}
        for name, change in _single_changes(best):
            result = self._result_of(refitted(best | change, shard_too=name != "shard_shape"))
            if result is None or result.status in statuses.NOT_JUDGED or result.signature == self._signature:
                continue
            changed = result.params.get(name, change[name])
            matters[name] = f"with {name}={show(changed)}, not {show(params.get(name))}: {result.status}"
        return matters

    def _largest_that_fits(self, failing: Values) -> Values | None:
        """Returns the largest case that passes, by bisecting the longest dim, in whole tiles where there are tiles."""
        shape = failing["shape"]
        dim = shape.index(max(shape))
        is_tiled = failing.get("layout") != "row_major" and dim >= len(shape) - 2
        unit = TILE if is_tiled and shape[dim] > TILE else 1

        largest = None
        fitting_units = 0
        failing_units = ceil(shape[dim] / unit)
        while failing_units - fitting_units > 1:
            units = (fitting_units + failing_units) // 2
            change = {"shape": _resized(shape, dim, units * unit), "out_shard_shape": None}
            result = self._result_of(refitted(failing | change, shard_too=True))
            if result and result.status in statuses.CLEAN:
                fitting_units = units
                largest = result.params
            else:
                failing_units = units
        return largest

    def _fails_alike(self, values: Values) -> bool:
        result = self._result_of(values)
        if result is None or result.signature != self._signature:
            return False
        # A new failure must not shrink into a known one, where its mark would hide it.
        return self._is_known_failure or not result.known

    def _result_of(self, values: Values) -> Result | None:
        """Returns the case's result, or None if it may not run, or there is no time to."""
        task = self._task_of(values)
        mark = task.mark_under(self._runner.testbed)
        # A case that was forced, though invalid, may shrink to others that are invalid in the same way.
        if not mark.may_run() and mark.reason != self._mark_reason:
            return None
        if may_hang(mark) and not self._is_hang:
            return None
        key = self._key_of(task)
        if key not in self._results:
            # It will take about as long as the original did.
            if time.monotonic() + self._seconds > self._deadline:
                self._out_of_time = True
                return None
            result = self._run(replace(task, give_up_at=self._deadline + grace_after_budget(self._seconds)))
            if result.status is Status.NOT_RUN:
                self._out_of_time |= time.monotonic() > self._deadline
                return None
            self._results[key] = result
        return self._results[key]

    def _task_of(self, values: Values) -> Task:
        return Task.single(values, self._machine, SUITE)

    def _key_of(self, task: Task) -> str:
        """Returns what is equal for all the spellings of one case."""
        defaults = current().defaults
        params = task.params(self._machine)
        return fingerprint({name: value for name, value in params.items() if value != defaults.get(name)})

    def _run(self, task: Task) -> Result:
        return self._runner.trial(replace(task, starts_afresh=True, keeps_real_status=True))


def _changed_call(original: Result, simplest: Result) -> str | None:
    """Returns how the simplest case reaches ttnn otherwise than the original. Its fault may then be another one."""
    was, now = original.params["api"], simplest.params["api"]
    if was != now:
        change = f"it is now api={now}, and was api={was}"
    elif original.built and simplest.built and original.built.factories != simplest.built.factories:
        change = f"ttnn now uses {_factories(simplest.built)}, and did use {_factories(original.built)}"
    else:
        return None
    return f"Shrinking changed the call: {change}. It fails in the same way, but check any fix on the first case too."


def _factories(built: Built) -> str:
    return ", ".join(dict.fromkeys(factory.rpartition("/")[2] for factory in built.factories)) or "no program"


def _single_changes(case: Values) -> Iterator[tuple[str, Values]]:
    """Yields the name of a field with a change to it, for many changes. A field's simplest value comes last."""
    for name, options in options_by_part(case).items():
        if name not in current().fields or name == "shard_shape":
            continue
        for value in reversed([*options[:-1], *_alternatives(name, case["op"])]):
            change = {name: value}
            if value == "public":
                # The public all-gather takes no link count, so the one cannot change without the other.
                change["num_links"] = "auto"
            yield name, change
    for dim, size in enumerate(case["shape"]):
        if size > 1:
            yield "shape", {"shape": _resized(case["shape"], dim, size // 2)}


def _alternatives(name: str, op: str) -> list[Value]:
    """Returns other values of a field, which are no simpler, but may show that it matters."""
    if not op_has_field(op, name):
        return []
    if name == "dim":
        return [-1, -2]
    choices = current().fields[name].choices
    return list(choices) if len(choices) <= _MOST_ALTERNATIVES else []


def _resized(shape: Shape, dim: int, size: int) -> Shape:
    return (*shape[:dim], size, *shape[dim + 1 :])
