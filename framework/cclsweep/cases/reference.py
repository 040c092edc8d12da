"""The right answer: the pieces in which an op's reference gives it, and how far a sum may stray from it.

A reference says what one device's outputs must hold, as arrays or as `Piece`s. The pieces must cover each output
exactly once, so that nothing goes unchecked by oversight.

The rounding bound
------------------

Data that is only moved, and sums of small whole numbers, are compared exactly. A sum of real numbers cannot be, since
the order of adding and the way of rounding are ttnn's to choose. It is compared with the true sum, made in float64,
within a bound that holds for any order and any rounding:

1. Every partial sum lies between the sum of the negative terms and that of the positive ones. Call the larger of those
   two, in size, m.
2. A rounding, even toward zero, loses at most one unit in the last place: u * m, where u is 2 to the power of minus the
   bits after the leading one.
3. A sum of n terms is rounded at most n times. So it is off by at most n * u * m.

Two things are added for the hardware. A chip takes a subnormal number for zero, which may lose the smallest normal
number at each step. And neighbours share an exponent in a block float, so there m is the largest in the whole piece.

`repro` copies `pieces_of`, `region_of`, `wrong_in` and `within_rounding` into its scripts, so that a script judges as
the checker does. They may use only numpy and `Piece`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cclsweep.cases.tensors import BLOCK_FLOATS, Shape
from cclsweep.errors import SweepError

# An array of any dtype.
Array = NDArray[Any]

# The bits after the leading one. float32 has 23, but the matrix engine adds it with TF32's 10.
_FRACTION_BITS = {"bfloat16": 7, "float32": 10, "bfloat8_b": 6, "bfloat4_b": 2}
# All four have float32's range of exponents.
_SMALLEST_NORMAL = 2.0**-126


class BadReferenceError(SweepError):
    """An op's reference is at fault, and not ttnn, so no mark can excuse it."""


@dataclass(frozen=True, eq=False)
class Piece:
    """A part of one device's right answer, for a reference that has more to say than an array can.

    This reference of an all-gather along dim 0 gives a piece for each input, so the whole answer is never built:

    >>> def reference(inputs, position):
    ...     for source, values in enumerate(inputs):
    ...         yield Piece(values, dim=0, start=source * len(values), source=source)
    >>> [piece.start for piece in reference([np.ones((2, 4)), np.zeros((2, 4))], position=0)]
    [0, 2]

    values: What the device must hold.
    output: The number of the output that it is part of, counted from 0.
    dim, start: It is the slice of that output which begins at `start` along `dim`.
    source: What a mismatch calls it: the position in the group that it came from, or words such as "the sum".
    defined: Where this is false, an element may hold anything.
    tolerance: The largest absolute error allowed.

    `defined` and `tolerance` are each one value, or an array that broadcasts to `values`.
    """

    values: Array
    _: KW_ONLY
    output: int = 0
    dim: int = 0
    start: int = 0
    source: int | str = "the output"
    defined: bool | Array = True
    tolerance: float | Array = 0


# What a reference returns. An array is a whole output.
Answer = Array | Piece | Iterable[Array | Piece]


def pieces_of(answer: Answer) -> Iterator[Piece]:
    """Yields an answer as pieces. An array is the output that has its place in the answer."""
    items = [answer] if isinstance(answer, (np.ndarray, Piece)) else answer
    for number, item in enumerate(items):
        yield item if isinstance(item, Piece) else Piece(item, output=number)


def region_of(piece: Piece) -> tuple[slice, ...]:
    """Returns the index of a piece within its output."""
    earlier_dims = [slice(None)] * (piece.dim % piece.values.ndim)
    return (*earlier_dims, slice(piece.start, piece.start + piece.values.shape[piece.dim]))


def wrong_in(found: Array, piece: Piece) -> Array:
    """Returns a mask of the elements that were found and that the piece does not allow."""
    wrong: Array = found != piece.values
    if np.any(piece.tolerance):
        # Not `>`, since NaN is within no tolerance.
        wrong &= ~(np.abs(found.astype(np.float64) - piece.values) <= piece.tolerance)
    return wrong if piece.defined is True else wrong & piece.defined


def elements_tested(piece: Piece) -> int:
    """Returns how many elements the piece really tests. A tolerance that lets a zero pass tests nothing."""
    if piece.defined is True and not np.any(piece.tolerance):
        return int(piece.values.size)
    is_exact = np.asarray(piece.tolerance) == 0
    excludes_zero = piece.tolerance < np.abs(piece.values)
    return int(np.count_nonzero((is_exact | excludes_zero) & piece.defined))


class _Span(NamedTuple):
    """Where a piece lies in its output."""

    dim: int
    start: int
    length: int


