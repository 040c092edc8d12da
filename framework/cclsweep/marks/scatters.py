"""The reduce-scatters that ttnn 0.81.1 makes for one reduction, and the implementation that it picks for each.

A reduce_scatter is one. An all_reduce is one and then a gather, unless it gathers every input and sums them. Over a
whole 2D mesh, the public calls go down the columns and then along the rows, so they make two.

A fault in one implementation shows in every call that reaches it. So a finding says what is wrong with one `Scatter`,
and `in_a_scatter` makes a rule's condition of that.
"""

from collections.abc import Callable, Iterator
from math import prod
from typing import NamedTuple

from cclsweep.cases.case import Asked
from cclsweep.cases.op import TUNING_NUMBERS, scaled
from cclsweep.cases.tensors import TILE, Memory, TensorSpec, ceil_div, flat_shape, round_up, tile_bytes
from cclsweep.machines.machine import Machine
from cclsweep.machines.placement import TORUS_FABRICS, Placement
from cclsweep.marks import bounds
from cclsweep.marks.nd_shards import has_2d_shards, has_only_nd_shards
from cclsweep.space.formula import Function

_MOST_DIRECT_BYTES = 512 * 1024
# The direct op takes none of these, so a call that is given one stays on the ring.
_NOT_DIRECT = frozenset(["fp32_accumulate", *TUNING_NUMBERS])


class Scatter(NamedTuple):
    """One reduce-scatter."""

    # "line" or "ring" for those kernels, or "direct" for the op that sends each slice straight to its device.
    # A "composite" pads each slice to whole tiles, and then runs the line's or the ring's kernels on that.
    path: str
    api: str
    source: TensorSpec
    result: TensorSpec
    # It is counted from the end.
    dim: int
    devices: int
    machine: Machine

    @property
    def is_native(self) -> bool:
        """Whether the line's or the ring's kernels are given the tensors as they are."""
        return self.path in ("line", "ring")

    @property
    def is_along_dim_0(self) -> bool:
        """Whether it takes the kernels for dim 0. ttnn folds any shape to rank 4, and only these two keep that dim."""
        rank = len(self.source.shape)
        return rank in (3, 4) and self.dim == -rank


def in_a_scatter(test: Callable[[Scatter], object]) -> Function:
    """Returns the condition that a reduce_scatter or an all_reduce makes a scatter which passes a test."""

    def makes_one(
        op: str,
        api: str,
        source: TensorSpec,
        result: TensorSpec,
        dim: int,
        topology: str,
        placement: Placement,
        cluster_axis: int | str,
        _asked: Asked,
        machine: Machine,
    ) -> bool:
        if not bounds.is_unbuffered(api):
            return False
        may_be_direct = api == "public" and _NOT_DIRECT.isdisjoint(name for name, _ in _asked)
        call = _Call(api, topology, placement, may_be_direct, machine)
        if op == "all_reduce":
            return any(map(test, call.of_all_reduce(source, result.memory, cluster_axis)))
        is_in_range = -len(source.shape) <= dim < len(source.shape)
        return is_in_range and any(map(test, call.of_reduce_scatter(source, result.memory, dim, cluster_axis)))

    return makes_one


def gathers_and_sums(source: TensorSpec, api: str, placement: Placement, cluster_axis: int | str) -> bool:
    """Returns whether an all_reduce begins by gathering every input to each device."""
    first_axis = _axes(api, placement, cluster_axis)[0]
    return bounds.is_unbuffered(api) and bounds.all_reduce_scatter_dim(source, _devices(placement, first_axis)) is None


def _axes(api: str, placement: Placement, cluster_axis: int | str) -> list[int | str]:
    if api == "public" and bounds.spans_both_axes(placement, cluster_axis):
        return [0, 1]
    return [cluster_axis]


def _devices(placement: Placement, axis: int | str) -> int:
    return prod(placement.mesh) if axis == "none" else placement.mesh[int(axis)]


