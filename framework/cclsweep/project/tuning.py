"""`tune`: it ranks the ways to make one call, or each call of a suite."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from cclsweep.answers import DefaultWay, RankedWay, TunedCall, TuneResult, WinningWay
from cclsweep.cases.derived import values_of
from cclsweep.errors import Exit, NothingToRun, SweepError
from cclsweep.explore.tune import Tuner, Tuning, candidates_for, read_over
from cclsweep.importers.spellings import read_case
from cclsweep.options import Selection, Settings, fixed_in
from cclsweep.project.workspace import Workspace
from cclsweep.render.tuning import text_of
from cclsweep.run.stopping import Stopped
from cclsweep.space.values import Values, id_to_text, plain
from cclsweep.statuses import Status, Stop, of_barred
from cclsweep.store.ledger import ledger_of_run
from cclsweep.store.records import Result, RunKind
from cclsweep.store.vectors import COLLECTIVE, StoredSuite, Vector, VectorStore, holding
from cclsweep.targets.catalog import Target
from cclsweep.targets.testbed import Testbed
from cclsweep.text import count

MOST_CALLS = 200


def tune(
    workspace: Workspace,
    cells: Mapping[str, object],
    suite: str | None,
    over: Mapping[str, Iterable[object] | str],
    settings: Settings,
    budget_s: float | None,
    *,
    resume: bool,
) -> TuneResult:
    """Tunes the call that `cells` are the fields of, or else each call of a suite, with those fields given to it."""
    is_one_call = bool(cells) and not suite
    is_suite = bool(suite) and not {"op", "shape"} & cells.keys()
    if not (is_one_call or is_suite):
        raise SweepError("give one call, as in `tune all_gather shape=1,1,32,64`, or else --suite.")
    if any(fixed_in(settings).values()):
        raise SweepError("tune times each candidate in its own way, and takes no perf, samples or keep_cache.")
    selection = Selection(suites=(suite,) if suite else (), budget_s=budget_s)
    with workspace.running(RunKind.TUNE, selection, settings) as runner:
        target = runner.testbed.target
        varied = read_over(over)
        if suite:
            with holding(workspace.root.vectors):
                calls = _calls_of_suite(workspace, suite, cells, runner.testbed)
        else:
            calls = [(read_case(cells), 1)]
        entries = [(candidates_for(values, varied, runner.testbed), times) for values, times in calls]
        runnable = sum(len(candidates.runnable) for candidates, _ in entries)
        if not runnable:
            reasons = sum((candidates.left_out for candidates, _ in entries), Counter[str]())
            raise NothingToRun(f"no candidate can run: {'; '.join(why for why, _ in reasons.most_common(3))}.")
        # Where times mean nothing, one checked call tells all that there is to tell.
        runner.run.settings = replace(runner.run.settings, samples=int(target.ranks_times))
        runner.run.subject = {"tuning": plain([suite, calls if cells else None, dict(varied)])}
        if resume and (earlier := runner.recording.run_to_resume()):
            runner.recording.resume(earlier)
        workspace.note(f"Tuning {count(len(calls), 'call')} on {target.name}, with {count(runnable, 'candidate')}.")
        with runner.session(workspace.display(runner)):
            tuner = Tuner(runner)
            tunings = [tuner.add(candidates, times) for candidates, times in entries]
            _race(tuner, tunings, target)
        ledger = ledger_of_run(runner.store, runner.run)
        tuned = [_answer(tuning, tuner.results, runner.testbed) for tuning in tunings]
    answer = TuneResult(runner.run.id, target.name, tuned, ledger.counts, ledger.verdict)
    code = Exit.INTERRUPTED if runner.stopper.interrupted else ledger.verdict.exit_code
    return replace(answer, exit_code=code, text=text_of(answer, target, workspace.program))


def _calls_of_suite(
    workspace: Workspace, label: str, cells: Mapping[str, object], testbed: Testbed
) -> list[tuple[Values, int]]:
    """Returns each call of a suite, with how often the model makes it. `label` is its name, or `module.name`."""
    store = VectorStore(workspace.root.vectors)
    name = label
    modules = [module for module in store.modules_with_saved_cases() if label in store.saved_cases(module)]
    if not modules and "." in label:
        module, _, name = label.rpartition(".")
        modules = [module]
    suites = [generated.suite for generated in workspace.expander(testbed).generate(modules, [name], ())]
    total = sum(suite.total for suite in suites)
    if total > MOST_CALLS:
        raise SweepError(
            f"{label} has {total:,} vectors, and `tune` takes at most {MOST_CALLS}. "
            "Name one module's suite, as in all_gather.models, or import the calls of one model."
        )
    calls = []
    for suite in suites:
        if suite.kind != COLLECTIVE:
            raise SweepError(f"{suite.label} is run by its module's own function, so it has no calls to tune.")
        usage = VectorStore(workspace.root.vectors).usage(suite.module, suite.name)
        for vector in _vectors_of(suite):
            values = {field: value for field, value in values_of(vector.values).items() if value is not None}
            values |= read_case({"op": values["op"], "shape": values["shape"], **cells})
            calls.append((values, usage[vector.id].calls if vector.id in usage else 1))
    return calls


def _vectors_of(suite: StoredSuite) -> list[Vector]:
    numbers: list[int] = []
    for ids, _ in suite.ids_and_marks():
        numbers += ids.tolist()
    return [vector for number in numbers for vector in suite.find(id_to_text(number))]


def _race(tuner: Tuner, tunings: Sequence[Tuning], target: Target) -> None:
    """Tunes the calls. It raises Stopped if that ends early, even where each call only ran out of its own share."""
    try:
        tuner.tune(tunings)
    except Stopped as stop:
        if stop.is_budget:
            tuner.finish()
        raise
    tuner.finish()
    if any(tuning.untried or (target.ranks_times and not tuning.is_narrowed) for tuning in tunings):
        raise Stopped(Stop.BUDGET)


def _answer(tuning: Tuning, results: Mapping[str, Result], testbed: Testbed) -> TunedCall:
    ranked = tuning.race.ranking() if testbed.target.ranks_times else []
    ranking = [_ranked(tuning, results[candidate]) for candidate in ranked]
    winner = _winner(tuning, ranking[0], results, testbed) if ranking else None
    tried = [results[task.vector.id] for task in tuning.candidates.runnable if task.vector.id in results]
    is_decided = bool(tuning.duel or winner or tuning.leader == tuning.default)
    return TunedCall(
        params=tuning.candidates.default.params(testbed.machine),
        default=_default(tuning, results, testbed, is_ranked=bool(ranking)),
        ranking=ranking,
        winner=winner,
        calls=tuning.calls,
        counts=dict(Counter(result.status for result in tried)),
        untried=tuning.untried,
        left_out=dict(tuning.candidates.left_out.most_common()),
        is_settled=tuning.is_narrowed and not tuning.untried and is_decided,
    )


def _ranked(tuning: Tuning, result: Result) -> RankedWay:
    return RankedWay(
        vector_id=result.vector_id,
        params=result.params,
        median_ns=tuning.median_ns(result.vector_id) or 0,
        samples=len(tuning.race.samples[result.vector_id]),
        ran_as=result.ran_as,
    )


def _default(tuning: Tuning, results: Mapping[str, Result], testbed: Testbed, *, is_ranked: bool) -> DefaultWay:
    """Returns how the call fared as it was given."""
    task = tuning.candidates.default
    median_ns = None
    if is_ranked:
        median_ns = tuning.duel.default_ns if tuning.duel else tuning.median_ns(tuning.default)
    if result := results.get(tuning.default):
        status = result.status
        message = result.message
    else:
        mark = task.mark_under(testbed)
        status = Status.NOT_RUN if mark.may_run() else of_barred(mark.kind)
        message = mark.reason
    params = task.params(testbed.machine)
    return DefaultWay(vector_id=tuning.default, params=params, median_ns=median_ns, status=status, message=message)


def _winner(tuning: Tuning, leader: RankedWay, results: Mapping[str, Result], testbed: Testbed) -> WinningWay | None:
    """Returns the leader with its call and its gain, if it has really won."""
    duel = tuning.duel
    if duel:
        has_won = duel.is_real
    else:
        # With no default to meet, a leader must at least have outlasted the others.
        has_default = tuning.default not in tuning.race.out and tuning.candidates.default.mark_under(testbed).may_run()
        has_won = tuning.is_narrowed and not has_default
    if not has_won:
        return None
    result = results[leader["vector_id"]]
    task = next(task for task in tuning.candidates.runnable if task.vector.id == result.vector_id)
    winner: WinningWay = {
        **leader,
        "call": result.call,
        "fabric": result.params["fabric"],
        "gain": None,
        "known_failures": [note.reason for note in task.mark_under(testbed).known_failures],
    }
    if duel:
        winner["median_ns"] = duel.leader_ns
        winner["gain"] = 1 - duel.leader_ns / duel.default_ns
    return winner
