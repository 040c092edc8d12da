"""all_to_all_dispatch_metadata: the dispatch of a fused mixture of experts, which also gathers each pick's score.

Tokens are routed as in mixture_of_experts.py. These are the shapes on one device, where `tokens` is the product of the
first three sizes of `shape`:

    inputs    shape;  picks and scores, each of shape[:3], top_k;  the table, of devices, experts
    outputs   1, the group's tokens, hidden;  picks and scores, each of 1, the group's tokens, top_k

A device reads its own row of the table, which has the device of each expert. The picks and the scores are in L1 before
the call, and on one core after it. The call takes no topology: it follows the fabric.
"""

from collections.abc import Sequence
from math import ceil, prod
from typing import Any

import numpy as np

from cclsweep.cases.finding import unsafe_call
from cclsweep.cases.op import Op, Operands, Tensor
from cclsweep.cases.reference import Array, Piece
from cclsweep.cases.tensors import Memory, Shape
from cclsweep.machines.placement import Site
from cclsweep.ops.mixture_of_experts import (
    EXPERTS_PER_DEVICE,
    HAS_ENOUGH_EXPERTS,
    ROUTING,
    TOKEN_RULES,
    TOKEN_STRATEGIES,
    TOP_K,
    mesh_size,
    own_picks,
    shapes,
)
from cclsweep.ops.shared import HAS_AN_AXIS, ON_A_1D_FABRIC, axis_of, named_axes, payload_bytes
from cclsweep.space.rules import invalid

_DRAIN_CORE = (0, 0)
_ON_DRAIN_CORE = Memory("l1", "height", None, "0,0-0,0", "row")


def call(ttnn: Any, operands: Operands, mesh: str, cluster_axis: int | str) -> Any:
    options: dict[str, Any] = {"drain_sync_tilizer_core": _DRAIN_CORE}
    if operands.reused is not None:
        # Given both of these, as in a model, it skips its opening barrier.
        options = {"output_tensors": operands.reused, "cross_device_semaphore": operands.semaphores[0]}
    dispatch = ttnn.experimental.all_to_all_dispatch_metadata
    return dispatch(*operands.inputs, cluster_axis=axis_of(mesh, cluster_axis), **options)


def dispatched_with_scores(
    tokens: Sequence[Array],
    picks: Sequence[Array],
    scores: Sequence[Array],
    tables: Sequence[Array],
    position: int,
    group: Sequence[int],
) -> list[Piece]:
    """Returns the group's tokens, of which only those routed here are defined, and the picks and scores of them all."""
    all_tokens, all_picks, all_scores = (
        np.concatenate(arrays).reshape(1, -1, arrays[0].shape[-1]) for arrays in (tokens, picks, scores)
    )
    device = group[position]
    is_routed_here = (tables[position][device][all_picks] == device).any(axis=-1, keepdims=True)
    return [
        Piece(all_tokens, source="a routed token", defined=is_routed_here),
        Piece(all_picks, output=1, source="a pick"),
        Piece(all_scores, output=2, source="a score"),
    ]


def devices_of_experts(shape: Shape) -> Array:
    devices, experts = shape
    return np.tile(np.arange(experts) % devices, (devices, 1))


def inputs(shape: Shape, mesh: str, experts_per_device: int, top_k: int) -> list[Tensor]:
    by_pick = (*shape[:-1], top_k)
    devices = mesh_size(mesh)
    # The kernels take the picks and scores to be aligned as in L1.
    return [
        Tensor(),
        Tensor(by_pick, dtype="uint16", layout="row_major", memory="l1", data=own_picks),
        Tensor(by_pick, dtype="bfloat16", layout="row_major", memory="l1"),
        Tensor((devices, experts_per_device * devices), dtype="uint16", layout="row_major", data=devices_of_experts),
    ]


def outputs(shape: Shape, num_devices: int, top_k: int) -> list[Tensor]:
    tokens = prod(shape[:-1]) * num_devices
    return [
        Tensor((1, tokens, shape[-1]), spread="different"),
        Tensor((1, tokens, top_k), dtype="uint16", layout="row_major", memory=_ON_DRAIN_CORE),
        Tensor((1, tokens, top_k), dtype="bfloat16", layout="row_major", memory=_ON_DRAIN_CORE),
    ]


def picks_exceed_a_packet(shape: Shape, top_k: int, packet_bytes: int | str, site: Site) -> bool:
    tokens_per_link = ceil(prod(shape[:-1]) / site.links)
    # A token has a row of picks and one of scores, each padded to 16 bytes.
    bytes_per_token = 2 * 16 * ceil(top_k / 8)
    return tokens_per_link * bytes_per_token > payload_bytes(packet_bytes)


DISPATCH_METADATA = Op(
    "all_to_all_dispatch_metadata",
    help=(
        "The tokens that picked one of its experts, and every token's picks and scores. `shape` is the device's own "
        "batch, 1, sequence, hidden, in bfloat16 with `layout=row_major`. The tokens land in DRAM. It follows the "
        "fabric, which must be 1D, and takes every link. It is run with ttnn's default workers and routing, and with "
        "no shared expert."
    ),
    calls={"public": call},
    trace_names={"public": ["AllToAllDispatchMetadataDeviceOperation"]},
    reference=dispatched_with_scores,
    fields=[EXPERTS_PER_DEVICE, TOP_K, ROUTING],
    inputs=inputs,
    outputs=outputs,
    semaphores={"public": 1},
    rules=[
        *TOKEN_RULES,
        HAS_AN_AXIS,
        ON_A_1D_FABRIC,
        HAS_ENOUGH_EXPERTS,
        invalid(
            "a token must not be split between shards",
            when=lambda shape, shard_shape: (shard_shape or shape)[-1] != shape[-1],
        ),
        invalid(
            "the call cannot be given an output in L1; use out_buffer=dram",
            when=lambda out_buffer: out_buffer != "dram",
        ),
    ],
    findings=[
        unsafe_call(
            "dispatch-metadata-overruns-a-packet",
            reason="all_to_all_dispatch_metadata sends all of a link's picks and scores in one packet, however many",
            details=(
                "`all_to_all_dispatch_metadata` where a link's picks and scores are more than a packet: usually, over "
                "136 tokens for each link. Untested. Its writer makes one scatter write of them, and nothing checks "
                "the size."
            ),
            when=[lambda site: site, picks_exceed_a_packet],
        )
    ],
    honours_links=[],
    strategies=TOKEN_STRATEGIES
    | {
        "shape": lambda st: shapes(st, st.integers(4, 12), st.just(1)),
        "cluster_axis": named_axes,
        "fabric": lambda st: st.none(),
        "out_buffer": lambda st: st.just("dram"),
    },
)
