"""A case: one collective call, with nothing left to work out.

A vector says only some of what a call needs. `derived.case_of` works out the rest, and gives a `Case`, which can make
the call, write it down as Python, and say what the right answer is.

A case's tensors are worked out in two steps, because marking a suite needs the first for every vector and the second
for few:

1. `listing_of` runs the op's `inputs`, `buffers` and `outputs` functions. Each `Tensor` that they declare becomes a
   *slot*, in which what the op left out is still None.
2. `tensors_of` fills each slot in from the case's fields, and gives a `TensorSpec`.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, NamedTuple, cast

from cclsweep.cases.field import Callback, Function, listed
from cclsweep.cases.op import TUNING_NUMBERS, Declarations, Op, Operands, Tensor
from cclsweep.cases.reference import (
    Answer,
    Array,
    BadReferenceError,
    Piece,
    Rounding,
    covering,
    pieces_of,
    rounding_of,
    summed_as,
    within_rounding,
)
from cclsweep.cases.registry import current
from cclsweep.cases.symbol import Script
from cclsweep.cases.tensors import (
    FULL_TILE,
    SHARDED,
    Mapper,
    Memory,
    Shape,
    TensorSpec,
    fitted_shard,
    folded,
    scaled_shard,
)
from cclsweep.errors import SweepError
from cclsweep.machines.machine import Machine
from cclsweep.machines.placement import Placement, Site, groups
from cclsweep.space.formula import defined_at, located

# Values by the name of a field, or of something that is worked out from fields. Each name has a type of its own.
Names = Mapping[str, Any]
# One call's data: for each input, an array for each device.
Inputs = Sequence[Sequence[Array]]
# The fields that a case sets, of those that a call may not obey, each with its value.
Asked = tuple[tuple[str, object], ...]

# ttnn's keywords for the fields that it names otherwise.
_KEYWORDS = {"sub_device": "subdevice_id", "out_dtype": "dtype", "fp32_accumulate": "compute_kernel_config"}
_TTNN_TOPOLOGIES = {"ring": "Ring", "line": "Linear"}


@dataclass(frozen=True)
class Case:
    """One collective call on one machine."""

    # The vector, as it was declared.
    values: Names
    # All that a rule can read. An op's own fields are found only here.
    names: Names
    tensors: Tensors

    # The rest are the entries of `names` that the runner itself needs. `of` copies each by its name.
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
    queue: int
    mesh_mapper: Mapper
    _asked: Asked

    @classmethod
    def of(cls, values: Names, names: Names) -> Case:
        copied = {}
        for field in fields(cls):
            if field.name not in ("values", "names", "tensors"):
                copied[field.name] = names[field.name]
        return cls(values=values, names=names, tensors=names["_tensors"], **copied)

    @property
    def axis(self) -> int | None:
        """The cluster axis, as ttnn takes it."""
        return None if self.cluster_axis == "none" else int(self.cluster_axis)

    @property
    def groups(self) -> list[list[int]]:
        """The devices that work together, numbered row by row."""
        return groups(self.mesh, self.cluster_axis)

    @property
    def mesh_size(self) -> int:
        """The devices in all the groups. `num_devices` counts those of one group."""
        rows, columns = self.placement.mesh
        return rows * columns

    @property
    def links(self) -> int:
        """The links that the call asks for. With `auto`, its op's default, or else all that its chips have."""
        if self.num_links != "auto":
            return int(self.num_links)
        return self.collective.default_links or (self.site.links if self.site else 1)

    @property
    def is_ring(self) -> bool:
        """Whether it asks for a ring. Two devices are a line, whatever they are called."""
        return self.topology == "ring" and self.num_devices > 2

    @property
    def out_memory(self) -> Memory:
        """The memory config that the call is asked for, with its shards sized for the first output that lies in it."""
        asked: Memory = self.names["out_memory"]
        for output in self.tensors.outputs:
            if output.memory._replace(shard_shape=asked.shard_shape) == asked:
                return output.memory
        return self.result.memory

    @property
    def semaphores(self) -> int:
        """How many global semaphores the call needs."""
        return self.collective.semaphores.get(self.api, 0)

    @property
    def rounding(self) -> Rounding | None:
        """The bound on the error of a sum of real numbers. It is None where the answer is exact."""
        if not self.collective.reduces or self.data == "exact":
            return None
        return rounding_of(summed_as(self.source.dtype, self.names["fp32_accumulate"]), self.num_devices)

    @property
    def message_bytes(self) -> int:
        """The size that nccl-tests calls S: that of the whole gathered, or unscattered, array."""
        output_bytes = sum(output.payload_bytes for output in self.tensors.outputs)
        return max(self.source.payload_bytes, output_bytes)

    def expected(self, inputs: Inputs, group: Sequence[int], position: int, *, model: bool = False) -> Iterator[Piece]:
        """Yields what the device at `position` in `group` must hold. `inputs` are by position in the group.

        The pieces come from the op's reference, or with `model` from its model, which is given no tolerance for
        rounding. Raises BadReferenceError if that function fails, or does not cover the outputs exactly once.
        """
        reference = self.collective._model if model else self.collective._reference
        rounding = None if model else self.rounding

        def answer_for(members: Inputs) -> Answer:
            answer: Answer | None = reference(self.names, *members, position=position, group=group)
            if answer is None:
                raise SweepError("it returns nothing. For elements that may hold anything, give Piece(defined=False)")
            return answer

        try:
            pieces = within_rounding(answer_for, inputs, *rounding) if rounding else pieces_of(answer_for(inputs))
            yield from covering(pieces, [output.shape for output in self.tensors.outputs])
        except MemoryError:
            raise  # the host is at fault, and not the reference
        except Exception as error:
            problem = located(error, defined_at(reference.function))
            raise BadReferenceError(f"{reference.label} of {self.collective.name}: {problem}") from error

    def call(self, ttnn: Any, operands: Operands) -> Any:
        """Makes the call, and returns its output."""
        call = self.collective._calls[self.api]
        asked = dict(self._asked)
        own_options = {name: asked.get(name) for name in self.collective.own_options if name not in call.reads}
        return self._run(call, ttnn, replace(operands, _own_options=own_options))

    def persistent(self, ttnn: Any, operands: Operands) -> Any:
        """Allocates what the call keeps under `reuse_buffers`. Returns None if it keeps only its output."""
        allocate = self.collective._persistent.get(self.api)
        if allocate is None:
            return None
        return self._run(allocate, ttnn, operands)

    def handles(self, ttnn: Any, device: Any) -> Any:
        """Makes what the call needs that is no tensor and no semaphore, if there is any such thing."""
        make = self.collective._handles
        return make(self.names, ttnn, device, groups=self.groups) if make else None

    def _run(self, function: Callback, ttnn: Any, operands: Operands) -> Any:
        operands = replace(operands, _routing=self._keywords(ttnn))
        return function(self.names, ttnn, operands, groups=self.groups)

    def _keywords(self, ttnn: Any) -> dict[str, Any]:
        """Returns ttnn's keywords for the case's fields, for `Operands.options`. One that is unset is None."""
        asked = dict(self._asked)
        topology = _TTNN_TOPOLOGIES.get(self.topology)
        keywords: dict[str, Any] = {
            "cluster_axis": self.axis,
            "num_links": None if self.num_links == "auto" else self.num_links,
            "topology": getattr(ttnn.Topology, topology) if topology else None,
        }
        for name in TUNING_NUMBERS:
            keywords[name] = asked.get(name)
        keywords["dtype"] = getattr(ttnn, str(asked["out_dtype"])) if "out_dtype" in asked else None
        accumulates = asked.get("fp32_accumulate")
        keywords["compute_kernel_config"] = None if accumulates is None else partial(_compute_config, ttnn, accumulates)
        return keywords

    def call_source(self, reusing: bool = False) -> str:
        """Returns the call as a result records it. One that cannot be written down gives a comment, and still runs."""
        try:
            return self.statements(reusing=reusing)
        except Exception as error:
            return f"# the {self.api} call of {self.collective.name} cannot be written down: {error}"

    def statements(self, *, reusing: bool = False, assigned_to: str = "") -> str:
        """Returns the call as Python. With `reusing` it is a later call, which is given the output of the last.

        Raises Unwritable if no script can repeat it, and whatever the op's own function raises.
        """
        script = Script()
        output = self.call(script.symbol("ttnn"), self._symbolic_operands(script, reusing))
        return script.source(output, assigned_to)

    def persistent_statements(self) -> str:
        """Returns the Python that sets the variable `persistent`. It raises as `statements` does."""
        script = Script()
        persistent = self.persistent(script.symbol("ttnn"), self._symbolic_operands(script, reusing=False))
        return script.source(persistent, assigned_to="persistent")

    def handles_statements(self) -> str:
        """Returns the Python that sets the variable `handles`, or "". It raises as `statements` does."""
        if self.collective._handles is None:
            return ""
        script = Script()
        return script.source(self.handles(script.symbol("ttnn"), script.symbol("mesh")), assigned_to="handles")

    def _symbolic_operands(self, script: Script, reusing: bool) -> Operands:
        """Returns operands that are the variables of a `repro` script."""
        has_persistent = (reusing or self.collective.needs_persistent) and self.api in self.collective._persistent
        has_sub_device = "sub_device" in dict(self._asked)
        asked = self.out_memory
        memory_configs = [
            script.symbol("out_memory" if output.memory == asked else f"out_memories[{number}]")
            for number, output in enumerate(self.tensors.outputs)
        ]
        return Operands(
            tensor=script.symbol("tensor"),
            memory_config=script.symbol("out_memory"),
            memory_configs=memory_configs,
            semaphores=script.symbol("semaphores", length=self.semaphores),
            reused=script.symbol("output") if reusing else None,
            buffers=[script.symbol(f"buffers[{number}]") for number in range(len(self.tensors.buffers))],
            _further_inputs=[script.symbol(f"further[{number}]") for number in range(len(self.tensors.inputs) - 1)],
            persistent=script.symbol("persistent") if has_persistent else None,
            handles=script.symbol("handles"),
            _sub_device=script.symbol("sub_device") if has_sub_device else None,
        )

    def dropped_field(self) -> str | None:
        """Returns a field that the op claims to obey, though it makes the same call without it."""
        op = self.collective
        for name in op.fields_for_calls:
            is_set = self.values.get(name) not in (None, current().defaults[name])
            if is_set and name not in (*op._calls[self.api].reads, *op.own_options):
                return name
        source = self.call_source()
        if source.startswith("#"):
            return None  # `untaken_field` tells, once the call has been made.
        for name, unset_value in self._unset_values().items():
            without = self._without(name, unset_value)
            if without.call_source() == source and without.handles_statements() == self.handles_statements():
                return name
        return None

    def untaken_field(self, operands: Operands) -> str | None:
        """Returns a field that a call which cannot be written down has neither named, nor taken from its operands."""
        reads = self.collective._calls[self.api].reads
        for name in self._unset_values():
            is_untaken = name not in reads and _KEYWORDS.get(name, name) not in operands._taken
            if is_untaken and self.call_source().startswith("#"):
                return name
        return None

    def drops(self, name: str) -> SweepError:
        return SweepError(
            f"the {self.api} call of {self.collective.name} does not pass {name} to ttnn. "
            "Pass operands.options(), or correct its honours or honours_links"
        )

    def _unset_values(self) -> dict[str, object]:
        """Returns the fields that are set and must reach ttnn, each with another value that it could have."""
        defaults = {**current().defaults, "out_dtype": self.source.dtype}
        unset: dict[str, object] = {name: defaults[name] for name, _ in self._asked}
        if self.api in self.collective.honours_links:
            if self.num_links != "auto":
                # Not "auto", which a call may itself turn into this very count.
                unset["num_links"] = int(self.num_links) + 1
            # An op that has only one topology need not pass it.
            if self.is_ring and self.collective.topology is None:
                unset["topology"] = "line"
        return unset

    def _without(self, name: str, unset_value: object) -> Case:
        """Returns the case with one field unset. Its tensors stay as they are."""
        still_asked = tuple((other, value) for other, value in self._asked if other != name)
        changes = {name: unset_value, "_asked": still_asked}
        # A copy of `names` would lack those that are worked out only when they are first read.
        return Case.of(self.values, ChainMap(changes, cast(dict[str, object], self.names)))


