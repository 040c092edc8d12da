"""The diffusion models' fused norms: dit_fused_distributed_rmsnorm and dit_fused_distributed_layernorm.

They are one device op. A core takes a row of tiles at a time, and a forwarder for each link sends the statistics of
many cores in one packet. They land in a buffer in DRAM, whose size only ttnn can work out. norms.py has the data.

Either may then cut each row into heads, so that 1,B,N,H becomes 1,heads,B*N,H/heads.
"""

from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from cclsweep.cases.case import Case
from cclsweep.cases.field import Field, Function
from cclsweep.cases.finding import finding, unsafe_call, wrong_data
from cclsweep.cases.op import Op, Operands, Tensor
from cclsweep.cases.reference import Array, Piece
from cclsweep.cases.tensors import TILE, Shape, TensorSpec
from cclsweep.ops.norms import EPSILON, NORM_RULES, factors, over_rms, tolerance_of, uneven_rows
from cclsweep.ops.shared import ALWAYS_THE_LAST_DIM, HAS_AN_AXIS, TILE_BYTES, axis_of, links_of, named_axes
from cclsweep.space.rules import invalid

# The statistics are kept in 32 bits. What is lost is a scale of bfloat16, and the output's own rounding.
_ROUNDING = 1 / 64
# The bytes of L1 that ttnn thinks it has for whole rows.
_ROOM_FOR_ROWS = 1_376_256
_AFFINE = ("none", "weight", "weight_and_bias")


def _further_tiled(inputs: Sequence[TensorSpec]) -> int:
    """Returns how many weights and tables a recorded call has. Its statistics and its reciprocals are in rows."""
    return sum(tensor.layout == "tile" for tensor in inputs[1:])


HEADS_PER_DEVICE = Field(
    "heads_per_device",
    help="How many heads each device's part of a row is cut into. With more than one, they are dim 1 of the output.",
    default=1,
    choices=range(1, 1025),
    aliases=["num_heads_per_device"],
    strategy=lambda st, shape: st.sampled_from(
        [heads for heads in (1, 2, 3) if shape[-1] % (heads * TILE) == 0] or [1]
    ),
)
PER_HEAD_NORM = Field(
    "per_head_norm",
    help="Whether each head is normalized by itself. Then no statistics cross between chips.",
    default=False,
    choices=[False, True],
    strategy=lambda st, shape, heads_per_device: st.sampled_from([False, heads_per_device > 1 and shape[1] == 1]),
)
ROPE = Field(
    "rope",
    help="Whether rotary position embedding follows the norm, with one table of cosines and sines for all heads.",
    default=False,
    choices=[False, True],
    recorded=lambda inputs, outputs: _further_tiled(inputs) >= 3,
)
AFFINE = Field(
    "affine",
    help="What a layer norm's answer is then multiplied by and added to. Each has a value for every column.",
    default="weight_and_bias",
    choices=_AFFINE,
    recorded=lambda inputs, outputs: _AFFINE[_further_tiled(inputs)],
)


def _options(operands: Operands, num_links: int | str, **others: Any) -> dict[str, Any]:
    return operands.options(
        *("topology", "subdevice_id", "dtype", "memory_config"),
        num_preferred_links=None if num_links == "auto" else num_links,
        epsilon=EPSILON,
        persistent_output_buffer=operands.persistent,
        **others,
    )


def _row_of_factors(shape: Shape) -> Tensor:
    return Tensor((1, shape[-1]), dtype="bfloat16", layout="tile", data=factors)


