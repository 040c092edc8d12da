"""selective_reduce_combine: the combine of a fused mixture of experts, which takes the experts' answers packed densely.

Tokens are routed as in mixture_of_experts.py. The answers are a matrix of experts_per_device * tokens rows, where
`tokens` counts the whole group's, and `hidden` columns. It lies in block shards, and each shard's core sends its own.
A row of shards has a block for each expert. An expert's answers are dealt in order to the rows of shards, as evenly as
can be, and each share lies at the start of its block. The rest of a block is never read.

Three tables of uint32 in L1 say whose the answers are. Each entry is padded to 16 bytes.

    activations   an entry for each token that picked an expert here: its number, and for each expert which pick it was
    token maps    a row for each expert, with an entry for each of its answers: the token's number
    counts        how many answers each expert has

The output is top_k, the device's own tokens, hidden.
"""

from collections.abc import Sequence
from math import ceil, prod
from types import ModuleType
from typing import Any

import numpy as np

from cclsweep.cases.cores import CoreSet
from cclsweep.cases.op import Op, Operands, Tensor
from cclsweep.cases.reference import Array, Piece
from cclsweep.cases.tensors import Shape
from cclsweep.machines.machine import Machine
from cclsweep.ops.mixture_of_experts import (
    EXPERTS_PER_DEVICE,
    HAS_ENOUGH_EXPERTS,
    ROUTING,
    TOKEN_STRATEGIES,
    TOP_K,
    draw_picks,
    mesh_size,
)
from cclsweep.ops.shared import HAS_AN_AXIS, ON_A_1D_FABRIC, axis_of, cores_beside, named_axes, payload_bytes
from cclsweep.space.formula import Function
from cclsweep.space.rules import invalid

# How many uint32 an entry of a table is padded to a multiple of.
WORDS = 4
# Two for each link, of which a chip has at most four to a neighbour.
_MULTIPLEXERS = 8


