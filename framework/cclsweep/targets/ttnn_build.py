"""Says which ttnn a worker will import, and its version. It does not import it, which only a worker may do.

The package is found as Python's import system would find it. It is then one of two things:

- A *source tree*, if git tracks it. The commit is recorded, and the version comes from the latest release tag. Git goes
  first because an install's metadata dates from the day of the install, and the checkout may have moved since.
- A *wheel*, whose version is in the metadata that was installed with it.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from hashlib import blake2b
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlparse

from packaging.version import InvalidVersion, Version

from cclsweep.cases.built import COLLECTIVE_FOLDERS
from cclsweep.errors import SweepError
from cclsweep.space.values import fingerprint

OLDEST_TTNN = (0, 76)
NOT_INSTALLED = "not installed"
UNKNOWN = "unknown"
RUNTIME_ROOT = "TT_METAL_RUNTIME_ROOT"
# ttnn looks for a kernel in the working directory, then here, and last in its runtime root.
KERNEL_PATH = "TT_METAL_KERNEL_PATH"
SOURCE_SUFFIXES = (".cpp", ".hpp", ".h", ".inl", ".cc")

# A build that saw no tags calls itself 0.0 or 0.1, so a version below this one says nothing of its age.
_OLDEST_REAL_VERSION = (0, 2)
_GIT_SECONDS = 60


class TtnnBuild(NamedTuple):
    """A ttnn package."""

    # NOT_INSTALLED if there is none, and UNKNOWN if nothing tells.
    version: str
    # Only a source tree has one. It ends in -dirty if a tracked file has been edited.
    commit: str | None
    folder: Path | None

    @property
    def is_too_old(self) -> bool:
        """Whether it is known to be older than OLDEST_TTNN."""
        try:
            release = Version(self.version).release[:2]
        except InvalidVersion:
            return False
        return _OLDEST_REAL_VERSION <= release < OLDEST_TTNN


def ttnn_build() -> TtnnBuild:
    """Returns the ttnn that a worker started now would import. It is never cached, as a checkout can change."""
    folder = ttnn_folder()
    if folder is None:
        return TtnnBuild(NOT_INSTALLED, None, None)
    tree = _source_tree(folder)
    if tree is None:
        return TtnnBuild(_packaged_version(folder), None, folder)
    version = _tagged_version(tree) or _packaged_version(folder)
    return TtnnBuild(version, _commit(tree), folder)


def uncommitted_edits() -> str | None:
    """Returns a hash of what a ttnn that is not installed has beyond its commit, or None if it has nothing.

    That is its edits and its new source files. Where git cannot tell, it is all the package's Python.
    """
    folder = ttnn_folder()
    if folder is None or is_installed(folder.resolve()):
        return None
    tree = _source_tree(folder)
    if tree is None:
        return fingerprint(_texts_of(folder, [str(file.relative_to(folder)) for file in folder.rglob("*.py")]))
    difference = _git(tree, "diff", "--no-ext-diff", "--no-textconv", "--binary", "--submodule=diff", "HEAD")
    untracked = _git(tree, "ls-files", "--others", "--exclude-standard", "-z", "--", ":/ttnn", ":/tt_metal")
    new = _texts_of(tree, [name for name in untracked.split("\0") if name.endswith((".py", *SOURCE_SUFFIXES))])
    return fingerprint([difference, new]) if difference or new else None


def _texts_of(folder: Path, names: Iterable[str]) -> list[tuple[str, str]]:
    """Returns each of some files' names, with a hash of its text."""
    found = []
    for name in sorted(names):
        with suppress(OSError):
            found.append((name, blake2b((folder / name).read_bytes()).hexdigest()))
    return found


def is_installed(package: Path) -> bool:
    """Returns whether a package lies where pip puts a wheel."""
    return package.parent.name in ("site-packages", "dist-packages")


def collective_sources() -> str:
    """Returns a hash of the collectives' sources in the runtime root, from which kernels are compiled."""
    root = Path(kernel_sources() or "")
    digest = blake2b(digest_size=8)
    for folder in COLLECTIVE_FOLDERS:
        for parent, folders, names in os.walk(root / folder, followlinks=True):
            folders.sort()
            for name in sorted(names):
                if name.endswith(SOURCE_SUFFIXES):
                    with suppress(OSError):
                        digest.update(name.encode() + Path(parent, name).read_bytes())
    return digest.hexdigest()


def changed_since(root: Path, ref: str) -> list[str]:
    """Returns the files under a runtime root that differ from a commit's, committed or not, and any new source file."""
    if not _git(root, "ls-files", "--", *COLLECTIVE_FOLDERS):
        raise SweepError(
            f"--changed-since: git does not track ttnn's sources in {root}. "
            f"Set {RUNTIME_ROOT} to a checkout, or name the files with --changed."
        )
    commit = _git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    if not commit:
        raise SweepError(f"--changed-since: git knows no commit {ref[:80]!r} in {root}.")
    try:
        edited = _checked_git(root, "diff", "--name-only", "--no-renames", "--relative", "-z", commit, "--")
        new = _checked_git(root, "ls-files", "--others", "--exclude-standard", "-z", "--", "ttnn", "tt_metal")
    except (OSError, subprocess.SubprocessError) as error:
        raise SweepError(f"--changed-since: git failed in {root}: {error}") from None
    new_sources = [file for file in new.split("\0") if file.endswith(SOURCE_SUFFIXES)]
    return sorted({*edited.split("\0"), *new_sources} - {""})


