"""This module chooses which chips a mesh runs on, and over which fabric.

The mock accepts placements that real kernels do not, so these choices follow what worked on the simulator.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import NamedTuple, TypedDict

from cclsweep.machines.arch import L1_SMALL_BYTES
from cclsweep.machines.machine import Machine

Pair = tuple[int, int]


class Placement(NamedTuple):
    """A placement says how a mesh is opened.

    `parent` is opened whole, as fabric requires. `block` is cut from it at `offset`, and reshaped to `mesh`.
    """

    fabric: str
    parent: Pair
    block: Pair
    offset: Pair
    mesh: Pair
    l1_small_size: int = L1_SMALL_BYTES

    @property
    def folded(self) -> bool:
        return self.block != self.mesh

    @property
    def is_2d(self) -> bool:
        """Whether the fabric is a 2D one, with or without a torus."""
        return self.fabric.startswith("2d")


class Site(NamedTuple):
    """A site is a placement, with what its wiring offers."""

    placement: Placement
    links: int
    closes_ring: bool


class RanAs(TypedDict):
    """This is how ttnn really ran a collective, whatever it was asked. None means that it cannot tell."""

    topology: str | None
    num_links: int | None


def mesh_shape(mesh: str) -> Pair:
    rows, columns = mesh.split("x")
    return int(rows), int(columns)


def group_size(mesh: str, cluster_axis: int | str) -> int:
    """Returns how many devices take part in one collective."""
    rows, columns = mesh_shape(mesh)
    return rows * columns if cluster_axis == "none" else (rows, columns)[int(cluster_axis)]


def groups(mesh: str, cluster_axis: int | str) -> list[list[int]]:
    """Returns the devices that work together, numbered row by row."""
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
    """Returns the plainest site that has the ring and the links, or else the closest, which the rules then refuse."""
    ring = topology == "ring" and group_size(mesh, cluster_axis) > 2
    links = 1 if num_links == "auto" else int(num_links)
    if block:
        return _named_site(machine, mesh_shape(mesh), cluster_axis, ring, block)
    sites = _sites(machine, mesh_shape(mesh), cluster_axis, ring)
    return min(sites, key=lambda site: (ring and not site.closes_ring, site.links < links), default=None)


def _as_cut(machine: Machine, placement: Placement, links: int, cluster_axis: int | str, ring: bool) -> Site:
    """Returns the site of a block that is used in its own shape."""
    mesh = placement.mesh
    if 1 not in mesh and cluster_axis == "none":
        return Site(placement._replace(fabric="2d"), links, closes_ring=True)
    axis = int(mesh[1] > 1) if cluster_axis == "none" else int(cluster_axis)
    closes = machine.torus and mesh[axis] == placement.parent[axis]
    return Site(placement._replace(fabric="1d_ring" if ring and closes else "1d"), links, closes)


def _named_site(machine: Machine, mesh: Pair, cluster_axis: int | str, ring: bool, block: str) -> Site | None:
    """Returns the site of a block that the vector names, in the machine as it stands or else turned on its side."""
    size, _, corner = block.partition("@")
    (rows, columns), (top, left) = mesh_shape(size), map(int, corner.split(","))
    for grid in (machine.grid, tuple(zip(*machine.grid, strict=True))):
        chips = [chip for row in grid[top : top + rows] for chip in row[left : left + columns]]
        if len(chips) == rows * columns == mesh[0] * mesh[1]:
            placement = Placement("2d", (len(grid), len(grid[0])), (rows, columns), (top, left), mesh)
            if not placement.folded:
                return _as_cut(machine, placement, machine.links_among(chips), cluster_axis, ring)
            return Site(placement, machine.links_among(chips), 1 in mesh and _has_tour(placement.block))
    return None


def _sites(machine: Machine, mesh: Pair, cluster_axis: int | str, ring: bool) -> Iterator[Site]:
    """Yields each way to place a mesh, plainest first: cut as it is, along a snake through all chips, or folded."""
    size, whole = mesh[0] * mesh[1], len(machine.chips)
    for parent, offset, links in _fits(machine, mesh):
        yield _as_cut(machine, Placement("1d", parent, mesh, offset, mesh), links, cluster_axis, ring)
    if 1 not in mesh or size > whole:
        return
    snake = (1, whole) if mesh[0] == 1 else (whole, 1)
    fabric = "1d_ring" if ring else "1d"
    closes = size == whole and _has_tour(machine.shape)
    yield Site(Placement(fabric, snake, mesh, (0, 0), mesh), machine.links_among(machine.chips), closes)
    if size % 2 == 0 and size >= 4:
        block = (2, size // 2)
        for parent, offset, links in _fits(machine, block):
            yield Site(Placement("2d", parent, block, offset, mesh), links, closes_ring=True)


def _has_tour(shape: Pair) -> bool:
    """Returns whether a path through every chip can end beside its start. In a row, or an odd number, none can."""
    return shape[0] * shape[1] == 2 or (1 not in shape and shape[0] * shape[1] % 2 == 0)


def _fits(machine: Machine, block: Pair) -> Iterator[tuple[Pair, Pair, int]]:
    """Yields the best-linked offset for a block, in the machine as it stands and turned on its side."""
    for grid in (machine.grid, tuple(zip(*machine.grid, strict=True))):
        parent = (len(grid), len(grid[0]))
        links = {
            (top, left): machine.links_among(
                [chip for row in grid[top : top + block[0]] for chip in row[left : left + block[1]]]
            )
            for top, left in product(range(parent[0] - block[0] + 1), range(parent[1] - block[1] + 1))
        }
        if links:
            offset = max(links, key=links.__getitem__)
            yield parent, offset, links[offset]


def placement_for(site: Site | None, mesh: str, fabric: str, l1_small_size: int) -> Placement:
    """Returns the site's placement, on this fabric. A mesh that fits nowhere is left for --force to ask of ttnn."""
    shape = mesh_shape(mesh)
    placement = site.placement if site else Placement(fabric, shape, shape, (0, 0), shape)
    return placement._replace(fabric=fabric, l1_small_size=l1_small_size)
