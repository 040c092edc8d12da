"""Chooses which chips a mesh runs on, and over which fabric.

The mock accepts placements that real kernels do not, so these choices follow what worked on the simulator.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import NamedTuple, TypedDict

from cclsweep.ccl.machines import Machine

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

    @property
    def folded(self) -> bool:
        return self.block != self.mesh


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
    """How many devices take part in one collective."""
    rows, columns = mesh_shape(mesh)
    return rows * columns if cluster_axis == "none" else (rows, columns)[int(cluster_axis)]


def groups(mesh: str, cluster_axis: int | str) -> list[list[int]]:
    """The devices that work together, numbered row by row."""
    rows, columns = mesh_shape(mesh)
    devices = list(range(rows * columns))
    if cluster_axis == 0:
        return [devices[column::columns] for column in range(columns)]
    size = group_size(mesh, cluster_axis)
    return [devices[first : first + size] for first in range(0, len(devices), size)]


@lru_cache(maxsize=4096)
def find_site(machine: Machine, mesh: str, cluster_axis: int | str, topology: str, num_links: int | str) -> Site | None:
    """The plainest site that has the ring and the links; failing that, the closest, which the rules then refuse."""
    ring = topology == "ring" and group_size(mesh, cluster_axis) > 2
    links = 1 if num_links == "auto" else int(num_links)
    sites = _sites(machine, mesh_shape(mesh), cluster_axis, ring)
    return min(sites, key=lambda site: (ring and not site.closes_ring, site.links < links), default=None)


def _sites(machine: Machine, mesh: Pair, cluster_axis: int | str, ring: bool) -> Iterator[Site]:
    """Every way to place a mesh, plainest first: cut as it is, along a snake through all chips, or folded in two."""
    size, whole = mesh[0] * mesh[1], len(machine.chips)
    in_a_line = 1 in mesh
    for parent, offset, links in _fits(machine, mesh):
        if not in_a_line and cluster_axis == "none":
            yield Site(Placement("2d", parent, mesh, offset, mesh), links, closes_ring=True)
            continue
        axis = int(mesh[1] > 1) if cluster_axis == "none" else int(cluster_axis)
        closes = machine.torus and mesh[axis] == parent[axis]
        yield Site(Placement("1d_ring" if ring and closes else "1d", parent, mesh, offset, mesh), links, closes)
    if not in_a_line or size > whole:
        return
    snake = (1, whole) if mesh[0] == 1 else (whole, 1)
    fabric = "1d_ring" if ring else "1d"
    closes = size == whole and _has_tour(machine)
    yield Site(Placement(fabric, snake, mesh, (0, 0), mesh), machine.links_among(machine.chips), closes)
    if size % 2 == 0 and size >= 4:
        block = (2, size // 2)
        for parent, offset, links in _fits(machine, block):
            yield Site(Placement("2d", parent, block, offset, mesh), links, closes_ring=True)


def _has_tour(machine: Machine) -> bool:
    """Whether a path through every chip can end beside its start. In a row, or an odd number of chips, none can."""
    return len(machine.chips) == 2 or (1 not in machine.shape and len(machine.chips) % 2 == 0)


def _fits(machine: Machine, block: Pair) -> Iterator[tuple[Pair, Pair, int]]:
    """The best-linked offset for a block, in the machine as it stands and turned on its side."""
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


def placement_for(site: Site | None, mesh: str, fabric: str) -> Placement:
    """The site's placement, on this fabric. A mesh that fits nowhere is left as it is, for --force to ask of ttnn."""
    shape = mesh_shape(mesh)
    return site.placement._replace(fabric=fabric) if site else Placement(fabric, shape, shape, (0, 0), shape)
