"""The simpler cases near a given one, which `shrink` tries, and from which `fuzz` takes a case's neighbour.

A case is taken apart into *parts*: each of its fields, the rank of its shape, and each of its sizes. Each part has a
list of *options*, with the simplest first and the case's own value last. A field's are those that its `Field` declares.
One option for each part makes a case again:

    options = options_by_part(case)
    simplest = assemble(case["op"], {part: listed[0] for part, listed in options.items()})
"""

from collections.abc import Mapping
from random import Random

from cclsweep.cases.common_fields import FITTED, REQUIRED
from cclsweep.cases.field import Field
from cclsweep.cases.registry import current
from cclsweep.cases.tensors import SHARDED, TILE, fitted_shard
from cclsweep.errors import SweepError
from cclsweep.space.formula import Value, located
from cclsweep.space.values import Values

Options = dict[str, list[Value]]

# The parts of the shape. With their spaces, these cannot be the name of a field.
_RANK = "the rank"
# Sizes are counted from the end, so that each keeps its name when leading ones are dropped.
_SIZE = "size {}"
_POWERS_OF_TWO = [2**power for power in range(31)]


def options_by_part(case: Mapping[str, Value]) -> Options:
    """Returns each part's options, simplest first and its own value last."""
    registry = current()
    shape = case["shape"]
    rank = len(shape)
    names = {**registry.defaults, **case, "rank": rank}

    options: Options = {}
    for name, field in registry.fields.items():
        if name in REQUIRED:
            continue
        simpler = _simpler_values(field, names) if op_has_field(case["op"], name) else [field.default]
        options[name] = _ending_with(names[name], simpler)
    options[_RANK] = list(range(min(2, rank), rank + 1))
    for dim in range(-rank, 0):
        options[_SIZE.format(dim)] = [*_smaller_sizes(shape[dim]), shape[dim]]
    return options


def op_has_field(op: str, name: str) -> bool:
    """Returns whether a field is one of every op, or this op's own."""
    registry = current()
    return name not in registry.own_fields or name in registry.op(op).own_fields


def _simpler_values(field: Field, names: Mapping[str, Value]) -> list[Value]:
    try:
        declared = field._simpler_than(names[field.name], names)
        return [value if value == FITTED else field.parse(value) for value in declared]
    except Exception as error:
        raise SweepError(f"the simpler values of the field '{field.name}': {located(error)}") from None


def _ending_with(own: Value, simpler: list[Value]) -> list[Value]:
    """Returns the distinct values that come before a part's own, and then that."""
    distinct = list(dict.fromkeys([*simpler, own]))
    return [*distinct[: distinct.index(own)], own]


def _smaller_sizes(size: int) -> list[int]:
    """Returns smaller sizes of each kind, since alignment is often the cause."""
    remainder = size % TILE
    half = size // 2
    not_powers_of_two = [3, TILE + 1, 3 * TILE]
    with_same_remainder = [remainder, TILE + remainder]
    halves = [half, half // TILE * TILE]
    sizes = {*_POWERS_OF_TWO, *not_powers_of_two, *with_same_remainder, *halves}
    return sorted(smaller for smaller in sizes if 0 < smaller < size)


def assemble(op: str, chosen: Mapping[str, Value]) -> Values:
    """Returns the case made of one option for each part, with what no longer applies left out."""
    shape = tuple(chosen[_SIZE.format(dim)] for dim in range(-chosen[_RANK], 0))
    fields = {name: value for name, value in chosen.items() if name in current().fields}
    return refitted({"op": op, "shape": shape, **fields})


def refitted(case: Mapping[str, Value], *, shard_too: bool = False) -> Values:
    """Returns a case whose sharding agrees with its other fields, and with no default spelled out.

    With `shard_too`, its shard shape becomes the smallest with which its grid holds the tensor, unless it is ND.
    """
    defaults = current().defaults
    values = {**defaults, **case}
    if (values["out_memory_layout"] or values["memory_layout"]) not in SHARDED:
        values["out_shard_shape"] = None
        values["out_shard_grid"] = None
    if values["memory_layout"] not in SHARDED:
        values["shard_shape"] = None
        values["shard_grid"] = None
    elif values["memory_layout"] == "nd" and values["shard_shape"] not in (None, FITTED):
        # Any number of these hold any tensor, but they may have no more dims than it.
        values["shard_shape"] = values["shard_shape"][-max(2, len(values["shape"])) :]
    elif values["shard_grid"] and (shard_too or values["shard_shape"] == FITTED):
        described_by = ("shape", "layout", "memory_layout", "shard_grid", "orientation", "tile")
        values["shard_shape"] = fitted_shard(*(values[name] for name in described_by))
    return {name: value for name, value in values.items() if value != defaults[name]}


def neighbour(case: Values, random: Random) -> Values:
    """Returns a case that is simpler in one part, or the same case if there is none."""
    options = options_by_part(case)
    chosen = {part: listed[-1] for part, listed in options.items()}
    changeable = [part for part, listed in options.items() if len(listed) > 1]
    if changeable:
        part = random.choice(changeable)
        chosen[part] = random.choice(options[part][:-1])
    return assemble(case["op"], chosen)
