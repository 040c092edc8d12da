"""Settings say how vectors are to be run, where a request says which."""

from dataclasses import dataclass
from pathlib import Path

import psutil

from cclsweep.ccl.machines import T3000, Machine
from cclsweep.targets.catalog import Target


@dataclass(frozen=True)
class Settings:
    """These settings are all that a worker is told about its run, so they must survive pickling."""

    target: Target
    machine: Machine = T3000
    # The project's folder, from which a worker loads sweepconf.py.
    root: Path | None = None
    timeout: float | None = None
    # Above zero with --perf.
    samples: int = 0
    device_perf: bool = False
    watcher: bool = False
    reset_command: str | None = None
    reset_timeout: float = 600
    host_memory_gib: float | None = None
    in_process: bool = False

    @property
    def host_memory_bytes(self) -> int:
        """This is the most that checking one vector may take."""
        return int(self.host_memory_gib * 2**30) if self.host_memory_gib else psutil.virtual_memory().total // 4
