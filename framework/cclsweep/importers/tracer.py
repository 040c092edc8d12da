"""This module reads the JSON of tt-metal's model tracer, which has a record for each way that an op was called."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TextIO

from cclsweep.cases.op import Op
from cclsweep.cases.tensors import Memory, TensorSpec
from cclsweep.errors import SweepError
from cclsweep.importers.calls import (
    Call,
    Trace,
    arguments_of,
    entry_named,
    is_collective,
    is_unset,
    memory_in,
    memory_of,
    numbers_in,
    parsed,
    shards_in,
    tensor,
)
from cclsweep.importers.spellings import memory_fields
from cclsweep.importers.streams import JsonCursor

_OLD_FORM = "the model tracer's old form, whose arguments are a list by position, with no topology and no mesh"
_OUTPUT = re.compile(r"(optional_|persistent_)?(output|intermediate)_(tensor|buffer)s?")
_OUTPUT_MEMORY = ("memory_config", "memory_config_ag", "memory_config_rs")

Record = dict[str, Any]


def is_traced(start: str) -> bool:
    """Returns whether the start of a file is the tracer's. Its `metadata` may come before its `operations`."""
    marks = r'"operations"\s*:\s*\{\s*(\}|"[^"]*"\s*:\s*\{[^{]*"configurations"\s*:)|"operations_summary"\s*:'
    return bool(re.search(marks, start))


def read_traced(file: TextIO) -> Trace:
    """Returns the collectives in a tracer's file."""
    trace = Trace()
    forms: set[type] = set()
    sources: set[str] = set()
    for name, line, record in _records(JsonCursor(file)):
        arguments = record.get("arguments") if isinstance(record, dict) else record
        forms.add(type(arguments))
        if not (is_collective(name) or (isinstance(arguments, dict) and "num_links" in arguments)):
            continue
        for execution in _executions(record):
            _add(trace, name, arguments, execution, f"line {line}")
            if len(sources) < 2:
                sources.add(str(execution.get("source")))
    if list in forms and dict not in forms:
        raise SweepError(f"it is in {_OLD_FORM}. Trace the model again with a newer tt-metal")
    if len(sources) > 1:
        note = "the file traces several models or tests, whose calls are added together"
        trace.tallies = {replace(call, assumed=(*call.assumed, note)): each for call, each in trace.tallies.items()}
    return trace


def _records(cursor: JsonCursor) -> Iterator[tuple[str, int, Any]]:
    """Yields each configuration, after its op's name and its line."""
    for _ in _key_named(cursor, "operations"):
        for name in cursor.keys():  # noqa: SIM118
            for _ in _key_named(cursor, "configurations"):
                yield from ((name, line, record) for line, record in cursor.items())
    if cursor.peek():
        raise SweepError(f"line {cursor.line}: more follows the end of the trace. Import each trace by itself")


def _key_named(cursor: JsonCursor, wanted: str) -> Iterator[None]:
    for key in cursor.keys():  # noqa: SIM118
        if key == wanted:
            yield
        else:
            cursor.value()


def _executions(record: object) -> list[Record]:
    listed = _part(record, "executions")
    found = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    return found or [record if isinstance(record, dict) else {}]


def _add(trace: Trace, name: str, arguments: object, execution: Record, place: str) -> None:
    machine = execution.get("machine_info")
    machine = machine[0] if isinstance(machine, list) and len(machine) == 1 else machine
    calls = _count(execution.get("count"))
    try:
        call = _call(name, arguments, machine)
    except SweepError as error:
        trace.skipped[trace.reason(name, error, place)] += calls or 1
        return
    tally = trace.tally(call if calls else replace(call, assumed=("a record with no count is one call",)), place)
    tally.calls += calls or 1
    tally.devices = _count(_part(machine, "device_count"))
    trace.arch = trace.arch or str(_part(machine, "board_type") or "")


