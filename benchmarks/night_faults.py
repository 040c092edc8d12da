"""The long form of the model-based test of nights: 10,000 injected faults and kills, and no false green.

It prints how many faults of each kind it injected, and how many verdicts of each kind it checked.
"""

import os
import subprocess
import sys
from pathlib import Path

from _measure import finish, goal

TESTS = Path(__file__).resolve().parent.parent / "tests"

if __name__ == "__main__":
    path = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "night_model", "--faults", "10000", "--shrink"]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": path})
    goal("histories with a false green or a lost result", bool(done.returncode), at_most=0)
    finish()
