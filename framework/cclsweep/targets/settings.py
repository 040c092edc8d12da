"""How vectors are to be run, as opposed to which."""

from dataclasses import dataclass

import psutil

from cclsweep.ccl.machines import MACHINES, Machine
from cclsweep.targets.catalog import TARGETS, Target


@dataclass(frozen=True)
class Settings:
    target_name: str
    machine_name: str = "t3000"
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
    def target(self) -> Target:
        return TARGETS[self.target_name]

    @property
    def machine(self) -> Machine:
        return MACHINES[self.machine_name]

    @property
    def host_memory_bytes(self) -> int:
        return int(self.host_memory_gib * 2**30) if self.host_memory_gib else psutil.virtual_memory().total // 4
