"""The four targets, and which of them this host can run."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cclsweep.errors import MachineError, SweepError, unknown
from cclsweep.targets.ttnn_build import OLDEST_TTNN, runtime_root, ttnn_build
from cclsweep.targets.ttnn_build import ttnn_folder as ttnn_folder

CARD_DEVICES = Path("/dev/tenstorrent")
SIMULATOR, MOCK_DESCRIPTOR = "TT_METAL_SIMULATOR", "TT_METAL_MOCK_CLUSTER_DESC_PATH"
COMPILER = "compiler/bin/riscv-tt-elf-g++"


@dataclass(frozen=True)
class Target:
    """A target is where vectors run. Other layers ask it what it can do, and never what it is called."""

    name: str
    # What a good result, and a time, mean here.
    meaning: str
    # Deadlines, in seconds. The first call of a vector has the compile allowance on top of the vector's.
    open_seconds: float
    compile_seconds: float
    vector_seconds: float
    vectors_per_worker: int = 5000
    # Its calls go through ttnn, and not through a model of it.
    uses_ttnn: bool = True
    # Real kernels are compiled and run.
    runs_kernels: bool = False
    # It holds a host's cards, which can be locked, reset and profiled.
    uses_cards: bool = False
    # Outputs hold data that can be checked.
    moves_data: bool = True

    @property
    def is_simulator(self) -> bool:
        """Whether its kernels run on simulated chips."""
        return self.runs_kernels and not self.uses_cards

    @property
    def ranks_times(self) -> bool:
        """Whether its times are those of a machine, real or modelled, and not those of the host that stands in."""
        return self.uses_cards or not self.uses_ttnn


HARDWARE = Target("hardware", "ttnn on cards", 300, 120, 30, 2000, runs_kernels=True, uses_cards=True)
TTSIM = Target(
    "ttsim", "real kernels on the simulator, not on cards; times are the simulator's", 900, 180, 180, runs_kernels=True
)
# Each vector leaves about 0.3 MB of null kernels in the worker's cache, which goes when the worker does.
MOCK = Target("mock", "no kernel ran and no data was checked; times are the host's", 120, 60, 60, 400, moves_data=False)
EMULATOR = Target("emulator", "a NumPy model, not ttnn; times are the model's", 60, 0, 60, uses_ttnn=False)
TARGETS = {target.name: target for target in (HARDWARE, TTSIM, MOCK, EMULATOR)}


def cards() -> list[Path]:
    """The device files of this host's cards: one for each chip on PCIe."""
    return sorted(CARD_DEVICES.glob("[0-9]*"))


def compiler() -> Path | None:
    """The SFPI kernel compiler, from the first place where ttnn would look, or None."""
    folder = ttnn_folder()
    roots = [os.environ.get("TT_METAL_RUNTIME_ROOT"), os.environ.get("TT_METAL_HOME"), folder and runtime_root(folder)]
    homes = [*(Path(root) / "runtime/sfpi" for root in roots if root), Path("/opt/tenstorrent/sfpi")]
    return next((home / COMPILER for home in homes if (home / COMPILER).exists()), None)


def given_descriptor(target: Target) -> Path | None:
    """The cluster descriptor that the environment gives a target, in place of the machine's model, or None."""
    library, named = os.environ.get(SIMULATOR), os.environ.get(MOCK_DESCRIPTOR)
    if target.is_simulator and library:
        return Path(named) if named else Path(library).with_name("cluster_descriptor.yaml")
    # Where a simulator is set up, the descriptor is the simulator's, and says nothing about the mock.
    return Path(named) if named and not library and target.uses_ttnn and not target.runs_kernels else None


def obstacle(target: Target) -> str | None:
    """Why this host cannot run a target, with the remedy, or None if it can."""
    if not target.uses_ttnn:
        return None
    build = ttnn_build()
    if build.is_too_old:
        oldest = ".".join(map(str, OLDEST_TTNN))
        remedy = "Check out a later commit, or fetch its tags" if build.commit else "Upgrade it: pip install -U ttnn"
        return f"the ttnn in {build.folder} is {build.version}, and cclsweep needs {oldest} or later. {remedy}"
    problem = _cards_obstacle() if target.uses_cards else _simulator_obstacle(target) if target.is_simulator else None
    if problem is None and not build.folder:
        return "ttnn is not installed. It has wheels for Python 3.10 and 3.12 on x86-64 Linux: use one of those"
    return problem


def _cards_obstacle() -> str | None:
    if faked := [name for name in (SIMULATOR, MOCK_DESCRIPTOR) if os.environ.get(name)]:
        return f"with {' and '.join(faked)} set, ttnn would not use the cards. Unset that"
    if not cards():
        return f"there are no Tenstorrent cards in {CARD_DEVICES}. Check the tt-kmd driver, or use --target mock"
    return None


def _simulator_obstacle(target: Target) -> str | None:
    if not os.environ.get(SIMULATOR):
        return f"{SIMULATOR} is not set. Set it to the path of the simulator's library, such as libttsim_bh_x2.so"
    library = Path(os.environ[SIMULATOR])
    for needed in (library, library.with_name("soc_descriptor.yaml"), given_descriptor(target)):
        if needed and not needed.is_file():
            return f"{needed} is missing. Set {SIMULATOR} to the library, and `sweep doctor` writes its descriptors"
    return missing_compiler()


def missing_compiler() -> str | None:
    """Returns what to do about the kernel compiler if it is missing, with the version that this ttnn needs."""
    if compiler():
        return None
    folder, version = ttnn_folder(), None
    with suppress(OSError):
        needed = (runtime_root(folder) / "tt_metal/sfpi-version").read_text() if folder else ""
        version = re.search(r"sfpi_version='?([\w.-]+)", needed)
    wanted = f"version {version[1]}" if version else "it"
    return f"the SFPI kernel compiler is missing. Install {wanted} in /opt/tenstorrent/sfpi"


def ready_target(name: str) -> Target:
    """Returns a target that vectors can run on now. With cards and no compiler, `auto` stops, and takes no other."""
    target = choose_target(name)
    if target.runs_kernels and (problem := missing_compiler()):
        raise MachineError(f"cannot run on {target.name}: {problem}.")
    return target


def choose_target(name: str) -> Target:
    """The target of that name, which never falls back, or for `auto` the first that this host can run."""
    if name != "auto" and name not in TARGETS:
        raise SweepError(unknown("target", name, ["auto", *TARGETS]))
    # Whoever has an old ttnn meant to test it, so `auto` says that it is too old and does not take the emulator.
    if name == "auto" and not ttnn_build().is_too_old:
        return next(target for target in TARGETS.values() if not obstacle(target))
    target = TARGETS.get(name, MOCK)
    if problem := obstacle(target):
        raise MachineError(f"cannot run on {name}: {problem}.")
    return target
