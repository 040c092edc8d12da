"""Validity rules mark what can never work, by the machine's wiring, its memory, the tensor format or the op.

Most are checks: functions that name the fields and derived names that they read, and return the reason or None.
`built_in_rules` gives their order. The first to call a vector invalid decides, so each may count on those before it.
"""

from collections.abc import Sequence
from dataclasses import replace

from cclsweep.cases.case import Asked, Listing
from cclsweep.cases.cores import CoreSet
from cclsweep.cases.derived import value_if_unset
from cclsweep.cases.field import Field
from cclsweep.cases.finding import only_for
from cclsweep.cases.footprint import Footprint, problem_with
from cclsweep.cases.op import Op, overrulable
from cclsweep.cases.reference import rounding_of, summed_as
from cclsweep.cases.registry import current, per_registry
from cclsweep.cases.tensors import FULL_TILE, SHARDED, SHARDED_2D, Memory, Shape, TensorSpec
from cclsweep.errors import SweepError
from cclsweep.machines.arch import L1_SMALL_BYTES
from cclsweep.machines.machine import Machine
from cclsweep.machines.placement import TORUS_FABRICS, Placement, Site, torus_fabrics_of
from cclsweep.space.formula import Formula, Value
from cclsweep.space.rules import Rule, Stage, check, quarantine


@per_registry
def built_in_rules() -> tuple[Rule, ...]:
    """Returns the rules of the machine, of the fields and of the ops."""
    registry = current()

    # No must_reject overrides these: asking a real machine for links that it lacks has hung it.
    rules = [
        check(Stage.INVALID, fits_wiring),
        check(Stage.INVALID, fabric_serves),
        check(Stage.INVALID, fabric_takes_packets),
        check(Stage.INVALID, call_honours_fields),
    ]
    for name, field in registry.own_fields.items():
        # A suite may cross `dim` with ops that have none. Those vectors run, and their results show the dim.
        if name != "dim":
            rules.append(_belongs_to_op(field))
    rules += [
        check(Stage.INVALID, call_takes_options),
        check(Stage.INVALID, sub_device_exists),
        check(Stage.INVALID, has_tiles_to_size),
        check(Stage.INVALID, sharding_is_described),
        _only_if(Formula.of(lambda data: data != "exact", "the data"), check(Stage.INVALID, data_can_be_judged)),
    ]

    # A must_reject runs what these call invalid, to see ttnn refuse it.
    rules.append(check(Stage.MALFORMED, has_peers))
    for name, field in registry.fields.items():
        is_common = name not in registry.own_fields
        ops = [op.name for op in registry.ops.values() if is_common or name in op.own_fields]
        rules += [_only_for(ops, rule) for rule in field.rules]
    rules += [
        check(Stage.MALFORMED, input_can_exist),
        check(Stage.MALFORMED, tensors_fit),
        quarantine(
            "a kernel traps when a line is folded into a block on a 1D fabric",
            when=lambda placement: placement.folded and not placement.is_2d,
        ),
    ]
    for op in registry.ops.values():
        rules += [_only_for([op.name], rule) for rule in op.rules]

    # It comes last, so that it sees only the cases that no other rule has explained.
    last_check = _SelfExplaining(_declares_its_tensors, ("op", "_tensor_errors"), "the op's tensors")
    rules.append(Rule(Stage.MALFORMED, None, (last_check,)))
    return tuple(rules)


def fits_wiring(
    machine: Machine,
    mesh: str,
    site: Site | None,
    num_devices: int,
    topology: str,
    num_links: int | str,
    block: str | None,
) -> str | None:
    if site is None and block:
        return f"the block {block} must lie within the {machine.title}, and have as many chips as the {mesh} mesh"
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
    if placement.fabric in TORUS_FABRICS and placement.fabric not in torus_fabrics_of(machine):
        if machine.torus:
            return f"{machine.title} devices wrap round only one way; use fabric={torus_fabrics_of(machine)[0]}"
        return f"a torus fabric needs cables that wrap round the mesh, which {machine.title} devices lack"
    # A public reduction goes along one axis and then the other, so it makes no turn. Nor does a composite whole sum.
    goes_axis_by_axis = collective.reduces and (api == "public" or not collective.uses_dim)
    must_turn = site.placement.fabric == "2d" and not site.placement.folded and not goes_axis_by_axis
    if must_turn and not placement.is_2d:
        return "a 2D mesh with no cluster axis needs the 2d fabric"
    return None


def fabric_takes_packets(packet_bytes: int | str, machine: Machine) -> str | None:
    if packet_bytes == "auto":
        return None
    arch = machine.arch
    if int(packet_bytes) > arch.largest_packet_bytes or int(packet_bytes) % arch.l1_alignment:
        sizes = f"a multiple of {arch.l1_alignment}, up to {arch.largest_packet_bytes}"
        return f"packet_bytes must be {sizes}, on {machine.title} devices"
    return None