def _compute_config(ttnn: Any, fp32_accumulate: object) -> Any:
    # It has no usable default for the fidelity. This is the one that ttnn gives a sum of float32.
    return ttnn.WormholeComputeKernelConfig(math_fidelity=ttnn.MathFidelity.HiFi4, fp32_dest_acc_en=fp32_accumulate)


# A declared Tensor's shape, dtype, layout and memory. It is a plain tuple, since a suite makes a great many.
Slot = tuple[Shape | None, str | None, str | None, str | Memory | None]
Slots = tuple[Slot, ...]
# For each input, the op's own function that makes its data, if it has one.
Makers = tuple[Function | None, ...]
# For each output, how it lies across its group, if the op says.
Spreads = tuple[int | str | None, ...]
# The declarations that failed, such as "outputs", each with its message.
Errors = tuple[tuple[str, str], ...]


class Listing(NamedTuple):
    """What an op declares for one case, before the case fills in what is left out."""

    # Three lists: the inputs but the first, the buffers, and the outputs.
    slots: tuple[Slots, ...]
    makers: Makers
    spreads: Spreads
    errors: Errors


class Tensors(NamedTuple):
    """What each device holds in one call."""

    inputs: tuple[TensorSpec, ...]
    buffers: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    makers: Makers
    spreads: Spreads
    errors: Errors = ()
    # The number of the output that the `out_` fields describe: the first that has no memory of its own.
    described: int = 0


