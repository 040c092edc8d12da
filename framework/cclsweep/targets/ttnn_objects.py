"""Turns our values into ttnn's objects, and back.

The builders take `ttnn` as an argument, and `repro` runs them on symbols to get the statements of its scripts. So a
builder must not branch on anything that ttnn returns, and must return what its last call does: a script gets no
statement from one that returns None.
"""

from typing import Any

import numpy as np

from cclsweep.cases.case import Case
from cclsweep.cases.cores import CoreSet, Rectangle
from cclsweep.cases.reference import Array
from cclsweep.cases.tensors import (
    BLOCK_FLOATS,
    FULL_TILE,
    REPLICATE,
    SHARDED,
    Mapper,
    Memory,
    TensorSpec,
    placements_of,
)
from cclsweep.errors import Unsupported
from cclsweep.machines.placement import Placement
from cclsweep.marks.bounds import rows_end_inside_a_shard

_TRACE_REGION_BYTES = 32 * 2**20


# Opening a mesh takes these four steps, in order.


def set_fabric(ttnn: Any, placement: Placement) -> Any:
    config = getattr(ttnn.FabricConfig, f"FABRIC_{placement.fabric.upper()}")
    if not placement.packet_bytes:
        return ttnn.set_fabric_config(config)
    routers = ttnn.FabricRouterConfig()
    routers.max_packet_payload_size_bytes = placement.packet_bytes
    return ttnn.set_fabric_config(config, router_config=routers)


def open_parent(ttnn: Any, placement: Placement, with_trace: bool) -> Any:
    options = {"l1_small_size": placement.l1_small_size}
    if placement.queues > 1:
        options["num_command_queues"] = placement.queues
    if with_trace:
        options["trace_region_size"] = _TRACE_REGION_BYTES
    return ttnn.open_mesh_device(ttnn.MeshShape(*placement.parent), **options)


def cut_block(ttnn: Any, parent: Any, placement: Placement) -> Any:
    if placement.block == placement.parent:
        return parent
    return parent.create_submesh(ttnn.MeshShape(*placement.block), ttnn.MeshCoordinate(*placement.offset))


def unfold(ttnn: Any, mesh: Any, placement: Placement) -> Any:
    """Reshapes a block, in place, into the case's mesh."""
    if not placement.folded:
        return None
    return mesh.reshape(ttnn.MeshShape(*placement.mesh))


# The operands of a call.


def core_range_set(ttnn: Any, grid: str) -> Any:
    ranges = []
    for x0, y0, x1, y1 in CoreSet.parse(grid).rectangles:
        ranges.append(ttnn.CoreRange(ttnn.CoreCoord(x0, y0), ttnn.CoreCoord(x1, y1)))
    return ttnn.CoreRangeSet(ranges)


def sub_device_manager(ttnn: Any, mesh: Any, cores: str) -> Any:
    """Returns a manager of one sub-device, which has no L1 of its own."""
    sub_device = ttnn.SubDevice([core_range_set(ttnn, cores)])
    return mesh.create_sub_device_manager([sub_device], 0)


def semaphore(ttnn: Any, mesh: Any, case: Case) -> Any:
    """Returns a global semaphore, set to 0, on every core that the call may use."""
    if case.sub_device == "none":
        grid = ttnn.CoreCoord(mesh.core_grid.x, mesh.core_grid.y)
        cores = ttnn.num_cores_to_corerangeset(mesh.core_grid.num_cores, grid, True)
    else:
        cores = core_range_set(ttnn, case.sub_device)
    buffer = ttnn.BufferType.L1_SMALL if case.placement.l1_small_size else ttnn.BufferType.L1
    return ttnn.create_global_semaphore(mesh, cores, 0, buffer)


def memory_config(ttnn: Any, memory: Memory) -> Any:
    """Returns a MemoryConfig. Raises Unsupported for a layout that this ttnn lacks."""
    layout_name = f"{memory.layout}_sharded".upper() if memory.layout in SHARDED else memory.layout.upper()
    if not hasattr(ttnn.TensorMemoryLayout, layout_name):
        raise Unsupported(f"this ttnn has no TensorMemoryLayout.{layout_name}")
    layout = getattr(ttnn.TensorMemoryLayout, layout_name)
    buffer = getattr(ttnn.BufferType, memory.buffer.upper())
    if not (memory.grid and memory.shard_shape):
        return ttnn.MemoryConfig(layout, buffer)
    orientation = getattr(ttnn.ShardOrientation, f"{memory.orientation}_major".upper())
    if memory.layout == "nd":
        shape = ttnn.Shape(list(memory.shard_shape))
        return ttnn.MemoryConfig(buffer, ttnn.NdShardSpec(shape, core_range_set(ttnn, memory.grid), orientation))
    shards = ttnn.ShardSpec(core_range_set(ttnn, memory.grid), list(memory.shard_shape), orientation)
    return ttnn.MemoryConfig(layout, buffer, shards)


def dtype_and_layout(ttnn: Any, spec: TensorSpec) -> tuple[Any, Any]:
    return getattr(ttnn, spec.dtype), getattr(ttnn.Layout, spec.layout.upper())


