"""reduce_to_root: four devices have each attended to a part of the keys, and the second merges their results.

A device has three inputs. For each row, `values` is the sum of its values, weighted by exponentials; `sums` is the sum
of those weights; and `maxima` is the largest score, which the exponents are counted from. The root ends with:

    maximum = the largest of the four maxima
    weight  = exp((own maximum - maximum) * softmax_scale), for each device
    sum     = the total of weight * own sum
    values  = the total of weight * own values, over sum

All three are in width shards on the same eight cores, and each core merges its own shards. A shard of the sums or of
the maxima is one tile, of which only the first column counts.

The answer is not exact. So the data is all positive, which makes a relative tolerance sound, and each device has by far
the largest term in a quarter of the elements. To lose or to double a device changes those by many tolerances.
"""

from collections.abc import Sequence
from math import prod
from types import ModuleType
from typing import Any

import numpy as np

from cclsweep.cases.cores import CoreSet
from cclsweep.cases.field import Field
from cclsweep.cases.finding import unsafe_call
from cclsweep.cases.op import Op, Operands, Tensor
from cclsweep.cases.reference import Array, Piece
from cclsweep.cases.tensors import TILE, Memory, Shape
from cclsweep.errors import SweepError
from cclsweep.ops.shared import ON_A_1D_FABRIC, coordinate_of, cores_beside, is_2d, payload_bytes
from cclsweep.space.formula import Function
from cclsweep.space.rules import invalid

DEVICES = 4
ROOT = 1
ROWS = 8
CORES = 8
# A share of the right answer. The kernel rounds to bfloat16 at every step, and on ttsim is off by up to 1 in 50.
TOLERANCE = 1 / 24
_LINKS = 2
_TILE_BYTES = ROWS * TILE * 2


def parse_scale(value: object) -> float:
    scale = float(str(value))
    if not 2**-16 <= scale <= 2**16:
        raise SweepError(f"a softmax_scale must be from 2**-16 to 2**16, not {scale}")
    return scale


SOFTMAX_SCALE = Field(
    "softmax_scale",
    help="What attention multiplies its scores by. Models give 1 over the root of the size of a head.",
    default=1.0,
    parse=parse_scale,
    aliases=["scale_fp32"],
    strategy=lambda st: st.sampled_from([1.0, 0.125, 0.0722]),
)


def call(
    ttnn: Any, operands: Operands, mesh: str, groups: list[list[int]], shard_grid: str | None, softmax_scale: float
) -> Any:
    reuse = {}
    if operands.reused is not None:
        values, sums, maxima = operands.reused
        reuse = {"output_tensor_l": values, "output_tensor_s": sums, "output_tensor_m": maxima}
    # Each link has a multiplexer for each direction.
    multiplexers = cores_beside(shard_grid)[: 2 * _LINKS]
    return ttnn.reduce_to_root(
        *operands.inputs,
        coordinate_of(ttnn, mesh, groups[0], ROOT),
        scale_fp32=softmax_scale,
        input_mux_cores=[ttnn.CoreCoord(x, y) for x, y in multiplexers],
        **reuse,
    )


