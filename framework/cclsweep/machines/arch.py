"""The figures of Tenstorrent's chips and boards.

An `Arch` is a kind of chip, and a `Board` a kind of card that carries some. docs/machines.md gives the source of each
figure, and the tests hold all but the link speeds against ttnn's mock.
"""

from dataclasses import dataclass
from typing import NamedTuple

from cclsweep.errors import SweepError

# Set aside for semaphores when the mesh opens; without it they fragment L1.
L1_SMALL_BYTES = 16_384
# The payload of the fabric's packets, unless it is told another: four tiles of bfloat8_b.
USUAL_PACKET_BYTES = 4352


@dataclass(frozen=True)
class Arch:
    """A kind of chip: what all chips of that kind have in common, whichever board they are on.

    To describe a chip that differs in one figure, change that of a shipped one, and give it to a `Machine`:

    >>> from dataclasses import replace
    >>> from cclsweep import Machine
    >>> usual = Machine("usual", board="p150", grid=[[0, 1]], links_per_cable=4)
    >>> faster = replace(usual.arch, link_bytes_per_second=50e9)
    >>> Machine("lab", board="p150", grid=[[0, 1]], links_per_cable=4, arch=faster).arch.link_bytes_per_second
    50000000000.0
    """

    # As ttnn and cluster descriptors spell it.
    name: str
    # One link's peak, each way.
    link_bytes_per_second: float
    # In bytes. A page is padded to a multiple of these.
    l1_alignment: int
    dram_alignment: int
    # What ttnn's allocator can give to tensors, with L1_SMALL_BYTES already taken off.
    l1_bytes_per_core: int
    dram_banks: int
    dram_bytes_per_bank: int
    # The worker cores on a whole die, as x and y. The factory switches some off, which is called harvesting.
    die_cores: tuple[int, int]
    # The one of those two that harvesting shortens: 0 where it takes columns, 1 where it takes rows.
    harvested_axis: int
    # The numbers of the channels that can carry a link.
    ethernet_channels: tuple[int, ...]
    # The largest payload that the fabric's packets can be set to carry.
    largest_packet_bytes: int = 7616

    def __post_init__(self) -> None:
        for name in ("l1_alignment", "dram_alignment", "l1_bytes_per_core", "dram_banks", "dram_bytes_per_bank"):
            value = getattr(self, name)
            if type(value) is not int or value < 1:
                raise SweepError(f"arch '{self.name}': {name} must be a whole number above 0, not {value!r}")
        speed = self.link_bytes_per_second
        if not (isinstance(speed, (int, float)) and speed > 0):
            raise SweepError(f"arch '{self.name}': link_bytes_per_second must be a number above 0, such as 25e9")

    def alignment(self, buffer: str) -> int:
        """Returns the bytes that a page in "l1" or "dram" is padded to a multiple of."""
        return self.l1_alignment if buffer == "l1" else self.dram_alignment

    def cores_left(self, harvested: int) -> tuple[int, int]:
        """Returns the worker cores, as x and y, of a chip that has lost so many rows or columns."""
        x, y = self.die_cores
        if self.harvested_axis:
            return x, y - harvested
        return x - harvested, y

    def harvested(self, cores: tuple[int, int]) -> int:
        """Returns the rows or columns that a chip with these worker cores has lost."""
        return self.die_cores[self.harvested_axis] - cores[self.harvested_axis]


WORMHOLE = Arch(
    name="wormhole_b0",
    link_bytes_per_second=12.5e9,
    l1_alignment=16,
    dram_alignment=32,
    l1_bytes_per_core=1_393_312 - L1_SMALL_BYTES,
    dram_banks=12,
    dram_bytes_per_bank=1_072_693_184,
    die_cores=(8, 10),
    harvested_axis=1,
    ethernet_channels=tuple(range(16)),
)
BLACKHOLE = Arch(
    name="blackhole",
    link_bytes_per_second=25e9,
    l1_alignment=16,
    dram_alignment=64,
    l1_bytes_per_core=1_461_120 - L1_SMALL_BYTES,
    dram_banks=8,
    dram_bytes_per_bank=4_277_141_376,
    die_cores=(14, 10),
    harvested_axis=0,
    ethernet_channels=tuple(range(12)),
    largest_packet_bytes=15_232,
)
ARCHS = {arch.name: arch for arch in (WORMHOLE, BLACKHOLE)}


class Board(NamedTuple):
    """A kind of card, by the name that cluster descriptors give it."""

    name: str
    arch: Arch
    # The product code within a board's serial number, which is how tt-umd tells the kind.
    code: int
    chips: int
    # The rows or columns that each of its chips usually lacks.
    harvested: int

    @property
    def is_galaxy(self) -> bool:
        """Whether it is a whole Galaxy, the one machine on which ttnn uses cables that wrap round the mesh."""
        return self.chips == 32


BOARDS = {
    board.name: board
    for board in (
        Board("n150", WORMHOLE, code=0x18, chips=1, harvested=1),
        Board("n300", WORMHOLE, code=0x14, chips=2, harvested=2),
        Board("ubb", WORMHOLE, code=0x35, chips=32, harvested=0),
        Board("p100", BLACKHOLE, code=0x43, chips=1, harvested=2),
        Board("p150", BLACKHOLE, code=0x41, chips=1, harvested=1),
        Board("p300", BLACKHOLE, code=0x44, chips=2, harvested=2),
        Board("ubb_blackhole", BLACKHOLE, code=0x47, chips=32, harvested=1),
    )
}
