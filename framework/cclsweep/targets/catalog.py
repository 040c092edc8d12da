"""The four targets, and which of them this host can run."""

import importlib.util
import os
from dataclasses import dataclass
from pathlib import Path

from cclsweep.errors import MachineError, SweepError, unknown

CARD_DEVICES = Path("/dev/tenstorrent")
SIMULATOR, MOCK_DESCRIPTOR = "TT_METAL_SIMULATOR", "TT_METAL_MOCK_CLUSTER_DESC_PATH"
COMPILER = "compiler/bin/riscv-tt-elf-g++"


@dataclass(frozen=True)
class Target:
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
    has_trace: bool = False


HARDWARE = Target("hardware", "ttnn on cards", 300, 120, 30, 2000, runs_kernels=True, uses_cards=True, has_trace=True)
TTSIM = Target(
    "ttsim", "real kernels on the simulator, not on cards; times are the simulator's", 900, 180, 180, runs_kernels=True
)
# Each vector leaves about 0.3 MB of null kernels in the worker's cache, which goes when the worker does.
MOCK = Target("mock", "no kernel ran and no data was checked; times are the host's", 120, 60, 60, 400, moves_data=False)
EMULATOR = Target(
    "emulator", "a NumPy model, not ttnn; times are the model's", 60, 0, 60, uses_ttnn=False, has_trace=True
)
TARGETS = {target.name: target for target in (HARDWARE, TTSIM, MOCK, EMULATOR)}


def ttnn_folder() -> Path | None:
    """Found without importing it."""
    spec = importlib.util.find_spec("ttnn")
    return Path(spec.origin).parent if spec and spec.origin else None


def cards() -> list[Path]:
    return sorted(CARD_DEVICES.glob("[0-9]*"))


def compiler() -> Path | None:
    roots = [os.environ.get("TT_METAL_RUNTIME_ROOT"), os.environ.get("TT_METAL_HOME"), ttnn_folder()]
    homes = [*(Path(root) / "runtime/sfpi" for root in roots if root), Path("/opt/tenstorrent/sfpi")]
    return next((home / COMPILER for home in homes if (home / COMPILER).exists()), None)


def obstacle(name: str) -> str | None:
    """Why this host cannot run a target, with the remedy."""
    problem = {"hardware": _hardware_obstacle, "ttsim": _simulator_obstacle}.get(name, lambda: None)()
    if problem is None and name != "emulator" and not ttnn_folder():
        return "ttnn is not installed. It has wheels for Python 3.10 and 3.12 on x86-64 Linux: use one of those"
    return problem


def _hardware_obstacle() -> str | None:
    if faked := [name for name in (SIMULATOR, MOCK_DESCRIPTOR) if os.environ.get(name)]:
        return f"with {' and '.join(faked)} set, ttnn would not use the cards. Unset that"
    if not cards():
        return f"there are no Tenstorrent cards in {CARD_DEVICES}. Check the tt-kmd driver, or use --target mock"
    return None


def _simulator_obstacle() -> str | None:
    if not os.environ.get(SIMULATOR):
        return f"{SIMULATOR} is not set. Set it to the path of libttsim_wh_x8.so"
    library = Path(os.environ[SIMULATOR])
    for needed in (library, library.with_name("soc_descriptor.yaml"), library.with_name("cluster_descriptor.yaml")):
        if not needed.is_file():
            return f"{needed} is missing. The simulator needs its library and both descriptors in one folder"
    if not compiler():
        return "the SFPI kernel compiler is missing. Install it in /opt/tenstorrent/sfpi"
    return None


def choose_target(name: str) -> Target:
    """`auto` takes the first that can run. A named target never falls back."""
    if name == "auto":
        return next(target for target in TARGETS.values() if not obstacle(target.name))
    if name not in TARGETS:
        raise SweepError(unknown("target", name, ["auto", *TARGETS]))
    if problem := obstacle(name):
        raise MachineError(f"cannot run on {name}: {problem}.")
    return TARGETS[name]
