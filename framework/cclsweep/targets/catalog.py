"""The four targets, and which of them this host can run."""

import os
from dataclasses import dataclass
from pathlib import Path

from cclsweep.errors import MachineError, SweepError, unknown
from cclsweep.machines.machine import Machine
from cclsweep.targets.compiler import missing_compiler
from cclsweep.targets.simulator import MOCK_DESCRIPTOR, SIMULATOR, own_simulator, simulator_for, simulator_obstacle
from cclsweep.targets.ttnn_build import OLDEST_TTNN, RUNTIME_ROOT, ttnn_build

CARD_DEVICES = Path("/dev/tenstorrent")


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
    # For closing the devices, and then for ttnn's exit handlers.
    close_seconds: float = 20
    exit_seconds: float = 3
    # After a reset, the machine has this long to become healthy.
    settle_seconds: float = 5
    # A vector's deadline is a second longer for each this many bytes of host memory that checking it takes.
    bytes_per_second: float = 50e6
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


HARDWARE = Target(
    "hardware",
    "ttnn on cards",
    open_seconds=300,
    compile_seconds=120,
    vector_seconds=30,
    vectors_per_worker=2000,
    close_seconds=120,
    exit_seconds=120,
    settle_seconds=120,
    runs_kernels=True,
    uses_cards=True,
)
# On eight simulated chips, a small call takes a second or two, and a large one about a second for each 3 MB. So these
# deadlines leave room for a host that is ten times slower.
TTSIM = Target(
    "ttsim",
    "real kernels on the simulator, not on cards; times are the simulator's",
    open_seconds=3600,
    compile_seconds=180,
    vector_seconds=180,
    bytes_per_second=0.25e6,
    runs_kernels=True,
)
# Each vector leaves about 0.3 MB of null kernels in the worker's cache, which goes when the worker does.
MOCK = Target("mock", "no kernel ran and no data was checked; times are the host's", 120, 60, 60, 400, moves_data=False)
EMULATOR = Target("emulator", "a NumPy model, not ttnn; times are the model's", 60, 0, 60, uses_ttnn=False)
TARGETS = {target.name: target for target in (HARDWARE, TTSIM, MOCK, EMULATOR)}


def cards() -> list[Path]:
    """The device files of this host's cards: one for each chip on PCIe."""
    return sorted(CARD_DEVICES.glob("[0-9]*"))


def given_descriptor(target: Target, machine: Machine | None) -> Path | None:
    """Returns the cluster descriptor that a target would open in place of the machine's model, or None."""
    if target.is_simulator:
        simulator = simulator_for(machine)
        return simulator.cluster_descriptor if simulator else None
    # Where the user names a simulator, the descriptor is the simulator's, and says nothing about the mock.
    if target.uses_ttnn and not target.runs_kernels and not os.environ.get(SIMULATOR):
        named = os.environ.get(MOCK_DESCRIPTOR)
        return Path(named) if named else None
    return None


def obstacle(target: Target, machine: Machine | None = None) -> str | None:
    """Returns why this host cannot run a target, with the remedy, or None if it can. `machine` is what was asked."""
    if not target.uses_ttnn:
        return None
    build = ttnn_build()
    if build.is_too_old:
        oldest = ".".join(map(str, OLDEST_TTNN))
        remedy = "Check out a later commit, or fetch its tags" if build.commit else "Upgrade it: pip install -U ttnn"
        return f"the ttnn in {build.folder} is {build.version}, and cclsweep needs {oldest} or later. {remedy}"
    if target.uses_cards and (problem := _cards_obstacle()):
        return problem
    if not build.folder:
        return "ttnn is not installed. It has wheels for Python 3.10 and 3.12 on x86-64 Linux: use one of those"
    if target.is_simulator:
        return simulator_obstacle(machine) or missing_compiler()
    return None


def _cards_obstacle() -> str | None:
    if faked := [name for name in (SIMULATOR, MOCK_DESCRIPTOR) if os.environ.get(name)]:
        return f"with {' and '.join(faked)} set, ttnn would not use the cards. Unset that"
    if not cards():
        return f"there are no Tenstorrent cards in {CARD_DEVICES}. Check the tt-kmd driver, or use --target mock"
    return None


def why_auto_skips(target: Target, machine: Machine | None = None) -> str | None:
    """Returns why `auto` does not take a target, or None. It takes no simulator that failed its check."""
    if problem := obstacle(target, machine):
        return problem
    if not target.is_simulator:
        return None
    simulator = simulator_for(machine)
    assert simulator is not None
    check = simulator.last_check()
    if check and not check.ok:
        return f"the simulator failed its last check ({check.detail}). `sweep doctor` checks it again"
    if check is None and not own_simulator():
        return "the simulator has not been checked. Run `sweep setup`"
    return None


def best_target(machine: Machine | None = None) -> Target:
    """Returns the first target that this host can run."""
    return next(target for target in TARGETS.values() if not why_auto_skips(target, machine))


def ready_target(name: str, machine: Machine | None = None) -> Target:
    """Returns a target that vectors can run on now. With cards and no compiler, `auto` stops, and takes no other."""
    target = choose_target(name, machine)
    if target.runs_kernels and (problem := missing_compiler()):
        raise MachineError(f"cannot run on {target.name}: {problem}.")
    return target


def choose_target(name: str, machine: Machine | None = None) -> Target:
    """Returns the target of that name, which never falls back, or for `auto` the first that this host can run."""
    if name != "auto" and name not in TARGETS:
        raise SweepError(unknown("target", name, ["auto", *TARGETS]))
    root = os.environ.get(RUNTIME_ROOT)
    if root and name != EMULATOR.name and not Path(root).is_dir():
        raise SweepError(f"{RUNTIME_ROOT} is {root}, which is no folder. Name a checkout, or a copy of ttnn.")
    # Whoever has an old ttnn meant to test it, so `auto` says that it is too old and does not take the emulator.
    if name == "auto" and not ttnn_build().is_too_old:
        return best_target(machine)
    target = TARGETS.get(name, MOCK)
    if problem := obstacle(target, machine):
        raise MachineError(f"cannot run on {name}: {problem}.")
    return target
