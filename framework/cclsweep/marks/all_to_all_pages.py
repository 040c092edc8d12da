"""The wrong answers of all_to_all, predicted by moving pages as its kernels do.

The model is all_to_all_sender_reader.cpp and all_to_all_sender_writer.cpp of ttnn 0.81.1. They count each device's part
of a dim in half tiles, which goes wrong in two ways:

- A part is rounded to whole tiles unless it ends halfway down one. So neighbours read the same tile, and race to write
  the same tile, and the last tiles may not be written at all.
- Half a tile is taken to be half of its bytes. A tile of block floats starts with its 64 exponents, so it is not.

A page here is a row of cells: a tile's values in the order of its four faces, or for block floats its bytes. Each cell
is a float64, which holds any dtype exactly, and is NaN where it is not determined.
"""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from cclsweep.cases.case import Case, Inputs
from cclsweep.cases.prediction import Prediction, Unpredictable
from cclsweep.cases.reference import Array, Piece
from cclsweep.cases.tensors import FULL_TILE, TILE, TensorSpec, padded_shape
from cclsweep.marks.predictions import cut_to, padded_to

_FACE = 16
# The bits of a block float's value, beside its sign.
_MAGNITUDE_BITS = {"bfloat8_b": 7, "bfloat4_b": 3}
# One for each row of each face.
_EXPONENTS = 64
_EXPONENT_BIAS = 127
# The reader pads half a tile from MEM_ZEROS_BASE, which has this many bytes.
_ZERO_BYTES = 512


def exchanged_pages(case: Case, members: Inputs, group: Sequence[int]) -> Iterator[Prediction]:
    """Predicts all_to_all, with the senders arriving in each of the two orders. At most two race for a page."""
    exchange = _Exchange(case)
    inputs = [_pages_of(values, case.source) for values in members[0]]
    senders = range(len(group))
    for receiver in senders:
        prediction = []
        for order in (senders, reversed(senders)):
            output = np.full_like(inputs[0], np.nan, shape=(prod(_in_tiles(case.result)), inputs[0].shape[1]))
            for sender in order:
                exchange.send(inputs[sender], output, sender, receiver)
            values = _values_of(output, case.result)
            prediction.append(Piece(values, defined=~np.isnan(values)))
        yield prediction


class _Exchange:
    """The arguments that the program factory gives the kernels. Sizes are in tiles, unless they say otherwise."""

    def __init__(self, case: Case) -> None:
        rank = len(case.source.shape)
        split = case.names["dim"] % rank
        concat = case.names["concat_dim"] % rank
        self._splits_in_half = split == rank - 2 and case.result.shape[split] % TILE == _FACE
        self._joins_in_half = concat == rank - 2 and case.source.shape[concat] % TILE == _FACE
        if case.source.tile != FULL_TILE or (self._splits_in_half and self._joins_in_half):
            # With both, the reader and the writer disagree on a page's size, so the answer depends on the packets.
            raise Unpredictable

        source = _in_tiles(case.source)
        self._input_width = source[-1]
        self._split_size = source[split]
        self._split_stride = prod(source[split + 1 :])
        self._split_halves = 2 * source[split] // case.num_devices

        result = _in_tiles(case.result)
        self._concat_outer = prod(result[:concat])
        self._concat_size = result[concat]
        self._concat_stride = prod(result[concat + 1 :])
        self._concat_halves = 2 * result[concat] // case.num_devices

    def send(self, pages: Array, output: Array, sender: int, receiver: int) -> None:
        """Writes one sender's part into one receiver's output."""
        half = pages.shape[1] // 2
        tiles = (self._concat_halves + 1) // 2
        first_tile = self._concat_halves * sender // 2
        places = np.ndindex(self._concat_outer, tiles, self._concat_stride)
        for block, (outer, tile, inner) in enumerate(places):
            page = self._read(pages, block, sender, receiver, is_first=tile == 0)
            target = output[(outer * self._concat_size + first_tile + tile) * self._concat_stride + inner]
            if self._joins_in_half and sender % 2 == 1 and tile == 0:
                target[half:] = page[:half]
            elif self._joins_in_half and sender % 2 == 0 and tile == tiles - 1:
                target[:half] = page[:half]
            else:
                target[:] = page

    def _read(self, pages: Array, block: int, sender: int, receiver: int, *, is_first: bool) -> Array:
        half = pages.shape[1] // 2
        tiles = (self._split_halves + 1) // 2
        first_tile = self._split_halves * receiver // 2
        row, inner = divmod(block, self._split_stride)
        outer, tile = divmod(row, tiles)
        number = (outer * self._split_size + first_tile + tile) * self._split_stride + inner
        page: Array = pages[number]

        if self._splits_in_half and tile == tiles - 1:
            zeros = np.where(np.arange(half) < _ZERO_BYTES, 0, np.nan)
            return np.concatenate([page[half:] if receiver % 2 else page[:half], zeros])
        if self._splits_in_half and receiver % 2 == 1:
            return np.concatenate([page[half:], pages[number + self._split_stride, :half]])
        if self._joins_in_half and sender % 2 == 1 and not is_first:
            return np.concatenate([pages[number - self._input_width, half:], page[:half]])
        return page


