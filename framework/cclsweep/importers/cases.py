"""Turning one recorded call, on one mesh, into a case.

The op, the input and the op's own fields come first. From those we work out the tensors that our op would take and
make, and hold their shapes against the record: if they differ, the case is not that call, and the call is skipped.
Then come the routing, the memory configs, and what the other tensors show.

Wherever the record says too little, or more than a case can, the assumption is noted for the user.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

from cclsweep.cases.case import Tensors
from cclsweep.cases.common_fields import splits_a_missing_dim
from cclsweep.cases.derived import case_of
from cclsweep.cases.op import TUNING_NUMBERS, Op
from cclsweep.cases.registry import current
from cclsweep.cases.tensors import FULL_TILE, SHARDED, USUAL_MAPPER, Memory, Shape, TensorSpec
from cclsweep.errors import SweepError
from cclsweep.importers.calls import LEFT_OUT, Call, EntryPoint, numbers_in, parse_recorded
from cclsweep.importers.memory_configs import evenly_sharded
from cclsweep.machines.arch import USUAL_PACKET_BYTES
from cclsweep.machines.machine import Machine
from cclsweep.machines.placement import group_size, mesh_shape
from cclsweep.space.values import Values, show

DIM_FIELDS = ("dim", "concat_dim")


class ImportedCase(NamedTuple):
    """A case's fields, with what had to be assumed to make it."""

    values: Values
    assumed: list[str]


def case_of_call(call: Call, mesh: str, machine: Machine) -> ImportedCase:
    """Returns the case of a call on a mesh, or raises SweepError with the reason that it has none."""
    axis = call.cluster_axis()
    reduction = call.argument("reduction") or "sum"
    if not reduction.endswith(("sum", "add")):
        raise SweepError(f"it reduces by {reduction}, and cclsweep only sums")
    group = call.group_size()
    if group and group != group_size(mesh, axis):
        raise SweepError(f"it has groups of {group}, and cluster_axis={axis} of {mesh} has {group_size(mesh, axis)}")

    call = _as_overload_that_takes_its_tensors(call, mesh, machine)
    case, tensors = _start_at_right_rank(call, mesh, machine)
    _add_api_and_links(case, call)
    _add_topology(case, call)
    _add_packet_bytes(case, call)
    _add_queue(case, call)
    _add_mesh_mapper(case, call)
    _add_out_memory(case, call, tensors)
    _add_reuse_buffers(case, call, tensors)
    _add_out_dtype(case, call, tensors)
    _note_what_is_left_out(case, call, case_of(case.values, machine).tensors)
    in_order = {name: case.values[name] for name in current().fields if name in case.values}
    return ImportedCase(in_order, case.assumed)


def _as_overload_that_takes_its_tensors(call: Call, mesh: str, machine: Machine) -> Call:
    """Returns the call under the first api of its ttnn function that has an input or a buffer for each tensor."""
    op, named_api = call.entry_point
    function = op.ttnn_names.get(named_api)
    others = [api for api, name in op.ttnn_names.items() if name == function and api != named_api]
    if not others:
        return call
    for api in (named_api, *others):
        overload = replace(call, entry_point=EntryPoint(op, api))
        _, tensors = _start_at_right_rank(overload, mesh, machine)
        if len(call.inputs) <= len(tensors.inputs) + len(tensors.buffers):
            return overload
    return call


# Shapes


def _start_at_right_rank(call: Call, mesh: str, machine: Machine) -> tuple[ImportedCase, Tensors]:
    """Starts the case. Where the rank is hidden, only the right one gives the recorded output."""
    shape = call.inputs[0].shape
    try:
        return _start_case(call, mesh, shape, machine)
    except SweepError:
        if not call.hides_rank or not call.outputs:
            raise
        while len(shape) > 1 and shape[0] == 1:
            shape = shape[1:]
            try:
                case, tensors = _start_case(call, mesh, shape, machine)
            except SweepError:
                continue
            case.assumed.append("the rank is below 4, as the dim and the output's shape show")
            return case, tensors
        raise


