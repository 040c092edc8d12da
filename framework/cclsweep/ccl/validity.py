"""What can never work, by the machine's wiring, its memory, or the tensor format."""

from cclsweep.ccl.fields import DEFAULTS
from cclsweep.ccl.machines import Machine
from cclsweep.ccl.op import Op
from cclsweep.ccl.placement import Placement, Site
from cclsweep.ccl.tensors import (
    BLOCK_FLOATS,
    SHARDED,
    TILE,
    Memory,
    Shape,
    TensorSpec,
    ceil_div,
    corners,
    flat_shape,
    shard_slots,
    shares_of_memory,
)
from cclsweep.space.rules import Stage, check, quarantine


def fits_wiring(
    machine: Machine, mesh: str, site: Site | None, num_devices: int, topology: str, num_links: int | str
) -> str | None:
    if site is None:
        return f"a {mesh} mesh does not fit on {machine.title} devices"
    if num_links != "auto" and int(num_links) > site.links:
        rows, columns = site.placement.mesh
        return f"{rows * columns} devices with {num_links} links are not supported on {machine.title} devices"
    if topology == "ring" and num_devices > 2 and not site.closes_ring:
        # ttnn would run some of these as a line without a word, and the pass would be credited to a ring.
        return f"no cable closes a ring of {num_devices} in a {mesh} mesh on {machine.title} devices; use a line"
    return None


def fabric_serves(site: Site, fabric: str, topology: str, num_devices: int) -> str | None:
    if topology == "ring" and num_devices > 2 and fabric == "1d" and not site.placement.folded:
        return "a ring needs the 1d_ring or 2d fabric"
    if site.placement.fabric == "2d" and fabric != "2d" and not site.placement.folded:
        return "a 2D mesh with no cluster axis needs the 2d fabric"
    return None


def call_honours_fields(collective: Op, api: str, num_links: int | str, topology: str, fabric: str) -> str | None:
    if collective.topology not in (None, topology):
        return f"{collective.name} is always a {collective.topology}"
    if api in collective.honours_links or api not in collective.calls:
        return None
    if num_links != "auto":
        return f"the {api} call of {collective.name} cannot be given a link count"
    if collective.topology == "line" and fabric == "1d_ring":
        return f"the {api} call of {collective.name} would follow the 1d_ring fabric and run as a ring"
    return None


def fields_belong_to_op(collective: Op, dim: int, concat_dim: int, sender: int, receiver: int) -> str | None:
    is_set = {
        "concat_dim": concat_dim != dim,
        "sender": sender != DEFAULTS["sender"],
        "receiver": receiver != DEFAULTS["receiver"],
    }
    strays = [name for name, given in is_set.items() if given and name not in collective.own_fields]
    return f"{collective.name} has no {strays[0]}" if strays else None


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


def dims_exist(uses_dim: bool, rank: int, dim: int, concat_dim: int) -> str | None:
    exist = -rank <= dim < rank and -rank <= concat_dim < rank
    return "the dim is out of range for the shape" if uses_dim and not exist else None


def splits_evenly(shape: Shape, dim: int, num_devices: int) -> str | None:
    return "the size of the dim must divide by the number of devices" if shape[dim] % num_devices else None


def input_can_exist(source: TensorSpec, machine: Machine) -> str | None:
    if source.dtype in BLOCK_FLOATS and source.layout != "tile":
        return "block floats exist only in tile layout"
    return _shard_problem(source, machine, "input")


def tensors_fit(source: TensorSpec, result: TensorSpec, copies: int, machine: Machine) -> str | None:
    if problem := _shard_problem(result, machine, "output"):
        return problem
    shares = shares_of_memory(source, result, copies, machine)
    full = [buffer for buffer, share in shares.items() if share > 1]
    return f"the input and output cannot fit in {full[0].upper()}" if full else None


def _shard_problem(spec: TensorSpec, machine: Machine, which: str) -> str | None:
    buffer, layout, shard, grid, orientation = spec.memory
    if not (shard and grid):
        return None
    wide, high = machine.cores if buffer == "l1" else (machine.dram_banks, 1)
    *_, last_x, last_y = corners(grid)
    if last_x >= wide or last_y >= high:
        return f"the {which}'s shard grid is off the chip's {wide}x{high} {'cores' if buffer == 'l1' else 'DRAM banks'}"
    if spec.layout == "tile" and (shard[0] % TILE or shard[1] % TILE):
        return f"the {which}'s shards must be whole tiles"
    rows, columns = flat_shape(spec.shape, spec.layout)
    if (layout == "width" and shard[0] != rows) or (layout == "height" and shard[1] != columns):
        return f"the {which}'s {layout} shards must span its {'height' if layout == 'width' else 'width'}"
    down, across = shard_slots(layout, grid, orientation)
    if ceil_div(rows, shard[0]) > down or ceil_div(columns, shard[1]) > across:
        return f"the {which} needs more shards than its grid has cores"
    return None


def _folded_on_1d(placement: Placement) -> bool:
    return placement.folded and placement.fabric != "2d"


SPLITS_EVENLY = check(Stage.MALFORMED, splits_evenly)
RULES = (
    # No must_reject overrides these: asking a real machine for links that it lacks has hung it.
    *(
        check(Stage.INVALID, function)
        for function in (fits_wiring, fabric_serves, call_honours_fields, fields_belong_to_op, sharding_is_described)
    ),
    *(check(Stage.MALFORMED, function) for function in (has_peers, dims_exist, input_can_exist, tensors_fit)),
    quarantine("a kernel traps when a line is folded into a block on a 1D fabric", when=_folded_on_1d),
)
