"""This module turns a request into a plan: which vectors, in what order."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import groupby, repeat

import numpy as np

from cclsweep.errors import NothingToRun, SweepError
from cclsweep.plan import budget
from cclsweep.plan.request import Request
from cclsweep.plan.selection import Candidates, candidates_for, joined, select
from cclsweep.plan.suites import suites_for, to_repeat
from cclsweep.sources.generation import Expander
from cclsweep.space.block import Codes
from cclsweep.space.formula import Formula
from cclsweep.space.values import fingerprint, id_prefix, id_to_number
from cclsweep.store.nights import Night
from cclsweep.store.plans import Entry
from cclsweep.store.records import Run
from cclsweep.store.results import ResultStore
from cclsweep.store.vectors import COLLECTIVE, Chunk, StoredSuite
from cclsweep.targets.settings import Settings

_BATCH = 16_384


class Planner:
    """A planner makes the plan of one run, from the run's own request. It generates the suites that are stale."""

    def __init__(self, run: Run, settings: Settings, expander: Expander, history: ResultStore) -> None:
        self._run, self._settings, self._history = run, settings, history
        self._request = request = Request.from_json(run.request)
        self._repeated = to_repeat(run, history)
        self._replayed = self._repeated if request.replay else []
        self.suites = suites_for(request, self._repeated, expander)
        self._candidates = candidates_for(self.suites, request, settings, self._named_ids(expander.warnings))
        self._groups: dict[Hashable, int] = {}
        self._planned: Counter[str] = Counter()
        self._selected: Counter[str] = Counter()
        self._checksum = 0

    def _named_ids(self, warnings: list[str]) -> dict[str, list[str]] | None:
        request = self._request
        if not (request.vectors or self._repeated):
            return None
        ids: dict[str, list[str]] = defaultdict(list)
        by_label = {suite.label: suite for suite in self.suites}
        for result in self._repeated:
            label = f"{result.module}.{result.suite}"
            found = by_label[label].find(result.vector_id) if label in by_label else []
            if found and found[0].mark.kind != "invalid":
                ids[label].append(result.vector_id)
            elif self._replayed:
                raise SweepError(f"cannot replay: {result.vector_id} is no longer a runnable vector of {label}.")
            elif label in by_label or not (request.modules or request.suites):
                warnings.append(f"{result.vector_id} failed, but is no longer a runnable vector of {label}")
        for text in request.vectors:
            suite, vector_id = the_vector(self.suites, text)
            ids[suite.label].append(vector_id)
        return ids

    def entries(self) -> Iterator[Entry]:
        """Yields the plan. Once it is all drawn, the run has its counts and its plan key."""
        request = self._request
        all_by_default = self._settings.target.uses_cards or request.budget_s is not None
        chosen = self._in_shard(select(self._candidates, request, all_by_default=all_by_default))
        if self._replayed:
            yield from self._in_replay_order(chosen)
        elif request.budget_s is None:
            for each, rows in chosen:
                yield from self._entries(each, rows, [repeat(0)] * 3)
        else:
            yield from self._by_priority(chosen, request.budget_s)
        self._describe_run()

    def _in_shard(self, chosen: Iterable[tuple[Candidates, Chunk]]) -> Iterator[tuple[Candidates, Chunk]]:
        index, count = self._request.shard or (1, 1)
        for each, rows in chosen:
            unsigned = rows.ids.view(np.uint64)
            self._selected[each.suite.label] += len(unsigned)
            self._checksum ^= int(np.bitwise_xor.reduce(unsigned))
            if len(mine := np.flatnonzero(unsigned % np.uint64(count) == index - 1)):
                yield each, rows.take(mine)

    def _by_priority(self, chosen: Iterable[tuple[Candidates, Chunk]], budget_s: float) -> Iterator[Entry]:
        whole = []
        for _, pairs in groupby(chosen, key=lambda pair: pair[0].suite.number):
            owners, chunks = zip(*pairs, strict=True)
            whole += [(owners[0], rows)] if (rows := joined(chunks)) else []
        priorities = budget.prioritise(whole, self._history, self._run.target, budget_s) if whole else []
        for (each, rows), order in zip(whole, priorities, strict=True):
            for batch in np.array_split(np.arange(len(rows.ids)), len(rows.ids) // _BATCH + 1):
                yield from self._entries(each, rows.take(batch), [column[batch].tolist() for column in order])

    def _in_replay_order(self, chosen: Iterable[tuple[Candidates, Chunk]]) -> Iterator[Entry]:
        places = {(r.module, r.suite, id_to_number(r.vector_id)): place for place, r in enumerate(self._replayed)}
        for each, rows in chosen:
            for entry in self._entries(each, rows, [repeat(0)] * 3):
                yield entry._replace(position=places[entry.module, entry.suite, entry.vector])

    def _entries(self, each: Candidates, rows: Chunk, priority: Sequence[Iterable[float]]) -> Iterator[Entry]:
        suite, first = each.suite, self._planned.total()
        self._planned[suite.label] += len(rows.ids)
        places = (self._worker_groups(each, rows).tolist(), range(first, first + len(rows.ids)))
        return map(Entry, *priority, *places, repeat(suite.module), repeat(suite.name), rows.ids.tolist())

    def _worker_groups(self, each: Candidates, rows: Chunk) -> Codes:
        if each.suite.kind != COLLECTIVE:
            return np.full(len(rows.ids), self._groups.setdefault(each.suite.path, len(self._groups)))
        codes, groups = each.block(rows).map(Formula(self._worker_group, ("placement", "trace"), "grouping"))
        return np.array(groups)[codes]

    def _worker_group(self, placement: Hashable, trace: bool) -> int:
        return self._groups.setdefault((placement, self._settings.serving(trace).dispatch), len(self._groups))

    def _describe_run(self) -> None:
        run, request = self._run, self._request
        run.suites = [
            each.counts(self._selected[each.suite.label], self._planned[each.suite.label]) for each in self._candidates
        ]
        if not self._selected:
            raise NothingToRun(_why_nothing(Night([run])))
        selection = [[each.suite.label for each in self._candidates], self._selected, self._checksum]
        setting = [run.target, run.machine, run.environment_hash, run.ttnn, run.request.get("samples")]
        run.plan_key = fingerprint([selection, setting, request.shard and request.shard[1], request.tag])


def _why_nothing(run: Night) -> str:
    reasons = "".join(f"\n  {number:,} invalid: {reason}" for reason, number in run.invalid_reasons.items())
    if run.quarantined:
        reasons += f"\n  {run.quarantined:,} quarantined: add --include-quarantined to run them"
    return f"nothing selected can run.{reasons}" if reasons else "no vector matches the selection. Widen it."


def the_vector(suites: Sequence[StoredSuite], text: str) -> tuple[StoredSuite, str]:
    """Returns the suite and the whole id of the vector that some digits name. Of several suites, it is the first."""
    found = [(suite, vector.id) for suite in suites for vector in suite.find(id_prefix(text))]
    if not found:
        raise SweepError(f"no selected suite has a vector {text}. `sweep show {text}` says what is known of it.")
    if len({vector_id for _, vector_id in found}) > 1:
        raise SweepError(f"{text} is the start of several vector ids. Give more digits.")
    return found[0]
