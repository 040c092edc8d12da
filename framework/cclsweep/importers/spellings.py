"""Reading one case from named cells, under our names or tt-metal's.

The cells are a row of a table, or the `name=value` arguments of `try` and `tune`. A heading is matched by its letters
and digits alone, so `Input Shape` is `input_shape`. Most headings name one field, whose own parser reads the cell.
The rest are tt-metal's: a memory config sets several fields, `num_devices` gives a mesh, and bookkeeping sets none.
An op may have ttnn's name, which sets its api too.
"""

import json
import re
import unicodedata
from collections.abc import Iterator, Mapping

from cclsweep.cases.common_fields import BOOKKEEPING_HEADINGS, COMPOUND_HEADINGS, REQUIRED
from cclsweep.cases.parsers import whole_number
from cclsweep.cases.registry import current, parse_field, per_registry
from cclsweep.errors import SweepError, unknown
from cclsweep.machines.placement import group_size, mesh_shape
from cclsweep.space.values import Values, show

_parse_device_count = whole_number(1, 4096)
_GRID_FIELDS = ("shard_grid", "out_shard_grid", "sub_device")
_SHAPE_FIELDS = ("shape", "shard_shape", "out_shard_shape")
_THOUSANDS = re.compile(r"(?<!\d)\d{1,3}(,\d{3})+(?!\d)")
# Between two sizes, anything but a comma by itself.
_OTHER_SEPARATOR = re.compile(r"\d,?[\s*;]+\d")
# The start of an object, or of a list of them.
_LOOKS_LIKE_JSON = re.compile(r"\s*\[?\s*\{\s*['\"]")
# ttnn writes these enums as numbers in a MemoryConfig's JSON.
_ENUMS_BY_NUMBER = {
    "buffer": {0: "dram", 1: "l1"},
    "memory_layout": {0: "interleaved", 1: "single_bank", 2: "height", 3: "width", 4: "block", 5: "nd"},
    "orientation": {0: "row", 1: "col"},
}


class BadCell(SweepError):
    """One cell cannot be read. Its column is kept apart, so that `import` can put the row before it."""

    def __init__(self, column: str, problem: str) -> None:
        super().__init__(f"{column}: {problem}")
        self.column = column
        self.problem = problem


def read_case(cells: Mapping[str, object], default_op: str | None = None, default_mesh: str | None = None) -> Values:
    """Returns the case that some cells give. An empty cell takes its default.

    >>> read_case({"Operation": "all_gather", "input_shape": "[32, 64]", "num_devices": "4", "dim": ""})
    {'op': 'all_gather', 'mesh': '1x4', 'shape': (32, 64)}

    Raises BadCell for a cell that is wrong or missing, and SweepError for a heading that `field_named` does not know.
    """
    values: Values = {}
    for heading, cell in cells.items():
        name = field_named(heading)
        if name is None:
            raise SweepError(unknown_field(heading, "field"))
        if name in BOOKKEEPING_HEADINGS:
            continue
        try:
            for field, value in _fields_set_by(name, _unwrap(cell)):
                if values.setdefault(field, value) != value:
                    raise SweepError(f"it says {field}={show(value)}, and another says {show(values[field])}")
        except SweepError as error:
            raise BadCell(heading, str(error)) from None

    # tt-metal's vectors name their op only by their module, such as ccl.generality.all_gather.
    module = str(cells.get("sweep_name", "")).rpartition(".")[2]
    _settle_op(values, default_op or module)
    if default_mesh and "block" not in values:
        values.setdefault("mesh", default_mesh)
    _replace_num_devices(values)
    _drop_blank_topology(values, cells)
    for name in REQUIRED:
        if name not in values:
            example = "an op, or pass --op" if name == "op" else "one, such as shape=1,1,32,64"
            raise BadCell(name, f"it is missing. Give {example}")
    return {name: values[name] for name in current().fields if name in values}


# Headings


def letters_of(heading: str) -> str:
    """Returns a heading's letters and digits in lower case, which are all that tell it from another."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", heading[:100]).lower())


def field_named(heading: str) -> str | None:
    """Returns our name for a heading, or None if it is unknown."""
    return _names_by_letters().get(letters_of(heading))


def unknown_field(heading: str, what: str) -> str:
    """Returns the message for an unknown heading. `what` is the user's word for it: "field" or "column"."""
    return unknown(what, heading, [*current().fields, "num_devices"])


@per_registry
def _names_by_letters() -> dict[str, str]:
    aliases = {name: field.aliases for name, field in current().fields.items()}
    aliases.update(COMPOUND_HEADINGS)
    aliases.update(dict.fromkeys(BOOKKEEPING_HEADINGS, ()))
    names = {}
    for name in aliases:
        for spelling in (name, *aliases[name]):
            names[spelling.replace("_", "")] = name
    return names


# Cells


def _unwrap(cell: object) -> object:
    """Returns the data of a ttnn object that tt-metal saved as {type, data}. Either level may be JSON in a string."""
    for _ in range(3):
        if isinstance(cell, str) and _LOOKS_LIKE_JSON.match(cell):
            cell = _parse_json(cell)
        if isinstance(cell, dict) and cell.keys() == {"type", "data"}:
            cell = cell["data"]
    return cell


def _parse_json(text: str) -> object:
    try:
        # Python prints a dict with single quotes.
        return json.loads(text.replace("'", '"'))
    except (ValueError, RecursionError):
        raise SweepError(f"{text[:60]!r} is not JSON") from None