def _start_case(call: Call, mesh: str, shape: Shape, machine: Machine) -> tuple[ImportedCase, Tensors]:
    """Returns a case with the fields that decide its shapes, and its tensors, which agree with the record."""
    values = {
        "op": call.op.name,
        "api": call.entry_point.api,
        "mesh": mesh,
        "cluster_axis": call.cluster_axis(),
        "shape": shape,
        "layout": call.inputs[0].layout,
        "dtype": call.inputs[0].dtype,
    }
    if call.inputs[0].tile != FULL_TILE:
        values["tile"] = call.inputs[0].tile
    case = ImportedCase(values, list(call.assumed))
    # An output may be padded to suit the input's shards.
    memory = _memory_with_shards(case, call.inputs[0], "input")
    _set_memory_fields(case, memory, prefix="")
    if memory.orientation:
        values["orientation"] = memory.orientation
    for name in call.op.own_fields:
        add_field = _OWN_FIELDS.get(name, _add_argument)
        add_field(case, call, name)

    tensors = case_of(case.values, machine).tensors
    if tensors.errors:
        raise SweepError(f"{call.op.name} cannot take the shape {show(shape)}")
    # A record may hold only a buffer that the call was given to work in, which says nothing of what it returned.
    if any(not _same_shape(output, tensors.buffers) for output in call.outputs):
        _check_shapes("output", tensors.outputs, call.outputs)
    _check_shapes("other input", tensors.inputs[1:], call.inputs[1:])
    return case, tensors


def _check_shapes(what: str, ours: Sequence[TensorSpec], recorded: Sequence[TensorSpec]) -> None:
    # A call may be given a buffer for only one of its outputs, so the shorter list is sought in the longer.
    if 0 < len(recorded) < len(ours):
        agree = all(_same_shape(tensor, ours) for tensor in recorded)
    else:
        agree = all(_same_shape(tensor, recorded) for tensor in ours)
    if not agree:
        raise SweepError(f"the file's {what} is {_shapes(recorded) or 'missing'}, and ours would be {_shapes(ours)}")


def _shapes(tensors: Sequence[TensorSpec]) -> str:
    return " and ".join(dict.fromkeys(show(tensor.shape) for tensor in tensors))


def _same_shape(tensor: TensorSpec, others: Sequence[TensorSpec]) -> TensorSpec | None:
    """Returns the last of the others that has the tensor's shape. Buffers of partial results come before the result."""
    for other in reversed(others):
        if _without_leading_ones(other.shape) == _without_leading_ones(tensor.shape):
            return other
    return None


def _without_leading_ones(shape: Shape) -> Shape:
    while len(shape) > 1 and shape[0] == 1:
        shape = shape[1:]
    return shape


# The fields that only some ops have


def _add_argument(case: ImportedCase, call: Call, name: str) -> None:
    value = call.argument(name)
    read_from_tensors = current().fields[name].recorded
    if value is None and read_from_tensors:
        try:
            value = read_from_tensors(call.inputs, call.outputs)
        except LookupError:
            raise SweepError(f"it records no tensor that gives its {name}") from None
    if value is None:
        if name not in call.op.own_options:
            case.assumed.append(f"{name} is not recorded, and takes its default")
    else:
        case.values[name] = parse_recorded(name, value)


def _add_dim(case: ImportedCase, call: Call, name: str) -> None:
    # The default may stand in only where an output's shape can show it to be wrong.
    if call.argument(name) is None and not call.outputs:
        raise SweepError(f"it records no {name}")
    _add_argument(case, call, name)
    dim = case.values.get(name, -1)
    rank = len(case.values["shape"])
    if not -rank <= dim < rank:
        raise SweepError(f"its {name} is {dim}, and the file gives only {rank} of its sizes")


def _add_ends(case: ImportedCase, call: Call, name: str) -> None:
    """Adds the sender and the receiver together, as positions in the group. A record has coordinates in the mesh."""
    if name in case.values:
        return
    mesh = case.values["mesh"]
    rows, columns = mesh_shape(mesh)
    coordinates: dict[str, list[int]] = {}
    for end in ("sender", "receiver"):
        if end in call.op.own_fields:
            coordinate = numbers_in(call.argument(end))
            if len(coordinate) != 2 or coordinate[0] >= rows or coordinate[1] >= columns:
                raise SweepError(f"it records no {end} within a {mesh} mesh")
            coordinates[end] = coordinate

    axis = case.values["cluster_axis"]
    if len(coordinates) == 2 and rows > 1 and columns > 1:
        # On the whole mesh, a vector would make the transfer in every row or column at once.
        axis = _axis_between(coordinates["sender"], coordinates["receiver"])
        case.values["mesh"] = f"{rows}x1" if axis == 0 else f"1x{columns}"
        case.values["cluster_axis"] = "none"
        case.assumed.append("a transfer runs on a mesh of only its own row or column")
    for end, coordinate in coordinates.items():
        row, column = coordinate
        case.values[end] = row * columns + column if axis == "none" else coordinate[axis]


