"""Finding out what ttnn builds, from two logs that it writes with no flag set.

    kernel_names.txt        41: ttnn/.../reader.cpp
    kernel_elf_paths.txt    41: <cache>/kernels/reader/<hash of the build>//ncrisc/ncrisc.elf

A `BuildWatch` reads them from outside the worker, so a vector that hangs or crashes still says what it built.

Beside each binary, the compiler lists the files that it read, in `*.dephash`. Only that shows whether an include under
an `#if` was taken.

A program that is in ttnn's program cache adds no line. So under --keep-cache, the worker keeps a `CachedPrograms`,
which credits a hit with what was logged when that program was built.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from zlib import crc32

from cclsweep.cases.built import OPERATIONS, Built, device_op_of, op_of

LOGS_PATH = "TT_METAL_LOGS_PATH"

_NAME_LINE = re.compile(r"^(\d+): (.+\.cpp)$", re.MULTILINE)
_BINARY_LINE = re.compile(r"^(\d+): ([^:\n]*/kernels/[^/]+/\d+)/", re.MULTILINE)
_DEPENDENCY_LINE = re.compile(r'^"(.+)"\t', re.MULTILINE)
# So much of what was last read must still be in its place, or the file has been written afresh.
_TAIL_BYTES = 512

# By source file, the hash of a kernel's program.
Programs = dict[str, str]


class _GrowingFile:
    """A log that is read a piece at a time. ttnn starts it again whenever the devices are opened."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._read_bytes = 0
        self._tail = b""
        self._changed_ns = 0

    def new_lines(self) -> str:
        """Returns the whole lines that have been written since it was last read."""
        with suppress(OSError):
            state = self._path.stat()
            if (state.st_size, state.st_mtime_ns) != (self._read_bytes, self._changed_ns):
                return self._read(has_grown=state.st_size > self._read_bytes)
        return ""

    def _read(self, *, has_grown: bool) -> str:
        with self._path.open("rb") as log:
            log.seek(self._read_bytes - len(self._tail))
            if not has_grown or log.read(len(self._tail)) != self._tail:
                log.seek(0)
                self._read_bytes = 0
                self._tail = b""
            added = log.read()
            self._changed_ns = self._path.stat().st_mtime_ns
        added = added[: added.rfind(b"\n") + 1]
        self._read_bytes += len(added)
        self._tail = (self._tail + added)[-_TAIL_BYTES:]
        return added.decode(errors="replace")


class KernelLog:
    """The logs in one folder of ttnn's."""

    def __init__(self, generated: Path) -> None:
        self._names = _GrowingFile(generated / "watcher/kernel_names.txt")
        self._binaries = _GrowingFile(generated / "watcher/kernel_elf_paths.txt")
        # Where each of the programs that were last read was compiled.
        self.latest_folders: set[str] = set()

    @classmethod
    def under(cls, environment: Mapping[str, str]) -> "KernelLog":
        """Returns the logs of a process that has this environment."""
        return cls(Path(environment.get(LOGS_PATH, ""), "generated"))

    def skip_to_end(self) -> None:
        self._names.new_lines()
        self._binaries.new_lines()

    def new_files(self) -> list[str]:
        """Returns the source files that have been logged since it was last read, each once, in their order."""
        return list(self.new_programs())

    def new_programs(self) -> Programs:
        """Returns the same files, each with its program. One that failed to compile has none."""
        folder_by_number = dict(_BINARY_LINE.findall(self._binaries.new_lines()))
        self.latest_folders = set(folder_by_number.values())
        binaries: dict[str, set[str]] = defaultdict(set)
        for number, file in _NAME_LINE.findall(self._names.new_lines()):
            binaries[file].add(posixpath.basename(folder_by_number.get(number, "")))
        return {_from_root(file): _hash_of(found - {""}) for file, found in binaries.items()}


def _from_root(file: str) -> str:
    """Returns a logged file's path from the runtime root. Of one that lies elsewhere on this host, it is the name."""
    _, is_of_an_op, rest = file.rpartition("ttnn/operations/")
    if is_of_an_op:
        return f"{OPERATIONS}/{rest}"
    if not file.startswith("/"):
        return file
    _, is_of_the_runtime, rest = file.rpartition("/tt_metal/")
    return f"tt_metal/{rest}" if is_of_the_runtime else PurePosixPath(file).name


def _hash_of(binaries: set[str]) -> str:
    return f"{crc32(' '.join(sorted(binaries)).encode()):08x}" if binaries else ""