def _fields_set_by(name: str, cell: object) -> Iterator[tuple[str, object]]:
    """Yields each field that a cell sets, with its parsed value."""
    if cell is None:
        cell = "null"
    word = cell.strip().lower() if isinstance(cell, str) else None
    if word == "":
        return
    if word in ("none", "null"):
        yield from _field_set_to_none(name, word)
    elif name == "op":
        yield name, current().op_names.parse(cell)
    elif name == "num_devices":
        yield name, _parse_device_count(cell)
    elif name in COMPOUND_HEADINGS:
        prefix = name.removesuffix("memory_config")
        for part, value in memory_fields(cell).items():
            # A case has one orientation, for its input and its output.
            field = part if part == "orientation" else prefix + part
            yield field, parse_field(part, value)
    elif name in _GRID_FIELDS:
        yield name, parse_field(name, _grid_text(cell))
    else:
        value = parse_field(name, cell)
        if name in _SHAPE_FIELDS and isinstance(cell, str):
            _check_no_thousands(cell)
        yield name, value


def _check_no_thousands(shape: str) -> None:
    """Refuses a shape such as [32, 7,168], whose sizes are set apart in two ways. In 32,7,168 there is only one."""
    number = _THOUSANDS.search(shape)
    if number and _OTHER_SEPARATOR.search(shape):
        raise SweepError(
            f"{shape[:60]!r} is not clear: {number[0]} may be one size or several. "
            "Write each size with no thousands separator, and set them all apart in the same way"
        )


def _field_set_to_none(name: str, word: str) -> Iterator[tuple[str, object]]:
    """Yields the field if it has a value that means none. Most have not, and then take their default."""
    if name not in current().fields:
        return
    try:
        value = parse_field(name, word)
    except SweepError:
        return
    if value != current().defaults[name]:
        yield name, value


def memory_fields(config: object) -> dict[str, object]:
    """Returns the fields that a MemoryConfig's JSON sets, not parsed yet. Anything but JSON names a buffer."""
    if not isinstance(config, dict):
        return {"buffer": config}
    # ttnn calls ND shards by the name of any other layout that they amount to, and then gives both specs.
    is_nd = bool(config.get("created_with_nd_shard_spec"))
    shards = config.get("nd_shard_spec" if is_nd else "shard_spec") or {}
    if not isinstance(shards, dict) or "buffer_type" not in config or "memory_layout" not in config:
        raise SweepError("a memory config needs a buffer_type, a memory_layout and, if it is sharded, a shard_spec")
    if shards.get("shard_distribution_strategy", 0) != 0:
        raise SweepError("its ND shards are not dealt round robin, and cclsweep deals them in no other way")
    parts = {
        "buffer": config["buffer_type"],
        "memory_layout": "nd" if is_nd else config["memory_layout"],
        "shard_shape": shards.get("shard_shape" if is_nd else "shape"),
        "shard_grid": _grid_text(shards.get("grid")),
        "orientation": shards.get("orientation"),
    }
    for name, enum in _ENUMS_BY_NUMBER.items():
        value = parts[name]
        if type(value) is int and value in enum:
            parts[name] = enum[value]
    return {name: value for name, value in parts.items() if value is not None}


def _grid_text(cell: object) -> object:
    """Returns a CoreRangeSet's JSON as our text for a grid. Any other cell is returned as it is."""
    if not (isinstance(cell, list) and cell and isinstance(cell[0], dict)):
        return cell
    rectangles = []
    try:
        for core_range in cell:
            start = core_range["start"]
            end = core_range["end"]
            rectangles.append(f"{start['x']},{start['y']}-{end['x']},{end['y']}")
    except (KeyError, TypeError):
        raise SweepError("a core range needs a start and an end, each with an x and a y") from None
    return "+".join(rectangles)


# What follows from several cells


def _settle_op(values: Values, default: str) -> None:
    """Puts our op, and any api, in place of the name that was typed."""
    registry = current()
    name = values.get("op", default)
    meaning = registry.op_names.meanings.get(name)
    if meaning is None:
        return
    try:
        if api := meaning.api_beside(name, values.get("api")):
            values["api"] = api
    except SweepError as error:
        raise BadCell("api", str(error)) from None
    op = registry.op(meaning.op)
    # ttnn has one all_gather for both topologies.
    line = registry.twin_of(op, "line") if values.get("topology") == "line" else None
    values["op"] = (line or op).name


def _replace_num_devices(values: Values) -> None:
    """Turns `num_devices` into a mesh of one row, or checks it against the mesh that is given."""
    devices = values.pop("num_devices", None)
    if devices is None:
        return
    mesh = values.setdefault("mesh", f"1x{devices}")
    rows, columns = mesh_shape(mesh)
    in_group = group_size(mesh, values.get("cluster_axis", "none"))
    if devices not in (in_group, rows * columns):
        raise BadCell("num_devices", f"{devices} does not agree with mesh={mesh}. Give only the mesh")


def _drop_blank_topology(values: Values, cells: Mapping[str, object]) -> None:
    """Takes topology `none` as an empty cell for an op that is always a line, which has no topology to leave out.

    For any other op it means `auto`.
    """
    if values.get("topology") != "auto" or "op" not in values or current().op(values["op"]).topology != "line":
        return
    heading = next(heading for heading in cells if field_named(heading) == "topology")
    if str(_unwrap(cells[heading])).lower() != "auto":
        del values["topology"]
