"""From a run's selection to its plan: which vectors, in what order.

1. The suites are brought up to date, and each gives its candidates.
2. The selection takes some of those. Every shard does this alike, and keeps the ids that leave its own remainder.
3. They are put in order: at once and by worker group, or under a budget as the run goes.
4. The run gets its counts, its fingerprint, and the plan key by which shards are known to be of one selection.

For --changed and --cover kernels, steps 2 and 3 go by what the vectors are known to build, which a `Guide` tells.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Protocol

import numpy as np

from cclsweep.cases.built import short_name
from cclsweep.errors import NothingToRun
from cclsweep.loading.generation import Expander, Generated
from cclsweep.select.budget import BudgetPlan
from cclsweep.select.by_kernel import Known, Pool, parts_to_cover
from cclsweep.select.candidates import Candidates, candidates_of, check_where, only_named, select
from cclsweep.select.drawing import SelectionChooser
from cclsweep.select.groups import Groups, order_for_shared_cache
from cclsweep.select.reruns import generate_for_rerun, named_ids, results_to_repeat
from cclsweep.space.block import Codes
from cclsweep.space.spool import Spool
from cclsweep.space.values import fingerprint, id_prefix, id_to_number, id_to_text
from cclsweep.store.nights import Night
from cclsweep.store.plans import Entry, ListedPlan, Plan
from cclsweep.store.records import ChangedFile, KernelPlan, Run, RunKind, tested_in
from cclsweep.store.results import ResultStore
from cclsweep.store.vectors import Chunk
from cclsweep.targets.testbed import Testbed

# With no option that says how many, a change gets this many vectors. The simulator takes some minutes over them.
FOR_A_CHANGE_OFF_CARDS = 32
# On cards, or under a budget.
FOR_A_CHANGE = 2000
# Vectors that are chosen by kernel run in rounds, which end after 8, 32, 128 and so on. Within a round, those of one
# mesh stay together. So the most varied come first, and yet few meshes are opened.
_FIRST_ROUND = 8
_ROUND_GROWTH = 4


class Guide(Protocol):
    """Knows what vectors build. It may have to run some of them on the mock first."""

    def known(self, found: Sequence[Candidates]) -> list[Known]:
        """Returns what a selection by kernel may go by. For shards, it is the same on every host."""

    def known_to_budget(self, found: Sequence[Candidates]) -> list[Known]:
        """Returns what a budget may order its work by, which may be nothing."""

    def changed(self, known: Sequence[Known]) -> list[ChangedFile]:
        """Returns the selection's changed files."""


