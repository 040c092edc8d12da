"""Derived names are what a vector leaves unsaid: the fields that it does not set, and all that follows from its fields.

Each is a formula in the tables below, and reads other names by its parameters. One that has a field's name reads itself
to get what the vector declared, which is None if it declared nothing. A derived name hides a user's helper axis of that
name, so those that are only for cclsweep's own use begin with an underscore.

Marking and --where apply these formulas to whole blocks, through `namespace`. The runner applies the same ones to one
vector, through `Resolved`, so the two cannot disagree.

The functions at the end fit a --where expression to the fields, of which the language itself knows nothing.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from cclsweep.cases.case import Asked, Case, Listing, listing_of, spec_of, tensors_of
from cclsweep.cases.field import Callback, Field
from cclsweep.cases.footprint import folded_slots, folded_source, footprint_of
from cclsweep.cases.op import OPTIONAL, Declarations, Op
from cclsweep.cases.op_names import Meaning
from cclsweep.cases.registry import current, per_registry
from cclsweep.cases.tensors import SHARDED, Memory, Shape, TensorSpec, bytes_per_bank
from cclsweep.errors import SweepError
from cclsweep.machines.machine import Machine
from cclsweep.machines.placement import Site, find_site, group_size, placement_for
from cclsweep.space import where
from cclsweep.space.block import Block
from cclsweep.space.formula import Formula, Function, Namespace, Value, located
from cclsweep.space.values import Values, show

# Every result shows these, declared or not, so that results from different suites can be read together.
_ALWAYS_SHOWN = frozenset(
    ["mesh", "num_devices", "topology", "fabric", "num_links", "api", "layout", "dtype", "buffer", "memory_layout"]
)


def _mesh(mesh: str | None, block: str | None, machine: Machine) -> str:
    if mesh:
        return mesh
    if block:
        return block.partition("@")[0]
    return f"1x{len(machine.chips)}"


def _site(
    machine: Machine,
    mesh: str,
    cluster_axis: int | str,
    topology: str,
    num_links: int | str,
    block: str | None,
    collective: Op,
) -> Site | None:
    if topology == "auto":
        topology = collective.topology or "line"
    site = find_site(machine, mesh, cluster_axis, topology, num_links, block)
    if site and collective.axis_by_axis and site.placement.is_2d and not site.placement.folded:
        return site._replace(placement=site.placement._replace(fabric="1d"))
    return site


def _fabric(fabric: str | None, site: Site | None) -> str:
    if fabric:
        return fabric
    return site.placement.fabric if site else "1d"


def _asked_formula(own_options: Sequence[Field]) -> Formula:
    """Returns the formula for those of its op's optional fields that a case sets, each with its value."""

    def asked(op: Op, dtype: str, *values: object) -> Asked:
        found = []
        for name, value in zip(OPTIONAL, values, strict=False):
            is_unset = value in ("auto", "none", None) or (name == "out_dtype" and value == dtype)
            if not is_unset:
                found.append((name, value))
        for field, value in zip(own_options, values[len(OPTIONAL) :], strict=True):
            if value != field.default and field.name in op.own_options:
                found.append((field.name, value))
        return tuple(found)

    reads = ("collective", "dtype", *OPTIONAL, *(field.name for field in own_options))
    return Formula(asked, reads, "working out what the call is asked")


def _api(api: str | None, collective: Op, num_links: int | str, topology: str, fabric: str, _asked: Asked) -> str:
    """Returns the first api that obeys the whole case, or else its routing. If there is none, a rule says why."""
    if api:
        return api
    apis = collective.general_apis
    # A call that is told nothing chooses its own links, and follows the fabric.
    must_be_told = num_links != "auto" or (topology == "line" and fabric == "1d_ring")
    routing = [name for name in apis if name in collective.honours_links or not must_be_told]
    options = {option for option, _ in _asked}
    obeying = [name for name in routing if options.issubset(collective.honours[name])]
    return (obeying or routing or apis)[0]


def _buffer(buffer: str | None, memory_layout: str) -> str:
    if buffer:
        return buffer
    return "l1" if memory_layout in SHARDED else "dram"


def _memory(
    buffer: str, memory_layout: str, shard_shape: Shape | None, shard_grid: str | None, orientation: str
) -> Memory:
    return Memory(buffer, memory_layout, shard_shape, shard_grid, orientation if memory_layout in SHARDED else None)


def _out_buffer(out_buffer: str | None, buffer: str, memory_layout: str, out_memory_layout: str) -> str:
    if out_buffer:
        return out_buffer
    is_newly_sharded = out_memory_layout in SHARDED and memory_layout not in SHARDED
    return "l1" if is_newly_sharded else buffer


def _out_memory(
    out_buffer: str,
    out_memory_layout: str,
    out_shard_shape: Shape | None,
    out_shard_grid: str | None,
    shard_grid: str | None,
    orientation: str,
) -> Memory:
    if not out_shard_grid and out_memory_layout in SHARDED:
        out_shard_grid = shard_grid
    return _memory(out_buffer, out_memory_layout, out_shard_shape, out_shard_grid, orientation)


