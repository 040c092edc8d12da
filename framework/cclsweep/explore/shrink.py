"""A shrinker finds the simplest valid case that fails as a given one does.

This module lists, for each part of a case, the simpler things that it could be.
"""

import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from random import Random
from typing import Any

from hypothesis import Phase, find
from hypothesis import strategies as st
from hypothesis.errors import NoSuchExample

from cclsweep import statuses
from cclsweep.cases.common_fields import FITTED, REQUIRED
from cclsweep.cases.field import Field
from cclsweep.cases.registry import current
from cclsweep.cases.tensors import SHARDED, fitted_shard
from cclsweep.errors import NothingToRun, SweepError
from cclsweep.explore.hypothesis_setup import quietly
from cclsweep.run.runner import Runner
from cclsweep.space.formula import located
from cclsweep.space.values import Values, fingerprint, show
from cclsweep.store.records import Result
from cclsweep.worker.task import Task

# The shape is simplified in parts. These keys cannot be the name of a field.
_RANK, _SIZE = "the rank", "size {}"


def simpler_values(values: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Returns each field's options, simplest first and itself last. The shape has its rank and each size instead."""
    registry, shape = current(), values["shape"]
    full = {**registry.defaults, **values, "rank": len(shape)}
    lacking = set(registry.own_fields) - set(registry.op(values["op"]).own_fields)
    found = {
        name: [*_before(full[name], [field.default] if name in lacking else _options(field, full)), full[name]]
        for name, field in registry.fields.items()
        if name not in REQUIRED
    }
    found[_RANK] = list(range(min(2, len(shape)), len(shape) + 1))
    return found | {_SIZE.format(back): _smaller_sizes(shape[back]) for back in range(-len(shape), 0)}


def neighbour(values: Values, dice: Random) -> Values:
    """Returns a case that differs in one field, or in the rank or one size of its shape."""
    rungs = simpler_values(values)
    changed = dice.choice([name for name, options in rungs.items() if options[1:]] or [_RANK])
    chosen = {name: options[-1] for name, options in rungs.items()}
    return assemble(values["op"], chosen | {changed: dice.choice(rungs[changed][:-1] or rungs[changed])})


def _options(field: Field, full: Mapping[str, Any]) -> list[Any]:
    try:
        return [each if each == FITTED else field.parse(each) for each in field._simpler_than(full[field.name], full)]
    except Exception as error:
        raise SweepError(f"the simpler values of the field '{field.name}': {located(error)}") from None


def _before(own: Any, rungs: list[Any]) -> list[Any]:
    distinct = list(dict.fromkeys(rungs))
    return distinct[: distinct.index(own)] if own in distinct else distinct


def _smaller_sizes(size: int) -> list[int]:
    """Returns powers of two, and sizes with this one's remainder in a tile, since alignment is often the cause."""
    rungs = {*(2**power for power in range(31)), 3, 33, 96, size % 32, 32 + size % 32, size // 2, size // 64 * 32}
    return [*sorted(rung for rung in rungs if 0 < rung < size), size]


def assemble(op: str, chosen: Mapping[str, Any]) -> Values:
    """Returns the case made of one option for each part, with what no longer applies left out."""
    values = {"op": op, "shape": tuple(chosen[_SIZE.format(back)] for back in range(-chosen[_RANK], 0))}
    values |= {name: value for name, value in chosen.items() if name in current().fields}
    return refitted(values)


def refitted(case: Mapping[str, Any], *, shard_too: bool = False) -> Values:
    """Returns a case whose sharding agrees with its other fields, and with no default spelled out."""
    defaults = current().defaults
    values = {**defaults, **case}
    if (values["out_memory_layout"] or values["memory_layout"]) not in SHARDED:
        values |= {"out_shard_shape": None, "out_shard_grid": None}
    if values["memory_layout"] not in SHARDED:
        values |= {"shard_shape": None, "shard_grid": None}
    elif values["shard_grid"] and (shard_too or values["shard_shape"] == FITTED):
        placing = (values[name] for name in ("shape", "layout", "memory_layout", "shard_grid", "orientation"))
        values["shard_shape"] = fitted_shard(*placing)
    return {name: value for name, value in values.items() if value != defaults[name]}


_MOST_PASSES = 6
# A field with more choices than this is tried only at its simpler values, when asking whether it matters.
_MOST_ALTERNATIVES = 8


@dataclass
class Shrunk:
    """This is the simplest case that was found, and what was learned on the way."""

    values: Values
    result: Result
    # For each field that matters, a change to it that lost the failure.
    matters: dict[str, str] = field(default_factory=dict)
    largest_that_fits: Values | None = None
    cases_run: int = 0
    out_of_time: bool = False


class Shrinker:
    """A shrinker runs simpler and simpler cases on one machine, for as long as its budget lasts."""

    def __init__(self, runner: Runner, budget_s: float) -> None:
        self._runner, self._machine = runner, runner.testbed.machine
        self._ends = time.monotonic() + budget_s
        self._results: dict[str, Result] = {}
        self._signature = self._tolerated = ""
        self._out_of_time = self._began_as_known = False

    def shrink(self, values: Values, seen_before: str = "") -> Shrunk:
        """Returns the simplest case that fails alike. `seen_before` is the signature that it is remembered for."""
        task = Task.single(values, self._machine, "shrink")
        # A case that was forced, though invalid, may shrink to others that are invalid in the same way.
        self._tolerated = task.vector.mark.reason
        first = self._results[self._key(task)] = self._run(task)
        if not first.failed:
            raise NothingToRun(f"it does not fail on {first.target} now: its status is {first.status}. {first.message}")
        self._signature, self._began_as_known = first.signature, bool(first.known)
        best, pinned = values, self._fields_to_pin(values)
        for _ in range(_MOST_PASSES):
            best, before = self._shrink_once(best, pinned), best
            if best == before:
                break
        shrunk = Shrunk(best, self._result(best) or first)
        if first.status in statuses.OUT_OF_MEMORY:
            shrunk.largest_that_fits = self._largest_that_fits(best)
        shrunk.matters = pinned | dict(self._what_matters(best))
        shrunk.cases_run, shrunk.out_of_time = len(self._results), self._out_of_time
        if seen_before not in ("", first.signature):
            shrunk.result.message += f"\nthis is how it fails now; before, it was {seen_before}"
        # Equal cases share a result, so it may carry another spelling's id.
        shrunk.result.vector_id = Task.single(best, self._machine, "shrink").vector.id
        return shrunk

    def _key(self, task: Task) -> str:
        return fingerprint(
            {name: value for name, value in task.params(self._machine).items() if value != current().defaults.get(name)}
        )

    def _run(self, task: Task) -> Result:
        return self._runner.trial(replace(task, starts_afresh=True, keeps_real_status=True))

    def _result(self, values: Values) -> Result | None:
        """Returns the case's result, or None if it may not run, or there is no time to."""
        task = Task.single(values, self._machine, "shrink")
        mark, key = task.mark_under(self._runner.testbed), self._key(task)
        if not mark.may_run() and mark.reason != self._tolerated:
            return None
        if key not in self._results:
            if time.monotonic() > self._ends:
                self._out_of_time = True
                return None
            self._results[key] = self._run(task)
        return self._results[key]

    def _fails_alike(self, values: Values) -> bool:
        result = self._result(values)
        if result is None or result.signature != self._signature:
            return False
        # A new failure must not shrink into a known one, where its mark would hide it.
        return self._began_as_known or not result.known

    def _fields_to_pin(self, start: Values) -> dict[str, str]:
        """Returns the fields whose default cures the case as it was found, each with that evidence.

        A tiny tensor can reach the same error by another road, such as tile padding in place of row major, and
        the shrunk case would then explain a failure that the user never had.
        """
        given = (name for name in ("layout", "api", "dtype", "buffer") if name in start)
        results = {name: self._result(refitted(start | {name: current().defaults[name]})) for name in given}
        return {
            name: f"the original case does not fail with {name}={result.params[name]}"
            for name, result in results.items()
            if result and result.status in statuses.CLEAN
        }

    def _shrink_once(self, start: Values, pinned: Collection[str]) -> Values:
        """Returns a simpler case. Hypothesis takes no first example, so most of each range is made to mean `start`."""
        rungs = {name: ladder[-1:] if name in pinned else ladder for name, ladder in simpler_values(start).items()}
        tops = tuple(len(ladder) - 1 for ladder in rungs.values())
        verdicts: dict[tuple[int, ...], bool] = {}
        reached_start = False

        def case_at(steps: tuple[int, ...]) -> Values:
            return assemble(start["op"], {name: rungs[name][step] for name, step in zip(rungs, steps, strict=True)})

        def fails(draws: tuple[int, ...]) -> bool:
            nonlocal reached_start
            steps = tuple(map(min, draws, tops))
            reached_start |= steps == tops
            # Until it finds `start` it is only guessing, and guesses are not worth a device's time.
            worth_running = reached_start or not any(steps)
            if draws not in verdicts:
                verdicts[draws] = worth_running and self._fails_alike(case_at(steps))
            return verdicts[draws]

        draws = st.tuples(*(st.integers(0, 127 if top else 0) for top in tops))
        with quietly(20_000, Phase.generate, Phase.shrink) as settings:
            try:
                return case_at(tuple(map(min, find(draws, fails, settings=settings, random=Random(0)), tops)))
            except NoSuchExample:
                return start

    def _what_matters(self, best: Values) -> Iterator[tuple[str, str]]:
        shown = Task.single(best, self._machine, "shrink").params(self._machine)
        for name, change in self._changes(best):
            result = self._result(refitted(best | change, shard_too=name != "shard_shape"))
            if result and result.signature != self._signature and result.status not in statuses.NOT_JUDGED:
                new = next(iter(change.values()))
                yield (
                    name,
                    f"with {name}={show(result.params.get(name, new))}, not {show(shown.get(name))}: {result.status}",
                )

    def _changes(self, best: Values) -> Iterator[tuple[str, Values]]:
        """Yields changes of one field each. The last change of a field that loses the failure is the one reported."""
        for name, rungs in simpler_values(best).items():
            if name in current().fields and name != "shard_shape":
                for option in reversed([*rungs[:-1], *_alternatives(name, best["op"])]):
                    # The public all-gather takes no link count, so the one cannot change without the other.
                    yield name, {name: option} | ({"num_links": "auto"} if option == "public" else {})
        for dim, size in enumerate(best["shape"]):
            if size > 1:
                yield "shape", {"shape": _resized(best["shape"], dim, size // 2)}

    def _largest_that_fits(self, failing: Values) -> Values | None:
        """Returns the largest case that passes, by bisecting the longest dim in whole tiles where there are tiles."""
        shape = failing["shape"]
        dim = shape.index(max(shape))
        unit = 32 if dim >= len(shape) - 2 and failing.get("layout") != "row_major" and shape[dim] > 32 else 1
        low, high, largest = 0, -(-shape[dim] // unit), None
        while high - low > 1:
            middle = (low + high) // 2
            case = refitted(
                failing | {"shape": _resized(shape, dim, middle * unit), "out_shard_shape": None}, shard_too=True
            )
            result = self._result(case)
            if result and result.status in statuses.CLEAN:
                low, largest = middle, result.params
            else:
                high = middle
        return largest


def _alternatives(name: str, op: str) -> list[Any]:
    """Returns other values of a field, which are no simpler, but may show that it matters."""
    registry = current()
    if name in registry.own_fields and name not in registry.op(op).own_fields:
        return []
    choices = registry.fields[name].choices
    if name == "dim":
        return [-1, -2]
    return list(choices) if len(choices) <= _MOST_ALTERNATIVES else []


def _resized(shape: tuple[int, ...], dim: int, size: int) -> tuple[int, ...]:
    return (*shape[:dim], size, *shape[dim + 1 :])
