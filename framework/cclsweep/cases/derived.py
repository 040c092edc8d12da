"""This module works out what a vector leaves unsaid. Rules, --where and the runner all read these same names.

This module has conditions on vectors, such as --where, as far as they depend on what is known about fields.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from cclsweep.cases.case import Asked, Case, Listing, listing_of, spec_of, tensors_of
from cclsweep.cases.field import Field
from cclsweep.cases.footprint import folded_slots, footprint_of
from cclsweep.cases.op import OPTIONAL, Declarations, Op
from cclsweep.cases.registry import current, per_registry
from cclsweep.cases.tensors import SHARDED, Memory, Shape, TensorSpec, bytes_per_bank, folded
from cclsweep.errors import SweepError
from cclsweep.machines.machine import Machine
from cclsweep.machines.placement import Site, find_site, group_size, placement_for
from cclsweep.space import where
from cclsweep.space.block import Block
from cclsweep.space.formula import Formula, Namespace, located
from cclsweep.space.values import Values, show


def _asked(dtype: str, out_dtype: str, *values: object) -> Asked:
    given = zip(OPTIONAL, (*values, None if out_dtype == dtype else out_dtype), strict=True)
    return tuple((name, value) for name, value in given if value not in ("auto", "none", None))


def _api(api: str | None, collective: Op, num_links: int | str, topology: str, fabric: str, _asked: Asked) -> str:
    explicit = num_links != "auto" or (topology == "line" and fabric == "1d_ring")
    able = [name for name in collective.calls if not explicit or name in collective.honours_links]
    obeying = [name for name in able if dict(_asked).keys() <= set(collective.honours[name])]
    return api or next(iter(obeying or able or collective.calls))


def _mesh(mesh: str | None, block: str | None, machine: Machine) -> str:
    return mesh or (block.partition("@")[0] if block else f"1x{len(machine.chips)}")


def _site(
    machine: Machine,
    mesh: str,
    cluster_axis: int | str,
    topology: str,
    num_links: int | str,
    block: str | None,
    collective: Op,
) -> Site | None:
    placed_as = (collective.topology or "line") if topology == "auto" else topology
    return find_site(machine, mesh, cluster_axis, placed_as, num_links, block)


def _fabric(fabric: str | None, site: Site | None) -> str:
    return fabric or (site.placement.fabric if site else "1d")


def _memory(
    buffer: str, memory_layout: str, shard_shape: Shape | None, shard_grid: str | None, orientation: str
) -> Memory:
    return Memory(buffer, memory_layout, shard_shape, shard_grid, orientation if memory_layout in SHARDED else None)


def _out_buffer(out_buffer: str | None, buffer: str, memory_layout: str, out_memory_layout: str) -> str:
    newly_sharded = out_memory_layout in SHARDED and memory_layout not in SHARDED
    return out_buffer or ("l1" if newly_sharded else buffer)


def _out_memory(
    out_buffer: str,
    out_memory_layout: str,
    out_shard_shape: Shape | None,
    out_shard_grid: str | None,
    shard_grid: str | None,
    orientation: str,
) -> Memory:
    grid = out_shard_grid or (shard_grid if out_memory_layout in SHARDED else None)
    return _memory(out_buffer, out_memory_layout, out_shard_shape, grid, orientation)


def _reshape(op: str, machine: Machine, shape: Shape, devices: int, dim: int, concat_dim: int) -> Shape:
    values = {"op": op, "shape": shape, "mesh": f"1x{devices}", "dim": dim, "concat_dim": concat_dim}
    return case_of(values, machine).result.shape


_BEFORE_TENSORS: dict[str, Callable[..., Any]] = {
    "uses_dim": lambda collective: collective.uses_dim,
    "reshape": lambda op, machine: partial(_reshape, op, machine),
    "rank": lambda shape: len(shape),
    "mesh": _mesh,
    "num_devices": group_size,
    "topology": lambda topology, collective: topology or collective.topology or "ring",
    "site": _site,
    "fabric": _fabric,
    "placement": placement_for,
    "out_dtype": lambda out_dtype, dtype: out_dtype or dtype,
    "api": _api,
    "buffer": lambda buffer, memory_layout: buffer or ("l1" if memory_layout in SHARDED else "dram"),
    "memory": _memory,
    "source": lambda shape, dtype, layout, memory: TensorSpec(shape, dtype, layout, memory),
    "out_memory_layout": lambda out_memory_layout, memory_layout: out_memory_layout or memory_layout,
    "out_buffer": _out_buffer,
    "out_memory": _out_memory,
    # A derived name hides a user's axis of that name, so each new one begins with an underscore.
    "_declarations": lambda collective: collective._declarations,
    "_is_dispatched": lambda trace, sub_device: trace or sub_device != "none",
    # Slow dispatch waits for each call, so it can run a burst, but shows nothing by it.
    "_wants_fast_dispatch": lambda _is_dispatched, burst: _is_dispatched or burst > 1,
}
_AFTER_TENSORS: dict[str, Callable[..., Any]] = {
    "_tensor_errors": lambda _listing: _listing.errors,
    "copies": lambda _listing: len(_listing.spreads),
    "_folded_slots": folded_slots,
    "_folded_source": lambda source: TensorSpec(folded(source.shape), *source[1:]),
    "_source_bytes": lambda _folded_source, machine: bytes_per_bank(_folded_source, machine),
}
_COSTLY: dict[str, Callable[..., Any]] = {
    "_tensors": tensors_of,
    "result": lambda _listing, source, out_memory, out_dtype: spec_of(
        _listing.slots[-1][0], source, out_memory, out_dtype
    ),
    "_footprint": footprint_of,
}
# Every result shows these, declared or not, so that results from different suites can be read together.
_ALWAYS_SHOWN = {"mesh", "topology", "fabric", "num_links", "api", "layout", "dtype", "buffer", "memory_layout"}


@per_registry
def field_names() -> tuple[str, ...]:
    """Returns the names that results show and --where reads."""
    op, mesh, *others = current().fields
    return (op, mesh, "num_devices", *others, "rank")


@per_registry
def namespace(machine: Machine) -> Namespace:
    """Returns all that a rule may read."""
    registry = current()

    def formulas(functions: Mapping[str, Callable[..., Any]]) -> dict[str, Formula]:
        return {name: Formula.of(function, f"working out {name}") for name, function in functions.items()}

    derived = {"collective": Formula(registry.op, ("op",), "finding the op"), **formulas(_BEFORE_TENSORS)}
    derived["_asked"] = Formula(_asked, ("dtype", "out_dtype", *OPTIONAL[:-1]), "working out what the call is asked")
    derived |= {name: _filled_in(field) for name, field in registry.own_fields.items() if field._work_out}
    derived |= {
        "_listing": _listing_formula(tuple(op._declarations for op in registry.ops.values())),
        **formulas(_AFTER_TENSORS),
        **{name: replace(formula, is_costly=True) for name, formula in formulas(_COSTLY).items()},
    }
    # A suite may have a helper axis with a field's name. Our own rules mean the field, and read it by these names.
    derived |= {f"_{name}": Formula(lambda value: value, (name,), name) for name in registry.fields}
    return Namespace({"machine": machine}, registry.defaults, derived)


def value_if_unset(field: Field, op: Op, names: Mapping[str, Any]) -> Any:
    """Returns a field's default for one case. One op's mistake in working it out must not stop another op."""
    if not field._work_out:
        return field.default
    try:
        return field.parse(field._work_out(names))
    except Exception as error:
        if field.name in op.own_fields:
            raise SweepError(f"{field._work_out.label} failed: {located(error)}") from None
        return None


def _filled_in(field: Field) -> Formula:
    reads = field._work_out.reads if field._work_out else ()

    def value(given: Any, op: Op, *values: Any) -> Any:
        return value_if_unset(field, op, dict(zip(reads, values, strict=True))) if given is None else given

    return Formula(value, (field.name, "collective", *reads), f"working out {field.name}")


@lru_cache(maxsize=64)
def _listing_formula(of_ops: tuple[Declarations, ...]) -> Formula:
    """Returns one formula for some ops, which reads whatever the declarations of any of them read."""
    read = (name for declarations in of_ops for callback in declarations if callback for name in callback.reads)
    reads = tuple(dict.fromkeys(read))

    def listing(declarations: Declarations, *values: Any) -> Listing:
        return listing_of(declarations, dict(zip(reads, values, strict=True)))

    return Formula(
        listing, ("_declarations", *reads), "working out the tensors", None, lambda some: _listing_formula(tuple(some))
    )


class Resolved(dict[str, Any]):
    """This holds every name for one vector, and works each out when it is first read."""

    def __init__(self, values: Mapping[str, Any], machine: Machine) -> None:
        super().__init__(machine=machine)
        self._namespace = namespace(machine)
        self._given = {**self._namespace.defaults, **values}

    def __missing__(self, name: str) -> Any:
        formula = self._namespace.derived.get(name)
        if formula is None:
            return self._given[name]
        self[name] = formula.function(*[self._given[read] if read == name else self[read] for read in formula.reads])
        return self[name]


def case_of(values: Mapping[str, Any], machine: Machine) -> Case:
    return Case.of(values, Resolved(values, machine))


def params_of(values: Mapping[str, Any], machine: Machine) -> Values:
    """Returns a vector as results show it. A field that its op lacks shows only if it was set to something."""
    known = Resolved(values, machine)
    op = known["collective"]
    shown = _ALWAYS_SHOWN | {"num_devices"} | {name for name, value in values.items() if value is not None}
    shown |= {"dim"} if op.uses_dim else set()
    for name, field in current().own_fields.items():
        if name in shown and name not in op.own_fields and known[name] == value_if_unset(field, op, known):
            shown.remove(name)
    return {name: known[name] for name in field_names() if name in shown}


def values_of(params: Mapping[str, Any]) -> Values:
    """Returns the same case again, from a result's params."""
    registry = current()
    registry.op(params["op"])
    for name in params.keys() - set(field_names()):
        raise SweepError(f"the case has the field '{name}', which no op has now. Register it again to run the case.")
    return {name: registry.parse(name, value) for name, value in params.items() if name in registry.fields}


