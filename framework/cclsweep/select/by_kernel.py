"""Choosing vectors by what they build: those to learn from, and then those that test some kernels.

The *survey* of a suite is the part of it that is run on the mock, to learn what the suite builds. It depends on the
suite and on --where alone, so every host surveys the same vectors. It is all of a small suite. Of any other it is:

- The smallest tensor on each route. A route is what ttnn picks a program by: the call, the layouts, the dim and the
  number of devices. Its special cases are for exact shapes, and a suite meets those where its tensors are a tile or
  two. Such a vector can be one in ten thousand, and no sample or pairwise cover finds it.
- The first vectors of a pairwise cover, which are the most unlike each other. They bring the larger tensors.

A *pool* is the vectors that are known to build some wanted parts. It gives them in this order:

1. A cover: a few that build all the parts, by the greedy method.
2. The rest, each the most unlike those before it for what it costs.

A known failure, or a vector that must be refused, is good whatever a kernel does. It is taken only into the cover, and
only for a part that no other vector builds. The constants are round numbers.
"""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

import numpy as np

from cclsweep.cases.built import Built, is_collective_kernel
from cclsweep.cases.derived import field_names
from cclsweep.cases.op import Op
from cclsweep.cases.tensors import TILE, Shape
from cclsweep.select.candidates import PAIRWISE, Candidates
from cclsweep.space.block import Codes
from cclsweep.space.cover import cover, shuffle_keys
from cclsweep.space.formula import Formula
from cclsweep.space.rules import Setup
from cclsweep.space.values import fingerprint
from cclsweep.store.vectors import COLLECTIVE, Chunk
from cclsweep.targets.catalog import HARDWARE

# A suite is surveyed whole up to this size. Saved cases are a model's own calls, each of which may be special.
_SMALL_SUITE = 64
_MOST_SAVED_CASES = 1000
# So many vectors of a cover are surveyed, and the cover is of a sample of this size.
_VARIED = 16
_SAMPLE_TO_COVER = 500
# A map keeps the vectors of each survey. Raise this when they would be picked differently.
_SURVEY_VERSION = 1

# On the simulator, moving this many elements takes about as long as all the rest of a small vector.
_ELEMENTS_PER_COST = 4e6
# Each row of a row-major tensor is moved by itself, which takes about as long as this many elements do.
_ELEMENTS_PER_ROW = 4096
_MOST_COST_OFF_CARDS = 16
# Somebody chose each vector of a small suite to take some path, where a large one varies fields that take none.
_MERIT_OF_SMALL_SUITE = 16
# So many vectors are put in order of unlikeness, from among so many. Any more come at random.
_MOST_ORDERED = 256
_MOST_COMPARED = 2000


def survey_key(candidates: Candidates, where: str | None) -> str:
    """Returns a hash of all that decides a suite's survey."""
    suite = candidates.suite
    return fingerprint([suite.key, suite.source, where, _SURVEY_VERSION])


def as_on_cards(candidates: Candidates) -> Candidates:
    """Returns candidates under the marks of cards. The mock also runs vectors that real kernels must not."""
    ttnn = candidates.testbed.ttnn
    setup = Setup(HARDWARE.name, ttnn.version, ttnn.commit, has_fast_dispatch=True)
    return replace(candidates, criteria=replace(candidates.criteria, setup=setup, include_quarantined=False))


def survey_of(candidates: Candidates) -> list[int]:
    """Returns the ids of the vectors to survey in a suite that is stored whole."""
    # All targets share one survey, whose vectors should pass with real data.
    candidates = replace(as_on_cards(candidates), seed=0, draws=None)

    most_whole = _SMALL_SUITE if candidates.suite.path else _MOST_SAVED_CASES
    sample = candidates.sample(max(_SAMPLE_TO_COVER, most_whole + 1))
    if sample is None:
        return []
    if sample.size <= most_whole:
        return sorted(sample.ids.tolist())
    varied = cover([candidates.rows_to_cover(sample)], PAIRWISE)[:_VARIED].tolist()
    smallest = _smallest_on_each_route(candidates) if candidates.suite.kind == COLLECTIVE else []
    return sorted({*varied, *smallest})


def _route(
    collective: Op, api: str, layout: str, memory_layout: str, dim: int, rank: int, num_devices: int
) -> Hashable:
    # Two ops may make one call, as all_gather and line_all_gather do.
    return collective.calls.get(api), layout, memory_layout, dim % max(rank, 1), num_devices