def _count(value: object) -> int:
    digits = re.fullmatch(r"\s*([0-9]{1,12})(\.0*)?\s*", str(value))
    return int(digits[1]) if digits else 0


def _part(value: object, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _call(name: str, arguments: object, machine: object) -> Call:
    entry = entry_named(name)
    if isinstance(arguments, list) or _part(arguments, "arg0", "Tensor"):
        raise SweepError(f"it is in {_OLD_FORM}")
    named = _by_name(arguments, entry.op) if isinstance(arguments, dict) else {}
    tensors = [(key, each) for key, value in named.items() for each in _tensors_in(value) if key != "bias"]
    inputs = [each for key, each in sorted(tensors, key=lambda pair: _order(pair[0])) if not _OUTPUT.fullmatch(key)]
    outputs = [each for key, each in tensors if _OUTPUT.fullmatch(key) and "output" in key]
    if not inputs:
        raise SweepError("it records no input tensor")
    meshes = (_part(named, "mesh_device", "shape"), _part(inputs[0], "tensor_placement", "mesh_device_shape"))
    sides = next(filter(None, map(numbers_in, (*meshes, _part(machine, "mesh_device_shape")))), None)
    plain = {key: _part(value, "repr") or _part(value, "value") or value for key, value in named.items()}
    return Call(
        *(name, entry, tuple(map(_tensor, inputs)), tuple(map(_tensor, outputs))),
        arguments=arguments_of(plain | {"using_persistent_buffers": bool(outputs) or None}, entry.op),
        out_memory=next((_memory(named[key]) for key in _OUTPUT_MEMORY if not is_unset(named.get(key))), None),
        mesh=parsed("mesh", tuple([1, *sides] if len(sides) == 1 else sides)) if sides else None,
    )


def _order(key: str) -> tuple[int, int]:
    """Returns where an argument comes in its call, since a file's keys may be sorted by name."""
    position = re.fullmatch(r"arg([0-9]{1,3})", key)
    return (0, int(position[1])) if position else (1, not key.startswith("input"))


def _by_name(arguments: Record, op: Op) -> Record:
    """Returns the arguments, with those given by position named by their type. Overloads put them in several orders."""
    dims = ["in_dim", "out_dim"] if "concat_dim" in op.own_fields else ["dim"] * op.uses_dim
    names = {
        "int": [*dims, "cluster_axis"],
        "Topology": ["topology"],
        "MeshDevice": ["mesh_device"],
        "MeshCoordinate": ["sender_coord", "receiver_coord"],
    }
    named = dict(arguments)
    for key in sorted((key for key in arguments if _order(key)[0] == 0), key=_order):
        value = arguments[key]
        kind = str(_part(value, "type") or type(value).__name__).rpartition(".")[2]
        if name := next((name for name in names.get(kind, ()) if name not in named), None):
            named[name] = named.pop(key)
    return named


def _tensors_in(value: Any) -> list[Record]:
    items = value if isinstance(value, list) else [value]
    return [each for each in items if _part(each, "type") == "ttnn.Tensor" or _part(each, "original_shape")]


def _tensor(record: Record) -> TensorSpec:
    shape, dtype = (record.get(f"original_{name}", record.get(name)) for name in ("shape", "dtype"))
    sizes = ",".join(map(str, shape)) if isinstance(shape, list) else shape
    return tensor(sizes, dtype, record.get("layout"), _memory(record.get("memory_config")))


def _memory(config: object) -> Memory:
    if not isinstance(config, dict) or "buffer_type" not in config:
        if memory := memory_in(str(config)):
            return memory
        raise SweepError("it records no memory config")
    spec = config.get("shard_spec")
    parts = dict(memory_fields(config if isinstance(spec, dict) else config | {"shard_spec": None}))
    shards = shards_in(f"shard_spec={spec}") if isinstance(spec, str) else None
    shards = shards or tuple(map(parts.get, ("shard_shape", "shard_grid", "orientation")))
    return memory_of(parts.get("buffer"), parts.get("memory_layout"), *shards)
