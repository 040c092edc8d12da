"""The emulator holds a tensor as the pages that each core would hold."""

import numpy as np

from cclsweep.ccl.cores import CoreSet
from cclsweep.ccl.reference import Array
from cclsweep.ccl.tensors import TILE, TensorSpec, ceil_div, flat_shape, round_up, shard_slots


class Paging:
    """A paging converts between an array and its pages, core after core. An interleaved tensor counts as one shard."""

    def __init__(self, spec: TensorSpec) -> None:
        self._spec = spec
        self._flat = flat_shape(spec.shape, spec.layout)
        high, wide = spec.memory.shard_shape or self._flat
        page = (TILE, TILE) if spec.layout == "tile" else (1, wide)
        down, across = ceil_div(self._flat[0], high), ceil_div(self._flat[1], wide)
        self._split = (down, high // page[0], page[0], across, wide // page[1], page[1])
        self._core_order = self._cores(down, across).argsort()

    def _cores(self, down: int, across: int) -> Array:
        """Returns the core of each shard, as its place among the grid's cores taken row by row."""
        _, layout, _, grid, orientation = self._spec.memory
        if not grid:
            return np.zeros(1, int)
        slots = (np.arange(down)[:, None] * shard_slots(layout, grid, orientation)[1] + np.arange(across)).ravel()
        cores = CoreSet.parse(grid)
        place = {core: number for number, core in enumerate(cores)}
        return np.asarray(np.array([place[core] for core in cores.in_order(orientation)])[slots])

    def write(self, array: Array) -> Array:
        if self._spec.layout == "tile":
            array = np.atleast_2d(array)
            array = _padded(array, [round_up(size, TILE) for size in array.shape[-2:]])
        down, page_rows, high, across, page_columns, wide = self._split
        whole = _padded(array.reshape(self._flat), [down * page_rows * high, across * page_columns * wide])
        shards = whole.reshape(self._split).transpose(0, 3, 1, 4, 2, 5).reshape(down * across, -1)
        return np.reshape(shards[self._core_order], (-1, high * wide))

    def read(self, pages: Array) -> Array:
        down, page_rows, high, across, page_columns, wide = self._split
        shards = pages.reshape(down * across, -1)[self._core_order.argsort()]
        whole = shards.reshape(down, across, page_rows, page_columns, high, wide).transpose(0, 2, 4, 1, 3, 5)
        flat: Array = whole.reshape(down * page_rows * high, -1)[: self._flat[0], : self._flat[1]]
        *outer, rows, columns = (1, *self._spec.shape)
        return flat.reshape(*outer, -1, self._flat[1])[..., :rows, :columns].reshape(self._spec.shape)


def _padded(array: Array, last_two: list[int]) -> Array:
    extra = [(0, size - had) for size, had in zip(last_two, array.shape[-2:], strict=True)]
    return np.pad(array, [(0, 0)] * (array.ndim - 2) + extra) if any(after for _, after in extra) else array
