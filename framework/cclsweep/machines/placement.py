"""Chooses which chips a case's mesh runs on, and over which fabric.

Fabric needs the whole machine open, so a smaller mesh is cut from it. There are three ways, and the plainest comes
first:

1. *Cut*: a block of the mesh's own shape, from the machine as it stands or turned on its side.
2. *Snake*: for one row or column, the machine is opened as a single line through all its chips, and the mesh is the
   start of that line.
3. *Fold*: for one row or column of even length, a block two chips high is reshaped into it. The line then ends beside
   its start, so it can be a ring. It turns corners, which needs the 2D fabric.

`find_site` takes the first of these that has the ring and the links that the case asks for. A case that names its
`block` gets that one.

The mock accepts placements that real kernels do not, so these choices follow what worked on the simulator.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import NamedTuple, TypedDict

from cclsweep.machines.arch import L1_SMALL_BYTES
from cclsweep.machines.layouts import Grid, transposed
from cclsweep.machines.machine import Machine, fabric_axes_wrapped, turned

# Rows and columns, as a size or as a position.
Pair = tuple[int, int]


# The axes that each torus fabric wraps.
TORUS_FABRICS = {"2d_torus_x": {1}, "2d_torus_y": {0}, "2d_torus_xy": {0, 1}}


class Placement(NamedTuple):
    """How a mesh is opened: `parent` is opened whole, and `block` is cut from it at `offset` and reshaped to `mesh`."""

    fabric: str
    parent: Pair
    block: Pair
    offset: Pair
    mesh: Pair
    l1_small_size: int = L1_SMALL_BYTES
    # With 0, ttnn chooses.
    packet_bytes: int = 0
    # How many command queues each chip is opened with.
    queues: int = 1

    @property
    def folded(self) -> bool:
        """Whether the block is reshaped."""
        return self.block != self.mesh

    @property
    def is_2d(self) -> bool:
        """Whether the fabric is a 2D one, with or without a torus."""
        return self.fabric.startswith("2d")


class Site(NamedTuple):
    """A placement, with what its wiring offers."""

    placement: Placement
    # The links that its chips can use.
    links: int
    # Whether a cable joins the two ends of each group.
    closes_ring: bool


class RanAs(TypedDict):
    """How ttnn really ran a collective, whatever it was asked. None means that it cannot tell."""

    topology: str | None
    num_links: int | None


def mesh_shape(mesh: str) -> Pair:
    """Returns the rows and columns of a mesh such as "2x4"."""
    rows, columns = mesh.split("x")
    return int(rows), int(columns)


def group_size(mesh: str, cluster_axis: int | str) -> int:
    """Returns how many devices take part in one collective."""
    shape = mesh_shape(mesh)
    if cluster_axis == "none":
        return shape[0] * shape[1]
    return shape[int(cluster_axis)]


def groups(mesh: str, cluster_axis: int | str) -> list[list[int]]:
    """Returns the devices that work together, numbered row by row.

    >>> groups("2x3", 0), groups("2x3", 1)
    ([[0, 3], [1, 4], [2, 5]], [[0, 1, 2], [3, 4, 5]])
    """
    rows, columns = mesh_shape(mesh)
    devices = list(range(rows * columns))
    if cluster_axis == 0:
        return [devices[column::columns] for column in range(columns)]
    size = group_size(mesh, cluster_axis)
    return [devices[first : first + size] for first in range(0, len(devices), size)]


@lru_cache(maxsize=4096)
def find_site(
    machine: Machine,
    mesh: str,
    cluster_axis: int | str,
    topology: str,
    num_links: int | str,
    block: str | None = None,
) -> Site | None:
    """Returns the plainest site that has the ring and the links, or else the closest, which the rules then refuse.

    It is None if the mesh fits nowhere.
    """
    wants_ring = topology == "ring" and group_size(mesh, cluster_axis) > 2
    if block:
        return _named_site(machine, mesh_shape(mesh), cluster_axis, wants_ring, block)
    links = 1 if num_links == "auto" else int(num_links)

    def shortcomings(site: Site) -> tuple[bool, bool]:
        lacks_ring = wants_ring and not site.closes_ring
        lacks_links = site.links < links
        return lacks_ring, lacks_links

    # Of equals, min takes the first.
    return min(_sites(machine, mesh_shape(mesh), cluster_axis, wants_ring), key=shortcomings, default=None)


def torus_fabrics_of(machine: Machine) -> list[str]:
    """Returns the torus fabrics that a machine has the cables for."""
    wrapped_axes = fabric_axes_wrapped(machine)
    return [fabric for fabric, axes in TORUS_FABRICS.items() if axes <= wrapped_axes]


def placement_for(
    site: Site | None, mesh: str, fabric: str, l1_small_size: int, packet_bytes: int | str, queue: int
) -> Placement:
    """Returns the site's placement, on this fabric. A mesh that fits nowhere is left for --force to ask of ttnn."""
    packet_bytes = 0 if packet_bytes == "auto" else int(packet_bytes)
    if site:
        return site.placement._replace(
            fabric=fabric, l1_small_size=l1_small_size, packet_bytes=packet_bytes, queues=queue + 1
        )
    shape = mesh_shape(mesh)
    return Placement(fabric, shape, shape, (0, 0), shape, l1_small_size, packet_bytes, queue + 1)


