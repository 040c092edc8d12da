"""Every device ends with all the inputs, joined along `dim`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from cclsweep.ccl.case import Case
from cclsweep.ccl.op import Array, Op, Operands, Pieces, given, routing, scaled


def gathered(inputs: Sequence[Array], position: int, dim: int) -> Pieces:
    for source, values in enumerate(inputs):
        yield 0, dim, source * values.shape[dim], source, values


def call_public(ttnn: Any, operands: Operands, case: Case) -> Any:
    # It ignores num_links and topology, and follows the fabric, so passing them would only mislead the record.
    options = given(cluster_axis=case.axis, memory_config=operands.memory_config, output_tensor=operands.reused)
    return ttnn.all_gather(operands.tensor, dim=case.dim, **options)


def call_async(ttnn: Any, operands: Operands, case: Case) -> Any:
    return ttnn.experimental.all_gather_async(
        operands.tensor,
        persistent_output_buffer=operands.reused,
        dim=case.dim,
        multi_device_global_semaphore=operands.semaphores[:2],
        barrier_semaphore=operands.semaphores[2],
        **routing(ttnn, operands, case),
    )


ALL_GATHER = Op(
    "all_gather",
    calls={"public": call_public, "async": call_async},
    reference=gathered,
    output_shape=lambda shape, devices, dim, _: scaled(shape, dim, times=devices),
    topology="ring",
    honours_links=("async",),
    semaphores=3,
)
LINE_ALL_GATHER = replace(ALL_GATHER, name="line_all_gather", topology="line")
