"""This module turns one recorded call, on one mesh, into a case, and checks the case's tensors against the record."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from math import prod
from typing import NamedTuple

from cclsweep.cases.case import Tensors
from cclsweep.cases.derived import case_of
from cclsweep.cases.op import TUNING_NUMBERS, Op
from cclsweep.cases.registry import current
from cclsweep.cases.tensors import SHARDED, Memory, Shape, TensorSpec
from cclsweep.errors import SweepError
from cclsweep.importers.calls import LEFT_OUT, Call, evenly_sharded, numbers_in, parsed
from cclsweep.machines.machine import Machine
from cclsweep.machines.placement import group_size, mesh_shape
from cclsweep.space.values import Values, show

DIMS = ("dim", "concat_dim")


class Reading(NamedTuple):
    """A reading is a case, with what had to be assumed to make it."""

    values: Values
    assumed: list[str]


def axis_of(call: Call) -> int | str:
    axis: int | str = parsed("cluster_axis", call.get("cluster_axis") or "none")
    return axis


def group_of(call: Call) -> int | None:
    """Returns how many devices work together, if the call records it."""
    return next(iter(numbers_in(call.get("group"))), None) or None


def read_call(call: Call, mesh: str, machine: Machine) -> Reading:
    """Returns the case of a call on a mesh, or raises SweepError with the reason that it has none."""
    axis, group, reduction = axis_of(call), group_of(call), call.get("reduction") or "sum"
    if not reduction.endswith(("sum", "add")):
        raise SweepError(f"it reduces by {reduction}, and cclsweep only sums")
    if group and group != group_size(mesh, axis):
        raise SweepError(f"it has groups of {group}, and cluster_axis={axis} of {mesh} has {group_size(mesh, axis)}")
    reading, tensors = _of_right_rank(call, mesh, machine)
    _add_routing(reading, call)
    _add_memories(reading, call, tensors)
    _add_other_tensors(reading, call, tensors)
    reading.assumed.extend(f"{name} is left out, as no field says it" for name, _ in call.arguments if name in LEFT_OUT)
    return Reading({name: reading.values[name] for name in current().fields if name in reading.values}, reading.assumed)


def _of_right_rank(call: Call, mesh: str, machine: Machine) -> tuple[Reading, Tensors]:
    """Returns the case's op, mesh and shapes. Where the rank is hidden, only the right one gives the output."""
    shape = call.inputs[0].shape
    try:
        return _shaped(call, mesh, shape, machine)
    except SweepError:
        for dropped in range(1, len(shape) - len(_bare(shape)) + 1) if call.hides_rank and call.outputs else ():
            with suppress(SweepError):
                reading, tensors = _shaped(call, mesh, shape[dropped:], machine)
                reading.assumed.append("the rank is below 4, as the dim and the output's shape show")
                return reading, tensors
        raise


def _shaped(call: Call, mesh: str, shape: Shape, machine: Machine) -> tuple[Reading, Tensors]:
    source, op = call.inputs[0], call.entry.op
    values = {"op": op.name, "mesh": mesh, "cluster_axis": axis_of(call), "shape": shape}
    reading = Reading(values | {"layout": source.layout, "dtype": source.dtype}, list(call.assumed))
    for name in op.own_fields:
        _OWN_FIELDS.get(name, _add_argument)(reading, call, name)
    tensors = case_of(reading.values, machine).tensors
    if tensors.errors:
        raise SweepError(f"{op.name} cannot take the shape {show(shape)}")
    if call.outputs:
        _check_shapes("output", tensors.outputs, call.outputs)
    _check_shapes("other input", tensors.inputs[1:], call.inputs[1:])
    return reading, tensors


def _bare(shape: Shape) -> Shape:
    """Returns a shape without its leading ones."""
    return shape[next((dim for dim, size in enumerate(shape) if size > 1), len(shape) - 1) :]