def _result(_listing: Listing, source: TensorSpec, out_memory: Memory, out_dtype: str) -> TensorSpec:
    """Returns the first output."""
    outputs = _listing.slots[-1]
    return spec_of(outputs[0], source, out_memory, out_dtype)


# `namespace` adds those that depend on the registry: `collective`, which is the case's Op, and `_listing`.
_DERIVED: dict[str, Function] = {
    # Where the call runs.
    "mesh": _mesh,
    "num_devices": group_size,
    "topology": lambda topology, collective: topology or collective.topology or "ring",
    "site": _site,
    "fabric": _fabric,
    "placement": placement_for,
    # How it is made.
    "api": _api,
    "_is_dispatched": lambda trace, sub_device: trace or sub_device != "none",
    # Slow dispatch waits for each call, so it can run a burst, but shows nothing by it. Nor by a second queue.
    "_wants_fast_dispatch": lambda _is_dispatched, burst, queue, collective: (
        _is_dispatched or burst > 1 or queue > 0 or collective.needs_fast_dispatch
    ),
    # Its first input.
    "rank": lambda shape: len(shape),
    "buffer": _buffer,
    "memory": _memory,
    "source": lambda shape, dtype, layout, memory, tile: TensorSpec(shape, dtype, layout, memory, tile),
    "_folded_source": folded_source,
    "_source_bytes": lambda _folded_source, machine: bytes_per_bank(_folded_source, machine),
    # What is asked of its output.
    "out_dtype": lambda out_dtype, dtype: out_dtype or dtype,
    "out_memory_layout": lambda out_memory_layout, memory_layout: out_memory_layout or memory_layout,
    "out_buffer": _out_buffer,
    "out_memory": _out_memory,
    # The tensors that its op declares.
    "_declarations": lambda collective: collective._declarations,
    "_tensor_errors": lambda _listing: _listing.errors,
    "_has_nd_shards": lambda memory_layout, out_memory_layout: "nd" in (memory_layout, out_memory_layout),
    "_folded_slots": folded_slots,
}
# Marking works these out only for the vectors that a rule asks about.
_COSTLY: dict[str, Function] = {
    "_tensors": tensors_of,
    "result": _result,
    "_footprint": footprint_of,
}


@per_registry
def namespace(machine: Machine) -> Namespace:
    """Returns all that a rule may read."""
    registry = current()
    derived = {"collective": Formula(registry.op, ("op",), "finding the op")}
    for name, function in _DERIVED.items():
        derived[name] = Formula.of(function, f"working out {name}")
    for name, function in _COSTLY.items():
        derived[name] = replace(Formula.of(function, f"working out {name}"), is_costly=True)
    for name, field in registry.fields.items():
        if field._work_out:
            derived[name] = _with_default(field, field._work_out)
    own_options = dict.fromkeys(name for op in registry.ops.values() for name in op.own_options)
    derived["_asked"] = _asked_formula([registry.fields[name] for name in own_options])
    derived["_listing"] = _listing_formula(tuple(op._declarations for op in registry.ops.values()))
    return Namespace({"machine": machine}, registry.defaults, derived)


def value_if_unset(field: Field, op: Op, names: Mapping[str, Value]) -> Value:
    """Returns a field's default for one case."""
    if not field._work_out:
        return field.default
    try:
        return field.parse(field._work_out(names))
    except Exception as error:
        if field.name in current().own_fields and field.name not in op.own_fields:
            return None  # One op's mistake must not stop another op.
        raise SweepError(f"{field._work_out.label} failed: {located(error)}") from None


def _with_default(field: Field, default: Callback) -> Formula:
    """Returns the formula of a field whose default is a function."""

    def value(declared: Value, op: Op, *inputs: Value) -> Value:
        if declared is not None:
            return declared
        return value_if_unset(field, op, dict(zip(default.reads, inputs, strict=True)))

    return Formula(value, (field.name, "collective", *default.reads), f"working out {field.name}")


@lru_cache(maxsize=64)
def _listing_formula(of_ops: tuple[Declarations, ...]) -> Formula:
    """Returns one formula for the tensors of some ops, which reads whatever the declarations of any of them read.

    A block narrows it to the ops that it has, so that its rows are not told apart by what only other ops read.
    """
    names: list[str] = []
    for declarations in of_ops:
        for callback in filter(None, declarations):
            names += callback.reads
    reads = tuple(dict.fromkeys(names))

    def listing(declarations: Declarations, *values: Value) -> Listing:
        return listing_of(declarations, dict(zip(reads, values, strict=True)))

    return Formula(
        listing,
        ("_declarations", *reads),
        "working out the tensors",
        narrowed=lambda of_fewer_ops: _listing_formula(tuple(of_fewer_ops)),
    )


