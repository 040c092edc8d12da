"""ttnn's source files, and what a change to one of them can affect.

Files are read from the runtime root, from which kernels are compiled, and are named by their path from there. A change
is traced to *parts*: the kernels, program factories and functions that a `Built` lists.

    A kernel or a header    The kernels that are it, or include it. Includes are followed as text, so one under an
                            `#if` counts whichever way that goes.
    A program factory       The factories of its op that have the words of its name.
    Other code in device/   All the factories of its op.
    An op's own function    That function.
    Shared host code        Whatever the ops' files that include its header lead to.

Host code goes by names and not by its text, since a wheel has few of those files.
"""

import csv
import mmap
import os
import posixpath
import re
from base64 import urlsafe_b64encode
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from hashlib import blake2b, sha256
from importlib import metadata
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from cclsweep.cases.built import COLLECTIVE_FOLDERS, OPERATIONS, device_op_of, is_collective_kernel, short_name
from cclsweep.errors import SweepError, nearest
from cclsweep.targets.ttnn_build import (
    KERNEL_PATH,
    RUNTIME_ROOT,
    SOURCE_SUFFIXES,
    TtnnBuild,
    host_libraries,
    is_installed,
)

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)
# ttnn's assertions leave the paths of their files in its library.
_COMPILED_FILE = re.compile(re.escape(OPERATIONS.encode()) + rb"/[\w/]+\.[ch]pp")
_TOP_FOLDERS = ("ttnn", "tt_metal")
# The compiler searches these, after the including file's own folder. It has more, which depend on the chip.
_INCLUDE_FOLDERS = ("", "ttnn", "ttnn/cpp", "tt_metal", "tt_metal/hw/inc", "tt_metal/api")
_CHIPS = ("wormhole", "blackhole", "quasar")
# In a file's name, these do not tell one factory from another.
_WORDS_OF_A_FACTORY = frozenset(["program", "factory"])
_MOST_NAMED = 6


class Reach(NamedTuple):
    """What a changed file can affect."""

    parts: set[str]
    # No kernel reads it, so an edit takes effect only when ttnn is built again.
    is_host_code: bool


