"""Two jobs on the simulator, over one. It needs `sweep setup` and two idle cores, and takes up to ten minutes.

The kernels are compiled beforehand. ttnn's compiler uses every core by itself, so jobs cannot speed that part up.
"""

import sys
import tempfile
from pathlib import Path

from _measure import finish, goal, sweep

from cclsweep.targets.catalog import TTSIM, obstacle

RUN = ("run", "--suite", "sharded", "--sample", "24", "--target", "ttsim")

if problem := obstacle(TTSIM):
    print(f"skipped: {problem}")
    sys.exit()

with tempfile.TemporaryDirectory() as folder:
    root = Path(folder)
    sweep(root, *RUN, "--jobs", "2")
    one = sweep(root, *RUN)
    two = sweep(root, *RUN, "--jobs", "2")
    print(f"one job: {one.seconds:.0f} s; two jobs: {two.seconds:.0f} s")
    goal("two jobs' speed over one's", one.seconds / two.seconds, at_least=1.6)
finish()
