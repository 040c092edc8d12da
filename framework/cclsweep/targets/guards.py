"""Where guards go, how ttnn is made to put them there, and how a write to one is told.

A *guard* is a small tensor, on every bank of every device, that no call is given. The allocator takes the same
addresses from all banks, so a page past the end of any tensor lands just above it. But a call allocates its own
outputs, so a guard cannot simply be allocated next to one. Instead the guards are laid first, with a *room* between
each two that is exactly the size of a tensor to come:

    guard | an input | guard | an intermediate | guard | an output | guard | free ...

ttnn gives a tensor the first free block that is large enough, from the bottom of DRAM or from the top of L1. So if the
rooms go from small to large in that direction, each tensor takes one that it fills. A tensor that lands elsewhere is
less well guarded, and nothing worse: a guard is allocated memory, so a write to it is a fault wherever it lies.

The room for an output is *soiled* with words like a guard's. Fresh memory holds zeros, so a kernel that leaves out its
padding of zeros would otherwise pass.

`repro` copies these functions into its scripts, so they may use only numpy, the standard library and one another.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from cclsweep.cases.finding import STRAY_WRITE
from cclsweep.cases.reference import Array

# In each bank. It is the largest tile, so an overrun of one page harms nothing else, such as a semaphore.
GUARD_BYTES = 4096
# For a guard that lies beside no room. Reading guards takes the simulator time.
THIN_GUARD_BYTES = 128
# In each bank. To soil a larger room would take much time and host memory, and such a room is seldom all zeros.
MOST_SOILED_BYTES = 2**16
GUARDED_MEMORIES = ("L1", "DRAM")
INTERMEDIATE = "an intermediate"

# The first address of some memory, and the one after its last.
Block = tuple[int, int]


class Room(NamedTuple):
    """The space that is left between two guards."""

    # In each bank.
    size: int
    memory: str
    # Such as "an input".
    tenant: str
    # Its address is guarded in the other memory too, which is where a kernel writes if it confuses the two.
    is_mirrored: bool = False
    is_for_output: bool = False


class Guard(NamedTuple):
    """One guard. It has no tensor while it is only planned."""

    memory: str
    address: int
    size: int
    # Its place, in words.
    where: str
    # The room that it lies beside. It is None in a memory that has no room.
    room: Room | None
    tensor: Any = None
    # Tensors that fill the gaps ahead of the rooms, where ttnn would otherwise put a tensor first.
    plugs: Any = None


def in_order(rooms: Sequence[Room]) -> list[Room]:
    """Returns rooms from small to large. Tensors of one size may take one another's, so those get one name."""
    named = []
    for room in sorted(rooms):
        tenants = {other.tenant for other in rooms if (other.size, other.memory) == (room.size, room.memory)}
        named.append(room._replace(tenant=" or ".join(sorted(tenants))))
    return named


def plan_guards(rooms: Sequence[Room], free: Mapping[str, Sequence[Block]]) -> list[Guard]:
    """Returns guards round some rooms, in the largest free block of each memory. Those that do not fit are left out."""
    guards = []
    mirrors = []
    for memory, blocks in free.items():
        own = [room for room in rooms if room.memory == memory]
        thickness = GUARD_BYTES if own else THIN_GUARD_BYTES
        address, end = max(blocks, key=lambda block: block[1] - block[0], default=(0, 0))
        if memory == "L1":
            own.reverse()
            address = end - thickness - sum(room.size + thickness for room in own)
        where = f"just before the room for {own[0].tenant}" if own else "where the call has no tensor"
        guards.append(Guard(memory, address, thickness, where, own[0] if own else None))
        for room in own:
            address += thickness
            if room.is_mirrored:
                where = f"at the address that {room.tenant} has in {memory}"
                mirrors.append(Guard("DRAM" if memory == "L1" else "L1", address, THIN_GUARD_BYTES, where, room))
            address += room.size
            guards.append(Guard(memory, address, thickness, past(room), room))

    for mirror in mirrors:
        row = [guard for guard in guards if guard.memory == mirror.memory and guard not in mirrors]
        if row and not row[0].address - mirror.size < mirror.address < row[-1].address + row[-1].size:
            guards.append(mirror)
    return [
        guard
        for guard in guards
        if any(start <= guard.address <= end - guard.size for start, end in free[guard.memory])
    ]


def past(room: Room) -> str:
    return f"just past the room for {room.tenant}"


def staying(guards: Iterable[Guard], vacated: Sequence[Room]) -> list[Guard]:
    """Returns the guards that stay when some rooms are laid again: those right beside the other rooms."""
    beside_a_room = [guard for guard in guards if guard.room and guard.room.memory == guard.memory]
    return [guard for guard in beside_a_room if guard.room not in vacated]


def guard_words(guard: Guard, shape: Sequence[int]) -> Array:
    """Returns what a guard holds, by device, bank and word.

    No two are alike, since a kernel that runs past both its tensors copies one guard onto another. In every float
    format they are small numbers, since they stay in the memory when the guard is freed.
    """
    random = np.random.default_rng([guard.address, len(guard.memory)])
    return random.integers(0x20, 0x40, (*shape[:2], guard.size), np.uint8).view(np.uint32)


