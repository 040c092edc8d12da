"""run, try and doctor."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

import click

from cclsweep.cli import common
from cclsweep.cli.common import in_root, print_json, say, split_names, warn
from cclsweep.errors import Exit, SweepError
from cclsweep.statuses import Status

if TYPE_CHECKING:
    from cclsweep.plan.request import Request
    from cclsweep.sources.generation import Expander
    from cclsweep.store.database import Root
    from cclsweep.store.records import Run
    from cclsweep.store.results import ResultStore

_selection = common.options(
    click.option(
        "--vector", "--vector-id", "vectors", multiple=True, metavar="ID", help="Only this vector. Repeatable."
    ),
    click.option("--where", metavar="EXPR", help='Only vectors like "dtype=bfloat16 and dim in (2, 3)".'),
    click.option("--all", "everything", is_flag=True, help="Every runnable vector."),
    click.option("--cover", type=click.IntRange(1, 4), metavar="T", help="Every runnable T-tuple of axis values."),
    click.option("--sample", type=click.IntRange(1), metavar="N", help="N vectors in all."),
    click.option("--seed", type=int, default=0, metavar="N", help="Picks another sample or cover."),
    click.option("--failed", is_flag=False, flag_value="latest", metavar="[RUN]", help="The failures of a run."),
    click.option("--replay", metavar="ID", help="A failed vector, after those that its worker had run."),
    click.option("--include-quarantined", is_flag=True, help="Also vectors that may take the machine down."),
    click.option("--shard", type=common.ShardOfRun(), help="This host's share of the selection."),
    click.option("--tag", help="Names the night, so that shards of two nights are never merged."),
    click.option("--budget", "budget_s", type=common.Duration(), help="Stop after this long, the most useful first."),
)


def _request_from(arguments: dict[str, Any]) -> "Request":
    """Takes the selection out of the arguments, and leaves the settings."""
    from cclsweep.plan.request import Request
    from cclsweep.space.values import id_prefix

    modules = split_names(arguments.pop("modules"), arguments.pop("named_modules"))
    asked = {field.name: arguments.pop(field.name) for field in fields(Request) if field.name in arguments}
    asked |= {name: split_names(asked[name]) for name in ("suites", "skip_modules", "vectors")}
    asked |= {"modules": modules, "vectors": tuple(map(id_prefix, asked["vectors"]))}
    request = Request(**asked)
    common.at_most_one(all=request.everything, cover=request.cover, sample=request.sample)
    common.at_most_one(vector=request.vectors, failed=request.failed and not request.replay, replay=request.replay)
    return request


@click.command()
@common.which_suites
@common.target
@common.machine
@_selection
@click.option("--resume", is_flag=True, help="Finish the last run like this one, if it was cut short; else start it.")
@click.option("--dry-run", is_flag=True, help="Print the plan, and run nothing.")
@common.timing
@common.supervision
@click.option("--scheduler", metavar="ADDRESS", help="Spread the run over this Dask cluster.")
@click.option("--in-process", is_flag=True, help="Use no worker, so that a debugger can get in. No deadlines.")
@common.as_json
@in_root
def run(root: "Root", resume: bool, dry_run: bool, scheduler: str | None, as_json: bool, **arguments: Any) -> Exit:
    """Run vectors, generating first where the store is missing or stale.

    With no selection, hardware runs everything. Other targets run all of a suite of up to 2,000 runnable vectors,
    and a pairwise cover of a larger one.

    \b
    Examples:
      sweep run all_gather --suite smoke
      sweep run --suite sharded --where "num_devices=8" --sample 50
      sweep run --target hardware --budget 45m --resume
    """
    from cclsweep.sources.generation import Expander
    from cclsweep.store.results import ResultStore
    from cclsweep.store.vectors import VectorStore
    from cclsweep.supervise import session
    from cclsweep.supervise.lock import holding_cards
    from cclsweep.targets.catalog import EMULATOR
    from cclsweep.targets.environment import provenance

    request, limit = _request_from(arguments), arguments.pop("max_vectors")
    common.at_most_one(scheduler=scheduler, in_process=arguments["in_process"])
    common.at_most_one(scheduler=scheduler, replay=request.replay)
    stopper = session.stopper_for(request)
    settings = common.settings_from(**arguments, resolve_target=not scheduler)
    with ExitStack() as stack:
        farm = None
        if scheduler:
            from cclsweep.supervise.farm import Farm

            farm = Farm(scheduler, settings, arguments["target_name"], warn)
            stack.callback(farm.close)
            settings = farm.settings
        elif not dry_run:
            stack.enter_context(holding_cards(settings))
        store = stack.enter_context(ResultStore(root.results, write=not dry_run))
        fresh = session.new_run(settings, farm.origin if farm else provenance(settings), request)
        # A coordinator may have no cards, so modules load there as on the mock.
        expander = Expander(root, replace(settings, target=EMULATOR) if farm else settings, limit)
        planned_in = stack.enter_context(ResultStore(None)) if dry_run else store
        current, planned_in = _planned(fresh, request, expander, store, planned_in, resume=resume, as_json=as_json)
        settings = replace(settings, samples=current.request["samples"], device_perf=current.request["device_perf"])
        work = session.Session(planned_in, VectorStore(root.vectors), current, settings)
        if dry_run:
            return _print_plan(current, work.preview(), as_json)
        engine = (
            farm.engine(current.planned, settings) if farm else session.local_engine(settings, rerun=not request.replay)
        )
        work.execute(engine, stopper)
        code = _print_ending(store, current, as_json)
    return Exit.INTERRUPTED if current.stopped == "interrupt" else code


def _planned(
    fresh: "Run",
    request: "Request",
    expander: "Expander",
    history: "ResultStore",
    store: "ResultStore",
    *,
    resume: bool,
    as_json: bool,
) -> tuple["Run", "ResultStore"]:
    """The run to carry out, and the store that has its plan."""
    from cclsweep.report import terminal
    from cclsweep.supervise import session

    unfinished = session.resumable(history, fresh) if resume else None
    if unfinished:
        session.refresh(unfinished, expander)
        say(terminal.resuming(unfinished, history.counts(unfinished)), aside=as_json)
    else:
        session.plan(store, fresh, request, expander, history)
        say(terminal.opening(fresh), aside=as_json)
    for warning in expander.warnings:
        warn(warning)
    return (unfinished, history) if unfinished else (fresh, store)


def _totals(current: "Run", counts: dict[str, int]) -> dict[str, Any]:
    main = {"target": current.target, "planned": current.planned, "counts": counts}
    rest = {"quarantined": current.quarantined, "machine": current.machine, "suites": current.suites}
    return {"run": current.id, **main, "invalid": sum(current.invalid_reasons.values()), **rest}


def _print_plan(current: "Run", first: Sequence[dict[str, Any]], as_json: bool) -> Exit:
    from cclsweep.report import terminal

    if as_json:
        print_json(_totals(current, {Status.NOT_RUN: current.planned}) | {"run": None, "first": first})
    else:
        say(terminal.plan(current, first))
    return Exit.OK


def _print_ending(store: "ResultStore", current: "Run", as_json: bool) -> Exit:
    from cclsweep.report import terminal
    from cclsweep.report.summary import Summary

    summary = Summary(store, current)
    say(terminal.overview(summary, common.program()), aside=as_json)
    if as_json:
        print_json(_totals(current, summary.counts) | {"stopped": current.stopped})
    return summary.exit_code


@click.command("try")
@click.argument("op")
@click.argument("assignments", nargs=-1, metavar="FIELD=VALUE...")
@common.target
@common.machine
@click.option("--force", is_flag=True, help="Run it even if it is invalid or quarantined.")
@common.timing
@common.supervision
@click.option("--in-process", is_flag=True, help="Use no worker, so that a debugger can get in.")
@common.as_json
@in_root
def try_one(root: "Root", op: str, assignments: Sequence[str], force: bool, as_json: bool, **arguments: Any) -> Exit:
    """Run one case, given on the command line.

    \b
    Example:
      sweep try line_all_gather mesh=1x2 num_links=2 shape=1,1,32,64 dim=3
    """
    from cclsweep.explore.single import Recorder, try_case
    from cclsweep.plan.request import Request
    from cclsweep.report import terminal
    from cclsweep.sources.spellings import read_case
    from cclsweep.store.results import ResultStore
    from cclsweep.supervise.devices import DeviceSession
    from cclsweep.supervise.lock import holding_cards

    values = read_case(_cells([op if "=" in op else f"op={op}", *assignments]))
    settings = common.settings_from(**arguments)
    with holding_cards(settings), ResultStore(root.results, write=True) as store, DeviceSession(settings) as devices:
        recorder = Recorder(store, settings, "try", Request())
        result, outcome = try_case(values, devices, force=force)
        recorder.add(result)
        recorder.finish()
        if as_json:
            told = {
                name: getattr(result, name) for name in ("status", "message", "target", "call", "signature", "perf")
            }
            print_json(
                told | {"output_shape": outcome.output_shape, "vector": result.vector_id, "params": result.params}
            )
        else:
            say(terminal.single(result, outcome.output_shape))
        devices.make_ready()
    return recorder.run.exit_code({result.status: 1})


def _cells(assignments: Sequence[str]) -> dict[str, str]:
    """A shell splits shape=[1, 1, 32, 64] at its spaces, so a word with no `=` inside brackets continues the last."""
    cells: dict[str, str] = {}
    name = ""
    for word in assignments:
        if "=" not in word and cells[name].endswith(","):
            cells[name] += word
            continue
        name, equals, value = word.partition("=")
        if not equals or not value.strip():
            raise SweepError(f"{word!r} is not FIELD=VALUE. Write it like shape=1,1,32,64.")
        if name in cells:
            raise SweepError(f"{name} is given twice. Keep one.")
        cells[name] = value
    return cells


@click.command()
@common.machine
@common.as_json
def doctor(machine_name: str, as_json: bool) -> None:
    """Say what this host can run, and what is missing.

    With cards, it opens them and checks one all-gather. It never resets them.

    \b
    Example:
      sweep doctor
    """
    from cclsweep.supervise.doctor import examine

    settings = common.settings_from("auto", machine_name)
    findings = list(examine(settings.machine))
    if as_json:
        print_json({"auto": settings.target.name, "checks": [finding._asdict() for finding in findings]})
        return
    for subject, ok, detail in findings:
        say(f"{'ok' if ok else 'missing':8}{subject:12}{detail}")
    say(f"\nThe default target here is {settings.target.name}: {settings.target.meaning}.")
