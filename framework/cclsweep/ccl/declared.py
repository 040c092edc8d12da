"""This module turns what an op declares into the exact tensors of one case."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from cclsweep.ccl.callback import Function
from cclsweep.ccl.field import listed
from cclsweep.ccl.op import Declarations
from cclsweep.ccl.operands import Tensor
from cclsweep.ccl.tensors import SHARDED, Memory, Shape, TensorSpec, fitted_shard, folded, scaled_shard
from cclsweep.errors import SweepError
from cclsweep.space.origins import located

# A slot is a Tensor's shape, dtype, layout and memory. It is a plain tuple, since a suite makes a great many.
Slot = tuple[Shape | None, str | None, str | None, str | None]
Slots = tuple[Slot, ...]


class Listing(NamedTuple):
    """A listing is what an op declares for one case, before the case fills in what is left out."""

    # These are the inputs but the first, the buffers and the outputs.
    slots: tuple[Slots, ...]
    # For each input, this is the op's own maker of its data, if it has one.
    makers: tuple[Function | None, ...]
    # For each output, this is how it lies across its group, if the op says.
    spreads: tuple[int | str | None, ...]
    # A declaration may raise for a case that is invalid anyway, as when a dim is out of range. Such a case is still
    # marked, and runs if it must be rejected. So the defaults stand in, and the errors are kept by declaration.
    errors: tuple[tuple[str, str], ...]


class Tensors(NamedTuple):
    """These are what each device holds in one call. The last three are as in its listing."""

    inputs: tuple[TensorSpec, ...]
    buffers: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    makers: tuple[Function | None, ...]
    spreads: tuple[int | str | None, ...]
    errors: tuple[tuple[str, str], ...] = ()


# This is the slots of one declaration, and the maker or the spread of each.
_Declared = tuple[Slots, tuple[Any, ...]]
_AS_THE_CASE: _Declared = (((None, None, None, None),), (None,))
# These are the inputs, buffers and outputs of an op that declares none.
_UNDECLARED: tuple[_Declared, ...] = (_AS_THE_CASE, ((), ()), _AS_THE_CASE)


def listing_of(declarations: Declarations, names: Mapping[str, Any]) -> Listing:
    """Returns what an op declares for the case that has these names."""
    errors: tuple[tuple[str, str], ...] = ()
    found = list(_UNDECLARED)
    for kind, callback in enumerate(declarations):
        if callback:
            try:
                found[kind] = _checked(
                    callback.function(**{read: names[read] for read in callback.reads}), callback.label
                )
            except Exception as error:
                given = ", ".join(f"{name}={value!r:.60}" for name, value in callback.arguments(names).items())
                errors += ((callback.label, f"{callback.label}({given}) failed: {located(error)}"),)
    (inputs, makers), (buffers, _), (outputs, spreads) = found
    return Listing((inputs[1:], buffers, outputs), makers, spreads, errors)


def _checked(answer: Any, kind: str) -> _Declared:
    tensors, slots, details = listed(answer, Tensor, "what it returns"), [], []
    if not tensors and kind != "buffers":
        raise SweepError("it must return at least one Tensor")
    if kind == "inputs" and tensors[0] != Tensor(data=tensors[0].data):
        # Otherwise a field such as dtype would be recorded, and not be what ran.
        raise SweepError("the first input is the one that the fields describe, so it can be given only its data")
    for each in tensors:
        if each.data and kind != "inputs":
            raise SweepError("only an input has data")
        if each.spread is not None and kind != "outputs":
            raise SweepError("only an output has a spread")
        slots.append((each.shape, each.dtype, each.layout, each.memory))
        details.append(each.data or each.spread)
    return tuple(slots), tuple(details)


def tensors_of(_listing: Listing, source: TensorSpec, out_memory: Memory, out_dtype: str) -> Tensors:
    """Returns all the tensors of a case."""
    inputs, buffers, outputs = _listing.slots
    return Tensors(
        (source, *(spec_of(slot, source, out_memory) for slot in inputs)),
        tuple(spec_of(slot, source, out_memory) for slot in buffers),
        tuple(spec_of(slot, source, out_memory, out_dtype) for slot in outputs),
        *_listing[1:],
    )


def spec_of(slot: Slot, source: TensorSpec, out_memory: Memory, out_dtype: str | None = None) -> TensorSpec:
    """Returns a slot as the case fills it in. Only an output is given `out_dtype`."""
    shape, dtype, layout, place = slot
    own_shape, own_dtype, own_layout, before = source
    shape, layout = shape or own_shape, layout or own_layout
    if place == "output" or (out_dtype and not place):
        memory = out_memory
    elif place == "input":
        memory = before if folded(shape) == folded(own_shape) else before._replace(shard_shape=None)
    else:
        memory = Memory(place or "dram", "interleaved")
    buffer, sharding, shard, grid, orientation = memory
    if grid and not shard and sharding in SHARDED:
        if before.shard_shape and before.layout == sharding and before.grid == grid and own_layout == layout:
            shard = scaled_shard(before.shard_shape, layout, own_shape, shape)
        else:
            shard = fitted_shard(shape, layout, sharding, grid, orientation)
        memory = Memory(buffer, sharding, shard, grid, orientation)
    return TensorSpec(shape, dtype or out_dtype or own_dtype, layout, memory)
