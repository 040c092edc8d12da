"""This module does `try`, which runs one case."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

from cclsweep import statuses
from cclsweep.errors import Exit, MachineError
from cclsweep.explore.single import Recorder, try_case
from cclsweep.importers.spellings import read_case
from cclsweep.machines.placement import RanAs
from cclsweep.project.answers import CaseResult
from cclsweep.project.marks import check_marks
from cclsweep.project.options import How
from cclsweep.project.workspace import Workspace
from cclsweep.render import terminal
from cclsweep.run.devices import DeviceSession, holding_cards
from cclsweep.run.stopping import Stopper
from cclsweep.run.supervisor import result_of
from cclsweep.select.selection import Request
from cclsweep.store.ledger import Ledger, gap_in
from cclsweep.store.records import Run, RunKind
from cclsweep.store.results import ResultStore, claiming


@contextmanager
def recording(
    space: Workspace,
    how: How,
    kind: RunKind,
    request: Request,
    stopper: Stopper | None = None,
    take: Callable[[Run, ResultStore], Run] = lambda run, _: run,
) -> Iterator[tuple[DeviceSession, Recorder]]:
    """Gives the devices, and a recorder for a run that has no plan. It leaves the machine fit for the next run.

    `take` may give an earlier run to go on with, in place of the new one.
    """
    check_marks(space)
    settings = space.settings(how)
    run = space.placed_here(space.new_run(request, how, kind), settings)
    with ExitStack() as stack:
        stack.enter_context(holding_cards(settings))
        store = stack.enter_context(ResultStore(space.root.results, write=True))
        if not stack.enter_context(claiming(store, run := take(run, store))):
            raise MachineError(f"run {run.id} is busy: another process is running it. Wait for it, or end it.")
        devices = stack.enter_context(DeviceSession(settings, (stopper or Stopper()).checkpoint))
        yield devices, Recorder(store, run)
        if not (stopper and stopper.interrupted):
            devices.make_ready()


def try_one(space: Workspace, cells: Mapping[str, object], how: How, *, force: bool, bisect: bool) -> CaseResult:
    """Runs one case. With `bisect`, its exit code is for `git bisect run`."""
    with space.working():
        values = read_case(cells)
        with recording(space, how, RunKind.TRY, Request()) as (devices, recorder):
            result, outcome = try_case(values, devices, force=force)
            devices.retire_worker()
            for task, outcome in devices.failed_teardowns if not result.failed else ():
                result = result_of(task, outcome, devices)
            recorder.add(result)
            recorder.finish()
            run, counts = recorder.run, {result.status: 1}
            code = Ledger(counts, [gap] if (gap := gap_in(run, counts)) else []).verdict.exit_code
            # A build that cannot be imported, or that lacks the op or one of its arguments, is neither good nor bad.
            fell_back = how.target == "auto" and not devices.settings.target.uses_ttnn
            lacks_the_call = outcome.defect or "incompatible function arguments" in outcome.message
            if bisect and (result.status not in statuses.JUDGED or lacks_the_call or fell_back):
                code = Exit.CANNOT_TELL
    return CaseResult(
        *(result.status, result.message, result.target, result.call, result.signature, result.perf),
        output_shape=outcome.output_shape,
        vector=result.vector_id,
        params=result.params,
        machine=run.machine,
        ttnn=run.versions.get("ttnn"),
        ttnn_commit=run.versions.get("ttnn_commit"),
        started=result.started,
        ran_as=result.ran_as or RanAs(topology=None, num_links=None),
        text=terminal.single(result, outcome.output_shape, run),
        exit_code=code,
    )
