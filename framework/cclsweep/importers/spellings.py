"""This module reads one case from named cells, under our names or tt-metal's, for both `try` and `import`."""

import json
import re
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from cclsweep.cases.common_fields import BOOKKEEPING_HEADINGS, COMPOUND_HEADINGS, REQUIRED
from cclsweep.cases.parsers import whole_number
from cclsweep.cases.registry import current, parse_field, per_registry
from cclsweep.errors import SweepError, unknown
from cclsweep.machines.placement import group_size, mesh_shape
from cclsweep.space.values import Values, show

_parse_device_count = whole_number(1, 4096)
# ttnn writes these enums as numbers in a MemoryConfig's JSON.
_NUMBERED = {
    "buffer": {0: "dram", 1: "l1"},
    "memory_layout": {0: "interleaved", 1: "single_bank", 2: "height", 3: "width", 4: "block"},
    "orientation": {0: "row", 1: "col"},
}


class BadCell(SweepError):
    """One cell cannot be read. Its column is kept apart, so that `import` can put the row before it."""

    def __init__(self, column: str, problem: str) -> None:
        super().__init__(f"{column}: {problem}")
        self.column, self.problem = column, problem


@per_registry
def _names_by_letters() -> dict[str, str]:
    aliases = {name: field.aliases for name, field in current().fields.items()} | COMPOUND_HEADINGS
    aliases |= dict.fromkeys(BOOKKEEPING_HEADINGS, ())
    return {each.replace("_", ""): name for name, others in aliases.items() for each in (name, *others)}


def letters_of(heading: str) -> str:
    """Returns a heading's letters and digits in lower case, which are all that tell it from another."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", heading[:100]).lower())


def field_named(heading: str) -> str | None:
    """Returns our name for a heading, which is matched by its letters alone, or None."""
    return _names_by_letters().get(letters_of(heading))


def unknown_field(heading: str, what: str) -> str:
    return unknown(what, heading, [*current().fields, "num_devices"])


def read_case(cells: Mapping[str, Any], default_op: str | None = None, default_mesh: str | None = None) -> Values:
    """Returns the case. An empty cell takes its default. Every heading must be one that `field_named` knows."""
    values: Values = {}
    for heading, cell in cells.items():
        name = field_named(heading)
        if name is None:
            raise SweepError(unknown_field(heading, "field"))
        try:
            for field, value in () if name in BOOKKEEPING_HEADINGS else _fields(name, _unwrapped(cell)):
                if values.setdefault(field, value) != value:
                    raise SweepError(f"it says {field}={show(value)}, and another says {show(values[field])}")
        except SweepError as error:
            raise BadCell(heading, str(error)) from None
    _settle_op(values, default_op or str(cells.get("sweep_name", "")).rpartition(".")[2])
    if default_mesh and "block" not in values:
        values.setdefault("mesh", default_mesh)
    _settle_mesh(values)
    if values.get("topology") == "auto" and "op" in values and current().op(values["op"]).topology == "line":
        # An op that is always a line has no topology to leave out, so for it `none` is an empty cell.
        said = next(_unwrapped(cell) for heading, cell in cells.items() if field_named(heading) == "topology")
        values = {name: value for name, value in values.items() if name != "topology" or str(said).lower() == "auto"}
    for name in REQUIRED:
        if name not in values:
            example = "an op, or pass --op" if name == "op" else "one, such as shape=1,1,32,64"
            raise BadCell(name, f"it is missing. Give {example}")
    return {name: values[name] for name in current().fields if name in values}


def _unwrapped(cell: Any) -> Any:
    """Returns the data of a ttnn object that tt-metal saved as {type, data}. Either level may be JSON in a string."""
    for _ in range(3):
        if isinstance(cell, str) and re.match(r"\s*\[?\s*\{\s*['\"]", cell):
            try:
                cell = json.loads(cell.replace("'", '"'))
            except (ValueError, RecursionError):
                raise SweepError(f"{cell[:60]!r} is not JSON") from None
        if isinstance(cell, dict) and cell.keys() == {"type", "data"}:
            cell = cell["data"]
    return cell


def _fields(name: str, cell: Any) -> Iterator[tuple[str, Any]]:
    word = "null" if cell is None else cell.strip().lower() if isinstance(cell, str) else cell
    if isinstance(word, str) and word in ("", "none", "null"):
        # Most fields have no value that means none, and then take their default.
        with suppress(SweepError):
            if word and name in current().fields and (value := parse_field(name, word)) != current().defaults[name]:
                yield name, value
    elif name == "num_devices":
        yield name, _parse_device_count(cell)
    elif name in COMPOUND_HEADINGS:
        prefix = name.removesuffix("memory_config")
        for part, value in memory_fields(cell):
            yield (part if part == "orientation" else prefix + part), parse_field(part, value)
    else:
        yield (
            name,
            parse_field(name, _corners(cell) if name in ("shard_grid", "out_shard_grid", "sub_device") else cell),
        )


def memory_fields(cell: Any) -> Iterator[tuple[str, Any]]:
    """Yields the fields that a MemoryConfig's JSON sets, not parsed yet."""
    if not isinstance(cell, dict):
        yield "buffer", cell
        return
    shards = cell.get("shard_spec") or {}
    if not isinstance(shards, dict) or not cell.keys() >= {"buffer_type", "memory_layout"}:
        raise SweepError("a memory config needs a buffer_type, a memory_layout and, if it is sharded, a shard_spec")
    parts = {"buffer": cell["buffer_type"], "memory_layout": cell["memory_layout"], "shard_shape": shards.get("shape")}
    parts |= {"shard_grid": _corners(shards.get("grid")), "orientation": shards.get("orientation")}
    for field, value in parts.items():
        if value is not None:
            yield field, _NUMBERED.get(field, {}).get(value, value) if type(value) is int else value


def _corners(cell: Any) -> Any:
    if not (isinstance(cell, list) and cell and isinstance(cell[0], dict)):
        return cell
    try:
        return "+".join("-".join(f"{each[end]['x']},{each[end]['y']}" for end in ("start", "end")) for each in cell)
    except (KeyError, TypeError):
        raise SweepError("a core range needs a start and an end, each with an x and a y") from None


def _settle_op(values: Values, implied: str) -> None:
    if "op" not in values and implied in current().ops:
        # tt-metal has one all_gather module for both topologies.
        values["op"] = "line_all_gather" if (implied, values.get("topology")) == ("all_gather", "line") else implied


def _settle_mesh(values: Values) -> None:
    devices = values.pop("num_devices", None)
    if devices is None:
        return
    mesh = values.setdefault("mesh", f"1x{devices}")
    rows, columns = mesh_shape(mesh)
    if devices not in (group_size(mesh, values.get("cluster_axis", "none")), rows * columns):
        raise BadCell("num_devices", f"{devices} does not agree with mesh={mesh}. Give only the mesh")
