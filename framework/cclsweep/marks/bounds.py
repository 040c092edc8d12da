"""Conditions that bound the findings: they say which calls each fault in ttnn covers.

Most faults lie on ttnn's composite paths, where it builds a collective from other ops. So many of these predict which
implementation ttnn 0.81.1 picks for a call.

A function whose parameters are all fields or derived names can be a rule's condition as it stands. `source` is a
case's first input, and `result` its first output.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod

from cclsweep.cases.cores import CoreSet
from cclsweep.cases.op import scaled
from cclsweep.cases.tensors import (
    ELEMENT_BYTES,
    FULL_TILE,
    REPLICATE,
    SHARDED,
    TILE,
    Mapper,
    Memory,
    Shape,
    TensorSpec,
    ceil_div,
    flat_shape,
    padded_shape,
    placements_of,
    round_up,
    tile_bytes,
)
from cclsweep.machines.arch import USUAL_PACKET_BYTES
from cclsweep.machines.machine import Machine
from cclsweep.machines.placement import Placement
from cclsweep.marks.shard_order import ShardOrder, shard_order

GATHERS = ("all_gather", "line_all_gather")
BROADCASTS = ("all_broadcast", "broadcast")
STRIDED_SCATTERS = ("strided_reduce_scatter", "minimal_matmul_strided_reduce_scatter")
STRIDED_GATHERS = ("strided_all_gather", "strided_all_gather_minimal_matmul")


# Padding and alignment.


def is_padded(spec: TensorSpec, dim: int) -> bool:
    """Returns whether the dim ends inside a tile."""
    return spec.layout == "tile" and _ends_inside_a_tile(spec.shape, dim, spec.tile)


def _ends_inside_a_tile(shape: Shape, dim: int, tile: Shape = FULL_TILE) -> bool:
    rank = len(shape)
    is_tiled = -rank <= dim < rank and dim % rank >= rank - 2
    return is_tiled and shape[dim] % tile[dim % rank - rank] != 0


def fills_full_tiles(spec: TensorSpec) -> bool:
    """Returns whether a tensor's tiles, whatever their size, would make up whole tiles of 32,32."""
    *_, rows, columns = padded_shape(spec)
    return rows % TILE == columns % TILE == 0


def tiles_unaligned(source: TensorSpec, machine: Machine) -> bool:
    """Returns whether a tile's bytes are not a multiple of its memory's alignment."""
    return tile_bytes(source.dtype, source.tile) % machine.arch.alignment(source.memory.buffer) != 0


def partitions_inside_a_tile(source: TensorSpec, result: TensorSpec, dim: int, num_devices: int) -> bool:
    """Returns whether a tiled dim's tiles, the last one padded, do not divide among the devices."""
    return is_padded(result, dim) and ceil_div(source.shape[dim], TILE) % num_devices != 0


def _page_width(spec: TensorSpec) -> int:
    """Returns the elements in a page of a row-major tensor: a row, or the part of one that is in a shard."""
    return (spec.memory.shard_shape or spec.shape)[-1]


def rows_end_inside_a_shard(spec: TensorSpec) -> bool:
    """Returns whether the last shard of each row of a row-major tensor is partly padding."""
    shard = spec.memory.shard_shape
    return spec.layout == "row_major" and shard is not None and spec.shape[-1] % shard[-1] != 0


def rows_unaligned(source: TensorSpec) -> bool:
    """Returns whether a row-major input's pages are not a multiple of 16 bytes."""
    return source.layout == "row_major" and _page_width(source) * ELEMENT_BYTES[source.dtype] % 16 != 0


def cuts_rows(source: TensorSpec) -> bool:
    """Returns whether each row lies in several shards."""
    return _page_width(source) < source.shape[-1]


def shard_rows_unaligned(source: TensorSpec, result: TensorSpec, machine: Machine) -> bool:
    """Returns whether the input or the output has its rows cut into shards whose width is not aligned."""
    for spec in (source, result):
        memory = spec.memory
        if spec.layout == "row_major" and memory.layout in ("width", "block") and memory.shard_shape:
            shard_bytes = memory.shard_shape[-1] * ELEMENT_BYTES[spec.dtype]
            if shard_bytes % machine.arch.alignment(memory.buffer):
                return True
    return False


