"""What it costs to know the kernels: recording them, learning the map of every shipped suite, and using it."""

import cProfile
import os
import pstats
import tempfile
from pathlib import Path

from _measure import finish, goal, sweep

from cclsweep import Project

MOCK = ("--target", "mock")
# All that a run does for the sake of its kernels.
RECORDING = ("since_last", "note_opening", "_note_device_ops", "_device_ops", "by_call", "to_cell")
ONCE_A_RUN = ("note_inventory", "learn_from")


def share_of_recording(root: Path) -> float:
    """The run is in this process, so that one profile has the worker's part too. Profiling only adds to the share."""
    project = Project(root)
    project.generate("all_gather", suite="sharded", target="mock")
    with cProfile.Profile() as profile:
        project.run("all_gather", suite="sharded", where="mesh=1x4", sample=200, target="mock", in_process=True)
    stats = pstats.Stats(profile).get_stats_profile()
    return sum(stats.func_profiles[name].cumtime for name in RECORDING + ONCE_A_RUN) / stats.total_tt


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "project")
        os.environ["XDG_CACHE_HOME"] = folder
        goal("seconds to learn all the suites", sweep(root, "kernels", *MOCK).seconds, at_most=300)
        again = sweep(root, "kernels", *MOCK).seconds
        goal(
            "`kernels` again, over `generate` with nothing to do", again / sweep(root, "generate").seconds, at_most=1.5
        )
        header = ("--changed", "api/dataflow/dataflow_api.h")
        goal("seconds to plan for a header", sweep(root, "run", *header, *MOCK, "--dry-run").seconds, at_most=5)
        goal("recording's share of a mock run", share_of_recording(root), at_most=0.05)
    finish()
