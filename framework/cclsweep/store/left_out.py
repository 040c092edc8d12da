"""What a report with no tag and no run must answer for, beyond the latest night.

It cannot know which commands belong together. So it is not green while the latest run of any suite is red, or while a
module's latest command never got as far as a plan.

A later run replaces an earlier one's suites if it has a tag, or was made in this root. One that was merged in with no
tag may be another host's part of the same night, and replaces only those of its own root.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from cclsweep import statuses
from cclsweep.store.ledger import ledger_of
from cclsweep.store.nights import History, Night
from cclsweep.store.records import Run, RunKind
from cclsweep.store.results import ResultStore
from cclsweep.text import one_line

# Returns the name of the module that a word of a command line means here, or None if it means none.
ModuleNamed = Callable[[str], str | None]
Suite = tuple[str, str]

_HINT = "(to judge one night alone, name its tag or run)"


def red_suites_left_out(store: ResultStore, night: Night, origin: str, module_named: ModuleNamed) -> Iterator[str]:
    """Yields a gap for each other night that is red in what has not run since. `origin` is this root's."""
    history = History(store)
    judged = {run.night for run in night.runs}
    sweeps = sorted((run for run in history.runs if run.kind is RunKind.SWEEP), key=lambda run: run.sequence)
    # By night, the suites that last ran in it.
    last_suites: dict[str, set[Suite]] = defaultdict(set)
    # By suite, the runs of it that have been met, going back in time.
    later_runs: dict[Suite, list[Run]] = defaultdict(list)
    for run in reversed(sweeps):
        origins = {origin, *(other.origin for other in history.by_night[run.night])}
        replaces = partial(_replaces, run, origins)
        for suite in _suites_of(run):
            if not any(map(replaces, later_runs[suite])):
                last_suites[run.night].add(suite)
                later_runs[suite].append(run)
        if not run.plan_key and run.night not in judged:
            since = [later for later in sweeps if later.plan_key and replaces(later)]
            if asked := _not_run_since(run, since, history.runs, module_named):
                yield f"{asked} was last asked for in run {run.id}, which did not start {_HINT}"

    for name, suites in last_suites.items():
        if name not in judged:
            yield from _red_among(suites, store, Night.of(history.by_night[name]))


def _replaces(run: Run, origins: set[str], other: Run) -> bool:
    return other.sequence > run.sequence and bool(other.tag or other.origin in origins)


def _red_among(suites: set[Suite], store: ResultStore, night: Night) -> Iterator[str]:
    how = "is incomplete"
    if not ledger_of(store, night).gaps:
        suites = suites & store.counts_by_suite(night.runs, statuses.FAILING).keys()
        how = "failed"
    if suites:
        labels = one_line(", ".join(f"{module}.{suite}" for module, suite in sorted(suites)))
        yield f"{labels} last ran in {night.label}, which {how} {_HINT}"


def _not_run_since(run: Run, since: Sequence[Run], every_run: Sequence[Run], module_named: ModuleNamed) -> str:
    """Returns what a run with no plan asked for, that has not run since. A name that means nothing was mistyped."""
    asked = run.selection
    if asked.modules:
        ran = {module for later in since for module, _ in _suites_of(later)}
        waiting = set(filter(None, map(module_named, asked.modules))) - ran
        return one_line(", ".join(sorted(waiting)))
    known_suites = {suite for other in every_run for _, suite in _suites_of(other)}
    is_mistyped = run.was_refused or not known_suites.issuperset(asked.suites)
    if is_mistyped or any(not later.selection.modules for later in since):
        return ""
    return "every module"


def _suites_of(run: Run) -> set[Suite]:
    return {(suite["module"], suite["suite"]) for suite in run.suites}