def tile_exceeds_packet(spec: TensorSpec, packet_bytes: int | str) -> bool:
    """Returns whether the fabric's packets were made too small for one of a tensor's tiles."""
    return packet_bytes != "auto" and tile_bytes(spec.dtype, spec.tile) > int(packet_bytes)


# Which implementation ttnn picks.


def gather_may_be_composite(shape: Shape, layout: str, dim: int) -> bool:
    """Returns False for most of the calls for which `gather_is_composite` would, at far less cost."""
    return layout == "row_major" or _ends_inside_a_tile(shape, dim)


def gather_is_composite(
    source: TensorSpec, result: TensorSpec, dim: int, api: str, machine: Machine, use_broadcast: bool
) -> bool:
    """Returns whether an all-gather with an interleaved output is built from other ops."""
    if use_broadcast:
        return False
    if source.layout == "tile":
        return is_padded(source, dim)
    if api == "async":
        return True

    width = _page_width(source)
    if source.shape[-1] % width:
        return True
    page = int(width * ELEMENT_BYTES[source.dtype])
    out_page = int(result.shape[-1] * ELEMENT_BYTES[source.dtype])
    aligned_page = round_up(page, machine.arch.alignment(source.memory.buffer))
    aligned_out_page = round_up(out_page, machine.arch.alignment(result.memory.buffer))
    resizes_padded_pages = page != out_page and page != aligned_page
    return resizes_padded_pages or aligned_out_page < aligned_page


def all_reduce_scatter_dim(source: TensorSpec, num_devices: int) -> int | None:
    """Returns the dim that all_reduce scatters, counted from the end. With None, it gathers all and sums.

    That is the last dim whose tiles divide among the devices.
    """
    if source.layout == "row_major":
        return None
    for dim in range(-1, -len(source.shape) - 1, -1):
        size = source.shape[dim]
        tiles = ceil_div(size, source.tile[dim]) if dim >= -2 else size
        if tiles % num_devices == 0:
            return None if is_padded(source, dim) else dim
    return None


def is_unbuffered(api: str) -> bool:
    """Returns False for all_reduce's buffered call, which shares no kernel and no step with its other calls."""
    return api != "buffered"


def may_gather_and_sum(
    api: str, source: TensorSpec, num_devices: int, placement: Placement, cluster_axis: int | str
) -> bool:
    """Returns whether an all_reduce may gather every input to each device, and sum them there by other ops."""
    if not is_unbuffered(api):
        return False
    return spans_both_axes(placement, cluster_axis) or all_reduce_scatter_dim(source, num_devices) is None


def may_be_composite(
    op: str,
    api: str,
    source: TensorSpec,
    result: TensorSpec,
    dim: int,
    num_devices: int,
    placement: Placement,
    cluster_axis: int | str,
    machine: Machine,
    use_broadcast: bool,
) -> bool:
    """Returns whether a gather or a reduction may be built from other ops."""
    if op == "all_reduce":
        is_unsharded_first = is_unbuffered(api) and source.memory.shard_shape is not None
        return is_unsharded_first or may_gather_and_sum(api, source, num_devices, placement, cluster_axis)
    if op == "reduce_scatter":
        return source.layout == "row_major" or is_padded(result, dim)
    return gather_is_composite(source, result, dim, api, machine, use_broadcast)


def broadcasts_tiles(op: str, api: str, source: TensorSpec, dim: int, num_devices: int) -> bool:
    """Returns whether a call on a tiled input runs the kernels of a broadcast, as composite gathers and sums do."""
    if op in GATHERS:
        return is_padded(source, dim)
    if op == "all_reduce":
        return is_unbuffered(api) and all_reduce_scatter_dim(source, num_devices) is None
    return op in BROADCASTS


def may_multicast(op: str, api: str, topology: str, shape: Shape, layout: str, dim: int, use_broadcast: bool) -> bool:
    """Returns False for most of the calls for which `multicasts` would, at far less cost."""
    if op not in GATHERS or use_broadcast:
        return True
    return _is_async_ring(api, topology) or gather_may_be_composite(shape, layout, dim)


