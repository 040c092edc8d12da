"""`try`: it runs one case that no suite declares, and says what really happened, even to a known failure."""

from collections.abc import Mapping
from dataclasses import replace

from cclsweep import statuses
from cclsweep.answers import CaseResult
from cclsweep.errors import Exit
from cclsweep.importers.spellings import read_case
from cclsweep.loading.modules import shipped_folder
from cclsweep.machines.placement import RanAs
from cclsweep.marks.rings import why_a_line
from cclsweep.options import Selection, Settings
from cclsweep.project.workspace import Workspace
from cclsweep.render import terminal
from cclsweep.run.runner import Runner
from cclsweep.run.stopping import raise_stop
from cclsweep.space.values import Values
from cclsweep.statuses import Status
from cclsweep.store.ledger import ledger_of_run
from cclsweep.store.records import Result, RunKind
from cclsweep.worker.task import Task


def run_case(runner: Runner, values: Values, *, force: bool = False) -> Result:
    """Runs one case. `force` runs it even if it is invalid or quarantined."""
    task = replace(Task.single(values, runner.testbed.machine, "try"), keeps_real_status=True)
    skipped = None if force else runner.skip(task)
    return skipped or runner.run_one(task, rerun=False)


def try_one(
    workspace: Workspace, cells: Mapping[str, object], settings: Settings, *, force: bool, bisect: bool
) -> CaseResult:
    """Runs one case as a run of its own. With `bisect`, its exit code is for `git bisect run`."""
    with workspace.working():
        values = read_case(cells)
        with workspace.running(RunKind.TRY, Selection(), settings) as runner:
            with runner.session():
                run_case(runner, values, force=force)
            # It is read back, since a failure as the devices closed takes the place of a pass.
            results = list(runner.store.results([runner.run]))
            if not results or runner.stopper.interrupted:
                raise_stop(runner.run.stopped)
            code = ledger_of_run(runner.store, runner.run).verdict.exit_code
        (result,) = results
        text = terminal.single(result, runner.run)
        if result.status is Status.INVALID and (shipped_folder() / f"{values['op']}.py").exists():
            text += f"\n  {terminal.where_valid_cases_are(workspace.program, values['op'])}"
        why = why_a_line(result.params, result.ran_as, runner.run.machine)
    fell_back = not settings.names_target and not runner.testbed.target.uses_ttnn
    # Only whoever names the mock means to bisect with no data.
    fell_back |= not settings.names_target and result.status is Status.ACCEPTED
    if bisect and (fell_back or _says_nothing_of_the_build(result)):
        code = Exit.CANNOT_TELL
    return CaseResult(
        status=result.status,
        message=result.message,
        target=result.target,
        call=result.call,
        signature=result.signature,
        perf=result.perf,
        output_shape=result.outputs[0]["shape"] if result.outputs else None,
        vector=result.vector_id,
        params=result.params,
        machine=runner.run.machine,
        ttnn=runner.run.versions.get("ttnn"),
        ttnn_commit=runner.run.versions.get("ttnn_commit"),
        started=result.started,
        ran_as=result.ran_as or RanAs(topology=None, num_links=None),
        outputs=result.outputs or [],
        why_a_line=why,
        text=text,
        exit_code=code,
    )


def _says_nothing_of_the_build(result: Result) -> bool:
    """A build that cannot be imported, or that lacks the op or one of its arguments, is neither good nor bad."""
    return result.status not in statuses.JUDGED or result.defect or "incompatible function arguments" in result.message
