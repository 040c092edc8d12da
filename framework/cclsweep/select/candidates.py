"""Candidates are the vectors of one suite that a run may choose from.

This module chooses stored vectors. A choice depends on the vectors and the seed alone, so all hosts agree.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain as in_turn

import numpy as np

from cclsweep.cases.derived import OFTEN_UNSUPPORTED, check_condition, condition_for, names_of, namespace
from cclsweep.errors import SweepError, unknown
from cclsweep.loading.draws import Draws
from cclsweep.loading.generation import Generated
from cclsweep.options import Selection
from cclsweep.space import where
from cclsweep.space.block import Block, Codes, Column, Mask
from cclsweep.space.cover import Rows, alike_in_a_row, cover, rows_of, shuffle_keys
from cclsweep.space.formula import Namespace
from cclsweep.space.rules import Mark
from cclsweep.space.values import id_to_text
from cclsweep.store import inventories
from cclsweep.store.records import SuiteCounts
from cclsweep.store.results import ResultStore
from cclsweep.store.vectors import COLLECTIVE, Chunk, StoredSuite
from cclsweep.targets.testbed import Testbed

RUN_ALL_UP_TO = 2000
# A larger suite is sampled from a stretch of its ids, which as hashes are in random order. The rest is never read.
_READ_WHOLE_UP_TO, _SHORTEST_STRETCH = 30_000, 2000


def joined(chunks: Iterable[Chunk]) -> Chunk | None:
    parts = list(chunks)
    if not parts:
        return None
    columns = [np.concatenate(column) for column in zip(*(part.codes for part in parts), strict=True)]
    return Chunk(np.concatenate([part.ids for part in parts]), np.concatenate([part.marks for part in parts]), columns)


@dataclass
class Candidates:
    """Candidates are the vectors of one suite that may run. Reading them counts those that may not."""

    suite: StoredSuite
    request: Selection
    settings: Testbed
    condition: where.Expression | None = None
    ids: Sequence[str] | None = None
    _by_mark: Counter[int] = field(default_factory=Counter)

    @cached_property
    def _marks(self) -> list[Mark]:
        return [mark.on(self.settings.setup) for mark, _ in self.suite.marks]

    @cached_property
    def _may_run(self) -> Mask:
        """This says of each mark, by its code, whether the run takes its vectors."""
        return np.array([mark.may_run(self.request.include_quarantined) for mark in self._marks])

    def block(self, chunk: Chunk) -> Block:
        """Returns some of the suite's vectors in the form that formulas read."""
        return self.suite.block(
            chunk, namespace(self.settings.machine) if self.suite.kind == COLLECTIVE else Namespace()
        )

    def chunks(self) -> Iterator[Chunk]:
        """Yields the vectors that match and may run."""
        self._by_mark.clear()
        for chunk in self.suite.chunks(self.ids):
            wanted = np.ones(len(chunk.ids), bool)
            if self.condition:
                wanted = where.evaluate(self.condition, self.block(chunk))
            self._by_mark.update(dict(enumerate(np.bincount(chunk.marks[wanted]).tolist())))
            if len(rows := np.flatnonzero(wanted & self._may_run[chunk.marks])):
                yield chunk.take(rows)

    def ids_alone(self, store: ResultStore) -> Iterator[Codes]:
        """Yields the ids of what `chunks` would with no condition. It is far quicker, as it reads no values."""
        self._by_mark.clear()
        key = inventories.key_of(self.suite)
        if store.is_writable:  # the run will keep it anyway, and it is quicker to read than the suite
            self.keep_inventory(store)
        for ids, marks in (
            inventories.parts(store, key) if inventories.exists(store, key) else self.suite.ids_and_marks()
        ):
            self._by_mark.update(dict(enumerate(np.bincount(marks).tolist())))
            yield ids[self._may_run[marks]]

    def _matching(self) -> list[tuple[Mark, int]]:
        return [(self._marks[code], number) for code, number in self._by_mark.items() if number]

    def counts(self, selected: int, planned: int) -> SuiteCounts:
        """Returns the counts of the vectors that match. They must have been read."""
        marks, reasons, quarantines = self._matching(), Counter[str](), Counter[str]()
        for mark, number in marks:
            if not mark.may_run(self.request.include_quarantined):
                (reasons if mark.kind == "invalid" else quarantines)[mark.reason] += number
        total = sum(number for _, number in marks)
        return SuiteCounts(
            module=self.suite.module,
            suite=self.suite.name,
            source=self.suite.source,
            inventory=inventories.key_of(self.suite),
            total=total,
            runnable=total - reasons.total() - quarantines.total(),
            quarantined=quarantines.total(),
            quarantines=dict(quarantines),
            declared=self.suite.total,
            reasons=dict(reasons),
            selected=selected,
            planned=planned,
            estimated=False,
            unsettled=0,
            unsettled_tuples=[],
        )

    def keep_inventory(self, store: ResultStore) -> None:
        """Stores what the suite declares now, under the key that `counts` gives."""
        inventories.keep(store, self.suite)

    def also_owed(self) -> Iterator[Chunk]:
        """Yields what a budget takes besides the selection, which for a whole suite has everything already."""
        return iter(())

    def sampled(self, size: int) -> Chunk | None:
        """Returns up to `size` vectors, in an order that depends on their ids and the seed alone."""
        best = None
        for chunk in self._to_sample(size):
            pool = joined([best, chunk]) if best else chunk
            best = pool.take(np.argsort(shuffle_keys(pool.ids, self.request.seed))[:size]) if pool else None
        return best

    def _to_sample(self, size: int) -> Iterator[Chunk]:
        if self.condition or self.ids is not None or self.suite.total <= _READ_WHOLE_UP_TO:
            return self.chunks()
        self._by_mark = Counter({code: number for code, (_, number) in enumerate(self.suite.marks)})
        start = int(shuffle_keys(np.zeros(1, int), self.request.seed).view(np.int64)[0])
        marks = np.flatnonzero(self._may_run).tolist()
        return self.suite.chunks(self.suite.ids_from(start, marks, max(size, _SHORTEST_STRETCH)))

    def covered(self, strength: int | None) -> Iterator[Chunk]:
        """Yields a cover. With no strength, it yields all of a small suite, and a pairwise cover of any other."""
        chunks, first = self.chunks(), []
        for chunk in chunks:
            first.append(chunk)
            if strength or sum(len(each.ids) for each in first) > RUN_ALL_UP_TO:
                ids = cover(map(self.to_cover, in_turn(first, chunks)), strength or 2)
                first = list(self.suite.chunks(list(map(id_to_text, ids.tolist()))))
                break
        yield from filter(None, [joined(first)])

    def to_cover(self, rows: Chunk, preference: Codes | int = 0) -> Rows:
        """Returns some vectors as `cover` takes them. A dependent axis takes part, unless it is the longest by far."""
        suite = self.suite
        sizes = dict(zip(suite.axes, map(len, suite.texts), strict=True))
        longest = max((size for name, size in sizes.items() if name not in suite.dependent), default=0)
        columns = [codes for codes, size in zip(rows.codes, sizes.values(), strict=True) if size <= max(longest, 16)]
        is_known = np.array([mark.kind == "known_failure" for mark, _ in suite.marks])[rows.marks]
        skipped = np.zeros(len(rows.ids), np.int8)
        if suite.kind == COLLECTIVE:
            skipped[self.block(rows).map(OFTEN_UNSUPPORTED).truth()] = 1
        return rows_of(rows.ids, self.request.seed, columns, skipped + 2 * preference, is_known)

    def chained(self, rows: Chunk, groups: Sequence[Hashable]) -> Codes:
        """Returns the order of some rows. Under --keep-cache, each is followed by the likest of its own group."""
        if not (self.settings.keep_cache and groups):
            return np.arange(len(groups))
        named = zip(self.suite.axes, rows.codes, strict=True)
        columns = [codes for name, codes in named if name not in self.suite.helpers]
        numbers = Column(np.arange(len(groups)), groups).interned().codes
        members = (np.flatnonzero(numbers == number) for number in np.unique(numbers))
        return np.concatenate([each[alike_in_a_row([column[each] for column in columns])] for each in members])


