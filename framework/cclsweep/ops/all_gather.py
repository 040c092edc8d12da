"""all_gather and line_all_gather: every device ends with all the inputs, joined along `dim`.

The two make the same calls. The first is a ring, and the second a line.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from cclsweep.cases.op import TUNING_NUMBERS, Op, Operands, Tensor, scaled
from cclsweep.cases.reference import Array, Piece
from cclsweep.ops.shared import DEFAULT_RING_CLOSES


def call_public(ttnn: Any, operands: Operands, dim: int) -> Any:
    # It follows the fabric, and ignores links, topology and tuning. Passing them would only mislead the record.
    options = operands.options("cluster_axis", "memory_config", "subdevice_id", output_tensor=operands.reused)
    return ttnn.all_gather(operands.tensor, dim=dim, **options)


def call_async(ttnn: Any, operands: Operands, dim: int) -> Any:
    return ttnn.experimental.all_gather_async(
        operands.tensor,
        persistent_output_buffer=operands.reused,
        dim=dim,
        multi_device_global_semaphore=operands.semaphores[:2],
        barrier_semaphore=operands.semaphores[2],
        **operands.options(),
    )


def gathered(inputs: Sequence[Array], position: int, dim: int) -> Iterator[Piece]:
    for source, values in enumerate(inputs):
        yield Piece(values, dim=dim, start=source * values.shape[dim], source=source)


def outputs(shape: Sequence[int], dim: int, num_devices: int) -> list[Tensor]:
    return [Tensor(scaled(shape, dim, times=num_devices), spread="same")]


def gather_op(name: str, topology: str) -> Op:
    return Op(
        name,
        calls={"public": call_public, "async": call_async},
        ttnn_names={"async": "all_gather_async"},
        reference=gathered,
        fields=["dim"],
        outputs=outputs,
        semaphores={"async": 3},
        rules=[DEFAULT_RING_CLOSES],
        topology=topology,
        honours_links=["async"],
        honours={"public": ["sub_device"], "async": ["sub_device", *TUNING_NUMBERS]},
    )


ALL_GATHER = gather_op("all_gather", topology="ring")
LINE_ALL_GATHER = gather_op("line_all_gather", topology="line")
