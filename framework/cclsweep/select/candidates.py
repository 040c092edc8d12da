"""Candidates: the vectors of one suite that a run may choose from. Every sample and every cover is taken from these.

They are the stored vectors that match --where and may run. A rerun narrows them to the vectors that it names, and
drawing to those that were drawn (drawing.py says when).

A sample is the candidates with the lowest `shuffle_keys`, and a cover is what `space.cover` picks. Both depend on the
set of candidates and on the seed alone, so all hosts agree.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

import numpy as np

from cclsweep.cases.derived import OFTEN_UNSUPPORTED, check_condition, condition_for, names_of, namespace
from cclsweep.cases.prediction import is_predicted
from cclsweep.errors import SweepError, unknown
from cclsweep.loading.draws import Draws
from cclsweep.loading.generation import Generated
from cclsweep.options import Selection
from cclsweep.space import where
from cclsweep.space.block import Block, Codes, Mask
from cclsweep.space.cover import Rows, cover, is_covered, rows_of, shuffle_keys
from cclsweep.space.criteria import WORST_RANK, Criteria
from cclsweep.space.formula import Namespace
from cclsweep.space.rules import Mark
from cclsweep.space.values import id_to_number
from cclsweep.store import inventories
from cclsweep.store.records import SuiteCounts
from cclsweep.store.results import ResultStore
from cclsweep.store.vectors import COLLECTIVE, Chunk, StoredSuite
from cclsweep.targets.testbed import Testbed

# With no option, a target that has no cards runs all of a suite up to this size, and a pairwise cover of a larger one.
RUN_ALL_UP_TO = 2000
PAIRWISE = 2
# Where the rest of a larger suite is all run, so many of its vectors are spent on each failure that is sure to show.
FEW_KNOWN_FAILURES = 8


def criteria_for(
    selection: Selection, testbed: Testbed, kind: str, axes: Sequence[str], helpers: Sequence[str]
) -> Criteria | None:
    """Returns what a run asks of a suite's vectors, or None if the suite lacks a name in --where and is passed over."""
    is_collective = kind == COLLECTIVE
    condition = None
    if selection.where is not None:
        condition = condition_for(selection.where, axes, helpers, collective=is_collective)
        if condition is None:
            return None
    often_unsupported = OFTEN_UNSUPPORTED if is_collective else None
    return Criteria(testbed.setup, selection.include_quarantined, condition, often_unsupported)


