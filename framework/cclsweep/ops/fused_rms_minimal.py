"""fused_rms_minimal, the RMS norm of a decode step, whose one row of tiles is in width shards.

The cores that hold the input do the work. The first of them gathers each device's mean of squares into a buffer that
the caller gives, and shares the result with the others. norms.py has the data.
"""

from collections.abc import Iterator, Sequence
from math import ceil
from types import ModuleType
from typing import Any

import numpy as np

from cclsweep.cases.case import Case
from cclsweep.cases.cores import CoreSet
from cclsweep.cases.field import Field
from cclsweep.cases.finding import finding, unsafe_call, wrong_data
from cclsweep.cases.op import Op, Operands, Tensor
from cclsweep.cases.reference import Array, Piece
from cclsweep.cases.tensors import TILE, Memory, Shape, TensorSpec
from cclsweep.ops.norms import EPSILON, NORM_RULES, factors, over_rms, tolerance_of, uneven_rows
from cclsweep.ops.shared import ALWAYS_THE_LAST_DIM, HAS_AN_AXIS, axis_of, named_axes
from cclsweep.space.rules import invalid

_DTYPES = ("bfloat16", "bfloat8_b", "float32")
# About eight steps each round to bfloat16, and may all lose in one direction.
_ROUNDING = 1 / 32


