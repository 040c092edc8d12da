"""The machines that vectors are marked for, as data."""

from dataclasses import dataclass
from typing import NamedTuple

from cclsweep.errors import SweepError, unknown

LINK_BYTES_PER_SECOND = 12.5e9
# Set aside for semaphores when the mesh opens; without it they fragment L1.
L1_SMALL_BYTES = 16_384


class Cable(NamedTuple):
    """Joins two chips. Its links use consecutive Ethernet channels, from these."""

    chip: int
    channel: int
    peer: int
    peer_channel: int


@dataclass(frozen=True, eq=False)
class Machine:
    name: str
    title: str
    board: str
    grid: tuple[tuple[int, ...], ...]
    # The others are reached over Ethernet, through the chip that shares their card.
    pcie_chips: frozenset[int]
    cables: tuple[Cable, ...]
    links_per_cable: int
    torus: bool = False
    cores: tuple[int, int] = (8, 8)  # x, y
    l1_bytes_per_core: int = 1_393_312 - L1_SMALL_BYTES
    dram_banks: int = 12
    dram_bytes_per_bank: int = 1_072_693_184

    @property
    def chips(self) -> list[int]:
        return [chip for row in self.grid for chip in row]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.grid), len(self.grid[0])

    def links_among(self, chips: list[int]) -> int:
        """Dispatch takes one link to every remote chip, and a group is as narrow as its narrowest hop."""
        return self.links_per_cable - (not self.pcie_chips.issuperset(chips))


def _torus(rows: int, columns: int) -> tuple[Cable, ...]:
    north, east, south, west = 0, 4, 8, 12
    chips = range(rows * columns)
    across = (Cable(chip, east, chip - chip % columns + (chip + 1) % columns, west) for chip in chips)
    down = (Cable(chip, south, (chip + columns) % len(chips), north) for chip in chips)
    return (*across, *down)


T3000 = Machine(
    name="t3000",
    title="T3000",
    board="n300",
    grid=((4, 0, 2, 6), (5, 1, 3, 7)),
    pcie_chips=frozenset(range(4)),
    cables=(
        *(Cable(chip, 8, chip + 4, 0) for chip in range(4)),  # within each card
        *(Cable(0, 6, 2, 6), Cable(1, 0, 3, 0)),  # along the rows
        *(Cable(4, 6, 5, 6), Cable(0, 14, 1, 14), Cable(2, 14, 3, 14), Cable(6, 6, 7, 6)),  # between the rows
    ),
    links_per_cable=2,
)
N300 = Machine(
    name="n300",
    title="N300",
    board="n300",
    grid=((0, 1),),
    pcie_chips=frozenset({0}),
    cables=(Cable(0, 8, 1, 0),),
    links_per_cable=2,
)
GALAXY = Machine(
    name="galaxy",
    title="Galaxy",
    board="ubb",
    grid=tuple(tuple(range(first, first + 4)) for first in range(0, 32, 4)),
    pcie_chips=frozenset(range(32)),
    cables=_torus(8, 4),
    links_per_cable=4,
    torus=True,
    cores=(8, 10),
)
MACHINES = {machine.name: machine for machine in (T3000, N300, GALAXY)}


def machine_named(name: str) -> Machine:
    if name.lower() not in MACHINES:
        raise SweepError(unknown("machine", name, MACHINES))
    return MACHINES[name.lower()]
