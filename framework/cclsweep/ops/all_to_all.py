"""Each input is split along `dim`; device i ends with every input's part i, joined along `concat_dim`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cclsweep.cases.field import Field
from cclsweep.cases.op import Op, Operands, Tensor, scaled
from cclsweep.cases.reference import Array, Piece
from cclsweep.ops.reduce_scatter import DIM_DIVIDES
from cclsweep.space.rules import invalid

CONCAT_DIM = Field(
    "concat_dim",
    default=lambda dim: dim,
    choices=range(-16, 17),
    strategy=lambda st, rank: st.integers(-rank, rank - 1),
    # Counted from the end, a dim means the same after leading dims are dropped.
    simpler=lambda dim, rank: [None] if dim is None else [None, dim % rank - rank],
    rules=[
        invalid("the dim is out of range for the shape", when=lambda concat_dim, rank: not -rank <= concat_dim < rank)
    ],
)


def exchanged(inputs: Sequence[Array], position: int, dim: int, concat_dim: int) -> Iterator[Piece]:
    for source, values in enumerate(inputs):
        part = np.split(values, len(inputs), dim)[position]
        yield Piece(part, dim=concat_dim, start=source * part.shape[concat_dim], source=source)


def outputs(shape: Sequence[int], dim: int, concat_dim: int, num_devices: int) -> list[Tensor]:
    return [Tensor(scaled(scaled(shape, dim, over=num_devices), concat_dim, times=num_devices), spread="different")]


def call_async(ttnn: Any, operands: Operands, dim: int, concat_dim: int, rank: int) -> Any:
    # ttnn joins along in_dim and splits out_dim, the reverse of its docstring, and takes no negative dims.
    joined, split = (each + rank if each < 0 else each for each in (concat_dim, dim))
    options = operands.options(persistent_output_buffer=operands.reused)
    return ttnn.experimental.all_to_all_async_generic(operands.tensor, in_dim=joined, out_dim=split, **options)


ALL_TO_ALL = Op(
    "all_to_all",
    calls={"async": call_async},
    reference=exchanged,
    fields=["dim", CONCAT_DIM],
    outputs=outputs,
    honours={"async": ["sub_device"]},
    rules=[DIM_DIVIDES],
)
