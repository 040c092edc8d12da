"""This module turns what an op declares into the exact tensors of one case."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from cclsweep.ccl.callback import Callback, Function
from cclsweep.ccl.field import listed
from cclsweep.ccl.op import Declarations
from cclsweep.ccl.operands import Tensor
from cclsweep.ccl.tensors import SHARDED, Memory, TensorSpec, fitted_shard, scaled_shard
from cclsweep.errors import SweepError
from cclsweep.space.origins import located

# These are the inputs, buffers and outputs of an op that declares none.
_UNDECLARED: tuple[tuple[Tensor, ...], ...] = ((Tensor(),), (), (Tensor(),))


class Tensors(NamedTuple):
    """These are what each device holds in one call."""

    inputs: tuple[TensorSpec, ...]
    buffers: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    # For each input, this is the op's own maker of its data, if it has one.
    makers: tuple[Function | None, ...]
    # For each output, this is how it lies across its group, if the op says.
    spreads: tuple[int | str | None, ...]
    # A declaration may raise for a case that is invalid anyway, as when a dim is out of range. Such a case is still
    # marked, and runs if it must be rejected. So the defaults stand in, and the errors are kept by declaration.
    errors: tuple[tuple[str, str], ...] = ()


def tensors_of(declarations: Declarations, names: Mapping[str, Any]) -> Tensors:
    source, out_memory, dtype = names["source"], names["out_memory"], names["out_dtype"]
    errors: list[tuple[str, str]] = []
    found = []
    for callback, default in zip(declarations, _UNDECLARED, strict=True):
        try:
            found.append(_declared(callback, *[names[name] for name in callback.reads]) if callback else default)
        except Exception as error:
            assert callback is not None
            given = ", ".join(f"{name}={value!r:.60}" for name, value in callback.arguments(names).items())
            errors.append((callback.label, f"{callback.label}({given}) failed: {located(error)}"))
            found.append(default)
    inputs, buffers, outputs = found
    return Tensors(
        (source, *_specs(inputs[1:], "dram", source, out_memory)),
        _specs(buffers, "dram", source, out_memory),
        _specs(outputs, "output", source if dtype == source.dtype else source._replace(dtype=dtype), out_memory),
        tuple([each.data for each in inputs]),
        tuple([each.spread for each in outputs]),
        tuple(errors),
    )


# This runs for every distinct tensor of a suite, and most share their shape with many others.
@lru_cache(maxsize=4096, typed=True)
def _declared(callback: Callback, *values: Any) -> tuple[Tensor, ...]:
    tensors = callback(dict(zip(callback.reads, values, strict=True)))
    return _checked(listed(tensors, Tensor, "what it returns"), callback.label)


def _specs(tensors: tuple[Tensor, ...], usual: str, source: TensorSpec, out_memory: Memory) -> tuple[TensorSpec, ...]:
    specs: list[TensorSpec] = []
    for number, tensor in enumerate(tensors):
        repeated = number and tensor is tensors[number - 1]
        specs.append(specs[-1] if repeated else _spec(tensor, usual, source, out_memory))
    return tuple(specs)


def _checked(tensors: tuple[Tensor, ...], kind: str) -> tuple[Tensor, ...]:
    if not tensors and kind != "buffers":
        raise SweepError("it must return at least one Tensor")
    if kind == "inputs" and tensors[0] != Tensor(data=tensors[0].data):
        # Otherwise a field such as dtype would be recorded, and not be what ran.
        raise SweepError("the first input is the one that the fields describe, so it can be given only its data")
    if kind != "inputs" and any(each.data for each in tensors):
        raise SweepError("only an input has data")
    if kind != "outputs" and any(each.spread is not None for each in tensors):
        raise SweepError("only an output has a spread")
    return tensors


def _spec(tensor: Tensor, usual_memory: str, source: TensorSpec, out_memory: Memory) -> TensorSpec:
    shape, layout = tuple(tensor.shape or source.shape), tensor.layout or source.layout
    place, before = tensor.memory or usual_memory, source.memory
    if place == "output":
        memory = out_memory
    elif place == "input":
        memory = before if shape == source.shape else before._replace(shard_shape=None)
    else:
        memory = Memory(place, "interleaved")
    if memory.grid and not memory.shard_shape and memory.layout in SHARDED:
        if before.shard_shape and (before.layout, before.grid, source.layout) == (memory.layout, memory.grid, layout):
            shard = scaled_shard(before.shard_shape, layout, source.shape, shape)
        else:
            shard = fitted_shard(shape, layout, memory.layout, memory.grid, memory.orientation)
        memory = Memory(memory.buffer, memory.layout, shard, memory.grid, memory.orientation)
    return TensorSpec(shape, tensor.dtype or source.dtype, layout, memory)
