"""This module groups failures by signature, and finds what sets each group apart from the vectors that passed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import combinations
from operator import and_
from typing import Any, NamedTuple

from cclsweep import statuses
from cclsweep.space.values import show
from cclsweep.store import queries
from cclsweep.store.records import Result, Run
from cclsweep.store.results import ResultStore
from cclsweep.text import clip

_MOST_ALTERNATIVES, _MOST_CONDITIONS, _MOST_CANDIDATES = 4, 3, 48
_FLUSH_AT = 20_000


class Condition(NamedTuple):
    """A condition is one thing that all the failures of a group have in common."""

    feature: str
    text: str
    holds: Callable[[Any], bool]
    is_equality: bool = False


@dataclass
class Group:
    """A group is the failures that have one signature."""

    signature: str
    size: int
    example: Result
    conditions: list[Condition] = field(default_factory=list)
    # Of the vectors that passed in the same modules: how many there are, and how many meet the conditions.
    passed: int = 0
    passed_alike: int = 0

    @property
    def explanation(self) -> str:
        if not self.passed:
            return "nothing passed to compare them with"
        if not self.conditions:
            return "no axis value sets them apart from the vectors that passed"
        *others, last = (condition.text for condition in self.conditions)
        shared = f"{', '.join(others)} and {last}" if others else last
        subject = "it has" if self.size == 1 else f"all {self.size:,} have"
        those = "those" if others else "that"
        rest = (
            f"{self.passed_alike:,} with {those} passed" if self.passed_alike else f"nothing else with {those} passed"
        )
        return f"{subject} {shared}; {rest}"


def features(params: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yields the params, hashable, and for a shape the traits that ttnn's code paths turn on."""
    for name, value in params.items():
        yield name, show(value) if isinstance(value, (list, dict)) else value
    shape = params.get("shape")
    if isinstance(shape, list) and len(shape) >= 2 and all(type(size) is int for size in shape):
        yield "rank", len(shape)
        for back in (-1, -2):
            yield f"shape[{back}]", shape[back]
            yield f"shape[{back}] in whole tiles", shape[back] % 32 == 0


def failure_groups(store: ResultStore, runs: Sequence[Run], most: int) -> tuple[list[Group], int]:
    """Returns the largest groups, and how many there are in all. Results are streamed, so memory stays flat."""
    sizes = queries.failure_sizes(store, runs)
    studies = {signature: _Study(size) for signature, size in list(sizes.items())[:most]}
    if not studies:
        return [], 0
    for result in store.results(runs, statuses.FAILING):
        if result.signature in studies:
            studies[result.signature].add_failure(result)
    for module in {module for study in studies.values() for module in study.modules}:
        passed = queries.clean_params(store, runs, module)
        _tally([study for study in studies.values() if module in study.modules], passed)
    return [study.conclusion(signature) for signature, study in studies.items()], len(sizes)


class _Study:
    """A study explains one group. Each passing vector is reduced to a bit mask of the conditions that it meets."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.modules: set[str] = set()
        self.masks: Counter[int] = Counter()
        self._examples: list[Result] = []
        self._values: dict[str, Counter[Any]] = defaultdict(Counter)
        self._candidates: list[Condition] | None = None

    def add_failure(self, result: Result) -> None:
        self._examples = self._examples or [result]
        self.modules.add(result.module)
        for name, value in features(result.params):
            self._values[name][value] += 1

    @property
    def candidates(self) -> list[Condition]:
        """These are all that every failure of the group meets, the plainest first."""
        if self._candidates is None:
            shared = {name: list(seen) for name, seen in self._values.items() if seen.total() == self.size}
            found = [condition for name, values in shared.items() for condition in _conditions(name, values)]
            # A whole shape separates almost anything, and explains least.
            found.sort(key=lambda each: (not each.is_equality, each.feature == "shape"))
            self._candidates = found[:_MOST_CANDIDATES]
        return self._candidates

    def conclusion(self, signature: str) -> Group:
        chosen = self._separating() or self._best_effort()
        alike = sum(number for mask, number in self.masks.items() if all(mask >> bit & 1 for bit in chosen))
        conditions = [self.candidates[bit] for bit in sorted(chosen)]
        return Group(signature, self.size, self._examples[0], conditions, self.masks.total(), alike)

    def _separating(self) -> Sequence[int]:
        """Returns the fewest conditions that no passing vector meets, equalities if they suffice."""
        bits = range(len(self.candidates))
        met_by = [int("0" + "".join("01"[mask >> bit & 1] for mask in self.masks), 2) for bit in bits]
        telling = [bit for bit in bits if met_by[bit].bit_count() < len(self.masks)]
        for pool in ([bit for bit in telling if self.candidates[bit].is_equality], telling):
            for size in range(1, _MOST_CONDITIONS + 1):
                for chosen in combinations(pool, size):
                    if not reduce(and_, (met_by[bit] for bit in chosen)):
                        return chosen
        return ()

    def _best_effort(self) -> list[int]:
        chosen: list[int] = []
        left = dict(self.masks)
        while left and self.candidates and len(chosen) <= _MOST_CONDITIONS:
            kept = [sum(n for mask, n in left.items() if mask >> bit & 1) for bit in range(len(self.candidates))]
            if min(kept) > 0.8 * sum(left.values()):
                break
            chosen.append(kept.index(min(kept)))
            left = {mask: n for mask, n in left.items() if mask >> chosen[-1] & 1}
        return chosen


def _conditions(name: str, values: list[Any]) -> Iterator[Condition]:
    texts = sorted(clip(show(value), 60) for value in values[: _MOST_ALTERNATIVES + 1])
    if len(values) == 1:
        yield Condition(name, f"{name}={texts[0]}", lambda value: bool(value == values[0]), is_equality=True)
    elif len(values) <= _MOST_ALTERNATIVES:
        yield Condition(name, f"{name} in ({', '.join(texts)})", values.__contains__)
    if len(values) > 1 and all(type(value) in (int, float) for value in values):
        low, high = min(values), max(values)
        yield Condition(name, f"{name}>={low}", lambda value: type(value) in (int, float) and value >= low)
        yield Condition(name, f"{name}<={high}", lambda value: type(value) in (int, float) and value <= high)


def _tally(studies: Sequence[_Study], passed: Iterable[Mapping[str, Any]]) -> None:
    """Counts the passes for all the groups at once: their masks lie side by side in one integer."""
    by_feature: dict[str, list[tuple[int, Condition]]] = defaultdict(list)
    for number, study in enumerate(studies):
        for bit, condition in enumerate(study.candidates):
            by_feature[condition.feature].append((number * _MOST_CANDIDATES + bit, condition))
    known: dict[tuple[str, Any], int] = {}
    joint: Counter[int] = Counter()

    def flush() -> None:
        for mask, times in joint.items():
            for number, study in enumerate(studies):
                study.masks[mask >> number * _MOST_CANDIDATES & (1 << _MOST_CANDIDATES) - 1] += times
        joint.clear()
        known.clear()

    for params in passed:
        mask = 0
        for pair in features(params):
            if pair not in known:
                known[pair] = sum(1 << bit for bit, condition in by_feature[pair[0]] if condition.holds(pair[1]))
            mask |= known[pair]
        joint[mask] += 1
        if len(joint) + len(known) > _FLUSH_AT:
            flush()
    flush()