def call_honours_fields(
    collective: Op, api: str, num_links: int | str, topology: str, fabric: str, num_devices: int, placement: Placement
) -> str | None:
    # With no topology, ttnn takes a ring where it can.
    taken = "ring" if topology == "auto" else topology
    if collective.topology and collective.topology != taken:
        twin = current().twin_of(collective, taken)
        always = f"{collective.name} is always a {collective.topology}"
        with_api = "" if api == collective.general_apis[0] else f", with api={api}"
        return f"{always}; use {twin.name}{with_api}" if twin else always
    if api in collective.honours_links or api not in collective.calls:
        return None

    call = f"the {api} call of {collective.name}"
    if num_links != "auto":
        return f"{call} cannot be given a link count"
    if collective.topology == topology == "ring" and fabric == "1d" and num_devices > 2 and not placement.folded:
        return f"{call} would follow the 1d fabric and run as a line"
    if collective.topology == "line" and fabric == "1d_ring":
        return f"{call} would follow the 1d_ring fabric and run as a ring"
    return None


def _belongs_to_op(field: Field) -> Rule:
    """Returns the check that a field which only some ops have is left at its default by the others."""
    default_reads = field._work_out.reads if field._work_out else ()

    def problem(op: Op, value: Value, *inputs: Value) -> str | None:
        if field.name in op.own_fields:
            return None
        default = value_if_unset(field, op, dict(zip(default_reads, inputs, strict=True)))
        return None if value == default else f"{op.name} has no {field.name}"

    formula = Formula(problem, ("collective", field.name, *default_reads), f"checking {field.name}")
    return Rule(Stage.INVALID, None, (formula,), checks=field.name)


def call_takes_options(collective: Op, api: str, _asked: Asked) -> str | None:
    for name, _ in _asked:
        if name not in collective.honours[api]:
            return f"the {api} call of {collective.name} cannot be given {name}"
    return None


def sub_device_exists(sub_device: str, machine: Machine) -> str | None:
    if sub_device == "none":
        return None
    bounds = CoreSet.parse(sub_device).bounds
    wide, high = machine.cores
    if bounds.x1 >= wide or bounds.y1 >= high:
        return f"the sub-device is off the chip's {wide}x{high} cores"
    return None


def has_tiles_to_size(tile: Shape, layout: str) -> str | None:
    return "a tile's size needs layout=tile" if tile != FULL_TILE and layout != "tile" else None


def sharding_is_described(memory: Memory, out_memory: Memory) -> str | None:
    if memory.layout in SHARDED and not (memory.shard_shape and memory.grid):
        return "a sharded input needs a shard_shape and a shard_grid"
    if out_memory.layout in SHARDED and not out_memory.grid:
        return "a sharded output needs an out_shard_grid"
    for config in (memory, out_memory):
        if config.layout not in SHARDED and (config.shard_shape or config.grid):
            return "a shard shape or grid needs a memory layout of width, height, block or nd"
        if config.layout in SHARDED_2D and config.shard_shape and len(config.shard_shape) != 2:
            return f"a {config.layout} shard has a height and a width; only nd shards may have another rank"
    return None


def data_can_be_judged(
    collective: Op, data: str, dtype: str, fp32_accumulate: bool | str, num_devices: int, _listing: Listing
) -> str | None:
    own_maker = _listing.makers[0]
    if own_maker and "data" not in Formula.of(own_maker, "the data of input 0").reads:
        return f"{collective.name} makes its own data, so it cannot be given data={data}"
    dtype = summed_as(dtype, fp32_accumulate)
    rounding = rounding_of(dtype, num_devices) if collective.reduces else None
    # The largest partial sum is about half of all the terms. A bound of more than one term would hide a lost chip.
    if rounding and rounding.share * max(num_devices, 4) >= 2:
        return f"{dtype} has too few bits to bound a sum of {num_devices} real numbers; use data=exact"
    return None


def has_peers(num_devices: int) -> str | None:
    return "a collective needs at least 2 devices" if num_devices < 2 else None


def input_can_exist(_folded_source: TensorSpec, machine: Machine) -> str | None:
    return problem_with(_folded_source, machine, "input")


def tensors_fit(_footprint: Footprint, machine: Machine, burst: int, l1_small_size: int) -> str | None:
    if _footprint.problem:
        return _footprint.problem
    tensors = "the input and output" if burst == 1 else "the inputs and outputs of the burst"
    # The machine's figure is what is left beside the usual size of L1_SMALL.
    l1_room = machine.l1_bytes_per_core + L1_SMALL_BYTES - l1_small_size
    if _footprint.l1 * burst > l1_room:
        return f"{tensors} cannot fit in L1"
    if _footprint.dram * burst > machine.dram_bytes_per_bank:
        return f"{tensors} cannot fit in DRAM"
    return None


def _declares_its_tensors(op: str, errors: tuple[tuple[str, str], ...]) -> None:
    """Raises SweepError for a case that no rule explains. To mark it invalid would hide a mistake in the op."""
    if errors:
        _, error = errors[0]
        raise SweepError(f"op '{op}': {error}. Mend it, or give the op a rule that marks such a case invalid")


class _SelfExplaining(Formula):
    """A formula whose errors say all that is needed, so its arguments are not added to them."""

    def for_rows(self, columns: Sequence[Sequence[Value]]) -> list[Value]:
        return list(map(self.function, *columns))


def _only_for(ops: list[str], rule: Rule) -> Rule:
    """Returns a rule of a field or of an op, for the vectors of those ops alone."""
    return only_for(ops, overrulable(rule))


def _only_if(condition: Formula, rule: Rule) -> Rule:
    return replace(rule, conditions=(condition, *rule.conditions))
