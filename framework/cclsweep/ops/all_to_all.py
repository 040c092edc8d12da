"""all_to_all: each input is split along `dim`. Device i ends with every input's part i, joined along `concat_dim`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cclsweep.cases.field import Field
from cclsweep.cases.op import Op, Operands, Tensor, scaled
from cclsweep.cases.reference import Array, Piece
from cclsweep.ops.shared import DIM_DIVIDES, from_start
from cclsweep.space.rules import invalid


def simpler_concat_dims(concat_dim: int | None, rank: int) -> list[int | None]:
    if concat_dim is None:
        return [None]
    # Counted from the end, a dim means the same after leading dims are dropped.
    return [None, concat_dim % rank - rank]


CONCAT_DIM = Field(
    "concat_dim",
    default=lambda dim: dim,
    choices=range(-16, 17),
    strategy=lambda st, rank: st.integers(-rank, rank - 1),
    simpler=simpler_concat_dims,
    rules=[
        invalid("the dim is out of range for the shape", when=lambda concat_dim, rank: not -rank <= concat_dim < rank)
    ],
)


def call_async(ttnn: Any, operands: Operands, dim: int, concat_dim: int, rank: int) -> Any:
    # ttnn joins along in_dim and splits out_dim, the reverse of its docstring, and takes no negative dims.
    return ttnn.experimental.all_to_all_async_generic(
        operands.tensor,
        in_dim=from_start(concat_dim, rank),
        out_dim=from_start(dim, rank),
        **operands.options(persistent_output_buffer=operands.reused),
    )


def exchanged(inputs: Sequence[Array], position: int, dim: int, concat_dim: int) -> Iterator[Piece]:
    for source, values in enumerate(inputs):
        part = np.split(values, len(inputs), dim)[position]
        yield Piece(part, dim=concat_dim, start=source * part.shape[concat_dim], source=source)


def outputs(shape: Sequence[int], dim: int, concat_dim: int, num_devices: int) -> list[Tensor]:
    part = scaled(shape, dim, over=num_devices)
    return [Tensor(scaled(part, concat_dim, times=num_devices), spread="different")]


ALL_TO_ALL = Op(
    "all_to_all",
    calls={"async": call_async},
    # ttnn's all_to_all_async is another op, with kernels of its own.
    ttnn_names={"async": "all_to_all_async_generic"},
    reference=exchanged,
    fields=["dim", CONCAT_DIM],
    outputs=outputs,
    honours={"async": ["sub_device"]},
    rules=[DIM_DIVIDES],
)
