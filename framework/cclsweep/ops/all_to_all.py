"""all_to_all: each input is split along `dim`. Device i ends with every input's part i, joined along `concat_dim`.

ttnn has two calls that give this answer, each with kernels of its own. `async` is all_to_all_async_generic. `buffered`
is all_to_all_async, which is in buffered_exchange.py.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cclsweep.cases.field import Field
from cclsweep.cases.op import Op, Operands, Tensor, scaled
from cclsweep.cases.reference import Array, Piece
from cclsweep.ops import buffered_exchange
from cclsweep.ops.shared import DIM_DIVIDES, from_start
from cclsweep.space.rules import invalid


def simpler_concat_dims(concat_dim: int | None, rank: int) -> list[int | None]:
    if concat_dim is None:
        return [None]
    # Counted from the end, a dim means the same after leading dims are dropped.
    return [None, concat_dim % rank - rank]


CONCAT_DIM = Field(
    "concat_dim",
    help="The dim along which all_to_all joins the parts that a device receives. By default it is `dim`.",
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


def buffers(api: str, shape: Sequence[int], dim: int, concat_dim: int, num_devices: int) -> list[Tensor]:
    if api != "buffered":
        return []
    (output,) = outputs(shape, dim, concat_dim, num_devices)
    return [Tensor(output.shape), Tensor(output.shape, memory="output")]


ALL_TO_ALL = Op(
    "all_to_all",
    help=(
        "Its part of every input: split along `dim`, and joined along `concat_dim`. With `api=buffered`, which is "
        "ttnn's all_to_all_async, those are the last two dims of a shape of rank 4, and the mesh is "
        "one ring of more than two chips."
    ),
    calls={"async": call_async, "buffered": buffered_exchange.call},
    ttnn_names={"async": "all_to_all_async_generic", "buffered": "all_to_all_async"},
    reference=exchanged,
    fields=["dim", CONCAT_DIM],
    buffers=buffers,
    outputs=outputs,
    semaphores={"buffered": 1},
    honours={"async": ["sub_device"], "buffered": ["sub_device"]},
    rules=[DIM_DIVIDES, *buffered_exchange.RULES],
    findings=buffered_exchange.FINDINGS,
    strategies={"api": buffered_exchange.apis},
)