class Planner:
    """Makes the plan of one run. Making a planner generates the suites that are stale.

    Be `holding` the vector store from before then until the run ends. The plan and `suites` go on reading it.
    """

    def __init__(self, run: Run, testbed: Testbed, expander: Expander, store: ResultStore) -> None:
        self._run = run
        self._selection = run.selection
        self._testbed = testbed
        self._store = store
        self._groups = Groups(testbed)
        # By the label of a suite, how many vectors all the shards take, and how many this one does.
        self._selected: Counter[str] = Counter()
        self._planned: Counter[str] = Counter()
        # All the selected ids, folded together with exclusive or.
        self._checksum = 0

        self._repeated = results_to_repeat(run, store)
        generated = self._generate(expander)
        self.suites = [suite for suite, _ in generated]
        self._candidates = candidates_of(generated, self._selection, testbed)
        if self._selection.is_rerun:
            named = named_ids(self._selection, self._repeated, self.suites, expander.warnings)
            self._candidates = only_named(self._candidates, named)
        check_where(self._selection.where, self.suites, self._candidates)

    def plan(self, guide: Guide) -> Plan:
        """Returns the plan. The run then has its counts, its fingerprint and its plan key."""
        budget_s = self._selection.budget_s
        plan: Plan
        if self._selection.replay:
            plan = ListedPlan(self._store, self._entries_as_replayed())
        elif self._selection.is_by_kernel:
            plan = ListedPlan(self._store, self._entries_by_kernel(guide))
        elif budget_s is None:
            plan = ListedPlan(self._store, self._entries_by_group())
        else:
            spools = [(candidates, Spool()) for candidates in self._candidates]
            self._fill(spools)
            plan = BudgetPlan(self._store, spools, self._groups, budget_s, guide.known_to_budget(self._candidates))
        self._describe_run()
        return plan

    def keep_inventories(self) -> None:
        """Stores what each suite of a night declares."""
        if self._run.kind is RunKind.SWEEP:
            for candidates in self._candidates:
                candidates.keep_inventory(self._store)

    def _generate(self, expander: Expander) -> list[Generated]:
        selection = self._selection
        named = [*map(id_prefix, selection.vectors), *(result.vector_id for result in self._repeated)]
        chooser = SelectionChooser(selection, self._testbed, self._run, self._store.path, named)
        if chooser.can_draw:
            expander = replace(expander, chooser=chooser)  # The two share one list of warnings.
        if selection.is_rerun and not (selection.modules or selection.suites):
            generated = generate_for_rerun(selection, self._repeated, expander)
            if generated is not None:
                return generated
        return expander.generate(selection.modules, selection.suites, selection.skip_modules)

    def _chosen(self) -> Iterator[tuple[Candidates, Chunk]]:
        """Yields this shard's part of the selection."""
        uses_cards = self._testbed.target.uses_cards
        for candidates, chunk in select(self._candidates, self._selection, all_by_default=uses_cards):
            self._note_selected(candidates, chunk.ids)
            rows = self._plan_own_share(candidates, chunk.ids)
            if len(rows) > 0:
                yield candidates, chunk.take(rows)

    def _entries_by_group(self) -> Iterator[Entry]:
        positions = count()
        for candidates, chunk in self._chosen():
            suite = candidates.suite
            groups = self._groups.of(candidates, chunk)
            ids = chunk.ids.tolist()
            order = order_for_shared_cache(suite, chunk, groups) if self._testbed.keep_cache else range(chunk.size)
            for row in order:
                yield Entry(*groups[row], next(positions), suite.module, suite.name, ids[row])

    def _entries_as_replayed(self) -> Iterator[Entry]:
        """Yields the vectors as one group, in the order that they ran before."""
        position_of = {}
        for position, result in enumerate(self._repeated):
            position_of[result.module, result.suite, id_to_number(result.vector_id)] = position
        for candidates, chunk in self._chosen():
            for number in chunk.ids.tolist():
                vector = (candidates.suite.module, candidates.suite.name, number)
                yield Entry(False, 0, position_of[vector], *vector)

    def _entries_by_kernel(self, guide: Guide) -> list[Entry]:
        """Returns this shard's part of the picked vectors. The run is then of just the suites that have any."""
        self._run.kernels = self._pick_by_kernel(guide)
        position_of: dict[str, dict[int, int]] = {}
        for position, picked in enumerate(self._run.kernels["picked"]):
            label, _, vector_id = picked.rpartition(" ")
            position_of.setdefault(label, {})[id_to_number(vector_id)] = position
        self._candidates = [candidates for candidates in self._candidates if candidates.suite.label in position_of]

        entries = []
        for candidates in self._candidates:
            suite = candidates.suite
            positions = position_of[suite.label]
            for chunk in candidates.among(np.array(list(positions), np.int64)):
                self._note_selected(candidates, chunk.ids)
                groups = self._groups.of(candidates, chunk)
                for row in self._plan_own_share(candidates, chunk.ids).tolist():
                    number = int(chunk.ids[row])
                    is_last, group = groups[row]
                    entries.append(Entry(is_last, group, positions[number], suite.module, suite.name, number))
        return _in_rounds(entries)

    def _pick_by_kernel(self, guide: Guide) -> KernelPlan:
        selection = self._selection
        known = guide.known(self._candidates)
        changed = guide.changed(known)
        if self._is_resumed_unchanged(changed):
            return self._run.kernels

        wanted = {part for file in changed for part in file["parts"]} if changed else parts_to_cover(known)
        pool = Pool(known, wanted)
        if not pool.picks:
            raise NothingToRun(_why_no_kernel(changed))
        if selection.covers_kernels:
            picks = pool.cover()
        elif selection.everything:
            picks = pool.in_order(len(pool.picks), only_cheap=False)
            taken = set(picks)
            picks += [pick for pick in pool.picks if pick not in taken]
        else:
            uses_cards = self._testbed.target.uses_cards
            most = selection.sample or (FOR_A_CHANGE if uses_cards or selection.budget_s else FOR_A_CHANGE_OFF_CARDS)
            picks = pool.in_order(most, only_cheap=not uses_cards)[: selection.sample]
        picked = [f"{pick.candidates.suite.label} {id_to_text(pick.number)}" for pick in picks]
        return KernelPlan(changed=changed, picked=picked, known=len(pool.picks))

    def _is_resumed_unchanged(self, changed: Sequence[ChangedFile]) -> bool:
        """Returns whether the run has picked its vectors already, from the same suites and for the same edits."""
        earlier = self._run.kernels
        if "picked" not in earlier or _files_of(earlier["changed"]) != _files_of(changed):
            return False
        sources = {(suite.module, suite.name, suite.source) for suite in self.suites}
        return all((suite["module"], suite["suite"], suite["source"]) in sources for suite in self._run.suites)

    def _fill(self, spools: list[tuple[Candidates, Spool]]) -> None:
        """Fills each suite's spool with the ids among which this shard's budget chooses."""
        spool_of = {candidates.suite.label: spool for candidates, spool in spools}
        selection = self._selection
        if selection.sample or selection.cover:
            for candidates, chunk in select(self._candidates, selection, all_by_default=True):
                self._note_selected(candidates, chunk.ids)
                spool_of[candidates.suite.label].append(chunk.ids[self._plan_own_share(candidates, chunk.ids)])
            return
        for candidates, spool in spools:
            for ids in candidates.ids(self._store, everything=selection.everything):
                self._note_selected(candidates, ids)
                spool.append(ids[self._plan_own_share(candidates, ids)])
            # These depend on this host's history, so they are no part of what the shards must agree on.
            for chunk in candidates.recent_failures():
                spool.append(chunk.ids[self._plan_own_share(candidates, chunk.ids)])

    def _note_selected(self, candidates: Candidates, ids: Codes) -> None:
        self._selected[candidates.suite.label] += len(ids)
        self._checksum ^= int(np.bitwise_xor.reduce(ids.view(np.uint64)))

    def _plan_own_share(self, candidates: Candidates, ids: Codes) -> Codes:
        """Returns the places of those ids that are this shard's, and counts them as planned."""
        remainders = ids.view(np.uint64) % np.uint64(self._run.shard_count)
        own = np.flatnonzero(remainders == self._run.shard_index - 1)
        self._planned[candidates.suite.label] += len(own)
        return own

    def _describe_run(self) -> None:
        run = self._run
        labels = [candidates.suite.label for candidates in self._candidates]
        run.suites = []
        for label, candidates in zip(labels, self._candidates, strict=True):
            run.suites.append(candidates.counts(self._selected[label], self._planned[label]))
        if not self._selected.total():
            raise NothingToRun(_why_nothing(Night([run])))

        sources = [(suite["module"], suite["suite"], suite["source"]) for suite in run.suites]
        tested: list[object] = [sources, tested_in(run.versions)]
        if changed := run.kernels.get("changed"):
            tested.append(_files_of(changed))
        run.fingerprint = fingerprint(tested)

        vectors = [labels, [self._selected[label] for label in labels], self._checksum]
        conditions = [run.target, run.machine, run.environment_hash, run.fingerprint, run.settings.samples]
        shards = run.shard_count if run.shard else None
        run.plan_key = fingerprint([vectors, conditions, shards, run.tag])


