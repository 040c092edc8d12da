"""Inputs are seeded values that their dtype holds exactly, so that ttnn and the reference start from the same.

`repro` prints the source of the three makers, so they may use numpy and nothing else.
"""

from typing import Any, NamedTuple

import numpy as np

from cclsweep.cases.case import Case
from cclsweep.cases.field import Callback, Function
from cclsweep.cases.reference import Array
from cclsweep.cases.tensors import Shape
from cclsweep.errors import SweepError
from cclsweep.space.formula import located

# The largest whole number up to which every sum is exact. The matrix engine adds float32 at TF32's 11 bits.
_EXACT_SUMS = {
    **{"bfloat16": 256, "bfloat8_b": 127, "bfloat4_b": 7, "float32": 2048},
    **{"int32": 2**24, "uint32": 2**24, "uint16": 2048, "uint8": 255},
}


def data_to_move(shape: Shape, dtype: str, seed: int, turn: int, device: int) -> Array:
    """Returns random bits, never zero for floats, and stepped so that devices and turns differ at every position."""
    bits = np.random.default_rng(seed).integers(0, 2**32, shape, np.uint32)
    step = device + 37 * turn
    if dtype in ("bfloat8_b", "bfloat4_b"):  # small whole numbers survive any shared exponent
        top = 127 if dtype == "bfloat8_b" else 7
        whole = ((bits >> 8) + step * 3) % (2 * top) - np.float32(top)
        return np.where(whole < 0, whole, whole + 1).astype(np.float32)
    bits += np.uint32(step * 0x9E3779B1 % 2**32)
    if "int" in dtype:
        return bits.astype(dtype)
    # Six exponent bits stay random, in a range that has no subnormals, infinities or NaNs.
    bits &= np.uint32(0x9FFF0000 if dtype == "bfloat16" else 0x9FFFFFFF)
    return (bits + np.uint32(96 << 23)).view(np.float32)


def data_to_sum(shape: Shape, dtype: str, seed: int, limit: int, devices: int, turn: int, device: int) -> Array:
    """Returns whole numbers with a sum of at most `limit`. None is negative, so a missing device shows."""
    kind = dtype if "int" in dtype else "float32"
    if limit >= 2 * devices:
        return np.random.default_rng([seed, turn, device]).integers(1, limit // devices + 1, shape).astype(kind)
    # Too many devices for each to vary, so at each position a random number of them give 1.
    shared = np.random.default_rng([seed, turn])
    first, givers = shared.permutation(devices)[device % devices], shared.integers(1, min(limit, devices) + 1, shape)
    return np.asarray((shared.integers(0, devices, shape) + first) % devices < givers).astype(kind)


def real_data(shape: Shape, dtype: str, seed: int, data: str, terms: int, turn: int, device: int) -> Array:
    """Returns normal values, or ones near the ends of the dtype's range. A sum of `terms` of them cannot overflow."""
    dice, headroom = np.random.default_rng([seed, turn, device]), (terms - 1).bit_length() + (terms > 1)
    # Every device has the same end at a position, or the large values would swamp the small.
    is_large = np.random.default_rng([seed, turn, 0, 1]).random(shape) < 0.5
    normal = dice.standard_normal(shape)
    if "int" in dtype:
        low, high = -(-np.iinfo(dtype).min // terms), np.iinfo(dtype).max // terms
        ends = np.where(is_large, high, low) + np.where(is_large, -1, 1) * np.round(np.abs(4 * normal))
        whole = ends if data == "extreme" else np.round((low + high) / 2 + normal * min(1000, (high - low) / 6))
        return np.asarray(np.clip(whole, low, high).astype(dtype))
    if dtype in ("bfloat8_b", "bfloat4_b"):  # whole numbers at one scale survive any shared exponent
        bits = 7 if dtype == "bfloat8_b" else 3
        scale = 2.0 ** (127 - headroom - bits if data == "extreme" else 2 - bits)
        return np.asarray(np.clip(np.round(normal * 2**bits / 4), 1 - 2**bits, 2**bits - 1) * scale, np.float32)
    if data == "extreme":
        exponents = np.where(is_large, 127 - headroom, 3 * headroom - 126)
        normal = np.sign(normal) * dice.uniform(1, 1.999, shape) * 2.0**exponents
    kept = np.uint32(0xFFFF0000 if dtype == "bfloat16" else 0xFFFFFFFF)
    return np.asarray((normal.astype(np.float32).view(np.uint32) & kept).view(np.float32))


def turns_per_lap(burst: int) -> int:
    """Returns how far a call's turn moves on. It is odd, since block floats repeat after an even number of turns."""
    return burst | 1


def host_dtype(dtype: str) -> str:
    """Returns the numpy dtype in which the host holds a tensor."""
    return "float32" if dtype.startswith("bfloat") else dtype


class Maker(NamedTuple):
    """A maker makes one device's share of an input. It takes these arguments, and any of `turn` and `device`."""

    function: Function
    arguments: dict[str, Any]
    varies_by: tuple[str, ...]


def maker(case: Case, seed: int, number: int = 0) -> Maker:
    """Returns the maker of one of the case's inputs, each of which has a seed of its own."""
    spec = case.tensors.inputs[number]
    given = {"shape": spec.shape, "dtype": spec.dtype, "seed": seed + number}
    if own := case.tensors.makers[number]:
        function = own
    elif case.data != "exact":
        function = real_data
        given |= {"terms": case.num_devices if case.collective.reduces else 1}
    elif case.collective.reduces:
        # Groups down a column hold devices that are a row apart, so those must be told apart by the whole mesh.
        limit = _EXACT_SUMS[spec.dtype]
        given |= {"limit": limit, "devices": case.num_devices if limit >= 2 * case.num_devices else case.mesh_size}
        function = data_to_sum
    else:
        function = data_to_move
    reads = Callback.of(function, f"the data of input {number}").reads
    varying = tuple(name for name in reads if name in ("turn", "device"))
    try:
        fixed = {name: given[name] if name in given else case.names[name] for name in reads if name not in varying}
    except KeyError as error:
        raise SweepError(
            f"the data of {case.collective.name}'s input {number} reads {error}, which is no field"
        ) from None
    return Maker(function, fixed, varying)


def inputs_for(case: Case, seed: int, turn: int, number: int = 0) -> list[Array]:
    """Returns one input by device. The arrays are read-only, so that no reference can change what it is judging."""
    make, spec, arrays = maker(case, seed, number), case.tensors.inputs[number], []
    for device in range(case.mesh_size):
        varying = {name: turn if name == "turn" else device for name in make.varies_by}
        if case.tensors.makers[number] is None:
            array = make.function(**make.arguments, **varying)
        else:
            try:
                array = _held_exactly(make.function(**make.arguments, **varying), spec.shape, spec.dtype)
            except Exception as error:
                raise SweepError(f"the data of {case.collective.name}'s input {number}: {located(error)}") from error
        array.flags.writeable = False
        arrays.append(array)
    return arrays


def _held_exactly(values: Any, shape: Shape, dtype: str) -> Array:
    array = np.array(values, order="C").astype(host_dtype(dtype))
    if array.shape != shape:
        raise SweepError(f"it has shape {array.shape}, and the tensor has {shape}")
    if (array != values).any() or (dtype.startswith("bfloat") and (array.view(np.uint32) & 0xFFFF).any()):
        raise SweepError(f"{dtype} cannot hold its values exactly, so ttnn and the reference would see different data")
    return array