def _smallest_on_each_route(candidates: Candidates) -> list[int]:
    route_of = Formula.of(_route, "finding a vector's route")
    size_of = Formula(prod, ("shape",), "finding a vector's size")
    # By route, the size, the shuffle key and the id of the best so far.
    best: dict[Hashable, tuple[int, ...]] = {}
    for chunk in candidates.chunks():
        block = candidates.block(chunk)
        routes = block.map(route_of).interned()
        sizes = block.map(size_of)
        elements = np.array(sizes.values, np.float64)[sizes.codes]
        keys = shuffle_keys(chunk.ids, 0)
        ranks = candidates.rows_to_cover(chunk)["rank"]
        order = np.lexsort((keys, ranks, elements))
        codes, firsts = np.unique(routes.codes[order], return_index=True)
        for code, row in zip(codes.tolist(), order[firsts].tolist(), strict=True):
            route = routes.values[code]
            found = (int(elements[row]), int(ranks[row]), int(keys[row]), int(chunk.ids[row]))
            best[route] = min(found, best.get(route, found))
    return [number for *_, number in best.values()]


class Known(NamedTuple):
    """Those of a suite's candidates that the kernel map knows, with what each built."""

    candidates: Candidates
    built: Mapping[int, Built]

    @classmethod
    def among(cls, candidates: Candidates, built: Mapping[int, Built]) -> "Known":
        """Returns what is known of a suite, without the vectors that it no longer has or that may not run."""
        ids = np.array([number for number, record in built.items() if record.parts], np.int64)
        runnable = [number for chunk in candidates.among(ids) for number in chunk.ids.tolist()]
        return cls(candidates, {number: built[number] for number in runnable})


def vectors_by_part(known: Iterable[Known]) -> Counter[str]:
    """Returns how many vectors are known to build each kernel, factory and function."""
    return Counter(part for suite in known for built in suite.built.values() for part in built.parts)


def parts_to_cover(known: Iterable[Known]) -> set[str]:
    """Returns the collective kernels, and the functions too, since an op may have no kernel of its own."""
    parts: set[str] = set()
    for suite in known:
        for built in suite.built.values():
            parts.update(filter(is_collective_kernel, built.kernels), built.functions)
    return parts


@dataclass(frozen=True, eq=False)
class Pick:
    """One vector of a pool."""

    candidates: Candidates
    # Its id.
    number: int
    built: Built
    # The wanted parts that it builds.
    parts: frozenset[str]
    should_pass: bool
    # Its time on the simulator, over that of the smallest vector.
    cost: float
    # It is greater for a small suite and for a tensor that spans more of its dims, and less for one that costs more.
    merit: float
    shuffle_key: int


def by_suite(picks: Iterable[Pick]) -> Iterator[tuple[Candidates, Chunk]]:
    """Yields the values of some vectors, a suite at a time."""
    suites: dict[str, list[Pick]] = {}
    for pick in picks:
        suites.setdefault(pick.candidates.suite.label, []).append(pick)
    for own in suites.values():
        candidates = own[0].candidates
        for chunk in candidates.among(np.array([pick.number for pick in own], np.int64)):
            yield candidates, chunk


def _cost(shape: Shape, layout: str, num_devices: int, burst: int, iterations: int) -> float:
    elements = prod(shape)
    if layout == "row_major":
        elements = max(elements, prod(shape[:-1]) * _ELEMENTS_PER_ROW)
    # At worst, each device gets the tensors of all.
    return 1 + elements * num_devices**2 * burst * iterations / _ELEMENTS_PER_COST


def _dims_spanned(shape: Shape) -> int:
    """Returns how many dims have more than one step. A wrong stride or bound shows only along such a dim."""
    return sum(size > 1 for size in shape[:-2]) + sum(size > TILE for size in shape[-2:])


