"""The simulator on this host: which library a worker would load, as which machine, and how its last check went.

ttnn loads the library that `TT_METAL_SIMULATOR` names, and reads `soc_descriptor.yaml` from the same folder. So each
machine that `sweep setup` has set up is a folder in the cache, with its two descriptors and a link to the library. A
user who sets that variable has such a folder of their own, and it is then the only simulator.
"""

import hashlib
import json
import os
import platform
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import yaml

from cclsweep.errors import MachineError, SweepError
from cclsweep.machines.machine import Machine
from cclsweep.machines.simulated import SIMULATED_MACHINES, SimulatedMachine, simulated_as
from cclsweep.space.values import fingerprint
from cclsweep.targets.cache import cache_folder, staged
from cclsweep.targets.compiler import find_compiler
from cclsweep.targets.ttnn_build import UNKNOWN, kernel_sources, ttnn_build

SIMULATOR = "TT_METAL_SIMULATOR"
MOCK_DESCRIPTOR = "TT_METAL_MOCK_CLUSTER_DESC_PATH"
RELEASE = "1.10.0"
RELEASE_ADDRESS = f"https://github.com/tenstorrent/ttsim/releases/download/v{RELEASE}"


class Check(NamedTuple):
    """What a check of a simulator found."""

    ok: bool
    detail: str
    # A hash of the ttnn and the compiler that it was made with.
    software: str

    @property
    def is_current(self) -> bool:
        return self.software == _software()


@dataclass(frozen=True)
class Simulator:
    """A library of the simulator, with the descriptors that make it one machine."""

    library: Path
    cluster_descriptor: Path
    # A library does not say which release it is, so only that of one which setup got is known.
    version: str = UNKNOWN

    @property
    def soc_descriptor(self) -> Path:
        return self.library.with_name("soc_descriptor.yaml")

    @property
    def missing_files(self) -> list[Path]:
        return [path for path in (self.library, self.soc_descriptor, self.cluster_descriptor) if not path.is_file()]

    @property
    def checksum(self) -> str:
        """The SHA-256 of the library."""
        return _checksum(self.library)

    def descriptors_as(self, simulated: SimulatedMachine) -> dict[Path, str]:
        """Returns the text that each of its descriptors must have, to make it this machine."""
        chip = Path(kernel_sources() or "", simulated.soc_descriptor)
        try:
            chip_text = chip.read_text()
        except OSError as error:
            raise MachineError(f"cannot read {chip}: {error.strerror}. Check ttnn's installation.") from None
        return {self.cluster_descriptor: yaml.safe_dump(simulated.cluster_descriptor()), self.soc_descriptor: chip_text}

    def last_check(self) -> Check | None:
        """Returns what its last check found, or None if it has had none with these very files."""
        try:
            return Check(*json.loads(self._check_file().read_bytes()))
        except (OSError, ValueError, TypeError):
            return None

    @property
    def has_passed(self) -> bool:
        """Whether it passed its last check."""
        check = self.last_check()
        return check is not None and check.ok

    def remember(self, ok: bool, detail: str) -> None:
        """Keeps what a check has just found."""
        with staged(self._check_file()) as draft:
            draft.write_text(json.dumps(Check(ok, detail, _software())))

    def _check_file(self) -> Path:
        files = [_checksum(path) for path in (self.library, self.soc_descriptor, self.cluster_descriptor)]
        return cache_folder() / "checks" / f"{fingerprint(files)}.json"


def _software() -> str:
    return fingerprint([str(ttnn_build()), str(kernel_sources()), str(find_compiler())])


def own_simulator() -> Simulator | None:
    """Returns the simulator that the user's variables name, or None."""
    if not os.environ.get(SIMULATOR):
        return None
    library = Path(os.environ[SIMULATOR]).absolute()
    return Simulator(library, Path(os.environ.get(MOCK_DESCRIPTOR) or library.parent / "cluster_descriptor.yaml"))


def released_library(simulated: SimulatedMachine) -> Path:
    """Returns where setup keeps a machine's library, under the name that it has in the release."""
    suffix = "_aarch64" if platform.machine() == "aarch64" else ""
    return cache_folder() / "simulators" / RELEASE / f"libttsim_{simulated.build}{suffix}.so"


def released_simulator(simulated: SimulatedMachine) -> Simulator:
    """Returns the simulator that setup makes for a machine, whether or not it has made it."""
    folder = released_library(simulated).with_name(simulated.name)
    return Simulator(folder / "libttsim.so", folder / "cluster_descriptor.yaml", RELEASE)


def simulator_for(machine: Machine | None) -> Simulator | None:
    """Returns the simulator to run a machine on, whose files may be missing. None if no release can be that machine.

    With no machine named, it is the first that has passed its check, or else the first that is there.
    """
    if own := own_simulator():
        return own
    if machine:
        simulated = simulated_as(machine)
        return released_simulator(simulated) if simulated else None
    released = [released_simulator(each) for each in SIMULATED_MACHINES]
    present = [each for each in released if not each.missing_files]
    passed = [each for each in present if each.has_passed]
    return (passed or present or released)[0]


def simulator_obstacle(machine: Machine | None) -> str | None:
    """Returns why there is no simulator for a machine, with the remedy, or None if there is one."""
    simulator = simulator_for(machine)
    if simulator is None:
        assert machine is not None
        return not_simulated(machine)
    if not simulator.missing_files:
        return None
    if own_simulator():
        missing = simulator.missing_files[0]
        return f"{missing} is missing. Set {SIMULATOR} to the library, and `sweep doctor` writes its descriptors"
    simulated = simulated_as(machine) if machine else None
    if simulated is None or simulated is SIMULATED_MACHINES[0]:
        return "the simulator is not set up. Run `sweep setup`"
    return f"the simulator is not set up as a {simulated.name}. Run `sweep setup --machine {simulated.name}`"


def not_simulated(machine: Machine) -> str:
    """Returns the message for a machine that no release of the simulator can be."""
    names = ", ".join(each.name for each in SIMULATED_MACHINES)
    return f"no released simulator is known to run as --machine {machine.name}. Choose from: {names}"


def describe_own_simulator(asked: Machine | None) -> list[Path]:
    """Writes whichever descriptor the user's own library lacks, and returns their paths. It replaces no file."""
    own = own_simulator()
    if own is None or not own.missing_files or own.library in own.missing_files or kernel_sources() is None:
        return []
    simulated = simulated_as(asked) if asked else _machine_named_in(own.library)
    if simulated is None:
        remedy = not_simulated(asked) if asked else "its name does not say which machine it is. Give --machine"
        raise SweepError(f"{own.library} has no descriptors beside it, and {remedy}.")
    missing = own.missing_files
    texts = own.descriptors_as(simulated)
    try:
        for path in missing:
            path.write_text(texts[path])
    except OSError as error:
        raise SweepError(f"cannot write its descriptors: {error}. Move the library to a folder of your own.") from None
    return missing


def _machine_named_in(library: Path) -> SimulatedMachine | None:
    for simulated in SIMULATED_MACHINES:
        if re.search(rf"{simulated.build}(?!\d)", f"{library.parent.name}/{library.name}"):
            return simulated
    return None


def _checksum(path: Path) -> str:
    try:
        status = path.stat()
        return _checksum_of_version(path, status.st_ino, status.st_ctime_ns)
    except OSError:
        return UNKNOWN


@lru_cache
def _checksum_of_version(path: Path, _inode: int, _changed: int) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
