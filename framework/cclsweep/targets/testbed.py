"""A testbed is where and how vectors really run: a run's settings, with the target and the machine that they mean."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

from cclsweep.machines.arch import BLACKHOLE
from cclsweep.machines.machine import T3000, Machine
from cclsweep.options import Settings
from cclsweep.space.rules import Setup
from cclsweep.targets.catalog import Target
from cclsweep.targets.ttnn_build import TtnnBuild, ttnn_build

SLOW_DISPATCH = "TT_METAL_SLOW_DISPATCH_MODE"
# Under slow dispatch, a ring of these chips stops the simulator, or hangs.
_SIMULATED_UNDER_FAST_DISPATCH = (BLACKHOLE.name,)
# The simulator's deadlines are for a machine of this many chips.
_CHIPS_OF_SIMULATED_DEADLINES = 8


@dataclass(frozen=True)
class Testbed(Settings):
    """All that a worker is told about its run. It must survive pickling."""

    # pytest would take it for a class of tests, by its name.
    __test__ = False

    target: Target
    machine: Machine = T3000
    # The project's folder, from which a worker loads sweepconf.py.
    root: Path | None = None
    # The fingerprint of the ops, which each worker must find unchanged as it loads them.
    ops: str = ""
    ttnn: TtnnBuild = field(default_factory=ttnn_build)

    @property
    def has_fast_dispatch(self) -> bool:
        """Whether ttnn dispatches from the chips. A simulator is quicker without that, so it has it only at need."""
        if self.dispatch:
            return self.dispatch == "fast"
        if os.environ.get(SLOW_DISPATCH):
            return False
        if self.target.is_simulator:
            return bool(self.samples) or self.machine.arch.name in _SIMULATED_UNDER_FAST_DISPATCH
        return self.target.uses_cards

    @property
    def has_trace(self) -> bool:
        """Whether calls can be captured and replayed, and be given a sub-device."""
        return self.has_fast_dispatch or not self.target.uses_ttnn

    def serving(self, wants_fast_dispatch: bool) -> "Testbed":
        """Returns the testbed for the worker of a vector, which may need fast dispatch."""
        is_decided = self.dispatch or self.has_fast_dispatch or os.environ.get(SLOW_DISPATCH)
        if wants_fast_dispatch and self.target.is_simulator and not is_decided:
            return replace(self, dispatch="fast")
        return self

    def allowance_for(self, host_bytes: int) -> float:
        """Returns the seconds that a vector of some size gets on top of its deadline."""
        seconds = host_bytes / self.target.bytes_per_second
        if not self.target.is_simulator:
            return seconds
        # A simulator steps its chips one after another, so on more of them, all that it does takes longer.
        slowdown = max(1, len(self.machine.chips) / _CHIPS_OF_SIMULATED_DEADLINES)
        return (self.target.vector_seconds + seconds) * slowdown - self.target.vector_seconds

    @property
    def setup(self) -> Setup:
        """What decides which marks are in force."""
        return Setup(self.target.name, self.ttnn.version, self.ttnn.commit, self.has_fast_dispatch)

    @property
    def host_memory_bytes(self) -> int:
        """The most that checking one vector may take."""
        if self.host_memory_gib:
            return int(self.host_memory_gib * 2**30)
        return psutil.virtual_memory().total // 4
