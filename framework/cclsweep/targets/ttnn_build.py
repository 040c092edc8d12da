"""Says which ttnn a worker will import. It does not import it, which only a worker may do."""

import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlparse

from packaging.version import InvalidVersion, Version

OLDEST_TTNN = (0, 76)
NOT_INSTALLED, UNKNOWN = "not installed", "unknown"
RUNTIME_ROOT = "TT_METAL_RUNTIME_ROOT"
_GIT_SECONDS = 60


class TtnnBuild(NamedTuple):
    """A ttnn package. Its version is NOT_INSTALLED if there is none, and UNKNOWN if nothing tells."""

    version: str
    # Only a source tree has one. It ends in -dirty if a tracked file has been edited.
    commit: str | None
    folder: Path | None

    @property
    def is_too_old(self) -> bool:
        """Whether it is known to be older than OLDEST_TTNN. A build that saw no tags calls itself 0.0 or 0.1."""
        with suppress(InvalidVersion):
            return (0, 2) <= Version(self.version).release[:2] < OLDEST_TTNN
        return False


def ttnn_folder() -> Path | None:
    """The folder of the ttnn package that a worker would import, or None."""
    if sys.modules.get("ttnn", sys) is None:
        return None  # that is how a program says that a package is not to be imported
    # A worker has this process's path, less the working directory.
    path = [entry for entry in sys.path if entry]
    for finder in sys.meta_path:
        if spec := finder.find_spec("ttnn", path if finder is PathFinder else None):
            return Path(spec.origin).absolute().parent if spec.origin else None
    return None


def runtime_root(folder: Path) -> Path:
    """The folder with ttnn's kernel sources: the package itself in a wheel, and the checkout in a source tree."""
    return next((each for each in (folder, *folder.resolve().parents[:2]) if (each / "tt_metal").is_dir()), folder)


def kernel_sources() -> Path | None:
    """The runtime root that ttnn would use: the one that the user names, or else its own. None with no ttnn."""
    folder = ttnn_folder()
    if folder is None:
        return None
    return Path(os.environ.get(RUNTIME_ROOT) or runtime_root(folder)).absolute()


def ttnn_build() -> TtnnBuild:
    """The ttnn that a worker started now would import. It is never cached, as a checkout can change at any time."""
    folder = ttnn_folder()
    if folder is None:
        return TtnnBuild(NOT_INSTALLED, None, None)
    tree = next((each.parent for each in dict.fromkeys((folder, folder.resolve())) if _is_source(each)), None)
    if tree is None:
        return TtnnBuild(_packaged_version(folder), None, folder)
    commit = _git(tree, "rev-parse", "--verify", "--quiet", "HEAD")
    edited = _git(tree, "status", "--porcelain", "--untracked-files=no")
    # Git first: metadata dates from the day of the install, and the checkout may have moved since.
    version = _tagged_version(tree) or _packaged_version(folder)
    return TtnnBuild(version, commit + "-dirty" * bool(edited) if commit else None, folder)


def _is_source(folder: Path) -> bool:
    """Whether git tracks the package. One that is installed is no source tree, whatever checkout it lies in."""
    is_installed = folder.parent.name in ("site-packages", "dist-packages")
    return not is_installed and bool(_git(folder.parent, "ls-files", "--", folder.name))


def _git(folder: Path, *arguments: str) -> str:
    """What git prints there, or nothing if it fails or is not installed."""
    # A git hook sets GIT_DIR and the like to its own repository.
    environment = {name: value for name, value in os.environ.items() if not re.match("GIT_(?!CONFIG|EXEC)", name)}
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    try:
        done = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=_GIT_SECONDS, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.decode(errors="replace").strip()


def _tagged_version(tree: Path) -> str | None:
    """The last release tag and the commits since, as a version that sorts after that release: 0.81.1.post14."""
    described = _git(tree, "describe", "--tags", "--long", "--match", "v[0-9]*", "--match", "[0-9]*.[0-9]*")
    with suppress(ValueError):
        tag, distance, _ = described.rsplit("-", 2)
        version = Version(tag)
        if distance == "0":
            return str(version)
        return f"{version}+{distance}" if version.is_devrelease else f"{version}.post{distance}"
    return None


def _packaged_version(folder: Path) -> str:
    """The version in this package's own metadata. That of another ttnn on the path says nothing about it."""
    real = folder.resolve()
    beside = metadata.distributions(name="ttnn", path=[str(folder.parent), str(real.parent)])
    editable = (each for each in metadata.distributions(name="ttnn") if _editable_source(each) in real.parents)
    return next((each.version for each in (*beside, *editable) if each.version), UNKNOWN)


def _editable_source(distribution: metadata.Distribution) -> Path | None:
    """The checkout that `pip install -e` was given."""
    with suppress(ValueError, KeyError, TypeError):
        origin = json.loads(distribution.read_text("direct_url.json") or "")
        if origin["dir_info"]["editable"]:
            return Path(unquote(urlparse(origin["url"]).path)).resolve()
    return None
