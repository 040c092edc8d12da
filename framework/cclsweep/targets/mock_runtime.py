"""What ttnn needs to open a mock cluster: a description of the machine, and a compiler that compiles nothing."""

import struct
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from cclsweep.ccl.machines import Machine
from cclsweep.targets.catalog import COMPILER

_CORE_ROWS_ON_DIE = 10
_BOARD_CODES = {"n300": 0x14, "ubb": 0x35}
_TRAY_BUSES = (0xC0, 0x80, 0x00, 0x40)

_NULL_COMPILER = """#!/bin/sh
# Gives every kernel the same empty binary, since the mock runs none.
for argument do
    case $previous in
        -o) output=$argument ;;
        -MF) dependencies=$argument ;;
    esac
    previous=$argument
done
if [ -z "$output" ]; then echo "cclsweep null compiler"; exit; fi
if [ -n "$dependencies" ]; then echo "$output:" > "$dependencies"; fi
exec cp "${0%/*}/empty.elf" "$output"
"""


class Runtime(NamedTuple):
    root: Path
    cache: Path
    descriptor: Path


def prepare(scratch: Path, wheel: Path, machine: Machine) -> Runtime:
    """The runtime root is links to the wheel's own files, but for the compiler."""
    runtime = Runtime(scratch / "root", scratch / "cache", scratch / "cluster.yaml")
    compiler = runtime.root / "runtime/sfpi" / COMPILER
    compiler.parent.mkdir(parents=True)
    compiler.write_text(_NULL_COMPILER)
    compiler.chmod(0o755)
    compiler.with_name("empty.elf").write_bytes(_empty_kernel())
    for entry in (*wheel.glob("*"), *wheel.glob("runtime/*")):
        link = runtime.root / entry.relative_to(wheel)
        if not link.exists():
            link.symlink_to(entry)
    runtime.descriptor.write_text(yaml.safe_dump(cluster_descriptor(machine)))
    return runtime


def cluster_descriptor(machine: Machine) -> dict[str, Any]:
    places = {chip: (x, y) for y, row in enumerate(machine.grid) for x, chip in enumerate(row)}
    harvested_rows = (1 << _CORE_ROWS_ON_DIE - machine.cores[1]) - 1
    descriptor: dict[str, Any] = {
        "arch": dict.fromkeys(places, "wormhole_b0"),
        "chips": {chip: [x, y, 0, 0] for chip, (x, y) in places.items()},
        "chip_unique_ids": {chip: chip + 1 for chip in places},
        "chips_with_mmio": [{chip: chip} for chip in sorted(machine.pcie_chips)],
        "harvesting": {chip: {"noc_translation": True, "harvest_mask": harvested_rows} for chip in places},
        "ethernet_connections": [
            [
                {"chip": cable.chip, "chan": cable.channel + link},
                {"chip": cable.peer, "chan": cable.peer_channel + link},
            ]
            for cable in machine.cables
            for link in range(machine.links_per_cable)
        ],
        "boards": [
            [
                {"board_id": 1 << 56 | _BOARD_CODES[machine.board] << 36 | number},
                {"board_type": machine.board},
                {"chips": chips},
            ]
            for number, chips in enumerate(_boards(machine))
        ],
    }
    if machine.board == "ubb":
        # A Galaxy has no Ethernet coordinates: ttnn finds a chip's tray and socket from its PCIe bus.
        descriptor |= {"chips": {}, "chip_to_bus_id": {chip: _bus(x, y) for chip, (x, y) in places.items()}}
    return descriptor


def _boards(machine: Machine) -> list[list[int]]:
    if machine.board == "ubb":
        return [machine.chips]
    return [[chip, chip + len(machine.pcie_chips)] for chip in sorted(machine.pcie_chips)]


def _bus(x: int, y: int) -> str:
    """Four trays of 2x4 chips, each numbered from its outer corner."""
    tray = 2 * (x // 2) + y // 4
    socket = 1 + min(y, 7 - y) + 4 * min(x, 3 - x)
    return f"0x{_TRAY_BUSES[tray] + socket:04x}"


class _Section(NamedTuple):
    name: str
    kind: int
    data: bytes
    flags: int = 0
    address: int = 0
    link: int = 0
    info: int = 0
    entry_size: int = 0


def _empty_kernel() -> bytes:
    """The least ELF that ttnn's loader takes: 32-bit RISC-V, a text segment that returns, and a relocation table."""
    load_address, contents_offset = 0x1000, 96
    code = struct.pack("<4I", *[0x00008067] * 4)  # ret
    sections = [
        _Section(".text", 1, code, flags=0x6, address=load_address),
        _Section(".rela.text", 4, struct.pack("<3I", load_address, 0, 0), flags=0x40, link=3, info=1, entry_size=12),
        _Section(".symtab", 2, bytes(16), link=4, info=1, entry_size=16),
        _Section(".strtab", 3, bytes(4)),
    ]
    names = "".join(f"\0{name}" for name in (*(section.name for section in sections), ".shstrtab", "")).encode()
    sections.append(_Section(".shstrtab", 3, names.ljust(len(names) + -len(names) % 4, b"\0")))
    contents, headers = b"", [bytes(40)]
    for each in sections:
        place = (each.address, contents_offset + len(contents), len(each.data))
        name = names.index(f"\0{each.name}\0".encode()) + 1
        headers.append(
            struct.pack("<10I", name, each.kind, each.flags, *place, each.link, each.info, 4, each.entry_size)
        )
        contents += each.data
    executable, riscv = 2, 243
    tables = (52, contents_offset + len(contents), 0, 52, 32, 1, 40, len(headers), len(sections))
    header = struct.pack("<16s2H5I6H", b"\x7fELF\1\1\1", executable, riscv, 1, load_address, *tables)
    segment = struct.pack("<8I", 1, contents_offset, load_address, load_address, len(code), len(code), 0x5, 16)
    return (header + segment).ljust(contents_offset, b"\0") + contents + b"".join(headers)
