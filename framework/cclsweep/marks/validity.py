"""These rules mark what can never work, by the machine's wiring, its memory, the tensor format or the op."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from cclsweep.cases.case import Asked, Listing
from cclsweep.cases.cores import CoreSet
from cclsweep.cases.derived import value_if_unset
from cclsweep.cases.field import Field
from cclsweep.cases.footprint import Footprint, problem_with
from cclsweep.cases.op import Op, overrulable
from cclsweep.cases.reference import rounding_of
from cclsweep.cases.registry import current, per_registry
from cclsweep.cases.tensors import SHARDED, Memory, TensorSpec
from cclsweep.errors import SweepError
from cclsweep.machines.arch import L1_SMALL_BYTES
from cclsweep.machines.machine import Machine
from cclsweep.machines.placement import Placement, Site
from cclsweep.space.formula import Formula
from cclsweep.space.rules import Rule, Stage, check, quarantine

# Suites cross `dim` with ops that have none, and those vectors have always run. Results still show the dim.
_HARMLESS_STRAYS = ("dim",)


def fits_wiring(
    machine: Machine,
    mesh: str,
    site: Site | None,
    num_devices: int,
    topology: str,
    num_links: int | str,
    _block: str | None,
) -> str | None:
    if site is None and _block:
        return f"the block {_block} must lie within the {machine.title}, and have as many chips as the {mesh} mesh"
    if site is None:
        return f"a {mesh} mesh does not fit on {machine.title} devices"
    if num_links != "auto" and int(num_links) > site.links:
        rows, columns = site.placement.mesh
        return f"{rows * columns} devices with {num_links} links are not supported on {machine.title} devices"
    if topology == "ring" and num_devices > 2 and not site.closes_ring:
        # ttnn would run some of these as a line without a word, and the pass would be credited to a ring.
        return f"no cable closes a ring of {num_devices} in a {mesh} mesh on {machine.title} devices; use a line"
    return None


def fabric_serves(machine: Machine, site: Site, placement: Placement, collective: Op, api: str) -> str | None:
    if "torus" in placement.fabric and not machine.torus:
        return f"a torus fabric needs cables that wrap round the mesh, which {machine.title} devices lack"
    # A public reduction goes along one axis and then the other, so it makes no turn. Nor does a composite whole sum.
    by_axes = collective.reduces and (api == "public" or not collective.uses_dim)
    turns = site.placement.fabric == "2d" and not site.placement.folded and not by_axes
    return "a 2D mesh with no cluster axis needs the 2d fabric" if turns and not placement.is_2d else None


def call_honours_fields(
    collective: Op, api: str, num_links: int | str, topology: str, fabric: str, num_devices: int, placement: Placement
) -> str | None:
    # With no topology, ttnn takes a ring where it can.
    if collective.topology not in (None, "ring" if topology == "auto" else topology):
        return f"{collective.name} is always a {collective.topology}"
    if api in collective.honours_links or api not in collective.calls:
        return None
    if num_links != "auto":
        return f"the {api} call of {collective.name} cannot be given a link count"
    if collective.topology == topology == "ring" and fabric == "1d" and num_devices > 2 and not placement.folded:
        return f"the {api} call of {collective.name} would follow the 1d fabric and run as a line"
    if collective.topology == "line" and fabric == "1d_ring":
        return f"the {api} call of {collective.name} would follow the 1d_ring fabric and run as a ring"
    return None


def call_takes_options(collective: Op, api: str, _asked: Asked) -> str | None:
    lacking = [name for name, _ in _asked if name not in collective.honours[api]]
    return f"the {api} call of {collective.name} cannot be given {lacking[0]}" if lacking else None


def sub_device_exists(_sub_device: str, machine: Machine) -> str | None:
    *_, last_x, last_y = CoreSet.parse("0,0-0,0" if _sub_device == "none" else _sub_device).bounds
    wide, high = machine.cores
    return f"the sub-device is off the chip's {wide}x{high} cores" if last_x >= wide or last_y >= high else None


def data_can_be_judged(collective: Op, _data: str, dtype: str, num_devices: int, _listing: Listing) -> str | None:
    if (own := _listing.makers[0]) and "data" not in Formula.of(own, "the data of input 0").reads:
        return f"{collective.name} makes its own data, so it cannot be given data={_data}"
    rounding = rounding_of(dtype, num_devices) if collective.reduces else None
    # The largest partial sum is about half of all the terms. A bound of more than one term would hide a lost chip.
    if rounding and rounding.share * max(num_devices, 4) >= 2:
        return f"{dtype} has too few bits to bound a sum of {num_devices} real numbers; use data=exact"
    return None


def _belongs_to_op(field: Field) -> Rule:
    reads = field._work_out.reads if field._work_out else ()

    def stray(op: Op, value: Any, *values: Any) -> str | None:
        if field.name in op.own_fields or value == value_if_unset(field, op, dict(zip(reads, values, strict=True))):
            return None
        return f"{op.name} has no {field.name}"

    return Rule(
        Stage.INVALID, None, (Formula(stray, ("collective", f"_{field.name}", *reads), f"checking {field.name}"),)
    )


def sharding_is_described(memory: Memory, out_memory: Memory) -> str | None:
    if memory.layout in SHARDED and not (memory.shard_shape and memory.grid):
        return "a sharded input needs a shard_shape and a shard_grid"
    if out_memory.layout in SHARDED and not out_memory.grid:
        return "a sharded output needs an out_shard_grid"
    if any(each.layout not in SHARDED and (each.shard_shape or each.grid) for each in (memory, out_memory)):
        return "a shard shape or grid needs a memory layout of width, height or block"
    return None


def has_peers(num_devices: int) -> str | None:
    return "a collective needs at least 2 devices" if num_devices < 2 else None


def input_can_exist(_folded_source: TensorSpec, machine: Machine) -> str | None:
    return problem_with(_folded_source, machine, "input")


def tensors_fit(_footprint: Footprint, machine: Machine, _burst: int, _l1_small_size: int) -> str | None:
    problem, l1, dram, _ = _footprint
    if problem:
        return problem
    tensors = "the input and output" if _burst == 1 else "the inputs and outputs of the burst"
    if l1 * _burst > machine.l1_bytes_per_core + L1_SMALL_BYTES - _l1_small_size:
        return f"{tensors} cannot fit in L1"
    return f"{tensors} cannot fit in DRAM" if dram * _burst > machine.dram_bytes_per_bank else None


def _folded_on_1d(placement: Placement) -> bool:
    return placement.folded and not placement.is_2d


def _declares_its_tensors(op: str, errors: tuple[tuple[str, str], ...]) -> None:
    """Raises SweepError for a case that no rule explains. To mark it invalid would hide a mistake in the op."""
    for _, error in errors:
        raise SweepError(f"op '{op}': {error}. Mend it, or give the op a rule that marks such a case invalid")


class _Unwrapped(Formula):
    """This formula's errors say all that is needed, so its arguments are not added to them."""

    def each(self, columns: Sequence[Sequence[Any]]) -> list[Any]:
        return list(map(self.function, *columns))


