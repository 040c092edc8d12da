"""A host's cards: the lock that keeps two runs off them, who else has them open, and the command that resets them."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from cclsweep.errors import MachineError
from cclsweep.machines.arch import BOARDS
from cclsweep.store.masking import hiding
from cclsweep.targets.testbed import Testbed
from cclsweep.text import one_line, printable
from cclsweep.worker.child import Checkpoint

LOCK_VARIABLE = "SWEEP_LOCK"
# Not under TMPDIR: every user and every CI job on the machine must agree on it.
_CARDS_LOCK = "/tmp/cclsweep-cards.lock"
# For each card, the kernel driver lists the processes that have it open, whichever container they are in.
DRIVER_FOLDER = Path("/proc/driver/tenstorrent")
# A tool that only reads a card's state soon lets go of it.
_PATIENCE_SECONDS = 10
_POLL_SECONDS = 0.02
_QUOTED_BYTES = 200
_SHORTEST_PASSWORD = 4


@contextmanager
def holding_cards(testbed: Testbed) -> Iterator[None]:
    """Holds the cards' lock: on hardware, and on any target once SWEEP_LOCK names a lock file."""
    if not (testbed.target.uses_cards or os.environ.get(LOCK_VARIABLE)):
        yield
        return
    path = os.environ.get(LOCK_VARIABLE) or _CARDS_LOCK
    lock = FileLock(path, mode=0o666)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise MachineError(f"the cards are held by {_holder(Path(path))}. Wait for it, or end it.") from None
    except OSError as error:
        raise MachineError(
            f"cannot take the lock {path}: {error.strerror}. Set {LOCK_VARIABLE} to another file."
        ) from None
    # One note for each user, since /tmp lets nobody replace another's file.
    note = Path(f"{path}.holder-{os.getuid()}")
    try:
        who = f"process {os.getpid()} of user {psutil.Process().username()}"
        # Not its command line, which may hold the password of a reset command.
        note.write_text(f"{who}, since {time.strftime('%F %T')}, in {Path.cwd()}")
        yield
    finally:
        note.unlink(missing_ok=True)
        lock.release()


def _holder(lock: Path) -> str:
    with suppress(OSError, ValueError):
        notes = lock.parent.glob(f"{lock.name}.holder-*")
        return max(notes, key=lambda note: note.stat().st_mtime).read_text()
    return f"another run, through {lock}"


def reset_command(testbed: Testbed) -> str | None:
    """Returns the command that resets the cards, if this run may.

    Off hardware only the flag counts, since a mock run must not reset the cards under somebody else's run.
    """
    if testbed.reset_command or not testbed.target.uses_cards:
        return testbed.reset_command
    # -r needs recent firmware on a Galaxy, and does not try again when a link stays down.
    usual = "tt-smi -glx_reset_auto" if BOARDS[testbed.machine.board].is_galaxy else "tt-smi -r"
    return os.environ.get("TT_SMI_RESET_COMMAND") or usual


def missing_reset_tool(command: str) -> str | None:
    """Returns the remedy if a shell would not find a command's program. One that is no plain name is taken on trust."""
    program = program_of(command)
    if not (re.fullmatch(r"[\w./+-]+", program) and command.split()[0] == program):
        return None
    found = subprocess.run(["/bin/sh", "-c", 'command -v -- "$1"', "sh", program], capture_output=True)
    if found.returncode == 0 and (b"/" not in found.stdout or shutil.which(program)):
        return None
    return f"the reset command `{program}` is not on PATH. Install tt-smi, or give --reset-command"


def refuse_if_held(own_workers: Collection[int], checkpoint: Checkpoint) -> None:
    """Raises MachineError if another process has a card open. A reset would end its work.

    A worker that has been killed may still be stuck in the driver, which is just what a reset mends.
    """
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while others := _holders() - set(map(str, own_workers)):
        if time.monotonic() > deadline:
            raise MachineError(
                f"the cards need a reset, but are held by process {', '.join(sorted(others))}. Wait for it, or end it."
            )
        checkpoint()
        time.sleep(_POLL_SECONDS)


def _holders() -> set[str]:
    pids: set[str] = set()
    for listing in DRIVER_FOLDER.glob("*/pids"):
        with suppress(OSError):
            pids.update(listing.read_text().split())
    return pids


def reset(command: str, seconds: float, checkpoint: Checkpoint) -> str | None:
    """Runs the command, and returns its complaint, if it had one. Only a probe can tell whether it worked."""
    program = program_of(command)
    with tempfile.TemporaryFile() as output:
        # The user's own command line, with nothing put into it, so a shell is what they expect.
        process = subprocess.Popen(
            command, shell=True, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
        if not _ends_in_time(process, seconds, checkpoint):
            return f"the reset command `{program}` did not end within {seconds:g} s"
        if not process.returncode:
            return None
        output.seek(max(0, output.tell() - _QUOTED_BYTES))
        said = printable(output.read().decode(errors="replace"))
    said = one_line(hiding(_arguments_of(command), said))
    return f"the reset command `{program}` exited with status {process.returncode} {said}".strip()


def program_of(command: str) -> str:
    """Returns the program that a command runs. That is all that is ever quoted of it: the rest may hold a password."""
    return next((word for word in command.split() if "=" not in word), "")


def _arguments_of(command: str) -> set[str]:
    """Returns the words of a command that could be a password, which the command may well print as it fails."""
    words = set(re.findall(r"""[^\s"'=;|&]+""", command)) - {program_of(command)}
    # A short option may have its value attached, as in -Psecret.
    attached = {word[2:] for word in words if re.match(r"-\w", word)}
    return {word for word in words | attached if len(word) >= _SHORTEST_PASSWORD and not word.startswith("-")}


def _ends_in_time(process: "subprocess.Popen[bytes]", seconds: float, checkpoint: Checkpoint) -> bool:
    """Waits for a process. If it outlasts its time, or the run is stopped, it is killed with all that it started."""
    deadline = time.monotonic() + seconds
    try:
        while process.poll() is None and time.monotonic() < deadline:
            checkpoint()
            time.sleep(_POLL_SECONDS)
        return process.poll() is not None
    finally:
        if process.poll() is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
