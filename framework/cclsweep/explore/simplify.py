"""For each part of a case, the simpler things it could be: simplest first, and itself last."""

from collections.abc import Mapping
from typing import Any

from cclsweep.ccl.fields import DEFAULTS, PARSERS
from cclsweep.ccl.placement import mesh_shape
from cclsweep.ccl.tensors import SHARDED, corners, fitted_shard, grid_text
from cclsweep.space.values import Values

_MESHES = ("1x2", "1x3", "1x4", "2x2", "1x8", "2x4")
_GRIDS = ("0,0-0,0", "0,0-1,0", "0,0-0,1", "0,0-1,1")
_FIT = "fitted"


def simpler_values(values: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Keyed by field, but for the shape: that has its "rank", and a size for each dim, counted from the last."""
    full = {**DEFAULTS, **values}
    shape = full["shape"]
    options: dict[str, list[Any]] = {name: [DEFAULTS[name]] for name in PARSERS if name not in ("op", "shape")}
    options["mesh"] = [mesh for mesh in _MESHES if full["mesh"] is None or _area(mesh) < _area(full["mesh"])]
    options["num_links"] += [1]
    options["iterations"] += [count for count in (2, 4, 8, 16) if count < full["iterations"]]
    options["shard_shape"] = [_FIT] if full["shard_shape"] else []
    options["shard_grid"] = _simpler_grids(full["shard_grid"])
    options["out_shard_grid"] += _simpler_grids(full["out_shard_grid"])
    for name in ("dim", "concat_dim"):
        # Counted from the end, a dim means the same after leading dims are dropped.
        options[name] += [] if full[name] is None else [full[name] % len(shape) - len(shape)]
    found = {name: [*_before(full[name], rungs), full[name]] for name, rungs in options.items()}
    found["rank"] = list(range(2, len(shape) + 1))
    return found | {f"size{back}": _smaller_sizes(shape[back]) for back in range(-len(shape), 0)}


def _before(own: Any, rungs: list[Any]) -> list[Any]:
    distinct = list(dict.fromkeys(rungs))
    return distinct[: distinct.index(own)] if own in distinct else distinct


def _area(mesh: str) -> int:
    rows, columns = mesh_shape(mesh)
    return rows * columns


def _simpler_grids(grid: str | None) -> list[str]:
    if grid is None:
        return []
    x0, y0, x1, y1 = corners(grid)
    wide, high = x1 - x0, y1 - y0
    smaller = [each for each in _GRIDS if corners(each)[2] <= wide and corners(each)[3] <= high]
    return [*smaller, grid_text(0, 0, wide // 2, high // 2), grid_text(0, 0, wide, high)]


def _smaller_sizes(size: int) -> list[int]:
    """Powers of two, and sizes that keep this one's remainder in a tile, since alignment is often the cause."""
    rungs = {*(2**power for power in range(31)), 3, 33, 96, size % 32, 32 + size % 32, size // 2, size // 64 * 32}
    return [*sorted(rung for rung in rungs if 0 < rung < size), size]


def assemble(op: str, chosen: Mapping[str, Any]) -> Values:
    """A case from one rung of each ladder, with what no longer applies left out."""
    values = {"op": op, "shape": tuple(chosen[f"size{back}"] for back in range(-chosen["rank"], 0))}
    values |= {name: value for name, value in chosen.items() if name in PARSERS}
    return refitted(values)


def refitted(case: Mapping[str, Any], *, shard_too: bool = False) -> Values:
    values = {**DEFAULTS, **case}
    if (values["out_memory_layout"] or values["memory_layout"]) not in SHARDED:
        values |= {"out_shard_shape": None, "out_shard_grid": None}
    if values["memory_layout"] not in SHARDED:
        values |= {"shard_shape": None, "shard_grid": None}
    elif values["shard_grid"] and (shard_too or values["shard_shape"] == _FIT):
        placing = (values[name] for name in ("shape", "layout", "memory_layout", "shard_grid", "orientation"))
        values["shard_shape"] = fitted_shard(*placing)
    return {name: value for name, value in values.items() if value != DEFAULTS[name]}