def _axis_between(sender: Sequence[int], receiver: Sequence[int]) -> int:
    axes = [axis for axis in (0, 1) if sender[axis] != receiver[axis]]
    if len(axes) != 1:
        raise SweepError("its ends are not two chips of one row or one column")
    return axes[0]


def _add_out_features(case: ImportedCase, call: Call, name: str) -> None:
    if len(call.inputs) < 2:
        raise SweepError("it records no weight")
    case.values[name] = parse_recorded(name, call.inputs[1].shape[-1])


def _add_weight_dtype(case: ImportedCase, call: Call, name: str) -> None:
    if len(call.inputs) > 1 and call.inputs[1].dtype != case.values["dtype"]:
        case.values[name] = parse_recorded(name, call.inputs[1].dtype)


def _add_if_recorded(case: ImportedCase, call: Call, name: str) -> None:
    """Adds a setting that a call need not have been given."""
    if call.argument(name):
        _add_argument(case, call, name)


def _add_matmul_config(case: ImportedCase, call: Call, name: str) -> None:
    """Adds the sizes of a 2D multicast config, if they say all that it does."""
    config = call.argument(name)
    if not config:
        return
    flags = ["transpose_mcast", "fuse_batch"] if prod(case.values["shape"][:-2]) > 1 else ["transpose_mcast"]
    does_more = re.search(rf"({'|'.join(flags)})\W+(1|true)|fused_activation\W+(?!std::nullopt|none)\w", config)
    memories = [call.out_memory or call.inputs[0].memory, *(output.memory for output in call.outputs)]
    is_sharded = any(memory.layout in SHARDED for memory in memories)
    if "multicastprogramconfig" not in config or does_more or is_sharded:
        case.assumed.append(
            "the matmul's program config is our own, as the file's is no plain, interleaved 2D multicast"
        )
        return
    sizes = re.findall(r"\b(per_core_[mn]|in0_block_w|out_(?:sub)?block_[hw])\W+(\d+)", config)
    case.values[name] = parse_recorded(name, ",".join(map(":".join, sizes)))