def in_heads(values: Array, heads: int) -> Array:
    """Returns 1,B,N,H as 1,heads,B*N,H/heads, or as it is if there is one head."""
    if heads == 1:
        return values
    return values.reshape(1, -1, heads, values.shape[-1] // heads).transpose(0, 2, 1, 3)


def outputs(shape: Shape, heads_per_device: int) -> list[Tensor]:
    if heads_per_device > 1:
        _, batch, rows, width = shape
        shape = (1, heads_per_device, batch * rows, max(1, width // heads_per_device))
    return [Tensor(shape, spread="different")]


def _shapes(st: ModuleType) -> object:
    rows = st.one_of(st.integers(1, 12).map(lambda tiles: tiles * TILE), st.integers(4, 300))
    widths = st.integers(1, 12).map(lambda tiles: tiles * TILE)
    return st.tuples(st.just(1), st.sampled_from([1, 1, 1, 2]), rows, widths)


def _cuts_within_tiles(shape: Shape, heads_per_device: int) -> bool:
    has_padded_batch = shape[1] > 1 and shape[2] % TILE > 0
    return has_padded_batch or shape[-1] % (heads_per_device * TILE) > 0


def _nearly_streams(shape: Shape, dtype: str, out_dtype: str) -> bool:
    """Returns whether a row is among the widest that ttnn keeps whole in L1, by its own estimate."""
    input_tile, output_tile = TILE_BYTES[dtype], TILE_BYTES[out_dtype]
    # Two rows each of input, of output and of sums in float32, and one of weights.
    per_column = 2 * (input_tile + output_tile + TILE_BYTES["float32"]) + TILE_BYTES["bfloat16"]
    return 0.6 * _ROOM_FOR_ROWS < shape[-1] // TILE * per_column <= _ROOM_FOR_ROWS


# The two norms have one host program and one writer, and so these faults.
_FINDINGS = {
    norm: [
        finding(
            f"dit-{norm}-streams-too-late",
            reason=f"the {norm} runs out of L1 on rows that are a little too narrow to be streamed",
            example=f"dit_fused_distributed_{norm} mesh=1x2 shape=1,1,32,{width}",
            seen_on="mock",
            details="Its estimate counts on more L1 than a Wormhole has, and ignores the bias and the group.",
            matching="Statically allocated circular buffers",
            when=[_nearly_streams],
            strict=False,
        ),
        unsafe_call(
            f"dit-{norm}-misplaces-heads",
            reason=f"the {norm} misplaces its heads if one of them, or a member of a batch, is not whole tiles",
            details="The writer numbers the output's tiles as if they were the input's, and may pass its end. On "
            "ttsim, the RMS norm of 1,2,40,64 in two heads is wrong, and heads narrower than a tile do not compile.",
            when=[lambda heads_per_device, rank: heads_per_device > 1 and rank == 4, _cuts_within_tiles],
        ),
    ]
    for norm, width in [("rmsnorm", 2304), ("layernorm", 2176)]
}
_STRAIGHT_ONLY = "on a 2D fabric, the statistics can be gathered only along a straight line of chips"
_TURNS_ON_2D_FABRIC: list[Function] = [
    lambda fabric: fabric.startswith("2d"),
    # A line that turns corners is a folded block, or is cut from a line through every chip.
    lambda placement, machine: placement.folded or sorted(placement.parent) != sorted(machine.shape),
]
_RULES = [
    HAS_AN_AXIS,
    *NORM_RULES,
    invalid("dim 0 of the input must be 1", when=lambda shape: shape[0] != 1),
    invalid("the heads must divide the row", when=lambda shape, heads_per_device: shape[-1] % heads_per_device),
]
_STRATEGIES: dict[str, Function] = {
    "cluster_axis": named_axes,
    "shape": _shapes,
    "layout": lambda st: st.just("tile"),
    "tile": lambda st: st.just((TILE, TILE)),
    "memory_layout": lambda st: st.just("interleaved"),
    "out_memory_layout": lambda st: st.none(),
    "data": lambda st: st.just("exact"),
}


# The RMS norm


def call_rms(
    ttnn: Any,
    operands: Operands,
    mesh: str,
    cluster_axis: int | str,
    num_links: int | str,
    heads_per_device: int,
    per_head_norm: bool,
) -> Any:
    tensor, *others = operands.inputs
    tables = dict(zip(("weight", "transformation_mat", "rope_cos", "rope_sin"), others, strict=False))
    options = _options(
        operands, num_links, num_heads_per_device=heads_per_device, per_head_norm=per_head_norm, **tables
    )
    return ttnn.experimental.dit_fused_distributed_rmsnorm(
        tensor, axis_of(mesh, cluster_axis), tensor.device(), operands.semaphores, **options
    )


def rms_statistics(
    ttnn: Any,
    operands: Operands,
    mesh: str,
    cluster_axis: int | str,
    num_links: int | str,
    heads_per_device: int,
    per_head_norm: bool,
) -> Any:
    return ttnn.experimental.dit_fused_distributed_rmsnorm_create_stats_buffer(
        operands.tensor,
        axis_of(mesh, cluster_axis),
        operands.tensor.device(),
        num_heads_per_device=heads_per_device,
        per_head_norm=per_head_norm,
        num_links=links_of(num_links),
    )


def quarter_turns(shape: Shape) -> Array:
    """Returns RoPE's matrix, which makes each pair of columns a, b into -b, a."""
    return np.kron(np.eye(shape[-1] // 2), [[0, 1], [-1, 0]]).reshape(shape)


def rms_inputs(shape: Shape, heads_per_device: int, rope: bool) -> list[Tensor]:
    tensors = [Tensor(data=uneven_rows), _row_of_factors(shape)]
    if rope:
        rotation = Tensor((1, 1, TILE, TILE), dtype="bfloat16", layout="tile", data=quarter_turns)
        table_shape = (1, 1, *shape[-2:-1], max(1, shape[-1] // heads_per_device))
        table = Tensor(table_shape, dtype="float32", layout="tile", data=factors)
        tensors += [rotation, table, table]
    return tensors


def rms_norm(
    inputs: Sequence[Array],
    weights: Sequence[Array],
    rotations: Sequence[Array] = (),
    cosines: Sequence[Array] = (),
    sines: Sequence[Array] = (),
    *,
    position: int,
    heads_per_device: int,
    per_head_norm: bool,
    out_dtype: str,
) -> Piece:
    own = inputs[position]
    if per_head_norm:
        heads = own.reshape(-1, own.shape[-1] // heads_per_device)
        norm = over_rms(heads, heads).reshape(own.shape)
    else:
        norm = over_rms(own, np.concatenate(inputs, axis=-1))
    terms = [norm * weights[position]]
    if rotations:
        rotated = (terms[0].reshape(-1, TILE) @ rotations[position][0, 0]).reshape(own.shape)
        cosine, sine = (np.tile(tables[position], heads_per_device) for tables in (cosines, sines))
        terms = [terms[0] * cosine, rotated * sine]
    answer = in_heads(np.sum(terms, axis=0), heads_per_device)
    sizes = in_heads(np.abs(terms).sum(axis=0), heads_per_device)
    return Piece(answer, source="the norm", tolerance=tolerance_of(sizes, _ROUNDING, out_dtype))


def _tables_start_again(case: Case, members: Sequence[Sequence[Array]], group: Sequence[int]) -> Iterator[list[Piece]]:
    """Predicts RoPE whose last, partial row of tiles takes the first rows of the cosines and the sines."""
    rows = case.source.shape[-2]
    taken = np.arange(rows) % (rows - rows % TILE)
    tables = [[table[..., taken, :] for table in by_position] for by_position in members[-2:]]
    for position in range(len(group)):
        yield list(case.expected([*members[:-2], *tables], group, position))


_RMS_FINDINGS = [
    wrong_data(
        "dit-rmsnorm-rope-wraps-early",
        reason="the rows after the last whole tile are rotated as the first rows are",
        example="dit_fused_distributed_rmsnorm mesh=1x2 shape=1,1,40,32 rope=true",
        details="The reader takes a row of tiles modulo the tables' height in tiles, which the host rounds down.",
        when=[lambda rope: rope, lambda shape: shape[-2] > TILE and shape[-2] % TILE],
        predictor=_tables_start_again,
    ),
    finding(
        "dit-rmsnorm-of-an-odd-group",
        reason="dit_fused_distributed_rmsnorm does not compile for an odd number of devices",
        example="dit_fused_distributed_rmsnorm mesh=1x3 topology=line shape=1,1,32,32",
        seen_on="ttsim",
        details="It adds the devices' statistics in pairs. The host does not check, and the kernel asserts.",
        matching="eltwise stats-sum needs even ring_size",
        when=[lambda num_devices, per_head_norm: num_devices % 2 and not per_head_norm],
        targets=["ttsim", "hardware"],
    ),
]


DIT_FUSED_DISTRIBUTED_RMSNORM = Op(
    "dit_fused_distributed_rmsnorm",
    help="Each device ends with its part of the RMS norm of rows that are split across the group, times its weight. "
    "The input is 1,B,N,H. The weight is one row, and there is no bias. The answer may be off by 1/64 of its terms.",
    calls={"public": call_rms},
    trace_names={"public": ["DitFusedDistributedRmsnormDeviceOperation"]},
    reference=rms_norm,
    fields=[HEADS_PER_DEVICE, PER_HEAD_NORM, ROPE],
    inputs=rms_inputs,
    outputs=outputs,
    semaphores={"public": 1},
    persistent={"public": rms_statistics},
    needs_persistent=True,
    rules=[
        ALWAYS_THE_LAST_DIM,
        *_RULES,
        invalid(_STRAIGHT_ONLY, when=[lambda per_head_norm: not per_head_norm, *_TURNS_ON_2D_FABRIC]),
        invalid("the dtype must be bfloat16 or float32", when=lambda dtype: dtype not in ("bfloat16", "float32")),
        invalid(
            "per_head_norm needs several heads, and a batch of 1",
            when=lambda per_head_norm, heads_per_device, shape: (
                per_head_norm and (heads_per_device == 1 or shape[1] > 1)
            ),
        ),
        invalid(
            "with rope, each member of a batch must be whole tiles",
            when=lambda rope, shape: rope and shape[1] > 1 and shape[2] % TILE,
        ),
    ],
    findings=[*_FINDINGS["rmsnorm"], *_RMS_FINDINGS],
    default_links=1,
    honours={"public": ["sub_device", "out_dtype"]},
    strategies={**_STRATEGIES, "dtype": lambda st: st.sampled_from(["bfloat16", "float32"])},
)


# The layer norm


def call_layer(
    ttnn: Any, operands: Operands, mesh: str, cluster_axis: int | str, num_links: int | str, heads_per_device: int
) -> Any:
    tensor, *others = operands.inputs
    weight_and_bias = dict(zip(("weight", "bias"), others, strict=False))
    options = _options(operands, num_links, num_heads_per_device=heads_per_device, **weight_and_bias)
    return ttnn.experimental.dit_fused_distributed_layernorm(
        tensor, axis_of(mesh, cluster_axis), tensor.device(), operands.semaphores, **options
    )


def layer_statistics(
    ttnn: Any, operands: Operands, mesh: str, cluster_axis: int | str, num_links: int | str, heads_per_device: int
) -> Any:
    return ttnn.experimental.dit_fused_distributed_layernorm_create_stats_buffer(
        operands.tensor,
        axis_of(mesh, cluster_axis),
        operands.tensor.device(),
        num_heads_per_device=heads_per_device,
        num_links=links_of(num_links),
    )


def layer_inputs(shape: Shape, affine: str) -> list[Tensor]:
    return [Tensor(data=uneven_rows), *[_row_of_factors(shape)] * _AFFINE.index(affine)]


def layer_norm(
    inputs: Sequence[Array],
    weights: Sequence[Array] = (),
    biases: Sequence[Array] = (),
    *,
    position: int,
    heads_per_device: int,
    out_dtype: str,
) -> Piece:
    whole_rows = np.concatenate(inputs, axis=-1, dtype=np.float64)
    scale = 1 / np.sqrt(whole_rows.var(axis=-1, keepdims=True) + EPSILON)
    if weights:
        scale = scale * weights[position]
    terms = [inputs[position] * scale, -whole_rows.mean(axis=-1, keepdims=True) * scale]
    if biases:
        terms.append(biases[position])
    terms = list(np.broadcast_arrays(*terms))
    answer = in_heads(np.sum(terms, axis=0), heads_per_device)
    sizes = in_heads(np.abs(terms).sum(axis=0), heads_per_device)
    return Piece(answer, source="the norm", tolerance=tolerance_of(sizes, _ROUNDING, out_dtype))


DIT_FUSED_DISTRIBUTED_LAYERNORM = Op(
    "dit_fused_distributed_layernorm",
    help="Each device ends with its part of the layer norm of rows that are split across the group. "
    "The input is 1,B,N,H in bfloat16. The call is given no table of reciprocals. "
    "The answer may be off by 1/64 of its terms.",
    calls={"public": call_layer},
    trace_names={"public": ["DitFusedDistributedRmsnorm norm_type=1"]},
    reference=layer_norm,
    fields=[HEADS_PER_DEVICE, AFFINE],
    inputs=layer_inputs,
    outputs=outputs,
    semaphores={"public": 1},
    persistent={"public": layer_statistics},
    needs_persistent=True,
    rules=[
        ALWAYS_THE_LAST_DIM,
        *_RULES,
        invalid(_STRAIGHT_ONLY, when=_TURNS_ON_2D_FABRIC),
        invalid("the dtype must be bfloat16", when=lambda dtype: dtype != "bfloat16"),
    ],
    findings=_FINDINGS["layernorm"],
    default_links=1,
    honours={"public": ["sub_device", "out_dtype"]},
    strategies={**_STRATEGIES, "dtype": lambda st: st.just("bfloat16")},
)