@dataclass
class Candidates:
    """The vectors of one suite that a run may choose from."""

    suite: StoredSuite
    criteria: Criteria
    testbed: Testbed
    seed: int
    # What was drawn for this run, if anything was.
    draws: Draws | None = None
    # The ids that a rerun names.
    named: Codes | None = None
    # By the code of a mark, how many vectors match. It is noted whenever all that count have been read.
    _tally: Counter[int] | None = field(default=None, init=False)

    def chunks(self) -> Iterator[Chunk]:
        """Yields the candidates."""
        if self.draws is not None and self.named is None:
            return self._runnable_among(self.draws.ids)
        return self._read_and_tally()

    def sparing_known_failures(self) -> Iterator[Chunk]:
        """Yields the candidates, but in a large suite only a few of each known failure."""
        for chunk in self.chunks():
            rows = np.flatnonzero(self._is_worth_running(chunk.ids, chunk.marks))
            if len(rows) > 0:
                yield chunk.take(rows)

    def ids(self, store: ResultStore, *, everything: bool) -> Iterator[Codes]:
        """Yields the ids of `chunks`, or else of `sparing_known_failures`. For a whole suite it reads no values."""
        if self.draws or self.named is not None or self.criteria.condition:
            for chunk in self.chunks():
                yield chunk.ids
            return
        if store.is_writable:  # The run will keep it anyway, and it is quicker to read than the suite.
            inventories.keep(store, self.suite)
        key = inventories.key_of(self.suite)
        parts = inventories.parts(store, key) if inventories.exists(store, key) else self.suite.ids_and_marks()
        for ids, marks in parts:
            yield ids[self._may_run[marks] & (everything or self._is_worth_running(ids, marks))]

    def among(self, ids: Codes) -> Iterator[Chunk]:
        """Yields those of some vectors that match and may run."""
        return self._runnable_among(ids)

    def recent_failures(self) -> Iterator[Chunk]:
        """Yields the runnable vectors that failed lately and were not drawn. A fresh draw would seldom meet them."""
        if self.draws is None or self.named is not None:
            return iter(())
        failed = np.fromiter(map(id_to_number, self.draws.failed_before), np.int64)
        return self._runnable_among(np.setdiff1d(failed, self.draws.ids))

    def sample(self, size: int) -> Chunk | None:
        """Returns up to `size` candidates in a random order, or None if there are none."""
        best = None
        for chunk in self.chunks():
            pool = chunk if best is None else Chunk.joined([best, chunk])
            best = pool.take(np.argsort(shuffle_keys(pool.ids, self.seed))[:size])
        return best

    def cover(self, strength: int) -> Iterator[Chunk]:
        """Yields a cover, in the order that it was picked."""
        if self.draws is not None and self.named is None:  # It was picked while the module was loaded.
            return self._in_order(self.draws.ids)
        return self._cover_of(self.chunks(), strength)

    def all_or_pairwise(self) -> Iterator[Chunk]:
        """Yields all the candidates if they are few, and otherwise a pairwise cover."""
        chunks = self.chunks()
        first = []
        for chunk in chunks:
            first.append(chunk)
            if sum(seen.size for seen in first) > RUN_ALL_UP_TO:
                return self._cover_of(chain(first, chunks), PAIRWISE)
        return iter([Chunk.joined(first)] if first else [])

    def rows_to_cover(self, chunk: Chunk, is_last_resort: Mask | None = None) -> Rows:
        """Returns some vectors as `cover` takes them. A last resort ranks below any vector that is not one."""
        known_failures = self._known_failures[chunk.marks]
        ranks = self.criteria.ranks(self.block(chunk), known_failures)
        if is_last_resort is not None:
            ranks = np.where(is_last_resort, ranks + WORST_RANK + 1, ranks)
        columns = [chunk.codes[axis] for axis in self._covered_axes]
        return rows_of(chunk.ids, self.seed, columns, ranks, known_failures)

    def block(self, chunk: Chunk) -> Block:
        """Returns some of the suite's vectors in the form that formulas read."""
        is_collective = self.suite.kind == COLLECTIVE
        return self.suite.block(chunk, namespace(self.testbed.machine) if is_collective else Namespace())

    def matching(self) -> list[tuple[Mark, int]]:
        """Returns how many vectors match with each mark, whether or not they may run or were drawn."""
        if self.named is None:
            if self.draws and self.suite.drawn_from:
                return list(self.draws.estimate)
            if self.criteria.condition is None:
                return self.suite.marks
        if self._tally is None:
            for _ in self._read_and_tally():
                pass
        assert self._tally is not None
        return [(self._marks[code], number) for code, number in self._tally.items()]

    def counts(self, selected: int, planned: int) -> SuiteCounts:
        """Returns the suite's counts, given how many of its vectors all the shards take, and how many this one does."""
        invalid: Counter[str] = Counter()
        quarantined: Counter[str] = Counter()
        runnable = 0
        for mark, number in self.matching():
            in_force = mark.on(self.criteria.setup)
            if number == 0:
                continue
            if in_force.may_run(self.criteria.include_quarantined):
                runnable += number
            elif in_force.kind == "invalid":
                invalid[in_force.reason] += number
            else:
                quarantined[in_force.reason] += number
        runnable = max(runnable, selected)  # No estimate may be less than what was really found.
        total = runnable + invalid.total() + quarantined.total()

        counts = SuiteCounts(
            module=self.suite.module,
            suite=self.suite.name,
            source=self.suite.source,
            inventory=inventories.key_of(self.suite),
            declared=self.suite.total,
            total=total,
            runnable=runnable,
            quarantined=quarantined.total(),
            quarantines=dict(quarantined),
            reasons=dict(invalid),
            selected=selected,
            planned=planned,
            estimated=False,
            unsettled=0,
            unsettled_tuples=[],
        )
        if self.draws and self.suite.drawn_from:
            counts["estimated"] = True
            counts["declared"] = max(self.suite.drawn_from, total) if self.criteria.condition else total
            counts["inventory"] = inventories.key_of_partial(self.draws.recalled)
            counts["unsettled"] = self.draws.unsettled
            counts["unsettled_tuples"] = list(self.draws.unsettled_tuples)
        return counts

    def keep_inventory(self, store: ResultStore) -> None:
        """Stores what the suite declares now, under the key that `counts` gives."""
        if self.draws and self.suite.drawn_from:
            inventories.keep_partial(store, self.draws.recalled)
        else:
            inventories.keep(store, self.suite)

    @cached_property
    def _marks(self) -> list[Mark]:
        return [mark for mark, _ in self.suite.marks]

    @cached_property
    def _may_run(self) -> Mask:
        return self.criteria.may_run(self._marks)

    @cached_property
    def _known_failures(self) -> Codes:
        return self.criteria.known_failures(self._marks)

    def _is_worth_running(self, ids: Codes, marks: Codes) -> Mask:
        if not self._sure_failures.any():
            return np.ones(len(ids), bool)
        return np.asarray((self._sure_failures[marks] == 0) | np.isin(ids, self._few_sure_failures))

    @cached_property
    def _sure_failures(self) -> Codes:
        """For each mark, a number for the failure that it is sure of, if only a few of those are to run. Else 0.

        A loose mark may cover vectors that pass, and those are all run. So is whatever --where or a rerun asks for.
        """
        runnable = sum(number for (_, number), may_run in zip(self.suite.marks, self._may_run, strict=True) if may_run)
        if runnable <= RUN_ALL_UP_TO or self.draws or self.named is not None or self.criteria.condition:
            return np.zeros(len(self._marks), np.int32)
        notes = [mark.on(self.criteria.setup).known_failures for mark in self._marks]
        is_sure = [any(note.strict or is_predicted(note.id) for note in of_mark) for of_mark in notes]
        return np.where(is_sure, self._known_failures, 0)

    @cached_property
    def _few_sure_failures(self) -> Codes:
        few: dict[int, Codes] = {}
        for ids, marks in self.suite.ids_and_marks():
            failures = self._sure_failures[marks]
            for failure in np.unique(failures[failures > 0]).tolist():
                pool = np.concatenate([few.get(failure, ids[:0]), ids[failures == failure]])
                few[failure] = pool[np.argsort(shuffle_keys(pool, self.seed))[:FEW_KNOWN_FAILURES]]
        return np.concatenate([np.zeros(0, np.int64), *few.values()])

    @cached_property
    def _covered_axes(self) -> list[int]:
        sizes = [len(texts) for texts in self.suite.texts]
        listed = [size for name, size in zip(self.suite.axes, sizes, strict=True) if name not in self.suite.dependent]
        return [axis for axis, size in enumerate(sizes) if is_covered(size, max(listed, default=0))]

    def _read_and_tally(self) -> Iterator[Chunk]:
        tally: Counter[int] = Counter()
        yield from self._runnable_among(self.named, tally)
        self._tally = tally

    def _runnable_among(self, ids: Codes | None, tally: Counter[int] | None = None) -> Iterator[Chunk]:
        """Yields the runnable vectors that have some ids, or any id. It adds all that match to a tally."""
        for chunk in self.suite.chunks(ids):
            matches = self.criteria.matches(self.block(chunk)) if self.criteria.condition else np.ones(chunk.size, bool)
            if tally is not None:
                tally.update(dict(enumerate(np.bincount(chunk.marks[matches]).tolist())))
            rows = np.flatnonzero(matches & self._may_run[chunk.marks])
            if len(rows) > 0:
                yield chunk.take(rows)

    def _cover_of(self, chunks: Iterable[Chunk], strength: int) -> Iterator[Chunk]:
        return self._in_order(cover(map(self.rows_to_cover, chunks), strength))

    def _in_order(self, ids: Codes) -> Iterator[Chunk]:
        """Yields the runnable vectors that have some ids, in the order of those."""
        chunks = list(self._runnable_among(ids))
        if chunks:
            found = Chunk.joined(chunks)
            place_of = {number: place for place, number in enumerate(ids.tolist())}
            yield found.take(np.argsort([place_of[number] for number in found.ids.tolist()]))


