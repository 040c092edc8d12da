"""What a report with no tag and no run must answer for, beyond the latest night.

It cannot know which commands belong together. So it is not green while any of these holds:

- The latest run of some suite, on some target and machine, is in a night that is red for it.
- A vector's last result there is a failure, as when later runs took other samples, or a rerun failed.
- A module's latest command never got as far as a plan.

Pruning keeps such a failure, and a run that was cut short.

A run is later than another if it came after it, and has a tag or was made in this root. One that was merged in with no
tag may be another host's part of the same night, and is later only than those of its own root.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from cclsweep import statuses
from cclsweep.store import inventories, queries
from cclsweep.store.ledger import ledger_of
from cclsweep.store.nights import History, Night
from cclsweep.store.queries import SuiteKey
from cclsweep.store.records import Run, RunKind
from cclsweep.store.results import ResultStore
from cclsweep.text import count, one_line

# Returns the name of the module that a word of a command line means here, or None if it means none.
ModuleNamed = Callable[[str], str | None]
# Returns the suites in which a night has new slowdowns.
SlowerIn = Callable[[Night], set[SuiteKey]]

_HINT = "(to judge one night alone, name its tag or run)"


class LeftOut:
    """The rest of a store, as seen from its latest night. `origin` is this root's."""

    def __init__(self, store: ResultStore, origin: str, module_named: ModuleNamed, slower_in: SlowerIn) -> None:
        self._store = store
        self._origin = origin
        self._module_named = module_named
        self._slower_in = slower_in
        self._history = History(store)
        self._runs = sorted([*self._history.pruned, *self._history.runs], key=lambda run: run.sequence)

    def gaps(self, latest: Night) -> Iterator[str]:
        """Yields a sentence for each thing that is red, outside the latest night."""
        judged = {run.night for run in latest.runs}
        # By night, the suites that last ran in it.
        last_suites: dict[str, set[SuiteKey]] = defaultdict(set)
        for run in reversed(self._runs):
            if run.kind not in (RunKind.SWEEP, RunKind.RERUN) or run.night in judged:
                continue
            later = self._later_than(run)
            here = [other for other in later if other.place == run.place]
            if run.kind is RunKind.RERUN:
                yield from self._standing_failures(run, later, here, but_for=self._failing_in(latest, run))
                continue
            if not run.plan_key:
                yield from self._if_not_run_since(run, later)
                continue
            last_here = set() if run.is_pruned else _suites_of([run]) - _suites_of(_sweeps(here))
            last_suites[run.night] |= {suite for suite in last_here if self._exists(suite, run, later)}
            yield from self._standing_failures(run, later, here, but_for=last_here)
        for name, suites in last_suites.items():
            if suites:
                yield from self._if_red(suites, Night.of(self._history.by_night[name]))
        if len(judged) > 1:
            yield from self._slowdowns_among(judged)

    def _failing_in(self, night: Night, like: Run) -> set[SuiteKey]:
        """Returns the suites that fail in a night, at the place of a run."""
        runs = [run for run in night.runs if run.place == like.place]
        return set(self._store.counts_by_suite(runs, statuses.FAILING))

    def _slowdowns_among(self, names: set[str]) -> Iterator[str]:
        """Yields a gap for each tag that one merge brought, and that is slower than another which it brought."""
        for night in self._history.nights:
            if night.tag and night.runs[0].night in names and self._slower_in(night):
                yield f"{night.label} got slower {_HINT}"

    def _later_than(self, run: Run) -> list[Run]:
        origins = {self._origin, run.origin, *(other.origin for other in self._history.by_night.get(run.night, []))}
        after = [other for other in self._runs if other.plan_key and other.sequence > run.sequence]
        return [other for other in after if other.tag or other.origin in origins]

    def _if_red(self, suites: set[SuiteKey], night: Night) -> Iterator[str]:
        failing = self._store.counts_by_suite(night.runs, statuses.FAILING).keys()
        if ledger_of(self._store, night).gaps:
            how = "is incomplete"
        elif not suites.isdisjoint(failing):
            suites = suites & failing
            how = "failed"
        else:
            suites = suites & self._slower_in(night)
            how = "got slower"
        if suites:
            labels = one_line(", ".join(f"{module}.{suite}" for module, suite in sorted(suites)))
            yield f"{labels} last ran in {night.label}, which {how} {_HINT}"

    def _standing_failures(
        self, run: Run, later: Sequence[Run], here: Sequence[Run], but_for: set[SuiteKey]
    ) -> Iterator[str]:
        """Yields a gap for each suite in which some of a run's failures could run again, and have not."""
        failures: dict[SuiteKey, list[str]] = defaultdict(list)
        for module, name, vector_id in queries.failures_not_run_since(self._store, run, here):
            failures[module, name].append(vector_id)
        for suite, ids in failures.items():
            if suite in but_for or not self._exists(suite, run, later):
                continue
            if standing := self._still_runnable(suite, ids, here):
                vectors = f"{count(len(standing), 'vector')} of {'.'.join(suite)}"
                yield f"{vectors} failed in run {run.id}, and did not run again: first, {standing[0]} {_HINT}"

    def _still_runnable(self, suite: SuiteKey, ids: list[str], here: Sequence[Run]) -> list[str]:
        """Returns those of some vectors that a suite could run when it was last swept. With no record, that is all."""
        for run in reversed(_sweeps(here)):
            for counts in run.suites:
                is_whole = not counts["estimated"] and inventories.exists(self._store, counts["inventory"])
                if (counts["module"], counts["suite"]) == suite and is_whole:
                    marks = inventories.marks_of(self._store, counts["inventory"], ids)
                    return [vector_id for vector_id, mark in marks if mark.may_run(run.selection.include_quarantined)]
        return ids

    def _exists(self, suite: SuiteKey, run: Run, later: Sequence[Run]) -> bool:
        """Returns whether a suite could run again. Another host may have modules that this one lacks."""
        module, _ = suite
        if (run.origin == self._origin or run.is_pruned) and self._module_named(module) is None:
            return False
        for other in reversed(_sweeps(later)):
            suites = _suites_of([other])
            took_every_suite = not (other.selection.suites or other.selection.where)
            if suite in suites or (took_every_suite and module in {name for name, _ in suites}):
                return suite in suites
        return True

    def _if_not_run_since(self, run: Run, later: Sequence[Run]) -> Iterator[str]:
        """Yields a gap if what a run with no plan asked for has not run since. A name that means nothing was a slip."""
        asked = run.selection
        named = set(filter(None, map(self._module_named, asked.modules)))
        waiting = {module for module in named if not _has_run_since(module, run, _sweeps(later))}
        if not asked.modules:
            was_a_slip = run.was_refused or not {name for _, name in _suites_of(self._runs)}.issuperset(asked.suites)
            if not was_a_slip and all(other.selection.modules for other in _sweeps(later)):
                waiting = {"every module"}
        if waiting:
            modules = one_line(", ".join(sorted(waiting)))
            yield f"{modules} was last asked for in run {run.id}, which did not start {_HINT}"


def _has_run_since(module: str, run: Run, later: Sequence[Run]) -> bool:
    """Returns whether some sweeps had those suites of a module that a run asked for."""
    with_it = [other for other in later if module in {name for name, _ in _suites_of([other])}]
    if any(not other.selection.suites for other in with_it):
        return True
    if "unknown suite" in run.stopped:
        return bool(with_it)
    asked_since = {suite for other in with_it for suite in other.selection.suites}
    return bool(run.selection.suites) and asked_since.issuperset(run.selection.suites)


def _sweeps(runs: Sequence[Run]) -> list[Run]:
    return [run for run in runs if run.kind is RunKind.SWEEP]


def _suites_of(runs: Sequence[Run]) -> set[SuiteKey]:
    return {suite for run in runs for suite in run.suite_keys}
