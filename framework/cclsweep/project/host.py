"""`setup` and `doctor`: making this host fit to run real kernels, and saying what it can run."""

import signal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from cclsweep.cases.registry import current
from cclsweep.errors import Exit, MachineError, SweepError
from cclsweep.machines.machine import Machine
from cclsweep.machines.simulated import SIMULATED_MACHINES, SimulatedMachine, simulated_as
from cclsweep.project.answers import Diagnosis, SetupResult
from cclsweep.project.workspace import Workspace
from cclsweep.run.doctor import Finding, check_compiler, check_simulator, examine
from cclsweep.targets import catalog
from cclsweep.targets.compiler import Compiler, compiler_in, find_compiler, missing_compiler, wanted_release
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


def diagnose(space: Workspace, machine_name: str | None) -> Diagnosis:
    """Checks every target, and says which one `auto` means."""
    with space.working():
        asked = space.machine(machine_name)
        findings = list(examine(asked))
        best = catalog.best_target(asked)
    text = f"{_table(findings)}\n\nThe default target here is {best.name}: {best.meaning}."
    return Diagnosis(best.name, [each._asdict() for each in findings], text=text)


def set_up(space: Workspace, machine_name: str | None, place: str | None, *, compiler_only: bool) -> SetupResult:
    """Gets what is missing for real kernels, from `place` or else from its makers, and checks it."""
    from cclsweep.targets.downloads import Source  # pooch is slow to import, and no other command needs it

    source = Source.parse(place, shows_progress=space.shows_progress)
    if problem := catalog.obstacle(catalog.MOCK):
        raise MachineError(f"cannot set up: {problem}.")
    with space.working(), _tidying_up_on_sigterm(space):
        setup = _Setup(space, source)
        return setup.compiler_alone() if compiler_only else setup.simulator(space.machine(machine_name))


@contextmanager
def _tidying_up_on_sigterm(space: Workspace) -> Iterator[None]:
    """Makes SIGTERM act as Ctrl-C does, so that a cancelled CI job leaves no part of a download in its cache."""
    if not space.catches_signals:
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


class _Setup:
    """One use of `setup`."""

    def __init__(self, space: Workspace, source: "Source") -> None:
        self._space = space
        self._source = source
        self._fetched: list[str] = []

    def compiler_alone(self) -> SetupResult:
        """Gets the compiler that ttnn names, unless that is the one in use."""
        if not check_compiler().ok:
            self._get_compiler()
        finding = check_compiler()
        return SetupResult(
            _described(find_compiler()),
            None,
            None,
            [finding._asdict()],
            self._fetched,
            text=_table([finding]),
            exit_code=Exit.OK if finding.ok else Exit.INCOMPLETE,
        )

    def simulator(self, asked: Machine | None) -> SetupResult:
        """Gets a compiler if there is none, and the simulator unless the user names their own. Then checks them."""
        simulated = simulated_as(asked) if asked else SIMULATED_MACHINES[0]
        simulator = own_simulator()
        if simulator:
            describe_own_simulator(asked)
        elif simulated is None:
            assert asked is not None
            raise SweepError(f"{not_simulated(asked)}.")
        if find_compiler() is None:
            self._get_compiler()
        if simulator is None:
            assert simulated is not None
            simulator = self._get_simulator(simulated)
            asked = asked or simulated.machine
        if problem := catalog.obstacle(catalog.TTSIM, asked):
            raise MachineError(f"cannot set up: {problem}.")
        machine = machine_for(catalog.TTSIM, asked, current().machines)
        checked = self._check(simulator, machine)
        findings = [check_compiler(), checked]
        return SetupResult(
            _described(find_compiler()),
            {"version": simulator.version, "path": str(simulator.library), "sha256": simulator.checksum},
            machine.name,
            [each._asdict() for each in findings],
            self._fetched,
            text=f"{_table(findings)}\n\n{self._ending(simulator, machine, checked)}",
            exit_code=Exit.OK if checked.ok else Exit.INCOMPLETE,
        )

    def _get_compiler(self) -> None:
        from cclsweep.targets.downloads import install_compiler

        release = wanted_release()
        if release is None:
            raise MachineError(f"cannot set up: {missing_compiler() or check_compiler().detail}.")
        if compiler_in(release.folder) is None:
            self._space.note(f"Getting the kernel compiler, SFPI {release.version}.")
            self._fetched.append(install_compiler(release, self._source))

    def _get_simulator(self, simulated: SimulatedMachine) -> Simulator:
        from cclsweep.targets.downloads import install_library, install_machine

        library = released_library(simulated)
        check = released_simulator(simulated).last_check()
        # A library that failed its check may be damaged, so it is got again.
        is_suspect = check is not None and not check.ok
        if not library.exists() or is_suspect or self._source.has_other_than(library):
            self._space.note(f"Getting the simulator, {library.name}.")
            install_library(simulated, self._source)
            self._fetched.append(library.name)
        return install_machine(simulated)

    def _check(self, simulator: Simulator, machine: Machine) -> Finding:
        check = simulator.last_check()
        if check and check.ok:
            return Finding("simulator", True, f"{check.detail}, when last checked; nothing has changed since")
        self._space.note("Checking all-gathers on the simulator. The first time, it compiles for a minute or more.")
        return check_simulator(machine)

    def _ending(self, simulator: Simulator, machine: Machine, checked: Finding) -> str:
        if not checked.ok:
            return "The simulator failed its check, so `auto` will not take it. Mend the cause, and run setup again."
        command = f"{self._space.program} run --suite smoke --target ttsim"
        simulated = simulated_as(machine)
        if simulated and simulator != simulator_for(None):
            command += f" --machine {simulated.name}"
        return f"Runs can now check real data. Try: {command}"


def _described(compiler: Compiler | None) -> dict[str, str]:
    assert compiler is not None
    return {"version": compiler.version, "path": str(compiler.folder)}


def _table(findings: Iterable[Finding]) -> str:
    return "\n".join(f"{'ok' if each.ok else 'not ok':8}{each.subject:12}{each.detail}" for each in findings)