def host_libraries(ttnn: TtnnBuild) -> list[Path]:
    """Returns the libraries into which the ops' host code is compiled."""
    if ttnn.folder is None:
        return []
    return sorted([*ttnn.folder.glob("_ttnn*.so"), *runtime_root(ttnn.folder).glob("build/lib*/_ttnncpp.so")])


def host_key(ttnn: TtnnBuild) -> str:
    """Returns a hash of the host code as it was built. That decides which kernels a call builds: their text does not.

    So it outlasts an edit of a kernel, and a commit of that edit.
    """
    states = [library.stat() for library in host_libraries(ttnn) if library.exists()]
    if ttnn.commit and states:
        return fingerprint([(state.st_size, state.st_mtime_ns) for state in states])
    return fingerprint([ttnn.version, [state.st_size for state in states]])


def ttnn_folder() -> Path | None:
    """Returns the folder of the ttnn package that a worker would import, or None."""
    if "ttnn" in sys.modules and sys.modules["ttnn"] is None:
        return None  # that is how a program says that a package is not to be imported
    # A worker has this process's path, less the working directory.
    path = [entry for entry in sys.path if entry]
    for finder in sys.meta_path:
        spec = finder.find_spec("ttnn", path if finder is PathFinder else None)
        if spec:
            return Path(spec.origin).absolute().parent if spec.origin else None
    return None


def runtime_root(folder: Path) -> Path:
    """Returns the folder with ttnn's kernel sources: the package in a wheel, and the checkout in a source tree."""
    for candidate in (folder, *folder.resolve().parents[:2]):
        if (candidate / "tt_metal").is_dir():
            return candidate
    return folder


def kernel_sources() -> Path | None:
    """Returns the runtime root that ttnn would use: the one that the user names, or else its own. None with no ttnn."""
    folder = ttnn_folder()
    if folder is None:
        return None
    return Path(os.environ.get(RUNTIME_ROOT) or runtime_root(folder)).absolute()


def _source_tree(folder: Path) -> Path | None:
    """Returns the folder of a checkout in which git tracks the package, or tracks what the package links to."""
    for package in dict.fromkeys((folder, folder.resolve())):
        # One that is installed is no source tree, whatever checkout it lies in.
        if not is_installed(package) and _git(package.parent, "ls-files", "--", package.name):
            return package.parent
    return None


def _commit(tree: Path) -> str | None:
    commit = _git(tree, "rev-parse", "--verify", "--quiet", "HEAD")
    if not commit:
        return None
    edits = _git(tree, "status", "--porcelain", "--untracked-files=no")
    return f"{commit}-dirty" if edits else commit


def _tagged_version(tree: Path) -> str | None:
    """Returns the last release tag and the commits since, as a version that sorts after that release: 0.81.1.post14."""
    described = _git(tree, "describe", "--tags", "--long", "--match", "v[0-9]*", "--match", "[0-9]*.[0-9]*")
    try:
        tag, commits_since, _ = described.rsplit("-", 2)
        version = Version(tag)
    except ValueError:
        return None
    if commits_since == "0":
        return str(version)
    if version.is_devrelease:
        # No .post may follow a .dev, so the count becomes a local version.
        return f"{version}+{commits_since}"
    return f"{version}.post{commits_since}"


def _git(folder: Path, *arguments: str) -> str:
    """Returns what git prints there, or nothing if it fails or is not installed."""
    try:
        return _checked_git(folder, *arguments)
    except (OSError, subprocess.SubprocessError):
        return ""


def _checked_git(folder: Path, *arguments: str) -> str:
    environment = {name: value for name, value in os.environ.items() if not _may_name_a_repository(name)}
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    done = subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=_GIT_SECONDS, check=True
    )
    return done.stdout.decode(errors="replace").strip()


def _may_name_a_repository(variable: str) -> bool:
    # A git hook sets GIT_DIR and the like to its own repository.
    return variable.startswith("GIT_") and not variable.startswith(("GIT_CONFIG", "GIT_EXEC"))


def _packaged_version(folder: Path) -> str:
    """Returns the version in this package's own metadata. That of another ttnn on the path says nothing about it."""
    real_folder = folder.resolve()
    for beside in metadata.distributions(name="ttnn", path=[str(folder.parent), str(real_folder.parent)]):
        if beside.version:
            return beside.version
    for elsewhere in metadata.distributions(name="ttnn"):
        if _editable_source(elsewhere) in real_folder.parents and elsewhere.version:
            return elsewhere.version
    return UNKNOWN


def _editable_source(distribution: metadata.Distribution) -> Path | None:
    """Returns the checkout that `pip install -e` was given, or None for any other install."""
    try:
        origin = json.loads(distribution.read_text("direct_url.json") or "")
        if not origin["dir_info"]["editable"]:
            return None
        return Path(unquote(urlparse(origin["url"]).path)).resolve()
    except (ValueError, KeyError, TypeError):
        return None
