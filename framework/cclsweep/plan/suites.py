"""This module finds the suites that a request is about, and the earlier results that it asks to repeat."""

from collections.abc import Sequence

from cclsweep import statuses
from cclsweep.errors import NothingToRun, SweepError
from cclsweep.plan.request import Request
from cclsweep.sources.catalog import known_modules
from cclsweep.sources.generation import Expander, Generated
from cclsweep.space.values import id_prefix
from cclsweep.store import queries
from cclsweep.store.nights import History, Night
from cclsweep.store.records import Result, Run, RunKind
from cclsweep.store.results import ResultStore
from cclsweep.store.vectors import VectorStore


def to_repeat(run: Run, store: ResultStore) -> list[Result]:
    """Returns the results that --failed or --replay names. It notes their runs, since a resume must mean the same."""
    request = Request.from_json(run.request)
    if not (request.failed or request.replay):
        return []
    history = History(store)
    if "repeats" not in run.request:
        named = history.to_list(request.failed).runs if request.failed else history.runs
        run.request["repeats"] = [each.uid for each in named]
    sources = Night([each for each in history.runs if each.uid in run.request["repeats"]])
    if request.replay:
        numbers = {each.id for each in sources.runs}
        failed = [
            result for result in store.history(id_prefix(request.replay)) if result.failed and result.run in numbers
        ]
        if not failed:
            raise SweepError(f"vector {request.replay} has no failure to replay. `sweep show` lists its results.")
        run.request["repeats"] = [sources.run(failed[-1].run).uid]
        # On an empty cache it would pass, and look mended.
        run.request["keep_cache"] = run.request.get("keep_cache") or bool(
            sources.run(failed[-1].run).request.get("keep_cache")
        )
        return [*queries.run_before_in_worker(store, failed[-1]), failed[-1]]
    if not (failures := list(store.results(sources.runs, statuses.FAILING))):
        raise NothingToRun(f"{sources.label} has no failures to rerun.")
    if any(each.kind is RunKind.TUNE for each in sources.runs):
        example = failures[0].vector_id
        raise SweepError(
            f"the candidates of a `tune` are in no suite. Run one again with `sweep repro {example} --run`."
        )
    return failures


def suites_for(request: Request, repeated: Sequence[Result], expander: Expander) -> list[Generated]:
    """Returns the suites, up to date. A request for single vectors touches only the suites that had them."""
    if request.modules or request.suites or not (homes := _homes(request, repeated, expander)):
        return expander.generate(request.modules, request.suites, request.skip_modules)
    known = known_modules(expander.root, VectorStore(expander.root.vectors))
    return [
        generated
        for module in sorted({module for module, _ in homes if module in known})
        for generated in expander.generate([module], sorted(suite for owner, suite in homes if owner == module))
    ]


def _homes(request: Request, repeated: Sequence[Result], expander: Expander) -> set[tuple[str, str]]:
    if repeated:
        return {(result.module, result.suite) for result in repeated}
    stored = VectorStore(expander.root.vectors).suites(expander.settings.machine.name)
    homes = [{(suite.module, suite.name) for suite in stored if suite.find(prefix)} for prefix in request.vectors]
    return set().union(*homes) if all(homes) else set()