def tokens_in(shape: Shape, experts_per_device: int) -> int:
    return max(1, prod(shape[:-1]) // experts_per_device)


def shards_down_and_across(shape: Shape, shard_shape: Shape | None) -> tuple[int, int]:
    if not shard_shape:
        return 1, 1
    return prod(shape[:-1]) // shard_shape[0], shape[-1] // shard_shape[-1]


def call(
    ttnn: Any,
    operands: Operands,
    shape: Shape,
    shard_shape: Shape | None,
    shard_grid: str | None,
    orientation: str,
    mesh: str,
    cluster_axis: int | str,
    num_devices: int,
    topology: str,
    num_links: int | str,
    experts_per_device: int,
    top_k: int,
) -> Any:
    axis = axis_of(mesh, cluster_axis)
    down, across = shards_down_and_across(shape, shard_shape)
    x0, y0, x1, y1 = CoreSet.parse(shard_grid or "0,0-0,0").bounds
    workers = ttnn.CoreRangeSet([ttnn.CoreRange(ttnn.CoreCoord(x0, y0), ttnn.CoreCoord(x1, y1))])
    multiplexers = [ttnn.CoreCoord(x, y) for x, y in cores_beside(shard_grid)[:_MULTIPLEXERS]]
    reuse = {}
    if operands.reused is not None:
        # Given both of these, as in a model, it skips its opening barrier.
        reuse = {"output_tensor": operands.reused, "optional_cross_device_semaphore": operands.semaphores[0]}
    return ttnn.experimental.selective_reduce_combine(
        *operands.inputs,
        hidden_size=shape[-1],
        batch_size=tokens_in(shape, experts_per_device),
        seq_size=1,
        select_experts_k=top_k,
        cluster_axis=axis,
        topology=ttnn.Topology.Ring if topology == "ring" and num_devices > 2 else ttnn.Topology.Linear,
        num_links=ttnn.get_num_links(operands.tensor.device(), axis) if num_links == "auto" else num_links,
        token_parallel_core_dim=down,
        data_parallel_core_dim=across,
        worker_cores=ttnn.corerange_to_cores(workers, row_wise=orientation == "row"),
        mux_core_range_set=ttnn.CoreRangeSet([ttnn.CoreRange(core, core) for core in multiplexers]),
        memory_config=operands.memory_config,
        **reuse,
    )


def combined_from_blocks(
    answers: Sequence[Array],
    activations: Sequence[Array],
    token_maps: Sequence[Array],
    counts: Sequence[Array],
    position: int,
    shard_shape: Shape,
    top_k: int,
) -> Piece:
    """Returns each pick's answer, for this device's share of the tokens. Other groups' experts give none."""
    experts = len(token_maps[0])
    tokens = token_maps[0].shape[1] // WORDS - 1
    hidden = answers[0].shape[-1]
    by_pick = np.zeros((top_k, tokens, hidden), answers[0].dtype)
    is_answered = np.zeros((top_k, tokens, 1), bool)

    for source in range(len(answers)):
        blocks = answers[source].reshape(-1, experts, shard_shape[0] // experts, hidden)
        entry_of_token = {entry[0]: entry for entry in activations[source].reshape(tokens, -1)}
        for expert in range(experts):
            own_tokens = token_maps[source][expert, ::WORDS][: counts[source][0, expert]]
            for block, share in zip(blocks[:, expert], np.array_split(own_tokens, len(blocks)), strict=True):
                picks = [entry_of_token[token][1 + expert] for token in share]
                by_pick[picks, share] = block[: len(share)]
                is_answered[picks, share] = True

    values = np.split(by_pick, len(answers), axis=1)[position]
    defined = np.split(is_answered, len(answers), axis=1)[position]
    return Piece(values, source="an expert's answer", defined=defined)


def picks_here(
    tokens: int, turn: int, device: int, mesh: str, experts_per_device: int, top_k: int, routing: str
) -> Array:
    """Returns, for each token and each of a device's experts, which of its picks that expert is, or else top_k."""
    devices = mesh_size(mesh)
    # The three tables must agree, and each input has a seed of its own. So this uses none.
    rng = np.random.default_rng([tokens, turn])
    picks = draw_picks((tokens, top_k), rng, experts_per_device * devices, mesh, routing)
    is_picked = picks[:, :, None] == device + devices * np.arange(experts_per_device)
    return np.where(is_picked.any(axis=1), is_picked.argmax(axis=1), top_k)


def padded(words: int) -> int:
    return ceil(words / WORDS) * WORDS


def activation_table(
    shape: Shape, turn: int, device: int, mesh: str, experts_per_device: int, top_k: int, routing: str
) -> Array:
    tokens = shape[-1] // padded(1 + 2 * experts_per_device)
    picks = picks_here(tokens, turn, device, mesh, experts_per_device, top_k, routing)
    (active,) = np.nonzero((picks < top_k).any(axis=1))
    # The unused entries name a token that does not exist. The scores, which follow the picks, are never read.
    entries = np.full(shape, tokens).reshape(tokens, -1)
    entries[: len(active), 0] = active
    entries[: len(active), 1 : 1 + experts_per_device] = picks[active]
    return entries.reshape(shape)


def token_map_table(shape: Shape, turn: int, device: int, mesh: str, top_k: int, routing: str) -> Array:
    experts, words = shape
    picks = picks_here(words // WORDS - 1, turn, device, mesh, experts, top_k, routing)
    table = np.zeros(shape, int)
    for expert in range(experts):
        (own_tokens,) = np.nonzero(picks[:, expert] < top_k)
        table[expert, : WORDS * len(own_tokens) : WORDS] = own_tokens
    return table


def table(shape: Shape, data: Function) -> Tensor:
    # The kernels take the tables to be aligned as in L1.
    return Tensor(shape, dtype="uint32", layout="row_major", memory="l1", data=data)


def inputs(shape: Shape, experts_per_device: int) -> list[Tensor]:
    tokens = tokens_in(shape, experts_per_device)

    def count_table(
        shape: Shape, turn: int, device: int, mesh: str, experts_per_device: int, top_k: int, routing: str
    ) -> Array:
        picks = picks_here(tokens, turn, device, mesh, experts_per_device, top_k, routing)
        counts = np.zeros(shape, int)
        counts[0, :experts_per_device] = (picks < top_k).sum(axis=0)
        return counts

    return [
        Tensor(),
        table((1, tokens * padded(1 + 2 * experts_per_device)), activation_table),
        table((experts_per_device, (tokens + 1) * WORDS), token_map_table),
        table((1, padded(experts_per_device)), count_table),
    ]


def outputs(shape: Shape, num_devices: int, experts_per_device: int, top_k: int) -> list[Tensor]:
    own_tokens = max(1, tokens_in(shape, experts_per_device) // num_devices)
    return [Tensor((top_k, own_tokens, shape[-1]), layout="row_major", spread="different")]


def leaves_a_shard_short(shape: Shape, shard_shape: Shape, shard_grid: str) -> bool:
    return prod(shape) != prod(shard_shape) * CoreSet.parse(shard_grid).count


def has_uneven_links(shard_grid: str, num_links: int | str, machine: Machine) -> bool:
    links = machine.links_per_cable if num_links == "auto" else int(num_links)
    return bool(CoreSet.parse(shard_grid).count % links)


def exceeds_its_cores(shape: Shape, shard_shape: Shape, packet_bytes: int | str) -> bool:
    """Returns whether a token has more whole packets than there are cores across. ttnn rounds a packet down."""
    packet = 1 << (payload_bytes(packet_bytes).bit_length() - 1)
    return 2 * shape[-1] // packet > shape[-1] // shard_shape[-1]


def shapes(st: ModuleType, num_devices: int, experts_per_device: int) -> object:
    # Each suits every grid that is drawn.
    rows = st.integers(1, 3).map(lambda share: 4 * share * num_devices * experts_per_device)
    return st.tuples(rows, st.sampled_from([64, 192, 2880]))


SELECTIVE_REDUCE_COMBINE = Op(
    "selective_reduce_combine",
    help=(
        "The experts' answers to its own tokens. `shape` is `experts_per_device` times the whole group's tokens, "
        "hidden, in bfloat16 with `layout=row_major`. It lies in block shards that fill their grid: the rows of shards "
        "share the tokens, and the columns share each token. The fabric must be 1D. A model's call on the padded "
        "buffer of `moe_compute` or `moe_gpt` cannot be imported."
    ),
    calls={"public": call},
    trace_names={"public": ["SelectiveReduceCombineDeviceOperation"]},
    reference=combined_from_blocks,
    fields=[EXPERTS_PER_DEVICE, TOP_K, ROUTING],
    inputs=inputs,
    outputs=outputs,
    semaphores={"public": 1},
    # ttnn checks little of this, and its kernels would read and write the wrong places.
    rules=[
        HAS_AN_AXIS,
        ON_A_1D_FABRIC,
        HAS_ENOUGH_EXPERTS,
        invalid(
            "the answers must be bfloat16, with layout=row_major, in block shards in L1",
            when=lambda source: (
                (source.dtype, source.layout, source.memory.layout, source.memory.buffer)
                != ("bfloat16", "row_major", "block", "l1")
            ),
        ),
        invalid("the shards must fill their grid", when=leaves_a_shard_short),
        invalid(
            "a shard's height must divide by experts_per_device, and its width by 8",
            when=lambda shard_shape, experts_per_device: shard_shape[0] % experts_per_device or shard_shape[1] % 8,
        ),
        invalid(
            "the tokens must be more than 4, and divide by the number of devices",
            # ttnn finds the size of a token map's entries by dividing by the tokens, though it has one entry more.
            when=lambda shape, experts_per_device, num_devices: (
                tokens_in(shape, experts_per_device) <= WORDS or tokens_in(shape, experts_per_device) % num_devices
            ),
        ),
        invalid("the grid's cores must divide by the number of links", when=has_uneven_links),
        invalid(
            "the grid must have 2 cores or more, and leave 8 of the first 7x7 to the multiplexers",
            when=lambda shard_grid: (
                CoreSet.parse(shard_grid).count < 2 or len(cores_beside(shard_grid)) < _MULTIPLEXERS
            ),
        ),
        invalid("a token needs a column of shards for each of its whole packets", when=exceeds_its_cores),
        invalid(
            "the output must not be sharded; use out_memory_layout=interleaved",
            when=lambda out_memory_layout: out_memory_layout != "interleaved",
        ),
    ],
    strategies=TOKEN_STRATEGIES
    | {
        "cluster_axis": named_axes,
        "fabric": lambda st: st.none(),
        "shape": shapes,
        "memory_layout": lambda st: st.just("block"),
        "shard_grid": lambda st: st.sampled_from(["0,0-1,1", "0,0-3,3", "2,1-5,2"]),
        "out_memory_layout": lambda st: st.just("interleaved"),
    },
)
