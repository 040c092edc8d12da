"""Every device ends with all the inputs, joined along `dim`."""

from collections.abc import Iterator, Sequence
from typing import Any

from cclsweep.cases.op import TUNING_NUMBERS, Op, Operands, Tensor, scaled
from cclsweep.cases.reference import Array, Piece
from cclsweep.space.rules import invalid


def gathered(inputs: Sequence[Array], position: int, dim: int) -> Iterator[Piece]:
    for source, values in enumerate(inputs):
        yield Piece(values, dim=dim, start=source * values.shape[dim], source=source)


def outputs(shape: Sequence[int], dim: int, num_devices: int) -> list[Tensor]:
    return [Tensor(scaled(shape, dim, times=num_devices), spread="same")]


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


RING_UNLESS_TOLD = invalid(
    "with no topology, the async call takes a ring, and no cable closes one here",
    when=[
        lambda api, topology: (api, topology) == ("async", "auto"),
        lambda site, num_devices: num_devices > 2 and not site.closes_ring,
    ],
)
ALL_GATHER, LINE_ALL_GATHER = (
    Op(
        name,
        calls={"public": call_public, "async": call_async},
        reference=gathered,
        fields=["dim"],
        outputs=outputs,
        semaphores={"async": 3},
        rules=[RING_UNLESS_TOLD],
        topology=topology,
        honours_links=["async"],
        honours={"public": ["sub_device"], "async": ["sub_device", *TUNING_NUMBERS]},
    )
    for name, topology in (("all_gather", "ring"), ("line_all_gather", "line"))
)