def covering(pieces: Iterable[Piece], shapes: Sequence[Shape]) -> Iterator[Piece]:
    """Yields the pieces, and raises SweepError unless they cover outputs of these shapes exactly once.

    Undefined elements must be declared so, or a reference that forgot a device would pass it.
    """
    spans: list[list[_Span]] = [[] for _ in shapes]
    for piece in pieces:
        if piece.output not in range(len(shapes)):
            raise SweepError(f"it gives output {piece.output}, and the op declares {len(shapes)}, counted from 0")
        _check_piece(piece, shapes[piece.output])
        dim = piece.dim % piece.values.ndim
        spans[piece.output].append(_Span(dim, piece.start, piece.values.shape[dim]))
        yield piece
    for number, shape in enumerate(shapes):
        if not _cover_once(spans[number], shape):
            raise SweepError(
                f"it does not cover output {number}, of shape {shape}, exactly once and along one dim. "
                "For elements that may hold anything, give a Piece with defined=False"
            )


def _cover_once(spans: list[_Span], shape: Shape) -> bool:
    """Returns whether the spans run end to end along the whole of one dim."""
    if len({span.dim for span in spans}) != 1:
        return False
    end = 0
    for span in sorted(spans):
        if span.start != end:
            return False
        end += span.length
    return end == shape[spans[0].dim]


def _check_piece(piece: Piece, shape: Shape) -> None:
    """Raises unless the piece is well formed, and fits in an output of this shape."""
    values = piece.values
    # A masked array compares as equal wherever it is masked. It is told by name, since numpy.ma is slow to import.
    if not isinstance(values, np.ndarray) or type(values).__name__ == "MaskedArray":
        raise SweepError(f"it gives a {type(values).__name__}. Give a plain numpy array, or a Piece of one")
    if not _fits(piece, shape):
        place = f" at {piece.start} along dim {piece.dim}" if piece.start else ""
        raise SweepError(f"it gives shape {values.shape}{place}, and output {piece.output} has shape {shape}")
    if piece.defined is not True and np.broadcast_to(piece.defined, values.shape).dtype != bool:
        raise SweepError("defined must be True, False or an array of bool")
    has_default_tolerance = type(piece.tolerance) is int and piece.tolerance == 0
    if not has_default_tolerance:
        np.broadcast_to(piece.tolerance, values.shape)  # raises if it has the wrong shape
        if not np.all(np.isfinite(piece.tolerance) & (np.asarray(piece.tolerance) >= 0)):
            raise SweepError("a tolerance must be finite, and not negative")


def _fits(piece: Piece, shape: Shape) -> bool:
    """Returns whether the piece lies within the output along its own dim, and spans every other."""
    sizes = piece.values.shape
    dim = piece.dim % len(shape)
    if len(sizes) != len(shape):
        return False
    spans_others = all(sizes[other] == shape[other] for other in range(len(shape)) if other != dim)
    return spans_others and 0 <= piece.start <= shape[dim] - sizes[dim]


class Rounding(NamedTuple):
    """The terms of the rounding bound, for one dtype and one number of terms."""

    # n * u: the bound as a share of the largest partial sum.
    share: float
    # What is added for subnormal numbers.
    floor: float
    # Whether neighbours share an exponent.
    shares_exponent: bool


def summed_as(dtype: str, fp32_accumulate: bool | str) -> str:
    """Returns the dtype whose precision a sum has. Told not to accumulate in 32 bits, a chip keeps 16 of a float32."""
    return "bfloat16" if dtype == "float32" and fp32_accumulate is False else dtype


def rounding_of(dtype: str, terms: int) -> Rounding | None:
    """Returns the bound on a sum of so many terms, or None for a dtype that adds exactly."""
    if dtype not in _FRACTION_BITS:
        return None
    last_place = 2.0 ** -_FRACTION_BITS[dtype]
    return Rounding(share=terms * last_place, floor=terms * _SMALLEST_NORMAL, shares_exponent=dtype in BLOCK_FLOATS)


def within_rounding(
    reference: Callable[[Sequence[Sequence[Array]]], Answer],
    members: Sequence[Sequence[Array]],
    share: float,
    floor: float,
    shares_exponent: bool,
) -> Iterator[Piece]:
    """Yields the answer in float64, with the rounding bound as the tolerance of each element.

    `members` has the group's arrays for each input, of which the first is summed. Only the reference knows which terms
    go into which element, so it is run twice more: on the positive terms alone, and on the negative ones.
    """
    summed, *other_inputs = members
    terms = [values.astype(np.float64) for values in summed]
    positive_terms = [np.maximum(values, 0) for values in terms]
    negative_terms = [np.maximum(-values, 0) for values in terms]
    true_sums = pieces_of(reference([terms, *other_inputs]))
    positive_sums = pieces_of(reference([positive_terms, *other_inputs]))
    negative_sums = pieces_of(reference([negative_terms, *other_inputs]))
    for true, positive, negative in zip(true_sums, positive_sums, negative_sums, strict=True):
        largest = np.maximum(positive.values, negative.values)
        if shares_exponent:
            largest = largest.max()
        tolerance = share * largest + floor + true.tolerance
        # A script's Piece is no dataclass, so `replace` would not serve there.
        yield Piece(**(vars(true) | {"tolerance": tolerance}))
