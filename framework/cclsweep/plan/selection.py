"""This module chooses stored vectors. A choice depends on the vectors and the seed alone, so all hosts agree."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from cclsweep.ccl.conditions import check_condition
from cclsweep.ccl.derived import as_stored, field_names, namespace
from cclsweep.errors import SweepError, unknown
from cclsweep.plan.request import Request
from cclsweep.space import where
from cclsweep.space.block import Block, Codes, Column
from cclsweep.space.chain import chain
from cclsweep.space.cover import cover, shuffle_keys
from cclsweep.space.formula import Formula, Namespace
from cclsweep.space.rules import Mark
from cclsweep.store import inventories
from cclsweep.store.records import SuiteCounts
from cclsweep.store.results import ResultStore
from cclsweep.store.vectors import COLLECTIVE, Chunk, StoredSuite
from cclsweep.targets.settings import Settings

RUN_ALL_UP_TO = 2000
_OFTEN_UNSUPPORTED = Formula.of(
    lambda memory_layout, out_memory_layout, _is_dispatched: (
        _is_dispatched or "single_bank" in (memory_layout, out_memory_layout)
    ),
    "",
)


def _names(suite: StoredSuite) -> list[str]:
    return [*field_names(), *suite.helpers] if suite.kind == COLLECTIVE else suite.axes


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
    request: Request
    settings: Settings
    condition: where.Expression | None = None
    ids: Sequence[str] | None = None
    _by_mark: Counter[int] = field(default_factory=Counter)

    @cached_property
    def _marks(self) -> list[Mark]:
        return [mark.on(self.settings.setup) for mark, _ in self.suite.marks]

    def block(self, chunk: Chunk) -> Block:
        """Returns some of the suite's vectors in the form that formulas read."""
        return self.suite.block(
            chunk, namespace(self.settings.machine) if self.suite.kind == COLLECTIVE else Namespace()
        )

    def chunks(self) -> Iterator[Chunk]:
        self._by_mark.clear()
        may_run = np.array([self._may_run(mark.kind) for mark in self._marks])
        for chunk in self.suite.chunks(self.ids):
            wanted = np.ones(len(chunk.ids), bool)
            if self.condition:
                wanted = where.evaluate(self.condition, self.block(chunk))
            self._by_mark.update(dict(enumerate(np.bincount(chunk.marks[wanted]).tolist())))
            if len(rows := np.flatnonzero(wanted & may_run[chunk.marks])):
                yield chunk.take(rows)

    def ids_alone(self, store: ResultStore) -> Iterator[Codes]:
        """Yields the ids of what `chunks` would with no condition. It is far quicker, as it reads no values."""
        self._by_mark.clear()
        may_run, key = np.array([self._may_run(mark.kind) for mark in self._marks]), inventories.key_of(self.suite)
        for ids, marks in (
            inventories.parts(store, key) if inventories.exists(store, key) else self.suite.ids_and_marks()
        ):
            self._by_mark.update(dict(enumerate(np.bincount(marks).tolist())))
            yield ids[may_run[marks]]

    def _may_run(self, kind: str) -> bool:
        return kind != "invalid" and (kind != "quarantine" or self.request.include_quarantined)

    def counts(self, selected: int, planned: int) -> SuiteCounts:
        """Returns the counts of the vectors that match. They must have been read."""
        marks = [(self._marks[code], number) for code, number in self._by_mark.items() if number]
        reasons, quarantines = Counter[str](), Counter[str]()
        for mark, number in marks:
            if not self._may_run(mark.kind):
                (reasons if mark.kind == "invalid" else quarantines)[mark.reason] += number
        total, runnable = self._by_mark.total(), sum(number for mark, number in marks if self._may_run(mark.kind))
        return SuiteCounts(
            module=self.suite.module,
            suite=self.suite.name,
            source=self.suite.source,
            inventory=inventories.key_of(self.suite),
            total=total,
            runnable=runnable,
            quarantined=quarantines.total(),
            quarantines=dict(quarantines),
            declared=self.suite.total,
            reasons=dict(reasons),
            selected=selected,
            planned=planned,
        )

    def covering(self, rows: Chunk, strength: int, preference: Codes | int = 0) -> Codes:
        """Returns a cover as indices into `rows`. It has a dependent axis too, unless that is the longest by far."""
        suite = self.suite
        sizes = dict(zip(suite.axes, map(len, suite.texts), strict=True))
        longest = max((size for name, size in sizes.items() if name not in suite.dependent), default=0)
        order = np.argsort(shuffle_keys(rows.ids, self.request.seed))
        columns = [
            codes[order] for codes, size in zip(rows.codes, sizes.values(), strict=True) if size <= max(longest, 16)
        ]
        is_known = np.array([mark.kind == "known_failure" for mark, _ in suite.marks])[rows.marks]
        skipped = np.zeros(len(order), np.int8)
        if suite.kind == COLLECTIVE:
            skipped[self.block(rows).map(_OFTEN_UNSUPPORTED).truth()] = 1
        return order[cover(columns, strength, (skipped + 2 * preference)[order], is_known[order])]

    def chained(self, rows: Chunk, groups: Sequence[Hashable]) -> Codes:
        """Returns the order of some rows. Under --keep-cache, each is followed by the likest of its own group."""
        if not (self.settings.keep_cache and groups):
            return np.arange(len(groups))
        named = zip(self.suite.axes, rows.codes, strict=True)
        columns = [codes for name, codes in named if name not in self.suite.helpers]
        numbers = Column(np.arange(len(groups)), groups).interned().codes
        members = (np.flatnonzero(numbers == number) for number in np.unique(numbers))
        return np.concatenate([each[chain([column[each] for column in columns])] for each in members])


