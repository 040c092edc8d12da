"""The data and the tolerance that the fused norms share.

A fused norm's rows are split across the group. Each device works out statistics of its part of a row, and gathers the
others'. The answer is not exact, and one chip in 32 would move a row of even data by less than the rounding does.

So the data is uneven. In each row one device is *loud*: its values are 16 times the others', and its statistics are
most of the row's. If they are lost or doubled, that row is far off on every device. The devices take the rows in turn.
Each row also has a scale of its own, which differs from one call to the next, so stale statistics show too.
"""

from math import ceil, prod

import numpy as np

from cclsweep.cases.reference import Array
from cclsweep.cases.tensors import TILE, Shape
from cclsweep.space.rules import invalid

# It is near a model's 1e-5, and the data is so small that it moves the quietest rows.
EPSILON = 2.0**-16
_UNIT = 2.0**-12
_LOUDNESS = 16
# None is zero, so an unwritten page shows. Their mean is not zero, so a layer norm has one to take off.
_STEPS = (-3, -2, -1, 1, 2, 3, 4, 5, 6, 7, 8, 9)
# With too few rows for each device to have one, so many may be loud together. Losing one then moves a row by 7%.
_MOST_LOUD_TOGETHER = 8


def uneven_rows(
    shape: Shape, seed: int, turn: int, device: int, mesh: str, cluster_axis: int | str, num_devices: int
) -> Array:
    """Returns a device's part of the rows. Inputs with other seeds have the same scales, so their sums are exact."""
    mesh_row, mesh_column = divmod(device, int(mesh.split("x")[1]))
    # Along either axis this counts through a group, and the next group starts one later.
    place = device if cluster_axis == "none" else mesh_row + mesh_column
    rows = prod(shape[:-1])
    is_loud = (np.arange(rows) + place + turn) % min(rows, num_devices) == 0
    row_scales = np.random.default_rng(turn).choice([4, 8] if turn % 2 else [1, 2], rows)
    scales = _UNIT * row_scales * np.where(is_loud, _LOUDNESS, 1)
    steps = np.random.default_rng([seed, turn, device]).choice(_STEPS, shape)
    return np.asarray(steps * scales.reshape(*shape[:-1], 1))


def factors(shape: Shape, seed: int, turn: int, device: int) -> Array:
    """Returns a weight or the like: eighths from 1/2 to 2, of either sign."""
    random = np.random.default_rng([seed, turn, device])
    return np.asarray(random.choice([-1, 1], shape) * random.integers(4, 17, shape) / 8)


def over_rms(values: Array, whole_rows: Array) -> Array:
    """Returns values divided by the root mean square of the rows that they are part of."""
    mean_square = np.mean(np.square(whole_rows, dtype=np.float64), axis=-1, keepdims=True)
    return np.asarray(values / np.sqrt(mean_square + EPSILON))


def tolerance_of(sizes: Array, share: float, out_dtype: str) -> Array:
    """Returns the error that is allowed in each element: a share of the size of its terms, and a block float's step."""
    if out_dtype != "bfloat8_b":
        return share * sizes
    # Sixteen neighbours share the exponent of the largest, after whose leading bit there are six.
    starts = np.arange(0, sizes.shape[-1], 16)
    largest = np.repeat(np.maximum.reduceat(sizes, starts, axis=-1), 16, axis=-1)[..., : sizes.shape[-1]]
    return np.asarray(share * sizes + largest / 64)


NORM_RULES = [
    invalid("the input must have a shape of rank 4", when=lambda rank: rank != 4),
    invalid("a norm needs tiles", when=lambda layout: layout != "tile"),
    invalid("a row must be whole tiles", when=lambda shape: shape[-1] % TILE),
    invalid("the call cannot be given tiles other than 32,32", when=lambda tile: tile != (TILE, TILE)),
    invalid(
        "only bfloat16, bfloat8_b and float32 can hold a norm: the other dtypes have too few bits",
        when=lambda out_dtype: out_dtype not in ("bfloat16", "bfloat8_b", "float32"),
    ),
    invalid(
        f"the answer has too few bits to show a lost chip. Give it a row for every {_MOST_LOUD_TOGETHER} devices",
        when=lambda shape, num_devices: ceil(num_devices / prod(shape[:-1])) > _MOST_LOUD_TOGETHER,
    ),
]
