"""The vectors that a rerun names: by id with --vector, or as earlier results with --failed and --replay."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from cclsweep import statuses
from cclsweep.errors import NothingToRun, SweepError
from cclsweep.loading.generation import Expander, Generated
from cclsweep.loading.modules import known_modules
from cclsweep.options import Selection
from cclsweep.space.values import id_prefix
from cclsweep.store import queries
from cclsweep.store.nights import History, Night
from cclsweep.store.records import Result, Run, RunKind
from cclsweep.store.results import ResultStore
from cclsweep.store.vectors import StoredSuite, VectorStore


def results_to_repeat(run: Run, store: ResultStore) -> list[Result]:
    """Returns the results that --failed or --replay names. It notes their runs, since a resume must mean the same."""
    selection = run.selection
    if not (selection.failed or selection.replay):
        return []
    history = History(store)
    if "repeats" not in run.subject:
        named = history.to_list(selection.failed).runs if selection.failed else history.runs
        run.subject["repeats"] = [earlier.uid for earlier in named]
    sources = Night([earlier for earlier in history.runs if earlier.uid in run.subject["repeats"]])
    if selection.replay:
        return _results_to_replay(selection.replay, run, sources, store)

    failures = list(store.results(sources.runs, statuses.FAILING))
    if not failures:
        raise NothingToRun(f"{sources.label} has no failures to rerun.")
    if any(earlier.kind is RunKind.TUNE for earlier in sources.runs):
        command = f"sweep repro {failures[0].vector_id} --run"
        raise SweepError(f"the candidates of a `tune` are in no suite. Run one again with `{command}`.")
    return failures


def _results_to_replay(prefix: str, run: Run, sources: Night, store: ResultStore) -> list[Result]:
    """Returns a vector's latest failure, after the results that came before it in its worker."""
    numbers = {earlier.id for earlier in sources.runs}
    failures = [result for result in store.history(id_prefix(prefix)) if result.failed and result.run in numbers]
    if not failures:
        raise SweepError(f"vector {prefix} has no failure to replay. `sweep show` lists its results.")
    failure = failures[-1]
    failed_in = sources.run(failure.run)
    run.subject["repeats"] = [failed_in.uid]
    if failed_in.settings.keep_cache:  # On an empty cache it would pass, and look mended.
        run.settings = replace(run.settings, keep_cache=True)
    return [*queries.run_before_in_worker(store, failure), failure]


def generate_for_rerun(selection: Selection, repeated: Sequence[Result], expander: Expander) -> list[Generated] | None:
    """Returns, up to date, just the suites that had a rerun's vectors. It returns None if those are not known."""
    store = VectorStore(expander.root.vectors)
    owners = {(result.module, result.suite) for result in repeated}
    for prefix in selection.vectors:
        having = {
            (suite.module, suite.name) for suite in store.suites(expander.testbed.machine.name) if suite.find(prefix)
        }
        if not having:
            return None
        owners |= having

    known = known_modules(expander.root, store)
    suites_by_module: dict[str, list[str]] = defaultdict(list)
    for module, suite in sorted(owners):
        if module in known:
            suites_by_module[module].append(suite)
    generated = []
    for module, suites in suites_by_module.items():
        generated += expander.generate([module], suites)
    return generated


def named_ids(
    selection: Selection, repeated: Sequence[Result], suites: Sequence[StoredSuite], warnings: list[str]
) -> dict[str, list[str]]:
    """Returns the ids of a rerun's vectors, by the label of their suite. It warns of those that cannot be repeated."""
    ids: dict[str, list[str]] = defaultdict(list)
    by_label = {suite.label: suite for suite in suites}
    for result in repeated:
        label = f"{result.module}.{result.suite}"
        suite = by_label.get(label)
        found = suite.find(result.vector_id) if suite else []
        if found and found[0].mark.kind != "invalid":
            ids[label].append(result.vector_id)
            if result.after and not selection.replay:
                warnings.append(f"{result.vector_id} fails only after other vectors. Use --replay to run those too")
        elif selection.replay:
            raise SweepError(f"cannot replay: {result.vector_id} is no longer a runnable vector of {label}.")
        elif suite or not (selection.modules or selection.suites):  # Otherwise the command itself left its suite out.
            or_else = ", or cannot be found in it" if suite and suite.drawn_from else ""
            warnings.append(f"{result.vector_id} failed, but is no longer a runnable vector of {label}{or_else}")
    for prefix in selection.vectors:
        owner, vector_id = vector_named(prefix, suites)
        ids[owner.label].append(vector_id)
    return ids


def vector_named(prefix: str, suites: Sequence[StoredSuite]) -> tuple[StoredSuite, str]:
    """Returns the suite and the whole id of the vector that some digits name. Of several suites, it is the first."""
    found = []
    for suite in suites:
        found += [(suite, vector.id) for vector in suite.find(id_prefix(prefix))]
    if not found:
        raise SweepError(f"no selected suite has a vector {prefix}. `sweep show {prefix}` says what is known of it.")
    if len({vector_id for _, vector_id in found}) > 1:
        raise SweepError(f"{prefix} is the start of several vector ids. Give more digits.")
    return found[0]
