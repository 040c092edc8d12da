"""These are the verbs that go from a failure to a bug report. They need Hypothesis, which is slow to import."""

import secrets
import shlex
from contextlib import ExitStack
from dataclasses import replace

from cclsweep.analysis.summary import Summary, conditions_of
from cclsweep.errors import Exit, NothingToRun, SweepError
from cclsweep.explore.fuzz import Fuzzer
from cclsweep.explore.repro import run_script, script_for
from cclsweep.explore.shrink import Shrinker, Shrunk
from cclsweep.explore.single import Subject, find_subject
from cclsweep.loading.declarations import declaring
from cclsweep.loading.modules import find_modules
from cclsweep.project.answers import Answer, FuzzResult, ShrinkResult
from cclsweep.project.options import How
from cclsweep.project.trying import recording
from cclsweep.project.workspace import Workspace
from cclsweep.render import terminal
from cclsweep.run.stopping import Stopped, Stopper
from cclsweep.select.selection import Request
from cclsweep.space.values import show, show_all
from cclsweep.statuses import Status
from cclsweep.store.nights import Night
from cclsweep.store.records import Run, RunKind
from cclsweep.store.results import ResultStore
from cclsweep.store.vectors import VectorStore
from cclsweep.targets.catalog import TARGETS, TTSIM
from cclsweep.targets.settings import Settings
from cclsweep.text import count


def _where_it_failed(subject: Subject, how: How, target: str | None) -> How:
    """Returns the options, with those that are not given taken from the run in which the subject failed."""
    run = subject.run
    if run is None:
        return replace(how, target=target or "auto")
    how = replace(how, target=target or run.target, machine=how.machine or run.machine)
    if how.target == run.target == TTSIM.name:
        # A race may show under one dispatch alone, which the vector or --perf may have chosen.
        then = Settings(TTSIM, samples=run.request.get("samples") or 0, dispatch=run.request.get("dispatch"))
        then = then.serving(subject.wants_fast_dispatch)
        how = replace(how, dispatch=how.dispatch or ("fast" if then.has_fast_dispatch else then.dispatch))
    return how


def shrink(space: Workspace, vector_id: str, how: How, target: str | None, budget_s: float) -> ShrinkResult:
    """Shrinks a failing case, by default on the target and the machine where it failed."""
    with space.working():
        subject = find_subject(space.root, vector_id)
        if subject.result and subject.result.status in (Status.XPASS, Status.NOT_REJECTED):
            raise SweepError(f"vector {vector_id} is {subject.result.status}: the op did not fail. Correct its mark.")
        if subject.earlier:
            raise SweepError(
                f"vector {vector_id} fails only after other vectors, and those have been cut down already. "
                f"`{space.program} repro {vector_id}` writes them all."
            )
        request, how = Request(vectors=(subject.vector_id,)), _where_it_failed(subject, how, target)
        with recording(space, how, RunKind.SHRINK, request) as (devices, recorder):
            space.note(f"Shrinking {subject.vector_id} on {recorder.run.target}, for up to {budget_s:g} s.")
            try:
                shrunk = Shrinker(devices, budget_s).shrink(
                    subject.values, subject.result.signature if subject.result else ""
                )
                recorder.add(result := shrunk.result)
            finally:
                recorder.finish()
    return ShrinkResult(
        *(result.params, result.status, result.signature, result.vector_id, result.message, result.target),
        matters=shrunk.matters,
        largest_that_fits=shrunk.largest_that_fits,
        cases_run=shrunk.cases_run,
        out_of_time=shrunk.out_of_time,
        text=_shrunk_text(shrunk, recorder.run, space.program),
    )


def _shrunk_text(shrunk: Shrunk, run: Run, program: str) -> str:
    ending = (
        "the budget ended, so a simpler one may exist" if shrunk.out_of_time else "none of the simpler ones fails so"
    )
    fields = [f"{name}={show(value)}" for name, value in shrunk.values.items() if name != "op"]
    lines = [
        f"The simplest of {count(shrunk.cases_run, 'case')} run; {ending}.\n",
        terminal.single(shrunk.result, None, run),
        "\nFields that matter:" if shrunk.matters else "\nNo change of one field made the failure go away.",
        *(f"  {name:16}{evidence}" for name, evidence in shrunk.matters.items()),
        *([f"\nThe largest that fits: {show_all(shrunk.largest_that_fits)}"] if shrunk.largest_that_fits else []),
        f"\nrerun:  {program} {shlex.join(['try', shrunk.values['op'], *fields, *conditions_of(run)])}",
        f"script: {program} repro {shrunk.result.vector_id}",
    ]
    return "\n".join(lines)


def fuzz(space: Workspace, module: str, how: How, budget_s: float, seed: int | None) -> FuzzResult:
    """Runs drawn cases until the budget ends."""
    request = Request(modules=(module,), seed=secrets.randbelow(10**9) if seed is None else seed, budget_s=budget_s)
    stopper = Stopper.after(budget_s)
    with space.working():
        (found,) = find_modules(space.root, VectorStore(space.root.vectors), [module])
        with recording(space, how, RunKind.FUZZ, request, stopper) as (devices, recorder), ExitStack() as stack:
            run, stopped = recorder.run, ""
            try:
                # Its quarantines are called for each draw, and may import its helpers then.
                machine = devices.settings.machine
                declared = stack.enter_context(declaring(found, machine, space.warn)) if found.is_native else []
                fuzzer = Fuzzer(found, declared, space.expander(devices.settings), devices)
                space.note(f"Fuzzing {module} on {run.target} for {budget_s:g} s, with seed {request.seed}.")
                with space.watching(stopper, None, {}) as on_result:
                    for result in fuzzer.run(request.seed, budget_s, stopper):
                        recorder.add(result)
                        on_result(result)
            except Stopped as stop:
                stopped = str(stop)
            except SweepError as error:
                recorder.finish(str(error))
                raise
            recorder.finish(stopped)
        with ResultStore(space.root.results) as store:
            summary = Summary(store, Night([run]))
            counts, verdict = summary.counts, summary.verdict
    cases = [
        {name: getattr(each, name) for name in ("vector_id", "params", "status", "signature")} for each in fuzzer.found
    ]
    text, code = (
        terminal.fuzzed(run, counts, fuzzer.found, verdict),
        Exit.INTERRUPTED if stopper.interrupted else verdict.exit_code,
    )
    return FuzzResult(run.id, run.target, request.seed, counts, cases, verdict, text=text, exit_code=code)


def repro(space: Workspace, vector_id: str, how: How, target: str | None, *, run: bool) -> Answer:
    """Returns the script as the answer's text. With `run` it runs it too, and the exit code says if it failed."""
    with space.working():
        subject = find_subject(space.root, vector_id)
        how = _where_it_failed(subject, how, target)
        # A script can be written for a target that this host lacks.
        settings = space.settings(how, None if run else TARGETS.get(how.target))
        script = script_for(subject, settings)
        if not run:
            return Answer(text=script)
        if not settings.target.uses_ttnn:
            raise SweepError(
                "the script calls ttnn, and the emulator is not ttnn. Add --target mock, ttsim or hardware."
            )
        if not settings.target.moves_data and subject.result and "wrong data" in subject.result.signature:
            raise NothingToRun("the case failed on its data, and the mock moves none. Use --target ttsim or hardware.")
        return Answer(text=script, exit_code=run_script(script, subject, settings))
