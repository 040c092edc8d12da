"""`shrink`, `fuzz` and `repro`, which go from a failure to a bug report."""

import secrets
from contextlib import ExitStack
from dataclasses import replace

from cclsweep.answers import Answer, FoundFailure, FuzzResult, ShrinkResult
from cclsweep.errors import Exit, NothingToRun, SweepError
from cclsweep.explore.repro import needs_data, run_script, script_for
from cclsweep.explore.shrink import Shrinker
from cclsweep.explore.subject import Subject, find_subject
from cclsweep.loading.declarations import declaring
from cclsweep.loading.modules import find_modules
from cclsweep.options import Selection, Settings
from cclsweep.project.workspace import Workspace
from cclsweep.render import commands, terminal
from cclsweep.run.stopping import raise_stop
from cclsweep.statuses import Status
from cclsweep.store.ledger import ledger_of_run
from cclsweep.store.records import RunKind
from cclsweep.store.vectors import VectorStore
from cclsweep.targets.catalog import TARGETS, TTSIM
from cclsweep.targets.testbed import Testbed


def shrink(workspace: Workspace, vector_id: str, settings: Settings, budget_s: float) -> ShrinkResult:
    """Shrinks a failing case, by default on the target and the machine where it failed."""
    with workspace.working():
        subject = find_subject(workspace.root, vector_id)
        if subject.result and subject.result.status in (Status.XPASS, Status.NOT_REJECTED):
            raise SweepError(f"vector {vector_id} is {subject.result.status}: the op did not fail. Correct its mark.")
        if subject.earlier:
            raise SweepError(
                f"vector {vector_id} fails only after other vectors, and those have been cut down already. "
                f"`{workspace.program} repro {vector_id}` writes them all."
            )
        settings = _where_it_failed(subject, settings)
        with workspace.running(RunKind.SHRINK, Selection(vectors=(subject.vector_id,)), settings) as runner:
            workspace.note(f"Shrinking {subject.vector_id} on {runner.run.target}, for up to {budget_s:g} s.")
            with runner.session():
                seen_before = subject.result.signature if subject.result else ""
                shrunk = Shrinker(runner, budget_s).shrink(subject.values, seen_before)
                runner.record(shrunk.result)
            if runner.run.stopped:
                raise_stop(runner.run.stopped)
    result = shrunk.result
    answer = ShrinkResult(
        params=result.params,
        status=result.status,
        signature=result.signature,
        vector_id=result.vector_id,
        message=result.message,
        target=result.target,
        matters=shrunk.matters,
        largest_that_fits=shrunk.largest_that_fits,
        cases_run=shrunk.cases_run,
        out_of_time=shrunk.out_of_time,
        changed_call=shrunk.changed_call,
    )
    return replace(answer, text=commands.shrunk(answer, result, shrunk.values, runner.run, workspace.program))


def fuzz(workspace: Workspace, module: str, settings: Settings, budget_s: float, seed: int | None) -> FuzzResult:
    """Runs drawn cases until the budget ends."""
    # Hypothesis is slow to import, and no other command needs it.
    from cclsweep.explore.fuzz import Fuzzer

    if seed is None:
        seed = secrets.randbelow(10**9)
    with workspace.working(), ExitStack() as stack:
        (found,) = find_modules(workspace.root, VectorStore(workspace.root.vectors), [module])
        selection = Selection(modules=(module,), seed=seed, budget_s=budget_s)
        runner = stack.enter_context(workspace.running(RunKind.FUZZ, selection, settings))
        declared = []
        if found.is_native:
            # Its quarantines are called for each draw, and may import its helpers then.
            declared = stack.enter_context(declaring(found, runner.testbed.machine, workspace.warn)).suites
        fuzzer = Fuzzer(found, declared, workspace.expander(runner.testbed), runner)
        workspace.note(f"Fuzzing {module} on {runner.run.target} for {budget_s:g} s, with seed {seed}.")
        with runner.session(workspace.display(runner)):
            fuzzer.run(seed, budget_s)
        ledger = replace(ledger_of_run(runner.store, runner.run), checks_data=runner.testbed.target.moves_data)
    failures = [
        FoundFailure(vector_id=result.vector_id, params=result.params, status=result.status, signature=result.signature)
        for result in fuzzer.found
    ]
    return FuzzResult(
        run=runner.run.id,
        target=runner.run.target,
        seed=seed,
        counts=ledger.counts,
        found=failures,
        verdict=ledger.verdict,
        text=terminal.fuzzed(runner.run, ledger.counts, fuzzer.found, ledger.verdict),
        exit_code=Exit.INTERRUPTED if runner.stopper.interrupted else ledger.verdict.exit_code,
    )


def repro(workspace: Workspace, vector_id: str, settings: Settings, *, run: bool) -> Answer:
    """Returns the script as the answer's text. With `run` it runs it too, and the exit code says if it failed."""
    with workspace.working():
        subject = find_subject(workspace.root, vector_id)
        settings = _where_it_failed(subject, settings)
        # A script can be written for a target that this host lacks.
        testbed = workspace.testbed(settings, None if run else TARGETS.get(settings.target_name))
        script = script_for(subject, testbed)
        if not run:
            return Answer(text=script)
        if not testbed.target.uses_ttnn:
            raise SweepError(
                "the script calls ttnn, and the emulator is not ttnn. Add --target mock, ttsim or hardware."
            )
        if not testbed.target.moves_data and subject.result and needs_data(subject.result):
            raise NothingToRun("the case failed on its data, and the mock moves none. Use --target ttsim or hardware.")
        return Answer(text=script, exit_code=run_script(script, subject, testbed))


def _where_it_failed(subject: Subject, settings: Settings) -> Settings:
    """Returns the settings, with those that are not given taken from the run in which the subject failed."""
    run = subject.run
    if run is None:
        return settings
    settings = settings.as_in(run.target, run.machine)
    if settings.target_name == run.target == TTSIM.name and not settings.dispatch:
        # A race may show under one dispatch alone, which the vector or --perf may have chosen.
        then = Testbed(TTSIM, **vars(run.settings)).serving(subject.wants_fast_dispatch)
        settings = replace(settings, dispatch="fast" if then.has_fast_dispatch else then.dispatch)
    return settings
