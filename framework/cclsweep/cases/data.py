"""The input data of a call, designed so that a wrong answer cannot look right.

Every value is one that its dtype holds exactly, so ttnn and the reference start from the same numbers. All of them
follow from three numbers: the *seed*, which comes from the vector's id; the *device*; and the *turn*, which counts the
calls of one vector, so that an output left by an earlier call cannot pass for a later one's.

There are three kinds:

- `data_to_move`, for ops that only move data. One random pattern is shifted by a step that depends on the device and
  the turn. So at each position all devices and turns differ, as far as the dtype has values, and a chunk from the
  wrong source is wrong in every element. No float is zero, so an unwritten page shows too.
- `data_to_sum`, for ops that add. Small whole numbers, whose sums are exact in any order, so that they too are compared
  with `==`. None is negative, so nothing can cancel a missing device.
- `real_data`, for `data=normal` and `data=extreme`. Their sums are judged by the rounding bound in reference.py.

An op may give a function of its own for any input. Its values are checked for being exact.

`repro` copies these functions, and their helpers, into its scripts. They may use numpy and nothing else.
"""

from typing import NamedTuple

import numpy as np

from cclsweep.cases.case import Case
from cclsweep.cases.field import Callback, Function
from cclsweep.cases.reference import Array, summed_as
from cclsweep.cases.tensors import Shape
from cclsweep.errors import SweepError
from cclsweep.space.formula import located

# A whole number up to which every sum is exact. For a float it follows from the bits of the significand.
_EXACT_SUMS = {
    "bfloat16": 256,
    "bfloat8_b": 127,
    "bfloat4_b": 7,
    "float32": 2048,  # the matrix engine adds it at TF32's 11 bits
    "int32": 2**24,
    "uint32": 2**24,
    "uint16": 2048,
    "uint8": 255,
}


def data_to_move(shape: Shape, dtype: str, seed: int, turn: int, device: int) -> Array:
    """Returns random bits, shifted so that devices and turns differ at every position."""
    bits = np.random.default_rng(seed).integers(0, 2**32, shape, np.uint32)
    # 37 is odd, and more than a Galaxy's 32 devices, so no device has the step that another had in an earlier turn.
    step = device + 37 * turn
    if dtype in ("bfloat8_b", "bfloat4_b"):
        # Small whole numbers survive any shared exponent. These go from -top to top, and skip zero. Steps of 3 reach
        # all 2 * top of them before one repeats.
        top = 127 if dtype == "bfloat8_b" else 7
        whole = ((bits >> 8) + step * 3) % (2 * top) - np.float32(top)
        return np.where(whole < 0, whole, whole + 1).astype(np.float32)
    # This is the multiplier of Fibonacci hashing. It moves both the low bits, which a narrow integer keeps, and the
    # high ones, which a bfloat16 keeps.
    bits += np.uint32(step * 0x9E3779B1 % 2**32)
    if "int" in dtype:
        return bits.astype(dtype)
    # The sign, the fraction and six bits of the exponent stay random. Adding 96 puts the exponent in the middle of its
    # range, where there are no zeros, subnormals, infinities or NaNs.
    bits &= np.uint32(0x9FFF0000 if dtype == "bfloat16" else 0x9FFFFFFF)
    return (bits + np.uint32(96 << 23)).view(np.float32)