def _in_tiles(spec: TensorSpec) -> tuple[int, ...]:
    *outer, rows, columns = padded_shape(spec)
    return (*outer, rows // TILE, columns // TILE)


def _pages_of(values: Array, spec: TensorSpec) -> Array:
    padded = padded_to(values.astype(np.float64), padded_shape(spec))
    across = _in_tiles(spec)[-1]
    # The axes are the tile, the face and the element down the tensor, and then the same three across it.
    faces = padded.reshape(-1, 2, _FACE, across, 2, _FACE).transpose(0, 3, 1, 4, 2, 5)
    pages = faces.reshape(-1, TILE * TILE)
    return _packed(pages, _MAGNITUDE_BITS[spec.dtype]) if spec.dtype in _MAGNITUDE_BITS else pages


def _values_of(pages: Array, spec: TensorSpec) -> Array:
    if spec.dtype in _MAGNITUDE_BITS:
        pages = _unpacked(pages, _MAGNITUDE_BITS[spec.dtype])
    across = _in_tiles(spec)[-1]
    faces = pages.reshape(-1, across, 2, 2, _FACE, _FACE).transpose(0, 2, 4, 1, 3, 5)
    return cut_to(faces.reshape(padded_shape(spec)), spec.shape)


def _packed(pages: Array, bits: int) -> Array:
    """Returns the bytes of tiles of block floats. Sixteen values share the exponent of the largest."""
    blocks = pages.reshape(len(pages), _EXPONENTS, _FACE)
    largest = np.abs(blocks).max(axis=-1, keepdims=True)
    _, power = np.frexp(largest)
    exponents = np.where(largest == 0, 0, power - 1 + _EXPONENT_BIAS)
    codes = np.ldexp(np.abs(blocks), bits - power) + (blocks < 0) * 2**bits
    codes = codes.reshape(len(pages), -1)
    if bits == 3:
        codes = codes[:, 0::2] + 16 * codes[:, 1::2]
    return np.concatenate([exponents[..., 0], codes], axis=1)


def _unpacked(pages: Array, bits: int) -> Array:
    """Returns the values that the host reads from any bytes."""
    exponents = np.repeat(pages[:, :_EXPONENTS], _FACE, axis=1)
    codes = pages[:, _EXPONENTS:]
    if bits == 3:
        codes = np.stack([codes % 16, codes // 16], axis=-1).reshape(len(pages), -1)
    magnitudes = codes % 2**bits
    values = np.where(codes >= 2**bits, -1, 1) * magnitudes * 2.0 ** (exponents - _EXPONENT_BIAS - bits + 1)
    # What the host makes of a value that is too small or too large for a normal float32 is not modelled.
    is_normal = (np.abs(values) >= np.finfo(np.float32).smallest_normal) & (exponents < 255)
    return np.where(is_normal | (values == 0), values, np.nan)
