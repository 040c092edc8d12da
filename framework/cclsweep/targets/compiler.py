"""The kernel compiler, SFPI: which release the installed ttnn names, and which one a worker would use.

ttnn's wheel has no compiler. Its file `tt_metal/sfpi-version` names the release that it was built for, with the
checksums of that release's archives. ttnn itself takes any version that it finds, without a word.
"""

import os
import platform
import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from cclsweep.targets.cache import cache_folder
from cclsweep.targets.ttnn_build import UNKNOWN, kernel_sources

# Within a compiler's folder.
PROGRAM = "compiler/bin/riscv-tt-elf-g++"
# Within a runtime root.
IN_RUNTIME_ROOT = "runtime/sfpi"
SYSTEM_FOLDER = Path("/opt/tenstorrent/sfpi")
_VERSION_SECONDS = 60


@dataclass(frozen=True)
class Release:
    """The release of SFPI that a ttnn names. `facts` holds the lines of `sfpi-version`, less their `sfpi_`."""

    facts: dict[str, str]

    @property
    def version(self) -> str:
        return self.facts["version"]

    @property
    def folder(self) -> Path:
        """Where `sweep setup` puts it."""
        return cache_folder() / "sfpi" / self.version

    @property
    def address(self) -> str:
        """The URL under which its makers publish its archives."""
        return f"{self.facts.get('repo')}/releases/download/{self.version}"

    def archive(self) -> tuple[str, str] | None:
        """Returns the name and the checksum of the archive for this host, or None if the release has none."""
        for family in _linux_families():
            build = f"{platform.machine()}_{family}"
            if checksum := self.facts.get(f"{build}_txz_hash"):
                return f"sfpi_{self.version}_{build}.txz", f"{self.facts.get('hashtype', 'sha256')}:{checksum}"
        return None


@dataclass(frozen=True)
class Compiler:
    """An installed SFPI."""

    folder: Path
    version: str

    def is_in_runtime_root(self, release: "Release") -> bool:
        """Returns whether it is the user's own, which comes before any that `setup` gets."""
        return self.folder not in (SYSTEM_FOLDER, release.folder)

    def is_found_by_ttnn(self, runtime_root: Path) -> bool:
        """Returns whether it is in one of the two places where ttnn looks."""
        return self.folder in (runtime_root / IN_RUNTIME_ROOT, SYSTEM_FOLDER)


def wanted_release() -> Release | None:
    """Returns the release that the installed ttnn names, or None if it names none."""
    sources = kernel_sources()
    if sources is None:
        return None
    try:
        text = (sources / "tt_metal/sfpi-version").read_text(errors="replace")
    except OSError:
        return None
    facts = dict(re.findall(r"""^sfpi_(\w+)=['"]?([^'"\s]*)""", text, re.MULTILINE))
    return Release(facts) if facts.get("version") else None


def find_compiler() -> Compiler | None:
    """Returns the compiler that a worker started now would use, or None if there is none.

    ttnn looks in its runtime root, and then in /opt. The one that `sweep setup` got is taken before that in /opt,
    since setup gets one only if there is none, or if it is told to.
    """
    sources = kernel_sources()
    release = wanted_release()
    folders = []
    if sources:
        folders.append(sources / IN_RUNTIME_ROOT)
    if release:
        folders.append(release.folder)
    for folder in (*folders, SYSTEM_FOLDER):
        if compiler := compiler_in(folder):
            return compiler
    return None


def compiler_in(folder: Path) -> Compiler | None:
    """Returns the compiler that is installed in a folder, or None."""
    program = folder / PROGRAM
    try:
        changed = program.stat().st_ctime_ns
    except OSError:
        return None
    return Compiler(folder, _version_of(program, changed))


def missing_compiler() -> str | None:
    """Returns what to do about the compiler, if there is none."""
    if find_compiler():
        return None
    if release := wanted_release():
        return f"the SFPI kernel compiler is missing. `sweep setup --compiler` gets version {release.version}"
    return f"the SFPI kernel compiler is missing, and this ttnn names none. Install it in {SYSTEM_FOLDER}"


@lru_cache
def _version_of(program: Path, _changed: int) -> str:
    """Returns the version in the compiler's banner: `riscv-tt-elf-g++ (tenstorrent/sfpi:7.89.0[1050]) 15.1.0`."""
    with suppress(OSError, subprocess.SubprocessError):
        banner = subprocess.run(
            [program, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_VERSION_SECONDS,
            env=os.environ | {"LC_ALL": "C"},
        ).stdout
        if found := re.search(r"sfpi:([\w.-]+)", banner):
            return found[1]
    return UNKNOWN


def _linux_families() -> list[str]:
    """Returns this host's distribution, and those that it is like: ubuntu, and then debian."""
    try:
        described = platform.freedesktop_os_release()
    except OSError:
        return []
    return [described["ID"], *described.get("ID_LIKE", "").split()]
