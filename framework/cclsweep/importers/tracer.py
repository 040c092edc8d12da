"""Reading the JSON of tt-metal's model tracer, which has a record for each way that an op was called.

    {"operations": {"ttnn.all_gather": {"configurations": [
        {"arguments": {"arg0": {"original_shape": [1, 1, 8, 32], ...}, "dim": 3, ...},
         "executions": [{"source": "demo.py", "machine_info": {...}, "count": 640}]},
        ...

One configuration is in memory at a time. Its keys have changed from release to release, so any of them may be missing
or of another type, and a value is reached through `_lookup`.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TextIO

from cclsweep.cases.op import Op
from cclsweep.cases.tensors import Memory, TensorSpec
from cclsweep.errors import SweepError
from cclsweep.importers.calls import (
    Call,
    Trace,
    arguments_of,
    entry_point_named,
    is_collective,
    is_unset,
    numbers_in,
    parse_recorded,
    parse_tensor,
)
from cclsweep.importers.json_stream import JsonStream
from cclsweep.importers.memory_configs import ShardSpec, memory_in, parse_memory, shard_spec_in
from cclsweep.importers.spellings import memory_fields
from cclsweep.importers.streams import MAX_RECORD_CHARACTERS

Record = dict[str, object]

# A long `metadata` may come before `operations`, and has a summary of them.
_LOOKS_LIKE_TRACER = re.compile(
    r'"operations"\s*:\s*\{\s*(\}|"[^"]*"\s*:\s*\{[^{]*"configurations"\s*:)|"operations_summary"\s*:'
)
_OLD_FORM = "the model tracer's old form, whose arguments are a list by position, with no topology and no mesh"
_POSITIONAL_ARGUMENT = re.compile(r"arg([0-9]{1,3})")
_BUFFER_ARGUMENT = re.compile(r"(optional_|persistent_)?(output|intermediate)_(tensor|buffer)s?")
_OUTPUT_MEMORY_ARGUMENTS = (
    "qkv_memory_config",
    "memory_config",
    "memory_config_ag",
    "memory_config_rs",
    "mm_memory_config",
    "rs_output_mem_config",
)
# Far deeper than any record, and well within Python's limit on recursion.
_MAX_DEPTH = 200


def is_tracer_json(start: str) -> bool:
    return bool(_LOOKS_LIKE_TRACER.search(start))


def read_tracer_json(file: TextIO) -> Trace:
    """Returns the collectives in a tracer's file."""
    trace = Trace()
    argument_types: set[type] = set()
    sources: set[str] = set()
    for name, line, configuration in _configurations(file):
        arguments = configuration.get("arguments") if isinstance(configuration, dict) else configuration
        argument_types.add(type(arguments))
        takes_links = isinstance(arguments, dict) and "num_links" in arguments
        if not takes_links and not is_collective(name):
            continue
        for execution in _executions(configuration):
            _add_execution(trace, name, arguments, execution, f"line {line}")
            if len(sources) < 2:
                sources.add(str(execution.get("source")))

    if list in argument_types and dict not in argument_types:
        raise SweepError(f"it is in {_OLD_FORM}. Trace the model again with a newer tt-metal")
    if len(sources) > 1:
        note = "the file traces several models or tests, whose calls are added together"
        trace.tallies = {_assuming(call, note): tally for call, tally in trace.tallies.items()}
    return trace


def _configurations(file: TextIO) -> Iterator[tuple[str, int, object]]:
    """Yields each configuration, after its op's name and its line."""
    stream = JsonStream(file, _MAX_DEPTH, MAX_RECORD_CHARACTERS)
    for _ in stream.members_named("operations"):
        for name in stream.members():
            for _ in stream.members_named("configurations"):
                for _ in stream.items():
                    yield name, stream.line, stream.value()
    if not stream.at_end():
        raise SweepError(f"line {stream.line}: more follows the end of the trace. Import each trace by itself")