class _Block(NamedTuple):
    """A rectangle of a machine's chips."""

    # The machine's shape, as it stands or turned on its side.
    parent: Pair
    shape: Pair
    offset: Pair
    links: int
    # The axes along which it spans the machine, where that wraps round.
    ring_axes: frozenset[int]

    def placement(self, fabric: str, mesh: Pair) -> Placement:
        return Placement(fabric, self.parent, self.shape, self.offset, mesh)


def _sites(machine: Machine, mesh: Pair, cluster_axis: int | str, wants_ring: bool) -> Iterator[Site]:
    """Yields each way to place a mesh, plainest first."""
    for block in _best_blocks(machine, mesh):
        yield _cut_site(block, cluster_axis, wants_ring)

    length = mesh[0] * mesh[1]
    if 1 not in mesh or length > len(machine.chips):
        return
    yield _snake_site(machine, mesh, wants_ring)

    if length % 2 == 0 and length >= 4:
        for block in _best_blocks(machine, (2, length // 2)):
            yield _folded_site(block, mesh)


def _named_site(machine: Machine, mesh: Pair, cluster_axis: int | str, wants_ring: bool, name: str) -> Site | None:
    """Returns the site of a block such as "2x4@2,0", in the machine as it stands or else turned on its side."""
    size, _, corner = name.partition("@")
    shape = mesh_shape(size)
    top, left = map(int, corner.split(","))
    if shape[0] * shape[1] != mesh[0] * mesh[1]:
        return None
    for grid in (machine.grid, transposed(machine.grid)):
        if top + shape[0] <= len(grid) and left + shape[1] <= len(grid[0]):
            block = _block_at(machine, grid, shape, (top, left))
            if shape == mesh:
                return _cut_site(block, cluster_axis, wants_ring)
            return _folded_site(block, mesh)
    return None


def _cut_site(block: _Block, cluster_axis: int | str, wants_ring: bool) -> Site:
    mesh = block.shape
    if cluster_axis != "none":
        axis = int(cluster_axis)
    elif 1 in mesh:
        axis = 1 if mesh[1] > 1 else 0
    else:
        # One group that spans both axes turns corners.
        return Site(block.placement("2d", mesh), block.links, closes_ring=True)
    closes_ring = axis in block.ring_axes
    fabric = "1d_ring" if wants_ring and closes_ring else "1d"
    return Site(block.placement(fabric, mesh), block.links, closes_ring)


def _snake_site(machine: Machine, mesh: Pair, wants_ring: bool) -> Site:
    chips = machine.chips
    snake = (1, len(chips)) if mesh[0] == 1 else (len(chips), 1)
    fabric = "1d_ring" if wants_ring else "1d"
    placement = Placement(fabric, parent=snake, block=mesh, offset=(0, 0), mesh=mesh)
    closes_ring = mesh == snake and _has_round_trip(machine.shape)
    return Site(placement, machine.links_among(chips), closes_ring)


def _folded_site(block: _Block, mesh: Pair) -> Site:
    closes_ring = 1 in mesh and _has_round_trip(block.shape)
    return Site(block.placement("2d", mesh), block.links, closes_ring)


def _has_round_trip(shape: Pair) -> bool:
    """Returns whether a path through every chip can end beside its start. In a row, or an odd number, none can."""
    chips = shape[0] * shape[1]
    if chips == 2:
        return True
    return 1 not in shape and chips % 2 == 0


def _best_blocks(machine: Machine, shape: Pair) -> Iterator[_Block]:
    """Yields the best-linked block of a shape, in the machine as it stands and then turned on its side."""
    for grid in (machine.grid, transposed(machine.grid)):
        tops = range(len(grid) - shape[0] + 1)
        lefts = range(len(grid[0]) - shape[1] + 1)
        blocks = [_block_at(machine, grid, shape, offset) for offset in product(tops, lefts)]
        if blocks:
            yield max(blocks, key=lambda block: block.links)


def _block_at(machine: Machine, grid: Grid, shape: Pair, offset: Pair) -> _Block:
    rows, columns = shape
    top, left = offset
    chips: list[int] = []
    for row in grid[top : top + rows]:
        chips.extend(row[left : left + columns])
    parent = (len(grid), len(grid[0]))
    wrapped_axes = machine.wrapped_axes if grid == machine.grid else turned(machine.wrapped_axes)
    ring_axes = frozenset(axis for axis in wrapped_axes if shape[axis] == parent[axis])
    return _Block(parent, shape, offset, machine.links_among(chips), ring_axes)