def candidates_of(generated: Iterable[Generated], selection: Selection, testbed: Testbed) -> list[Candidates]:
    """Returns the candidates of those suites that have all the names in --where."""
    found = []
    for suite, change in generated:
        criteria = criteria_for(selection, testbed, suite.kind, suite.axes, suite.helpers)
        if criteria is not None:
            draws = change if isinstance(change, Draws) else None
            found.append(Candidates(suite, criteria, testbed, selection.seed, draws))
    return found


def only_named(found: Iterable[Candidates], named: dict[str, list[str]]) -> list[Candidates]:
    """Returns candidates narrowed to some ids, which are given by the label of their suite."""
    narrowed = []
    for candidates in found:
        if ids := named.get(candidates.suite.label):
            narrowed.append(replace(candidates, named=np.fromiter(map(id_to_number, ids), np.int64)))
    return narrowed


def check_where(text: str | None, suites: Iterable[StoredSuite], found: Iterable[Candidates]) -> None:
    """Refuses a --where with a name that none of the suites has, or a comparison that fits none of the candidates'."""
    if text is None:
        return
    condition = where.parse(text)
    known: list[str] = []
    for suite in suites:
        known += names_of(suite.axes, suite.helpers, collective=suite.kind == COLLECTIVE)
    unknown_names = sorted(where.names(condition).difference(known))
    if unknown_names:
        raise SweepError(f"--where: {unknown('field', unknown_names[0], known)}")

    def blocks() -> Iterator[Block]:
        for candidates in found:
            yield from map(candidates.block, candidates.suite.chunks())

    check_condition(condition, blocks())


