"""The faults that the emulator can inject, to prove that the checker, the supervisor and the reports see them.

They are declared in an environment variable, so that they reach every worker. Each may have a --where condition:

    SWEEP_EMULATOR_FAULTS="zeros if layout=row_major and buffer=l1; slow if dim=3"

The faults that need only the data in hand are injected by the functions here. Those that depend on earlier calls, or on
the clock, are in `EmulatedMesh`.
"""

import os
import signal
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cclsweep.cases.case import Case
from cclsweep.cases.derived import condition_as_stored, field_names, namespace
from cclsweep.cases.reference import Array
from cclsweep.cases.tensors import TensorSpec
from cclsweep.errors import SweepError, unknown
from cclsweep.machines.machine import T3000
from cclsweep.machines.placement import Placement
from cclsweep.space import where
from cclsweep.space.block import Block
from cclsweep.targets.guards import Guard
from cclsweep.targets.paging import Paging

FAULTS_VARIABLE = "SWEEP_EMULATOR_FAULTS"
# A path. While a file is there the machine is broken, and a test's reset command can mend it.
BROKEN_VARIABLE = "SWEEP_EMULATOR_BROKEN"

# Besides these, `cache_ignores` names one for each field.
FAULTS = (
    "swap_chunks",  # the last device takes the first two sources' inputs for one another
    "drop_page",  # the first page of each output is zeros, on the last device that has an answer
    "zeros",  # every output is zeros
    "stale",  # every call reads the data of the vector's first call
    "flip_orientation",  # shards fill their grid in the other order
    "cut_to_bfloat16",  # elements of four bytes lose the lower two
    "return_input",  # a device receives nothing from the others
    "drop_device",  # no device receives the input of source 1
    "wrong_buffer",  # outputs land in L1 for DRAM, or in DRAM for L1
    "wrong_label",  # outputs are labelled as replicated
    "clobber_input",  # device 0's first input is zeroed
    "overrun",  # the last device writes past the end of each output
    "wrong_memory",  # the last device also writes at each output's address in the other memory
    "leak",  # each call keeps LEAKED_BYTES of every L1 bank for good
    "fills_l1",  # the call runs out of L1 if a guard is there
    "race",  # in a call that follows another with no sync, the last device sends the earlier call's input
    "small_cache",  # the program cache runs out of L1 when it holds SMALL_CACHE programs
    "wears_out",  # after CALLS_BEFORE_WEAR of them, a vector's calls do nothing, and leave the output as it was
    "slow",  # a call takes SLOW_FACTOR times as long
    "slow_sync",  # a sync takes SLOW_SYNC_NS
    "small_trace",  # a trace of more than SMALL_TRACE calls does not fit, and then no other does, as in ttnn
    "unreadable_profiler",  # reading the device profiler raises
    "no_mesh",  # a mesh that has the case's shape and fabric does not open. Only those two may be in its condition
    "error",  # the call raises
    "oom",  # the call runs out of L1
    "crash",  # the worker dies of SIGSEGV
    "hang",  # the sync never returns
    "break_machine",  # the call makes the file that BROKEN_VARIABLE names
)
SMALL_CACHE = 3
SMALL_TRACE = 4
LEAKED_BYTES = 64
CALLS_BEFORE_WEAR = 10
SLOW_FACTOR = 1.1
SLOW_SYNC_NS = 2000


def cache_ignores(field: str) -> str:
    """Returns the name of the fault in which the key of the program cache leaves out a field."""
    return f"cache_ignores_{field}"


class DeclaredFault(NamedTuple):
    name: str
    # With None, it is injected in every case.
    condition: where.Expression | None


def declared_faults() -> list[DeclaredFault]:
    """Returns the faults in the environment. A mistake is an error: a fault that is never injected proves nothing."""
    clauses = os.environ.get(FAULTS_VARIABLE, "").split(";")
    return [_parse_fault(clause.strip()) for clause in clauses if clause.strip()]


def _parse_fault(clause: str) -> DeclaredFault:
    name, _, condition_text = clause.partition(" if ")
    known = [*FAULTS, *map(cache_ignores, field_names())]
    if name not in known:
        raise SweepError(f"{FAULTS_VARIABLE}: {unknown('fault', name, known)}")
    if not condition_text:
        return DeclaredFault(name, None)
    condition = condition_as_stored(where.parse(condition_text))
    for comparison in where.comparisons(condition):
        if comparison.name not in field_names():
            raise SweepError(f"{FAULTS_VARIABLE}: {unknown('field', comparison.name, field_names())}")
    return DeclaredFault(name, condition)


def faults_for(case: Case) -> set[str]:
    """Returns the names of the declared faults whose conditions the case meets."""
    one_row = Block.of(case.values, namespace(case.machine))
    faults = set()
    for name, condition in declared_faults():
        if condition is None or where.evaluate(condition, one_row)[0]:
            faults.add(name)
    return faults


def refuses_mesh(placement: Placement) -> bool:
    """Returns whether `no_mesh` is declared for a placement."""
    values = {"mesh": "x".join(map(str, placement.mesh)), "fabric": placement.fabric}
    for name, condition in declared_faults():
        if name == "no_mesh" and (
            condition is None or where.evaluate(condition, Block.of(values, namespace(T3000)))[0]
        ):
            return True
    return False


def machine_is_broken() -> bool:
    path = os.environ.get(BROKEN_VARIABLE)
    return Path(path).exists() if path else False


def fail_call(faults: set[str]) -> None:
    """Injects the faults that stop a call, or break the machine. It returns if none of them stops it."""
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


def spoil_spec(faults: set[str], spec: TensorSpec) -> TensorSpec:
    """Returns the spec with which an output is really allocated."""
    if "wrong_buffer" not in faults:
        return spec
    other_buffer = "l1" if spec.memory.buffer == "dram" else "dram"
    return spec._replace(memory=spec.memory._replace(buffer=other_buffer))


def spoil_received(faults: set[str], received: list[Array], position: int, is_last_device: bool) -> list[Array]:
    """Returns what the device at a position really receives of the first input, by source."""
    received = list(received)
    if "swap_chunks" in faults and is_last_device:
        received[:2] = [received[1], received[0]]
    for source, values in enumerate(received):
        never_sent = "return_input" in faults and source != position
        dropped = "drop_device" in faults and source == 1
        if never_sent or dropped:
            received[source] = np.zeros_like(values)
    return received


def spoil_guard(faults: set[str], guard: Guard) -> None:
    """Zeroes a guard's first word on the last device, if a call's stray write would land there."""
    is_past_output = guard.where == "just past the room for an output"
    is_mirror = guard.room is not None and guard.room.memory != guard.memory
    if ("overrun" in faults and is_past_output) or ("wrong_memory" in faults and is_mirror):
        guard.tensor[-1, 0, 0] = 0


def spoil_pages(faults: set[str], pages: Array, spec: TensorSpec) -> Array:
    """Returns what a device really writes to an output. It may change `pages` in place."""
    if "zeros" in faults or machine_is_broken():
        pages[:] = 0
    if "cut_to_bfloat16" in faults and pages.itemsize == 4:
        pages.view(np.uint32)[:] &= 0xFFFF0000
    if "flip_orientation" in faults and spec.memory.grid:
        other_order = "row" if spec.memory.orientation == "col" else "col"
        flipped = spec._replace(memory=spec.memory._replace(orientation=other_order))
        return Paging(flipped).write(Paging(spec).read(pages))
    return pages