@dataclass(kw_only=True)
class DrawnCandidates(Candidates):
    """These are of a suite that is too large to store. They were chosen as they were drawn, and are all taken."""

    draws: Draws

    def ids_alone(self, store: ResultStore) -> Iterator[Codes]:
        return (chunk.ids for chunk in self.chunks())

    def covered(self, strength: int | None) -> Iterator[Chunk]:
        return self.chunks()

    def also_owed(self) -> Iterator[Chunk]:
        """Yields the recent failures, which a fresh draw would hardly ever meet again."""
        return replace(
            self, ids=sorted(set(self.draws.recalled.failed).difference(self.ids or ())), _by_mark=Counter()
        ).chunks()

    def _matching(self) -> list[tuple[Mark, int]]:
        if self.request.is_rerun:
            return super()._matching()
        return [(mark.on(self.settings.setup), number) for mark, number in self.draws.estimate if number]

    def counts(self, selected: int, planned: int) -> SuiteCounts:
        counts, draws = super().counts(selected, planned), self.draws
        # No estimate may be less than what was really found.
        counts["total"] += max(0, selected - counts["runnable"])
        counts["runnable"] = max(counts["runnable"], selected)
        counts["declared"] = max(self.suite.drawn_from or 0, counts["total"]) if self.condition else counts["total"]
        counts["inventory"], counts["estimated"] = inventories.key_of_some(draws.recalled.marks), True
        counts["unsettled"], counts["unsettled_tuples"] = draws.unsettled, draws.unsettled_tuples
        return counts

    def keep_inventory(self, store: ResultStore) -> None:
        inventories.keep_some(store, self.draws.recalled.marks)


