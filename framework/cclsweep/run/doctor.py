"""What this host can run, and what is missing: the checks behind `sweep doctor`."""

import platform
import shutil
from collections.abc import Iterator
from typing import NamedTuple

from cclsweep.cases.registry import current
from cclsweep.errors import SweepError
from cclsweep.machines.machine import T3000, Machine
from cclsweep.run.cards import holding_cards, missing_reset_tool, program_of, reset_command
from cclsweep.run.devices import DeviceSession
from cclsweep.targets import catalog
from cclsweep.targets.compiler import find_compiler, missing_compiler, wanted_release
from cclsweep.targets.identity import machine_for
from cclsweep.targets.simulator import describe_own_simulator, own_simulator, simulator_for
from cclsweep.targets.testbed import Testbed
from cclsweep.targets.triage import find_triage
from cclsweep.targets.ttnn_build import ttnn_build


class Finding(NamedTuple):
    """One line of `sweep doctor`."""

    subject: str
    ok: bool
    detail: str


def examine(asked: Machine | None) -> Iterator[Finding]:
    """Yields one finding for each thing that a target needs. It opens the cards, the simulator and the mock."""
    try:
        if written := describe_own_simulator(asked):
            yield Finding("descriptors", True, f"wrote {' and '.join(map(str, written))}")
    except SweepError as error:
        yield Finding("descriptors", False, str(error))
    machine = asked or T3000
    hardware = Testbed(catalog.HARDWARE, machine)
    cards = len(catalog.cards())
    yield _ttnn()
    wanted = len(machine.pcie_chips)
    yield Finding("cards", cards == wanted, f"{cards} in {catalog.CARD_DEVICES}; a {machine.title} has {wanted}")
    yield _probed("links", hardware, f"all-gathers crossed all {len(machine.chips)} chips")
    yield check_compiler()
    yield check_simulator(asked)
    command = reset_command(hardware) or ""
    missing = missing_reset_tool(command)
    yield Finding("reset tool", not missing, missing or shutil.which(program_of(command)) or "a shell command")
    triage = find_triage()
    yield Finding("tt-triage", bool(triage), str(triage or "for the evidence of a hang on cards, install '.[triage]'"))
    yield _probed("mock", Testbed(catalog.MOCK, machine), f"a mock {machine.title} opened")
    yield Finding("emulator", True, "needs nothing")


def _ttnn() -> Finding:
    build = ttnn_build()
    detail = build.version
    if build.commit:
        detail += f" at {build.commit} in {build.folder}"
    detail += f", under Python {platform.python_version()}"
    if build.is_too_old:
        detail += ": too old"
    return Finding("ttnn", bool(build.folder) and not build.is_too_old, detail)


def check_compiler() -> Finding:
    """Returns whether the compiler that a worker would use is the one that ttnn names."""
    compiler = find_compiler()
    if compiler is None:
        return Finding("compiler", False, str(missing_compiler()))
    found = f"SFPI {compiler.version} in {compiler.folder}"
    release = wanted_release()
    if release is None:
        return Finding("compiler", False, f"{found}, but this ttnn does not say which version it needs")
    if compiler.version != release.version:
        remedy = "Run `sweep setup --compiler`"
        if compiler.is_in_runtime_root(release):
            remedy = "Take it out of the runtime root, and then run `sweep setup --compiler`"
        return Finding("compiler", False, f"{found}, but ttnn needs {release.version}. {remedy}")
    return Finding("compiler", True, found)


def check_simulator(asked: Machine | None) -> Finding:
    """Checks all-gathers on the simulator. What it finds is remembered, so that `auto` takes none that failed."""
    if problem := catalog.obstacle(catalog.TTSIM, asked):
        return Finding("simulator", False, problem)
    simulator = simulator_for(asked)
    assert simulator is not None
    try:
        # The user's own simulator is checked as the machine that it is.
        machine = machine_for(catalog.TTSIM, None if own_simulator() else asked, current().machines)
    except SweepError as error:
        finding = Finding("simulator", False, str(error))
    else:
        success = f"all-gathers gave the right data on all {len(machine.chips)} chips of a simulated {machine.title}"
        finding = _probed("simulator", Testbed(catalog.TTSIM, machine), success)
    simulator.remember(finding.ok, finding.detail)
    return finding


def _probed(subject: str, testbed: Testbed, success: str) -> Finding:
    if obstacle := catalog.obstacle(testbed.target, testbed.machine):
        return Finding(subject, False, f"not tested: {obstacle}")
    try:
        with holding_cards(testbed), DeviceSession(testbed) as devices:
            problem = devices.probe()
    except SweepError as error:
        problem = f"not tested: {error}"
    return Finding(subject, not problem, problem or success)
