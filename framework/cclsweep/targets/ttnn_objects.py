"""This module turns our values into ttnn's objects, and back. The builders also run on symbols, for `repro`."""

from typing import Any

from cclsweep.cases.case import Case
from cclsweep.cases.cores import CoreSet, Rectangle
from cclsweep.cases.tensors import BLOCK_FLOATS, SHARDED, Memory, TensorSpec
from cclsweep.errors import Unsupported
from cclsweep.machines.placement import Placement
from cclsweep.marks.bounds import rows_end_inside_a_shard

_TRACE_REGION_BYTES = 32 * 2**20


def set_fabric(ttnn: Any, placement: Placement) -> Any:
    return ttnn.set_fabric_config(getattr(ttnn.FabricConfig, f"FABRIC_{placement.fabric.upper()}"))


def open_parent(ttnn: Any, placement: Placement, with_trace: bool) -> Any:
    trace = {"trace_region_size": _TRACE_REGION_BYTES} if with_trace else {}
    return ttnn.open_mesh_device(ttnn.MeshShape(*placement.parent), l1_small_size=placement.l1_small_size, **trace)


def cut_block(ttnn: Any, parent: Any, placement: Placement) -> Any:
    if placement.block == placement.parent:
        return parent
    return parent.create_submesh(ttnn.MeshShape(*placement.block), ttnn.MeshCoordinate(*placement.offset))


def unfold(ttnn: Any, mesh: Any, placement: Placement) -> Any:
    return mesh.reshape(ttnn.MeshShape(*placement.mesh)) if placement.folded else None


def core_range_set(ttnn: Any, cores: CoreSet) -> Any:
    corners = cores.rectangles
    return ttnn.CoreRangeSet([ttnn.CoreRange(ttnn.CoreCoord(a, b), ttnn.CoreCoord(c, d)) for a, b, c, d in corners])


def sub_device_manager(ttnn: Any, mesh: Any, cores: str) -> Any:
    """Returns a manager of one sub-device, which has no L1 of its own."""
    return mesh.create_sub_device_manager([ttnn.SubDevice([core_range_set(ttnn, CoreSet.parse(cores))])], 0)


def semaphore(ttnn: Any, mesh: Any, case: Case) -> Any:
    if case.sub_device == "none":
        cores = ttnn.num_cores_to_corerangeset(mesh.core_grid.num_cores, mesh.compute_with_storage_grid_size(), True)
    else:
        cores = core_range_set(ttnn, CoreSet.parse(case.sub_device))
    kind = ttnn.BufferType.L1_SMALL if case.placement.l1_small_size else ttnn.BufferType.L1
    return ttnn.create_global_semaphore(mesh, cores, 0, kind)


def memory_config(ttnn: Any, memory: Memory) -> Any:
    name = memory.layout.upper() + ("_SHARDED" if memory.layout in SHARDED else "")
    if not hasattr(ttnn.TensorMemoryLayout, name):
        raise Unsupported(f"this ttnn has no TensorMemoryLayout.{name}")
    arguments = [getattr(ttnn.TensorMemoryLayout, name), getattr(ttnn.BufferType, memory.buffer.upper())]
    if memory.grid and memory.shard_shape:
        orientation = getattr(ttnn.ShardOrientation, f"{memory.orientation}_major".upper())
        grid = core_range_set(ttnn, CoreSet.parse(memory.grid))
        arguments.append(ttnn.ShardSpec(grid, list(memory.shard_shape), orientation))
    return ttnn.MemoryConfig(*arguments)


def dtype_and_layout(ttnn: Any, spec: TensorSpec) -> tuple[Any, Any]:
    return getattr(ttnn, spec.dtype), getattr(ttnn.Layout, spec.layout.upper())


def allocated(ttnn: Any, mesh: Any, spec: TensorSpec) -> Any:
    """Returns a tensor on the mesh that holds whatever was in its memory."""
    shape = ttnn.Shape(list(spec.shape))
    return ttnn.allocate_tensor_on_device(shape, *dtype_and_layout(ttnn, spec), mesh, memory_config(ttnn, spec.memory))


def label_as_split(ttnn: Any, mesh: Any, tensor: Any) -> None:
    """Gives a tensor that was only allocated the label of one that was uploaded. ttnn calls it replicated."""
    whole, chips = ttnn.MeshShape([mesh.get_num_devices()]), tensor.tensor_topology().mesh_coords()
    tensor.update_tensor_topology(ttnn.TensorTopology(whole, [ttnn.PlacementShard(0)], chips))


def host_tensor(ttnn: Any, mesh: Any, spec: TensorSpec, stacked: Any) -> Any:
    """Returns a tensor converted on the host. With device=, ttnn would use kernels that are not under test."""
    dtype, layout = dtype_and_layout(ttnn, spec)

    def made(**how: Any) -> Any:
        return ttnn.Tensor(tensor=stacked, **how, layout=layout, mesh_mapper=ttnn.shard_tensor_to_mesh_mapper(mesh, 0))

    if rows_end_inside_a_shard(spec) and spec.dtype not in BLOCK_FLOATS:
        # ttnn pads such rows only if it is told their memory, and then it converts no dtype. It must be left to refuse
        # rows of block floats, which to_dtype would turn into tiles.
        return ttnn.to_dtype(made(mem_config=memory_config(ttnn, spec.memory)), dtype)
    return made(data_type=dtype)


def as_numpy(ttnn: Any, on_host: Any, dtype: str) -> Any:
    return (ttnn.to_dtype(on_host, ttnn.float32) if dtype.startswith("bfloat") else on_host).to_numpy()


def spec_of(tensor: Any) -> TensorSpec:
    config = tensor.memory_config()
    memory = Memory(config.buffer_type.name.lower(), config.memory_layout.name.lower().removesuffix("_sharded"))
    if shards := config.shard_spec:
        orientation = shards.orientation.name.lower().removesuffix("_major")
        memory = memory._replace(shard_shape=tuple(shards.shape), grid=_grid_of(shards.grid), orientation=orientation)
    return TensorSpec(tuple(tensor.shape), tensor.dtype.name.lower(), tensor.layout.name.lower(), memory)


def _grid_of(cores: Any) -> str:
    return "+".join(str(Rectangle(each.start.x, each.start.y, each.end.x, each.end.y)) for each in cores.ranges())