def _compiled_among(files: Sequence[str], folders: Iterable[str]) -> tuple[str, ...]:
    """Returns those of some files of the runtime root that the compiler read, for the programs in some folders."""
    read: set[str] = set()
    for folder in folders:
        for listing in Path(folder).rglob("*.dephash"):
            with suppress(OSError):
                read.update(map(posixpath.normpath, _DEPENDENCY_LINE.findall(listing.read_text(errors="replace"))))
    return tuple(file for file in files if any(path.endswith(f"/{file}") for path in read))


class BuildWatch:
    """Says what one worker builds for each of its tasks."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._log = KernelLog.under(environment)
        self._log.skip_to_end()
        self._standing: Programs = {}
        self._standing_folders: set[str] = set()

    def note_opening(self) -> None:
        """Takes in the kernels of the fabric and of dispatch. They are built once, and then serve every vector."""
        self._standing = {file: "" for file in self._log.new_files() if file.startswith("tt_metal/")}
        self._standing_folders = self._log.latest_folders

    def since_last(self, reported: Built | None, changed: Sequence[str]) -> Built | None:
        """Returns what the latest task built, along with what its worker reported. None if that is nothing."""
        reported = reported or Built()
        programs = reported.program_by_kernel | self._log.new_programs()
        if not programs:
            return reported if reported.factories else None
        built = Built.of(self._standing | programs, reported.factories)
        if not changed:
            return built
        return replace(built, compiled=_compiled_among(changed, self._standing_folders | self._log.latest_folders))


class DeviceOp(NamedTuple):
    """One device op of a call, as ttnn's graph capture shows it."""

    factory: str
    arguments: Sequence[object]
    was_cached: bool


class _Miss(NamedTuple):
    """A device op that was built, and whose program is still in the cache."""

    key: int
    # The kernels that are known to be its own.
    own: Programs
    # All the ops that its call built, and all their kernels.
    keys_of_call: frozenset[int]
    of_call: Programs


class CachedPrograms:
    """What a worker has seen go into the program cache.

    The log does not say where one op's kernels end and the next one's begin, and the capture does not say which program
    was hit. So a hit is credited only with what holds whichever way those were:

    - It is one of the earlier misses of its factory: one with the very same arguments, if there is any. It gets the
      kernels that all of those have in common.
    - A miss has all its call's kernels if the call built no other op, or if all that it built are hit now. Otherwise it
      has those that lie in a folder which is named after it, and after no other op of that call.
    """

    def __init__(self) -> None:
        self._misses: dict[str, list[_Miss]] = defaultdict(list)

    def clear(self) -> None:
        self._misses.clear()

    def credit(self, ops: Sequence[DeviceOp], logged: Programs) -> Programs:
        """Takes in one call with what it logged, and returns the kernels of the programs that it found in the cache."""
        keys = [hash((op.factory, str(op.arguments))) for op in ops]
        hits = {key: op.factory for key, op in zip(keys, ops, strict=True) if op.was_cached}
        missed = {key: op.factory for key, op in zip(keys, ops, strict=True) if not op.was_cached}
        for key, factory in missed.items():
            others = [other for other_key, other in missed.items() if other_key != key]
            self._misses[factory].append(_Miss(key, _own(factory, others, logged), frozenset(missed), logged))

        credited: Programs = {}
        for key, factory in hits.items():
            alike = [miss for miss in self._misses[factory] if miss.key == key] or self._misses[factory]
            credited |= _in_common([miss.of_call if hits.keys() >= miss.keys_of_call else miss.own for miss in alike])
        return credited


def _own(factory: str, others: Sequence[str], logged: Programs) -> Programs:
    if not others:
        return logged
    own = {}
    for kernel, program in logged.items():
        if _is_named_after(kernel, factory) and not any(_is_named_after(kernel, other) for other in others):
            own[kernel] = program
    return own


def _is_named_after(kernel: str, factory: str) -> bool:
    """Returns whether one name holds the other. all_broadcast uses the kernels of broadcast, for one."""
    folder = f"_{op_of(kernel)}_"
    op = f"_{device_op_of(factory)}_"
    return folder in op or op in folder


def _in_common(candidates: Sequence[Programs]) -> Programs:
    """Returns the kernels that all have. A kernel's program is known only if they agree on it."""
    if not candidates:
        return {}
    common = {}
    for kernel, program in candidates[0].items():
        programs = {other.get(kernel) for other in candidates}
        if None not in programs:
            common[kernel] = program if len(programs) == 1 else ""
    return common
