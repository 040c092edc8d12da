"""Converts between an array and its pages, in the order that the cores would hold them. The emulator moves those.

The array is padded and flattened into the matrix that cases/tensors.py describes, and that is padded to whole shards.
Each axis of the matrix is then split in three, by shard, by page within the shard, and by element within the page:

    (shards down, pages down, page height, shards across, pages across, page width)

Reordering those six axes brings each shard's pages, and each page's elements, together. Last, the shards are sorted by
their cores, taken row by row. An interleaved tensor counts as one shard, and so does one in ND shards.
"""

import numpy as np

from cclsweep.cases.cores import CoreSet
from cclsweep.cases.reference import Array
from cclsweep.cases.tensors import Memory, TensorSpec, ceil_div, flat_shape, padded_shape, shard_slots

# The order of the six axes in memory: the shard, then the page, then the element.
_TO_PAGES = (0, 3, 1, 4, 2, 5)
_FROM_PAGES = tuple(np.argsort(_TO_PAGES))


class Paging:
    """The pages of tensors that have one spec."""

    def __init__(self, spec: TensorSpec) -> None:
        self._spec = spec
        memory = Memory(spec.memory.buffer, "interleaved") if spec.memory.layout == "nd" else spec.memory
        self._matrix = flat_shape(spec.shape, spec.layout, spec.tile)
        shard_height, shard_width = memory.shard_shape or self._matrix
        page_height, page_width = spec.tile if spec.layout == "tile" else (1, shard_width)
        down = ceil_div(self._matrix[0], shard_height)
        across = ceil_div(self._matrix[1], shard_width)
        pages_down = shard_height // page_height
        pages_across = shard_width // page_width

        self._axes = (down, pages_down, page_height, across, pages_across, page_width)
        self._whole_shards = (down * shard_height, across * shard_width)
        self._page_size = page_height * page_width
        # The numbers of the shards, in the order of their cores.
        self._shard_order = _cores_of_shards(memory, down, across).argsort()

    def write(self, array: Array) -> Array:
        """Returns the pages of an array, one in each row. They share no memory with it."""
        if self._spec.layout == "tile":
            array = np.atleast_2d(array)
            array = _padded(array, *padded_shape(self._spec)[-2:])
        matrix = _padded(array.reshape(self._matrix), *self._whole_shards)
        shards = matrix.reshape(self._axes).transpose(_TO_PAGES).reshape(len(self._shard_order), -1)
        return np.reshape(shards[self._shard_order], (-1, self._page_size))

    def read(self, pages: Array) -> Array:
        """Returns the array that these pages hold."""
        shards = pages.reshape(len(self._shard_order), -1)[self._shard_order.argsort()]
        axes_in_memory = [self._axes[axis] for axis in _TO_PAGES]
        padded = shards.reshape(axes_in_memory).transpose(_FROM_PAGES).reshape(self._whole_shards)
        height, width = self._matrix
        matrix: Array = padded[:height, :width]
        # What is left to remove is the padding of each stacked matrix to whole tiles.
        *outer, rows, columns = (1, *self._spec.shape)
        return matrix.reshape(*outer, -1, width)[..., :rows, :columns].reshape(self._spec.shape)


def _cores_of_shards(memory: Memory, down: int, across: int) -> Array:
    """Returns the core of each shard, as its place among the grid's cores taken row by row."""
    if not memory.grid:
        return np.zeros(1, int)
    cores = CoreSet.parse(memory.grid)
    place_of_core = {core: place for place, core in enumerate(cores)}
    place_of_slot = np.array([place_of_core[core] for core in cores.in_order(memory.orientation)])
    # The grid may have room for more shards across than the tensor needs.
    _, slots_across = shard_slots(memory.layout, memory.grid, memory.orientation)
    slots = np.arange(down)[:, None] * slots_across + np.arange(across)
    return np.asarray(place_of_slot[slots.ravel()])


def _padded(array: Array, rows: int, columns: int) -> Array:
    """Returns the array with its last two dims filled out with zeros to these sizes."""
    if array.shape[-2:] == (rows, columns):
        return array
    outer = [(0, 0)] * (array.ndim - 2)
    return np.pad(array, [*outer, (0, rows - array.shape[-2]), (0, columns - array.shape[-1])])