def as_stored(name: str, operand: str) -> str:
    """Returns an operand of --where in its field's one spelling."""
    try:
        return show(current().parse(name, operand))
    except SweepError as error:
        if operand.lower() == "none":
            return operand
        raise SweepError(f"--where: {name}: {error}.") from None


# A cover avoids these vectors where it can, since one that is not judged covers nothing.
OFTEN_UNSUPPORTED = Formula.of(
    lambda memory_layout, out_memory_layout, _is_dispatched: (
        _is_dispatched or "single_bank" in (memory_layout, out_memory_layout)
    ),
    "",
)


def check_condition(condition: where.Expression, blocks: Iterable[Block]) -> None:
    """Refuses a comparison that can never hold. `num_links > 1` can, even where every vector has `auto`."""
    doubtful = (
        each for each in where.comparisons(condition) if each.index is not None or not _takes_numbers(each.name)
    )
    where.check(where.Junction("and", tuple(doubtful)), blocks)


def names_of(axes: Sequence[str], helpers: Collection[str], *, collective: bool) -> list[str]:
    """Returns the names that --where may read in a suite."""
    return [*field_names(), *helpers] if collective else list(axes)


def condition_for(
    text: str, axes: Sequence[str], helpers: Collection[str], *, collective: bool
) -> where.Expression | None:
    """Returns --where with its values spelled as a suite stores them, or None if the suite lacks one of its names."""
    condition, as_typed = where.parse(text), helpers if collective else axes
    if not {each.name for each in where.comparisons(condition)} <= set(names_of(axes, helpers, collective=collective)):
        return None
    return where.respelled(condition, lambda name, operand: operand if name in as_typed else as_stored(name, operand))


def _takes_numbers(name: str) -> bool:
    with suppress(SweepError):
        return name in current().fields and type(current().parse(name, 1)) is int
    return False
