"""The machines that released builds of the simulator can be, and the descriptors that tell ttnn so.

A build has its chips and its cables fixed, in `ETH_PEER_TABLE` of its source. A cluster descriptor may name fewer of
them, and ttnn then opens only those.

The builds of the T3000 and the N300 are of no use: they stop when ttnn loads firmware onto a chip that is behind
Ethernet. Every chip of the Galaxy's build is on PCIe, so eight of its chips stand in for a T3000.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from cclsweep.machines.arch import BLACKHOLE, BOARDS, WORMHOLE
from cclsweep.machines.layouts import Grid
from cclsweep.machines.machine import MACHINES, Machine, is_alike, spelled_out
from cclsweep.machines.wiring import cluster_descriptor

_SOC_DESCRIPTORS = {WORMHOLE.name: "wormhole_b0_80_arch.yaml", BLACKHOLE.name: "blackhole_140_arch.yaml"}
# The rows or columns of cores that the simulator leaves off, by board.
_HARVEST_MASKS = {"n150": 0x200, "ubb": 0, "p300": 0xC0}
# The PCIe bus of each of the Galaxy's four trays. Chip n is on tray n % 4, in socket 1 + n // 4.
_TRAY_BUSES = (0xC0, 0x40, 0x00, 0x80)


class Cable(NamedTuple):
    """The links between two chips, as the Ethernet channel of each link at either end."""

    chip: int
    channels: tuple[int, ...]
    peer: int
    peer_channels: tuple[int, ...]


@dataclass(frozen=True)
class SimulatedMachine:
    """A machine that the simulator can be."""

    # What --machine calls it. It may only stand in for the machine of that name.
    name: str
    build: str
    board: str
    grid: Grid
    cables: tuple[Cable, ...]

    @cached_property
    def machine(self) -> Machine:
        """The machine that really runs, under which vectors are marked and results are stored."""
        named = MACHINES[self.name]
        if is_alike(self._model, named):
            return named
        name = spelled_out(self._model)
        return replace(self._model, name=name, title=name)

    @cached_property
    def _model(self) -> Machine:
        """The machine with its chips numbered as the simulator has them."""
        named = MACHINES[self.name]
        return Machine(
            self.name, board=self.board, grid=self.grid, links_per_cable=named.links_per_cable, torus=named.torus
        )

    @property
    def soc_descriptor(self) -> str:
        """The file in ttnn's runtime root that describes one of its chips."""
        return f"tt_metal/soc_descriptors/{_SOC_DESCRIPTORS[self._model.arch.name]}"

    def cluster_descriptor(self) -> dict[str, object]:
        """Returns the machine's cluster descriptor, with the simulator's own cables."""
        described = cluster_descriptor(self._model, harvest_mask=_HARVEST_MASKS[self.board])
        described["ethernet_connections"] = list(self._links())
        if BOARDS[self.board].is_galaxy:
            sockets = {chip: 1 + chip // 4 for chip in self._model.chips}
            described["asic_locations"] = sockets
            described["chip_to_bus_id"] = {chip: f"0x{_TRAY_BUSES[chip % 4] + sockets[chip]:04x}" for chip in sockets}
        return described

    def _links(self) -> Iterator[list[dict[str, int]]]:
        chips = self._model.chips
        for cable in self.cables:
            if cable.chip in chips and cable.peer in chips:
                for link in range(self._model.links_per_cable):
                    yield [
                        {"chip": cable.chip, "chan": cable.channels[link]},
                        {"chip": cable.peer, "chan": cable.peer_channels[link]},
                    ]


def _galaxy_cables() -> Iterator[Cable]:
    """Yields the cables of `wh_x32`. Each chip has four ports of four channels.

    Chip number 16 * half + 4 * row + tray is in one of the two halves, and one of the four rows, of its tray.
    """
    ports = [tuple(range(first, first + 4)) for first in (0, 4, 8, 12)]
    for chip in range(32):
        half, place = divmod(chip, 16)
        row, tray = divmod(place, 4)
        if row < 3:
            yield Cable(chip, ports[2], chip + 4, ports[1])
        if half == 0:
            yield Cable(chip, ports[3], chip + 16, ports[0])
        if tray < 2:
            sideways = ports[3] if half else ports[0]
            yield Cable(chip, sideways, chip ^ 3, sideways)
            if row in (0, 3):
                lengthways = ports[2] if row else ports[1]
                yield Cable(chip, lengthways, chip ^ 2, lengthways)


_GALAXY_CABLES = tuple(_galaxy_cables())
_GALAXY_GRID = tuple((chip + 16, chip, chip ^ 3, (chip ^ 3) + 16) for chip in (12, 8, 4, 0, 2, 6, 10, 14))

# The first is the default.
SIMULATED_MACHINES = (
    SimulatedMachine("t3000", "wh_x32", "n150", ((4, 0, 2, 6), (7, 3, 1, 5)), _GALAXY_CABLES),
    # No two would do: ttnn needs chips that are numbered from 0, and chips 0 and 1 have no cable between them. These
    # four run as they lie here. With the grid transposed, a gather hangs.
    SimulatedMachine("n150x4", "wh_x32", "n150", ((0, 3), (2, 1)), _GALAXY_CABLES),
    SimulatedMachine(
        "p300x2",
        "bh_x4",
        "p300",
        ((1, 0), (3, 2)),
        (
            Cable(0, (8, 9), 1, (3, 2)),
            Cable(2, (8, 9), 3, (3, 2)),
            Cable(0, (2, 4), 3, (5, 4)),
            Cable(1, (4, 5), 2, (4, 2)),
        ),
    ),
    SimulatedMachine("p300", "bh_x2", "p300", ((0, 1),), (Cable(0, (2, 3), 1, (9, 8)),)),
    SimulatedMachine("galaxy", "wh_x32", "ubb", _GALAXY_GRID, _GALAXY_CABLES),
)


def simulated_as(machine: Machine) -> SimulatedMachine | None:
    """Returns the simulated machine that is this one, or that stands in for it. None if there is none."""
    for simulated in SIMULATED_MACHINES:
        if is_alike(machine, simulated.machine) or is_alike(machine, MACHINES[simulated.name]):
            return simulated
    return None