def _executions(configuration: object) -> list[Record]:
    """Returns where and how often a configuration ran. One that lists no executions may say so itself."""
    if not isinstance(configuration, dict):
        return [{}]
    listed = configuration.get("executions")
    if not isinstance(listed, list):
        return [configuration]
    return [execution for execution in listed if isinstance(execution, dict)] or [configuration]


def _add_execution(trace: Trace, name: str, arguments: object, execution: Record, place: str) -> None:
    machine_info = execution.get("machine_info")
    if isinstance(machine_info, list) and len(machine_info) == 1:
        machine_info = machine_info[0]
    calls = _count(execution.get("count"))
    try:
        call = _call(name, arguments, machine_info)
    except SweepError as error:
        trace.skip(name, error, place, calls or 1)
        return
    if not calls:
        call = _assuming(call, "a record with no count is one call")
    tally = trace.tally(call, place)
    tally.calls += calls or 1
    tally.devices = _count(_lookup(machine_info, "device_count"))
    if not trace.arch:
        trace.arch = str(_lookup(machine_info, "board_type") or "")


def _assuming(call: Call, note: str) -> Call:
    return replace(call, assumed=(*call.assumed, note))


def _count(value: object) -> int:
    """Returns a count, which may be written as text or with a point, or 0 if it is none."""
    digits = re.fullmatch(r"\s*([0-9]{1,12})(\.0*)?\s*", str(value))
    return int(digits[1]) if digits else 0


def _lookup(value: object, *keys: str) -> object:
    """Returns what lies under some nested keys, or None."""
    for key in keys:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


# One configuration's arguments


def _call(name: str, arguments: object, machine_info: object) -> Call:
    entry_point = entry_point_named(name)
    if isinstance(arguments, list) or _lookup(arguments, "arg0", "Tensor"):
        raise SweepError(f"it is in {_OLD_FORM}")
    named = _name_positional_arguments(arguments, entry_point.op) if isinstance(arguments, dict) else {}
    inputs = _input_tensors(named)
    # What ttnn calls the output buffer of such an op is its own scratch memory.
    outputs = [] if entry_point.op.needs_persistent else _output_tensors(named)
    if not inputs:
        raise SweepError("it records no input tensor")

    # An enum, or any other ttnn object, is recorded as its type with its repr or its value.
    plain = {key: _lookup(value, "repr") or _lookup(value, "value") or value for key, value in named.items()}
    plain["input_placements"] = _placements(inputs[0])
    plain["using_persistent_buffers"] = True if outputs else None
    return Call(
        name,
        entry_point,
        inputs=tuple(map(_tensor, inputs)),
        outputs=tuple(map(_tensor, outputs)),
        arguments=arguments_of(plain, entry_point.op, stated=_further_keywords(named)),
        out_memory=_output_memory(named),
        mesh=_mesh(named, inputs[0], machine_info),
    )


def _further_keywords(arguments: Record) -> list[str]:
    """Returns the keywords of a call, but for those that are read elsewhere or that change nothing about it."""
    out_memory = next((key for key in _OUTPUT_MEMORY_ARGUMENTS if not is_unset(arguments.get(key))), None)
    keywords = []
    for key, value in arguments.items():
        is_plumbing = re.search("semaphore|mesh_device|^device$", key) or _POSITIONAL_ARGUMENT.fullmatch(key)
        if not (is_plumbing or key == out_memory or _tensors_in(value)):
            keywords.append(key)
    return keywords