class _Call(NamedTuple):
    """What is the same for each scatter of a call."""

    api: str
    topology: str
    placement: Placement
    may_be_direct: bool
    machine: Machine

    def of_reduce_scatter(
        self, source: TensorSpec, out_memory: Memory, dim: int, cluster_axis: int | str
    ) -> Iterator[Scatter]:
        rank = len(source.shape)
        for axis in _axes(self.api, self.placement, cluster_axis):
            scatter = self._scatter(source, out_memory, dim % rank - rank, axis)
            yield scatter
            source = scatter.result

    def of_all_reduce(self, source: TensorSpec, out_memory: Memory, cluster_axis: int | str) -> Iterator[Scatter]:
        for axis in _axes(self.api, self.placement, cluster_axis):
            dim = bounds.all_reduce_scatter_dim(source, _devices(self.placement, axis))
            if dim is not None:
                unsharded = source._replace(memory=Memory(source.memory.buffer, "interleaved"))
                working = unsharded if has_2d_shards(source) else source
                # The async call shards only its finished output, if its input was sharded.
                stays = self.api == "async" and source.memory.grid
                yield self._scatter(working, working.memory if stays else out_memory, dim, axis)
            source = source._replace(memory=out_memory)

    def _scatter(self, source: TensorSpec, out_memory: Memory, dim: int, axis: int | str) -> Scatter:
        devices = _devices(self.placement, axis)
        result = source._replace(shape=scaled(source.shape, dim, over=devices), memory=out_memory)
        if source.layout == "row_major" or bounds.is_padded(result, dim):
            path = "composite"
        elif not self._is_ring(axis):
            path = "line"
        elif self.may_be_direct and self._fabric_wraps(axis) and _stored_bytes(source) <= _MOST_DIRECT_BYTES:
            path = "direct"
        else:
            path = "ring"
        return Scatter(path, self.api, source, result, dim, devices, self.machine)

    def _is_ring(self, axis: int | str) -> bool:
        """Follows `get_usable_topology`."""
        if self.topology == "line" or _devices(self.placement, axis) == 2:
            return False
        if self.topology == "auto" and self.api == "public":
            return self._fabric_wraps(axis)
        if axis == "none":
            return 2 not in self.placement.mesh
        return self.placement.folded or self._fabric_wraps(axis)

    def _fabric_wraps(self, axis: int | str) -> bool:
        fabric = self.placement.fabric
        return fabric == "1d_ring" or (fabric in TORUS_FABRICS and axis in ("none", *TORUS_FABRICS[fabric]))


def _stored_bytes(spec: TensorSpec) -> int:
    return prod(_in_tiles(spec)) * tile_bytes(spec.dtype, spec.tile)


def _in_tiles(spec: TensorSpec) -> tuple[int, int]:
    rows, columns = flat_shape(spec.shape, spec.layout, spec.tile)
    return rows // spec.tile[0], columns // spec.tile[1]


# What is wrong with some of them.


def overruns_partial_sums(scatter: Scatter) -> bool:
    """Returns whether a public line writes beyond the banks' shares of its buffer of partial sums.

    That needs the input's tiles twice. It gets those of the input with its first size doubled, which for a matrix is
    the height before it is padded.
    """
    source = scatter.source
    if scatter.path != "line" or scatter.api != "public" or len(source.shape) > 2:
        return False
    down, across = _in_tiles(source)
    height = source.shape[0] if len(source.shape) == 2 else 1
    allocated = ceil_div(2 * height, source.tile[0]) * across
    # No device sends the last slice backwards.
    written = 2 * down * across - across // scatter.devices
    return written > round_up(allocated, scatter.machine.dram_banks)


def misreads_shard_maps(scatter: Scatter) -> bool:
    """Returns whether the line's reader for dim 0 reads a sharded tensor."""
    if scatter.path != "line" or not scatter.is_along_dim_0:
        return False
    # A device that has two neighbours adds the second one's sum to its output.
    reads_output = scatter.devices > 2
    return has_2d_shards(scatter.source) or (reads_output and has_2d_shards(scatter.result))


def meets_nd_shards_as_a_line(scatter: Scatter) -> bool:
    """Returns whether a line's kernels are given ND shards. The async call fails sooner on such an input."""
    if scatter.path != "line" or doubles_nd_shards(scatter):
        return False
    return has_only_nd_shards(scatter.source) or has_only_nd_shards(scatter.result)


def doubles_nd_shards(scatter: Scatter) -> bool:
    """Returns whether an async line shards its partial sums like an input that has no 2D shard spec."""
    return scatter.path == "line" and scatter.api == "async" and has_only_nd_shards(scatter.source)


def is_not_whole_full_tiles(scatter: Scatter) -> bool:
    """Returns whether a line or a ring is given small tiles that do not make up full ones, in its input or a slice."""
    return scatter.is_native and not (
        bounds.fills_full_tiles(scatter.source) and bounds.fills_full_tiles(scatter.result)
    )


def starts_slices_too_soon(scatter: Scatter) -> bool:
    """Returns whether a line or a ring takes some small tiles, and finds a slice's first by counting full ones."""
    if not scatter.is_native or is_not_whole_full_tiles(scatter) or scatter.is_along_dim_0:
        return False
    # Along the last dim, only the width is counted.
    return scatter.dim != -1 or scatter.source.tile[1] != TILE
