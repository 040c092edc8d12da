"""This module resets the cards, under a deadline."""

import os
import signal
import subprocess
import tempfile
import time
from contextlib import suppress

from cclsweep.targets.settings import Settings
from cclsweep.text import one_line, printable
from cclsweep.worker.child import Checkpoint


def reset_command(settings: Settings) -> str | None:
    """Returns the command that resets the cards, if this run may.

    Off hardware only the flag counts, since a mock run must not reset the cards under somebody else's run.
    """
    if settings.reset_command or not settings.target.uses_cards:
        return settings.reset_command
    return os.environ.get("TT_SMI_RESET_COMMAND") or "tt-smi -r"


def reset(command: str, seconds: float, checkpoint: Checkpoint) -> str | None:
    """Runs the command, and returns what went wrong, if anything. Exit status 0 proves nothing: only a probe does."""
    with tempfile.TemporaryFile() as output:
        # The user's own command line, with nothing put into it, so a shell is what they expect.
        process = subprocess.Popen(
            command, shell=True, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
        try:
            deadline = time.monotonic() + seconds
            while process.poll() is None and time.monotonic() < deadline:
                checkpoint()
                time.sleep(0.02)
        finally:
            if timed_out := process.poll() is None:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(5)
        if timed_out:
            return f"the reset command `{command}` did not end within {seconds:g} s"
        output.seek(max(0, output.tell() - 200))
        said = one_line(printable(output.read().decode(errors="replace")))
    return (
        f"the reset command `{command}` exited with status {process.returncode} {said}".strip()
        if process.returncode
        else None
    )