def data_to_sum(shape: Shape, dtype: str, seed: int, limit: int, devices: int, turn: int, device: int) -> Array:
    """Returns whole numbers, none negative, whose sum over so many devices is from 1 to `limit`."""
    array_dtype = dtype if "int" in dtype else "float32"
    if limit >= 2 * devices:
        own = np.random.default_rng([seed, turn, device])
        return own.integers(1, limit // devices + 1, shape).astype(array_dtype)
    # There are too many devices for each to vary. So they stand in a circle, in an order that they all draw alike. At
    # each position a run of them, of random start and length, gives 1, and the others give 0.
    shared = np.random.default_rng([seed, turn])
    place = shared.permutation(devices)[device % devices]
    run_length = shared.integers(1, min(limit, devices) + 1, shape)
    rotation = shared.integers(0, devices, shape)
    is_in_run = (rotation + place) % devices < run_length
    return np.asarray(is_in_run).astype(array_dtype)


def real_data(shape: Shape, dtype: str, seed: int, data: str, terms: int, turn: int, device: int) -> Array:
    """Returns normal values, or for "extreme" ones near the ends of the dtype's range. `terms` of them can be added."""
    rng = np.random.default_rng([seed, turn, device])
    normal = rng.standard_normal(shape)
    # Every device has the same end at a position, or the large values would swamp the small.
    is_large = np.random.default_rng([seed, turn, 0, 1]).random(shape) < 0.5
    if "int" in dtype:
        return _real_integers(normal, is_large, dtype, data, terms)

    # The bits by which a sum can outgrow its terms, and one to spare.
    headroom = (terms - 1).bit_length() + 1 if terms > 1 else 0
    if dtype in ("bfloat8_b", "bfloat4_b"):
        return _real_block_floats(normal, dtype, data, headroom)

    values = normal
    if data == "extreme":
        # The exponents of normal floats go from -126 to 127.
        exponents = np.where(is_large, 127 - headroom, 3 * headroom - 126)
        values = np.sign(normal) * rng.uniform(1, 1.999, shape) * 2.0**exponents
    bits = values.astype(np.float32).view(np.uint32)
    if dtype == "bfloat16":
        bits &= np.uint32(0xFFFF0000)
    return np.asarray(bits.view(np.float32))


def _real_integers(normal: Array, is_large: Array, dtype: str, data: str, terms: int) -> Array:
    """Returns integers from the share of the dtype's range that one of `terms` may take: its ends, or its middle."""
    limits = np.iinfo(dtype)
    low = -(-limits.min // terms)
    high = limits.max // terms
    if data == "extreme":
        distance = np.round(np.abs(4 * normal))
        values = np.where(is_large, high - distance, low + distance)
    else:
        deviation = min(1000, (high - low) / 6)
        values = np.round((low + high) / 2 + normal * deviation)
    return np.asarray(np.clip(values, low, high).astype(dtype))


def _real_block_floats(normal: Array, dtype: str, data: str, headroom: int) -> Array:
    """Returns whole numbers at one scale, which survive any shared exponent. Four deviations fill their bits."""
    bits = 7 if dtype == "bfloat8_b" else 3
    largest = 2**bits - 1
    whole = np.clip(np.round(normal * 2**bits / 4), -largest, largest)
    top_exponent = 127 - headroom if data == "extreme" else 2
    return np.asarray(whole * 2.0 ** (top_exponent - bits), np.float32)


def turns_per_lap(burst: int) -> int:
    """Returns how far each call's turn moves on from one burst to the next.

    It is at least the number of calls, and odd, since block floats repeat after an even number of turns.
    """
    return burst if burst % 2 else burst + 1


def host_dtype(dtype: str) -> str:
    """Returns the numpy dtype in which the host holds a tensor."""
    return "float32" if dtype.startswith("bfloat") else dtype


class DataRecipe(NamedTuple):
    """How to make one device's array of an input. The runner follows it, and `repro` writes it down."""

    function: Function
    # The arguments that are the same for every array.
    arguments: dict[str, object]
    # Which of "turn" and "device" the function takes as well.
    varies_by: tuple[str, ...]

    def make(self, turn: int, device: int) -> Array:
        varying = {"turn": turn, "device": device}
        array: Array = self.function(**self.arguments, **{name: varying[name] for name in self.varies_by})
        return array


def recipe_for(case: Case, seed: int, number: int = 0) -> DataRecipe:
    """Returns the recipe for one of the case's inputs, each of which has a seed of its own."""
    spec = case.tensors.inputs[number]
    function, extra_arguments = _data_function(case, number)
    given = {"shape": spec.shape, "dtype": spec.dtype, "seed": seed + number, **extra_arguments}
    arguments = {}
    varies_by = []
    for name in Callback.of(function, f"the data of input {number}").reads:
        if name in ("turn", "device"):
            varies_by.append(name)
            continue
        try:
            arguments[name] = given[name] if name in given else case.names[name]
        except KeyError as error:
            raise SweepError(f"{_data_of(case, number)} reads {error}, which is no field") from None
    return DataRecipe(function, arguments, tuple(varies_by))


def _data_function(case: Case, number: int) -> tuple[Function, dict[str, int]]:
    """Returns the function that makes an input, and the arguments that only it takes."""
    own = case.tensors.makers[number]
    if own:
        return own, {}
    if case.data != "exact":
        return real_data, {"terms": case.num_devices if case.collective.reduces else 1}
    if not case.collective.reduces:
        return data_to_move, {}
    limit = _EXACT_SUMS[summed_as(case.tensors.inputs[number].dtype, case.names["fp32_accumulate"])]
    if limit >= 2 * case.num_devices:
        return data_to_sum, {"limit": limit, "devices": case.num_devices}
    # Groups down a column hold devices that are a row apart, so those must be told apart by the whole mesh.
    return data_to_sum, {"limit": limit, "devices": case.mesh_size}


def inputs_for(case: Case, seed: int, turn: int, number: int = 0) -> list[Array]:
    """Returns one input, by device. The arrays are read-only, so that no reference can change what it is judging."""
    recipe = recipe_for(case, seed, number)
    spec = case.tensors.inputs[number]
    arrays = []
    for device in range(case.mesh_size):
        if case.tensors.makers[number] is None:
            array = recipe.make(turn, device)
        else:
            try:
                array = _held_exactly(recipe.make(turn, device), spec.shape, spec.dtype)
            except Exception as error:
                raise SweepError(f"{_data_of(case, number)}: {located(error)}") from error
        array.flags.writeable = False
        arrays.append(array)
    return arrays


def _data_of(case: Case, number: int) -> str:
    return f"the data of {case.collective.name}'s input {number}"


def _held_exactly(values: object, shape: Shape, dtype: str) -> Array:
    """Returns an op's own data as the host holds it. Raises SweepError if the tensor would hold anything else."""
    array = np.array(values, order="C").astype(host_dtype(dtype))
    if array.shape != shape:
        raise SweepError(f"it has shape {array.shape}, and the tensor has {shape}")
    was_changed = (array != values).any()
    # The host holds a bfloat in a float32, of which the chip keeps at most the upper half.
    would_be_cut = dtype.startswith("bfloat") and (array.view(np.uint32) & 0xFFFF).any()
    if was_changed or would_be_cut:
        raise SweepError(f"{dtype} cannot hold its values exactly, so ttnn and the reference would see different data")
    return array