# What one of an op's three functions declares.
_Declared = tuple[Slots, Makers, Spreads]
_NO_TENSOR: _Declared = ((), (), ())
_ONE_PLAIN_TENSOR: _Declared = (((None, None, None, None),), (None,), (None,))


def listing_of(declarations: Declarations, names: Names) -> Listing:
    """Returns what an op declares for the case that has these names."""
    errors: list[tuple[str, str]] = []
    inputs, makers, _ = _declared(declarations.inputs, _ONE_PLAIN_TENSOR, names, errors)
    buffers, _, _ = _declared(declarations.buffers, _NO_TENSOR, names, errors)
    outputs, _, spreads = _declared(declarations.outputs, _ONE_PLAIN_TENSOR, names, errors)
    return Listing((inputs[1:], buffers, outputs), makers, spreads, tuple(errors))


def _declared(declare: Callback | None, default: _Declared, names: Names, errors: list[tuple[str, str]]) -> _Declared:
    """Runs one of an op's declarations, if it has that one.

    It may raise for a case that is invalid anyway, as when a dim is out of range. Such a case is still marked, and
    runs if it must be rejected. So the default stands in, and the message is added to `errors`.
    """
    if declare is None:
        return default
    arguments = {name: names[name] for name in declare.reads}
    try:
        return _checked(declare.function(**arguments), declare.label)
    except Exception as error:
        given = ", ".join(f"{name}={value!r:.60}" for name, value in arguments.items())
        errors.append((declare.label, f"{declare.label}({given}) failed: {located(error)}"))
        return default