def _name_positional_arguments(arguments: Record, op: Op) -> Record:
    """Returns the arguments, with those given by position named by their type. Overloads put them in several orders."""
    if "concat_dim" in op.own_fields:
        dims = ["in_dim", "out_dim"]
    elif "dim" in op.own_fields:
        dims = ["dim"]
    else:
        dims = []
    names_by_type = {
        "int": [*dims, "cluster_axis"],
        "Topology": ["topology"],
        "MeshDevice": ["mesh_device"],
        "MeshCoordinate": ["sender_coord", "receiver_coord"],
    }
    named = dict(arguments)
    for key in sorted(filter(_POSITIONAL_ARGUMENT.fullmatch, arguments), key=_order_in_call):
        value = arguments[key]
        type_name = str(_lookup(value, "type") or type(value).__name__).rpartition(".")[2]
        free_names = [name for name in names_by_type.get(type_name, ()) if name not in named]
        if free_names:
            named[free_names[0]] = named.pop(key)
    return named


def _order_in_call(key: str) -> tuple[int, int]:
    """Returns where an argument comes in its call, since a file's keys may be sorted by name."""
    if position := _POSITIONAL_ARGUMENT.fullmatch(key):
        return 0, int(position[1])
    if key.startswith("input"):
        return 1, 0
    return 2, 0


def _input_tensors(arguments: Record) -> list[Record]:
    tensors = []
    for key in sorted(arguments, key=_order_in_call):
        if key not in ("bias", "bias_tensor") and not _BUFFER_ARGUMENT.fullmatch(key):
            tensors += _tensors_in(arguments[key])
    return tensors


def _output_tensors(arguments: Record) -> list[Record]:
    """Returns the tensors that a call was given to write into. The tracer does not record what it returned."""
    tensors = []
    for key, value in arguments.items():
        if "output" in key and _BUFFER_ARGUMENT.fullmatch(key):
            tensors += _tensors_in(value)
    return tensors


def _tensors_in(value: object) -> list[Record]:
    items: Sequence[object] = value if isinstance(value, list) else [value]
    records = [item for item in items if isinstance(item, dict)]
    return [record for record in records if record.get("type") == "ttnn.Tensor" or record.get("original_shape")]


def _mesh(arguments: Record, first_input: Record, machine_info: object) -> str | None:
    places = (
        _lookup(arguments, "mesh_device", "shape"),
        _lookup(first_input, "tensor_placement", "mesh_device_shape"),
        _lookup(machine_info, "mesh_device_shape"),
    )
    for recorded in places:
        sides = numbers_in(recorded)
        if len(sides) == 1:
            sides.insert(0, 1)
        if sides:
            mesh: str = parse_recorded("mesh", tuple(sides))
            return mesh
    return None


def _placements(tensor: Record) -> object:
    """Returns how a tensor was spread over the mesh, from either of the places that the tracer has put that."""
    return _lookup(tensor, "tensor_placement", "placement") or _lookup(tensor, "mesh_device", "placements")


def _tensor(record: Record) -> TensorSpec:
    shape = record.get("original_shape", record.get("shape"))
    if isinstance(shape, list):
        shape = ",".join(map(str, shape))
    dtype = record.get("original_dtype", record.get("dtype"))
    return parse_tensor(shape, dtype, record.get("layout"), _memory(record.get("memory_config")))


def _output_memory(arguments: Record) -> Memory | None:
    for key in _OUTPUT_MEMORY_ARGUMENTS:
        if not is_unset(arguments.get(key)):
            return _memory(arguments[key])
    return None


def _memory(config: object) -> Memory:
    """Returns a memory config. The whole of it, or only its shard spec, may be recorded as ttnn prints it."""
    if not isinstance(config, dict) or "buffer_type" not in config:
        memory = memory_in(str(config))
        if memory is None:
            raise SweepError("it records no memory config")
        return memory

    spec = config.get("shard_spec")
    shards: ShardSpec | None
    if isinstance(spec, dict):
        fields = memory_fields(config)
        shards = ShardSpec(fields.get("shard_shape"), fields.get("shard_grid"), fields.get("orientation"))
    else:
        fields = memory_fields(config | {"shard_spec": None})
        shards = shard_spec_in(f"shard_spec={spec}") if isinstance(spec, str) else None
    return parse_memory(fields.get("buffer"), fields.get("memory_layout"), shards)
