"""`setup` and `doctor`: making this host fit to run real kernels, and saying what it can run."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from cclsweep.answers import Diagnosis, SetupResult
from cclsweep.cases.registry import current
from cclsweep.defaults import OPTIONS, defaults_in
from cclsweep.errors import Exit, MachineError, SweepError
from cclsweep.machines.machine import T3000, Machine
from cclsweep.machines.simulated import SIMULATED_MACHINES, SimulatedMachine, simulated_as
from cclsweep.options import HIDDEN
from cclsweep.project.workspace import Workspace
from cclsweep.render import commands
from cclsweep.run.doctor import Finding, check_compiler, check_simulator, examine
from cclsweep.store.records import Json
from cclsweep.targets import catalog
from cclsweep.targets.compiler import find_compiler, wanted_release
from cclsweep.targets.identity import machine_for
from cclsweep.targets.simulator import (
    Simulator,
    describe_own_simulator,
    not_simulated,
    own_simulator,
    released_library,
    released_simulator,
    simulator_for,
)

if TYPE_CHECKING:
    from cclsweep.targets.downloads import Source


def diagnose(workspace: Workspace, machine_name: str | None) -> Diagnosis:
    """Checks every target, and says which one `auto` means."""
    defaults = _defaults(workspace)
    with workspace.working():
        asked = workspace.machine(machine_name)
        checks = [finding._asdict() for finding in examine(asked)]
        best = catalog.best_target(asked)
    return Diagnosis(best.name, checks, defaults, text=commands.diagnosis(checks, defaults, best))


def _defaults(workspace: Workspace) -> list[Json]:
    """Returns each default that is set, and those that have a variable in any case."""
    found = defaults_in(workspace.root.path)
    built_in = {"target": "auto", "machine": T3000.name, "tag": None}
    rows: dict[str, Json] = {
        name: {"name": name, "value": value, "source": "built in"} for name, value in built_in.items()
    }
    for name, (value, source) in found.items():
        rows[name] = {"name": name, "value": HIDDEN if OPTIONS[name].is_secret else value, "source": source}
    return list(rows.values())


def set_up(workspace: Workspace, machine_name: str | None, place: str | None, *, compiler_only: bool) -> SetupResult:
    """Gets what is missing for real kernels, from `place` or else from its makers, and checks it."""
    # pooch is slow to import, and no other command needs it.
    from cclsweep.targets.downloads import Source

    source = Source.parse(place, shows_progress=workspace.shows_progress)
    if problem := catalog.obstacle(catalog.MOCK):
        raise MachineError(f"cannot set up: {problem}.")
    with workspace.working(), _tidying_up_on_sigterm(workspace):
        setup = _Setup(workspace, source)
        if compiler_only:
            return setup.compiler_alone()
        return setup.simulator(workspace.machine(machine_name))


@contextmanager
def _tidying_up_on_sigterm(workspace: Workspace) -> Iterator[None]:
    """Makes SIGTERM act as Ctrl-C does, so that a cancelled CI job leaves no part of a download in its cache."""
    if not workspace.catches_signals:
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


class _Setup:
    """One use of `setup`."""

    def __init__(self, workspace: Workspace, source: "Source") -> None:
        self._workspace = workspace
        self._source = source
        self._fetched: list[str] = []

    def compiler_alone(self) -> SetupResult:
        """Gets the compiler that ttnn names, unless that is the one in use."""
        if not check_compiler().ok:
            self._get_compiler()
        finding = check_compiler()
        checks = [finding._asdict()]
        return SetupResult(
            compiler=_described_compiler(),
            simulator=None,
            machine=None,
            checks=checks,
            fetched=self._fetched,
            text=commands.checks_table(checks),
            exit_code=Exit.OK if finding.ok else Exit.INCOMPLETE,
        )

    def simulator(self, asked: Machine | None) -> SetupResult:
        """Gets a compiler if there is none, and the simulator unless the user names their own. Then checks them."""
        if own := own_simulator():
            describe_own_simulator(asked)
            self._get_compiler_if_there_is_none()
            return self._checked(own, asked)
        simulated = simulated_as(asked) if asked else SIMULATED_MACHINES[0]
        if simulated is None:
            assert asked is not None
            raise SweepError(f"{not_simulated(asked)}.")
        self._get_compiler_if_there_is_none()
        return self._released_simulator(simulated)

    def _get_compiler_if_there_is_none(self) -> None:
        if find_compiler() is None:
            self._get_compiler()

    def _get_compiler(self) -> None:
        from cclsweep.targets.downloads import install_compiler

        release = wanted_release()
        present = find_compiler()
        # One in the runtime root comes before ours, so getting ours would not help.
        if release is None or (present and present.is_in_runtime_root(release)):
            raise MachineError(f"cannot set up the compiler: {check_compiler().detail}.")
        self._workspace.note(f"Getting the kernel compiler, SFPI {release.version}.")
        self._fetched.append(install_compiler(release, self._source))

    def _released_simulator(self, simulated: SimulatedMachine) -> SetupResult:
        from cclsweep.targets.downloads import install_library, install_machine, restoring

        library = released_library(simulated)
        siblings = [released_simulator(other) for other in SIMULATED_MACHINES if other.build == simulated.build]
        has_worked = any(sibling.has_passed for sibling in siblings)
        # One that has only failed its checks may be damaged, so it is got again.
        is_suspect = not has_worked and any(sibling.last_check() for sibling in siblings)
        if library.exists() and not is_suspect and not self._source.has_other_than(library):
            return self._checked(install_machine(simulated), simulated.machine)
        self._workspace.note(f"Getting the simulator, {library.name}.")
        with restoring(library if has_worked else None):
            install_library(simulated, self._source)
            self._fetched.append(library.name)
            answer = self._checked(install_machine(simulated), simulated.machine)
            if has_worked and answer.exit_code:
                failure = answer.checks[-1]["detail"]
                raise MachineError(f"that {library.name} failed its check, so the one that worked is kept: {failure}.")
        return answer

    def _checked(self, simulator: Simulator, asked: Machine | None) -> SetupResult:
        if problem := catalog.obstacle(catalog.TTSIM, asked):
            raise MachineError(f"cannot set up: {problem}.")
        machine = machine_for(catalog.TTSIM, asked, current().machines)
        finding = self._check(simulator, machine)
        checks = [check_compiler()._asdict(), finding._asdict()]
        simulated = simulated_as(machine)
        to_name = simulated.name if simulated and simulator != simulator_for(None) else None
        return SetupResult(
            compiler=_described_compiler(),
            simulator={"version": simulator.version, "path": str(simulator.library), "sha256": simulator.checksum},
            machine=machine.name,
            checks=checks,
            fetched=self._fetched,
            text=commands.set_up(checks, self._workspace.program, to_name, ok=finding.ok),
            exit_code=Exit.OK if finding.ok else Exit.INCOMPLETE,
        )

    def _check(self, simulator: Simulator, machine: Machine) -> Finding:
        check = simulator.last_check()
        if check and check.ok and check.is_current:
            return Finding("simulator", True, f"{check.detail}, when last checked; nothing has changed since")
        self._workspace.note("Checking all-gathers on the simulator. The first time, it compiles for a minute or more.")
        return check_simulator(machine)


def _described_compiler() -> dict[str, str]:
    compiler = find_compiler()
    assert compiler is not None
    return {"version": compiler.version, "path": str(compiler.folder)}
