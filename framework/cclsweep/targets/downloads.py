"""Getting the kernel compiler and the simulator's libraries. Only `sweep setup` calls this: nothing else downloads.

Each file is fetched into a staging folder, checked there, and only then moved into the cache. So a download that fails
or is interrupted leaves nothing behind.
"""

import filecmp
import logging
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pooch
import requests

from cclsweep.errors import MachineError, SweepError
from cclsweep.machines.simulated import SimulatedMachine
from cclsweep.targets.cache import staged
from cclsweep.targets.compiler import PROGRAM, SYSTEM_FOLDER, Release
from cclsweep.targets.simulator import RELEASE_ADDRESS, Simulator, released_library, released_simulator

_SILENCE_SECONDS = 60
_SHARED_LIBRARY_MAGIC = b"\x7fELF"


@dataclass(frozen=True)
class Source:
    """Where files come from: the folder or the URL that --from names, or with neither, their makers."""

    place: Path | str | None = None
    shows_progress: bool = False

    @classmethod
    def parse(cls, text: str | None, *, shows_progress: bool) -> "Source":
        if text is None or text.lower().startswith(("http://", "https://")):
            return cls(text, shows_progress)
        folder = Path(text.removeprefix("file://")).expanduser()
        if not text or not folder.is_dir():
            raise SweepError(f"--from: {text!r} is not a folder or an http(s) URL. Give the place that has the files.")
        return cls(folder, shows_progress)

    def has_other_than(self, path: Path) -> bool:
        """Returns whether it is a folder with a file of that name which differs. A URL is never asked."""
        if not isinstance(self.place, Path):
            return False
        offered = self.place / path.name
        return offered.is_file() and not filecmp.cmp(offered, path, shallow=False)

    def fetch(self, name: str, makers_address: str, folder: Path, checksum: str | None = None) -> Path:
        """Puts a file in a folder, and returns its path. `checksum` is as pooch takes it: `sha256:...`."""
        if isinstance(self.place, Path):
            if not (self.place / name).is_file():
                raise SweepError(f"{self.place} has no {name}. Put it there: it is at {makers_address}/{name}")
            path = Path(shutil.copyfile(self.place / name, folder / name))
        else:
            path = self._download(f"{(self.place or makers_address).rstrip('/')}/{name}", folder / name)
        if checksum:
            algorithm, _, expected = checksum.partition(":")
            found = pooch.file_hash(str(path), algorithm)
            if found != expected.lower():
                raise MachineError(
                    f"{name} has the wrong checksum: its {algorithm} is {found}, and ttnn expects {expected}. "
                    f"Nothing was installed. Get it again from {makers_address}/{name}"
                )
        return path

    def _download(self, url: str, path: Path) -> Path:
        pooch.get_logger().setLevel(logging.WARNING)  # it would print the URL, which may hold a password
        downloader = pooch.HTTPDownloader(progressbar=self.shows_progress, timeout=_SILENCE_SECONDS, chunk_size=2**16)
        try:
            return Path(pooch.retrieve(url, None, path.name, path.parent, downloader=downloader))
        except (requests.RequestException, ValueError) as error:
            raise MachineError(
                f"cannot download {_without_password(url)}: {_cause_of(error)}. "
                f"Try again, or put {path.name} in a folder and give that to --from."
            ) from None


def install_compiler(release: Release, source: Source) -> str:
    """Puts a release in the cache, if its archive has the checksum that ttnn ships. Returns the archive's name."""
    archive = release.archive()
    if archive is None:
        raise MachineError(
            f"SFPI {release.version} has no archive for this Linux. Build or install it in {SYSTEM_FOLDER}."
        )
    name, checksum = archive
    with staged(release.folder) as draft:
        path = source.fetch(name, release.address, draft.parent, checksum)
        unpacked = draft.parent / "unpacked"
        try:
            pooch.Untar(extract_dir=str(unpacked))(str(path), "download", None)
        except tarfile.TarError as error:
            raise MachineError(f"cannot unpack {name}: {error}. Install SFPI in {SYSTEM_FOLDER}.") from None
        if not (unpacked / "sfpi" / PROGRAM).exists():
            raise MachineError(f"{name} has no sfpi/{PROGRAM}. Install SFPI in {SYSTEM_FOLDER}.")
        (unpacked / "sfpi").rename(draft)
        shutil.rmtree(release.folder, ignore_errors=True)  # a damaged one
    return name


def install_library(simulated: SimulatedMachine, source: Source) -> None:
    """Puts a machine's library in the cache, in place of any that is there. Its makers publish no checksums."""
    library = released_library(simulated)
    with staged(library) as draft:
        source.fetch(library.name, RELEASE_ADDRESS, draft.parent)
        with draft.open("rb") as file:
            if file.read(len(_SHARED_LIBRARY_MAGIC)) != _SHARED_LIBRARY_MAGIC:
                raise MachineError(
                    f"that {library.name} is not a shared library. Nothing was installed. "
                    f"Get it again from {RELEASE_ADDRESS}/{library.name}"
                )


@contextmanager
def restoring(path: Path | None) -> Iterator[None]:
    """Puts a file back as it was if the block raises. With None it does nothing."""
    if path is None:
        yield
        return
    with tempfile.TemporaryDirectory(prefix=".part-", dir=path.parent) as folder:
        backup = Path(shutil.copy2(path, folder))
        try:
            yield
        except BaseException:
            backup.replace(path)
            raise


def install_machine(simulated: SimulatedMachine) -> Simulator:
    """Makes a machine's folder, beside its library, and returns its simulator."""
    simulator = released_simulator(simulated)
    with staged(simulator.library) as link:
        link.symlink_to(Path("..", released_library(simulated).name))
    for path, text in simulator.descriptors_as(simulated).items():
        with staged(path) as draft:
            draft.write_text(text)
    return simulator


def _cause_of(error: Exception) -> str:
    """Returns why a download failed, without the library's own text, which repeats the URL."""
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the server answered {error.response.status_code} {error.response.reason}"
    if isinstance(error, requests.Timeout):
        return f"the server was silent for {_SILENCE_SECONDS} s"
    if isinstance(error, requests.exceptions.SSLError):
        return "its certificate could not be verified"
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the connection broke before the file ended"
    if isinstance(error, ValueError):
        return "that is not a valid URL"
    return "the server could not be reached"


def _without_password(url: str) -> str:
    scheme, _, rest = url.partition("://")
    return f"{scheme}://{rest.rpartition('@')[2]}"
