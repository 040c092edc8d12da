"""shrink, fuzz and repro."""

from contextlib import closing
from typing import TYPE_CHECKING, Any

import click

from cclsweep.cli import common
from cclsweep.cli.common import in_root, print_json, say
from cclsweep.errors import Exit, NothingToRun, SweepError
from cclsweep.statuses import Status
from cclsweep.text import count

if TYPE_CHECKING:
    from cclsweep.explore.single import Subject
    from cclsweep.store.database import Root

_where_it_failed = common.options(
    click.argument("vector_id", metavar="ID"),
    click.option("--target", "target_name", metavar="NAME", help="Default: the one where it failed."),
    click.option("--machine", "machine_name", metavar="NAME", help="Default: the one where it failed."),
)


def _place_of(subject: "Subject", target_name: str | None, machine_name: str | None) -> tuple[str, str]:
    run = subject.run
    return target_name or (run.target if run else "auto"), machine_name or (run.machine if run else "t3000")


@click.command()
@_where_it_failed
@click.option("--budget", "budget_s", type=common.Duration(), default="5m", help="Default: 5m.")
@common.supervision
@common.as_json
@in_root
def shrink(
    root: "Root",
    vector_id: str,
    target_name: str | None,
    machine_name: str | None,
    budget_s: float,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Find the simplest valid case that fails in the same way.

    \b
    Example:
      sweep shrink 3f9c2a71 --budget 10m
    """
    from cclsweep.explore.shrink import Shrinker
    from cclsweep.explore.single import Recorder, find_subject
    from cclsweep.plan.request import Request
    from cclsweep.report import terminal
    from cclsweep.space.values import show_all
    from cclsweep.store.results import ResultStore
    from cclsweep.supervise.devices import DeviceSession
    from cclsweep.supervise.lock import holding_cards

    subject = find_subject(root, vector_id)
    if subject.result and subject.result.status in (Status.XPASS, Status.NOT_REJECTED):
        raise SweepError(f"vector {vector_id} is {subject.result.status}: the op did not fail. Correct its mark.")
    settings = common.settings_from(*_place_of(subject, target_name, machine_name), **arguments)
    say(f"Shrinking {subject.vector_id} on {settings.target.name}, for up to {budget_s:g} s.", aside=True)
    with holding_cards(settings), ResultStore(root.results, write=True) as store, DeviceSession(settings) as devices:
        shrunk = Shrinker(devices, budget_s).shrink(subject.values, subject.result.signature if subject.result else "")
        recorder = Recorder(store, settings, "shrink", Request(vectors=(subject.vector_id,)))
        recorder.add(result := shrunk.result)
        recorder.finish()
        devices.make_ready()
    if as_json:
        told = {
            name: getattr(result, name) for name in ("params", "status", "signature", "vector_id", "message", "target")
        }
        print_json(
            told
            | {name: getattr(shrunk, name) for name in ("matters", "largest_that_fits", "cases_run", "out_of_time")}
        )
        return
    ending = (
        "the budget ended, so a simpler one may exist" if shrunk.out_of_time else "none of the simpler ones fails so"
    )
    say(f"The simplest of {count(shrunk.cases_run, 'case')} run; {ending}.\n\n{terminal.single(result, None)}")
    say("\nFields that matter:" if shrunk.matters else "\nNo change of one field made the failure go away.")
    for name, evidence in shrunk.matters.items():
        say(f"  {name:16}{evidence}")
    if shrunk.largest_that_fits:
        say(f"\nThe largest that fits: {show_all(shrunk.largest_that_fits)}")
    place = f"--target {settings.target.name} --machine {settings.machine.name}"
    say(f"\nrerun:  {common.program()} try {show_all(shrunk.values).removeprefix('op=')} {place}")
    say(f"script: {common.program()} repro {result.vector_id}")


@click.command()
@click.argument("module")
@click.option("--budget", "budget_s", type=common.Duration(), default="5m", help="Default: 5m.")
@click.option("--seed", type=click.IntRange(0), metavar="N", help="Draw the same cases again. Default: a new one.")
@common.target
@common.machine
@common.supervision
@common.as_json
@in_root
def fuzz(root: "Root", module: str, budget_s: float, seed: int | None, as_json: bool, **arguments: Any) -> Exit:
    """Run valid cases from beyond a module's suites, and shrink what fails.

    Each new failure is kept in the module's suite `fuzz`.

    \b
    Example:
      sweep fuzz all_gather --budget 30m
    """
    import secrets

    from cclsweep.explore.fuzz import Fuzzer
    from cclsweep.explore.single import Recorder
    from cclsweep.plan.request import Request
    from cclsweep.report import terminal
    from cclsweep.sources.catalog import find_modules
    from cclsweep.sources.generation import Expander
    from cclsweep.store.results import ResultStore
    from cclsweep.store.vectors import VectorStore
    from cclsweep.supervise.devices import DeviceSession
    from cclsweep.supervise.lock import holding_cards
    from cclsweep.supervise.progress import Progress
    from cclsweep.supervise.session import stopper_for
    from cclsweep.supervise.stopping import Stopped

    settings = common.settings_from(**arguments)
    request = Request(modules=(module,), seed=secrets.randbelow(10**9) if seed is None else seed, budget_s=budget_s)
    stopper = stopper_for(request)
    with (
        holding_cards(settings),
        ResultStore(root.results, write=True) as store,
        DeviceSession(settings, stopper.checkpoint) as devices,
    ):
        fuzzer = Fuzzer(find_modules(root, VectorStore(root.vectors), [module])[0], Expander(root, settings), devices)
        say(f"Fuzzing {module} on {settings.target.name} for {budget_s:g} s, with seed {request.seed}.", aside=as_json)
        recorder = Recorder(store, settings, "fuzz", request)
        with stopper.catching_signals(), closing(Progress(None, {})) as progress:
            try:
                for result in fuzzer.run(request.seed, budget_s, stopper):
                    recorder.add(result)
                    progress.add(result)
            except Stopped as stop:
                recorder.finish(str(stop))
        counts = store.counts(recorder.run)
        say(terminal.fuzzed(recorder.run, counts, fuzzer.found), aside=as_json)
        if as_json:
            found = [
                {name: getattr(r, name) for name in ("vector_id", "params", "status", "signature")}
                for r in fuzzer.found
            ]
            print_json(
                {
                    "run": recorder.run.id,
                    "target": settings.target.name,
                    "seed": request.seed,
                    "counts": counts,
                    "found": found,
                }
            )
        if stopper.interrupted:
            return Exit.INTERRUPTED
        devices.make_ready()
    return recorder.run.exit_code(counts)


@click.command()
@_where_it_failed
@click.option("--run", "run_it", is_flag=True, help="Run the script in the target's environment, and do not print it.")
@in_root
def repro(root: "Root", vector_id: str, target_name: str | None, machine_name: str | None, run_it: bool) -> int:
    """Print a script that repeats a case with ttnn and numpy alone.

    \b
    Example:
      sweep repro 3f9c2a71 > bug.py
    """
    from cclsweep.explore.repro import run_script, script_for
    from cclsweep.explore.single import find_subject

    subject = find_subject(root, vector_id)
    target, machine = _place_of(subject, target_name, machine_name)
    settings = common.settings_from(target, machine, resolve_target=run_it or target == "auto")
    script = script_for(subject, settings)
    if run_it and target == "emulator":
        raise SweepError("the script calls ttnn, and the emulator is not ttnn. Add --target mock, ttsim or hardware.")
    if run_it and target == "mock" and subject.result and "wrong data" in subject.result.signature:
        raise NothingToRun("the case failed on its data, and the mock moves none. Use --target ttsim or hardware.")
    if run_it:
        return run_script(script, settings)
    click.echo(script, nl=False)
    return Exit.OK