def _like(ours: TensorSpec, theirs: Iterable[TensorSpec]) -> TensorSpec | None:
    """Returns the last recorded tensor of our one's shape. Buffers of partial results come before the result."""
    return next((each for each in reversed(list(theirs)) if _bare(each.shape) == _bare(ours.shape)), None)


def _check_shapes(what: str, ours: Sequence[TensorSpec], theirs: Sequence[TensorSpec]) -> None:
    # A call may be given a buffer for only one of its outputs, so the shorter list is sought in the longer.
    fewer, more = (theirs, ours) if 0 < len(theirs) < len(ours) else (ours, theirs)
    if not all(_like(each, more) for each in fewer):
        recorded, made = (" and ".join(dict.fromkeys(show(each.shape) for each in side)) for side in (theirs, ours))
        raise SweepError(f"the file's {what} is {recorded or 'missing'}, and ours would be {made}")


def _add_argument(reading: Reading, call: Call, name: str) -> None:
    if call.get(name) is None:
        reading.assumed.append(f"{name} is not recorded, and takes its default")
    else:
        reading.values[name] = parsed(name, call.get(name))


def _add_dim(reading: Reading, call: Call, name: str) -> None:
    if call.get(name) is None and not call.outputs:
        raise SweepError(f"it records no {name}")
    _add_argument(reading, call, name)
    rank = len(reading.values["shape"])
    if not -rank <= reading.values.get(name, -1) < rank:
        raise SweepError(f"its {name} is {reading.values[name]}, and the file gives only {rank} of its sizes")


def _add_end(reading: Reading, call: Call, name: str) -> None:
    """Adds a position in the group, from a coordinate in the mesh."""
    values, sides = reading.values, mesh_shape(reading.values["mesh"])
    if name in values:
        return
    ends = {each: numbers_in(call.get(each)) for each in ("sender", "receiver") if each in call.entry.op.own_fields}
    for each, end in ends.items():
        if len(end) != 2 or end[0] >= sides[0] or end[1] >= sides[1]:
            raise SweepError(f"it records no {each} within a {values['mesh']} mesh")
    if len(ends) > 1 and 1 not in sides:
        moves = [axis for axis in (0, 1) if ends["sender"][axis] != ends["receiver"][axis]]
        if len(moves) != 1:
            raise SweepError("its ends are not two chips of one row or one column")
        # On the whole mesh, a vector would make the transfer in every row or column at once.
        values |= {"mesh": f"1x{sides[1]}" if moves[0] else f"{sides[0]}x1", "cluster_axis": "none"}
        values |= {each: end[moves[0]] for each, end in ends.items()}
        reading.assumed.append("a transfer runs on a mesh of only its own row or column")
    else:
        axis = values["cluster_axis"]
        values |= {each: end[0] * sides[1] + end[1] if axis == "none" else end[axis] for each, end in ends.items()}


def _add_out_features(reading: Reading, call: Call, name: str) -> None:
    if len(call.inputs) < 2:
        raise SweepError("it records no weight")
    reading.values[name] = parsed(name, call.inputs[1].shape[-1])