class Sources:
    """The source files under one runtime root."""

    def __init__(self, root: Path, ttnn: TtnnBuild) -> None:
        self.root = root
        self._ttnn = ttnn
        self._includes: dict[str, list[str]] = {}

    @cached_property
    def collective_kernels(self) -> list[str]:
        return sorted(filter(is_collective_kernel, self._files_under(COLLECTIVE_FOLDERS)))

    def find(self, word: str) -> str:
        """Returns the file that a path, or the end of one, means."""
        given = Path(word).expanduser()
        if given.is_file():
            return self._counterpart_of(given)
        end = posixpath.normpath(word).removeprefix(f"{self.root}/")
        found = _ending_in(end, self._by_name.get(given.name, [])) or _ending_in(end, self._compiled_files())
        if len(found) > 1:
            listed = "".join(f"\n  {short_name(file)}" for file in found[:_MOST_NAMED])
            raise SweepError(f"--changed: {len(found)} files end in {word}. Give more of the path:{listed}")
        if found:
            return found[0]
        match = nearest(given.name, list(self._by_name))
        hint = f"Did you mean {short_name(self._by_name[match][0])}?" if match else "`sweep kernels` lists the kernels."
        raise SweepError(f"--changed: no source file in {self.root} ends in {word[:200]!r}. {hint}")

    def _counterpart_of(self, given: Path) -> str:
        """Returns the root's file for one that exists. If that is another copy, the edit must be in the root's too."""
        path = Path(os.path.normpath(given.absolute()))
        ends = ["/".join(path.parts[start:]) for start in range(1, len(path.parts))]
        for end in ends:
            if end.startswith(tuple(f"{top}/" for top in _TOP_FOLDERS)) and (self.root / end).is_file():
                if not _have_the_same_text(path, self.root / end):
                    copy = str(path).removesuffix(f"/{end}")
                    raise SweepError(
                        f"--changed: ttnn would compile {self.root / end}, which differs from {path}. "
                        f"To test your copy, set {RUNTIME_ROOT}={copy}."
                    )
                return end
        for root in (self.root, self.root.resolve()):
            if path.resolve().is_relative_to(root):
                return str(path.resolve().relative_to(root))
        raise SweepError(f"--changed: {path} is not among ttnn's sources in {self.root}. Set {RUNTIME_ROOT}.")

    def reach(self, files: Collection[str], parts: Collection[str], chip: str) -> dict[str, Reach]:
        """Returns what each changed file can affect, among some parts and the collective kernels.

        `chip` is the kind that the kernels are compiled for, such as `wormhole_b0`.
        """
        kernels = {part for part in parts if part.endswith(".cpp")}.union(self.collective_kernels)
        # tt_metal's headers are most of the reading, and include none of ttnn's.
        within = "ttnn/" if all(file.startswith("ttnn/") for file in files) else ""
        includers = self._includers(kernels, within, chip)
        found = {}
        for file in files:
            using = _closure(file, includers) & kernels
            # A header that both sides read is tested only by a kernel, since the host may not have been built again.
            is_host_code = not using and _is_host_code(file)
            found[file] = Reach(self._host_parts(file, parts) if is_host_code else using, is_host_code)
        return found

    def digest_of(self, file: str) -> str:
        """Returns a hash of a file's text, or nothing if the root lacks it."""
        try:
            return blake2b((self.root / file).read_bytes(), digest_size=8).hexdigest()
        except OSError:
            return ""

    def is_as_released(self, file: str) -> bool:
        """Returns whether the root has a file just as the installed wheel was built with it."""
        with suppress(OSError):
            digest = sha256((self.root / file).read_bytes()).digest()
            return self._wheel.get(file) == urlsafe_b64encode(digest).decode().rstrip("=")
        return False

    def was_built_from(self, file: str) -> bool:
        """Returns whether ttnn's host code was built from a file as it now is. A wheel leaves some out."""
        path = self.root / file
        if not path.exists():
            return bool(self._wheel) and file not in self._wheel
        if self._wheel:
            return self.is_as_released(file)
        built_ns = [library.stat().st_mtime_ns for library in host_libraries(self._ttnn) if library.exists()]
        return path.stat().st_mtime_ns <= max(built_ns, default=0)

    def shadow_of(self, file: str) -> Path | None:
        """Returns another version of a file, which ttnn would find before the root's."""
        for folder in filter(None, [str(Path.cwd()), os.environ.get(KERNEL_PATH)]):
            other = Path(folder, file)
            if other.is_file() and not _have_the_same_text(other, self.root / file):
                return other
        return None

    @cached_property
    def _wheel(self) -> dict[str, str]:
        """The hash of each file of the installed wheel, by its path from the root. A source tree has none."""
        folder = self._ttnn.folder and self._ttnn.folder.resolve()
        if not (folder and is_installed(folder)):
            return {}
        found = {}
        for wheel in metadata.distributions(name="ttnn", path=[str(folder.parent)]):
            for path, digest, _ in csv.reader((wheel.read_text("RECORD") or "").splitlines()):
                found[path.removeprefix(f"{folder.name}/")] = digest.removeprefix("sha256=")
        return found

    # Kernels and their headers.

    def _includers(self, kernels: Iterable[str], within: str, chip: str) -> dict[str, set[str]]:
        """Returns, for each file that some kernels lead to, the files that include it."""
        includers: dict[str, set[str]] = defaultdict(set)
        waiting = list(kernels)
        while waiting:
            file = waiting.pop()
            for name in self._included_by(file):
                header = self._header(name, file, chip)
                if header and header.startswith(within):
                    if header not in includers:
                        waiting.append(header)
                    includers[header].add(file)
        return includers

    def _included_by(self, file: str) -> list[str]:
        if file not in self._includes:
            self._includes[file] = []
            with suppress(OSError):
                self._includes[file] = _INCLUDE.findall((self.root / file).read_text(errors="replace"))
        return self._includes[file]

    def _header(self, name: str, includer: str, chip: str) -> str | None:
        """Returns the file that an include means, or None if that is not certain."""
        namesakes = self._by_name.get(posixpath.basename(name))
        if not namesakes:
            return None
        for folder in (posixpath.dirname(includer), *_INCLUDE_FOLDERS):
            path = posixpath.normpath(posixpath.join(folder, name))
            if path in namesakes:
                return path
        other_chips = [other for other in _CHIPS if other not in chip]
        found = [
            file
            for file in _ending_in(name, namesakes)
            if file.startswith("tt_metal/") and not any(other in file for other in other_chips)
        ]
        return found[0] if len(found) == 1 else None

    # Host code.

    def _host_parts(self, file: str, parts: Collection[str]) -> set[str]:
        if _op_with(file):
            return set() if self._may_be_a_namesake(file, parts) else _parts_of_op_file(file, parts)
        found: set[str] = set()
        for includer in self._users_of_shared(file):
            found |= _parts_of_op_file(includer, parts)
        return found

    def _may_be_a_namesake(self, file: str, parts: Collection[str]) -> bool:
        """Returns whether the factories of a file's op may be those of another op of that name, whose kernels ran."""
        own = file.partition("/device/")[0] if "/device/" in file else posixpath.dirname(file)
        built = {part.partition("/device/")[0] for part in parts if part.endswith(".cpp")}
        return own not in built and any(posixpath.basename(folder) == _op_with(file) for folder in built)

    def _users_of_shared(self, file: str) -> set[str]:
        """Returns the collectives' own files that include a shared file's header, perhaps by way of other such."""
        host_files = [found for found in self._files_under(COLLECTIVE_FOLDERS) if "/kernels/" not in found]
        users: set[str] = set()
        waiting = [file]
        while waiting:
            header = "/" + re.sub(r"\.cpp$", ".hpp", waiting.pop())
            for other in host_files:
                if other not in users and any(header.endswith(f"/{name}") for name in self._included_by(other)):
                    users.add(other)
                    if not _op_with(other):
                        waiting.append(other)
        return set(filter(_op_with, users))

    # Listing files.

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for file in self._files_under(_TOP_FOLDERS):
            found.setdefault(posixpath.basename(file), []).append(file)
        return found

    def _files_under(self, folders: Iterable[str]) -> Iterator[str]:
        for folder in folders:
            for parent, _, names in os.walk(self.root / folder, followlinks=True):
                from_root = parent.removeprefix(f"{self.root}/")
                yield from (f"{from_root}/{name}" for name in names if name.endswith(SOURCE_SUFFIXES))

    def _compiled_files(self) -> set[str]:
        """Returns the ops' files that ttnn's library names. They include those that a wheel leaves out."""
        files: set[str] = set()
        for library in host_libraries(self._ttnn):
            with suppress(OSError, ValueError), library.open("rb") as opened:
                data = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
                files.update(path.decode() for path in _COMPILED_FILE.findall(data))
        return files