def _add_expert_count(case: ImportedCase, call: Call, name: str) -> None:
    """Adds `top_k` from the tokens' picks of experts, or `experts_per_device` from the table of experts by device."""
    if call.argument(name):
        _add_argument(case, call, name)
        return
    if len(call.inputs) < 3:
        raise SweepError("it records no picks of experts, or no table of them")
    tokens = call.inputs[0].shape
    devices = prod(mesh_shape(case.values["mesh"]))
    second, third, *later = call.inputs[1:]
    if later and second.shape == third.shape and second.dtype != third.dtype:
        # The picks come with their scores, and then a table that has a column for each expert.
        number = second.shape[-1] if name == "top_k" else max(1, later[0].shape[-1] // devices)
        case.values[name] = parse_recorded(name, number)
        return
    if third.dtype == "uint32" and name == "experts_per_device":
        # In place of picks, each of the device's own experts has a row that lists its tokens.
        case.values[name] = parse_recorded(name, prod(third.shape[:-1]))
        return

    def likeness_to_table(shape: Shape) -> tuple[bool, bool]:
        has_column_per_device = shape[-1] == devices and prod(shape[:-2]) == 1
        has_row_per_token = shape[-2:-1] == tokens[-2:-1]
        return has_column_per_device, not has_row_per_token

    # They come in either order. A leading one gives even a shape of rank 1 its rows.
    shapes = [(1, *tensor.shape) for tensor in call.inputs[1:3]]
    picks, table = sorted(shapes, key=likeness_to_table)
    number = picks[-1] if name == "top_k" else max(1, table[-2] // devices)
    case.values[name] = parse_recorded(name, number)


# Any other field is read from the argument of its name.
_OWN_FIELDS: dict[str, Callable[[ImportedCase, Call, str], None]] = {
    "dim": _add_dim,
    "concat_dim": _add_dim,
    "sender": _add_ends,
    "receiver": _add_ends,
    "out_features": _add_out_features,
    "weight_dtype": _add_weight_dtype,
    "matmul_config": _add_matmul_config,
    "math_fidelity": _add_if_recorded,
    "packer_l1_acc": _add_if_recorded,
    "experts_per_device": _add_expert_count,
    "top_k": _add_expert_count,
}


# Routing


def _add_api_and_links(case: ImportedCase, call: Call) -> None:
    """Adds the links and the call's options, and the api that obeys most of them: in a tie, the recorded one."""
    op = call.op
    recorded_api = call.argument("api") or call.entry_point.api
    asked: Values = {}
    for name in ("num_links", *TUNING_NUMBERS, "fp32_accumulate"):
        if call.argument(name):
            asked[name] = parse_recorded(name, call.argument(name))

    defaults = current().defaults
    for name in op.own_options:
        if case.values.get(name, defaults[name]) != defaults[name]:
            asked[name] = case.values.pop(name)

    def number_obeyed(api: str) -> int:
        return sum(_obeys(op, api, name) for name in asked)

    stand_ins = [] if recorded_api in op.named_only else op.general_apis
    api = max([recorded_api, *stand_ins], key=number_obeyed)
    case.values["api"] = api
    if api != recorded_api:
        ignored = " and ".join(asked)
        case.assumed.append(f"the {api} call stands in, as the {recorded_api} call of {op.name} ignores {ignored}")
    for name, value in asked.items():
        if _obeys(op, api, name):
            case.values[name] = value
        else:
            case.assumed.append(f"{name} is left out, as {op.name} cannot be given it")


def _obeys(op: Op, api: str, name: str) -> bool:
    if name == "num_links":
        return api in op.honours_links
    return name in op.honours[api]


def _add_topology(case: ImportedCase, call: Call) -> None:
    op, recorded_api = call.entry_point
    if call.argument("topology"):
        case.values["topology"] = parse_recorded("topology", call.argument("topology"))
    elif op.topology != "line":
        # Given none, a call that stands in would take a ring, whether or not a cable closes one.
        topology = "auto" if case.values["api"] == recorded_api else "line"
        case.values["topology"] = topology
        case.assumed.append(f"no topology is recorded, so it is {topology}")

    # One ttnn function may be an op of ours for each topology, as all_gather and line_all_gather are.
    if twin := current().twin_of(op, case.values.get("topology")):
        case.values["op"] = twin.name


def _add_packet_bytes(case: ImportedCase, call: Call) -> None:
    recorded = call.argument("packet_bytes")
    if recorded and (size := parse_recorded("packet_bytes", recorded)) != USUAL_PACKET_BYTES:
        case.values["packet_bytes"] = size


def _add_queue(case: ImportedCase, call: Call) -> None:
    # It is a number, or is printed as QueueId(1).
    numbers = numbers_in(call.argument("queue"))
    if numbers and numbers[0]:
        case.values["queue"] = parse_recorded("queue", numbers[0])


def _add_mesh_mapper(case: ImportedCase, call: Call) -> None:
    if not call.argument("mesh_mapper"):
        return
    try:
        mapper = parse_recorded("mesh_mapper", call.argument("mesh_mapper"))
    except SweepError:
        mapper = None
    # A label outlives a reshape, so it may name a dim that has gone.
    if mapper is None or splits_a_missing_dim(mapper, len(case.values["shape"])):
        case.assumed.append("the input's placements are left out, as no mesh mapper gives them to such a tensor")
    elif mapper != USUAL_MAPPER:
        case.values["mesh_mapper"] = mapper


# Memory, and the tensors after the first


def _add_out_memory(case: ImportedCase, call: Call, tensors: Tensors) -> None:
    memory = tensors.inputs[0].memory
    out_memory = call.out_memory
    described = tensors.outputs[tensors.described]
    result = _recorded_output(call, tensors, tensors.described)
    if result and not out_memory:
        out_memory = result.memory
    out_orientation = None
    # Left unsaid, the output is like the input, with its shards scaled on the same grid.
    if out_memory and out_memory != Memory(memory.buffer, memory.layout):
        out_memory = _memory_with_shards(case, described._replace(memory=out_memory), "output")
        _set_memory_fields(case, out_memory, prefix="out_")
        out_orientation = out_memory.orientation

    orientation = memory.orientation or out_orientation
    if orientation:
        case.values["orientation"] = orientation
    if out_orientation and out_orientation != orientation:
        case.assumed.append("the output's shards take the input's orientation, as a vector has only one")


def _recorded_output(call: Call, tensors: Tensors, number: int) -> TensorSpec | None:
    """Returns the file's tensor for one of our outputs. Where it has just as many, they are in our order."""
    candidates = [call.outputs[number]] if len(call.outputs) == len(tensors.outputs) else []
    return _same_shape(tensors.outputs[number], candidates) or _same_shape(tensors.outputs[number], call.outputs)


def _memory_with_shards(case: ImportedCase, tensor: TensorSpec, which: str) -> Memory:
    if tensor.memory.layout not in SHARDED or tensor.memory.grid:
        return tensor.memory
    case.assumed.append(f"the {which}'s shards are not recorded, so it is split evenly over up to 8x8 cores")
    return evenly_sharded(tensor)


def _set_memory_fields(case: ImportedCase, memory: Memory, prefix: str) -> None:
    case.values[f"{prefix}buffer"] = memory.buffer
    case.values[f"{prefix}memory_layout"] = memory.layout
    if memory.grid:
        case.values[f"{prefix}shard_shape"] = memory.shard_shape
        case.values[f"{prefix}shard_grid"] = memory.grid


def _add_reuse_buffers(case: ImportedCase, call: Call, tensors: Tensors) -> None:
    # If our op has buffers of its own, those are what the recorded call's further inputs are.
    extra_inputs = () if tensors.buffers else call.inputs[len(tensors.inputs) :]
    was_given_output = any(_same_shape(output, extra_inputs) for output in tensors.outputs)
    if was_given_output or call.argument("reuse_buffers") in ("true", "1"):
        case.values["reuse_buffers"] = True
    elif extra_inputs:
        case.assumed.append("a further tensor that it was given is left out, as no field says it")


def _add_out_dtype(case: ImportedCase, call: Call, tensors: Tensors) -> None:
    if not _obeys(call.op, case.values["api"], "out_dtype"):
        return
    result = _same_shape(tensors.outputs[-1], call.outputs)
    result_dtype = result.dtype if result else case.values["dtype"]
    out_dtype = parse_recorded("out_dtype", call.argument("out_dtype") or result_dtype)
    if out_dtype != case.values["dtype"]:
        case.values["out_dtype"] = out_dtype


def _note_what_is_left_out(case: ImportedCase, call: Call, tensors: Tensors) -> None:
    for ours in tensors.inputs[1:]:
        recorded = _same_shape(ours, call.inputs[1 : len(tensors.inputs)])
        if recorded and (recorded.dtype != ours.dtype or recorded.memory != ours.memory):
            case.assumed.append(f"a weight or a table is {ours.dtype} in {ours.memory}, unlike the file's")
            break
    if tensors.buffers and any(buffer.memory.layout in SHARDED for buffer in call.inputs[len(tensors.inputs) :]):
        case.assumed.append("the shards of its buffer are our own, and not the file's")
    fidelity = call.argument("math_fidelity")
    if fidelity not in (None, "hifi4") and "fp32_accumulate" in case.values and "math_fidelity" not in case.values:
        case.assumed.append(f"math_fidelity is hifi4, and not the file's {fidelity}")
    for number, ours in enumerate(tensors.outputs):
        recorded = _recorded_output(call, tensors, number)
        if number != tensors.described and recorded and recorded.memory[:2] != ours.memory[:2]:
            case.assumed.append(f"output {number} is in {ours.memory}, unlike the file's")
    for name, value in call.arguments:
        lacks_field = (name, value) == ("packer_l1_acc", "true") and name not in call.op.own_fields
        if value == LEFT_OUT or lacks_field:
            case.assumed.append(f"{name} is left out, as no field says it")