def merged(
    values: Sequence[Array], sums: Sequence[Array], maxima: Sequence[Array], position: int, softmax_scale: float
) -> list[Piece]:
    maximum = np.max(maxima, axis=0)
    weights = np.exp((np.array(maxima, np.float64) - maximum) * softmax_scale)
    total = (weights * sums).sum(axis=0)

    # The first column of a core's tile serves all the columns of its shard.
    shares = (weights / total)[..., ::TILE]
    shares = shares.repeat(values[0].shape[-1] // shares.shape[-1], axis=-1)
    attention = (shares * values).sum(axis=0)

    is_root = position == ROOT
    counts = is_root and np.arange(total.shape[-1]) % TILE == 0
    return [
        Piece(attention, source="the merged values", defined=is_root, tolerance=TOLERANCE * attention),
        Piece(total, output=1, source="the merged sum", defined=counts, tolerance=TOLERANCE * total),
        Piece(maximum, output=2, source="the maximum", defined=counts),
    ]


def terms(shape: Shape, seed: int, turn: int, device: int) -> Array:
    """Returns numbers from 1 to 2, but from 16 to 32 where it is this device's turn to be the largest."""
    largest = np.random.default_rng([seed, turn]).integers(0, DEVICES, shape)
    own = np.random.default_rng([seed, turn, device, 1]).integers(16, 32, shape)
    return np.where(largest == device, own, own / 16)


def largest_scores(shape: Shape, seed: int, turn: int, device: int, softmax_scale: float) -> Array:
    """Returns maxima of either sign, so close together that no device's weight is less than a quarter."""
    common = np.random.default_rng([seed, turn]).integers(-64, 64, shape)
    own = np.random.default_rng([seed, turn, device, 1]).integers(0, 12, shape)
    # It is a power of two, which bfloat16 holds, and once scaled it is from a sixteenth to an eighth.
    step = 2.0 ** np.floor(np.log2(1 / (8 * softmax_scale)))
    scores: Array = (common + own) * step
    return scores


def statistics(shape: Shape, memory: Memory, data: Function | None = None, spread: str | None = None) -> Tensor:
    """Returns the sums or the maxima, which have one tile on each core of the values."""
    if memory.layout != "width" or not memory.grid:
        return Tensor(data=data, spread=spread)
    cores = CoreSet.parse(memory.grid).count
    fitted = Memory(memory.buffer, "width", None, memory.grid, memory.orientation)
    return Tensor((*shape[:-1], cores * TILE), memory=fitted, data=data, spread=spread)


def inputs(shape: Shape, memory: Memory) -> list[Tensor]:
    return [Tensor(data=terms), statistics(shape, memory, data=terms), statistics(shape, memory, data=largest_scores)]


def outputs(shape: Shape, memory: Memory) -> list[Tensor]:
    return [Tensor(spread="different"), *[statistics(shape, memory, spread="different")] * 2]


def exceeds_a_packet(shard_shape: Shape, packet_bytes: int | str) -> bool:
    tiles = shard_shape[-1] // TILE + 2
    return tiles * _TILE_BYTES > payload_bytes(packet_bytes)


def shapes(st: ModuleType) -> object:
    return st.integers(1, 6).map(lambda tiles: (ROWS, CORES * tiles * TILE))


REDUCE_TO_ROOT = Op(
    "reduce_to_root",
    help=(
        "The four devices' partial results of attention, merged, if it is the second of them. `shape` is that of the "
        "values: 8 rows of bfloat16 with `tile=8,32`, in width shards that fill eight cores. The mesh is one line of "
        "four, with two links, which a T3000 lacks. The values and sums may be off by one part in 24."
    ),
    calls={"public": call},
    trace_names={"public": ["ReduceToRootOp"]},
    reference=merged,
    fields=[SOFTMAX_SCALE],
    inputs=inputs,
    outputs=outputs,
    rules=[
        invalid(
            "it cannot be given any mesh but 1x4 or 4x1",
            when=lambda mesh, num_devices: is_2d(mesh) or num_devices != DEVICES,
        ),
        invalid(
            "it always takes 2 links, and 2 links are not supported on these four chips",
            when=lambda site: site.links < _LINKS,
        ),
        ON_A_1D_FABRIC,
        invalid(
            "the values must be bfloat16, with layout=tile and tile=8,32",
            when=lambda dtype, layout, tile: (dtype, layout, tile) != ("bfloat16", "tile", (ROWS, TILE)),
        ),
        invalid(
            "the values must be 8 rows, in width shards in L1",
            when=lambda shape, buffer, memory_layout: (
                (prod(shape[:-1]), buffer, memory_layout) != (ROWS, "l1", "width") or shape[-2] != ROWS
            ),
        ),
        invalid(
            "the shards must fill their grid, which must have an even number of cores",
            when=lambda shape, shard_shape, shard_grid: (
                shape[-1] != shard_shape[-1] * CoreSet.parse(shard_grid).count
                or CoreSet.parse(shard_grid).count % _LINKS
            ),
        ),
        invalid("a shard and two more tiles must fit in a packet", when=exceeds_a_packet),
        invalid(
            "the output cannot be given another memory config than the input's",
            when=lambda source, result: source.memory != result.memory,
        ),
    ],
    findings=[
        unsafe_call(
            "reduce-to-root-needs-eight-cores",
            reason="reduce_to_root always waits for four cores on each link",
            details=(
                "`reduce_to_root` on any number of cores but eight. Untested. ttnn asks only for an even number, but "
                "gives each multiplexer four channels. With fewer, the core that ends the multiplexer waits for ever."
            ),
            when=[lambda shard_grid: shard_grid and CoreSet.parse(shard_grid).count != CORES],
        )
    ],
    topology="line",
    honours_links=[],
    bus_factor=lambda _: 1.0,
    strategies={
        "mesh": lambda st: st.sampled_from(["1x4", "4x1"]),
        "shape": shapes,
        "dtype": lambda st: st.just("bfloat16"),
        "layout": lambda st: st.just("tile"),
        "tile": lambda st: st.just((ROWS, TILE)),
        "memory_layout": lambda st: st.just("width"),
        "shard_grid": lambda st: st.sampled_from(["0,0-1,3", "0,0-7,0", "3,2-6,3", "0,0-0,3+5,1-5,4"]),
        "out_memory_layout": lambda st: st.none(),
        "out_shard_grid": lambda st: st.none(),
        "data": lambda st: st.just("exact"),
    },
)
