"""What the benchmarks share. Each compares two things in one run, and exits 1 if a goal is missed."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

_missed: list[str] = []


class Usage(NamedTuple):
    seconds: float
    # Of the largest single process.
    peak_mib: float


def measured(*command: object) -> Usage:
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{command} exited with status {process.returncode}")
    return Usage(time.perf_counter() - start, usage.ru_maxrss / 1024)


def sweep(root: Path, *arguments: object) -> Usage:
    """The whole command, start-up included."""
    return measured(Path(sys.executable).with_name("sweep"), "--root", root, *arguments)


def write_module(root: Path, name: str, text: str) -> None:
    (root / "sweeps").mkdir(parents=True, exist_ok=True)
    (root / "sweeps" / f"{name}.py").write_text(f"from cclsweep import *\n{text}")


def goal(what: str, value: float, *, at_least: float = 0, at_most: float = float("inf")) -> None:
    met = at_least <= value <= at_most
    wanted = f"at least {at_least:g}" if at_least else f"at most {at_most:g}"
    print(f"{'ok' if met else 'MISSED':7}{what}: {value:.3g} ({wanted})", flush=True)
    if not met:
        _missed.append(what)


def finish() -> None:
    sys.exit(1 if _missed else 0)