def allocated(ttnn: Any, mesh: Any, spec: TensorSpec) -> Any:
    """Returns a tensor on the mesh that holds whatever was in its memory."""
    shape = ttnn.Shape(list(spec.shape))
    dtype, layout = dtype_and_layout(ttnn, spec)
    if spec.tile == FULL_TILE:
        return ttnn.allocate_tensor_on_device(shape, dtype, layout, mesh, memory_config(ttnn, spec.memory))
    # Only a TensorSpec can name a tile, and it takes a memory config in its parts.
    memory = memory_config(ttnn, spec.memory)
    shards = [memory.nd_shard_spec] if spec.memory.layout == "nd" else [memory.memory_layout, memory.shard_spec]
    whole = ttnn.TensorSpec(shape, dtype, layout, *shards, memory.buffer_type, ttnn.Tile(list(spec.tile)))
    return ttnn.allocate_tensor_on_device(whole, mesh)


def host_tensor(ttnn: Any, mesh: Any, spec: TensorSpec, stacked: Array) -> Any:
    """Returns a tensor on the host, from all the devices' arrays joined along dim 0.

    It is converted there. With device=, ttnn would use kernels that are not under test.
    """
    dtype, layout = dtype_and_layout(ttnn, spec)

    def tensor_with(**options: Any) -> Any:
        if spec.tile != FULL_TILE:
            options["tile"] = ttnn.Tile(list(spec.tile))
        mapper = ttnn.shard_tensor_to_mesh_mapper(mesh, 0)
        return ttnn.Tensor(tensor=stacked, **options, layout=layout, mesh_mapper=mapper)

    if rows_end_inside_a_shard(spec) and spec.dtype not in BLOCK_FLOATS:
        # ttnn pads such rows only if it is told their memory, and then it converts no dtype. It must be left to refuse
        # rows of block floats, which to_dtype would turn into tiles.
        padded = tensor_with(mem_config=memory_config(ttnn, spec.memory))
        return ttnn.to_dtype(padded, dtype)
    return tensor_with(data_type=dtype)


def on_device(ttnn: Any, mesh: Any, spec: TensorSpec, on_host: Any) -> Any:
    return ttnn.to_device(on_host, mesh, memory_config=memory_config(ttnn, spec.memory))


def label_as_mapped(ttnn: Any, mesh: Any, mapper: Mapper, tensor: Any) -> Any:
    """Gives a tensor the label that a mesh mapper would have. Its data stays as it is."""
    is_by_axis = "," in str(mapper)
    shape = mesh.shape if is_by_axis else ttnn.MeshShape([mesh.get_num_devices()])
    dims = placements_of(mapper) if is_by_axis else [mapper]
    placements = [ttnn.PlacementReplicate() if dim == REPLICATE else ttnn.PlacementShard(dim) for dim in dims]
    coordinates = tensor.tensor_topology().mesh_coords()
    return tensor.update_tensor_topology(ttnn.TensorTopology(shape, placements, coordinates))


# The rest work only on real tensors.


def allocated_bytes(ttnn: Any, mesh: Any) -> dict[str, int]:
    """Returns what is allocated in each bank, by memory. The devices of a mesh share one allocator."""
    views = {name: ttnn.get_memory_view(mesh, getattr(ttnn.BufferType, name)) for name in ("L1", "L1_SMALL", "DRAM")}
    return {name: view.total_bytes_allocated_per_bank for name, view in views.items()}


def as_numpy(ttnn: Any, on_host: Any, dtype: str) -> Array:
    """Returns one device's tensor, which is on the host already. numpy has no bfloats, so they become float32."""
    if dtype.startswith("bfloat"):
        on_host = ttnn.to_dtype(on_host, ttnn.float32)
    return np.asarray(on_host.to_numpy())


def spec_of(tensor: Any) -> TensorSpec:
    """Returns the spec of one device's tensor."""
    return TensorSpec(
        shape=tuple(tensor.shape),
        dtype=tensor.dtype.name.lower(),
        layout=tensor.layout.name.lower(),
        memory=_memory_of(tensor.memory_config()),
        tile=tuple(tensor.tile.tile_shape),
    )


def _memory_of(config: Any) -> Memory:
    buffer = config.buffer_type.name.lower()
    layout = config.memory_layout.name.lower().removesuffix("_sharded")
    # ttnn describes shards in both ways where it can. Only its printing says which of them it was given.
    if config.is_sharded() and "created_with_nd_shard_spec=1" in repr(config):
        shards = config.nd_shard_spec
        shard_shape = shards.shard_shape
        dealing = shards.shard_distribution_strategy.name.lower()
        layout = "nd" if dealing == "round_robin_1d" else f"nd, dealt as {dealing}"
    elif shards := config.shard_spec:
        shard_shape = shards.shape
    else:
        return Memory(buffer, layout)
    rectangles = [Rectangle(cores.start.x, cores.start.y, cores.end.x, cores.end.y) for cores in shards.grid.ranges()]
    return Memory(
        buffer,
        layout,
        shard_shape=tuple(shard_shape),
        grid="+".join(map(str, rectangles)),
        orientation=shards.orientation.name.lower().removesuffix("_major"),
    )
