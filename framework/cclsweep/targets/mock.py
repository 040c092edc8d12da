"""Builds what ttnn needs to open a mock cluster: a description of the machine, and a compiler that compiles nothing.

On the mock, ttnn checks a call, builds its program and allocates its tensors, but runs no kernel. It would still
compile each one, which is slow and needs SFPI. So it is given a runtime root whose compiler is a shell script, which
answers every request with the same empty binary.
"""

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
    """The paths that ttnn is pointed at."""

    root: Path
    # The kernel cache, which must not be the real one: it fills with empty binaries.
    cache: Path
    descriptor: Path


def prepare(scratch: Path, ttnn_root: Path, machine: Machine) -> Runtime:
    """Makes a runtime in `scratch`. Its root is links to ttnn's own files, but for the compiler."""
    runtime = Runtime(root=scratch / "root", cache=scratch / "cache", descriptor=scratch / "cluster.yaml")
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


# The empty binary is a little-endian ELF32 file. The layouts and the capitalised names are the ELF specification's.
_FILE_HEADER = struct.Struct("<16s2H5I6H")
_PROGRAM_HEADER = struct.Struct("<8I")
_SECTION_HEADER = struct.Struct("<10I")
_IDENTITY = b"\x7fELF\1\1\1"  # 32-bit, little-endian, version 1
_ET_EXEC = 2
_EM_RISCV = 243
_PT_LOAD = 1
_PF_READ_EXECUTE = 0x5
_SHT_PROGBITS = 1
_SHT_SYMTAB = 2
_SHT_STRTAB = 3
_SHT_RELA = 4
_SHF_ALLOC_EXECUTE = 0x6
_SHF_INFO_LINK = 0x40

_RISCV_RETURN = struct.pack("<I", 0x00008067)
_LOAD_ADDRESS = 0x1000
_SEGMENT_ALIGNMENT = 16
_SECTION_ALIGNMENT = 4
# The sections' data begins here: after the file's header and the one program header, at the segment's alignment.
_DATA_OFFSET = 96


class _Section(NamedTuple):
    name: str
    kind: int
    data: bytes
    flags: int = 0
    address: int = 0
    # Each kind has its own meaning for these two. Most are the numbers of other sections, counted from 1.
    link: int = 0
    info: int = 0
    entry_size: int = 0


def _empty_kernel() -> bytes:
    """Returns the least ELF that ttnn's loader takes: a text segment that returns, and a relocation table."""
    code = _RISCV_RETURN * 4
    null_relocation = struct.pack("<3I", _LOAD_ADDRESS, 0, 0)
    null_symbol = bytes(16)
    sections = [
        _Section(".text", _SHT_PROGBITS, code, flags=_SHF_ALLOC_EXECUTE, address=_LOAD_ADDRESS),
        _Section(".rela.text", _SHT_RELA, null_relocation, flags=_SHF_INFO_LINK, link=3, info=1, entry_size=12),
        _Section(".symtab", _SHT_SYMTAB, null_symbol, link=4, info=1, entry_size=16),
        _Section(".strtab", _SHT_STRTAB, bytes(4)),
    ]
    names = _string_table([*(section.name for section in sections), ".shstrtab"])
    sections.append(_Section(".shstrtab", _SHT_STRTAB, names))

    data = b""
    section_headers = [bytes(_SECTION_HEADER.size)]  # section 0 is always empty
    for section in sections:
        section_headers.append(_section_header(section, names, offset=_DATA_OFFSET + len(data)))
        data += section.data
    headers = _file_header(len(section_headers), _DATA_OFFSET + len(data)) + _program_header(len(code))
    return headers.ljust(_DATA_OFFSET, b"\0") + data + b"".join(section_headers)


def _string_table(names: list[str]) -> bytes:
    table = b"\0" + b"".join(name.encode() + b"\0" for name in names)
    return table + bytes(-len(table) % _SECTION_ALIGNMENT)


def _file_header(sections: int, section_headers_offset: int) -> bytes:
    return _FILE_HEADER.pack(
        _IDENTITY,
        _ET_EXEC,
        _EM_RISCV,
        1,  # the version
        _LOAD_ADDRESS,  # the entry point
        _FILE_HEADER.size,  # the program header follows this one
        section_headers_offset,
        0,  # no flags
        _FILE_HEADER.size,
        _PROGRAM_HEADER.size,
        1,  # program headers
        _SECTION_HEADER.size,
        sections,
        sections - 1,  # the last section holds the sections' names
    )


def _program_header(code_bytes: int) -> bytes:
    return _PROGRAM_HEADER.pack(
        _PT_LOAD,
        _DATA_OFFSET,
        _LOAD_ADDRESS,  # virtual
        _LOAD_ADDRESS,  # physical
        code_bytes,  # in the file
        code_bytes,  # in memory
        _PF_READ_EXECUTE,
        _SEGMENT_ALIGNMENT,
    )


def _section_header(section: _Section, names: bytes, offset: int) -> bytes:
    name_offset = names.index(f"\0{section.name}\0".encode()) + 1
    return _SECTION_HEADER.pack(
        name_offset,
        section.kind,
        section.flags,
        section.address,
        offset,
        len(section.data),
        section.link,
        section.info,
        _SECTION_ALIGNMENT,
        section.entry_size,
    )