def _only_for(ops: list[str], rule: Rule) -> Rule:
    return replace(overrulable(rule), conditions=(Formula(ops.__contains__, ("op",), "the op"), *rule.conditions))


@per_registry
def built_in_rules() -> tuple[Rule, ...]:
    """Returns the rules of the machine, of the fields and of the ops. Of those that say invalid, the first decides."""
    ops, fields = current().ops, current().fields.values()
    own, judged = current().own_fields, check(Stage.INVALID, data_can_be_judged)
    having = {
        each: [n for n, op in ops.items() if each.name not in own or each.name in op.own_fields] for each in fields
    }
    return (
        # No must_reject overrides these: asking a real machine for links that it lacks has hung it.
        *(check(Stage.INVALID, function) for function in (fits_wiring, fabric_serves, call_honours_fields)),
        *(_belongs_to_op(field) for name, field in own.items() if name not in _HARMLESS_STRAYS),
        *(
            check(Stage.INVALID, function)
            for function in (call_takes_options, sub_device_exists, sharding_is_described)
        ),
        replace(judged, conditions=(Formula("exact".__ne__, ("_data",), "the data"), *judged.conditions)),
        check(Stage.MALFORMED, has_peers),
        *(_only_for(having[field], rule) for field in fields for rule in field.rules),
        *(check(Stage.MALFORMED, function) for function in (input_can_exist, tensors_fit)),
        quarantine("a kernel traps when a line is folded into a block on a 1D fabric", when=_folded_on_1d),
        *(_only_for([name], rule) for name, op in ops.items() for rule in op.rules),
        Rule(Stage.MALFORMED, None, (_Unwrapped(_declares_its_tensors, ("op", "_tensor_errors"), "the op's tensors"),)),
    )
