"""This module finds out what this host can run, and what is missing."""

import platform
import shlex
import shutil
from collections.abc import Iterator
from typing import NamedTuple

from cclsweep.ccl.machines import Machine
from cclsweep.ccl.registry import current
from cclsweep.errors import SweepError
from cclsweep.supervise.devices import DeviceSession
from cclsweep.supervise.lock import holding_cards
from cclsweep.supervise.reset import reset_command
from cclsweep.targets import catalog, simulator_files
from cclsweep.targets.identity import machine_for
from cclsweep.targets.settings import Settings
from cclsweep.targets.ttnn_build import ttnn_build


class Finding(NamedTuple):
    """A finding is one line of `sweep doctor`."""

    subject: str
    ok: bool
    detail: str


def prepare_simulator(asked: Machine | None) -> Iterator[Finding]:
    """Writes the descriptors that a simulator lacks, and yields a finding if it had to."""
    try:
        if written := simulator_files.write_missing(asked):
            yield Finding("descriptors", True, f"wrote {' and '.join(map(str, written))}")
    except SweepError as error:
        yield Finding("descriptors", False, str(error))


def examine(machine: Machine) -> Iterator[Finding]:
    """Yields one finding for each thing that a target needs. It opens the cards, the simulator and the mock."""
    hardware = Settings(catalog.HARDWARE, machine)
    cards = len(catalog.cards())
    yield _ttnn()
    wanted = len(machine.pcie_chips)
    yield Finding("cards", cards == wanted, f"{cards} in {catalog.CARD_DEVICES}; a {machine.title} has {wanted}")
    yield _probed("links", hardware, f"all-gathers crossed all {len(machine.chips)} chips")
    compiler = catalog.compiler()
    yield Finding("compiler", bool(compiler), str(compiler or catalog.missing_compiler()))
    yield _simulator()
    command = reset_command(hardware) or ""
    tool = shutil.which(shlex.split(command)[0])
    yield Finding("reset tool", bool(tool), f"`{command}`" + ("" if tool else " is not on PATH; install tt-smi"))
    yield _probed("mock", Settings(catalog.MOCK, machine), f"a mock {machine.title} opened")
    yield Finding("emulator", True, "needs nothing")


def _ttnn() -> Finding:
    build = ttnn_build()
    source = f" at {build.commit} in {build.folder}" if build.commit else ""
    detail = f"{build.version}{source}, under Python {platform.python_version()}"
    return Finding("ttnn", bool(build.folder) and not build.is_too_old, detail + ": too old" * build.is_too_old)


def _simulator() -> Finding:
    if problem := catalog.obstacle(catalog.TTSIM):
        return Finding("simulator", False, problem)
    try:
        machine = machine_for(catalog.TTSIM, None, current().machines)
    except SweepError as error:
        return Finding("simulator", False, str(error))
    return _probed("simulator", Settings(catalog.TTSIM, machine), f"all-gathers crossed a simulated {machine.title}")


def _probed(subject: str, settings: Settings, success: str) -> Finding:
    if obstacle := catalog.obstacle(settings.target):
        return Finding(subject, False, f"not tested: {obstacle}")
    try:
        with holding_cards(settings), DeviceSession(settings) as devices:
            problem = devices.probe()
    except SweepError as error:
        problem = f"not tested: {error}"
    return Finding(subject, not problem, problem or success)
