"""The wrong answers of ttnn's known faults. cases/prediction.py says how the checker uses them.

Each predictor follows the cause in ttnn 0.81.1's source, and has agreed with its kernels on the simulator. It raises
`Unpredictable` for a call that takes a path which it does not model. all_to_all's is in all_to_all_pages.py.
"""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from cclsweep.cases.case import Case, Inputs
from cclsweep.cases.cores import Core
from cclsweep.cases.op import scaled
from cclsweep.cases.prediction import Prediction, Unpredictable
from cclsweep.cases.reference import Array, Piece, region_of
from cclsweep.cases.tensors import TILE, Shape, TensorSpec, ceil_div, flat_shape, padded_shape, round_up
from cclsweep.marks import bounds
from cclsweep.marks.shard_order import shard_order

# Shards that are looked for on the wrong cores. See shard_order.py.


def misaddressed_shards(case: Case, members: Inputs, group: Sequence[int]) -> Iterator[Prediction]:
    """Predicts a call whose kernels read its input, or write its output, through `ShardedAddrGen`."""
    _refuse_other_paths(case)
    if case.collective.name == "all_reduce":
        yield from _misaddressed_sum(case, members, group)
        return

    read = [_misread(Piece(values), case.source) for values in members[0]]
    inputs = [[piece.values for piece in read]]
    # The reference only moves and adds, so it also tells which elements come from a core that has no shard.
    gaps = [[~_mask_of(piece) * np.float32(1) for piece in read]]
    for position in range(len(group)):
        answers = _whole_outputs(case, inputs, group, position)
        gaps_in_answers = _whole_outputs(case, gaps, group, position)
        prediction = []
        for answer, gap, spec in zip(answers, gaps_in_answers, case.tensors.outputs, strict=True):
            known = Piece(answer.values, output=answer.output, defined=gap.values == 0, tolerance=answer.tolerance)
            prediction.append(_miswritten(known, spec))
        yield prediction


def _refuse_other_paths(case: Case) -> None:
    if case.collective.name in bounds.BROADCASTS:
        # The writer is then given the wrong memory config as well.
        if bounds.is_placed_otherwise(case.source, case.result):
            raise Unpredictable
    elif bounds.spans_both_axes(case.placement, case.cluster_axis):
        # A reduction goes along one axis and then the other, and a gather is a composite.
        raise Unpredictable


def _misaddressed_sum(case: Case, members: Inputs, group: Sequence[int]) -> Iterator[Prediction]:
    """Predicts all_reduce, which is a reduce-scatter and a gather. A sharded input is rightly interleaved first."""
    (total,) = _whole_outputs(case, members, group, position=0)
    if case.api == "async":
        # Its gather finds the slices where they were wrongly put, and then makes the same mistake with the output.
        yield from [[_miswritten(total, case.result)]] * len(group)
        return

    # Each slice is wrongly put in the output's memory config, and ttnn.all_gather reads it from the right cores.
    dim = bounds.all_reduce_scatter_dim(case.source, len(group))
    assert dim is not None
    scattered = case.result._replace(shape=scaled(case.result.shape, dim, over=len(group)))
    values = np.split(total.values, len(group), dim)
    tolerances = np.split(_tolerances_of(total), len(group), dim)
    slices = []
    for part, tolerance in zip(values, tolerances, strict=True):
        slices.append(_miswritten(Piece(part, tolerance=tolerance), scattered))
    gathered = Piece(
        np.concatenate([piece.values for piece in slices], dim),
        defined=np.concatenate([_mask_of(piece) for piece in slices], dim),
        tolerance=np.concatenate([_tolerances_of(piece) for piece in slices], dim),
    )
    yield from [[gathered]] * len(group)


def _misread(tensor: Piece, spec: TensorSpec) -> Piece:
    """Returns what a kernel takes a tensor to hold."""
    order = shard_order(spec)
    return _shuffled(tensor, spec, put_on=order.true, taken_from=order.assumed)


def _miswritten(tensor: Piece, spec: TensorSpec) -> Piece:
    """Returns what a tensor holds once a kernel has written it."""
    order = shard_order(spec)
    return _shuffled(tensor, spec, put_on=order.assumed, taken_from=order.true)


