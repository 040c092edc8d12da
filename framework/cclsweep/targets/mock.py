"""Builds what ttnn needs to open a mock cluster: a description of the machine, and a compiler that compiles nothing."""

import struct
from functools import cache
from pathlib import Path
from typing import NamedTuple

import yaml

from cclsweep.machines.machine import Machine
from cclsweep.machines.wiring import cluster_descriptor
from cclsweep.targets.compiler import IN_RUNTIME_ROOT, PROGRAM
from cclsweep.targets.runtime_root import entries_of, write_root

# Every worker needs a descriptor, and the C dumper is several times quicker.
_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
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
    """The paths that ttnn is pointed at: its runtime root, its kernel cache and the cluster descriptor."""

    root: Path
    cache: Path
    descriptor: Path


def prepare(scratch: Path, ttnn_root: Path, machine: Machine) -> Runtime:
    """A runtime made in `scratch`. Its root is links to ttnn's own files, but for the compiler."""
    runtime = Runtime(scratch / "root", scratch / "cache", scratch / "cluster.yaml")
    compiler = scratch / "sfpi" / PROGRAM
    compiler.parent.mkdir(parents=True)
    compiler.write_text(_NULL_COMPILER)
    compiler.chmod(0o755)
    compiler.with_name("empty.elf").write_bytes(_empty_kernel())
    write_root(runtime.root, entries_of(ttnn_root, {IN_RUNTIME_ROOT: scratch / "sfpi"}))
    runtime.descriptor.write_text(_descriptor_text(machine))
    return runtime


@cache
def _descriptor_text(machine: Machine) -> str:
    return yaml.dump(cluster_descriptor(machine), Dumper=_DUMPER)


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