def _files_of(changed: Sequence[ChangedFile]) -> list[tuple[str, str]]:
    return [(file["file"], file["digest"]) for file in changed]


def _in_rounds(entries: Sequence[Entry]) -> list[Entry]:
    """Returns entries with a group for each mesh in each round, numbered in the order that they are met."""
    numbers: dict[tuple[int, int], int] = {}
    round_ends = _FIRST_ROUND
    regrouped = []
    for place, entry in enumerate(sorted(entries, key=lambda entry: entry.position)):
        if place == round_ends:
            round_ends *= _ROUND_GROWTH
        number = numbers.setdefault((round_ends, entry.worker_group), len(numbers))
        regrouped.append(entry._replace(worker_group=number))
    return regrouped


def _why_no_kernel(changed: Sequence[ChangedFile]) -> str:
    if not changed:
        return "no vector of the selection is known to build a kernel. Widen it."
    reasons = "".join(f"\n  {short_name(file['file'])}: {file['obstacle']}" for file in changed)
    return f"no vector reaches what has changed, so it was not tested. `sweep kernels` lists what is reached.{reasons}"


def _why_nothing(night: Night) -> str:
    reasons = "".join(f"\n  {number:,} invalid: {reason}" for reason, number in night.invalid_reasons.items())
    if night.quarantined:
        reasons += f"\n  {night.quarantined:,} quarantined: add --include-quarantined to run them"
    if reasons:
        return f"nothing selected can run.{reasons}"
    if night.is_estimated:
        return (
            "no vector that was drawn matches the selection. Check that the suite has the values in --where. "
            "To find a rare vector, give its listed axes with `=`, and join those comparisons with `and`."
        )
    return "no vector matches the selection. Widen it."
