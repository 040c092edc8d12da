"""This module turns a request into a plan: which vectors, in what order.

This module finds the suites that a request is about, and the earlier results that it asks to repeat.

This module says what a run wants of the suites that are too large to store.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np

from cclsweep import statuses
from cclsweep.errors import NothingToRun, SweepError
from cclsweep.loading.draws import Recall, Wanted
from cclsweep.loading.generation import Expander, Generated
from cclsweep.loading.modules import known_modules
from cclsweep.options import Selection
from cclsweep.select.budget import BudgetPlan
from cclsweep.select.candidates import Candidates, candidates_of, checked, select
from cclsweep.select.groups import Groups
from cclsweep.space.block import Codes
from cclsweep.space.spool import Spool
from cclsweep.space.values import fingerprint, id_prefix, id_to_number
from cclsweep.store import queries
from cclsweep.store.nights import History, Night
from cclsweep.store.plans import Entry, ListedPlan, Plan
from cclsweep.store.records import Result, Run, RunKind
from cclsweep.store.results import ResultStore
from cclsweep.store.vectors import Chunk, StoredSuite, VectorStore
from cclsweep.targets.testbed import Testbed


def to_repeat(run: Run, store: ResultStore) -> list[Result]:
    """Returns the results that --failed or --replay names. It notes their runs, since a resume must mean the same."""
    request = run.selection
    if not (request.failed or request.replay):
        return []
    history = History(store)
    if "repeats" not in run.subject:
        named = history.to_list(request.failed).runs if request.failed else history.runs
        run.subject["repeats"] = [each.uid for each in named]
    sources = Night([each for each in history.runs if each.uid in run.subject["repeats"]])
    if request.replay:
        numbers = {each.id for each in sources.runs}
        failed = [
            result for result in store.history(id_prefix(request.replay)) if result.failed and result.run in numbers
        ]
        if not failed:
            raise SweepError(f"vector {request.replay} has no failure to replay. `sweep show` lists its results.")
        run.subject["repeats"] = [sources.run(failed[-1].run).uid]
        # On an empty cache it would pass, and look mended.
        if sources.run(failed[-1].run).settings.keep_cache:
            run.settings = replace(run.settings, keep_cache=True)
        return [*queries.run_before_in_worker(store, failed[-1]), failed[-1]]
    if not (failures := list(store.results(sources.runs, statuses.FAILING))):
        raise NothingToRun(f"{sources.label} has no failures to rerun.")
    if any(each.kind is RunKind.TUNE for each in sources.runs):
        example = failures[0].vector_id
        raise SweepError(
            f"the candidates of a `tune` are in no suite. Run one again with `sweep repro {example} --run`."
        )
    return failures


def suites_for(request: Selection, repeated: Sequence[Result], expander: Expander) -> list[Generated]:
    """Returns the suites, up to date. A request for single vectors touches only the suites that had them."""
    if request.modules or request.suites or not (homes := _homes(request, repeated, expander)):
        return expander.generate(request.modules, request.suites, request.skip_modules)
    known = known_modules(expander.root, VectorStore(expander.root.vectors))
    return [
        generated
        for module in sorted({module for module, _ in homes if module in known})
        for generated in expander.generate([module], sorted(suite for owner, suite in homes if owner == module))
    ]


def _homes(request: Selection, repeated: Sequence[Result], expander: Expander) -> set[tuple[str, str]]:
    if repeated:
        return {(result.module, result.suite) for result in repeated}
    stored = VectorStore(expander.root.vectors).suites(expander.settings.machine.name)
    homes = [{(suite.module, suite.name) for suite in stored if suite.find(prefix)} for prefix in request.vectors]
    return set().union(*homes) if all(homes) else set()


# A budget chooses among this many draws. A quick target may run them all before its time is up.
_POOL_FOR_EACH_SECOND, _SMALLEST_POOL, _LARGEST_POOL = 20, 2000, 50_000


def recall_for(run: Run, repeated: Sequence[Result], results: Path | None) -> Recall:
    """Returns which earlier vectors a run must find again. `repeated` is what --failed or --replay names."""
    request = run.selection
    named = [*map(id_prefix, request.vectors), *(result.vector_id for result in repeated)]
    return Recall(results, run, None if not request.is_rerun else named)


def wanted_by(request: Selection, settings: Testbed, recall: Recall | None = None) -> Wanted | None:
    """Returns what to draw, or None if the request would take a whole suite."""
    wanted = Wanted(settings.setup, request.seed, include_quarantined=request.include_quarantined, recall=recall)
    if request.is_rerun:
        return wanted
    if request.sample or request.cover:
        return replace(wanted, sample=request.sample, cover=request.cover, where=request.where)
    if request.budget_s is None:
        return None
    # Each night draws afresh. Shards must draw alike, and all that they share of a night is its tag.
    night = request.tag or (recall.run.uid if recall and not request.shard else "")
    pool = min(max(_SMALLEST_POOL, int(request.budget_s * _POOL_FOR_EACH_SECOND)), _LARGEST_POOL)
    return replace(wanted, seed=int(fingerprint([request.seed, night]), 16), pool=pool, where=request.where)


class Planner:
    """A planner makes the plan of one run, from the run's own request. It generates the suites that are stale."""

    def __init__(self, run: Run, settings: Testbed, expander: Expander, history: ResultStore) -> None:
        self._run, self._settings, self._history = run, settings, history
        self._request = request = run.selection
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
        if request.sample or request.cover or request.where or request.is_rerun:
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
        sources = [(suite["module"], suite["suite"], suite["source"]) for suite in run.suites]
        software = {name: version for name, version in run.versions.items() if name not in ("python", "numpy")}
        run.fingerprint = fingerprint([sources, software])
        setting = [run.target, run.machine, run.environment_hash, run.fingerprint, run.settings.samples]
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
