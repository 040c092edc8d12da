"""Seeded inputs that their dtype holds exactly, so that outputs are compared with ==.

`repro` prints the source of the two makers, so they may use numpy and nothing else.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from cclsweep.ccl.case import Case
from cclsweep.ccl.op import Array
from cclsweep.ccl.tensors import Shape

# The largest whole number up to which every sum is exact. The matrix engine adds float32 at TF32's 11 bits.
_EXACT_SUMS = {"bfloat16": 256, "bfloat8_b": 127, "bfloat4_b": 7, "float32": 2048, "int32": 2**24, "uint32": 2**24}


def data_to_move(shape: Shape, dtype: str, seed: int, turn: int, device: int) -> Array:
    """Random bits, never zero for floats, and stepped so that devices and turns differ at every position."""
    bits = np.random.default_rng(seed).integers(0, 2**32, shape, np.uint32)
    step = device + 37 * turn
    if dtype in ("bfloat8_b", "bfloat4_b"):  # small whole numbers survive any shared exponent
        top = 127 if dtype == "bfloat8_b" else 7
        whole = ((bits >> 8) + step * 3) % (2 * top) - np.float32(top)
        return np.where(whole < 0, whole, whole + 1).astype(np.float32)
    bits += np.uint32(step * 0x9E3779B1 % 2**32)
    if dtype in ("int32", "uint32"):
        return bits.view(dtype)
    # Six exponent bits stay random, in a range that has no subnormals, infinities or NaNs.
    bits &= np.uint32(0x9FFF0000 if dtype == "bfloat16" else 0x9FFFFFFF)
    return (bits + np.uint32(96 << 23)).view(np.float32)


def data_to_sum(shape: Shape, dtype: str, seed: int, limit: int, devices: int, turn: int, device: int) -> Array:
    """Whole numbers with a sum of at most `limit`. None is negative, so a missing device cannot cancel out."""
    kind = dtype if dtype in ("int32", "uint32") else "float32"
    if limit >= 2 * devices:
        return np.random.default_rng([seed, turn, device]).integers(1, limit // devices + 1, shape).astype(kind)
    # Too many devices for each to vary, so at each position a random number of them give 1.
    shared = np.random.default_rng([seed, turn])
    first, givers = shared.permutation(devices)[device % devices], shared.integers(1, min(limit, devices) + 1, shape)
    return np.asarray((shared.integers(0, devices, shape) + first) % devices < givers).astype(kind)


def maker(case: Case, seed: int) -> "partial[Array]":
    """Makes one device's input, given the turn and the device."""
    shape, dtype = case.source.shape, case.source.dtype
    if not case.collective.reduces:
        return partial(data_to_move, shape, dtype, seed)
    # Groups down a column hold devices that are a row apart, so those must be told apart by the whole mesh.
    devices = case.num_devices if _EXACT_SUMS[dtype] >= 2 * case.num_devices else case.mesh_size
    return partial(data_to_sum, shape, dtype, seed, _EXACT_SUMS[dtype], devices)


def inputs_for(case: Case, seed: int, turn: int) -> list[Array]:
    make: Callable[[int, int], Array] = maker(case, seed)
    return [make(turn, device) for device in range(case.mesh_size)]
