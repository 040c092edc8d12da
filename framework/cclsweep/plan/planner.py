"""This module turns a request into a plan: which vectors, in what order."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from cclsweep.errors import NothingToRun, SweepError
from cclsweep.plan.budget import BudgetPlan
from cclsweep.plan.candidates import Candidates
from cclsweep.plan.drawing import recall_for, wanted_by
from cclsweep.plan.groups import Groups
from cclsweep.plan.request import Request
from cclsweep.plan.selection import candidates_of, checked, select
from cclsweep.plan.suites import suites_for, to_repeat
from cclsweep.sources.generation import Expander
from cclsweep.space.grouping import Codes
from cclsweep.space.spool import Spool
from cclsweep.space.values import fingerprint, id_prefix, id_to_number
from cclsweep.store.nights import Night
from cclsweep.store.plans import Entry, ListedPlan, Plan
from cclsweep.store.records import Run, RunKind
from cclsweep.store.results import ResultStore
from cclsweep.store.vectors import Chunk, StoredSuite
from cclsweep.targets.settings import Settings


class Planner:
    """A planner makes the plan of one run, from the run's own request. It generates the suites that are stale."""

    def __init__(self, run: Run, settings: Settings, expander: Expander, history: ResultStore) -> None:
        self._run, self._settings, self._history = run, settings, history
        self._request = request = Request.from_json(run.request)
        self._repeated = to_repeat(run, history)
        self._replayed = self._repeated if request.replay else []
        drawing = replace(expander, wanted=wanted_by(request, settings, recall_for(run, self._repeated, history.path)))
        found = [candidates_of(each, request, settings) for each in suites_for(request, self._repeated, drawing)]
        self.suites = [each.suite for each in found]
        self._candidates = checked(found, request, self._named_ids(expander.warnings))
        self._groups = Groups(settings)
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
                if result.after and not self._replayed:
                    warnings.append(f"{result.vector_id} fails only after other vectors. Use --replay to run those too")
            elif self._replayed:
                raise SweepError(f"cannot replay: {result.vector_id} is no longer a runnable vector of {label}.")
            elif label in by_label or not (request.modules or request.suites):
                or_else = ", or cannot be found in it" if label in by_label and by_label[label].drawn_from else ""
                warnings.append(f"{result.vector_id} failed, but is no longer a runnable vector of {label}{or_else}")
        for text in request.vectors:
            suite, vector_id = the_vector(self.suites, text)
            ids[suite.label].append(vector_id)
        return ids

    def plan(self) -> Plan:
        """Returns the plan. The run then has its counts and its plan key."""
        request = self._request
        if request.budget_s is None or self._replayed:
            chosen = select(self._candidates, request, all_by_default=self._settings.target.uses_cards)
            plan: Plan = ListedPlan(self._history, self._entries(chosen))
        else:
            plan = BudgetPlan(self._history, self._chosen_ids(), self._groups, request.budget_s)
        self._describe_run()
        return plan

    def keep_inventories(self) -> None:
        """Stores what each suite of a night declares."""
        for each in self._candidates if self._run.kind is RunKind.SWEEP else ():
            each.keep_inventory(self._history)

    def _in_shard(self, each: Candidates, ids: Codes) -> Codes:
        """Returns which of some selected vectors are this shard's, as indices, and counts them all."""
        self._selected[each.suite.label] += len(ids)
        self._checksum ^= int(np.bitwise_xor.reduce(ids.view(np.uint64)))
        return self._owed(each, ids)

    def _owed(self, each: Candidates, ids: Codes) -> Codes:
        index, shards = self._request.shard or (1, 1)
        mine = np.flatnonzero(ids.view(np.uint64) % np.uint64(shards) == index - 1)
        self._planned[each.suite.label] += len(mine)
        return mine

    def _chosen_ids(self) -> list[tuple[Candidates, Spool]]:
        request = self._request
        if request.sample or request.cover or request.where or request.kind is not RunKind.SWEEP:
            parts = ((each, rows.ids) for each, rows in select(self._candidates, request, all_by_default=True))
        else:
            parts = ((each, ids) for each in self._candidates for ids in each.ids_alone(self._history))
        spools = {each.suite.label: Spool() for each in self._candidates}
        for each, ids in parts:
            spools[each.suite.label].append(ids[self._in_shard(each, ids)])
        for each in self._candidates if not (request.sample or request.cover) else ():
            # These depend on this host's history, so they are no part of what the shards must agree on.
            for rows in each.also_owed():
                spools[each.suite.label].append(rows.ids[self._owed(each, rows.ids)])
        return [(each, spools[each.suite.label]) for each in self._candidates]

    def _entries(self, chosen: Iterable[tuple[Candidates, Chunk]]) -> Iterator[Entry]:
        replayed = {(r.module, r.suite, id_to_number(r.vector_id)): place for place, r in enumerate(self._replayed)}
        positions = count()
        for each, selected in chosen:
            rows, module, name = selected.take(self._in_shard(each, selected.ids)), each.suite.module, each.suite.name
            groups, ids = self._groups.of(each, rows) if len(rows.ids) else [], rows.ids.tolist()
            for group, number in ((groups[row], ids[row]) for row in each.chained(rows, groups).tolist()):
                if replayed:
                    yield Entry(False, 0, replayed[module, name, number], module, name, number)
                else:
                    yield Entry(group.is_last, group.number, next(positions), module, name, number)

    def _describe_run(self) -> None:
        run, request = self._run, self._request
        run.suites = [
            each.counts(self._selected[each.suite.label], self._planned[each.suite.label]) for each in self._candidates
        ]
        if not self._selected.total():
            raise NothingToRun(_why_nothing(Night([run])))
        selection = [[each.suite.label for each in self._candidates], +self._selected, self._checksum]
        setting = [run.target, run.machine, run.environment_hash, run.ttnn, run.request.get("samples")]
        if run.toolchain:
            setting.append(run.toolchain)
        run.plan_key = fingerprint([selection, setting, request.shard and request.shard[1], request.tag])


def _why_nothing(run: Night) -> str:
    reasons = "".join(f"\n  {number:,} invalid: {reason}" for reason, number in run.invalid_reasons.items())
    if run.quarantined:
        reasons += f"\n  {run.quarantined:,} quarantined: add --include-quarantined to run them"
    if run.is_estimated and not reasons:
        return (
            "no vector that was drawn matches the selection. Check that the suite has the values in --where. "
            "To find a rare vector, give its listed axes with `=`, and join those comparisons with `and`."
        )
    return f"nothing selected can run.{reasons}" if reasons else "no vector matches the selection. Widen it."


def the_vector(suites: Sequence[StoredSuite], text: str) -> tuple[StoredSuite, str]:
    """Returns the suite and the whole id of the vector that some digits name. Of several suites, it is the first."""
    found = [(suite, vector.id) for suite in suites for vector in suite.find(id_prefix(text))]
    if not found:
        raise SweepError(f"no selected suite has a vector {text}. `sweep show {text}` says what is known of it.")
    if len({vector_id for _, vector_id in found}) > 1:
        raise SweepError(f"{text} is the start of several vector ids. Give more digits.")
    return found[0]
