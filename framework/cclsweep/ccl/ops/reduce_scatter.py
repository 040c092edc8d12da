"""The inputs are summed, and each device keeps its own slice of the sum along `dim`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cclsweep.ccl.case import Case
from cclsweep.ccl.op import Array, Op, Operands, Pieces, given, routing, scaled
from cclsweep.ccl.validity import SPLITS_EVENLY


def slice_of_sum(inputs: Sequence[Array], position: int, dim: int) -> Pieces:
    yield 0, dim, 0, None, np.add.reduce([np.split(values, len(inputs), dim)[position] for values in inputs])


def call_public(ttnn: Any, operands: Operands, case: Case) -> Any:
    options = routing(ttnn, operands, case) | given(output_tensor=operands.reused)
    return ttnn.reduce_scatter(operands.tensor, dim=case.dim, **options)


def call_async(ttnn: Any, operands: Operands, case: Case) -> Any:
    return ttnn.experimental.reduce_scatter_minimal_async(
        operands.tensor,
        dim=case.dim,
        multi_device_global_semaphore=operands.semaphores[:3],
        barrier_semaphore=operands.semaphores[3],
        **routing(ttnn, operands, case),
    )


REDUCE_SCATTER = Op(
    "reduce_scatter",
    calls={"public": call_public, "async": call_async},
    reference=slice_of_sum,
    output_shape=lambda shape, devices, dim, _: scaled(shape, dim, over=devices),
    rules=[SPLITS_EVENLY],
    reduces=True,
    semaphores=4,
)