def stray_write(guards: Sequence[Guard], contents: Sequence[Array]) -> str:
    """Returns where the first guard that has changed lies, and a line for each kind of place. It is "" if none has."""
    lines: dict[object, str] = {}
    for guard, found in zip(guards, contents, strict=True):
        changed = np.argwhere(found != guard_words(guard, found.shape))
        if not len(changed):
            continue
        device, bank, word = changed[0]
        lines.setdefault("headline", f"{STRAY_WRITE} on device {device}: in {guard.memory}, {guard.where}")
        lines.setdefault(
            (guard.memory, guard.where),
            f"{4 * len(changed):,} bytes of the guard {guard.where} have changed, on {len(set(changed[:, 0]))} of "
            f"{len(found)} devices: first at {guard.address + 4 * word:#x} in {guard.memory} bank {bank}",
        )
    return "\n".join(lines.values())


# The rest call ttnn.


def lay_guards(ttnn: Any, mesh: Any, rooms: Sequence[Room], memories: Sequence[str]) -> list[Guard]:
    """Plans guards, allocates them and fills them.

    ttnn cannot be asked for an address. So all the free memory that it would give first is taken, for a moment.
    """
    free = {memory: free_blocks(ttnn, mesh, memory) for memory in memories}
    planned = plan_guards(rooms, free)
    guards = []
    for memory in memories:
        config = getattr(ttnn, f"{memory}_MEMORY_CONFIG")
        banks = ttnn.get_memory_view(mesh, config.buffer_type).num_banks
        waiting = {guard.address: guard for guard in planned if guard.memory == memory}
        taken: list[Any] = []
        plugs = None
        for start, end in sorted(cut_at_guards(free[memory], waiting.values()), reverse=memory == "L1"):
            if not waiting:
                break
            shape = ttnn.Shape([banks, (end - start) // 4])
            taken.append(ttnn.allocate_tensor_on_device(shape, ttnn.uint32, ttnn.ROW_MAJOR_LAYOUT, mesh, config))
            if start in waiting:
                plugs = taken[:-1] if plugs is None else plugs
                guards.append(waiting.pop(start)._replace(tensor=taken[-1], plugs=plugs))
                fill_guard(ttnn, mesh, guards[-1])
            elif end - start <= MOST_SOILED_BYTES and is_room_for_output(start, end, planned, memory):
                fill_guard(ttnn, mesh, Guard(memory, start, end - start, "", None, taken[-1]))
    return guards


def is_room_for_output(start: int, end: int, guards: Iterable[Guard], memory: str) -> bool:
    rooms = [guard.room for guard in guards if guard.room and (guard.memory, guard.address) == (memory, end)]
    return any(room.is_for_output and (room.memory, room.size) == (memory, end - start) for room in rooms)


def cut_at_guards(blocks: Sequence[Block], guards: Iterable[Guard]) -> list[Block]:
    """Returns free blocks in pieces, so that each guard is one piece."""
    edges = {edge for block in blocks for edge in block}
    edges |= {edge for guard in guards for edge in (guard.address, guard.address + guard.size)}
    return [piece for piece in pairwise(sorted(edges)) if any(start <= piece[0] < end for start, end in blocks)]


def fill_guard(ttnn: Any, mesh: Any, guard: Guard) -> None:
    """Writes a guard's words to every device."""
    words = np.concatenate(guard_words(guard, (mesh.get_num_devices(), guard.tensor.shape[0])))
    on_host = ttnn.Tensor(tensor=words, data_type=ttnn.uint32, mesh_mapper=ttnn.shard_tensor_to_mesh_mapper(mesh, 0))
    ttnn.copy_host_to_device_tensor(on_host, guard.tensor)


def free_blocks(ttnn: Any, mesh: Any, memory: str) -> list[Block]:
    """Returns the free addresses of a memory, which are the same in all its banks."""
    kind = getattr(ttnn.BufferType, memory)
    base = ttnn.get_allocator_base_address(mesh, kind)
    blocks = [block for block in ttnn.get_memory_view(mesh, kind).block_table if block["allocated"] == "no"]
    return [(base + int(block["address"]), base + int(block["address"]) + int(block["size"])) for block in blocks]


def read_guards(ttnn: Any, mesh: Any, guards: Sequence[Guard]) -> list[Array]:
    """Returns what each guard holds now. It waits once for them all, since waiting is most of what a read costs."""
    on_host = [guard.tensor.cpu(blocking=False) for guard in guards]
    ttnn.synchronize_device(mesh)
    return [np.stack([part.to_numpy() for part in ttnn.get_device_tensors(tensor)]) for tensor in on_host]


def intermediates_in(ttnn: Any, graph: Iterable[Mapping[str, Any]]) -> list[Room]:
    """Returns rooms for what a captured call allocated and freed again: of each size, as many as it held at once."""
    alignment = ttnn.get_dram_alignment()  # the allocator has the same for L1
    live: dict[tuple[str, int], Room] = {}
    most: Counter[Room] = Counter()
    for node in graph:
        if node.get("node_type") not in ("buffer_allocate", "buffer_deallocate"):
            continue
        buffer = node["params"]
        place = (buffer["type"], buffer["address"])
        if node["node_type"] == "buffer_allocate":
            size = -(-int(buffer["max_size_per_bank"]) // alignment) * alignment
            live[place] = Room(size, buffer["type"], INTERMEDIATE)
        elif place in live:
            most[live[place]] = max(most[live[place]], list(live.values()).count(live[place]))
            del live[place]
    return list(most.elements())