def _add_experts(reading: Reading, call: Call, name: str) -> None:
    """Adds a count from the tokens' picks, or from the table of experts by device. They come in either order."""
    if len(call.inputs) < 3:
        raise SweepError("it records no picks of experts, or no table of them")
    tokens, devices = call.inputs[0].shape, prod(mesh_shape(reading.values["mesh"]))
    picks, table = sorted(
        ((1, *each.shape) for each in call.inputs[1:3]),
        key=lambda shape: (shape[-1] == devices and prod(shape[:-2]) == 1, shape[-2:-1] != tokens[-2:-1]),
    )
    reading.values[name] = parsed(name, picks[-1] if name == "top_k" else max(1, table[-2] // devices))


_OWN_FIELDS: dict[str, Callable[[Reading, Call, str], None]] = {
    **dict.fromkeys(DIMS, _add_dim),
    **dict.fromkeys(("sender", "receiver"), _add_end),
    **dict.fromkeys(("experts_per_device", "top_k"), _add_experts),
    "out_features": _add_out_features,
}


def _obeys(op: Op, api: str, name: str) -> bool:
    return api in op.honours_links if name == "num_links" else name in op.honours[api]


def _add_routing(reading: Reading, call: Call) -> None:
    """Adds the api, the links, the tuning numbers and the topology."""
    (op, recorded), (values, assumed) = call.entry, reading
    asked = {name: parsed(name, call.get(name)) for name in ("num_links", *TUNING_NUMBERS) if call.get(name)}
    api = max([recorded, *op.calls], key=lambda api: sum(_obeys(op, api, name) for name in asked))
    values["api"] = api
    if api != recorded:
        assumed.append(f"the {api} call stands in, as the {recorded} call of {op.name} ignores {' and '.join(asked)}")
    for name, value in asked.items():
        if _obeys(op, api, name):
            values[name] = value
        else:
            assumed.append(f"{name} is left out, as {op.name} cannot be given it")
    if call.get("topology"):
        values["topology"] = parsed("topology", call.get("topology"))
    elif op.topology != "line":
        # Given none, a call that stands in would take a ring, whether or not a cable closes one.
        values["topology"] = "auto" if api == recorded else "line"
        assumed.append(f"no topology is recorded, so it is {values['topology']}")
    twins = (each for each in current().ops.values() if each.calls == op.calls and each.topology)
    values["op"] = next((each.name for each in twins if each.topology == values.get("topology")), op.name)


def _add_memories(reading: Reading, call: Call, tensors: Tensors) -> None:
    values, result = reading.values, _like(tensors.outputs[0], call.outputs)
    memory = _described(reading, call.inputs[0], "input")
    out_memory = call.out_memory or (result.memory if result else None)
    values |= _fields(memory, "")
    # Left unsaid, the output is like the input, with its shards scaled on the same grid.
    if out_memory and out_memory != Memory(memory.buffer, memory.layout):
        out_memory = _described(reading, tensors.outputs[0]._replace(memory=out_memory), "output")
        values |= _fields(out_memory, "out_")
    orientations = [each.orientation for each in (memory, out_memory) if each and each.orientation]
    if orientations:
        values["orientation"] = orientations[0]
    if len(set(orientations)) > 1:
        reading.assumed.append("the output's shards take the input's orientation, as a vector has only one")


def _described(reading: Reading, spec: TensorSpec, which: str) -> Memory:
    if spec.memory.layout not in SHARDED or spec.memory.grid:
        return spec.memory
    reading.assumed.append(f"the {which}'s shards are not recorded, so it is split evenly over up to 8x8 cores")
    return evenly_sharded(spec)


def _fields(memory: Memory, prefix: str) -> Values:
    named = zip(("buffer", "memory_layout", "shard_shape", "shard_grid"), memory, strict=False)
    return {prefix + name: value for name, value in named if value}


def _add_other_tensors(reading: Reading, call: Call, tensors: Tensors) -> None:
    """Adds what the tensors after the first say, and notes how ours differ from them."""
    values, taken = reading.values, len(tensors.inputs)
    extra = [] if tensors.buffers else call.inputs[taken:]
    if call.get("reuse_buffers") in ("true", "1") or any(_like(each, extra) for each in tensors.outputs):
        values["reuse_buffers"] = True
    elif extra:
        reading.assumed.append("a further tensor that it was given is left out, as no field says it")
    if "out_dtype" in call.entry.op.honours[values["api"]]:
        result = _like(tensors.outputs[-1], call.outputs)
        dtype = parsed("out_dtype", call.get("out_dtype") or (result.dtype if result else values["dtype"]))
        values |= {"out_dtype": dtype} if dtype != values["dtype"] else {}
    for ours in tensors.inputs[1:]:
        theirs = _like(ours, call.inputs[1:taken])
        if theirs and (theirs.dtype, theirs.memory) != (ours.dtype, ours.memory):
            reading.assumed.append(f"a weight or a table is {ours.dtype} in {ours.memory}, unlike the file's")
            break
