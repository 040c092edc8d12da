"""This is the long form of the model-based test of nights: 10,000 injected faults and kills, and no false green."""

import subprocess
import sys
from pathlib import Path

from _measure import finish, goal

MODEL = Path(__file__).parent.parent / "tests/night_model.py"

if __name__ == "__main__":
    done = subprocess.run([sys.executable, MODEL, "--faults", "10000", "--histories", "100", "--seed", "1"])
    goal("histories with a false green or a lost result", bool(done.returncode), at_most=0)
    finish()
