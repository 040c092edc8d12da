"""The fields, rules and helpers that several of the shipped ops use."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

from cclsweep.cases.cores import CoreSet
from cclsweep.cases.field import Field
from cclsweep.cases.tensors import TILE, TensorSpec
from cclsweep.machines.machine import Machine
from cclsweep.machines.placement import Site
from cclsweep.space.formula import Function
from cclsweep.space.rules import invalid

# Of a full tile. One of block floats also has a byte of exponent for every 16 values.
TILE_BYTES = {
    "bfloat4_b": 576,
    "bfloat8_b": 1088,
    "uint8": 1024,
    "uint16": 2048,
    "bfloat16": 2048,
    "float32": 4096,
    "int32": 4096,
    "uint32": 4096,
}

# For an op that has no field `dim`. A vector may still give one, which must not claim another dim than is used.
ALWAYS_THE_LAST_DIM = invalid("it works along the last dim", when=lambda dim, rank: dim not in (-1, rank - 1))
DIM_DIVIDES = invalid(
    "the size of the dim must divide by the number of devices",
    when=lambda shape, dim, num_devices: shape[dim] % num_devices,
)
DEFAULT_RING_CLOSES = invalid(
    "with no topology, the async call takes a ring, and no cable closes one here",
    when=[
        lambda api, topology: api == "async" and topology == "auto",
        lambda site, num_devices: num_devices > 2 and not site.closes_ring,
    ],
)
HAS_AN_AXIS = invalid(
    "it cannot be given a 2D mesh without a cluster_axis",
    when=lambda mesh, cluster_axis: spans_both_axes(mesh, cluster_axis),
)
ON_A_1D_FABRIC = invalid("its kernels cannot be given a 2D fabric", when=lambda fabric: fabric.startswith("2d"))


def position_field(name: str, default: int) -> Field:
    """Returns a field that is a position in the group. It may be counted from the group's end."""
    return Field(
        name,
        help=f"The {name}'s position in its group. It may be counted from the end.",
        default=default,
        choices=range(-4096, 4097),
        strategy=lambda st, num_devices: st.integers(0, num_devices - 1),
        simpler=lambda _: [default],
    )


SENDER = position_field("sender", default=0)


def is_position(position: int, num_devices: int) -> bool:
    return -num_devices <= position < num_devices


def coordinate_of(ttnn: Any, mesh: str, group: Sequence[int], position: int) -> Any:
    """Returns the MeshCoordinate of a position in a group. One past the end is passed on, for ttnn to refuse."""
    device = group[position] if is_position(position, len(group)) else abs(position)
    _, columns = rows_and_columns(mesh)
    return ttnn.MeshCoordinate(device // columns, device % columns)


def cores_beside(grid: str | None) -> list[tuple[int, int]]:
    """Returns the cores that a grid leaves free, of the 7x7 that every chip has however dispatch is set up."""
    return [(x, y) for y in range(7) for x in range(7) if not grid or (x, y) not in CoreSet.parse(grid)]


def payload_bytes(packet_bytes: int | str) -> int:
    """Returns the most that a packet carries."""
    return 4352 if packet_bytes == "auto" else int(packet_bytes)


def bytes_of(elements: int, dtype: str) -> int:
    return elements * TILE_BYTES[dtype] // TILE**2


def links_of(num_links: int | str) -> int:
    """Returns the links of a call that takes one unless it is told."""
    return 1 if num_links == "auto" else int(num_links)


def links_at(site: Site, num_links: int | str) -> int:
    """Returns the links of a call that takes all that there are unless it is told."""
    return site.links if num_links == "auto" else int(num_links)


def rows_and_columns(mesh: str) -> tuple[int, int]:
    rows, columns = mesh.split("x")
    return int(rows), int(columns)


def is_2d(mesh: str) -> bool:
    """Returns whether a mesh is more than one row or one column."""
    return 1 not in rows_and_columns(mesh)


def along_an_axis(options: dict[str, Any], mesh: str) -> dict[str, Any]:
    """Returns the keywords of a call that needs a cluster axis. A row or a column has one, so a case need not say."""
    if is_2d(mesh):
        return options
    return {"cluster_axis": axis_of(mesh, "none")} | options


def on_every_link(ttnn: Any, tensor: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Returns the keywords of a call that takes one link unless it is told, where `auto` means all that there are."""
    if "num_links" in options:
        return options
    return options | {"num_links": ttnn.get_num_links(tensor.device(), options.get("cluster_axis"))}


def shard_width(tensor: TensorSpec) -> int:
    """Returns the columns of a shard, or of the whole tensor if it has none."""
    return (tensor.memory.shard_shape or tensor.shape)[-1]


def is_in_l1_shards(tensor: TensorSpec, sharding: str, layout: str) -> bool:
    """Returns whether a tensor lies so in L1, with no small tiles. Kernels that address cores themselves assume it."""
    memory = tensor.memory
    return (memory.buffer, memory.layout, tensor.layout, tensor.tile) == ("l1", sharding, layout, (TILE, TILE))


def always(value: object) -> Function:
    """Returns the strategy of a field of which an op takes only one value."""
    return lambda st: st.just(value)


def widths_filling(st: ModuleType, shard_grid: str) -> object:
    """Returns a strategy for shapes that are one tile high, and give each core of a grid as many whole tiles."""
    cores = CoreSet.parse(shard_grid).count
    return st.integers(1, 5).map(lambda tiles: (1, 1, TILE, cores * tiles * TILE))


def from_start(dim: int, rank: int) -> int:
    """Returns a dim for a call that takes no negative one. One that is out of range stays so, for ttnn to refuse."""
    return dim + rank if dim < 0 else dim


def runs_as_ring(topology: str, num_devices: int, mesh: str, cluster_axis: int | str) -> bool:
    """Returns whether an async reduction runs as a ring.

    ttnn makes a line of two chips, and of a 2D mesh that has a side of two and is given no cluster axis.
    """
    if topology == "line" or num_devices <= 2:
        return False
    return cluster_axis != "none" or 2 not in rows_and_columns(mesh)


def named_axes(st: ModuleType, mesh: str) -> object:
    """Returns a strategy for the cluster axis of an op that cannot span a 2D mesh."""
    return st.sampled_from([1, 0] if is_2d(mesh) else ["none"])


def single_rows(st: ModuleType, machine: Machine, lengths: Sequence[int]) -> object:
    """Returns a strategy for meshes of one row, of those lengths that the machine has the chips for."""
    return st.sampled_from([f"1x{length}" for length in lengths if length <= len(machine.chips)])


def axis_of(mesh: str, cluster_axis: int | str) -> int:
    """Returns the axis for a call that must be given one. A row or a column has one, so a case need not say."""
    if cluster_axis != "none":
        return int(cluster_axis)
    rows, _ = rows_and_columns(mesh)
    return 1 if rows == 1 else 0


def spans_both_axes(mesh: str, cluster_axis: int | str) -> bool:
    """Returns whether the group is the whole of a 2D mesh."""
    return cluster_axis == "none" and is_2d(mesh)