def _shuffled(tensor: Piece, spec: TensorSpec, put_on: Sequence[Core], taken_from: Sequence[Core]) -> Piece:
    """Returns a tensor whose shards were put on some cores, and then taken from others."""
    if put_on == taken_from:
        return tensor
    assert spec.memory.shard_shape
    height, width = spec.memory.shard_shape
    rows, columns = flat_shape(spec.shape, spec.layout, spec.tile)
    across = ceil_div(columns, width)

    def region(shard: int) -> tuple[slice, slice]:
        row, column = divmod(shard, across)
        return slice(row * height, (row + 1) * height), slice(column * width, (column + 1) * width)

    def shuffle(array: Array) -> Array:
        """What is padding, or on a core that was given no shard, becomes zero. In a mask, that is undefined."""
        stored_shape = padded_shape(spec)
        matrix = padded_to(array, stored_shape).reshape(rows, columns)
        before = padded_to(matrix, (round_up(rows, height), across * width))
        after = np.zeros_like(before)
        for shard, core in enumerate(taken_from):
            if core in put_on:
                after[region(shard)] = before[region(put_on.index(core))]
        return cut_to(after[:rows, :columns].reshape(stored_shape), spec.shape)

    tolerance = shuffle(_tolerances_of(tensor)) if np.any(tensor.tolerance) else 0
    return Piece(shuffle(tensor.values), output=tensor.output, defined=shuffle(_mask_of(tensor)), tolerance=tolerance)


def _whole_outputs(case: Case, members: Inputs, group: Sequence[int], position: int) -> list[Piece]:
    """Returns the reference's answer for one device, as one piece for each output."""
    pieces = list(case.expected(members, group, position))
    outputs = []
    for number, spec in enumerate(case.tensors.outputs):
        parts = [piece for piece in pieces if piece.output == number]
        if len(parts) == 1:
            outputs += parts
            continue
        # Only a gather has several, and it has no tolerance.
        values = np.empty(spec.shape, parts[0].values.dtype)
        for part in parts:
            values[region_of(part)] = part.values
        outputs.append(Piece(values, output=number))
    return outputs


def _mask_of(piece: Piece) -> Array:
    return np.broadcast_to(piece.defined, piece.values.shape)


def _tolerances_of(piece: Piece) -> Array:
    return np.broadcast_to(piece.tolerance, piece.values.shape)


# Small tiles that are counted as full ones.


def gather_with_short_strides(case: Case, members: Inputs, group: Sequence[int]) -> Iterator[Prediction]:
    """Predicts all_gather_async, which steps from one matrix to the next by its height in tiles of 32 rows.

    Along the last dim, reading and writing fall short alike. So the first tiles are right, and the rest unwritten.
    """
    source = case.source
    tile_height, tile_width = source.tile
    is_last_dim = case.names["dim"] in (-1, len(source.shape) - 1)
    is_sharded = source.memory.grid or case.result.memory.grid
    if not is_last_dim or tile_width != TILE or is_sharded:
        raise Unpredictable
    *outer, height, _ = stored_shape = padded_shape(case.result)
    rows_written = (prod(outer) - 1) * (height // TILE) * tile_height + height
    is_written = np.arange(prod(outer) * height).reshape(*outer, height, 1) < rows_written
    defined = cut_to(np.broadcast_to(is_written, stored_shape), case.result.shape)
    yield from [[Piece(np.concatenate(members[0], axis=-1), defined=defined)]] * len(group)


# Padding that is taken for data. The host pads an input with zeros.


def partition_with_padding(case: Case, members: Inputs, group: Sequence[int]) -> Iterator[Prediction]:
    """Predicts mesh_partition, whose `compute_slice_parameters` divides the padded size among the devices."""
    source = case.source
    shape = padded_shape(source)
    if source.layout != "tile" and source.memory.shard_shape:
        shape = (*shape[:-1], round_up(shape[-1], source.memory.shard_shape[-1]))
    dim = case.names["dim"] % len(source.shape) - len(source.shape)
    size = shape[dim] // len(group)
    for position, values in enumerate(members[0]):
        own_slice = padded_to(values, shape).take(range(position * size, (position + 1) * size), dim)
        yield [Piece(cut_to(own_slice, case.result.shape))]


def padded_to(array: Array, shape: Shape) -> Array:
    """Returns an array filled out with zeros."""
    padded = np.zeros(shape, array.dtype)
    padded[_corner(array.shape, len(shape))] = array
    return padded


def cut_to(array: Array, shape: Shape) -> Array:
    """Returns an array less its padding."""
    return array[_corner(shape, array.ndim)]


def _corner(shape: Shape, rank: int) -> tuple[int | slice, ...]:
    """Returns the index of the first elements of an array that may have more dims."""
    added_dims = [0] * (rank - len(shape))
    return (*added_dims, *(slice(size) for size in shape))