class Pool:
    """The vectors that are known to build any of some parts."""

    def __init__(self, known: Iterable[Known], wanted: Collection[str]) -> None:
        self._wanted = frozenset(wanted)
        found = [pick for suite in known for pick in self._picks_of(suite)]
        self.picks = sorted(found, key=lambda pick: (pick.shuffle_key, pick.candidates.suite.label))

    def _picks_of(self, known: Known) -> Iterator[Pick]:
        candidates = known.candidates
        ids = [number for number, built in known.built.items() if not self._wanted.isdisjoint(built.parts)]
        in_force = [mark.on(candidates.criteria.setup) for mark, _ in candidates.suite.marks] if ids else []
        is_small = sum(vectors for _, vectors in candidates.suite.marks) <= _SMALL_SUITE
        weight = _MERIT_OF_SMALL_SUITE if is_small else 1
        for chunk in candidates.among(np.array(ids, np.int64)):
            costs = _of_each(candidates, chunk, _cost, otherwise=1)
            spans = _of_each(candidates, chunk, _dims_spanned, otherwise=0)
            keys = shuffle_keys(chunk.ids, candidates.seed).tolist()
            for row, number in enumerate(chunk.ids.tolist()):
                built = known.built[number]
                mark = in_force[chunk.marks[row]]
                should_pass = not (mark.known_failures or mark.of_kind("must_reject"))
                merit = weight * (1 + spans[row]) / costs[row]
                parts = self._wanted & built.parts
                yield Pick(candidates, number, built, parts, should_pass, costs[row], merit, keys[row])

    def cover(self) -> list[Pick]:
        """Returns a few vectors that between them build all that the pool does."""
        # Of the vectors that build the same, only the best can be needed.
        best: dict[tuple[frozenset[str], bool], Pick] = {}
        for pick in sorted(self.picks, key=lambda pick: -pick.merit):
            best.setdefault((pick.parts, pick.should_pass), pick)
        missing = set(self._wanted)

        def worth(pick: Pick) -> tuple[bool, bool, int, float]:
            return pick.should_pass, pick.cost <= _MOST_COST_OFF_CARDS, len(pick.parts & missing), pick.merit

        picked = []
        while useful := [pick for pick in best.values() if pick.parts & missing]:
            picked.append(max(useful, key=worth))
            missing -= picked[-1].parts
        return picked

    def in_order(self, most: int, *, only_cheap: bool) -> list[Pick]:
        """Returns the whole cover, and then the other vectors that should pass, until there are `most`."""
        picked = self.cover()
        rest = [pick for pick in self.picks if pick.should_pass and pick not in picked]
        if only_cheap:
            rest = [pick for pick in rest if pick.cost <= _MOST_COST_OFF_CARDS]
        room = max(0, most - len(picked))
        unlike = _most_unlike(picked, rest[:_MOST_COMPARED], min(room, _MOST_ORDERED))
        taken = set(unlike)
        return picked + (unlike + [pick for pick in rest if pick not in taken])[:room]


def _of_each(candidates: Candidates, chunk: Chunk, function: Callable[..., float], otherwise: float) -> list[float]:
    """Returns a function of each vector's fields. A vector of a module's own function has no such fields."""
    if candidates.suite.kind != COLLECTIVE:
        return [otherwise] * chunk.size
    column = candidates.block(chunk).map(Formula.of(function, "weighing a vector"))
    return [column.values[code] for code in column.codes.tolist()]


def _most_unlike(before: Sequence[Pick], rest: Sequence[Pick], most: int) -> list[Pick]:
    """Returns some of the rest, each with the greatest product of its merit and the novelty of its traits.

    A trait's novelty is 1 / (1 + n) ** 2, once n of the vectors so far have it.
    """
    if not (rest and most):
        return []
    traits = _traits([*before, *rest])
    seen = np.bincount(traits[: len(before)].ravel(), minlength=traits.max() + 1)
    traits = traits[len(before) :]
    merits = np.array([pick.merit for pick in rest])
    picked = []
    for _ in range(min(most, len(rest))):
        novelty = 1 / (1 + seen) ** 2
        novelty[0] = 0
        scores = np.where(merits > 0, novelty[traits].sum(axis=1) * np.sqrt(merits), -1)
        row = int(scores.argmax())
        picked.append(rest[row])
        merits[row] = 0
        seen[traits[row]] += 1
    return picked


def _traits(picks: Sequence[Pick]) -> Codes:
    """Returns a row of numbers for each vector, padded with 0. Each stands for a field's value, or for a program."""
    found: dict[tuple[str, int], list[Hashable]] = {}
    for candidates, chunk in by_suite(picks):
        suite = candidates.suite
        block = candidates.block(chunk)
        columns = []
        for name in field_names() if suite.kind == COLLECTIVE else suite.axes:
            column = block.column(name)
            columns.append([(name, repr(column.values[code])) for code in column.codes.tolist()])
        for row, number in enumerate(chunk.ids.tolist()):
            found[suite.label, number] = [column[row] for column in columns]

    numbers: dict[Hashable, int] = {}
    rows = []
    for pick in picks:
        programs = tuple(program for kernel, program in pick.built.program_by_kernel.items() if kernel in pick.parts)
        own = [*found[pick.candidates.suite.label, pick.number], pick.built.kernels, pick.parts, programs]
        rows.append([numbers.setdefault(trait, len(numbers) + 1) for trait in own])
    width = max(map(len, rows))
    return np.array([row + [0] * (width - len(row)) for row in rows])