def candidates_of(generated: Generated, request: Selection, settings: Testbed) -> Candidates:
    """Returns one suite's candidates."""
    suite, draws = generated
    if isinstance(draws, Draws):
        return DrawnCandidates(suite, request, settings, ids=draws.ids, draws=draws)
    return Candidates(suite, request, settings)


def checked(found: Sequence[Candidates], request: Selection, ids: Mapping[str, list[str]] | None) -> list[Candidates]:
    """Returns the candidates that a request leaves, or refuses its --where.

    `ids` narrows each suite, by label, to some vectors. --where skips the suites that lack one of its names.
    """
    known = [
        name
        for each in found
        for name in names_of(each.suite.axes, each.suite.helpers, collective=_is_collective(each))
    ]
    if ids is not None:
        found = [replace(each, ids=ids[each.suite.label]) for each in found if ids.get(each.suite.label)]
    if request.where is None:
        return list(found)
    condition = where.parse(request.where)
    for name in sorted({comparison.name for comparison in where.comparisons(condition)} - set(known)):
        raise SweepError(f"--where: {unknown('field', name, known)}")
    found = narrowed(found, request)
    check_condition(condition, (each.block(chunk) for each in found for chunk in each.suite.chunks()))
    return found


def _is_collective(each: Candidates) -> bool:
    return each.suite.kind == COLLECTIVE


def narrowed(found: Sequence[Candidates], request: Selection) -> list[Candidates]:
    """Returns the candidates of the suites that have all the names in --where, each with that as its condition."""
    if request.where is None:
        return list(found)
    conditions = (
        condition_for(request.where, each.suite.axes, each.suite.helpers, collective=_is_collective(each))
        for each in found
    )
    return [replace(each, condition=own) for each, own in zip(found, conditions, strict=True) if own]


def select(
    found: Sequence[Candidates], request: Selection, *, all_by_default: bool
) -> Iterator[tuple[Candidates, Chunk]]:
    """Yields the vectors that a request takes from the candidates."""
    if request.sample:
        yield from _sampled(found, request.sample)
        return
    for each in found:
        takes_all = not request.cover and (request.everything or all_by_default or each.ids)
        yield from ((each, chunk) for chunk in (each.chunks() if takes_all else each.covered(request.cover)))


def _sampled(found: Sequence[Candidates], size: int) -> Iterator[tuple[Candidates, Chunk]]:
    """Yields `size` vectors, dealt to the suites in turn, so that a large suite does not crowd out a small one."""
    hands = [(each, rows) for each in found if (rows := each.sampled(size))]
    deals = sorted((turn, hand) for hand, (_, rows) in enumerate(hands) for turn in range(len(rows.ids)))
    for hand, taken in sorted(Counter(hand for _, hand in deals[:size]).items()):
        yield hands[hand][0], hands[hand][1].take(np.arange(taken))
