"""What a call does beside its output: writes to memory that is not its own, and memory that it does not give back.

Neither stops a vector. Each becomes one of the outcome's `side_effects`, which a mark must excuse by itself. So a known
wrong answer hides no stray write, and a known stray write hides no wrong answer.

`Guards` are laid before a vector has any tensor (targets/guards.py says how). Only the first call can show which
intermediates the op makes, so the guards of the outputs are then laid again, with rooms for those too. A guard keeps
what is written to it, so however many calls there are, the guards are read only then, and after the last.
"""

import gc
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cclsweep.cases.case import Case
from cclsweep.cases.reference import Array
from cclsweep.cases.tensors import TensorSpec, bytes_per_bank, round_up
from cclsweep.targets.guards import Guard, Room, in_order, past, staying, stray_write
from cclsweep.targets.mesh import Mesh

LEAK = "memory leak"


def unguarded(memory: str) -> str:
    """Returns the remark on a vector that fitted only without its guards in some memory."""
    return f"it left no room for guards in {memory}"


class Rooms(NamedTuple):
    """The rooms for the tensors that a case declares, for all the calls of its burst."""

    # For those that the runner allocates, and for those that the call does.
    operands: list[Room]
    outputs: list[Room]


def rooms_of(case: Case, l1_banks: int | None = None) -> Rooms:
    """Returns a case's rooms. By default, every core of its machine is a bank."""
    tensors = case.tensors
    input_memories = {spec.memory.buffer for spec in tensors.inputs}

    def room(spec: TensorSpec, tenant: str, is_mirrored: bool = False) -> Room:
        size = round_up(bytes_per_bank(spec, case.machine, l1_banks), case.machine.arch.dram_alignment)
        return Room(size, spec.memory.buffer.upper(), tenant, is_mirrored)

    inputs = [room(spec, "an input") for spec in tensors.inputs]
    buffers = [room(spec, "a buffer") for spec in tensors.buffers]
    # A mirror in L1 takes space from the circular buffers, so only a call that uses both memories has one.
    outputs = [room(spec, "an output", input_memories != {spec.memory.buffer}) for spec in tensors.outputs]
    outputs = [room._replace(is_for_output=True) for room in outputs]
    return Rooms(in_order((inputs + buffers) * case.burst), in_order(outputs * case.burst))


class Guards:
    """The guards of one vector, in some memories. With no memories it does nothing."""

    def __init__(self, case: Case, mesh: Mesh, memories: Sequence[str]) -> None:
        self._mesh = mesh
        self._memories = memories
        self._case = case
        self._rooms = rooms_of(case, mesh.l1_banks()) if memories else Rooms([], [])
        self._guards = mesh.guard(self._rooms.operands + self._rooms.outputs, memories) if memories else []
        # A message for each place that has been written to, so that a mark which excuses one hides no other.
        self.stray_writes: list[str] = []
        self._past_operands: list[str] = []

    def total_bytes(self) -> int:
        """Returns the size of the guards, over all banks and devices."""
        if not self._guards:
            return 0
        banks = {"L1": self._mesh.l1_banks(), "DRAM": self._case.machine.arch.dram_banks}
        return self._case.mesh_size * sum(guard.size * banks[guard.memory] for guard in self._guards)

    def inspect(self) -> None:
        """Reads the guards.

        In the first call an intermediate has no room, and may take another's. So later stray writes replace that
        call's, but for those just past an operand, which has its room throughout.
        """
        if not self._guards:
            return
        by_place: dict[tuple[str, str], list[tuple[Guard, Array]]] = defaultdict(list)
        for guard, found in zip(self._guards, self._mesh.read_guards(self._guards), strict=True):
            by_place[guard.memory, guard.where].append((guard, found))
        messages = []
        for pairs in by_place.values():
            guards, contents = zip(*pairs, strict=True)
            if message := stray_write(guards, contents):
                messages.append(message)
                if any(guards[0].where == past(room) for room in self._rooms.operands):
                    self._past_operands.append(message)
        self.stray_writes = list(dict.fromkeys(self._past_operands + messages)) or self.stray_writes

    def surround_intermediates(self, *, reusing: bool) -> bool:
        """Makes rooms for the intermediates of the first call. Returns whether that has changed what is free in L1.

        With `reusing`, the outputs stay where they are, and each call of the burst may keep its own intermediates.
        """
        intermediates = self._mesh.intermediates() if self._memories else []
        intermediates = [room for room in intermediates if room.memory in self._memories]
        if not intermediates:
            return False
        outputs = [] if reusing else self._rooms.outputs
        rooms = in_order(intermediates * self._case.burst if reusing else intermediates + outputs)
        self.inspect()
        self._guards = staying(self._guards, vacated=outputs)
        if self.stray_writes:
            for guard in self._guards:
                self._mesh.fill_guard(guard)
        self._guards += self._mesh.guard(rooms, self._memories)
        return any(room.memory == "L1" or room.is_mirrored for room in rooms + self._rooms.outputs)


class LeakWatch:
    """Knows how much of a mesh's memory is allocated while it has no tensor and no program."""

    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh
        self._allocated = mesh.allocated()

    def leak(self) -> str:
        """Returns what has not been given back since this was last asked, or "". The cache must be empty."""
        if self._mesh.allocated() == self._allocated:
            return ""
        # An exception's frames may hold tensors in a cycle. Collecting is slow, so it is done only at need.
        gc.collect()
        before = self._allocated
        self._allocated = self._mesh.allocated()
        return leak_between(before, self._allocated)


def leak_between(before: Mapping[str, int], after: Mapping[str, int]) -> str:
    """Returns the message for memory that has been kept, or "". `repro` copies it into its scripts."""
    kept = {memory: after[memory] - before[memory] for memory in after if after[memory] > before[memory]}
    if not kept:
        return ""
    sizes = ", and ".join(f"{size:,} bytes of each {memory} bank" for memory, size in kept.items())
    return f"{LEAK} in {' and '.join(kept)}\nwith the results freed and the programs dropped, {sizes} stay allocated"
