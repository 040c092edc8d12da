"""Whether ttnn may run out of memory in a call whose own tensors fit. This bounds the out-of-memory findings.

Beside a call's inputs and outputs, ttnn needs room for two things:

- Intermediates. Which there are follows from the implementation that it picks (see bounds.py).
- Circular buffers, which lie at the bottom of L1 and must not reach the lowest tensor.

Both are estimated from above, and the bound is not exact: ttnn frees some intermediates early, and the allocator
leaves gaps. The intermediates follow tt-metal's source. The sizes of circular buffers are rounded up from
its error messages.

The findings apply only if the tensors also take more than a quarter of L1 or of DRAM. That alone decides where there is
no estimate: for a call with intermediates that is sharded or spans a 2D mesh, and for any op that is not named here.

The estimate was fitted to 900 random calls on the mock, and then tried on 700 others. It foresaw all 99 of those that
ran out of memory. Of the 562 that had room, the two tests together cover 59. A composite can also run out of memory
with tensors that take less than a quarter, as 3 of the 99 did. That is reported as a failure.
"""

from cclsweep.cases.footprint import Footprint
from cclsweep.cases.op import scaled
from cclsweep.cases.tensors import BLOCK_FLOATS, ELEMENT_BYTES, TILE, Memory, TensorSpec, bytes_per_bank
from cclsweep.machines.arch import L1_SMALL_BYTES
from cclsweep.machines.machine import Machine
from cclsweep.machines.placement import Placement
from cclsweep.marks import bounds
from cclsweep.marks.bounds import BROADCASTS, GATHERS

_ONLY_MOVE = (*GATHERS, *BROADCASTS, "all_to_all", "mesh_partition")
_MODELLED = (*_ONLY_MOVE, "point_to_point", "reduce_scatter", "all_reduce")
# The circular buffers of kernels that only move pages, and of those that add them.
_MOVING_BYTES = 64 * 1024
_ADDING_BYTES = 200 * 1024
# A row-major page is a whole row. A kernel that moves rows holds this many.
_ROWS_MOVED = 6
# One that turns rows into tiles, or back, holds two rows of tiles on each side.
_ROWS_CONVERTED = 4 * TILE


def may_run_short(
    op: str,
    api: str,
    source: TensorSpec,
    result: TensorSpec,
    dim: int,
    num_devices: int,
    placement: Placement,
    cluster_axis: int | str,
    burst: int,
    l1_small_size: int,
    _footprint: Footprint,
    machine: Machine,
    use_broadcast: bool,
) -> bool:
    """Returns False if there is surely room. It returns True for a call that it has no model of."""
    if op not in _MODELLED or use_broadcast:
        return True
    call = (op, api, source, result, dim, num_devices, placement, cluster_axis, machine, use_broadcast)
    is_composite = op in (*GATHERS, "reduce_scatter", "all_reduce") and bounds.may_be_composite(*call)
    has_intermediates = is_composite or op not in _ONLY_MOVE
    is_sharded = source.memory.grid or result.memory.grid
    if has_intermediates and (is_sharded or bounds.spans_both_axes(placement, cluster_axis)):
        return True

    needed = {"l1": _footprint.l1 * burst, "dram": _footprint.dram * burst}
    if is_composite:
        intermediates = _of_composite(op, source, result, num_devices)
    else:
        intermediates = _of_native(op, api, source, result, num_devices)
    for copies, spec, buffer in intermediates:
        needed[buffer] += copies * bytes_per_bank(spec._replace(memory=Memory(buffer, "interleaved")), machine)
    if needed["l1"]:
        needed["l1"] += _circular_buffer_bytes(op, source, result, is_composite=is_composite)

    # The machine's figure is what is left beside the usual size of L1_SMALL.
    l1_room = machine.l1_bytes_per_core + L1_SMALL_BYTES - l1_small_size
    return needed["l1"] > l1_room or needed["dram"] > machine.dram_bytes_per_bank


# So many copies of a tensor, interleaved in "l1" or "dram".
_Intermediates = list[tuple[int, TensorSpec, str]]


def _of_native(op: str, api: str, source: TensorSpec, result: TensorSpec, num_devices: int) -> _Intermediates:
    if op in _ONLY_MOVE:
        return []
    if op == "point_to_point":
        return [(1, source, source.memory.buffer)]
    # A line keeps a partial sum for each direction.
    partial_sums = (2, source, "dram" if api == "public" else source.memory.buffer)
    if op == "reduce_scatter":
        return [partial_sums]
    dim = bounds.all_reduce_scatter_dim(source, num_devices)
    assert dim is not None
    scattered = result._replace(shape=scaled(result.shape, dim, over=num_devices))
    return [partial_sums, (1, scattered, result.memory.buffer)]


def _of_composite(op: str, source: TensorSpec, result: TensorSpec, num_devices: int) -> _Intermediates:
    buffers = {source.memory.buffer, result.memory.buffer}
    if op in GATHERS:
        # A copy of every input, and then their concatenation, which is in DRAM whatever was asked for.
        rows = _widened(source)._replace(layout="row_major")
        copies = num_devices + 1 if source.layout == "row_major" else 2 * num_devices + 1
        return [(copies, rows, source.memory.buffer), (2, _widened(result), "dram")]
    if op == "reduce_scatter":
        # Each slice is padded to whole tiles. They are split, tilized, padded and joined, and then summed in DRAM.
        slices = _widened(result)._replace(layout="tile")
        return [(4 * num_devices, slices, buffer) for buffer in buffers] + [(2 * num_devices, slices, "dram")]
    # all_reduce gathers every input, joins them and tilizes that.
    # In float32 it then makes the devices a tile's rows, and holds two such tensors.
    copies = 3 * num_devices + (2 * TILE if source.dtype == "float32" else 0)
    return [(copies, _widened(source)._replace(layout="tile"), buffer) for buffer in {*buffers, "dram"}]


def _widened(spec: TensorSpec) -> TensorSpec:
    """Returns a tensor in the dtype that a composite works in."""
    return spec._replace(dtype="bfloat16") if spec.dtype in BLOCK_FLOATS else spec


def _circular_buffer_bytes(op: str, source: TensorSpec, result: TensorSpec, *, is_composite: bool) -> int:
    fixed = _MOVING_BYTES if op in (*_ONLY_MOVE, "point_to_point") else _ADDING_BYTES
    row_bytes = int(max(source.shape[-1], result.shape[-1]) * ELEMENT_BYTES[_widened(source).dtype])
    if is_composite and (source.layout == "tile" or op not in GATHERS):
        return max(fixed, _ROWS_CONVERTED * row_bytes)
    if source.layout == "row_major":
        return max(fixed, _ROWS_MOVED * row_bytes)
    return fixed