class Resolved(dict[str, Value]):
    """Every name for one vector. Each is worked out when it is first read."""

    def __init__(self, values: Mapping[str, Value], machine: Machine) -> None:
        super().__init__(machine=machine)
        self._namespace = namespace(machine)
        self._declared = {**self._namespace.defaults, **values}

    def __missing__(self, name: str) -> Value:
        formula = self._namespace.derived.get(name)
        if formula is None:
            return self._declared[name]
        inputs = [self._declared[read] if read == name else self[read] for read in formula.reads]
        self[name] = formula.function(*inputs)
        return self[name]


def case_of(values: Mapping[str, Value], machine: Machine) -> Case:
    """Returns a vector with nothing left to work out."""
    return Case.of(values, Resolved(values, machine))


@per_registry
def field_names() -> tuple[str, ...]:
    """Returns the names that results show and --where reads, in order."""
    op, mesh, *others = current().fields
    return (op, mesh, "num_devices", *others, "rank")


def params_of(values: Mapping[str, Value], machine: Machine) -> Values:
    """Returns a vector as results show it. A field that its op lacks shows only if it was set to something."""
    names = Resolved(values, machine)
    op = names["collective"]
    shown = {name for name, value in values.items() if value is not None} | _ALWAYS_SHOWN
    if op.uses_dim:
        shown.add("dim")
    for name, field in current().own_fields.items():
        if name in shown and name not in op.own_fields and names[name] == value_if_unset(field, op, names):
            shown.remove(name)
    return {name: names[name] for name in field_names() if name in shown}


def values_of(params: Mapping[str, Value]) -> Values:
    """Returns the same case again, from a result's params."""
    registry = current()
    registry.op(params["op"])  # If the op has gone, that is the cause to name, and not one of its fields.
    known = field_names()
    for name in params:
        if name not in known:
            raise SweepError(
                f"the case has the field '{name}', which no op has now. Register it again to run the case."
            )
    return {name: registry.parse(name, value) for name, value in params.items() if name in registry.fields}


def _is_often_unsupported(memory_layout: str, out_memory_layout: str, _is_dispatched: bool) -> bool:
    return _is_dispatched or "single_bank" in (memory_layout, out_memory_layout)


# A cover avoids these vectors where it can, since one that is not judged covers nothing.
OFTEN_UNSUPPORTED = Formula.of(_is_often_unsupported, "telling whether a vector is often unsupported")


def names_of(axes: Sequence[str], helpers: Collection[str], *, collective: bool) -> list[str]:
    """Returns the names that --where may read in a suite."""
    return [*field_names(), *helpers] if collective else list(axes)


def condition_for(
    text: str, axes: Sequence[str], helpers: Collection[str], *, collective: bool
) -> where.Expression | None:
    """Returns --where with its values spelled as a suite stores them, or None if the suite lacks one of its names."""
    condition = where.parse(text)
    if not where.names(condition).issubset(names_of(axes, helpers, collective=collective)):
        return None
    return condition_as_stored(condition) if collective else condition


def condition_as_stored(condition: where.Expression) -> where.Expression:
    """Returns a condition with each value in its field's one spelling, and ttnn's names for ops taken apart."""
    if isinstance(condition, where.Junction):
        return replace(condition, parts=tuple(map(condition_as_stored, condition.parts)))
    op_names = current().op_names
    if condition.name == "op" and condition.fits_anything:
        with suppress(SweepError):  # `as_stored` explains a name that is wrong
            meanings = [op_names.meanings[op_names.parse(operand)] for operand in condition.operands]
            if any(meaning.apis for meaning in meanings):
                is_any = where.Junction("or", tuple(map(_is_call, meanings)))
                return is_any if condition.operator == "in" else where.Junction("not", (is_any,))
    return where.respelled(condition, as_stored)


def _is_call(meaning: Meaning) -> where.Expression:
    """Returns the condition that a vector makes some call, in whichever topology."""
    registry = current()
    op = registry.op(meaning.op)
    if not meaning.apis:
        return where.Comparison("op", None, "in", (op.name,))
    ops = dict.fromkeys([op.name, (registry.twin_of(op, "line") or op).name])
    parts = (where.Comparison("op", None, "in", tuple(ops)), where.Comparison("api", None, "in", meaning.apis))
    return where.Junction("and", parts)


def as_stored(name: str, operand: str) -> str:
    """Returns an operand of --where in its field's one spelling."""
    try:
        return show(current().parse(name, operand))
    except SweepError as error:
        if operand.lower() == "none":  # it finds the vectors that leave the field unset
            return operand
        raise SweepError(f"--where: {name}: {error}.") from None


def check_condition(condition: where.Expression, blocks: Iterable[Block]) -> None:
    """Refuses a comparison that can never hold. `num_links > 1` can, even where every vector has `auto`."""
    doubtful = [
        comparison
        for comparison in where.comparisons(condition)
        if comparison.index is not None or not _takes_numbers(comparison.name)
    ]
    where.check(where.Junction("and", tuple(doubtful)), blocks)


def _takes_numbers(name: str) -> bool:
    if name not in current().fields:
        return False
    try:
        return type(current().parse(name, 1)) is int
    except SweepError:
        return False
