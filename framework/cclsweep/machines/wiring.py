"""Writes a machine as the tt-umd cluster descriptor that ttnn's mock opens."""

from collections.abc import Iterator

from cclsweep.machines.arch import BLACKHOLE, BOARDS, WORMHOLE
from cclsweep.machines.descriptors import neighbours
from cclsweep.machines.machine import Machine

# The PCIe bus of each tray of a Galaxy, in the order of its quarters: left top, left bottom, right top, right bottom.
_TRAY_BUSES = {"ubb": (0xC0, 0x80, 0x00, 0x40), "ubb_blackhole": (0x00, 0xC0, 0x40, 0x80)}


def cluster_descriptor(machine: Machine, harvest_mask: int | None = None) -> dict[str, object]:
    """The descriptor of a machine, with made-up serial numbers and Ethernet channels.

    `harvest_mask` says which rows or columns of cores are off. By default they are the first ones.
    """
    if harvest_mask is None:
        harvest_mask = (1 << machine.arch.harvested(machine.cores)) - 1
    arch, board = machine.arch, BOARDS[machine.board]
    grid = machine.grid
    if board.is_galaxy and machine.shape[0] < machine.shape[1]:
        grid = tuple(zip(*grid, strict=True))
    places = {chip: (x, y) for y, row in enumerate(grid) for x, chip in enumerate(row)}
    cards = _cards(machine)
    if board.is_galaxy:
        # ttnn finds a chip's tray and socket from its PCIe bus.
        sockets = {chip: 1 + min(y, 7 - y) + 4 * min(x, 3 - x) for chip, (x, y) in places.items()}
        trays = _TRAY_BUSES[board.name]
        buses = {chip: trays[2 * (x // 2 % 2) + y // 4 % 2] + sockets[chip] for chip, (x, y) in places.items()}
    else:
        sockets = {chip: socket for card in cards for socket, chip in enumerate(card)}
        # ttnn takes some low bus numbers for slots of motherboards that it knows, and two chips then share a slot.
        buses = {chip: 0x1000 + number for number, chip in enumerate(places)}
    has_coordinates = board.arch is WORMHOLE and not board.is_galaxy
    return {
        "arch": dict.fromkeys(places, arch.name),
        "chips": {chip: [x, y, 0, 0] for chip, (x, y) in places.items() if has_coordinates},
        "chip_unique_ids": {chip: chip + 1 for chip in places},
        "chips_with_mmio": [{chip: chip} for chip in sorted(machine.pcie_chips)],
        "chip_to_bus_id": {chip: f"0x{bus:04x}" for chip, bus in buses.items()},
        "asic_locations": sockets,
        "harvesting": {chip: _harvesting(machine, sockets[chip], harvest_mask) for chip in places},
        "ethernet_connections": list(_links(machine)),
        "boards": [
            [{"board_id": 1 << 56 | board.code << 36 | number}, {"board_type": board.name}, {"chips": chips}]
            for number, chips in enumerate(cards)
        ],
    }


def _harvesting(machine: Machine, socket: int, harvest_mask: int) -> dict[str, int]:
    """The parts of a chip that are switched off, a bit for each."""
    board = BOARDS[machine.board]
    masks = {
        "noc_translation": True,
        "harvest_mask": harvest_mask,
        "dram_harvesting_mask": (1 << max(board.arch.dram_banks - machine.dram_banks, 0)) - 1,
    }
    if board.arch is BLACKHOLE:
        # tt-umd insists that two of its 14 Ethernet cores are off, and the PCIe core that its socket does not use.
        masks |= {"eth_harvesting_mask": 0b1_0010_0000, "pcie_harvesting_mask": 0b01 if socket else 0b10}
    return masks


def _links(machine: Machine) -> Iterator[list[dict[str, int]]]:
    free = {chip: iter(machine.arch.ethernet_channels) for chip in machine.chips}
    for pair in neighbours(machine.grid, machine.torus):
        for _ in range(machine.links_per_cable):
            yield [{"chip": chip, "chan": next(free[chip])} for chip in pair]


def _cards(machine: Machine) -> list[list[int]]:
    """The chips of each board. On a board of two they are neighbours, and the one on PCIe comes first."""
    size = BOARDS[machine.board].chips
    if size != 2:
        return [machine.chips[first : first + size] for first in range(0, len(machine.chips), size)]
    pairs = [sorted(pair, key=lambda chip: chip not in machine.pcie_chips) for pair in neighbours(machine.grid, False)]
    cards: list[list[int]] = []
    for pair in sorted(pairs, key=lambda pair: len(machine.pcie_chips.intersection(pair)) != 1):
        if not any(chip in card for card in cards for chip in pair):
            cards.append(pair)
    return cards