def _checked(returned: object, kind: str) -> _Declared:
    """Checks what a declaration returned. `kind` is "inputs", "buffers" or "outputs"."""
    tensors: tuple[Tensor, ...] = listed(returned, Tensor, "what it returns")
    if not tensors and kind != "buffers":
        raise SweepError("it must return at least one Tensor")
    if kind == "inputs" and tensors[0] != Tensor(data=tensors[0].data):
        # Otherwise a field such as dtype would be recorded, and not be what ran.
        raise SweepError("the first input is the one that the fields describe, so it can be given only its data")
    slots = []
    makers = []
    spreads = []
    for tensor in tensors:
        if tensor.data and kind != "inputs":
            raise SweepError("only an input has data")
        if tensor.spread is not None and kind != "outputs":
            raise SweepError("only an output has a spread")
        # A Tensor takes any sequence for its shape, and keeps a tuple.
        slots.append((cast("Shape | None", tensor.shape), tensor.dtype, tensor.layout, tensor.memory))
        makers.append(tensor.data)
        spreads.append(tensor.spread)
    return tuple(slots), tuple(makers), tuple(spreads)


def tensors_of(_listing: Listing, source: TensorSpec, out_memory: Memory, out_dtype: str) -> Tensors:
    """Returns all the tensors of a case. It is a formula, so each parameter names what it reads."""
    inputs, buffers, outputs = _listing.slots
    further_inputs = [spec_of(slot, source, out_memory) for slot in inputs]
    return Tensors(
        inputs=(source, *further_inputs),
        buffers=tuple(spec_of(slot, source, out_memory) for slot in buffers),
        outputs=tuple(spec_of(slot, source, out_memory, out_dtype) for slot in outputs),
        makers=_listing.makers,
        spreads=_listing.spreads,
        errors=_listing.errors,
        described=next((number for number, (*_, place) in enumerate(outputs) if place in (None, "output")), 0),
    )


def spec_of(slot: Slot, source: TensorSpec, out_memory: Memory, out_dtype: str | None = None) -> TensorSpec:
    """Returns a slot filled in from the case's first input, `source`. Only an output is given `out_dtype`."""
    shape, dtype, layout, place = slot
    source_shape, source_dtype, source_layout, source_memory, tile = source
    shape = shape or source_shape
    layout = layout or source_layout
    if layout != "tile":
        tile = FULL_TILE

    if isinstance(place, Memory):
        memory = place
    elif place == "output" or (place is None and out_dtype):
        memory = out_memory
    elif place != "input":
        memory = Memory(place or "dram", "interleaved")
    elif source_memory.layout == "nd" or folded(shape) == folded(source_shape):
        memory = source_memory
    else:
        memory = source_memory._replace(shard_shape=None)

    buffer, sharding, shard, grid, orientation = memory
    if grid and not shard and sharding in SHARDED:
        # Nobody gave a shard shape. Follow the input's where that is sharded in the same way.
        is_like_source = source_memory.layout == sharding and source_memory.grid == grid and source_layout == layout
        if is_like_source and sharding == "nd":
            shard = source_memory.shard_shape  # a larger tensor has more of them
        elif is_like_source and source_memory.shard_shape:
            shard = scaled_shard(source_memory.shard_shape, layout, source_shape, shape, tile)
        else:
            shard = fitted_shard(shape, layout, sharding, grid, orientation, tile)
        memory = Memory(buffer, sharding, shard, grid, orientation)
    return TensorSpec(shape, dtype or out_dtype or source_dtype, layout, memory, tile)
