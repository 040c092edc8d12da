"""What the ops of a video decoder share: neighbor_pad, neighbor_pad_halo and slice_reshard.

They pass parts of a row-major tensor to the next chip along a line, one *stick* at a time. A stick is one row of the
tensor: its last dim, which holds a pixel's channels. Their kernels are much alike, and so are their faults.
"""

from types import ModuleType

from cclsweep.cases.finding import finding, unsafe_call
from cclsweep.cases.tensors import TensorSpec
from cclsweep.machines.machine import Machine
from cclsweep.ops.shared import bytes_of, payload_bytes, rows_and_columns, shard_width
from cclsweep.space.rules import Rule, invalid

RULES = [
    invalid("the input must have layout=row_major", when=lambda layout: layout != "row_major"),
    invalid("the input must not be sharded", when=lambda memory_layout: memory_layout != "interleaved"),
]
STRATEGIES = {
    "dtype": lambda st: st.sampled_from(["bfloat16", "bfloat16", "float32", "uint32", "uint16"]),
    "layout": lambda st: st.just("row_major"),
    "memory_layout": lambda st: st.just("interleaved"),
    "out_memory_layout": lambda st: st.none(),
}


def channels(st: ModuleType) -> object:
    """Returns a strategy for the last size of a shape."""
    return st.one_of(st.integers(1, 16).map(lambda count: 32 * count), st.integers(1, 300))


def page_bytes(tensor: TensorSpec) -> int:
    """Returns the size of a stick, or of the part of one that lies in a shard."""
    return bytes_of(shard_width(tensor), tensor.dtype)


def aligned_page_bytes(tensor: TensorSpec, machine: Machine) -> int:
    size = page_bytes(tensor)
    return size + -size % machine.arch.alignment(tensor.memory.buffer)


def _overfills_a_packet(source: TensorSpec, machine: Machine, packet_bytes: int | str) -> bool:
    return aligned_page_bytes(source, machine) > payload_bytes(packet_bytes)


def _overfills_a_page(source: TensorSpec, result: TensorSpec, machine: Machine) -> bool:
    return aligned_page_bytes(source, machine) > aligned_page_bytes(result, machine)


def _is_said_replicated(mesh_mapper: int | str, mesh: str, cluster_axis: int | str) -> bool:
    """Returns whether the input's label says that the devices of a group hold the same data."""
    placements = str(mesh_mapper).split(",")
    by_axis = zip((placements[0], placements[-1]), rows_and_columns(mesh), strict=True)
    return any(
        said == "replicate" and size > 1 and cluster_axis in ("none", axis) for axis, (said, size) in enumerate(by_axis)
    )


def packet_quarantine(op: str) -> Rule:
    return unsafe_call(
        f"{op.replace('_', '-')}-overfills-a-packet",
        reason=f"{op} sends each stick as one packet, though it is larger than the fabric's",
        details=(
            f"`{op}`, with a last dim of more bytes than `packet_bytes`. Nothing checks the size, so the kernel "
            "writes past its slot in the router. No harm has been seen: on ttsim, a neighbor_pad of two sticks that "
            "were each 256 bytes too long passed."
        ),
        when=[_overfills_a_packet],
    )


def page_quarantine(op: str) -> Rule:
    return unsafe_call(
        f"{op.replace('_', '-')}-overfills-a-page",
        reason=f"{op} writes the input's whole page to a smaller one of the output, and so over what follows it",
        details=(
            f"`{op}`, into shards that are narrower than a stick, or from DRAM into L1 where that pads a stick less. "
            "On ttsim, neighbor_pad gave wrong data in both ways. slice_reshard's writer is like its own."
        ),
        when=[_overfills_a_page],
    )


def label_finding(op: str, example: str) -> Rule:
    return finding(
        f"{op.replace('_', '-')}-keeps-a-replicated-label",
        reason=f"{op} leaves a replicated input's label on an output that differs by device",
        example=f"{op} {example} layout=row_major mesh_mapper=replicate",
        seen_on="mock",
        matching="wrong tensor_topology: it says replicated, and the devices hold different data",
        when=[_is_said_replicated],
    )
