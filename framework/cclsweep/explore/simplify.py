"""This module lists, for each part of a case, the simpler things that it could be."""

from collections.abc import Mapping
from random import Random
from typing import Any

from cclsweep.ccl.common_fields import FITTED, REQUIRED
from cclsweep.ccl.field import Field
from cclsweep.ccl.registry import current
from cclsweep.ccl.tensors import SHARDED, fitted_shard
from cclsweep.errors import SweepError
from cclsweep.space.origins import located
from cclsweep.space.values import Values

# The shape is simplified in parts. These keys cannot be the name of a field.
_RANK, _SIZE = "the rank", "size {}"


def simpler_values(values: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Returns each field's options, simplest first and itself last. The shape has its rank and each size instead."""
    registry, shape = current(), values["shape"]
    full = {**registry.defaults, **values, "rank": len(shape)}
    lacking = set(registry.own_fields) - set(registry.op(values["op"]).own_fields)
    found = {
        name: [*_before(full[name], [field.default] if name in lacking else _options(field, full)), full[name]]
        for name, field in registry.fields.items()
        if name not in REQUIRED
    }
    found[_RANK] = list(range(min(2, len(shape)), len(shape) + 1))
    return found | {_SIZE.format(back): _smaller_sizes(shape[back]) for back in range(-len(shape), 0)}


def neighbour(values: Values, dice: Random) -> Values:
    """Returns a case that differs in one field, or in the rank or one size of its shape."""
    rungs = simpler_values(values)
    changed = dice.choice([name for name, options in rungs.items() if options[1:]] or [_RANK])
    chosen = {name: options[-1] for name, options in rungs.items()}
    return assemble(values["op"], chosen | {changed: dice.choice(rungs[changed][:-1] or rungs[changed])})


def _options(field: Field, full: Mapping[str, Any]) -> list[Any]:
    try:
        return [each if each == FITTED else field.parse(each) for each in field._simpler_than(full[field.name], full)]
    except Exception as error:
        raise SweepError(f"the simpler values of the field '{field.name}': {located(error)}") from None


def _before(own: Any, rungs: list[Any]) -> list[Any]:
    distinct = list(dict.fromkeys(rungs))
    return distinct[: distinct.index(own)] if own in distinct else distinct


def _smaller_sizes(size: int) -> list[int]:
    """Returns powers of two, and sizes with this one's remainder in a tile, since alignment is often the cause."""
    rungs = {*(2**power for power in range(31)), 3, 33, 96, size % 32, 32 + size % 32, size // 2, size // 64 * 32}
    return [*sorted(rung for rung in rungs if 0 < rung < size), size]


def assemble(op: str, chosen: Mapping[str, Any]) -> Values:
    """Returns the case made of one option for each part, with what no longer applies left out."""
    values = {"op": op, "shape": tuple(chosen[_SIZE.format(back)] for back in range(-chosen[_RANK], 0))}
    values |= {name: value for name, value in chosen.items() if name in current().fields}
    return refitted(values)


def refitted(case: Mapping[str, Any], *, shard_too: bool = False) -> Values:
    """Returns a case whose sharding agrees with its other fields, and with no default spelled out."""
    defaults = current().defaults
    values = {**defaults, **case}
    if (values["out_memory_layout"] or values["memory_layout"]) not in SHARDED:
        values |= {"out_shard_shape": None, "out_shard_grid": None}
    if values["memory_layout"] not in SHARDED:
        values |= {"shard_shape": None, "shard_grid": None}
    elif values["shard_grid"] and (shard_too or values["shard_shape"] == FITTED):
        placing = (values[name] for name in ("shape", "layout", "memory_layout", "shard_grid", "orientation"))
        values["shard_shape"] = fitted_shard(*placing)
    return {name: value for name, value in values.items() if value != defaults[name]}
