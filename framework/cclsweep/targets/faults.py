"""The emulator injects these faults, to prove that the checker, the supervisor and the reports see them."""

import os
import signal
import time
from pathlib import Path

from cclsweep.cases.case import Case
from cclsweep.cases.derived import as_stored, field_names, namespace
from cclsweep.errors import SweepError, unknown
from cclsweep.space import where
from cclsweep.space.block import Block

# For example: "zeros if layout=row_major and buffer=l1; slow if dim=3"
FAULTS_VARIABLE = "SWEEP_EMULATOR_FAULTS"
# A path. While a file is there the machine is broken, and a test's reset command can mend it.
BROKEN_VARIABLE = "SWEEP_EMULATOR_BROKEN"
FAULTS = (
    *("swap_chunks", "drop_page", "zeros", "stale", "flip_orientation", "cut_to_bfloat16", "return_input"),
    *("drop_device", "wrong_buffer", "wrong_label", "clobber_input", "race", "small_cache", "wears_out"),
    *("slow", "slow_sync", "error", "oom", "crash", "hang", "break_machine"),
)
# With `small_cache`, the program cache runs out of L1 when it holds this many programs.
SMALL_CACHE = 3
# With `wears_out`, a vector's calls after this many do nothing, and leave the output as it was.
CALLS_BEFORE_WEAR = 10


def ignoring(field: str) -> str:
    """Returns the name of the fault in which the key of the program cache leaves out a field."""
    return f"cache_ignores_{field}"


def declared_faults() -> list[tuple[str, where.Expression | None]]:
    """Returns each fault with its condition. A mistake is an error: a fault never injected proves nothing."""
    found = []
    for clause in filter(str.strip, os.environ.get(FAULTS_VARIABLE, "").split(";")):
        name, _, text = clause.strip().partition(" if ")
        if name not in (known := (*FAULTS, *map(ignoring, field_names()))):
            raise SweepError(f"{FAULTS_VARIABLE}: {unknown('fault', name, known)}")
        condition = where.respelled(where.parse(text), as_stored) if text else None
        for comparison in where.comparisons(condition) if condition else ():
            if comparison.name not in field_names():
                raise SweepError(f"{FAULTS_VARIABLE}: {unknown('field', comparison.name, field_names())}")
        found.append((name, condition))
    return found


def faults_for(case: Case) -> set[str]:
    block = Block.of(case.values, namespace(case.machine))
    return {name for name, condition in declared_faults() if not condition or where.evaluate(condition, block)[0]}


def machine_is_broken() -> bool:
    return bool(os.environ.get(BROKEN_VARIABLE)) and Path(os.environ[BROKEN_VARIABLE]).exists()


def strike(faults: set[str]) -> None:
    """Injects the faults that stop a call instead of spoiling its data."""
    if "break_machine" in faults:
        Path(os.environ[BROKEN_VARIABLE]).touch()
    if "error" in faults:
        raise RuntimeError("injected error")
    if "oom" in faults:
        raise RuntimeError("Out of Memory: Not enough space to allocate 1 B L1 buffer (injected)")
    if "crash" in faults:
        os.kill(os.getpid(), signal.SIGSEGV)
    while "hang" in faults:
        time.sleep(60)