def _was_given_residual(inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> bool:
    # Every call has an input, a weight and its statistics. A profile may list its output too, but never second.
    return len(inputs) > 3 and (not outputs or inputs[1].layout == "tile")


RESIDUAL = Field(
    "residual",
    help="Whether a second input is added before the norm. ttnn leaves the sum in that tensor, so the call gives it a "
    "copy, which is checked as a second output. The copying is part of the call's time.",
    default=False,
    choices=[False, True],
    recorded=_was_given_residual,
)


def call(
    ttnn: Any, operands: Operands, mesh: str, cluster_axis: int | str, shard_shape: Shape | None, residual: bool
) -> Any:
    tensor, weight, *addends = operands.inputs
    device = tensor.device()
    # A timed sample repeats the call on one set of inputs, and each would add to the last one's sum.
    sums = ttnn.clone(addends[0]) if residual else None
    program = ttnn.LayerNormShardedMultiCoreProgramConfig(
        compute_with_storage_grid_size=device.compute_with_storage_grid_size(),
        subblock_w=1,
        block_h=1,
        block_w=ceil(shard_shape[-1] / TILE) if shard_shape else 1,
        inplace=False,
    )
    options = operands.options(
        *("num_links", "topology", "subdevice_id", "dtype", "compute_kernel_config", "memory_config"),
        residual_input_tensor=sums,
        persistent_output_tensor=None if operands.reused is None else operands.reused[0],
    )
    output = ttnn.fused_rms_minimal(
        tensor,
        program,
        axis_of(mesh, cluster_axis),
        device,
        operands.semaphores[0],
        epsilon=EPSILON,
        weight=weight,
        stats=operands.buffers[0],
        **options,
    )
    return [output, sums] if residual else [output]


def _norm_of(values: Array, whole_rows: Array, weight: Array, out_dtype: str) -> Piece:
    norm = over_rms(values, whole_rows) * weight.ravel()
    return Piece(norm, source="the norm", tolerance=tolerance_of(np.abs(norm), _ROUNDING, out_dtype))


def reference(
    inputs: Sequence[Array], weights: Sequence[Array], addends: Sequence[Array] = (), *, position: int, out_dtype: str
) -> list[Piece]:
    sums = list(np.add(inputs, addends)) if addends else inputs
    pieces = [_norm_of(sums[position], np.concatenate(sums, axis=-1), weights[position], out_dtype)]
    if addends:
        pieces.append(Piece(sums[position], output=1, source="the sum with the residual"))
    return pieces


def _residual_dtype(dtype: str) -> str:
    # Llama keeps its running sum in more bits than it adds to it.
    return "bfloat16" if dtype == "bfloat8_b" else dtype


def inputs(shape: Shape, dtype: str, residual: bool) -> list[Tensor]:
    # ttnn wants the weight cut into rows that are one tile wide.
    weight = Tensor((1, 1, ceil(shape[-1] / TILE), TILE), dtype="bfloat16", layout="row_major", data=factors)
    tensors = [Tensor(data=uneven_rows), weight]
    if residual:
        tensors.append(Tensor(dtype=_residual_dtype(dtype), memory="input", data=uneven_rows))
    return tensors


def statistics(shard_grid: str | None, num_devices: int, fp32_accumulate: bool | str) -> list[Tensor]:
    """Returns the buffer that has a tile for each device. ttnn counts the devices by its width."""
    x, y = next(iter(CoreSet.parse(shard_grid or "0,0-0,0")))
    shard = (TILE, TILE * num_devices)
    on_first_core = Memory("l1", "width", shard, f"{x},{y}-{x},{y}", "row")
    dtype = "float32" if fp32_accumulate is True else "bfloat16"
    return [Tensor((1, 1, *shard), dtype=dtype, layout="tile", memory=on_first_core)]


def outputs(dtype: str, residual: bool) -> list[Tensor]:
    tensors = [Tensor(spread="different")]
    if residual:
        tensors.append(Tensor(dtype=_residual_dtype(dtype), memory="input", spread="different"))
    return tensors


def _room_in(memory: Memory) -> int:
    """Returns how many columns some width shards could hold."""
    return memory.shard_shape[-1] * CoreSet.parse(memory.grid).count if memory.shard_shape and memory.grid else 0


def _has_padding(shape: Shape, memory: Memory) -> bool:
    return _room_in(memory) > shape[-1]


def _overruns(shape: Shape, memory: Memory, shard_shape: Shape, result: TensorSpec) -> bool:
    has_empty_core = _room_in(memory) - shard_shape[-1] >= shape[-1]
    return has_empty_core or _room_in(result.memory) < _room_in(memory)


def _has_gaps(shard_grid: str) -> bool:
    """Returns whether a grid is anything but the first cores of its bounds, row by row."""
    cores = CoreSet.parse(shard_grid)
    return list(cores) != list(CoreSet((cores.bounds,)))[: cores.count]


def _is_later_column(shard_grid: str) -> bool:
    bounds = CoreSet.parse(shard_grid).bounds
    return bounds.width == 1 and bounds.height > 1 and bounds.x0 > 0


def _mean_over_padding(case: Case, members: Sequence[Sequence[Array]], group: Sequence[int]) -> Iterator[list[Piece]]:
    """Predicts the norm of rows that have zeros in the rest of each device's last shard."""
    inputs, weights, *addends = members
    sums = list(np.add(inputs, addends[0])) if addends else inputs
    padding = np.zeros((*sums[0].shape[:-1], _room_in(case.source.memory) - sums[0].shape[-1]))
    padded_rows = np.concatenate([*sums, *[padding] * len(group)], axis=-1)
    for position in range(len(group)):
        _, *others = case.expected(members, group, position)
        yield [_norm_of(sums[position], padded_rows, weights[position], case.result.dtype), *others]


_FINDINGS = [
    finding(
        "rms-minimal-of-a-later-column",
        reason="fused_rms_minimal cannot take shards on one column of cores, unless it is the first",
        example="fused_rms_minimal mesh=1x2 shape=1,1,32,64 memory_layout=width shard_shape=32,32 shard_grid=1,0-1,1",
        seen_on="mock",
        details="It looks for the end of a row of cores by comparing an x within the grid with an x on the chip.",
        matching="Start core must be within grid size",
        when=[lambda shard_grid: shard_grid, _is_later_column],
    ),
    wrong_data(
        "rms-minimal-counts-padding",
        reason="fused_rms_minimal's answer is too large if the input ends inside its last shard",
        example="fused_rms_minimal mesh=1x2 shape=1,1,32,160 memory_layout=width shard_shape=32,64 shard_grid=0,0-2,0",
        details="The last core leaves its padding out of the sum of squares, but every core divides by a whole shard.",
        when=[_has_padding],
        predictor=_mean_over_padding,
    ),
    unsafe_call(
        "rms-minimal-overruns-its-shards",
        reason="fused_rms_minimal runs past its shards if a core has no input, or the output's have less room",
        details="From the program factory: the last core's count of tiles is the row's less all the other cores', and "
        "each core writes a whole shard of output, padding included.",
        when=[_has_padding, _overruns],
    ),
    unsafe_call(
        "rms-minimal-of-a-grid-with-gaps",
        reason="fused_rms_minimal takes its cores to fill their bounds row by row",
        details="From its program factory and reader, which find each core by its place within the bounds.",
        when=[lambda shard_grid: shard_grid, _has_gaps],
    ),
    unsafe_call(
        "rms-minimal-waits-for-every-link",
        reason="fused_rms_minimal hangs on more than one link",
        details="Each device sends on one link, and waits for a signal from every device on every link. Seen on ttsim.",
        when=[lambda num_links: num_links not in ("auto", 1)],
    ),
    unsafe_call(
        "rms-minimal-on-a-2d-fabric",
        reason="fused_rms_minimal has no route on a 2D fabric",
        details="From its writer: the packets give only a count of hops, which a 2D fabric does not read.",
        when=[lambda fabric: fabric.startswith("2d")],
    ),
]


def _shapes(st: ModuleType) -> object:
    # Each grid that is drawn divides these widths.
    return st.tuples(st.just(1), st.just(1), st.sampled_from([32, 32, 8, 5]), st.sampled_from([384, 768, 1152]))


FUSED_RMS_MINIMAL = Op(
    "fused_rms_minimal",
    help="Each device ends with its part of the RMS norm of rows that are split across the group, times its weight. "
    "The input is 1,1,M,N with M up to 32, and both it and the output are in width shards in L1. "
    "The answer may be off by 1/32 of itself.",
    calls={"public": call},
    trace_names={"public": ["RMSAllGatherDeviceOperation", "fused_rms_1_1_32_8192"]},
    reference=reference,
    fields=[RESIDUAL],
    inputs=inputs,
    buffers=statistics,
    outputs=outputs,
    semaphores={"public": 1},
    rules=[
        ALWAYS_THE_LAST_DIM,
        HAS_AN_AXIS,
        *NORM_RULES,
        invalid("the input must be one row of tiles", when=lambda shape: shape[:2] != (1, 1) or shape[2] > TILE),
        invalid("the dtype must be bfloat16, bfloat8_b or float32", when=lambda dtype: dtype not in _DTYPES),
        invalid(
            "the input and the output must be in width shards in L1, in row order",
            when=lambda memory, out_memory: any(
                (each.buffer, each.layout, each.orientation) != ("l1", "width", "row") for each in (memory, out_memory)
            ),
        ),
        invalid(
            "the input's shards must be the narrowest that its grid allows",
            when=lambda shape, shard_shape, shard_grid: (
                shard_shape[-1] != TILE * ceil(shape[-1] / TILE / CoreSet.parse(shard_grid).count)
            ),
        ),
    ],
    findings=_FINDINGS,
    default_links=1,
    honours={"public": ["sub_device", "out_dtype", "fp32_accumulate"]},
    strategies={
        "cluster_axis": named_axes,
        "num_links": lambda st: st.sampled_from(["auto", 1]),
        "shape": _shapes,
        "dtype": lambda st: st.sampled_from(_DTYPES),
        "layout": lambda st: st.just("tile"),
        "tile": lambda st: st.just((TILE, TILE)),
        "memory_layout": lambda st: st.just("width"),
        "orientation": lambda st: st.just("row"),
        "shard_grid": lambda st: st.sampled_from(["0,0-1,0", "0,0-0,2", "1,0-2,1", "2,1-4,2", "0,0-3,2"]),
        "out_memory_layout": lambda st: st.none(),
        "out_shard_grid": lambda st: st.sampled_from([None, None, "0,0-2,0", "5,0-6,1"]),
        "data": lambda st: st.just("exact"),
    },
)
