"""ring_attention_all_gather: the gather of keys and values that ring attention overlaps with its work.

Both go to buffers that the caller gives. A device's own part of each is never written, since attention reads that from
the input.

Attention over a sliding window needs no gather, but only the tokens just before a device's own: a halo. ttnn sends that
with two other kernels of this op, which nothing but the attention itself starts. So the api `sliding` runs the
attention, on queries that hold anything, and gives the two halos. A device's keys are then a cache of two *slabs*. The
sequence runs through every device's first slab and then through every second, and the queries are for the second.
"""

from collections.abc import Iterator, Sequence
from math import prod
from types import ModuleType
from typing import Any

from cclsweep.cases.finding import unsafe_call, wrong_data
from cclsweep.cases.op import Op, Operands, Tensor, scaled
from cclsweep.cases.reference import Array, Piece
from cclsweep.cases.tensors import TILE, Shape
from cclsweep.ops.shared import HAS_AN_AXIS, axis_of, bytes_of, named_axes, payload_bytes
from cclsweep.space.rules import invalid

# In tokens. It is the only size of a chunk of keys that sliding attention takes, and a halo is whole chunks.
WINDOW = 128
_DTYPES = ("bfloat4_b", "bfloat8_b", "uint8", "uint16", "bfloat16", "float32")


def call_async(ttnn: Any, operands: Operands, dim: int, mesh: str, cluster_axis: int | str) -> Any:
    return ttnn.experimental.ring_attention_all_gather_async(
        operands.inputs,
        persistent_output_buffer=list(operands.buffers),
        dim=dim,
        multi_device_global_semaphore=operands.semaphores,
        mesh_device=operands.tensor.device(),
        **operands.options(cluster_axis=axis_of(mesh, cluster_axis)),
    )


def call_sliding(
    ttnn: Any,
    operands: Operands,
    shape: Shape,
    num_devices: int,
    mesh: str,
    cluster_axis: int | str,
    num_links: int | str,
) -> Any:
    key_halo, value_halo, queries = operands.buffers
    device = operands.tensor.device()
    axis = axis_of(mesh, cluster_axis)
    # Attention has the first row of cores, and the exchange the next.
    config = ttnn.SDPAProgramConfig(compute_with_storage_grid_size=(2, 1), q_chunk_size=WINDOW, k_chunk_size=WINDOW)
    ttnn.transformer.ring_joint_scaled_dot_product_attention(
        queries,
        *operands.inputs,
        persistent_output_buffer_k=key_halo,
        persistent_output_buffer_v=value_halo,
        joint_strategy="rear",
        logical_n=shape[2] * num_devices,
        program_config=config,
        dim=2,
        multi_device_global_semaphore=operands.semaphores,
        # It has no default. This is the one that a gather takes.
        num_links=ttnn.get_num_links(device, axis) if num_links == "auto" else num_links,
        cluster_axis=axis,
        mesh_device=device,
        ccl_core_grid_offset=ttnn.CoreCoord(0, 1),
        is_causal=True,
        sliding_window_size=WINDOW,
        **operands.options("topology"),
    )
    return [key_halo, value_halo]


def halo_of(caches: Sequence[Array], position: int, output: int) -> Piece:
    """Returns the tokens before a device's second slab. The first device's end the last one's first slab."""
    source = (position - 1) % len(caches)
    tokens = caches[source].shape[2]
    end = tokens if position else tokens // 2
    return Piece(caches[source][:, :, end - WINDOW : end], output=output, source=source)


def gathered(keys: Sequence[Array], values: Sequence[Array], position: int, dim: int, api: str) -> Iterator[Piece]:
    for output, inputs in enumerate([keys, values]):
        if api == "sliding":
            yield halo_of(inputs, position, output)
            continue
        for source, part in enumerate(inputs):
            start = source * part.shape[dim]
            yield Piece(part, output=output, dim=dim, start=start, source=source, defined=source != position)


def outputs(shape: Shape, dim: int, num_devices: int, api: str) -> list[Tensor]:
    sizes = (*shape[:2], WINDOW, shape[3]) if api == "sliding" else scaled(shape, dim, times=num_devices)
    return [Tensor(sizes, memory="output", spread="different")] * 2


def buffers(shape: Shape, dim: int, num_devices: int, api: str) -> list[Tensor]:
    queries = [Tensor(scaled(shape, 2, over=2), dtype="bfloat16")] if api == "sliding" else []
    keys_and_values = [Tensor(output.shape, memory="output") for output in outputs(shape, dim, num_devices, api)]
    return [*keys_and_values, *queries]


def heads(st: ModuleType, api: str) -> object:
    """Returns a strategy for batch, heads, tokens and the size of a head."""
    whole_tiles = st.integers(1, 8).map(lambda tiles: TILE * tiles)
    if api == "sliding":
        return st.tuples(st.just(1), st.integers(1, 2), st.sampled_from([2 * WINDOW, 4 * WINDOW]), whole_tiles)
    return st.tuples(st.integers(1, 2), st.integers(1, 5), whole_tiles, whole_tiles)


def apis(st: ModuleType, num_devices: int) -> object:
    return st.sampled_from(["async", "async", "async", "sliding"] if num_devices in (4, 8) else ["async"])


