"""Finds out what this host can run, and what is missing."""

import platform
import shlex
import shutil
from collections.abc import Iterator
from typing import NamedTuple

from cclsweep.ccl.machines import Machine
from cclsweep.errors import SweepError
from cclsweep.supervise.devices import DeviceSession
from cclsweep.supervise.lock import holding_cards
from cclsweep.supervise.reset import reset_command
from cclsweep.targets import catalog
from cclsweep.targets.settings import Settings
from cclsweep.targets.ttnn_build import ttnn_build


class Finding(NamedTuple):
    """One line of `sweep doctor`."""

    subject: str
    ok: bool
    detail: str


def examine(machine: Machine) -> Iterator[Finding]:
    """One finding for each thing that a target needs. It opens the cards and the mock to try them."""
    hardware = Settings(catalog.HARDWARE, machine)
    cards = len(catalog.cards())
    yield _ttnn()
    wanted = len(machine.pcie_chips)
    yield Finding("cards", cards == wanted, f"{cards} in {catalog.CARD_DEVICES}; a {machine.title} has {wanted}")
    yield _probed("links", hardware, f"all-gathers crossed all {len(machine.chips)} chips")
    compiler = catalog.compiler()
    yield Finding("compiler", bool(compiler), str(compiler or catalog.missing_compiler()))
    problem = catalog.obstacle(catalog.TTSIM)
    yield Finding("simulator", not problem, problem or "its library, descriptors and compiler are in place")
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


def _probed(subject: str, settings: Settings, success: str) -> Finding:
    if obstacle := catalog.obstacle(settings.target):
        return Finding(subject, False, f"not tested: {obstacle}")
    try:
        with holding_cards(settings), DeviceSession(settings) as devices:
            problem = devices.probe()
    except SweepError as error:
        problem = f"not tested: {error}"
    return Finding(subject, not problem, problem or success)
