"""This module writes the two descriptors that ttsim needs beside its library, from the machine model."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import yaml

from cclsweep.ccl.machines import MACHINES, Machine
from cclsweep.errors import SweepError
from cclsweep.targets.catalog import SIMULATOR
from cclsweep.targets.mock_cluster import cluster_descriptor
from cclsweep.targets.ttnn_build import runtime_root, ttnn_folder


class _Build(NamedTuple):
    """A build of the simulator has its wiring fixed, so a descriptor must name the same Ethernet channels."""

    name: str
    # Each is the two chips of a cable, and then the channels of its links at either end.
    cables: tuple[tuple[int, int, tuple[int, int], tuple[int, int]], ...]
    # It lists the chips in the order of their cards' sockets.
    grid: tuple[tuple[int, ...], ...] | None = None


def _on_one_n300(first: int, second: int) -> tuple[int, int, tuple[int, int], tuple[int, int]]:
    return first, second, (8, 9), (0, 1)


_BUILDS = {
    "n300": _Build("wh_x2", (_on_one_n300(0, 1),)),
    "t3000": _Build(
        "wh_x8",
        (
            *(_on_one_n300(chip, chip + 4) for chip in range(4)),
            *((chip, peer, (6, 7), (6, 7)) for chip, peer in ((0, 2), (4, 5), (6, 7))),
            *((chip, chip + 1, (14, 15), (14, 15)) for chip in (0, 2)),
            (1, 3, (0, 1), (0, 1)),
        ),
    ),
    "p300": _Build("bh_x2", ((0, 1, (2, 3), (9, 8)),)),
    "p300x2": _Build(
        "bh_x4",
        (*((chip, chip + 1, (8, 9), (3, 2)) for chip in (0, 2)), (0, 3, (2, 4), (5, 4)), (1, 2, (4, 5), (4, 2))),
        grid=((1, 0), (3, 2)),
    ),
}
# By arch, these are ttnn's file for the chip, and the cores that the simulator leaves off.
_CHIPS = {"wormhole_b0": ("wormhole_b0_80_arch.yaml", 0x200), "blackhole": ("blackhole_140_arch.yaml", 0xC0)}


def write_missing(asked: Machine | None) -> list[Path]:
    """Writes whichever descriptor the simulator's folder lacks, and returns their paths. It replaces no file."""
    library, ttnn = Path(os.environ.get(SIMULATOR, "")), ttnn_folder()
    files = [library.with_name(f"{kind}_descriptor.yaml") for kind in ("cluster", "soc")] if library.is_file() else []
    if ttnn is None or all(file.exists() for file in files):
        return []
    machine = asked or _machine_named_in(library)
    if machine.name not in _BUILDS:
        raise SweepError(
            f"the simulator's wiring is known only for {', '.join(_BUILDS)}. "
            f"Put the cluster_descriptor.yaml and the soc_descriptor.yaml of a {machine.title} beside {library}"
        )
    chip = runtime_root(ttnn) / "tt_metal/soc_descriptors" / _CHIPS[machine.arch.name][0]
    try:
        texts = dict(zip(files, (yaml.safe_dump(simulated(machine)), chip.read_text()), strict=True))
        missing = [file for file in files if not file.exists()]
        for file in missing:
            file.write_text(texts[file])
    except OSError as error:
        raise SweepError(f"cannot write its descriptors: {error}. Move the library to a folder of your own") from None
    return missing


def _machine_named_in(library: Path) -> Machine:
    for name, build in _BUILDS.items():
        if re.search(rf"{build.name}(?!\d)", f"{library.parent.name}/{library.name}"):
            return MACHINES[name]
    raise SweepError(f"it has no descriptors. To write them, run `sweep doctor --machine` with {', '.join(_BUILDS)}")


def simulated(machine: Machine) -> dict[str, object]:
    """Returns the cluster descriptor of a machine as it is simulated, with every chip on PCIe."""
    build = _BUILDS[machine.name]
    # tt-umd insists that an N300's second chip is behind Ethernet, so each Wormhole is a card of its own.
    board = "n150" if machine.board == "n300" else machine.board
    described = cluster_descriptor(replace(machine, board=board, pcie_chips=None, grid=build.grid or machine.grid))  # type: ignore[arg-type]
    harvesting = described["harvesting"]
    assert isinstance(harvesting, dict)
    return described | {
        "harvesting": {
            chip: masks | {"harvest_mask": _CHIPS[machine.arch.name][1]} for chip, masks in harvesting.items()
        },
        "ethernet_connections": [
            [{"chip": chip, "chan": ours}, {"chip": peer, "chan": theirs}]
            for chip, peer, *channels in build.cables
            for ours, theirs in zip(*channels, strict=True)
        ],
    }
