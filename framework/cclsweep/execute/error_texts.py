"""These are the texts by which ttnn's errors are told apart. A test holds each to the installed ttnn's libraries.

Each is written as it is in those libraries, with {} where a value goes.
"""

import re
from collections.abc import Iterable

from cclsweep.statuses import Status

# The first status whose text is found decides.
BY_STATUS = {
    # Not "Watcher detected" alone, which also starts the routine notice that a link was retrained.
    Status.WATCHER: (
        "Watcher detected NOC error",
        "Watcher detected stack overflow",
        "Watcher detected tripped assert",
        "Watcher detected that active eth link",
        "Watcher stopped the device",
    ),
    Status.MACHINE_FAULT: (
        "could not fit in the discovered physical topology",
        "Timeout waiting for Ethernet core service",
        "waiting for active ethernet core",
        "Fabric Router Sync: Timeout",
        "the board should be reset",
        "appears hung",
        "unexpected run_mailbox value",
        "SIGBUS signal detected",
        "MMIO per-op timeout",
        "Memory barrier timed out",
        "Firmware startup error",
        "Timed out after waiting {} ms for ARC",
        "Timeout waiting for ARC",
        "Timed out waiting for ETH heartbeat",
        "ETH core heartbeat check failed",
        "Read invalid heartbeat signature",
    ),
    Status.HANG: ("TIMEOUT: device timeout", "potential hang detected", "waiting for physical cores to finish"),
    Status.OOM_L1: (
        "Statically allocated circular buffers in program {} clash with L1 buffers",
        "Statically allocated circular buffers on core range {} grow to",
        "Statically allocated dataflow buffers in program {} clash with L1 buffers",
        "Statically allocated dataflow buffers on core range {} grow to",
    ),
    Status.UNSUPPORTED: ("Using sub device managers is unsupported with slow dispatch",),
}
# The second value of each is the kind of memory.
OUT_OF_MEMORY = (
    "Not enough space to allocate {} B {}",
    "Not enough space after considering dependencies to allocate {} B {}",
)
# No reset can mend these, so each stops the run, with its remedy.
NEEDS_A_PERSON = {
    "requires a Tracy-enabled build": (
        "this ttnn has no profiler. Build it with Tracy, or leave out --device-perf and unset TT_METAL_DEVICE_PROFILER"
    ),
    "sfpi not found at": "the SFPI kernel compiler is missing. Install the version that `sweep doctor` names",
}
# The driver logs this, and waits for ever. The lock's name says whether it is that of a whole card.
WAITING_FOR_LOCK = "Waiting for lock '{}' which is currently held by thread TID: {}, PID: {}"
CARD_LOCK = "CHIP_IN_USE"
# Other releases of ttnn word these faults so.
MACHINE_FAULTS_OF_OTHER_RELEASES = ("ARC startup error", " is hung")


def pattern_of(texts: Iterable[str]) -> re.Pattern[str]:
    """Returns a pattern that finds any of some texts."""
    return re.compile(
        "|".join(".*?".join(map(re.escape, text.strip("{}").split("{}"))) for text in texts), re.IGNORECASE
    )
