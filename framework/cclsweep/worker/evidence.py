"""What is kept of a worker that has hung or died, before it is killed and its machine is reset.

The runner gathers it from outside, since the worker is stuck in a call or gone. All of it comes through files:

- The Python stack. A signal makes faulthandler write it, which needs no Python to run.
- The kernels. ttnn logs the source file of each one that it builds.
- The ends of ttnn's logs.
- On cards, what tt-triage found (targets/triage.py).

The verdict is in before any of this starts. Each part has a deadline and a size, and one that fails is left out.
"""

import os
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from cclsweep.store.records import Evidence
from cclsweep.targets import triage
from cclsweep.targets.kernel_log import KernelLog
from cclsweep.text import printable

STACK_FILE = "stack.txt"
STACK_SIGNAL = signal.SIGUSR2

STACK_BYTES = 4096
_MOST_STACK_BYTES_READ = 2**20
MOST_KERNELS = 40
LOG_BYTES = 2048
TRIAGE_BYTES = 32_768
# Under TT_METAL_LOGS_PATH. The watcher writes the first, and on cards the Inspector writes the others.
_LOGS = ("watcher/watcher.log", "inspector/mesh_workloads_log.yaml", "inspector/programs_log.yaml")

_STACK_SECONDS = 3
# ttnn's timeout starts after the runner's deadline does, and may be longer.
HOOK_START_SECONDS = triage.LEAST_TIMEOUT_SECONDS + 5
TRIAGE_SECONDS = 120
_POLL_SECONDS = 0.02


class Witness:
    """Watches the files of one worker. `wait` passes a moment, and returns false if the run has been stopped."""

    def __init__(self, scratch: Path, environment: Mapping[str, str], wait: Callable[[float], bool]) -> None:
        self._scratch = scratch
        self._logs = Path(environment["TT_METAL_LOGS_PATH"], "generated")
        self._kernels = KernelLog(self._logs)
        self._has_hook = str(scratch) in environment.get(triage.HOOK_VARIABLE, "")
        self._wait = wait

    def begin(self) -> None:
        """Notes that the worker is about to start on something new."""
        self._kernels.skip_to_end()

    def gather(self, silent_pid: int | None) -> Evidence:
        """Returns the evidence. `silent_pid` is the worker's, if it is alive and has not answered."""
        evidence = Evidence()
        if silent_pid and (stack := self._stack(silent_pid)):
            evidence["stack"] = stack
        if kernels := self._kernels.new_files():
            evidence["kernels"] = kernels[-MOST_KERNELS:]
        if self._has_hook and (report := self._triage(may_yet_start=bool(silent_pid))):
            evidence["triage"] = report
        ends = {name: _read(self._logs / name, LOG_BYTES, from_end=True) for name in _LOGS}
        if any(ends.values()):
            evidence["logs"] = {name: text for name, text in ends.items() if text}
        return evidence

    def _stack(self, pid: int) -> str:
        path = self._scratch / STACK_FILE
        with suppress(OSError):
            os.kill(pid, STACK_SIGNAL)
            # The worker's own thread is written last, and matters most.
            self._until(lambda: "in <module>" in _read(path, STACK_BYTES, from_end=True), _STACK_SECONDS)
        threads = _read(path, _MOST_STACK_BYTES_READ, from_end=True).split("\n\n")
        return "\n\n".join(reversed(threads))[:STACK_BYTES]

    def _triage(self, *, may_yet_start: bool) -> str:
        output = self._scratch / triage.OUTPUT
        if not self._until(output.exists, HOOK_START_SECONDS if may_yet_start else 0):
            return ""
        has_ended = self._until((self._scratch / triage.DONE).exists, TRIAGE_SECONDS)
        report = _read(output, TRIAGE_BYTES)
        with suppress(OSError):
            if output.stat().st_size > TRIAGE_BYTES:
                report += "\n(the rest is left out)"
        return report if has_ended else f"{report}\n(tt-triage did not end in time)".lstrip()

    def _until(self, is_so: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not is_so():
            if time.monotonic() >= deadline or not self._wait(_POLL_SECONDS):
                return False
        return True


def _read(path: Path, most_bytes: int, *, from_end: bool = False) -> str:
    """Returns the start or the end of a file, or nothing if there is no such regular file."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                if from_end:
                    file.seek(max(0, path.stat().st_size - most_bytes))
                return printable(file.read(most_bytes).decode(errors="replace")).strip()
    return ""
