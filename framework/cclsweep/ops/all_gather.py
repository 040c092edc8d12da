"""all_gather and line_all_gather: every device ends with all the inputs, joined along `dim`.

The two make the same calls. The first is a ring, and the second a line.
"""

from collections.abc import Iterator, Sequence
from math import ceil, prod
from types import ModuleType
from typing import Any

from cclsweep.cases.field import Field
from cclsweep.cases.op import TUNING_NUMBERS, Op, Operands, Tensor, scaled
from cclsweep.cases.reference import Array, Piece
from cclsweep.cases.tensors import TILE, TensorSpec
from cclsweep.machines.machine import Machine
from cclsweep.ops.shared import DEFAULT_RING_CLOSES, shard_width
from cclsweep.space.rules import invalid


def lands_in_one_piece(shape: Sequence[int], layout: str, dim: int) -> bool:
    """Returns whether each device's pages follow each other in the output, which has rank 4."""
    if len(shape) != 4:
        return False
    rows = ceil(shape[2] / TILE) if layout == "tile" else shape[2]
    return prod((*shape[:2], rows)[: dim % 4]) == 1


def rows_suit_a_broadcast(source: TensorSpec, result: TensorSpec, machine: Machine) -> bool:
    page_bytes = shard_width(source) * source.payload_bytes // source.elements
    is_aligned = page_bytes % machine.arch.alignment(source.memory.buffer) == 0
    return is_aligned and source.elements % shard_width(result) == 0


def broadcast_flags(st: ModuleType, api: str, shape: Sequence[int], layout: str, dim: int) -> object:
    return st.booleans() if api == "async" and lands_in_one_piece(shape, layout, dim) else st.just(False)


USE_BROADCAST = Field(
    "use_broadcast",
    help=(
        "Each device of an async gather multicasts its pages to all the others. The shape must have rank 4, with one "
        "page along each dim before `dim`."
    ),
    default=False,
    choices=[False, True],
    aliases=["use_all_gather_async_via_broadcast"],
    strategy=broadcast_flags,
)
_BROADCAST_RULES = [
    invalid(
        "use_broadcast needs a shape of rank 4, with one page along each dim before the gathered one",
        when=[
            lambda use_broadcast: use_broadcast,
            lambda shape, layout, dim: not lands_in_one_piece(shape, layout, dim),
        ],
    ),
    invalid(
        "use_broadcast needs rows that are aligned, and that fill whole pages of the output",
        when=[
            lambda use_broadcast, layout: use_broadcast and layout == "row_major",
            lambda source, result, machine: not rows_suit_a_broadcast(source, result, machine),
        ],
    ),
]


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
        help=f"Every device ends with all its group's inputs, joined along `dim`. It is always a {topology}.",
        calls={"public": call_public, "async": call_async},
        ttnn_names={"async": "all_gather_async"},
        reference=gathered,
        fields=["dim", USE_BROADCAST],
        outputs=outputs,
        semaphores={"async": 3},
        rules=[DEFAULT_RING_CLOSES, *_BROADCAST_RULES],
        topology=topology,
        honours_links=["async"],
        honours={"public": ["sub_device"], "async": ["sub_device", "use_broadcast", *TUNING_NUMBERS]},
    )


ALL_GATHER = gather_op("all_gather", topology="ring")
LINE_ALL_GATHER = gather_op("line_all_gather", topology="line")
