"""These are the values that `fuzz` draws for the common fields, and the simpler ones that `shrink` tries.

Strategies draw from far beyond the declared values, and read one another so that most cases are valid as drawn.
"""

from collections.abc import Callable
from math import prod
from types import ModuleType
from typing import TYPE_CHECKING, TypeAlias

from cclsweep.ccl.cores import CoreSet, Rectangle
from cclsweep.ccl.machines import Machine
from cclsweep.ccl.op import TUNING_NUMBERS, Op
from cclsweep.ccl.placement import find_site, mesh_shape
from cclsweep.ccl.tensors import SHARDED, Shape

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

Strategy: TypeAlias = "SearchStrategy[object]"

_MOST_ELEMENTS = 2**20
_SMALL_MESHES = ("1x2", "1x3", "1x4", "2x2", "1x8", "2x4")
_SMALL_GRIDS = (Rectangle(0, 0, 0, 0), Rectangle(0, 0, 1, 0), Rectangle(0, 0, 0, 1), Rectangle(0, 0, 1, 1))
_TUNING_DRAWS = dict(zip(TUNING_NUMBERS, ((1, 2, 3, 10, 160), (1, 2, 3, 4), (1, 2, 4)), strict=True))


def _among(st: ModuleType, *values: object) -> Strategy:
    drawn: Strategy = st.sampled_from(values)
    return drawn


def rarely(st: ModuleType, usual: object, *others: object) -> Strategy:
    """Returns a strategy that mostly draws the usual value. The others need a mesh of their own, which is costly."""
    return _among(st, *[usual] * (1 + 15 * len(others)), *others)


def if_honoured(st: ModuleType, op: Op, api: str, field: str, unset: object, *others: object) -> Strategy:
    """Returns a strategy that sets a field half of the time, if the call obeys it."""
    return _among(st, *[unset] * len(others), *(others if field in op.honours[api] else ()))


def tuning_numbers(name: str) -> Callable[[ModuleType, Op, str], Strategy]:
    """Returns the strategy of one tuning number."""
    return lambda st, collective, api: if_honoured(st, collective, api, name, "auto", *_TUNING_DRAWS[name])


def sub_devices(st: ModuleType, collective: Op, api: str) -> Strategy:
    return rarely(st, "none", *(["0,0-7,5"] if "sub_device" in collective.honours[api] else []))


def kinds_of_data(st: ModuleType) -> Strategy:
    return _among(st, "exact", "exact", "normal", "extreme")


def topologies(st: ModuleType, collective: Op, api: str) -> Strategy:
    if collective.topology:
        return _among(st, collective.topology)
    # With none, an async call takes a ring, whether or not a cable closes it.
    return _among(st, "line", "ring", *(["auto"] if api == "public" else []))


def meshes(st: ModuleType, machine: Machine) -> Strategy:
    rows, columns = machine.shape
    lines = [f"1x{size}" for size in (2, 3, 4, 6, 8, 32) if size <= rows * columns]
    # A block counts three times, once for each cluster axis that it can have.
    return _among(st, *(lines + (3 * ["2x2", f"{rows}x{columns}"] if rows > 1 else []) or ["1x2"]))


def smaller_meshes(mesh: str | None) -> list[str]:
    return [each for each in _SMALL_MESHES if mesh is None or prod(mesh_shape(each)) < prod(mesh_shape(mesh))]


def blocks(st: ModuleType, machine: Machine, mesh: str) -> Strategy:
    """Returns a strategy that now and then cuts the mesh from the machine's far corner."""
    top, left = (whole - size for whole, size in zip(machine.shape, mesh_shape(mesh), strict=True))
    return rarely(st, None, *([f"{mesh}@{top},{left}"] if min(top, left) >= 0 < top + left else []))


def links(
    st: ModuleType, collective: Op, machine: Machine, mesh: str, cluster_axis: int | str, topology: str, api: str
) -> Strategy:
    site = find_site(machine, mesh, cluster_axis, topology, "auto")
    return _among(st, "auto", *(range(1, site.links + 1) if site and api in collective.honours_links else ()))


def shapes(st: ModuleType) -> Strategy:
    inner = st.one_of(st.integers(1, 12).map(lambda tiles: 32 * tiles), st.integers(1, 300))
    ranks = _among(st, *(2, 3, 4, 4, 4, 5) * 3, 1, 6, 8)
    sizes = st.tuples(ranks, *[st.integers(1, 5)] * 6, inner, inner)
    drawn: Strategy = sizes.map(lambda each: bounded(each[-each[0] :]))
    return drawn


def bounded(shape: Shape) -> Shape:
    """Returns the shape with outer dims cut to 1 until it is small, so that a budget buys many cases."""
    sizes = list(shape)
    for dim in range(len(sizes) - 2):
        if prod(sizes) > _MOST_ELEMENTS:
            sizes[dim] = 1
    return tuple(sizes)


def buffers(st: ModuleType, memory_layout: str, *others: None) -> Strategy:
    return _among(st, "l1") if memory_layout in SHARDED else _among(st, *others, "dram", "l1")


def grids(st: ModuleType, memory_layout: str, machine: Machine) -> Strategy:
    if memory_layout not in SHARDED:
        return _among(st, None)
    xs, ys = (st.tuples(*[st.integers(0, size - 1)] * 2).map(sorted) for size in machine.cores)
    has_gap = _among(st, False, False, memory_layout != "block")
    drawn: Strategy = st.builds(lambda x, y, gap: _cores(Rectangle(x[0], y[0], x[1], y[1]), gap), xs, ys, has_gap)
    return drawn


def _cores(bounds: Rectangle, has_gap: bool) -> str:
    """Returns the cores within some bounds, perhaps as two rectangles with a column between them."""
    if not has_gap or bounds.width < 3:
        return str(bounds)
    gap = bounds.x0 + bounds.width // 2
    return str(CoreSet((bounds._replace(x1=gap - 1), bounds._replace(x0=gap + 1))))


def out_grids(st: ModuleType, memory_layout: str, out_memory_layout: str, machine: Machine) -> Strategy:
    drawn = grids(st, out_memory_layout, machine)
    return _among(st, None) | drawn if out_memory_layout == memory_layout else drawn


def smaller_grids(grid: str | None) -> list[str]:
    if grid is None:
        return []
    bounds = CoreSet.parse(grid).bounds
    x, y = bounds.width - 1, bounds.height - 1
    smaller = [each for each in _SMALL_GRIDS if each.x1 <= x and each.y1 <= y]
    return [str(each) for each in (*smaller, Rectangle(0, 0, x // 2, y // 2), Rectangle(0, 0, x, y))]