def multicasts(
    op: str,
    api: str,
    topology: str,
    source: TensorSpec,
    result: TensorSpec,
    dim: int,
    num_devices: int,
    machine: Machine,
    use_broadcast: bool,
) -> bool:
    """Returns whether a call sends one packet to several chips."""
    if op in GATHERS:
        is_composite = gather_is_composite(source, result, dim, api, machine, use_broadcast)
        return use_broadcast or is_composite or _is_async_ring(api, topology)
    if op == "all_reduce":
        # The async call ends with all_gather_async.
        return (
            not is_unbuffered(api)
            or _is_async_ring(api, topology)
            or all_reduce_scatter_dim(source, num_devices) is None
        )
    # all_gather_matmul runs the kernels of all_gather_async, always as a ring.
    return op in (*BROADCASTS, "all_gather_matmul")


def _is_async_ring(api: str, topology: str) -> bool:
    return api == "async" and topology != "line"


# Routes.


def spans_both_axes(placement: Placement, cluster_axis: int | str) -> bool:
    """Returns whether the group is the whole of a 2D mesh."""
    return 1 not in placement.mesh and cluster_axis == "none"


def bends(placement: Placement, machine: Machine) -> bool:
    """Returns whether a row of chips turns a corner of the machine."""
    if 1 not in placement.mesh:
        return False
    is_reshaped = placement.parent not in (machine.shape, machine.shape[::-1])
    is_snake = is_reshaped and max(placement.mesh) > max(machine.shape)
    return placement.folded or is_snake


def changes_row_and_column(placement: Placement, sender: int, receiver: int, num_devices: int) -> bool:
    """Returns whether two positions in a group that spans a 2D mesh share neither a row nor a column."""
    columns = placement.mesh[1]
    from_row, from_column = divmod(sender % num_devices, columns)
    to_row, to_column = divmod(receiver % num_devices, columns)
    return from_row != to_row and from_column != to_column


