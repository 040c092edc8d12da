"""A reference answers with pieces, which say what a device's outputs must hold.

`repro` prints the source of `pieces_of` and `wrong_in`, so that a script judges as the checker does.

This module bounds the error of a sum of real numbers, in whatever order and with whatever rounding it was made.

Every partial sum lies between the sum of the negative terms and that of the positive ones. Each of n roundings can
lose one unit in the last place of the larger of those two. `repro` prints the source of `within_rounding`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cclsweep.cases.tensors import BLOCK_FLOATS, Shape
from cclsweep.errors import SweepError

Array = NDArray[Any]


class BadReferenceError(SweepError):
    """An op's reference is at fault, and not ttnn, so no mark can excuse it."""


@dataclass(frozen=True, eq=False)
class Piece:
    """A piece is a part of one device's right answer, for a reference that has more to say than an array can.

    >>> Piece(np.ones((2, 4)), dim=0, start=2, defined=np.array([[True], [False]])).output
    0

    It is the slice of output number `output` that begins at `start` along `dim`, so a large answer is never built
    whole. A mismatch names its `source`: the position in the group that it came from, or words such as "the sum".
    Elements where `defined` is false may hold anything, and the rest may be off by `tolerance`. Each of those two is
    one value, or an array that broadcasts to `values`.
    """

    values: Array
    _: KW_ONLY
    output: int = 0
    dim: int = 0
    start: int = 0
    source: int | str = "the output"
    defined: bool | Array = True
    tolerance: float | Array = 0


def pieces_of(answer: Any) -> Iterator[Piece]:
    """Yields the pieces of an answer, which is one array or piece, or several. An array is a whole output."""
    for number, each in enumerate([answer] if isinstance(answer, (np.ndarray, Piece)) else answer):
        yield each if isinstance(each, Piece) else Piece(each, output=number)


def wrong_in(found: Array, piece: Piece) -> Array:
    """Returns where the elements that were found break the piece. NaN is within no tolerance."""
    wrong: Array = found != piece.values
    if np.any(piece.tolerance):
        wrong &= ~(np.abs(found.astype(np.float64) - piece.values) <= piece.tolerance)
    return wrong if piece.defined is True else wrong & piece.defined


def region_of(piece: Piece) -> tuple[slice, ...]:
    before = [slice(None)] * (piece.dim % piece.values.ndim)
    return (*before, slice(piece.start, piece.start + piece.values.shape[piece.dim]))


def elements_pinned(piece: Piece) -> int:
    """Returns how many elements the piece really tests. A tolerance that lets a zero pass tests nothing."""
    if piece.defined is True and not np.any(piece.tolerance):
        return int(piece.values.size)
    tight = (np.asarray(piece.tolerance) == 0) | (piece.tolerance < np.abs(piece.values))
    return int(np.count_nonzero(tight & piece.defined))


def covering(pieces: Iterable[Piece], shapes: Sequence[Shape]) -> Iterator[Piece]:
    """Yields the pieces, and raises SweepError unless they cover outputs of these shapes exactly once.

    Undefined elements must be declared so, or a reference that forgot a device would pass it.
    """
    spans: list[list[tuple[int, int, int]]] = [[] for _ in shapes]
    for piece in pieces:
        if piece.output not in range(len(shapes)):
            raise SweepError(f"it gives output {piece.output}, and the op declares {len(shapes)}, counted from 0")
        _check_fit(piece, shapes[piece.output])
        spans[piece.output].append((piece.dim % piece.values.ndim, piece.start, piece.values.shape[piece.dim]))
        yield piece
    for number, (shape, found) in enumerate(zip(shapes, spans, strict=True)):
        dims, end = {dim for dim, _, _ in found}, 0
        for _, start, length in sorted(found):
            end = end + length if start == end else -1
        if len(dims) != 1 or end != shape[dims.pop()]:
            raise SweepError(
                f"it does not cover output {number}, of shape {shape}, exactly once and along one dim. "
                "For elements that may hold anything, give a Piece with defined=False"
            )


def _check_fit(piece: Piece, shape: Shape) -> None:
    values = piece.values
    if not isinstance(values, np.ndarray) or type(values).__name__ == "MaskedArray":
        raise SweepError(f"it gives a {type(values).__name__}. Give a plain numpy array, or a Piece of one")
    dim, rank = piece.dim % len(shape), len(shape)
    fits = values.ndim == rank and all(values.shape[at] == shape[at] for at in range(rank) if at != dim)
    if not fits or not 0 <= piece.start <= shape[dim] - values.shape[dim]:
        place = f" at {piece.start} along dim {piece.dim}" if piece.start else ""
        raise SweepError(f"it gives shape {values.shape}{place}, and output {piece.output} has shape {shape}")
    if piece.defined is not True and np.broadcast_to(piece.defined, values.shape).dtype != bool:
        raise SweepError("defined must be True, False or an array of bool")
    if type(piece.tolerance) is not int or piece.tolerance:
        np.broadcast_to(piece.tolerance, values.shape)
        if not np.all(np.isfinite(piece.tolerance) & (np.asarray(piece.tolerance) >= 0)):
            raise SweepError("a tolerance must be finite, and not negative")


# The bits after the leading one. The matrix engine adds float32 with TF32's.
_FRACTION_BITS = {"bfloat16": 7, "float32": 10, "bfloat8_b": 6, "bfloat4_b": 2}
_SMALLEST_NORMAL = 2.0**-126


class Rounding(NamedTuple):
    """A rounding says how far a sum may be from the true one."""

    # This is a share of the largest partial sum.
    share: float
    # This is added, since a chip takes a subnormal number for zero.
    floor: float
    # Neighbours share an exponent, so an element can lose as much as the tensor's largest does.
    is_shared: bool


def rounding_of(dtype: str, terms: int) -> Rounding | None:
    """Returns the rounding of a sum of so many terms, or None for a dtype that adds exactly."""
    if dtype not in _FRACTION_BITS:
        return None
    return Rounding(terms * 2.0 ** -_FRACTION_BITS[dtype], terms * _SMALLEST_NORMAL, dtype in BLOCK_FLOATS)


def within_rounding(
    answer: Callable[[Sequence[Sequence[Array]]], object],
    members: Sequence[Sequence[Array]],
    share: float,
    floor: float,
    is_shared: bool,
) -> Iterator[Piece]:
    """Yields the answer in float64, with the tolerance of each element."""
    terms = [values.astype(np.float64) for values in members[0]]
    parts = (terms, [np.maximum(each, 0) for each in terms], [np.maximum(-each, 0) for each in terms])
    for true, above, below in zip(*(pieces_of(answer([part, *members[1:]])) for part in parts), strict=True):
        largest = np.maximum(above.values, below.values)
        tolerance = share * (largest.max() if is_shared else largest) + floor + true.tolerance
        yield Piece(**(vars(true) | {"tolerance": tolerance}))
