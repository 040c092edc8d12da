"""Each input is split along `dim`; device i ends with every input's part i, joined along `concat_dim`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cclsweep.ccl.case import Case
from cclsweep.ccl.op import Array, Op, Operands, Pieces, given, routing, scaled
from cclsweep.ccl.validity import SPLITS_EVENLY


def exchanged(inputs: Sequence[Array], position: int, dim: int, concat_dim: int) -> Pieces:
    for source, values in enumerate(inputs):
        part = np.split(values, len(inputs), dim)[position]
        yield 0, concat_dim, source * part.shape[concat_dim], source, part


def call_async(ttnn: Any, operands: Operands, case: Case) -> Any:
    # ttnn joins along in_dim and splits out_dim, the reverse of its docstring, and takes no negative dims.
    joined, split = (dim + len(case.source.shape) if dim < 0 else dim for dim in (case.concat_dim, case.dim))
    options = routing(ttnn, operands, case) | given(persistent_output_buffer=operands.reused)
    return ttnn.experimental.all_to_all_async_generic(operands.tensor, in_dim=joined, out_dim=split, **options)


ALL_TO_ALL = Op(
    "all_to_all",
    calls={"async": call_async},
    reference=exchanged,
    output_shape=lambda shape, devices, dim, joined: scaled(scaled(shape, dim, over=devices), joined, times=devices),
    rules=[SPLITS_EVENLY],
    own_fields=("concat_dim",),
)