def buffer_types(st: ModuleType, api: str) -> object:
    return st.sampled_from(["dram"] if api == "sliding" else ["dram", "l1"])


def is_sliding(api: str) -> bool:
    return api == "sliding"


def tile_exceeds_packet(dtype: str, tile: Shape, packet_bytes: int | str) -> bool:
    return bytes_of(prod(tile), dtype) > payload_bytes(packet_bytes)


RULES = [
    invalid("the input must have layout=tile", when=lambda layout: layout != "tile"),
    invalid("the input must not be sharded", when=lambda memory_layout: memory_layout != "interleaved"),
    invalid("the shape must be batch, heads, tokens, head size", when=lambda rank: rank < 4),
    HAS_AN_AXIS,
    invalid("the call must be given a topology: ring or line", when=lambda topology: topology == "auto"),
    invalid("a tile must fit in a packet", when=tile_exceeds_packet),
    invalid(
        "sliding attention needs a group of 4 or 8 devices",
        when=[is_sliding, lambda num_devices: num_devices not in (4, 8)],
    ),
    invalid(
        f"sliding attention needs dim=2, and a shape of 1, heads, a multiple of {2 * WINDOW}, a multiple of {TILE}",
        when=[
            is_sliding,
            lambda shape, dim, rank: (
                (rank, dim % rank, shape[0]) != (4, 2, 1) or shape[2] % (2 * WINDOW) or shape[3] % TILE
            ),
        ],
    ),
    invalid(
        "sliding attention needs whole tiles of bfloat8_b, with its input and its output interleaved in DRAM",
        when=[
            is_sliding,
            lambda dtype, tile, buffer, memory, out_memory: (
                (dtype, tile, buffer, out_memory) != ("bfloat8_b", (TILE, TILE), "dram", memory)
            ),
        ],
    ),
]

FINDINGS = [
    wrong_data(
        "ring-attention-gathers-tokens-instead",
        reason="ring_attention_all_gather takes any dim but the last for dim 2",
        example="ring_attention_all_gather mesh=2x2 cluster_axis=1 topology=line shape=1,2,32,32 dim=1",
        details="Its kernels ask only whether the dim is 3, and ttnn accepts 0 and 1. A single head comes out right.",
        when=[lambda shape, dim, rank: rank == 4 and dim % rank < 2 and shape[0] * shape[1] > 1],
    ),
    wrong_data(
        "ring-attention-counts-whole-tiles",
        reason="ring_attention_all_gather counts its pages in tiles of 32x32, whatever their size",
        example="ring_attention_all_gather mesh=2x2 cluster_axis=1 topology=line shape=1,2,32,32 dim=2 tile=16,32",
        details="So it sends too few of them, and to the wrong places.",
        when=[lambda tile: tile != (TILE, TILE)],
    ),
    wrong_data(
        "ring-attention-assumes-rank-4",
        reason="ring_attention_all_gather takes dims 2 and 3 for the last two, whatever the rank",
        example="ring_attention_all_gather mesh=2x2 cluster_axis=1 topology=line shape=1,2,2,32,32 dim=3",
        details="ttnn accepts a higher rank, and counts the tiles of the wrong dims.",
        when=[lambda rank: rank > 4],
    ),
    unsafe_call(
        "ring-attention-of-a-padded-dim",
        reason="ring_attention_all_gather sends a dim's padding too, for which the output may have no room",
        details=(
            "`ring_attention_all_gather`, along a dim that ends inside a tile. Each chip's part starts at a whole "
            "tile, so the last ones run into the next head, or past the output. On ttsim, `shape=1,2,40,32 dim=2` over "
            "two chips gave wrong data."
        ),
        when=[lambda shape, dim, rank, tile: dim % rank >= rank - 2 and shape[dim] % tile[dim % rank - rank]],
    ),
]

RING_ATTENTION_ALL_GATHER = Op(
    "ring_attention_all_gather",
    help=(
        "Each device ends with the other devices' keys and values, each joined along `dim`, and with its own part of "
        "both left unwritten. The two inputs are alike: tiles of rank 4, interleaved. With `api=sliding` it ends with "
        f"only the {WINDOW} tokens before its own, which ttnn's sliding-window attention sends. The attention's own "
        "result is not checked."
    ),
    calls={"async": call_async, "sliding": call_sliding},
    trace_names={"async": ["RingAttentionAllGatherAsyncDeviceOperation"]},
    reference=gathered,
    fields=["dim"],
    inputs=lambda: [Tensor(), Tensor(memory="input")],
    buffers=buffers,
    outputs=outputs,
    semaphores={"async": 2, "sliding": 3},
    rules=RULES,
    findings=FINDINGS,
    honours={"async": ["sub_device"]},
    strategies={
        "api": apis,
        "shape": heads,
        "dim": lambda st, api: st.sampled_from([2] if api == "sliding" else [2, 2, 3, -2]),
        "cluster_axis": named_axes,
        "layout": lambda st: st.just("tile"),
        "dtype": lambda st, api: st.sampled_from(["bfloat8_b"] if api == "sliding" else _DTYPES),
        "buffer": buffer_types,
        "memory_layout": lambda st: st.just("interleaved"),
    },
)