def candidates_for(
    suites: Sequence[StoredSuite], request: Request, settings: Settings, ids: dict[str, list[str]] | None
) -> list[Candidates]:
    """Returns each suite's candidates.

    `ids` narrows each suite, by label, to some vectors. --where skips the suites that lack one of its names.
    """
    chosen = [suite for suite in suites if ids is None or ids.get(suite.label)]
    found = [Candidates(suite, request, settings, None, (ids and ids[suite.label]) or None) for suite in chosen]
    if request.where is None:
        return found
    condition = where.parse(request.where)
    known = [name for suite in suites for name in _names(suite)]
    for name in sorted({comparison.name for comparison in where.comparisons(condition)} - set(known)):
        raise SweepError(f"--where: {unknown('field', name, known)}")
    found = narrowed(found, request)
    check_condition(condition, (each.block(chunk) for each in found for chunk in each.suite.chunks()))
    return found


def narrowed(found: Sequence[Candidates], request: Request) -> list[Candidates]:
    """Returns the candidates of the suites that have all the names in --where, each with that as its condition."""
    if request.where is None:
        return list(found)
    condition = where.parse(request.where)
    read = {comparison.name for comparison in where.comparisons(condition)}

    def spelled_for(suite: StoredSuite) -> where.Expression:
        as_typed = suite.helpers if suite.kind == COLLECTIVE else suite.axes
        return where.respelled(condition, lambda name, text: text if name in as_typed else as_stored(name, text))

    return [replace(each, condition=spelled_for(each.suite)) for each in found if read <= set(_names(each.suite))]


def select(
    found: Sequence[Candidates], request: Request, *, all_by_default: bool
) -> Iterator[tuple[Candidates, Chunk]]:
    """Yields the vectors that a request takes from the candidates."""
    if request.sample:
        yield from _sampled(found, request.sample, request.seed)
        return
    for each in found:
        if not request.cover and (request.everything or all_by_default or each.ids):
            yield from ((each, chunk) for chunk in each.chunks())
        elif rows := joined(each.chunks()):
            is_small = not request.cover and len(rows.ids) <= RUN_ALL_UP_TO
            yield each, rows if is_small else rows.take(np.sort(each.covering(rows, request.cover or 2)))


def _sampled(found: Sequence[Candidates], size: int, seed: int) -> Iterator[tuple[Candidates, Chunk]]:
    """Yields `size` vectors, dealt to the suites in turn, so that a large suite does not crowd out a small one."""
    hands: list[tuple[Candidates, Chunk]] = []
    for each in found:
        best = None
        for chunk in each.chunks():
            pool = joined([best, chunk]) if best else chunk
            best = pool.take(np.argsort(shuffle_keys(pool.ids, seed))[:size]) if pool else None
        hands += [(each, best)] if best else []
    deals = sorted((turn, hand) for hand, (_, rows) in enumerate(hands) for turn in range(len(rows.ids)))
    for hand, taken in sorted(Counter(hand for _, hand in deals[:size]).items()):
        yield hands[hand][0], hands[hand][1].take(np.arange(taken))
