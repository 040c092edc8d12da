"""This module does `tune`, which ranks the ways to make one call, or each call of a suite."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from cclsweep.cases.derived import values_of
from cclsweep.errors import Exit, NothingToRun, SweepError
from cclsweep.explore.tune import Tuner, Tuning, candidates_for, read_over
from cclsweep.importers.spellings import read_case
from cclsweep.project import tuning_text
from cclsweep.project.answers import TunedCall, TuneResult
from cclsweep.project.options import How
from cclsweep.project.trying import recording
from cclsweep.project.workspace import Workspace
from cclsweep.run.stopping import Stopped, Stopper
from cclsweep.select.selection import Request
from cclsweep.space.values import Values, id_to_text, plain
from cclsweep.statuses import Status, Stop
from cclsweep.store.ledger import Ledger, gap_in
from cclsweep.store.records import HOST, Json, Result, Run, RunKind
from cclsweep.store.results import ResultStore
from cclsweep.store.vectors import COLLECTIVE, VectorStore
from cclsweep.targets.catalog import Target
from cclsweep.targets.settings import Settings
from cclsweep.text import count

MOST_CALLS = 200


@dataclass
class TuneCommand:
    """A tune command is one use of `tune`. Its cells are one call, or else fields to give every call of a suite."""

    space: Workspace
    cells: Mapping[str, object]
    suite: str | None
    over: Mapping[str, Iterable[object] | str]
    how: How
    budget_s: float | None
    resume: bool

    def carry_out(self) -> TuneResult:
        if {"op", "shape"} & self.cells.keys() if self.suite else not self.cells:
            raise SweepError("give one call, as in `tune all_gather shape=1,1,32,64`, or else --suite.")
        space, stopper = self.space, Stopper.after(self.budget_s)
        with space.working():
            over, settings = read_over(self.over), space.settings(self.how)
            calls = self._calls_of_suite(settings) if self.suite else [(read_case(self.cells), 1)]
            entries = [(candidates_for(values, over, settings), times) for values, times in calls]
            if not any(candidates.runnable for candidates, _ in entries):
                reasons = sum((candidates.left_out for candidates, _ in entries), Counter[str]())
                raise NothingToRun(f"no candidate can run: {'; '.join(why for why, _ in reasons.most_common(3))}.")
            # Where times mean nothing, one checked call tells all that there is to tell.
            how = replace(self.how, samples=int(settings.target.ranks_times))
            request = Request(suites=(self.suite,) if self.suite else (), budget_s=self.budget_s)
            subject = plain([self.suite, calls if self.cells else None, dict(over)])

            def take(run: Run, store: ResultStore) -> Run:
                run.request["tuning"] = subject
                return self._resumed(run, store) if self.resume else run

            with recording(space, how, RunKind.TUNE, request, stopper, take) as (devices, recorder):
                run, stopped = recorder.run, ""
                runnable = sum(len(candidates.runnable) for candidates, _ in entries)
                space.note(f"Tuning {count(len(calls), 'call')} on {run.target}, with {count(runnable, 'candidate')}.")
                with space.watching(stopper, None, {}) as show:
                    tuner = Tuner(devices, stopper, recorder.results(), [recorder.add, show])
                    tunings = [tuner.add(*entry) for entry in entries]
                    try:
                        stopped = _until_stopped(tuner, tunings, settings.target)
                    except SweepError as error:
                        recorder.finish(str(error))
                        raise
                recorder.finish(stopped)
                counts = recorder.counts()
            verdict = Ledger(counts, [gap] if (gap := gap_in(run, counts)) else []).verdict
            tuned = [_answer(each, tuner.results, settings) for each in tunings]
        result = TuneResult(run.id, run.target, tuned, counts, verdict)
        code = Exit.INTERRUPTED if stopper.interrupted else verdict.exit_code
        return replace(result, exit_code=code, text=tuning_text.text_of(result, settings.target, space.program))

    def _calls_of_suite(self, settings: Settings) -> list[tuple[Values, int]]:
        """Returns each call of the suite, with how often the model makes it."""
        module, dot, name = str(self.suite).rpartition(".")
        store = VectorStore(self.space.root.vectors)
        saved = [each for each in store.modules_with_saved_cases() if self.suite in store.saved_cases(each)]
        modules, name = (saved, str(self.suite)) if saved or not dot else ([module], name)
        suites = [each.suite for each in self.space.expander(settings).generate(modules, [name], ())]
        if (total := sum(suite.total for suite in suites)) > MOST_CALLS:
            raise SweepError(
                f"{self.suite} has {total:,} vectors, and `tune` takes at most {MOST_CALLS}. "
                "Name one module's suite, as in all_gather.models, or import the calls of one model."
            )
        calls = []
        for suite in suites:
            if suite.kind != COLLECTIVE:
                raise SweepError(f"{suite.label} is run by its module's own function, so it has no calls to tune.")
            usage = VectorStore(self.space.root.vectors).usage(suite.module, suite.name)
            vectors = (suite.find(id_to_text(int(each)))[0] for ids, _ in suite.ids_and_marks() for each in ids)
            calls += [(values_of(each.values), usage[each.id].calls if each.id in usage else 1) for each in vectors]
        given = [({name: value for name, value in values.items() if value is not None}, n) for values, n in calls]
        return [(each | read_case({"op": each["op"], "shape": each["shape"], **self.cells}), n) for each, n in given]

    @staticmethod
    def _resumed(fresh: Run, store: ResultStore) -> Run:
        """Returns the latest run that tuned the same, on this host and under the same ttnn, or else the fresh one."""
        same = ("kind", "target", "machine", "environment_hash", "ttnn", "toolchain")
        alike = (
            run
            for run in reversed(store.runs())
            if all(getattr(run, name) == getattr(fresh, name) for name in same)
            and (run.host, run.request.get("tuning")) == (HOST, fresh.request["tuning"])
        )
        return next(alike, fresh)


def _until_stopped(tuner: Tuner, tunings: Sequence[Tuning], target: Target) -> str:
    """Tunes the calls, and returns why that ended early, if it did."""
    try:
        try:
            tuner.tune(tunings)
        except Stopped as stop:
            if str(stop) == Stop.BUDGET:
                tuner.finish()
            raise
        tuner.finish()
    except Stopped as stop:
        return str(stop)
    return Stop.BUDGET if any(each.untried or (target.ranks_times and not each.is_narrowed) for each in tunings) else ""


def _answer(tuning: Tuning, results: Mapping[str, Result], settings: Settings) -> TunedCall:
    machine, race, duel = settings.machine, tuning.race, tuning.duel

    def entry(candidate: str) -> Json:
        result = results[candidate]
        figures = {"median_ns": tuning.median_ns(candidate), "samples": len(race.samples[candidate])}
        return {"vector_id": candidate, "params": result.params, **figures, "ran_as": result.ran_as}

    ranking = list(map(entry, race.ranking())) if settings.target.ranks_times else []
    params, own = tuning.candidates.default.params(machine), results.get(tuning.default)
    mark = tuning.candidates.default.mark_under(settings)
    unrun = (
        Status.INVALID
        if mark.kind == "invalid"
        else Status.QUARANTINED
        if mark.kind == "quarantine"
        else Status.NOT_RUN
    )
    default = {
        "vector_id": tuning.default,
        "params": params,
        "median_ns": (duel.default_ns if duel else tuning.median_ns(tuning.default)) if ranking else None,
        "status": own.status if own else unrun,
        "message": own.message if own else mark.reason,
    }
    winner, leader = None, tuning.leader
    # With no default to meet, a leader must at least have outlasted the others.
    has_no_default = tuning.default in race.out or unrun != Status.NOT_RUN
    if ranking and leader and (duel.is_real if duel else has_no_default and tuning.is_narrowed):
        task = next(each for each in tuning.candidates.runnable if each.vector.id == leader)
        doubts = [note.reason for note in task.mark_under(settings).known_failures]
        winner = ranking[0] | {"call": results[leader].call, "fabric": results[leader].params["fabric"]}
        winner |= {"gain": None, "known_failures": doubts}
        winner |= {"median_ns": duel.leader_ns, "gain": 1 - duel.leader_ns / duel.default_ns} if duel else {}
    tried = [results[task.vector.id] for task in tuning.candidates.runnable if task.vector.id in results]
    return TunedCall(
        params,
        default,
        ranking,
        winner,
        calls=tuning.calls,
        counts=dict(Counter(result.status for result in tried)),
        untried=tuning.untried,
        left_out=dict(tuning.candidates.left_out.most_common()),
        is_settled=tuning.is_narrowed and not tuning.untried and bool(duel or winner or leader == tuning.default),
    )