def select(
    found: Sequence[Candidates], selection: Selection, *, all_by_default: bool
) -> Iterator[tuple[Candidates, Chunk]]:
    """Yields the vectors that a selection takes from the candidates."""
    if selection.sample:
        yield from _dealt_sample(found, selection.sample)
        return
    for candidates in found:
        if selection.strength:
            chunks = candidates.cover(selection.strength)
        elif selection.everything or candidates.named is not None:
            chunks = candidates.chunks()
        elif all_by_default:
            chunks = candidates.sparing_known_failures()
        else:
            chunks = candidates.all_or_pairwise()
        for chunk in chunks:
            yield candidates, chunk


def _dealt_sample(found: Sequence[Candidates], size: int) -> Iterator[tuple[Candidates, Chunk]]:
    """Yields `size` vectors, one from each suite in turn, so that a large suite does not crowd out a small one."""
    samples = []
    for candidates in found:
        sample = candidates.sample(size)
        if sample is not None:
            samples.append((candidates, sample))
    # Each vector as its place in its own sample, and its suite. Sorted, these go round the suites.
    turns = []
    for suite, (_, sample) in enumerate(samples):
        turns += [(place, suite) for place in range(sample.size)]
    taken = Counter(suite for _, suite in sorted(turns)[:size])
    for suite, (candidates, sample) in enumerate(samples):
        if taken[suite]:
            yield candidates, sample.take(np.arange(taken[suite]))