def packets_overrun(source: TensorSpec, packet_bytes: int | str, machine: Machine) -> bool:
    """Returns whether point_to_point puts more of its packets in a bank than its intermediate has room for.

    The intermediate has a row for each packet. If it is tiled, its pages are tiles, which are dealt round the banks one
    by one. The kernels deal out whole packets.
    """
    most_bytes = USUAL_PACKET_BYTES if packet_bytes == "auto" else int(packet_bytes)
    if source.dtype == "bfloat16":
        most_bytes = 1 << most_bytes.bit_length() - 1  # ttnn rounds down to a power of two
    page = tile_bytes(source.dtype, source.tile)
    tiles = prod(flat_shape(source.shape, "tile", source.tile)) // prod(source.tile)
    if page > most_bytes:
        packet, packets = most_bytes, tiles * ceil_div(page, most_bytes)
    else:
        tiles_per_packet = min(tiles, most_bytes // page)
        packet, packets = page * tiles_per_packet, ceil_div(tiles, tiles_per_packet)
    intermediate = (packets, int(packet // ELEMENT_BYTES[source.dtype]))
    pages = prod(flat_shape(intermediate, "tile", source.tile)) // prod(source.tile)

    bank_counts = [machine.arch.dram_banks]
    if source.memory.buffer == "l1":
        # Fast dispatch may take a row or a column of the cores.
        arch = machine.arch
        bank_counts = [prod(machine.cores), prod(arch.cores_left(arch.harvested(machine.cores) + 1))]
    return any(ceil_div(packets, banks) * packet > ceil_div(pages, banks) * page for banks in bank_counts)


# Labels.


def is_said_replicated(mesh_mapper: Mapper, placement: Placement, cluster_axis: int | str) -> bool:
    """Returns whether the input's label says that the devices of a group hold the same data."""
    by_axis = enumerate(zip(placements_of(mesh_mapper), placement.mesh, strict=True))
    return any(said == REPLICATE and size > 1 and cluster_axis in ("none", axis) for axis, (said, size) in by_axis)


def cuts_by_columns_what_rows_split(
    op: str, api: str, mesh_mapper: Mapper, placement: Placement, cluster_axis: int | str, dim: int, rank: int
) -> bool:
    """Returns whether the parts of a dim end up in the order of the mesh's columns, which no label can say."""
    # Over a whole 2D mesh, the public reduce_scatter begins with the columns.
    goes_by_columns = cluster_axis == 0 or (cluster_axis == "none" and op == "reduce_scatter" and api == "public")
    along_rows = placements_of(mesh_mapper)[1]
    is_split = 1 not in placement.mesh and isinstance(along_rows, int) and along_rows % rank == dim % rank
    return goes_by_columns and is_split


def splits_another_dim(mesh_mapper: Mapper, dim: int, rank: int) -> bool:
    """Returns whether the input's label says that some axis of the mesh splits a dim other than the call's."""
    return any(isinstance(said, int) and said % rank != dim % rank for said in placements_of(mesh_mapper))


# Shards.


def is_placed_otherwise(source: TensorSpec, result: TensorSpec) -> bool:
    """Returns whether an output's memory config differs from its input's, in more than its spelling."""
    return source.memory.merged() != result.memory.merged()


def scatters_what_shards_span(source: TensorSpec, num_devices: int, out_memory_layout: str) -> bool:
    """Returns whether all_reduce scatters along the side that each of the output's shards must span."""
    dim = all_reduce_scatter_dim(source, num_devices)
    if dim is None:
        return False
    return out_memory_layout == ("height" if dim == -1 else "width")


def may_misaddress_shards(op: str, api: str, layout: str, memory_layout: str, use_broadcast: bool) -> bool:
    """Returns whether a call may run kernels that use `ShardedAddrGen`. See shard_order.py."""
    if op in GATHERS:
        return api == "async" and layout == "tile" and not use_broadcast
    if op == "all_reduce":
        # The async call interleaves a sharded input, and shards only its finished output.
        return layout == "tile" and (api == "public" or memory_layout not in SHARDED)
    return layout == "tile" or op in BROADCASTS


def runs_kernels_that_misaddress(op: str, api: str, topology: str, num_devices: int, placement: Placement) -> bool:
    """Returns False where a reduce-scatter is all that could go wrong, and runs as a ring. Its kernels are right."""
    only_scatters = op == "reduce_scatter" or (op == "all_reduce" and api == "public")
    is_ring = topology == "ring" and num_devices > 2 and placement.fabric == "1d_ring" and 1 in placement.mesh
    return not (only_scatters and is_ring)


def _addressed(
    op: str, api: str, source: TensorSpec, result: TensorSpec, dim: int, num_devices: int
) -> list[TensorSpec]:
    """Returns the tensors whose shards the call finds through `ShardedAddrGen`."""
    if op in BROADCASTS:
        return [source, result]
    # A composite works on interleaved tensors.
    if op != "all_reduce":
        is_composite = is_padded(result if op == "reduce_scatter" else source, dim)
        return [] if is_composite else [source, result]
    scattered_dim = all_reduce_scatter_dim(source, num_devices)
    if scattered_dim is None:
        return []
    if api == "async":
        return [result]
    return [result._replace(shape=scaled(result.shape, scattered_dim, over=num_devices))]


def _wrong_orders(sharding: str, tensors: Sequence[TensorSpec]) -> list[ShardOrder]:
    orders = [shard_order(spec) for spec in tensors if spec.memory.layout == sharding]
    return [order for order in orders if order.is_wrong]


def has_misordered_shards(op: str, source: TensorSpec, result: TensorSpec) -> bool:
    """Returns False if no shard can be misaddressed. It spares most vectors the three bounds below."""
    # all_reduce also addresses an intermediate.
    return op == "all_reduce" or shard_order(source).is_wrong or shard_order(result).is_wrong


def swaps_height_shards(op: str, api: str, source: TensorSpec, result: TensorSpec, dim: int, num_devices: int) -> bool:
    """Returns whether height shards are taken for each other, and none is looked for on an unused core."""
    orders = _wrong_orders("height", _addressed(op, api, source, result, dim, num_devices))
    if not orders or any(order.strays for order in orders):
        return False
    # Reading and writing make the same mistake, so it cancels where every row stays in its shard.
    return op == "all_reduce" or not _keeps_rows_in_their_shards(source, result)


def _keeps_rows_in_their_shards(source: TensorSpec, result: TensorSpec) -> bool:
    before = source.memory
    after = result.memory
    if not (before.layout == after.layout == "height" and before.shard_shape and after.shard_shape):
        return False
    has_same_rows = source.shape[:-1] == result.shape[:-1] and before.shard_shape[0] == after.shard_shape[0]
    return has_same_rows and shard_order(source) == shard_order(result)


def loses_height_shards(op: str, api: str, source: TensorSpec, result: TensorSpec, dim: int, num_devices: int) -> bool:
    """Returns whether a height shard is looked for on an unused core."""
    orders = _wrong_orders("height", _addressed(op, api, source, result, dim, num_devices))
    return any(order.strays for order in orders)


def loses_block_shards(op: str, api: str, source: TensorSpec, result: TensorSpec, dim: int, num_devices: int) -> bool:
    """Returns whether a tensor has several rows of block shards, which leave the last cores of each row unused."""
    return bool(_wrong_orders("block", _addressed(op, api, source, result, dim, num_devices)))


@lru_cache(maxsize=1024)
def has_rows_and_columns(grid: str | None) -> bool:
    """Returns whether a grid is more than one core both wide and high."""
    if not grid:
        return False
    bounds = CoreSet.parse(grid).bounds
    return bounds.width > 1 and bounds.height > 1


def reads_shards_once(out_memory: Memory) -> bool:
    """Returns whether a 2D matmul can be built on some shards, though it has no circular buffer to move to the next."""
    return out_memory.layout == "width" or (out_memory.buffer, out_memory.layout) == ("l1", "height")


# all_to_all, which joins its inputs along `concat_dim` and splits them along `dim`.


def is_generic_exchange(api: str) -> bool:
    """Returns whether the call is all_to_all_async_generic. Any other has kernels, and faults, of its own."""
    return api == "async"


def splits_or_joins_in_a_tile(source: TensorSpec, result: TensorSpec, dim: int, concat_dim: int) -> bool:
    """Returns whether either dim ends inside a tile of 32,32, whatever the tensor's. Half is allowed down the rows."""
    half_tile = (TILE // 2, TILE)
    cuts = ((source, concat_dim), (result, dim))
    return source.layout == "tile" and any(_ends_inside_a_tile(spec.shape, cut, half_tile) for spec, cut in cuts)


def halves_a_tile(source: TensorSpec, result: TensorSpec, dim: int, concat_dim: int) -> bool:
    """Returns whether either dim ends inside a tile, down the rows."""
    rank = len(source.shape)
    joins_down_rows = concat_dim % rank == rank - 2
    splits_down_rows = dim % rank == rank - 2
    return (joins_down_rows and is_padded(source, concat_dim)) or (splits_down_rows and is_padded(result, dim))


def halves_a_low_tile(source: TensorSpec, result: TensorSpec, dim: int, concat_dim: int) -> bool:
    """Returns whether either dim is the rows, which end halfway down a full tile, though the tensor's are lower."""
    rank = len(source.shape)
    cut_down_rows = [spec for spec, cut in ((source, concat_dim), (result, dim)) if cut % rank == rank - 2]
    return source.tile[0] < TILE and any(spec.shape[-2] % TILE == TILE // 2 for spec in cut_down_rows)


def rejoins_in_a_tile(source: TensorSpec, dim: int, concat_dim: int, num_devices: int) -> bool:
    """Returns whether one dim is split inside a tile and joined again. ttnn checks only the whole output."""
    rank = len(source.shape)
    if rank == 1 or not -rank <= dim < rank or dim % rank != concat_dim % rank:
        return False
    part = source._replace(shape=scaled(source.shape, dim, over=num_devices))
    return is_padded(part, dim)


def leaves_under_half_a_tile(source: TensorSpec, dim: int, num_devices: int) -> bool:
    """Returns whether a tiled dim has fewer half tiles than there are devices. The kernels then divide by zero."""
    rank = len(source.shape)
    return 2 * ceil_div(source.shape[dim], source.tile[dim % rank - rank]) < num_devices
