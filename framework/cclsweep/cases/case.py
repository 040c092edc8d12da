"""A case is one collective call, with nothing left to work out.

This module turns what an op declares into the exact tensors of one case.
"""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, cast

from cclsweep.cases.field import Callback, Function, listed
from cclsweep.cases.op import TUNING_NUMBERS, Declarations, Op, Operands, Tensor
from cclsweep.cases.reference import (
    Array,
    BadReferenceError,
    Piece,
    Rounding,
    covering,
    pieces_of,
    rounding_of,
    within_rounding,
)
from cclsweep.cases.symbol import Script
from cclsweep.cases.tensors import SHARDED, Memory, Shape, TensorSpec, fitted_shard, folded, scaled_shard
from cclsweep.errors import SweepError
from cclsweep.machines.machine import Machine
from cclsweep.machines.placement import Placement, Site, groups
from cclsweep.space.formula import defined_at, located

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


# These are one call's data: for each input, an array for each device of the mesh.
Inputs = Sequence[Sequence[Array]]
# These are the fields that a case sets, of those that a call may not obey, each with its value.
Asked = tuple[tuple[str, object], ...]


@dataclass(frozen=True)
class Case:
    """A case has its `values` as declared, and `names`, which are all that a rule can read.

    The other attributes are the names that the runner itself needs. An op's own fields are only in `names`.
    """

    values: Mapping[str, Any]
    names: Mapping[str, Any]
    tensors: Tensors
    collective: Op
    machine: Machine
    mesh: str
    cluster_axis: int | str
    num_devices: int
    topology: str
    num_links: int | str
    api: str
    site: Site | None
    placement: Placement
    source: TensorSpec
    result: TensorSpec
    iterations: int
    reuse_buffers: bool
    trace: bool
    burst: int
    data: str
    sub_device: str
    _asked: Asked

    @classmethod
    def of(cls, values: Mapping[str, Any], names: Mapping[str, Any]) -> "Case":
        return cls(values, names, names["_tensors"], *(names[field.name] for field in fields(cls)[3:]))

    @property
    def axis(self) -> int | None:
        return None if self.cluster_axis == "none" else int(self.cluster_axis)

    @property
    def groups(self) -> list[list[int]]:
        return groups(self.mesh, self.cluster_axis)

    @property
    def mesh_size(self) -> int:
        return self.placement.mesh[0] * self.placement.mesh[1]

    @property
    def links(self) -> int:
        if self.num_links != "auto":
            return int(self.num_links)
        return self.site.links if self.site else 1

    @property
    def is_ring(self) -> bool:
        return self.topology == "ring" and self.num_devices > 2

    @property
    def out_memory(self) -> Memory:
        """This is the memory config that the call is asked for, with its shards sized for the first output in it."""
        asked: Memory = self.names["out_memory"]
        like = (
            spec.memory for spec in self.tensors.outputs if spec.memory._replace(shard_shape=asked.shard_shape) == asked
        )
        return next(like, self.result.memory)

    @property
    def semaphores(self) -> int:
        return self.collective.semaphores.get(self.api, 0)

    @property
    def rounding(self) -> Rounding | None:
        """This bounds the error of a sum of real numbers. It is None where the answer is exact."""
        is_inexact = self.collective.reduces and self.data != "exact"
        return rounding_of(self.source.dtype, self.num_devices) if is_inexact else None

    @property
    def message_bytes(self) -> int:
        """This is nccl-tests' S: the whole gathered or unscattered array."""
        return max(self.source.payload_bytes, sum(spec.payload_bytes for spec in self.tensors.outputs))

    def expected(self, inputs: Inputs, group: Sequence[int], position: int, *, model: bool = False) -> Iterator[Piece]:
        """Yields one device's answer, from the op's reference or its model. `inputs` are by position in the group."""
        answering = self.collective._model if model else self.collective._reference

        def answer(members: Inputs) -> object:
            if (given := answering(self.names, *members, position=position, group=group)) is None:
                raise SweepError("it returns nothing. For elements that may hold anything, give Piece(defined=False)")
            return given

        try:
            rounding = None if model else self.rounding
            pieces = within_rounding(answer, inputs, *rounding) if rounding else pieces_of(answer(inputs))
            yield from covering(pieces, [spec.shape for spec in self.tensors.outputs])
        except Exception as error:
            if isinstance(error, MemoryError):
                raise
            problem = located(error, defined_at(answering.function))
            raise BadReferenceError(f"{answering.label} of {self.collective.name}: {problem}") from error

    def call(self, ttnn: Any, operands: Operands) -> Any:
        """Makes the call, and returns what it does."""
        return self._apply(self.collective._calls[self.api], ttnn, operands)

    def persistent(self, ttnn: Any, operands: Operands) -> Any:
        """Allocates what the call keeps under `reuse_buffers`, if the op has any such thing."""
        make = self.collective._persistent.get(self.api)
        return make and self._apply(make, ttnn, operands)

    def _apply(self, function: Callback, ttnn: Any, operands: Operands) -> Any:
        asked, topology = dict(self._asked), {"ring": "Ring", "line": "Linear"}.get(self.topology)
        routing = {
            "cluster_axis": self.axis,
            "num_links": None if self.num_links == "auto" else self.num_links,
            "topology": getattr(ttnn.Topology, topology) if topology else None,
            **{name: asked.get(name) for name in TUNING_NUMBERS},
            "dtype": getattr(ttnn, str(asked["out_dtype"])) if "out_dtype" in asked else None,
        }
        return function(self.names, ttnn, replace(operands, _routing=routing), groups=self.groups)

    def statements(self, *, reusing: bool = False, assigned_to: str = "", of_persistent: bool = False) -> str:
        """Returns the call as Python, in the names that a `repro` script gives its operands. It may raise."""
        script, counts = Script(), (len(self.tensors.inputs), len(self.tensors.buffers))
        operands = Operands(
            script.symbol("tensor"),
            script.symbol("out_memory"),
            script.symbol("semaphores", length=self.semaphores),
            script.symbol("output") if reusing else None,
            [script.symbol(f"buffers[{number}]") for number in range(counts[1])],
            [script.symbol(f"further[{number}]") for number in range(counts[0] - 1)],
            script.symbol("persistent") if reusing and self.api in self.collective._persistent else None,
            script.symbol("sub_device") if "sub_device" in dict(self._asked) else None,
        )
        work = self.persistent if of_persistent else self.call
        return script.source(work(script.symbol("ttnn"), operands), assigned_to)

    def dropped_field(self) -> str | None:
        """Returns a field that the op claims to obey, though it makes the same call without it."""
        if (source := self.call_source()).startswith("#"):
            return None
        unset: dict[str, object] = {name: "none" if name == "sub_device" else "auto" for name, _ in self._asked}
        unset |= {"out_dtype": self.source.dtype} if "out_dtype" in unset else {}
        if self.api in self.collective.honours_links:
            unset |= {"num_links": "auto"} if self.num_links != "auto" else {}
            # An op that has only one topology need not pass it.
            unset |= {"topology": "line"} if self.is_ring and self.collective.topology is None else {}
        return next((name for name, value in unset.items() if self._with(name, value).call_source() == source), None)

    def _with(self, name: str, unset: object) -> "Case":
        changes = {name: unset, "_asked": tuple(pair for pair in self._asked if pair[0] != name)}
        return Case.of(self.values, ChainMap(changes, cast(dict[str, object], self.names)))

    def call_source(self, reusing: bool = False) -> str:
        """Returns the call as a result records it. One that cannot be written down can still run."""
        try:
            return self.statements(reusing=reusing)
        except Exception as error:
            return f"# the {self.api} call of {self.collective.name} cannot be written down: {error}"
