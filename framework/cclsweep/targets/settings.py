"""Settings say how vectors are to be run, where a request says which."""

from dataclasses import dataclass, field
from pathlib import Path

import psutil

from cclsweep.ccl.machines import T3000, Machine
from cclsweep.space.rules import Setup
from cclsweep.targets.catalog import Target
from cclsweep.targets.ttnn_build import TtnnBuild, ttnn_build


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
    ttnn: TtnnBuild = field(default_factory=ttnn_build)

    @property
    def setup(self) -> Setup:
        """This is what decides which marks are in force."""
        return Setup(self.target.name, self.ttnn.version, self.ttnn.commit)

    @property
    def host_memory_bytes(self) -> int:
        """This is the most that checking one vector may take."""
        return int(self.host_memory_gib * 2**30) if self.host_memory_gib else psutil.virtual_memory().total // 4