def _ending_in(end: str, files: Iterable[str]) -> list[str]:
    return sorted(file for file in files if f"/{file}".endswith(f"/{end}"))


def _have_the_same_text(one: Path, other: Path) -> bool:
    try:
        return one.read_bytes() == other.read_bytes()
    except OSError:
        return False


def _closure(file: str, includers: Mapping[str, set[str]]) -> set[str]:
    """Returns a file, and all that include it, however indirectly."""
    found = {file}
    waiting = [file]
    while waiting:
        new = includers.get(waiting.pop(), set()) - found
        found |= new
        waiting += new
    return found


def _is_host_code(file: str) -> bool:
    return file.startswith(OPERATIONS) and file.endswith(SOURCE_SUFFIXES) and "/kernels/" not in file


def _op_with(file: str) -> str | None:
    """Returns the op whose own file this is, or None if it is shared. An op has `OP/OP*.cpp` and `OP/device/`."""
    folder, is_in_device, _ = file.partition("/device/")
    if is_in_device:
        return posixpath.basename(folder)
    path = PurePosixPath(file)
    is_named_after_folder = path.stem in (path.parent.name, f"{path.parent.name}_nanobind")
    return path.parent.name if is_named_after_folder and path.parent.name != "ccl" else None


def _parts_of_op_file(file: str, parts: Collection[str]) -> set[str]:
    op = _op_with(file) or ""
    factories = {part for part in parts if "/" in part and not part.endswith(".cpp") and device_op_of(part) == op}
    if "/device/" not in file:
        # A composite may launch the device op without going through its function, so that is only a last resort.
        return {op} if op in parts else factories
    words = set(PurePosixPath(file).stem.split("_"))
    if words.isdisjoint(_WORDS_OF_A_FACTORY):
        return factories
    telling = words - _WORDS_OF_A_FACTORY - set(op.split("_"))
    return {factory for factory in factories if all(word in factory.partition("/")[2].lower() for word in telling)}
