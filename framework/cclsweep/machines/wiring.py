"""Writes a machine as the tt-umd cluster descriptor that ttnn's mock opens.

It is the reverse of descriptors.py, but must say more than that reads. ttnn also wants serial numbers, PCIe buses,
sockets and Ethernet channels, which a `Machine` does not have. They are made up here, within what ttnn accepts.
"""

from collections.abc import Iterator

from cclsweep.machines.arch import BLACKHOLE, BOARDS, WORMHOLE, Board
from cclsweep.machines.layouts import neighbours, transposed
from cclsweep.machines.machine import Machine

# By chip, its x and y in the mesh.
_Coordinates = dict[int, tuple[int, int]]

# The PCIe bus of each tray of a Galaxy, in the order of its quarters: left top, left bottom, right top, right bottom.
_TRAY_BUSES = {"ubb": (0xC0, 0x80, 0x00, 0x40), "ubb_blackhole": (0x00, 0xC0, 0x40, 0x80)}
# ttnn takes some low bus numbers for slots of motherboards that it knows, and two chips then share a slot.
_FIRST_CARD_BUS = 0x1000


def cluster_descriptor(machine: Machine, harvest_mask: int | None = None) -> dict[str, object]:
    """Returns the descriptor of a machine, ready to be written as YAML.

    `harvest_mask` says which rows or columns of cores are off. By default they are the first ones.
    """
    if harvest_mask is None:
        harvest_mask = _lowest_bits(machine.arch.harvested(machine.cores))
    board = BOARDS[machine.board]
    coordinates = _coordinates(machine)
    chips = list(coordinates)
    cards = _cards(machine)
    if board.is_galaxy:
        sockets, buses = _galaxy_sockets_and_buses(board, coordinates)
    else:
        sockets, buses = _card_sockets_and_buses(cards, chips)

    # Only Wormhole cards list where their chips are, as x, y, rack and shelf.
    locations = {}
    if board.arch is WORMHOLE and not board.is_galaxy:
        locations = {chip: [x, y, 0, 0] for chip, (x, y) in coordinates.items()}
    return {
        "arch": dict.fromkeys(chips, machine.arch.name),
        "chips": locations,
        "chip_unique_ids": {chip: chip + 1 for chip in chips},
        "chips_with_mmio": [{chip: chip} for chip in sorted(machine.pcie_chips)],
        "chip_to_bus_id": {chip: f"0x{bus:04x}" for chip, bus in buses.items()},
        "asic_locations": sockets,
        "harvesting": {chip: _harvesting(machine, sockets[chip], harvest_mask) for chip in chips},
        "ethernet_connections": list(_links(machine)),
        "boards": [_board_entry(board, number, card) for number, card in enumerate(cards)],
    }


def _coordinates(machine: Machine) -> _Coordinates:
    grid = machine.grid
    rows, columns = machine.shape
    if BOARDS[machine.board].is_galaxy and rows < columns:
        grid = transposed(grid)  # its trays are laid out for eight rows of four
    coordinates = {}
    for y, row in enumerate(grid):
        for x, chip in enumerate(row):
            coordinates[chip] = (x, y)
    return coordinates


def _galaxy_sockets_and_buses(board: Board, coordinates: _Coordinates) -> tuple[dict[int, int], dict[int, int]]:
    """Returns each chip's socket and PCIe bus. ttnn finds a chip's tray and socket from its bus.

    A tray is a quarter of the mesh, four chips high and two wide. Its sockets are numbered from 1, starting in its
    corner of the mesh and going along the outer column first.
    """
    sockets = {}
    buses = {}
    for chip, (x, y) in coordinates.items():
        rows_from_edge = min(y, 7 - y)
        columns_from_edge = min(x, 3 - x)
        sockets[chip] = 1 + rows_from_edge + 4 * columns_from_edge
        quarter = 2 * (x // 2 % 2) + y // 4 % 2
        buses[chip] = _TRAY_BUSES[board.name][quarter] + sockets[chip]
    return sockets, buses


def _card_sockets_and_buses(cards: list[list[int]], chips: list[int]) -> tuple[dict[int, int], dict[int, int]]:
    sockets = {}
    for card in cards:
        for socket, chip in enumerate(card):
            sockets[chip] = socket
    buses = {chip: _FIRST_CARD_BUS + number for number, chip in enumerate(chips)}
    return sockets, buses


def _cards(machine: Machine) -> list[list[int]]:
    """Returns the chips of each board. On a board of two they are neighbours, and the one on PCIe comes first."""
    chips = machine.chips
    size = BOARDS[machine.board].chips
    if size != 2:
        return [chips[first : first + size] for first in range(0, len(chips), size)]

    # A chip that is off PCIe must share its card with one that is on it, so such pairs are taken first.
    pairs = list(neighbours(machine.grid))
    pairs.sort(key=lambda pair: len(machine.pcie_chips.intersection(pair)) != 1)
    cards = []
    taken: set[int] = set()
    for pair in pairs:
        if taken.isdisjoint(pair):
            taken.update(pair)
            cards.append(sorted(pair, key=lambda chip: chip not in machine.pcie_chips))
    return cards


def _board_entry(board: Board, number: int, chips: list[int]) -> list[dict[str, object]]:
    serial_number = (1 << 56) | (board.code << 36) | number
    return [{"board_id": serial_number}, {"board_type": board.name}, {"chips": chips}]


def _harvesting(machine: Machine, socket: int, harvest_mask: int) -> dict[str, int]:
    """Returns the parts of a chip that are switched off, a bit for each."""
    arch = BOARDS[machine.board].arch
    lost_banks = max(arch.dram_banks - machine.dram_banks, 0)
    masks = {
        "noc_translation": True,
        "harvest_mask": harvest_mask,
        "dram_harvesting_mask": _lowest_bits(lost_banks),
    }
    if arch is BLACKHOLE:
        # tt-umd insists that two of its 14 Ethernet cores are off, and the PCIe core that its socket does not use.
        masks["eth_harvesting_mask"] = 0b1_0010_0000
        masks["pcie_harvesting_mask"] = 0b01 if socket else 0b10
    return masks


def _lowest_bits(count: int) -> int:
    return (1 << count) - 1


def _links(machine: Machine) -> Iterator[list[dict[str, int]]]:
    """Yields the two ends of each link. A chip's channels are handed out in order."""
    free_channels = {chip: iter(machine.arch.ethernet_channels) for chip in machine.chips}
    for pair in neighbours(machine.grid, machine.wrapped_axes):
        for _ in range(machine.links_per_cable):
            yield [{"chip": chip, "chan": next(free_channels[chip])} for chip in pair]
